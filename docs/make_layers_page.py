"""Writes layers.md from the docstrings: `python docs/make_layers_page.py`."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trax_ring.support.recipes import recipe_of

PAGE = Path(__file__).with_name("layers.md")

_NAME = "name", inspect.Parameter.KEYWORD_ONLY, None

SECTIONS = {
    "layers.base": "Layer",
    "layers.combinators": "Combinators",
    "layers.core": "Core layers",
    "layers.activation_fns": "Activations",
    "layers.normalization": "Normalization",
    "layers.convolution": "Convolutions",
    "layers.pooling": "Pooling",
    "layers.reshaping": "Reshaping and upsampling",
    "layers.rnn": "Recurrent layers",
    "layers.attention": "Attention",
    "layers.reversible": "Reversible layers",
    "layers.efficient_attention": "Reformer's attention",
    "layers.caches": "The cache protocol",
    "layers.language": "Parts of language models",
    "layers.metrics": "Losses and metrics",
    "layers.totals": "Metrics of your own",
    "layers.initializers": "Initializers",
    "layers.assert_shape": "Shape checks",
    "layers.acceleration": "Acceleration",
    "core.parts": "Parts by path",
    "core.probing": "Probing",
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

Each entry gives the arguments and says in one line what it does. `help(tl.Dense)` and the site's
[full reference](reference/layers.md) say more. The [tour](tour.md) shows how layers fit together.

Layers are in `trax_ring.layers`, models in `trax_ring.models`, and decoding in
`trax_ring.supervised.decoding`. In a shape such as `[B, L, D]`, the letters stand for the batch
size, the sequence length and the number of features. `a, b -> c` means that a layer takes `a` from
the top of the stack and `b` from below it, and puts `c` back. Every layer also takes `name=`.
"""


def page() -> str:
    """The whole page as Markdown."""
    return "\n".join([INTRODUCTION.rstrip(), *_sections(), ""])


def _sections() -> Iterator[str]:
    for path, title in SECTIONS.items():
        module = importlib.import_module(f"trax_ring.{path}")
        yield f"\n## {title}\n"
        for name in module.__all__:
            if callable(item := getattr(module, name)):
                summary = (inspect.getdoc(item) or "").partition("\n")[0]
                yield f"- **`{name}`**`({_arguments(item)})`: {summary}"


def _arguments(item: Any) -> str:
    signature = inspect.signature(item.__init__ if inspect.isclass(item) else item)
    shown = [
        parameter.replace(annotation=parameter.empty, default=_as_written(parameter.default))
        for parameter in signature.parameters.values()
        if parameter.name != "self" and (parameter.name, parameter.kind, parameter.default) != _NAME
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


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
