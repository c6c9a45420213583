"""Public holidays as known covariates: the day itself, the days around it, and which holiday it is."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from forecast_assets.core.holidays import public_holidays
from forecast_assets.methods.base import Array

HOLIDAY, BEFORE, AFTER, NAME = NAMES = ("public_holiday", "before_holiday", "after_holiday", "holiday_name")
_BEFORE, _AFTER = 6, 3  # the days that feel a holiday
_MARGIN = 400  # days, so that the first and last periods have neighbours


def _by_day(codes: Sequence[str], first: np.datetime64, days: int) -> tuple[NDArray[np.int64], list[str]]:
    """The places of the holidays among so many days, and their names."""
    span = [int(str(each)[:4]) for each in (first, first + days)]
    named = {day: name for code in reversed(codes) for day, name in public_holidays(code, *span).items()}
    places = (np.array(sorted(named), "M8[D]") - first).astype(np.int64)
    return places, [named[day] for day in sorted(named)]


def _of_region(codes: Sequence[str], edges: NDArray[np.datetime64]) -> tuple[Array, NDArray[np.str_]]:
    first = edges[0].astype("M8[D]") - _MARGIN
    day = (edges.astype("M8[D]") - first).astype(np.int64)
    places, names = _by_day(codes, first, day[-1] + _MARGIN)
    places, labels = np.concatenate([[-_MARGIN], places, [day[-1] + 2 * _MARGIN]]), np.array(["", *names, ""])
    start, end = day[:-1], np.maximum(day[1:], day[:-1] + 1)
    inside, following = np.searchsorted(places, start), np.searchsorted(places, end)
    # By the week or longer, a period feels the holidays of the first days after it as much as of the very next day.
    before = (1 - (places[following] - end) / _BEFORE).clip(min=0)
    after = (1 - (start - 1 - places[inside - 1]) / _AFTER).clip(min=0)
    nearest = np.where(following > inside, inside, np.where(before >= after, following, inside - 1))
    is_felt = (following > inside) | (before > 0) | (after > 0)
    return np.array([following - inside, before, after], np.float64), np.where(is_felt, labels[nearest], "")


def holiday_covariates(
    regions: Sequence[tuple[str, ...]], edges: NDArray[np.datetime64]
) -> tuple[dict[str, Array], tuple[str, ...]]:
    """For series with these region codes, in the periods between local `edges`; and the labels of `holiday_name`."""
    distinct = sorted(set(regions))
    numbers, names = map(np.array, zip(*(_of_region(codes, edges) for codes in distinct), strict=True))
    labels = np.unique(np.append(names, ""))
    grids = [*numbers.swapaxes(0, 1), np.searchsorted(labels, names).astype(np.float64)]
    rows = slice(None) if len(distinct) == 1 else [distinct.index(each) for each in regions]
    return {name: grid[rows] for name, grid in zip(NAMES, grids, strict=True)}, tuple(map(str, labels))
