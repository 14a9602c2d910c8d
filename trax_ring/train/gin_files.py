"""Reading gin files, with what they include and import."""

import importlib.resources
import importlib.util
import os
import re
import sys
import tokenize
from collections.abc import Sequence
from pathlib import Path

import gin

from trax_ring import models  # noqa: F401  (registers the models with gin)
from trax_ring.storage.files import PathLike
from trax_ring.support import gin_state

_INCLUDE = re.compile(r"""^[ \t]*include[ \t]+(['"])(.+?)\1""", re.M)
_IMPORT = re.compile(r"^[ \t]*(?:import|from)[ \t]+(\w+)", re.M)


def shipped_configs() -> list[str]:
    """The names of the gin files that come with the package."""
    return sorted(file.name for file in _shipped_folder().glob("*.gin"))


def parse(files: Sequence[PathLike] | PathLike, bindings: Sequence[str] = ()) -> list[Path]:
    """Reads gin files, then single bindings. A shipped file is found by its bare name.

    What a file includes or imports may lie beside it or in the current folder. Any mistake, such
    as a misspelt name, raises a ValueError of one line. Returns all the files that were read.
    """
    read: list[Path] = []
    usage = gin_state.usage()
    for file in [files] if isinstance(files, str | os.PathLike) else files:
        if not (path := _find(file, Path(), _shipped_folder())):
            raise FileNotFoundError(
                f"There is no config file {file}. Give a path, or one of: "
                f"{', '.join(shipped_configs())}."
            )
        usage.in_files += gin_state.statements(_parse_file(path, read, ()))
    for binding in bindings:
        _parse_text(binding, f"the binding {binding!r}", Path(), read, ())
        usage.overrides += gin_state.statements(binding)
    try:
        gin.config.validate_macros_hook(gin_state.all_bindings())
    except ValueError as error:
        raise ValueError(f"A %macro has no value: {' '.join(str(error).split())}") from error
    return read


def check_macros() -> None:
    """Refuses a single binding that sets a macro which nothing reads."""
    macros = re.findall(r"%([\w/.]+)", gin.config_str())
    for key in gin_state.usage().overrides:
        if "." not in key and key not in macros:
            raise ValueError(
                f"{key} would be ignored, since the configuration has no %{key}. Name the "
                "function too, as in train.steps."
            )


def make_importable(module: str, *folders: Path) -> None:
    """Puts the first of `folders` that holds `module` on the path, unless it is installed."""
    name = module.partition(".")[0]
    if not name.isidentifier() or name in sys.modules or importlib.util.find_spec(name):
        return
    for folder in folders:
        if (folder / f"{name}.py").is_file() or (folder / name).is_dir():
            # For good, since the module may import its neighbours long after.
            sys.path.append(str(folder.resolve()))
            return


def _shipped_folder() -> Path:
    return Path(str(importlib.resources.files("trax_ring.configs")))


def _find(file: PathLike, *folders: Path) -> Path | None:
    given = Path(file).expanduser()
    places = *(folder / given for folder in folders), _shipped_folder() / f"{given}.gin"
    return next((path for path in places if path.is_file()), None)


def _parse_file(path: Path, read: list[Path], includers: tuple[Path, ...]) -> str:
    if any(map(path.samefile, includers)):
        raise ValueError(f"{path} includes itself. Rename it, or take that line out.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not a gin file in UTF-8 ({error}).") from error
    read.append(path)
    _parse_text(text, str(path), path.parent, read, (*includers, path))
    return text


def _parse_text(
    text: str, source: str, folder: Path, read: list[Path], includers: tuple[Path, ...]
) -> None:
    """Follows the includes itself, since gin does not look beside the file that names them."""
    for module in _IMPORT.findall(text):
        make_importable(module, folder, Path())
    gin_state.usage().referenced.update(re.findall(r"@(?:\w+[/.])*(\w+)", text))

    def parse_part(start: int, end: int) -> None:
        try:
            gin.parse_config("\n" * text.count("\n", 0, start) + text[start:end])
        except (ValueError, KeyError, SyntaxError, ImportError, OSError, tokenize.TokenError) as e:
            reason = " ".join(str(e).replace("In bindings string", "At").split())
            raise ValueError(f"Cannot use {source}: {reason}") from e

    done = 0
    for include in _INCLUDE.finditer(text):
        # Gin itself looks for any other in the installed packages.
        if path := _find(include[2], folder, _shipped_folder(), Path()):
            parse_part(done, include.start())
            _parse_file(path, read, includers)
            done = include.end()
    parse_part(done, len(text))
