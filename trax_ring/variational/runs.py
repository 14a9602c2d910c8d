"""Variational EM on the training loop: a step is an epoch, and its batch is the whole data."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from trax_ring.data.source import Source
from trax_ring.parallel.cluster import Cluster
from trax_ring.supervised.trainer_lib import plan_keywords
from trax_ring.support.types import Tree
from trax_ring.train import Calendar, Plan, Run, Task
from trax_ring.train.rules.variational_em import VariationalEM
from trax_ring.variational.model import Model


class WholeData(Source):
    """The same batch for every step: the training points, and perhaps the validation points."""

    length = 1

    def __init__(self, *data_sets: np.ndarray) -> None:
        self._data_sets = data_sets

    def batches(self, seed: int, start: int) -> Iterator[tuple[np.ndarray, ...]]:
        return itertools.repeat(self._data_sets)

    def own_batches(self, seed: int, start: int, cluster: Cluster) -> Iterator[Tree]:
        return self.batches(seed, start)  # They never change, so a step needs no copy.


def em_run(model: Model, rule: VariationalEM, source: Source, **options: Any) -> Run:
    """A run that is not open yet. `options` are `callbacks` and the fields of `Settings`."""
    keywords = plan_keywords({"loggers": []}, pad_batches=True, **options)
    run = Run(Plan(model, [Task(source, rule=rule)], **keywords))
    run.directions |= {"training/free_energy": True, "training/valid_free_energy": True}
    return run


def weights_after(run: Run, n_steps: int) -> Tree:
    """Trains the open `run`. A step that is not finite is discarded, and ends it early."""
    run.advance(n_steps, Calendar())
    run.raise_deferred_signal()
    return jax.tree.map(np.array, run.model_weights)
