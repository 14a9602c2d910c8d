"""Recurrent cells, and layers that run them along the time axis of `[B, L, D]`.

In 'predict' mode a layer keeps its last state, and the next call goes on from there.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring import fastmath
from trax_ring.core.dtypes import with_headroom
from trax_ring.core.factories import factory
from trax_ring.core.functions import Fn
from trax_ring.core.layer import Layer
from trax_ring.core.products import product
from trax_ring.layers._arguments import check_initializers, check_no_input_size
from trax_ring.layers.activation_fns import Sigmoid, Tanh
from trax_ring.layers.combinators import (
    Branch,
    Dup,
    Gate,
    Multiply,
    Parallel,
    Scan,
    Select,
    Serial,
    Split,
)
from trax_ring.layers.convolution import Conv
from trax_ring.layers.core import Dense, Dropout
from trax_ring.layers.initializers import (
    GLOROT_UNIFORM,
    NEARLY_ZERO,
    Initializer,
    RandomUniformInitializer,
)
from trax_ring.support.config import configurable

__all__ = [
    "GRU",
    "LSTM",
    "SRU",
    "ConvGRUCell",
    "GRUCell",
    "GeneralGRUCell",
    "InnerSRUCell",
    "LSTMCell",
    "MakeZeroState",
]

_SMALL_UNIFORM = RandomUniformInitializer(0.01)
_LARGEST_FORGET_BIAS = 5
"""Past this a gate is saturated, so a whole number is more likely PyTorch's hidden size."""


class _Cell(Layer):
    """`x [..., D], state -> output [..., n_units], state`, from kernels over `x` and the output."""

    def __init__(
        self,
        n_units: int,
        forget_bias: float,
        kernel_initializer: Initializer,
        bias_initializer: Initializer,
    ) -> None:
        if forget_bias > _LARGEST_FORGET_BIAS:
            check_no_input_size(type(self).__name__, forget_bias)
        check_initializers(kernel_initializer=kernel_initializer, bias_initializer=bias_initializer)
        super().__init__(n_in=2, n_out=2)
        self._n_units = n_units
        self._forget_bias = forget_bias
        self._kernel_initializer = kernel_initializer
        self._bias_initializer = bias_initializer

    def _projection(self, input_signature: Any, n_gates: int, keys: Any) -> tuple[Any, Any]:
        """A new kernel and bias from the input and the last output to `n_gates` gates."""
        n_rows, n_columns = input_signature[0].shape[-1] + self._n_units, n_gates * self._n_units
        kernel = self._kernel_initializer((n_rows, n_columns), keys[0])
        return kernel, self._bias_initializer((n_columns,), keys[1])

    def _check_state(self, state: Any, n_parts: int) -> None:
        if state.shape[-1] != n_parts * self._n_units:
            raise ValueError(
                f"With {self._n_units} units the state must have depth {n_parts * self._n_units}; "
                f"got shape {state.shape}."
            )


@configurable
class LSTMCell(_Cell):
    """One LSTM step: `x [..., D], [c, h] -> h', [c', h']`, with `c` and `h` side by side.

    The weights are `(w [D + n, 4n], b [4n])` for the input gate, candidate, forget gate and output
    gate. As in Trax, `forget_bias` is added to all of `b` at `init`.
    """

    _weight_names = ("kernel", "bias")

    def __init__(
        self,
        n_units: int,
        forget_bias: float = 1.0,
        kernel_initializer: Initializer = GLOROT_UNIFORM,
        bias_initializer: Initializer = NEARLY_ZERO,
    ) -> None:
        super().__init__(n_units, forget_bias, kernel_initializer, bias_initializer)

    def forward(self, inputs: Any) -> Any:
        x, state = inputs
        self._check_state(state, 2)
        memory, hidden = jnp.split(state, 2, axis=-1)
        kernel, bias = self.weights
        gates = product(jnp.concatenate([x, hidden], axis=-1), kernel) + bias
        write, candidate, keep, read = jnp.split(gates, 4, axis=-1)
        memory = memory * jax.nn.sigmoid(keep) + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        hidden = jnp.tanh(memory) * jax.nn.sigmoid(read)
        return hidden, jnp.concatenate([memory, hidden], axis=-1)

    def init_weights_and_state(self, input_signature: Any) -> None:
        kernel, bias = self._projection(input_signature, 4, fastmath.random.split(self.rng, 2))
        self.weights = kernel, bias + self._forget_bias


@configurable
class GRUCell(_Cell):
    """One GRU step: `x [..., D], h [..., n] -> h', h'`.

    The weights are `(w1 [D + n, 2n], b1, w2 [D + n, n], b2)`: first the update and reset gates,
    then the candidate. `forget_bias` is added to `b1` at `init`.
    """

    _weight_names = ("gates/kernel", "gates/bias", "candidate/kernel", "candidate/bias")

    def __init__(
        self,
        n_units: int,
        forget_bias: float = 0.0,
        kernel_initializer: Initializer = _SMALL_UNIFORM,
        bias_initializer: Initializer = NEARLY_ZERO,
    ) -> None:
        super().__init__(n_units, forget_bias, kernel_initializer, bias_initializer)

    def forward(self, inputs: Any) -> Any:
        x, hidden = inputs
        self._check_state(hidden, 1)
        gate_kernel, gate_bias, kernel, bias = self.weights
        gates = product(jnp.concatenate([x, hidden], axis=-1), gate_kernel) + gate_bias
        keep, reset = jnp.split(jax.nn.sigmoid(gates), 2, axis=-1)
        candidate = jnp.tanh(product(jnp.concatenate([x, reset * hidden], axis=-1), kernel) + bias)
        hidden = keep * hidden + (1 - keep) * candidate
        return hidden, hidden

    def init_weights_and_state(self, input_signature: Any) -> None:
        keys = fastmath.random.split(self.rng, 4)
        gate_kernel, gate_bias = self._projection(input_signature, 2, keys[:2])
        kernel, bias = self._projection(input_signature, 1, keys[2:])
        self.weights = gate_kernel, gate_bias + self._forget_bias, kernel, bias


@factory
def MakeZeroState(depth_multiplier: int = 1, depth: int | None = None) -> Layer:
    """`[B, L, D] -> [B, depth_multiplier * depth]` of zeros, where `depth` defaults to `D`."""

    def zeros(x: Any) -> jax.Array:
        if x.ndim != 3:
            raise ValueError(f"Expected a sequence [batch, length, depth]; got shape {x.shape}.")
        width = depth_multiplier * (x.shape[-1] if depth is None else depth)
        return jnp.zeros((x.shape[0], width), jnp.result_type(x, jnp.float32))

    return Fn("MakeZeroState", zeros)


@factory
def LSTM(
    n_units: int, mode: str = "train", return_state: bool = False, initial_state: bool = False
) -> Layer:
    """`[B, L, D] -> [B, L, n_units]`: `LSTMCell` along time, from a state of zeros.

    With `initial_state` the state `[B, 2 * n_units]` is a second input instead; with
    `return_state` the last state is a second output.
    """
    check_no_input_size("LSTM", mode)
    return Serial(
        [] if initial_state else Branch([], MakeZeroState(2, n_units)),
        Scan(LSTMCell(n_units), axis=1, mode=mode),
        [] if return_state else Select([0], n_in=2),
        name=f"LSTM_{n_units}",
        sublayers_to_print=[],
    )


@factory
def GRU(n_units: int, mode: str = "train") -> Layer:
    """`[B, L, D] -> [B, L, n_units]`: `GRUCell` along time, from a state of zeros."""
    check_no_input_size("GRU", mode)
    return Serial(
        Branch([], MakeZeroState(1, n_units)),
        Scan(GRUCell(n_units), axis=1, mode=mode),
        Select([0], n_in=2),
        name=f"GRU_{n_units}",
        sublayers_to_print=[],
    )


@factory
def GeneralGRUCell(
    candidate_transform: Callable[[], Layer],
    memory_transform_fn: Callable[[], Layer] | None = None,
    gate_nonlinearity: Callable[[], Layer] = Sigmoid,
    candidate_nonlinearity: Callable[[], Layer] = Tanh,
    dropout_rate_c: float = 0.1,
    sigmoid_bias: float = 0.5,
    mode: str = "train",
) -> Layer:
    """`state -> state`: a GRU step without an input, put together from layers of your choice.

    Args:
      candidate_transform: Builds the layer in front of each gate and of the candidate.
      memory_transform_fn: Builds a layer for the old state, before it is mixed with the candidate.
      gate_nonlinearity: Builds the activation of the gates.
      candidate_nonlinearity: Builds the activation of the candidate.
      dropout_rate_c: The dropout on the candidate.
      sigmoid_bias: Added in front of the gates' activation.
      mode: Dropout applies in 'train' mode.
    """

    def gate() -> list[Layer]:
        shift = Fn(f"AddSigmoidBias({sigmoid_bias})", lambda x: x + sigmoid_bias)
        return [candidate_transform(), shift, gate_nonlinearity()]

    candidate = [
        Dup(),
        gate(),
        Multiply(),
        candidate_transform(),
        candidate_nonlinearity(),
        Dropout(dropout_rate_c, mode=mode),
    ]
    memory: Layer | list[Layer] = memory_transform_fn() if memory_transform_fn else []
    return Serial(Branch(memory, gate(), candidate), Gate())


@factory
def ConvGRUCell(n_units: int, kernel_size: tuple[int, int] = (3, 3), mode: str = "train") -> Layer:
    """`[B, H, W, n_units]` to the same: `GeneralGRUCell` with convolutions."""
    return GeneralGRUCell(lambda: Conv(n_units, kernel_size, padding="SAME"), mode=mode)


@factory
def InnerSRUCell() -> Layer:
    """`update, keep, c -> c', c'` with `c' = keep * c + update`: the recurrent part of `SRU`."""
    return Fn(
        "InnerSRUCell", lambda update, keep, c: (with_headroom(keep) * c + update,) * 2, n_out=2
    )


@factory
def SRU(n_units: int, activation: Layer | None = None, mode: str = "train") -> Layer:
    """`[B, L, n_units]` to the same: a simple recurrent unit (Lei et al., arXiv:1709.02755).

    One dense layer gives the gates `r`, `f` and the value `y` for all steps at once. Then
    `c = f * c + (1 - f) * y`, and the output is `activation(c) * r + x * (1 - r) * sqrt(3)`.
    """
    check_no_input_size("SRU", activation)
    sigmoid = Sigmoid()
    return Serial(
        Branch(Dense(3 * n_units), []),
        Split(3),
        Parallel(sigmoid, sigmoid),
        Fn("Fn", lambda r, f, y: (y * (1 - f), f, r), n_out=3),
        Parallel([], [], Branch(MakeZeroState(), [])),
        Scan(InnerSRUCell(), axis=1, mode=mode),
        Select([0], n_in=2),
        activation or [],
        Fn("FinalSRUGate", lambda c, r, x: c * r + x * (1 - r) * math.sqrt(3)),
        name=f"SRU_{n_units}",
        sublayers_to_print=[],
    )
