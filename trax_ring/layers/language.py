"""Parts of today's language models, beside attention: feed-forward blocks and the tied output."""

from collections.abc import Callable

import jax.numpy as jnp

from trax_ring.core import running
from trax_ring.core.factories import factory
from trax_ring.core.layer import Layer
from trax_ring.core.parts import Named
from trax_ring.core.products import matmul_with_rows, product
from trax_ring.layers.activation_fns import Gelu, Swish
from trax_ring.layers.combinators import Branch, Multiply, Serial
from trax_ring.layers.core import Dense
from trax_ring.shapes import ShapeDtype
from trax_ring.support.config import configurable
from trax_ring.support.types import Array

__all__ = ["DenseFeedForward", "GatedFeedForward", "Unembedding"]


@factory
def DenseFeedForward(
    d_model: int,
    d_ff: int,
    activation: Callable[[], Layer] = Gelu,
    name: str = "DenseFeedForward",
) -> Layer:
    """`[..., D] -> [..., d_model]`: `down(activation(up(x)))`, through `d_ff` units."""
    return Serial(Named("up", Dense(d_ff)), activation(), Named("down", Dense(d_model)), name=name)


@factory
def GatedFeedForward(
    d_model: int,
    d_ff: int,
    activation: Callable[[], Layer] = Swish,
    use_bias: bool = False,
    name: str = "GatedFeedForward",
) -> Layer:
    """`[..., D] -> [..., d_model]`: `down(activation(gate(x)) * up(x))`, through `d_ff` units.

    With the default activation it is SwiGLU (Shazeer, arXiv:2002.05202).
    """

    def dense(name: str, n_units: int) -> Layer:
        return Named(name, Dense(n_units, use_bias=use_bias))

    return Serial(
        Branch(Serial(dense("gate", d_ff), activation()), dense("up", d_ff)),
        Multiply(),
        dense("down", d_model),
        name=name,
    )


@configurable
class Unembedding(Layer):
    """`[..., D] -> [..., vocab_size]`: the product with each row of an `Embedding`'s table.

    Given the embedding that a model starts with, it ties input and output: they share one table.
    """

    def __init__(self, embedding: Layer) -> None:
        super().__init__(sublayers_to_print=[])
        self._sublayers = [embedding]

    @running.passes_keys
    def forward(self, inputs: Array) -> Array:
        return product(jnp.asarray(inputs), self.sublayers[0].weights, matmul_with_rows)

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        self.sublayers[0].init(ShapeDtype(input_signature.shape[:-1], jnp.int32), use_cache=True)
