"""A source, with how far a run has read it."""

from collections.abc import Iterator

import jax
import numpy as np

from trax_ring.core.stack import as_items
from trax_ring.data.source import Source, refuse_unless_repeatable
from trax_ring.parallel.cluster import Cluster
from trax_ring.shapes import ShapeDtype
from trax_ring.support import recipes
from trax_ring.support.types import Tree
from trax_ring.train.plan import Plan


class Feed:
    """Holds the next batch until a step has used it, so that a step that fails loses none."""

    def __init__(self, source: Source, seed: int, cluster: Cluster) -> None:
        self.source, self._seed, self._cluster = source, seed, cluster
        self.position = 0
        self._batches: Iterator[Tree] = iter(())
        self._next: Tree = None
        self._error: Exception | None = None
        # Our own sources share nothing with an evaluation, and some cannot start in the middle.
        self._reopens = source.signature is None and not recipes.is_ours(type(source))
        if self._reopens:
            refuse_unless_repeatable(source, seed)

    def peek(self) -> Tree:
        """What this process reads of the next batch."""
        if error := self._error:
            self._error = None
            raise error
        if self._next is None and not self._read_on():
            self._batches = iter(self.source.own_batches(self._seed, self.position, self._cluster))
            if not self._read_on():
                name = type(self.source).__name__
                raise ValueError(f"{name} gives no batch from position {self.position}.")
        return self._next

    def on_devices(self) -> Tree:
        """The next batch, with its rows on their devices."""
        return self.source.place(self.peek(), self._cluster)

    def example(self) -> Tree:
        """A whole batch on the host, to initialise from: zeros if the source has a signature."""
        if self.source.signature is None:
            return self._cluster.fetch(self.on_devices())
        return jax.tree.map(_zeros, as_items(self.source.signature))

    def move_on(self) -> None:
        """Counts the next batch as used."""
        self.position, self._next = self.position + 1, None

    def pause(self) -> None:
        """Stops reading a user's source, whose cursor or file an evaluation may move."""
        if self._reopens:
            self._batches, self._next = iter(()), None

    def seek(self, position: int) -> None:
        """Goes on from `position`."""
        if position != self.position:
            self.position, self._batches, self._next = position, iter(()), None
            if self.source.signature is None:
                self.peek()  # A stream is replayed now, and may learn its length.

    def find_length(self) -> int | None:
        """That of one pass. A stream learns it here, if the last step has taken its last batch."""
        if self.source.length is None and self._next is None and self._error is None:
            try:
                self._read_on()
            except Exception as error:  # which belongs to the step that needs this batch
                self._error = error
        return self.source.length

    def _read_on(self) -> bool:
        if (batch := next(self._batches, None)) is not None:
            self._next = as_items(batch)
        return batch is not None


def feeds_for(plan: Plan, seed: int) -> list[Feed]:
    """The feed of each task."""
    cluster = plan.settings.cluster
    if plan.repeats_batch:
        return [Feed(plan.tasks[0].source, seed, cluster)] * len(plan.tasks)
    return [Feed(task.source, seed, cluster) for task in plan.tasks]


def _zeros(field: Tree) -> Tree:
    return np.zeros(field.shape, field.dtype) if isinstance(field, ShapeDtype) else field
