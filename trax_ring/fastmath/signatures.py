"""Shapes and types of arrays without their values, and running functions on them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

from trax_ring.fastmath._trees import nested_map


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


Signature: TypeAlias = Any
"""A `ShapeDtype`, or a tree of them in place of a tree's arrays."""


def signature(obj: Any) -> Any:
    """Replaces each array in `obj` by its `ShapeDtype`, keeping the containers."""

    def describe(item: Any) -> ShapeDtype:
        if not hasattr(item, "shape"):
            item = np.asarray(item)
        return ShapeDtype(tuple(item.shape), item.dtype)

    # JAX knows further containers, such as the modules of Equinox and Flax.
    return nested_map(lambda item: jax.tree.map(describe, item), obj)


def abstract_eval(f: Callable[..., Any]) -> Callable[..., Any]:
    """Turns `f` into a function from signatures to signatures, which computes nothing."""

    def infer(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _for_jax((args, kwargs))
        # A new function each time, as JAX remembers the shapes of one that it has seen.
        return signature(jax.eval_shape(lambda *a, **k: f(*a, **k), *args, **kwargs))

    return infer


def _for_jax(tree: Any) -> Any:
    """The signature of `tree` in the form that `jax.eval_shape` takes."""
    return jax.tree.map(
        lambda item: jax.ShapeDtypeStruct(item.shape, jax.dtypes.canonicalize_dtype(item.dtype)),
        signature(tree),
    )
