"""Recurrent language and translation models."""

from collections.abc import Callable
from typing import Any

from trax_ring import layers as tl
from trax_ring.core.factories import factory

__all__ = ["GRULM", "RNNLM", "LSTMSeq2SeqAttn"]


@factory
def RNNLM(
    vocab_size: int,
    d_model: int = 512,
    n_layers: int = 2,
    rnn_cell: Callable[..., tl.Layer] = tl.LSTMCell,
    rnn_cell_d_state_multiplier: int = 2,
    dropout: float = 0.1,
    mode: str = "train",
) -> tl.Layer:
    """`tokens [B, L] -> logits [B, L, vocab_size]`, from a stack of recurrent cells.

    Args:
      vocab_size: The number of different tokens.
      d_model: The depth of the embedding and the number of units in each cell.
      n_layers: The number of cells.
      rnn_cell: Builds a cell, `x, state -> output, state`, from `n_units`.
      rnn_cell_d_state_multiplier: A cell's state per unit: 2 for `LSTMCell`, 1 for `GRUCell`.
      dropout: The dropout on the embedding, in 'train' mode.
      mode: 'train', 'eval', or 'predict' to continue the sequence with each call.
    """
    cells = tl.Serial(
        tl.Parallel([], tl.Split(n_layers)),
        tl.SerialWithSideOutputs([rnn_cell(n_units=d_model) for _ in range(n_layers)]),
        tl.Parallel([], tl.Concatenate(n_layers)),
    )
    return tl.Serial(
        tl.ShiftRight(mode=mode),
        tl.Embedding(vocab_size, d_model),
        tl.Dropout(dropout, mode=mode),
        tl.Branch([], tl.MakeZeroState(n_layers * rnn_cell_d_state_multiplier)),
        tl.Scan(cells, axis=1, mode=mode),
        tl.Select([0], n_in=2),
        tl.Dense(vocab_size),
    )


@factory
def GRULM(
    vocab_size: int = 256, d_model: int = 512, n_layers: int = 1, mode: str = "train"
) -> tl.Layer:
    """`tokens [B, L] -> logits [B, L, vocab_size]`, from `n_layers` GRUs of `d_model` units."""
    return tl.Serial(
        tl.ShiftRight(mode=mode),
        tl.Embedding(vocab_size, d_model),
        [tl.GRU(d_model, mode) for _ in range(n_layers)],
        tl.Dense(vocab_size),
    )


@factory
def LSTMSeq2SeqAttn(
    input_vocab_size: int = 256,
    target_vocab_size: int = 256,
    d_model: int = 512,
    n_encoder_layers: int = 2,
    n_decoder_layers: int = 2,
    n_attention_heads: int = 1,
    attention_dropout: float = 0.0,
    mode: str = "train",
) -> tl.Layer:
    """`source [B, L], target [B, M] -> log-probabilities [B, M, target_vocab_size], target`.

    LSTMs encode the source. One LSTM reads the target so far and attends to the source, whose
    token 0 is padding; `n_decoder_layers` more follow.
    """

    def attention_inputs(encoded: Any, decoded: Any, source: Any) -> tuple[Any, ...]:
        return decoded, encoded, encoded, (source != 0)[:, None, None]

    encoder = tl.Serial(
        tl.Embedding(input_vocab_size, d_model),
        [tl.LSTM(d_model) for _ in range(n_encoder_layers)],
    )
    reader = tl.Serial(
        tl.ShiftRight(mode=mode), tl.Embedding(target_vocab_size, d_model), tl.LSTM(d_model, mode)
    )
    return tl.Serial(
        tl.Select([0, 1, 0, 1]),
        tl.Parallel(encoder, reader),  # encoded, decoded, source, target
        tl.Fn("PrepareAttentionInputs", attention_inputs, n_out=4),
        tl.Residual(tl.AttentionQKV(d_model, n_attention_heads, attention_dropout, mode)),
        tl.Select([0, 2]),  # attended, target
        [tl.LSTM(d_model, mode) for _ in range(n_decoder_layers)],
        tl.Dense(target_vocab_size),
        tl.LogSoftmax(),
    )
