"""Layers that bring activations to a standard scale."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.core.dtypes import float_type, wide_type, widened
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.fastmath import mean_over_devices
from trax_ring.layers._arguments import check_no_depth, is_size
from trax_ring.layers._kernels import check_fit
from trax_ring.shapes import ShapeDtype
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable
from trax_ring.support.types import Array

__all__ = ["BatchNorm", "FilterResponseNorm", "GroupNorm", "LayerNorm", "RMSNorm"]

_SPANS_PER_RUN = 10


@configurable
class BatchNorm(Layer):
    """Standardizes over `axis`, then applies a learnt scale and shift for each other position.

    In 'train' mode it uses the statistics of the batch, over all devices, and updates running
    averages of them; in other modes it uses those averages. They start as the first batch's and
    span about the last tenth of all batches so far, until that is longer than `momentum` asks for.
    PyTorch's `momentum` is one minus ours. The default axes suit `[B, H, W, C]`; for sequences
    `[B, L, C]`, give `axis=(0, 1)`.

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
        if is_size(axis):
            raise ValueError(
                "Write BatchNorm() for images, or BatchNorm(axis=(0,)) for rows: init finds the "
                f"number of channels, and {axis} would be taken as the axis to average over. If "
                f"you mean that, write axis=({axis},)."
            )
        super().__init__(mode=mode)
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be between 0 and 1; got {momentum}.")
        self._axes = (axis,) if isinstance(axis, int) else tuple(axis)
        self._epsilon = epsilon
        self._center = center
        self._scale = scale
        self._momentum = momentum
        self._weight_names = ["bias"] * center + ["scale"] * scale
        info_of(self).state_is_learnt = True

    def forward(self, inputs: Any) -> Any:
        mean, variance, n_batches = self.state
        x, averaged = widened(inputs), {axis % mean.ndim for axis in self._axes}
        check_fit(x, [None if axis in averaged else n for axis, n in enumerate(mean.shape)])
        if self.mode == "train":
            axes = [axis - mean.ndim for axis in averaged] + list(range(x.ndim - mean.ndim))
            batch_mean = mean_over_devices(jnp.mean(x, axes)).reshape(mean.shape)
            squares = jnp.square(x - batch_mean)
            batch_variance = mean_over_devices(jnp.mean(squares, axes)).reshape(mean.shape)
            self.state = (
                self._averaged(mean, batch_mean, n_batches),
                self._averaged(variance, batch_variance, n_batches),
                n_batches + 1,
            )
            mean, variance = batch_mean, batch_variance
        outputs = (x - mean) * jax.lax.rsqrt(variance + self._epsilon)
        shift, scale = self.weights
        if self._scale:
            outputs *= jnp.expand_dims(scale, self._axes)
        if self._center:
            outputs += jnp.expand_dims(shift, self._axes)
        return outputs.astype(float_type(inputs))

    def init_weights_and_state(self, input_signature: Any) -> None:
        shape, dtype = input_signature.shape, wide_type(input_signature)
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
            jnp.expand_dims(zeros, self._axes),
            jnp.expand_dims(ones, self._axes),
            jnp.zeros((), jnp.int32),
        )

    def _averaged(self, old: Any, new: Any, n_batches: Any) -> jax.Array:
        if self._momentum == 1:
            return old
        kept = jnp.minimum(self._momentum, n_batches / (n_batches + _SPANS_PER_RUN))
        return (kept * old + (1 - kept) * new).astype(float_type(old))


@configurable
class LayerNorm(Layer):
    """Standardizes the last axis, then applies the learnt weights `(scale [D], bias [D])`.

    Without `center` it is RMS normalization: no mean is taken off and the bias is unused.
    """

    _weight_names = ("scale", "bias")

    def __init__(self, center: bool = True, epsilon: float = 1e-6) -> None:
        check_no_depth("LayerNorm()", center=center)
        super().__init__()
        self._center = center
        self._epsilon = epsilon

    def forward(self, inputs: Any) -> Any:
        scale, bias = self.weights
        check_fit(inputs, np.shape(scale))
        scaled = scale * _standardized(widened(inputs), self._center, self._epsilon)
        return (scaled + bias if self._center else scaled).astype(float_type(inputs))

    def init_weights_and_state(self, input_signature: Any) -> None:
        depth, dtype = input_signature.shape[-1], wide_type(input_signature)
        self.weights = jnp.ones(depth, dtype), jnp.zeros(depth, dtype)


@configurable
class GroupNorm(Layer):
    """Standardizes each example of `[B, ..., C]` within `n_groups` groups of adjacent channels.

    The statistics span all spatial axes. Then it applies the weights `(scale [C], bias [C])`.
    With one group for each channel it is instance normalization. See Wu and He, arXiv:1803.08494.
    """

    _weight_names = ("scale", "bias")

    def __init__(self, n_groups: int = 32, epsilon: float = 1e-5) -> None:
        check_counts(n_groups=n_groups)
        check_no_depth(f"GroupNorm({n_groups})", epsilon=epsilon)
        super().__init__()
        self._n_groups = n_groups
        self._epsilon = epsilon

    def forward(self, inputs: Array) -> Array:
        scale, bias = self.weights
        check_fit(inputs, np.shape(scale))
        x = widened(inputs)
        centered = x - self._group_means(x)
        gain = jax.lax.rsqrt(self._group_means(centered * centered) + self._epsilon)
        return (centered * (gain * scale) + bias).astype(float_type(inputs))

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        shape, dtype = input_signature.shape, wide_type(input_signature)
        if len(shape) < 2 or shape[-1] % self._n_groups:
            raise ValueError(
                f"GroupNorm({self._n_groups}) needs an input [batch, ..., channels] whose channels "
                f"are a multiple of {self._n_groups}; got shape {shape}."
            )
        self.weights = jnp.ones(shape[-1], dtype), jnp.zeros(shape[-1], dtype)

    def _group_means(self, x: jax.Array) -> jax.Array:
        """`[B, 1, ..., C]`: for each channel, the mean of its group."""
        by_channel = jnp.mean(x, tuple(range(1, x.ndim - 1)), keepdims=True)
        groups = by_channel.reshape(x.shape[0], self._n_groups, x.shape[-1] // self._n_groups)
        means = jnp.broadcast_to(groups.mean(-1, keepdims=True), groups.shape)
        return means.reshape(by_channel.shape)


@configurable
class RMSNorm(Layer):
    """Divides the last axis by its root mean square, then applies the learnt weights `scale [D]`.

    See Zhang and Sennrich, arXiv:1910.07467.
    """

    _weight_names = ("scale",)

    def __init__(self, epsilon: float = 1e-6) -> None:
        check_no_depth("RMSNorm()", epsilon=epsilon)
        super().__init__()
        self._epsilon = epsilon

    def forward(self, inputs: Array) -> Array:
        check_fit(inputs, np.shape(self.weights))
        unit = _standardized(widened(inputs), False, self._epsilon)
        return (self.weights * unit).astype(float_type(inputs))

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        self.weights = jnp.ones(input_signature.shape[-1], wide_type(input_signature))


@configurable
class FilterResponseNorm(Layer):
    """Divides each channel of `[B, ..., C]` by its root mean square over the middle axes.

    The weights are `(scale [C], shift [C], extra)`. With `learn_epsilon`, `extra` is a 1-tuple
    whose magnitude is added to `init_epsilon`; otherwise it is `()`. The mode makes no difference.
    See Singh and Krishnan, arXiv:1911.09737.
    """

    _weight_names = ("scale", "bias", "epsilon")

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
        check_fit(inputs, np.shape(scale))
        x = widened(inputs)
        power = jnp.mean(x * x, tuple(range(1, x.ndim - 1)), keepdims=True)
        return scale * x * jax.lax.rsqrt(power + epsilon) + shift

    def init_weights_and_state(self, input_signature: Any) -> None:
        n_channels = input_signature.shape[-1]
        extra = (jnp.float32(self._first_learnt_epsilon),) if self._learn_epsilon else ()
        self.weights = jnp.ones(n_channels, jnp.float32), jnp.zeros(n_channels, jnp.float32), extra


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _standardized(x: jax.Array, centers: bool, epsilon: float) -> jax.Array:
    return jnp.multiply(*_centered_and_gain(x, centers, epsilon))


@_standardized.defjvp
def _standardized_jvp(
    centers: bool, epsilon: float, given: tuple[jax.Array], changes: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """With half as many passes over the array as the automatic derivative has."""
    centered, gain = _centered_and_gain(*given, centers, epsilon)
    unit, (change,) = centered * gain, changes
    along = unit * jnp.mean(unit * change, -1, keepdims=True)
    if centers:
        along += jnp.mean(change, -1, keepdims=True)
    return unit, gain * (change - along)


def _centered_and_gain(x: jax.Array, centers: bool, epsilon: float) -> tuple[jax.Array, jax.Array]:
    x = x - jnp.mean(x, -1, keepdims=True) if centers else x
    return x, jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + epsilon)
