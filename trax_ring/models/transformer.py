"""Transformers (Vaswani et al., arXiv:1706.03762), with layer normalization before each block.

They share these arguments:

  d_model: The depth of the activations between blocks.
  d_ff: The width of the feed-forward layer in each block.
  n_heads: The number of attention heads; it must divide `d_model`.
  max_len: The longest sequence.
  dropout: The dropout rate in 'train' mode.
  dropout_shared_axes: The axes along which dropout shares its mask, to save memory.
  mode: 'train', 'eval', or 'predict' to decode a few tokens at a time with cached attention.
  ff_activation: Builds the activation of the feed-forward layers.
"""

import dataclasses
from collections.abc import Callable, Sequence

import jax.numpy as jnp

from trax_ring import layers as tl
from trax_ring.core.factories import factory
from trax_ring.core.parts import known_as
from trax_ring.support.types import Array

__all__ = ["Transformer", "TransformerDecoder", "TransformerEncoder", "TransformerLM"]

_TRAX_CACHE_LENGTH = 2048


@dataclasses.dataclass(frozen=True)
class _Parts:
    """Builds the parts that all Transformers are made of. Each call gives new layers."""

    d_model: int
    d_ff: int
    n_heads: int
    max_len: int
    rate: float
    shared_axes: Sequence[int] | None
    mode: str
    activation: Callable[[], tl.Layer]
    side: str = ""
    """What the paths start with, in a model that has both an encoder and a decoder."""

    def positioned(self, embedding: tl.Layer) -> list[tl.Layer]:
        positions = known_as(
            f"{self.side}positions", tl.PositionalEncoding(self.max_len, mode=self.mode)
        )
        return [embedding, self._dropout(), positions]

    def embedding(self, vocab_size: int | None) -> tl.Layer:
        layer = (
            tl.Dense(self.d_model) if vocab_size is None else tl.Embedding(vocab_size, self.d_model)
        )
        return known_as(f"{self.side}embedding", layer)

    def encoder_block(self, index: int) -> list[tl.Layer]:
        """`x, mask -> x, mask`"""
        attention = tl.Attention(self.d_model, self.n_heads, self.rate, self.mode)
        return [self._residual(index, "attention", attention), self._feed_forward(index)]

    def decoder_block(self, index: int) -> list[tl.Layer]:
        """`x -> x`"""
        return [self._causal_attention(index, self.rate), self._feed_forward(index)]

    def encoder_decoder_block(self, index: int) -> list[tl.Layer]:
        """`x, mask, encoded -> x, mask, encoded`"""
        attention = tl.AttentionQKV(
            self.d_model, self.n_heads, self.rate, self.mode, cache_KV_in_predict=True
        )
        to_source = self._residual(index, "cross_attention", tl.Select([0, 2, 2, 1, 2]), attention)
        return [self._causal_attention(index, 0.0), to_source, self._feed_forward(index)]

    def final_norm(self) -> tl.Layer:
        return known_as(f"{self.side}final_norm", tl.LayerNorm())

    def _causal_attention(self, index: int, rate: float) -> tl.Layer:
        cache_length = max(self.max_len, _TRAX_CACHE_LENGTH)
        attention = tl.CausalAttention(
            self.d_model, self.n_heads, rate, cache_length, mode=self.mode
        )
        return self._residual(index, "attention", attention)

    def _feed_forward(self, index: int) -> tl.Layer:
        up, down = known_as("up", tl.Dense(self.d_ff)), known_as("down", tl.Dense(self.d_model))
        return self._residual(index, "feed_forward", up, self.activation(), self._dropout(), down)

    def _residual(self, index: int, name: str, *layers: tl.Layer) -> tl.Layer:
        residual = tl.Residual(known_as("norm", tl.LayerNorm()), *layers, self._dropout())
        return known_as(f"{self.side}block_{index}/{name}", residual)

    def _dropout(self) -> tl.Layer:
        return tl.Dropout(self.rate, self.shared_axes, self.mode)


@factory
def TransformerLM(
    vocab_size: int,
    d_model: int = 512,
    d_ff: int = 2048,
    n_layers: int = 6,
    n_heads: int = 8,
    max_len: int = 2048,
    dropout: float = 0.1,
    dropout_shared_axes: Sequence[int] | None = None,
    mode: str = "train",
    ff_activation: Callable[[], tl.Layer] = tl.Relu,
) -> tl.Layer:
    """`tokens [B, L] -> logits [B, L, vocab_size]`: each token, predicted from those before it."""
    parts = _Parts(
        d_model, d_ff, n_heads, max_len, dropout, dropout_shared_axes, mode, ff_activation
    )
    return tl.Serial(
        tl.ShiftRight(mode=mode),
        parts.positioned(parts.embedding(vocab_size)),
        [parts.decoder_block(i) for i in range(n_layers)],
        parts.final_norm(),
        known_as("head", tl.Dense(vocab_size)),
    )


@factory
def TransformerDecoder(
    vocab_size: int | None = None,
    d_model: int = 512,
    d_ff: int = 2048,
    n_layers: int = 6,
    n_heads: int = 8,
    max_len: int = 2048,
    dropout: float = 0.1,
    dropout_shared_axes: Sequence[int] | None = None,
    mode: str = "train",
    ff_activation: Callable[[], tl.Layer] = tl.Relu,
) -> tl.Layer:
    """`tokens [B, L] -> [B, L, d_model]`, causally. Without `vocab_size` it takes `[B, L, D]`."""
    parts = _Parts(
        d_model, d_ff, n_heads, max_len, dropout, dropout_shared_axes, mode, ff_activation
    )
    return tl.Serial(
        parts.positioned(parts.embedding(vocab_size)),
        [parts.decoder_block(i) for i in range(n_layers)],
        parts.final_norm(),
    )


@factory
def TransformerEncoder(
    vocab_size: int,
    n_classes: int = 10,
    d_model: int = 512,
    d_ff: int = 2048,
    n_layers: int = 6,
    n_heads: int = 8,
    max_len: int = 2048,
    dropout: float = 0.1,
    dropout_shared_axes: Sequence[int] | None = None,
    mode: str = "train",
    ff_activation: Callable[[], tl.Layer] = tl.Relu,
) -> tl.Layer:
    """`tokens [B, L] -> logits [B, n_classes]`: a classifier of sequences.

    Token 0 is padding: neither attention nor the final mean over positions counts it.
    """
    mode = encoder_mode(mode)
    parts = _Parts(
        d_model, d_ff, n_heads, max_len, dropout, dropout_shared_axes, mode, ff_activation
    )
    return tl.Serial(
        tl.Branch([], tl.PaddingMask()),
        parts.positioned(parts.embedding(vocab_size)),
        [parts.encoder_block(i) for i in range(n_layers)],
        tl.Select([0, 1]),  # moves nothing, but has a place in Trax's weight tree
        parts.final_norm(),
        tl.Fn("MeanOfTokens", _mean_of_tokens),
        known_as("head", tl.Dense(n_classes)),
    )


@factory
def Transformer(
    input_vocab_size: int,
    output_vocab_size: int | None = None,
    d_model: int = 512,
    d_ff: int = 2048,
    n_encoder_layers: int = 6,
    n_decoder_layers: int = 6,
    n_heads: int = 8,
    max_len: int = 2048,
    dropout: float = 0.1,
    dropout_shared_axes: Sequence[int] | None = None,
    mode: str = "train",
    ff_activation: Callable[[], tl.Layer] = tl.Relu,
) -> tl.Layer:
    """`source [B, L], target [B, M] -> logits [B, M, vocabulary], target`: encoder and decoder.

    Token 0 is padding. Without `output_vocab_size`, source and target share one vocabulary and
    one embedding. In 'predict' mode the source is encoded on the first call only.
    """
    both = _Parts(
        d_model, d_ff, n_heads, max_len, dropout, dropout_shared_axes, mode, ff_activation
    )
    parts = dataclasses.replace(both, side="decoder/")
    encoder_parts = dataclasses.replace(both, mode=encoder_mode(mode), side="encoder/")
    source_embedding = target_embedding = encoder_parts.embedding(input_vocab_size)
    if output_vocab_size is not None:
        target_embedding = parts.embedding(output_vocab_size)
    encoder = tl.Serial(
        encoder_parts.positioned(source_embedding),
        [encoder_parts.encoder_block(i) for i in range(n_encoder_layers)],
        encoder_parts.final_norm(),
    )
    return tl.Serial(
        tl.Select([0, 1, 1]),  # source, target, target
        tl.Branch([], tl.PaddingMask()),  # source, mask, target, target
        tl.Cache(encoder) if mode == "predict" else encoder,
        tl.Select([2, 1, 0]),  # target, mask, encoded, target
        tl.ShiftRight(mode=mode),
        parts.positioned(target_embedding),
        tl.Branch([], tl.EncoderDecoderMask()),
        [parts.encoder_decoder_block(i) for i in range(n_decoder_layers)],
        parts.final_norm(),
        tl.Select([0], n_in=3),  # decoded, target
        known_as("head", tl.Dense(output_vocab_size or input_vocab_size)),
    )


def _mean_of_tokens(x: Array, mask: Array) -> Array:
    is_token = mask[:, 0, 0, :, None]
    return jnp.where(is_token, x, 0).sum(1) / jnp.maximum(is_token.sum(1), 1)


def encoder_mode(mode: str) -> str:
    """An encoder sees whole sequences, so it has nothing to continue in 'predict' mode."""
    return "eval" if mode == "predict" else mode
