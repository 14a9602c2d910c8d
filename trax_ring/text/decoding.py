"""Generating token sequences from a model, by sampling or beam search.

The model is built with `mode='predict'` and maps `tokens`, or `(source, tokens)`, to logits or
log-probabilities `[B, L, V]`. Decoding starts from the model's state and leaves it as it was, so
the same call gives the same result again. The batch size given to `init` does not matter.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from trax_ring import layers as tl
from trax_ring.layers.caches import sequence_layers, shifts_input
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable
from trax_ring.text.decoder import CachedDecoder, Decoder, UncachedDecoder

__all__ = ["autoregressive_sample", "autoregressive_sample_stream", "beam_search"]


@configurable
def autoregressive_sample(
    model: tl.Layer,
    inputs: Any = None,
    batch_size: int = 1,
    temperature: float = 1.0,
    start_id: Any = 0,
    eos_id: int = 1,
    max_length: int = 100,
    accelerate: bool = True,
    eval_mode: bool = False,
    eval_min_length: int = 1,
    pad_id: int | None = None,
) -> np.ndarray:
    """Samples until every row has produced `eos_id`; returns the new tokens `[B, n]`.

    Args:
      model: The model, with its weights.
      inputs: `[B, S]`: the source if the model takes one, else an optional prompt.
      batch_size: The number of sequences; it must agree with `inputs`.
      temperature: 1 samples the model's distribution and 0 takes the most likely token. The
        random numbers come from NumPy's global generator.
      start_id: The token in front of the sequence: one integer, or one per row as `[B, 1]`.
      eos_id: The token that ends a sequence. It is part of the result.
      max_length: The largest number of new tokens.
      accelerate: Whether to compile the model.
      eval_mode: For a model in 'eval' mode: feed the whole sequence for each token, without a
        start token, padded with zeros to a power of two.
      eval_min_length: The least length to pad to in `eval_mode`, which saves compilations.
      pad_id: What follows `eos_id` in a row that ends early. By default, as in Trax, such a row
        goes on being sampled.
    """
    source, first = _prepared(model, inputs, batch_size, start_id)
    if eval_mode:
        decoder: Decoder = _uncached_decoder(model, source, eval_min_length, accelerate)
    else:
        decoder = _cached_decoder(model, source, first.shape[1] + max_length, accelerate)
    has_ended = np.zeros(batch_size, bool)
    columns = []
    for tokens in itertools.islice(_samples(decoder, first, temperature), max_length):
        columns.append(tokens if pad_id is None else np.where(has_ended, pad_id, tokens))
        has_ended |= tokens == eos_id
        if has_ended.all():
            break
    return np.array(columns, np.int32).reshape(-1, batch_size).T


@configurable
def autoregressive_sample_stream(
    model: tl.Layer,
    inputs: Any = None,
    batch_size: int = 1,
    temperature: float = 1.0,
    start_id: Any = 0,
    accelerate: bool = True,
    eval_mode: bool = False,
    eval_min_length: int = 1,
) -> Iterator[np.ndarray]:
    """Yields one token per row, `[B]`, for as long as the model has room for more positions.

    The arguments are those of `autoregressive_sample`.
    """
    source, first = _prepared(model, inputs, batch_size, start_id)
    if eval_mode:
        decoder: Decoder = _uncached_decoder(model, source, eval_min_length, accelerate)
    else:
        decoder = _cached_decoder(model, source, None, accelerate)
    return _samples(decoder, first, temperature)


@configurable
def beam_search(
    model: tl.Layer,
    inputs: Any = None,
    batch_size: int = 1,
    n_beams: int = 2,
    start_id: Any = 0,
    eos_id: int = 1,
    max_length: int = 100,
    length_penalty: float = 1.0,
    accelerate: bool = True,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The `n_beams` best sequences found, best first, as `(tokens [B, n], log-probability [B])`.

    A sequence ends with `eos_id` or at `max_length`; shorter rows are padded with zeros.
    Sequences are ranked by their log-probability over `((5 + length) / 6) ** length_penalty`
    (Wu et al., arXiv:1609.08144), so a larger penalty favours longer ones and 0 turns it off.
    The other arguments are those of `autoregressive_sample`.
    """
    check_counts(n_beams=n_beams, max_length=max_length)
    source, first = _prepared(model, inputs, batch_size, start_id)
    decoder = _cached_decoder(model, source, first.shape[1] + max_length, accelerate)
    searches = [_Search(n_beams, eos_id, max_length, length_penalty) for _ in range(batch_size)]
    logits = decoder.feed(first)[:, None]
    while True:
        log_probs = log_softmax(logits.astype(np.float64), axis=-1)
        moves = [search.extend(rows) for search, rows in zip(searches, log_probs, strict=True)]
        if all(search.is_over for search in searches):
            break
        logits = decoder.feed_beams(*np.stack(moves, axis=1))
    # A tiny vocabulary may not have n_beams different sequences.
    return [_batched(rank) for rank in zip(*(search.ended for search in searches), strict=False)]


class _Sequence(NamedTuple):
    tokens: tuple[int, ...]
    log_prob: float


class _Search:
    """The beam search of one example: the open sequences, and the best that have ended."""

    def __init__(self, n_beams: int, eos_id: int, max_length: int, length_penalty: float) -> None:
        self._n_beams = n_beams
        self._eos_id = eos_id
        self._max_length = max_length
        self._length_penalty = length_penalty
        self._open = [_Sequence((), 0.0)]
        self.ended: list[_Sequence] = []

    @property
    def is_over(self) -> bool:
        """Whether no open sequence is left that could still be among the best."""
        return not self._open

    def extend(self, log_probs: np.ndarray) -> np.ndarray:
        """Takes `[K, V]` for the open sequences; gives the next parents and tokens, `[2, K]`."""
        moves = np.zeros((2, self._n_beams), np.int32)
        if self.is_over:
            return moves
        parents, self._open = self._open, []
        totals = log_probs[: len(parents)] + [[parent.log_prob] for parent in parents]
        # Each parent can end in one way only, so twice the beams always leave enough open.
        for rank, (parent, token) in enumerate(_largest(totals, 2 * self._n_beams)):
            child = _Sequence((*parents[parent].tokens, token), totals[parent, token])
            if token == self._eos_id or len(child.tokens) == self._max_length:
                if rank < self._n_beams:
                    self.ended.append(child)
            elif len(self._open) < self._n_beams:
                moves[:, len(self._open)] = parent, token
                self._open.append(child)
        self.ended = sorted(self.ended, key=self._score, reverse=True)[: self._n_beams]
        if len(self.ended) == self._n_beams and not any(map(self._has_hope, self._open)):
            self._open = []
        return moves

    def _score(self, sequence: _Sequence, length: int | None = None) -> float:
        length = length or len(sequence.tokens)
        return sequence.log_prob / ((5 + length) / 6) ** self._length_penalty

    def _has_hope(self, sequence: _Sequence) -> bool:
        at_best = max(self._score(sequence), self._score(sequence, self._max_length))
        return at_best > self._score(self.ended[-1])


def _largest(table: np.ndarray, n: int) -> list[tuple[int, int]]:
    """The rows and columns of the `n` largest entries, largest first."""
    costs = -table.ravel()
    chosen = np.sort(np.argpartition(costs, min(n, costs.size) - 1)[:n])
    return [divmod(int(i), table.shape[1]) for i in chosen[costs[chosen].argsort(stable=True)]]


def _batched(sequences: tuple[_Sequence, ...]) -> tuple[np.ndarray, np.ndarray]:
    columns = itertools.zip_longest(*(sequence.tokens for sequence in sequences), fillvalue=0)
    log_probs = [sequence.log_prob for sequence in sequences]
    return np.array(list(columns), np.int32).T, np.array(log_probs, np.float32)


def _prepared(
    model: tl.Layer, inputs: Any, batch_size: int, start_id: Any
) -> tuple[np.ndarray | None, np.ndarray]:
    """The source, if the model takes one, and the tokens to feed first."""
    start = np.asarray(start_id, np.int32).reshape(-1, 1)
    if len(start) not in (1, batch_size):
        raise ValueError(f"start_id has {len(start)} rows, but batch_size is {batch_size}.")
    start = np.broadcast_to(start, (batch_size, 1))
    if inputs is None:
        if model.n_in > 1:
            raise ValueError("This model takes a source: pass it as inputs, [batch, length].")
        return None, start
    inputs = np.asarray(inputs)
    if inputs.ndim < 2:
        raise ValueError(f"inputs must be [batch, length]; got {inputs.shape}. Try inputs[None].")
    if len(inputs) != batch_size:
        raise ValueError(
            f"Inputs batch size ({len(inputs)}) does not match batch_size arg ({batch_size}). "
            f"Pass batch_size={len(inputs)}."
        )
    if model.n_in > 1:
        return inputs, start
    return None, np.concatenate([start, inputs.astype(np.int32)], axis=1)


def _cached_decoder(
    model: tl.Layer, source: np.ndarray | None, n_positions: int | None, accelerate: bool
) -> CachedDecoder:
    modes = _modes(model)
    if modes and "predict" not in modes:
        raise ValueError(
            f"The model is in {modes.pop()!r} mode, so it would forget each token. Build it with "
            "mode='predict', or sample from it with eval_mode=True or with text.generate."
        )
    return CachedDecoder(model, n_positions, source=source, accelerate=accelerate)


def _uncached_decoder(
    model: tl.Layer, source: np.ndarray | None, min_length: int, accelerate: bool
) -> UncachedDecoder:
    modes = _modes(model)
    if "predict" in modes:
        raise ValueError("eval_mode needs a model built with mode='eval', not 'predict'.")
    if modes and not shifts_input(model):
        raise ValueError(
            "eval_mode needs a model that shifts its input with ShiftRight. Sample from this one "
            "with text.generate, or build it in 'predict' mode."
        )
    return UncachedDecoder(model, True, min_length, source=source, accelerate=accelerate)


def _modes(model: tl.Layer) -> set[str]:
    """The modes of the layers that bring earlier tokens to a position."""
    layers = sequence_layers(model)
    return {layer.mode for layer in layers if layer.reads == "earlier" or layer.shifts_input}


def _samples(decoder: Decoder, fed: np.ndarray, temperature: float) -> Iterator[np.ndarray]:
    while True:
        tokens = tl.logsoftmax_sample(decoder.feed(fed), temperature).astype(np.int32)
        fed = tokens[:, None].copy()  # the caller may write to what is yielded
        yield tokens
