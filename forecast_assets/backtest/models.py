"""Fitting models at many origins, each series once.

A series' stored forecast is reused while its history is unchanged; a panel model's while every series' is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from threading import Lock
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.backtest.cache import ForecastCache, fit_name
from forecast_assets.backtest.fitting import Bounds, run_models
from forecast_assets.backtest.history import Origin
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.threads import in_threads
from forecast_assets.methods.base import Array, Forecast, History, Method
from forecast_assets.methods.demand.rows import blocks

Rows = NDArray[np.intp]
_SERIES_A_TASK = 16
_WORTH_A_WORKER = 150  # series fits


@dataclass
class _Results:
    """One origin's forecasts, shaped (series, steps), while they are being filled in."""

    origin: Origin
    name: str
    models: int
    forecasts: dict[str, Forecast] = field(default_factory=dict)
    changed: bool = False
    lock: Lock = field(default_factory=Lock)

    @cached_property
    def _points(self) -> Array:
        """One allocation, because the system gets a large one back when it is freed, and many small ones it may not."""
        return np.empty((self.models, len(self.origin.series), self.origin.window.horizon))

    def put(self, method: str, rows: Rows, forecast: Forecast) -> None:
        """`rows` ascend."""
        shape = self._points.shape[1:]
        if (held := self.forecasts.get(method)) is None:
            held = Forecast(self._points[len(self.forecasts)])
            held.point.fill(np.nan)
        is_run = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        held.point[slice(rows[0], rows[-1] + 1) if is_run else rows] = forecast.point
        if forecast.quantiles is not None:
            quantiles = held.quantiles
            if quantiles is None:
                quantiles = np.full((*shape, forecast.quantiles.shape[-1]), np.nan)
            quantiles[rows] = forecast.quantiles
            held = replace(held, quantiles=quantiles)
        effects = {name: np.zeros(shape) for name in forecast.effects if name not in held.effects} | dict(held.effects)
        for name, effect in forecast.effects.items():
            effects[name][rows] = effect
        self.forecasts[method] = replace(held, effects=dict(sorted(effects.items())), lessons=forecast.lessons)

    def flat(self) -> dict[str, Forecast]:
        return {
            method: Forecast(
                each.point.reshape(-1),
                None if each.quantiles is None else each.quantiles.reshape(each.point.size, -1),
                {name: effect.reshape(-1) for name, effect in each.effects.items()},
                lessons=each.lessons,
            )
            for method, each in self.forecasts.items()
        }


@dataclass(frozen=True)
class _Job:
    results: _Results
    method: Method
    rows: Rows


@dataclass(frozen=True)
class _Task:
    """Its histories are cut out only as it is run or sent to a worker, so one that waits takes no memory."""

    jobs: Sequence[_Job]
    bounds: Bounds

    def _arguments(self) -> Iterator[tuple[Method, History, NDArray[np.int64]]]:
        """Jobs in a row that have the same series share one history, which is then sent to a worker once."""
        previous: _Job | None = None
        for job in self.jobs:
            origin = job.results.origin
            if previous is None or previous.results is not job.results or not np.array_equal(previous.rows, job.rows):
                history = origin.history.rows(job.rows)
                history = replace(history, values=np.asfortranarray(history.values))
            yield replace(job.method, applies=None), history, origin.steps  # a worker need not import the rule
            previous = job

    def __call__(self) -> list[Forecast]:
        return run_models(list(self._arguments()), self.bounds)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (run_models, list(self._arguments()), self.bounds)

    def keep(self, forecasts: Sequence[Forecast]) -> None:
        for job, forecast in zip(self.jobs, forecasts, strict=True):
            with job.results.lock:
                job.results.put(job.method.name, job.rows, forecast)

    def run_here(self) -> None:
        self.keep(self())


def _file_name(origin: Origin, bounds: Bounds) -> str:
    history = origin.history
    settings = (history.end, origin.steps.tolist(), history.served, history.frequency, history.levels, bounds)
    start = origin.truth.calendar.start_at(origin.window.end)
    teacher = [origin.teacher] if origin.teacher else []
    return fit_name(start, fingerprint(*settings, history.panel_length, *teacher))


def _reuse(results: _Results, models: Sequence[Method], cache: ForecastCache) -> Iterator[_Job]:
    """Take what the store has, and yield what is left to fit."""
    origin, horizon = results.origin, results.origin.window.horizon
    table, stored = cache.load(results.name)
    if stored:
        before = table["seen"].to_numpy()[::horizon]
        order = np.argsort(before)
        match = order[np.searchsorted(before, origin.seen, sorter=order).clip(max=len(before) - 1)]
        same = before[match] == origin.seen
    masks = {id(None): np.ones(len(origin.series), bool)}  # most models share their rule
    for method in models:
        if method.applies is not None and id(method.applies) not in masks:
            masks[id(method.applies)] = method.applies(origin.history)
        wanted = masks[id(method.applies)]
        if not wanted.any():
            continue
        old = None if method.shares and origin.history.teaches else stored.get(method.name)  # a fit keeps no lessons
        if old and (method.scope == "series" or np.array_equal(before, origin.seen)):
            rows = np.flatnonzero(wanted & same)
            source = match[rows] if method.scope == "series" else rows
            quantiles = None if old.quantiles is None else old.quantiles.reshape(len(before), horizon, -1)[source]
            effects = {name: each.reshape(-1, horizon)[source] for name, each in old.effects.items()}
            results.put(method.name, rows, Forecast(old.point.reshape(-1, horizon)[source], quantiles, effects))
            wanted = wanted & ~same
        if wanted.any():
            results.changed = True
            yield _Job(results, method, np.flatnonzero(wanted))


def _tasks(jobs: Sequence[_Job], workers: int) -> list[list[_Job]]:
    """Panel models first, from the served origin back, as they are the longest. Then a few series at a time."""
    by_series = [job for job in jobs if job.method.scope == "series"]
    sharing = groupby((job for job in reversed(jobs) if job.method.shares), lambda job: id(job.results))
    tasks = [[job] for job in reversed(jobs) if job.method.scope == "panel" and not job.method.shares]
    tasks += [list(of_origin) for _, of_origin in sharing]
    if not by_series:
        return tasks
    everyone = by_series[0].results.origin.truth.series
    codes = [everyone.search_sorted(job.results.origin.series.gather(job.rows)).to_numpy() for job in by_series]
    distinct = np.unique(np.concatenate(codes))
    size = int(np.clip(len(distinct) // (4 * workers), 1, _SERIES_A_TASK))
    cuts = [np.searchsorted(each, [*distinct[::size], len(everyone)]) for each in codes]
    for chunk in range(len(distinct[::size])):
        parts = (
            _Job(job.results, job.method, job.rows[cut[chunk] : cut[chunk + 1]])
            for job, cut in zip(by_series, cuts, strict=True)
        )
        tasks.append([part for part in parts if len(part.rows)])
    return tasks


def _blocks(jobs: Sequence[_Job]) -> Iterator[list[_Job]]:
    """Vectorised models: a task takes one block of one origin's series through all of them."""
    yield from ([job] for job in jobs if job.method.scope == "panel")
    for _, of_origin in groupby((job for job in jobs if job.method.scope == "series"), lambda job: id(job.results)):
        together = list(of_origin)
        for block in blocks(*together[0].results.origin.history.values.shape):
            cuts = (slice(*np.searchsorted(job.rows, [block.start, block.stop])) for job in together)
            parts = (replace(job, rows=job.rows[cut]) for job, cut in zip(together, cuts, strict=True))
            if task := [part for part in parts if len(part.rows)]:
                yield task


def fit_models(
    origins: Sequence[Origin], models: Sequence[Method], bounds: Bounds, cache: ForecastCache, workers: Workers
) -> tuple[list[dict[str, Forecast]], int]:
    """Each origin's forecasts by method, a value per case, and how many fits of one series by one model that took."""
    results = [_Results(origin, _file_name(origin, bounds), len(models)) for origin in origins]
    jobs = [job for each in results for job in _reuse(each, models, cache)]
    quick, slow = ([job for job in jobs if job.method.vectorised == which] for which in (True, False))
    in_threads(_Task.run_here, [_Task(group, bounds) for group in _blocks(quick)])
    tasks = [_Task(group, bounds) for group in _tasks(slow, workers.count)] if slow else []
    heavy = sum(len(job.rows) for job in slow) >= _WORTH_A_WORKER
    for position, forecasts in workers.map(tasks, total=len(tasks), title="Fitting models", heavy=heavy):
        tasks[position].keep(forecasts)
    for each in results:
        if each.changed and cache.keeps:
            horizon = each.origin.window.horizon
            row, step = np.divmod(np.arange(len(each.origin.series) * horizon), horizon)
            keys = {"series": each.origin.series.gather(row), "lead": step + 1, "seen": each.origin.seen[row]}
            cache.save(each.name, "by series", pl.DataFrame(keys), each.flat())
    return [each.flat() for each in results], sum(len(job.rows) for job in jobs)
