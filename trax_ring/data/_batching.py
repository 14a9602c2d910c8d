"""Stages that gather examples into padded batches."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from trax_ring._checks import check_counts
from trax_ring._config import configurable
from trax_ring.data._examples import length
from trax_ring.data._streams import Stage, Stream


@configurable
def Batch(batch_size: int) -> Stage:
    """Gathers examples into batches; see `batch`."""
    return lambda generator: batch(generator, batch_size)


def batch(generator: Iterable[Any], batch_size: int) -> Stream:
    """Stacks `batch_size` examples at a time, zero-padding each field to its largest shape.

    As in Trax, a last batch that is short is dropped.
    """
    check_counts(batch_size=batch_size)
    return map(_stack, zip(*[iter(generator)] * batch_size, strict=False))


@configurable
def UnBatch() -> Stage:
    """Splits batches back into examples."""
    return lambda generator: itertools.chain.from_iterable(
        zip(*fields, strict=True) for fields in generator
    )


@configurable
def BucketByLength(
    boundaries: Sequence[int],
    batch_sizes: Sequence[int],
    length_keys: Sequence[int] | None = None,
    length_axis: int = 0,
    strict_pad_on_len: bool = False,
) -> Stage:
    """Batches examples of like length together, so that there is little padding and few shapes.

    Args:
      boundaries: Rising lengths. An example goes to the first bucket whose boundary holds it.
      batch_sizes: One per boundary, and one more for examples longer than all of them.
      length_keys: The fields whose largest size is an example's length; by default the first two.
      length_axis: The axis that is measured.
      strict_pad_on_len: Whether to pad to a multiple of the boundary; see `pad_to_max_dims`.
    """
    return lambda generator: bucket_by_length(
        generator,
        lambda example: length(example, length_keys, length_axis),
        boundaries,
        batch_sizes,
        strict_pad_on_len,
    )


def bucket_by_length(
    generator: Iterable[Any],
    length_fn: Callable[[Any], int],
    boundaries: Sequence[int],
    batch_sizes: Sequence[int],
    strict_pad_on_len: bool = False,
) -> Stream:
    """`BucketByLength` with your own `length_fn(example)`. Unfinished buckets are dropped."""
    if list(boundaries) != sorted(boundaries):
        raise ValueError(f"boundaries must rise, but are {boundaries}.")
    if min(batch_sizes) < 1:
        raise ValueError(f"batch_sizes must be at least 1, but are {batch_sizes}.")
    limits = [*boundaries, None]
    buckets: list[list[Any]] = [[] for _ in limits]
    for example in generator:
        index = bisect.bisect_left(boundaries, length_fn(example))
        if index >= len(batch_sizes):
            raise ValueError(
                f"There is no batch size for an example of length {length_fn(example)}. Give "
                f"{len(limits)} batch_sizes: one per boundary, and one for longer examples."
            )
        buckets[index].append(example)
        if len(buckets[index]) == batch_sizes[index]:
            yield _stack(buckets[index], limits[index], strict_pad_on_len)
            buckets[index] = []


def pad_to_max_dims(
    tensors: Sequence[Any],
    boundary: int | Sequence[int | None] | None = None,
    strict_pad_on_len: bool = False,
) -> np.ndarray:
    """Zero-pads arrays of one rank to a common shape and stacks them.

    Args:
      tensors: The arrays.
      boundary: With None, each axis is padded to its longest. With a number, every axis is padded
        to at least that, or only to a power of two if its longest is under half of it. With one
        entry per axis, each axis is padded to a multiple of its entry, or for None to its longest.
      strict_pad_on_len: Whether a single number means a multiple of it, on every axis.
    """
    arrays = [np.asarray(tensor) for tensor in tensors]
    found = {array.shape for array in arrays}
    if len({len(shape) for shape in found}) != 1:
        raise ValueError(f"Cannot batch arrays with different numbers of axes: {sorted(found)}.")
    longest = [max(sizes) for sizes in zip(*found, strict=True)]
    if isinstance(boundary, Sequence):
        if len(boundary) != len(longest):
            raise ValueError(f"boundary={boundary} must have one entry for each axis of {longest}.")
        shape = list(map(_next_multiple, longest, boundary))
    elif boundary is None or strict_pad_on_len:
        shape = [_next_multiple(size, boundary) for size in longest]
    else:
        shape = [_bucket_size(size, boundary) for size in longest]

    if found == {tuple(shape)}:
        return np.stack(arrays)
    padded = np.zeros((len(arrays), *shape), np.result_type(*{array.dtype for array in arrays}))
    for row, array in zip(padded, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return padded


def _stack(
    examples: Sequence[Any], boundary: int | None = None, strict: bool = False
) -> tuple[np.ndarray, ...]:
    if len(counts := {len(example) for example in examples}) > 1:
        raise ValueError(
            f"Examples must be tuples with equally many fields, but have {sorted(counts)}. "
            "Write a lone array as `(array,)`."
        )
    return tuple(pad_to_max_dims(field, boundary, strict) for field in zip(*examples, strict=True))


def _next_multiple(size: int, factor: int | None) -> int:
    return size + -size % factor if factor else size


def _bucket_size(size: int, boundary: int) -> int:
    return 1 << max(size - 1, 0).bit_length() if 2 * size < boundary else max(size, boundary)
