"""Running a layer on the weights and state in scope, as combinators run their sublayers."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from trax_ring import fastmath, shapes
from trax_ring.core import fixed_modes, modes, products, scopes, trees
from trax_ring.core.errors import Reporting
from trax_ring.core.info import Node, info_of
from trax_ring.parallel import devices
from trax_ring.shapes import Signature
from trax_ring.support.types import Key, Tree

Forward = TypeVar("Forward", bound=Callable[..., Tree])


def run(layer: Node, x: Tree, rng: Key | None) -> Tree:
    """The outputs of `layer`, whose new state lands in the scope. None stands for its own key."""
    own_key = scopes.read(layer, "rng")
    if scope := scopes.current():
        scope.is_running = True
    if rng is not None:
        scopes.write(layer, "rng", rng)
        if not getattr(layer.forward, "passes_keys", False):
            _hand_on(layer, rng)
    try:
        with Reporting(layer, "pure_fn", x), products.full_precision():
            return _forward(layer, x, scope)
    finally:
        scopes.write(layer, "rng", own_key)


def run_on_devices(layer: Node, x: Tree, rng: Key | None, n_devices: int) -> Tree:
    """`run`, compiled, with the batch split over `n_devices`."""
    cache, key = info_of(layer).cache, (n_devices, modes.fingerprint(layer))
    if key not in cache:
        # A new function each time, or JAX would reuse what it traced in other modes.
        cache[key] = devices.forward_any_batch(functools.partial(layer.pure_fn), n_devices)
    outputs, layer.state = cache[key](x, layer.weights, layer.state, rng)
    return outputs


def next_key(layer: Node) -> Key | None:
    """The key for a call that names none. Within another layer's `forward`, each has a new one."""
    if not ((scope := scopes.current()) and scope.is_running):
        return None
    scopes.write(layer, "n_calls", (n_calls := scopes.read(layer, "n_calls")) + 1)
    # Counting down keeps these apart from the keys that `split` gives to the layer's parts.
    return fastmath.random.fold_in(layer.rng, np.uint32(2**32 - n_calls)) if n_calls else layer.rng


def init_as_called(layer: Node, signature: Signature) -> None:
    """Initialises each sublayer for the inputs that `forward` first gives it."""
    signatures: dict[Node, Signature] = {}
    watched = set(layer.sublayers)

    def noting(sublayer: Node, forward: Callable[[Tree], Tree], inputs: Tree) -> Tree:
        watched.remove(sublayer)  # Its own `init` may run it.
        sublayer.init(signatures.setdefault(sublayer, shapes.signature(inputs)))
        watched.add(sublayer)
        return forward(inputs)

    def rehearse(x: Tree) -> None:
        with scopes.intercepting(watched, noting):
            run(layer, x, None)

    fastmath.abstract_eval(rehearse)(signature)
    for sublayer, own in signatures.items():
        sublayer.init(own, use_cache=True)


def passes_keys(forward: Forward) -> Forward:
    """Declares that a combinator's `forward` gives a key to each layer that it runs."""
    forward.passes_keys = True  # type: ignore[attr-defined]
    return forward


def _hand_on(layer: Node, rng: Key) -> None:
    """Gives new keys to the layers that `forward` may call without any."""
    if held := layer.sublayers or trees.held(vars(layer)):
        for sublayer, key in zip(held, fastmath.random.split(rng, len(held)), strict=True):
            scopes.write(sublayer, "rng", key)
            scopes.write(sublayer, "n_calls", 0)


def _forward(layer: Node, x: Tree, scope: scopes.Scope | None) -> Tree:
    forward: Callable[[Tree], Tree] = layer.forward
    if layer.has_backward:
        forward = functools.partial(_with_backward, layer)
    forward = fixed_modes.guarded(layer, forward)
    for layers, interceptor in scope.interceptors if scope else ():
        if layer in layers:
            forward = functools.partial(interceptor, layer, forward)
    return forward(x)


def _with_backward(layer: Node, x: Tree) -> Tree:
    # JAX may call these after this scope has closed, so they take everything as arguments.
    def forward(x: Tree, weights: Tree, state: Tree, rng: Key | None) -> tuple[Tree, Tree]:
        with scopes.opened(), products.full_precision():
            layer.weights, layer.state = weights, state
            scopes.write(layer, "rng", rng)
            return layer.forward(x), layer.state

    def remember(*arguments: Tree) -> tuple[Tree, Tree]:
        results = forward(*arguments)
        return results, (arguments, results)

    def backward(remembered: Tree, grads: Tree) -> tuple[Tree, ...]:
        (x, weights, state, rng), (output, new_state) = remembered
        with scopes.opened(), products.full_precision():
            layer.weights, layer.state = weights, state
            for_x, for_weights = layer.backward(x, output, grads[0], weights, state, new_state, rng)
        return for_x, for_weights, None, None

    in_mode = functools.partial(modes.bound, mode=modes.called.value)
    differentiable = fastmath.custom_vjp(in_mode(forward), in_mode(remember), in_mode(backward))
    outputs, layer.state = differentiable(x, layer.weights, layer.state, layer.rng)
    return outputs
