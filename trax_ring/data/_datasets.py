"""Small ready-made `Inputs` that need no download."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gin
import numpy as np

from trax_ring.data._batching import pad_to_max_dims
from trax_ring.data._inputs import Inputs, StreamFn
from trax_ring.data._streams import Endless, Stream, private_generator
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable

_N_HELD_OUT_DIGITS = 360


@configurable
def digits_inputs(batch_size: int = 120, seed: int = 0) -> Inputs:
    """scikit-learn's 8×8 handwritten digits: 1437 to train on and 360 held out.

    Batches are images `[B, 8, 8, 1]` in [0, 1], labels `[B]` and weights `[B]`. Training is
    endless, in an order that `seed` sets, and gives every digit once before any comes again. An
    evaluation stream is one pass. The split is always the same.
    """
    from sklearn.datasets import load_digits

    check_counts(batch_size=batch_size)
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    labels = digits.target.astype(np.int32)
    split = np.random.RandomState(0).permutation(len(labels))
    held_out, training = np.split(split, [_N_HELD_OUT_DIGITS])

    def batch(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        return images[rows], labels[rows], np.ones(len(rows), np.float32)

    def shuffled() -> Stream:
        rng = np.random.default_rng(seed)
        order = itertools.chain.from_iterable(map(rng.permutation, itertools.repeat(training)))
        while True:
            yield batch(np.fromiter(order, int, batch_size))

    def one_pass(rows: np.ndarray) -> StreamFn:
        return lambda _: map(batch, np.split(rows, range(batch_size, len(rows), batch_size)))

    return Inputs(lambda _: Endless(shuffled()), one_pass(held_out), one_pass(training))


@configurable
def random_inputs(
    input_shape: Sequence[int] = gin.REQUIRED,
    input_dtype: Any = np.int32,
    input_range: tuple[float, float] = (0, 255),
    output_shape: Sequence[int] = gin.REQUIRED,
    output_dtype: Any = np.int32,
    output_range: tuple[float, float] = (0, 9),
) -> Inputs:
    """Pairs of uniform noise, for trying a model out. The shapes include the batch axis."""

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        return (
            rng.uniform(*input_range, input_shape).astype(input_dtype),
            rng.uniform(*output_range, output_shape).astype(output_dtype),
        )

    return Inputs(_endless(draw), _endless(draw))


@configurable
def sequence_copy_inputs(
    vocab_size: int = gin.REQUIRED,
    batch_size: int = gin.REQUIRED,
    train_length: int = gin.REQUIRED,
    eval_min_length: int = gin.REQUIRED,
    eval_max_length: int = gin.REQUIRED,
    reverse: bool = False,
    pad_to_multiple: int = 32,
) -> Inputs:
    """The copy task for language models: `(text, text, weights)` with the text `0 w 0 w`.

    Args:
      vocab_size: The tokens of `w` are 1 to `vocab_size - 1`.
      batch_size: The rows of a batch, all of one length.
      train_length: For training, `w` has 1 to `train_length - 1` tokens.
      eval_min_length: For evaluation it has at least this many,
      eval_max_length: And fewer than this many.
      reverse: Whether the second `w`, the only part with weight 1, is written backwards.
      pad_to_multiple: Rows are zero-padded to a multiple of this length.
    """

    def stream(shortest: int, limit: int) -> StreamFn:
        def draw(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
            length = rng.integers(shortest, max(limit, shortest + 1))
            word = rng.integers(1, vocab_size, (batch_size, length))
            zero = np.zeros((batch_size, 1), word.dtype)
            text = np.hstack([zero, word, zero, word[:, ::-1] if reverse else word])
            weights = np.zeros(text.shape, np.float32)
            weights[:, -length:] = 1
            return _padded((text, text, weights), pad_to_multiple)

        return _endless(draw)

    return Inputs(stream(1, train_length), stream(eval_min_length, eval_max_length))


@configurable
def simple_sequence_copy_inputs(
    vocab_size: int = gin.REQUIRED,
    batch_size: int = gin.REQUIRED,
    train_length: int = gin.REQUIRED,
    eval_min_length: int = gin.REQUIRED,
    eval_max_length: int = gin.REQUIRED,
    pad_to_multiple: int = 32,
) -> Inputs:
    """The copy task for encoder-decoders: `(w, w, weights)`.

    The arguments are those of `sequence_copy_inputs`, but here the longest lengths are included.
    """

    def stream(shortest: int, longest: int) -> StreamFn:
        def draw(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
            word = rng.integers(1, vocab_size, (batch_size, rng.integers(shortest, longest + 1)))
            return _padded((word, word, np.ones(word.shape, np.float32)), pad_to_multiple)

        return _endless(draw)

    return Inputs(stream(1, train_length), stream(eval_min_length, eval_max_length))


@configurable
def addition_inputs(
    vocab_size: int = gin.REQUIRED,
    batch_size: int = gin.REQUIRED,
    train_length: int = gin.REQUIRED,
    eval_min_length: int = gin.REQUIRED,
    eval_max_length: int = gin.REQUIRED,
    pad_to_multiple: int = 32,
    encdec: bool = False,
) -> Inputs:
    """Sums in base `vocab_size - 3`, written with the least significant digit first.

    Digit `d` is token `d + 1`, `+` is `vocab_size - 2` and the separator `S` is `vocab_size - 1`.
    Batches are `(text, text, weights)` with the text `S x+y S sum`, or with `encdec`
    `(x+y, sum, weights)`. The lengths are those of `x+y`, limits included.
    """
    base = vocab_size - 3
    if base < 2 or min(train_length, eval_min_length, eval_max_length) < 3:
        raise ValueError("A sum needs a vocab_size of at least 5 and lengths of at least 3.")

    def tokens(number: int) -> list[int]:
        rest, digit = divmod(number, base)
        return [digit + 1, *(tokens(rest) if rest else [])]

    def example(rng: np.random.Generator, length: int) -> tuple[np.ndarray, ...]:
        def number(n_digits: int) -> int:
            digits = [*rng.integers(base, size=n_digits - 1), rng.integers(n_digits > 1, base)]
            return sum(int(digit) * base**place for place, digit in enumerate(digits))

        n_first = int(rng.integers(1, length - 1))
        x, y = number(n_first), number(length - 1 - n_first)
        question, answer = [*tokens(x), base + 1, *tokens(y)], tokens(x + y)
        if encdec:
            return np.array(question), np.array(answer), np.ones(len(answer), np.float32)
        text = np.array([base + 2, *question, base + 2, *answer])
        return text, text, (np.arange(len(text)) >= length + 2).astype(np.float32)

    def stream(shortest: int, longest: int) -> StreamFn:
        def draw(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
            rows = [example(rng, n) for n in rng.integers(shortest, longest + 1, batch_size)]
            return _padded(zip(*rows, strict=True), pad_to_multiple)

        return _endless(draw)

    return Inputs(stream(3, train_length), stream(eval_min_length, eval_max_length))


@configurable
def sine_inputs(
    batch_size: int = gin.REQUIRED,
    length: int = gin.REQUIRED,
    max_phase: float = 2 * np.pi,
    min_period: float = 0.1,
    max_period: float = 10.0,
) -> Inputs:
    """Waves `sin(t/period + phase)` `[B, length]`, as `(wave, zero actions, wave, weights)`."""

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        phase = rng.uniform(0, max_phase, (batch_size, 1))
        period = np.exp(rng.uniform(np.log(min_period), np.log(max_period), (batch_size, 1)))
        wave = np.sin(np.arange(length) / period + phase).astype(np.float32)
        return wave, np.zeros(wave.shape, np.int32), wave, np.ones_like(wave)

    return Inputs(_endless(draw), _endless(draw))


def _padded(fields: Iterable[Any], multiple: int) -> tuple[np.ndarray, ...]:
    return tuple(pad_to_max_dims(rows, [multiple]) for rows in fields)


def _endless(draw: Callable[[np.random.Generator], Any]) -> StreamFn:
    return lambda _: Endless(map(draw, itertools.repeat(private_generator())))
