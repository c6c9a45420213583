"""Folds of a demand product: at each origin, every live series is forecast for the whole horizon."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from importlib import import_module
from typing import Protocol

import numpy as np
import polars as pl

from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.cases import source_forecasts
from forecast_assets.backtest.fitting import bounded, run_combiners
from forecast_assets.backtest.folds import Folds, Result, rows_of, split, with_truth
from forecast_assets.backtest.history import Origin
from forecast_assets.backtest.invariants import early_truth, unknown_values
from forecast_assets.backtest.models import Fitting
from forecast_assets.backtest.records import Crossed, Fold, FoldForecasts, ScoredFold, Window
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import hash_order
from forecast_assets.core.threads import in_threads, meanwhile
from forecast_assets.methods.base import Array, Cases, Forecast, Mask, Method, Training
from forecast_assets.panel.archive import VariableArchive
from forecast_assets.panel.truth import Cells

_SAMPLED_SERIES = 2000
_CHECKED_SERIES = 20
_CALIBRATING_FOLDS = 24
_HISTORY_CELLS = 32_000_000  # of the origins that are fitted together


class Planner(Protocol):
    """The part of a policy that shapes its backtest."""

    def plan(self, config: ProductConfig, first: int, end: int, served: Collection[int]) -> list[Window]: ...

    def quantiles(
        self, config: ProductConfig, earlier: Sequence[ScoredFold], fold: FoldForecasts, method: str
    ) -> Array: ...


class OriginFolds(Folds):
    def __init__(
        self,
        archive: VariableArchive,
        methods: Mapping[str, Method],
        cutoff: datetime,
        *,
        planner: Planner,
        served: Sequence[datetime],
        cache: ForecastCache,
        workers: Workers,
    ) -> None:
        super().__init__(archive, methods, cutoff)
        self._planner, self._served, self._cache, self._workers = planner, served, cache, workers
        self._done: dict[Fold, FoldForecasts] = {}
        self._begun: dict[tuple[Fold, ...], Fitting] = {}
        self._cases: dict[Fold, Crossed] = {}
        self._coming: dict[Fold, Callable[[], Crossed]] = {}
        self._cells: dict[Fold, Cells] = {}
        self._truth_now: dict[Fold, Array] = {}
        self._earlier = threading.local()  # the calibrating folds that a thread last asked for

    @cached_property
    def windows(self) -> dict[Fold, Window]:
        truth = self.archive.truth
        if (span := truth.span(self.cutoff)) is None:
            return {}
        spans = ((truth.span(cutoff), cutoff) for cutoff in reversed(self._served))
        origins = {known[1]: cutoff for known, cutoff in spans if known and known[1] < span[1]}
        windows = self._planner.plan(self.config, *span, origins.keys())
        folds = {}
        for window in windows:
            origin = self.cutoff if window is windows[-1] else origins.get(window.end) or self._origin_of(window.end)
            if truth.span(origin):
                folds[Fold(origin, origin, window.horizon, window.served, layer=window.layer)] = window
        return folds

    def _origin_of(self, end: int) -> datetime:
        """When the period before `end` falls due, unless something later was known by then."""
        due = self.config.calendar.start_at(end) + max(self.config.known_after(self.archive.name), timedelta())
        return min(due, (self.archive.truth.opened_at(end) or self.cutoff) - TICK)

    @property
    def plan(self) -> list[Fold]:
        return list(self.windows)

    def _origin(self, fold: Fold) -> Origin:
        return Origin.at(self.archive.truth, fold.origin, self.windows[fold])

    @cached_property
    def _size(self) -> int:
        first, end = self.archive.truth.span(self.cutoff) or (0, 1)
        return len(self.archive.truth.series) * (end - first)

    def _groups(self, folds: Sequence[Fold]) -> list[tuple[Fold, ...]]:
        """The folds that are not done, in groups whose histories may be in memory together."""
        wanted, size = [fold for fold in folds if fold not in self._done], max(1, _HISTORY_CELLS // self._size)
        return [tuple(wanted[start : start + size]) for start in range(0, len(wanted), size)]

    def _fitting(self, folds: Sequence[Fold]) -> Fitting:
        models = [method for method in self.methods.values() if method.scope in ("series", "panel")]
        origins = dict(zip(folds, in_threads(self._origin, folds), strict=True))
        import_module("forecast_assets.methods.demand.moments")  # as `Fitting` says, not on the threads
        self._coming |= {fold: self._workers.begin(origins[fold].cases) for fold in folds if fold not in self._cases}
        return Fitting(list(origins.values()), models, self.bounds, self._cache, self._workers)

    def expect_fit(self) -> None:
        if not self._begun:
            self._begun = {group: self._fitting(group) for group in self._groups(self.plan)[:1]}

    def fit(self, folds: Sequence[Fold] | None = None) -> int:
        return sum(map(self._fit, self._groups(self.plan if folds is None else folds)))

    def _fit(self, folds: tuple[Fold, ...]) -> int:
        fitting = self._begun.pop(folds, None) or self._fitting(folds)
        forecasts = fitting.finish()
        with meanwhile(fitting.save):
            for fold, fitted in zip(folds, forecasts, strict=True):
                frame = self.cases(fold).frame()
                self._done[fold] = self._combined(fold, frame, fitted | self._from_sources(frame))
        return fitting.fits

    def _from_sources(self, cases: pl.DataFrame) -> dict[str, Forecast]:
        if self.archive.sources.is_empty():
            return {}
        issued = source_forecasts(self.config, self.archive.sources, cases)
        return {
            name: Forecast(bounded(each.point, self.bounds), each.quantiles)
            for name, each in issued.items()
            if name in self.methods and not np.isnan(each.point).all()
        }

    def _combined(self, fold: Fold, frame: pl.DataFrame, forecasts: dict[str, Forecast]) -> FoldForecasts:
        combiners = [method for method in self.methods.values() if method.scope == "combiner"]
        learners = [method for method in combiners if method.trains]
        training = self._training(fold, frame, {name for method in learners for name in method.needs}, bool(learners))
        forecasts = forecasts | run_combiners(combiners, training, Cases(frame), split(forecasts)[0], self.bounds)
        return FoldForecasts(
            fold, self.cases(fold), *split({name: forecasts[name] for name in self.methods if name in forecasts})
        )

    def _training(self, fold: Fold, frame: pl.DataFrame, members: set[str], wanted: bool) -> Training:
        earlier = [self.as_known(done, fold.origin) for done in self._before(fold)] if wanted else []
        truth = np.concatenate([np.empty(0), *(each.truth for each in earlier)])
        points = {
            name: np.concatenate([np.empty(0), *(each.points.get(name, each.truth * np.nan) for each in earlier)])
            for name in sorted(members)
        }
        cases = Cases(pl.concat([frame.clear(), *(each.cases for each in earlier)]), members=points)
        known = ~np.isnan(truth)
        observed = self.archive.truth.panel(fold.origin) if wanted else self.archive.vintages.clear()
        calendar, levels = self.config.calendar, self.config.quantiles
        return Training(fold.origin, cases.rows(known), truth[known], observed, calendar, levels, self.archive.loss)

    def _before(self, fold: Fold) -> list[FoldForecasts]:
        return [self._done[other] for other in self.plan if other.origin < fold.origin and other in self._done]

    def forecasts(self, fold: Fold) -> FoldForecasts:
        if fold not in self._done:
            self.fit()
        return self._done[fold]

    def as_known(self, forecasts: FoldForecasts, as_of: datetime) -> ScoredFold:
        whole = self._done.get(forecasts.fold)
        if whole is None or whole.layout is not forecasts.layout:
            return super().as_known(forecasts, as_of)
        fold, truth = forecasts.fold, self.archive.truth
        if fold not in self._cells:
            cells = truth.locate(forecasts.layout)
            self._truth_now[fold], self._cells[fold] = truth.at(cells, self.cutoff), cells
        return with_truth(
            forecasts, self._truth_now[fold] if as_of == self.cutoff else truth.at(self._cells[fold], as_of)
        )

    def issued_between(self, after: datetime, until: datetime) -> list[FoldForecasts]:
        """Only cutoffs are issue times: the other origins are backtests."""
        cutoffs = {*self._served, self.cutoff}
        return [self.forecasts(fold) for fold in self.plan if after < fold.origin <= until and fold.origin in cutoffs]

    def newest(self) -> list[FoldForecasts]:
        return [self.forecasts(self.plan[-1])]

    def cases(self, fold: Fold) -> Crossed:
        if fold not in self._cases:
            self._cases[fold] = (self._coming.pop(fold, None) or self._origin(fold).cases)()
        return self._cases[fold]

    def features(self, fold: Fold) -> pl.DataFrame:
        return self.cases(fold).frame()

    def seen(self, fold: Fold) -> object:
        return self._seen

    @cached_property
    def _seen(self) -> object:
        return self.archive.digest(self.cutoff), list(self.windows.items())

    @cached_property
    def _sampled(self) -> pl.Series | None:
        series = self.cases(self.plan[-1]).series["series"]
        if len(series) <= _SAMPLED_SERIES:
            return None
        return series.gather(hash_order(series)[:_SAMPLED_SERIES])

    def sample(self, forecasts: FoldForecasts) -> Mask | None:
        if self._sampled is None:
            return None
        return np.repeat(forecasts.series["series"].is_in(self._sampled.implode()).to_numpy(), forecasts.fold.horizon)

    def _earlier_folds(self, fold: Fold, sampled: bool) -> list[ScoredFold]:
        before = self._before(fold)[-_CALIBRATING_FOLDS:]
        if sampled:
            before = [each if (some := self.sample(each)) is None else rows_of(each, some) for each in before]
        return [self.as_known(each, fold.origin) for each in before]

    def _quantiles(self, forecasts: FoldForecasts, method: str, sampled: bool) -> Array:
        key = forecasts.fold, sampled
        if getattr(self._earlier, "key", None) != key:
            self._earlier.key, self._earlier.folds = key, self._earlier_folds(*key)
        return self._planner.quantiles(self.config, self._earlier.folds, forecasts, method)

    def whole(self, forecasts: FoldForecasts, which: Mask) -> Mask:
        return np.repeat(which.reshape(-1, forecasts.fold.horizon).any(axis=1), forecasts.fold.horizon)

    def each(self, work: Callable[[Fold], Result], folds: Sequence[Fold]) -> list[Result]:
        if folds:
            self.fit()
        return in_threads(work, folds)

    def violations(self, fold: Fold) -> list[str]:
        origin = self._origin(fold)
        some = slice(None, None, max(1, len(origin.series) // _CHECKED_SERIES))
        series, values = origin.series[some], origin.history.values[some]
        row, column = np.nonzero(~np.isnan(values))
        given = pl.DataFrame({"series": series.gather(row), "value": values[row, column]})
        if self.config.calendar.minutes is None or self.config.timezone == "UTC":  # else columns follow the wall clock
            period = pl.Series(column + origin.window.end - values.shape[1])
            given = given.with_columns(time=self.config.calendar.start(pl.lit(period)))
        vintages = self.archive.vintages.filter(pl.col("series").is_in(series.implode()))
        first = self.config.calendar.start_at(origin.window.end)
        tested = vintages.filter(pl.col("time") >= first).select("series", "time")
        return unknown_values(given, vintages, fold.origin, self.archive.zeros_until is not None) + early_truth(
            tested, vintages, fold.origin
        )
