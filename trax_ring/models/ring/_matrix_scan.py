"""A Scan for steps that multiply a few rows by large matrices. Only its speed is particular.

Inside a loop, XLA's CPU back end loses most of its time on two things. It packs a product's right
operand anew at each step, and for the gradient it adds an outer product of the matrix's full size
at each step. So here each matrix is laid out once, before the loop, and its gradient is one large
product after the loop. The step's layers see an object that answers to `x @ w`.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from trax_ring import layers as tl

# Where the gains end, as measured with benchmarks/ring_speed.py.
_MIN_STEPS = 8
_MIN_ENTRIES = 2**15
_MAX_ROWS = 64


class MatrixScan(tl.Scan):
    """`Scan` along axis 1 of one sequence `[B, T, ..., D]`.

    `layer` has no state and no use for a key. It uses each of its matrices once, as `x @ w`, with
    an `x` of as many rows as the sequence's slice.
    """

    def __init__(self, layer: tl.Layer, n_carry: int, remat: bool, mode: str) -> None:
        super().__init__(layer, axis=1, n_carry=n_carry, remat=remat, mode=mode)
        self._name = "Scan"

    def forward(self, inputs: Any) -> Any:
        sequence, *carry = inputs
        batch_size, n_steps, *others, _ = sequence.shape
        n_rows = batch_size * math.prod(others)
        if not _is_worthwhile(n_steps, n_rows):
            return super().forward(inputs)

        layer, state, rng = self.sublayer, self.sublayer.state, self.rng
        weights, structure = jax.tree.flatten(layer.weights)
        large = {i: w for i, w in enumerate(weights) if w.ndim == 2 and w.size >= _MIN_ENTRIES}
        layouts = {i: (_lay_out(w, n_rows), _lay_out(w.T, n_rows)) for i, w in large.items()}
        # Tapes cost the memory that `remat` is there to save.
        tapes = {
            i: None if self._remat else _blank_tape(w, n_steps, n_rows) for i, w in large.items()
        }

        def step(carry: Any, slices: Any) -> Any:
            x, lines = slices
            matrices = {i: _Matrix(large[i], *layouts[i], lines[i]) for i in large}
            bound = structure.unflatten([matrices.get(i, w) for i, w in enumerate(weights)])
            (y, *carry), _ = layer.pure_fn((x, *carry), bound, state, rng)
            return tuple(carry), y

        body = jax.checkpoint(step, prevent_cse=False) if self._remat else step
        start = self._resumed(tuple(carry))
        last, results = jax.lax.scan(body, start, (sequence.swapaxes(0, 1), tapes))
        self._remember(last)
        return results.swapaxes(0, 1), *last


def _is_worthwhile(n_steps: Any, n_rows: Any) -> bool:
    is_known = isinstance(n_steps, int) and isinstance(n_rows, int)  # Exports leave sizes open.
    on_cpu = jax.default_backend() == "cpu"
    return on_cpu and is_known and n_steps >= _MIN_STEPS and n_rows <= _MAX_ROWS


def _lay_out(w: Array, n_rows: int) -> Array:
    """`w [K, N]` as `_multiply` reads it fastest: in panels `[N / width, K, width]`, or transposed.

    A panel is as wide as the tile in which XLA's kernel takes that many rows.
    """
    if not 2 <= n_rows <= 5:
        return w.T
    width = 32 if n_rows == 2 else 16
    padded = jnp.pad(w, [(0, 0), (0, -w.shape[1] % width)])
    return padded.reshape(len(w), -1, width).swapaxes(0, 1)


def _multiply(x: Array, layout: Array, n_columns: int) -> Array:
    """`x [R, K] @ w`, given `_lay_out(w, R)`."""
    if layout.ndim == 2:
        # As the left operand the matrix is not packed; the barrier stops XLA from swapping them.
        product = jax.lax.dot_general(layout, x, (((1,), (1,)), ((), ())))
        return jax.lax.optimization_barrier(product).T
    panels = jnp.broadcast_to(x, (len(layout), *x.shape)) @ layout
    return panels.swapaxes(0, 1).reshape(len(x), -1)[:, :n_columns]


class _Tape(NamedTuple):
    """Zeros that nothing reads. Their gradients bring out of the loop what a product saw."""

    inputs: Array
    output_grads: Array


def _blank_tape(w: Array, n_steps: int, n_rows: int) -> _Tape:
    """A tape with a line for each step, from which the gradient of `w` is formed."""
    shapes = [(n_steps, n_rows, size) for size in w.shape]

    @jax.custom_vjp
    def blank(w: Array) -> _Tape:
        return _Tape(*(jnp.zeros(shape, w.dtype) for shape in shapes))

    blank.defvjp(lambda w: (blank(w), None), lambda _, tape: (jnp.einsum("trk,trn->kn", *tape),))
    return blank(w)


@dataclasses.dataclass(frozen=True)
class _Matrix:
    """A weight matrix for one step of the loop: itself, its two layouts and a line of its tape."""

    w: Array
    forward: Array
    backward: Array
    line: _Tape | None

    def __rmatmul__(self, x: Array) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        product = _product(rows, self.w, self.forward, self.backward, self.line)
        return product.reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _product(x: Array, w: Array, forward: Array, backward: Array, line: _Tape | None) -> Array:
    return _multiply(x, forward, w.shape[1])


def _product_forward(x: Array, w: Array, forward: Array, backward: Array, line: Any) -> Any:
    return _multiply(x, forward, w.shape[1]), (x, backward, None if line is None else ())


def _product_backward(remembered: Any, grad: Array) -> Any:
    x, backward, taped = remembered
    for_x = _multiply(grad, backward, x.shape[1])
    if taped is None:
        return for_x, x.T @ grad, None, None, None
    return for_x, None, None, None, _Tape(x, grad)


_product.defvjp(_product_forward, _product_backward)
