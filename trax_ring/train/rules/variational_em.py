"""Truncated variational EM: search each point's set of binary states, then the M-step.

The rule knows models and searches only through the three protocols below, which
`trax_ring.variational` implements. States are bit-packed: `[points, states, words]` of uint32.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.support.checks import check_fields
from trax_ring.support.config import configurable
from trax_ring.support.recipes import incidental
from trax_ring.support.types import Key, Tree
from trax_ring.train.batches import Batch
from trax_ring.train.rules.base import Metrics, Objective, Sharded, Step, UpdateRule, Variables
from trax_ring.train.rules.em_epoch import Epoch

SPLITS = ("train", "valid")


class Joint(Protocol):
    """log p(y, s) at fixed weights for B points y, as a function of their states s."""

    constant: jax.Array
    """`[B]`: the terms that do not depend on the state."""

    def lpj(self, states: jax.Array) -> Any:
        """`[B, S]`: the other terms, called the log-pseudo-joint."""

    def mean(self, states: jax.Array, q: jax.Array) -> Any:
        """`[B, D]`: the noise-free data expected under the probabilities `q` `[B, S]`."""

    def statistics(self, states: jax.Array, q: jax.Array) -> Tree:
        """What the M-step needs, summed over points. A point whose `q` is zero adds nothing."""


@runtime_checkable
class LatentModel(Protocol):
    """A layer that models data by binary latent units."""

    @property
    def learns_by_gradient(self) -> bool:
        """Whether `descend` follows each batch."""

    def check_data(self, data: jax.Array) -> None:
        """Raises ValueError unless the model can explain `data`."""

    def parameter_names(self) -> Tree:
        """A tree like the weights, with a name for each array."""

    def joint(self, weights: Tree, state: Tree, data: jax.Array, has_missing: bool) -> Joint:
        """The joint for `data` `[B, D]`; with `has_missing`, NaN entries count as unobserved."""

    def m_step(self, weights: Tree, sums: Tree, n_points: jax.Array, rng: Key) -> Tree:
        """The weights after an epoch whose `Joint.statistics` add up to `sums`."""

    def init_optimizer(self, weights: Tree) -> Tree:
        """The slots that `descend` starts from."""

    def descend(self, weights: Tree, gradients: Tree, slots: Tree) -> tuple[Tree, Tree]:
        """Weights and slots after one step against `gradients`."""


class Search(Protocol):
    """A way to find better states for each point."""

    @property
    def n_candidates(self) -> int:
        """How many new states `improve` holds per point."""

    def initial_states(self, model: Any, n_points: int, rng: Key) -> Any:
        """Distinct states for each point."""

    def improve(
        self, joint: Any, states: jax.Array, lpj: jax.Array, keys: Key
    ) -> tuple[Any, Any, Any]:
        """Distinct states that are no worse, their lpj, and how many are new `[B]`.

        `keys` has one random key per point.
        """


@configurable
@incidental("reconstruct", "reconstruct_at")
@dataclasses.dataclass
class VariationalEM(UpdateRule):
    """One epoch of truncated variational EM for each training step.

    The batch is the whole data set, `(data,)` or `(data, validation_data)`, each `[N, D]` with NaN
    where a value is missing. Random draws belong to points, so the devices do not change a run.
    The metrics are `free_energy` (per point; `loss` is its negative) and `substitutions` (new
    states per point), and the same with the prefix `valid_`.

    The rule's state has, for `train` and `valid`, those metrics and `points`: `states`, `lpj`
    and, if asked for, `reconstruction` and `best_states`.

    Attributes:
      search: The E-step, such as `variational.EVOConfig`.
      batch_size: Points per gradient step, for models that take such steps.
      shuffle: Whether each epoch draws new batches.
      drop_last: Skip the points that do not fill a batch.
      learn: False runs only E-steps.
      rollback: Parameters that return to their old values if an M-step lowers the free energy.
      evaluate_at_end: Report the training free energy after the M-step instead of before.
      reconstruct: Keep each point's posterior mean.
      keep_best_states: Keep the states of the epoch with the highest free energy.
      warmup_steps: How many first steps run only the E-step.
      measure_first: The first step changes nothing, and so measures the initial states.
      reconstruct_at: With `reconstruct`, the only steps that do so, counted from 0.
    """

    search: Search
    batch_size: int = 32
    shuffle: bool = True
    drop_last: bool = False
    learn: bool = True
    rollback: Sequence[str] = ()
    evaluate_at_end: bool = False
    reconstruct: bool = False
    keep_best_states: bool = False
    warmup_steps: int = 0
    measure_first: bool = False
    reconstruct_at: Sequence[int] | None = None

    float64 = True
    needs_shares = True

    def init(
        self, objective: Objective, weights: Tree, state: Tree, batch: Batch, rng: Key
    ) -> Variables:
        model = _latent_model(objective)
        self._check(model, batch)
        kept = {
            name: self._first_split(model, np.asarray(data), rng)
            for name, data in zip(SPLITS, batch, strict=False)
        }
        slots = model.init_optimizer(weights[0]) if model.learns_by_gradient else ()
        return Variables(weights, state, {**kept, "slots": slots})

    def update(
        self, objective: Objective, variables: Variables, batch: Batch, step: Step
    ) -> tuple[Variables, Metrics]:
        weights, slots = variables.weights[0], variables.rule_state["slots"]
        kept, metrics = {}, {}
        for index, (name, data) in enumerate(zip(SPLITS, batch, strict=False)):
            old = variables.rule_state[name]
            own_step = step._replace(rng=jax.random.fold_in(step.rng, index))
            epoch = Epoch(self, _latent_model(objective), variables.state[0], old, data, own_step)
            if self.learn and name == "train":
                weights, slots, outcome = epoch.train(weights, slots)
            else:
                outcome = epoch.infer(weights)
            kept[name] = epoch.kept_after(outcome)
            for metric in ("free_energy", "substitutions"):
                metrics[f"{name}_{metric}".removeprefix("train_")] = kept[name][metric]
        # The free energy is that of the old weights, so it alone would let broken ones through.
        is_sound = jnp.all(jnp.stack([jnp.isfinite(w).all() for w in jax.tree.leaves(weights)]))
        metrics["loss"] = jnp.where(is_sound, -metrics["free_energy"], jnp.nan)
        all_weights = (weights, *variables.weights[1:])
        return Variables(all_weights, variables.state, {**kept, "slots": slots}), metrics

    def _check(self, model: LatentModel, batch: Batch) -> None:
        if len(batch) > len(SPLITS):
            raise ValueError(
                f"VariationalEM takes (data,) or (data, validation_data); got {len(batch)} fields."
            )
        for data in batch:
            model.check_data(data)
        check_fields(self, "batch_size")
        check_fields(self, "warmup_steps", least=0)
        if self.drop_last and self.batch_size > min(map(len, batch)):
            raise ValueError(
                f"drop_last would drop every point: batch_size is {self.batch_size}, "
                f"but there are only {min(map(len, batch))}."
            )
        names = jax.tree.leaves(model.parameter_names())
        if unknown := [name for name in self.rollback if name not in names]:
            raise ValueError(f"Cannot roll back {unknown}: the model's parameters are {names}.")

    def _first_split(self, model: LatentModel, data: np.ndarray, rng: Key) -> dict[str, Any]:
        states = self.search.initial_states(model, len(data), rng)
        points = {
            "number": np.arange(1, len(data) + 1, dtype=np.int32),  # 0 marks the padding
            "states": states,
            "lpj": np.zeros(states.shape[:2]),
        }
        split = {"free_energy": np.float64(0), "substitutions": np.float64(0)}
        if self.reconstruct:
            points["reconstruction"] = np.zeros(data.shape)
        if self.keep_best_states:
            points["best_states"], split["best_free_energy"] = states, np.float64(-np.inf)
        if n_missing := np.isnan(data).sum():
            split["n_missing"] = n_missing  # its presence has `update` compile the masked path
        return {**split, "points": Sharded(points)}


def _latent_model(objective: Objective) -> LatentModel:
    model: Any = objective.model
    if not isinstance(model, LatentModel):
        raise ValueError(
            f"VariationalEM cannot train {model.name}: it needs a model of trax_ring.variational, "
            "such as BSC, or your own subclass of variational.Model."
        )
    return model
