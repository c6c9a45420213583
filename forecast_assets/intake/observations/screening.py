"""Rows whose time cannot be trusted: dates far from all others, and stamps that a clock change leaves unclear."""

from datetime import UTC, datetime, timedelta

import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.intake.observations.quality import Account, counted, place
from forecast_assets.intake.observations.spacing import STREAM

_DAY, _YEAR = timedelta(days=1), timedelta(days=366)
_STRAY = "the date is far from all others"
_TIME, _COUNT = pl.col("time"), pl.col("count")


def _in_other_eras(stamps: pl.DataFrame) -> pl.Expr:
    """The few rows, such as one dated 1900 or 2099, that would stretch the panel over years of nothing."""
    usual, total = stamps["time"].diff().quantile(0.5, "lower"), stamps["count"].sum()
    if not isinstance(usual, timedelta):
        return pl.lit(False)
    clusters = (
        stamps.group_by((_TIME.diff() > max(60 * _DAY, 10 * usual)).fill_null(False).cum_sum().alias("cluster"))
        .agg(_COUNT.sum(), first=_TIME.min(), last=_TIME.max())
        .with_columns(few=max(2, 0.01 * float(total)) >= _COUNT, placeholder=pl.col("first") == pl.col("last"))
    )
    body = clusters.filter((_COUNT.max() == _COUNT) | ~(pl.col("few") | pl.col("placeholder")))
    first, last = body.select(pl.col("first").min(), pl.col("last").max()).row(0)
    distance, now = pl.max_horizontal(first - pl.col("last"), pl.col("first") - last), datetime.now(UTC)
    is_to_come = (pl.col("first") > now) & (pl.col("first") > pl.col("last").filter(_COUNT.max() == _COUNT).min())
    stray = clusters.filter(
        (distance > 30 * _YEAR)
        | (pl.col("few") & (distance > max(2 * _YEAR, last - first)))
        | (is_to_come & (pl.col("first").min() < now) & (total / 4 > _COUNT))
    )
    return pl.any_horizontal(False, *(_TIME.is_between(*span) for span in stray.select("first", "last").iter_rows()))


def _first_beyond(days: pl.DataFrame, shortest: timedelta) -> datetime | None:
    """Where a few last rows begin that follow a silence in which many were due. The days can run backwards."""
    total = float(days["count"].sum())
    days = days.with_columns(gap=_TIME.diff().abs(), beyond=_COUNT.cum_sum(reverse=True))
    gap, beyond = pl.col("gap"), pl.col("beyond")
    is_one_invoice = (beyond == _COUNT) & (gap > 27 * _DAY) & (gap.median() < 6 * _DAY)
    body = days.filter(beyond > max(2, min(0.01 * total, 50)), ~is_one_invoice.fill_null(False))
    if body.height < 3:  # such as one month's table, which has no pace to go by
        found = days.slice(max(body.height, 1)).filter(gap > max(45 * _DAY, shortest), 8 * beyond <= total)
        return found["time"][0] if found.height else None
    recent = body.tail(60)
    pace = recent["count"].tail(-1).sum() / (recent["gap"].sum() / _DAY)  # type: ignore[operator]
    # One row is a whole day of a single series, and days on which that is closed are no cause for doubt.
    is_thin = beyond < recent.select(_COUNT.median()).item() / 2
    found = days.slice(body.height).filter(
        gap > 1.5 * body.select(gap.max()).item(),
        gap > shortest,
        is_thin | (gap > 27 * _DAY),
        8 * beyond <= pace * gap.dt.total_days(),
    )
    return found["time"][0] if found.height else None


def _beyond_silences(stamps: pl.DataFrame) -> pl.Expr:
    """A mistyped month or year. A late one does more harm, since it moves the origin of every forecast."""
    days = stamps.group_by(day := _TIME.dt.truncate("1d")).agg(_COUNT.sum()).sort("time")
    late, early = _first_beyond(days, 2 * _DAY), _first_beyond(days.reverse(), 60 * _DAY)
    return (day >= pl.lit(late, INSTANT)) | (day <= pl.lit(early, INSTANT))


def _misdated(rows: pl.DataFrame, stamps: pl.DataFrame) -> pl.Expr:
    """In a full table of weeks or months: a last stamp with a few series, each of which lacks a row shortly before."""
    recent = stamps.tail(7)
    usual, gap = recent.select(_COUNT.median(), _TIME.diff().min()).row(0)
    if recent.height < 4 or gap < 6 * _DAY or recent["count"][-1] > usual / 3:
        return pl.lit(False)
    last = recent["time"][-1]
    counts = (
        rows.filter(_TIME.is_between(recent["time"][0], last), pl.col("value").is_not_null())
        .group_by(STREAM)
        .agg(stamps=_TIME.n_unique(), is_last=_TIME.max() == last, is_old=_TIME.min() == recent["time"][0])
    )
    stamped, few = pl.col("stamps"), counts.filter("is_last")
    is_full = counts.filter(~pl.col("is_last")).select((stamped == recent.height - 1).mean() >= 0.8).item()
    lacks_one = few.select((pl.col("is_old") & (stamped == recent.height - 1)).all()).item()
    return (last == _TIME) & pl.lit(bool(is_full and lacks_one))


def without_stray_dates(rows: pl.DataFrame, account: Account, stored: tuple[datetime, datetime] | None) -> pl.DataFrame:
    """Without the few rows whose dates are mistyped or placeholders. One within the `stored` span is believed."""
    doubted = ~_TIME.is_between(*stored, closed="left") if stored else pl.lit(True)
    stamps = rows.group_by("time").agg(count=pl.len(), valued=pl.col("value").count()).sort("time")
    strays = stamps.filter(_in_other_eras(stamps) & doubted)
    # Blank rows ahead, as in a plan, say nothing of where the data ends.
    stamps = stamps.join(strays, on="time", how="anti").select("time", count="valued").filter(_COUNT > 0).sort("time")
    beyond = stamps.filter(_beyond_silences(stamps) & doubted)
    misdated = stamps.filter(_misdated(rows, stamps.join(beyond, on="time", how="anti").sort("time")) & doubted)
    if strays.height:
        rows = account.set_aside(rows, _TIME.is_in(strays["time"].implode()), _STRAY)
    if (times := pl.concat([beyond["time"], misdated["time"]])).len():
        rows = account.set_aside(rows, _TIME.is_in(times.implode()) & pl.col("value").is_not_null(), _STRAY)
    return rows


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
