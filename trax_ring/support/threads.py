"""Work on large arrays in several threads, which pandas and NumPy let run side by side."""

import collections
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_THREADS = 4


def n_threads() -> int:
    """How many are worth starting."""
    return min(os.cpu_count() or 1, _MOST_THREADS)


def in_order(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Like `map`, and only a few items ahead of the results that were taken."""
    with ThreadPoolExecutor(n_threads()) as pool:
        pending: collections.deque[Future[_Result]] = collections.deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > n_threads():
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def prefetched(items: Iterator[_Item]) -> Generator[_Item, None, None]:
    """The same items, none of which is None. A thread makes the next while one is in use."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(lambda: next(items, None))
        while (item := pending.result()) is not None:
            pending = pool.submit(lambda: next(items, None))
            yield item
