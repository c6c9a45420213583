"""The pattern of the year, from what a series, its likes and the panel did at the same time of other years.

A period's factor never reads that period itself. So how far to trust each reading is measured out of sample, and a
single earlier year is enough.
"""

from typing import NamedTuple

import numpy as np

from forecast_assets.core.calendar import Calendar
from forecast_assets.methods.base import Array, History, Mask
from forecast_assets.methods.demand.rows import counted
from forecast_assets.methods.pooled.factors.other_years import WEEKS, other_years, realigned
from forecast_assets.methods.pooled.loops import local_means, yearly_trend
from forecast_assets.methods.pooled.pool import Pool
from forecast_assets.methods.pooled.shrinkage import TINY, NormalEquations, share

_FEWEST_SERIES = 4  # for a pattern of the panel
_CHANCE = 2.0
_LEAST_FACTOR = 0.02
_GROWTH = 0.2  # how much a series usually grows or declines in a year
_MOST_LIKES, _LIKENESS_POWER = 1000, 20
_ALIKE = 0.5  # a correlation
_REGULAR = 0.75  # the share of its periods in which a series must sell to be compared with others


class _Reading(NamedTuple):
    values: Array
    prior: float = 0.0  # of its loading
    corrects: int | None = None  # another reading, of which it can take away no more than that one has put in


def year_of(calendar: Calendar | History) -> int:
    """The periods in a year, or 0 where a year is no cycle of this frequency."""
    if calendar.frequency == "day":
        return calendar.seasons[-1]
    return calendar.seasons[0] if len(calendar.seasons) == 1 and calendar.seasons[0] > 1 else 0


def yearly(demand: Array, exposure: Array, history: History, horizon: int, pool: Pool) -> Array:
    """A factor per series and period, from over a year of history. Both tables are 0 where demand is unknown."""
    periods, year = demand.shape[1], year_of(history)
    trend = yearly_trend(share(demand, exposure), exposure, year, _GROWTH)
    weight = np.where(trend > 0, np.minimum(exposure, 1), 0.0)
    excess = share(demand, trend * exposure, 1.0) - 1
    panel = pool.learnt("panel", lambda: _of_the_panel(excess, weight))
    known = np.ones((1, periods)) * (weight.sum(axis=0) > 0)
    (common,), seen = other_years(panel[None], known, year, horizon)
    own, years = other_years(excess - panel, weight, year, horizon)
    near, trust = local_means(own, years, max(3, year // 17)), years / (years + 0.5)
    readings = [_Reading(common, 0.7), _Reading((own - near) * trust), _Reading(near * trust)]
    if year > WEEKS:
        smooth = local_means(common[None], np.ones((1, len(common))), 7)[0]
        by_date, by_easter = realigned(panel[None], known, seen, year, history.times)
        readings += [_Reading(smooth - common, 0.2, 0), _Reading(by_date, 0.2, 0), _Reading(by_easter, 0.6, 0)]
    elif year == WEEKS:
        for place, whose in enumerate(((panel[None], known, seen), (excess - panel, weight, years))):
            readings.append(_Reading(realigned(*whose, year, history.times).sum(axis=0), 0.5, place))
        regular = counted(demand > 0) > _REGULAR * counted(exposure > 0)
        readings.append(_Reading(_toward_likes((excess - panel) * weight, own, regular, pool) * trust, 0.0, 1))
    prior = [each.prior for each in readings]
    terms = np.empty((len(own), len(readings), own.shape[1]))
    for place, each in enumerate(readings):
        terms[:, place] = each.values
    evidence = _evidence(terms[:, :, :periods], excess, weight)
    shared = pool.learnt("shared", lambda: evidence.common(np.array(prior), 10.0))
    variance = pool.learnt("variance", lambda: np.maximum(evidence.spread(shared), 0.5 / len(demand)))
    loadings = evidence.own(shared, variance)
    # What a series adds to the panel's loadings is kept as far as it stands out from chance.
    apart = loadings - shared
    clear = np.einsum("si,sij,sj->s", apart, evidence.information, apart)[:, None]
    loadings = shared + apart * clear / (clear + _CHANCE)
    loadings[:, 1:3] = loadings[:, 1:3].clip(0, 1.5)
    for place, each in enumerate(readings):
        if each.corrects is not None:
            loadings[:, place] = loadings[:, place].clip(0, loadings[:, each.corrects].clip(0))
    return np.maximum(1 + (loadings[:, None] @ terms)[:, 0], _LEAST_FACTOR)


def _of_the_panel(excess: Array, weight: Array) -> Array:
    """The mean excess, less the share of it that the differences among the series could have made by chance."""
    weight = weight / (0.3 + np.sqrt(share((weight * excess**2).sum(axis=1), weight.sum(axis=1))))[:, None]
    total = weight.sum(axis=0) * ((weight > 0).sum(axis=0) >= _FEWEST_SERIES)
    mean = share((weight * excess).sum(axis=0), total)
    chance = share(((weight * (excess - mean)) ** 2).sum(axis=0), total**2)
    # By weight, or the Sundays on which a few shops open would pass for the noise of every day.
    signal = max(float(share((mean**2 - chance) @ total, total.sum())), 0.0)
    return np.asarray(mean * signal / (signal + chance + TINY))


def _toward_likes(pattern: Array, own: Array, regular: Mask, pool: Pool) -> Array:
    """How the other years of the series with the most similar pattern differ from a series' own.

    One department of several shops has one season, and the shops' noise cancels.
    """
    found, size = np.zeros(own.shape), np.sqrt((pattern[regular] ** 2).sum(axis=1, keepdims=True))
    shapes, readings = (share(each[regular], size).astype(np.float32) for each in (pattern, own))
    some = slice(None, None, 1 + len(shapes) // _MOST_LIKES)
    others, theirs = pool.learnt("likes", lambda: (shapes[some], readings[some]))
    likeness = np.asarray(shapes @ others.T)
    likeness *= (likeness > 0.1) & (likeness < 0.9999)  # not itself
    best = likeness.max(axis=1, keepdims=True, initial=0)
    weights = share(likeness, best) ** _LIKENESS_POWER
    mean = share((weights * likeness) @ theirs, weights.sum(axis=1, keepdims=True))
    found[regular] = (size * mean - own[regular]) * np.minimum(best / _ALIKE, 1)
    return found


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
