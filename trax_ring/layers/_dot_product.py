"""Scaled dot-product attention: the layers without weights at the heart of all attention."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core import scopes
from trax_ring.core.dtypes import float_type
from trax_ring.core.products import product
from trax_ring.layers._mixing import in_blocks, strengths_of
from trax_ring.layers.caches import SequenceLayer
from trax_ring.layers.core import checked_rate, dropped
from trax_ring.layers.positions import check_initialized, check_room
from trax_ring.support.config import configurable
from trax_ring.support.types import Array, Key, Tree

Visible = Callable[[jax.Array, int], Array | None]
"""The mask `[..., m, n]` for the queries at `m` positions and the first `n` keys."""


class Attending(SequenceLayer):
    """Mixes values by how well their keys match each query."""

    _groups_queries = False
    _shares_dropout = False
    """Whether one dropout mask serves all examples and heads."""

    def __init__(self, n_in: int, n_out: int, dropout: float, mode: str) -> None:
        super().__init__(n_in, n_out, mode=mode)
        self._dropout = checked_rate(dropout)

    @property
    def _dropout_key(self) -> Key:
        return self.rng

    def _attend(self, queries: Array, keys: Array, values: Array, mask: Array | None) -> jax.Array:
        def visible(positions: jax.Array, n_keys: int) -> Array | None:
            if mask is None or np.ndim(mask) < 2 or np.shape(mask)[-2] in (1, positions.shape[0]):
                return mask
            return jnp.take(mask, positions, -2)

        return self._mix(queries, keys, values, visible)

    def _mix(
        self, queries: Array, keys: Array, values: Array, visible: Visible, causal: bool = False
    ) -> jax.Array:
        """Queries with one more axis than the keys are groups `[..., G, M, d]` that share them."""
        mode, rng = self.mode, self._dropout_key
        is_grouped = self._groups_queries and queries.ndim > keys.ndim

        def block(positions: jax.Array, own: jax.Array, keys: Array, values: Array) -> jax.Array:
            key, shape = rng, own.shape[:-1]
            if shape[-1] != queries.shape[-2]:
                key = fastmath.random.fold_in(rng, positions[0])
            if is_grouped:  # A group goes as one longer sequence.
                positions, own = jnp.tile(positions, shape[-2]), jax.lax.collapse(own, -3, -1)
            strengths = strengths_of(own, keys, visible(positions, keys.shape[-2]))
            if mode == "train" and self._dropout:
                shared = range(strengths.ndim - 2) if self._shares_dropout else ()
                strengths = dropped(strengths, self._dropout, key, shared)
            if mode == "viz":
                self.state = (
                    strengths.reshape(-1, shape[-1], shape[-1]) if is_grouped else strengths
                )
            mixed = product(strengths, values)
            return mixed.reshape(*shape, -1) if is_grouped else mixed

        if mode == "viz":
            mixed = block(jnp.arange(queries.shape[-2]), jnp.asarray(queries), keys, values)
        else:
            mixed = in_blocks(block, queries, keys, values, causal)
        return mixed.astype(jnp.result_type(*map(float_type, (queries, keys, values))))


@configurable
class DotProductAttention(Attending):
    """`q [..., M, d], k [..., L, d], v [..., L, e], mask -> [..., M, e]`, on split heads.

    A query ignores the keys where `mask`, broadcast to `[..., M, L]`, is zero, and gives zeros if
    that is all of them. `dropout` applies to the attention strengths in 'train' mode; 'viz' mode
    keeps them as the state.
    """

    def __init__(self, dropout: float = 0.0, mode: str = "train") -> None:
        super().__init__(4, 1, dropout, mode)

    def forward(self, inputs: Any) -> Any:
        _check_mask(inputs[3], inputs[0].shape)
        return self._attend(*inputs)


@configurable
class PureAttention(Attending):
    """`q [B, M, D], k [B, L, D], v [B, L, D], mask -> [B, M, D], mask`, without weights.

    It is `DotProductAttention` on `n_heads` consecutive slices of the depth.
    """

    reads = "all"

    def __init__(self, n_heads: int = 1, dropout: float = 0.0, mode: str = "train") -> None:
        super().__init__(4, 2, dropout, mode)
        self._n_heads = n_heads

    def forward(self, inputs: Any) -> Any:
        *activations, mask = inputs
        queries, keys, values = (split_heads(x, self._n_heads) for x in activations)
        _check_mask(mask, queries.shape)
        return merge_heads(self._attend(queries, keys, values, mask)), mask


class Caching(Attending):
    """Attention that keeps the keys and values `[B * H, L, d]` of earlier calls as its state."""

    skips_padding = True
    _max_length: int
    _length_argument = "max_inference_length"

    def _go_on(self, queries: Array, keys: Array, values: Array) -> jax.Array:
        _, _, used, *n_padding = self.state
        keys, values = self._extended(keys, values)

        def visible(positions: jax.Array, n_keys: int) -> Array:
            own, other = used + positions[:, None], jnp.arange(n_keys)
            for counts in n_padding:
                of_heads = jnp.repeat(counts, len(keys) // len(counts))
                first = jnp.expand_dims(of_heads, range(1, keys.ndim))
                own, other = own - first, other - first
            return self._cache_mask(own, other, keys)

        # Compiled code cannot raise once the cache is full, so it must not look right.
        fits = used + jnp.arange(queries.shape[-2])[:, None] < keys.shape[-2]
        return self._mix(jnp.where(fits, queries, jnp.nan), keys, values, visible)

    def _cache_mask(self, own: Array, other: Array, keys: Array) -> Array:
        """Which of the cached `keys` each query sees, by the positions of both in their row."""
        return (other >= 0) & (other <= own)

    def init_weights_and_state(self, input_signature: Any) -> None:
        if self.mode == "predict":
            _, keys, values = input_signature
            size = self._max_length
            self.state = _empty(keys, size), _empty(values, size), jnp.zeros((), jnp.int32)

    def empty_cache(self, n_positions: int, n_padding: np.ndarray) -> Tree:
        return *_without_rows(n_positions), n_padding

    def reserve(self, cache: Tree, n_positions: int | None) -> tuple[Tree, float]:
        check_initialized(cache)
        keys, values, used = cache
        size = keys.shape[-2] if n_positions is None else int(used) + n_positions
        if used == 0:
            cache = _without_rows(size)
        elif size > keys.shape[-2]:
            widths = [(0, 0)] * (keys.ndim - 2) + [(0, size - keys.shape[-2]), (0, 0)]
            cache = jnp.pad(keys, widths), jnp.pad(values, widths), used
        return cache, size - int(used)

    def _extended(self, new_keys: Any, new_values: Any) -> tuple[jax.Array, jax.Array]:
        """Adds to the cache, and returns all of its keys and values."""
        keys, values, used, *n_padding = self.state
        size = keys.shape[-2]
        check_room(used, new_keys.shape[-2], size, self._length_argument)
        if keys.shape[:-2] != new_keys.shape[:-2]:
            if len(keys) and (scopes.is_traced(used) or used > 0):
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
        self.state = keys, values, used + new_keys.shape[-2], *n_padding
        return keys, values


@configurable
class DotProductCausalAttention(Caching):
    """`q, k, v [B * H, L, d] -> [B * H, L, d]`: attention to the same and earlier positions.

    With fewer heads of keys and values, each serves a run of consecutive query heads.

    In 'predict' mode each call continues the sequence. The state is then `(keys, values, length)`
    with room for `max_inference_length` positions; while empty, it adapts to the batch size. A
    fourth entry `[B]` says how many positions of each row are padding on the left.
    """

    _groups_queries = True

    def __init__(
        self, dropout: float = 0.0, max_inference_length: int = 2048, mode: str = "train"
    ) -> None:
        super().__init__(3, 1, dropout, mode)
        self._max_length = max_inference_length

    def forward(self, inputs: Any) -> Any:
        queries, keys, values = inputs
        grouped = queries
        if queries.shape[0] != keys.shape[0]:
            grouped = jnp.reshape(queries, (keys.shape[0], -1, *queries.shape[1:]))
        if self.mode == "predict":
            mixed = self._go_on(grouped, keys, values)
        else:
            mixed = self._mix(grouped, keys, values, _earlier, causal=True)
        return mixed.reshape(*queries.shape[:-1], -1)


def split_heads(x: Any, n_heads: int) -> jax.Array:
    """`[B, L, D] -> [B, H, L, D / H]`"""
    batch_size, length, depth = x.shape
    if depth % n_heads:
        raise ValueError(f"The depth ({depth}) must be a multiple of n_heads ({n_heads}).")
    return jnp.reshape(x, (batch_size, length, n_heads, depth // n_heads)).swapaxes(1, 2)


def merge_heads(x: Any) -> jax.Array:
    """`[B, H, L, d] -> [B, L, H * d]`"""
    return jax.lax.collapse(jnp.swapaxes(x, 1, 2), 2)


def _earlier(positions: jax.Array, n_keys: int) -> jax.Array:
    return jnp.arange(n_keys) <= positions[:, None]


def _check_mask(mask: Any, queries: tuple[int, ...]) -> None:
    """Refuses a mask whose batch axis would be taken for heads or positions."""
    shape = np.shape(mask)
    is_short = 1 < len(shape) < len(queries) and shape[0] == queries[0] != 1
    if is_short or (len(shape) > len(queries) and shape[0] != 1):
        raise ValueError(
            f"For queries of shape {queries} the mask needs {len(queries)} axes, but has shape "
            f"{shape}. Give it an axis of one for each that it is shared along."
        )


def _without_rows(n_positions: int) -> tuple[np.ndarray, np.ndarray, np.int32]:
    """An empty cache that takes its batch size from the next call, even a compiled one."""
    empty = np.zeros((0, n_positions, 0), np.float32)
    return empty, empty, np.int32(0)


def _empty(like: Any, n_positions: int) -> jax.Array:
    shape = (*like.shape[:-2], n_positions, like.shape[-1])
    return jnp.zeros(shape, jnp.result_type(like.dtype, float))
