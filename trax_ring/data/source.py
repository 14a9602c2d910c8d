"""`Source`: where the batches of a run come from."""

import itertools
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from trax_ring.core.stack import as_inputs, as_items
from trax_ring.parallel.cluster import Cluster
from trax_ring.support.copies import copied
from trax_ring.support.types import Fields, Tree

MOST_BATCHES_WITHOUT_LENGTH = 20_000
"""A pass over a source that states no length must end by then."""


class Source:
    """States its length, and gives batches from a position. A subclass writes `batches`.

    The loop does the rest: it counts epochs, stores the position in checkpoints, and splits each
    batch over the devices. It asks for a batch when the step that needs it starts.

    Attributes:
      length: How many batches one pass over the data has; None if that is not known.
      is_endless: Whether the data is known to have no end. An evaluation then scores a sample.
      signature: A batch's `ShapeDtype`s, or a sample. Set it if batches arise during the run, as
        rollouts do. None is then read before the first step, and they need not repeat.
    """

    length: int | None = None
    is_endless = False
    signature: Tree = None

    def batches(self, seed: int, start: int) -> Iterable[Tree]:
        """The batches from number `start` on: tuples of arrays with equally many rows.

        `start` counts through all epochs, so it is in epoch `start // length`. If the batches stop,
        as at the end of an epoch, the loop asks again from there. It does so after an evaluation
        too. So they must depend only on their number and on `seed`, which is the run's.
        """
        raise NotImplementedError(f"{type(self).__name__} must define batches(seed, start).")

    def own_batches(self, seed: int, start: int, cluster: Cluster) -> Iterable[Tree]:
        """What this process reads of `batches`. Override it with `place` to read only a share."""
        # A step may still be reading one batch when the source fills its arrays with the next.
        return map(copied, self.batches(seed, start))

    def place(self, batch: Tree, cluster: Cluster) -> Tree:
        """Puts one of `own_batches` on the devices."""
        return on_devices(batch, cluster)

    def one_pass(self, seed: int, cluster: Cluster) -> Iterator[Tree]:
        """The batches that an evaluation scores, on the devices: the same ones every time."""
        batches = itertools.islice(self.own_batches(seed, 0, cluster), self.length)
        return (self.place(batch, cluster) for batch in batches)


def refuse_unless_repeatable(source: Source, seed: int) -> None:
    """Refuses a source whose second batch depends on where its batches start."""

    def contents(start: int, n_batches: int) -> list[list[bytes]]:
        batches = itertools.islice(source.batches(seed, start), n_batches)
        return [[np.asarray(x).tobytes() for x in jax.tree.leaves(batch)] for batch in batches]

    if (second := contents(0, 2)[1:]) and second != contents(1, 1):
        raise ValueError(
            f"{type(source).__name__}.batches gives a different batch number 1 when it starts "
            "there, so the run would repeat or skip data. Begin at `start`, and draw a batch's "
            "random numbers from np.random.default_rng([seed, number]). For data that cannot "
            "start in the middle, give data.Inputs a generator function instead."
        )


def on_devices(batch: Tree, cluster: Cluster, per_process: bool = False) -> Fields:
    """Splits a batch from the host, or one process's share, unless its numbers would wrap."""
    fields = as_items(batch)
    if not all(isinstance(field, np.ndarray) and field.itemsize < 8 for field in fields):
        fields = as_inputs(fields, n_in=0)
    return cluster.split_shares(fields) if per_process else cluster.split(fields)
