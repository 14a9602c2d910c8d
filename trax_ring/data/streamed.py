"""The source for streams, which can only be read from their beginning."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence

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
      trained_on: The run's training sources. An iterator that one of them reads is only sampled.
    """

    def __init__(
        self,
        open_stream: Callable[[], Iterable[Tree]],
        number: int = 0,
        per_process: bool = False,
        trained_on: Sequence[Source] = (),
    ) -> None:
        self._open_stream, self._number, self._per_process = open_stream, number, per_process
        self._trained_on = trained_on
        self._seed: int | None = None
        self.stream: Iterator[Tree] | None = None
        self._kept: Iterator[Tree] | None = None
        self._n_read = 0
        self._last: Tree = None

    def batches(self, seed: int, start: int) -> Iterator[Tree]:
        if seed != self._seed or start < self._n_read - 1:
            self._seed, self._generators = seed, self._generators_for(seed)
            self.stream, self._n_read = None, 0
        if start < self._n_read:  # which was read to learn the shapes
            yield self._last
        else:
            for _ in progress_bar("Replaying data", range(self._n_read, start)):
                self._read(reopens=True)
            self._read(reopens=True)
            yield self._last
        while self._read(reopens=False):
            yield self._last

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

    def _read(self, reopens: bool) -> bool:
        """Reads one more batch for training. Tells whether there was one."""
        with self._generators:
            batch = None if self.stream is None else next(self.stream, None)
            if batch is None and self.stream is not None:
                self.length = self.length or self._n_read
            if batch is None and reopens:
                self.stream = self._opened()
                if (batch := next(self.stream, None)) is None:
                    raise ValueError(
                        f"The training data ended after {self._n_read} batches and cannot start "
                        "again. Pass a list, an endless iterator, or a function that makes an "
                        "iterator."
                    )
        if batch is not None:
            self._last, self._n_read = copied(batch), self._n_read + 1
        return batch is not None

    def _opened(self) -> Iterator[Tree]:
        stream = iter(self._open_stream())
        is_shared = any(stream is getattr(other, "stream", None) for other in self._trained_on)
        self.is_endless |= is_shared or is_endless(stream)
        self.length = operator.length_hint(stream) or self.length
        return stream

    def _from_the_start(self, seed: int) -> Iterator[Tree]:
        if not self._is_running:
            return self._new_pass(seed)
        # An iterator cannot be opened again, so what it gives is kept for the next evaluation.
        self._kept, batches = itertools.tee(self._kept or self._keeping(self._new_pass(seed)))
        return batches

    @functools.cached_property
    def _is_running(self) -> bool:
        with self._generators_for(0):
            return iter(self._open_stream()) is iter(self._open_stream())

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
