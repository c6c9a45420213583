"""Quantiles for methods that give only a point, from their own earlier errors.

The errors are out of sample and were known at the fold's origin, so a band is as honest as the backtest behind it.
"""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from forecast_assets.backtest.records import FoldForecasts, ScoredFold
from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import Array
from forecast_assets.methods.combiners.arrays import Codes, group_means, shrunk
from forecast_assets.methods.combiners.rows import Labels

_MIN_ERRORS = 20
_PRIOR_ERRORS = 10


def calibration_span(config: ProductConfig) -> timedelta:
    """How far back errors are taken: long enough for many of them, and short enough to follow the seasons."""
    if config.kind == "nowcast":
        return timedelta(days=7)
    return timedelta(days=60) if config.calendar.minutes else 120 * config.calendar.length


def error_quantiles(config: ProductConfig, earlier: Sequence[ScoredFold], fold: FoldForecasts, method: str) -> Array:
    """(cases, levels): the method's own quantiles, else its point plus its errors' quantiles in the case's bucket.

    They are NaN where there are too few errors, and for probabilities, which are their own distribution.
    """
    own = fold.quantiles.get(method)
    quantiles = np.full((fold.cases.height, len(config.quantiles)), np.nan) if own is None else own.copy()
    point = fold.points[method]
    wanted = np.isnan(quantiles).any(axis=1) & ~np.isnan(point)
    scored = [past for past in earlier if method in past.points]
    if not scored or not wanted.any() or config.semantics(fold.cases["variable"][0]) == "event":
        return quantiles
    errors = np.concatenate([past.truth - past.points[method] for past in scored])
    past_size, size = _sizes(errors, scored, fold)
    errors = errors / past_size
    past_bucket, bucket = _codes("lead_bucket", scored, fold)
    past_bucket = np.where(np.isnan(errors), -1, past_bucket)
    for code in np.unique(bucket[wanted]):
        rows, known = wanted & (bucket == code), errors[past_bucket == code]
        if len(known) >= _MIN_ERRORS:
            quantiles[rows] = point[rows, None] + size[rows, None] * _order_statistics(known, config.quantiles)
    return quantiles


def _codes(column: str, earlier: Sequence[ScoredFold], fold: FoldForecasts) -> tuple[Codes, Codes]:
    past = pl.concat([scored.cases[column] for scored in earlier]).to_frame()
    labels = Labels.of(fold.cases, column)
    return labels.codes(past), labels.codes(fold.cases)


def _sizes(errors: Array, earlier: Sequence[ScoredFold], fold: FoldForecasts) -> tuple[Array, Array]:
    """The typical error of each earlier and each new case's series, so that large and small series share a shape."""
    series = pl.concat([*(scored.cases["series"] for scored in earlier), fold.cases["series"]]).to_frame()
    labels = Labels.of(series, "series")
    past, new = np.split(labels.codes(series), [len(errors)])
    size, count = group_means(np.abs(errors), past, len(labels))
    usable = size > 0
    if usable.sum() < 2:
        return np.ones(len(past)), np.ones(len(new))
    usual = np.log(np.median(size[usable]))
    # The prior's pull falls with the square of the count: it steadies a few errors and leaves many alone.
    size = np.exp(shrunk(np.log(np.where(usable, size, np.nan)), count**2, usual, _PRIOR_ERRORS))
    return size[past], size[new]


def _order_statistics(errors: Array, levels: Sequence[float]) -> Array:
    """Quantiles at rank (n + 1)·level, which a new exchangeable error falls below with that probability."""
    return np.interp(np.array(levels) * (len(errors) + 1) - 1, np.arange(len(errors)), np.sort(errors))
