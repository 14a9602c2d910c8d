"""The arithmetic of Reformer's attention: hashing, and attending within chunks of a sequence."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core.products import product
from trax_ring.layers.core import dropped
from trax_ring.support.types import Array, Key, Tree

_SELF_PENALTY = 1e5  # so that a token attends to itself only if it sees no other
_HIDDEN = -1e9
_MOST_SCORES = 2**22  # at a time; for more, the gradient computes each head's again
_MOST_BUCKETS = 128  # in one factor


@dataclasses.dataclass(frozen=True)
class Chunks:
    """Attention in which a query sees its own chunk of `length` keys, and the chunks around it."""

    length: int
    n_before: int
    n_after: int
    causal: bool
    shares_qk: bool

    def attend(
        self, heads: Sequence[Array], mask: Array, orders: Array | None, rate: float, rng: Key
    ) -> jax.Array:
        """`queries, keys, values [R, L, d]` and `mask [R, L]` to `[R, L, d]`, with dropout.

        `orders [R, n_rounds, padded length]` sorts the positions before they are cut into chunks.
        """
        n_rows, length = mask.shape
        *heads, mask = (self.padded(x) for x in (*heads, mask))
        n_queries = mask.shape[1] * (1 if orders is None else orders.shape[1])
        n_scores = n_queries * self.length * (self.n_before + 1 + self.n_after)

        def one(row: Tree) -> jax.Array:
            return self._one_head(row[:3], row[3], row[4], rate, rng)

        rows = *heads, mask, orders
        if not isinstance(n_rows * n_scores, int) or n_rows * n_scores <= _MOST_SCORES:
            return jax.vmap(one)(rows)[:, :length]
        n_at_once = max(1, _MOST_SCORES // n_scores)
        mixed = jax.lax.map(jax.checkpoint(one, prevent_cse=False), rows, batch_size=n_at_once)
        return mixed[:, :length]

    def padded(self, x: Array, value: int = 0) -> jax.Array:
        """`x` with axis 1 filled up to whole chunks."""
        widths = [(0, 0)] * x.ndim
        widths[1] = 0, self.length  # and then cut, as ONNX pads only by a known width
        end = (x.shape[1] + self.length - 1) // self.length * self.length
        return jax.lax.slice_in_dim(jnp.pad(x, widths, constant_values=value), 0, end, axis=1)

    def _one_head(
        self, head: Sequence[Array], mask: Array, orders: Array | None, rate: float, rng: Key
    ) -> jax.Array:
        def in_chunks(x: Array) -> jax.Array:
            x = x if orders is None else x[orders.ravel()]
            return jnp.reshape(x, (-1, self.length, *x.shape[1:]))

        def around(x: Array) -> jax.Array:
            return look_adjacent(in_chunks(x), self.n_before, self.n_after)

        (queries, keys, values), positions = head, jnp.arange(mask.shape[0])
        own, other = in_chunks(positions)[:, :, None], around(positions)[:, None]
        visible = around(mask)[:, None]
        if self.causal:
            visible &= other <= own
        if self.causal and orders is None:  # What has wrapped around would depend on the length.
            offsets = jnp.arange(other.shape[-1]) - self.n_before * self.length
            visible &= other == own[:, :1] + offsets
        scores = product(in_chunks(queries), around(keys / math.sqrt(keys.shape[-1])).mT)
        if self.shares_qk:
            scores -= _SELF_PENALTY * (own == other)
        strengths, totals = _normalized(jnp.where(visible, scores, _HIDDEN), -1)
        strengths = jnp.where(visible, strengths, 0)
        if rate:
            strengths = dropped(strengths, rate, rng, [0])
        mixed = jax.lax.collapse(product(strengths, around(values)), 0, 2)
        if orders is None:
            return mixed
        places = jnp.argsort(orders) + orders.shape[1] * jnp.arange(len(orders))[:, None]
        # Weighted by their totals, the rounds make one softmax over all that they saw.
        shares, _ = _normalized(totals.reshape(-1, 1)[places], 0)
        return (shares * mixed[places]).sum(0)


def bucket_factors(n_buckets: int | Sequence[int] | None, n_chunks: int) -> Sequence[int]:
    """The number of buckets as factors, each hashed by itself. By default two for each chunk."""
    if n_buckets is not None:
        return np.ravel(n_buckets).tolist()
    if jax.export.is_symbolic_dim(n_chunks):
        raise ValueError("Give n_buckets, which would otherwise depend on the length.")
    if (count := 2 * max(1, n_chunks)) <= _MOST_BUCKETS:
        return [count]
    first = 2 ** math.ceil(math.log2(count) / 2)
    return [first, count // first // 2 * 2]


def hashed(vectors: Array, rng: Key, factors: Sequence[int], n_hashes: int) -> jax.Array:
    """`[L, d] -> [n_hashes, L]`: which of some random directions or their opposites is nearest."""
    directions = fastmath.random.normal(rng, (vectors.shape[-1], n_hashes, sum(factors) // 2))
    projected = jnp.einsum("ld,dhb->hlb", jax.lax.stop_gradient(vectors), directions)
    parts = jnp.split(projected, np.cumsum(factors)[:-1] // 2, -1)
    digits = [jnp.concatenate([part, -part], -1).argmax(-1) for part in parts]
    return jnp.asarray(sum(digit * math.prod(factors[:i]) for i, digit in enumerate(digits)))


def look_adjacent(x: Array, n_chunks_before: int, n_chunks_after: int) -> jax.Array:
    """`[n_chunks, length, ...]` with each chunk between its neighbours. The ends wrap around."""
    shifts = range(n_chunks_before, -n_chunks_after - 1, -1)
    return jnp.concatenate([jnp.roll(x, shift, 0) for shift in shifts], 1)


def length_normalized(x: Array, epsilon: float = 1e-6) -> Array:
    """`x` with a mean square of one along its last axis."""
    return x / jnp.sqrt(jnp.mean(jnp.square(x), -1, keepdims=True) + epsilon)


def apply_broadcasted_dropout(vecs: Array, dropout_rate: float, rng: Key) -> Array:
    """Dropout with one mask for all vectors along the last axis."""
    return dropped(vecs, dropout_rate, rng, range(vecs.ndim - 1)) if dropout_rate else vecs


def permute_via_gather(
    val: Array, permutation: Array, inverse_permutation: Array, axis: int = 0
) -> jax.Array:
    """`val` in the order of `permutation`. The gradient has no need of the inverse."""
    return jnp.take(val, permutation, axis=axis)


def permute_via_sort(val: Array, keys: Array, inverse_keys: Array, axis: int = 0) -> jax.Array:
    """`val` in the order that sorts `keys`. The gradient has no need of the inverse."""
    return jnp.take_along_axis(val, jnp.argsort(keys, axis), axis)


def _normalized(scores: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    """The softmax, and the logarithm of its divisor."""
    totals = jax.nn.logsumexp(scores, axis, keepdims=True)
    return jnp.exp(scores - totals), totals
