"""Small models that do well on tables and images without tuning. `fit` picks from them."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp

from trax_ring import layers as tl
from trax_ring.core.factories import factory
from trax_ring.support.types import Array

__all__ = ["SmallResNet", "TableMLP"]


@factory
def TableMLP(
    n_outputs: int,
    category_sizes: Sequence[int] = (),
    layer_widths: Sequence[int] = (256, 256),
    d_embedding: int = 16,
    dropout: float = 0.1,
    mode: str = "train",
) -> tl.Layer:
    """`[B, features] -> [B, n_outputs]`: a linear model plus an MLP, for `data.from_table`.

    Both start at zero, so that a few rows give a nearly linear model, and many a flexible one.

    Args:
      category_sizes: The widths of the one-hot blocks that end a row. The MLP sees an embedding
        in place of each block that is wider than `d_embedding`.
      layer_widths: The number of units in each hidden layer.
    """
    zeros = tl.RandomNormalInitializer(0.0)
    hidden = [[tl.Dense(n), tl.Relu(), tl.Dropout(dropout, mode=mode)] for n in layer_widths]
    return tl.Serial(
        tl.Branch(
            tl.Named("linear", tl.Dense(n_outputs, zeros, zeros)),
            tl.Serial(
                _embeddings(category_sizes, d_embedding),
                hidden,
                tl.Dense(n_outputs, zeros, zeros),
                name="mlp",
            ),
        ),
        tl.Add(),
    )


@factory
def SmallResNet(
    n_outputs: int, widths: Sequence[int] = (16, 32, 64), mode: str = "train"
) -> tl.Layer:
    """`[B, H, W, C] -> [B, n_outputs]`: a residual network, with the parts `trunk` and `head`.

    Each of `widths` is the number of channels of a stage that halves the image's sides.
    """

    def convolution(width: int, stride: int = 1) -> list[tl.Layer]:
        layer = tl.Conv(width, (3, 3), (stride, stride), "SAME")
        return [layer, tl.BatchNorm(mode=mode), tl.Relu()]

    stages = [[*convolution(width, 2), tl.Residual(convolution(width))] for width in widths]
    return tl.Serial(
        tl.Serial(stages, tl.Mean(axis=(1, 2)), name="trunk"),
        tl.Named("head", tl.Dense(n_outputs)),
    )


def _embeddings(sizes: Sequence[int], d_embedding: int) -> list[tl.Layer]:
    if all(size <= d_embedding for size in sizes):
        return []

    def blocks(row: Array) -> tuple[Array, ...]:
        cuts = itertools.accumulate(sizes[:-1], initial=row.shape[-1] - sum(sizes))
        return tuple(jnp.split(row, list(cuts), axis=-1))

    small = tl.RandomNormalInitializer(0.1)
    parts = [
        tl.Dense(d_embedding, small, use_bias=False) if size > d_embedding else tl.Serial()
        for size in (0, *sizes)
    ]
    return [
        tl.Fn("Blocks", blocks, n_out=len(parts)),
        tl.Parallel(*parts),
        tl.Concatenate(len(parts)),
    ]
