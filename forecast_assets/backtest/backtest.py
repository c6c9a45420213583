"""One variable's backtest at one cutoff. Scoring, policies and serving read it; only `forecast_folds` adds to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.backtest.designs.base import Design, Fitter
from forecast_assets.backtest.fitting import bounded
from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.records import Fold, FoldForecasts, Part, ScoredFold
from forecast_assets.backtest.teaching import Teaching
from forecast_assets.core.identity import hash_order
from forecast_assets.core.shards import WHOLE, Shard
from forecast_assets.methods.base import Array, Mask, Method
from forecast_assets.panel.crossed import Crossed

_FOLDS_IN_MEMORY = 40
_POOLED_CASES, _POOLED_OF_A_SHARD = 300_000, 50_000
_SAMPLED_SERIES = 2000  # taken from the first shards


class Backtest:
    def __init__(
        self,
        design: Design,
        methods: Mapping[str, Method],
        cutoff: datetime,
        plan: Sequence[Fold],
        stored: Folds,
        shard: Shard = WHOLE,
    ) -> None:
        """`plan` is oldest first, and its last fold is the one to be served."""
        self.design, self.methods, self.cutoff, self.plan, self.stored = design, methods, cutoff, plan, stored
        self.panel, self.config, self.part = design.panel, design.config, Part(design.panel.name, shard)
        # A demand fold learns from those before it, and a policy compares them all.
        self.forecasts = lru_cache(None if design.issues_at_cutoffs else _FOLDS_IN_MEMORY)(stored.get)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the folds that are stored, and keeps in memory those that it adds."""
        held, teacher = Folds(None), self.design.teacher(self.plan)
        for fold in filter(self.stored.has, self.plan):
            held.put(replace(self.forecasts(fold), lessons=self.stored.lessons(fold) if fold == teacher else None))
        return Backtest, (self.design.lightened(), self.methods, self.cutoff, self.plan, held, self.part.shard)

    def missing(self) -> list[Fold]:
        """The folds to be forecast: those that are not stored, and a teacher whose lessons are needed and are lost."""
        missing, teacher = {fold for fold in self.plan if not self.stored.has(fold)}, self.design.teacher(self.plan)
        if teacher and self.plan[-1] in missing and self.stored.lessons(teacher) is None:
            missing.add(teacher)
        return [fold for fold in self.plan if fold in missing]

    @cached_property
    def folds(self) -> list[ScoredFold]:
        """With the truth known at the cutoff. They can differ in their series and in the methods that they hold."""
        return [self.as_known(self.forecasts(fold), self.cutoff) for fold in self.plan]

    def as_known(self, forecasts: FoldForecasts, as_of: datetime) -> ScoredFold:
        return forecasts.with_truth(self.panel.outcomes(forecasts.layout, as_of))

    def earlier(self, fold: Fold) -> list[Fold]:
        return [each for each in self.plan if each.origin < fold.origin]

    def calibration(self, fold: Fold, *, sampled: bool = False) -> list[ScoredFold]:
        """The folds whose errors set a fold's bands, with the truth known at its origin."""
        earlier = [self.forecasts(each) for each in self.design.calibrating(self.earlier(fold), fold)]
        if sampled:
            earlier = [each if (some := self.sample(each)) is None else each.rows(some) for each in earlier]
        return [self.as_known(each, fold.origin) for each in earlier]

    def quantiles(
        self, forecasts: FoldForecasts, method: str, calibration: Sequence[ScoredFold] | None = None
    ) -> Array:
        """Ordered, within bounds, and from errors that were known at the fold's origin."""
        if method in forecasts.bands:
            return forecasts.bands[method]
        calibration = self.calibration(forecasts.fold) if calibration is None else calibration
        return bounded(np.sort(self.design.bands(calibration, forecasts, method)), self.design.bounds)

    @cached_property
    def _sampled(self) -> pl.Series | None:
        series = self.forecasts(self.plan[-1]).series["series"]
        most = _SAMPLED_SERIES - self.part.shard.number * len(series)
        if most <= 0:
            return series.clear()
        return series.gather(hash_order(series)[:most]) if len(series) > most else None

    def sample(self, forecasts: FoldForecasts) -> Mask | None:
        """The cases whose quantiles are scored for every method, where a panel has too many series to score all."""
        if not isinstance(forecasts.layout, Crossed) or self._sampled is None:
            return None
        sampled = forecasts.series["series"].is_in(self._sampled.implode())
        return np.repeat(sampled.to_numpy(), forecasts.fold.horizon)

    def issued_between(self, after: datetime, until: datetime) -> list[FoldForecasts]:
        """The forecasts that can be served with an issue time in (after, until]."""
        found = []
        for fold in self.plan:
            if fold.issued and fold.until > after and fold.origin <= until:
                forecasts = self.forecasts(fold)
                inside = forecasts.columns("issue_time").to_series().is_between(after, until, "right").to_numpy()
                if inside.any():
                    found.append(forecasts if inside.all() else forecasts.rows(inside))
        return found


def _pooled_sample(folds: list[FoldForecasts], most: int) -> list[FoldForecasts]:
    """The same series of each demand fold, where there are more cases than pooled evidence needs."""
    if (cases := sum(each.series.height * each.fold.horizon for each in folds)) <= most:
        return folds
    series = folds[-1].series["series"]
    kept = series.gather(hash_order(series)[: max(1, len(series) * most // cases)]).implode()
    return [each.rows(np.repeat(each.series["series"].is_in(kept).to_numpy(), each.fold.horizon)) for each in folds]


def forecast_folds(backtest: Backtest, fitter: Fitter) -> None:
    """Forecast and store the folds that are not stored yet. Those that are issued get the default method's bands."""

    def before(fold: Fold, recent: bool) -> list[ScoredFold]:
        if recent:
            earlier = [backtest.forecasts(each) for each in backtest.design.calibrating(backtest.earlier(fold), fold)]
            most = max(_POOLED_CASES // backtest.part.shard.count, _POOLED_OF_A_SHARD)
            return [backtest.as_known(each, fold.origin) for each in _pooled_sample(earlier, most)]
        return [backtest.as_known(backtest.forecasts(each), fold.origin) for each in backtest.earlier(fold)]

    default, teacher = backtest.config.default_method, backtest.design.teacher(backtest.plan)
    teaching = Teaching(teacher, backtest.plan[-1], partial(backtest.stored.lessons, teacher)) if teacher else None
    for forecasts in backtest.design.forecast(backtest.missing(), fitter, before, teaching):
        if forecasts.fold.issued and default in forecasts.points and backtest.panel.loss != "brier":
            forecasts = replace(forecasts, bands={default: backtest.quantiles(forecasts, default)})
        backtest.stored.put(forecasts)
