"""Evolution strategies: a gradient estimated from the loss of perturbed weights alone."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.scipy.stats import rankdata

from trax_ring import fastmath
from trax_ring.fastmath import device_index
from trax_ring.support.checks import check_fields
from trax_ring.support.config import configurable
from trax_ring.support.recipes import incidental
from trax_ring.support.types import Key, Tree
from trax_ring.train.batches import Batch
from trax_ring.train.rules.base import Metrics, Objective, Step, UpdateRule, Variables


@configurable
@incidental("chunk_size")
@dataclasses.dataclass
class EvolutionStrategies(UpdateRule):
    """One optimizer step along `mean(ε (L(w + σε) - L(w - σε))) / 2σ`, with `ε ~ N(0, I)`.

    The loss needs no gradient. Both members of a pair see the same examples and the same key.
    Noise, examples and key depend only on the pair's number, so the update is the same however
    many devices and processes share the population. Frozen weights are not perturbed. The model's
    state advances by one pass with the unperturbed weights.

    Attributes:
      noise_std: σ.
      population_size: Pairs per step, over all devices together.
      examples_per_pair: Each pair takes the next this many examples of the batch, starting over
        at its end. By default every pair sees the whole batch.
      chunk_size: How many pairs a device evaluates at once. It sets the memory needed.
      rank_shaping: Replace the losses by their ranks, spread over [-0.5, 0.5], so that outliers
        and the scale of the loss do not matter (Salimans et al., 2017).
    """

    noise_std: float = 0.05
    population_size: int = 64
    examples_per_pair: int | None = None
    chunk_size: int = 16
    rank_shaping: bool = False

    needs_shares = True

    def __post_init__(self) -> None:
        check_fields(self, "population_size", "examples_per_pair", "chunk_size")
        if not self.noise_std > 0:
            raise ValueError(f"noise_std must be positive; got {self.noise_std}.")

    def update(
        self, objective: Objective, variables: Variables, batch: Batch, step: Step
    ) -> tuple[Variables, Metrics]:
        weights, state, slots = variables
        whole = jax.tree.map(lambda field: field[: step.n_rows], _from_all_devices(batch))
        examples_of = self._examples(batch, whole)
        gradients, loss = self._estimate(objective, weights, state, examples_of, step.rng)
        if jax.tree.leaves(state):
            state = _on_its_own(lambda key: objective.loss(weights, state, whole, key)[1])(step.rng)
        weights, slots, norms = objective.apply_gradients(
            gradients, weights, slots, step, value=loss
        )
        return Variables(weights, state, slots), {"loss": loss, **norms}

    def _estimate(
        self,
        objective: Objective,
        weights: Tree,
        state: Tree,
        examples_of: Callable[[jax.Array], Batch],
        rng: Key,
    ) -> tuple[Any, jax.Array]:
        """The gradient and the population's mean loss, the same on every device."""
        center, as_weights = _as_vector(weights, objective.trainable)
        noise_key, model_key = jax.random.split(rng)
        own_pairs, share = self._own_pairs()

        def noise(pair: jax.Array) -> jax.Array:
            return jax.random.normal(jax.random.fold_in(noise_key, pair), center.shape)

        def losses_of(pair: jax.Array) -> jax.Array:
            examples, key = examples_of(pair), jax.random.fold_in(model_key, pair)

            def loss_at(offset: jax.Array) -> jax.Array:
                moved = as_weights(center + offset, weights)
                return objective.loss(moved, state, examples, key)[0].astype(jnp.float32)

            offset = self.noise_std * noise(pair)
            return jax.vmap(_on_its_own(loss_at))(jnp.stack([offset, -offset]))

        own_losses = jax.lax.map(jax.vmap(losses_of), own_pairs).reshape(-1, 2)[:share]
        losses = _from_all_devices(own_losses)[: self.population_size]
        scores = _centered_ranks(losses) if self.rank_shaping else losses
        slopes = (scores[:, 0] - scores[:, 1]) / (2 * self.noise_std * self.population_size)

        # The noise is drawn again rather than kept, which would take population × weights.
        def add_chunk(total: jax.Array, pairs: jax.Array) -> tuple[jax.Array, None]:
            own_slopes = slopes.at[pairs].get(mode="fill", fill_value=0)
            return total + jnp.sum(own_slopes[:, None] * jax.vmap(noise)(pairs), axis=0), None

        gradient, _ = jax.lax.scan(add_chunk, jnp.zeros_like(center), own_pairs)
        zeros = jax.tree.map(jnp.zeros_like, weights)
        return as_weights(fastmath.sum_over_devices(gradient), zeros), losses.mean()

    def _own_pairs(self) -> tuple[jax.Array, int]:
        """This device's pairs as `[chunks, pairs]`, and their count without the filling.

        Numbers from `population_size` on are filling.
        """
        share = math.ceil(self.population_size / fastmath.n_devices_in_step())
        n_chunks = math.ceil(share / self.chunk_size)
        places = jnp.arange(n_chunks * math.ceil(share / n_chunks)).reshape(n_chunks, -1)
        pairs = device_index() * share + places
        return jnp.where(places < share, pairs, self.population_size), share

    def _examples(self, share: Batch, whole: Batch) -> Callable[[jax.Array], Batch]:
        """The function from a pair's number to its examples."""
        n_devices, size = fastmath.n_devices_in_step(), self.examples_per_pair
        n_examples = len(jax.tree.leaves(whole)[0])
        if size is None:
            return lambda _: whole
        if size > n_examples:
            raise ValueError(
                f"EvolutionStrategies.examples_per_pair is {size}, but a batch has only "
                f"{n_examples} examples. Lower it, or raise the batch size."
            )
        # Dealt out evenly, each pair's examples are on its device already.
        is_even = self.population_size * size == n_examples and not self.population_size % n_devices
        pool = share if is_even else whole
        return lambda pair: jax.tree.map(
            lambda field: jnp.take(field, pair * size + jnp.arange(size), axis=0, mode="wrap"), pool
        )


def _as_vector(weights: Tree, trainable: Tree) -> tuple[jax.Array, Callable[[jax.Array, Any], Any]]:
    """The trainable weights as a vector, and a function that lays such a vector over a tree."""
    free = jax.tree.map(
        lambda is_free, array: array if is_free and jnp.issubdtype(array, jnp.floating) else None,
        trainable,
        weights,
    )
    vector, unravel = ravel_pytree(free)

    def lay_over(values: jax.Array, others: Tree) -> Tree:
        parts = unravel(values.astype(vector.dtype))
        return jax.tree.map(lambda other, part: other if part is None else part, others, parts)

    return vector.astype(jnp.promote_types(vector.dtype, jnp.float32)), lay_over


def _on_its_own(function: Callable[[Tree], Tree]) -> Callable[[Tree], Tree]:
    """Hides the other devices from `function`: they hold other members of the population."""
    mapped = jax.vmap(function, axis_name=fastmath.DEVICE_AXIS)
    return lambda argument: jax.tree.map(lambda result: result[0], mapped(argument[None]))


def _centered_ranks(losses: jax.Array) -> jax.Array:
    ranks = rankdata(losses.ravel()).reshape(losses.shape)  # ties share a rank, and so cancel
    return (ranks - 1) / (losses.size - 1) - 0.5


def _from_all_devices(tree: Tree) -> Tree:
    if fastmath.n_devices_in_step() == 1:
        return tree
    return jax.lax.all_gather(tree, fastmath.DEVICE_AXIS, tiled=True)
