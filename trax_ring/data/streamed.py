"""The source for streams, which can only be read from their beginning."""

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np

from trax_ring.data._streams import is_endless
from trax_ring.data.source import Source, on_devices
from trax_ring.parallel.cluster import Cluster, n_rows_of
from trax_ring.support.copies import copied
from trax_ring.support.progress import progress_bar
from trax_ring.support.seeding import OwnGenerators
from trax_ring.support.types import Tree

_MOST_KEPT_BYTES = 2**30


class StreamSource(Source):
    """The batches of `open_stream()`, which is called again for each pass.

    A list states its length. That of a generator is known once training has reached its end.

    Args:
      number: Sets this stream's random draws apart from those of the run's other streams.
      per_process: Whether the stream gives this process's share, and not the whole batch.
      training: The run's training stream. If this is the same iterator, it is only looked into.
    """

    def __init__(
        self,
        open_stream: Callable[[], Iterable[Tree]],
        number: int = 0,
        per_process: bool = False,
        training: "StreamSource | None" = None,
    ) -> None:
        self._open_stream, self._number, self._per_process = open_stream, number, per_process
        self._training = training
        self._kept: Iterator[Tree] | None = None
        self._ahead: collections.deque[Tree] = collections.deque()
        self._restart(None)

    def batches(self, seed: int, start: int) -> Iterator[Tree]:
        if seed != self._seed or start < self._n_read - 1:
            self._restart(seed)
        # The last batch is given again if it was read only to learn the shapes.
        for _ in progress_bar("Replaying data", range(self._n_read, start + 1)):
            self._read(reopens=True)
        yield self._last
        while self._read(reopens=False):
            yield self._last

    def own_batches(self, seed: int, start: int, cluster: Cluster) -> Iterator[Tree]:
        return self.batches(seed, start)  # which are copies already

    def place(self, batch: Tree, cluster: Cluster) -> Tree:
        return on_devices(batch, cluster, self._per_process)

    def one_pass(self, seed: int, cluster: Cluster) -> Iterator[Tree]:
        last = None
        for last in self._from_the_start(seed):
            has_rows = self._per_process or n_rows_of(last)
            if has_rows and (placed := self.place(last, cluster)) is not None:
                yield placed
        if self._per_process and last is not None:  # Other processes may have more shares.
            nothing = jax.tree.map(lambda field: field[:0], last)
            yield from iter(lambda: self.place(nothing, cluster), None)

    def _restart(self, seed: int | None) -> None:
        self._seed, self._generators = seed, self._generators_for(seed or 0)
        self._stream: Iterator[Tree] = iter(())
        self._last: Tree = None
        self._n_read = 0

    def _read(self, reopens: bool) -> bool:
        """Reads one more batch for training. Tells whether there was one."""
        if (batch := self._ahead.popleft() if self._ahead else self._next()) is None:
            self.length = self.length or self._n_read or None
            if not reopens:
                return False
            with self._generators:
                self._stream = self._opened()
            if (batch := self._next()) is None:
                raise ValueError(
                    f"The training data ended after {self._n_read} batches and cannot start "
                    "again. Have a function make a new iterator for each pass, or give a list of "
                    "batches or an endless iterator."
                )
        self._last, self._n_read = batch, self._n_read + 1
        return True

    def _next(self) -> Tree:
        try:
            with self._generators:
                return copied(next(self._stream, None))
        except BaseException:
            if self.iterator is None:  # A generator that has raised would seem to have ended.
                self._restart(None)
            raise

    def upcoming(self) -> Iterator[Tree]:
        """The last batch and those that follow it, which training still gets."""
        yield from (self._last, *self._ahead)
        while (batch := self._next()) is not None:
            self._ahead.append(batch)
            yield batch

    def _opened(self) -> Iterator[Tree]:
        stream = iter(self._open_stream())
        self.is_endless |= is_endless(stream)
        if not self._per_process:  # The processes' shares may differ in length.
            self.length = operator.length_hint(stream) or self.length
        return stream

    def _from_the_start(self, seed: int) -> Iterator[Tree]:
        if self.iterator is None:
            return self._new_pass(seed)
        if self._training and self._training.iterator is self.iterator:
            self.is_endless = True
            return self._training.upcoming()
        # An iterator cannot be opened again, so what it gives is kept for the next evaluation.
        self._kept, batches = itertools.tee(self._kept or self._keeping(self._new_pass(seed)))
        return batches

    @functools.cached_property
    def iterator(self) -> Iterator[Tree] | None:
        """The stream, if each opening gives the same running iterator."""
        with self._generators_for(0):
            first, second = iter(self._open_stream()), iter(self._open_stream())
        return first if first is second else None

    def _new_pass(self, seed: int) -> Iterator[Tree]:
        with (generators := self._generators_for(seed)):
            stream = self._opened()
            if isinstance(stream, itertools.cycle):
                stream, self.is_endless = _one_round(stream), False
        while True:
            with generators:
                batch = next(stream, None)
            if batch is None:
                return
            yield copied(batch)

    def _keeping(self, batches: Iterator[Tree]) -> Iterator[Tree]:
        n_bytes = 0
        for batch in batches:
            n_bytes += sum(np.asarray(field).nbytes for field in jax.tree.leaves(batch))
            self.is_endless |= n_bytes > _MOST_KEPT_BYTES
            yield batch

    def _generators_for(self, seed: int) -> OwnGenerators:
        return OwnGenerators(seed, self._number, jax.process_index() * self._per_process)


def _one_round(cycle: Iterator[Tree]) -> Iterator[Tree]:
    first = next(cycle, None)
    return itertools.chain([first], itertools.takewhile(lambda batch: batch is not first, cycle))
