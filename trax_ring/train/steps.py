"""The compiled training step: what the loop does around every rule's update."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from trax_ring import fastmath
from trax_ring.core import parts, paths, products, scopes
from trax_ring.core.layer import Layer
from trax_ring.fastmath import device_index
from trax_ring.layers import totals
from trax_ring.parallel.cluster import BY_ROWS, WHOLE, n_rows_of
from trax_ring.support.types import Fields, Key, Tree
from trax_ring.train import memory, placement
from trax_ring.train.batches import Batch
from trax_ring.train.plan import Plan, Task
from trax_ring.train.rules.base import Objective, Step, Variables

Packed = dict[tuple[str, ...], jax.Array]
"""Scalars as one vector under their names, then the batch's count: fetching is one transfer."""
# This pass drops barriers. XLA then merges what `Remat` repeats, and repeats what a barrier keeps.
_ON_A_CPU = {"xla_disable_hlo_passes": "cse_barrier_expander"}


def training_step(
    plan: Plan, task: Task, objective: Objective, specs: Variables
) -> Callable[..., tuple[Variables, Packed]]:
    """Compiles `(variables, fields, key, numbers, schedule values) -> variables, scalars`.

    The two numbers are those of the run's step and of the optimizer's update.
    """
    settings, cluster = plan.settings, plan.settings.cluster
    is_on_cpu = cluster.devices[0].platform == "cpu"
    shares_add_up = cluster.n_devices == 1 or totals.stages_of(task.loss) is not None
    shares_add_up &= not settings.cuts_weights
    remat = parts.matching(paths.outline(objective.model), settings.remat or ())
    recomputed = {part.layer for part in remat}

    def train(old: Variables, fields: Fields, key: Key, numbers: jax.Array, values: Any) -> Any:
        batch = plan.batch_for(task.loss, fields)
        rng, schedule = fastmath.random.fold_in(key, numbers[0]), _Watched(values)
        n_rows = n_rows_of(batch)

        def on_share(old: Variables, share: Batch) -> tuple[Variables, Packed]:
            own_rng = fastmath.random.fold_in(rng, device_index())
            state = _with_scheduled_state(
                old.state, schedule, settings.nontrainable_param_map or {}
            )
            step = Step(numbers[1], rng, own_rng, schedule, n_rows)
            return update_or_discard(old, state, share, step)

        with (
            products.mixed_precision(settings.mixed_precision),
            scopes.intercepting(recomputed, _recompute),
            placement.gathering_by_layer(objective.model, settings, cluster),
        ):
            # XLA can spread any step, but in a recurrent one it then sums gradients at each time.
            if task.rule.needs_shares or (shares_add_up and cluster.divides(batch)):
                on_shares = cluster.on_each_device(on_share, (specs, BY_ROWS), (specs, WHOLE))
                results = on_shares(old, cluster.padded(batch))
            else:
                results = cluster.on_whole(functools.partial(on_share, old), batch)
        _refuse_unread(schedule.unread - task.optimizing.parameters.keys())
        return results

    def update_or_discard(
        old: Variables, state: Tree, batch: Batch, step: Step
    ) -> tuple[Variables, Packed]:
        # This is the rule's `update`, cut in two where its metrics are known.
        finish, metrics = task.rule.begin_update(objective, old._replace(state=state), batch, step)
        vector = jnp.array([jnp.mean(value) for value in metrics.values()], float)
        vector = fastmath.mean_over_devices(vector)
        count = objective.count(batch)
        vector = jnp.where(count == 0, 0, vector)
        packed = {tuple(metrics): jnp.append(vector, count)}
        applies = was_applied(packed)

        def updated() -> Variables:
            new = finish()
            if _layout(new) != _layout(old):
                raise ValueError(
                    f"A step of {type(task.rule).__name__} changed the structure or shapes of the "
                    "weights or state. They must stay as init made them; a model in 'predict' "
                    "mode does not."
                )
            new = new._replace(state=jax.tree.map(_agree_across_devices, new.state))
            return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), new, old)

        # On a CPU only a branch updates in place; on a GPU a branch would make the host wait.
        if is_on_cpu:
            return jax.lax.cond(applies, updated, lambda: old), packed
        return optax.tree.where(applies, updated(), old), packed

    shardings, options = cluster.shardings((specs, WHOLE)), _ON_A_CPU if is_on_cpu else None
    return jax.jit(train, donate_argnums=0, out_shardings=shardings, compiler_options=options)


def was_applied(scalars: Packed) -> jax.Array:
    """Whether a step with these scalars changes anything."""
    (vector,) = scalars.values()
    return jnp.isfinite(vector[:-1]).all() & (vector[-1] != 0)


class Scalars(collections.UserDict[str, float]):
    """A step's metrics by name. They are fetched when first read, as that waits for the step."""

    def __init__(self, packed: Packed) -> None:
        ((self._names, self._vector),) = packed.items()
        self._values: list[float] = []

    @property
    def data(self) -> dict[str, float]:  # type: ignore[override]
        return dict(zip(self._names, self._fetched(), strict=False))

    @property
    def count(self) -> float:
        """How much the batch weighs: see `Objective.count`."""
        return self._fetched()[-1]

    def _fetched(self) -> list[float]:
        if not self._values:
            with memory.advising():  # a GPU tells of too little memory only when a result is read
                self._values = np.asarray(self._vector).tolist()
        return self._values


@jax.tree_util.register_pytree_node_class
class _Watched(collections.UserDict[str, Any]):
    """A schedule's values, with a note of those that nothing has asked for."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.unread = set(values)

    def __getitem__(self, name: str) -> Any:
        self.unread.discard(name)
        return self.data[name]

    def tree_flatten(self) -> tuple[Any, Any]:
        return tuple(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: Any, values: Any) -> "_Watched":
        return cls(dict(zip(names, values, strict=True)))


def _recompute(layer: Layer, forward: Callable[[Tree], Tree], inputs: Tree) -> Tree:
    def pure(inputs: Tree) -> tuple[Tree, Tree]:
        with scopes.opened():
            return forward(inputs), layer.state

    outputs, layer.state = jax.checkpoint(pure)(inputs)
    return outputs


def _refuse_unread(names: set[str]) -> None:
    if "learning_rate" in names:
        raise ValueError(
            "The schedule would be ignored, since this optax transformation keeps its rate to "
            "itself. Pass the function, as in optimizer=optax.adam, wrap it in "
            "optax.inject_hyperparams, or leave the schedule out."
        )
    if names:
        raise ValueError(
            f"The schedule gives {min(names)!r}, which is read by neither the optimizer, the "
            "update rule nor, through nontrainable_param_map, the model's state."
        )


def _agree_across_devices(array: Any) -> Any:
    """Averages state such as BatchNorm's, so that one copy of it is the whole truth."""
    if fastmath.n_devices_in_step() == 1 or not jnp.issubdtype(
        jnp.result_type(array), jnp.floating
    ):
        return array
    # Measured from the least, so that a value which all devices share stays exactly as it is.
    least = jax.lax.pmin(array, fastmath.DEVICE_AXIS)
    return least + fastmath.mean_over_devices(jnp.where(array == least, 0, array - least))


def _with_scheduled_state(
    state: Tree, schedule: Mapping[str, Any], names: Mapping[str, str]
) -> Tree:
    """Sets each entry `{name: value}` of the state for which the schedule has a value."""
    unmet = set(names)

    def replace(path: tuple[Any, ...], value: Any) -> Any:
        name: Any = getattr(path[-1], "key", None)
        if names.get(name) in schedule:
            unmet.discard(name)
        return schedule.get(names.get(name, name), value)

    state = jax.tree.map_with_path(replace, state)
    if unmet:
        name = min(unmet)
        raise ValueError(
            f"nontrainable_param_map would be ignored: it needs an entry {name!r} in the model's "
            f"state, and {names[name]!r} among the schedule's values."
        )
    return state


def _layout(tree: Tree) -> tuple[Any, list[tuple[int, ...]]]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [jnp.shape(leaf) for leaf in leaves]
