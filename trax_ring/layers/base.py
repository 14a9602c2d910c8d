"""`Layer` and what goes with it, where Trax keeps them."""

from collections.abc import Sequence

import numpy as np

from trax_ring import fastmath
from trax_ring.core.errors import LayerError
from trax_ring.core.functions import Fn, PureLayer, RandomFn
from trax_ring.core.layer import Layer
from trax_ring.core.trees import GET_STATE_FROM_CACHE, GET_WEIGHTS_FROM_CACHE
from trax_ring.support.types import Tree

__all__ = [
    "EMPTY_STATE",
    "EMPTY_WEIGHTS",
    "GET_STATE_FROM_CACHE",
    "GET_WEIGHTS_FROM_CACHE",
    "Fn",
    "Layer",
    "LayerError",
    "PureLayer",
    "RandomFn",
    "flatten_weights_and_state",
    "to_list",
    "unflatten_weights_and_state",
]

EMPTY_WEIGHTS: tuple[()] = ()
EMPTY_STATE: tuple[()] = ()


def flatten_weights_and_state(weights: Tree, state: Tree) -> tuple[list[Tree], list[Tree]]:
    """Lists the arrays of both trees, in the order that checkpoints keep them."""
    return fastmath.tree_flatten(weights), fastmath.tree_flatten(state)


def unflatten_weights_and_state(
    flat_weights: Sequence[Tree],
    flat_state: Sequence[Tree] | None,
    weights_and_state_signature: tuple[Tree, Tree],
    weights_only: bool = False,
) -> tuple[Tree, Tree]:
    """Undoes `flatten_weights_and_state`. With `weights_only` the state returned is None."""
    weights_like, state_like = weights_and_state_signature
    weights, _ = fastmath.tree_unflatten(flat_weights, weights_like)
    if weights_only or flat_state is None:
        return weights, None
    return weights, fastmath.tree_unflatten(flat_state, state_like)[0]


def to_list(outputs: Tree) -> list[Tree]:
    """Converts a layer's outputs to nested Python lists."""
    if isinstance(outputs, tuple | list):
        return [np.asarray(output).tolist() for output in outputs]
    return np.asarray(outputs).tolist()
