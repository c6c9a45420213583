"""The values around a gap. Every array has a row per series and a column per period, with NaN in the gaps."""

import numpy as np

from forecast_assets.methods.base import Array, Mask
from forecast_assets.panel.truth import Cells


def _last_given(given: Mask) -> Cells:
    return np.asarray(np.maximum.accumulate(np.where(given, np.arange(given.shape[1]), -1), axis=1))


def neighbours(given: Mask) -> tuple[Cells, Cells]:
    """The columns of the values before and after each cell. At an edge, both are the one that there is."""
    width = given.shape[1]
    before, after = _last_given(given), width - 1 - _last_given(given[:, ::-1])[:, ::-1]
    return np.where(before < 0, after, before) % width, np.where(after == width, before, after) % width


def carried(values: Array) -> Array:
    """The last value, and before the first one that one."""
    given = ~np.isnan(values)
    return values if given.all() else np.take_along_axis(values, neighbours(given)[0], axis=1)


def packed(values: Array, cells: Mask) -> Array:
    """Each row's `cells` side by side from the left, and NaN after them."""
    return np.take_along_axis(np.where(cells, values, np.nan), np.argsort(~cells, axis=1, kind="stable"), axis=1)


def spanned(cells: Mask) -> Mask:
    """From each row's first such cell through its last."""
    return np.asarray(np.logical_or.accumulate(cells, axis=1) & np.logical_or.accumulate(cells[:, ::-1], 1)[:, ::-1])


def row_medians(values: Array) -> Array:
    """A column, with NaN for a row that has no value."""
    medians, has_any = np.full((len(values), 1), np.nan), ~np.isnan(values).all(axis=1)
    medians[has_any] = np.nanmedian(values[has_any], axis=1, keepdims=True)
    return medians
