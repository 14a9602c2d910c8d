"""Running a layer in another mode than the one that it was built in."""

import copy
from collections.abc import Callable
from typing import Any

import jax

from trax_ring.layers import Layer, _scope
from trax_ring.layers._trees import walk

PureFn = Callable[[Any, Any, Any, Any], tuple[Any, Any]]

_INTERCHANGEABLE_MODES = ("train", "eval", "collect", "viz")


def in_mode(layer: Layer, mode: str) -> PureFn:
    """`layer.pure_fn` as it is in `mode`. Parts in 'predict' mode stay so, as their state differs.

    It runs a copy, since JAX traces a custom gradient long after a borrowed mode would be back.
    """
    arrays = jax.tree.leaves([part._stored for part in walk(layer)])
    twin = copy.deepcopy(layer, {id(array): array for array in arrays})
    for part in walk(twin):
        if getattr(part, "_mode", None) in _INTERCHANGEABLE_MODES:
            part._mode = mode

    def pure_fn(x: Any, weights: Any, state: Any, rng: Any) -> tuple[Any, Any]:
        with _scope.opened():
            layer.weights = weights  # A closure that ties weights still reads the original.
            return twin.pure_fn(x, weights, state, rng)

    return pure_fn


def parts_in_predict_mode(layer: Layer) -> list[Layer]:
    """The layers that go on from one call to the next."""
    return [part for part in walk(layer) if getattr(part, "_mode", None) == "predict"]
