"""Pooling over windows of `[B, ..., C]`, with one spatial axis for each entry of `pool_size`.

As in Trax, the strides default to one, so windows overlap. Padding is 'VALID' or 'SAME'.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.core.dtypes import float_type, summable, wide_type, widened
from trax_ring.core.factories import factory
from trax_ring.core.functions import Fn
from trax_ring.core.layer import Layer

__all__ = ["AvgPool", "MaxPool", "SumPool"]


@factory
def MaxPool(
    pool_size: Sequence[int] = (2, 2), strides: Sequence[int] | None = None, padding: str = "VALID"
) -> Layer:
    """The largest value in each window. The strides default to one."""

    def pool(x: Any) -> jax.Array:
        dtype = jnp.result_type(x)
        lowest = jnp.iinfo(dtype).min if jnp.issubdtype(dtype, jnp.integer) else -jnp.inf
        return _reduced(x, np.array(lowest, dtype), jax.lax.max, pool_size, strides, padding)

    return Fn(_name("MaxPool", pool_size), pool)


@factory
def SumPool(
    pool_size: Sequence[int] = (2, 2), strides: Sequence[int] | None = None, padding: str = "VALID"
) -> Layer:
    """The sum of each window, in at least 32 bits."""

    def pool(x: Any) -> jax.Array:
        return _reduced(summable(x), 0, jax.lax.add, pool_size, strides, padding)

    return Fn(_name("SumPool", pool_size), pool)


@factory
def AvgPool(
    pool_size: Sequence[int] = (2, 2), strides: Sequence[int] | None = None, padding: str = "VALID"
) -> Layer:
    """The mean of each window, without the cells that are padding."""

    def pool(x: Any) -> jax.Array:
        cells = jnp.ones((1, *x.shape[1:-1], 1), wide_type(x))
        sums, counts = (
            _reduced(y, 0, jax.lax.add, pool_size, strides, padding) for y in (widened(x), cells)
        )
        return (sums / counts).astype(float_type(x))

    return Fn(_name("AvgPool", pool_size), pool)


def _name(kind: str, pool_size: Sequence[int]) -> str:
    if not isinstance(pool_size, Sequence | np.ndarray):
        sizes = pool_size, pool_size
        raise ValueError(
            f"Write {kind}({sizes}, strides={sizes}): it takes a size for each spatial axis, and "
            "its strides are one unless they are given."
        )
    return f"{kind}{pool_size}".replace(" ", "")


def _reduced(
    x: Any,
    neutral: float | np.ndarray,
    combine: Callable[[Any, Any], Any],
    pool_size: Sequence[int],
    strides: Sequence[int] | None,
    padding: str,
) -> jax.Array:
    if x.ndim != len(pool_size) + 2:
        raise ValueError(
            f"pool_size {pool_size} needs an input with {len(pool_size) + 2} axes: batch, one for "
            f"each size, and channels. Got shape {x.shape}."
        )
    steps = strides or (1,) * len(pool_size)
    return jax.lax.reduce_window(x, neutral, combine, (1, *pool_size, 1), (1, *steps, 1), padding)
