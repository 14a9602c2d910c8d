"""Writes layers.md from the docstrings: `python docs/make_layers_page.py`."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trax_ring.support.recipes import recipe_of

PAGE = Path(__file__).with_name("layers.md")

SECTIONS = {
    "layers.base": "Layer",
    "layers.combinators": "Combinators",
    "layers.core": "Core layers",
    "layers.activation_fns": "Activations",
    "layers.normalization": "Normalization",
    "layers.convolution": "Convolutions",
    "layers.pooling": "Pooling",
    "layers.rnn": "Recurrent layers",
    "layers.attention": "Attention",
    "layers.caches": "The cache protocol",
    "layers.language": "Parts of language models",
    "layers.metrics": "Losses and metrics",
    "layers.totals": "Metrics of your own",
    "layers.initializers": "Initializers",
    "layers.assert_shape": "Shape checks",
    "layers.acceleration": "Acceleration",
    "core.parts": "Parts by path",
    "core.freezing": "Freezing",
    "layers.adapters": "Adapters",
    "core.summary": "Summary table",
    "models.mlp": "MLP",
    "models.small": "Models for tables and images",
    "models.transformer": "Transformers",
    "models.decoders": "GPT-2 and Llama",
    "models.bert": "BERT",
    "models.resnet": "ResNet",
    "models.rnn": "Recurrent models",
    "supervised.decoding": "Decoding",
}

INTRODUCTION = """\
# Layer reference

<!-- Written by make_layers_page.py. Edit the docstrings and run it again. -->

Layers are in `trax_ring.layers`, models in `trax_ring.models`, and decoding in
`trax_ring.supervised.decoding`. [tour.md](tour.md) shows how they fit together.

Shapes are written `[B, L, D]` for batch, length and depth, and stacks top first. `mode` is 'train',
'eval', or 'predict' for feeding a sequence piece by piece.
"""


def page() -> str:
    """The whole reference as Markdown."""
    links = (f"[{title}](#{title.lower().replace(' ', '-')})" for title in SECTIONS.values())
    return "\n".join(
        [
            INTRODUCTION,
            textwrap.fill(" · ".join(links), 100, break_on_hyphens=False),
            *_sections(),
            "",
        ]
    )


def _sections() -> Iterator[str]:
    for path, title in SECTIONS.items():
        module = importlib.import_module(f"trax_ring.{path}")
        yield f"\n## {title}\n\n{_markdown(module)}\n"
        for name in module.__all__:
            if callable(item := getattr(module, name)):
                yield _entry(name, item)
            if name == "Layer":
                yield from (
                    _entry(f"Layer.{member}", value)
                    for member, value in vars(item).items()
                    if member == "__call__" or not member.startswith("_")
                )


def _entry(name: str, item: Any) -> str:
    arguments = "" if isinstance(item, property) else f"({_arguments(item)})"
    return f"- **`{name}`**{f'`{arguments}`' if arguments else ''}\\\n" + textwrap.indent(
        _markdown(item), "  "
    )


def _arguments(item: Any) -> str:
    signature = inspect.signature(item.__init__ if inspect.isclass(item) else item)
    shown = [
        parameter.replace(annotation=parameter.empty, default=_as_written(parameter.default))
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(shown))[1:-1]


class _Code(str):
    """Text that stands in a signature without quotes."""

    __repr__ = str.__str__


def _as_written(default: Any) -> Any:
    if recipe := recipe_of(default):
        return _Code(f"{recipe.builder.__name__}({', '.join(map(repr, recipe.args))})")
    if callable(default) and default is not inspect.Parameter.empty:
        return _Code(default.__name__)
    return default


def _markdown(item: Any) -> str:
    """The docstring, with its lists of arguments as Markdown lists."""
    text = re.sub(r"^(Args|Attributes):\n", "", inspect.getdoc(item) or "", flags=re.MULTILINE)
    return re.sub(r"^  (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE).replace("\n    ", "\n  ")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
