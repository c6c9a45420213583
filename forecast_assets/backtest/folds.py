"""One variable's backtest at one cutoff, whatever the kind of product.

Kinds differ in where their cases come from. Scoring, auditing and serving see only this interface.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

import numpy as np
import polars as pl

from forecast_assets.backtest.fitting import bounded
from forecast_assets.backtest.records import Crossed, Fold, FoldForecasts, ScoredFold
from forecast_assets.methods.base import Array, Forecast, Mask, Method
from forecast_assets.panel.archive import VariableArchive

Result = TypeVar("Result")


class Folds(ABC):
    def __init__(self, archive: VariableArchive, methods: Mapping[str, Method], cutoff: datetime) -> None:
        self.archive, self.config, self.methods, self.cutoff = archive, archive.config, methods, cutoff
        self.bounds = self.config.bounds(archive.name)

    @property
    @abstractmethod
    def plan(self) -> Sequence[Fold]:
        """Oldest first."""

    @abstractmethod
    def fit(self, folds: Sequence[Fold] | None = None) -> int:
        """Forecast what is not stored yet, of all folds or of some. Returns how many method fits that took."""

    @abstractmethod
    def forecasts(self, fold: Fold) -> FoldForecasts: ...

    @abstractmethod
    def seen(self, fold: Fold) -> object:
        """Identifies all the data that the fold's scores depend on."""

    @abstractmethod
    def _quantiles(self, forecasts: FoldForecasts, method: str, sampled: bool) -> Array: ...

    @abstractmethod
    def violations(self, fold: Fold) -> list[str]:
        """What the fold breaks of the invariants, judged from the archive's rows and not from its own arrays."""

    @abstractmethod
    def features(self, fold: Fold) -> pl.DataFrame:
        """The frame that combiners are given for the fold's cases."""

    @abstractmethod
    def newest(self) -> list[FoldForecasts]:
        """The issues that can hold the latest forecast of a period that is not over."""

    def expect_fit(self) -> None:  # noqa: B027
        """Let idle cores begin on what `fit` will do. It stores nothing, so it may precede the audit."""

    def sample(self, forecasts: FoldForecasts) -> Mask | None:
        """The cases whose quantiles are scored for every method, where that is too dear for all."""
        return None

    def whole(self, forecasts: FoldForecasts, which: Mask) -> Mask:
        """These cases, and the others without which their quantiles cannot be made."""
        return np.ones(len(which), bool)

    def each(self, work: Callable[[Fold], Result], folds: Sequence[Fold]) -> list[Result]:
        """Work that only reads the folds, on several at once where they are all in memory anyway."""
        return [work(fold) for fold in folds]

    def quantiles(self, forecasts: FoldForecasts, method: str, *, sampled: bool = False) -> Array:
        """Ordered, within bounds, and from errors that were known at the fold's origin."""
        return bounded(np.sort(self._quantiles(forecasts, method, sampled)), self.bounds)

    def as_known(self, forecasts: FoldForecasts, as_of: datetime) -> ScoredFold:
        truth = self.archive.truth
        return with_truth(forecasts, truth.at(truth.locate(forecasts.layout), as_of))

    def issued_between(self, after: datetime, until: datetime) -> list[FoldForecasts]:
        """The forecasts that can be served with an issue time in (after, until]."""
        found = []
        for fold in self.plan:
            if fold.until > after and fold.origin < until:
                forecasts = self.forecasts(fold)
                inside = forecasts.cases["issue_time"].is_between(after, until, closed="right").to_numpy()
                if inside.any():
                    found.append(forecasts if inside.all() else rows_of(forecasts, inside))
        return found


def with_truth(forecasts: FoldForecasts, truth: Array) -> ScoredFold:
    return ScoredFold(forecasts.fold, forecasts.layout, forecasts.points, forecasts.quantiles, truth=truth)


def rows_of(forecasts: FoldForecasts, which: Mask) -> FoldForecasts:
    """Of a demand fold, whole series."""
    layout = forecasts.layout
    return replace(
        forecasts,
        layout=replace(layout, series=layout.series.filter(which[:: layout.steps.height]))
        if isinstance(layout, Crossed)
        else layout.filter(which),
        points={name: values[which] for name, values in forecasts.points.items()},
        quantiles={name: values[which] for name, values in forecasts.quantiles.items()},
    )


def split(forecasts: Mapping[str, Forecast]) -> tuple[dict[str, Array], dict[str, Array]]:
    """Points and own quantiles by method."""
    points = {name: forecast.point for name, forecast in forecasts.items()}
    return points, {name: each.quantiles for name, each in forecasts.items() if each.quantiles is not None}
