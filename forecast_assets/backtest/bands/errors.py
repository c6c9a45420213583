"""Quantiles for methods that give only a point, from their own earlier errors.

The errors are out of sample and were known at the fold's origin, so a band is as honest as the backtest behind it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from forecast_assets.backtest.records import FoldForecasts, ScoredFold
from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import Array
from forecast_assets.methods.combiners.arrays import Codes, group_means, rows_by_group, shrunk
from forecast_assets.methods.combiners.rows import Labels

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
    frames = (*(past.cases for past in earlier), fold.cases)
    groups = _shared(_Groups(tuple(map(id, frames)), frames))
    errors = np.concatenate([past.truth - past.points.get(method, np.nan) for past in earlier])
    size = _sizes(errors, *groups.series)
    errors /= size[: len(errors)]
    for past, new in groups.buckets:
        known, rows = errors[past], new[wanted[new]]
        known = known[~np.isnan(known)]
        if len(known) >= _MIN_ERRORS:
            spread = size[len(errors) + rows, None] * _order_statistics(known, config.quantiles)
            quantiles[rows] = point[rows, None] + spread
    return quantiles


@dataclass(frozen=True)
class _Groups:
    """The series and buckets of the earlier folds' cases, followed by those of the new fold's."""

    identities: tuple[int, ...]  # safe to compare, because holding the frames keeps their ids from being reused
    frames: tuple[pl.DataFrame, ...] = field(compare=False)

    def _codes(self, column: str) -> tuple[Codes, int]:
        joined = pl.concat([frame[column] for frame in self.frames]).to_frame()
        labels = Labels.of(joined, column)
        return labels.codes(joined), len(labels)

    @cached_property
    def series(self) -> tuple[Codes, int]:
        return self._codes("series")

    @cached_property
    def buckets(self) -> list[tuple[Codes, Codes]]:
        """Each bucket's earlier rows and new rows."""
        codes, count = self._codes("lead_bucket")
        past, new = np.split(codes, [len(codes) - self.frames[-1].height])
        return list(zip(rows_by_group(past, count), rows_by_group(new, count), strict=True))


@lru_cache(maxsize=4)
def _shared(groups: _Groups) -> _Groups:
    """Grouping costs more than all the rest, and is the same for every method of a fold."""
    return groups


def _sizes(errors: Array, series: Codes, count: int) -> Array:
    """The typical error of each case's series, so that large and small series can share one shape of errors."""
    size, known = group_means(np.abs(errors), series[: len(errors)], count)
    usable = size > 0
    if usable.sum() < 2:
        return np.ones(len(series))
    # The prior's pull falls with the square of the count: it steadies a few errors and leaves many alone.
    logs = shrunk(np.log(np.where(usable, size, np.nan)), known**2, np.log(np.median(size[usable])), _PRIOR_ERRORS)
    return np.exp(logs)[series]


def _order_statistics(errors: Array, levels: Sequence[float]) -> Array:
    """Quantiles at rank (n + 1)·level, which a new exchangeable error falls below with that probability."""
    return np.interp(np.array(levels) * (len(errors) + 1) - 1, np.arange(len(errors)), np.sort(errors))
