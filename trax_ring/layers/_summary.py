"""A table of a model's layers, shapes and weights, from abstract inference."""

import dataclasses
import html
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath, shapes
from trax_ring.layers import _scope, _trees
from trax_ring.layers._errors import _describe
from trax_ring.layers.acceleration import Accelerate
from trax_ring.layers.assert_shape import AssertShape
from trax_ring.layers.base import Layer
from trax_ring.layers.combinators import Parallel

__all__ = ["Summary", "summary"]

_HEADINGS = ("Layer", "Weights", "Note", "Outputs")
_ALIGNMENTS = ("left", "right", "left", "left")


class Row(NamedTuple):
    """One layer in a `Summary`. Its weights include its sublayers', but not those seen before."""

    depth: int
    name: str
    inputs: str
    outputs: str
    n_weights: int
    note: str


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """What `summary` found. It prints as a text table, and shows as HTML in a notebook.

    Attributes:
      rows: For each layer, its `depth`, `name`, `inputs`, `outputs`, `n_weights` and `note`.
      n_weights: The number of values in the weights, with shared ones counted once.
      n_trainable: Those of them that are not frozen.
      n_bytes: The memory that the weights take.
    """

    rows: tuple[Row, ...]
    n_weights: int
    n_trainable: int
    n_bytes: int

    def __repr__(self) -> str:
        table = [_HEADINGS, *self._cells()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(
                cell.rjust(width) if side == "right" else cell.ljust(width)
                for cell, width, side in zip(cells, widths, _ALIGNMENTS, strict=True)
            ).rstrip()
            for cells in table
        ]
        rule = "-" * max(map(len, lines))
        return "\n".join([lines[0], rule, *lines[1:], rule, self._totals()])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            parts = (
                f'<{tag} style="text-align:{side};white-space:pre">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, _ALIGNMENTS, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "\n".join(row("td", cells) for cells in self._cells())
        return (
            f'<table>\n<caption style="caption-side:bottom">{self._totals()}</caption>\n'
            f"<thead>{row('th', _HEADINGS)}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
        )

    def _cells(self) -> Iterator[tuple[str, ...]]:
        yield "(inputs)", "", "", self.rows[0].inputs
        for row in self.rows:
            count = f"{row.n_weights:,}" if row.n_weights else ""
            yield "  " * row.depth + row.name, count, row.note, row.outputs

    def _totals(self) -> str:
        return (
            f"{self.n_weights:,} weights in {self.n_bytes:,} bytes: {self.n_trainable:,} "
            f"trainable, {self.n_weights - self.n_trainable:,} frozen"
        )


def summary(layer: Layer, input_signature: Any, max_depth: int | None = None) -> Summary:
    """A table of the layers in `layer`, with their shapes and numbers of weights.

    Nothing is computed or allocated, and the layer is left as it was; it needs no `init` first.

    Args:
      layer: The model.
      input_signature: The signature of its inputs, or the inputs themselves.
      max_depth: How many levels of sublayers to list; all by default.
    """
    while isinstance(layer, Accelerate):
        layer = layer.sublayer
    tally = _Tally()

    def trace(inputs: Any) -> None:
        with _scope.opened() as scope:
            layer.init(shapes.signature(inputs))
            scope.observer = tally.observe
            layer._run(inputs, None)
            tally.weigh(layer)

    fastmath.abstract_eval(trace)(input_signature)
    rows = tuple(tally.rows(tally.calls[-1], 0, math.inf if max_depth is None else max_depth))
    owners = tally.owners.values()
    return Summary(
        rows,
        n_weights=sum(owner.n_weights for owner in owners),
        n_trainable=sum(owner.n_weights for owner in owners if not owner.is_frozen),
        n_bytes=sum(owner.n_bytes for owner in owners),
    )


class _Call(NamedTuple):
    """One run of a layer, with a call for each of its sublayers."""

    layer: Layer
    inputs: str
    outputs: str
    parts: list["_Call"]


class _Owner(NamedTuple):
    """The size of the weights of a layer that has no sublayers."""

    n_weights: int
    n_bytes: int
    is_frozen: bool


class _Tally:
    """Collects the calls and weights of a model while it is traced, and lays them out as rows."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.owners: dict[int, _Owner] = {}
        self._listed: set[int] = set()

    def observe(self, layer: Layer, inputs: Any, outputs: Any) -> None:
        """Notes a finished call. Those of its sublayers came just before it."""
        parts = [self._take_call(sublayer) for sublayer in reversed(layer.sublayers)]
        self.calls.append(_Call(layer, _describe(inputs), _describe(outputs), parts[::-1]))

    def weigh(self, model: Layer) -> None:
        """Notes the weights that are now in scope."""
        for layer in _trees.walk(model):
            if not layer.sublayers and (arrays := jax.tree.leaves(layer.weights)):
                n_bytes = sum(np.size(a) * jnp.result_type(a).itemsize for a in arrays)
                self.owners[id(layer)] = _Owner(sum(map(np.size, arrays)), n_bytes, layer._frozen)

    def rows(self, call: _Call, depth: int, max_depth: float) -> Iterator[Row]:
        """The row of a call, and those of its parts."""
        call = _without_checks(call)
        inside = self.owners.keys() & map(id, _trees.walk(call.layer))
        new = inside - self._listed
        notes = {
            "shared": [key not in new for key in inside],
            "frozen": [self.owners[key].is_frozen for key in inside],
        }
        note = ", ".join(
            word if all(flags) else f"partly {word}" for word, flags in notes.items() if any(flags)
        )
        n_weights = sum(self.owners[key].n_weights for key in new)
        yield Row(depth, call.layer.name, call.inputs, call.outputs, n_weights, note)
        if depth < max_depth:
            for part in _shown_parts(call):
                yield from self.rows(part, depth + 1, max_depth)
        self._listed |= inside

    def _take_call(self, layer: Layer) -> _Call:
        for i in reversed(range(len(self.calls))):
            if self.calls[i].layer is layer:
                return self.calls.pop(i)
        # It did not run, or ran as code that was compiled earlier.
        return _Call(layer, "", "", [self._take_call(sublayer) for sublayer in layer.sublayers])


def _without_checks(call: _Call) -> _Call:
    """The call of the layer between the shape checks, if `call` has them around one."""
    is_check = [isinstance(part.layer, AssertShape) and not part.layer.name for part in call.parts]
    return _without_checks(call.parts[1]) if is_check == [True, False, True] else call


def _shown_parts(call: _Call) -> list[_Call]:
    """The parts that the layer's printout shows too."""
    printed = call.layer._sublayers_to_print
    if printed is not None and not printed:
        return []
    if printed and call.parts and isinstance(call.parts[-1].layer, Parallel):
        return call.parts[-1].parts  # the branches of a Branch
    return [part for part in call.parts if part.layer.name]
