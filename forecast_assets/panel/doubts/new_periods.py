"""New periods that are unlike all before them. Peaks, closings, launches and a few delistings are ordinary."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise
from math import sqrt

import numpy as np
import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.intake.observations.quality import counted
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.panel.doubts.comparison import CELL, Comparison, amount, named

_TIME, _VALUE, _PERIOD = pl.col("time"), pl.col("value"), pl.col("period")
_WEEK, _MONTH = timedelta(days=7), timedelta(days=28)
_EARLIER = 8  # periods that show what is usual
_DUE_ROWS = 10  # in a silence, for it to be no chance
_LARGE = (0.02, 0.1)  # of the total: a series is large at three times the average, but within these limits
THIN = 0.7  # of the series that were to be expected


def is_christmas(calendar: Calendar, start: datetime, end: datetime) -> bool:
    """Whether this time is short, and lies in or beside the days from Christmas Eve to New Year."""
    days = (calendar.date_at(start) + timedelta(days=each) for each in range((end - start).days + 1))
    return end - start < _MONTH and any(
        (day.month, day.day) >= (12, 24) or (day.month, day.day) < (1, 3) for day in days
    )


def _by_period(data: Comparison) -> tuple[Calendar, pl.DataFrame]:
    """The values as they would stand, in numbered periods of a day or more."""
    calendar = data.calendar if data.calendar.minutes is None else Calendar("day", data.calendar.timezone)
    rows = data.stored.join(data.revised, on=CELL, how="anti") if data.revised.height else data.stored
    rows = pl.concat([rows, data.changed]).drop_nulls("value")
    rows = rows.select("series", _VALUE.abs(), period=per_distinct(rows["time"], calendar.index))
    return calendar, rows if calendar == data.calendar else rows.group_by("series", "period").agg(_VALUE.sum())


def skipped_periods(data: Comparison) -> Iterator[str]:
    """Periods with no row before new ones: an export that was missed, or a file with the wrong dates."""
    if not data.is_demand or data.through <= data.end:
        return
    calendar = data.calendar
    filled = pl.concat([data.stored["time"].unique(), data.given["time"].unique()]).unique().sort()
    longest = 0
    for before, after in pairwise(per_distinct(filled, calendar.index).to_list()):
        if (skipped := after - before - 1) <= longest:
            continue
        start, end = calendar.start_at(before + 1), calendar.start_at(after)
        # A silence inside one file is a closing, unless it is very long. Where it is unknown, it does little harm.
        is_missed = data.zeros and not any(first <= start and end <= last for first, last in data.reach.files)
        is_long = end - start >= (_WEEK if is_missed else 2 * _MONTH) and (is_missed or skipped > 1.5 * longest + 1)
        if is_christmas(calendar, start, end):
            continue
        if end >= data.end and is_long:
            series = data.stored.filter(calendar.start_at(before) == _TIME)["series"]
            yield (
                f"No series has a row in the {counted(skipped, 'period')} from {data.day(start)}, though later ones "
                f"have come. An export may be missing, or have the wrong dates. It affects {named(series)}."
            )
        longest = skipped


def skipped_days(data: Comparison) -> Iterator[str]:
    """A part of a new period that no export covers, so that its total would be too low."""
    calendar, edges = data.calendar, data.reach.stored.sort("period")
    if not data.is_demand or data.through <= data.end or edges.height < 3:
        return
    pauses = zip(edges["last"], edges["first"][1:], strict=False)
    longest = max((end - start for start, end in pauses if not is_christmas(calendar, start, end)), default=_WEEK)
    covered, rows = edges.select(pl.max("last"), pl.col("rows").tail(_EARLIER).median()).row(0)
    for first, last in sorted(data.reach.files):
        gap, number = first - covered, calendar.index_at(covered)
        inside = min(first, data.through) - max(covered, data.end)  # the part in new, complete periods
        if (
            gap > 2 * longest
            and inside >= _WEEK
            and rows * (inside / calendar.length) >= _DUE_ROWS
            and calendar.index_at(first) <= number + 1
            and not is_christmas(calendar, covered, first)
        ):
            yield (
                f"No export covers the days between {data.day(covered)} and {data.day(first)}, so a period's total "
                f"would be too low. It affects {named(data.given.filter(data.end <= _TIME)['series'].unique())}."
            )
        covered = max(covered, last)


def _has_paused_before(rows: pl.DataFrame, absent: pl.DataFrame, until: int) -> bool:
    """Whether these same series have been away together before, as on a holiday or out of season."""
    among = pl.col("series").is_in(absent["series"].implode()) & pl.col("counts")
    present = rows.filter(until > _PERIOD).group_by("period").agg(among.sum()).sort("period")["series"]
    return bool(((present <= 0.2 * present.cum_max()) & (present.cum_max() >= 0.7 * absent.height)).any())


def _thin(data: Comparison, calendar: Calendar, rows: pl.DataFrame, share: float) -> Iterator[str]:
    """`counts` marks the rows that show a series to be present."""
    lag = 7 if calendar.length < _WEEK else 1  # days are compared with the same day of the week
    first, last = calendar.index_at(data.end), calendar.index_at(data.through) - 1
    recent = rows.filter("counts", 2 * first - last - lag * (_EARLIER + 2) <= _PERIOD).select(
        "series", "value", "period"
    )
    present = cache(lambda period: recent.filter(period=period))

    @cache
    def staying(since: int, until: int) -> pl.DataFrame:
        return present(since).join(present(until), on="series")

    pairs = [(period - lag, period) for period in range(last if lag > 1 else max(first, last - 5), last + 1)]
    for since, period in dict.fromkeys([*pairs, (first - 1 - (first - 1 - last) % lag, last)]):
        cohort, stayed, step = present(since), staying(since, period), period - since
        earlier = [each for each in range(since - step, since - step - lag * _EARLIER, -lag) if present(each).height]
        shares = [staying(each, each + step).height / present(each).height for each in earlier]
        if not shares or is_christmas(calendar, calendar.start_at(period), calendar.start_at(period + 1)):
            continue
        usual = float(np.median(shares))
        expected, chance = usual * cohort.height, min(usual, 0.96)
        spread = max(
            sqrt(cohort.height * chance * (1 - chance)),
            1.5 * cohort.height * np.median(np.abs(np.subtract(shares, usual))),
        )
        sells_less = stayed.select(pl.col("value_right").sum() <= 0.6 * _VALUE.sum()).item()
        usual_count = float(np.median([present(each).height for each in (since, *earlier)]))
        if (
            stayed.height > (share if usual >= 0.8 else share / 2) * min(expected, usual_count)
            or expected - stayed.height < max(2, 4 * spread)
            # On a quiet day or in a quiet week, those that do sell also sell less.
            or (data.zeros and calendar.length < _MONTH and sells_less)
        ):
            continue
        absent = cohort.join(stayed, on="series", how="anti")
        if not _has_paused_before(rows, absent, since):
            yield (
                f"The period from {data.day(calendar.start_at(period))} has data for only {stayed.height:,} of the "
                f"{cohort.height:,} series that the period from {data.day(calendar.start_at(since))} has. "
                f"It lacks {named(absent['series'])}."
            )


def thin_periods(data: Comparison, share: float = THIN) -> Iterator[str]:
    """A new period that lacks many of the series, far more than come and go as a rule."""
    if not data.is_demand or data.through <= data.end:
        return
    calendar, rows = _by_period(data)
    if calendar.index_at(data.through) == calendar.index_at(data.end):
        return
    # A written 0 is data. Only most of a whole month's being 0 is not believed.
    tests = [(_VALUE > 0 if data.zeros else pl.lit(True), share)]
    tests += [(_VALUE > 0, 0.25)] if calendar.length >= _MONTH and not data.zeros else []
    for counts, least in tests:
        for reason in _thin(data, calendar, rows.with_columns(counts=counts), least):
            yield reason
            return


def missing_seller(data: Comparison) -> Iterator[str]:
    """A large series that has not missed a week or month, and has no row in the newest. A small one is a stock-out."""
    calendar = data.calendar
    last = calendar.start_at(calendar.index_at(data.through) - 1)
    if not data.is_demand or last < data.end or calendar.length < _WEEK or is_christmas(calendar, last, data.through):
        return
    times = data.stored["time"].unique().top_k(round(15 * _MONTH / calendar.length) + _EARLIER)
    past = data.stored.filter(_TIME.is_in(times.implode()), _VALUE > 0)
    is_recent = _TIME.is_in(times.top_k(_EARLIER).implode())
    sellers = past.group_by("series").agg(
        pl.len(), first=_TIME.min(), usual=_VALUE.filter(is_recent).median(), least=_VALUE.filter(is_recent).min()
    )
    usual, total = pl.col("usual"), past.filter(is_recent).select(_VALUE.sum() / _TIME.n_unique()).item()
    large = sellers.filter(
        usual >= total * data.shards * np.clip(3 / max(sellers.height * data.shards, 1), *_LARGE),
        pl.col("least") >= usual / 4,
        pl.col("len") >= _EARLIER,
        pl.col("len") == len(times) - pl.lit(times.sort()).search_sorted(pl.col("first")),
    )
    absent = large.join(data.given.filter(time=last), on="series", how="anti").sort(-usual, "series")
    for series, value in absent.select("series", "usual").head(1).iter_rows():
        others = f" Nor has it one of {named(absent['series'][1:])}." if absent.height > 1 else ""
        yield (
            f"The period from {data.day(last)} has no row of '{series}', which sells about {amount(value)} in every "
            f"period, or {value / total / data.shards:.0%} of the total.{others}"
        )
