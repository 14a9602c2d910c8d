"""Data that can be read in any order, so that a batch is a function of its position."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np

from trax_ring.core.dtypes import check_32_bits
from trax_ring.data._inputs import Inputs, Sources
from trax_ring.data._streams import Endless, Stream
from trax_ring.data.coding import Coding
from trax_ring.data.source import Source
from trax_ring.parallel.cluster import Cluster, n_rows_of
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable
from trax_ring.support.copies import copied
from trax_ring.support.types import Fields

Augment = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""A random change to one example's input."""


class Examples(Protocol):
    """A list, or any data set with a length that gives an example for each index."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class Rows:
    """Examples that a function gives many at a time, as a batch for an array of indices."""

    def __init__(self, n_rows: int, take: Callable[[np.ndarray], Fields]) -> None:
        self._n_rows, self.take = n_rows, take

    def __len__(self) -> int:
        return self._n_rows

    def __getitem__(self, index: int) -> Fields:
        return tuple(field[0] for field in self.take(np.array([range(self._n_rows)[index]])))


@configurable
class IndexedInputs(Inputs):
    """Epochs over examples with an index. A run resumes at once, and each process reads its share.

    An epoch has each training example once, in an order that the run's seed and the epoch set.
    Repeated examples of weight zero fill its last batch.

    Args:
      training: Examples `(input, target)`, or dicts. Several inputs may come before the target.
        The rows of an array are examples without a target, and have no loss weights either.
      held_out: The examples to evaluate on. Without them, only the training ones are evaluated.
      batch_size: Examples per batch, over all devices together.
      fields: The keys to take from examples that are dicts, in order.
      has_weights: Whether an example ends with its loss weights; otherwise they are ones.
      augment: Changes the first field of each training example, given a random generator.
      workers: How many threads read the examples of a batch.
      coding: What made these examples out of raw data. It is stored with the model.
    """

    def __init__(
        self,
        training: Examples,
        held_out: Examples | None = None,
        batch_size: int = 32,
        *,
        fields: Sequence[str] | None = None,
        has_weights: bool = False,
        augment: Augment | None = None,
        workers: int = 1,
        coding: Coding | None = None,
    ) -> None:
        check_counts(batch_size=batch_size, workers=workers)
        self.training, self.held_out = training, training if held_out is None else held_out
        if not (len(self.training) and len(self.held_out)):
            raise ValueError("There must be at least one training and one held-out example.")
        self.batch_size, self.coding, self._has_held_out = batch_size, coding, held_out is not None
        self._fields, self._has_weights, self.augment = fields, has_weights, augment
        self._map = ThreadPoolExecutor(workers).map if workers > 1 else map
        self._order = functools.lru_cache(4)(_order)
        super().__init__(
            lambda _: Endless(map(self.training_batch, itertools.repeat(0), itertools.count())),
            lambda _: self.one_pass(self.held_out),
            lambda _: self.one_pass(self.training_sample),
        )

    def sources(self, n_devices: int, per_process: bool = False) -> Sources:
        if per_process:
            raise ValueError("Unset data_per_process: each process reads its share unasked.")
        held_out = _Scored(self, self.held_out) if self._has_held_out else None
        return Sources(_Epochs(self), _Scored(self, self.training_sample), held_out)

    @property
    def steps_per_epoch(self) -> int:
        """How many batches hold each training example once."""
        return self.n_batches(self.training)

    @property
    def training_sample(self) -> Examples:
        """The training examples that an evaluation scores."""
        return self.training

    def n_batches(self, examples: Examples) -> int:
        """How many batches one pass over `examples` has."""
        return -(-len(examples) // self.batch_size)

    def training_batch(self, seed: int, position: int, share: slice = slice(None)) -> Fields:
        """Fields number `position` of a run with this seed, or a share of its rows."""
        epoch, number = divmod(position, self.steps_per_epoch)
        n_rows = len(self.training)
        places = (number * self.batch_size + np.arange(self.batch_size))[share]
        rows = self._order(n_rows, seed, epoch)[places % n_rows]
        first, *others = self._taken(self.training, rows)
        if self.augment:
            generators = (np.random.default_rng((seed, epoch, row, 1)) for row in rows)
            first = np.stack(list(self._map(self.augment, first, generators)))
        if others:
            others[-1] = (others[-1].T * (places < n_rows)).T
        return first, *others

    def evaluation_batch(self, examples: Examples, number: int) -> Fields:
        """A batch of one pass, whose order is mixed so that its start is a fair sample."""
        rows = self._order(len(examples), 0, 0)[number * self.batch_size :][: self.batch_size]
        return self._taken(examples, rows)

    def one_pass(self, examples: Examples) -> Stream:
        """Each of `examples` once."""
        return (self.evaluation_batch(examples, i) for i in range(self.n_batches(examples)))

    def facts(self) -> dict[str, str]:
        facts = {"batch size": self.batch_size, "number of training examples": len(self.training)}
        coding = {"coding of the data": self.coding.fingerprint()} if self.coding else {}
        return {subject: str(fact) for subject, fact in (facts | coding).items()}

    def _taken(self, examples: Examples, rows: np.ndarray) -> Fields:
        if isinstance(examples, Rows):
            batch = examples.take(rows)
        else:
            read = list(self._map(lambda row: self._fields_of(examples[row]), rows.tolist()))
            if isinstance(read[0], np.ndarray):
                return (_stacked(read),)
            batch = tuple(map(_stacked, zip(*read, strict=True)))
        return batch if self._has_weights else (*batch, np.ones(batch[-1].shape, np.float32))

    def _fields_of(self, example: Any) -> Sequence[Any] | np.ndarray:
        if self._fields is None and isinstance(example, tuple | list | np.ndarray):
            return copied(example)
        if isinstance(example, Mapping) and self._fields and example.keys() >= set(self._fields):
            return copied([example[key] for key in self._fields])
        found = f"the keys {list(example)}" if isinstance(example, Mapping) else type(example)
        raise ValueError(
            "An example is a tuple (input, target), an array, or a dict with the keys that "
            f"`fields` names. Here fields is {self._fields}, and an example has {found}."
        )


class _Epochs(Source):
    """Batches that are looked up by their position. Each process reads only its devices' rows."""

    def __init__(self, inputs: IndexedInputs) -> None:
        self._inputs, self.length = inputs, inputs.steps_per_epoch

    def batches(self, seed: int, start: int, share: slice = slice(None)) -> Iterator[Fields]:
        return (self._inputs.training_batch(seed, i, share) for i in itertools.count(start))

    def own_batches(self, seed: int, start: int, cluster: Cluster) -> Iterator[Fields]:
        return self.batches(seed, start, cluster.own_rows(self._inputs.batch_size))

    def place(self, batch: Fields, cluster: Cluster) -> Fields:
        is_whole = n_rows_of(batch) == self._inputs.batch_size
        return cluster.split(batch) if is_whole else cluster.join_own_rows(batch)


class _Scored(Source):
    """Each of some examples once, without augmentation."""

    length: int

    def __init__(self, inputs: IndexedInputs, examples: Examples) -> None:
        self._batch = functools.partial(inputs.evaluation_batch, examples)
        self.length = inputs.n_batches(examples)

    def batches(self, seed: int, start: int) -> Iterator[Fields]:
        return map(self._batch, range(start % self.length, self.length))


def narrowed(array: Any) -> np.ndarray:
    """`array` in the 32-bit types that JAX computes in."""
    array = np.asarray(array)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"A model takes numbers, and this data holds {array.flat[0]!r}.")
    if array.dtype.itemsize < 8:
        return array
    if array.dtype.kind != "f":
        check_32_bits(array, np.int32)
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int32)


def _order(n_rows: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng((seed, epoch)).permutation(n_rows)


def _stacked(field: Sequence[Any]) -> np.ndarray:
    arrays = list(map(np.asarray, field))
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(f"Examples have the shapes {sorted(shapes)}. Pad or resize them to one.")
    return narrowed(np.stack(arrays))
