"""Arithmetic on rows of periods in which NaN is unknown.

A row's result is the same to the last bit whichever rows lie beside it and however much NaN precedes it. NumPy's own
sums do not promise that, because their grouping follows the array's shape.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array, Mask

Counts = NDArray[np.int64]
_BLOCK_CELLS = 500_000


def blocks(rows: int, columns: int) -> Iterator[slice]:
    """Slices of rows small enough to keep temporary arrays out of the peak memory."""
    size = max(1, _BLOCK_CELLS // max(columns, 1))
    return (slice(start, start + size) for start in range(0, max(rows, 1), size))


def by_period(values: Array) -> Iterator[Array]:
    """Blocks of rows with each period contiguous in memory, so that a step along all the rows is one operation."""
    return (np.asfortranarray(values[rows], np.float64) for rows in blocks(*values.shape))


def ratio(top: NDArray[np.number], bottom: NDArray[np.number]) -> Array:
    """The quotient, or NaN where the divisor is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


def zero_filled(values: Array) -> Array:
    unknown = np.isnan(values)
    return np.where(unknown, 0.0, values) if unknown.any() else values


def row_sum(values: Array) -> Array:
    """Added from left to right."""
    values, total = zero_filled(values), np.zeros(len(values))
    if len(values) < values.shape[1]:
        return values.cumsum(axis=1)[:, -1]
    for column in values.T:
        total += column
    return total


def row_mean(values: Array) -> Array:
    return ratio(row_sum(values), known(values))


def lower_median(values: Array, axis: int = 1) -> Array:
    """Of the known values, and the lower of two middle ones. The axis is kept, with NaN where none is known."""
    middle = (np.count_nonzero(~np.isnan(values), axis=axis, keepdims=True) - 1) // 2
    return np.take_along_axis(np.sort(values, axis=axis), middle, axis)


def median_of(members: Sequence[Array]) -> Array:
    """Place by place, over the members that are known there."""
    parts = blocks(len(members[0]), 8 * len(members))
    return np.concatenate([_median([member[part] for member in members]) for part in parts])


def _median(rows: list[Array]) -> Array:
    for last in range(1, len(rows)):  # an insertion sort, with NaN last
        for high in range(last, 0, -1):
            pair = rows[high - 1 : high + 1]
            rows[high - 1 : high + 1] = np.fmin(*pair), np.maximum(*pair)
    ordered = np.array(rows)
    count, places = known(ordered.T), np.arange(ordered.shape[1])
    return np.asarray((ordered[(count - 1) // 2, places] + ordered[count // 2, places]) / 2)


def counted(which: Mask) -> Counts:
    """How many are true in each row. Adding bytes is much faster than adding words."""
    return which.view(np.uint8).sum(axis=1, dtype=np.min_scalar_type(which.shape[1])).astype(np.int64)


def known(values: Array) -> Counts:
    return values.shape[1] - counted(np.isnan(values))


def lengths(values: Array) -> Counts:
    """The periods since each row began."""
    length, late = np.full(len(values), values.shape[1]), np.flatnonzero(np.isnan(values[:, :1]))
    length[late] = counted(np.logical_or.accumulate(~np.isnan(values[late]), axis=1))
    return length


def without_gaps(values: Array) -> Array:
    """Each row's known values in order, pushed to the right."""
    present = ~np.isnan(values)
    gapped = (present[:, :-1] & ~present[:, 1:]).any(axis=1)
    if not gapped.any():
        return values
    closed = values.copy(order="K")
    closed[gapped] = np.take_along_axis(values[gapped], np.argsort(present[gapped], axis=1, kind="stable"), axis=1)
    return closed


def last_columns(values: Array, width: int) -> Array:
    """Exactly `width` columns, with NaN before the first period."""
    missing = max(0, width - values.shape[1])
    return np.pad(values[:, -width:], ((0, 0), (missing, 0)), constant_values=np.nan)
