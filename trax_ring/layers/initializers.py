"""Ways to draw initial weights. Each function here returns `initialize(shape, rng) -> array`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_choice
from trax_ring.support.recipes import recorded

__all__ = [
    "GlorotNormalInitializer",
    "GlorotUniformInitializer",
    "InitializerFromFile",
    "KaimingNormalInitializer",
    "KaimingUniformInitializer",
    "LeCunNormalInitializer",
    "LeCunUniformInitializer",
    "OrthogonalInitializer",
    "RandomNormalInitializer",
    "RandomUniformInitializer",
    "ScaledInitializer",
]

Initializer = Callable[[Sequence[int], Any], Any]

CUT_NORMAL_STD = 0.87962566103423978
"""The standard deviation of `cut_normal`."""


@recorded
def RandomNormalInitializer(stddev: float = 1e-2) -> Initializer:
    """Draws from a normal distribution around zero."""
    return lambda shape, rng: stddev * _draw(jax.random.normal, rng, shape)


@recorded
def RandomUniformInitializer(lim: float = 1.0) -> Initializer:
    """Draws uniformly between `-lim` and `lim`."""
    return lambda shape, rng: _draw(jax.random.uniform, rng, shape, minval=-lim, maxval=lim)


@recorded
def ScaledInitializer(
    out_dim: int, in_dim: int, scale: float, mode: str, distribution: str
) -> Initializer:
    """Draws with variance `scale / fan`.

    Args:
      out_dim: The axis whose size is the fan-out.
      in_dim: The axis whose size is the fan-in. A convolution's window is not counted.
      scale: A positive factor on the variance.
      mode: Which fan to take: 'fan_in', 'fan_out', or their mean 'fan_avg'.
      distribution: 'normal', 'uniform', or 'truncated_normal' (cut at two standard deviations).
    """
    if scale <= 0:
        raise ValueError(f"scale must be positive; got {scale}.")
    check_choice("mode", mode, ("fan_in", "fan_out", "fan_avg"))
    check_choice("distribution", distribution, ("normal", "uniform", "truncated_normal"))

    def initialize(shape: Sequence[int], rng: Any) -> jax.Array:
        if len(shape) < 2:
            fan_in = fan_out = math.prod(shape)
        else:
            fan_in, fan_out = shape[in_dim], shape[out_dim]
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode]
        std = math.sqrt(scale / fan)
        if distribution == "normal":
            return std * _draw(jax.random.normal, rng, shape)
        if distribution == "uniform":
            limit = math.sqrt(3) * std
            return _draw(jax.random.uniform, rng, shape, minval=-limit, maxval=limit)
        return std / CUT_NORMAL_STD * cut_normal(rng, shape)

    return initialize


@recorded
def GlorotNormalInitializer(out_dim: int = -1, in_dim: int = -2, scale: float = 1.0) -> Initializer:
    """Normal, with variance `scale` over the mean of fan-in and fan-out."""
    return ScaledInitializer(out_dim, in_dim, scale, "fan_avg", "normal")


@recorded
def GlorotUniformInitializer(
    out_dim: int = -1, in_dim: int = -2, scale: float = 1.0
) -> Initializer:
    """Uniform, with variance `scale` over the mean of fan-in and fan-out."""
    return ScaledInitializer(out_dim, in_dim, scale, "fan_avg", "uniform")


@recorded
def LeCunNormalInitializer(out_dim: int = -1, in_dim: int = -2, scale: float = 1.0) -> Initializer:
    """Normal, with variance `scale` over the fan-in."""
    return ScaledInitializer(out_dim, in_dim, scale, "fan_in", "normal")


@recorded
def LeCunUniformInitializer(out_dim: int = -1, in_dim: int = -2, scale: float = 1.0) -> Initializer:
    """Uniform, with variance `scale` over the fan-in."""
    return ScaledInitializer(out_dim, in_dim, scale, "fan_in", "uniform")


@recorded
def KaimingNormalInitializer(
    out_dim: int = -1, in_dim: int = -2, param: float = 0.0
) -> Initializer:
    """Normal, for a layer before a leaky ReLU of slope `param`."""
    return ScaledInitializer(out_dim, in_dim, 2 / (1 + param**2), "fan_in", "normal")


@recorded
def KaimingUniformInitializer(
    out_dim: int = -1, in_dim: int = -2, param: float = 0.0
) -> Initializer:
    """Uniform, for a layer before a leaky ReLU of slope `param`."""
    return ScaledInitializer(out_dim, in_dim, 2 / (1 + param**2), "fan_in", "uniform")


@recorded
def OrthogonalInitializer(stddev: float = 1.0) -> Initializer:
    """A random orthogonal matrix times `stddev`; the last axis runs over its columns."""

    def initialize(shape: Sequence[int], rng: Any) -> jax.Array:
        n_rows, n_columns = math.prod(shape[:-1]), math.prod(shape[-1:])
        matrix = jax.random.orthogonal(rng, n_rows, dtype=jnp.float32, m=n_columns)
        return stddev * matrix.reshape(shape)

    return initialize


@recorded
def InitializerFromFile(path: PathLike) -> Initializer:
    """Takes the weights from a `.npy` file, which must hold an array of the shape asked for."""

    def initialize(shape: Sequence[int], rng: Any) -> np.ndarray:
        array = np.load(path)
        if array.shape != tuple(shape):
            raise ValueError(f"{path} has shape {array.shape}, but the layer needs {tuple(shape)}.")
        return array

    return initialize


def cut_normal(rng: Any, shape: Sequence[int]) -> jax.Array:
    """Draws from a unit normal that is cut at ±2 and not rescaled."""
    return _draw(jax.random.truncated_normal, rng, shape, lower=-2, upper=2)


def _draw(sample: Callable[..., Any], rng: Any, shape: Sequence[int], **bounds: float) -> jax.Array:
    # A flat draw gives the same numbers, and compiles several times faster on a CPU.
    return sample(rng, shape=(math.prod(shape),), dtype=jnp.float32, **bounds).reshape(shape)


# The defaults of most layers that have a kernel and a bias.
GLOROT_UNIFORM = GlorotUniformInitializer()
NEARLY_ZERO = RandomNormalInitializer(1e-6)
