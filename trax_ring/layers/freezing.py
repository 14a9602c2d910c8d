"""Keeping part of a model as it is while the rest trains."""

from typing import Any

import jax

from trax_ring.layers import _trees
from trax_ring.layers.base import Layer

__all__ = ["freeze", "trainable_mask", "unfreeze"]


def freeze(layer: Layer) -> Layer:
    """Marks `layer` so that training neither updates nor decays its weights, and returns it.

    The weights keep their place in the tree and in checkpoints, and `init` leaves them alone.
    State, such as BatchNorm's averages, still follows the layer's mode.
    """
    for part in _trees.walk(layer):
        part._frozen = True
    return layer


def unfreeze(layer: Layer) -> Layer:
    """Undoes `freeze`, and returns the layer."""
    for part in _trees.walk(layer):
        part._frozen = False
    return layer


def trainable_mask(layer: Layer) -> Any:
    """A tree like the weights of the initialised `layer`, with False for each frozen array."""
    return _trees.gather(
        layer, "weights", lambda owner, arrays: jax.tree.map(lambda _: not owner._frozen, arrays)
    )
