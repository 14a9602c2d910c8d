"""The loss and the update rule of PPO (Schulman et al., arXiv:1707.06347)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from trax_ring import layers as tl
from trax_ring.rl._networks import Standardize
from trax_ring.rl.distributions import Distribution
from trax_ring.train.batches import Batch
from trax_ring.train.rules.base import Metrics, Objective, Step, UpdateRule, Variables


def ProximalLoss(distribution: Distribution, clip_range: float, entropy_weight: float) -> tl.Layer:
    """`outputs, values, returns, old outputs, points, advantages, weights -> loss`.

    The critic learns standardised returns, so the rewards' unit does not matter. Their moments
    are this layer's state.
    """

    def loss(
        outputs: Any, values: Any, returns: Any, old: Any, points: Any, gains: Any, weights: Any
    ) -> jax.Array:
        ratios = jnp.exp(
            distribution.log_prob(outputs, points) - distribution.log_prob(old, points)
        )
        gains = jnp.minimum(gains * ratios, gains * ratios.clip(1 - clip_range, 1 + clip_range))
        bonus = entropy_weight * distribution.entropy(outputs)
        return jnp.mean(weights * (jnp.square(values[:, 0] - returns) / 2 - gains - bonus))

    scaling = tl.Parallel([], [], Standardize(limit=float("inf")))
    return tl.Serial(scaling, tl.Fn("Proximal", loss), name="ProximalLoss")


def outputs_and_values(model: tl.Layer, weights: Any, state: Any, features: jax.Array) -> jax.Array:
    """The actor's outputs, and as a last column the critic's values in the rewards' unit.

    `weights` and `state` are pairs: those of `model`, and those of its `ProximalLoss`.
    """
    key = np.zeros(2, np.uint32)
    (outputs, values), _ = model.pure_fn(features, weights[0], state[0], key, mode="eval")
    mean, variance, _ = jax.tree.leaves(state[1])
    return jnp.hstack([outputs, mean + jnp.sqrt(variance) * values])


def clipped_adam(learning_rate: float) -> optax.GradientTransformation:
    """Adam on all weights as one vector, which compiles much faster than array by array."""
    adam = optax.adam(learning_rate, eps=1e-5)
    return optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), adam))


@dataclasses.dataclass
class Minibatches(UpdateRule):
    """One optimizer step for each minibatch. A batch's last field holds the rows of each."""

    n_minibatches: int

    def update(
        self, objective: Objective, variables: Variables, batch: Batch, step: Step
    ) -> tuple[Variables, Metrics]:
        *fields, orders = batch
        minibatches = orders.T.reshape(orders.shape[1] * self.n_minibatches, -1)

        def descend(old: Variables, turn: tuple[jax.Array, jax.Array]) -> tuple[Variables, Metrics]:
            index, rows = turn
            (loss, state), gradients = jax.value_and_grad(objective.loss, has_aux=True)(
                old.weights,
                old.state,
                tuple(field[rows] for field in fields),
                jax.random.fold_in(step.rng, index),
            )
            inner = step._replace(number=step.number * len(minibatches) + index)
            weights, slots, norms = objective.apply_gradients(
                gradients, old.weights, old.rule_state, inner
            )
            metrics = {"loss": loss, "gradients_l2": norms["gradients_l2"]}
            return Variables(weights, state, slots), metrics

        return jax.lax.scan(descend, variables, (jnp.arange(len(minibatches)), minibatches))
