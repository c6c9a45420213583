"""A part of the panel that is missing from the newest period, such as one region, while the rest is as usual."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.panel.doubts.comparison import Comparison, named
from forecast_assets.panel.doubts.new_periods import is_christmas

_TIME, _VALUE = pl.col("time"), pl.col("value")
_WEEK, _MEMORY = timedelta(days=7), timedelta(days=480)  # a year, and enough before it to tell who was steady
_STEADY = 8  # weeks or months in a row
_FEWEST, _SHARE, _UNUSUAL = 6, 0.15, 3  # steady sellers that stop; their share; and that against the highest so far
_GROUP, _GROUP_SHARE = 3, 0.01  # series that sell


def _sold(data: Comparison, days: int) -> tuple[pl.Series, np.ndarray]:
    """Whether each series sold in each recent run of so many periods, less those in which none did before the last."""
    calendar, last = data.calendar, data.calendar.index_at(data.through) - 1
    parts = (data.stored.filter(data.through - _MEMORY <= _TIME), data.given.filter(data.end <= _TIME))
    rows = pl.concat(each.filter(_VALUE > 0) for each in parts)
    back = ((last - per_distinct(rows["time"], calendar.index)) // days).clip(0)
    series = rows["series"].unique().sort()
    sold = np.zeros((len(series), int(back.to_numpy().max(initial=0)) + 1), dtype=bool)
    sold[rows["series"].cast(pl.Enum(series)).to_physical().to_numpy(), back.to_numpy()] = True
    return series, sold[:, sold.any(axis=0) | (np.arange(sold.shape[1]) == 0)][:, ::-1]


def _missing_groups(data: Comparison, series: pl.Series, sold: np.ndarray) -> list[str]:
    """Those that have never paused."""
    counts = pl.DataFrame(sold, orient="row").group_by(data.group_of(series)).sum().drop_nulls()
    selling = counts.drop("group").to_numpy()
    before = selling[:, :-1]
    is_missing = (
        (selling[:, -1] == 0)
        & (before[:, -_STEADY:].min(axis=1) >= _GROUP)
        & (before[:, -1] >= _GROUP_SHARE * sold[:, -2].sum())
        & ((before > 0) == (before.cumsum(axis=1) > 0)).all(axis=1)
    )
    return counts["group"].filter(is_missing).to_list()


def missing_part(data: Comparison) -> Iterator[str]:
    """A whole group has no sales, or far more steady sellers stop at once than ever have. Days go by weeks."""
    calendar, days = data.calendar, max(_WEEK // data.calendar.length, 1)
    start = calendar.start_at(calendar.index_at(data.through) - days)
    if not data.is_demand or start < data.end or calendar.minutes or is_christmas(calendar, start, data.through):
        return
    series, sold = _sold(data, days)
    if sold.shape[1] <= _STEADY + 3:  # too short to show how many usually stop
        return
    steady = np.asarray(sliding_window_view(sold[:, :-1], _STEADY, axis=1).all(axis=2))
    stopped = steady & ~sold[:, _STEADY:]
    shares = stopped.sum(axis=0) / steady.sum(axis=0).clip(1)
    if sold[:, -1].any() and (groups := _missing_groups(data, series, sold)):
        yield f"From {data.day(start)} on there are no sales of any series of {named(groups)}, which has never paused."
    elif stopped[:, -1].sum() >= _FEWEST and shares[-1] >= max(_SHARE, min(_UNUSUAL * shares[:-1].max(initial=0), 1)):
        yield (
            f"From {data.day(start)} on there are no sales of {stopped[:, -1].sum():,} of the "
            f"{steady[:, -1].sum():,} series that sell in every period: {named(series.filter(stopped[:, -1]))}."
        )
