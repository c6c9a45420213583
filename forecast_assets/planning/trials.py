"""The backtest as planning reads it: for one list of series, what was known, forecast and sold at each origin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import polars as pl

from forecast_assets.backtest.grid import Grid
from forecast_assets.backtest.records import Fold, FoldForecasts
from forecast_assets.methods.base import Array
from forecast_assets.panel.crossed import Crossed
from forecast_assets.panel.panel import VariablePanel


@dataclass(frozen=True)
class Trial:
    """Arrays have a row per series. Demand is NaN where it is unknown, as when sales ran out of stock."""

    fold: Fold
    history: Array  # up to the origin, as known then
    point: Array  # NaN for a series that was not forecast
    truth: Array  # as known at the cutoff
    if_back: Array  # of a series that has fallen silent, its demand in a period if it sells again; else 0


def demand(panel: VariablePanel, series: pl.Series, first: int, end: int, as_of: datetime) -> Array:
    periods = pl.select(valid_time=panel.config.calendar.start(pl.int_range(first, end)))
    return panel.outcomes(Crossed(series.to_frame("series"), periods), as_of).reshape(len(series), end - first)


def as_grid(rows: pl.DataFrame, column: str, series: pl.Series, horizon: int) -> Array:
    """A column of served rows as (series, steps), NaN where there is no row."""
    rows = rows.select("series", "lead", column).join(series.to_frame("series").with_row_index(), on="series")
    grid = np.full((len(series), horizon), np.nan)
    grid[rows["index"].to_numpy(), rows["lead"].to_numpy() - 1] = rows[column].to_numpy()
    return grid


def trials(
    panel: VariablePanel, folds: Sequence[FoldForecasts], served: pl.DataFrame, series: pl.Series, cutoff: datetime
) -> list[Trial]:
    """Each series is forecast by the method that serves it now. The last trial holds the served forecasts."""
    keys = series.to_frame("series").with_columns(variable=pl.lit(panel.name))
    methods = keys.join(served.group_by("series").agg(pl.first("method")), "series", "left", maintain_order="left")
    names, (first, end) = methods["method"].fill_null("").to_numpy(), panel.truth.span(cutoff) or (0, 0)
    latest, found = demand(panel, series, first, end, cutoff), []
    for each in folds:
        fold, grid = each.fold, Grid(each, keys)
        if each is folds[-1]:  # it can have been planned again since it was served, with another horizon or more data
            start, horizon = served.select(pl.min("valid_time"), pl.max("lead")).row(0)
            fold = replace(fold, end=panel.config.calendar.index_at(start), horizon=horizon)
            point = as_grid(served, "forecast", series, horizon)
        else:
            point = grid.chosen(names)
            point = np.where(np.isnan(point), grid.point(panel.config.default_method), point)
        history = demand(panel, series, first, fold.end, fold.origin)
        truth = np.full(point.shape, np.nan)
        known = latest[:, fold.end - first : end - first][:, : point.shape[1]]
        truth[:, : known.shape[1]] = known
        chance, steps = grid.comeback(), grid.point(panel.config.default_method)
        if_back = np.where(chance[:, 0] < 1, np.nan_to_num(steps / chance).mean(axis=1), 0)
        found.append(Trial(fold, history, point, truth, if_back))
    return found
