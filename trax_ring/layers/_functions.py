"""Layers without weights that reshape, reduce or convert one array."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring._config import factory
from trax_ring.layers._stack import as_items
from trax_ring.layers.activation_fns import elementwise
from trax_ring.layers.base import Fn, Layer, PureLayer

Axes = int | tuple[int, ...] | None


@factory
def Flatten(n_axes_to_keep: int = 1) -> Layer:
    """Merges all axes after the first `n_axes_to_keep` into one."""

    def flatten(x: Any) -> jax.Array:
        if x.ndim <= n_axes_to_keep:
            raise ValueError(
                f"Input rank ({x.ndim}) must exceed the number of axes to keep ({n_axes_to_keep})."
            )
        return jnp.reshape(x, (*x.shape[:n_axes_to_keep], math.prod(x.shape[n_axes_to_keep:])))

    return Fn(f"Flatten_keep{n_axes_to_keep}", flatten)


@factory
def LogSoftmax(axis: int = -1) -> Layer:
    """Turns logits into log-probabilities along `axis`."""
    return Fn("LogSoftmax", lambda x: jax.nn.log_softmax(x, axis))


@factory
def Softmax(axis: int = -1) -> Layer:
    """Turns logits into probabilities along `axis`."""
    return Fn("Softmax", lambda x: jax.nn.softmax(x, axis))


@factory
def LogSumExp(axis: int = -1) -> Layer:
    """`log(sum(exp(x)))` along `axis`, which is kept with size one."""
    return Fn("LogSumExp", lambda x: jax.nn.logsumexp(x, axis, keepdims=True))


@factory
def ArgMax(axis: int = -1) -> Layer:
    """The position of the largest value along `axis`."""
    return Fn("ArgMax", lambda x: jnp.argmax(x, axis))


@factory
def Mean(axis: Axes = -1, keepdims: bool = False) -> Layer:
    """The mean along `axis`."""
    return Fn("Mean", lambda x: jnp.mean(x, axis, keepdims=keepdims))


@factory
def Min(axis: Axes = -1, keepdims: bool = False) -> Layer:
    """The smallest value along `axis`."""
    return Fn("Min", lambda x: jnp.min(x, axis, keepdims=keepdims))


@factory
def Max(axis: Axes = -1, keepdims: bool = False) -> Layer:
    """The largest value along `axis`."""
    return Fn("Max", lambda x: jnp.max(x, axis, keepdims=keepdims))


@factory
def Sum(axis: Axes = None, keepdims: bool = False) -> Layer:
    """The sum along `axis`; by default, and unlike `Mean`, over all axes."""
    return Fn("Sum", lambda x: jnp.sum(x, axis, keepdims=keepdims))


@factory
def ToFloat() -> Layer:
    """Converts to float32."""
    return Fn("ToFloat", lambda x: jnp.asarray(x).astype(jnp.float32))


@factory
def ThresholdToBinary(threshold: float = 0.5) -> Layer:
    """One where the input is above `threshold`, else zero, as int32."""
    return Fn("ThresholdToBinary", lambda x: jnp.greater(x, threshold).astype(jnp.int32))


@factory
def Negate() -> Layer:
    """`-x`"""
    return elementwise("Negate", jnp.negative)


@factory
def StopGradient() -> Layer:
    """The identity, with a gradient of zero."""
    return elementwise("StopGradient", jax.lax.stop_gradient)


@factory
def PrintShape(n_in: int = 1, msg: str = "") -> Layer:
    """Prints the shapes and types of the top `n_in` items whenever it is run or traced."""

    def show(inputs: Any) -> Any:
        described = ", ".join(f"{item.shape}[{item.dtype}]" for item in as_items(inputs))
        print(f"PrintShape: {msg}: [{described}]")
        return inputs

    return PureLayer(show, n_in, n_in, f"PrintShape_{n_in}")
