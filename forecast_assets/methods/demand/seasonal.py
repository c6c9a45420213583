"""Seasonal patterns by classical decomposition, shrunk so that noise is not mistaken for a season."""

import numpy as np

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import last_columns, ratio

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
