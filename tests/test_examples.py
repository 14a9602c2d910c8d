"""Runs the Python examples of the README, CONTRIBUTING and the docs, and the notebooks."""

import ast
import re

import pytest

from tests.pretrained.tiny_models import stand_in_for_the_hub
from tests.processes import ROOT
from trax_ring.supervised import checkpoints

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
GALLERY = ROOT / "docs/gallery.md"
NOTEBOOKS = sorted((ROOT / "colab").glob("*.ipynb"))
# The optional packages that the Python examples of a page or notebook need.
NEEDS = {
    "export": ["keras", "jax2onnx"],
    "keras_export": ["keras", "jax2onnx"],
    "fit": ["jax2onnx"],
    "ppo": ["gymnasium"],
    "rl": ["gymnasium"],
}


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def run_in_order(blocks, name, folder, monkeypatch):
    for package in NEEDS.get(name, ()):
        pytest.importorskip(package)
    monkeypatch.chdir(folder)
    if any("pretrained." in block for block in blocks):
        stand_in_for_the_hub(folder)
    monkeypatch.setenv("TRAX_RING_QUICK", "1")
    namespace = {"__name__": f"example_{name}", "display": repr}
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"<{name}, block {number}>", "exec"), namespace)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if python_blocks(p) and p != GALLERY], ids=lambda p: p.name
)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    run_in_order(python_blocks(page), page.stem, tmp_path, monkeypatch)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("number", range(len(python_blocks(GALLERY))))
def test_each_program_of_the_gallery_runs_alone_when_shortened(number, tmp_path, monkeypatch):
    program, n_shortened = re.subn(r"\bsteps=\d+", "steps=2", python_blocks(GALLERY)[number])
    assert n_shortened == 1
    run_in_order([program], GALLERY.stem, tmp_path, monkeypatch)
    (folder,) = (tmp_path / "runs").iterdir()
    assert checkpoints.read(folder)["step"] == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda p: p.name)
def test_a_notebook_runs_and_is_stored_without_outputs(notebook, tmp_path, monkeypatch):
    nbformat = pytest.importorskip("nbformat")
    contents = nbformat.read(notebook, as_version=4)
    nbformat.validate(contents)
    cells = [cell for cell in contents.cells if cell.cell_type == "code"]
    assert cells and not any(cell.outputs for cell in cells)
    blocks = [re.sub(r"^[%!].*", "", cell.source, flags=re.M) for cell in cells]
    run_in_order(blocks, notebook.stem, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_links_of_a_page_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def messages_in(path):
    """The strings of a source file, with `{}` for each value that is filled in."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.JoinedStr):
            yield "".join(x.value if isinstance(x, ast.Constant) else "{}" for x in node.values)
        elif isinstance(node, ast.Constant):
            yield str(node.value)


@pytest.mark.slow
def test_the_messages_that_the_faq_quotes_exist():
    messages = "\n".join(
        m for path in (ROOT / "trax_ring").rglob("*.py") for m in messages_in(path)
    )
    headings = re.findall(r"^### .*", (ROOT / "docs/faq.md").read_text(encoding="utf-8"), re.M)
    quotes = re.findall(r'"([^"]+)"', "\n".join(headings))
    patterns = [".*".join(map(re.escape, quote.strip("… ").split("…"))) for quote in quotes]
    assert patterns and [x for x in patterns if not re.search(x, messages)] == []
