"""Quantiles of demand, from the errors that were known at a fold's origin and from nothing later.

A dense series takes the errors of all series of its class, each divided by its own recent noise. A sparse series takes
a negative binomial around its forecast. With no errors yet, both rest on the series' history alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import polars as pl
from scipy.special import ndtri

from forecast_assets.backtest.records import FoldForecasts, ScoredFold
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.profile import CLASSES, SPARSE_CLASSES
from forecast_assets.methods.demand.rows import Counts, known, ratio, zero_filled
from forecast_assets.stats.counts import negative_binomial_quantiles

_SHAPING = ["demand_class", "noise", "dispersion", "count_unit"]
_SIGMA_PER_MEAN_ABSOLUTE = np.sqrt(np.pi / 2)
_PRIOR_ERRORS = 10  # the weight of the in-sample band, in errors
_OWN_STEP_ERRORS = 100  # the errors with which a step's own spread counts as much as the curve through all steps
_FEWEST_IN_CLASS = 30  # series
_MOST_SERIES = 5000  # per fold, evenly spaced
_MOST_COUNTS = 4000
_DISPERSION_FACTORS = (1.0, 0.7, 1.5, 2.5)
_ADDED_COUNTS = (0.0, 0.1, 0.2)
_GRID = 0.04  # the relative spacing of the means and dispersions for which count quantiles are computed
_LEAST_MEAN = -173  # on that grid: a thousandth
_USUAL_MEANS, _USUAL_DISPERSIONS = 512, 256


@dataclass(frozen=True)
class _Errors:
    """Earlier forecasts and their truth as (series and folds, steps), with a row of profile for each."""

    series: pl.DataFrame
    point: Array
    truth: Array

    @cached_property
    def _scored(self) -> dict[str, Mask]:
        scored = known(self.point - self.truth) > 0
        return {name: rows & scored for name, rows in _by_class(self.series).items()}

    def like(self, name: str) -> "_Errors":
        """Of a class or, if it has too few, of all that are as sparse."""
        rows = self._scored[name]
        if np.count_nonzero(rows) < _FEWEST_IN_CLASS:
            kin = (other for other in CLASSES if (other in SPARSE_CLASSES) == (name in SPARSE_CLASSES))
            rows = np.logical_or.reduce([self._scored[other] for other in kin])
        return _Errors(self.series.filter(rows), self.point.compress(rows, 0), self.truth.compress(rows, 0))


def _by_class(series: pl.DataFrame) -> dict[str, Mask]:
    codes = series["demand_class"].cast(pl.Enum(CLASSES)).to_physical().to_numpy()
    return {name: codes == code for code, name in enumerate(CLASSES)}


def calibrated(earlier: Sequence[ScoredFold], fold: FoldForecasts, method: str, levels: Sequence[float]) -> Array:
    """A method's quantiles, (cases, levels). They are NaN where it abstains."""
    series, grid = fold.series, np.asarray(levels)
    point = fold.points[method].reshape(-1, fold.fold.horizon)
    errors = _earlier_errors(earlier, method, series, fold.fold.horizon)
    quantiles = np.full((*point.shape, len(grid)), np.nan)
    given = known(point) > 0
    for name, of_class in _by_class(series).items():
        if (rows := of_class & given).any():
            band = _counts if name in SPARSE_CLASSES else _pooled
            quantiles[rows] = band(series[_SHAPING].filter(rows), point[rows], errors.like(name), grid)
    return quantiles.reshape(-1, len(grid))


def around(quantiles: Array, point: Array, levels: Array) -> Array:
    """The 80% band and those outside it contain the forecast."""
    quantiles[:, levels <= 0.1] = np.minimum(quantiles[:, levels <= 0.1], point[:, None])
    quantiles[:, levels >= 0.9] = np.maximum(quantiles[:, levels >= 0.9], point[:, None])
    return quantiles


def in_sample(series: pl.DataFrame, point: Array, levels: Array) -> Array:
    """Normal quantiles, (series, steps, levels), as wide as the naive forecast's errors within the history."""
    spread = _noise(series, point) * _SIGMA_PER_MEAN_ABSOLUTE * _prior_growth(point.shape[1])
    return np.asarray(point[:, :, None] + spread[:, :, None] * ndtri(levels))


def _earlier_errors(earlier: Sequence[ScoredFold], method: str, like: pl.DataFrame, horizon: int) -> _Errors:
    series, points, truths = [like.select(_SHAPING).clear()], [np.empty((0, horizon))], [np.empty((0, horizon))]
    for fold in (fold for fold in earlier if method in fold.points):
        steps = fold.fold.horizon
        point, truth = fold.points[method].reshape(-1, steps), fold.truth.reshape(-1, steps)
        rows = np.flatnonzero(~np.isnan(point[:, 0]))
        rows = rows[:: 1 + len(rows) // _MOST_SERIES]
        series.append(fold.series[rows, _SHAPING])
        beyond = np.full((len(rows), max(0, horizon - steps)), np.nan)
        points.append(np.hstack([point[rows, :horizon], beyond]))
        truths.append(np.hstack([truth[rows, :horizon], beyond]))
    return _Errors(pl.concat(series), np.vstack(points), np.vstack(truths))


def _noise(series: pl.DataFrame, point: Array) -> Array:
    """A history that never varied says nothing of its errors, so they are taken to be as large as a count's."""
    noise = series["noise"].to_numpy()[:, None]
    return np.where(np.isnan(noise), np.sqrt(np.abs(point)), noise)


def _prior_growth(horizon: int) -> Array:
    return np.arange(1, horizon + 1, dtype=np.float64) ** 0.25


def _pooled(series: pl.DataFrame, point: Array, errors: _Errors, levels: Array) -> Array:
    scaled = (errors.truth - errors.point) / errors.series["noise"].to_numpy()[:, None]
    prior = in_sample(series, point, levels)
    if not (np.abs(scaled) > 0).any():
        return prior
    spread = _spread_by_step(scaled)
    standard = (scaled / spread)[~np.isnan(scaled)]
    shape = np.quantile(standard, levels, method="weibull")
    # A few series share their shocks, so a lean to one side is theirs and does not last.
    own = len(scaled) / (len(scaled) + _OWN_STEP_ERRORS)
    shape = own * shape + (1 - own) * (shape - np.quantile(standard, 1 - levels, method="weibull")) / 2
    pooled = point[:, :, None] + (_noise(series, point) * spread)[:, :, None] * shape
    return np.asarray(prior + (pooled - prior) * len(standard) / (len(standard) + _PRIOR_ERRORS))


def _spread_by_step(scaled: Array) -> Array:
    """The mean absolute error of each step, drawn toward a power of the step, and widened beyond the last one seen."""
    size = np.abs(scaled)
    size = np.minimum(size, np.quantile(size[size > 0], 0.98))
    count, steps = (~np.isnan(size)).sum(axis=0), np.arange(1, size.shape[1] + 1)
    mean = np.nan_to_num(ratio(np.nansum(size, axis=0), count))
    seen = mean > 0
    power = 0.0
    if seen.sum() > 1:
        power = np.polyfit(np.log(steps[seen]), np.log(mean[seen]), 1, w=np.sqrt(count[seen]))[0].clip(0, 1)
    last = steps[count > 0][-1]
    curve = np.minimum(steps, last) ** power
    curve *= (mean * count).sum() / (curve * count).sum()
    spread = curve + (mean - curve) * count / (count + _OWN_STEP_ERRORS)
    return np.where(steps > last, spread[last - 1] * (steps / last) ** max(power, 0.5), spread)


def _counts(series: pl.DataFrame, point: Array, errors: _Errors, levels: Array) -> Array:
    rows, steps = np.nonzero(~np.isnan(errors.point - errors.truth))
    added, factor = 0.0, 1.0
    if len(rows) >= _OWN_STEP_ERRORS:
        cases = tuple(index[:: 1 + len(rows) // _MOST_COUNTS] for index in (rows, steps))
        added, factor = _tuned(errors.series[cases[0]], errors.point[cases][:, None], errors.truth[cases][:, None])
    backtested = steps.max() + 1 if len(steps) else point.shape[1]
    widening = np.sqrt(np.maximum(np.arange(1, point.shape[1] + 1) / backtested, 1))
    return _negative_binomial(series, point, added, factor * widening, levels)


def _tuned(series: pl.DataFrame, point: Array, truth: Array) -> tuple[float, float]:
    """What to add to the mean, and to multiply the dispersion by, for the 80% band's least pinball loss.

    The addition stands for the chance that demand returns to a series whose forecast has decayed to nothing.
    """
    levels, weight = np.array([0.1, 0.9]), 1 / _noise(series, np.abs(point) + 1)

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
