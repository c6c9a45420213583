"""Forecasts the seasonal pattern and the rest apart, so that the regressor spends no lags on learning the season."""

from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Array
from forecast_assets.methods.chain.each_series import SeriesFunction
from forecast_assets.methods.demand.seasonal import deviations, pattern


@dataclass(frozen=True)
class Decomposed:
    """Classical decomposition. A multiplicative one works on logarithms, and is additive where a value is 0 or less."""

    rest: SeriesFunction
    multiplicative: bool

    def __call__(self, y: Array, horizon: int, season: int) -> Array:
        if self.multiplicative and y.min() > 0:
            return np.exp(self._additive(np.log(y), horizon, season))
        return self._additive(y, horizon, season)

    def _additive(self, y: Array, horizon: int, season: int) -> Array:
        effect = pattern(deviations(y[None], season))[1][0]
        adjusted = y - effect[np.arange(-len(y), 0) % season]
        return self.rest(adjusted, horizon, 1) + effect[np.arange(horizon) % season]
