"""What the layers with a kernel and a bias have in common."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring import fastmath
from trax_ring.core.layer import Layer
from trax_ring.layers._arguments import check_initializers
from trax_ring.layers.initializers import Initializer


class Affine(Layer):
    """A linear map and a bias. The weights are `(kernel, bias)`, or the bare kernel."""

    _weight_names = ("kernel", "bias")

    def __init__(
        self,
        kernel_initializer: Initializer,
        bias_initializer: Initializer,
        use_bias: bool,
        use_bfloat16: bool = False,
        name: str | None = None,
    ) -> None:
        check_initializers(kernel_initializer=kernel_initializer)
        if use_bias:
            check_initializers(bias_initializer=bias_initializer)
        super().__init__(name=name)
        self._kernel_initializer = kernel_initializer
        self._bias_initializer = bias_initializer
        self._use_bias = use_bias
        self._use_bfloat16 = use_bfloat16

    def forward(self, inputs: Any) -> Any:
        weights = self.weights
        if not self._use_bias:
            return self._apply_kernel(inputs, weights)
        if not isinstance(weights, tuple | list) or len(weights) != 2:
            raise ValueError("Weights should be a (w, b) tuple or list, as use_bias is on.")
        return self._apply_kernel(inputs, weights[0]) + weights[1]

    def init_weights_and_state(self, input_signature: Any) -> None:
        kernel_shape, bias_shape = self._shapes(input_signature.shape)
        kernel_key, bias_key = fastmath.random.split(self.rng, 2)
        kernel = stored_as(self._kernel_initializer(kernel_shape, kernel_key), self._use_bfloat16)
        if self._use_bias:
            bias = stored_as(self._bias_initializer(bias_shape, bias_key), self._use_bfloat16)
            self.weights = kernel, bias
        else:
            self.weights = kernel

    def _shapes(self, input_shape: tuple[int, ...]) -> tuple[Sequence[int], Sequence[int]]:
        """The shapes of the kernel and of the bias."""
        raise NotImplementedError

    def _apply_kernel(self, x: Any, kernel: Any) -> jax.Array:
        raise NotImplementedError


def check_fit(x: Any, needed: Sequence[int | None]) -> None:
    """Refuses an input whose last axes are not those of the weights, lest they be broadcast."""
    last = x.shape[max(0, x.ndim - len(needed)) :]
    if len(last) < len(needed) or any(
        n not in (None, m) for n, m in zip(needed, last, strict=True)
    ):
        sizes = ", ".join("any" if n is None else str(n) for n in needed)
        raise ValueError(f"The weights are for inputs [..., {sizes}], not of shape {x.shape}.")


def stored_as(array: Any, use_bfloat16: bool) -> jax.Array:
    """New weights in the type that the layer keeps them in."""
    return jnp.asarray(array, jnp.bfloat16 if use_bfloat16 else None)
