"""Data that would lose or rewrite stored history. Cancelled lines, late lines and corrected values are ordinary."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from forecast_assets.intake.observations.quality import counted
from forecast_assets.panel.doubts.comparison import CELL, Comparison, amount, named

_TIME, _VALUE, _WAS = pl.col("time"), pl.col("value"), pl.col("was")
_FAR = 1.8  # a factor, so that a history that is counted twice is beyond it
_RECENT = 6  # periods
_LOST, _MANY_ROWS = 0.25, 20
_AS_FAR = 1 / 3  # of values move as far as from the period before. Another period's do so in half of the series.


def cut_short(data: Comparison) -> Iterator[str]:
    """An export that stops inside a period of which the store has later rows."""
    last, stored_last = data.reach.last, data.reach.stored_last
    if last is None or stored_last is None or last >= stored_last:
        return
    start = data.calendar.start_at(data.calendar.index_at(last))
    lower = data.revised.filter(start == _TIME, _VALUE < _WAS)["series"]
    if data.reach.is_partial:
        lower = data.stored.filter(start == _TIME)["series"]
    if lower.len():
        yield (
            f"The export looks cut short: it stops on {data.day(last)}, but the store has later rows of that period, "
            f"up to {data.day(stored_last)}. It affects {named(lower)}."
        )


def lost_rows(data: Comparison) -> Iterator[str]:
    """A stored period that loses far more of its rows than are ever cancelled, and of its total with them."""
    totals = data.stored.group_by("time").agg(total=_VALUE.sum())
    found = (
        data.revised.group_by("time")
        .agg("series", lost=(_WAS - _VALUE).sum())
        .join(totals, on="time")
        .join(data.reach.stored.select(time="period", had="rows"), on="time")
        .join(data.reach.given.select("rows", time="period"), on="time")
        .filter(
            pl.col("had") - pl.col("rows") >= (_LOST * pl.col("had")).clip(_MANY_ROWS),
            pl.col("lost") >= _LOST / 2 * pl.col("total"),
        )
    )
    for row in found.sort("time").head(1).iter_rows(named=True):
        yield (
            f"The export has only {row['rows']:,} rows in the period from {data.day(row['time'])}, of which the store "
            f"has seen {row['had']:,}. It affects {named(row['series'])}."
        )


def last_years_dates(data: Comparison) -> Iterator[str]:
    """Values that are due now, but would replace those of a year ago: a whole file's, or single series'."""
    calendar = data.calendar
    if not data.is_demand or data.revised.is_empty() or calendar.minutes is not None:
        return
    day = calendar.date_at(data.end) - timedelta(days=360 if calendar.length > timedelta(days=1) else 365)
    number = calendar.index_at(calendar.midnight_at(day))
    start, end = calendar.start_at(number), calendar.start_at(number + 1)
    revised = data.revised.filter(pl.len().over("series") == 1, start == _TIME, _VALUE != 0)
    if data.through > data.end:
        due = data.given.filter(data.end == _TIME, _VALUE.is_not_null())
        going = data.stored.filter(_TIME.max() == _TIME, not data.zeros)  # a missing row must be no mere zero
        revised = revised.join(due, on="series", how="anti").join(going, on="series", how="semi")
    elif 2 * revised.height <= data.stored.filter(start == _TIME, _VALUE != 0).height or not any(
        start <= first and last < end for first, last in data.reach.files
    ):
        return
    if revised.height and end < data.end:
        yield (
            f"The year may be mistyped. The period from {data.day(data.end)} is due, but the stored values from "
            f"{data.day(start)} would be replaced instead. It affects {named(revised['series'])}."
        )


def misdated_file(data: Comparison) -> Iterator[str]:
    """A file of one stored period whose values are as unlike the stored ones as another period's, and none is new."""
    if not data.is_demand or data.through > data.end or data.revised.is_empty():
        return
    index = data.calendar.index_at
    alone = [data.calendar.start_at(index(first)) for first, last in data.reach.files if index(first) == index(last)]
    if (moved := data.revised.filter(_TIME.is_in(alone))).is_empty():
        return
    sold = data.stored.filter(_VALUE != 0)
    steps = sold.sort("time").select(*CELL, step=(_VALUE - _VALUE.shift().over("series")).abs())
    is_far = ((_VALUE - _WAS).abs() >= pl.col("step")).filter(pl.col("step") > 0).mean() >= _AS_FAR
    found = moved.join(steps, on=CELL).group_by("time").agg("series", pl.len(), far=is_far, up=(_VALUE > _WAS).mean())
    found = found.join(sold.group_by("time").agg(stored=pl.len()), on="time")
    found = found.filter("far", pl.col("len") >= (0.8 * pl.col("stored")).clip(8), pl.col("up").is_between(0.1, 0.9))
    for time, series in found.sort("time").select("time", "series").head(1).iter_rows():
        yield (
            f"A file would replace nearly all values of the period from {data.day(time)}, and that from "
            f"{data.day(data.end)} is still due. Its dates may be wrong. It affects {named(series)}."
        )


def _stopped(data: Comparison) -> pl.Series:
    """The steady sellers that have nothing in the new periods."""
    recent = data.stored["time"].unique().top_k(_RECENT)
    sales = data.stored.filter(_TIME.is_in(recent.implode()), _VALUE > 0).group_by("series").len()
    steady = sales.filter(pl.col("len") == len(recent), data.through > data.end)
    return steady.join(data.given.filter(data.end <= _TIME), on="series", how="anti")["series"]


def rewritten_series(data: Comparison) -> Iterator[str]:
    """A series that loses whole periods, or most of whose values become far larger or smaller."""
    if data.revised.is_empty():
        return
    is_far = (_VALUE.abs() * _FAR <= _WAS.abs()) | (_VALUE.abs() >= _FAR * _WAS.abs())
    covered = data.stored.filter(_VALUE != 0).join(data.given.select("time").unique(), on="time", how="semi")
    gone, far = pl.col("gone"), pl.col("far")
    is_lost = (gone >= 2) | ((gone == 1) & pl.col("series").is_in(_stopped(data).implode()))
    found = (
        data.revised.group_by("series")
        .agg(
            gone=((_VALUE == 0) & (pl.col("blank") | data.zeros)).sum(), far=is_far.sum(), change=(_VALUE - _WAS).sum()
        )
        .join(covered.group_by("series").agg(covered=pl.len()), on="series")
        .filter((is_lost & data.is_demand) | ((far >= 3) & (2 * far > pl.col("covered"))))
        .join(data.stored.group_by("series").agg(was=_VALUE.sum()), on="series")
        .sort(-pl.col("change").abs(), "series")
    )
    for verb, some in (("fall", found.filter(pl.col("change") < 0)), ("rise", found.filter(pl.col("change") > 0))):
        for series, was, change in some.select("series", "was", "change").head(1).iter_rows():
            others = f" So would that of {named(some['series'][1:])}." if some.height > 1 else ""
            yield f"The stored history of '{series}' would {verb} from {amount(was)} to {amount(was + change)}.{others}"


def rewritten_periods(data: Comparison) -> Iterator[str]:
    """A stored period whose total moves far, in several series, and away from what is usual."""
    if not data.is_demand or data.revised.is_empty():
        return
    totals = data.stored.group_by("time").agg(was=_VALUE.abs().sum())
    usual = totals.filter(_WAS > 0).select(_WAS.median()).item()
    before = totals.sort("time")["was"].tail(2)[0]
    is_being_filled = (pl.lit(totals["time"].max()) == _TIME) & (0.8 * max(usual, before) > _WAS)
    found = (
        data.revised.group_by("time")
        .agg("series", change=(_VALUE.abs() - _WAS.abs()).sum())
        .join(totals, on="time")
        .with_columns(value=_WAS + pl.col("change"))
        .filter(
            pl.col("series").list.len() >= 3,
            (_VALUE * _FAR <= _WAS) | ((_VALUE >= _FAR * _WAS) & ~is_being_filled),
            (_VALUE / usual).log().abs() > (_WAS / usual).log().abs(),
        )
        .sort("time")
    )
    for row in found.head(1).iter_rows(named=True):
        more = f", and {counted(found.height - 1, 'more period')} likewise" if found.height > 1 else ""
        yield (
            f"The stored total of the period from {data.day(row['time'])} would go from {amount(row['was'])} to "
            f"{amount(row['value'])}{more}. It affects {named(row['series'])}."
        )
