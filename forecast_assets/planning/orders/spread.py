"""How far demand over several periods can stray from its forecast.

Errors go together along the horizon, so the variance of the sum is fitted as such, to the backtest's own sums. The sum
is a negative binomial count, or a gamma amount where it varies less than a count would.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Self

import numpy as np
from scipy.special import gammaincinv

from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts, ratio
from forecast_assets.planning.orders.noise import Noise
from forecast_assets.planning.trials import Trial
from forecast_assets.stats.counts import negative_binomial_quantiles

_GROWTH = 0.4  # of the variance with the number of periods, beyond that of independent errors
_LEAST_COUNTED, _LARGEST_COUNT = 1.02, 200  # a dispersion and a mean
_FAR_ABOVE = 2  # times the highest forecast. Beyond that, the variance grows only as the mean does.
_UNFORESEEN = 2  # changes of the usual size that are imagined beside the backtest's
_NOTHING, _LARGEST_DRAW = 1e-9, 1e15
_FITTED_CASES = 3000
_PRIOR = 0.5  # the loss that it takes to move a setting by one step of its size
_FACTORS = tuple(1.25 ** np.arange(-12, 12))
_SHARED = (0.0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6)


@dataclass(frozen=True)
class Spread:
    """Each series' variance, whatever its forecast: a typed-over number gets a safety stock to match."""

    level: Array
    dispersion: Array
    factor: Array  # of the variance that the history suggests
    shared: Array  # the error of the level, as a share of it
    if_back: Array  # as in `Trial`
    most: Array  # far above any forecast of the models: only a person who knows of an order expects more

    def rows(self, which: Mask | Counts) -> Self:
        return type(self)(*(getattr(self, each.name)[which] for each in fields(self)))

    def chance_of_sales(self, point: Array) -> Array:
        """A silent series sells as before or not at all, so a forecast below that level says how likely it is to."""
        expected, possible = np.nansum(point, axis=1), self.if_back * (~np.isnan(point)).sum(axis=1)
        return np.where((expected > 0) & (expected < possible), ratio(expected, possible), 1)

    def variances(self, point: Array) -> tuple[Array, Array]:
        """Of forecasts that are NaN past each series' cycle: the variance of independent periods, and of their sum."""
        expected, point = np.nansum(point, axis=1), np.minimum(point, self.most[:, None])
        periods, total = np.maximum((~np.isnan(point)).sum(axis=1), 1), np.nansum(point, axis=1)
        height = np.nan_to_num(ratio(point, self.level[:, None]), nan=1.0).clip(1, 25)
        alone = self.dispersion * np.nansum(point * np.sqrt(height), axis=1)
        whole = self.factor * alone * periods**_GROWTH + (self.shared * total) ** 2
        beyond = np.fmax(ratio(expected, total), 1)
        return beyond * np.minimum(alone, whole), beyond * whole


def _quantiles(chance: Array, mean: Array, variance: Array) -> Array:
    variance = np.maximum(variance, 1e-9 * mean**2)
    small = (variance >= _LEAST_COUNTED * mean) & (mean < _LARGEST_COUNT)
    found = np.empty(len(mean))
    found[small] = negative_binomial_quantiles(chance[small], mean[small], variance[small] / mean[small])
    found[~small] = np.ceil(gammaincinv((mean**2 / variance)[~small], chance[~small]) * (variance / mean)[~small])
    return found


def through(point: Array, periods: Counts) -> Array:
    """Forecasts up to each series' last period, and NaN after it. Past the horizon, their mean goes on."""
    point = np.maximum(np.nan_to_num(point), 0)
    beyond = np.repeat(point.mean(axis=1, keepdims=True), max(periods.max() - point.shape[1], 0), axis=1)
    return np.where(np.arange(periods.max()) < periods[:, None], np.hstack([point, beyond])[:, : periods.max()], np.nan)


def _fitted(spread: Spread, point: Array, truth: Array, chance: Array) -> tuple[float, float]:
    """The factor and the shared error that give the wanted quantile of the sums its least pinball loss."""
    sells = spread.chance_of_sales(point)
    point, if_sold = point / sells[:, None], np.maximum(1 - (1 - chance) / sells, _NOTHING)
    total, weight = np.nansum(point, axis=1), (spread.variances(point)[1] + 1) ** -0.5

    @cache
    def loss(factor: float, shared: float) -> float:
        tried = replace(spread, factor=spread.factor * factor, shared=np.hypot(spread.shared, shared))
        miss = truth - _quantiles(if_sold, total, tried.variances(point)[1])
        pinball = np.minimum(weight * np.maximum(chance * miss, (chance - 1) * miss), 1e6).sum()
        return float(pinball + _PRIOR * (np.log(factor) ** 2 + (shared / 0.2) ** 2))

    def near(options: Sequence[float], value: float) -> Sequence[float]:
        return options[max(options.index(value) - 2, 0) : options.index(value) + 3]

    best, last = (1.0, 0.0), None
    while best != last:
        around = ((factor, shared) for factor in near(_FACTORS, best[0]) for shared in near(_SHARED, best[1]))
        best, last = min(around, key=lambda pair: loss(*pair)), best
    return best


def _if_aware(trial: Trial, then: Noise, now: Noise, end: int) -> Trial:
    """Without the truth of the series whose season, or a shift in whose level, showed only after this origin."""
    is_unaware = (trial.fold.end < end - now.settled) | (now.is_seasonal & ~then.is_seasonal)
    return replace(trial, truth=np.where(is_unaware[:, None], np.nan, trial.truth))


def _unforeseen(trials: Sequence[Trial], change: Array) -> Array:
    """The share of each series' squared changes that the earlier trials' forecasts missed, as known at the last."""
    missed = happened = _UNFORESEEN * change
    for trial in trials[:-1]:
        if_open = np.where(trial.point == 0, np.nan, trial.point)
        truth, point = (np.diff(each[:, : trials[-1].fold.end - trial.fold.end]) for each in (trial.truth, if_open))
        missed = missed + np.nansum((truth - point) ** 2, axis=1)
        happened = happened + np.nansum((truth + 0 * point) ** 2, axis=1)
    return ratio(missed, happened)


def spread_at(trials: Sequence[Trial], noises: Sequence[Noise], periods: Counts, chance: Array) -> Spread:
    """At the last trial's origin, from the sums over `periods` that were known by then. `chance` is the aim."""
    trials = [_if_aware(*each, noises[-1], trials[-1].fold.end) for each in zip(trials, noises, strict=True)]
    unforeseen = _unforeseen(trials, noises[-1].change)
    noises = [each.less_foreseen(unforeseen) for each in noises]
    now, end, cases = noises[-1], trials[-1].fold.end, []
    for trial, noise in zip(trials[:-1], noises, strict=False):
        reach = np.minimum(periods, trial.point.shape[1])
        point = through(trial.point, reach)
        truth = np.where(np.isnan(point), 0, np.maximum(trial.truth[:, : point.shape[1]], 0)).sum(axis=1)
        point = np.pad(point, ((0, 0), (0, periods.max() - point.shape[1])), constant_values=np.nan)
        usable = (trial.fold.end + reach <= end) & ~np.isnan(truth) & (np.nansum(point, axis=1) > _NOTHING)
        columns = [noise.kind, noise.level, noise.dispersion, noise.doubt, trial.if_back, chance, truth, point]
        cases.append(np.column_stack(columns)[usable])
    factor, shared = np.ones(len(periods)), np.zeros(len(periods))
    table = np.vstack([np.empty((0, 7 + periods.max())), *cases])
    for kind in np.unique(table[:, 0]):
        own = np.random.default_rng(0).permutation(table[table[:, 0] == kind])[:_FITTED_CASES]
        plain = Spread(own[:, 1], own[:, 2], np.ones(len(own)), own[:, 3], own[:, 4], np.full(len(own), np.inf))
        factor[now.kind == kind], shared[now.kind == kind] = _fitted(plain, own[:, 7:], own[:, 6], own[:, 5])
    highest = np.column_stack([np.nan_to_num(trials[-1].point), now.level, trials[-1].if_back]).max(axis=1)
    most = np.where(highest > 0, _FAR_ABOVE * highest, np.inf)
    return Spread(now.level, now.dispersion, factor, np.hypot(now.doubt, shared), trials[-1].if_back, most)


def sample_paths(point: Array, alone: float, whole: float, count: int, seed: int) -> Array:
    """(periods, count). The sum is drawn first, and then shared out among the periods with their own noise."""
    if (total := point.sum()) <= _NOTHING:
        return point[:, None]
    random, counted = np.random.default_rng(seed), _LEAST_COUNTED * total <= whole < _LARGEST_DRAW
    alone, whole = (max(each - counted * total, 1e-9 * total**2) for each in (alone, whole))
    sums = random.gamma(total**2 / whole, whole / total, count)
    shares = random.standard_gamma(point[:, None] * max(total / alone, 0.05), (len(point), count))
    shares += 1e-300 * point[:, None]
    rates = shares / shares.sum(axis=0) * sums
    return random.poisson(rates).astype(np.float64) if counted else rates
