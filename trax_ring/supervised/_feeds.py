"""Sources of batches, placed on the devices, that can go back to where a checkpoint left them."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import mtrand

from trax_ring import layers as tl
from trax_ring._progress import progress_bar
from trax_ring.data import keyed
from trax_ring.fastmath.ops import _device_index
from trax_ring.layers._stack import as_items
from trax_ring.supervised._cluster import Cluster
from trax_ring.supervised._plan import KeyedSource, Plan
from trax_ring.supervised._steps import with_loss_weights
from trax_ring.supervised.rules.base import Batch


class Feed(Protocol):
    """An endless supply of batches."""

    position: int
    """How many batches were drawn."""

    def example(self) -> Batch:
        """The first batch, whole and on the host, without drawing it."""

    def draw(self) -> Batch:
        """The next batch, split over the devices."""

    def seek(self, position: int) -> None:
        """Goes on to `position`."""


class Feeds(dict[str, Feed]):
    """The feeds of a run, by name."""

    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        super().__init__()
        self._plan, self._cluster = plan, cluster
        self._n_fields = tl.Serial(plan.model, plan.tasks[0].loss).n_in
        self._compiled = functools.cache(functools.partial(_compile_examples, cluster))

    def open(self, seed: int) -> None:
        """Starts each source from its beginning, as 'train <task>' or 'evaluation <index>'."""
        sources = {f"train {i}": task.source for i, task in enumerate(self._plan.tasks)}
        sources |= {f"evaluation {i}": each.source for i, each in enumerate(self._plan.evaluations)}
        own_process = jax.process_index() * self._plan.data_per_process
        for number, (name, source) in enumerate(sources.items()):
            if isinstance(source, KeyedSource):
                key = keyed.held_back_key() if source.held_back else keyed.training_key(seed)
                make = self._compiled(source.example_fn, source.batch_size)
                self[name] = _KeyedFeed(make, np.asarray(key), source.n_keys, self._cluster)
            else:
                self[name] = _StreamFeed(name, source, (seed, number, own_process), self.place)

    def place(self, batch: Any) -> Batch:
        """Splits a batch from the host over the devices."""
        batch = as_items(batch)
        if self._plan.data_per_process:
            return self._cluster.split_own_share(batch)
        if self._plan.pad_batches:  # the loss weights first, so that the filling weighs nothing
            batch = self._cluster.pad(with_loss_weights(batch, self._n_fields, self._plan))
        return self._cluster.split(batch)


class _StreamFeed:
    """An iterator that is opened again when it ends, and replayed to reach a position."""

    def __init__(
        self,
        name: str,
        open_stream: Callable[[], Iterable[Any]],
        seed: tuple[int, ...],
        place: Callable[[Any], Batch],
    ) -> None:
        self.position = 0
        self._name, self._open, self._place = name, open_stream, place
        self._generator = np.random.MT19937(seed)
        self._stream: Iterator[Any] = iter(())
        self._upcoming: list[Any] = []

    def example(self) -> Batch:
        if not self._upcoming:
            self._upcoming.append(self._read())
        return as_items(self._upcoming[0])

    def draw(self) -> Batch:
        return self._place(self._take())

    def seek(self, position: int) -> None:
        for _ in progress_bar(f"Replaying {self._name} data", range(self.position, position)):
            self._take()

    def _take(self) -> Any:
        batch = self._upcoming.pop() if self._upcoming else self._read()
        self.position += 1
        return batch

    def _read(self) -> Any:
        # Streams draw from NumPy's global generator. Each gets its own in that place, so that
        # a replay does not depend on what anything else drew in between.
        outer_generator = mtrand.get_bit_generator()
        mtrand.set_bit_generator(self._generator)
        try:
            batch = next(self._stream, None)
            if batch is None:
                self._stream = iter(self._open())
                batch = next(self._stream, None)
        finally:
            mtrand.set_bit_generator(outer_generator)
        if batch is None:
            raise ValueError(
                f"The {self._name} data ended after {self.position} batches and cannot start "
                "again. Pass a list, an endless iterator, or a function that makes a new iterator."
            )
        return batch


class _KeyedFeed:
    """Batches that each device computes for itself from their position."""

    def __init__(
        self, make: Callable[..., Any], key: Any, n_keys: int | None, cluster: Cluster
    ) -> None:
        self.position = 0
        self._make, self._key, self._n_keys, self._cluster = make, key, n_keys, cluster

    def example(self) -> Batch:
        return self._cluster.join(self._make(self._key, np.int32(0)))

    def draw(self) -> Batch:
        index = self.position % self._n_keys if self._n_keys else self.position
        self.position += 1
        return self._make(self._key, np.int32(index))

    def seek(self, position: int) -> None:
        self.position = position


def _compile_examples(cluster: Cluster, example_fn: Callable[[Any], Any], batch_size: int) -> Any:
    n_own, n_left = divmod(batch_size, cluster.n_devices)
    if n_left:
        raise ValueError(
            f"A batch of {batch_size} cannot be split evenly over {cluster.n_devices} devices. "
            f"Make the batch size a multiple of {cluster.n_devices}, or use fewer devices."
        )

    def own_rows(key: Any, position: Any) -> Batch:
        first = _device_index() * n_own
        return as_items(keyed.examples(example_fn, key, position, first + jnp.arange(n_own)))

    return cluster.compile(own_rows, n_shared=2)
