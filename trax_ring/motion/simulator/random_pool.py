"""All the random numbers of one sequence, from one call to the generator."""

import math

import jax
import jax.numpy as jnp
from jax import Array


class RandomPool:
    """Hands out `size` random numbers of 16 bits each, in the order in which they are asked for.

    Each call to `jax.random` compiles to a loop of its own, and a dozen of those would take longer
    to compile than the rest of the simulator.
    """

    def __init__(self, key: Array, size: int) -> None:
        self._bits = jax.random.bits(key, (-(-size // 2),), jnp.uint32).view(jnp.uint16)
        self._n_used = 0

    def uniform(self, *shape: int) -> Array:
        """Numbers strictly between 0 and 1."""
        start, self._n_used = self._n_used, self._n_used + math.prod(shape)
        bits = self._bits[start : self._n_used].reshape(shape)
        return (bits.astype(jnp.float32) + 0.5) / 2**16

    def normal(self, *shape: int) -> Array:
        """Numbers from the standard normal distribution."""
        return math.sqrt(2) * jax.lax.erf_inv(2 * self.uniform(*shape) - 1)
