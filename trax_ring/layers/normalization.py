"""Layers that bring activations to a standard scale."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring._config import configurable
from trax_ring.layers.base import Layer

__all__ = ["BatchNorm", "FilterResponseNorm", "LayerNorm"]


@configurable
class BatchNorm(Layer):
    """Standardizes over `axis`, then applies a learnt scale and shift for each other position.

    In 'train' mode it uses the statistics of the batch on each device and updates running
    averages of them; in other modes it uses those averages. The default axes suit `[B, H, W, C]`.
    The weights are `(shift, scale)`, with `()` for one that `center` or `scale` turns off; the
    state is `(mean, variance, number of batches)`.
    """

    def __init__(
        self,
        axis: int | Sequence[int] = (0, 1, 2),
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        momentum: float = 0.999,
        mode: str = "train",
    ) -> None:
        super().__init__()
        self._axes = (axis,) if isinstance(axis, int) else tuple(axis)
        self._epsilon = epsilon
        self._center = center
        self._scale = scale
        self._momentum = momentum
        self._mode = mode

    def forward(self, inputs: Any) -> Any:
        mean, variance, n_batches = self.state
        if self._mode == "train":
            batch_mean = jnp.mean(inputs, self._axes, keepdims=True)
            batch_variance = jnp.var(inputs, self._axes, keepdims=True)
            self.state = (
                self._averaged(mean, batch_mean),
                self._averaged(variance, batch_variance),
                n_batches + 1,
            )
            mean, variance = batch_mean, batch_variance
        outputs = (inputs - mean) * jax.lax.rsqrt(variance + self._epsilon)
        shift, scale = self.weights
        if self._scale:
            outputs *= jnp.expand_dims(scale, self._axes)
        if self._center:
            outputs += jnp.expand_dims(shift, self._axes)
        return outputs.astype(_float_type(inputs))

    def init_weights_and_state(self, input_signature: Any) -> None:
        shape, dtype = input_signature.shape, _float_type(input_signature)
        if not all(-len(shape) <= axis < len(shape) for axis in self._axes):
            raise ValueError(
                f"BatchNorm over axes {self._axes} cannot take an input of shape {shape}. "
                f"Pass the axes to average over, such as axis={tuple(range(len(shape) - 1))}."
            )
        averaged = {axis % len(shape) for axis in self._axes}
        kept = [size for axis, size in enumerate(shape) if axis not in averaged]
        zeros, ones = jnp.zeros(kept, dtype), jnp.ones(kept, dtype)
        self.weights = zeros if self._center else (), ones if self._scale else ()
        self.state = (
            jnp.expand_dims(zeros, self._axes).astype(jnp.result_type(dtype, jnp.float32)),
            jnp.expand_dims(ones, self._axes).astype(jnp.result_type(dtype, jnp.float32)),
            jnp.zeros((), jnp.int32),
        )

    def _averaged(self, old: Any, new: Any) -> jax.Array:
        return (self._momentum * old + (1 - self._momentum) * new).astype(_float_type(old))


@configurable
class LayerNorm(Layer):
    """Standardizes the last axis, then applies the learnt weights `(scale [D], bias [D])`.

    Without `center` it is RMS normalization: no mean is taken off and the bias is unused.
    """

    def __init__(self, center: bool = True, epsilon: float = 1e-6) -> None:
        super().__init__()
        self._center = center
        self._epsilon = epsilon

    def forward(self, inputs: Any) -> Any:
        scale, bias = self.weights
        x = inputs - jnp.mean(inputs, -1, keepdims=True) if self._center else inputs
        scaled = scale * x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + self._epsilon)
        return scaled + bias if self._center else scaled

    def init_weights_and_state(self, input_signature: Any) -> None:
        depth, dtype = input_signature.shape[-1], _float_type(input_signature)
        self.weights = jnp.ones(depth, dtype), jnp.zeros(depth, dtype)


@configurable
class FilterResponseNorm(Layer):
    """Divides each channel of `[B, ..., C]` by its root mean square over the middle axes.

    The weights are `(scale [C], shift [C], extra)`. With `learn_epsilon`, `extra` is a 1-tuple
    whose magnitude is added to `init_epsilon`; otherwise it is `()`. The mode makes no difference.
    See Singh and Krishnan, arXiv:1911.09737.
    """

    def __init__(
        self,
        mode: str | None = None,
        learn_epsilon: bool = False,
        init_epsilon: float = 1e-6,
        init_learnt_epsilon: float = 1e-4,
    ) -> None:
        super().__init__()
        if init_epsilon <= 0 or init_learnt_epsilon <= 0:
            raise ValueError("init_epsilon and init_learnt_epsilon must be positive.")
        self._learn_epsilon = learn_epsilon
        self._epsilon = init_epsilon
        self._first_learnt_epsilon = init_learnt_epsilon

    def forward(self, inputs: Any) -> Any:
        scale, shift, extra = self.weights
        epsilon = self._epsilon + (jnp.abs(extra[0]) if self._learn_epsilon else 0.0)
        power = jnp.mean(inputs * inputs, tuple(range(1, inputs.ndim - 1)), keepdims=True)
        return scale * inputs * jax.lax.rsqrt(power + epsilon) + shift

    def init_weights_and_state(self, input_signature: Any) -> None:
        n_channels = input_signature.shape[-1]
        extra = (jnp.float32(self._first_learnt_epsilon),) if self._learn_epsilon else ()
        self.weights = jnp.ones(n_channels, jnp.float32), jnp.zeros(n_channels, jnp.float32), extra


def _float_type(array: Any) -> Any:
    """The array's type as JAX would hold it, or the default float for integers."""
    return jnp.result_type(array.dtype, float)
