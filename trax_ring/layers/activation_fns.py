"""Activation functions. Each keeps the shape of its input, except `Glu`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import expit

from trax_ring.core.dtypes import with_headroom
from trax_ring.core.factories import factory
from trax_ring.core.functions import PureLayer
from trax_ring.core.layer import Layer
from trax_ring.layers.assert_shape import AssertFunction
from trax_ring.layers.totals import monotonic
from trax_ring.support.config import configurable
from trax_ring.support.types import Array

__all__ = [
    "Elu",
    "Exp",
    "FastGelu",
    "Gelu",
    "Glu",
    "HardSigmoid",
    "HardTanh",
    "LeakyRelu",
    "Log",
    "ParametricRelu",
    "Relu",
    "Selu",
    "Sigmoid",
    "Softplus",
    "Swish",
    "Tanh",
    "ThresholdedLinearUnit",
]


def elementwise(name: str, function: Callable[[Any], Any]) -> Layer:
    """A layer that keeps its input's shape, with the tree `((), (), ())` that Trax gives it."""
    return AssertFunction("...->...", PureLayer(lambda x: function(with_headroom(x)), name=name))


@factory
def Relu() -> Layer:
    """`max(x, 0)`"""
    return elementwise("Relu", _relu)


@factory
def ParametricRelu(a: float = 1.0) -> Layer:
    """`max(a * x, 0)`. As in Trax, `a` is not learnt."""
    return elementwise("ParametricRelu", lambda x: jnp.maximum(a * x, 0))


@factory
def LeakyRelu(a: float = 0.01) -> Layer:
    """`x` from zero up, `a * x` below."""
    return elementwise("LeakyRelu", lambda x: jax.nn.leaky_relu(x, a))


@factory
def Elu(a: float = 1.0) -> Layer:
    """`x` above zero, `a * (exp(x) - 1)` below."""
    return elementwise("Elu", lambda x: jax.nn.elu(x, a))


@factory
def Selu(alpha: float = 1.6732632423543772, lmbda: float = 1.0507009873554805) -> Layer:
    """`lmbda` times `Elu(alpha)`; the defaults keep activations normalized."""
    return elementwise("Selu", lambda x: lmbda * jax.nn.elu(x, alpha))


@factory
def Gelu() -> Layer:
    """`x` times the standard normal distribution function of `x`."""
    return elementwise("Gelu", lambda x: jax.nn.gelu(x, approximate=False))


@factory
def FastGelu() -> Layer:
    """`Gelu`, approximated with a tanh."""
    return elementwise("FastGelu", lambda x: jax.nn.gelu(x, approximate=True))


@factory
def Sigmoid() -> Layer:
    """`1 / (1 + exp(-x))`"""
    return elementwise("Sigmoid", expit)


@factory
def Tanh() -> Layer:
    """`tanh(x)`"""
    return elementwise("Tanh", jnp.tanh)


@factory
def HardSigmoid() -> Layer:
    """`clip(1 + x, 0, 1)`, which is Trax's definition and not the usual one."""
    return elementwise("HardSigmoid", lambda x: jnp.clip(1 + x, 0, 1))


@factory
def HardTanh() -> Layer:
    """`clip(x, -1, 1)`"""
    return elementwise("HardTanh", lambda x: jnp.clip(x, -1, 1))


@factory
def Softplus() -> Layer:
    """`log(1 + exp(x))`"""
    return elementwise("Softplus", jax.nn.softplus)


@factory
def Exp() -> Layer:
    """`exp(x)`"""
    return monotonic(elementwise("Exp", jnp.exp), rises=True)


@factory
def Log() -> Layer:
    """The natural logarithm."""
    return monotonic(elementwise("Log", jnp.log), rises=True)


@factory
def Swish() -> Layer:
    """`x * sigmoid(x)`"""
    return elementwise("Swish", lambda x: x * expit(x))


@factory
def Glu() -> Layer:
    """`[..., 2D] -> [..., D]`: the first half of the last axis times the sigmoid of the second."""

    def gate(x: Any) -> jax.Array:
        values, gates = jnp.split(x, 2, axis=-1)
        return values * expit(gates)

    return AssertFunction("...a->...b", PureLayer(gate, name="Glu"))


@configurable
class ThresholdedLinearUnit(Layer):
    """`max(x, w)`, with one learnt scalar `w` that starts at zero."""

    _weight_names = ("threshold",)

    def forward(self, inputs: Any) -> Any:
        return jnp.maximum(inputs, self.weights)

    def init_weights_and_state(self, input_signature: Any) -> None:
        self.weights = jnp.zeros((), jnp.float32)


@jax.custom_jvp
def _relu(x: jax.Array) -> jax.Array:
    return jnp.maximum(x, 0)


@_relu.defjvp
def _relu_jvp(given: tuple[Array], changes: tuple[Array]) -> tuple[jax.Array, jax.Array]:
    """Uses the output, which the next layer keeps anyway, so that the input need not be kept."""
    y = jax.lax.optimization_barrier(_relu(*given))
    return y, jnp.where(y > 0, changes[0], 0)
