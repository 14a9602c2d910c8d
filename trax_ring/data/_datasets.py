"""Small ready-made `Inputs` that need no download."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import gin
import numpy as np

from trax_ring._config import configurable
from trax_ring.data._batching import pad_to_max_dims
from trax_ring.data._inputs import Inputs, StreamFn
from trax_ring.data._streams import Stream, private_generator

_N_HELD_BACK_DIGITS = 360


@configurable
def digits_inputs(batch_size: int = 120, seed: int = 0) -> Inputs:
    """scikit-learn's 8×8 handwritten digits: 1437 to train on and 360 held back.

    Batches are images `[B, 8, 8, 1]` in [0, 1], labels `[B]` and weights `[B]`. Both streams are
    endless, and give every digit once before any comes again. `seed` sets their order; the split
    is always the same.
    """
    from sklearn.datasets import load_digits

    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    labels = digits.target.astype(np.int32)
    split = np.random.RandomState(0).permutation(len(labels))

    def batches(rows: np.ndarray) -> Stream:
        rng = np.random.default_rng(seed)
        order = itertools.chain.from_iterable(map(rng.permutation, itertools.repeat(rows)))
        while True:
            chosen = np.fromiter(order, int, batch_size)
            yield images[chosen], labels[chosen], np.ones(batch_size, np.float32)

    return Inputs(
        lambda _: batches(split[_N_HELD_BACK_DIGITS:]),
        lambda _: batches(split[:_N_HELD_BACK_DIGITS]),
    )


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

    return Inputs(_endless(draw))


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
      eval_max_length: and fewer than this many.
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
            return tuple(pad_to_max_dims(x, [pad_to_multiple]) for x in (text, text, weights))

        return _endless(draw)

    return Inputs(stream(1, train_length), stream(eval_min_length, eval_max_length))


def _endless(draw: Callable[[np.random.Generator], Any]) -> StreamFn:
    return lambda _: map(draw, itertools.repeat(private_generator()))
