"""Multi-head attention (Vaswani et al., arXiv:1706.03762), with masks and position encodings."""

from typing import Any

import jax
import jax.numpy as jnp

from trax_ring.core.factories import factory
from trax_ring.core.functions import Fn
from trax_ring.core.layer import Layer
from trax_ring.core.parts import Named, known_as
from trax_ring.layers._dot_product import (
    DotProductAttention,
    DotProductCausalAttention,
    PureAttention,
    merge_heads,
    split_heads,
)
from trax_ring.layers.assert_shape import AssertFunction
from trax_ring.layers.combinators import Branch, Cache, Parallel, Select, Serial
from trax_ring.layers.convolution import CausalDepthwiseConv
from trax_ring.layers.core import Dense
from trax_ring.layers.positions import (
    AxialPositionalEncoding,
    EncoderDecoderMask,
    PaddingMask,
    PositionalEncoding,
    RotaryEncoding,
    ShiftRight,
)

__all__ = [
    "Attention",
    "AttentionQKV",
    "AxialPositionalEncoding",
    "CausalAttention",
    "ConfigurableAttention",
    "DotProductAttention",
    "DotProductCausalAttention",
    "EncoderDecoderMask",
    "GroupedQueryAttention",
    "MergeHeads",
    "PaddingMask",
    "PositionalEncoding",
    "PureAttention",
    "RotaryEncoding",
    "ShiftRight",
    "SplitIntoHeads",
]


@factory
def Attention(d_feature: int, n_heads: int = 1, dropout: float = 0.0, mode: str = "train") -> Layer:
    """`x [B, L, D], mask [B, 1, 1, L] -> [B, L, d_feature], mask`: self-attention.

    `dropout` applies to the attention strengths, in 'train' mode.
    """
    layer = Serial(Select([0, 0, 0]), AttentionQKV(d_feature, n_heads, dropout, mode))
    return AssertFunction("blx,...->bld,...", layer)


@factory
def AttentionQKV(
    d_feature: int,
    n_heads: int = 1,
    dropout: float = 0.0,
    mode: str = "train",
    cache_KV_in_predict: bool = False,
    q_sparsity: str | None = None,
    result_sparsity: str | None = None,
) -> Layer:
    """`q [B, M, .], k [B, L, .], v [B, L, .], mask -> [B, M, d_feature], mask`.

    Dense layers project the three inputs and the result of `PureAttention`; a sparsity of 'noop'
    leaves out the one for the queries or the result. With `cache_KV_in_predict`, 'predict' mode
    projects keys and values on the first call only.
    """

    def projection(name: str, sparsity: str | None) -> Layer:
        if sparsity not in (None, "noop"):
            raise ValueError(f"A sparsity must be None or 'noop'; got {sparsity!r}.")
        return known_as(name, Dense(d_feature)) if sparsity is None else Serial()

    def memory(name: str) -> Layer:
        dense = known_as(name, Dense(d_feature))
        return Cache(dense) if cache_KV_in_predict and mode == "predict" else dense

    layer = Serial(
        Parallel(projection("query", q_sparsity), memory("key"), memory("value")),
        PureAttention(n_heads, dropout, mode),
        projection("output", result_sparsity),
    )
    return AssertFunction("bmq,blk,blv,...->bmd,...", layer)


@factory
def CausalAttention(
    d_feature: int,
    n_heads: int = 1,
    dropout: float = 0.0,
    max_inference_length: int = 2048,
    use_dconv: bool = False,
    mode: str = "train",
) -> Layer:
    """`[B, L, D] -> [B, L, d_feature]`: self-attention in which no position sees a later one.

    In 'predict' mode each call continues the sequence, up to `max_inference_length` positions.
    `use_dconv` puts a `CausalDepthwiseConv` after the projections of queries, keys and values.
    """
    if d_feature % n_heads:
        raise ValueError(f"d_feature ({d_feature}) must be a multiple of n_heads ({n_heads}).")

    def projection(name: str) -> Layer:
        dense = known_as(name, Dense(d_feature))
        return Serial(dense, CausalDepthwiseConv(mode=mode)) if use_dconv else dense

    attention = DotProductCausalAttention(dropout, max_inference_length, mode)
    query, key, value = map(projection, ("query", "key", "value"))
    output = known_as("output", Dense(d_feature))
    layer = ConfigurableAttention(query, key, value, output, attention, n_heads)
    return AssertFunction("blx->bld", layer)


@factory
def GroupedQueryAttention(
    d_feature: int,
    n_heads: int = 1,
    n_kv_heads: int | None = None,
    d_head: int | None = None,
    positions: Layer | None = None,
    use_bias: bool = True,
    use_output_bias: bool | None = None,
    dropout: float = 0.0,
    max_inference_length: int = 2048,
    mode: str = "train",
    name: str = "GroupedQueryAttention",
) -> Layer:
    """`[B, L, D] -> [B, L, d_feature]`: causal self-attention whose heads may share their keys.

    Sharing shrinks the cache of 'predict' mode (Ainslie et al., arXiv:2305.13245). The four
    projections are named `query`, `key`, `value` and `output`.

    Args:
      n_kv_heads: The number of heads of keys and values. It divides `n_heads`, its default.
      d_head: The depth of a head; by default `d_feature / n_heads`.
      positions: A layer from queries and keys to the same, such as `RotaryEncoding`.
      use_bias: Whether the projections have a bias.
      use_output_bias: Whether the last one has, if that differs.
    """
    n_kv_heads = n_kv_heads or n_heads
    if n_heads % n_kv_heads:
        raise ValueError(f"n_heads ({n_heads}) must be a multiple of n_kv_heads ({n_kv_heads}).")
    if d_head is None and d_feature % n_heads:
        raise ValueError(f"d_feature ({d_feature}) must be a multiple of n_heads ({n_heads}).")
    depth = d_head or d_feature // n_heads

    def heads(name: str, count: int) -> Layer:
        split = Fn("SplitIntoHeads", lambda x: jax.lax.collapse(split_heads(x, count), 0, 2))
        return Serial(Named(name, Dense(count * depth, use_bias=use_bias)), split)

    has_output_bias = use_bias if use_output_bias is None else use_output_bias
    return Serial(
        Branch(heads("query", n_heads), heads("key", n_kv_heads), heads("value", n_kv_heads)),
        positions or [],
        DotProductCausalAttention(dropout, max_inference_length, mode),
        Fn("MergeHeads", lambda x: merge_heads(jnp.reshape(x, (-1, n_heads, *x.shape[1:])))),
        Named("output", Dense(d_feature, use_bias=has_output_bias)),
        name=name,
    )


@factory
def ConfigurableAttention(
    q_layer: Layer,
    k_layer: Layer,
    v_layer: Layer,
    final_layer: Layer,
    qkv_attention_layer: Layer,
    n_heads: int = 1,
) -> Layer:
    """`[B, L, D] -> [B, L, D']`: self-attention from your own projections and attention layer.

    `qkv_attention_layer` gets queries, keys and values as `[B * n_heads, L, d]`.
    """
    layer = Serial(
        Branch(*([part, SplitIntoHeads(n_heads)] for part in (q_layer, k_layer, v_layer))),
        qkv_attention_layer,
        MergeHeads(n_heads),
        final_layer,
    )
    return AssertFunction("blx->bld", layer)


@factory
def SplitIntoHeads(n_heads: int, merged_batch_and_head: bool = True) -> Layer:
    """`[B, L, D] -> [B * H, L, D / H]`, or `[B, H, L, D / H]` if the axes are not to be merged."""

    def split(x: Any) -> jax.Array:
        heads = split_heads(x, n_heads)
        return jax.lax.collapse(heads, 0, 2) if merged_batch_and_head else heads

    return AssertFunction("bld->...lh", Fn("SplitIntoHeads", split))


@factory
def MergeHeads(n_heads: int, merged_batch_and_head: bool = True) -> Layer:
    """Undoes `SplitIntoHeads`."""

    def merge(x: Any) -> jax.Array:
        return merge_heads(
            jnp.reshape(x, (-1, n_heads, *x.shape[1:])) if merged_batch_and_head else x
        )

    return AssertFunction("...lh->bld", Fn("MergeHeads", merge))
