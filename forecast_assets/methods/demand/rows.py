"""Arithmetic on rows of periods in which NaN is unknown.

A row's result is the same to the last bit whichever rows lie beside it and however much NaN precedes it. NumPy's own
sums do not promise that, because their grouping follows the array's shape.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array

Counts = NDArray[np.int64]
_BLOCK_CELLS = 500_000


def blocks(rows: int, columns: int) -> Iterator[slice]:
    """Slices of rows small enough to keep temporary arrays out of the peak memory."""
    size = max(1, _BLOCK_CELLS // max(columns, 1))
    return (slice(start, start + size) for start in range(0, max(rows, 1), size))


def ratio(top: NDArray[np.number], bottom: NDArray[np.number]) -> Array:
    """The quotient, or NaN where the divisor is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


def row_sum(values: Array) -> Array:
    if not values.shape[1]:
        return np.zeros(len(values))
    return np.where(np.isnan(values), 0.0, values).cumsum(axis=1)[:, -1]


def row_mean(values: Array) -> Array:
    return ratio(row_sum(values), known(values))


def known(values: Array) -> Counts:
    return np.count_nonzero(~np.isnan(values), axis=1)


def lengths(values: Array) -> Counts:
    """The periods since each row began."""
    return np.logical_or.accumulate(~np.isnan(values), axis=1).sum(axis=1)


def without_gaps(values: Array) -> Array:
    """Each row's known values in order, pushed to the right."""
    present = ~np.isnan(values)
    gapped = (present[:, :-1] & ~present[:, 1:]).any(axis=1)
    if not gapped.any():
        return values
    closed = values.copy()
    closed[gapped] = np.take_along_axis(values[gapped], np.argsort(present[gapped], axis=1, kind="stable"), axis=1)
    return closed


def last_columns(values: Array, width: int) -> Array:
    """Exactly `width` columns, with NaN before the first period."""
    missing = max(0, width - values.shape[1])
    return np.pad(values[:, -width:], ((0, 0), (missing, 0)), constant_values=np.nan)
