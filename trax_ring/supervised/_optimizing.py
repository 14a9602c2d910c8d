"""Trax's optimizers and optax's transformations behind one pair of pure functions."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import optax

from trax_ring import optimizers


class Optimizing(NamedTuple):
    """An optimizer as the update rules use it."""

    init: Callable[[Any], Any]
    """`weights -> slots`"""
    update: Callable[[Any, Any, Any, Any, Mapping[str, Any]], tuple[Any, Any]]
    """`gradients, weights, slots, step, schedule values -> weights, slots`"""
    parameters: Mapping[str, Any]
    """The values that a schedule may replace, with their defaults."""
    name: str = "optax"
    """Stored with the slots, since another optimizer's may have the same shapes."""


def adapt(optimizer: Any) -> Optimizing:
    """Takes one of our optimizers, an optax transformation, or a function that builds either.

    A finished optax transformation has its own rate; `optax.adam` itself gets the schedule's.
    """
    if callable(optimizer):
        build = optimizer
        rate = inspect.signature(build).parameters.get("learning_rate")
        needs_rate = rate is not None and rate.default is rate.empty
        optimizer = build(learning_rate=0.0) if needs_rate else build()
        if needs_rate and isinstance(optimizer, optax.GradientTransformation):
            return _from_optax(build, {"learning_rate": 0.0})
    if isinstance(optimizer, optax.GradientTransformation):
        return _from_optax(lambda: optimizer, {})
    if isinstance(optimizer, optimizers.Optimizer):
        return _from_trax(optimizer)
    raise ValueError(
        f"optimizer must be one of trax_ring.optimizers, an optax transformation, or a function "
        f"that returns one of them; got {optimizer!r}."
    )


def _from_trax(optimizer: optimizers.Optimizer) -> Optimizing:
    defaults = dict(optimizer.opt_params)

    def update(
        gradients: Any, weights: Any, slots: Any, step: Any, schedule: Mapping[str, Any]
    ) -> tuple[Any, Any]:
        parameters = scheduled(defaults, schedule)
        weights, slots, _ = optimizer.tree_update(
            step, gradients, weights, slots, parameters, store_slots=False
        )
        return weights, tuple(slots)

    def init(weights: Any) -> Any:
        return tuple(optimizer.init(array) for array in jax.tree.leaves(weights))

    return Optimizing(init, update, defaults, type(optimizer).__name__)


def _from_optax(build: Callable[..., Any], defaults: Mapping[str, Any]) -> Optimizing:
    def update(
        gradients: Any, weights: Any, slots: Any, step: Any, schedule: Mapping[str, Any]
    ) -> tuple[Any, Any]:
        transformation = build(**scheduled(defaults, schedule))
        like = jax.eval_shape(transformation.init, weights)
        slots = jax.tree.map(
            lambda slot, leaf: jax.random.wrap_key_data(slot) if _is_key(leaf) else slot,
            slots,
            like,
        )
        changes, slots = transformation.update(gradients, slots, weights)
        return optax.apply_updates(weights, changes), _with_raw_keys(slots)

    return Optimizing(
        lambda weights: _with_raw_keys(build(**defaults).init(weights)), update, defaults
    )


def _with_raw_keys(slots: Any) -> Any:
    """Typed keys, which noisy transformations keep, are no NumPy arrays and cannot be saved."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, slots)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def scheduled(defaults: Mapping[str, Any], schedule: Mapping[str, Any]) -> dict[str, Any]:
    """The optimizer's parameters, with the schedule's values where it has any."""
    return {name: schedule.get(name, default) for name, default in defaults.items()}
