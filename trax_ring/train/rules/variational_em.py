"""Truncated variational EM: search each point's set of binary states, then the M-step."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.support.checks import check_fields
from trax_ring.support.config import configurable
from trax_ring.support.recipes import incidental
from trax_ring.support.types import Key, Tree
from trax_ring.train.batches import Batch
from trax_ring.train.rules.base import Metrics, Objective, Sharded, Step, UpdateRule, Variables
from trax_ring.train.rules.em_protocols import Joint, LatentModel, Search

SPLITS = ("train", "valid")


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
        model = _latent_model(objective)
        kept, metrics = {}, {}
        for index, (name, data) in enumerate(zip(SPLITS, batch, strict=False)):
            old = variables.rule_state[name]
            own_step = step._replace(rng=jax.random.fold_in(step.rng, index))
            epoch = _Epoch(self, model, variables.state[0], old, data, own_step)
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
            split["n_missing"] = n_missing  # Only data with this key are masked.
        return {**split, "points": Sharded(points)}


def _latent_model(objective: Objective) -> LatentModel:
    model: Any = objective.model
    if not isinstance(model, LatentModel):
        raise ValueError(
            f"VariationalEM cannot train {model.name}: it needs a model of trax_ring.variational, "
            "such as BSC, or your own subclass of variational.Model."
        )
    return model


class _Outcome(NamedTuple):
    """What a pass over the points has gathered so far."""

    points: dict[str, Any]
    free_energy: Any = 0.0
    substitutions: Any = 0.0
    sums: Tree = ()
    gradients: Tree = ()


class _Epoch:
    """One device's share of one epoch on one data set, worked off in chunks that fit the cache."""

    def __init__(
        self,
        rule: VariationalEM,
        model: LatentModel,
        state: Tree,
        kept: Tree,
        data: jax.Array,
        step: Step,
    ) -> None:
        self.rule, self.model, self.state, self.kept, self.data = rule, model, state, kept, data
        self.searches = step.number > 0 if rule.measure_first else True
        first_to_learn = max(rule.warmup_steps, int(rule.measure_first))
        self.learns = step.number >= first_to_learn if first_to_learn else True
        at = rule.reconstruct_at
        self.reconstructs = True if at is None else jnp.isin(step.number, jnp.array(at, int))
        self.search_key, self.shuffle_key, self.m_step_key = jax.random.split(step.rng, 3)
        self.points = kept["points"].rows
        self.has_missing = "n_missing" in kept
        self.n_points = fastmath.sum_over_devices(jnp.sum(self.points["number"] > 0))
        n_dropped = self.n_points % rule.batch_size if rule.drop_last else 0
        self.n_used = self.n_points - n_dropped

    def infer(self, weights: Tree) -> _Outcome:
        """An E-step."""
        return self._totalled(self._whole_pass(weights, _Outcome(self.points)))

    def train(self, weights: Tree, slots: Tree) -> tuple[Any, Any, _Outcome]:
        """An E-step and an M-step. Returns weights, slots and the outcome."""
        states, lpj = self.points["states"][:1], self.points["lpj"][:1]
        sums = jax.eval_shape(lambda: self._joint(weights, self.data[:1]).statistics(states, lpj))
        outcome = _Outcome(self.points, sums=jax.tree.map(jnp.zeros_like, sums))
        if self.model.learns_by_gradient:
            weights, slots, outcome = self._batched_pass(weights, slots, outcome)
        else:
            outcome = self._whole_pass(weights, outcome)
        outcome = self._totalled(outcome)
        updated = _only_if(
            self.learns,
            lambda: self.model.m_step(weights, outcome.sums, self.n_used, self.m_step_key),
            weights,
        )
        if self.rule.rollback:
            updated, outcome = self._rolled_back(weights, updated, outcome)
        if self.rule.evaluate_at_end:
            lpj, free_energy = self._rescored(updated, outcome.points["states"])
            outcome = _Outcome({**outcome.points, "lpj": lpj}, free_energy, outcome.substitutions)
        return updated, slots, outcome

    def kept_after(self, outcome: _Outcome) -> dict[str, Any]:
        """This data set's part of the rule's state."""
        points, free_energy = dict(outcome.points), outcome.free_energy
        kept = {**self.kept, "free_energy": free_energy, "substitutions": outcome.substitutions}
        if self.rule.keep_best_states:
            is_best = free_energy > kept["best_free_energy"]
            kept["best_free_energy"] = jnp.where(is_best, free_energy, kept["best_free_energy"])
            points["best_states"] = jnp.where(is_best, points["states"], points["best_states"])
        return {**kept, "points": Sharded(points)}

    def _whole_pass(self, weights: Tree, outcome: _Outcome) -> _Outcome:
        position = self._positions(self.rule.shuffle and self.rule.drop_last)
        is_used = position < self.n_used
        # A chunk costs what its densest state costs, so points of like density go together.
        density = jax.lax.population_count(self.points["states"]).sum(-1, jnp.int32).max(-1)
        order = jnp.argsort(jnp.where(is_used, density, jnp.iinfo(density.dtype).max))
        return self._in_chunks(self._e_step(weights), outcome, order, 0, is_used.sum())

    def _batched_pass(self, weights: Tree, slots: Tree, outcome: _Outcome) -> Any:
        """Batches are drawn from all points; each device takes the members that it holds."""
        size = self.rule.batch_size
        position = self._positions(self.rule.shuffle)
        order = jnp.argsort(position)
        position = position[order]
        share = min(-(-size // fastmath.n_devices_in_step()), len(order))

        def learn(batch: Tree, looped: Tree) -> Any:
            weights, slots, outcome = looped
            ends = jnp.minimum(size * jnp.stack([batch, batch + 1]), self.n_used)
            start, stop = jnp.searchsorted(position, ends)
            outcome = outcome._replace(gradients=jax.tree.map(jnp.zeros_like, weights))
            outcome = self._in_chunks(self._e_step(weights), outcome, order, start, stop, share)
            gradients = jax.tree.map(
                lambda total: total / (ends[1] - ends[0]).astype(total.dtype),
                fastmath.sum_over_devices(outcome.gradients),
            )
            weights, slots = _only_if(
                self.learns, lambda: self.model.descend(weights, gradients, slots), (weights, slots)
            )
            return weights, slots, outcome._replace(gradients=())

        return jax.lax.fori_loop(0, -(-self.n_used // size), learn, (weights, slots, outcome))

    def _e_step(self, weights: Tree) -> Callable[[_Outcome, Any, Any], _Outcome]:
        def visit(outcome: _Outcome, rows: jax.Array, is_live: jax.Array) -> _Outcome:
            data = self.data[rows]
            joint = self._joint(weights, data, self.has_missing)
            states, lpj, n_new = self._searched(joint, rows)
            q = jnp.where(is_live[:, None], jax.nn.softmax(lpj), 0)
            found = {"states": states, "lpj": self._as_stored(joint, lpj)}
            sums, gradients = outcome.sums, outcome.gradients
            complete, mean = joint, functools.partial(joint.mean, states, q)
            if self.has_missing and jax.tree.leaves(sums):
                estimate = mean()
                complete = self._joint(weights, jnp.where(jnp.isnan(data), estimate, data))
                mean = functools.partial(jnp.asarray, estimate)
            if self.rule.reconstruct:
                found["reconstruction"] = self._reconstruction(mean, rows)
            if jax.tree.leaves(sums):
                sums = jax.tree.map(jnp.add, sums, complete.statistics(states, q))
            if jax.tree.leaves(gradients):
                own = jax.grad(self._loss)(weights, data, states, is_live)
                gradients = jax.tree.map(jnp.add, gradients, own)
            written = {k: _put(outcome.points[k], rows, is_live, v) for k, v in found.items()}
            return _Outcome(
                {**outcome.points, **written},
                outcome.free_energy + _free_energy(joint, lpj, is_live),
                outcome.substitutions + jnp.sum(n_new, where=is_live),
                sums,
                gradients,
            )

        return visit

    def _searched(self, joint: Joint, rows: jax.Array) -> tuple[Any, Any, Any]:
        states = self.points["states"][rows]
        lpj = joint.lpj(states)
        keys = _keys_of(self.search_key, self.points["number"][rows])
        unchanged = states, lpj, jnp.zeros(len(rows), jnp.int32)
        return _only_if(
            self.searches, lambda: self.rule.search.improve(joint, states, lpj, keys), unchanged
        )

    def _reconstruction(self, mean: Callable[[], Any], rows: jax.Array) -> Any:
        before = self.points["reconstruction"][rows]
        return _only_if(self.reconstructs, lambda: mean().astype(before.dtype), before)

    def _loss(self, weights: Tree, data: jax.Array, states: jax.Array, is_live: jax.Array) -> Any:
        joint = self._joint(weights, data, self.has_missing)
        return -_free_energy(joint, joint.lpj(states), is_live)

    def _rolled_back(self, old: Any, new: Any, outcome: _Outcome) -> tuple[Any, _Outcome]:
        old_lpj, before = self._rescored(old, outcome.points["states"])
        new_lpj, after = self._rescored(new, outcome.points["states"])
        holds = after >= before
        weights = jax.tree.map(
            lambda name, a, b: jnp.where(holds, b, a) if name in self.rule.rollback else b,
            self.model.parameter_names(),
            old,
            new,
        )
        points = {**outcome.points, "lpj": jnp.where(holds, new_lpj, old_lpj)}
        return weights, outcome._replace(points=points)

    def _rescored(self, weights: Tree, states: jax.Array) -> tuple[Any, Any]:
        """The lpj of `states` as it is stored, and the free energy per point."""

        def visit(found: Any, rows: jax.Array, is_live: jax.Array) -> Any:
            joint = self._joint(weights, self.data[rows], self.has_missing)
            lpj = joint.lpj(states[rows])
            stored = _put(found[0], rows, is_live, self._as_stored(joint, lpj))
            return stored, found[1] + _free_energy(joint, lpj, is_live)

        n_real = jnp.sum(self.points["number"] > 0)
        order = jnp.arange(len(states))
        lpj, total = self._in_chunks(visit, (self.points["lpj"], 0.0), order, 0, n_real)
        return lpj, fastmath.sum_over_devices(total) / self.n_points

    def _in_chunks(
        self,
        visit: Any,
        carry: Tree,
        order: jax.Array,
        start: int | jax.Array,
        stop: Any,
        n_rows: int | None = None,
    ) -> Any:
        """`fold_chunks` in chunks that suit this machine and divide `n_rows` about evenly."""
        n_rows = n_rows or len(order)
        states_per_chunk = 2**13 if jax.default_backend() == "cpu" else 2**17
        per_point = self.points["states"].shape[1] + self.rule.search.n_candidates
        n_chunks = -(-n_rows // max(states_per_chunk // per_point, 1))
        return fold_chunks(visit, carry, order, start, stop, -(-n_rows // n_chunks))

    def _positions(self, shuffled: bool) -> Any:
        """Each row's place in this epoch's order of all points. The padding comes last."""
        number = self.points["number"]
        n_rows = len(number) * fastmath.n_devices_in_step()
        if not shuffled:
            return jnp.where(number > 0, number - 1, n_rows)
        everyone = jnp.arange(1, n_rows + 1, dtype=number.dtype)
        lots = jax.vmap(jax.random.uniform)(_keys_of(self.shuffle_key, everyone))
        places = jnp.argsort(jnp.argsort(jnp.where(everyone <= self.n_points, lots, jnp.inf)))
        return jnp.where(number > 0, places[number - 1], n_rows)

    def _totalled(self, outcome: _Outcome) -> _Outcome:
        free_energy, substitutions, sums = fastmath.sum_over_devices(
            (outcome.free_energy, outcome.substitutions, outcome.sums)
        )
        n_points = self.n_points.astype(jnp.float64)
        return _Outcome(outcome.points, free_energy / n_points, substitutions / n_points, sums)

    def _joint(self, weights: Tree, data: jax.Array, has_missing: bool = False) -> Joint:
        return self.model.joint(weights, self.state, data, has_missing)

    def _as_stored(self, joint: Joint, lpj: jax.Array) -> Any:
        """The lpj, plus the constant if gradient steps change that from batch to batch."""
        return lpj + joint.constant[:, None] if self.model.learns_by_gradient else lpj


def fold_chunks(
    visit: Callable[[Any, Any, Any], Any],
    carry: Tree,
    order: jax.Array,
    start: int | jax.Array,
    stop: Any,
    size: int,
) -> Any:
    """Folds `visit(carry, rows, is_live)` over `order[start:stop]`, `size` rows at a time.

    The ends may be traced. The last chunk is filled with repeats whose `is_live` is false.
    """

    def step(chunk: Any, carry: Tree) -> Any:
        places = start + chunk * size + jnp.arange(size)
        is_live = places < stop
        return visit(carry, order[jnp.where(is_live, places, places[0])], is_live)

    return jax.lax.fori_loop(0, -((start - stop) // size), step, carry)


def _only_if(holds: bool | jax.Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    return compute() if holds is True else jax.lax.cond(holds, compute, lambda: otherwise)


def _keys_of(key: Key, numbers: jax.Array) -> Any:
    return jax.vmap(lambda number: jax.random.fold_in(key, number))(numbers)


def _free_energy(joint: Joint, lpj: jax.Array, is_live: jax.Array) -> Any:
    each = jax.nn.logsumexp(lpj, axis=1) + joint.constant
    return jnp.sum(each.astype(jnp.float64), where=is_live)


def _put(array: jax.Array, rows: jax.Array, is_live: jax.Array, values: jax.Array) -> Any:
    targets = jnp.where(is_live, rows, len(array))
    return array.at[targets].set(values.astype(array.dtype), mode="drop")
