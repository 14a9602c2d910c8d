"""The two functions that a run compiles: a training step and an evaluation step."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from trax_ring import fastmath, shapes
from trax_ring import layers as tl
from trax_ring.fastmath.ops import _device_index
from trax_ring.layers import _products, _scope
from trax_ring.layers._stack import as_items, as_values
from trax_ring.supervised._cluster import Cluster
from trax_ring.supervised._plan import Plan
from trax_ring.supervised.rules.base import Batch, Objective, Step, UpdateRule, Variables

Packed = dict[tuple[str, ...], jax.Array]
"""Scalars as one vector under their names, so that fetching them is one transfer."""


class Scalars(Mapping[str, float]):
    """The scalars of a step, which are fetched when first read, since that waits for the step."""

    def __init__(self, packed: Packed, cluster: Cluster) -> None:
        ((self._names, self._vector),) = packed.items()
        self._cluster = cluster

    @functools.cached_property
    def fetched(self) -> dict[str, float]:
        """The values by name."""
        return dict(zip(self._names, self._cluster.first_copy(self._vector).tolist(), strict=True))

    def __getitem__(self, name: str) -> float:
        return self.fetched[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(self.fetched)


def with_loss_weights(batch: Batch, n_needed: int, plan: Plan) -> Batch:
    """Completes a batch for a model and loss that take `n_needed` fields."""
    if len(batch) == n_needed - 1 >= 2 and not plan.has_weights:
        batch = (*batch, jnp.ones(batch[-1].shape, jnp.float32))
    if len(batch) < n_needed:
        raise ValueError(
            f"The model and its loss or metrics take {n_needed} fields, but a batch has "
            f"{len(batch)}. Batches are (inputs, targets, loss weights): if the weights are "
            "missing, add them with data.AddLossWeights or leave has_weights unset."
        )
    if plan.id_to_mask is not None and len(batch) >= 3:
        *rest, targets, weights = batch
        batch = (*rest, targets, weights * (targets != plan.id_to_mask))
    return batch


def training_step(
    rule: UpdateRule, objective: Objective, plan: Plan, cluster: Cluster
) -> Callable[..., tuple[Variables, Packed]]:
    """Compiles `(variables, batch, key, step number, schedule values) -> variables, scalars`."""

    def train(old: Variables, batch: Batch, key: Any, number: Any, schedule: Any) -> Any:
        rng = fastmath.random.fold_in(key, number)
        step = Step(number, rng, _own_key(rng), schedule)
        batch = with_loss_weights(batch, objective.layer.n_in, plan)
        state = _with_scheduled_state(old.state, schedule, plan.nontrainable_param_map)
        with _products.mixed_precision(plan.mixed_precision):
            finish, metrics = rule._begin_update(objective, old._replace(state=state), batch, step)
        packed = _pack(metrics)
        is_sound = jnp.isfinite(*packed.values()).all()

        def updated() -> Variables:
            new = finish()
            if _layout(new) != _layout(old):
                raise ValueError(
                    f"A step of {type(rule).__name__} changed the structure or shapes of the "
                    "weights or state. They must stay as init made them; a model in 'predict' "
                    "mode does not."
                )
            new = new._replace(state=jax.tree.map(_agree_across_devices, new.state))
            return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), new, old)

        # On a CPU only a branch updates in place; on a GPU a branch would make the host wait.
        if cluster.devices[0].platform == "cpu":
            return jax.lax.cond(is_sound, updated, lambda: old), packed
        return optax.tree.where(is_sound, updated(), old), packed

    return cluster.compile(train, n_shared=3, donate_argnums=0)


def evaluation_step(
    metrics: Mapping[str, tl.Layer], trained: tl.Layer, plan: Plan, cluster: Cluster
) -> Callable[..., Packed]:
    """Compiles `(weights, state, batch, key) -> scalars`, for the trees of `trained`."""
    for name, metric in metrics.items():
        if metric.n_out != 1:
            raise ValueError(f"The metric {name!r} must have one output; it has {metric.n_out}.")
    heads = tl.Branch(*metrics.values())
    model = plan.eval_model
    n_needed = tl.Serial(model, heads).n_in

    def evaluate(weights: Any, state: Any, batch: Batch, key: Any) -> Packed:
        batch = with_loss_weights(batch, n_needed, plan)
        model_key, heads_key = fastmath.random.split(_own_key(key))
        with _scope.opened(), _products.mixed_precision(plan.mixed_precision):
            outputs, _ = model.pure_fn(
                as_values(batch[: model.n_in]), weights[0], state[0], model_key
            )
            stack = as_items(outputs) + batch[model.n_in :]
            for metric in metrics.values():
                if not metric._has_weights():
                    inputs = shapes.signature(as_values(stack[: metric.n_in]))
                    metric.init(inputs, fastmath.random.get_prng(0))
            # The loss may be one of the metrics, and may have learnt weights of its own.
            trained.weights, trained.state = weights, state
            values = as_items(heads(as_values(stack[: heads.n_in]), rng=heads_key))
        return _pack(dict(zip(metrics, values, strict=True)))

    return cluster.compile(evaluate, n_shared=1)


def _pack(metrics: Mapping[str, Any]) -> Packed:
    vector = jnp.array([jnp.mean(value) for value in metrics.values()], float)
    return {tuple(metrics): fastmath.mean_over_devices(vector)}


def _own_key(rng: Any) -> Any:
    return fastmath.random.fold_in(rng, _device_index())


def _agree_across_devices(array: Any) -> Any:
    """Averages state such as BatchNorm's, so that one copy of it is the whole truth."""
    if fastmath.n_devices_in_step() == 1 or not jnp.issubdtype(
        jnp.result_type(array), jnp.floating
    ):
        return array
    # Measured from the least, so that a value which all devices share stays exactly as it is.
    least = jax.lax.pmin(array, fastmath.DEVICE_AXIS)
    return least + fastmath.mean_over_devices(jnp.where(array == least, 0, array - least))


def _with_scheduled_state(state: Any, schedule: Mapping[str, Any], names: Mapping[str, str]) -> Any:
    """Sets each entry `{name: value}` of the state for which the schedule has a value."""

    def replace(path: tuple[Any, ...], value: Any) -> Any:
        name: Any = getattr(path[-1], "key", None)
        return schedule.get(names.get(name, name), value)

    return jax.tree.map_with_path(replace, state)


def _layout(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [jnp.shape(leaf) for leaf in leaves]
