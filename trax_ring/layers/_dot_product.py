"""Scaled dot-product attention: the layers without weights at the heart of all attention."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring._config import configurable
from trax_ring.layers import _scope
from trax_ring.layers._positions import check_room
from trax_ring.layers._products import product
from trax_ring.layers.base import Layer
from trax_ring.layers.core import checked_rate, dropped

_MASKED_SCORE = -1e9


class _Attending(Layer):
    """Mixes values by how well their keys match each query."""

    def __init__(self, n_in: int, n_out: int, dropout: float, mode: str) -> None:
        super().__init__(n_in, n_out)
        self._dropout = checked_rate(dropout)
        self._mode = mode

    def _attend(self, queries: Any, keys: Any, values: Any, mask: Any) -> jax.Array:
        scores = product(queries, keys, functools.partial(jnp.einsum, "...qd,...kd->...qk"))
        scores /= math.sqrt(queries.shape[-1])
        if mask is not None:
            scores = jnp.where(mask, scores, _MASKED_SCORE)
        # Not jax.nn.softmax, which gives other numbers than Trax's where a whole row is masked.
        strengths = jnp.exp(scores - jax.nn.logsumexp(scores, -1, keepdims=True))
        if self._mode == "train" and self._dropout:
            strengths = dropped(strengths, self._dropout, self.rng)
        if self._mode == "viz":
            self.state = strengths
        return product(strengths, values)


@configurable
class DotProductAttention(_Attending):
    """`q [..., M, d], k [..., L, d], v [..., L, e], mask -> [..., M, e]`, on split heads.

    A query ignores the keys where `mask`, broadcast to `[..., M, L]`, is zero. `dropout` applies
    to the attention strengths in 'train' mode; 'viz' mode keeps them as the state.
    """

    def __init__(self, dropout: float = 0.0, mode: str = "train") -> None:
        super().__init__(4, 1, dropout, mode)

    def forward(self, inputs: Any) -> Any:
        return self._attend(*inputs)


@configurable
class PureAttention(_Attending):
    """`q [B, M, D], k [B, L, D], v [B, L, D], mask -> [B, M, D], mask`, without weights.

    It is `DotProductAttention` on `n_heads` consecutive slices of the depth.
    """

    def __init__(self, n_heads: int = 1, dropout: float = 0.0, mode: str = "train") -> None:
        super().__init__(4, 2, dropout, mode)
        self._n_heads = n_heads

    def forward(self, inputs: Any) -> Any:
        *activations, mask = inputs
        queries, keys, values = (split_heads(x, self._n_heads) for x in activations)
        return merge_heads(self._attend(queries, keys, values, mask)), mask


@configurable
class DotProductCausalAttention(_Attending):
    """`q, k, v [B * H, L, d] -> [B * H, L, d]`: attention to the same and earlier positions.

    In 'predict' mode each call continues the sequence. The state is then `(keys, values, length)`
    with room for `max_inference_length` positions; while empty, it adapts to the batch size.
    """

    def __init__(
        self, dropout: float = 0.0, max_inference_length: int = 2048, mode: str = "train"
    ) -> None:
        super().__init__(3, 1, dropout, mode)
        self._max_length = max_inference_length

    def forward(self, inputs: Any) -> Any:
        queries, keys, values = inputs
        positions = jnp.arange(queries.shape[-2])[:, None]
        if self._mode == "predict":
            positions += self.state[2]
            keys, values = self._extended(keys, values)
            # Compiled code cannot raise once the cache is full, so it must not look right.
            queries = jnp.where(positions < keys.shape[-2], queries, jnp.nan)
        return self._attend(queries, keys, values, jnp.arange(keys.shape[-2]) <= positions)

    def init_weights_and_state(self, input_signature: Any) -> None:
        if self._mode == "predict":
            _, keys, values = input_signature
            size = self._max_length
            self.state = _empty(keys, size), _empty(values, size), jnp.zeros((), jnp.int32)

    def _make_room(self, n_positions: int | None) -> int:
        """Readies the cache for this many more positions, if known; returns how many fit."""
        keys, values, used = self.state
        size = keys.shape[-2] if n_positions is None else int(used) + n_positions
        if used == 0:
            # A cache without rows takes its batch size from the next call, even a compiled one.
            self.state = jnp.zeros((0, size, 0)), jnp.zeros((0, size, 0)), used
        elif size > keys.shape[-2]:
            widths = [(0, 0)] * (keys.ndim - 2) + [(0, size - keys.shape[-2]), (0, 0)]
            self.state = jnp.pad(keys, widths), jnp.pad(values, widths), used
        return size - int(used)

    def _extended(self, new_keys: Any, new_values: Any) -> tuple[jax.Array, jax.Array]:
        """Adds to the cache, and returns all of its keys and values."""
        keys, values, used = self.state
        size = keys.shape[-2]
        check_room(used, new_keys.shape[-2], size, "max_inference_length")
        if keys.shape[:-2] != new_keys.shape[:-2]:
            if len(keys) and (_scope.is_traced(used) or used > 0):
                raise ValueError(
                    f"The 'predict' cache has {len(keys)} rows (batch size times heads), but this "
                    f"call has {new_keys.shape[0]}. Keep one batch size throughout a sequence, "
                    "and give that size in the signature for init or init_from_file."
                )
            keys, values = _empty(new_keys, size), _empty(new_values, size)
        keys, values = (
            jax.lax.dynamic_update_slice_in_dim(
                old, jnp.asarray(new, old.dtype), used, old.ndim - 2
            )
            for old, new in ((keys, new_keys), (values, new_values))
        )
        self.state = keys, values, used + new_keys.shape[-2]
        return keys, values


def split_heads(x: Any, n_heads: int) -> jax.Array:
    """`[B, L, D] -> [B, H, L, D / H]`"""
    batch_size, length, depth = x.shape
    if depth % n_heads:
        raise ValueError(f"The depth ({depth}) must be a multiple of n_heads ({n_heads}).")
    return jnp.reshape(x, (batch_size, length, n_heads, depth // n_heads)).swapaxes(1, 2)


def merge_heads(x: Any) -> jax.Array:
    """`[B, H, L, d] -> [B, L, H * d]`"""
    return jax.lax.collapse(jnp.swapaxes(x, 1, 2), 2)


def _empty(like: Any, n_positions: int) -> jax.Array:
    shape = (*like.shape[:-2], n_positions, like.shape[-1])
    return jnp.zeros(shape, jnp.result_type(like.dtype, float))
