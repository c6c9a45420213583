"""Folds of a product whose cases are issued all the time: by outside sources, or every few minutes by a nowcast.

At origin O a combiner trains on the cases whose truth was known by O, and forecasts those issued up to the next origin.
A case's forecast does not depend on later cases, so one run forecasts each fold once and every cutoff takes its part.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache, partial

import numpy as np
import polars as pl

from forecast_assets.backtest.bands import calibration_span, error_quantiles
from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.cases import Issued, issue_cases
from forecast_assets.backtest.fitting import bounded, run_combiners
from forecast_assets.backtest.folds import Folds, split, with_truth
from forecast_assets.backtest.invariants import early_truth, unknown_values
from forecast_assets.backtest.records import Fold, FoldForecasts, ScoredFold
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.fingerprints import fitting_fingerprint
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.tables import CASE, LEAD
from forecast_assets.methods.base import Array, Forecast, Method, Training
from forecast_assets.panel.archive import VariableArchive
from forecast_assets.panel.truth import instant_of, micros

_LONG_AGO = datetime(1800, 1, 1, tzinfo=UTC)
_FOLDS_IN_MEMORY = 40
_WORTH_A_WORKER = 8  # folds


def warm_up(config: ProductConfig) -> timedelta:
    usual = timedelta(days=3 if config.kind == "nowcast" else 90)
    return usual if config.backtest.warm_up is None else config.backtest.warm_up


def refits(config: ProductConfig) -> Calendar:
    usual = "day" if config.kind == "nowcast" else "week"
    return Calendar(config.backtest.refit or usual, config.timezone, config.week_start)


class Issues:
    """One variable's cases up to the last cutoff of a run, and their combiners' forecasts."""

    def __init__(
        self,
        archive: VariableArchive,
        methods: Mapping[str, Method],
        until: datetime,
        cache: ForecastCache,
        workers: Workers,
    ) -> None:
        self.archive, self.config, self.until = archive, archive.config, until
        self._combiners = [method for method in methods.values() if method.scope == "combiner"]
        self._cache, self._workers = cache, workers
        self._bounds = self.config.bounds(archive.name)
        self._unsaved: dict[Fold, dict[str, Forecast]] = {}
        self._fitted: set[Fold] = set()
        self.combined = lru_cache(_FOLDS_IN_MEMORY)(self._combined)
        self.digest = lru_cache(None)(archive.digest)
        self.last_period = lru_cache(None)(self._last_period)

        issued = issue_cases(self.config, archive.name, archive.sources, archive.vintages, _LONG_AGO, until)
        cells = archive.truth.locate(issued.cases.frame)
        known = archive.truth.first_known(cells)
        times = issued.cases.frame["issue_time"].to_physical().to_numpy()
        # What was already known when it was issued is no forecast.
        keep = slice(None) if (known > times).all() else known > times
        self.issued: Issued = issued.rows(keep)
        self.cells, self._times, self._known = cells[keep], times[keep], known[keep]

    @cached_property
    def folds(self) -> dict[datetime, Fold]:
        """By origin. A span with no issue is no fold."""
        grid, first = refits(self.config), self.first_issue
        if first is None:
            return {}
        indexes = range(grid.index_at(first - TICK), grid.index_at(instant_of(self._times[-1]) - TICK) + 1)
        folds = (
            Fold(origin, min(grid.start_at(index + 1), self.until), fitted=origin >= first + warm_up(self.config))
            for index in indexes
            for origin in [grid.start_at(index)]
        )
        return {fold.origin: fold for fold in folds if len(self._times[self.rows(fold)])}

    @property
    def first_issue(self) -> datetime | None:
        return instant_of(self._times[0]) if len(self._times) else None

    @property
    def first_due(self) -> datetime:
        """When the earliest period that was forecast is over."""
        return self.issued.cases.frame.select(self.config.calendar.end(pl.col("valid_time").min())).item()

    @cached_property
    def first_scored_at(self) -> datetime | None:
        """When the first case got its truth."""
        first = self._known.min(initial=np.iinfo(np.int64).max)
        return None if first == np.iinfo(np.int64).max else instant_of(first)

    def rows(self, fold: Fold) -> slice:
        first, end = np.searchsorted(self._times, [micros(fold.origin), micros(fold.until)], side="right")
        return slice(int(first), int(end))

    def _last_period(self, fold: Fold) -> int:
        return self.config.calendar.index_at(self.issued.cases.frame["valid_time"][self.rows(fold)].sort()[-1])

    def training(self, fold: Fold, *, rolling: bool = False) -> Training:
        earlier = self.rows(fold).start if fold.fitted else 0
        truth = self.archive.truth.at(self.cells[:earlier], fold.origin)
        usable = ~np.isnan(truth)
        observed = self.archive.truth.panel(fold.origin).drop_nulls("value")
        if rolling:
            since = fold.origin - self.config.backtest.rolling
            usable &= self._times[:earlier] > micros(since)
            observed = observed.filter(pl.col("time") > since)
        cases = self.issued.cases.rows(np.flatnonzero(usable))
        calendar, levels = self.config.calendar, self.config.quantiles
        return Training(fold.origin, cases, truth[usable], observed, calendar, levels, self.archive.loss)

    def _seen(self, fold: Fold) -> str:
        """What comes after a fold's last issue cannot change its forecasts."""
        last_issue = instant_of(self._times[self.rows(fold).stop - 1])
        return fingerprint(
            self.digest(last_issue), fold.origin, last_issue, fold.fitted, fitting_fingerprint(self.config)
        )

    def _due(self, fold: Fold, done: Collection[str]) -> list[Method]:
        return [each for each in self._combiners if each.name not in done and (fold.fitted or not each.trains)]

    def issued_at(self, fold: Fold, period: datetime) -> tuple[Issued, dict[str, Forecast]]:
        """A nowcast issued at any period's start, and not only on the backtest's grid, by a fold's combiners."""
        backtest = self.config.backtest.model_copy(update={"issue_every": self.config.calendar.length})
        config, archive = self.config.model_copy(update={"backtest": backtest}), self.archive
        issued = issue_cases(config, archive.name, archive.sources, archive.vintages, period - TICK, period)
        return issued, self._task(fold, self._due(fold, ()), {}, issued)() if len(issued.cases) else {}

    def _task(
        self, fold: Fold, missing: Sequence[Method], stored: Mapping[str, Forecast], issued: Issued | None = None
    ) -> partial[dict[str, Forecast]]:
        issued = issued or self.issued.rows(self.rows(fold))
        rolling = self.training(fold, rolling=True) if any(method.rolling for method in missing) else None
        done = split({**issued.forecasts, **stored})[0]
        cases = issued.cases.rows(np.arange(len(issued.cases)))  # copies, which no later case can be reached from
        return partial(run_combiners, missing, self.training(fold), cases, done, self._bounds, rolling)

    def fit(self, folds: Sequence[Fold]) -> int:
        work = []
        for fold in (fold for fold in folds if fold not in self._fitted):
            held = self._cache.holds(_file_name(fold), self._seen(fold))
            if missing := self._due(fold, held):
                work.append((fold, missing, held))

        def stored(fold: Fold, held: set[str]) -> dict[str, Forecast]:
            return self._cache.load(_file_name(fold))[1] if held else {}

        tasks = (self._task(fold, missing, stored(fold, held)) for fold, missing, held in work)
        title, heavy = f"Fitting {self.archive.name}", len(work) >= _WORTH_A_WORKER
        for position, forecasts in self._workers.map(tasks, total=len(work), title=title, heavy=heavy):
            fold, _, held = work[position]
            if self._cache.store is None:
                self._unsaved[fold] = forecasts
            cases = self.issued.cases.frame[self.rows(fold)].select(*CASE)
            self._cache.save(_file_name(fold), self._seen(fold), cases, stored(fold, held) | forecasts)
        self._fitted.update(folds)
        return sum(len(missing) for _, missing, _ in work)

    def _combined(self, fold: Fold) -> dict[str, Forecast]:
        self.fit([fold])
        if self._cache.store is None or not self._combiners:
            return self._unsaved.get(fold, {})
        forecasts = self._cache.load(_file_name(fold), self._seen(fold))[1]
        # Another run, with other data or a later cutoff, can have replaced the file meanwhile.
        due = self._due(fold, forecasts)
        return forecasts | self._task(fold, due, forecasts)() if due else forecasts


def _file_name(fold: Fold) -> str:
    return f"{fold.origin:%Y%m%dT%H%M}"


class IssueFolds(Folds):
    def __init__(self, issues: Issues, methods: Mapping[str, Method], cutoff: datetime) -> None:
        super().__init__(issues.archive, methods, cutoff)
        self.issues = issues
        self._earlier: tuple[Fold, list[ScoredFold]] | None = None
        self.forecasts = lru_cache(_FOLDS_IN_MEMORY)(self.forecasts)  # type: ignore[method-assign]

    @cached_property
    def plan(self) -> list[Fold]:
        cut = (replace(fold, until=min(fold.until, self.cutoff)) for fold in self.issues.folds.values())
        return [fold for fold in cut if fold.origin < self.cutoff and len(self.issues.cells[self.issues.rows(fold)])]

    def fit(self, folds: Sequence[Fold] | None = None) -> int:
        return self.issues.fit([self.issues.folds[fold.origin] for fold in (self.plan if folds is None else folds)])

    def forecasts(self, fold: Fold) -> FoldForecasts:
        issued = self.issues.issued.rows(self.issues.rows(fold))
        return self._of(fold, issued, self.issues.combined(self.issues.folds[fold.origin]))

    def newest(self) -> list[FoldForecasts]:
        fold, calendar = self.plan[-1], self.config.calendar
        if self.config.kind == "nowcast":
            now = self._of(fold, *self.issues.issued_at(fold, calendar.start_at(calendar.index_at(self.cutoff))))
            if now.points:
                return [now]
        last, lead = self.features(fold).select(pl.col("issue_time").max(), pl.col("lead").max()).row(0)
        return self.issued_between(last - (lead + 1) * calendar.length, last)

    def _of(self, fold: Fold, issued: Issued, combined: dict[str, Forecast]) -> FoldForecasts:
        """The combiners' forecasts can reach past the cutoff, to the end of the run."""
        count, found = len(issued.cases), issued.forecasts | combined
        points, quantiles = split({name: found[name] for name in self.methods if name in found})
        points = {
            name: bounded(each[:count], self.bounds)
            for name, each in points.items()
            if not np.isnan(each[:count]).all()
        }
        quantiles = {name: each[:count] for name, each in quantiles.items() if name in points}
        return FoldForecasts(fold, issued.cases.frame.select(*CASE, *LEAD), points, quantiles)

    def features(self, fold: Fold) -> pl.DataFrame:
        return self.issues.issued.cases.frame[self.issues.rows(fold)]

    def seen(self, fold: Fold) -> object:
        return self.issues.digest(fold.until), self.archive.truth.digest(self.cutoff, self.issues.last_period(fold))

    def _quantiles(self, forecasts: FoldForecasts, method: str, sampled: bool) -> Array:
        fold = forecasts.fold
        if self._earlier is None or self._earlier[0] != fold:
            since = fold.origin - calibration_span(self.config)
            before = [other for other in self.plan if since <= other.origin < fold.origin]
            truths = (self.archive.truth.at(self.issues.cells[self.issues.rows(each)], fold.origin) for each in before)
            self._earlier = fold, list(map(with_truth, map(self.forecasts, before), truths))
        return error_quantiles(self.config, self._earlier[1], forecasts, method)

    def violations(self, fold: Fold) -> list[str]:
        rolling = self.config.backtest.training != "expanding"
        training, vintages = self.issues.training(fold, rolling=rolling), self.archive.vintages
        trained, tested = training.cases.frame, self.features(fold)
        given = trained.select("series", time="valid_time", value=training.truth)
        found = unknown_values(given, vintages, fold.origin, self.archive.zeros_until is not None)
        found += early_truth(tested.select("series", time="valid_time"), vintages, fold.origin)
        if shared := trained.join(tested, on=["series", "valid_time"], how="semi").height:
            found.append(f"{shared} training cases share their truth with a test case")
        if rolling and (trained["issue_time"] <= fold.origin - self.config.backtest.rolling).any():
            found.append("the rolling window holds cases from before its start")
        return found
