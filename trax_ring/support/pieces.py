"""Arrays too long for memory: they lie in temporary files, and are worked on a piece at a time."""

import math
import mmap
import os
import tempfile
from collections.abc import Callable, Iterator

import numpy as np
import numpy.typing as npt

LENGTH = 2**19  # rows
LARGEST_IN_MEMORY = 2**26  # bytes


def empty(shape: tuple[int, ...], dtype: npt.DTypeLike = float) -> np.ndarray:
    """An array with each column in one run of bytes, which are those of a file if they are many.

    The file has no name, and is gone with the last view of the array.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, _file_of(size) if size > LARGEST_IN_MEMORY else None, order="F")


def release(*arrays: np.ndarray) -> None:
    """Hands back the memory that the files of these arrays take up. Their values stay."""
    for array in arrays:
        owner: object = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, _Scratch) and hasattr(mmap, "MADV_DONTNEED"):
            owner.madvise(mmap.MADV_DONTNEED)


def slices(*arrays: np.ndarray) -> Iterator[slice]:
    """The rows of the first array, a piece at a time. All arrays are released after each."""
    for start in range(0, len(arrays[0]), LENGTH):
        yield slice(start, min(start + LENGTH, len(arrays[0])))
        release(*arrays)


def mapped(work: Callable[..., np.ndarray], *arrays: np.ndarray, margin: int = 0) -> np.ndarray:
    """`work(*arrays)`, for work that gives a row for each row, from those within the `margin`."""

    def piece(rows: slice) -> np.ndarray:
        start = max(rows.start - margin, 0)
        result = work(*(array[start : rows.stop + margin] for array in arrays))
        return result[rows.start - start : rows.stop - start]

    return joined(piece, *arrays)


def joined(piece: Callable[[slice], np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """The results of `piece` for the `slices` of these arrays. Each may have fewer rows."""
    length = len(arrays[0])
    if length <= LENGTH:
        result = np.asfortranarray(piece(slice(0, length)))
        release(*arrays)
        return result
    whole, end = np.empty(0), 0
    for rows in slices(*arrays):
        result = piece(rows)
        if not rows.start:
            whole = empty((length, *result.shape[1:]), result.dtype)
        whole[end : end + len(result)] = result
        end += len(result)
        release(whole)
    return whole[:end]


def taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, for positions or for flags."""
    if rows.dtype == bool:
        return joined(lambda part: array[part].T.compress(rows[part], axis=-1).T, rows, array)
    return joined(lambda part: array[rows[part]], rows, array)


def thinned(array: np.ndarray, step: int) -> np.ndarray:
    """`array[::step]`, in memory."""
    parts = [array[rows][-rows.start % step :: step].copy() for rows in slices(array)]
    return np.concatenate(parts)


def steps(values: np.ndarray) -> np.ndarray:
    """`np.diff(values)`."""
    return mapped(np.subtract, values[1:], values[:-1])


def summed(first: float, steps: np.ndarray) -> np.ndarray:
    """The values that begin with `first` and have these steps."""
    values = empty((len(steps) + 1,))
    values[0] = first
    for rows in slices(steps, values):
        values[1:][rows] = values[rows.start] + np.cumsum(steps[rows])
    return values


def extremes(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value that is not NaN."""
    ends = [(np.fmin.reduce(values[rows]), np.fmax.reduce(values[rows])) for rows in slices(values)]
    return np.fmin.reduce(ends)[0], np.fmax.reduce(ends)[1]


class _Scratch(mmap.mmap):
    """A map of our own, which is safe to release. A private map would lose what was written."""


def _file_of(size: int) -> _Scratch | None:
    """None if the disk has no room, so that memory must do."""
    try:
        with tempfile.TemporaryFile() as file:
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):  # or a disk that fills up would end the process
                os.posix_fallocate(file.fileno(), 0, size)
            return _Scratch(file.fileno(), size)
    except OSError:
        return None
