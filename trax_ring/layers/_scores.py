"""How each loss and metric scores one target. A target that cannot be scored gives NaN."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring.core.dtypes import widened
from trax_ring.layers.totals import fitted_weights, nan_unless, trainers_scoring

Score = Callable[[Any, Any, Any], jax.Array]
"""From outputs, targets and weights like the targets to scores like the targets."""

_LOG_SUM_TOLERANCE = 0.1  # wide enough for bfloat16; the logits of a new model are log(K) off
_HUGE = 1e18  # its square still fits float32


def weights_of(targets: Any, id_to_mask: int | None, given: Any = None) -> jax.Array:
    """A weight for each target."""
    shape = jnp.shape(targets)
    if given is None:
        of_batch: Any = context.weights if (context := trainers_scoring()) else None
        n_axes = jnp.ndim(of_batch) if hasattr(of_batch, "shape") else 0
        given = 1
        if n_axes and jnp.shape(of_batch) == shape[:n_axes]:
            given = jnp.expand_dims(of_batch != 0, range(n_axes, len(shape)))
    weights = fitted_weights(given, shape)
    return weights if id_to_mask is None else weights * (targets != id_to_mask)


def of_logits(label_smoothing: float | None = None, cutoff: float = 0.0) -> Score:
    """The cross-entropy of logits `[..., K]` for category ids, as far as it is above `cutoff`."""
    if label_smoothing is not None and not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1; got {label_smoothing}.")

    def score(logits: Any, targets: Any, weights: Any) -> jax.Array:
        flags = _flag_categories(logits, targets, weights)
        rows = widened(logits).reshape(-1, jnp.shape(logits)[-1])  # as the head computed them
        ids, is_counted = jnp.ravel(targets).astype(int), jnp.ravel(weights != 0)
        losses = _cross_entropy_of_logits(rows, ids, is_counted).reshape(flags.shape)
        if label_smoothing:
            log_probs = jax.nn.log_softmax(_sanitized(logits, weights))
            losses = (1 - label_smoothing) * losses - label_smoothing * log_probs.mean(-1)
        return flags + (jnp.maximum(losses, cutoff) - cutoff if cutoff else losses)

    return score


def of_log_probabilities(log_probs: Any, targets: Any, weights: Any) -> jax.Array:
    """The cross-entropy of log-probabilities `[..., K]` for category ids."""
    flags = _flag_categories(log_probs, targets, weights)
    log_probs = _sanitized(log_probs, weights)
    if trainers_scoring():
        log_sums = jax.nn.logsumexp(jax.lax.stop_gradient(log_probs), -1)
        flags += nan_unless(
            (weights == 0) | ~(jnp.abs(log_sums) > _LOG_SUM_TOLERANCE),
            jnp.exp(log_sums),
            "This loss takes log-probabilities, but the model's probabilities add up to {}. For "
            "logits, use WeightedCategoryCrossEntropy, or end the model with LogSoftmax.",
        )
    return flags + _cross_entropy(log_probs, targets)


def of_binary_logits(logits: Any, targets: Any, weights: Any) -> jax.Array:
    """The cross-entropy of a logit for a target from 0 to 1."""
    logits = _sanitized(_without_unit_axis(logits, targets), weights)
    targets = _sanitized(targets, weights, 0, 1)
    losses = targets * jax.nn.softplus(-logits) + (1 - targets) * jax.nn.softplus(logits)
    return _flag_binary(targets) + losses


def of_probabilities(probabilities: Any, targets: Any, weights: Any) -> jax.Array:
    """The cross-entropy of a probability for a target from 0 to 1."""
    probabilities = _without_unit_axis(probabilities, targets)
    probabilities = _sanitized(probabilities, weights, 1 / _HUGE, 1 - 1e-7)
    targets = _sanitized(targets, weights, 0, 1)
    flags = _flag_binary(targets) + nan_unless(
        ~((probabilities < 0) | (probabilities > 1)),
        probabilities,
        "This loss takes probabilities, but the model gives {}. For logits, use "
        "BinaryCrossEntropy, or end the model with Sigmoid.",
    )
    # The term that a target rules out must not reach log(0), or its gradient would be NaN.
    log_yes = jnp.log(jnp.where(targets == 0, 1, probabilities))
    log_no = jnp.log1p(-jnp.where(targets == 1, 0, probabilities))
    return flags - (targets * log_yes + (1 - targets) * log_no)


def of_errors(penalty: Callable[[Any], Any]) -> Score:
    """`penalty(output - target)`"""

    def score(outputs: Any, targets: Any, weights: Any) -> jax.Array:
        if jnp.shape(outputs) != jnp.shape(targets):
            raise ValueError(
                f"Outputs {jnp.shape(outputs)} and targets {jnp.shape(targets)} must have one "
                "shape. For one output unit, give the targets a last axis of size one."
            )
        outputs, targets = _sanitized(outputs, weights), _sanitized(targets, weights)
        complaint = "The target {} is not finite. Leave it out, or give it a weight of zero."
        return nan_unless(jnp.isfinite(targets), targets, complaint) + penalty(outputs - targets)

    return score


def hits(outputs: Any, targets: Any, weights: Any) -> jax.Array:
    """One where the target has the largest of the outputs `[..., K]`."""
    flags = _flag_categories(outputs, targets, weights)
    is_hit = jnp.argmax(outputs, -1) == targets
    return flags + jnp.where(jnp.isnan(outputs).any(-1), jnp.nan, is_hit)


def matches(predictions: Any, targets: Any, weights: Any) -> jax.Array:
    """One where a classifier's prediction is the target."""
    is_whole = (weights == 0) | (widened(targets) % 1 == 0)
    flags = nan_unless(is_whole, targets, "The target {} is no category: ids are whole numbers.")
    return flags + (_without_unit_axis(predictions, targets) == targets)


def _flag_categories(outputs: Any, targets: Any, weights: Any) -> jax.Array:
    shape = jnp.shape(outputs)
    _check_one_per_prediction(shape[:-1], targets)
    if shape[-1] < 2:
        raise ValueError(
            f"Outputs of shape {shape} leave one category for the targets to choose from. Give "
            "the model an output unit for each category; or, with one unit, use L2Loss for "
            "numbers and BinaryCrossEntropy for yes or no."
        )
    ids = widened(targets)
    return nan_unless(
        (weights == 0) | ((ids >= 0) & (ids < shape[-1]) & (ids == jnp.round(ids))),
        targets,
        f"The target {{}} is none of the model's {shape[-1]} categories, 0 to {shape[-1] - 1}. "
        "Number the categories from 0 and give each an output unit, give padding a weight of "
        "zero, or use L2Loss for targets that are quantities.",
    )


def _flag_binary(targets: Any) -> jax.Array:
    complaint = "The target {} is not between 0 and 1. Code the two classes as 0 and 1."
    return nan_unless((targets >= 0) & (targets <= 1), targets, complaint)


def _cross_entropy(log_probs: Any, targets: Any) -> jax.Array:
    is_target = jnp.asarray(targets)[..., None] == jnp.arange(log_probs.shape[-1])
    # A product would turn the -inf of a category that is ruled out into NaN.
    return -jnp.where(is_target, log_probs, 0).sum(-1)


@jax.custom_jvp
def _cross_entropy_of_logits(logits: jax.Array, ids: jax.Array, is_counted: jax.Array) -> jax.Array:
    """Its derivative stores no second array like the logits, which are often the largest one."""
    return _losses_and_log_sums(logits, ids, is_counted)[0]


@_cross_entropy_of_logits.defjvp
def _cross_entropy_jvp(given: tuple[Any, ...], changes: tuple[Any, ...]) -> tuple[Any, Any]:
    _, ids, is_counted = given
    # Otherwise XLA computes the logits, and their gradient, once more for each use.
    logits, change = map(jax.lax.optimization_barrier, (given[0], changes[0]))
    losses, log_sum, is_ignored = _losses_and_log_sums(logits, ids, is_counted)
    is_target = ids[..., None] == jnp.arange(logits.shape[-1])
    shares = jnp.exp(logits - log_sum[..., None])
    slopes = jnp.where(is_ignored[..., None], 0, jnp.where(is_target, shares - 1, shares))
    return losses, (slopes * change).sum(-1)


def _losses_and_log_sums(
    logits: jax.Array, ids: jax.Array, is_counted: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Also tells which rows have no weight and no finite score, and so count as zero."""
    peak = jax.lax.stop_gradient(logits.max(-1))
    rest = jnp.log(jnp.exp(logits - peak[..., None]).sum(-1))
    losses = rest + (peak - jnp.take_along_axis(logits, ids[..., None], -1, mode="clip")[..., 0])
    is_ignored = ~(is_counted | (losses <= _HUGE))
    return jnp.where(is_ignored, 0, losses), peak + rest, is_ignored


def _sanitized(array: Any, weights: Any, low: float = -_HUGE, high: float = _HUGE) -> jax.Array:
    """Where the weight is zero, replaces what is out of range, so that no gradient turns NaN.

    The rest stays, since its score is the derivative for its weight.
    """
    array = widened(array)
    is_counted = jnp.expand_dims(weights != 0, range(weights.ndim, array.ndim))
    return jnp.where(is_counted | ((array >= low) & (array <= high)), array, 0.5)


def _without_unit_axis(predictions: Any, targets: Any) -> Any:
    """Drops the last axis of `[..., 1]`, as `Dense(1)` gives, if the targets lack it."""
    if jnp.shape(predictions) == (*jnp.shape(targets), 1):
        return predictions[..., 0]
    _check_one_per_prediction(jnp.shape(predictions), targets)
    return predictions


def _check_one_per_prediction(shape: tuple[int, ...], targets: Any) -> None:
    if jnp.shape(targets) != shape:
        raise ValueError(
            f"Targets of shape {jnp.shape(targets)} do not fit predictions of shape {shape}. "
            "Give one category id per prediction, without a one-hot or unit axis; for targets "
            "that are quantities, use L2Loss."
        )
