"""Layers that join other layers, and layers that move items on the stack, written top first."""

import copy
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core import mistakes, running, trees
from trax_ring.core.dtypes import widened, with_headroom
from trax_ring.core.errors import LayerError
from trax_ring.core.factories import factory
from trax_ring.core.functions import Fn, PureLayer
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.core.parts import Named
from trax_ring.core.stack import as_items, as_values
from trax_ring.layers.control import BatchLeadingAxes, Cache, Cond, Remat, Scan, carry_state
from trax_ring.support.config import configurable
from trax_ring.support.types import Tree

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
    "inputs_from_stack",
    "outputs_onto_stack",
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
        info_of(self).has_init = False

    @running.passes_keys
    def forward(self, inputs: Any) -> Any:
        if not self.sublayers:
            return inputs
        keys = fastmath.random.split(self.rng, len(self.sublayers))
        return self._through_stack(inputs, lambda i, layer, x: running.run(layer, x, keys[i]))

    def init_weights_and_state(self, input_signature: Any) -> None:
        def init(_: int, layer: Layer, signature: Any) -> Any:
            layer.init(signature, use_cache=True)
            return _outputs_after_init(layer, signature)

        outputs = self._through_stack(input_signature, init)
        info_of(self).cache["outputs"] = input_signature, outputs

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
                error.note_stack(stack)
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

    @running.passes_keys
    def forward(self, inputs: Any) -> Any:
        keys = fastmath.random.split(self.rng, len(self.sublayers))
        outputs: list[Any] = []
        for i, (layer, span) in enumerate(self._deal(inputs)):
            result = running.run(layer, span, keys[i])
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
        only = layers[0] if isinstance(layers[0], Layer) else Serial(layers[0])
        return only if name == "Branch" else Named(name, only)
    parallel = Parallel(*layers)
    copies = Select([i for layer in parallel.sublayers for i in range(layer.n_in)])
    branch = Serial(copies, parallel, name=name, sublayers_to_print=layers)
    info_of(branch).parts = {str(i): layer for i, layer in enumerate(parallel.sublayers)}
    return branch


@factory
def Residual(*layers: Any, shortcut: Any = None, remat: bool = False) -> Layer:
    """Adds the top input, or `shortcut` of it, to the first output of `layers`.

    With `remat` the body is computed again for the gradient, which saves memory.
    """
    body = list(_flattened(layers))
    inner = body[0] if len(body) == 1 else Serial(body)
    branch = Branch(shortcut, Remat(inner) if remat else inner)
    residual = Serial(branch, Add())
    beside = {"shortcut": branch.sublayers[1].sublayers[0]} if shortcut else {}
    info_of(residual).parts = beside | {str(i): layer for i, layer in enumerate(body)}
    return residual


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
    for part in trees.walk(backward_layer):
        # With the original's keys, both directions would start from the same weights.
        info = info_of(part)
        info.seed, info.rng, info.origin = random.randint(0, 2**31 - 1), None, None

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


@factory
def Select(indices: Sequence[int], n_in: int | None = None, name: str | None = None) -> Layer:
    """Pops `n_in` items, by default as many as `indices` reach, and pushes the indexed ones."""
    if n_in is None and min(indices, default=0) < 0:
        raise ValueError(f"Select needs n_in to count from the bottom, as {list(indices)} does.")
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
    return _arithmetic("Add", 2, lambda a, b: a + b)


@factory
def SubtractTop() -> Layer:
    """`a, b -> b - a`"""
    return _arithmetic("SubtractTop", 2, lambda a, b: b - a)


@factory
def Multiply() -> Layer:
    """`a, b -> a * b`"""
    return _arithmetic("Multiply", 2, lambda a, b: a * b)


@factory
def Gate() -> Layer:
    """`memory, gate, candidate -> gate * memory + (1 - gate) * candidate`"""

    def mix(memory: Any, gate: Any, candidate: Any) -> Any:
        mixed = widened(gate) * memory + (1.0 - widened(gate)) * candidate
        return mixed.astype(jnp.result_type(memory, gate, candidate, float))

    return _arithmetic("Gate", 3, mix)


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


def inputs_from_stack(stack: Tree, n: int) -> Tree:
    """The top `n` items, as a layer takes them."""
    return as_values(as_items(stack)[:n])


def outputs_onto_stack(outputs: Tree, stack: Tree, n: int) -> Tree:
    """The stack with a layer's `outputs` in place of its top `n` items."""
    return as_values(as_items(outputs) + as_items(stack)[n:])


def _outputs_after_init(layer: Layer, signature: Any) -> Any:
    """The outputs' signature. It reuses what `init` traced, or deep models would start slowly."""
    given, outputs = info_of(layer).cache.pop("outputs", (None, None))
    kind = type(layer)
    if kind.forward is Serial.forward and layer.sublayers and _are_same(given, signature):
        return outputs
    if isinstance(layer, Parallel) and kind.forward is Parallel.forward:
        each = [(part.n_out, _outputs_after_init(part, x)) for part, x in layer._deal(signature)]
        return as_values([item for n_out, x in each for item in ([x] if n_out == 1 else x)])
    return layer._forward_abstract(signature)[0]


def _are_same(a: Any, b: Any) -> bool:
    return list(map(id, as_items(a))) == list(map(id, as_items(b)))


def _arithmetic(name: str, n_in: int, function: Callable[..., Any]) -> Layer:
    def apply(items: Sequence[Any]) -> Any:
        result = function(*map(with_headroom, items))
        shapes = [np.shape(item) for item in items]
        if np.shape(result) not in shapes and len({len(shape) for shape in shapes if shape}) > 1:
            raise ValueError(
                f"Shapes {shapes} would be broadcast to {result.shape}. Reshape the inputs to "
                "one shape, or to the same number of axes if that result is meant."
            )
        return result

    return PureLayer(apply, n_in, name=name)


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
            problem = f"Found nonlayer object ({item!r}) among the layers."
            raise ValueError(f"{mistakes.advice_for(item)} {problem}".lstrip())
