"""Reformer's attention (Kitaev et al., arXiv:2001.04451), in memory that grows with the length.

The weights have an axis for the heads: `query`, `key` and `value` are `[H, D, d]`, and `output` is
`[H, d_v, D]`. Each dropout has one mask for all examples and heads. The arguments
`n_parallel_heads`, `use_python_loop`, `use_reference_code`, `max_length_for_buckets` and
`predict_drop_len` tune Trax's use of memory, and make no difference here.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core.dtypes import widened
from trax_ring.core.products import product
from trax_ring.core.stack import as_items
from trax_ring.layers._choices import Choosing
from trax_ring.layers._chunks import (
    Chunks,
    apply_broadcasted_dropout,
    bucket_factors,
    hashed,
    length_normalized,
    look_adjacent,
    permute_via_gather,
    permute_via_sort,
)
from trax_ring.layers._dot_product import Attending, Caching, merge_heads, split_heads
from trax_ring.layers._kernels import check_fit
from trax_ring.layers.core import checked_rate
from trax_ring.shapes import ShapeDtype, Signature
from trax_ring.support.checks import check_counts, check_unset
from trax_ring.support.config import configurable
from trax_ring.support.recipes import incidental
from trax_ring.support.types import Array, Key, Tree

__all__ = [
    "EncDecAttention",
    "LSHSelfAttention",
    "SelfAttention",
    "apply_broadcasted_dropout",
    "length_normalized",
    "look_adjacent",
    "permute_via_gather",
    "permute_via_sort",
]

_SMALLEST_CACHE = 2048


@incidental("n_parallel_heads", "use_python_loop", "use_reference_code")
@incidental("max_length_for_buckets", "predict_mem_len", "predict_drop_len")
class _Heads(Attending):
    """The projections into heads and out of them."""

    _shares_dropout = True

    def __init_subclass__(cls, **options: Any) -> None:
        if "forward_unbatched" in vars(cls):
            raise TypeError(f"{cls.__name__}.forward_unbatched would never run. Write forward.")
        super().__init_subclass__(**options)

    def _set_heads(
        self, n_heads: int, d_qk: int, d_v: int, dropout: float, shares_qk: bool, bias: bool
    ) -> None:
        check_counts(n_heads=n_heads, d_qk=d_qk, d_v=d_v)
        self._n_heads, self._d_qk, self._d_v = n_heads, d_qk, d_v
        self._output_dropout = checked_rate(dropout)
        inputs = ["query", "value"] if shares_qk else ["query", "key", "value"]
        self._weight_names = [*inputs, "output", *(f"{name}_bias" for name in inputs if bias)]

    @property
    def _dropout_key(self) -> Key:
        return fastmath.random.split(self.rng)[0]

    def _draw_weights(self, d_model: int, d_source: int) -> None:
        def glorot(key: Key, *shape: int) -> jax.Array:
            limit = math.sqrt(6 / (shape[0] + shape[1] * self._n_heads))
            return fastmath.random.uniform(key, shape, jnp.float32, -limit, limit)

        def head(rng: Key) -> tuple[jax.Array, ...]:
            keys = fastmath.random.split(rng, 4)
            drawn = {
                "query": glorot(keys[0], d_model, self._d_qk),
                "key": glorot(keys[1], d_source, self._d_qk),
                "value": glorot(keys[2], d_source, self._d_v),
                "output": glorot(keys[3], d_model, self._d_v).T,
            }
            drawn |= {f"{name}_bias": jnp.zeros_like(w[0]) for name, w in drawn.items()}
            return tuple(drawn[name] for name in self._weight_names)

        self.weights = jax.vmap(head)(fastmath.random.split(self.rng, self._n_heads))

    def _into_heads(self, x: Array, source: Array) -> list[Array]:
        """Queries from `x`, and keys and values from `source`, each `[B * H, L, d]`."""
        if not jax.tree.leaves(self.weights):
            raise ValueError(f"{self.name} has no weights yet. Call init(signature) first.")
        weights = dict(zip(self._weight_names, self.weights, strict=True))

        def projected(name: str, x: Array) -> jax.Array:
            check_fit(x, (None, None, weights[name].shape[1]))
            kernel = jax.lax.collapse(jnp.swapaxes(weights[name], 0, 1), 1)
            y = widened(product(x, kernel)) + jnp.ravel(weights.get(f"{name}_bias", 0))
            return jax.lax.collapse(split_heads(y, self._n_heads), 0, 2)

        queries = projected("query", x)
        keys = projected("key", source) if "key" in weights else length_normalized(queries)
        return [queries, keys, projected("value", source)]

    def _out_of_heads(self, mixed: Array) -> Array:
        kernel = jax.lax.collapse(self.weights[self._weight_names.index("output")], 0, 2)
        y = product(merge_heads(mixed.reshape(-1, self._n_heads, *mixed.shape[1:])), kernel)
        rate = self._output_dropout if self.mode == "train" else 0.0
        return apply_broadcasted_dropout(y, rate, fastmath.random.split(self.rng)[1])

    def _of_heads(self, source: Array, mask: Array | None = None) -> jax.Array:
        """`[B * H, L]`: whether each position of `source` is a token, and not padding."""
        if mask is not None and mask.shape != source.shape[:2]:
            raise ValueError(
                f"The mask must be [batch, length], here {source.shape[:2]}; got {mask.shape}."
            )
        is_token = jnp.ones(source.shape[:2], bool) if mask is None else mask != 0
        return jnp.repeat(is_token, self._n_heads, 0)


@configurable
class EncDecAttention(_Heads):
    """`x [B, M, D], source [B, L, E], mask [B, L] -> [B, M, D]`: attention to another sequence.

    It ignores the source where the mask is zero. Without `masked` it takes no mask.
    """

    reads = "all"

    def __init__(
        self,
        n_heads: int = 2,
        d_qk: int = 64,
        d_v: int = 64,
        masked: bool = True,
        mode: str = "train",
        attention_dropout: float = 0.0,
        output_dropout: float = 0.0,
        n_parallel_heads: int | None = None,
        use_python_loop: bool = False,
        use_reference_code: bool = False,
    ) -> None:
        super().__init__(3 if masked else 2, 1, attention_dropout, mode)
        self._set_heads(n_heads, d_qk, d_v, output_dropout, shares_qk=False, bias=False)

    def forward(self, inputs: Tree) -> Array:
        x, source, *mask = inputs
        queries, keys, values = self._into_heads(x, source)
        is_token = self._of_heads(source, *mask)[:, None]
        return self._out_of_heads(self._attend(queries, keys, values, is_token))

    def init_weights_and_state(self, input_signature: Signature) -> None:
        self._draw_weights(input_signature[0].shape[-1], input_signature[1].shape[-1])


@configurable
class SelfAttention(_Heads, Caching):
    """`x [B, L, D] -> [B, L, D]`: self-attention to the whole sequence, or to nearby chunks.

    Args:
      n_heads: The number of heads.
      d_qk: The depth of a head's queries and keys.
      d_v: The depth of its values.
      share_qk: Whether the keys are the normalized queries. A token then attends to itself only
        if it sees no other.
      causal: Whether to hide later positions.
      masked: Whether a second input `[B, L]` hides the positions at which it is zero.
      chunk_len: If given, a token sees only its own chunk of this length, and the neighbours.
      n_chunks_before: How many earlier chunks it sees. Unless `causal`, the ends wrap around.
      n_chunks_after: How many later ones.
      bias: Whether queries, keys and values have a bias.
      mode: 'train', 'eval', or 'predict', in which each call continues the sequence.
      predict_mem_len: The room in the cache of 'predict' mode, if more than 2048 positions.
      attention_dropout: The dropout on the attention strengths, in 'train' mode.
      output_dropout: The dropout on the channels of the output.
    """

    _length_argument = "predict_mem_len"

    def __init__(
        self,
        n_heads: int = 2,
        d_qk: int = 64,
        d_v: int = 64,
        share_qk: bool = False,
        causal: bool = False,
        masked: bool = False,
        chunk_len: int | None = None,
        n_chunks_before: int = 0,
        n_chunks_after: int = 0,
        bias: bool = False,
        mode: str = "train",
        predict_mem_len: int | None = None,
        predict_drop_len: int | None = None,
        attention_dropout: float = 0.0,
        output_dropout: float = 0.0,
        n_parallel_heads: int | None = None,
        use_python_loop: bool = False,
        use_reference_code: bool = False,
    ) -> None:
        neighbours = {"n_chunks_before": n_chunks_before, "n_chunks_after": n_chunks_after}
        check_counts(0, **neighbours)
        check_counts(chunk_len=chunk_len, predict_mem_len=predict_mem_len)
        if chunk_len is None:
            check_unset(SelfAttention.__init__, "without chunk_len", **neighbours)
        if mode == "predict" and (masked or not causal):
            raise ValueError(
                "To continue a sequence in 'predict' mode, attention needs causal=True and "
                "masked=False. Give an encoder's attention mode='eval'."
            )
        self._chunks = Chunks(chunk_len or 0, n_chunks_before, n_chunks_after, causal, share_qk)
        super().__init__(2 if masked else 1, 1, attention_dropout, mode)
        self._set_heads(n_heads, d_qk, d_v, output_dropout, share_qk, bias)
        self._max_length = max(predict_mem_len or 0, _SMALLEST_CACHE)

    @property
    def reads(self) -> Literal["earlier", "all"]:  # type: ignore[override]
        return "earlier" if self._chunks.causal else "all"

    def forward(self, inputs: Tree) -> Array:
        x, *mask = as_items(inputs)
        if len(mask) != self.n_in - 1:
            raise ValueError("Attention takes (x, mask) if built with masked=True, and else x.")
        heads, is_token = self._into_heads(x, x), self._of_heads(x, *mask)
        if self.mode == "predict" and self._chunks.causal:
            mixed = self._go_on(*heads)
        elif self._chunks.length:
            rate = self._dropout if self.mode == "train" else 0.0
            orders = self._orders(heads[0], is_token)
            mixed = self._chunks.attend(heads, is_token, orders, rate, self._dropout_key)
        else:
            visible = functools.partial(self._whole_mask, is_token if mask else None)
            mixed = self._mix(heads[0], heads[1], heads[2], visible, self._chunks.causal)
        return self._out_of_heads(mixed)

    def init_weights_and_state(self, input_signature: Signature) -> None:
        *leading, d_model = as_items(input_signature)[0].shape
        self._draw_weights(d_model, d_model)
        rows = leading[0] * self._n_heads, 1
        heads = [ShapeDtype((*rows, depth)) for depth in (self._d_qk, self._d_qk, self._d_v)]
        super().init_weights_and_state(heads)

    def _orders(self, queries: Array, is_token: Array) -> Array | None:
        """The orders in which the positions are cut into chunks, if not their own."""
        return None

    def _whole_mask(self, is_token: Array | None, positions: Array, n_keys: int) -> Array:
        own, other = positions[:, None], jnp.arange(n_keys)
        mask = other <= own if self._chunks.causal else jnp.ones((1, n_keys), bool)
        mask = mask if is_token is None else mask & is_token[:, None, :n_keys]
        return self._self_last(mask, own == other)

    def _cache_mask(self, own: Array, other: Array, keys: Array) -> Array:
        mask = super()._cache_mask(own, other, keys)
        return self._self_last(self._nearby(mask, own, other, keys), own == other)

    def _nearby(self, mask: Array, own: Array, other: Array, keys: Array) -> Array:
        """What the chunks leave of `mask`, in 'predict' mode."""
        length, n_before = self._chunks.length, self._chunks.n_before
        return mask & (other // length >= own // length - n_before) if length else mask

    def _self_last(self, mask: Array, is_self: Array) -> Array:
        if not self._chunks.shares_qk:
            return mask
        others = mask & ~is_self
        return others | (mask & ~others.any(-1, keepdims=True))


@configurable
class LSHSelfAttention(SelfAttention, Choosing):
    """`x [B, L, D] -> [B, L, D]`: self-attention among tokens whose queries point a similar way.

    A random hash puts each token into a bucket. The tokens are sorted by bucket, and then attend
    as in `SelfAttention` with `share_qk` and `chunk_len`, whose other arguments these are too.
    With `causal` no token attends to a later one, but later tokens do move the chunks' edges.

    The state is `(None, key)`. The key draws the hashes, and moves on with each call in 'train'
    mode; None has the place of the buckets in Trax's files. In 'predict' mode a token sees as many
    earlier ones as its chunks would hold: the latest of its own bucket first, then the latest.

    Args:
      share_qk: Queries and keys are always shared.
      n_hashes: How many times to hash and attend. More rounds miss fewer similar tokens.
      n_buckets: An even number, or a list of even factors. By default two for each chunk; in
        'predict' mode, for each chunk of `predict_mem_len` positions.
    """

    def __init__(
        self,
        n_heads: int = 2,
        d_qk: int = 64,
        d_v: int = 64,
        share_qk: bool | str = "unused",
        causal: bool = False,
        masked: bool = False,
        chunk_len: int = 128,
        n_chunks_before: int = 1,
        n_chunks_after: int = 0,
        n_hashes: int = 1,
        n_buckets: int | Sequence[int] | None = None,
        mode: str = "train",
        predict_mem_len: int = 2048,
        predict_drop_len: int = 256,
        attention_dropout: float = 0.0,
        output_dropout: float = 0.0,
        max_length_for_buckets: int | None = None,
        bias: bool = False,
        n_parallel_heads: int | None = 1,
        use_python_loop: bool = False,
        use_reference_code: bool = False,
    ) -> None:
        check_counts(n_hashes=n_hashes)
        if not (share_qk and chunk_len):
            raise ValueError("Hashing needs share_qk and a chunk_len. Use SelfAttention without.")
        factors = bucket_factors(n_buckets, 1)
        if not factors or any(factor < 2 or factor % 2 for factor in factors):
            raise ValueError(f"n_buckets must be even, or a list of even factors; got {n_buckets}.")
        # Every argument is given, so that gin's bindings for SelfAttention do not reach this layer.
        super().__init__(
            *(n_heads, d_qk, d_v, True, causal, masked, chunk_len, n_chunks_before, n_chunks_after),
            *(bias, mode, predict_mem_len, predict_drop_len, attention_dropout, output_dropout),
            *(n_parallel_heads, use_python_loop, use_reference_code),
        )
        self._n_hashes, self._n_buckets = n_hashes, n_buckets
        self._cache_factors = bucket_factors(n_buckets, (predict_mem_len or 0) // chunk_len)

    def init_weights_and_state(self, input_signature: Signature) -> None:
        self.state = None, jnp.asarray(self.rng)
        super().init_weights_and_state(input_signature)

    def _orders(self, queries: Array, is_token: Array) -> Array:
        n_rows, length = is_token.shape
        factors = bucket_factors(self._n_buckets, length // self._chunks.length)
        for_padding = math.prod(factors)

        def of_head(queries: Array, is_token: Array, key: Key) -> jax.Array:
            buckets = hashed(queries, fastmath.random.split(key)[1], factors, self._n_hashes)
            buckets = jnp.where(is_token, buckets, for_padding)
            return jnp.argsort(self._chunks.padded(buckets, for_padding))

        def choose() -> jax.Array:
            _, key = self.state or (None, self.rng)  # The weights may have been assigned.
            keys = fastmath.random.split(key, n_rows)
            if self.mode == "train":
                self.state = None, fastmath.random.split(keys[0])[0]
            return jax.vmap(of_head)(queries, is_token, keys)

        return self._choose(choose)

    def _nearby(self, mask: Array, own: Array, other: Array, keys: Array) -> Array:
        n_keys = keys.shape[1]
        n_seen = self._chunks.length * (self._chunks.n_before + 1)
        if n_seen >= n_keys:
            return mask
        # Any key will do for hashing, so long as it is the same at each step.
        rounds = jax.vmap(
            lambda x: hashed(x, np.zeros(2, np.uint32), self._cache_factors, self._n_hashes)
        )
        buckets = jnp.moveaxis(rounds(keys), 1, 0)[:, :, None]
        own_bucket = jnp.where(own == other, buckets, 0).sum(-1, keepdims=True)
        rank = jnp.where(mask, other + n_keys * (buckets == own_bucket), -1).astype(jnp.float32)
        return mask & (rank >= jax.lax.top_k(rank, n_seen)[0][..., -1:]).any(0)
