"""Any scikit-learn regressor as a forecaster of one series.

Each window of lags is centred on its own mean and divided by the series' typical change. So a regressor's settings mean
the same on every series, and one that cannot extrapolate, such as a tree, still follows a trend.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forecast_assets.methods.base import Array

_RECENT_LAGS = 12
_MAX_WINDOWS = 1000  # kernel methods cost the square of this
_MIN_WINDOWS = 4


@dataclass(frozen=True)
class Autoregression:
    """Forecasts one step at a time. `lags` are the most recent values to read; by default a season's worth."""

    regressor: Any
    lags: int | None = None

    def __call__(self, y: Array, horizon: int, season: int, given: Array | None = None) -> Array:
        """`given` holds further features of each period, through the horizon."""
        from sklearn import config_context

        lags = self._lags(len(y), season)
        times = np.arange(lags[-1], len(y))[-_MAX_WINDOWS:]
        if len(times) < _MIN_WINDOWS:
            return np.full(horizon, np.nan)
        scale = np.abs(np.diff(y)).mean() or 1.0
        path = np.append(y / scale, np.zeros(horizon))
        windows = path[times[:, None] - lags]
        levels = windows.mean(axis=1)
        given = np.empty((len(path), 0)) if given is None else given
        # A window's mean holds what the covariates added to it, so their mean over the window goes with them.
        given = np.hstack([given, np.mean([np.roll(given, lag, axis=0) for lag in lags], axis=0)])
        with config_context(assume_finite=True):
            features = np.hstack([windows - levels[:, None], given[times]])
            fitted = _seeded_clone(self.regressor).fit(features, path[times] - levels)
            for time in range(len(y), len(path)):
                window = path[time - lags]
                path[time] = window.mean() + fitted.predict(np.append(window - window.mean(), given[time])[None]).item()
        return path[len(y) :] * scale

    def _lags(self, length: int, season: int) -> np.ndarray:
        """Ascending, and never more than half the history, so that as many windows remain."""
        if self.lags is not None:
            wanted = np.arange(1, self.lags + 1)
        else:
            wanted = np.union1d(np.arange(1, min(max(season, 3), _RECENT_LAGS) + 1), [season, season + 1])
        return wanted[wanted <= max(length // 2, 1)]


def _seeded_clone(regressor: Any) -> Any:
    """An unset seed would make two runs differ, which the leakage check reads as a leak."""
    from sklearn.base import clone

    copy = clone(regressor)
    unset = [key for key, value in copy.get_params().items() if key.endswith("random_state") and value is None]
    return copy.set_params(**dict.fromkeys(unset, 0)) if unset else copy
