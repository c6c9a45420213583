"""The growth or decline that a panel's slow items share. Each of them sells too seldom to show it."""

import numpy as np

from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import counted
from forecast_assets.methods.pooled.pool import Pool
from forecast_assets.methods.pooled.shrinkage import TINY, share

_YEARS = 3
_FEWEST_SERIES = 20
_CLEAR = 3.0  # standard errors, at which half of a slope counts
_STEEPEST = 0.3  # a year, in logarithms
_FADING = 1.0  # years


def drift(demand: Array, exposure: Array, slow: Mask, year: int, horizon: int, pool: Pool) -> Array | float:
    """A factor per series and period, or 1 if there is no drift. Both tables are 0 where demand is unknown."""
    periods = demand.shape[1]
    if not 0 < year < periods:
        return 1.0
    recent = slice(-_YEARS * year, None)
    years = np.arange(1 - periods, horizon + 1) / year
    slope = pool.learnt("slope", lambda: _slope(demand[slow, recent], exposure[slow, recent], years[:periods][recent]))
    if not slope:
        return 1.0
    path = np.where(years > 0, -_FADING * np.expm1(-years / _FADING), np.maximum(years, -_YEARS))
    return np.where(slow[:, None], np.exp(slope * (path - path[:periods].mean())), 1.0)


def _slope(demand: Array, exposure: Array, years: Array) -> float:
    """A year, within the series. Each counts by its number of sales, but for its first, which may have begun it."""
    later = (demand > 0).cumsum(axis=1) > (demand > 0)
    demand, exposure = demand * later, exposure * later
    if np.count_nonzero(sales := counted(demand > 0)) < _FEWEST_SERIES:
        return 0.0
    apart = years - share(exposure @ years, exposure.sum(axis=1))[:, None]
    score = sales * share((demand * apart).sum(axis=1), demand.sum(axis=1))
    information = sales * share((exposure * apart**2).sum(axis=1), exposure.sum(axis=1))
    slope = score.sum() / (information.sum() + TINY)
    clear = (score.sum() ** 2 / (((score - slope * information) ** 2).sum() + TINY) / _CLEAR**2) ** 2
    return float(np.clip(slope * clear / (1 + clear), -_STEEPEST, _STEEPEST))
