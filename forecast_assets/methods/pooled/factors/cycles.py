"""Factors for the hour, the weekday and the day of the month. A series with little to go on takes the panel's."""

import numpy as np

from forecast_assets.methods.base import Array, History
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.pooled.pool import Pool
from forecast_assets.methods.pooled.shrinkage import share

_MEMORY = 26  # cycles
_LONGEST_MONTH, _MONTH_END = 31, 4


def phases(history: History, horizon: int) -> dict[str, Counts]:
    """Each period's place in every cycle that is shorter than a year, through the horizon."""
    periods = history.values.shape[1]
    short = history.seasons[:1] if history.frequency == "day" else history.seasons * (len(history.seasons) > 1)
    found = {f"of {season}": np.arange(-periods, horizon) % season for season in short}
    if history.frequency == "day" and history.times is not None and periods >= 6 * _LONGEST_MONTH:
        days = history.times[: periods + horizon].astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        passed, left = (days - months).astype(np.int64), (months + 1 - days).astype(np.int64)
        found["of the month"] = np.where(left <= _MONTH_END, _LONGEST_MONTH - left, passed)
    return found


def cycle(demand: Array, expected: Array, phase: Counts, pool: Pool) -> Array:
    """A factor per series and period. Both tables are 0 where demand is unknown."""

    def of_the_panel() -> Array:
        weight = share(np.ones(len(demand)), np.sqrt((demand**2).mean(axis=1)))
        return _factors(weight[None] @ demand, weight[None] @ expected, phase, np.ones(phase.max() + 1), Pool())[0]

    return _factors(demand, expected, phase, pool.learnt("common", of_the_panel), pool)[:, phase]


def own_cycle(demand: Array, expected: Array, phase: Counts) -> Array:
    """The same for a cycle in which the series have no place in common."""
    return _factors(demand, expected, phase, np.ones(phase.max() + 1), Pool())[:, phase]


def _factors(demand: Array, expected: Array, phase: Counts, common: Array, pool: Pool) -> Array:
    periods, count = demand.shape[1], len(common)
    places = (phase[:periods, None] == np.arange(count)).astype(np.float64)
    recency = np.exp(np.arange(-periods, 0) / (_MEMORY * max(count, 7)))
    weights = places * recency[:, None]
    due = expected @ weights
    own = share(demand @ weights, due, common)
    fitted = expected * own[:, phase[:periods]]
    known, seen = (expected > 0).sum(axis=1), (due > 0).sum(axis=1)
    dispersion = share((demand - fitted) ** 2 @ recency, fitted @ recency) * share(known, known - seen)
    noise = dispersion[:, None] * share(expected @ (weights * recency[:, None]), due**2) * (common + own) / 2
    doubt = share((noise * due).sum(axis=1), due.sum(axis=1))
    spread = np.maximum(share(((own - common) ** 2 * due).sum(axis=1), due.sum(axis=1)) - doubt, 0)
    # A spread that is small beside the noise is badly measured, so the panel's typical one stands in for it.
    typical = pool.learnt("spread", lambda: np.median(spread))
    spread = (typical + (spread - typical) * share(spread**2, spread**2 + 16 * doubt**2 / count))[:, None]
    trust = share(spread, spread + noise) * (known >= 1.5 * seen)[:, None]
    return np.asarray(common + trust * (own - common))
