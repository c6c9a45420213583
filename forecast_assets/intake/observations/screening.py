"""Rows whose time cannot be trusted: dates far from all others, and stamps that a clock change leaves unclear."""

from datetime import UTC, datetime, timedelta

import polars as pl

from forecast_assets.intake.observations.quality import Account, counted, place
from forecast_assets.intake.observations.spacing import STREAM

_YEAR = timedelta(days=366)


def without_stray_dates(rows: pl.DataFrame, account: Account) -> pl.DataFrame:
    """Without the few rows, such as one dated 1900 or 2099, that would stretch the panel over years of nothing."""
    time, count = pl.col("time"), pl.col("count")
    stamps = rows.group_by("time").len("count").sort("time").with_columns(gap=time.diff())
    usual = stamps["gap"].quantile(0.5, "lower")
    if not isinstance(usual, timedelta):
        return rows
    clusters = (
        stamps.group_by((pl.col("gap") > max(timedelta(days=60), 10 * usual)).fill_null(False).cum_sum())
        .agg(count.sum(), first=time.min(), last=time.max())
        .with_columns(few=count <= max(2, 0.01 * rows.height), placeholder=pl.col("first") == pl.col("last"))
    )
    body = clusters.filter((count == count.max()) | ~(pl.col("few") | pl.col("placeholder")))
    first, last = body.select(pl.col("first").min(), pl.col("last").max()).row(0)
    after = pl.col("first") - last
    distance = pl.max_horizontal(first - pl.col("last"), after)
    # A late stray does more harm than an early one, since it moves the origin of every forecast.
    is_late = (after > timedelta()) & ((count <= 0.001 * rows.height) | (pl.col("first") > datetime.now(UTC) + _YEAR))
    stray = clusters.filter(
        (distance > 30 * _YEAR) | (pl.col("few") & (is_late | (distance > max(2 * _YEAR, last - first))))
    )
    which = pl.any_horizontal(False, *(time.is_between(*span) for span in stray.select("first", "last").iter_rows()))
    return account.set_aside(rows, which, "the date is far from all others") if stray.height else rows


def with_repeated_hours_resolved(rows: pl.DataFrame) -> pl.DataFrame:
    """Where a series has a stamp of the repeated hour twice, the file's order tells which is which."""
    change, time, row = pl.col("clock_change"), pl.col("time"), pl.col("row")
    if not (rows["clock_change"] > 0).any():
        return rows
    stream = ("file", "saved_at", *STREAM)
    key = (*stream, "time", "known_at")
    newest_first = (time.first() > time.last()).over(stream)
    is_pair = (change > 0) & (pl.len().over(key) == 2)
    is_later = is_pair & ((row == row.max().over(key)) != newest_first)
    return rows.with_columns(
        time=pl.when(is_later).then(time + pl.duration(minutes=change)).otherwise(time),
        clock_change=pl.when(~is_pair).then(change),
    )


def without_unclear_hours(rows: pl.DataFrame, account: Account, *, lines: bool) -> pl.DataFrame:
    """A reading that cannot be placed is set aside. An order line stays, since its day is certain."""
    change = pl.col("clock_change")
    if not lines:
        rows = account.set_aside(rows, change == 0, "the stamp is in the hour that a clock change skips")
        return account.set_aside(rows, change > 0, "the stamp is in a repeated hour, and either can be meant")
    if (unclear := rows.filter(change.is_not_null())).height:
        account.warn(
            f"A clock change leaves the hour of {counted(unclear.height, 'line')} unclear; they count on their day. "
            f"See {place(unclear.row(0, named=True))}."
        )
    return rows
