"""A learner that solves a least-squares problem after every example."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trax_ring.meta import parts
from trax_ring.meta.online import Feedback, OnlineLearner, Problem, is_regression
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable

_HIDDEN = 16
_MOST_FEATURES = 4096


class _Fit(NamedTuple):
    """The posterior under one prior, with the noise's variance as its unit."""

    mean: jax.Array
    """`[features, outputs]`"""
    root: jax.Array
    """The covariance is `root @ root.T`, which rounding cannot make indefinite."""
    error: jax.Array
    """The sum of its squared errors so far."""


@configurable
class LeastSquares(OnlineLearner):
    """Recursive Bayesian regression on learnt features. It fits any number of inputs and outputs.

    Each input passes through the same small network, which gives its features. Several priors
    are followed at once, and those that have predicted best count most. The network, the priors
    and that weighting are the meta-parameters. Time and memory grow with the square of the inputs.

    Args:
      n_features: Features of each input, the first of which starts as the input itself.
      n_priors: How many priors.
      tanh_bound, remat: See `OnlineLearner`.
    """

    def __init__(
        self,
        n_features: int = 3,
        n_priors: int = 3,
        *,
        tanh_bound: float = 100.0,
        remat: bool = False,
    ) -> None:
        super().__init__(tanh_bound, remat)
        check_counts(n_features=n_features, n_priors=n_priors)
        self._n_features, self._n_priors = n_features, n_priors

    def new_weights(self, key: jax.Array, problem: Problem) -> dict[str, Any]:
        hidden_key, output_key = jax.random.split(key)
        levels = jnp.arange(self._n_priors)[:, None] - (self._n_priors - 1) / 2
        return {
            "hidden": parts.new_linear(hidden_key, 1, _HIDDEN),
            "features": parts.new_linear(output_key, _HIDDEN, self._n_features),
            "log_deviations": jnp.tile(levels, self._n_features + 1),  # the last is the offset's
            "log_selectivity": jnp.float32(0),
            "log_sharpness": jnp.float32(1),
        }

    def start(self, weights: Any, key: jax.Array, problem: Problem) -> _Fit:
        size = problem.n_inputs * self._n_features + 1
        if size > _MOST_FEATURES:
            raise ValueError(
                f"{problem.n_inputs} inputs give {size} features, and the limit is "
                f"{_MOST_FEATURES}. Use fewer inputs, as with_projection gives, or VSMLRNN."
            )
        deviations = jnp.exp(weights["log_deviations"])
        of_inputs = jnp.tile(deviations[:, :-1], problem.n_inputs) / math.sqrt(problem.n_inputs)
        roots = jax.vmap(jnp.diag)(jnp.hstack([of_inputs, deviations[:, -1:]]))
        means = jnp.zeros((self._n_priors, size, problem.n_classes))
        return _Fit(means, roots, jnp.zeros(self._n_priors))

    def predict(self, weights: Any, memory: _Fit, x: jax.Array) -> tuple[jax.Array, _Fit]:
        shares = jax.nn.softmax(-jnp.exp(weights["log_selectivity"]) * memory.error)
        outputs = self._features(weights, x) @ jnp.tensordot(shares, memory.mean, 1)
        sharpness = 1 if is_regression(outputs) else jnp.exp(weights["log_sharpness"])
        return outputs * sharpness, memory

    def learn(self, weights: Any, memory: _Fit, x: jax.Array, feedback: Feedback) -> _Fit:
        update = jax.vmap(_updated, (0, None, None))
        examples = self._features(weights, x), feedback.labels
        return jax.lax.scan(lambda fits, pair: (update(fits, *pair), None), memory, examples)[0]

    def _features(self, weights: Any, x: jax.Array) -> jax.Array:
        inputs = x.reshape(len(x), -1, 1)
        bends = parts.linear(weights["features"], jnp.tanh(parts.linear(weights["hidden"], inputs)))
        features = parts.pad_last(inputs, self._n_features) + bends / 4
        return jnp.hstack([features.reshape(len(x), -1), jnp.ones((len(x), 1))])


def _updated(fit: _Fit, features: jax.Array, target: jax.Array) -> _Fit:
    """Potter's square-root form of the Kalman update."""
    spread = features @ fit.root
    share = 1 / (1 + spread @ spread)
    gain, residual = share * fit.root @ spread, target - features @ fit.mean
    return _Fit(
        fit.mean + jnp.outer(gain, residual),
        fit.root - jnp.outer(gain, spread) / (1 + jnp.sqrt(share)),
        fit.error + residual @ residual,
    )
