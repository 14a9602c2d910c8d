"""`Layer` and what goes with it, where Trax keeps them."""

import numpy as np

from trax_ring.core.errors import LayerError
from trax_ring.core.functions import Fn, PureLayer
from trax_ring.core.layer import Layer
from trax_ring.core.trees import (
    EMPTY_STATE,
    EMPTY_WEIGHTS,
    GET_STATE_FROM_CACHE,
    GET_WEIGHTS_FROM_CACHE,
    flatten_weights_and_state,
    unflatten_weights_and_state,
)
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
    "flatten_weights_and_state",
    "to_list",
    "unflatten_weights_and_state",
]


def to_list(outputs: Tree) -> list[Tree]:
    """Converts a layer's outputs to nested Python lists."""
    if isinstance(outputs, tuple | list):
        return [np.asarray(output).tolist() for output in outputs]
    return np.asarray(outputs).tolist()
