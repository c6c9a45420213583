"""Quantiles of sparse demand: a negative binomial around the forecast, widened as far as earlier errors call for."""

from functools import cache

import numpy as np
import polars as pl

from forecast_assets.backtest.bands.spread import Errors
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts, zero_filled
from forecast_assets.stats.counts import negative_binomial_quantiles

_FEWEST_ERRORS = 100
_MOST_COUNTS = 4000
_DISPERSION_FACTORS = (1.0, 0.7, 1.5, 2.5)
_ADDED_COUNTS = (0.0, 0.1, 0.2)
_GRID = 0.04  # the relative spacing of the means and dispersions for which count quantiles are computed
_LEAST_MEAN = -173  # on that grid: a thousandth
_USUAL_MEANS, _USUAL_DISPERSIONS = 512, 256


def counts(series: pl.DataFrame, point: Array, errors: Errors, levels: Array) -> Array:
    rows, steps = np.nonzero(~np.isnan(errors.point - errors.truth))
    added, factor = 0.0, 1.0
    if len(rows) >= _FEWEST_ERRORS:
        cases = tuple(index[:: 1 + len(rows) // _MOST_COUNTS] for index in (rows, steps))
        added, factor = _tuned(errors.series[cases[0]], errors.point[cases][:, None], errors.truth[cases][:, None])
    backtested = errors.steps[steps.max()] + 1 if len(steps) else point.shape[1]
    widening = np.sqrt(np.maximum(np.arange(1, point.shape[1] + 1) / backtested, 1))
    left, unit = pl.Series(_unforeseen(series, errors)), pl.col("count_unit")
    series = series.with_columns(pl.col("dispersion") * left, pl.when(unit == 1).then(unit).otherwise(unit * left))
    return _negative_binomial(series, point, added, factor * widening, levels)


def _unforeseen(series: pl.DataFrame, errors: Errors) -> Array:
    """What is left of each series' dispersion. Sales that were foreseen, such as standing orders, are no noise."""
    missed, varied = (
        np.nansum((errors.truth - each) ** 2, axis=1)
        for each in (errors.point, errors.series["level"].to_numpy()[:, None] + 0 * errors.point)
    )
    sums = errors.series.select("series", missed=missed, varied=varied).group_by("series").sum()
    one_sale = pl.col("dispersion") ** 2
    left = (2 * (pl.col("missed") + one_sale) / (pl.col("varied") + one_sale)).clip(0, 1) ** 2
    joined = series.join(sums, on="series", how="left", maintain_order="left")
    return joined.select(left.fill_nan(1).fill_null(1)).to_series().to_numpy()


def _tuned(series: pl.DataFrame, point: Array, truth: Array) -> tuple[float, float]:
    """What to add to the mean, and to multiply the dispersion by, for the 80% band's least pinball loss.

    The addition stands for the chance that demand returns to a series whose forecast has decayed to nothing.
    """
    levels, noise = np.array([0.1, 0.9]), series["noise"].to_numpy()[:, None]
    weight = 1 / np.where(np.isnan(noise), np.sqrt(np.abs(point) + 1), noise)

    @cache
    def loss(added: float, factor: float) -> float:
        miss = truth[:, :, None] - _negative_binomial(series, point, added, np.array([factor]), levels)
        return float((np.maximum(levels * miss, (levels - 1) * miss).sum(axis=2) * weight).sum())

    added = min(_ADDED_COUNTS, key=lambda added: loss(added, 1.0))
    return added, min(_DISPERSION_FACTORS, key=lambda factor: loss(added, factor))


@cache
def _known_counts(levels: tuple[float, ...]) -> tuple[Mask, Array]:
    """Which usual cells have been asked for, and their quantiles. Every fold and method asks for much the same."""
    return np.zeros(_USUAL_MEANS * _USUAL_DISPERSIONS, bool), np.empty((_USUAL_MEANS * _USUAL_DISPERSIONS, len(levels)))


def _count_quantiles(mean: Counts, dispersion: Counts, levels: Array) -> Array:
    """Of cells on the grid."""

    def computed(which: Mask) -> Array:
        cells, places = np.unique(mean[which] << 32 | dispersion[which], return_inverse=True)
        found = negative_binomial_quantiles(
            levels, *(np.exp(part[:, None] * _GRID) for part in np.divmod(cells, 2**32))
        )
        return found[places]

    is_known, quantiles = _known_counts(tuple(levels))
    usual = (mean < _LEAST_MEAN + _USUAL_MEANS) & (dispersion < _USUAL_DISPERSIONS)
    slots = usual * ((mean - _LEAST_MEAN) * _USUAL_DISPERSIONS + dispersion)
    if (new := usual & ~is_known[slots]).any():
        quantiles[slots[new]] = computed(new)
        is_known[slots[new]] = True
    counts = quantiles.take(slots, axis=0)
    if not usual.all():
        counts[~usual] = computed(~usual)
    return counts


def _negative_binomial(series: pl.DataFrame, point: Array, added: float, factor: Array, levels: Array) -> Array:
    unit = series["count_unit"].to_numpy()[:, None]
    mean = zero_filled(np.abs(point)) / unit + added
    dispersion = np.maximum(zero_filled(series["dispersion"].to_numpy()[:, None]) / unit, 1) * factor
    finite = np.fmax(mean, np.exp(_LEAST_MEAN * _GRID)).clip(max=1e300), np.fmax(dispersion, 1.05).clip(max=1e300)
    cells = np.broadcast_arrays(*(np.round(np.log(value) / _GRID).astype(np.int64) for value in finite))
    counts = _count_quantiles(cells[0], cells[1], levels)
    counts *= unit[:, :, None]
    # Net returns can make a forecast negative: its counts then lie around it, not around its size.
    counts += 2 * np.minimum(point, 0)[:, :, None]
    return counts
