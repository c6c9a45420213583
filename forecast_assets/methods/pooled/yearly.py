"""The pattern of the year, from what a series and the panel did at the same time of other years.

A period's factor never reads that period itself. So how far to trust each reading is measured out of sample, and a
single earlier year is enough.
"""

import numpy as np

from forecast_assets.methods.base import Array, History
from forecast_assets.methods.pooled.loops import local_means
from forecast_assets.methods.pooled.pool import Pool
from forecast_assets.methods.pooled.shrinkage import TINY, NormalEquations, share

_DAYS = 365.2425
_DECAY = 0.75  # the weight of a year against one that is nearer
_FEWEST_SERIES = 4  # for a pattern of the panel
_CHANCE = 2.0
_LEAST_FACTOR = 0.02


def year_of(history: History) -> int:
    """The periods in a year, or 0 where a year is no cycle of this frequency."""
    if history.frequency == "day":
        return history.seasons[-1]
    return history.seasons[0] if len(history.seasons) == 1 and history.seasons[0] > 1 else 0


def yearly(demand: Array, exposure: Array, year: int, horizon: int, pool: Pool) -> tuple[Array, Array]:
    """A factor per series and period, and the panel's own. Both tables are 0 where demand is unknown."""
    periods = demand.shape[1]
    if not year or periods <= year:
        return np.ones((len(demand), periods + horizon)), np.ones(periods + horizon)
    trend = _trend(share(demand, exposure), exposure, year)
    weight = np.where(trend > 0, np.minimum(exposure, 1), 0.0)
    excess = share(demand, trend * exposure, 1.0) - 1
    panel = pool.learnt("panel", lambda: _of_the_panel(excess, weight))
    known = np.ones((1, periods)) * (weight.sum(axis=0) > 0)
    common = _other_years(panel[None], known, year, horizon)[0][0]
    own, years = _other_years(excess - panel, weight, year, horizon)
    near = local_means(own, years, max(3, year // 17))
    readings = [np.broadcast_to(common, own.shape), (own - near) * years / (years + 0.5), near * years / (years + 0.5)]
    prior = [0.7, 0.0, 0.0]
    if year > 52:
        by_date = _other_years(panel[None], known, year, horizon, by_date=True)[0][0]
        smooth = local_means(common[None], np.ones((1, len(common))), 7)[0]
        readings += [np.broadcast_to(each - common, own.shape) for each in (by_date, smooth)]
        prior += [0.2, 0.2]
    terms = np.stack(readings, axis=1)
    evidence = _evidence(terms[:, :, :periods], excess, weight)
    shared = pool.learnt("shared", lambda: evidence.common(np.array(prior), 10.0))
    variance = pool.learnt("variance", lambda: np.maximum(evidence.spread(shared), 0.5 / len(demand)))
    loadings = evidence.own(shared, variance)
    # What a series adds to the panel's loadings is kept as far as it stands out from chance.
    apart = loadings - shared
    clear = np.einsum("si,sij,sj->s", apart, evidence.information, apart)[:, None]
    loadings = shared + apart * clear / (clear + _CHANCE)
    loadings[:, 1:3] = loadings[:, 1:3].clip(0, 1.5)
    return np.maximum(1 + (loadings[:, None] @ terms)[:, 0], _LEAST_FACTOR), 1 + common


def _trend(rate: Array, exposure: Array, year: int) -> Array:
    """The mean of the year around each period, carried on at its slope near the ends. 0 for a shorter series."""
    level, present, periods = local_means(rate, exposure, year), exposure > 0, np.arange(rate.shape[1])
    first, end = present.argmax(axis=1)[:, None], rate.shape[1] - present[:, ::-1].argmax(axis=1)[:, None]
    low, high = first + year // 2, end - year + year // 2
    reach = np.clip(high - low, 0, year)
    for edge, inward in ((low, 1), (high, -1)):
        outer, inner = (np.take_along_axis(level, at.clip(0, periods[-1]), 1) for at in (edge, edge + inward * reach))
        growth = share(outer - inner, (outer + inner) / 2) / (reach + year / 8)
        level = level * (1 + growth * np.maximum(inward * (edge - periods), 0)).clip(0.5, 2)
    return np.where(high >= low, level, 0.0)


def _of_the_panel(excess: Array, weight: Array) -> Array:
    """The mean excess, less the share of it that the differences among the series could have made by chance."""
    weight = weight / (0.3 + np.sqrt(share((weight * excess**2).sum(axis=1), weight.sum(axis=1))))[:, None]
    total = weight.sum(axis=0) * ((weight > 0).sum(axis=0) >= _FEWEST_SERIES)
    mean = share((weight * excess).sum(axis=0), total)
    chance = share(((weight * (excess - mean)) ** 2).sum(axis=0), total**2)
    # By weight, or the Sundays on which a few shops open would pass for the noise of every day.
    signal = max(float(share((mean**2 - chance) @ total, total.sum())), 0.0)
    return np.asarray(mean * signal / (signal + chance + TINY))


def _other_years(values: Array, weight: Array, year: int, horizon: int, by_date: bool = False) -> tuple[Array, Array]:
    """The weighted mean of each period's values in the other years, and how many years it is worth."""
    periods, weighted = values.shape[1], values * weight
    top, bottom = np.zeros((2, len(values), periods + horizon))
    days = 1 if year > 52 else 7
    for back in range(1, (periods + horizon) // year + 1):
        lag = back * year if year < 52 else round(back * _DAYS) if by_date else 7 // days * round(back * _DAYS / 7)
        later, earlier = max(0, min(periods, periods + horizon - lag)), max(0, periods - lag)
        for total, part in ((top, weighted), (bottom, weight)):
            total[:, lag : lag + later] += _DECAY ** (back - 1) * part[:, :later]
            total[:, :earlier] += _DECAY ** (back - 1) * part[:, lag:]
    return share(top, bottom), bottom


def _evidence(terms: Array, excess: Array, weight: Array) -> NormalEquations:
    weighted = terms * weight[:, None]
    information, score = weighted @ terms.transpose(0, 2, 1), (weighted @ excess[:, :, None])[:, :, 0]
    fitted = NormalEquations(information, score).own(np.zeros(terms.shape[1]), 100 * np.ones(terms.shape[1]))
    left = (excess - (fitted[:, None] @ terms)[:, 0]) * np.sqrt(weight)
    squares = (left**2).sum(axis=1)
    # Errors that persist repeat one another's evidence.
    persistence = share((left[:, 1:] * left[:, :-1]).sum(axis=1), squares).clip(0, 0.9)
    noise = (1e-5 + share(squares, weight.sum(axis=1) - terms.shape[1], 1.0)) * (1 + persistence) / (1 - persistence)
    return NormalEquations(information / noise[:, None, None], score / noise[:, None])
