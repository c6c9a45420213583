"""Doing several things at once in this process. It pays where the work is in NumPy or Polars, which free the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import polars as pl

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 4  # each holds temporary arrays of its own


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Users' methods never run here: nothing says that they are safe on a thread."""
    with ThreadPoolExecutor(min(pl.thread_pool_size(), _MOST_THREADS)) as threads:
        return list(threads.map(work, items))


def streamed(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `in_threads`, for large items such as shards: the caller's thread makes the next only when one is done."""
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(count := min(pl.thread_pool_size(), _MOST_THREADS)) as threads:
        for item in items:
            running.append(threads.submit(work, item))
            if len(running) == count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
