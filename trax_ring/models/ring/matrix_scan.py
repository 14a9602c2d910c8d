"""A Scan for steps that multiply a few rows by large matrices. It differs only in speed.

Inside a loop, XLA's CPU back end packs a product's right operand anew at each step. For the
gradient it adds up a matrix of the full size at each step, and stores every intermediate value.
Here each matrix is laid out once, before the loop; its gradient is one product for a whole block
of steps; and only the products are stored. The step's layers see an object that answers to `x @ w`.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from trax_ring import layers as tl
from trax_ring.core import products
from trax_ring.models.ring.shortcut import with_shortcut

_MIN_STEPS = 8  # Fewer do not repay the laying out.
_BLOCK_ROWS = 512  # Enough for a fast product, few enough to stay in the cache.
_PANEL_ROWS, _PANEL_WIDTH = range(2, 6), 32  # The width is a whole number of vectors on any CPU.
_PRODUCT = "ring_product"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Panels:
    """A matrix `[K, N]` cut into columns, and filled up with zeros."""

    stack: Array  # [P, K, _PANEL_WIDTH]
    n_columns: int = dataclasses.field(metadata={"static": True})


Layout = Array | _Panels
Carry = tuple[Array, ...]


class MatrixScan(tl.Scan):
    """`Scan` along axis 1 of one sequence `[B, T, ..., D]`.

    `layer` has no state and no use for a key. It uses each of its matrices as `x @ w`, with an `x`
    of as many rows as the sequence's slice, and only once.
    """

    def __init__(self, layer: tl.Layer, n_carry: int, remat: bool, mode: str) -> None:
        super().__init__(layer, axis=1, n_carry=n_carry, remat=remat, mode=mode)
        self._name = "Scan"

    def forward(self, inputs: Any) -> Any:
        sequence, *carry = inputs
        batch_size, n_steps, *others, _ = sequence.shape
        n_rows = batch_size * math.prod(others)
        is_known = isinstance(n_steps, int) and isinstance(n_rows, int)  # Exports leave them open.
        is_tuned = jax.default_backend() == "cpu" and not products.is_mixed.value
        if not (is_known and is_tuned and n_rows and n_steps >= _MIN_STEPS):
            return super().forward(inputs)

        weights, structure = jax.tree.flatten(self.sublayer.weights)
        state, n_weights = self.sublayer.state, len(weights)

        def step(weights: Sequence[Any], carry: Carry, x: Array) -> tuple[Carry, Array]:
            tree = jax.tree.unflatten(structure, weights)
            (y, *new), _ = self.sublayer.pure_fn((x, *carry), tree, state, np.zeros(2, np.uint32))
            return tuple(new), y

        def plain(sequence: Array, *arrays: Array) -> tuple[Array, ...]:
            one_step = functools.partial(step, arrays[:n_weights])
            body = jax.checkpoint(one_step, prevent_cse=False) if self._remat else one_step
            last, results = jax.lax.scan(body, arrays[n_weights:], sequence.swapaxes(0, 1))
            return results.swapaxes(0, 1), *last

        def quick(sequence: Array, *arrays: Array) -> tuple[Array, ...]:
            return _scan_in_blocks(
                step, arrays[:n_weights], arrays[n_weights:], sequence, self._remat
            )

        outputs = with_shortcut(plain, quick)(sequence, *weights, *self._resumed(tuple(carry)))
        self._remember(tuple(outputs[1:]))
        return outputs


def _scan_in_blocks(
    step: Callable[[Sequence[Any], Carry, Array], tuple[Carry, Array]],
    weights: Sequence[Array],
    carry: Carry,
    sequence: Array,
    remat: bool,
) -> tuple[Array, ...]:
    """The results and the last carry. Of their derivatives, only the first gradient is right."""
    batch_size, n_steps, *others, _ = sequence.shape
    n_rows = batch_size * math.prod(others)
    dtype = jnp.result_type(sequence, *carry, *weights)  # that of the products, and so of the tapes
    matrices = {i: w.astype(dtype) for i, w in enumerate(weights) if w.ndim == 2}
    layouts = {i: (_lay_out(w, n_rows), _lay_out(w.T, n_rows)) for i, w in matrices.items()}
    block_length = _block_length(n_steps, n_rows)
    n_spare = -n_steps % block_length

    def taped_step(carry: Carry, slices: Any) -> tuple[Carry, Array]:
        x, is_real, lines = slices
        bound = [_Matrix(*layouts[i], lines[i]) if i in lines else w for i, w in enumerate(weights)]
        new, y = step(bound, carry, x)
        if n_spare:
            new = tuple(jnp.where(is_real, *pair) for pair in zip(new, carry, strict=True))
        return new, y

    stored = jax.checkpoint_policies.save_only_these_names(*[] if remat else [_PRODUCT])
    lean_step = jax.checkpoint(taped_step, prevent_cse=False, policy=stored)

    def block(carry: Carry, slices: Any) -> tuple[Carry, Array]:
        tapes = {i: _blank_tape(w, block_length, n_rows) for i, w in matrices.items()}
        return jax.lax.scan(lean_step, carry, (*slices, tapes))

    def in_blocks(steps: Array) -> Array:
        padded = jnp.pad(steps, [(0, n_spare)] + [(0, 0)] * (steps.ndim - 1))
        return padded.reshape(-1, block_length, *steps.shape[1:])

    blocks = in_blocks(sequence.swapaxes(0, 1)), in_blocks(jnp.ones(n_steps, bool))
    last, results = jax.lax.scan(block, carry, blocks)
    return jax.lax.collapse(results, 0, 2)[:n_steps].swapaxes(0, 1), *last


def _block_length(n_steps: int, n_rows: int) -> int:
    """The length, among those that make about `_BLOCK_ROWS` rows, that needs the least padding."""
    longest = min(n_steps, max(1, _BLOCK_ROWS // n_rows))
    return min(range(longest, longest // 2, -1), key=lambda length: -n_steps % length)


def _lay_out(w: Array, n_rows: int) -> Layout:
    """`w [K, N]` as `_multiply` reads it fastest: as it is, transposed, or cut into panels.

    For few rows a narrow panel is read straight through. All panels make one batched product, since
    a product for each must be handed to a thread, which takes twice as long on a busy machine.
    """
    w = jax.lax.stop_gradient(w)  # Its gradient comes from the tape.
    if n_rows in _PANEL_ROWS:
        filled = jnp.pad(w, [(0, 0), (0, -w.shape[1] % _PANEL_WIDTH)])
        stack = filled.reshape(len(w), -1, _PANEL_WIDTH).swapaxes(0, 1)
    elif n_rows > 64:
        stack = w[None]
    else:
        return w.T
    # The barrier keeps the cutting out of the loop.
    return _Panels(jax.lax.optimization_barrier(stack), w.shape[1])


def _multiply(x: Array, layout: Layout) -> Array:
    """`x [R, K] @ w`, given `_lay_out(w, R)`."""
    if isinstance(layout, _Panels):
        if len(layout.stack) == 1:
            return (x @ layout.stack[0])[:, : layout.n_columns]
        copies = jnp.broadcast_to(x, (len(layout.stack), *x.shape))
        return (copies @ layout.stack).swapaxes(0, 1).reshape(len(x), -1)[:, : layout.n_columns]
    # As the left operand the matrix is not packed; the barrier stops XLA from swapping them.
    product = jax.lax.dot_general(layout, x, (((1,), (1,)), ((), ())))
    return jax.lax.optimization_barrier(product).T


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
    """A weight matrix for one step: its layout, that of its transpose, and a line of its tape."""

    forward: Layout
    backward: Layout
    line: _Tape

    def __rmatmul__(self, x: Array) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        product = _product(rows, self.forward, self.backward, self.line)
        return checkpoint_name(product, _PRODUCT).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _product(x: Array, forward: Layout, backward: Layout, line: _Tape) -> Array:
    return _multiply(x, forward)


def _product_forward(x: Array, forward: Layout, backward: Layout, line: _Tape) -> Any:
    return _multiply(x, forward), (x, backward)


def _product_backward(remembered: Any, grad: Array) -> Any:
    x, backward = remembered
    return _multiply(grad, backward), None, None, _Tape(x, grad)


_product.defvjp(_product_forward, _product_backward)
