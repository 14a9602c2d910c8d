"""Matrix products and convolutions that follow mixed precision on every back end."""

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_BFLOAT16 = "BF16_BF16_F32"


def mixed_precision(enabled: bool) -> contextlib.AbstractContextManager[Any]:
    """Has the products traced in a block take their factors in bfloat16."""
    return jax.default_matmul_precision(_BFLOAT16) if enabled else contextlib.nullcontext()


def is_mixed() -> bool:
    """Whether `mixed_precision` is on."""
    return jax.default_matmul_precision.value == _BFLOAT16


def product(a: Any, b: Any, multiply: Callable[[Any, Any], Any] = operator.matmul) -> jax.Array:
    """`multiply(a, b)`, in the dtype that it would have without mixed precision."""
    if not is_mixed():
        return multiply(a, b)
    # JAX's setting alone reaches neither convolutions nor the CPU.
    rounded = multiply(jnp.asarray(a, jnp.bfloat16), jnp.asarray(b, jnp.bfloat16))
    return rounded.astype(jnp.result_type(a, b, float))
