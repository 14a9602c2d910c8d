"""Report pages: single HTML files that need no other file and no network.

A package that writes one holds a Jinja template `page.html`, which extends `base.html` from here,
and a style sheet `page.css`, which adds to `base.css`.
"""

import functools

import jinja2

from trax_ring.storage.files import PathLike, atomic_path


def write_page(path: PathLike, package: str, *, title: str, **values: object) -> None:
    """Renders the `page.html` of `package` with these values. Any text in them is escaped."""
    page = _template(package).render(title=title, **values)
    with atomic_path(path) as partial:
        # A title may come from a file name, and so hold bytes that are not Unicode.
        partial.write_text(page, encoding="utf-8", errors="replace")


@functools.cache
def _template(package: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p, ".") for p in (package, __name__)]),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("page.html")
