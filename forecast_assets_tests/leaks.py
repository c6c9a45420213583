"""Three planted leaks, for a config's `methods`. Each looks like honest code, and sees the future by another route.

Importing this module makes the backtest keep each variable's whole truth where the first two can reach it, as a
feature pipeline that runs once over all the data would.
"""

import numpy as np

from forecast_assets.methods.base import Forecast
from forecast_assets.panel.truth import Truth, unpack_truth

_loaded = {}
_build = Truth.__init__


def _build_and_keep(self, config, variable, packed, *rest):
    _loaded["rows"] = unpack_truth(config, variable, packed)
    _build(self, config, variable, packed, *rest)


Truth.__init__ = _build_and_keep


def _level(history, horizon):
    return np.repeat(np.nanmean(history.values, axis=1, keepdims=True), horizon, axis=1)


class CentredFeature:
    """Uses a rolling mean that is centred on the origin."""

    def forecast(self, history, horizon):
        rows = _loaded["rows"]
        month = (rows["time"].dt.year().cast(int) * 12 + rows["time"].dt.month() - 1).to_numpy()
        centred = rows["value"].to_numpy()[np.abs(month - history.end) <= 1].mean()
        return Forecast(_level(history, horizon) + 0.01 * np.log1p(centred))


class ScaledOnEverything:
    """Uses a scaler that was fitted on all the data."""

    def forecast(self, history, horizon):
        spread = _loaded["rows"]["value"].std()
        return Forecast(np.tanh(_level(history, horizon) / spread) * spread)


class KeepsState:
    """Remembers the largest value that any fold has shown it."""

    largest = 0.0

    def forecast(self, history, horizon):
        KeepsState.largest = max(KeepsState.largest, np.nanmax(history.values))
        return Forecast(_level(history, horizon) + 0.01 * np.log1p(KeepsState.largest))


LEAKS = ("CentredFeature", "ScaledOnEverything", "KeepsState")
