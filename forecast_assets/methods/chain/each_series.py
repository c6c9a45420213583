"""A model from a function of one series. A row sees no other row, and one that fails abstains alone.

Unlike `PerSeries`, this hands over the series and its season as they are, however long: a user's function must see the
user's numbers, and a hybrid the same history as its base.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.demand.per_series import near_history

SeriesFunction = Callable[..., Array]  # (y, horizon, season) to one point per step
_MOST_LABELS = 24


@dataclass(frozen=True)
class EachSeries:
    function: SeriesFunction
    built_in: bool = True  # whether it is trusted only near the range of its history
    covariates: bool = False  # whether it takes a table of them, with a row per period, as a fourth argument

    def forecast(self, history: History, horizon: int) -> Forecast:
        points = np.full((len(history.values), horizon), np.nan)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for row in range(len(points)):
                try:
                    points[row] = self._points(history, row, horizon)
                except Exception:
                    logging.getLogger(__name__).debug("%r abstains", self.function, exc_info=True)
        points[~(near_history(history.values, points) if self.built_in else np.isfinite(points).all(axis=1))] = np.nan
        return Forecast(points)

    def _points(self, history: History, row: int, horizon: int) -> Array:
        """Gaps are bridged by straight lines, and unknown periods at the end are forecast first."""
        values = history.values[row]
        known = np.flatnonzero(np.isfinite(values))
        y = np.interp(np.arange(known[0], known[-1] + 1), known, values[known])
        steps = horizon + len(values) - 1 - int(known[-1])
        given = [_covariates(history, row, horizon)[known[0] :]] if self.covariates else []
        return np.asarray(self.function(y, steps, history.seasons[0], *given), dtype=float).reshape(steps)[-horizon:]


def _covariates(history: History, row: int, horizon: int) -> Array:
    """Standardised, with a column for each label of a text. A past covariate comes a horizon late, so it is known."""
    periods = history.values.shape[1]
    given = {name: values[row, : periods + horizon] for name, values in history.known.items()}
    given |= {name: np.append(np.full(horizon, np.nan), values[row]) for name, values in history.past.items()}
    columns = [np.empty((periods + horizon, 0))]
    for name, values in given.items():
        seen = values[:periods][np.isfinite(values[:periods] + history.values[row])]
        if name in history.categories:
            labels, counts = np.unique(seen, return_counts=True)
            columns.append(values[:, None] == labels[np.argsort(-counts, kind="stable")[1:_MOST_LABELS]])
        elif len(seen) and np.ptp(seen) > 0:
            columns.append(np.nan_to_num((values - seen.mean()) / seen.std())[:, None])
    return np.hstack(columns)
