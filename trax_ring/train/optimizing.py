"""Trax's optimizers and optax's transformations behind one pair of pure functions."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import gin
import jax
import optax

from trax_ring import optimizers
from trax_ring.core.dtypes import widened
from trax_ring.support.types import Tree

AnyOptimizer: TypeAlias = optimizers.Optimizer | optax.GradientTransformation | optax.MultiSteps


class Optimizing(NamedTuple):
    """An optimizer as the update rules use it. In its trees, a frozen array is None."""

    init: Callable[[Tree], Tree]
    """`weights -> slots`"""
    update: Callable[..., tuple[Tree, Tree]]
    """`gradients, weights, slots, step, schedule values, **extras -> weights, slots`"""
    parameters: Mapping[str, Any]
    """The values that a schedule may replace, with their defaults."""
    built: Any
    """The optimizer or transformation, by which a resume knows it."""
    needs_schedule: bool = False
    """Whether it was given no rate of its own."""
    bound_rate: float | None = None
    """A rate other than the default that gin or a partial gives it, and no schedule may replace."""


def adapt(optimizer: Any) -> Optimizing:
    """Takes one of our optimizers, an optax transformation, or a function that builds either."""
    build = optimizer if callable(optimizer) else type(optimizer)
    function, bound = build, {}
    if isinstance(build, functools.partial):
        function, bound = build.func, build.keywords
    rate = None
    with contextlib.suppress(ValueError):  # a built-in type has no signature
        rate = inspect.signature(function).parameters.get("learning_rate")
    if rate is None:
        return _from_built(optimizer() if callable(optimizer) else optimizer)
    with contextlib.suppress(ValueError):  # gin does not know it
        bound = gin.get_bindings(function) | bound
    if "learning_rate" in bound or not callable(optimizer):
        value = bound.get("learning_rate", rate.default)
        adapted = _from_built(optimizer() if callable(optimizer) else optimizer)
        return adapted._replace(bound_rate=None if value == rate.default else value)
    first = rate.default if isinstance(rate.default, float) else 1.0
    built = build(learning_rate=first)
    if isinstance(built, optimizers.Optimizer):
        return _from_trax(built)._replace(needs_schedule=True)
    adapted = _from_optax(build, {"learning_rate": first})
    return adapted._replace(needs_schedule=rate.default is rate.empty)


def scheduled(defaults: Mapping[str, Any], schedule: Mapping[str, Any]) -> dict[str, Any]:
    """The optimizer's parameters, with the schedule's values where it has any."""
    return {name: schedule.get(name, default) for name, default in defaults.items()}


def _from_built(optimizer: Any) -> Optimizing:
    if isinstance(optimizer, optimizers.Optimizer):
        return _from_trax(optimizer)
    if isinstance(optimizer, optax.GradientTransformation | optax.MultiSteps):
        return _from_optax(lambda: optimizer, {})
    raise ValueError(
        f"optimizer must be one of trax_ring.optimizers, an optax transformation, or a function "
        f"that returns one of them; got {optimizer!r}."
    )


def _from_trax(optimizer: optimizers.Optimizer) -> Optimizing:
    defaults = dict(optimizer.opt_params)

    def places(weights: Tree) -> list[Any]:
        return jax.tree.leaves(weights, is_leaf=lambda node: node is None)

    def spread(slots: Tree, weights: Tree) -> tuple[Any, ...]:
        """Frozen arrays keep their places, so that a slot is found again when they thaw."""
        remaining = iter(slots)
        return tuple(None if array is None else next(remaining) for array in places(weights))

    def init(weights: Tree) -> Tree:
        return spread(optimizer.tree_init(weights, store_slots=False)[0], weights)

    def update(
        gradients: Tree,
        weights: Tree,
        slots: Tree,
        step: int | jax.Array,
        schedule: Mapping[str, Any],
        **extras: Any,
    ) -> tuple[Tree, Tree]:
        used = [slot for slot, w in zip(slots, places(weights), strict=True) if w is not None]
        weights, slots, _ = optimizer.tree_update(
            step, gradients, weights, used, scheduled(defaults, schedule), store_slots=False
        )
        return weights, spread(slots, weights)

    return Optimizing(init, update, defaults, optimizer)


def _from_optax(build: Callable[..., Any], defaults: Mapping[str, Any]) -> Optimizing:
    def init(weights: Tree) -> Tree:
        return _with_raw_keys(build(**defaults).init(widened(weights)))

    def update(
        gradients: Tree,
        weights: Tree,
        slots: Tree,
        step: int | jax.Array,
        schedule: Mapping[str, Any],
        **extras: Any,
    ) -> tuple[Tree, Tree]:
        def readied(first: Tree, slot: Any) -> Any:
            if not _has_hyperparameters(first):
                return jax.random.wrap_key_data(slot) if _is_key(first) else slot
            # These are settings, not memory: a stored value must not outlive the one given now.
            timed = first.hyperparams_states
            fixed = {name: x for name, x in first.hyperparams.items() if name not in timed}
            return slot._replace(
                hyperparams=slot.hyperparams | scheduled(fixed, schedule),
                inner_state=ready(first.inner_state, slot.inner_state),
            )

        def ready(first: Tree, slots: Tree) -> Tree:
            return jax.tree.map(readied, first, slots, is_leaf=_has_hyperparameters)

        transformation = build(**scheduled(defaults, schedule))
        gradients, wide = widened((gradients, weights))
        slots = ready(transformation.init(wide), slots)
        if isinstance(transformation, optax.GradientTransformation):
            transformation = optax.with_extra_args_support(transformation)
        extras = {"grad": gradients, **extras} if "value_fn" in extras else extras
        changes, slots = transformation.update(gradients, slots, wide, **extras)
        updated = optax.tree.cast_like(optax.apply_updates(wide, changes), weights)
        return updated, _with_raw_keys(slots)

    return Optimizing(init, update, defaults, build(**defaults))


def _has_hyperparameters(node: Any) -> bool:
    return isinstance(node, optax.InjectStatefulHyperparamsState)


def _with_raw_keys(slots: Tree) -> Tree:
    """Typed keys, which noisy transformations keep, are no NumPy arrays and cannot be saved."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, slots)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
