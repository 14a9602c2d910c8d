"""A RING layer built around given weights, whose shapes say what size it is."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import layers as tl
from trax_ring import models, shapes
from trax_ring.support.recipes import recipe_of, set_recipe


class TrainedRing(tl.Serial):
    """`models.RING` with trained weights, which `init` restores instead of drawing random ones.

    So it can stand inside a larger model, or be handed to the trainer to be fine-tuned.
    """

    def __init__(
        self, parents: Sequence[int], arrays: Sequence[np.ndarray], remat: bool, mode: str
    ) -> None:
        options, self._n_features = _architecture([np.shape(array) for array in arrays])
        ring = models.RING(parents=parents, **options, remat=remat, mode=mode)
        super().__init__(*ring.sublayers, name=ring.name)
        set_recipe(self, recipe_of(ring))  # Stored as a plain RING; the weights travel separately.
        signature = shapes.ShapeDtype((1, 1, len(parents), self._n_features))
        template, state = ring.weights_and_state_signature(signature)
        wanted, structure = jax.tree.flatten(template)
        if [np.shape(array) for array in arrays] != [leaf.shape for leaf in wanted]:
            raise ValueError(_NOT_RING)
        with jax.ensure_compile_time_eval():
            leaves = [jnp.asarray(array, jnp.float32) for array in arrays]
        self._trained = jax.tree.unflatten(structure, leaves), state
        self.init(signature)

    @property
    def n_features(self) -> int:
        """The size of the input's last axis: 9, or 10 with the sampling rate."""
        return self._n_features

    @property
    def takes_rate(self) -> bool:
        """Whether `features.network_input` needs the rate. If not, the data must be at 100 Hz."""
        return self._n_features == 10

    def init_weights_and_state(self, input_signature: Any) -> None:
        signature = input_signature[0] if isinstance(input_signature, tuple) else input_signature
        if signature.shape[-1] != self._n_features:
            raise ValueError(
                f"These weights take {self._n_features} features, not {signature.shape[-1]}: "
                f"make the inputs with takes_rate={self.takes_rate}."
            )
        self.weights, self.state = self._trained


_NOT_RING = "The weights are not those of a RING network with 9 or 10 features and 4 outputs."


def _architecture(sizes: list[tuple[int, ...]]) -> tuple[dict[str, Any], int]:
    """The arguments of `models.RING`, and the number of features, from its weights' shapes."""
    matrices = [size for size in sizes if len(size) == 2]
    if len(matrices) < 3 or matrices[-1][1] != 4:
        raise ValueError(_NOT_RING)
    n_units = matrices[-1][0]
    # A cell's matrices also have rows for its input, so they are taller than the MLPs'.
    message = list(itertools.takewhile(lambda size: size[0] == n_units, matrices[:-3]))
    cells = matrices[len(message) : -2]
    message_dim = message[-1][1] if message else 0
    is_lstm = cells[0][1] == 4 * n_units
    n_features = cells[0][0] - n_units - 2 * message_dim
    if n_features not in (9, 10):
        raise ValueError(_NOT_RING)
    options = {
        "hidden_state_dim": n_units,
        "message_dim": message_dim,
        "celltype": "lstm" if is_lstm else "gru",
        "stack_rnn_cells": len(cells) if is_lstm else max(1, len(cells) // 2),
        "send_message_n_layers": max(0, len(message) - 1),
        "layernorm": len(sizes) > 2 * len(matrices),
        "link_output_dim": 4,
        "link_output_normalize": True,
    }
    return options, n_features


def from_haiku(params: Mapping[str, Mapping[str, np.ndarray]]) -> list[np.ndarray]:
    """The arrays of imt-ring's default network, in the order and form of `models.RING`."""

    def mlp(name: str) -> list[np.ndarray]:
        return [params[f"{name}/~/linear_{i}"][part] for i in (0, 1) for part in ("w", "b")]

    def cell(suffix: str) -> list[np.ndarray]:
        gru = params[f"stacked_rnn_cell/~/gru{suffix}"]
        norm = params[f"stacked_rnn_cell/layer_norm{suffix}"]
        update, reset, new = np.split(np.vstack([gru["w_i"], gru["w_h"], gru["b"]]), 3, axis=1)
        # Haiku's update gate weights the new state, Trax's the old one: σ(-x) = 1 - σ(x).
        gates = np.hstack([-update, reset])
        return [gates[:-1], gates[-1], new[:-1], new[-1], norm["scale"], norm["offset"]]

    return [*mlp("mlp"), *cell(""), *cell("_1"), *mlp("mlp_1")]
