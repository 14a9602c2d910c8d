"""Layers that give each example another shape or resolution."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.core.dtypes import float_type, widened
from trax_ring.core.factories import factory
from trax_ring.core.functions import Fn
from trax_ring.core.layer import Layer
from trax_ring.layers._arguments import is_size
from trax_ring.layers._windows import Sizes, per_axis
from trax_ring.support.checks import check_choice
from trax_ring.support.types import Array

__all__ = ["Reshape", "Upsample"]


@factory
def Reshape(shape: Sizes) -> Layer:
    """`[B, ...] -> [B, *shape]`: the values of each example in a new shape. One size may be -1."""
    sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if sizes.count(-1) > 1 or not all(is_size(size) or size == -1 for size in sizes):
        raise ValueError(
            "Reshape takes the shape of one example, with at most one -1, as in "
            f"Reshape((7, 7, -1)); got {shape}."
        )
    n_known = math.prod(size for size in sizes if size != -1)

    def reshape(x: Array) -> jax.Array:
        n_values = math.prod(x.shape[1:])
        new_shape = [n_values // n_known if size == -1 else size for size in sizes]
        if math.prod(new_shape) != n_values:
            raise ValueError(
                f"An example of shape {x.shape[1:]} cannot take the shape {sizes}. Reshape keeps "
                "the batch axis, so leave that out."
            )
        return jax.lax.reshape(x, (x.shape[0], *new_shape))

    return Fn("Reshape", reshape)


@factory
def Upsample(scale: Sizes = 2, method: str = "nearest") -> Layer:
    """`[B, ..., C] -> [B, ..., C]`: makes each spatial axis a whole number of times as long.

    `scale` is one factor for all axes between batch and channels, or one for each. The `method`
    'nearest' repeats values. 'linear' interpolates between the centres of the cells, as PyTorch's
    linear, bilinear and trilinear modes do with `align_corners=False`.
    """
    check_choice("method", method, ("nearest", "linear"))
    per_axis("scale", scale, np.size(scale))

    def upsample(x: Array) -> Array:
        if x.ndim < 3:
            raise ValueError(
                f"Upsample needs an input [batch, ..., channels] with a spatial axis; got shape "
                f"{x.shape}."
            )
        stretch, y = (_repeated, x) if method == "nearest" else (_interpolated, widened(x))
        for axis, factor in enumerate(per_axis("scale", scale, x.ndim - 2), 1):
            y = jax.lax.collapse(stretch(y, axis, factor), axis, axis + 2)
        return y if method == "nearest" else y.astype(float_type(x))

    return Fn("Upsample", upsample)


def _repeated(x: Array, axis: int, factor: int) -> jax.Array:
    """`factor` copies of each cell, along a new axis after `axis`."""
    shape = *x.shape[: axis + 1], factor, *x.shape[axis + 1 :]
    return jnp.broadcast_to(jnp.expand_dims(x, axis + 1), shape)


def _interpolated(x: Array, axis: int, factor: int) -> jax.Array:
    """The values at `factor` places within each cell, along a new axis after `axis`."""

    def part(start: int | None, stop: int | None) -> Array:
        return x[(slice(None),) * axis + (slice(start, stop),)]

    before = jnp.concatenate([part(None, 1), part(None, -1)], axis)
    after = jnp.concatenate([part(1, None), part(-1, None)], axis)
    offsets = ((np.arange(factor) + 0.5) / factor - 0.5).tolist()
    values = [(1 - abs(t)) * x + abs(t) * (before if t < 0 else after) for t in offsets]
    return jnp.stack(values, axis + 1)
