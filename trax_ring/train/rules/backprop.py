"""Gradient descent, on whole batches or on chunks of long sequences."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from trax_ring import fastmath, shapes
from trax_ring import layers as tl
from trax_ring.layers.control import without_carries
from trax_ring.layers.totals import ratio
from trax_ring.support.checks import check_fields
from trax_ring.support.config import configurable
from trax_ring.support.types import Key, Tree
from trax_ring.train.batches import Batch
from trax_ring.train.rules.base import Metrics, Objective, Step, UpdateRule, Variables


@configurable
class Backprop(UpdateRule):
    """One optimizer step along the gradient of the loss on one batch."""

    def update(
        self, objective: Objective, variables: Variables, batch: Batch, step: Step
    ) -> tuple[Variables, Metrics]:
        finish, metrics = _begin_descent(objective, variables, batch, step)
        return finish(), metrics

    def begin_update(self, *arguments: Any) -> tuple[Callable[[], Variables], Metrics]:
        # The loop calls this and not `update`, which must not bypass a subclass's own.
        is_overridden = type(self).update is not Backprop.update
        return super().begin_update(*arguments) if is_overridden else _begin_descent(*arguments)


def _begin_descent(
    objective: Objective, variables: Variables, batch: Batch, step: Step
) -> tuple[Callable[[], Variables], Metrics]:
    weights, state, slots = variables
    (loss, state), gradients = jax.value_and_grad(objective.loss, has_aux=True)(
        weights, state, batch, step.device_rng
    )
    loss, gradients = fastmath.mean_over_devices((loss, gradients))

    def loss_at(point: Tree) -> jax.Array:
        if fastmath.n_devices_in_step() > 1:  # Each device would follow its own share's gradient.
            raise ValueError("An optimizer with a line search needs n_devices=1.")
        return objective.loss(point, variables.state, batch, step.device_rng)[0]

    def finish() -> Variables:
        new_weights, new_slots, _ = objective.apply_gradients(
            gradients, weights, slots, step, value=loss, value_fn=loss_at
        )
        return Variables(new_weights, state, new_slots)

    return finish, {"loss": loss, **objective.norms(gradients, weights)}


@configurable
@dataclasses.dataclass
class TruncatedBackprop(UpdateRule):
    """Backprop on consecutive chunks of `[B, T, ...]` sequences, with one update per chunk.

    The carry of the model's Scans goes from chunk to chunk without gradient, and starts afresh
    with each batch. What is left at the end makes a shorter chunk. Fields of the batch whose
    second axis is not T reach every chunk whole. Metrics are averaged over all that count.

    Attributes:
      length: Time steps per chunk. It sets the memory that the gradient needs.
      skip_first: Only run the first chunk, to settle the carry, and learn from the others.
    """

    length: int
    skip_first: bool = False

    def __post_init__(self) -> None:
        check_fields(self, "length")

    def init(
        self, objective: Objective, weights: Tree, state: Tree, batch: Batch, rng: Key
    ) -> Variables:
        if batch[0].ndim < 2:
            raise ValueError(
                f"TruncatedBackprop needs inputs of shape [batch, time, ...]; got {batch[0].shape}."
            )
        if objective.n_parts > 1:
            raise ValueError(
                "accumulate does not go with TruncatedBackprop, whose carry has a row for each "
                "sequence. To save memory, shorten its length."
            )
        n_updates = jnp.int32(0)
        return Variables(weights, state, (objective.init_optimizer(weights), n_updates))

    def update(
        self, objective: Objective, variables: Variables, batch: Batch, step: Step
    ) -> tuple[Variables, Metrics]:
        weights, state, (slots, n_updates) = variables
        n_steps = batch[0].shape[1]
        first = self.length if self.skip_first and n_steps > self.length else 0
        n_whole, n_left = divmod(n_steps - first, self.length)

        def chunk(start: int | jax.Array, length: int) -> Batch:
            def cut(field: jax.Array) -> jax.Array:
                is_sequence = field.shape[1:2] == (n_steps,)
                return (
                    jax.lax.dynamic_slice_in_dim(field, start, length, 1) if is_sequence else field
                )

            return jax.tree.map(cut, batch)

        def learn(
            looped: Tree, start: int | jax.Array, length: int = self.length
        ) -> tuple[Any, Any]:
            variables, n_updates = looped
            key = fastmath.random.fold_in(step.device_rng, start)
            own_step = step._replace(number=n_updates, device_rng=key)
            part = chunk(start, length)
            new, metrics = Backprop().update(objective, variables, part, own_step)
            count = objective.count(part)
            if not part.has_weights:
                count *= length
            # A chunk with nothing to count only moves the carry on.
            is_counted = count > 0
            new = optax.tree.where(is_counted, new, variables._replace(state=new.state))
            totals = {k: jnp.where(is_counted, count * v, 0) for k, v in metrics.items()}
            return (new, n_updates + is_counted), (totals, count)

        signature = shapes.signature(chunk(0, min(self.length, n_steps)))
        state = tl.carry_state(objective.layer, signature, weights, state)
        if first:
            _, state = objective.loss(weights, state, chunk(0, first), step.device_rng)
        looped = Variables(weights, state, slots), n_updates
        shares = []
        if n_whole:
            looped, metrics = jax.lax.scan(learn, looped, first + self.length * jnp.arange(n_whole))
            shares.append(jax.tree.map(jnp.sum, metrics))
        if n_left:
            looped, metrics = learn(looped, n_steps - n_left, n_left)
            shares.append(metrics)
        (weights, state, slots), n_updates = looped
        totals, count = jax.tree.map(lambda *parts: sum(parts), *shares)
        means = {name: ratio(total, count) for name, total in totals.items()}
        return Variables(weights, without_carries(state), (slots, n_updates)), means
