"""Losses and metrics: layers from `(output, target)` or `(output, target, weight)` to a scalar.

A weighted mean is `sum(value * weight) / sum(weight)`, and zero if all weights are. A position of
weight zero may hold anything. Any other target that cannot be scored, such as a label out of
range, gives NaN, and stops the trainer with an error that names it.

Each takes two keywords. `has_weights` says whether there is a third input; without one, all
weights are one. `id_to_mask` sets the weight to zero wherever the target equals it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring.core.factories import factory
from trax_ring.core.functions import PureLayer
from trax_ring.core.info import attach
from trax_ring.core.layer import Layer
from trax_ring.layers import _scores
from trax_ring.layers.combinators import Serial
from trax_ring.layers.loss_inputs import Takes
from trax_ring.layers.totals import (
    Metric,
    Totals,
    WeightedMean,
    WeightedSum,
    only_total,
    ratio,
    weighted_totals,
)

__all__ = [
    "Accuracy",
    "AccuracyScalar",
    "BinaryCrossEntropy",
    "BinaryCrossEntropyLoss",
    "BinaryCrossEntropySum",
    "CategoryAccuracy",
    "CategoryCrossEntropy",
    "ClassWeights",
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
    score = _scores.of_logits(label_smoothing)
    return _mean("CategoryCrossEntropy", score, has_weights, id_to_mask, Takes.LOGITS)


@factory
def WeightedCategoryCrossEntropy(
    label_smoothing: float | None = None,
    cutoff: float = 0.0,
    *,
    has_weights: bool = True,
    id_to_mask: int | None = None,
) -> Layer:
    """`CategoryCrossEntropy` as a weighted mean, counting only what lies above `cutoff`."""
    score = _scores.of_logits(label_smoothing, cutoff)
    return _mean("WeightedCategoryCrossEntropy", score, has_weights, id_to_mask, Takes.LOGITS)


@factory
def CrossEntropyLoss(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The weighted mean cross-entropy of log-probabilities `[..., K]`, not logits."""
    each = _each(_scores.of_log_probabilities, has_weights, id_to_mask, Takes.LOG_PROBABILITIES)
    return _chain("CrossEntropyLoss", each, WeightedMean(higher_is_better=False))


@factory
def CrossEntropyLossWithLogSoftmax(
    *, has_weights: bool = True, id_to_mask: int | None = None
) -> Layer:
    """`CrossEntropyLoss` for logits."""
    each = _each(_scores.of_logits(), has_weights, id_to_mask, Takes.LOGITS)
    mean = WeightedMean(higher_is_better=False)
    return _chain("CrossEntropyLossWithLogSoftmax", Serial(), each, mean)


@factory
def CrossEntropySum(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The weighted sum of the cross-entropies of log-probabilities `[..., K]`."""
    each = _each(_scores.of_log_probabilities, has_weights, id_to_mask, Takes.LOG_PROBABILITIES)
    return _chain("CrossEntropySum", each, WeightedSum(higher_is_better=False))


@factory
def BinaryCrossEntropy(*, has_weights: bool = False, id_to_mask: int | None = None) -> Layer:
    """The mean cross-entropy of logits for targets of 0 or 1; finite for any logit."""
    return _mean(
        "BinaryCrossEntropy", _scores.of_binary_logits, has_weights, id_to_mask, Takes.BINARY_LOGITS
    )


@factory
def BinaryCrossEntropyLoss(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The weighted mean cross-entropy of probabilities for targets of 0 or 1."""
    each = _each(_scores.of_probabilities, has_weights, id_to_mask, Takes.PROBABILITIES)
    return _chain("BinaryCrossEntropyLoss", each, WeightedMean(higher_is_better=False))


@factory
def BinaryCrossEntropySum(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The weighted sum of the cross-entropies of probabilities for targets of 0 or 1."""
    each = _each(_scores.of_probabilities, has_weights, id_to_mask, Takes.PROBABILITIES)
    return _chain("BinaryCrossEntropySum", each, WeightedSum(higher_is_better=False))


@factory
def L2Loss(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The weighted mean of squared errors. Outputs and targets have one shape."""
    return _mean("L2Loss", _scores.of_errors(jnp.square), has_weights, id_to_mask, Takes.NUMBERS)


@factory
def SmoothL1Loss(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """`L2Loss` with Huber's penalty: `d²/2` for an error `d` below one, else `|d| - 1/2`."""

    def huber(error: Any) -> jax.Array:
        return jnp.where(jnp.abs(error) < 1, 0.5 * error**2, jnp.abs(error) - 0.5)

    return _mean("SmoothL1Loss", _scores.of_errors(huber), has_weights, id_to_mask, Takes.NUMBERS)


@factory
def CategoryAccuracy(*, has_weights: bool = False, id_to_mask: int | None = None) -> Layer:
    """The share of integer targets `[...]` that have the largest of the outputs `[..., K]`."""
    return _mean("CategoryAccuracy", _scores.hits, has_weights, id_to_mask)


@factory
def WeightedCategoryAccuracy(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """`CategoryAccuracy` as a weighted mean."""
    return _mean("WeightedCategoryAccuracy", _scores.hits, has_weights, id_to_mask)


@factory
def Accuracy(
    classifier: Layer | None = None, *, has_weights: bool = True, id_to_mask: int | None = None
) -> Layer:
    """The weighted share of targets that `classifier`, by default `ArgMax()`, gets right."""
    hits = _each(_scores.matches if classifier else _scores.hits, has_weights, id_to_mask)
    return _chain("Accuracy", classifier or Serial(), hits, WeightedMean(higher_is_better=True))


@factory
def SequenceAccuracy(
    classifier: Layer | None = None, *, has_weights: bool = True, id_to_mask: int | None = None
) -> Layer:
    """The share of examples that are right wherever their weight is not zero.

    An example whose weights are all zero is not counted.
    """

    def totals(hits: Any, weights: Any) -> Totals:
        return _flawless(hits, weights, tuple(range(1, hits.ndim)))

    hits = _each(_scores.matches if classifier else _scores.hits, has_weights, id_to_mask)
    share = Metric("ShareOfSequences", totals, higher_is_better=True)
    return _chain("SequenceAccuracy", classifier or Serial(), hits, share)


@factory
def MaskedSequenceAccuracy(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """`SequenceAccuracy` where a sequence is the targets' last axis, not all after the first."""

    def totals(outputs: Any, targets: Any, weights: Any) -> Totals:
        return _flawless(_scores.hits(outputs, targets, weights), weights, -1)

    return _metric("MaskedSequenceAccuracy", totals, has_weights, id_to_mask, True)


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
    """The plain mean of the F-beta scores of the categories from `initial_category_index` on.

    A category that is neither a target nor predicted has no score, and is left out.
    """
    value = _mean_f_score(beta, initial_category_index, lambda true, given: true + given != 0)
    return _metric("MacroAveragedFScore", _confusions, has_weights, id_to_mask, True, value)


@factory
def WeightedFScore(
    beta: float = 1.0,
    initial_category_index: int = 0,
    *,
    has_weights: bool = False,
    id_to_mask: int | None = None,
) -> Layer:
    """`MacroAveragedFScore` with each category weighted by its number of targets."""
    value = _mean_f_score(beta, initial_category_index, lambda true, _: true)
    return _metric("WeightedFScore", _confusions, has_weights, id_to_mask, True, value)


@factory
def SumOfWeights(*, has_weights: bool = True, id_to_mask: int | None = None) -> Layer:
    """The sum of the weights: how many targets count."""

    def totals(outputs: Any, targets: Any, weights: Any) -> Totals:
        return weights.sum(), 1

    return _metric("SumOfWeights", totals, has_weights, id_to_mask, None, only_total)


@factory
def ClassWeights(factors: Sequence[float]) -> Layer:
    """Goes before a loss, and multiplies each target's weight by the factor of its class."""
    if not all(0 <= factor < float("inf") for factor in factors):
        raise ValueError(f"Class weights must be finite and not negative; got {list(factors)}.")

    def forward(inputs: Any) -> tuple[Any, Any, Any]:
        outputs, targets, weights = inputs
        if (n_outputs := outputs.shape[-1]) > len(factors) and outputs.ndim > targets.ndim:
            raise ValueError(f"There are {len(factors)} class weights for {n_outputs} outputs.")
        own = jnp.array(factors, jnp.float32)[jnp.asarray(targets, jnp.int32)]
        return outputs, targets, _scores.weights_of(targets, None, weights) * own

    return PureLayer(forward, 3, 3, "ClassWeights")


def _metric(
    name: str,
    totals: Callable[[Any, Any, Any], Totals],
    has_weights: bool,
    id_to_mask: int | None,
    higher_is_better: bool | None,
    value: Callable[[Any, Any], Any] = ratio,
    takes: Takes | None = None,
) -> Layer:
    def with_weights(outputs: Any, targets: Any, *given: Any) -> Totals:
        return totals(outputs, targets, _scores.weights_of(targets, id_to_mask, *given))

    return Metric(name, with_weights, 2 + has_weights, value, higher_is_better, takes)


def _mean(
    name: str,
    score: _scores.Score,
    has_weights: bool,
    id_to_mask: int | None,
    takes: Takes | None = None,
) -> Layer:
    """The weighted mean of a loss that `takes` something, or else of a score of hits."""

    def totals(outputs: Any, targets: Any, weights: Any) -> Totals:
        return weighted_totals(score(outputs, targets, weights), weights)

    return _metric(name, totals, has_weights, id_to_mask, takes is None, takes=takes)


def _each(
    score: _scores.Score, has_weights: bool, id_to_mask: int | None, takes: Takes | None = None
) -> Layer:
    """A layer that gives each target's score, and the weights."""

    def forward(inputs: Any) -> tuple[Any, Any]:
        outputs, targets, *given = inputs
        weights = _scores.weights_of(targets, id_to_mask, *given)
        return score(outputs, targets, weights), weights

    layer = PureLayer(forward, 2 + has_weights, 2, "Scores")
    if takes:
        attach(layer, takes)
    return layer


def _chain(name: str, *stages: Layer) -> Layer:
    """A Serial that prints as one layer. Its stages give it the same tree as in Trax."""
    return Serial(*stages, name=name, sublayers_to_print=[])


def _flawless(hits: Any, weights: Any, axes: int | tuple[int, ...]) -> Totals:
    is_right = jnp.where(weights == 0, 1, hits).min(axes)
    return weighted_totals(is_right, jnp.any(weights != 0, axes))


def _confusions(outputs: Any, targets: Any, weights: Any) -> Totals:
    """For each category, the weight of its hits, of its targets and of its predictions."""
    hits = jnp.where(weights == 0, 0, _scores.hits(outputs, targets, weights))
    zeros = jnp.zeros(outputs.shape[-1], weights.dtype)
    true, given = jnp.asarray(targets).astype(jnp.int32), jnp.argmax(outputs, -1)
    table = [zeros.at[given].add(weights * hits), zeros.at[true].add(weights)]
    return jnp.stack([*table, zeros.at[given].add(weights)]), weights.sum()


def _mean_f_score(
    beta: float, first: int, share: Callable[[Any, Any], Any]
) -> Callable[[Any, Any], Any]:
    def value(table: Any, count: Any) -> jax.Array:
        hits, true, given = table[:, first:]
        scores = ratio((1 + beta**2) * hits, beta**2 * true + given)
        mean = ratio(*weighted_totals(scores, share(true, given)))
        return jnp.where(jnp.isnan(table).any(), jnp.nan, mean)

    return value
