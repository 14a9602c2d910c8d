"""Gaussian and Poisson mixtures: models in which exactly one unit is active."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.support.config import configurable
from trax_ring.variational import bits, built_in
from trax_ring.variational.built_in import BuiltIn, start
from trax_ring.variational.joint import Joint


class _MixtureJoint(Joint):
    """Scores every cause by matrix products; a state only picks its column."""

    by_cause: jax.Array
    """`[B, H]`: the lpj of each cause."""

    def lpj(self, states: jax.Array) -> jax.Array:
        cause, _ = bits.pop_first(bits.words_of(states), self.n_latents)
        lpj = jnp.take_along_axis(self.by_cause, cause, axis=1, mode="clip")
        return jnp.where(bits.count(states) == 1, lpj, -jnp.inf)

    def statistics(self, states: jax.Array, q: jax.Array) -> Any:
        shares = self.codes(states, q)
        return {"s": shares.sum(axis=0), "ys": self.data.T @ shares, "yy": self.data_energy(q)}


class _GaussianJoint(_MixtureJoint):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        W = self.theta["W"]
        distances = jnp.square(self.data).sum(axis=1, keepdims=True) - 2 * self.data @ W
        distances += self.observed_totals(jnp.square(W))
        self.by_cause = jnp.log(self.pies) - distances / (2 * self.sigma2)
        self.constant = self.gaussian_constant


class _PoissonJoint(_MixtureJoint):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        rates = self.theta["W"] + np.finfo(np.float32).tiny
        likelihoods = self.data @ jnp.log(rates) - self.observed_totals(rates)
        self.by_cause = jnp.log(self.pies) + likelihoods
        self.constant = -jax.lax.lgamma(self.data + 1).sum(axis=1)


class _Mixture(BuiltIn):
    single_cause = True

    def _maximised(self, theta: dict[str, Any], sums: Any, n_points: Any, rng: Any) -> Any:
        return {
            "pies": built_in.probabilities(sums["s"] / n_points, theta["pies"]),
            "W": built_in.repaired(sums["ys"] / sums["s"], theta["W"], rng),
        }


@configurable
class GMM(_Mixture):
    """A Gaussian mixture: cause h has probability pies_h, and y ~ N(W[:, h], sigma2 I).

    Args:
      H: The number of components.
      D: The number of entries of a point.
      W_init: `[D, H]`; by default uniform in (0, 1).
      sigma2_init: `[1]` or a number; by default 1.
      pies_init: `[H]`; by default 1 / H.
      precision: The type of the parameters. The arithmetic is float64 either way.
    """

    _joint_type = _GaussianJoint

    def __init__(
        self,
        H: int,
        D: int,
        W_init: Any = None,
        sigma2_init: Any = None,
        pies_init: Any = None,
        precision: Any = "float64",
    ) -> None:
        noise = start("sigma2", sigma2_init, (1,), 1.0)
        super().__init__(H, D, {**_components(H, D, W_init, pies_init), "sigma2": noise}, precision)

    def _maximised(self, theta: dict[str, Any], sums: Any, n_points: Any, rng: Any) -> Any:
        W = theta["W"]
        squared_error = sums["yy"] + jnp.sum(W * (W * sums["s"] - 2 * sums["ys"]))
        sigma2 = built_in.variance(squared_error / (n_points * len(W)), theta["sigma2"])
        return {**super()._maximised(theta, sums, n_points, rng), "sigma2": sigma2}


@configurable
class PMM(_Mixture):
    """A Poisson mixture: cause h has probability pies_h, and y_d ~ Poisson(W[d, h]).

    Args:
      H: The number of components.
      D: The number of entries of a point.
      W_init: `[D, H]`, not negative; by default uniform in (0, 1).
      pies_init: `[H]`; by default 1 / H.
      precision: The type of the parameters. The arithmetic is float64 either way.
    """

    _joint_type = _PoissonJoint

    def __init__(
        self, H: int, D: int, W_init: Any = None, pies_init: Any = None, precision: Any = "float64"
    ) -> None:
        super().__init__(H, D, _components(H, D, W_init, pies_init), precision)
        if W_init is not None and np.min(W_init) < 0:
            raise ValueError("The initial W holds rates, which cannot be negative.")

    def check_data(self, data: Any) -> None:
        super().check_data(data)
        self._refuse(np.asarray(data), np.asarray(data) < 0, "counts, which are not negative")

    def _maximised(self, theta: dict[str, Any], sums: Any, n_points: Any, rng: Any) -> Any:
        theta = super()._maximised(theta, sums, n_points, rng)
        return {**theta, "W": jnp.maximum(theta["W"], built_in.FLOOR)}

    def _feasible(self, W: np.ndarray) -> np.ndarray:
        return np.maximum(W, built_in.FLOOR)

    def _sample(self, states: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return generator.poisson(states @ self.theta["W"].T).astype(self.precision)


def _components(H: int, D: int, W_init: Any, pies_init: Any) -> dict[str, Any]:
    return {
        "pies": start("pies", pies_init, (H,), 1 / max(H, 1), may_be_certain=True),
        "W": start("W", W_init, (D, H), jax.random.uniform),
    }
