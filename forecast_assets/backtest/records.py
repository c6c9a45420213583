"""The records that the engine hands to scoring, selection and serving."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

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
class FoldForecasts:
    """Every method's forecasts for one fold. Arrays follow the rows of `cases`, and NaN means abstaining.

    `cases` has series, variable, issue_time, valid_time, lead and lead_bucket. A demand fold adds demand_class, length
    (periods since the series began), scale (for MASE) and squared_scale (for RMSSE), and holds `fold.horizon`
    consecutive rows per series, in order of lead, so an array reshapes to (series, steps).
    """

    fold: Fold
    cases: pl.DataFrame
    points: Mapping[str, Array]
    quantiles: Mapping[str, Array] = field(default_factory=dict)  # (cases, levels), for methods that give their own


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
