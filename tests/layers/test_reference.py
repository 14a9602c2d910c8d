"""The layer reference follows the code."""

import runpy
from pathlib import Path

from trax_ring import layers as tl

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_is_what_the_docstrings_give():
    page = runpy.run_path(str(DOCS / "make_layers_page.py"))["page"]()
    assert (DOCS / "layers.md").read_text("utf-8") == page, "run python docs/make_layers_page.py"
    assert [n for n in tl.__all__ if callable(getattr(tl, n)) and f"**`{n}`**" not in page] == []
