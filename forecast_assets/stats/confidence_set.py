"""The model confidence set of Hansen, Lunde and Nason (2011), by the T-max procedure.

Losses are shaped (methods, rounds), on common cases. Each function gives a p-value per method, and the set at level
alpha is the methods with p ≥ alpha. Identical methods share one p-value, thin data eliminates nothing, and the seed
is fixed, so the same losses always give the same set.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from forecast_assets.stats.arrays import ROUNDING, Array
from forecast_assets.stats.variance import centre, cosine_weights, cosines, degrees_of_freedom

DRAWS = 500
_SEED = 0
_CLASSIC_MIN_ROUNDS, _MIN_ROUNDS = 8, 30

Rows = NDArray[np.intp]
Step = Callable[[Rows], tuple[Array, float]]  # the remaining methods' statistics, and the p-value of the largest


def first_identical(losses: Array) -> Rows:
    """For each method, the first one that has the same losses."""
    totals, tolerance = losses.sum(axis=1), ROUNDING * np.abs(losses).sum(axis=1)
    first = np.arange(len(losses))
    for later, earlier in np.argwhere(np.tril(np.abs(totals[:, None] - totals) <= tolerance, -1)):
        if first[later] == later and np.allclose(losses[later], losses[earlier], rtol=ROUNDING, atol=0):
            first[later] = first[earlier]
    return first


def _eliminate(losses: Array, step: Step, stop_at: float) -> Array:
    first = first_identical(losses)
    remaining, p_values, running = np.unique(first), np.ones(len(losses)), 0.0
    while remaining.size > 1:
        statistics, p_value = step(remaining)
        running = max(running, p_value)
        if running >= stop_at:
            break
        worst = int(np.argmax(statistics))
        p_values[remaining[worst]] = running
        remaining = np.delete(remaining, worst)
    return p_values[first]


def _relative(values: Array, rows: Rows) -> Array:
    chosen = values[rows]
    return chosen - chosen.mean(axis=0)


def _unit_free(losses: Array) -> Array:
    return losses / (np.abs(losses).max() or 1)


def _bootstrap_means(centred: Array) -> Array:
    """The means of circular block-bootstrap samples, (methods, draws)."""
    rounds = centred.shape[1]
    block = int(np.ceil(rounds ** (1 / 3) - 1e-9))
    whole, rest = divmod(rounds, block)
    starts = np.random.default_rng(_SEED).integers(rounds, size=(DRAWS, whole + 1))
    totals = np.cumsum(np.concatenate((np.zeros((len(centred), 1)), centred, centred[:, :block]), axis=1), axis=1)
    blocks, stubs = (totals[:, size : size + rounds] - totals[:, :rounds] for size in (block, rest))
    uses = np.bincount((starts[:, :-1] + rounds * np.arange(DRAWS)[:, None]).ravel(), minlength=DRAWS * rounds)
    return (blocks @ uses.reshape(DRAWS, rounds).astype(float).T + stubs[:, starts[:, -1]]) / rounds


def classic_confidence_set(losses: Array, *, stop_at: float = 1.0) -> Array:
    """By the circular block bootstrap. Methods still in once the p-value reaches `stop_at` get p = 1."""
    if losses.shape[1] < _CLASSIC_MIN_ROUNDS or len(losses) < 2:
        return np.ones(len(losses))
    losses = _unit_free(losses)
    means, draws = losses.mean(axis=1), _bootstrap_means(centre(losses))

    def step(rows: Rows) -> tuple[Array, float]:
        null = _relative(draws, rows)
        error = np.maximum(np.sqrt(np.square(null).mean(axis=1)), ROUNDING)
        statistics = _relative(means, rows) / error
        return statistics, float(((null / error[:, None]).max(axis=0) >= statistics.max()).mean())

    return _eliminate(losses, step, stop_at)


@lru_cache(maxsize=8)
def _normals(degrees: int) -> NDArray[np.float32]:
    return np.random.default_rng(_SEED).standard_normal((degrees, (degrees + 1) * DRAWS), dtype=np.float32)


def _simulated_maxima(directions: Array) -> Array:
    """The largest t statistic in each draw. Of ν + 1 normal vectors, one is the mean and the rest its variance."""
    methods, degrees = directions.shape
    draws = (directions.astype(np.float32) @ _normals(degrees)).reshape(methods, degrees + 1, DRAWS)
    variances = np.einsum("mjd,mjd->md", draws[:, 1:], draws[:, 1:]) / degrees
    return (draws[:, 0] / np.sqrt(np.maximum(variances, ROUNDING))).max(axis=0)


def confidence_set(losses: Array, overlap: int = 1, *, stop_at: float = 1.0) -> Array:
    """By the long-run variance. Methods still in once the p-value reaches `stop_at` get p = 1."""
    rounds = losses.shape[1]
    degrees = degrees_of_freedom(rounds, overlap)
    if rounds < _MIN_ROUNDS or degrees < 1 or len(losses) < 2:
        return np.ones(len(losses))
    losses = _unit_free(losses)
    means, centred = losses.mean(axis=1), centre(losses)
    coefficients = cosines(centred, degrees)

    def step(rows: Rows) -> tuple[Array, float]:
        weighted = _relative(coefficients, rows) * cosine_weights(_relative(centred, rows), overlap)
        deviation = np.maximum(np.sqrt(np.square(weighted).mean(axis=1)), ROUNDING)
        statistics = _relative(means, rows) * np.sqrt(rounds) / deviation
        # Each simulated statistic is Student t(ν), so Bonferroni's bound settles what the draws could not resolve.
        bound = rows.size * float(stdtr(degrees, -statistics.max()))
        if bound < 1 / DRAWS:
            return statistics, bound
        return statistics, float((_simulated_maxima(weighted / deviation[:, None]) >= statistics.max()).mean())

    return _eliminate(losses, step, stop_at)
