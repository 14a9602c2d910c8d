"""What an update rule is, and what the trainer hands to one."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from trax_ring import fastmath
from trax_ring import layers as tl
from trax_ring.core.dtypes import widened
from trax_ring.core.stack import as_items
from trax_ring.layers import totals
from trax_ring.optimizers.base import l2_norm
from trax_ring.parallel.cluster import Sharded, n_rows_of
from trax_ring.support.recipes import Recorded
from trax_ring.support.types import Key, Tree
from trax_ring.train.accumulation import in_parts
from trax_ring.train.batches import Batch, as_batch
from trax_ring.train.optimizing import Optimizing

__all__ = ["Objective", "Sharded", "Step", "UpdateRule", "Variables"]

Metrics = Mapping[str, Any]


class Variables(NamedTuple):
    """Everything that training changes. Weights and state are `(model, loss)` pairs."""

    weights: Tree
    state: Tree
    rule_state: Tree


class Step(NamedTuple):
    """What differs from one step to the next, besides the batch."""

    number: int | jax.Array
    """The number of this update, as the optimizer counts."""
    rng: Key
    """A key that is the same on every device."""
    device_rng: Key
    """A key of this device's own."""
    schedule: Mapping[str, Any]
    """The schedule's values, such as `learning_rate`."""
    n_rows: int | None = None
    """The rows of the whole batch, without any filling."""


class Objective:
    """A model, its loss and their optimizer, as pure functions.

    Attributes:
      model: The model.
      layer: `Serial(model, loss)`, whose trees are those of `Variables`.
      trainable: A tree like the weights, with False for each frozen array.
      n_parts: In how many parts `loss` runs a batch through the model.
    """

    def __init__(
        self, layer: tl.Layer, optimizing: Optimizing, trainable: Tree = None, n_parts: int = 1
    ) -> None:
        self.layer, self.n_parts = layer, n_parts
        self._loss = in_parts(self._at_once, layer, n_parts) if n_parts > 1 else self._at_once
        self.model, loss = layer.sublayers
        self.trainable = tl.trainable_mask(layer) if trainable is None else trainable
        self._optimizing = optimizing
        self._stages = totals.stages_of(loss)

    def loss(self, weights: Tree, state: Tree, batch: Batch, rng: Key) -> tuple[jax.Array, Tree]:
        """Returns the loss on `batch` as a scalar, and the new state."""
        return self._loss(weights, state, as_batch(batch, self.model), rng)

    def _at_once(
        self, weights: Tree, state: Tree, batch: Batch, rng: Key
    ) -> tuple[jax.Array, Tree]:
        weights = self._unless_frozen(weights, jax.lax.stop_gradient(weights))
        with totals.scoring(batch.weights):
            outputs, state = self.layer.pure_fn(tuple(batch), weights, state, rng, mode="train")
        return jnp.mean(widened(as_items(outputs)[0])), state

    def count(self, batch: Batch) -> jax.Array:
        """How much a batch weighs, over all devices: its loss weights, or else its rows."""
        weights = as_batch(batch, self.model).weights
        own = n_rows_of(batch) if weights is None else jnp.abs(widened(weights)).sum()
        count = fastmath.sum_over_devices(jnp.asarray(own, float))
        return jnp.sign(count) if self._stages and not self._stages.is_mean else count

    def init_optimizer(self, weights: Tree) -> Tree:
        """Returns the optimizer's slots for `weights`. Frozen arrays get none."""
        slots = self._optimizing.init(self._for_optimizer(weights))
        nodes = jax.tree.leaves(slots, is_leaf=lambda node: isinstance(node, optax.MaskedState))
        if self._trains_loss and any(isinstance(node, optax.MaskedState) for node in nodes):
            raise ValueError(
                "This optimizer picks parts of the model's tree, but the loss has weights too. "
                "Move the layers that hold them into the model."
            )
        return slots

    def apply_gradients(
        self, gradients: Tree, weights: Tree, slots: Tree, step: Step, **extras: Any
    ) -> tuple[Tree, Tree, Metrics]:
        """One optimizer step that spares frozen layers. Returns weights, slots and both norms.

        `extras` go to an optax transformation that takes them: `value`, the loss, and `value_fn`,
        the loss as a function of the weights.
        """
        if loss_at := extras.get("value_fn"):
            extras["value_fn"] = lambda seen: loss_at(self._from_optimizer(seen, weights))
        seen = map(self._for_optimizer, (gradients, weights))
        updated, slots = self._optimizing.update(*seen, slots, step.number, step.schedule, **extras)
        return self._from_optimizer(updated, weights), slots, self.norms(gradients, weights)

    def norms(self, gradients: Tree, weights: Tree) -> Metrics:
        """`gradients_l2` and `weights_l2`."""
        gradients = self._for_optimizer(gradients)
        return {"gradients_l2": l2_norm(gradients), "weights_l2": l2_norm(weights)}

    @property
    def _trains_loss(self) -> bool:
        return any(jax.tree.leaves(self.trainable[1]))

    def _for_optimizer(self, tree: Tree) -> Tree:
        """The model's own tree, with None for what is frozen; with the loss's, if that learns."""
        pair = jax.tree.map(lambda free, array: array if free else None, self.trainable, tree)
        return pair if self._trains_loss else pair[0]

    def _from_optimizer(self, seen: Tree, weights: Tree) -> Tree:
        return self._unless_frozen(seen if self._trains_loss else (seen, weights[1]), weights)

    def _unless_frozen(self, tree: Tree, if_frozen: Tree) -> Tree:
        return jax.tree.map(lambda free, a, b: a if free else b, self.trainable, tree, if_frozen)


class UpdateRule(Recorded):
    """A way to improve weights: two pure functions, and a state that the trainer keeps for them.

    `update` runs compiled on each device, with that device's share of the batch. It must leave
    the weights equal on all of them, for which there are `fastmath.mean_over_devices` and
    `sum_over_devices`. Where shares would not give the whole batch's loss, it runs once on the
    whole, and those two do nothing. A step with a metric that is not finite is discarded.
    """

    float64: bool = False
    """Whether the trainer turns on JAX's 64-bit types while it works for this rule."""
    needs_shares: bool = False
    """Whether `update` always runs on each device. Rows of zeros then fill an uneven batch."""

    def init(
        self, objective: Objective, weights: Tree, state: Tree, batch: Batch, rng: Key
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

    def begin_update(
        self, objective: Objective, variables: Variables, batch: Batch, step: Step
    ) -> tuple[Callable[[], Variables], Metrics]:
        """`update` as far as its metrics, with a function that does the rest if they are finite.

        What is put off until then can overwrite the old variables, with no copy kept of them.
        """
        updated, metrics = self.update(objective, variables, batch, step)
        return lambda: updated, metrics
