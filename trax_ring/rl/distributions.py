"""Distributions over actions, whose parameters are a network's outputs `[..., n_inputs]`."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from trax_ring import layers as tl
from trax_ring.layers import totals
from trax_ring.support.checks import check_choice
from trax_ring.support.config import configurable

__all__ = ["Categorical", "Distribution", "Gaussian", "LogLoss", "create_distribution"]


class Distribution:
    """A family of distributions. `sample` runs on the host; the other methods can be traced."""

    @property
    def n_inputs(self) -> int:
        """How many numbers pick one member of the family."""
        raise NotImplementedError

    def sample(
        self, inputs: Any, temperature: float = 1.0, rng: np.random.Generator | None = None
    ) -> Any:
        """Draws a point `[..., *shape]`, by default from NumPy's global generator.

        Temperature 0 gives the most likely point.
        """
        raise NotImplementedError

    def log_prob(self, inputs: Any, point: Any) -> jax.Array:
        """The log-probability or log-density `[...]` of `point`."""
        raise NotImplementedError

    def entropy(self, inputs: Any) -> jax.Array:
        """The entropy `[...]`, in nats."""
        raise NotImplementedError

    def LogProb(self) -> tl.Layer:
        """`log_prob` as a layer: `inputs, point -> log_prob`."""
        return tl.Fn("LogProb", self.log_prob)


@configurable
class Categorical(Distribution):
    """An array of `shape` independent choices among `n_categories`, given by logits."""

    def __init__(self, n_categories: int, shape: Sequence[int] = ()) -> None:
        self._logits_shape = (*map(int, shape), int(n_categories))
        self._logits_axes = tuple(range(-len(self._logits_shape), 0))

    @property
    def n_inputs(self) -> int:
        return math.prod(self._logits_shape)

    def sample(
        self, inputs: Any, temperature: float = 1.0, rng: np.random.Generator | None = None
    ) -> Any:
        logits = self._logits(np.asarray(inputs))
        return np.argmax(logits + temperature * (rng or np.random).gumbel(size=logits.shape), -1)

    def log_prob(self, inputs: Any, point: Any) -> jax.Array:
        log_probs = jax.nn.log_softmax(self._logits(jnp.asarray(inputs)))
        point, n_categories = jnp.asarray(point), self._logits_shape[-1]
        chosen = point[..., None] == jnp.arange(n_categories)
        complaint = f"An action is {{}}, but the actions are 0 to {n_categories - 1}."
        flags = totals.nan_unless(chosen.any(-1), point, complaint)
        return (jnp.where(chosen, log_probs, 0).sum(-1) + flags).sum(
            tuple(axis + 1 for axis in self._logits_axes[:-1])
        )

    def entropy(self, inputs: Any) -> jax.Array:
        log_probs = jax.nn.log_softmax(self._logits(jnp.asarray(inputs)))
        # A logit of -inf, which rules an action out, adds nothing.
        finite = jnp.where(jnp.isneginf(log_probs), 0, log_probs)
        return -(jnp.exp(log_probs) * finite).sum(self._logits_axes)

    def _logits(self, inputs: Any) -> Any:
        return inputs.reshape(*inputs.shape[:-1], *self._logits_shape)


@configurable
class Gaussian(Distribution):
    """An array of `shape` independent normal values. The first inputs are their means.

    Args:
      shape: The shape of a point.
      std: The standard deviation. If it is learnt, it is `softplus(std + input)` instead.
      learn_std: None, `'shared'` for one further input, or `'separate'` for one per value.
    """

    def __init__(
        self, shape: Sequence[int] = (), std: float = 1.0, learn_std: str | None = None
    ) -> None:
        check_choice("learn_std", learn_std, (None, "shared", "separate"))
        self._shape = tuple(shape)
        self._size = math.prod(self._shape)
        self._std = std
        self._n_std_inputs = {None: 0, "shared": 1, "separate": self._size}[learn_std]

    @property
    def n_inputs(self) -> int:
        return self._size + self._n_std_inputs

    def sample(
        self, inputs: Any, temperature: float = 1.0, rng: np.random.Generator | None = None
    ) -> Any:
        mean, std = self._mean_and_std(np.asarray(inputs), np)
        flat = (rng or np.random).normal(mean, temperature * std).astype(np.float32)
        return flat.reshape((*flat.shape[:-1], *self._shape))

    def log_prob(self, inputs: Any, point: Any) -> jax.Array:
        mean, std = self._mean_and_std(jnp.asarray(inputs), jnp)
        leading = jnp.shape(point)[: jnp.ndim(point) - len(self._shape)]
        return norm.logpdf(jnp.reshape(point, (*leading, self._size)), mean, std).sum(-1)

    def entropy(self, inputs: Any) -> jax.Array:
        mean, std = self._mean_and_std(jnp.asarray(inputs), jnp)
        each = jnp.log(std * math.sqrt(2 * math.pi * math.e))
        return jnp.broadcast_to(each, mean.shape).sum(-1)

    def _mean_and_std(self, inputs: Any, numpy: Any) -> tuple[Any, Any]:
        mean, rest = inputs[..., : self._size], inputs[..., self._size :]
        return mean, numpy.logaddexp(0, self._std + rest) if self._n_std_inputs else self._std


def create_distribution(space: Any) -> Distribution:
    """`Categorical` for a `Discrete` or `MultiDiscrete` space and `Gaussian` for a `Box`."""
    # By name, so that the spaces of both Gym and Gymnasium are known without importing either.
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Box" in kinds:
        return Gaussian(shape=space.shape)
    if kinds & {"Discrete", "MultiDiscrete"} and not np.any(getattr(space, "start", 0)):
        counts = np.unique(space.n if "Discrete" in kinds else space.nvec)
        if len(counts) == 1:
            return Categorical(counts[0], shape=space.shape)
    raise ValueError(
        f"There is no distribution for the action space {space}. Wrap the environment so that it "
        "is a Box, or a Discrete or MultiDiscrete with equal sizes that starts at 0."
    )


def LogLoss(distribution: Distribution, **unused_kwargs: Any) -> tl.Layer:
    """`inputs, point, weight -> -Σ weight * log_prob`. A point of weight 0 may be anything."""

    def totals_of(inputs: Any, point: Any, weights: Any) -> totals.Totals:
        weights = totals.fitted_weights(weights, inputs.shape[:-1])
        is_counted = jnp.expand_dims(weights != 0, range(weights.ndim, point.ndim))
        log_probs = distribution.log_prob(inputs, jnp.where(is_counted, point, 0))
        return totals.weighted_totals(-log_probs, weights)

    return tl.Metric("LogLoss", totals_of, 3, totals.only_total, higher_is_better=False)
