"""Random numbers. Keys are raw `uint32[2]` arrays, so that they can be stored as they are."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.random import bernoulli, fold_in, normal, split, uniform

__all__ = ["bernoulli", "fold_in", "get_prng", "normal", "randint", "split", "uniform"]


def get_prng(seed: Any) -> jax.Array:
    """Returns the key for an integer seed."""
    return jax.random.PRNGKey(seed)


def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = jnp.int32) -> jax.Array:
    """Draws integers from `minval` up to, but without, `maxval`."""
    return jax.random.randint(key, shape, minval, maxval, dtype)
