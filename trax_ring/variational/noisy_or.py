"""The noisy-OR model of binary data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.support.config import configurable
from trax_ring.variational import bits, built_in, sparse
from trax_ring.variational.built_in import BuiltIn, start
from trax_ring.variational.joint import IMPOSSIBLE, Joint

_EPS = 1e-7


class _NoisyORJoint(Joint):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.constant = jnp.full(len(self.data), self.log_prior_of_silence)
        self._misses = 1 - sparse.padded(self.theta["W"]).T

    def lpj(self, states: jax.Array) -> jax.Array:
        off = jnp.clip(self._chance_of_zero(states), _EPS, 1 - _EPS)
        likelihood = self.sum_observed(jnp.log(jnp.where(self.data[:, None] > 0, 1 - off, off)))
        of_silence = jnp.where(self.data.any(axis=1, keepdims=True), IMPOSSIBLE, 0)
        lpj = self.bits(states) @ self.log_odds + likelihood
        return jnp.where(bits.count(states) == 0, of_silence, lpj)

    def mean(self, states: jax.Array, q: jax.Array) -> jax.Array:
        return jnp.einsum("bs,bsd->bd", q, 1 - self._chance_of_zero(states))

    def statistics(self, states: jax.Array, q: jax.Array) -> Any:
        off = self._chance_of_zero(states)

        def add_unit(sums: Any, unit: jax.Array) -> Any:
            misses = jnp.maximum(self._misses[unit], _EPS)
            share = q[..., None] / (misses * (1 - off) + _EPS)
            return (
                sums[0].at[unit].add((self.data[:, None] - 1) * share),
                sums[1].at[unit].add(share * off / misses),
            )

        zeros = jnp.zeros_like(self._misses)
        above, below = sparse.fold_units(add_unit, (zeros, zeros), states, self.n_latents)
        activity = self.codes(states, q).sum(axis=0)
        return {"s": activity, "numerator": above[:-1].T, "denominator": below[:-1].T}

    def _chance_of_zero(self, states: jax.Array) -> jax.Array:
        """`[B, S, D]`: the probability that no active unit switches an entry on."""
        ones = jnp.ones((*states.shape[:2], self.data.shape[1]), self.dtype)
        return sparse.fold_units(
            lambda product, unit: product * self._misses[unit], ones, states, self.n_latents
        )


@configurable
class NoisyOR(BuiltIn):
    """Each active unit h switches entry d of a binary point on with probability W[d, h].

    Its M-step is a fixed-point step that can lower the free energy, which is what
    `ExpConfig(rollback_if_F_decreases=["W"])` guards against.

    Args:
      H: The number of latent units.
      D: The number of entries of a point.
      W_init: `[D, H]`, from 0 to 1; by default uniform.
      pi_init: `[H]` or a number; by default 1 / H.
      precision: The type of the parameters. The arithmetic is float64 either way.
    """

    _joint_type = _NoisyORJoint

    def __init__(
        self, H: int, D: int, W_init: Any = None, pi_init: Any = None, precision: Any = "float64"
    ) -> None:
        theta = {
            "pies": start("pies", pi_init, (H,), built_in.sparse_prior(H)),
            "W": start("W", W_init, (D, H), jax.random.uniform),
        }
        if W_init is not None and not 0 <= np.min(W_init) <= np.max(W_init) <= 1:
            raise ValueError("The initial W holds probabilities, which lie between 0 and 1.")
        super().__init__(H, D, theta, precision)

    def check_data(self, data: Any) -> None:
        super().check_data(data)
        self._require_binary(data)

    def _maximised(self, theta: dict[str, Any], sums: Any, n_points: Any, rng: Any) -> Any:
        W = 1 + sums["numerator"] / (sums["denominator"] + _EPS)
        return {"pies": self._feasible(sums["s"] / n_points), "W": self._feasible(W)}

    def _feasible(self, W: Any) -> Any:
        return W.clip(_EPS, 1 - _EPS)

    def _sample(self, states: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        log_misses = np.log(np.maximum(1 - self.theta["W"], np.finfo(self.precision).tiny))
        off = np.exp(states @ log_misses.T)
        return (generator.random(off.shape) >= off).astype(np.uint8)
