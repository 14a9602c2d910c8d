"""The arithmetic of attention, in memory that grows with the length and not with its square."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring.core.dtypes import widened
from trax_ring.core.products import product
from trax_ring.support.types import Array

Block = Callable[[jax.Array, jax.Array, Array, Array], jax.Array]
"""`positions [m], queries [..., m, d], keys [..., L, d], values [..., L, e] -> [..., m, e]`"""

_LONGEST_KEPT = 512  # queries; for more, the gradient computes each block's strengths again
_BLOCK = 128
_N_SPANS, _SHORTEST_SPAN = 4, 64


def strengths_of(queries: Array, keys: Array, mask: Array | None) -> jax.Array:
    """`[..., M, L]`: each query's softmax over the keys that it may see; zeros if there is none."""
    scores = product(widened(queries) / math.sqrt(queries.shape[-1]), widened(keys).mT)
    return _softmax(scores, True if mask is None else mask != 0)


def in_blocks(block: Block, queries: Array, keys: Array, values: Array, causal: bool) -> jax.Array:
    """`block` of all queries. If `causal`, a span of them gets only the keys up to its end."""
    length = queries.shape[-2]
    if not isinstance(length, int):
        return block(jnp.arange(length), jnp.asarray(queries), keys, values)
    n_spans = min(_N_SPANS, max(1, length // _SHORTEST_SPAN)) if causal else 1
    edges = [length * i // n_spans for i in range(n_spans + 1)]
    spans = []
    for start, end in itertools.pairwise(edges):
        seen = [x[..., :end, :] if causal else x for x in (keys, values)]
        run = functools.partial(_recomputed, block) if length > _LONGEST_KEPT else block
        spans.append(run(jnp.arange(start, end), jnp.asarray(queries)[..., start:end, :], *seen))
    return jnp.concatenate(spans, -2)


def _recomputed(block: Block, positions: jax.Array, queries: jax.Array, *seen: Array) -> jax.Array:
    length = len(positions)
    n_blocks = -(-length // _BLOCK)
    size = -(-length // n_blocks)
    rows = jnp.minimum(jnp.arange(n_blocks * size), length - 1).reshape(n_blocks, size)
    blocks = positions[rows], jnp.moveaxis(queries[..., rows, :], -3, 0)
    mixed = jax.lax.map(jax.checkpoint(lambda own: block(*own, *seen), prevent_cse=False), blocks)
    return jax.lax.collapse(jnp.moveaxis(mixed, 0, -3), -3, -1)[..., :length, :]


@jax.custom_jvp
def _softmax(scores: jax.Array, mask: Any) -> jax.Array:
    scores = jnp.where(mask, scores, -jnp.inf)
    peak = jnp.maximum(scores.max(-1, keepdims=True), jnp.finfo(scores.dtype).min)
    odds = jnp.exp(scores - peak)
    # The total is at least one, unless no key is seen.
    return odds * (1 / jnp.maximum(odds.sum(-1, keepdims=True), 0.5))


@_softmax.defjvp
def _softmax_jvp(given: tuple[Any, Any], changes: tuple[Any, Any]) -> tuple[Any, Any]:
    """In terms of the result alone, so that the gradient keeps one array and not three."""
    shares = _softmax(*given)
    return shares, shares * (changes[0] - (shares * changes[0]).sum(-1, keepdims=True))
