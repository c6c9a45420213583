"""The search layer: each structure is represented by its best configuration, and the representatives are ranked.

Ranks come before errors, so that one hard series does not decide for a panel. A structure's other configurations take
no part in the ranking, so bringing many of them moves nobody's rank.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Method
from forecast_assets.policies.chain.layers import Layer


@dataclass(frozen=True)
class Standing:
    method: Method
    rank: float
    error: float
    coverage: float


def rank_structures(methods: Iterable[Method], search: Layer) -> list[Standing]:
    """Best first. A method that forecast no unit is left out."""
    structures: dict[tuple[str, str], list[Method]] = {}
    for method in methods:
        if np.isfinite(search.errors[method.name]).any():
            structures.setdefault((method.family, method.structure or method.name), []).append(method)
    return rank([rank(configurations, search)[0].method for configurations in structures.values()], search)


def rank(methods: Sequence[Method], layer: Layer) -> list[Standing]:
    """By rank, then error, coverage, cost and name.

    Each series ranks the methods by their error on it, ties sharing the mean, and the series' ranks are averaged.
    A method that abstains on a unit is charged the worst error there, so that dodging hard origins does not pay.
    """
    from scipy.stats import rankdata

    if not methods:
        return []
    errors = np.stack([layer.errors[method.name] for method in methods])
    forecast = np.isfinite(errors)
    totals = np.nansum(np.where(forecast, errors, np.fmax.reduce(errors, axis=0)), axis=2)
    mean_ranks = rankdata(totals[:, layer.units.any(axis=1)].round(10), axis=0).mean(axis=1)
    standings = [
        Standing(method, float(mean_rank), float(error[where].mean()), float(where.sum() / layer.units.sum()))
        for method, mean_rank, error, where in zip(methods, mean_ranks, errors, forecast, strict=True)
    ]
    return sorted(standings, key=_order)


def _order(standing: Standing) -> tuple[float, float, float, int, str]:
    # Rounded, so that the order of a sum cannot break a tie.
    return (
        round(standing.rank, 10),
        round(standing.error, 10),
        -standing.coverage,
        standing.method.cost,
        standing.method.name,
    )
