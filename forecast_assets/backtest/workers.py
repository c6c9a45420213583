"""Where models are fitted: in this process, in local worker processes, or on a Dask cluster.

Every task that `map` spreads is a pure function that runs on one thread, so the place changes no result.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from pickle import PicklingError
from typing import Any
from weakref import WeakSet

from loky import ProcessPoolExecutor, cpu_count
from rich.console import Console
from rich.markup import escape
from rich.progress import track

from forecast_assets.backtest.in_worker import Result, on_one_thread, watch_parent
from forecast_assets.core.config.operations import Compute
from forecast_assets.core.errors import ConfigError, ForecastAssetsError
from forecast_assets.core.printing import printable

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
# loky takes growth after a worker's first task for a leak, and the libraries of later tasks come near its 300 MB.
_LEAK_BYTES = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e9"}
_TASKS_IN_FLIGHT_PER_WORKER = 3
_FIRST_WORKER_WITHIN = 300  # seconds


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Ctrl-C goes to a terminal's every process. Those started here never get it, and are ended by this one."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Workers(ExitStack):
    """Starts its processes or its cluster connection on first need, and ends them on exit."""

    def __init__(self, compute: Compute | None = None, *, progress: bool = False) -> None:
        super().__init__()
        self._compute = compute or Compute(workers=1)
        self._progress = progress
        self._submitted: WeakSet[Future[Any]] = WeakSet()

    @cached_property
    def count(self) -> int:
        if self._compute.dask:
            return max(1, sum(self._cluster.nthreads().values()))
        return self._compute.workers or cpu_count()

    @cached_property
    def _cluster(self) -> Any:
        try:
            from distributed import Client
        except ImportError:
            raise ConfigError("compute.dask needs the dask extra: pip install '.[dask]'") from None
        try:
            client = self.enter_context(Client(self._compute.dask, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ForecastAssetsError(f"compute.dask: no scheduler answers at {self._compute.dask}") from error
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_WITHIN)
        except TimeoutError:
            raise ForecastAssetsError(f"compute.dask: the scheduler at {self._compute.dask} has no worker.") from None
        return client

    @cached_property
    def _executor(self) -> Executor:
        if self._compute.dask:
            return self._cluster.get_executor(pure=False)
        # loky starts fresh interpreters, as Polars needs, without re-running the caller's script.
        pool = ProcessPoolExecutor(
            self.count, initializer=watch_parent, initargs=(os.getpid(),), env=_ONE_THREAD | _LEAK_BYTES
        )
        # Dagster ends a failed run without raising here, so unfinished tasks are the only sign of it.
        self.push(lambda failure, *_: pool.shutdown(kill_workers=failure is not None or self._is_busy()))
        return pool

    def _is_busy(self) -> bool:
        return not all(future.done() for future in self._submitted)

    def map(
        self, tasks: Iterable[Callable[[], Result]], *, total: int, title: str, heavy: bool
    ) -> Iterator[tuple[int, Result]]:
        """Each task's position and result, as they finish. Light work stays here, where it starts sooner."""
        if not total:
            return iter(())
        if self._compute.dask or (heavy and self.count > 1):
            results = self._spread(enumerate(tasks), self.count * _TASKS_IN_FLIGHT_PER_WORKER)
        else:
            results = enumerate(map(on_one_thread, tasks))
        if not (self._progress and heavy):
            return results
        bar = Console(file=sys.__stderr__)  # the command line's own stream would spell out the bar's escapes
        return iter(track(results, description=escape(printable(title)), total=total, console=bar, update_period=0.5))

    def map_large(self, tasks: Iterable[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
        """As `map`, for tasks that hold a whole shard: one is made only when a worker is free for it."""
        return self._spread(enumerate(tasks), self.count)

    def _submit(self, tasks: Iterator[tuple[int, Callable[[], Result]]], count: int) -> dict[Future[Result], int]:
        executor, batch = self._executor, list(islice(tasks, count))
        with _deaf_children():
            places = {executor.submit(on_one_thread, task): place for place, task in batch}
        self._submitted.update(places)
        return places

    def _spread(self, tasks: Iterator[tuple[int, Callable[[], Result]]], most: int) -> Iterator[tuple[int, Result]]:
        running: dict[Future[Result], int] = {}
        with self._errors():
            while running := running | self._submit(tasks, most - len(running)):
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenExecutor:
            raise ForecastAssetsError(
                "A worker process died, perhaps for lack of memory. Run again, or lower `compute.workers`."
            ) from None
        except PicklingError:
            raise ForecastAssetsError(
                "A method cannot be pickled, so it cannot be sent to a worker process. Let it open files, locks and "
                "connections as it runs, or set `compute.workers` to 1."
            ) from None
        except CancelledError:
            raise ForecastAssetsError(f"compute.dask: the scheduler at {self._compute.dask} was lost.") from None


def in_order(results: Iterator[tuple[int, Result]]) -> Iterator[Result]:
    """The results of `Workers.map`, by position."""
    arrived, following = {}, 0
    for position, result in results:
        arrived[position] = result
        while following in arrived:
            yield arrived.pop(following)
            following += 1
