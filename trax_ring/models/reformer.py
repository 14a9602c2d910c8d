"""Reformers (Kitaev et al., arXiv:2001.04451): Transformers of reversible blocks.

They share these arguments:

  d_model: The depth of each of the two streams of activations.
  d_ff: The width of the feed-forward layer in each block.
  n_heads: The number of attention heads.
  dropout: The dropout rate in 'train' mode. All positions share each mask.
  max_len: The longest sequence, with the default encoding of positions.
  pos_type: None for a table of positions, 'axial' for `AxialPositionalEncoding`, or 'no'.
  pos_axial_shape: The axial encoding's `shape`.
  pos_d_axial_embs: Its `d_embs`.
  ff_activation: Builds the activation of the feed-forward layers.
  ff_chunk_size: If above zero, those layers run on this many positions at a time.
  mode: 'train', 'eval', or 'predict' to decode a few tokens at a time with cached attention.

The arguments for sparse layers and `ff_use_sru` must keep their defaults.
"""

import dataclasses
import inspect
from collections.abc import Callable, Sequence

from trax_ring import layers as tl
from trax_ring.core.factories import factory
from trax_ring.core.parts import known_as
from trax_ring.models.transformer import encoder_mode
from trax_ring.support.checks import check_choice, check_unset

__all__ = ["Reformer", "ReformerLM"]

Builder = Callable[..., tl.Layer]
_ABSENT = "here, as there are no sparse or recurrent feed-forward layers"


@dataclasses.dataclass(frozen=True)
class _Parts:
    """Builds the parts that both Reformers are made of. Each call gives new layers."""

    d_model: int
    d_ff: int
    n_heads: int
    rate: float
    ff_rate: float
    activation: Builder
    ff_chunk_size: int
    mode: str
    side: str = ""
    """What the paths start with, in a model that has both an encoder and a decoder."""

    def embedding(self, vocab_size: int) -> list[tl.Layer]:
        embedding = known_as(f"{self.side}embedding", tl.Embedding(vocab_size, self.d_model))
        return [embedding, self.dropout(self.rate)]

    def positions(
        self,
        kind: str | None,
        max_len: int,
        shape: Sequence[int] | None,
        depths: Sequence[int] | None,
        start_from_zero_prob: float = 1.0,
        max_offset: int = 0,
    ) -> tl.Layer:
        check_choice("pos_type", kind, (None, "axial", "no"))
        if [bool(shape), bool(depths)] != [kind == "axial"] * 2:
            raise ValueError(
                "Give pos_type='axial', pos_axial_shape and pos_d_axial_embs together."
            )
        if kind and (start_from_zero_prob != 1 or max_offset):
            raise ValueError(f"Positions of type {kind!r} always start from zero. Give no offset.")
        layer: tl.Layer
        if shape and depths:
            shared = range(1, len(shape) + 1)
            layer = tl.AxialPositionalEncoding(
                shape, depths, dropout=self.rate, dropout_broadcast_dims=(*shared,), mode=self.mode
            )
        elif kind == "no":
            layer = tl.Serial()
        else:
            layer = tl.PositionalEncoding(
                max_len,
                self.rate,
                start_from_zero_prob=start_from_zero_prob,
                max_offset_to_add=max_offset,
                mode=self.mode,
            )
        return tl.AssertFunction("...d->...d", known_as(f"{self.side}positions", layer))

    def heads(self, builder: Builder, **settings: object) -> tl.Layer:
        depth = self.d_model // self.n_heads
        rates = {"attention_dropout": self.rate, "output_dropout": self.rate}
        settings = {"d_qk": depth, "d_v": depth} | rates | settings
        return builder(n_heads=self.n_heads, mode=self.mode, **settings)

    def attention(self, path: str, layer: tl.Layer, name: str | None = None) -> list[tl.Layer]:
        return self._half(path, name, [_norm()], known_as("heads", layer))

    def feed_forward(self, path: str, name: str | None = None) -> list[tl.Layer]:
        up, down = known_as("up", tl.Dense(self.d_ff)), known_as("down", tl.Dense(self.d_model))
        inner = [self.dropout(self.ff_rate), self.activation()]
        layers = [_norm(), up, *inner, down, self.dropout(self.rate)]
        if self.ff_chunk_size > 0:
            layers = [tl.BatchLeadingAxes(tl.Chunk(tl.Serial(layers), self.ff_chunk_size))]
        return self._half(path, name, layers)

    def final_norm(self) -> tl.Layer:
        return known_as(f"{self.side}final_norm", tl.LayerNorm())

    def dropout(self, rate: float) -> tl.Layer:
        return tl.Dropout(rate, [-2], self.mode)

    def _half(
        self, path: str, name: str | None, layers: list[tl.Layer], heads: tl.Layer | None = None
    ) -> list[tl.Layer]:
        name = name and f"ReversibleHalfResidual{name}"
        half = tl.ReversibleHalfResidual(*layers, attention_layer=heads, name=name)
        return [known_as(self.side + path, half), tl.ReversibleSwap()]


@factory
def ReformerLM(
    vocab_size: int,
    d_model: int = 512,
    d_ff: int = 2048,
    d_attention_key: int = 64,
    d_attention_value: int = 64,
    n_layers: int = 6,
    n_heads: int = 8,
    dropout: float = 0.1,
    max_len: int = 2048,
    attention_type: Builder | Sequence[Builder] = tl.SelfAttention,
    pos_type: str | None = None,
    pos_axial_shape: Sequence[int] | None = (),
    pos_d_axial_embs: Sequence[int] | None = None,
    pos_start_from_zero_prob: float = 1.0,
    pos_max_offset_to_add: int = 0,
    ff_activation: Builder = tl.FastGelu,
    ff_use_sru: int = 0,
    ff_chunk_size: int = 0,
    ff_sparsity: int = 0,
    loss_sparsity_type: str | None = "mult",
    loss_sparsity: int = 0,
    loss_d_lowrank: int = 0,
    loss_sparsity_prob: float | None = None,
    attention_chunk_size: int = 0,
    mode: str = "train",
) -> tl.Layer:
    """`tokens [B, L] -> logits [B, L, vocab_size]`: each token, predicted from those before it.

    Args:
      d_attention_key: The depth of a head's queries and keys.
      d_attention_value: The depth of its values.
      attention_type: Builds the attention, as `tl.LSHSelfAttention` and `tl.CausalAttention` do.
        The blocks take turns with the items of a list.
      pos_start_from_zero_prob: As `start_from_zero_prob` of `tl.PositionalEncoding`.
      pos_max_offset_to_add: As its `max_offset_to_add`.
      attention_chunk_size: If above zero, attention runs on this many examples at a time.
    """
    check_unset(
        ReformerLM,
        _ABSENT,
        ff_use_sru=ff_use_sru,
        ff_sparsity=ff_sparsity,
        loss_sparsity_type=loss_sparsity_type or "mult",
        loss_sparsity=loss_sparsity,
        loss_d_lowrank=loss_d_lowrank,
        loss_sparsity_prob=loss_sparsity_prob,
    )
    kinds = attention_type if isinstance(attention_type, Sequence) else [attention_type]
    if not kinds or n_layers % len(kinds):
        raise ValueError(f"n_layers must be a multiple of the {len(kinds)} attention types.")
    parts = _Parts(d_model, d_ff, n_heads, dropout, dropout, ff_activation, ff_chunk_size, mode)

    def block(index: int) -> list[tl.Layer]:
        kind = kinds[index % len(kinds)]
        if "d_feature" in inspect.signature(kind).parameters:  # as in the Transformers
            heads = kind(d_model, n_heads=n_heads, dropout=dropout, mode=mode)
        else:
            depths = {"d_qk": d_attention_key, "d_v": d_attention_value}
            heads = parts.heads(kind, causal=True, masked=False, **depths)
        # A cache has a row for each example, so it cannot serve them in turns.
        heads = tl.Chunk(heads, 0 if mode == "predict" else attention_chunk_size)
        return [
            *parts.attention(f"block_{index}/attention", heads, "DecoderAttn"),
            *parts.feed_forward(f"block_{index}/feed_forward", "DecoderFF"),
        ]

    offsets = pos_start_from_zero_prob, pos_max_offset_to_add
    return tl.Serial(
        tl.ShiftRight(mode=mode),
        parts.embedding(vocab_size),
        parts.positions(pos_type, max_len, pos_axial_shape, pos_d_axial_embs, *offsets),
        tl.Dup(),
        tl.ReversibleSerial([block(i) for i in range(n_layers)]),
        tl.Concatenate(),
        parts.final_norm(),
        parts.dropout(dropout),
        tl.AssertFunction("...a->...b", known_as("head", tl.Dense(vocab_size))),
    )


@factory
def Reformer(
    input_vocab_size: int,
    output_vocab_size: int | None = None,
    d_model: int = 512,
    d_ff: int = 2048,
    n_encoder_layers: int = 6,
    n_decoder_layers: int = 6,
    n_heads: int = 8,
    dropout: float = 0.1,
    max_len: int = 2048,
    ff_activation: Builder = tl.Relu,
    ff_dropout: float | None = None,
    mode: str = "train",
    pos_type: str | None = None,
    pos_axial_shape: Sequence[int] | None = None,
    pos_d_axial_embs: Sequence[int] | None = None,
    ff_use_sru: int = 0,
    ff_chunk_size: int = 0,
    ff_sparsity: int = 0,
) -> tl.Layer:
    """`source [B, L], target [B, M] -> logits [B, M, vocabulary], target`: encoder and decoder.

    Token 0 is padding. Without `output_vocab_size`, source and target share one vocabulary and
    one embedding. `ff_dropout` replaces `dropout` within the feed-forward layers. In 'predict'
    mode the source is encoded on the first call only.
    """
    check_unset(Reformer, _ABSENT, ff_use_sru=ff_use_sru, ff_sparsity=ff_sparsity)
    rates = dropout, dropout if ff_dropout is None else ff_dropout
    parts = _Parts(d_model, d_ff, n_heads, *rates, ff_activation, ff_chunk_size, mode, "decoder/")
    encoder_parts = dataclasses.replace(parts, mode=encoder_mode(mode), side="encoder/")
    source_embedding = target_embedding = encoder_parts.embedding(input_vocab_size)
    if output_vocab_size is not None:
        target_embedding = parts.embedding(output_vocab_size)

    def positioned(side: _Parts, embedding: list[tl.Layer]) -> tl.Layer:
        positions = side.positions(pos_type, max_len, pos_axial_shape, pos_d_axial_embs)
        return tl.Serial(tl.AssertShape("bl"), embedding, positions, tl.AssertShape("bld"))

    def encoder_block(path: str) -> list[tl.Layer]:
        """`x1, x2, mask` to the same."""
        heads = encoder_parts.heads(tl.SelfAttention, causal=False, masked=True)
        return [
            *encoder_parts.attention(f"{path}/attention", heads, "EncoderAttn"),
            *encoder_parts.feed_forward(f"{path}/feed_forward", "EncoderFF"),
        ]

    def decoder_block(path: str) -> list[tl.Layer]:
        """`x1, x2, encoded, mask` to the same."""
        causal = parts.heads(tl.SelfAttention, causal=True, predict_mem_len=max_len)
        return [
            *parts.attention(f"{path}/attention", causal),
            *parts.attention(f"{path}/cross_attention", parts.heads(tl.EncDecAttention)),
            *parts.feed_forward(f"{path}/feed_forward"),
        ]

    def reversible(block: Callable[[str], list[tl.Layer]], n_layers: int) -> list[tl.Layer]:
        blocks = tl.ReversibleSerial([block(f"block_{i}") for i in range(n_layers)])
        return [tl.Dup(), blocks, tl.Fn("XYAvg", lambda x, y: (x + y) / 2)]

    encoder = tl.Serial(
        positioned(encoder_parts, source_embedding),
        reversible(encoder_block, n_encoder_layers),
        encoder_parts.final_norm(),
    )
    return tl.Serial(
        tl.Select([0, 1, 1]),  # source, target, target
        tl.Branch([], [tl.PaddingMask(), tl.Fn("RemoveAxes12", lambda mask: mask[:, 0, 0])]),
        tl.Cache(encoder) if mode == "predict" else encoder,  # encoded, mask, target, target
        tl.Select([2, 0, 1]),  # target, encoded, mask, target
        tl.ShiftRight(mode=mode),
        positioned(parts, target_embedding),
        reversible(decoder_block, n_decoder_layers),
        parts.final_norm(),
        tl.Select([0], n_in=3),  # decoded, target
        known_as("head", tl.Dense(output_vocab_size or input_vocab_size)),
    )


def _norm() -> tl.Layer:
    return known_as("norm", tl.LayerNorm())
