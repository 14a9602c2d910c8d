"""Shapes and types of arrays, without their values."""

from typing import Any

import jax
import numpy as np

from trax_ring.fastmath import nested_map

__all__ = [
    "ShapeDtype",
    "assert_same_shape",
    "assert_shape_equals",
    "signature",
    "splice_signatures",
]


class ShapeDtype:
    """The shape and element type of an array."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: tuple[int, ...] | list[int], dtype: Any = np.float32) -> None:
        if not isinstance(shape, tuple | list):
            raise TypeError(f"shape must be a tuple or a list, such as (2, 3); got {shape!r}")
        self.shape = tuple(shape)
        self.dtype = dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtype) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __len__(self) -> int:
        """One: a signature counts as one item on the stack."""
        return 1

    def __repr__(self) -> str:
        return f"ShapeDtype{{shape:{self.shape}, dtype:{self.dtype}}}"

    def as_tuple(self) -> tuple[tuple[int, ...], Any]:
        """Returns `(shape, dtype)`."""
        return self.shape, self.dtype

    def replace(self, **changes: Any) -> "ShapeDtype":
        """Returns a copy with another `shape` or `dtype`."""
        return ShapeDtype(**{"shape": self.shape, "dtype": self.dtype, **changes})

    def _key(self) -> tuple[tuple[int, ...], np.dtype]:
        return self.shape, np.dtype(self.dtype)


def signature(obj: Any) -> Any:
    """Replaces each array in `obj` by its `ShapeDtype`, keeping the containers."""

    def describe(item: Any) -> ShapeDtype:
        if not hasattr(item, "shape"):
            item = np.asarray(item)
        return ShapeDtype(tuple(item.shape), item.dtype)

    return nested_map(describe, obj)


def splice_signatures(*signatures: Any) -> Any:
    """Joins signatures and sequences of them into one tuple; a lone result is unwrapped."""
    joined: list[Any] = []
    for part in signatures:
        joined.extend(part if isinstance(part, list | tuple) else [part])
    return joined[0] if len(joined) == 1 else tuple(joined)


def assert_shape_equals(array: Any, shape: tuple[int, ...]) -> None:
    """Raises AssertionError unless `array` has this shape."""
    if tuple(array.shape) != tuple(shape):
        raise AssertionError(f"Invalid shape {array.shape}; expected {shape}.")


def assert_same_shape(array1: Any, array2: Any) -> None:
    """Raises AssertionError unless both arrays have one shape."""
    assert_shape_equals(array1, array2.shape)


def _for_jax(tree: Any) -> Any:
    """The signature of `tree` in the form that `jax.eval_shape` takes."""
    return nested_map(
        lambda item: jax.ShapeDtypeStruct(item.shape, jax.dtypes.canonicalize_dtype(item.dtype)),
        signature(tree),
    )
