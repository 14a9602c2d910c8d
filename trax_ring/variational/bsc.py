"""Binary sparse coding."""

from typing import Any

import jax
import jax.numpy as jnp

from trax_ring.support.config import configurable
from trax_ring.variational import built_in, sparse
from trax_ring.variational.built_in import BuiltIn, start
from trax_ring.variational.joint import Joint


class _BSCJoint(Joint):
    """Expands |y - Ws|² with the Gram matrix, so that a state's cost does not depend on D."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.W = self.theta["W"]
        self.constant = self.log_prior_of_silence + self.gaussian_constant
        self._silent = -jnp.square(self.data).sum(axis=1, keepdims=True) / (2 * self.sigma2)
        self._linear = self.log_odds + self.data @ self.W / self.sigma2
        self._pairs = -self.W.T @ self.W / (2 * self.sigma2)

    def lpj(self, states: jax.Array) -> jax.Array:
        if self.observed is None:
            return self._silent + sparse.quadratic_form(states, self._linear, self._pairs)
        bits = self.bits(states)
        return bits @ self.log_odds - self.squared_errors(bits @ self.W.T) / (2 * self.sigma2)

    def statistics(self, states: jax.Array, q: jax.Array) -> Any:
        return {
            "ys": self.data.T @ self.codes(states, q),
            "ss": sparse.second_moment(states, q, self.n_latents),
            "yy": self.data_energy(q),
        }

    def addition_gains(self, states: jax.Array) -> jax.Array:
        residuals = self.masked(self.data[:, None] - self.bits(states) @ self.W.T)
        norms = self.observed_totals(jnp.square(self.W))[:, None]
        return self.log_odds + (residuals @ self.W - norms / 2) / self.sigma2


@configurable
class BSC(BuiltIn):
    """Binary sparse coding: s_h ~ Bernoulli(pies_h), and y ~ N(W s, sigma2 I).

    Args:
      H: The number of latent units.
      D: The number of entries of a point.
      W_init: `[D, H]`; by default uniform in (0, 1).
      sigma2_init: `[1]` or a number; by default 1.
      pies_init: `[H]` (`[1]` for a shared prior) or a number; by default 1 / H.
      individual_priors: False gives all units one shared prior.
      precision: The type of the parameters. The arithmetic is float64 either way.
    """

    _joint_type = _BSCJoint

    def __init__(
        self,
        H: int,
        D: int,
        W_init: Any = None,
        sigma2_init: Any = None,
        pies_init: Any = None,
        individual_priors: bool = True,
        precision: Any = "float64",
    ) -> None:
        n_priors = H if individual_priors else 1
        theta = {
            "pies": start("pies", pies_init, (n_priors,), built_in.sparse_prior(H)),
            "W": start("W", W_init, (D, H), jax.random.uniform),
            "sigma2": start("sigma2", sigma2_init, (1,), 1.0),
        }
        super().__init__(H, D, theta, precision)
        self._options = {"individual_priors": individual_priors}

    def _maximised(self, theta: dict[str, Any], sums: Any, n_points: Any, rng: Any) -> Any:
        W = theta["W"]
        pies = jnp.diag(sums["ss"]) / n_points
        if not self._options["individual_priors"]:
            pies = pies.mean(keepdims=True)
        squared_error = sums["yy"] + jnp.sum(W * (W @ sums["ss"] - 2 * sums["ys"]))
        return {
            "pies": built_in.probabilities(pies, theta["pies"]),
            "W": built_in.repaired(built_in.least_squares(sums["ys"], sums["ss"], W), W, rng),
            "sigma2": built_in.variance(squared_error / (n_points * len(W)), theta["sigma2"]),
        }
