"""Metrics as a total and a count, which are summed over batches and divided only at the end."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core.dtypes import widened
from trax_ring.core.factories import factory
from trax_ring.core.info import attach, note_of
from trax_ring.core.layer import Layer
from trax_ring.core.stack import as_items
from trax_ring.layers.combinators import Serial
from trax_ring.layers.loss_inputs import Takes, in_series

__all__ = ["Metric", "WeightedMean"]

Totals = tuple[Any, Any]
"""A total, which may be any tree of arrays, and a count."""


def ratio(total: Any, count: Any) -> jax.Array:
    """`total / count`, and zero where there was nothing to count."""
    return total / jnp.where(count == 0, 1, count)


class Metric(Layer):
    """A loss or metric whose value does not depend on how the rows are batched.

    The trainer sums the totals and counts of all batches and devices, and takes the value once.
    Called as a layer, a metric gives the value of the rows at hand.

    Args:
      tally: From the layer's `n_in` inputs to `(total, count)`. The total may be a tree.
      value: From a total and a count to the value; by default their ratio.
      higher_is_better: The direction in which `KeepBest` looks; None if there is none.
      takes: What a loss's first input means: 'logits', 'log-probabilities', 'binary logits',
        'probabilities' or 'numbers'. The trainer checks the model and picks its metrics by it.
    """

    def __init__(
        self,
        name: str,
        tally: Callable[..., Totals],
        n_in: int = 2,
        value: Callable[[Any, Any], Any] = ratio,
        higher_is_better: bool | None = None,
        takes: str | None = None,
    ) -> None:
        super().__init__(n_in, 1, name)
        self._totals, self._value, self._higher_is_better = tally, value, higher_is_better
        if takes is not None:
            attach(self, Takes(takes))

    def totals(self, inputs: Any) -> Totals:
        """The total and the count of these inputs."""
        return self._totals(*as_items(inputs))

    def forward(self, inputs: Any) -> Any:
        return self._value(*fastmath.sum_over_devices(self.totals(inputs)))


@factory
def WeightedMean(higher_is_better: bool | None = None) -> Layer:
    """`values, weights -> sum(values * weights) / sum(weights)`, as a `Metric`."""
    return Metric("WeightedMean", weighted_totals, higher_is_better=higher_is_better)


@factory
def WeightedSum(higher_is_better: bool | None = None) -> Layer:
    """`values, weights -> sum(values * weights)`, as a `Metric`."""
    return Metric("WeightedSum", weighted_totals, 2, only_total, higher_is_better)


def only_total(total: Any, count: Any) -> Any:
    """The value of a metric that is a sum."""
    return total


def weighted_totals(values: Any, weights: Any) -> Totals:
    """The weighted sum and the sum of the weights. A value of weight zero may be anything."""
    weights = fitted_weights(weights, jnp.shape(values))
    # A finite value stays, since it is the derivative for its weight.
    values = jnp.where((weights != 0) | jnp.isfinite(values), values, 0)
    return jnp.sum(values * weights), jnp.sum(weights)


def fitted_weights(weights: Any, shape: tuple[int, ...]) -> jax.Array:
    """One weight for each position of `shape`, in float32 or wider."""
    weights = widened(weights)
    if weights.shape == (*shape, 1):
        return weights[..., 0]
    # Between unequal ranks, broadcasting would give the weights of rows to columns.
    has_rank = weights.ndim in (0, len(shape))
    if not has_rank or any(n not in (1, m) for n, m in zip(weights.shape, shape, strict=False)):
        raise ValueError(
            f"Weights of shape {weights.shape} do not fit targets of shape {shape}. Give one "
            "weight per target, or axes of size one for what they share, as in weights[:, None]."
        )
    return jnp.broadcast_to(weights, shape)


class Monotonic(NamedTuple):
    """The note of a function that keeps or reverses the direction in which a metric improves."""

    rises: bool


def monotonic(layer: Layer, rises: bool) -> Layer:
    """`layer`, a function between checks of its shapes, declared to be `Monotonic`."""
    for part in in_series(layer):
        attach(part, Monotonic(rises))
    return layer


class Stages(NamedTuple):
    """A layer, cut where its rows are summed."""

    totals: Callable[..., Totals]
    """`inputs, rng ->` what can be added up over batches."""
    value: Callable[[Any, Any], Any]
    """`total, count ->` the layer's output."""
    is_mean: bool
    higher_is_better: bool | None
    metric: Metric
    """The layer that makes the totals."""


def stages_of(layer: Layer) -> Stages | None:
    """The stages of a `Metric`, or of a `Serial` in which only functions of its value follow."""
    parts = in_series(layer)
    ends = (i for i, p in enumerate(parts) if isinstance(p, Metric) or (p.n_in, p.n_out) != (1, 1))
    cut = max(ends, default=0)
    metric, later = parts[cut] if parts else None, parts[cut + 1 :]
    if not isinstance(metric, Metric) or layer.n_out != 1:
        return None
    before, after = Serial(parts[:cut]), Serial(later)
    direction = metric._higher_is_better
    for part in filter(str, later):  # checks of shapes print as nothing
        note = note_of(part, Monotonic)
        direction = None if direction is None or not note else direction == note.rises
    return Stages(
        lambda inputs, rng: metric.totals(before(inputs, rng=rng)),
        lambda total, count: after(metric._value(total, count)),
        metric._value is not only_total,
        direction,
        metric,
    )


@dataclasses.dataclass(frozen=True)
class Scoring:
    """What the trainer tells the losses and metrics that it runs."""

    weights: Any = None
    """The batch's loss weights. A metric that takes none still leaves out those of zero."""
    explains: bool = False
    """Whether a value that cannot be scored raises an error, instead of giving NaN."""


_scoring: contextvars.ContextVar[Scoring | None] = contextvars.ContextVar("scoring", default=None)


@contextlib.contextmanager
def scoring(weights: Any = None, explains: bool = False) -> Iterator[None]:
    """Runs a block with this `Scoring`."""
    token = _scoring.set(Scoring(weights, explains))
    try:
        yield
    finally:
        _scoring.reset(token)


def trainers_scoring() -> Scoring | None:
    """The `Scoring` in force; None outside the trainer."""
    return _scoring.get()


def nan_unless(is_fit: Any, found: Any, complaint: str) -> jax.Array:
    """Zero where `is_fit`, else NaN: a flag that reaches the host with the loss, at no cost.

    The trainer then scores that batch again, uncompiled, to raise `complaint` with the first
    unfit value of `found` in place of its `{}`.
    """
    explains = (context := _scoring.get()) is not None and context.explains
    if explains and not isinstance(is_fit, jax.core.Tracer) and not np.all(is_fit):
        place = tuple(map(int, np.argwhere(~np.asarray(is_fit))[0]))
        raise Unscorable(complaint.format(f"{float(found[place]):g} at {list(place)}"))
    return jnp.where(is_fit, 0.0, jnp.nan)


class Unscorable(ValueError):
    """A batch holds a value that a loss or metric cannot score."""
