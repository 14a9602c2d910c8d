"""E-steps that enumerate or sample states, and what all searches share."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_fields
from trax_ring.support.config import configurable
from trax_ring.train.rules.em_protocols import Search
from trax_ring.variational import bits, hdf5, sparse
from trax_ring.variational.joint import Joint
from trax_ring.variational.model import Model, all_states, one_hot_states
from trax_ring.variational.selection import keep_best

MOST_STATES = 2**28
"""Over all points. Each takes at least 12 bytes, several times over while an epoch runs."""


class EStepConfig(Search):
    """How each point's states start and improve: the `search` of `rules.VariationalEM`."""

    @property
    def n_candidates(self) -> int:
        return 0

    def improve(self, joint: Joint, states: Any, lpj: Any, keys: Any) -> tuple[Any, Any, Any]:
        return states, lpj, jnp.zeros(len(states), jnp.int32)

    def as_dict(self) -> dict[str, Any]:
        """The fields, as the log stores them."""
        return dict(vars(self))

    def _check_size(self, model: Model, n_points: int, n_states: int) -> None:
        if model.single_cause and not isinstance(self, FullEMSingleCauseConfig):
            raise ValueError(
                f"In {model.name} exactly one unit is active, so {type(self).__name__} does not "
                f"fit it. Use FullEMSingleCauseConfig({model.shape[1]})."
            )
        if n_points * n_states > MOST_STATES:
            raise ValueError(
                f"{n_states:,} states for each of {n_points:,} points exceed the limit of "
                f"{MOST_STATES:,} in all. Keep fewer states per point, as EVOConfig can."
            )


@dataclasses.dataclass(frozen=True)
class _Enumeration(EStepConfig):
    n_latents: int

    def __post_init__(self) -> None:
        check_fields(self, "n_latents")

    def _check_size(self, model: Model, n_points: int, n_states: int) -> None:
        if self.n_latents != model.shape[1]:
            raise ValueError(
                f"{type(self).__name__} has n_latents={self.n_latents}, but the model has "
                f"{model.shape[1]} latent units."
            )
        super()._check_size(model, n_points, n_states)


@configurable
@dataclasses.dataclass(frozen=True)
class FullEMConfig(_Enumeration):
    """Exact EM: every point holds all 2^n_latents states, in counting order."""

    @property
    def n_states(self) -> int:
        """States per point."""
        return 2 ** int(self.n_latents)

    def initial_states(self, model: Model, n_points: int, rng: Any) -> np.ndarray:
        self._check_size(model, n_points, self.n_states)
        return _for_each_point(all_states(self.n_latents), n_points)


@configurable
@dataclasses.dataclass(frozen=True)
class FullEMSingleCauseConfig(_Enumeration):
    """Exact EM for mixtures: every point holds the `n_latents` states with one active unit."""

    @property
    def n_states(self) -> int:
        """States per point."""
        return self.n_latents

    def initial_states(self, model: Model, n_points: int, rng: Any) -> np.ndarray:
        self._check_size(model, n_points, self.n_states)
        return _for_each_point(one_hot_states(self.n_latents), n_points)


class TruncatedSearch(EStepConfig):
    """Keeps `n_states` states per point, from a random sparse start or from `K_init_file`."""

    n_states: int
    K_init_file: PathLike | None

    def initial_states(self, model: Model, n_points: int, rng: Any) -> np.ndarray:
        n_latents = model.shape[1]
        self._check_size(model, n_points, self.n_states)
        if self.n_states > 2**n_latents:
            raise ValueError(
                f"n_states is {self.n_states}, but {n_latents} latent units have only "
                f"{2**n_latents} states. Lower n_states, or use FullEMConfig({n_latents})."
            )
        if self.K_init_file is not None:
            return _stored_states(self.K_init_file, (n_points, self.n_states, n_latents))
        return _for_each_point(_sparse_states(self.n_states, n_latents, rng), n_points)


@configurable
@dataclasses.dataclass(frozen=True)
class RandomSamplingConfig(TruncatedSearch):
    """Proposes `n_samples` states whose units are each active with probability `sparsity`."""

    n_states: int
    n_samples: int
    sparsity: float = 0.5
    K_init_file: PathLike | None = None

    def __post_init__(self) -> None:
        check_fields(self, "n_states", "n_samples")
        if not 0 < self.sparsity < 1:
            raise ValueError(f"sparsity must lie between 0 and 1; got {self.sparsity}.")

    @property
    def n_candidates(self) -> int:
        return self.n_samples

    def improve(self, joint: Joint, states: Any, lpj: Any, keys: Any) -> tuple[Any, Any, Any]:
        candidates = bits.pack(uniforms(keys, self.n_samples, joint.n_latents) < self.sparsity)
        return keep_best(states, lpj, candidates, joint.lpj(candidates))


@configurable
@dataclasses.dataclass(frozen=True)
class TVSConfig(TruncatedSearch):
    """Truncated variational sampling: proposals from the prior and from each point's marginals."""

    n_states: int
    n_prior_samples: int
    n_marginal_samples: int
    K_init_file: PathLike | None = None

    def __post_init__(self) -> None:
        check_fields(self, "n_states", "n_prior_samples", "n_marginal_samples")

    @property
    def n_candidates(self) -> int:
        return self.n_prior_samples + self.n_marginal_samples

    def improve(self, joint: Joint, states: Any, lpj: Any, keys: Any) -> tuple[Any, Any, Any]:
        marginals = sparse.first_moment(states, jax.nn.softmax(lpj), joint.n_latents)
        from_prior = np.arange(self.n_candidates)[:, None] < self.n_prior_samples
        chances = jnp.where(from_prior, joint.pies, marginals[:, None])
        candidates = bits.pack(uniforms(keys, self.n_candidates, joint.n_latents) < chances)
        return keep_best(states, lpj, candidates, joint.lpj(candidates))


@configurable
@dataclasses.dataclass(frozen=True)
class PursuitConfig(TruncatedSearch):
    """Greedy search, like matching pursuit: adds the units that promise most to the best state.

    With many latent units it needs far fewer proposals than random flips. BSC and SSSC rate all
    units by one matrix product; other models score each of them.

    Attributes:
      n_states: States kept per point.
      n_parents: The best state, and `n_parents - 1` copies of it with a random unit removed.
      n_children: How many additions each parent tries.
      n_generations: Rounds per epoch, each starting from the best state so far.
      max_active: If given, no proposal has more active units than this.
      K_init_file: An HDF5 file with `initial_states` or `states`, `[N, S, H]`.
    """

    n_states: int
    n_parents: int = 2
    n_children: int = 4
    n_generations: int = 1
    max_active: int | None = None
    K_init_file: PathLike | None = None

    def __post_init__(self) -> None:
        check_fields(self, "n_states", "n_parents", "n_children", "n_generations", "max_active")

    @property
    def n_candidates(self) -> int:
        return self.n_parents * (self.n_children + 1) - 1

    def improve(self, joint: Joint, states: Any, lpj: Any, keys: Any) -> tuple[Any, Any, Any]:
        def generation(kept: Any, draws: jax.Array) -> tuple[Any, None]:
            best = jnp.take_along_axis(kept[0], kept[1].argmax(axis=1)[:, None, None], axis=1)
            candidates = self._neighbours(joint, best, draws)
            return keep_best(kept[0], kept[1], candidates, joint.lpj(candidates))[:2], None

        draws = uniforms(keys, self.n_generations, self.n_parents - 1).swapaxes(0, 1)
        (found, lpj), _ = jax.lax.scan(generation, (states, lpj), draws)
        is_old = (found[:, :, None] == states[:, None]).all(axis=-1).any(axis=-1)
        return found, lpj, jnp.sum(~is_old, axis=1, dtype=jnp.int32)

    def _neighbours(self, joint: Joint, best: jax.Array, draws: jax.Array) -> jax.Array:
        n_latents = joint.n_latents
        removed = _nth_active(best, (draws * bits.count(best)).astype(jnp.int32), n_latents)
        parents = jnp.concatenate([best, best ^ bits.only(removed, n_latents)], axis=1)
        is_taken = bits.unpack(best, n_latents, bool)
        gains = jnp.where(is_taken, -jnp.inf, joint.addition_gains(parents))
        _, added = jax.lax.top_k(gains.astype(jnp.float32), min(self.n_children, n_latents))
        is_full = bits.count(parents)[..., None] >= (self.max_active or n_latents)
        children = parents[:, :, None] | bits.only(jnp.where(is_full, n_latents, added), n_latents)
        return jnp.concatenate([parents[:, 1:], children.reshape(len(best), -1, best.shape[2])], 1)


def uniforms(keys: jax.Array, *shape: int) -> jax.Array:
    """`[B, *shape]` of draws from [0, 1), each point's from its own key."""
    flat = jax.vmap(lambda key: jax.random.uniform(key, (math.prod(shape),), jnp.float32))(keys)
    return flat.reshape(len(keys), *shape)  # drawing in that shape takes longer to compile


def _nth_active(states: jax.Array, places: jax.Array, n_latents: int) -> jax.Array:
    def visit(found: Any, unit: jax.Array) -> Any:
        return jnp.where(found[1] == places, unit, found[0]), found[1] + 1

    nothing = jnp.full(places.shape, n_latents, jnp.int32)
    return sparse.fold_units(visit, (nothing, 0), states, n_latents)[0]


def _for_each_point(states: np.ndarray, n_points: int) -> np.ndarray:
    return np.tile(states, (n_points, 1, 1))


def _sparse_states(n_states: int, n_latents: int, rng: Any) -> np.ndarray:
    """Distinct states with about one active unit, and more once the sparse ones run out."""
    generator = np.random.default_rng(np.asarray(jax.random.key_data(rng)))
    found: dict[bytes, np.ndarray] = {}
    chance = 1 / n_latents
    while len(found) < n_states:
        drawn = generator.random((4 * n_states, n_latents)) < min(chance, 0.5)
        found |= {state.tobytes(): state for state in bits.pack_on_host(drawn)}
        chance *= 1.2
    return np.stack(list(found.values())[:n_states])


def _stored_states(path: PathLike, shape: tuple[int, int, int]) -> np.ndarray:
    states = hdf5.read_array(path, "initial_states", "states")
    if states.shape != shape:
        raise ValueError(
            f"The states in {path} have shape {states.shape}, but (points, n_states, latent "
            f"units) is {shape}."
        )
    if not ((states == 0) | (states == 1)).all():
        raise ValueError(f"The states in {path} must hold only 0 and 1.")
    packed = bits.pack_on_host(states)
    ordered = np.sort(packed.view(f"V{packed.shape[2] * packed.itemsize}")[..., 0], axis=1)
    repeating = np.flatnonzero((ordered[:, 1:] == ordered[:, :-1]).any(axis=1))
    if len(repeating):
        raise ValueError(
            f"Point {repeating[0]} in {path} holds a state twice, which would overstate the free "
            "energy. Give each point distinct states."
        )
    return packed
