"""Low-rank adapters (Hu et al., arXiv:2106.09685): fine-tuning that leaves the weights alone."""

import copy
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core import paths, scopes, trees
from trax_ring.core.bases import Adapter, Base, Training
from trax_ring.core.dtypes import wide_type, widened
from trax_ring.core.factories import factory
from trax_ring.core.freezing import freeze, unfreeze
from trax_ring.core.info import attach, info_of, note_of
from trax_ring.core.layer import Layer
from trax_ring.core.paths import Patterns
from trax_ring.core.products import product
from trax_ring.layers.core import Dense
from trax_ring.shapes import ShapeDtype
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable
from trax_ring.support.types import Array, Key

__all__ = ["LoRA", "lora", "merge_lora"]


@configurable
class LoRA(Layer):
    """`[..., D] -> [..., n_units]`: a frozen `Dense`, plus `x @ lora_a @ lora_b * alpha / rank`.

    The weights are `(kernel, bias, lora_a [D, rank], lora_b [rank, n_units])`, less the bias
    without `use_bias`. `lora_b` starts at zero. `alpha` defaults to `rank`.
    """

    def __init__(
        self, n_units: int, rank: int = 8, alpha: float | None = None, use_bias: bool = True
    ) -> None:
        check_counts(rank=rank)
        super().__init__(name=f"LoRA_{n_units}_rank{rank}")
        self._n_units, self._use_bias = n_units, use_bias
        settings = Adapter(int(rank), float(rank if alpha is None else alpha))
        attach(self, settings)
        self._rank, self._scale = settings.rank, settings.alpha / settings.rank
        info_of(self).frozen_arrays = frozenset(own := ("kernel", "bias")[: 1 + use_bias])
        self._weight_names = (*own, "lora_a", "lora_b")

    def forward(self, inputs: Array) -> Array:
        kernel, *bias, a, b = self.weights
        x = jnp.asarray(inputs)
        plain = sum(bias, product(x, kernel))
        return plain + product(self._scale * product(x, a), b).astype(plain.dtype)

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        dense_key, key = fastmath.random.split(self.rng)
        self._adapt(jax.tree.leaves(self._dense().init(input_signature, dense_key)[0]), key)

    def _dense(self) -> Dense:
        return Dense(self._n_units, use_bias=self._use_bias)

    def _adapt(self, arrays: list[Array], key: Key) -> None:
        depth, rank, dtype = len(arrays[0]), self._rank, wide_type(arrays[0])
        a = fastmath.random.uniform(key, (depth, rank), dtype, -1, 1) / depth**0.5
        self.weights = *arrays, a, jnp.zeros((rank, self._n_units), dtype)

    def _merged(self) -> Dense:
        dense = self._dense()
        if trees.has_weights(self):
            kernel, *bias, a, b = self.weights
            change = self._scale * jnp.matmul(a, b, precision="highest")
            kernel = (widened(kernel) + change).astype(kernel.dtype)
            dense.weights = (kernel, *bias) if bias else kernel
        return dense


@factory
def lora(model: Layer, pattern: Patterns, rank: int = 8, alpha: float | None = None) -> Layer:
    """A copy of `model` with a `LoRA` in place of each `Dense` that `pattern` selects.

    It gives the same outputs until it is trained. The weights that came from `pretrained.load` are
    frozen in the copy, or if there are none, all that `model` has so far. So a new head learns too.
    """
    parts = list(paths.outline(model).walk())
    chosen = set(paths.select(model, [part.path for part in parts], pattern))
    targets = [p.layer for p in parts if p.path in chosen and isinstance(p.layer, Dense)]
    if not targets:
        raise ValueError(
            f"{pattern!r} selects no Dense layer. Name such layers, as '*/query' does, and call "
            "tl.merge_lora first if they have adapters already."
        )
    adapters: dict[Layer, Layer] = {}
    for number, dense in enumerate(targets):
        adapters[dense] = adapter = LoRA(dense._n_units, rank, alpha, dense._use_bias)
        if trees.has_weights(dense):
            adapter._adapt(jax.tree.leaves(dense.weights), np.array([0, number], np.uint32))
    adapted = _copy_with(model, adapters)
    holders = [x for x in trees.walk(adapted) if not x.sublayers and trees.has_weights(x)]
    given = [x for x in holders if scopes.read(x, "origin") != trees.STAND_IN]
    for layer in [x for x in holders if note_of(x, Base)] or given:
        if not isinstance(layer, LoRA):
            freeze(layer)
    return adapted


@factory
def merge_lora(model: Layer) -> Layer:
    """A copy of `model` with each adapter added into a plain `Dense`, and nothing frozen."""
    merged: dict[Layer, Layer] = {x: x._merged() for x in trees.walk(model) if isinstance(x, LoRA)}
    if not merged:
        raise ValueError(f"{model.name} has no adapters. Pass the model that tl.lora returned.")
    return unfreeze(_copy_with(model, merged))


def _copy_with(model: Layer, new: Mapping[Layer, Layer]) -> Layer:
    """A copy with the `new` layers for their keys. Arrays never change, so it shares them."""
    known = {id(array): array for array in jax.tree.leaves((model.weights, model.state))}
    for old, layer in new.items():
        info_of(layer).given_name = info_of(old).given_name
        for kind in (Base, Training):
            if note := note_of(old, kind):
                attach(layer, note)
    return copy.deepcopy(model, known | {id(old): layer for old, layer in new.items()})
