"""What was decided at an origin, as a table that a person can read."""

from itertools import groupby

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.calendar import INSTANT, WEEKDAYS, Calendar
from forecast_assets.core.tables import KEY, Table
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import blocks, zero_filled
from forecast_assets.panel.shape.engine import Shape
from forecast_assets.panel.shape.states import PeriodState

SHAPES = Table(
    "shapes",
    "What was decided about each demand series at the cutoff: a row per stretch of periods that is not ordinary.",
    {
        **KEY,
        "shape": (pl.String, "closed, out_of_season, not_launched, dead, stock_out, one_off or ignored."),
        "first": (INSTANT, "The start of the first period; null for a weekly pattern."),
        "last": (INSTANT, "The start of the last period, which can be one that is forecast."),
        "periods": (pl.Int32, "How many periods."),
        "recorded": (pl.Float64, "Their sales."),
        "counted": (pl.Float64, "The part of a one-off order's period that models learn from."),
        "pattern": (pl.String, "For a series that closes every week, when it is open."),
        "stated": (pl.Boolean, "Whether the config says so, and not the sales."),
    },
)
_NAMES = pl.Series([state.name.lower() for state in PeriodState])


def shapes_table(shape: Shape, recorded: Array, series: pl.Series, calendar: Calendar) -> pl.DataFrame:
    starts = pl.Series(shape.times).dt.replace_time_zone(calendar.timezone, ambiguous="earliest", non_existent="null")
    starts, width, parts = starts.dt.convert_time_zone("UTC").backward_fill(), recorded.shape[1], []
    for rows in blocks(*shape.states.shape):
        states, stated, names = shape.states[rows].copy(), shape.stated[rows] != PeriodState.LIVE, series[rows]
        sales = np.pad(zero_filled(recorded[rows]), ((0, 0), (0, len(starts) - width)))
        weekly, patterns = _weekly(states == PeriodState.CLOSED, shape.times, calendar)
        found = {"periods": weekly.sum(axis=1), "recorded": (sales * weekly).sum(axis=1), "pattern": patterns}
        closed = pl.DataFrame({"series": names, "shape": "closed", "stated": (stated & weekly).any(axis=1), **found})
        states[weekly] = PeriodState.LIVE
        # A stretch passes over the closed periods within it.
        row, column = np.nonzero(states)
        place = (~weekly).cumsum(axis=1)[row, column] + row * (len(starts) + 1)
        state = states[row, column]
        first = np.flatnonzero((np.diff(place, prepend=-1) != 1) | (np.diff(state, prepend=0) != 0))
        last = np.append(first, len(row))[1:] - 1
        counted = shape.values[rows][row[first], column[first].clip(max=width - 1)]
        stretches = {
            "series": names.gather(row[first]),
            "shape": _NAMES.gather(state[first]),
            "first": starts.gather(column[first]),
            "last": starts.gather(column[last]),
            "periods": last - first + 1,
            "recorded": np.add.reduceat(sales[row, column], first),
            "counted": np.where(state[first] == PeriodState.ONE_OFF, counted, np.nan),
            "stated": stated[row[first], column[first]],
        }
        parts += [closed.filter(pl.col("periods") > 0), pl.DataFrame(stretches, nan_to_null=True)]
    return SHAPES.concat(parts).sort("series", "first", maintain_order=True)


def _weekly(closed: Mask, times: NDArray[np.datetime64], calendar: Calendar) -> tuple[Mask, pl.Series]:
    """The closed periods that follow the pattern of the latest weeks, and that pattern in words."""
    per_day = calendar.periods_a_day
    if not per_day or not closed.any():
        return np.zeros_like(closed), pl.Series([None] * len(closed), dtype=pl.String)
    slot = (times - np.datetime64("1970-01-05")) // np.timedelta64(calendar.length) % (7 * per_day)  # from a Monday
    always = np.ones((len(closed), 7 * per_day), bool)
    for back in range(3):
        week = slice(-(back + 1) * 7 * per_day, -back * 7 * per_day or None)
        always[:, slot[week]] &= closed[:, week]
    always &= np.isin(np.arange(7 * per_day), slot)
    distinct, which = np.unique(always, axis=0, return_inverse=True)
    return closed & always[:, slot], pl.Series([_in_words(each.reshape(7, -1)) for each in distinct]).gather(which)


def _in_words(closed: Mask) -> str:
    parts = []
    for hours, days in groupby(range(7), lambda day: _hours(closed[day])):
        first, *others = (WEEKDAYS[day].title() for day in days)
        if hours is not None:
            parts.append(f"{first}{f' to {others[-1]}' if others else ''}{hours}")
    return "; ".join(parts) or "never"


def _hours(closed: Mask) -> str | None:
    if closed.all() or not closed.any():
        return None if closed.all() else ""
    edges = np.flatnonzero(np.diff(closed, prepend=True, append=True)) * 1440 // len(closed)
    return " " + ", ".join(f"{a // 60:02}:{a % 60:02}-{b // 60:02}:{b % 60:02}" for a, b in edges.reshape(-1, 2))
