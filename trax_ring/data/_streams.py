"""Stages that compose, mix, reorder and watch streams, whatever their items are."""

import collections
import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from trax_ring import shapes
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable
from trax_ring.support.copies import copied

Stream = Iterator[Any]
Stage = Callable[..., Stream]


class Endless(Iterator[Any]):
    """Marks a stream as one that never ends, so that nothing tries to read all of it."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = iter(items)

    def __next__(self) -> Any:
        return next(self._items)


def is_endless(stream: Iterable[Any]) -> bool:
    """Whether `stream` is known never to end. Of a generator, that cannot be known."""
    if isinstance(stream, itertools.repeat):
        return operator.length_hint(stream, -1) < 0
    return isinstance(stream, Endless | itertools.cycle | itertools.count)


def Serial(*fns: Any) -> Stage:
    """Chains stages, or nested lists of them, into `f(generator=None)`.

    A stage is a function from a stream to a stream. The first may be a source, which ignores its
    argument: `Serial(lambda _: examples, Shuffle(), Batch(32))()` is a stream of batches.
    """
    stages = list(_flatten(fns))

    def chained(generator: Any = None) -> Stream:
        for stage in stages:
            generator = stage(generator)
        return iter(generator)

    return chained


@configurable
def Parallel(
    fns: Sequence[Stage] | None = None,
    counters: Sequence[int] | None = None,
    reweight_by_minimum: bool = False,
    gradually_reweight: bool = False,
    use_remainders: bool = False,
) -> Stage:
    """Mixes sources by taking from them in turn. One that ends drops out, and the others go on.

    Args:
      fns: The sources: functions without arguments, or stages.
      counters: How many items each gives per cycle; one each by default.
      reweight_by_minimum: Whether to shorten the cycle, by dividing the counters by the smallest
        and rounding down.
      gradually_reweight: Whether to spread frequent sources evenly: with counters 1, 20 and 45 a
        cycle is one `a`, then 20 times `bcc`.
      use_remainders: Whether such a cycle ends with what rounding left out, here five `c`.
    """
    sources = list(fns or ())
    quotas = list(counters or [1] * len(sources))
    if not sources or len(quotas) != len(sources) or min(quotas) < 0 or not any(quotas):
        raise ValueError(
            "Parallel needs at least one source and one counter for each, none negative and not "
            f"all zero, but got {len(sources)} sources and counters {counters}."
        )
    wanted = {index: quota for index, quota in enumerate(quotas) if quota}
    if reweight_by_minimum:
        smallest = min(wanted.values())
        wanted = {index: int(quota // smallest) for index, quota in wanted.items()}

    def mixed(gen: Any = None) -> Stream:
        streams = {index: _open(sources[index], gen) for index in wanted}
        while streams:
            left = {index: wanted[index] for index in streams}
            turns = _nested_turns(left, use_remainders) if gradually_reweight else _turns(left)
            for index in turns:
                try:
                    yield next(streams[index])
                except StopIteration:
                    del streams[index]
                    break

    return mixed


@configurable
def Shuffle(queue_size: int = 1024) -> Stage:
    """Shuffles within a buffer of `queue_size` items; see `shuffle`."""
    return lambda generator: shuffle(generator, queue_size)


def shuffle(samples: Iterable[Any], queue_size: int) -> Stream:
    """Fills a buffer, swaps each further item for a random one in it, and drains it at the end.

    `np.random.seed` fixes the order. It is read once, at the first item, so the order does not
    depend on what else draws random numbers while the stream runs.
    """
    check_counts(queue_size=queue_size)

    def shuffled(source: Stream) -> Stream:
        rng = private_generator()
        queue = list(itertools.islice(source, queue_size))
        for item in source:
            index = rng.integers(queue_size)
            yield queue[index]
            queue[index] = item
        rng.shuffle(queue)
        yield from queue

    return shuffled(map(copied, samples))


@configurable
def Prefetch(n_prefetch: int = 2) -> Stage:
    """Keeps up to `n_prefetch` items ready, made by a background thread. The order is kept."""
    check_counts(n_prefetch=n_prefetch)

    def prefetched(generator: Iterable[Any]) -> Stream:
        source, end = map(copied, generator), object()
        worker = ThreadPoolExecutor(1, thread_name_prefix="prefetch")
        try:
            ahead = collections.deque(worker.submit(next, source, end) for _ in range(n_prefetch))
            while (item := ahead.popleft().result()) is not end:
                ahead.append(worker.submit(next, source, end))
                yield item
        finally:
            worker.shutdown(wait=False, cancel_futures=True)

    return prefetched


@configurable
def Log(n_steps_per_example: int = 1, only_shapes: bool = True) -> Stage:
    """Prints the first item and each `n_steps_per_example`-th after it, or just their shapes."""
    check_counts(n_steps_per_example=n_steps_per_example)

    def logged(generator: Iterable[Any]) -> Stream:
        for count, item in enumerate(generator):
            if count % n_steps_per_example == 0:
                print(shapes.signature(jax.tree.map(np.asarray, item)) if only_shapes else item)
            yield item

    return logged


@configurable
def CountAndSkip(name: str) -> Stage:
    """Passes items through, so that Trax pipelines which name this stage still run.

    The trainer saves the position of every stream and returns to it by itself.
    """
    return iter


def private_generator() -> np.random.Generator:
    """A generator of its own for one stream, seeded from NumPy's global one."""
    return np.random.default_rng(np.random.randint(2**31, size=4))


def _flatten(stages: Iterable[Any]) -> Iterator[Stage]:
    for stage in stages:
        if isinstance(stage, list | tuple):
            yield from _flatten(stage)
        elif callable(stage):
            yield stage
        else:
            raise ValueError(
                f"A stage must be a function of a stream, not a {type(stage).__name__}. "
                "To start from your own examples, use `lambda _: examples`."
            )


def _open(source: Stage, generator: Any) -> Stream:
    return iter(source(generator) if inspect.signature(source).parameters else source())


def _turns(quotas: dict[int, int]) -> Iterator[int]:
    """Goes round the sources for ever, passing over those whose quota for this cycle is spent."""
    left = dict(quotas)
    for index in itertools.cycle(quotas):
        if left[index] > 0:
            left[index] -= 1
            yield index
            if max(left.values()) <= 0:
                left = dict(quotas)


def _nested_turns(quotas: dict[int, int], use_remainders: bool) -> Iterator[int]:
    """Follows each turn of a source by its share of turns of the next more frequent one."""
    order = sorted(quotas, key=quotas.__getitem__)

    def turns_from(rank: int) -> Iterator[int]:
        yield order[rank]
        if rank + 1 < len(order):
            for _ in range(quotas[order[rank + 1]] // quotas[order[rank]]):
                yield from turns_from(rank + 1)

    while True:
        left = dict(quotas)
        for index in turns_from(0):
            left[index] -= 1
            yield index
        if use_remainders:
            for index in order:
                yield from itertools.repeat(index, left[index])
