"""Residual hybrids: a base, plus a linear forecast of the base's own errors.

The corrector learns only from out-of-sample errors: the base is fitted on the earlier half of the history and
forecasts the later half. In-sample errors would be too small, and already stripped of what the corrector looks for.

Time is the last axis and any axes before it are independent series, so the calibration runs this same code on hundreds
of series at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from forecast_assets.methods.base import Array

Origins = NDArray[np.intp]
# (y, periods to fit on, origins, horizon, season) to forecasts shaped (..., origins, horizon)
Base = Callable[[Array, int, Origins, int, int], Array]

_ROWS_PER_LAG = 4


def naive(y: Array, fitted_on: int, origins: Origins, horizon: int, season: int) -> Array:
    return seasonal_naive(y, fitted_on, origins, horizon, 1)


def seasonal_naive(y: Array, fitted_on: int, origins: Origins, horizon: int, season: int) -> Array:
    periods = origins[:, None] - season + np.arange(horizon) % season
    return np.where(periods >= 0, y[..., np.maximum(periods, 0)], np.nan)


def linear(y: Array, fitted_on: int, origins: Origins, horizon: int, season: int) -> Array:
    """A least-squares autoregression that forecasts one step at a time."""
    lags = _lags(fitted_on, season)
    if lags == 0:
        return np.full((*y.shape[:-1], len(origins), horizon), np.nan)
    windows = sliding_window_view(y[..., :fitted_on], lags + 1, axis=-1)
    predict = _least_squares(windows[..., :-1], windows[..., -1:])
    path = y[..., origins[:, None] + np.arange(-lags, 0)]
    for _ in range(horizon):
        path = np.concatenate([path, predict(path[..., -lags:])], axis=-1)
    return path[..., lags:]


def _lags(rows: int, season: int) -> int:
    """A season of them, kept between 3 and 12, or as many as the rows can bear."""
    return min(max(season, 3), 12, max(rows, 0) // _ROWS_PER_LAG)


def _least_squares(features: Array, targets: Array) -> Callable[[Array], Array]:
    """A fit with an intercept of (..., rows, targets) on (..., rows, features)."""
    feature_means, target_means = (part.mean(axis=-2, keepdims=True) for part in (features, targets))
    centred = (features - feature_means).swapaxes(-1, -2)
    inverse = np.linalg.pinv(centred @ centred.swapaxes(-1, -2), rcond=1e-10, hermitian=True)
    weights = inverse @ centred @ (targets - target_means)
    return lambda new: (new - feature_means) @ weights + target_means


BASES: dict[str, Base] = {"Naive": naive, "SeasonalNaive": seasonal_naive, "LinearAR": linear}


def extend(base: Base, y: Array, horizon: int, season: int) -> Array:
    """A base's forecast from the end of `y`, fitted on all of it."""
    return base(y, y.shape[-1], np.array([y.shape[-1]]), horizon, season)[..., 0, :]


@dataclass(frozen=True)
class Hybrid:
    """A base plus a corrector that reads its latest one-step errors.

    Trained on `one_step` errors, the corrector is applied to its own output for the later steps. Trained on `block`
    errors, it learns each step's error of the base's whole-horizon forecasts directly.
    """

    base: str
    errors: Literal["one_step", "block"]

    def __call__(self, y: Array, horizon: int, season: int) -> Array:
        base, length = BASES[self.base], y.shape[-1]
        half = max(length // 2, season if base is seasonal_naive else 1)
        origins = np.arange(half, length)
        steps = horizon if self.errors == "block" else 1
        lags = _lags(len(origins) - steps + 1, season)
        if lags == 0:
            return np.full((*y.shape[:-1], horizon), np.nan)
        forecasts = base(y, half, origins, steps, season)
        one_step = y[..., half:] - forecasts[..., 0]
        if self.errors == "one_step":
            return extend(base, y, horizon, season) + extend(linear, one_step, horizon, season)
        recent = sliding_window_view(one_step, lags, axis=-1)  # row i is what was known at origin i + lags
        blocks = sliding_window_view(y[..., half + lags :], horizon, axis=-1)
        rows = blocks.shape[-2]
        predict = _least_squares(recent[..., :rows, :], blocks - forecasts[..., lags : lags + rows, :])
        return extend(base, y, horizon, season) + predict(recent[..., -1:, :])[..., 0, :]
