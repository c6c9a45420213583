"""Seasonal patterns by classical decomposition, shrunk so that noise is not mistaken for a season."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import Counts, last_columns, ratio

_DECAY = 0.8  # the weight of a cycle against the one after it


def deviations(values: Array, season: int) -> Array:
    """Values less their centred mean over one season, as (rows, cycles, season). The last cycle ends with the rows."""
    values = last_columns(values, max(1, -(-values.shape[1] // season)) * season)
    present = ~np.isnan(values)
    sums, counts = (np.pad(part.cumsum(axis=1), ((0, 0), (1, 0))) for part in (np.where(present, values, 0), present))
    means = ratio(sums[:, season:] - sums[:, :-season], counts[:, season:] - counts[:, :-season])
    # Near either end of a series the mean is that of its nearest whole season.
    last = values.shape[1] - season
    first = np.minimum(present.argmax(axis=1), last)[:, None]
    columns = np.arange(values.shape[1])
    starts = (np.clip(columns - half, first, last) for half in (season // 2, (season - 1) // 2))
    trend = sum(np.take_along_axis(means, start, axis=1) for start in starts) / 2
    return (values - trend).reshape(len(values), -1, season)


def pattern(cycles: Array) -> tuple[Array, Array]:
    """The mean cycle of `deviations`, as measured and shrunk. Position 0 is that of the first period to forecast.

    Each harmonic keeps the share of its power that exceeds the noise's. Under 1.5 cycles nothing is kept.
    """
    season = cycles.shape[2]
    present = ~np.isnan(cycles)
    filled = np.where(present, cycles, 0.0)
    weights = present * _DECAY ** np.arange(cycles.shape[1])[::-1, None]
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    mean = (weights * filled).sum(axis=1)
    share = (weights**2).sum(axis=1).mean(axis=1)  # of one value's variance that is left in the mean
    scatter = (weights * (filled - mean[:, None]) ** 2).sum(axis=1).mean(axis=1)
    harmonics = np.fft.rfft(mean, axis=1)
    power = np.abs(harmonics) ** 2
    noise = season * ratio(scatter * share, 1 - share)
    kept = np.nan_to_num(1 - ratio(noise[:, None], (power + power.mean(axis=1, keepdims=True)) / 2)).clip(0, 1)
    kept[:, 0] = 0
    kept[present.sum(axis=(1, 2)) < 1.5 * season] = 0
    return mean, np.fft.irfft(harmonics * kept, season, axis=1)


@dataclass(frozen=True)
class Seasons:
    """Each window's seasonal pattern: factors where all its values are positive, and otherwise amounts."""

    relative: NDArray[np.bool_]
    measured: Array
    shrunk: Array

    @classmethod
    def of(cls, window: Array, season: int) -> "Seasons":
        relative = np.asarray(~(window <= 0).any(axis=1, keepdims=True))
        patterns = pattern(deviations(np.log(window, where=relative, out=window.copy()), season))
        factors = (np.exp(np.where(relative, effect, 0)) for effect in patterns)
        measured, shrunk = (
            np.where(relative, factor / factor.mean(axis=1, keepdims=True) - 1, effect)
            for factor, effect in zip(factors, patterns, strict=True)
        )
        return cls(relative, measured, shrunk)

    def removed_from(self, window: Array) -> Array:
        effect = self.shrunk[:, np.arange(-window.shape[1], 0) % self.shrunk.shape[1]]
        return np.divide(window, 1 + effect, where=self.relative, out=window - effect)

    def effect(self, level: Array, steps: Counts, shrunk: bool) -> Array:
        effects = self.shrunk if shrunk else self.measured
        return np.take_along_axis(effects, steps % effects.shape[1], axis=1) * np.where(self.relative, level, 1)

    def spread(self, level: Array) -> Array:
        return np.asarray(self.shrunk.std(axis=1, keepdims=True) * np.where(self.relative, level, 1))
