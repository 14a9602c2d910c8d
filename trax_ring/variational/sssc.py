"""Spike-and-slab sparse coding, computed on the active units of each state only."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.support.config import configurable
from trax_ring.variational import built_in, sparse
from trax_ring.variational.built_in import BuiltIn, start
from trax_ring.variational.joint import Joint
from trax_ring.variational.sparse import add_at, look_up, padded

FEW_UNITS = 16


class _Slab(NamedTuple):
    """The Gaussian posterior of the k active amplitudes, for a block of M states."""

    lpj: jax.Array
    kappa: jax.Array
    """`[k, M]`"""
    covariance: jax.Array
    """`[k, k, M]`"""


class SSSCJoint(Joint):
    """With `most_active`, denser states count as impossible, and less has to be compiled."""

    def __init__(self, *arguments: Any, most_active: int | None = None) -> None:
        super().__init__(*arguments)
        self._most_active = min(most_active or self.n_latents, self.n_latents)
        self.W = self.theta["W"]
        self.constant = self.log_prior_of_silence + self.gaussian_constant
        self._atoms = padded(self.W).T / jnp.sqrt(self.sigma2)
        self._gram = self._atoms @ self._atoms.T
        self._projections = self.data @ self._atoms.T / jnp.sqrt(self.sigma2)
        self._energies = jnp.square(self.data).sum(axis=1) / self.sigma2
        self._log_odds = padded(self.log_odds)
        self._mus, self._Psi = padded(self.theta["mus"]), padded(self.theta["Psi"], 2)

    @property
    def pies(self) -> jax.Array:
        return jnp.clip(super().pies, 0.01, 0.99)

    def lpj(self, states: jax.Array) -> jax.Array:
        def visit(found: Any, rows: Any, _: Any, units: Any, slab: _Slab) -> Any:
            return found.at[rows].set(slab.lpj)

        unscored = jnp.full(states.shape[0] * states.shape[1], -jnp.inf, self.dtype)
        found = self._fold(visit, unscored, states)
        return built_in.finite_or(found, jnp.finfo(self.dtype).min).reshape(states.shape[:2])

    def codes(self, states: jax.Array, q: jax.Array) -> jax.Array:
        return self._amplitudes(states, q, states.shape[1])

    def statistics(self, states: jax.Array, q: jax.Array) -> Any:
        def visit(sums: Any, rows: Any, is_live: Any, units: Any, slab: _Slab) -> Any:
            weight = jnp.where(is_live, q.ravel()[rows], 0)
            second = slab.covariance + slab.kappa[:, None] * slab.kappa
            return (
                add_at(sums[0], rows // q.shape[1], units, _weighted(weight, slab.kappa)),
                add_at(sums[1], units[:, None], units, _weighted(weight, second)),
            )

        size = self.n_latents + 1
        zeros = jnp.zeros((len(q), size), self.dtype), jnp.zeros((size, size), self.dtype)
        kappa, second = self._fold(visit, zeros, states)
        kappa = kappa[:, :-1]
        return {
            "ss": sparse.second_moment(states, q, self.n_latents),
            "zz": second[:-1, :-1],
            "z": kappa.sum(axis=0),
            "yz": self.data.T @ kappa,
            "yy": self.data_energy(q),
            "mm": kappa.T @ kappa,
        }

    def addition_gains(self, states: jax.Array) -> jax.Array:
        """As if the amplitudes of the active units stayed at their means."""
        kappa = self._amplitudes(states, jnp.ones(states.shape[:2], self.dtype), 1)
        means = (kappa @ self.W.T).reshape(*states.shape[:2], -1)
        evidence = self.masked(self.data[:, None] - means) @ self.W / self.sigma2
        mus, psi = self.theta["mus"], jnp.diag(self.theta["Psi"])
        precision = self.observed_totals(jnp.square(self.W))[:, None] / self.sigma2 + 1 / psi
        cost = jnp.log(psi * precision) + jnp.square(mus) / psi
        return self.log_odds - cost / 2 + jnp.square(evidence + mus / psi) / (2 * precision)

    def _amplitudes(self, states: jax.Array, q: jax.Array, group: int) -> jax.Array:
        """`[B * S / group, H]`: q times kappa, summed over each `group` consecutive states."""

        def visit(totals: Any, rows: Any, is_live: Any, units: Any, slab: _Slab) -> Any:
            weight = jnp.where(is_live, q.ravel()[rows], 0)
            return add_at(totals, rows // group, units, _weighted(weight, slab.kappa))

        zeros = jnp.zeros((q.size // group, self.n_latents + 1), self.dtype)
        return self._fold(visit, zeros, states)[:, :-1]

    def _fold(self, visit: Any, carry: Any, states: jax.Array) -> Any:
        def with_slab(carry: Any, rows: Any, is_live: Any, units: Any) -> Any:
            return visit(carry, rows, is_live, units, self._slab(rows // states.shape[1], units))

        flat = states.reshape(-1, states.shape[2])
        return sparse.fold_by_width(with_slab, carry, flat, self.n_latents, self._most_active)

    def _slab(self, points: jax.Array, units: jax.Array) -> _Slab:
        """Two sweeps of bordered matrices give the determinants, the solves and the inverse."""
        is_filling = units == self.n_latents
        n_active = jnp.sum(~is_filling.all(axis=1))
        Psi = look_up(self._Psi, units[:, None], units)
        Psi += np.eye(len(units), dtype=bool)[..., None] & is_filling
        zero = jnp.zeros(len(points), self.dtype)
        prior, prior_factors = _swept(_bordered(Psi, -self._mus[units], zero), n_active)

        if self.observed is None:
            gram = look_up(self._gram, units[:, None], units)
        else:
            atoms = self._atoms[units.T] * self.observed[points, None]
            gram = jnp.einsum("mid,mjd->ijm", atoms, atoms)
        projections = look_up(self._projections, points, units)
        likelihood = _bordered(gram, projections, self._energies[points])
        posterior, factors = _swept(likelihood - prior, n_active)

        per_unit = self._log_odds[units] + jnp.log(prior_factors * factors)
        lpj = per_unit.sum(axis=0) - posterior[-1, -1] / 2
        return _Slab(lpj, posterior[-1, :-1], -posterior[:-1, :-1])


def _some_activity(key: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    return jax.random.uniform(key, shape, dtype, 0.1, 0.6)


def _positive_definite(Psi: jax.Array) -> jax.Array:
    """Lifts the negative eigenvalues that TVO's update can give: they leave states no density."""

    def lifted() -> jax.Array:
        values, vectors = jnp.linalg.eigh(Psi)
        return (vectors * jnp.maximum(values, 1e-6 * jnp.maximum(values[-1], 1))) @ vectors.T

    return jax.lax.cond(jnp.isfinite(jnp.linalg.cholesky(Psi)).all(), lambda: Psi, lifted)


def _weighted(weight: jax.Array, values: jax.Array) -> jax.Array:
    """The product, with zero for a state without weight even if its values are NaN."""
    return jnp.where(weight > 0, weight * values, 0)


@jax.jit
def _bordered(matrix: jax.Array, border: jax.Array, corner: jax.Array) -> jax.Array:
    """`[[matrix, border], [borderᵀ, corner]]`, with the states on the last axis."""
    last_row = jnp.concatenate([border, corner[None]])
    return jnp.concatenate([jnp.concatenate([matrix, border[:, None]], axis=1), last_row[None]])


@jax.jit
def _swept(bordered: jax.Array, n_pivots: Any) -> tuple[jax.Array, jax.Array]:
    """Turns `[[A, b], [bᵀ, c]]` into `[[-A⁻¹, A⁻¹b], [bᵀA⁻¹, c - bᵀA⁻¹b]]`.

    Also returns factors `[k, M]` whose product is 1 / sqrt(det A). An A that is not positive
    definite gives NaN.
    """
    places = np.arange(len(bordered))[:, None]

    def pivot_row(matrix: jax.Array, index: Any) -> jax.Array:
        return jnp.where(places == index, -1, matrix[index]) * jax.lax.rsqrt(matrix[index, index])

    def sweep(index: Any, looped: Any) -> Any:
        # The row comes from the step before: XLA would otherwise compute it again for each entry.
        matrix, row, factors = looped
        is_pivot = places == index
        matrix = jnp.where(is_pivot[:, None] | is_pivot, 0, matrix) - row[:, None] * row
        return matrix, pivot_row(matrix, index + 1), factors.at[index].set(-row[index])

    first = bordered, pivot_row(bordered, 0), jnp.ones_like(bordered[0, :-1])
    swept, _, factors = jax.lax.fori_loop(0, n_pivots, sweep, first)
    return swept, factors


@configurable
class SSSC(BuiltIn):
    """Spike-and-slab sparse coding: y ~ N(W (s * z), sigma2 I), with z ~ N(mus, Psi).

    Args:
      H: The number of latent units.
      D: The number of entries of a point.
      W_init: `[D, H]`; by default uniform in (0, 1).
      sigma2_init: `[1]` or a number; by default 1.
      mus_init: `[H]` or a number; by default standard normal.
      Psi_init: `[H, H]`, symmetric and positive definite; by default the identity.
      pies_init: `[H]` or a number; by default uniform in (0.1, 0.6). The log-joint clips them
        to [0.01, 0.99].
      reformulated_lpj: TVO's choice between two forms of one formula; it changes nothing here.
      use_storage: TVO's cache; it changes nothing here.
      reformulated_psi_update: Use TVO's other update of Psi, made symmetric.
      precision: The type of the parameters. The arithmetic is float64 either way.
    """

    def __init__(
        self,
        H: int,
        D: int,
        W_init: Any = None,
        sigma2_init: Any = None,
        mus_init: Any = None,
        Psi_init: Any = None,
        pies_init: Any = None,
        reformulated_lpj: bool = True,
        use_storage: bool = True,
        reformulated_psi_update: bool = False,
        precision: Any = "float32",
    ) -> None:
        theta = {
            "W": start("W", W_init, (D, H), jax.random.uniform),
            "sigma2": start("sigma2", sigma2_init, (1,), 1.0),
            "mus": start("mus", mus_init, (H,), jax.random.normal),
            "Psi": start("Psi", Psi_init, (H, H), np.eye(H)),
            "pies": start("pies", pies_init, (H,), _some_activity, may_be_certain=True),
        }
        if Psi_init is not None:
            Psi = theta["Psi"]
            if not np.allclose(Psi, Psi.T) or (np.diag(Psi) <= 0).any():
                raise ValueError("The initial Psi must be symmetric, with a positive diagonal.")
        super().__init__(H, D, theta, precision)
        self._options = {
            "reformulated_lpj": reformulated_lpj,
            "use_storage": use_storage,
            "reformulated_psi_update": reformulated_psi_update,
        }
        self._joint_type = _ReformulatedJoint if reformulated_psi_update else SSSCJoint

    def _maximised(self, theta: dict[str, Any], sums: Any, n_points: Any, rng: Any) -> Any:
        W = built_in.least_squares(sums["yz"], sums["zz"], theta["W"])
        W = built_in.repaired(W, theta["W"], rng, deviation=1e-5)
        counts, is_used = jnp.diag(sums["ss"]), built_in.is_used(sums["ss"])
        mus = sums["z"] / (counts + np.finfo(self.precision).eps)
        unexplained = sums["yy"] - jnp.sum(W * (W @ sums["mm"]))
        sigma2 = unexplained / (n_points * len(W)) + built_in.FLOOR
        Psi = built_in.finite_or(self._new_Psi(sums, mus), theta["Psi"])
        return {
            "W": W,
            "sigma2": built_in.variance(sigma2, theta["sigma2"]),
            "mus": jnp.where(is_used, mus, theta["mus"]),
            "Psi": _positive_definite(jnp.where(jnp.diag(~is_used), theta["Psi"], Psi)),
            "pies": counts / n_points,
        }

    def _new_Psi(self, sums: Any, mus: jax.Array) -> jax.Array:
        of_means = sums["ss"] * jnp.outer(mus, mus)
        if self._options["reformulated_psi_update"]:
            scatter = sums["zz"] + of_means - 2 * mus[:, None] * sums["sz"]
        else:
            scatter = sums["zz"] - of_means
        identity = jnp.eye(len(mus))
        inverse = built_in.solve_moment(sums["ss"], identity, ridge=0.0)
        inflation = jnp.diag(inverse) * jnp.diag(sums["ss"])
        inverse = jax.lax.cond(
            jnp.all((inflation >= 0) & (inflation < 1e12)),
            lambda: inverse,
            lambda: built_in.solve_moment(sums["ss"] + 1e-6 * identity, identity, ridge=0.0),
        )
        Psi = scatter * inverse
        return (Psi + Psi.T) / 2 + 1e-6 * identity

    def _sample(self, states: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        theta = self.theta
        amplitudes = generator.multivariate_normal(
            theta["mus"], theta["Psi"], len(states), check_valid="ignore"
        )
        return super()._sample(states * amplitudes, generator)


class _ReformulatedJoint(SSSCJoint):
    def statistics(self, states: jax.Array, q: jax.Array) -> Any:
        activity = sparse.first_moment(states, q, self.n_latents)
        return {**super().statistics(states, q), "sz": activity.T @ self.codes(states, q)}


class FewUnitsSSSC(SSSC):
    """SSSC with independent amplitudes, which cannot make Psi indefinite, and few active units."""

    def __init__(self, H: int, D: int, *, observed_share: float = 1.0, **starts: Any) -> None:
        super().__init__(H, D, **starts, precision="float64")
        self._observed_share = observed_share
        self._joint_type = functools.partial(SSSCJoint, most_active=FEW_UNITS)

    def _maximised(self, theta: dict[str, Any], sums: Any, n_points: Any, rng: Any) -> Any:
        theta = super()._maximised(theta, sums, n_points, rng)
        # Entries that were filled in have no error, so only the others tell of the noise.
        return {**theta, "sigma2": theta["sigma2"] / self._observed_share}

    def _new_Psi(self, sums: Any, mus: jax.Array) -> jax.Array:
        return jnp.diag(jnp.diag(sums["zz"]) / jnp.diag(sums["ss"]) - jnp.square(mus) + 1e-6)
