"""The RING network."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from trax_ring import layers as tl
from trax_ring.core.factories import factory
from trax_ring.layers.initializers import CUT_NORMAL_STD, cut_normal
from trax_ring.models.ring.matrix_scan import MatrixScan
from trax_ring.support.checks import check_choice, check_counts
from trax_ring.support.graphs import check_parents

_NORM_EPSILON = 1e-5


@factory
def RING(
    parents: Sequence[int],
    hidden_state_dim: int = 400,
    message_dim: int = 200,
    celltype: str = "gru",
    stack_rnn_cells: int = 2,
    send_message_n_layers: int = 1,
    layernorm: bool = True,
    layernorm_trainable: bool = True,
    link_output_dim: int = 4,
    link_output_normalize: bool = True,
    remat: bool = False,
    mode: str = "train",
) -> tl.Layer:
    """The Recurrent Inertial Graph-based estimator: `[B, T, N, F] -> [B, T, N, link_output_dim]`.

    At each sample every body sends a message to its neighbours, feeds what it measures and
    receives through recurrent cells, and reads out a quaternion. All bodies share the weights, so
    one set serves any graph. Bachhuber et al., TMLR 2024: openreview.net/forum?id=h2C3rkn0zR.

    Args:
      parents: Each of the N bodies' parent, or -1 for a root.
      hidden_state_dim: Units in each recurrent cell and each hidden layer.
      message_dim: Size of a message. With 0 the bodies do not interact.
      celltype: "gru" or "lstm".
      stack_rnn_cells: Recurrent cells on top of each other.
      send_message_n_layers: Hidden layers of the MLP that writes a message.
      layernorm: Whether a LayerNorm follows each cell.
      layernorm_trainable: Whether its scale and offset learn.
      link_output_dim: Outputs for each body.
      link_output_normalize: Whether they are scaled to length one.
      remat: Whether each step is computed again for the gradient, which saves memory.
      mode: In "predict" each call goes on from the state that the one before left.
    """
    parents = check_parents(parents)
    n_units, n_cells = hidden_state_dim, stack_rnn_cells
    check_choice("celltype", celltype, ("gru", "lstm"))
    check_counts(hidden_state_dim=n_units, stack_rnn_cells=n_cells, link_output_dim=link_output_dim)
    check_counts(0, message_dim=message_dim, send_message_n_layers=send_message_n_layers)

    def receive() -> list[Any]:  # x, h1 … hL -> [x ‖ from parent ‖ from children], h1 … hL
        return [
            tl.Select([0, n_cells, *range(1, n_cells + 1)]),
            tl.Parallel(
                None,
                [
                    tl.Fn("Hidden", lambda state: state[..., -n_units:]),
                    _MLP([n_units] * send_message_n_layers + [message_dim]),
                    _Exchange(parents),
                ],
            ),
            tl.Concatenate(3),
        ]

    def norm() -> tl.Layer:
        layer = tl.LayerNorm(epsilon=_NORM_EPSILON)
        return layer if layernorm_trainable else tl.freeze(layer)

    def recur() -> list[Any]:  # x, h1, h2 … hL -> x', h2 … hL, h1'
        return [
            _GRUCell(n_units) if celltype == "gru" else _LSTMCell(n_units),
            norm() if layernorm else [],
            tl.Select([0, *range(2, n_cells + 1), 1]),
        ]

    step = tl.Serial(
        receive() if message_dim else [], [recur() for _ in range(n_cells)], name="Step"
    )
    return tl.Serial(
        _ZeroStates(parents, n_cells, n_units * (2 if celltype == "lstm" else 1)),
        MatrixScan(step, n_carry=n_cells, remat=remat, mode=mode),
        tl.Select([0], n_in=1 + n_cells),
        _MLP([n_units, link_output_dim]),
        tl.Fn("Normalize", _normalize) if link_output_normalize else [],
        name="RING",
    )


def _ZeroStates(parents: tuple[int, ...], n_cells: int, size: int) -> tl.Layer:
    """`x -> x, h1 … hL`: a zero state `[B, N, size]` for each cell."""

    def with_zeros(x: Array) -> tuple[Array, ...]:
        if x.ndim != 4:
            raise ValueError(f"RING takes [batch, time, bodies, features], not shape {x.shape}.")
        check_parents(parents, x.shape[2])
        return x, *[jnp.zeros((x.shape[0], x.shape[2], size))] * n_cells

    return tl.Fn("ZeroStates", with_zeros, n_out=1 + n_cells)


def _Exchange(parents: tuple[int, ...]) -> tl.Layer:
    """Messages `[B, N, M]` -> each body's parent's, and the sum of its children's; else zeros."""
    bodies = range(len(parents))
    above = [[parent] if parent >= 0 else [] for parent in parents]
    below = [[child for child in bodies if parents[child] == body] for body in bodies]

    def received(messages: Array, senders: list[list[int]]) -> Array:
        # Slices, since the gradient of a gather would be a slow scatter.
        nothing = jnp.zeros_like(messages[:, :1])
        sums = [sum((messages[:, i : i + 1] for i in group), nothing) for group in senders]
        return jnp.concatenate(sums, axis=1)

    return tl.Fn("Exchange", lambda sent: (received(sent, above), received(sent, below)), n_out=2)


def _MLP(widths: list[int]) -> list[tl.Layer]:
    layers = []
    for width in widths:
        layers += [tl.Dense(width, _by_fan_in, _zeros), tl.Relu()]
    return layers[:-1]


def _GRUCell(n_units: int) -> tl.Layer:
    def kernel(shape: Sequence[int], rng: Array) -> Array:
        """The input's rows and the state's each give unit variance."""
        n_inputs = shape[0] - n_units
        fan_in = np.repeat([n_inputs, n_units], [n_inputs, n_units])[:, None]
        return cut_normal(rng, shape) / np.sqrt(fan_in, dtype=np.float32) / CUT_NORMAL_STD

    return tl.GRUCell(n_units, kernel_initializer=kernel, bias_initializer=_zeros)


def _LSTMCell(n_units: int) -> tl.Layer:
    def bias(shape: Sequence[int], rng: Array) -> Array:
        """One for the forget gate alone; the cell's own `forget_bias` would reach all four."""
        return jnp.repeat(jnp.array([0.0, 0.0, 1.0, 0.0]), n_units)

    return tl.LSTMCell(n_units, 0.0, kernel_initializer=_by_fan_in, bias_initializer=bias)


def _by_fan_in(shape: Sequence[int], rng: Array) -> Array:
    return cut_normal(rng, shape) / shape[0] ** 0.5


def _zeros(shape: Sequence[int], rng: Array) -> Array:
    return jnp.zeros(shape)


def _normalize(x: Array) -> Array:
    """Length one; zeros stay zeros, with a finite gradient."""
    squared = jnp.sum(x * x, axis=-1, keepdims=True)
    return x / jnp.sqrt(jnp.where(squared < 1e-16, 1, squared))
