"""Layers that move, join and combine the items on the data stack. Stacks are written top first."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from trax_ring import fastmath
from trax_ring._config import configurable, factory
from trax_ring.layers._stack import as_items, as_values
from trax_ring.layers.base import Fn, Layer, PureLayer


@factory
def Select(indices: Sequence[int], n_in: int | None = None, name: str | None = None) -> Layer:
    """Pops `n_in` items, by default as many as `indices` reach, and pushes the indexed ones."""
    n_popped = max(indices, default=-1) + 1 if n_in is None else n_in

    def select(inputs: Any) -> Any:
        items = as_items(inputs)
        return as_values([items[i] for i in indices])

    label = f"Select[{','.join(map(str, indices))}]" if name is None else name
    return PureLayer(select, n_popped, len(indices), label)


@factory
def Drop() -> Layer:
    """`a ->`"""
    return Fn("Drop", lambda _: (), n_out=0)


@factory
def Dup() -> Layer:
    """`a -> a, a`"""
    return Fn("Dup", lambda a: (a, a), n_out=2)


@factory
def Swap() -> Layer:
    """`a, b -> b, a`"""
    return Fn("Swap", lambda a, b: (b, a), n_out=2)


@factory
def Add() -> Layer:
    """`a, b -> a + b`"""
    return Fn("Add", lambda a, b: a + b)


@factory
def SubtractTop() -> Layer:
    """`a, b -> b - a`"""
    return Fn("SubtractTop", lambda a, b: b - a)


@factory
def Multiply() -> Layer:
    """`a, b -> a * b`"""
    return Fn("Multiply", lambda a, b: a * b)


@factory
def Gate() -> Layer:
    """`memory, gate, candidate -> gate * memory + (1 - gate) * candidate`"""
    return Fn("Gate", lambda memory, gate, candidate: gate * memory + (1.0 - gate) * candidate)


@factory
def FlattenList() -> Layer:
    """Turns one item of nested lists and tuples into a flat tuple."""
    return Fn("FlattenList", lambda nested: tuple(fastmath.tree_flatten(nested)))


@configurable
class Concatenate(Layer):
    """Joins the top `n_items` arrays along `axis`."""

    def __init__(self, n_items: int = 2, axis: int = -1) -> None:
        super().__init__(n_items, name="Concatenate" if axis == -1 else f"Concatenate_axis{axis}")
        self._axis = axis

    def forward(self, inputs: Any) -> Any:
        return jnp.concatenate(as_items(inputs), self._axis)


@configurable
class Split(Layer):
    """Cuts one array into `n_items` equal parts along `axis`."""

    def __init__(self, n_items: int = 2, axis: int = -1) -> None:
        super().__init__(n_out=n_items)
        self._axis = axis

    def forward(self, inputs: Any) -> Any:
        return as_values(jnp.split(inputs, self.n_out, self._axis))
