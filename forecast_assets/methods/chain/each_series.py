"""A model from a function of one series. A row sees no other row, and one that fails abstains alone."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History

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
                    known = np.flatnonzero(np.isfinite(values))
                    y = np.interp(np.arange(known[0], len(values)), known, values[known])
                    points[row] = np.asarray(self.function(y, horizon, history.seasons[0]), float).reshape(horizon)
                except Exception:
                    logging.getLogger(__name__).debug("%r abstains", self.function, exc_info=True)
        return Forecast(points)
