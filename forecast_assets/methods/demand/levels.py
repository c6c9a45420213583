"""The sparse battery and the naive forecasts, for a whole panel at once.

Each equals statsforecast's model of the same name on a series' known values, and depends on that series alone.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.demand.rows import (
    Counts,
    blocks,
    known,
    last_columns,
    ratio,
    row_mean,
    without_gaps,
)
from forecast_assets.methods.demand.smoothing import best_alpha, smooth

_CROSTON_ALPHA = 0.1
_TSB_ALPHA = 0.2


@dataclass(frozen=True)
class Flat:
    """A model that forecasts one level for every step."""

    level: Callable[[Array], Array]  # of rows that have only leading NaN

    def forecast(self, history: History, horizon: int) -> Forecast:
        values = last_columns(history.values, 1) if not history.values.shape[1] else history.values
        level = np.concatenate([self.level(without_gaps(values[rows])) for rows in blocks(*values.shape)])
        return Forecast(np.repeat(level[:, None], horizon, axis=1))


class SeasonalNaive:
    """The latest known value at the same point of the main season."""

    def forecast(self, history: History, horizon: int) -> Forecast:
        season = history.seasons[0]
        latest = last_columns(history.values, season)
        for stop in range(history.values.shape[1] - season, 0, -season):
            if not np.isnan(latest).any():
                break
            latest = np.where(np.isnan(latest), last_columns(history.values[:, :stop], season), latest)
        return Forecast(latest[:, np.arange(horizon) % season])


def naive(values: Array) -> Array:
    return values[:, -1]


def historic_average(values: Array) -> Array:
    return row_mean(values)


def croston(values: Array) -> Array:
    size = smooth(np.where(values > 0, values, np.nan), _CROSTON_ALPHA)
    age = _age_at_demand(values)
    intervals = np.diff(np.maximum.accumulate(age, axis=1), axis=1, prepend=0)
    interval = smooth(np.where(age > 0, intervals, np.nan), _CROSTON_ALPHA)
    return np.where(np.isnan(size), naive(values), size / interval)


def croston_sba(values: Array) -> Array:
    return (1 - _CROSTON_ALPHA / 2) * croston(values)


def tsb(values: Array) -> Array:
    chance = smooth(np.abs(np.sign(values)), _TSB_ALPHA)
    return np.where(chance == 0, 0.0, chance * smooth(np.where(values > 0, values, np.nan), _TSB_ALPHA))


def adida(values: Array) -> Array:
    widths = _mean_interval(values)
    level = 0.0 * naive(values)
    for width in np.unique(widths[widths > 0]):
        level[widths == width] = _aggregated(values[widths == width], width)
    return level


def imapa(values: Array) -> Array:
    widths = _mean_interval(values)
    total = 0.0 * naive(values)
    for width in range(1, widths.max(initial=0) + 1):
        total[widths >= width] += _aggregated(values[widths >= width], width)
    return total / np.maximum(widths, 1)


def _age_at_demand(values: Array) -> Counts:
    """Each non-zero period's number within its series, from 1; elsewhere 0."""
    age = np.arange(1, values.shape[1] + 1) - (values.shape[1] - known(values))[:, None]
    return np.where(np.abs(values) > 0, age, 0)


def _mean_interval(values: Array) -> Counts:
    """The rounded mean interval between demands; 0 with no demand."""
    age = _age_at_demand(values)
    return np.nan_to_num(ratio(age.max(axis=1), np.count_nonzero(age, axis=1))).round().astype(np.int64)


def _aggregated(values: Array, width: int) -> Array:
    """The level per period, from smoothing the sums of `width` periods."""
    start = values.shape[1] % width
    sums = values[:, start::width].copy()
    for offset in range(1, width):
        sums += values[:, start + offset :: width]
    return smooth(sums, best_alpha(sums)) / width
