"""Matrix products and convolutions, in full or mixed precision alike on every back end."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from trax_ring.support.types import Array

_MANY_ROWS, _WIDE = 512, 64
_MOST_PARTS, _SMALLEST_PART = 32, 2**17
is_mixed = jax.make_user_context(False)
"""Whether `mixed_precision` is on."""
is_decoding = jax.make_user_context(False)
"""Whether a model is fed a token at a time, so that its time goes into reading the weights."""


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Has the products traced in a block keep all bits of their factors, unless JAX is set not to.

    Left alone, a GPU rounds float32 factors to ten bits, and a TPU to seven.
    """
    with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
        yield


@contextlib.contextmanager
def mixed_precision(enabled: bool) -> Iterator[None]:
    """Has the products traced in a block take their factors in bfloat16, or else in full."""
    with full_precision(), contextlib.ExitStack() as settings:
        if enabled:
            settings.enter_context(is_mixed(True))
            if all(map(_has_bfloat16_algorithm, jax.local_devices())):
                settings.enter_context(jax.default_matmul_precision("BF16_BF16_F32"))
        yield


def matmul(a: Array, b: Array) -> jax.Array:
    """`a @ b`. If it is large, its gradient takes the form that is fastest on a CPU."""
    if not hasattr(b, "ndim"):  # A matrix that is laid out already, as in `MatrixScan`.
        return jnp.asarray(a) @ b
    if b.ndim == 2 and (n_parts := _n_parts(a, b)) > 1:
        parts = a.reshape(n_parts, 1, -1) @ b.reshape(n_parts, -1, b.shape[1])
        return parts.sum(0).reshape(*a.shape[:-1], -1)
    if not (_is_large(a) and isinstance(b.shape[-1], int) and b.shape[-1] >= _WIDE and b.ndim > 1):
        return jnp.matmul(a, b)
    if b.ndim == 2:
        return as_rows(lambda rows: _matmul(rows, b), a)
    return _matmul(a, b) if a.shape[:-2] == b.shape[:-2] else jnp.matmul(a, b)


def matmul_with_rows(a: Array, table: Array) -> jax.Array:
    """`matmul(a, table.T)`"""
    if (n_parts := _n_parts(a, table)) == 1:
        return matmul(a, table.T)
    copies = jnp.broadcast_to(a.reshape(-1), (n_parts, a.shape[-1]))
    parts = jnp.einsum("pvd,pd->pv", table.reshape(n_parts, -1, table.shape[1]), copies)
    return parts.reshape(*a.shape[:-1], -1)


def as_rows(function: Callable[[Array], jax.Array], x: Array) -> jax.Array:
    """A function of the last axis. A large `x` goes as a matrix, which XLA can then overwrite."""
    if not _is_large(x):
        return function(x)
    return function(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


def product(a: Array, b: Array, multiply: Callable[..., jax.Array] = matmul) -> jax.Array:
    """`multiply(a, b)`, in the dtype that it would have without mixed precision."""
    if not is_mixed.value:
        return multiply(a, b)
    # JAX's setting alone reaches neither convolutions nor the CPU.
    rounded = multiply(jnp.asarray(a, jnp.bfloat16), jnp.asarray(b, jnp.bfloat16))
    return rounded.astype(jnp.result_type(a, b, float))


@jax.custom_jvp
def _matmul(a: Array, b: Array) -> jax.Array:
    return jnp.matmul(a, b)


def _tangent(factors: tuple[Array, Array], changes: tuple[Any, Any]) -> tuple[jax.Array, jax.Array]:
    """The gradient for `b` sums over the rows of two arrays, which XLA does at half its speed.

    So the narrower of the two is transposed first, behind a barrier that keeps XLA from undoing it.
    """
    (a, b), (da, db) = factors, changes
    a = jax.lax.optimization_barrier(a)
    if isinstance(db, SymbolicZero):
        return _matmul(a, b), jnp.matmul(da, b)
    if a.shape[-1] <= b.shape[-1]:
        db = db if db.ndim == 2 else jax.lax.optimization_barrier(db)
        change = jnp.einsum("...km,...kn->...mn", jax.lax.optimization_barrier(a.mT), db)
    else:
        turned = jax.lax.optimization_barrier(db.mT)
        change = jax.lax.optimization_barrier(jnp.einsum("...nk,...mk->...nm", turned, a)).mT
    return _matmul(a, b), change if isinstance(da, SymbolicZero) else change + jnp.matmul(da, b)


_matmul.defjvp(_tangent, symbolic_zeros=True)


def _n_parts(a: Array, matrix: Array) -> int:
    """XLA multiplies a vector and a matrix on one core, and a batch of such pairs on all."""
    if not (is_decoding.value and a.size == a.shape[-1] and jax.default_backend() == "cpu"):
        return 1
    most = min(_MOST_PARTS, matrix.size // _SMALLEST_PART)
    return max((n for n in range(1, most + 1) if len(matrix) % n == 0), default=1)


def _is_large(x: Array) -> bool:
    *leading, depth = shape = np.shape(x) or (1,)
    is_known = all(isinstance(size, int) for size in shape) and jax.default_backend() == "cpu"
    return is_known and math.prod(leading) >= _MANY_ROWS and depth >= _WIDE


def _has_bfloat16_algorithm(device: object) -> bool:
    """XLA refuses it on NVIDIA's GPUs before compute capability 8, such as the T4 and V100."""
    return not re.fullmatch(r"[1-7]\.\d+", str(getattr(device, "compute_capability", "")))
