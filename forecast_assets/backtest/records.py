"""The records that a backtest hands to scoring, the policies and serving."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import polars.selectors as cs

from forecast_assets.core.shards import WHOLE, Shard
from forecast_assets.methods.base import COMEBACK, Array, Forecast, Lessons, Mask
from forecast_assets.panel.crossed import Crossed


class Part(NamedTuple):
    """What has a backtest of its own."""

    variable: str
    shard: Shard = WHOLE


@dataclass(frozen=True, order=True)
class Window:
    """A demand fold in calendar indexes: history before `end`, then `horizon` periods."""

    end: int
    horizon: int
    served: bool = False
    layer: str = "backtest"


@dataclass(frozen=True, order=True)
class Fold:
    """Methods learn from the truth known by `origin`.

    A demand fold's cases are issued at the origin itself. `until` is later only where a source's plan for that cycle
    came after it. Other folds' cases are those issued in (origin, until].
    """

    origin: datetime
    until: datetime
    horizon: int = 0  # demand: periods forecast
    served: bool = False  # demand: whether its models get the full search of a served forecast
    fitted: bool = True  # False during the warm-up, when only methods that need no training run
    layer: str = "backtest"  # the fold's part in a policy's decision
    end: int = 0  # demand: the calendar index of the first period forecast
    issued: bool = True  # False for an origin that is only backtested, and was never a cutoff
    forecasts: str = ""  # the names of its stored tables
    scores: str = field(default="", compare=False)

    @classmethod
    def of(cls, window: Window, origin: datetime, *, issued: bool) -> Self:
        return cls(origin, origin, window.horizon, window.served, layer=window.layer, end=window.end, issued=issued)

    @property
    def window(self) -> Window:
        return Window(self.end, self.horizon, self.served, self.layer)


@dataclass(frozen=True)
class FoldForecasts:
    """Every method's forecasts for one fold. Arrays follow the rows of `cases`, and NaN means abstaining.

    `cases` has series, variable, issue_time, valid_time, lead and lead_bucket. A demand fold adds demand_class, length
    (periods since the series began), scale (for MASE) and squared_scale (for RMSSE), and holds `fold.horizon`
    consecutive rows per series, in order of lead, so an array reshapes to (series, steps).
    """

    fold: Fold
    layout: pl.DataFrame | Crossed
    points: Mapping[str, Array]
    quantiles: Mapping[str, Array] = field(default_factory=dict)  # (cases, levels), for methods that give their own
    bands: Mapping[str, Array] = field(default_factory=dict)  # (cases, levels), as served: the default method's
    weights: Mapping[str, Array] = field(default_factory=dict)  # each member's part in the default method's forecast
    effects: Mapping[str, Array] = field(default_factory=dict)  # as `effects_in` names them
    shapes: pl.DataFrame | None = field(default=None, kw_only=True)  # if it is issued; `Folds.shapes` reads them back
    lessons: Lessons | None = field(default=None, kw_only=True)  # if it teaches; `Folds.lessons` reads them back

    @property
    def cases(self) -> pl.DataFrame:
        return self.layout.frame() if isinstance(self.layout, Crossed) else self.layout

    def columns(self, *names: str) -> pl.DataFrame:
        """Those of these columns of `cases` that it has."""
        if isinstance(self.layout, Crossed):
            return self.layout.frame(names)
        return self.layout.select(cs.by_name(names, require_all=False))

    @cached_property
    def groups(self) -> pl.DataFrame:
        return self.cases.select("series", "lead_bucket").cast(pl.Categorical)

    @property
    def series(self) -> pl.DataFrame:
        """Demand: a row per series, with its profile."""
        return self.layout.series if isinstance(self.layout, Crossed) else self.layout.gather_every(self.fold.horizon)

    def comeback(self) -> Array:
        """Demand, (series, steps): the chance that a series sells at all, which is below 1 only while it is silent."""
        first, last = (self.series[name].fill_nan(1).to_numpy()[:, None] for name in COMEBACK)
        along = np.log1p(np.arange(self.fold.horizon)) / np.log(max(self.fold.horizon, 2))
        return np.asarray(first + (last - first) * along)

    def effects_of(self, method: str) -> dict[str, Array]:
        """What each known covariate adds to a method's points."""
        mark = f"{method}\t"
        return {key.removeprefix(mark): each for key, each in self.effects.items() if key.startswith(mark)}

    def whole(self, which: Mask) -> Mask:
        """These cases, and the others without which their quantiles cannot be made."""
        if not isinstance(self.layout, Crossed):
            return np.ones(len(which), bool)
        return np.repeat(which.reshape(-1, self.fold.horizon).any(axis=1), self.fold.horizon)

    def rows(self, which: Mask) -> "FoldForecasts":
        """Of a demand fold, whole series."""
        layout = self.layout
        if isinstance(layout, Crossed):
            layout = replace(layout, series=layout.series.filter(which[:: self.fold.horizon]))
        else:
            layout = layout.filter(which)
        parts = (self.points, self.quantiles, self.bands, self.weights, self.effects)
        return FoldForecasts(self.fold, layout, *({name: each[which] for name, each in part.items()} for part in parts))

    def with_truth(self, truth: Array) -> "ScoredFold":
        return ScoredFold(
            self.fold, self.layout, self.points, self.quantiles, self.bands, self.weights, self.effects, truth=truth
        )


@dataclass(frozen=True)
class ScoredFold(FoldForecasts):
    """A fold with its truth as known at some cutoff, NaN where it is not."""

    truth: Array = field(kw_only=True)


def split(forecasts: Mapping[str, Forecast]) -> tuple[dict[str, Array], dict[str, Array]]:
    """Points and own quantiles by method."""
    points = {name: forecast.point for name, forecast in forecasts.items()}
    return points, {name: each.quantiles for name, each in forecasts.items() if each.quantiles is not None}


def effects_in(forecasts: Mapping[str, Forecast]) -> dict[str, Array]:
    """By method and covariate. A blend has its members' effects, by their weights."""
    effects: dict[str, Array] = {}
    for method, forecast in forecasts.items():
        for member, weight in (forecast.weights or {method: np.ones(1)}).items():
            for name, effect in forecasts[member].effects.items():
                effects[f"{method}\t{name}"] = effects.get(f"{method}\t{name}", 0.0) + weight * effect
    return effects
