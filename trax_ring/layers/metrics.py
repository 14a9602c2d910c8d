"""Losses and metrics: layers from `(output, target)` or `(output, target, weight)` to a scalar.

A weighted mean is `sum(value * weight) / sum(weight)`. On several devices the divisor is the mean
of their sums, so that the mean over devices is the value for the whole batch.

Each takes two keywords. `has_weights` says whether there is a third input; without one, all
weights are one. `id_to_mask` sets the weight to zero wherever the target equals it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring import fastmath
from trax_ring._config import factory
from trax_ring.layers.base import Fn, Layer, PureLayer
from trax_ring.layers.combinators import Serial
from trax_ring.layers.core import ArgMax, LogSoftmax, one_hot

__all__ = [
    "Accuracy",
    "AccuracyScalar",
    "BinaryCrossEntropy",
    "BinaryCrossEntropyLoss",
    "BinaryCrossEntropySum",
    "CategoryAccuracy",
    "CategoryCrossEntropy",
    "CrossEntropyLoss",
    "CrossEntropyLossWithLogSoftmax",
    "CrossEntropySum",
    "L2Loss",
    "MacroAveragedFScore",
    "MaskedSequenceAccuracy",
    "SequenceAccuracy",
    "SequenceAccuracyScalar",
    "SmoothL1Loss",
    "SumOfWeights",
    "WeightedCategoryAccuracy",
    "WeightedCategoryCrossEntropy",
    "WeightedFScore",
    "WeightedSum",
]

Score = Callable[[Any, Any, Any], Any]
"""A function of outputs, targets and weights."""


@factory
def CategoryCrossEntropy(
    label_smoothing: float | None = None,
    *,
    has_weights: bool = False,
    id_to_mask: int | None = None,
) -> Layer:
    """The mean cross-entropy of logits `[..., K]` for integer targets `[...]`.

    `label_smoothing` spreads that share of each target evenly over all categories.
    """
    score = _mean_cross_entropy(label_smoothing, cutoff=0.0)
    return _scoring("CategoryCrossEntropy", score, has_weights, id_to_mask)


@factory
def WeightedCategoryCrossEntropy(
    label_smoothing: float | None = None,
    cutoff: float = 0.0,
    *,
    has_weights: bool = True,
    id_to_mask: int | None = None,
) -> Layer:
    """`CategoryCrossEntropy` as a weighted mean, counting only what lies above `cutoff`."""
    score = _mean_cross_entropy(label_smoothing, cutoff)
    return _scoring("WeightedCategoryCrossEntropy", score, has_weights, id_to_mask)


@factory
def CrossEntropyLoss(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The weighted mean cross-entropy of log-probabilities `[..., K]`, not logits."""
    return _chain("CrossEntropyLoss", _CrossEntropy(has_weights, id_to_mask), _WeightedMean())


@factory
def CrossEntropyLossWithLogSoftmax(
    *, has_weights: bool = True, id_to_mask: int | None = None
) -> Layer:
    """`CrossEntropyLoss` for logits."""
    each = _CrossEntropy(has_weights, id_to_mask)
    return _chain("CrossEntropyLossWithLogSoftmax", LogSoftmax(), each, _WeightedMean())


@factory
def CrossEntropySum(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The weighted sum of the cross-entropies of log-probabilities `[..., K]`."""
    return _chain("CrossEntropySum", _CrossEntropy(has_weights, id_to_mask), WeightedSum())


@factory
def BinaryCrossEntropy(*, has_weights: bool = False, id_to_mask: int | None = None) -> Layer:
    """The mean cross-entropy of logits for targets of 0 or 1; finite for any logit."""

    def score(logits: Any, targets: Any, weights: Any) -> jax.Array:
        logits = _without_unit_axis(logits, targets)
        losses = targets * jax.nn.softplus(-logits) + (1 - targets) * jax.nn.softplus(logits)
        return _weighted_mean(losses, jnp.broadcast_to(weights, losses.shape))

    return _scoring("BinaryCrossEntropy", score, has_weights, id_to_mask)


@factory
def BinaryCrossEntropyLoss(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The weighted mean cross-entropy of probabilities for targets of 0 or 1."""
    each = _BinaryCrossEntropy(has_weights, id_to_mask)
    return _chain("BinaryCrossEntropyLoss", each, _WeightedMean())


@factory
def BinaryCrossEntropySum(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The weighted sum of the cross-entropies of probabilities for targets of 0 or 1."""
    each = _BinaryCrossEntropy(has_weights, id_to_mask)
    return _chain("BinaryCrossEntropySum", each, WeightedSum())


@factory
def L2Loss(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The weighted mean of squared errors. Outputs, targets and weights have one shape."""
    return _scoring("L2Loss", _mean_of_errors(jnp.square), has_weights, id_to_mask)


@factory
def SmoothL1Loss(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """`L2Loss` with Huber's penalty: `d²/2` for an error `d` below one, else `|d| - 1/2`."""

    def huber(error: Any) -> jax.Array:
        return jnp.where(jnp.abs(error) < 1, 0.5 * error**2, jnp.abs(error) - 0.5)

    return _scoring("SmoothL1Loss", _mean_of_errors(huber), has_weights, id_to_mask)


@factory
def CategoryAccuracy(*, has_weights: bool = False, id_to_mask: int | None = None) -> Layer:
    """The share of integer targets `[...]` that have the largest of the outputs `[..., K]`."""
    return _scoring("CategoryAccuracy", _share_of_hits, has_weights, id_to_mask)


@factory
def WeightedCategoryAccuracy(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """`CategoryAccuracy` as a weighted mean."""
    return _scoring("WeightedCategoryAccuracy", _share_of_hits, has_weights, id_to_mask)


@factory
def Accuracy(
    classifier: Layer | None = None, *, has_weights: bool = True, id_to_mask: int | None = None
) -> Layer:
    """The weighted share of targets that `classifier`, by default `ArgMax()`, gets right."""
    hits = _Accuracy(has_weights, id_to_mask)
    return _chain("Accuracy", classifier or ArgMax(), hits, _WeightedMean())


@factory
def SequenceAccuracy(
    classifier: Layer | None = None, *, has_weights: bool = True, id_to_mask: int | None = None
) -> Layer:
    """The share of a batch's examples that are right wherever their weight is not zero."""
    hits = _Accuracy(has_weights, id_to_mask)
    return _chain("SequenceAccuracy", classifier or ArgMax(), hits, _WeightedSequenceMean())


@factory
def MaskedSequenceAccuracy(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """`SequenceAccuracy` where a sequence is the targets' last axis, not all after the first."""

    def score(outputs: Any, targets: Any, weights: Any) -> jax.Array:
        return _share_without_misses(_hits(jnp.argmax(outputs, -1), targets), weights, -1)

    return _scoring("MaskedSequenceAccuracy", score, has_weights, id_to_mask)


@factory
def AccuracyScalar(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """Early Trax's name for `Accuracy`."""
    return Accuracy(has_weights=has_weights, id_to_mask=id_to_mask)


@factory
def SequenceAccuracyScalar(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """Early Trax's name for `SequenceAccuracy`."""
    return SequenceAccuracy(has_weights=has_weights, id_to_mask=id_to_mask)


@factory
def MacroAveragedFScore(
    beta: float = 1.0,
    initial_category_index: int = 0,
    *,
    has_weights: bool = False,
    id_to_mask: int | None = None,
) -> Layer:
    """The plain mean of the F-beta scores of the categories from `initial_category_index` on."""

    def score(outputs: Any, targets: Any, weights: Any) -> jax.Array:
        return jnp.mean(_f_scores(outputs, targets, weights, beta)[0][initial_category_index:])

    return _scoring("MacroAveragedFScore", score, has_weights, id_to_mask)


@factory
def WeightedFScore(
    beta: float = 1.0,
    initial_category_index: int = 0,
    *,
    has_weights: bool = False,
    id_to_mask: int | None = None,
) -> Layer:
    """`MacroAveragedFScore` with each category weighted by its number of targets."""

    def score(outputs: Any, targets: Any, weights: Any) -> jax.Array:
        scores, support = _f_scores(outputs, targets, weights, beta)
        counted = slice(initial_category_index, None)
        return jnp.average(scores[counted], weights=support[counted])

    return _scoring("WeightedFScore", score, has_weights, id_to_mask)


@factory
def SumOfWeights(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The sum of the weights: how many targets count in the batch on one device."""
    return _scoring("SumOfWeights", lambda _, __, weights: weights.sum(), has_weights, id_to_mask)


@factory
def WeightedSum() -> Layer:
    """`values, weights -> sum(values * weights)`"""
    return Fn("WeightedSum", lambda values, weights: jnp.sum(values * weights))


def _scoring(
    name: str, score: Score, has_weights: bool, id_to_mask: int | None, n_out: int = 1
) -> Layer:
    def forward(inputs: Any) -> Any:
        outputs, targets = inputs[:2]
        weights = jnp.asarray(inputs[2]) if has_weights else jnp.ones(jnp.shape(targets))
        if id_to_mask is not None:
            weights = weights * (targets != id_to_mask)
        return score(outputs, targets, weights)

    return PureLayer(forward, 3 if has_weights else 2, n_out, name)


def _per_target(
    name: str, value: Callable[[Any, Any], Any], has_weights: bool, id_to_mask: int | None
) -> Layer:
    """A layer that gives `value(outputs, targets)` and the weights."""

    def score(outputs: Any, targets: Any, weights: Any) -> tuple[Any, Any]:
        return value(outputs, targets), weights

    return _scoring(name, score, has_weights, id_to_mask, n_out=2)


def _chain(name: str, *stages: Layer) -> Layer:
    """A Serial that prints as one layer. Its stages give it the same tree as in Trax."""
    return Serial(*stages, name=name, sublayers_to_print=[])


def _CrossEntropy(has_weights: bool, id_to_mask: int | None) -> Layer:
    return _per_target("_CrossEntropy", _surprise, has_weights, id_to_mask)


def _BinaryCrossEntropy(has_weights: bool, id_to_mask: int | None) -> Layer:
    return _per_target("_BinaryCrossEntropy", _binary_surprise, has_weights, id_to_mask)


def _Accuracy(has_weights: bool, id_to_mask: int | None) -> Layer:
    return _per_target("_Accuracy", _hits, has_weights, id_to_mask)


def _WeightedMean() -> Layer:
    return Fn("_WeightedMean", _weighted_mean)


def _WeightedSequenceMean() -> Layer:
    def share(hits: Any, weights: Any) -> jax.Array:
        return _share_without_misses(hits, weights, tuple(range(1, hits.ndim)))

    return Fn("_WeightedSequenceMean", share)


def _weighted_mean(values: Any, weights: Any) -> jax.Array:
    return jnp.sum(values * weights) / fastmath.mean_over_devices(jnp.sum(weights))


def _surprise(log_probs: Any, targets: Any) -> jax.Array:
    """Minus the log-probability of each target."""
    _check_one_per_prediction(jnp.shape(log_probs)[:-1], targets)
    is_target = one_hot(targets, log_probs.shape[-1], bool)
    # A product would turn the -inf of a category that is ruled out into NaN.
    return -jnp.where(is_target, log_probs, 0).sum(-1)


def _binary_surprise(probabilities: Any, targets: Any) -> jax.Array:
    probabilities = _without_unit_axis(probabilities, targets)
    # The term that a target rules out must not reach log(0), or its gradient would be NaN.
    log_yes = jnp.log(jnp.where(targets == 0, 1, probabilities))
    log_no = jnp.log1p(-jnp.where(targets == 1, 0, probabilities))
    return -(targets * log_yes + (1 - targets) * log_no)


def _mean_cross_entropy(label_smoothing: float | None, cutoff: float) -> Score:
    if label_smoothing is not None and not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1; got {label_smoothing}.")

    def score(logits: Any, targets: Any, weights: Any) -> jax.Array:
        log_probs = jax.nn.log_softmax(logits)
        losses = _surprise(log_probs, targets)
        if label_smoothing:
            losses = (1 - label_smoothing) * losses - label_smoothing * log_probs.mean(-1)
        if cutoff:
            losses = jnp.maximum(losses, cutoff) - cutoff
        return _weighted_mean(losses, weights)

    return score


def _mean_of_errors(penalty: Callable[[Any], Any]) -> Score:
    def score(outputs: Any, targets: Any, weights: Any) -> jax.Array:
        if not outputs.shape == targets.shape == weights.shape:
            raise ValueError(
                f"Outputs {outputs.shape}, targets {targets.shape} and weights {weights.shape} "
                "must have one shape."
            )
        return _weighted_mean(penalty(outputs - targets), weights)

    return score


def _hits(predictions: Any, targets: Any) -> jax.Array:
    predictions = _without_unit_axis(predictions, targets)
    return jnp.equal(predictions, targets).astype(jnp.float32)


def _share_of_hits(outputs: Any, targets: Any, weights: Any) -> jax.Array:
    return _weighted_mean(_hits(jnp.argmax(outputs, -1), targets), weights)


def _share_without_misses(hits: Any, weights: Any, axes: int | tuple[int, ...]) -> jax.Array:
    return jnp.mean(jnp.all((hits == 1) | (weights == 0), axes))


def _f_scores(outputs: Any, targets: Any, weights: Any, beta: float) -> tuple[Any, Any]:
    """Each category's F-beta score, zero where it is undefined, and its weight of targets."""
    _check_one_per_prediction(outputs.shape[:-1], targets)
    n_categories = outputs.shape[-1]
    predicted = one_hot(jnp.argmax(outputs, -1), n_categories)
    actual = one_hot(targets, n_categories)
    n_both, n_predicted, n_actual = fastmath.sum_over_devices(
        [
            (counts * weights[..., None]).reshape(-1, n_categories).sum(0)
            for counts in (predicted * actual, predicted, actual)
        ]
    )
    divisor = beta**2 * n_actual + n_predicted
    return (1 + beta**2) * n_both / jnp.where(divisor == 0, 1, divisor), n_actual


def _without_unit_axis(predictions: Any, targets: Any) -> Any:
    """Drops the last axis of `[..., 1]`, as `Dense(1)` gives, if the targets lack it."""
    if jnp.shape(predictions) == (*jnp.shape(targets), 1):
        return predictions[..., 0]
    _check_one_per_prediction(jnp.shape(predictions), targets)
    return predictions


def _check_one_per_prediction(shape: tuple[int, ...], targets: Any) -> None:
    # Broadcasting would compare every prediction with every target, and say nothing.
    if jnp.ndim(targets) > len(shape):
        raise ValueError(
            f"Targets of shape {jnp.shape(targets)} do not fit predictions of shape {shape}. "
            "Give one category id per prediction, without a one-hot or unit axis."
        )
