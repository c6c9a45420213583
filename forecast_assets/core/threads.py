"""Doing several things at once in this process. It pays where the work is in NumPy or Polars, which free the GIL."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from threading import Timer
from typing import TypeVar

import polars as pl

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 4  # each holds temporary arrays of its own
_SLOW_SECONDS = 0.1
_importing: dict[Timer, list[str]] = {}


@contextmanager
def importing(*modules: str) -> Iterator[None]:
    """If the block is slow, modules that it needs later are imported meanwhile.

    Whatever exists after that is never collected, so call `stop_importing` before any users' code runs.
    """
    if wanted := [module for module in modules if module not in sys.modules]:
        _importing[timer := Timer(_SLOW_SECONDS, _try_imports, [wanted])] = wanted
        timer.start()
    try:
        yield
    finally:
        stop_importing()


def stop_importing() -> None:
    """Two threads must not enter a package with circular imports at once. So call this before importing such a one."""
    while _importing:
        timer, wanted = _importing.popitem()
        wanted.clear()
        timer.cancel()
        timer.join()


def _try_imports(modules: list[str]) -> None:
    gc.disable()  # what an import makes stays, so looking for garbage among it would find none
    with suppress(Exception):  # whoever needs the module meets the error again
        for module in modules:
            import_module(module)
    gc.freeze()
    gc.enable()


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Do some work beside the block. Both have ended after it, and an error in either is raised."""
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(work)
        yield
        done.result()


def thread_pool(spare: int = 0) -> ThreadPoolExecutor:
    """Users' methods never run here: nothing says that they are safe on a thread.

    `spare` threads beyond the cores keep those busy while others wait for the disk or the GIL.
    """
    return ThreadPoolExecutor(max(1, min(pl.thread_pool_size() + spare, _MOST_THREADS)))


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], *, spare: int = 0) -> list[Result]:
    with thread_pool(spare) as threads:
        return list(threads.map(work, items))
