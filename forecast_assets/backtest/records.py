"""The records that the engine hands to scoring, selection and serving."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import polars as pl
import polars.selectors as cs

from forecast_assets.methods.base import Array


@dataclass(frozen=True, order=True)
class Fold:
    """Methods learn from the truth known by `origin`.

    A demand fold's cases are issued at the origin itself, so `until` equals it. Other folds' cases are those issued in
    (origin, until].
    """

    origin: datetime
    until: datetime
    horizon: int = 0  # demand: periods forecast
    served: bool = False  # demand: the origin is this partition's cutoff, or an earlier committed one
    fitted: bool = True  # False during the warm-up, when only methods that need no training run
    layer: str = "backtest"  # a policy's name for the fold's part in its decision


@dataclass(frozen=True)
class Crossed:
    """Every series at every step. A frame of these cases takes far more memory, so it is made only when asked for."""

    series: pl.DataFrame
    steps: pl.DataFrame

    def frame(self, columns: Collection[str] | None = None) -> pl.DataFrame:
        count, horizon = np.arange(self.series.height, dtype=np.uint32), np.arange(self.steps.height, dtype=np.uint32)
        places = np.repeat(count, len(horizon)), np.tile(horizon, len(count))
        wanted = cs.all() if columns is None else cs.by_name(columns, require_all=False)
        parts = (part.select(wanted) for part in (self.series, self.steps))
        return pl.concat([part[rows] for part, rows in zip(parts, places, strict=True) if part.width], how="horizontal")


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

    @property
    def cases(self) -> pl.DataFrame:
        return self.layout.frame() if isinstance(self.layout, Crossed) else self.layout

    def columns(self, *names: str) -> pl.DataFrame:
        """Those of these columns of `cases` that it has."""
        if isinstance(self.layout, Crossed):
            return self.layout.frame(names)
        return self.layout.select(cs.by_name(names, require_all=False))

    @property
    def series(self) -> pl.DataFrame:
        """Demand: a row per series, with its profile."""
        return self.layout.series if isinstance(self.layout, Crossed) else self.layout.gather_every(self.fold.horizon)


@dataclass(frozen=True)
class ScoredFold(FoldForecasts):
    """A fold with its truth as known at some cutoff, NaN where it is not."""

    truth: Array = field(kw_only=True)


@dataclass(frozen=True, order=True)
class Window:
    """A demand fold in calendar indexes, as a policy plans it: history before `end`, then `horizon` periods."""

    end: int
    horizon: int
    served: bool = False
    layer: str = "backtest"
