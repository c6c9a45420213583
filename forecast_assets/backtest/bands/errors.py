"""Quantiles for methods that give only a point, from their own earlier errors.

The errors are out of sample and were known at the fold's origin, so a band is as honest as the backtest behind it.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from forecast_assets.backtest.records import FoldForecasts, ScoredFold
from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import Array
from forecast_assets.methods.combiners.arrays import Codes, group_means, shrunk

_MIN_ERRORS = 20
_PRIOR_ERRORS = 10


def error_quantiles(config: ProductConfig, earlier: Sequence[ScoredFold], fold: FoldForecasts, method: str) -> Array:
    """(cases, levels): the method's own quantiles, else its point plus its errors' quantiles in the case's bucket.

    They are NaN where there are too few errors, and for probabilities, which are their own distribution.
    """
    own = fold.quantiles.get(method)
    quantiles = np.full((fold.cases.height, len(config.quantiles)), np.nan) if own is None else own.copy()
    point = fold.points[method]
    wanted = ~np.isnan(point) if own is None else np.isnan(own).any(axis=1) & ~np.isnan(point)
    if not earlier or not wanted.any() or config.semantics(fold.cases["variable"][0]) == "event":
        return quantiles
    series, buckets = (codes.to_physical().to_numpy() for codes in pl.concat(each.groups for each in (*earlier, fold)))
    errors = np.concatenate([past.truth - past.points.get(method, np.nan) for past in earlier])
    size = _sizes(errors, series)
    errors /= size[: len(errors)]
    past, new = np.split(buckets, [len(errors)])
    for bucket in np.unique(new[wanted]):
        known, rows = errors[past == bucket], np.flatnonzero(wanted & (new == bucket))
        known = known[~np.isnan(known)]
        if len(known) >= _MIN_ERRORS:
            spread = size[len(errors) + rows, None] * _order_statistics(known, config.quantiles)
            quantiles[rows] = point[rows, None] + spread
    return quantiles


def _sizes(errors: Array, series: Codes) -> Array:
    """The typical error of each case's series, so that large and small series can share one shape of errors."""
    size, known = group_means(np.abs(errors), series[: len(errors)], int(series.max()) + 1)
    usable = size > 0
    if usable.sum() < 2:
        return np.ones(len(series))
    # The prior's pull falls with the square of the count: it steadies a few errors and leaves many alone.
    logs = shrunk(np.log(np.where(usable, size, np.nan)), known**2, np.log(np.median(size[usable])), _PRIOR_ERRORS)
    return np.exp(logs)[series]


def _order_statistics(errors: Array, levels: Sequence[float]) -> Array:
    """Quantiles at rank (n + 1)·level, which a new exchangeable error falls below with that probability."""
    return np.interp(np.array(levels) * (len(errors) + 1) - 1, np.arange(len(errors)), np.sort(errors))
