"""Layers that join other layers, and layers that move items on the data stack."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp

from trax_ring import fastmath
from trax_ring._config import configurable, factory
from trax_ring.layers._control import Remat, Scan, carry_state
from trax_ring.layers._stack import as_items, as_values
from trax_ring.layers.base import Fn, Layer, LayerError, PureLayer

__all__ = [
    "Add",
    "Branch",
    "Concatenate",
    "Drop",
    "Dup",
    "Parallel",
    "Remat",
    "Residual",
    "Scan",
    "Select",
    "Serial",
    "Swap",
    "carry_state",
]


@configurable
class Serial(Layer):
    """Runs layers one after another on a stack: each pops its inputs and pushes its outputs.

    Lists among the arguments are flattened. Inputs that no layer reaches stay beneath the
    outputs. Without layers it is the identity.
    """

    def __init__(
        self, *sublayers: Any, name: str | None = None, sublayers_to_print: Any = None
    ) -> None:
        layers = [] if sublayers == (None,) else list(_flattened(sublayers))
        depth = deepest = 0
        for layer in layers:
            deepest = max(deepest, depth + layer.n_in)
            depth += layer.n_in - layer.n_out
        n_in, n_out = (deepest, deepest - depth) if layers else (1, 1)
        super().__init__(n_in, n_out, name, sublayers_to_print)
        self._sublayers = layers

    def forward(self, inputs: Any) -> Any:
        if not self.sublayers:
            return inputs
        keys = fastmath.random.split(self.rng, len(self.sublayers))
        return self._through_stack(inputs, lambda i, layer, x: layer._run(x, keys[i]))

    def init_weights_and_state(self, input_signature: Any) -> None:
        def init(_: int, layer: Layer, signature: Any) -> Any:
            layer.init(signature, use_cache=True)
            return layer._forward_abstract(signature)[0]

        self._through_stack(input_signature, init)

    def _through_stack(self, inputs: Any, apply: Callable[[int, Layer, Any], Any]) -> Any:
        stack = as_items(inputs)
        if len(stack) < self.n_in:
            raise ValueError(
                f"Number of inputs ({len(stack)}) to Serial.forward is less than n_in "
                f"({self.n_in}). Pass a tuple of {self.n_in} arrays."
            )
        for i, layer in enumerate(self.sublayers):
            try:
                outputs = apply(i, layer, as_values(stack[: layer.n_in]))
            except LayerError as error:
                error._note_stack(stack)
                raise
            stack = as_items(outputs) + stack[layer.n_in :]
        return as_values(stack)


@configurable
class Parallel(Layer):
    """Deals consecutive spans of the stack out to its layers, and joins their outputs.

    A list stands for a Serial of its items; None or `[]` passes one item through.
    """

    def __init__(self, *sublayers: Any, name: str | None = None) -> None:
        if len(sublayers) < 2:
            raise ValueError(f"Parallel needs at least two sublayers; got {len(sublayers)}.")
        layers = [item if isinstance(item, Layer) else Serial(item) for item in sublayers]
        for layer in layers:
            if layer.n_in == 0:
                raise ValueError(f"Sublayer with n_in = 0 not allowed in Parallel: {layer.name}.")
        n_in, n_out = sum(layer.n_in for layer in layers), sum(layer.n_out for layer in layers)
        super().__init__(n_in, n_out, name)
        self._sublayers = layers

    def forward(self, inputs: Any) -> Any:
        keys = fastmath.random.split(self.rng, len(self.sublayers))
        outputs: list[Any] = []
        for i, (layer, span) in enumerate(self._deal(inputs)):
            result = layer._run(span, keys[i])
            outputs.extend([result] if layer.n_out == 1 else result)
        return as_values(outputs)

    def init_weights_and_state(self, input_signature: Any) -> None:
        for layer, span in self._deal(input_signature):
            layer.init(span, use_cache=True)

    def _deal(self, inputs: Any) -> Iterator[tuple[Layer, Any]]:
        items = as_items(inputs)
        if len(items) < self.n_in:
            raise ValueError(f"Got {len(items)} inputs, but the layer takes {self.n_in}.")
        for layer in self.sublayers:
            yield layer, as_values(items[: layer.n_in])
            items = items[layer.n_in :]


@factory
def Branch(*layers: Any, name: str = "Branch") -> Layer:
    """Gives each layer its own copy of the top of the stack, and joins their outputs."""
    if len(layers) == 1:
        return layers[0] if isinstance(layers[0], Layer) else Serial(layers[0])
    parallel = Parallel(*layers)
    copies = Select([i for layer in parallel.sublayers for i in range(layer.n_in)])
    return Serial(copies, parallel, name=name, sublayers_to_print=layers)


@factory
def Residual(*layers: Any, shortcut: Any = None, remat: bool = False) -> Layer:
    """Adds the top input, or `shortcut` of it, to the first output of `layers`.

    With `remat` the body is computed again for the gradient, which saves memory.
    """
    body = list(_flattened(layers))
    inner = body[0] if len(body) == 1 else Serial(body)
    return Serial(Branch(shortcut, Remat(inner) if remat else inner), Add())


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


@configurable
class Concatenate(Layer):
    """Joins the top `n_items` arrays along `axis`."""

    def __init__(self, n_items: int = 2, axis: int = -1) -> None:
        super().__init__(n_items, name="Concatenate" if axis == -1 else f"Concatenate_axis{axis}")
        self._axis = axis

    def forward(self, inputs: Any) -> Any:
        return jnp.concatenate(as_items(inputs), self._axis)


def _flattened(items: Sequence[Any]) -> Iterator[Layer]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _flattened(item)
        elif isinstance(item, Layer):
            yield item
        else:
            advice = " Call it to build the layer." if callable(item) else ""
            raise ValueError(f"Found nonlayer object ({item!r}) among the layers.{advice}")
