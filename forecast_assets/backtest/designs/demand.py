"""Kind `demand`: at each origin, every live series is forecast for the whole horizon."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from forecast_assets.backtest.bands.demand import around
from forecast_assets.backtest.designs.base import Before, Design, Fitter, Outcome, Sample
from forecast_assets.backtest.designs.cases import source_forecasts, source_issue_times
from forecast_assets.backtest.fitting import bounded, run_combiners
from forecast_assets.backtest.history import Origin
from forecast_assets.backtest.invariants import early_truth, informed_sources, unknown_values
from forecast_assets.backtest.models import fit_models
from forecast_assets.backtest.records import Fold, FoldForecasts, ScoredFold, effects_in, split
from forecast_assets.backtest.teaching import Teaching, awake, lessons_in
from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import hash_order
from forecast_assets.core.tables import KEY, TRUTH
from forecast_assets.core.threads import in_threads
from forecast_assets.methods.base import Array, Cases, Forecast, Method, Training

_CHECKED_SERIES = 20
_AUDITED_SERIES = 40  # of each class: enough for a panel model to fit
_AUDITED_FOLDS = 2  # where a combiner learns from earlier ones
_CALIBRATING_FOLDS = 24
_LATEST_PLAN = timedelta(days=7)  # into its period, and no more than a quarter of it
_HISTORY_CELLS = 32_000_000  # of the origins that are fitted together
_OLDEST_LESSONS, _HISTORY_PER_AGE = timedelta(weeks=3), 10  # lessons miss at most a tenth of the history


def _scaled(forecasts: dict[str, Forecast], factor: Array) -> dict[str, Forecast]:
    if (factor == 1).all():
        return forecasts
    return {
        name: Forecast(
            each.point * factor + 0.0,
            None if each.quantiles is None else each.quantiles * factor[:, None] + 0.0,
            {covariate: effect * factor for covariate, effect in each.effects.items()},
            each.weights,
        )
        for name, each in forecasts.items()
    }


class DemandDesign(Design):
    issues_at_cutoffs = is_of_sales = True
    baseline = "SeasonalNaive"
    outcome_key = (*KEY, "valid_time", "lead")  # a quarterly forecast is served again each month

    def outcome(self, cutoff: datetime) -> Outcome:
        return Outcome("evaluated" if self.truth.span(cutoff) else "not_applicable")

    def plan(self, cutoff: datetime, served: Sequence[datetime]) -> list[Fold]:
        if (span := self.truth.span(cutoff)) is None:
            return []
        spans = ((self.truth.span(each), each) for each in reversed(served))
        origins = {known[1]: each for known, each in spans if known and known[1] < span[1]}
        windows, folds = self.recipe.windows(self.config, *span, origins.keys()), []
        for window in windows:
            issued = cutoff if window is windows[-1] else origins.get(window.end)
            origin = issued or self._origin_of(window.end, cutoff)
            if self.truth.span(origin):
                fold = Fold.of(window, origin, issued=origin == cutoff or origin in served)
                folds.append(self.with_sources_until(fold, self.deadline(origin)))
        return folds

    def teacher(self, plan: Sequence[Fold]) -> Fold | None:
        if not self.recipe.keeps_lessons or len(plan) < 2 or (span := self.truth.span(plan[-1].origin)) is None:
            return None
        age, (first, end) = plan[-1].end - plan[-2].end, span
        is_recent = age * self.config.calendar.length <= _OLDEST_LESSONS and age * _HISTORY_PER_AGE <= end - first
        return plan[-2] if is_recent and plan[-1].served else None

    def _end_of_first_days(self, origin: datetime) -> datetime:
        calendar = self.config.calendar
        start = calendar.start_at(calendar.index_at(origin))
        return max(origin, start + min(calendar.length / 4, _LATEST_PLAN) - TICK)

    def deadline(self, origin: datetime) -> datetime:
        """People plan a period in its first days, once the last is closed. None of its truth may be known by then."""
        if self.panel.sources.is_empty():
            return origin
        latest, opened = self._end_of_first_days(origin), self.truth.opened_at(self.config.calendar.index_at(origin))
        return max(origin, min(latest, opened - TICK)) if opened else latest

    def with_sources_until(self, fold: Fold, time: datetime) -> Fold:
        return replace(fold, until=max(fold.until, self.panel.last_issue(time) or fold.until))

    def source_issue_times(self, forecasts: FoldForecasts, source: str) -> pl.Series | None:
        own = self.panel.sources.filter(source=source)
        return source_issue_times(self.config, own, forecasts.cases, forecasts.fold).get(source) if own.height else None

    def _origin_of(self, end: int, cutoff: datetime) -> datetime:
        """When the period before `end` falls due, unless something later was known by then."""
        due = self.config.calendar.start_at(end) + max(self.config.known_after(self.panel.name), timedelta())
        return min(due, (self.truth.opened_at(end) or cutoff) - TICK)

    def forecast_inputs(self, fold: Fold, earlier: Sequence[Fold]) -> object:
        before = [each.forecasts for each in earlier if each.origin < fold.origin]
        taught = ["taught"] if self.teacher([*earlier, fold]) else []
        return self.panel.digest(fold.origin, fold.until), before, *taught

    def score_inputs(self, fold: Fold, cutoff: datetime) -> object:
        end, stock = fold.end + fold.horizon, self.panel.covariates.of_role("in_stock")
        return self.truth.digest(cutoff, end - 1), [each.digest(cutoff, end) for each in stock]

    @cached_property
    def _audited(self) -> dict[Fold, Origin]:
        """The origins that the audit has looked at. They wait here for their fit."""
        return {}

    def _origin(self, fold: Fold) -> Origin:
        origin = self._audited.pop(fold, None)
        return origin or Origin.at(self.panel, fold.origin, fold.window, reads_shapes=self.recipe.reads_shapes)

    def _origin_to_audit(self, fold: Fold) -> Origin:
        self._audited[fold] = origin = self._origin(fold)
        for earlier in list(self._audited)[:-_AUDITED_FOLDS]:
            del self._audited[earlier]
        return origin

    def cases(self, fold: Fold) -> pl.DataFrame:
        return self._origin_to_audit(fold).cases().frame()

    def forecast(
        self, folds: Sequence[Fold], fitter: Fitter, before: Before, teaching: Teaching | None = None
    ) -> Iterator[FoldForecasts]:
        """To keep all workers busy, models are fitted at as many origins together as fit in memory."""
        first, end = self.truth.span(self.until) or (0, 1)
        cells = len(self.truth.series) * (end - first) * (1 + len(self.config.covariates.roles))
        together = max(1, _HISTORY_CELLS // cells) if fitter.workers.count > 1 else 1
        waiting = [fold for fold in folds if teaching and fold == teaching.pupil]
        ready = [fold for fold in folds if fold not in waiting]
        for group in filter(None, [*(ready[at : at + together] for at in range(0, len(ready), together)), waiting]):
            origins = in_threads(self._origin, group)
            origins = list(map(teaching.in_its_role, origins, group)) if teaching else origins
            models = awake(fitter.of_scope("series", "panel"), origins[0])
            fitted, fits = fit_models(
                [each.with_drivers(models) for each in origins], models, self.bounds, fitter.cache, fitter.workers
            )
            fitter.fits += fits
            layouts = in_threads(Origin.cases, origins)
            for fold, origin, layout, of_models in zip(group, origins, layouts, fitted, strict=True):
                cases = layout.frame()
                forecasts = _scaled(of_models, origin.factor)
                forecasts |= self._from_sources(fold, cases, fitter.methods)
                for pools in (True, False):
                    combiners = [each for each in fitter.of_scope("combiner") if each.pools == pools]
                    training = self._training(fold, cases, [each for each in combiners if each.trains], before)
                    combined = run_combiners(combiners, training, Cases(cases), split(forecasts)[0], self.bounds)
                    forecasts |= _scaled(combined, np.sign(origin.factor))
                in_order = {name: forecasts[name] for name in fitter.methods if name in forecasts}
                default = forecasts.get(self.config.default_method)
                weights = default.weights if default else {}
                made = FoldForecasts(fold, layout, *split(in_order), weights=weights, effects=effects_in(in_order))
                shapes = origin.shapes() if fold.issued else None
                lessons = lessons_in(of_models, models, weights) if origin.history.teaches else None
                yield replace(made, shapes=shapes, lessons=lessons)

    def _from_sources(self, fold: Fold, cases: pl.DataFrame, methods: Mapping[str, Method]) -> dict[str, Forecast]:
        if self.panel.sources.is_empty():
            return {}
        return {
            name: Forecast(bounded(each.point, self.bounds), each.quantiles)
            for name, each in source_forecasts(self.config, self.panel.sources, cases, fold).items()
            if name in methods and not np.isnan(each.point).all()
        }

    def _training(self, fold: Fold, cases: pl.DataFrame, learners: Sequence[Method], before: Before) -> Training:
        pools = all(each.pools for each in learners)
        earlier = before(fold, pools) if learners else []
        truth = np.concatenate([np.empty(0), *(each.truth for each in earlier)])
        points = {
            name: np.concatenate([np.empty(0), *(each.points.get(name, each.truth * np.nan) for each in earlier)])
            for name in sorted({name for method in learners for name in method.needs})
        }
        past = Cases(pl.concat([cases.clear(), *(each.cases for each in earlier)]), members=points)
        known = ~np.isnan(truth)
        observed = TRUTH.empty() if pools else self.truth.panel(fold.origin)
        calendar, levels = self.config.calendar, self.config.quantiles
        return Training(fold.origin, past.rows(known), truth[known], observed, calendar, levels, self.panel.loss)

    def calibrating(self, earlier: Sequence[Fold], fold: Fold) -> Sequence[Fold]:
        return earlier[-_CALIBRATING_FOLDS:]

    def bands(self, earlier: Sequence[ScoredFold], forecasts: FoldForecasts, method: str) -> Array:
        levels = self.config.quantiles
        quantiles = self.recipe.bands(earlier, forecasts, method, levels)
        return around(quantiles, forecasts.points[method], np.asarray(levels))

    def violations(self, fold: Fold) -> list[str]:
        origin, calendar = self._origin_to_audit(fold), self.config.calendar
        some = slice(None, None, max(1, len(origin.series) // _CHECKED_SERIES))
        series, values = origin.series[some], origin.recorded[some]
        row, column = np.nonzero(~np.isnan(values))
        given = pl.DataFrame({"series": series.gather(row), "value": values[row, column]})
        if calendar.minutes is None or self.config.timezone == "UTC":  # else columns follow the wall clock
            given = given.with_columns(time=calendar.start(pl.lit(pl.Series(column + fold.end - values.shape[1]))))
        vintages = self.panel.vintages.filter(pl.col("series").is_in(series.implode()))
        tested = vintages.filter(pl.col("time") >= calendar.start_at(fold.end)).select("series", "time")
        return [
            *unknown_values(given, vintages, fold.origin, self.panel.zeros_until is not None),
            *early_truth(tested, vintages, fold.origin),
            *informed_sources(self.panel.sources, self.panel.vintages, fold.origin, fold.until),
        ]

    def sample(self, plan: Sequence[Fold], methods: Mapping[str, Method]) -> Sample | None:
        cutoff = plan[-1].origin
        first, end = self.truth.span(cutoff) or (0, 0)
        opened = self.truth.opened_at(end - min(self.config.horizon, max(1, (end - first) // 4)))
        if opened is None or self.truth.span(origin := opened - TICK) is None:
            return None
        # Classes differ in their methods, so each gets its share of the sample.
        live = (last := self._origin_to_audit(plan[-1])).cases().series.select("series", "demand_class")
        series = live[hash_order(live["series"])].group_by("demand_class").head(_AUDITED_SERIES)["series"]
        learns = any(method.scope == "combiner" and method.trains for method in methods.values())
        folds, sources_by = _AUDITED_FOLDS if learns else 1, self._end_of_first_days(origin)
        idle = [name for name, each in methods.items() if each.applies and not each.applies(last.history).any()]
        return Sample(origin, origin, origin, cutoff, series, folds, None, sources_by, idle) if len(series) else None

    @staticmethod
    def current(served: pl.DataFrame, config: ProductConfig) -> pl.DataFrame:
        return served.filter(pl.col("issue_time") == pl.col("issue_time").max())
