"""Layers that join other layers, and layers that move items on the data stack."""

import copy
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring import fastmath
from trax_ring._config import configurable, factory
from trax_ring.layers import _trees
from trax_ring.layers._control import BatchLeadingAxes, Cache, Cond, Remat, Scan, carry_state
from trax_ring.layers._stack import as_items, as_values
from trax_ring.layers._stack_layers import (
    Add,
    Concatenate,
    Drop,
    Dup,
    FlattenList,
    Gate,
    Multiply,
    Select,
    Split,
    SubtractTop,
    Swap,
)
from trax_ring.layers.base import Fn, Layer, LayerError, PureLayer

__all__ = [
    "Add",
    "BatchLeadingAxes",
    "Bidirectional",
    "Branch",
    "Cache",
    "Chunk",
    "Concatenate",
    "Cond",
    "Drop",
    "Dup",
    "FlattenList",
    "Gate",
    "Multiply",
    "Parallel",
    "Remat",
    "Residual",
    "Scan",
    "Select",
    "Serial",
    "SerialWithSideOutputs",
    "Split",
    "SubtractTop",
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
        n_in, n_out = _stack_effect([(layer.n_in, layer.n_out) for layer in layers] or [(1, 1)])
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
def SerialWithSideOutputs(
    layers: Sequence[Layer], n_side_outputs: int | Sequence[int] = 1
) -> Layer:
    """Runs `layers` in turn, and moves the last outputs of each to the bottom of the stack.

    `n_side_outputs` says how many, for all layers or for each. Stacked RNN cells use this to set
    their new states aside.
    """
    counts = [n_side_outputs] * len(layers) if isinstance(n_side_outputs, int) else n_side_outputs
    if len(counts) != len(layers):
        raise ValueError(f"Got {len(counts)} numbers of side outputs for {len(layers)} layers.")
    n_kept = [layer.n_out - count for layer, count in zip(layers, counts, strict=True)]
    height, _ = _stack_effect(zip((layer.n_in for layer in layers), n_kept, strict=True))
    steps = []
    for layer, kept in zip(layers, n_kept, strict=True):
        height += layer.n_out - layer.n_in
        order = [*range(kept), *range(layer.n_out, height), *range(kept, layer.n_out)]
        steps += [layer, Select(order)]
    return Serial(steps)


@factory
def Bidirectional(forward_layer: Layer, axis: int = 1, merge_layer: Layer | None = None) -> Layer:
    """Runs `forward_layer` along `axis`, and a copy with its own weights the other way.

    `merge_layer` joins the two results; the default is `Concatenate()`.
    """
    backward_layer = copy.deepcopy(forward_layer)
    for part in _trees.walk(backward_layer):
        # With the original's keys, both directions would start from the same weights.
        part._rng_seed = random.randint(0, 2**31 - 1)
        part.rng = None

    flip = Fn("_FlipAlongTimeAxis", lambda x: jnp.flip(x, axis))
    both = Branch(forward_layer, Serial(flip, backward_layer, flip))
    return Serial(both, merge_layer or Concatenate())


@factory
def Chunk(layer: Layer, chunk_size: int, pass_unchunkable: bool = True) -> Layer:
    """Runs `layer` on `chunk_size` examples at a time, and again for the gradient, to save memory.

    A batch that does not divide is run whole, or refused if `pass_unchunkable` is off. A size
    below one returns `layer` itself.
    """
    if chunk_size < 1:
        return layer

    def to_chunks(x: Any) -> jax.Array:
        batch_size = x.shape[0]
        if batch_size % chunk_size == 0:
            return jnp.reshape(x, (batch_size // chunk_size, chunk_size, *x.shape[1:]))
        if not pass_unchunkable:
            raise ValueError(f"Chunk size {chunk_size} must divide batch size {batch_size}.")
        return x[None]

    def from_chunks(x: Any) -> jax.Array:
        return jax.lax.collapse(x, 0, 2)

    def on_each(name: str, reshape: Callable[[Any], Any], n_items: int) -> Layer:
        return PureLayer(lambda items: jax.tree.map(reshape, items), n_items, n_items, name)

    return Serial(
        on_each("ReshapeToChunks", to_chunks, layer.n_in),
        Scan(layer, n_carry=0, remat=True),
        on_each("ReshapeFromChunks", from_chunks, layer.n_out),
    )


def _stack_effect(steps: Iterable[tuple[int, int]]) -> tuple[int, int]:
    """The `(n_in, n_out)` of a series of steps, given those of each."""
    depth = deepest = 0
    for n_in, n_out in steps:
        deepest = max(deepest, depth + n_in)
        depth += n_in - n_out
    return deepest, deepest - depth


def _flattened(items: Sequence[Any]) -> Iterator[Layer]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _flattened(item)
        elif isinstance(item, Layer):
            yield item
        else:
            advice = " Call it to build the layer." if callable(item) else ""
            raise ValueError(f"Found nonlayer object ({item!r}) among the layers.{advice}")
