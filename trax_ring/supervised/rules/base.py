"""What an update rule is, and what the trainer hands to one."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trax_ring import layers as tl
from trax_ring.optimizers.base import l2_norm
from trax_ring.supervised._optimizing import Optimizing

__all__ = ["Objective", "Sharded", "Step", "UpdateRule", "Variables"]

Batch = tuple[Any, ...]
Metrics = Mapping[str, Any]


class Variables(NamedTuple):
    """Everything that training changes. Weights and state are `(model, loss)` pairs."""

    weights: Any
    state: Any
    rule_state: Any


class Step(NamedTuple):
    """What differs from one step to the next, besides the batch."""

    number: Any
    """The number of this update, as the optimizer counts."""
    rng: Any
    """A key that is the same on every device."""
    device_rng: Any
    """A key of this device's own."""
    schedule: Mapping[str, Any]
    """The schedule's values, such as `learning_rate`."""


class Sharded(NamedTuple):
    """Marks the part of a rule's state that is split over devices rather than copied to each.

    Every array in `rows` has the same leading length. `init` gives all rows; `update` sees one
    device's consecutive share. Where the count does not divide, rows of zeros fill the end, so an
    array of ones among them tells real rows from filling.
    """

    rows: Any


class Objective:
    """A model, its loss and their optimizer, as pure functions.

    Attributes:
      model: The model in 'train' mode.
      layer: `Serial(model, loss)`, whose trees are those of `Variables`.
    """

    def __init__(self, layer: tl.Layer, optimizing: Optimizing) -> None:
        self.layer = layer
        self.model = layer.sublayers[0]
        self._optimizing = optimizing
        self._trainable = tl.trainable_mask(layer)

    def loss(self, weights: Any, state: Any, batch: Batch, rng: Any) -> tuple[jax.Array, Any]:
        """Returns the loss on `batch` as a scalar, and the new state."""
        weights = self._unless_frozen(weights, jax.lax.stop_gradient(weights))
        outputs, state = self.layer.pure_fn(batch, weights, state, rng)
        return jnp.mean(outputs[0] if isinstance(outputs, tuple) else outputs), state

    def init_optimizer(self, weights: Any) -> Any:
        """Returns the optimizer's slots for `weights`."""
        return self._optimizing.init(weights)

    def apply_gradients(
        self, gradients: Any, weights: Any, slots: Any, step: Step
    ) -> tuple[Any, Any, Metrics]:
        """One optimizer step that spares frozen layers. Returns weights, slots and both norms."""
        updated, slots = self._optimizing.update(
            self._without_frozen(gradients), weights, slots, step.number, step.schedule
        )
        return self._unless_frozen(updated, weights), slots, self._norms(gradients, weights)

    def _norms(self, gradients: Any, weights: Any) -> Metrics:
        gradients = self._without_frozen(gradients)
        return {"gradients_l2": l2_norm(gradients), "weights_l2": l2_norm(weights)}

    def _without_frozen(self, gradients: Any) -> Any:
        return self._unless_frozen(gradients, jax.tree.map(jnp.zeros_like, gradients))

    def _unless_frozen(self, tree: Any, if_frozen: Any) -> Any:
        return jax.tree.map(lambda free, a, b: a if free else b, self._trainable, tree, if_frozen)


class UpdateRule:
    """A way to improve weights: two pure functions, and a state that the trainer keeps for them.

    `update` runs compiled on each device, with that device's share of the batch. It must leave
    the weights equal on all of them, for which there are `fastmath.mean_over_devices` and
    `sum_over_devices`. A step with a metric that is not finite is discarded.
    """

    float64: bool = False
    """Whether the trainer turns on JAX's 64-bit types while it works for this rule."""

    def init(
        self, objective: Objective, weights: Any, state: Any, batch: Batch, rng: Any
    ) -> Variables:
        """Returns the variables that a run starts from; `batch` is its whole first batch.

        By default the rule's state is the optimizer's slots.
        """
        return Variables(weights, state, objective.init_optimizer(weights))

    def update(
        self, objective: Objective, variables: Variables, batch: Batch, step: Step
    ) -> tuple[Variables, Metrics]:
        """Returns the variables after one step, in the same shapes, and scalars to log.

        The scalars are averaged over devices. One of them should be `loss`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update.")

    def _begin_update(
        self, objective: Objective, variables: Variables, batch: Batch, step: Step
    ) -> tuple[Callable[[], Variables], Metrics]:
        """`update` as far as its metrics, with a function that does the rest if they are finite.

        What is put off until then can overwrite the old variables, with no copy kept of them.
        """
        updated, metrics = self.update(objective, variables, batch, step)
        return lambda: updated, metrics
