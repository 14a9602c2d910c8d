"""The types to compute in, so that narrow inputs neither overflow nor wrap around."""

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.shapes import ShapeDtype
from trax_ring.support.types import Array, Tree


def float_type(x: Array | ShapeDtype) -> np.dtype:
    """The array's type as JAX would hold it, or the default float for integers."""
    return jnp.result_type(jax.dtypes.canonicalize_dtype(getattr(x, "dtype", type(x))), float)


def wide_type(x: Array | ShapeDtype) -> np.dtype:
    """`float_type`, but at least float32."""
    return jnp.promote_types(float_type(x), jnp.float32)


def widened(tree: Tree) -> Tree:
    """Each array in at least float32. In bfloat16 an average with decay 0.999 would never move."""
    return jax.tree.map(lambda x: jnp.asarray(x, wide_type(x)), tree)


def is_inexact(x: Array) -> bool:
    """Whether `x` is of a type that has a gradient, as whole numbers, masks and keys do not."""
    return jnp.issubdtype(getattr(x, "dtype", type(x)), jnp.inexact)


def check_32_bits(array: np.ndarray, dtype: type | None = None) -> None:
    """Refuses whole numbers that `dtype`, by default the type that JAX gives them, would change."""
    if array.dtype.kind in "iu" and array.dtype.itemsize > 4 and array.size:
        limits = np.iinfo(dtype or jax.dtypes.canonicalize_dtype(array.dtype))
        if array.min() < limits.min or array.max() > limits.max:
            raise ValueError(
                "This data has whole numbers past 32 bits. Renumber or scale them, or give floats."
            )


def with_headroom(x: Array) -> Array:
    """Narrow or unsigned integers in a type that holds their differences and products."""
    dtype = getattr(x, "dtype", None)
    if dtype is None or dtype.kind not in "biu" or (dtype.kind == "i" and dtype.itemsize >= 4):
        return x
    return jnp.asarray(x, float if dtype.kind == "u" and dtype.itemsize > 1 else jnp.int32)


def summable(x: Array) -> Array:
    """`x` in a type for long sums. Integers stay integers, unless they are wide and unsigned."""
    return widened(x) if jnp.issubdtype(jnp.result_type(x), jnp.floating) else with_headroom(x)
