"""Any statsforecast model as a `Model`, fitted on plain arrays, one series at a time.

A series' forecast depends on that series alone. If its fit raises, or gives a non-finite or implausible value, the
model abstains on it and goes on to the next.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History, Mask
from forecast_assets.methods.demand.seasonal import deviations, pattern

_LONGEST_SEASON = 24  # with a longer one, seasons are removed before the fit: a state per position is slow and overfits
_FITTED_PERIODS = 1000
_CYCLES = 8
_FAR = 10  # times the history's range


def near_history(values: Array, point: Array) -> Mask:
    """Whether each row of forecasts is finite and not far outside its row of history."""
    low, high = (extreme.reduce(values, axis=1, initial=np.nan, keepdims=True) for extreme in (np.fmin, np.fmax))
    margin = _FAR * np.maximum(high - low, 0.1 * np.abs(high)) + 1e-9
    return np.asarray(((point >= low - margin) & (point <= high + margin)).all(axis=1))


@dataclass(frozen=True)
class PerSeries:
    make_model: Callable[[int], Any]  # from a season length to a fresh statsforecast model
    bands: bool = False  # whether to ask the model for its own quantiles

    def forecast(self, history: History, horizon: int) -> Forecast:
        levels = history.levels if self.bands else ()
        paths = np.full((len(history.values), horizon, 1 + len(levels)), np.nan)
        self.make_model(1)  # a model that cannot even be built is an error, not an abstention
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            for row, values in enumerate(history.values):
                try:
                    kept, seasons = _open_week(history, row, horizon)
                    past, ahead = kept[:-horizon], kept[-horizon:]
                    own = replace(history, seasons=seasons)
                    found = self._paths(values[past], own, max(int(ahead.sum()), 1), levels)
                    paths[row] = found[(ahead.cumsum() - 1).clip(0)]
                except Exception:  # statsforecast raises bare Exception, too
                    continue
        paths[~near_history(history.values, paths[:, :, 0])] = np.nan
        return Forecast(paths[:, :, 0].copy(), paths[:, :, 1:] if levels else None)

    def model_for(self, series: Array, season: int, end: int, served: bool) -> Any:
        """The model to fit on a series whose last period is `end` − 1."""
        return self.make_model(season)

    def _paths(self, values: Array, history: History, horizon: int, levels: tuple[float, ...]) -> Array:
        """The point and then each level, per step."""
        present = np.flatnonzero(~np.isnan(values))
        unknown = len(values) - 1 - present[-1]  # periods at the end, which have to be forecast first
        steps = int(unknown) + horizon
        series = _filled(values[present[0] : present[-1] + 1], history.seasons[0])
        season, ahead = history.seasons[0] if history.seasons[0] <= _LONGEST_SEASON else 1, np.zeros(steps)
        if any(_LONGEST_SEASON < long <= len(series) / 2 for long in history.seasons):
            season, (series, ahead) = 1, _without_seasons(series, history.seasons, steps)
        model = self.model_for(series, season, history.end - unknown, history.served)
        widths = sorted({_width(level) for level in levels} - {0})
        result = model.forecast(y=series[-_FITTED_PERIODS:], h=steps, **({"level": widths} if widths else {}))
        names = ["mean", *(_column(level) for level in levels)]
        return np.column_stack([np.asarray(result[name]) + ahead for name in names])[unknown:]


def _open_week(history: History, row: int, horizon: int) -> tuple[Mask, tuple[int, ...]]:
    """The periods without those that are closed every week, and the seasons that are left. A week can have five days.

    Bridged like gaps, closed periods would make noise look lasting.
    """
    width, seasons = history.values.shape[1], history.seasons
    everything, week = np.ones(width + horizon, bool), seasons[0] if history.frequency == "day" else seasons[-1]
    if history.open is None or len(seasons) == 1 or width < week:
        return everything, seasons
    phase = np.arange(width + horizon) % week
    is_open = np.bincount(phase[:width], ~np.isnan(history.values[row]) & history.open[row, :width]) > 0
    is_open |= np.bincount(phase[width:], history.open[row, width : width + horizon], week) > 0
    days = np.unique(np.roll(is_open, history.end - width).reshape(-1, seasons[0]).sum(axis=1))
    longer = [season * int(is_open.sum()) // week for season in seasons if season >= week]
    return is_open[phase], (*(days[days > 0].tolist() if week > seasons[0] and (days > 0).sum() == 1 else ()), *longer)


def _width(level: float) -> float:
    return round(abs(200 * level - 100), 4)


def _column(level: float) -> str:
    return "mean" if level == 0.5 else f"{'lo' if level < 0.5 else 'hi'}-{_width(level)}"


def _filled(series: Array, season: int) -> Array:
    """Gaps bridged by a straight line, plus the seasonal pattern."""
    present = ~np.isnan(series)
    if present.all():
        return series.copy()
    periods = np.arange(len(series))
    effect = pattern(deviations(series[None], season))[1][0, (periods - len(series)) % season]
    return np.where(present, series, np.interp(periods, periods[present], (series - effect)[present]) + effect)


def _without_seasons(series: Array, seasons: tuple[int, ...], steps: int) -> tuple[Array, Array]:
    """The adjusted series, and what was taken out, continued over the steps to forecast."""
    ahead = np.zeros(steps)
    for season in seasons:
        effect = pattern(deviations(series[None, -_CYCLES * seasons[-1] :], season))[1][0]
        series = series - effect[np.arange(-len(series), 0) % season]
        ahead += effect[np.arange(steps) % season]
    return series, ahead
