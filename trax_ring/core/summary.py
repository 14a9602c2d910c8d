"""A table of a model's paths, shapes and weights, from abstract inference."""

import dataclasses
import html
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath, shapes
from trax_ring.core import paths, scopes, trees
from trax_ring.core.errors import described
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.core.probing import observed_calls
from trax_ring.support.columns import aligned
from trax_ring.support.types import Tree

__all__ = ["Summary", "summary"]

_HEADINGS = ("Path", "Layer", "Outputs", "Weights", "Arrays", "Note")


class Row(NamedTuple):
    """One layer in a `Summary`. Its weights include its sublayers', but not those seen before."""

    depth: int
    name: str
    inputs: str
    outputs: str
    n_weights: int
    note: str
    path: str
    arrays: str


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """What `summary` found. It prints as a text table, and shows as HTML in a notebook.

    Attributes:
      rows: For each layer, its `path`, `depth`, `name`, `inputs`, `outputs`, `n_weights`,
        `arrays` and `note`.
      n_weights: The number of values in the weights, with shared ones counted once.
      n_trainable: Those of them that are not frozen.
      n_bytes: The memory that the weights take.
    """

    rows: tuple[Row, ...]
    n_weights: int
    n_trainable: int
    n_bytes: int

    def __repr__(self) -> str:
        heading, *lines = aligned([_HEADINGS, *self._cells()])
        rule = "-" * max(map(len, [heading, *lines]))
        return "\n".join([heading, rule, *lines, rule, self._totals()])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            start = f'<{tag} style="text-align:left;white-space:pre">'
            return f"<tr>{''.join(f'{start}{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "\n".join(row("td", cells) for cells in self._cells())
        return (
            f'<table>\n<caption style="caption-side:bottom">{self._totals()}</caption>\n'
            f"<thead>{row('th', _HEADINGS)}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
        )

    def _cells(self) -> Iterator[tuple[str, ...]]:
        yield "", "(inputs)", self.rows[0].inputs, "", "", ""
        for row in self.rows:
            count = f"{row.n_weights:,}".rjust(len(f"{self.n_weights:,}")) if row.n_weights else ""
            yield row.path, "  " * row.depth + row.name, row.outputs, count, row.arrays, row.note

    def _totals(self) -> str:
        return (
            f"{self.n_weights:,} weights in {self.n_bytes:,} bytes: {self.n_trainable:,} "
            f"trainable, {self.n_weights - self.n_trainable:,} frozen"
        )


def summary(
    layer: Layer, input_signature: shapes.Signature, max_depth: int | None = None
) -> Summary:
    """A table of the layers in `layer`, with their paths, shapes and numbers of weights.

    Nothing is computed or allocated, and the layer is left as it was; it needs no `init` first.

    Args:
      layer: The model.
      input_signature: The signature of its inputs, or the inputs themselves.
      max_depth: How many levels of sublayers to list; all by default.
    """
    whole = paths.outline(layer)
    calls: dict[int, tuple[Tree, Tree]] = {}
    sizes: dict[paths.Leaf, int] = {}
    listed: set[paths.Leaf] = set()

    def trace(inputs: Tree) -> None:
        with scopes.opened():
            layer.init(shapes.signature(inputs))
            calls.update(observed_calls(whole, inputs))
            sizes.update({leaf: np.size(leaf.array) for leaf in paths.leaves(layer).values()})

    def rows(part: paths.Part, depth: int) -> Iterator[Row]:
        while len(part.parts) == 1 and part.parts[0].path == part.path:
            part = part.parts[0]
        owners = set(trees.walk(part.layer))
        inside = [leaf for leaf in sizes if leaf.owner in owners]
        flags = {"shared": [a in listed for a in inside], "frozen": [a.is_frozen for a in inside]}
        note = ", ".join(k if all(v) else f"partly {k}" for k, v in flags.items() if any(v))
        own = [f"{a.name}{list(np.shape(a.array))}" for a in inside if a.owner is part.layer]
        inputs, outputs = map(described, calls[id(part)]) if id(part) in calls else ("", "")
        n_new = sum(sizes[leaf] for leaf in inside if leaf not in listed)
        yield Row(depth, part.layer.name, inputs, outputs, n_new, note, part.path, " ".join(own))
        hides_parts = not inside and info_of(part.layer).sublayers_to_print in ([], ())
        if depth != max_depth and not hides_parts:
            for inner in part.parts:
                yield from rows(inner, depth + 1) if inner.layer.name else ()
        listed.update(inside)

    fastmath.abstract_eval(trace)(input_signature)
    return Summary(
        tuple(rows(whole, 0)),
        n_weights=sum(sizes.values()),
        n_trainable=sum(size for leaf, size in sizes.items() if not leaf.is_frozen),
        n_bytes=sum(size * jnp.result_type(leaf.array).itemsize for leaf, size in sizes.items()),
    )
