"""How large a demand forecast's error is likely to be, and how errors of that size are distributed.

The size starts from the series' own noise and youth. The panel's earlier errors then say how it goes with the step, the
forecast, the noise and the level, and the series' own say whether it is easier or harder than its likes.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl
from scipy.special import ndtri

from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts, ratio

_SIGMA_PER_MEAN_ABSOLUTE = np.sqrt(np.pi / 2)
_PRIOR_GROWTH, _PRIOR_POWER = 0.25, 0.7  # of the error with the step, and with the forecast
_STILLNESS = 0.2  # taken off that growth for a series whose level has never moved
_MOVED, _LONG = 0.3, 24
_PRIOR_ERRORS = 8  # the weight of the in-sample band
_PRIOR_OF_LIKES = 12.0  # against a series' own errors
_ROWS_FOR_A_SKEW = 100
_APART, _LARGEST_SHARE = 2.5, 0.03
_FITTED_ERRORS = 20_000
_LARGEST = 3.0  # times the expected size, so that no one error can widen other bands
# For each term, in errors and as a share of all errors: those of one panel share their periods, whatever their number.
_RIDGE = np.array([[0, 30, 30, 30, 30, 30, 10, 30], [0, 0.25, 0.03, 0.03, 0.03, 0.03, 0, 0.03]])


@dataclass(frozen=True)
class Errors:
    """Earlier forecasts and their truth as (series and folds, steps), with a row of profile for each."""

    series: pl.DataFrame
    point: Array
    truth: Array
    steps: Counts  # of the columns, from 0

    def rows(self, which: Mask) -> "Errors":
        return Errors(self.series.filter(which), self.point[which], self.truth[which], self.steps)


class _Terms:
    """The mean absolute error that the history alone suggests, and the logarithms by which errors may correct it."""

    def __init__(self, series: pl.DataFrame, point: Array, steps: Counts, typical: float) -> None:
        level, length, noise = (
            series[name].to_numpy().astype(np.float64)[:, None] for name in ("level", "length", "noise")
        )
        size = np.where(level > 0, level, np.fmax.reduce(np.abs(point), axis=1, keepdims=True))
        youth = 0.5 * np.maximum(length, 1) ** -0.75 * np.exp((1 - length) / 8)
        # A history that never varied says nothing of its errors, so they are taken to be as large as a count's.
        noise = np.maximum(np.hypot(np.where(np.isnan(noise), np.sqrt(size), noise), youth * size), 1e-12)
        height = np.log(np.where(level > 0, ratio(np.abs(point), level), 1.0).clip(0.02, 50))
        step, roughness = np.log1p(steps)[None] - 1, np.log(np.fmin(ratio(noise, size), 2).clip(0.01) / 0.2)
        growth = _PRIOR_GROWTH - _STILLNESS * _stillness(series)
        self.usual = noise * np.exp(_PRIOR_POWER * height + growth * (step + 1))
        self.least = 0.6 * youth * np.abs(point)  # however well the others were forecast
        self.terms = [np.ones((1, 1)), step, height, np.abs(height), roughness, roughness * step / 2, 5 * youth]
        self.terms.append(np.nan_to_num(np.log(level / typical)).clip(-4, 4) / 2)

    def expected(self, slopes: Array) -> Array:
        return np.asarray(
            self.usual * np.exp(sum(slope * each for slope, each in zip(slopes, self.terms, strict=True)))
        )


def _stillness(series: pl.DataFrame) -> Array:
    """1 for a long series that varies no more over its whole life than from one period to the next, down to 0."""
    spread = (pl.col("dispersion") * pl.col("level") * 4 / np.pi).sqrt() / pl.col("noise")
    still = ((1 + _MOVED - spread) / _MOVED).fill_nan(0).clip(0, 1) * (pl.col("length") / _LONG).clip(0, 1) ** 2
    return series.select(still).to_numpy()


def pooled(series: pl.DataFrame, point: Array, errors: Errors, levels: Array) -> Array:
    """Quantiles, (series, steps, levels). With no errors to learn from they are normal."""
    steps, error = np.arange(point.shape[1]), errors.truth - errors.point
    typical = float(cast(float, errors.series["level"].drop_nans().median() or 1.0))
    now, normal = _Terms(series, point, steps, typical), _SIGMA_PER_MEAN_ABSOLUTE * ndtri(levels)
    if not (np.abs(error) > 0).any():
        return np.asarray(point[:, :, None] + now.usual[:, :, None] * normal)
    then = _Terms(errors.series, errors.point, errors.steps, typical)
    codes, earlier = np.split(
        pl.concat([series["series"], errors.series["series"]]).rank("dense").to_numpy(), [len(point)]
    )
    cells = np.nonzero(~np.isnan(error) & ~_apart(earlier, np.abs(error) / then.usual)[:, None])
    chosen = np.random.default_rng(0).permutation(len(cells[0]))[:_FITTED_ERRORS]
    some = cells[0][chosen], cells[1][chosen]
    table = np.column_stack([np.broadcast_to(each, error.shape)[some] for each in then.terms])
    slopes = _slopes(table, np.abs(error[some]) / then.usual[some])
    expected = then.expected(slopes)
    own, others = _own_factors(codes, earlier, np.abs(error) / expected)
    # Beyond the steps that were backtested, errors grow at least as the prior has them.
    beyond = np.maximum((steps + 1) / (errors.steps[cells[1].max()] + 1), 1) ** max(-slopes[1], 0)
    size, trust = now.expected(slopes) * own * beyond, len(cells[0]) / (len(cells[0]) + _PRIOR_ERRORS)
    # The history's noise includes what the models explain, such as promotions, so it can be many times too large.
    usual = np.minimum(now.usual, size * (1 + np.log(np.maximum(now.usual / size, 1))))
    size = np.maximum(size + (1 - trust) * (usual - size), now.least)
    shape = _shape((error / (expected * others))[some], len(error), levels)
    return np.asarray(point[:, :, None] + size[:, :, None] * (normal + trust * (shape - normal)))


def _apart(series: Counts, sizes: Array) -> Mask:
    """The rows of a series that errs far more than the others, in a panel so small that it would set their bands."""
    count, total = (np.bincount(series, each.sum(axis=1)) for each in (~np.isnan(sizes), np.nan_to_num(sizes)))
    mean = ratio(total, count)
    usual = np.quantile(mean[mean > 0], 0.5, method="lower")
    return np.asarray((mean > _APART * usual) & (count > _LARGEST_SHARE * count.sum()))[series]


def _slopes(table: Array, sizes: Array) -> Array:
    """A ridge regression of the mean size with a log link, by Fisher scoring."""
    ridge = np.diag(_RIDGE[0] + _RIDGE[1] * len(table))
    slopes, inverse = np.zeros(table.shape[1]), np.linalg.inv(table.T @ table + ridge)
    slopes[0] = np.log(max(np.quantile(sizes, 0.6), 1e-6))
    for _ in range(6):
        slopes += inverse @ (table.T @ (np.minimum(sizes / np.exp(table @ slopes), _LARGEST) - 1) - ridge @ slopes)
    return slopes


def _own_factors(now: Counts, then: Counts, sizes: Array) -> tuple[Array, Array]:
    """For each series from all its folds, and for each earlier row from its series' other folds."""
    count = (~np.isnan(sizes)).sum(axis=1)
    worth = np.sqrt(count)  # one fold's errors go together
    total = worth * np.nansum(np.minimum(sizes, _LARGEST), axis=1) / np.maximum(count, 1)
    top, bottom = (np.bincount(then, each, now.max() + 1) + _PRIOR_OF_LIKES for each in (total, worth))
    return (top / bottom)[now, None], ((top[then] - total) / (bottom[then] - worth))[:, None]


def _shape(standard: Array, rows: int, levels: Array) -> Array:
    """Quantiles of the standardised errors. In a few series, a skew or a far error is theirs alone.

    Their skew is kept but not their bias, which belongs to those periods and does not last.
    """
    farthest = 2 + np.sqrt(rows) / 2
    standard = standard.clip(-farthest, farthest)
    found, mirrored = np.quantile(standard, [levels, 1 - levels], method="weibull") - standard.mean()
    return np.asarray(found - (found + mirrored) / 2 * _ROWS_FOR_A_SKEW / (rows + _ROWS_FOR_A_SKEW))
