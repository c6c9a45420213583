"""Folds of a demand product: at each origin, every live series is forecast for the whole horizon."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Protocol

import numpy as np
import polars as pl

from forecast_assets.backtest.archive import VariableArchive
from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.cases import source_forecasts
from forecast_assets.backtest.fitting import bounded, run_combiners
from forecast_assets.backtest.folds import Folds, rows_of, split, with_truth
from forecast_assets.backtest.history import Origin
from forecast_assets.backtest.invariants import early_truth, unknown_values
from forecast_assets.backtest.models import fit_models
from forecast_assets.backtest.records import Fold, FoldForecasts, ScoredFold, Window
from forecast_assets.backtest.truth import Cells
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import row_hashes
from forecast_assets.methods.base import Array, Cases, Forecast, Mask, Method, Training

_SAMPLED_SERIES = 2000
_CHECKED_SERIES = 20
_CALIBRATING_FOLDS = 24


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
        self._cells: dict[Fold, Cells] = {}
        self._earlier: tuple[Fold, bool, list[ScoredFold]] | None = None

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

    def fit(self, folds: Sequence[Fold] | None = None) -> int:
        wanted = [fold for fold in (self.plan if folds is None else folds) if fold not in self._done]
        models = [method for method in self.methods.values() if method.scope in ("series", "panel")]
        origins = [Origin.at(self.archive.truth, fold.origin, self.windows[fold]) for fold in wanted]
        forecasts, fits = fit_models(origins, models, self.bounds, self._cache, self._workers)
        for fold in wanted:
            cases = origins.pop(0).cases()
            self._done[fold] = self._combined(fold, cases, forecasts.pop(0) | self._from_sources(cases))
        return fits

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
        return FoldForecasts(fold, frame, *split({name: forecasts[name] for name in self.methods if name in forecasts}))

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
        if whole is None or whole.cases is not forecasts.cases:
            return super().as_known(forecasts, as_of)
        if forecasts.fold not in self._cells:
            self._cells[forecasts.fold] = self.archive.truth.locate(forecasts.cases)
        return with_truth(forecasts, self.archive.truth.at(self._cells[forecasts.fold], as_of))

    def issued_between(self, after: datetime, until: datetime) -> list[FoldForecasts]:
        """Only cutoffs are issue times: the other origins are backtests."""
        cutoffs = {*self._served, self.cutoff}
        return [self.forecasts(fold) for fold in self.plan if after < fold.origin <= until and fold.origin in cutoffs]

    def newest(self) -> list[FoldForecasts]:
        return [self.forecasts(self.plan[-1])]

    def features(self, fold: Fold) -> pl.DataFrame:
        return Origin.at(self.archive.truth, fold.origin, self.windows[fold]).cases()

    def seen(self, fold: Fold) -> object:
        return self._seen

    @cached_property
    def _seen(self) -> object:
        return self.archive.digest(self.cutoff), list(self.windows.items())

    @cached_property
    def _sampled(self) -> pl.Series | None:
        series = self.forecasts(self.plan[-1]).cases["series"].unique(maintain_order=True)
        if len(series) <= _SAMPLED_SERIES:
            return None
        return series.gather(np.argsort(row_hashes(series.to_frame()))[:_SAMPLED_SERIES])

    def sample(self, forecasts: FoldForecasts) -> Mask | None:
        return None if self._sampled is None else forecasts.cases["series"].is_in(self._sampled.implode()).to_numpy()

    def _quantiles(self, forecasts: FoldForecasts, method: str, sampled: bool) -> Array:
        fold = forecasts.fold
        if self._earlier is None or self._earlier[:2] != (fold, sampled):
            before = self._before(fold)[-_CALIBRATING_FOLDS:]
            if sampled:
                before = [each if (some := self.sample(each)) is None else rows_of(each, some) for each in before]
            self._earlier = fold, sampled, [self.as_known(each, fold.origin) for each in before]
        return self._planner.quantiles(self.config, self._earlier[2], forecasts, method)

    def violations(self, fold: Fold) -> list[str]:
        origin = Origin.at(self.archive.truth, fold.origin, self.windows[fold])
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
