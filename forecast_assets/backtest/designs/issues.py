"""Kinds `sources` and `nowcast`, whose cases are issued all the time: by outside sources, or every few minutes.

At origin O a combiner trains on the cases whose truth was known by O, and forecasts those issued up to the next origin.
A case's forecast does not depend on later cases, so one run fits each fold once and every cutoff takes its part.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property, partial
from typing import ClassVar

import numpy as np
import polars as pl

from forecast_assets.backtest.bands.errors import error_quantiles
from forecast_assets.backtest.designs.base import Before, Design, Fitter, Outcome, Recipe, Sample
from forecast_assets.backtest.designs.cases import Issued, nowcast_cases, source_cases
from forecast_assets.backtest.fitting import bounded, run_combiners
from forecast_assets.backtest.invariants import early_truth, unknown_values
from forecast_assets.backtest.records import Fold, FoldForecasts, ScoredFold, split
from forecast_assets.backtest.teaching import Teaching
from forecast_assets.backtest.workers import in_order
from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.fingerprints import fitting_fingerprint
from forecast_assets.core.identity import fingerprint, hash_order
from forecast_assets.core.tables import CASE, KEY, LEAD
from forecast_assets.methods.base import Array, Forecast, Method, Training
from forecast_assets.panel.panel import VariablePanel
from forecast_assets.panel.truth import Cells, instant_of, micros

_LONG_AGO = datetime(1800, 1, 1, tzinfo=UTC)
_WORTH_A_WORKER = 8  # folds
_AUDITED_SERIES, _AUDITED_PERIODS = 4, 60


@dataclass(frozen=True)
class _Timeline:
    """All cases in order of issue time, with each one's cell of truth, issue time and time of first truth."""

    issued: Issued
    cells: Cells
    times: Cells
    known: Cells

    def rows(self, fold: Fold) -> slice:
        first, end = np.searchsorted(self.times, [micros(fold.origin), micros(fold.until)], side="right")
        return slice(int(first), int(end))


class SourcesDesign(Design):
    issues_at_cutoffs = False
    baseline = "best_provider"
    outcome_key = tuple(CASE)
    _issue = staticmethod(source_cases)
    _usual_warm_up: ClassVar[timedelta] = timedelta(days=90)
    _usual_refit: ClassVar[str] = "week"

    def __init__(self, panel: VariablePanel, until: datetime, recipe: Recipe) -> None:
        super().__init__(panel, until, recipe)
        backtest = self.config.backtest
        self._warm_up = self._usual_warm_up if backtest.warm_up is None else backtest.warm_up
        self._refits = Calendar(backtest.refit or self._usual_refit, self.config.timezone, self.config.week_start)
        # Every partition of a range asks about the same old folds.
        self._digest, self._last_period = cache(panel.digest), cache(self._last_period_of)

    @cached_property
    def _timeline(self) -> _Timeline:
        panel = self.panel
        issued = self._issue(self.config, panel.name, panel.sources, panel.vintages, _LONG_AGO, self.until)
        cells = self.truth.locate(issued.cases.frame)
        known, times = self.truth.first_known(cells), issued.cases.frame["issue_time"].to_physical().to_numpy()
        # What was already known when it was issued is no forecast.
        keep = slice(None) if (known > times).all() else known > times
        return _Timeline(issued.rows(keep), cells[keep], times[keep], known[keep])

    @cached_property
    def _whole(self) -> dict[datetime, Fold]:
        """The folds by origin, each up to the next."""
        grid, times = self._refits, self._timeline.times
        if not len(times):
            return {}
        first, last = instant_of(times[0]), instant_of(times[-1])
        return {
            origin: Fold(origin, min(grid.start_at(index + 1), self.until), fitted=origin >= first + self._warm_up)
            for index in range(grid.index_at(first - TICK), grid.index_at(last - TICK) + 1)
            for origin in [grid.start_at(index)]
        }

    def outcome(self, cutoff: datetime) -> Outcome:
        timeline = self._timeline
        if not len(timeline.times) or timeline.times[0] >= micros(cutoff):
            return Outcome("not_applicable")
        if timeline.known.min() <= micros(cutoff):
            return Outcome("evaluated")
        first_due = timeline.issued.cases.frame.select(self.config.calendar.end(pl.col("valid_time").min())).item()
        if first_due + self.config.observations.grace < cutoff:
            return Outcome("failed", "Forecasts are long past due, but no truth matches their series and times.")
        return Outcome("pending", "No forecast has its truth yet.")

    def plan(self, cutoff: datetime, served: Sequence[datetime]) -> list[Fold]:
        """A span with no issue is no fold."""
        cut = (replace(fold, until=min(fold.until, cutoff)) for fold in self._whole.values() if fold.origin < cutoff)
        return [fold for fold in cut if len(self._timeline.times[self._timeline.rows(fold)])]

    def forecast_inputs(self, fold: Fold, earlier: Sequence[Fold]) -> object:
        return self._digest(fold.until)

    def score_inputs(self, fold: Fold, cutoff: datetime) -> object:
        return self.truth.digest(cutoff, self._last_period(fold))

    def _last_period_of(self, fold: Fold) -> int:
        return self.config.calendar.index_at(self.cases(fold).select(pl.col("valid_time").max()).item())

    def cases(self, fold: Fold) -> pl.DataFrame:
        return self._timeline.issued.cases.frame[self._timeline.rows(fold)]

    def training(self, fold: Fold, *, rolling: bool = False) -> Training:
        timeline = self._timeline
        earlier = timeline.rows(fold).start if fold.fitted else 0
        truth = self.truth.at(timeline.cells[:earlier], fold.origin)
        usable = ~np.isnan(truth)
        observed = self.truth.panel(fold.origin).drop_nulls("value")
        if rolling:
            since = fold.origin - self.config.backtest.rolling
            usable &= timeline.times[:earlier] > micros(since)
            observed = observed.filter(pl.col("time") > since)
        cases = timeline.issued.cases.rows(np.flatnonzero(usable))
        calendar, levels = self.config.calendar, self.config.quantiles
        return Training(fold.origin, cases, truth[usable], observed, calendar, levels, self.panel.loss)

    def _fit_key(self, fold: Fold) -> tuple[str, str]:
        """The name of a fold's fits, and what they saw. What follows its last issue cannot change them."""
        last = instant_of(self._timeline.times[self._timeline.rows(fold).stop - 1])
        seen = fingerprint(self._digest(last), fold.origin, last, fold.fitted, fitting_fingerprint(self.config))
        return f"{fold.origin:%Y%m%dT%H%M}", seen

    def _due(self, fold: Fold, fitter: Fitter, done: Collection[str]) -> list[Method]:
        combiners = fitter.of_scope("combiner")
        return [each for each in combiners if each.name not in done and (fold.fitted or not each.trains)]

    def _task(
        self, fold: Fold, fitter: Fitter, issued: Issued, stored: Mapping[str, Forecast]
    ) -> partial[dict[str, Forecast]]:
        due = self._due(fold, fitter, stored)
        fitter.fits += len(due)
        rolling = self.training(fold, rolling=True) if any(method.rolling for method in due) else None
        cases = issued.cases.rows(np.arange(len(issued.cases)))  # copies, which no later case can be reached from
        done = split({**issued.forecasts, **stored})[0]
        return partial(run_combiners, due, self.training(fold), cases, done, self.bounds, rolling)

    def _issued(self, fold: Fold) -> Issued:
        return self._timeline.issued.rows(self._timeline.rows(fold))

    def forecast(
        self, folds: Sequence[Fold], fitter: Fitter, before: Before, teaching: Teaching | None = None
    ) -> Iterator[FoldForecasts]:
        fits, wholes = fitter.cache, [self._whole[fold.origin] for fold in folds]
        unfitted = [each for each in wholes if self._due(each, fitter, fits.holds(*self._fit_key(each)))]
        tasks = (self._task(each, fitter, self._issued(each), fits.load(*self._fit_key(each))[1]) for each in unfitted)
        title, heavy = f"Fitting {self.panel.name}", len(unfitted) >= _WORTH_A_WORKER
        results = in_order(fitter.workers.map(tasks, total=len(unfitted), title=title, heavy=heavy))
        for fold, whole in zip(folds, wholes, strict=True):
            combined = fits.load(*self._fit_key(whole))[1]
            if whole in unfitted:
                combined |= next(results)
                fits.save(*self._fit_key(whole), self.cases(whole).select(*CASE), combined)
            if self._due(whole, fitter, combined):  # a run with other data has replaced the file meanwhile
                combined |= self._task(whole, fitter, self._issued(whole), combined)()
            yield self._of(fold, fitter, self._issued(fold), combined)
        next(results, None)  # ends the progress bar

    def _of(self, fold: Fold, fitter: Fitter, issued: Issued, combined: dict[str, Forecast]) -> FoldForecasts:
        """The combiners' forecasts can reach past the fold's end, to that of the run."""
        count, found = len(issued.cases), issued.forecasts | combined
        points, quantiles = split({name: found[name] for name in fitter.methods if name in found})
        points = {
            name: bounded(each[:count], self.bounds)
            for name, each in points.items()
            if not np.isnan(each[:count]).all()
        }
        quantiles = {name: each[:count] for name, each in quantiles.items() if name in points}
        return FoldForecasts(fold, issued.cases.frame.select(*CASE, *LEAD), points, quantiles)

    @property
    def _calibration_span(self) -> timedelta:
        """How far back errors are taken: long enough for many of them, and short enough to follow the seasons."""
        return timedelta(days=60) if self.config.calendar.minutes else 120 * self.config.calendar.length

    def calibrating(self, earlier: Sequence[Fold], fold: Fold) -> Sequence[Fold]:
        since = fold.origin - self._calibration_span
        return [each for each in earlier if each.origin >= since]

    def bands(self, earlier: Sequence[ScoredFold], forecasts: FoldForecasts, method: str) -> Array:
        return error_quantiles(self.config, earlier, forecasts, method)

    def violations(self, fold: Fold) -> list[str]:
        rolling = self.config.backtest.training != "expanding"
        training, vintages = self.training(fold, rolling=rolling), self.panel.vintages
        trained, tested = training.cases.frame, self.cases(fold)
        given = trained.select("series", time="valid_time", value=training.truth)
        found = unknown_values(given, vintages, fold.origin, self.panel.zeros_until is not None)
        found += early_truth(tested.select("series", time="valid_time"), vintages, fold.origin)
        if shared := trained.join(tested, on=["series", "valid_time"], how="semi").height:
            found.append(f"{shared} training cases share their truth with a test case")
        if rolling and (trained["issue_time"] <= fold.origin - self.config.backtest.rolling).any():
            found.append("the rolling window holds cases from before its start")
        return found

    def sample(self, plan: Sequence[Fold], methods: Mapping[str, Method]) -> Sample:
        fitted = [fold for fold in plan if fold.fitted] or plan
        cases = self.cases(fold := fitted[-min(2, len(fitted))])
        issued_by = instant_of(cases["issue_time"].to_physical()[cases.height // 2])
        span = max(1.25 * self._warm_up + 2 * self._refits.length, _AUDITED_PERIODS * self.config.calendar.length)
        stations = cases.filter(pl.col("issue_time") <= issued_by)["series"].unique()
        series = stations.gather(hash_order(stations)[:_AUDITED_SERIES])
        return Sample(fold.origin, issued_by, fold.until, fitted[-1].until, series, since=fold.origin - span)

    @staticmethod
    def current(served: pl.DataFrame, config: ProductConfig) -> pl.DataFrame:
        last_issue = pl.col("issue_time").max().over("variable")
        ahead = served.filter(config.calendar.end(pl.col("valid_time")) > last_issue)
        periods = [*KEY, "valid_time"]
        return ahead.sort(*periods, "issue_time").unique(periods, keep="last", maintain_order=True)


class NowcastDesign(SourcesDesign):
    baseline = "persistence"
    _issue = staticmethod(nowcast_cases)
    _usual_warm_up, _usual_refit = timedelta(days=3), "day"
    _calibration_span = timedelta(days=7)

    def forecast_now(self, fold: Fold, fitter: Fitter) -> FoldForecasts | None:
        """At the start of any period, and not only on the backtest's grid of issues."""
        calendar, panel = self.config.calendar, self.panel
        backtest = self.config.backtest.model_copy(update={"issue_every": calendar.length})
        config, now = self.config.model_copy(update={"backtest": backtest}), calendar.index_at(fold.until)
        issued = self._issue(
            config, panel.name, panel.sources, panel.vintages, calendar.start_at(now) - TICK, calendar.start_at(now)
        )
        if not len(issued.cases):
            return None
        forecasts = self._of(fold, fitter, issued, self._task(fold, fitter, issued, {})())
        return forecasts if forecasts.points else None
