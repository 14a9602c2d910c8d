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

from trax_ring import layers as tl
from trax_ring._config import factory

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

    def positioned(self, embedding: tl.Layer) -> list[tl.Layer]:
        return [embedding, self._dropout(), tl.PositionalEncoding(self.max_len, mode=self.mode)]

    def encoder_block(self) -> list[tl.Layer]:
        """`x, mask -> x, mask`"""
        attention = tl.Attention(self.d_model, self.n_heads, self.rate, self.mode)
        return [self._residual(attention), self._feed_forward()]

    def decoder_block(self) -> list[tl.Layer]:
        """`x -> x`"""
        return [self._causal_attention(self.rate), self._feed_forward()]

    def encoder_decoder_block(self) -> list[tl.Layer]:
        """`x, mask, encoded -> x, mask, encoded`"""
        attention = tl.AttentionQKV(
            self.d_model, self.n_heads, self.rate, self.mode, cache_KV_in_predict=True
        )
        to_source = self._residual(tl.Select([0, 2, 2, 1, 2]), attention)
        return [self._causal_attention(0.0), to_source, self._feed_forward()]

    def _causal_attention(self, rate: float) -> tl.Layer:
        cache_length = max(self.max_len, _TRAX_CACHE_LENGTH)
        return self._residual(
            tl.CausalAttention(self.d_model, self.n_heads, rate, cache_length, mode=self.mode)
        )

    def _feed_forward(self) -> tl.Layer:
        return self._residual(
            tl.Dense(self.d_ff), self.activation(), self._dropout(), tl.Dense(self.d_model)
        )

    def _residual(self, *layers: tl.Layer) -> tl.Layer:
        return tl.Residual(tl.LayerNorm(), *layers, self._dropout())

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
        parts.positioned(tl.Embedding(vocab_size, d_model)),
        [parts.decoder_block() for _ in range(n_layers)],
        tl.LayerNorm(),
        tl.Dense(vocab_size),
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
    embedding = tl.Dense(d_model) if vocab_size is None else tl.Embedding(vocab_size, d_model)
    return tl.Serial(
        parts.positioned(embedding),
        [parts.decoder_block() for _ in range(n_layers)],
        tl.LayerNorm(),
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

    Attention ignores the padding token 0, but the final mean over positions includes it.
    """
    mode = _encoder_mode(mode)
    parts = _Parts(
        d_model, d_ff, n_heads, max_len, dropout, dropout_shared_axes, mode, ff_activation
    )
    return tl.Serial(
        tl.Branch([], tl.PaddingMask()),
        parts.positioned(tl.Embedding(vocab_size, d_model)),
        [parts.encoder_block() for _ in range(n_layers)],
        tl.Select([0], n_in=2),
        tl.LayerNorm(),
        tl.Mean(axis=1),
        tl.Dense(n_classes),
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
    parts = _Parts(
        d_model, d_ff, n_heads, max_len, dropout, dropout_shared_axes, mode, ff_activation
    )
    encoder_parts = dataclasses.replace(parts, mode=_encoder_mode(mode))
    source_embedding = target_embedding = tl.Embedding(input_vocab_size, d_model)
    if output_vocab_size is not None:
        target_embedding = tl.Embedding(output_vocab_size, d_model)
    encoder = tl.Serial(
        encoder_parts.positioned(source_embedding),
        [encoder_parts.encoder_block() for _ in range(n_encoder_layers)],
        tl.LayerNorm(),
    )
    return tl.Serial(
        tl.Select([0, 1, 1]),  # source, target, target
        tl.Branch([], tl.PaddingMask()),  # source, mask, target, target
        tl.Cache(encoder) if mode == "predict" else encoder,
        tl.Select([2, 1, 0]),  # target, mask, encoded, target
        tl.ShiftRight(mode=mode),
        parts.positioned(target_embedding),
        tl.Branch([], tl.EncoderDecoderMask()),
        [parts.encoder_decoder_block() for _ in range(n_decoder_layers)],
        tl.LayerNorm(),
        tl.Select([0], n_in=3),  # decoded, target
        tl.Dense(output_vocab_size or input_vocab_size),
    )


def _encoder_mode(mode: str) -> str:
    """An encoder sees whole sequences, so it has nothing to continue in 'predict' mode."""
    return "eval" if mode == "predict" else mode
