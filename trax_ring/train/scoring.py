"""Scoring a model on a set of batches, so that the value is that of all their rows together."""

import collections
import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from trax_ring import fastmath, shapes
from trax_ring import layers as tl
from trax_ring.core import products, scopes
from trax_ring.core.dtypes import widened
from trax_ring.core.stack import as_items, as_values
from trax_ring.core.trees import has_weights
from trax_ring.layers import totals
from trax_ring.parallel.cluster import WHOLE, n_rows_of
from trax_ring.support.recipes import are_built_alike
from trax_ring.support.types import Fields, Key, Tree
from trax_ring.train import placement
from trax_ring.train.plan import Plan

Trees = tuple[Tree, Tree]
"""The weights and the state, each as `(model, *losses)`."""

_MOST_JOINED_ROWS = 2**14  # a metric may compare every row with every other
_MOST_JOINED_BYTES = 2**28


class Scorer:
    """Runs some metrics in 'eval' mode. XLA spreads the work, so devices change no value.

    A `tl.Metric` gives its totals for each batch. Any other layer is a black box, whose inputs are
    joined so that it sees all rows at once, or as many as are of one shape and fit. The loss
    sees one batch at a time, as in training, since it may compare the rows with each other.
    """

    def __init__(
        self, metrics: Mapping[str, tl.Layer], trained: Sequence[tl.Layer], plan: Plan
    ) -> None:
        cluster = plan.settings.cluster
        for name, metric in metrics.items():
            if metric.n_out != 1:
                raise ValueError(
                    f"The metric {name!r} must have one output; it has {metric.n_out}."
                )
        self._metrics, self._trained, self._plan, self._cluster = metrics, trained, plan, cluster
        self.stages = {name: totals.stages_of(metric) for name, metric in metrics.items()}
        self.losses = {
            name
            for name, metric in metrics.items()
            if any(are_built_alike(metric, task.loss) for task in plan.tasks)
        }
        self._on_batch = jax.jit(
            lambda trees, batch, key, index: cluster.on_whole(
                functools.partial(self._totals, trees, fastmath.random.fold_in(key, index)), batch
            ),
            out_shardings=cluster.shardings(WHOLE),
        )
        self._on_joined = jax.jit(self._black_box, static_argnums=0)

    def values(self, trees: Trees, batches: Iterable[Fields], key: Key) -> dict[str, float]:
        """Each metric's value; NaN if there was nothing to count."""
        sums: dict[str, Any] = {}
        waiting: dict[tuple[str, str], list[Any]] = collections.defaultdict(list)
        was_explained = False

        def add(name: str, new: totals.Totals, batch: Fields | None = None) -> None:
            nonlocal was_explained
            new = jax.tree.map(np.float64, new)
            if not was_explained and not all(np.isfinite(x).all() for x in jax.tree.leaves(new)):
                was_explained = True
                if batch is not None:
                    self.explain(trees, batch)
            sums[name] = jax.tree.map(np.add, sums[name], new) if name in sums else new

        def score_joined(name: str, group: list[Any]) -> None:
            joined = group[0] if len(group) == 1 else jax.tree.map(lambda *x: np.concat(x), *group)
            group.clear()
            value, count = jax.device_get(self._on_joined(name, trees, joined, key))
            if count and not np.isfinite(value):
                with _explaining():
                    self._black_box(name, self._fetched(trees), joined, key, True)
            add(name, (float(value) * count if count else 0, count))

        for batch, results in self._one_ahead(trees, batches, key):
            for name, result in results.items():
                if self.stages[name]:
                    add(name, result, batch)
                    continue
                arrays, n_rows = jax.tree.leaves(result), n_rows_of(batch)
                group = waiting[name, str([(x.shape[1:], x.dtype) for x in arrays])]
                group.append(result)
                if (
                    name in self.losses
                    or any(x.shape[:1] != (n_rows,) for x in arrays)
                    or len(group) * n_rows >= _MOST_JOINED_ROWS
                    or len(group) * sum(x.nbytes for x in arrays) >= _MOST_JOINED_BYTES
                ):
                    score_joined(name, group)
        for (name, _), group in waiting.items():
            if group:
                score_joined(name, group)
        return {name: self._value(name, *sums[name]) for name in self._metrics}

    def explain(self, trees: Trees, batch: Fields) -> None:
        """Raises ValueError if `batch` holds a value that one of the metrics cannot score."""
        trees, batch = self._fetched(trees), self._cluster.fetch(batch)
        key = fastmath.random.get_prng(0)
        with _explaining():
            for name, result in self._totals(trees, key, batch, explains=True).items():
                if not self.stages[name]:
                    self._black_box(name, trees, result, key, True)

    def _fetched(self, trees: Trees) -> Trees:
        return self._cluster.fetch(trees, leaves_shards=self._plan.settings.cuts_weights)

    def _one_ahead(
        self, trees: Trees, batches: Iterable[Fields], key: Key
    ) -> Iterator[tuple[Fields, dict[str, Any]]]:
        """Starts the next batch before it waits for one, so that the devices have work."""
        started: collections.deque[Any] = collections.deque()
        for index, batch in enumerate(batches):
            started.append((batch, self._on_batch(trees, batch, key, np.int32(index))))
            if len(started) > 1:
                batch, results = started.popleft()
                yield batch, jax.device_get(results)
        yield from ((batch, jax.device_get(results)) for batch, results in started)

    def _totals(self, trees: Trees, key: Key, batch: Fields, explains: bool = False) -> Any:
        """For each metric its totals, or for a black box its inputs and the loss weights."""
        model, settings = self._plan.eval_model, self._plan.settings
        model_key, metric_key = fastmath.random.split(key)
        with (
            products.mixed_precision(settings.mixed_precision),
            totals.scoring(None, explains),
            placement.gathering_by_layer(model, settings, self._cluster),
        ):
            inputs, (weights, state) = as_values(batch[: model.n_in]), trees
            outputs, _ = model.pure_fn(inputs, weights[0], state[0], model_key, mode="eval")
        results = {}
        for name, metric in self._metrics.items():
            completed = self._plan.batch_for(metric, batch)
            taken = (as_items(outputs) + completed[model.n_in :])[: metric.n_in]
            results[name] = taken, completed.weights
            if stages := self.stages[name]:
                with self._ready(metric, trees, *results[name], explains):
                    results[name] = stages.totals(as_values(taken), metric_key)
        return results

    def _black_box(
        self, name: str, trees: Trees, given: Any, key: Key, explains: bool = False
    ) -> tuple[Tree, Tree]:
        """A metric's value, and how much its rows weigh."""
        metric, (inputs, weights) = self._metrics[name], given
        with self._ready(metric, trees, inputs, weights, explains):
            value = widened(metric(as_values(inputs), rng=key, mode="eval")).mean()
        is_weighted = weights is not None and metric.n_in > 2
        return value, abs(widened(weights)).sum() if is_weighted else n_rows_of(inputs)

    @contextlib.contextmanager
    def _ready(
        self, metric: tl.Layer, trees: Trees, inputs: Fields, weights: Tree, explains: bool
    ) -> Iterator[None]:
        with scopes.opened(), totals.scoring(weights, explains):
            if not has_weights(metric):
                metric.init(shapes.signature(as_values(inputs)), fastmath.random.get_prng(0))
            # A loss may be one of the metrics, and may have learnt weights of its own.
            for index, layer in enumerate(self._trained, 1):
                layer.weights, layer.state = ((tree[0], tree[index]) for tree in trees)
            yield

    def _value(self, name: str, total: Tree, count: float) -> float:
        if not (stages := self.stages[name]):
            return total / count if count else math.nan
        return float(stages.value(total, count)) if count or not stages.is_mean else math.nan


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except tl.LayerError as error:
        if isinstance(error.__cause__, totals.Unscorable):
            raise error.__cause__ from None
