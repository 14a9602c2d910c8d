"""The cache protocol: what a layer declares so that a sequence can be fed to it piece by piece."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from trax_ring.core import scopes
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.support.types import Tree

__all__ = ["SequenceLayer"]


class SequenceLayer(Layer):
    """The base of layers that depend on the order of the positions along axis 1.

    In 'predict' mode each call of `forward` continues the sequence, and the layer's own state is
    its cache. The first axis of each array in a cache is the batch, or the batch times the heads,
    unless the array is the same for all rows. The layer answers for its sublayers too. Any other
    layer is taken to treat each position by itself.
    """

    reads: Literal["own", "earlier", "all"] = "earlier"
    """Which positions of the input an output depends on, besides its own."""
    skips_padding = False
    """Whether the layer ignores the padding that `empty_cache` tells it of."""
    shifts_input = False
    """Whether it delays its input outside 'predict' mode, as `ShiftRight` does."""

    def __init__(
        self, n_in: int = 1, n_out: int = 1, name: str | None = None, mode: str | None = None
    ) -> None:
        super().__init__(n_in, n_out, name, mode=mode)
        info_of(self).looks_back = self.reads == "earlier"

    @property
    def max_length(self) -> float:
        """The length of the longest sequence that the layer takes."""
        return math.inf

    def empty_cache(self, n_positions: int, n_padding: np.ndarray) -> Tree:
        """The cache at the start of a batch of sequences.

        None stands for an array whose shape only the first call can tell.

        Args:
          n_positions: How many positions will be fed at most, with the padding.
          n_padding: `[B]`: how many positions of padding come before each row's first token.
        """
        return ()

    def reserve(self, cache: Tree, n_positions: int | None) -> tuple[Tree, float]:
        """`cache` with room for `n_positions` more, if that number is known, and how many fit."""
        return cache, self.max_length


def sequence_layers(model: Layer) -> list[SequenceLayer]:
    """The layers of `model` that follow the protocol and lie in no other that does."""
    if isinstance(model, SequenceLayer):
        return [model]
    return [layer for sublayer in model.sublayers for layer in sequence_layers(sublayer)]


def shifts_input(model: Layer) -> bool:
    """Whether a language model predicts each token at its own position, as Trax's do."""
    return any(layer.shifts_input for layer in sequence_layers(model))


def context_of(model: Layer) -> float:
    """The length of the longest sequence that the model takes."""
    return min((layer.max_length for layer in sequence_layers(model)), default=math.inf)


def empty_caches(model: Layer, n_positions: int, n_padding: np.ndarray) -> list[Tree]:
    """The `empty_cache` of each of the model's `sequence_layers`."""
    return [layer.empty_cache(n_positions, n_padding) for layer in sequence_layers(model)]


def state_with(model: Layer, caches: Sequence[Tree]) -> Tree:
    """The model's state, with one of `caches` for each of its `sequence_layers`."""
    with scopes.opened():
        for layer, cache in zip(sequence_layers(model), caches, strict=True):
            scopes.write(layer, "state", cache)
        return model.state


def caches_in(model: Layer, state: Tree) -> list[Tree]:
    """Undoes `state_with`."""
    with scopes.opened():
        model.state = state
        return [scopes.read(layer, "state") for layer in sequence_layers(model)]
