"""Reversible layers, whose gradient rebuilds inputs from outputs (Gomez et al., arXiv:1707.04585).

`ReversibleSerial` runs forward outside the gradient's sight, and then attaches a gradient that
undoes one layer at a time. Outside of it, the other layers here are ordinary layers.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core import modes, products, running, scopes, trees
from trax_ring.core.dtypes import is_inexact, with_headroom
from trax_ring.core.factories import factory
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.core.stack import as_items, as_values
from trax_ring.layers._choices import replaying, taping
from trax_ring.layers.combinators import Serial, inputs_from_stack, outputs_onto_stack
from trax_ring.shapes import Signature, signature
from trax_ring.support.config import configurable
from trax_ring.support.types import Array, Key, Tree

__all__ = [
    "ReversibleConcatenatePair",
    "ReversibleHalfResidual",
    "ReversibleLayer",
    "ReversibleReshape",
    "ReversibleSelect",
    "ReversibleSerial",
    "ReversibleSwap",
]

Undone = tuple[Tree, tuple[Tree, Tree]]
"""`inputs, (gradient for the inputs, gradient for the weights)`"""


class ReversibleLayer(Layer):
    """The base of layers whose inputs follow from their outputs. A subclass writes `reverse`."""

    def reverse(
        self,
        output: Tree,
        weights: Tree = (),
        state: Tree = (),
        new_state: Tree = (),
        rng: Key | None = None,
    ) -> Tree:
        """The inputs of the call that gave `output` and turned `state` into `new_state`.

        Weights, state and key default to the layer's present ones. Pass the earlier state if the
        call has changed it, as hashing does in 'train' mode.
        """
        raise NotImplementedError(f"{type(self).__name__} must define reverse(output, ...).")

    def reverse_and_grad(
        self,
        output: Tree,
        grad: Tree,
        weights: Tree = (),
        state: Tree = (),
        new_state: Tree = (),
        rng: Key | None = None,
    ) -> Undone:
        """`inputs, (gradient for the inputs, gradient for the weights)`, given that for `output`.

        The other arguments are those of `reverse`.
        """
        inputs = self.reverse(output, weights, state, new_state, rng)
        return inputs, _gradients(self, inputs, grad, weights, state, rng)


@configurable
class ReversibleHalfResidual(ReversibleLayer):
    """`x, *context -> x + f(*context), *context`

    `f` is the first output of `residual_layers`, followed by `attention_layer` if there is one.
    """

    def __init__(
        self, *residual_layers: Any, attention_layer: Layer | None = None, name: str | None = None
    ) -> None:
        body = Serial(Serial(*residual_layers), attention_layer or [])
        super().__init__(body.n_in + 1, body.n_in + 1, name)
        self._body, self._sublayers = body, body.sublayers
        info_of(self).has_init = False

    @running.passes_keys
    def forward(self, inputs: Tree) -> Tree:
        x, *context = as_items(inputs)
        outputs = running.run(self._body, as_values(context), self.rng)
        return with_headroom(x) + _residual(outputs, x), *context

    def init_weights_and_state(self, input_signature: Signature) -> None:
        self._body.init(as_values(as_items(input_signature)[1:]), use_cache=True)

    def reverse(
        self,
        output: Tree,
        weights: Tree = (),
        state: Tree = (),
        new_state: Tree = (),
        rng: Key | None = None,
    ) -> Tree:
        y, *context = output
        return y - self._added(y, state, rng, context, _or_own(self, weights)), *context

    def reverse_and_grad(
        self,
        output: Tree,
        grad: Tree,
        weights: Tree = (),
        state: Tree = (),
        new_state: Tree = (),
        rng: Key | None = None,
    ) -> Undone:
        # One run of `f` serves both to subtract it and to differentiate it.
        (y, *context), (for_y, *for_context) = output, _cotangents(output, grad)
        added = functools.partial(self._added, y, state, rng)
        residual, pull_back = jax.vjp(added, context, _or_own(self, weights))
        through_f, for_weights = pull_back(for_y)
        summed = jax.tree.map(lambda a, b: a + b if is_inexact(a) else a, for_context, through_f)
        return (y - residual, *context), ((for_y, *summed), for_weights)

    def _added(self, y: Array, state: Tree, rng: Key | None, context: Tree, weights: Tree) -> Array:
        arrays = weights, _or_own(self, state, "state")
        outputs, _ = self._body.pure_fn(as_values(context), *arrays, _or_own(self, rng, "rng"))
        return jnp.asarray(_residual(outputs, y), jnp.result_type(y))


@configurable
class ReversibleSelect(ReversibleLayer):
    """`Select` with `indices` that leave out none of the inputs."""

    def __init__(
        self, indices: Sequence[int], n_in: int | None = None, name: str | None = None
    ) -> None:
        n_in = max(indices, default=0) + 1 if n_in is None else n_in
        if set(indices) != set(range(n_in)):
            raise ValueError(
                f"To be reversible, the indices must be all of 0 to {n_in - 1}; got {indices}."
            )
        super().__init__(n_in, len(indices), name or f"ReversibleSelect{indices}".replace(" ", ""))
        self._indices = list(indices)

    def forward(self, inputs: Tree) -> Tree:
        return as_values([as_items(inputs)[i] for i in self._indices])

    def reverse(self, output: Tree, *_: Tree, **__: Tree) -> Tree:
        return as_values([as_items(output)[self._indices.index(i)] for i in range(self.n_in)])


@factory
def ReversibleSwap() -> Layer:
    """`a, b -> b, a`"""
    return ReversibleSelect([1, 0], name="ReversibleSwap")


@configurable
class ReversibleConcatenatePair(ReversibleLayer):
    """`a, b -> c, c`, where `c` joins two arrays of one shape along their last axis."""

    def __init__(self) -> None:
        super().__init__(2, 2)

    def forward(self, inputs: Tree) -> Tree:
        a, b = inputs
        if a.shape != b.shape:
            raise ValueError(f"To be split again, {a.shape} and {b.shape} must be one shape.")
        return (jnp.concatenate([a, b], -1),) * 2

    def reverse(self, output: Tree, *_: Tree, **__: Tree) -> Tree:
        return tuple(jnp.split(output[0], 2, -1))


@configurable
class ReversibleReshape(ReversibleLayer):
    """Reshapes the leading axes of each of `n_in` arrays from `shape1` to `shape2`."""

    def __init__(self, shape1: Sequence[int], shape2: Sequence[int], n_in: int = 1) -> None:
        super().__init__(n_in, n_in, f"ReversibleReshape_{shape1}_{shape2}")
        self._shapes = shape1, shape2

    def forward(self, inputs: Tree) -> Tree:
        return _reshaped(inputs, *self._shapes)

    def reverse(self, output: Tree, *_: Tree, **__: Tree) -> Tree:
        return _reshaped(output, *reversed(self._shapes))


class _Call(NamedTuple):
    """What it takes, besides the weights, to undo one call of a layer."""

    state: Tree
    new_state: Tree
    rng: Key
    inputs: Tree = None
    """Only for a layer that would not repeat itself on inputs that differ by rounding."""


@configurable
class ReversibleSerial(ReversibleLayer, Serial):
    """A `Serial` of reversible layers, whose gradient keeps the activations of only one at a time.

    It has no forward-mode derivative, such as `jax.jvp`.
    """

    def __init__(self, *layers: Any) -> None:
        super().__init__(*layers)
        for layer in self.sublayers:
            if not isinstance(layer, ReversibleLayer):
                raise ValueError(
                    f"{layer.name} is not reversible. Put it into a ReversibleHalfResidual, or "
                    "outside the ReversibleSerial."
                )

    @running.passes_keys
    def forward(self, inputs: Tree) -> Tree:
        stack, steps = as_items(inputs), list(_steps(self, self.rng))
        weights = [layer.weights for layer, _ in steps]
        may_be_differentiated = scopes.is_traced((stack, weights))
        if not may_be_differentiated or len(stack) < self.n_in or _needs_activations(self):
            return super().forward(inputs)
        calls, signatures, outputs = [], [], jax.lax.stop_gradient(stack)
        with scopes.opened() as scope, taping(self) as untaped:
            self.weights = jax.lax.stop_gradient(self.weights)
            for layer, key in steps:
                x, state = inputs_from_stack(outputs, layer.n_in), layer.state
                # Left free, XLA would draw the dropout masks of all layers before it runs any.
                y = running.run(layer, x, jnp.where(_once_known(x), key, 0))
                outputs = as_items(outputs_onto_stack(y, outputs, layer.n_in))
                kept = None if untaped.isdisjoint(trees.walk(layer)) else x
                calls.append(_Call(replaying(state, layer.state), layer.state, key, kept))
                signatures.append(signature(x))
        scope.commit("state")
        undo = _in_this_call(functools.partial(_undone, [layer for layer, _ in steps], signatures))
        return as_values(_with_gradient(undo, stack, weights, calls, outputs))

    def reverse(
        self,
        output: Tree,
        weights: Tree = (),
        state: Tree = (),
        new_state: Tree = (),
        rng: Key | None = None,
    ) -> Tree:
        layers, calls = self._calls(state, new_state, rng)
        each = zip(layers, self._spread(layers, "weights", weights), calls, strict=True)
        for layer, own, call in reversed(list(each)):
            x = layer.reverse(inputs_from_stack(output, layer.n_out), own, *call[:3])
            output = outputs_onto_stack(x, output, layer.n_out)
        return output

    def reverse_and_grad(
        self,
        output: Tree,
        grad: Tree,
        weights: Tree = (),
        state: Tree = (),
        new_state: Tree = (),
        rng: Key | None = None,
    ) -> Undone:
        layers, calls = self._calls(state, new_state, rng)
        spread = functools.partial(self._spread, layers, "weights")
        each, add_up = jax.vjp(spread, _or_own(self, weights))  # over the uses of a shared layer
        x, (for_x, for_each) = _undone(layers, [None] * len(layers), each, calls, output, grad)
        return x, (for_x, *add_up(for_each))

    def _calls(
        self, state: Tree, new_state: Tree, rng: Key | None
    ) -> tuple[list[Any], list[_Call]]:
        steps = list(_steps(self, _or_own(self, rng, "rng")))
        layers = [layer for layer, _ in steps]
        states = (self._spread(layers, "state", tree) for tree in (state, new_state))
        return layers, list(map(_Call, *states, [key for _, key in steps]))

    def _spread(self, layers: Sequence[Layer], field: str, tree: Tree) -> list[Tree]:
        """Each layer's part of `tree`, with the arrays in place of a shared layer's marker."""
        with scopes.opened():
            setattr(self, field, _or_own(self, tree, field))
            return [getattr(layer, field) for layer in layers]


def _steps(serial: Layer, rng: Key) -> Iterator[tuple[Any, Key]]:
    """Each layer with the key that `Serial` gives it. Nested ones come layer by layer."""
    keys = fastmath.random.split(rng, len(serial.sublayers))
    for layer, key in zip(serial.sublayers, keys, strict=True):
        yield from _steps(layer, key) if type(layer) is ReversibleSerial else [(layer, key)]


def _with_gradient(undo: Callable[..., Undone], *arguments: Tree) -> Tree:
    """The outputs, as a function of the inputs and weights from which they were computed."""

    @jax.custom_vjp
    def outputs_of(inputs: Tree, weights: Tree, calls: Tree, outputs: Tree) -> Tree:
        return outputs

    def remember(inputs: Tree, weights: Tree, calls: Tree, outputs: Tree) -> tuple[Tree, Tree]:
        outputs = outputs_of(inputs, weights, calls, outputs)  # for the gradient of a gradient
        return outputs, (weights, calls, outputs)

    def backward(remembered: Tree, grad: Tree) -> Tree:
        _, (for_inputs, for_weights) = undo(*remembered, grad)
        # The last serves any other value that a layer closes over.
        return as_items(for_inputs), for_weights, None, grad

    outputs_of.defvjp(remember, backward)
    return outputs_of(*arguments)


def _undone(
    layers: Sequence[ReversibleLayer],
    signatures: Sequence[Signature],
    weights: Sequence[Tree],
    calls: Sequence[_Call],
    stack: Tree,
    grads: Tree,
) -> Undone:
    """`reverse_and_grad` of a series of calls."""

    def undo(i: int, y: Tree, for_y: Tree) -> Undone:
        layer, call = layers[i], calls[i]
        if call.inputs is None:
            x, (for_x, for_weights) = layer.reverse_and_grad(y, for_y, weights[i], *call[:3])
        else:
            x = call.inputs
            for_x, for_weights = _gradients(layer, x, for_y, weights[i], call.state, call.rng)
        x, for_x = as_values(as_items(x)), as_values(as_items(for_x))
        if signatures[i] is not None:  # A sum may have been of a wider type than its input.
            x = jax.tree.map(lambda a, like: jnp.asarray(a, like.dtype), x, signatures[i])
        return x, _cotangents((x, weights[i]), (for_x, for_weights))

    for_each = []
    for i, layer in reversed(list(enumerate(layers))):
        y, for_y = (inputs_from_stack(items, layer.n_out) for items in (stack, grads))
        run = functools.partial(_by_itself, undo) if layer.sublayers else undo
        x, (for_x, for_weights) = run(i, y, for_y)
        stack = outputs_onto_stack(x, stack, layer.n_out)
        grads = outputs_onto_stack(for_x, grads, layer.n_out)
        for_each.append(for_weights)
    return stack, (grads, for_each[::-1])


def _by_itself(undo: Callable[[int, Tree, Tree], Undone], i: int, y: Tree, for_y: Tree) -> Undone:
    """Has XLA finish with one layer before it starts the next, or it would keep all in memory.

    A barrier will not do, since on a CPU XLA drops those before it orders the work. A branch stays.
    """
    if not scopes.is_traced(for_y):
        return undo(i, y, for_y)
    traced = jax.jit(lambda: undo(i, y, for_y))  # once, for both branches

    def zeros() -> Undone:
        return jax.tree.map(lambda like: _zeros(like.shape, like.dtype), traced.eval_shape())

    undone: Undone = jax.lax.cond(_once_known(for_y), traced, zeros)
    return undone


def _once_known(tree: Tree) -> Array | bool:
    """True, though XLA has to compute the first array of floats in `tree` to find that out."""
    for array in jax.tree.leaves(tree):
        if is_inexact(array) and np.size(array) != 0:
            first = jnp.ravel(array)[0]
            return (first == first) | (first != first)
    return True


def _needs_activations(serial: Layer) -> bool:
    """Whether caches are being filled, or a probe looks at all layers and may differentiate any."""
    scope, parts = scopes.current(), list(trees.walk(serial))
    intercepted = [layers for layers, _ in scope.interceptors] if scope else []
    is_probed = any(all(part in layers for part in parts) for layers in intercepted)
    return is_probed or bool(modes.parts_in_predict_mode(serial))


def _in_this_call(function: Callable[..., Undone]) -> Callable[..., Undone]:
    """`function` in the mode and precision of now, though JAX calls it after they have ended."""
    settings = modes.called, products.is_mixed, jax.default_matmul_precision
    values = [setting.value for setting in settings]

    def run(*arguments: Tree) -> Undone:
        with contextlib.ExitStack() as stack:
            for setting, value in zip(settings, values, strict=True):
                stack.enter_context(setting(value))
            return function(*arguments)

    return run


def _gradients(
    layer: Layer, inputs: Tree, grad: Tree, weights: Tree, state: Tree, rng: Key | None
) -> tuple[Tree, Tree]:
    """The automatic gradients for the inputs and for the weights."""

    def outputs(x: Tree, weights: Tree) -> Tree:
        return as_items(layer.pure_fn(x, weights, _or_own(layer, state, "state"), rng)[0])

    y, pull_back = jax.vjp(outputs, inputs, _or_own(layer, weights))
    for_inputs, for_weights = pull_back(_cotangents(y, as_items(grad)))
    return for_inputs, for_weights


def _cotangents(values: Tree, grads: Tree) -> Tree:
    """`grads` in the types that JAX wants for `values`. Masks and tokens get its placeholder."""

    def typed(value: Array, grad: Array) -> Array:
        if is_inexact(value):
            return jnp.asarray(grad, jnp.result_type(value))
        return np.zeros(np.shape(value), jax.dtypes.float0)

    leaves, structure = jax.tree.flatten(values)
    return jax.tree.unflatten(structure, map(typed, leaves, jax.tree.leaves(grads)))


def _zeros(shape: Sequence[int], dtype: np.dtype) -> Array:
    return (np if dtype == jax.dtypes.float0 else jnp).zeros(shape, dtype)


def _or_own(layer: Layer, given: Tree, field: str = "weights") -> Tree:
    return given if jax.tree.leaves(given) else getattr(layer, field)


def _residual(outputs: Tree, x: Array) -> jax.Array:
    residual = as_items(outputs)[0]
    try:
        return jnp.broadcast_to(with_headroom(residual), np.shape(x))
    except ValueError as error:
        raise ValueError(
            f"The residual has shape {np.shape(residual)}, but is added to an input of shape "
            f"{np.shape(x)}. End the layers with one that gives that shape."
        ) from error


def _reshaped(items: Tree, old: Sequence[int], new: Sequence[int]) -> Tree:
    for x in as_items(items):
        if x.ndim < len(old) or any(n not in (-1, m) for n, m in zip(old, x.shape, strict=False)):
            raise ValueError(f"Expected a shape that starts with {tuple(old)}; got {x.shape}.")
    return as_values([jnp.reshape(x, (*new, *x.shape[len(old) :])) for x in as_items(items)])
