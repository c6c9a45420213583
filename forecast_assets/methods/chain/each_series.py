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
from forecast_assets.methods.demand.per_series import plausible

SeriesFunction = Callable[[Array, int, int], Array]  # (y, horizon, season) to one point per step


@dataclass(frozen=True)
class EachSeries:
    function: SeriesFunction

    def forecast(self, history: History, horizon: int) -> Forecast:
        points = np.full((len(history.values), horizon), np.nan)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for row, values in enumerate(history.values):
                try:
                    points[row] = self._points(values, horizon, history.seasons[0])
                except Exception:
                    logging.getLogger(__name__).debug("%r abstains", self.function, exc_info=True)
        points[~plausible(history.values, points)] = np.nan
        return Forecast(points)

    def _points(self, values: Array, horizon: int, season: int) -> Array:
        """Gaps are bridged by straight lines, and unknown periods at the end are forecast first."""
        known = np.flatnonzero(np.isfinite(values))
        y = np.interp(np.arange(known[0], known[-1] + 1), known, values[known])
        steps = horizon + len(values) - 1 - int(known[-1])
        return np.asarray(self.function(y, steps, season), dtype=float).reshape(steps)[-horizon:]
