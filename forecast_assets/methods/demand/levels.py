"""The sparse battery and the naive forecasts, for a whole panel at once.

Each equals statsforecast's model of the same name on a series' known values, and depends on that series alone.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.demand.rows import (
    Counts,
    by_period,
    counted,
    known,
    last_columns,
    ratio,
    row_mean,
    without_gaps,
)
from forecast_assets.methods.demand.smoothing import aggregated_levels, intervals, smooth

_CROSTON_ALPHA = 0.1
_TSB_ALPHA = 0.2


@dataclass(frozen=True)
class Flat:
    """A model that forecasts one level for every step."""

    level: Callable[[Array], Array]  # of rows that have only leading NaN, with each period contiguous

    def forecast(self, history: History, horizon: int) -> Forecast:
        values = last_columns(history.values, 1) if not history.values.shape[1] else history.values
        level = np.concatenate([self.level(without_gaps(block)) for block in by_period(values)])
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


def _of_the_last_block(compute: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Two methods that differ only in their last step are given the same block in turn, and share the work."""
    last = threading.local()

    @wraps(compute)  # so that it is pickled by name
    def remembered(values: Array) -> Array:
        if not np.array_equal(getattr(last, "bits", ()), bits := values.view(np.uint64)):
            last.result, last.bits = compute(values), bits.copy(order="K")
        return np.asarray(last.result)

    return remembered


@_of_the_last_block
def croston(values: Array) -> Array:
    periods = values.T
    size = smooth(periods, periods > 0, _CROSTON_ALPHA)
    interval = smooth(intervals(periods), (periods > 0) | (periods < 0), _CROSTON_ALPHA)
    return np.where(np.isnan(size), naive(values), size / interval)


def croston_sba(values: Array) -> Array:
    return (1 - _CROSTON_ALPHA / 2) * croston(values)


def tsb(values: Array) -> Array:
    periods = values.T
    chance = smooth((periods != 0).astype(np.float64), ~np.isnan(periods), _TSB_ALPHA)
    return np.where(chance == 0, 0.0, chance * smooth(periods, periods > 0, _TSB_ALPHA))


def adida(values: Array) -> Array:
    return np.asarray(_aggregated(values)[0])


def imapa(values: Array) -> Array:
    return np.asarray(_aggregated(values)[1])


@_of_the_last_block
def _aggregated(values: Array) -> Array:
    """The level from smoothing sums as wide as the mean interval, and the mean of the levels of all widths up to it."""
    last, total = aggregated_levels(values.T, widest := _mean_interval(values))
    return np.where(np.isnan(naive(values)), np.nan, [last, total / np.maximum(widest, 1)])


def _mean_interval(values: Array) -> Counts:
    """The rounded mean interval between demands; 0 with no demand."""
    demands = np.abs(values) > 0
    age = known(values) - demands[:, ::-1].argmax(axis=1)  # at the last demand
    return np.nan_to_num(ratio(age, counted(demands))).round().astype(np.int64)
