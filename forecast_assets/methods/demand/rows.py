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
    return (np.asfortranarray(values[rows]) for rows in blocks(*values.shape))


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


def median_of(members: Sequence[Array]) -> Array:
    """Place by place, over the members that are known there."""
    ordered = np.array(members)
    count = len(ordered) - counted(np.isnan(ordered).T)
    for part in (ordered[:, block] for block in blocks(ordered.shape[1], 4 * len(ordered))):
        for last in range(1, len(part)):  # an insertion sort, with NaN last
            for low, high in zip(part[last - 1 :: -1], part[last:0:-1], strict=True):
                low[:], high[:] = np.fmin(low, high), np.maximum(low, high)
    places = np.arange(ordered.shape[1])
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
