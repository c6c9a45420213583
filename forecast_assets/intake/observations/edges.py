"""Where an export begins and ends. A period that it holds only a part of must not count as a whole one."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.intake.observations.known import EDGES
from forecast_assets.intake.observations.quality import Account, PartialPeriod, counted
from forecast_assets.intake.observations.spacing import STREAM

_PERIOD, _TIME = pl.col("period"), pl.col("time")
_LAST_STAMPS = 10_000
_FEWEST_LINES = 12


def edges_of(rows: pl.DataFrame, *, lines: bool = False) -> pl.DataFrame:
    """Only with `lines` are the copies among them counted."""
    valued, times = rows.lazy().filter(pl.col("value").is_not_null()), pl.col("len")
    counts = {"rows": pl.len(), "lines": pl.lit(0), "copied": pl.lit(0)}
    if lines:
        valued = valued.group_by("period", *STREAM, "time", "value").len()
        copied = pl.max_horizontal((times % copies == 0).sum() for copies in (2, 3))
        counts = {"rows": times.sum(), "lines": pl.len(), "copied": copied}
    return EDGES.conform(valued.group_by("period").agg(first=_TIME.min(), last=_TIME.max(), **counts).collect())


def are_doubled(edges: pl.DataFrame) -> bool:
    """Whether these periods' lines come in pairs or threes. Even at a busy till only half of them do so by chance."""
    return bool(edges["lines"].sum() >= _FEWEST_LINES and edges["copied"].sum() >= 0.95 * float(edges["lines"].sum()))


def pooled_edges(shards: Sequence[pl.DataFrame]) -> pl.DataFrame:
    counts = pl.sum("rows", "lines", "copied")
    return EDGES.conform(pl.concat(shards).group_by("period").agg(pl.min("first"), pl.max("last"), counts))


@dataclass(frozen=True)
class Stamping:
    """How an export's lines lie over time, late ones included."""

    edges: pl.DataFrame  # EDGES
    stamps: pl.DataFrame  # the last ones, each with its `period` and the `len` of its lines

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Stamping":
        return cls(edges_of(rows), rows.group_by("period", "time").len().top_k(_LAST_STAMPS, by="time"))

    @classmethod
    def over(cls, shards: Sequence["Stamping"]) -> "Stamping":
        stamps = pl.concat(each.stamps for each in shards).group_by("period", "time").sum()
        return cls(pooled_edges([each.edges for each in shards]), stamps.top_k(_LAST_STAMPS, by="time"))


def uncovered(earlier: pl.Series, later: pl.Series) -> int:
    """Of two exports' counts of lines over time: how many steps pass before the later one really begins.

    A backdated line does not make an export begin earlier.
    """
    lacking = (earlier / 2 - later).cum_sum()
    return int(lacking.arg_max() or 0) + 1 if (lacking > 0).any() else 0


def _begins_inside(period: dict[str, Any], stamps: pl.DataFrame) -> bool:
    """Whether the export's lines of a stored period are its last ones again, rather than late ones."""
    if period["last_own"] is None or period["last_own"] < period["last"] or period["first_own"] > period["last"]:
        return False
    # An export that began on the period's last stamp would have that stamp's other lines too.
    fewest = stamps.filter(period["period"] < _PERIOD).select(pl.col("len").quantile(0.1)).item()
    return bool(2 * period["rows_own"] > (fewest or 0))


def late_lines_until(spread: Stamping, stored: pl.DataFrame) -> datetime | None:
    """The last stored period of which the export holds only a few late lines, before those that it repeats."""
    own = spread.edges
    shared = stored.filter(own["period"].min() <= _PERIOD).join(own, on="period", how="left", suffix="_own")
    shared = shared.sort("period").with_columns(pl.col("rows_own").fill_null(0))
    before = shared.head(uncovered(shared["rows"], shared["rows_own"]))
    if before.height and _begins_inside(before.row(-1, named=True), spread.stamps):
        before = before.head(-1)
    if before.is_empty() or (body := own.filter(before["period"][-1] < _PERIOD)).is_empty():
        return None
    return before["period"][-1] if before["rows_own"].sum() <= max(2, body.select(pl.max("rows")).item() / 4) else None


@dataclass(frozen=True)
class Rhythm:
    """How near to a period's edges its rows usually come. `step` is a regular table's spacing; lines have none."""

    calendar: Calendar
    step: timedelta | None
    edges: pl.DataFrame  # the export's, and the stored ones of other periods
    silence: float  # microseconds: the longest time with no row inside a usual period

    @classmethod
    def of(cls, rows: pl.DataFrame, stored: pl.DataFrame, calendar: Calendar, step: timedelta | None) -> "Rhythm":
        gaps = rows.lazy().select("period", "time").unique().group_by("period").agg(_TIME.sort().diff().max())
        silence = gaps.select(_TIME.dt.total_microseconds().quantile(0.5, "lower")).collect().item()
        return cls(calendar, step, pl.concat([stored, edges_of(rows)]).unique("period", keep="last"), silence or 0)

    def _is_unusual(self, period: datetime, margin: pl.Expr) -> bool:
        margins = self.edges.select("period", margin=margin.dt.total_microseconds())
        own, others = margins.filter(period=period)["margin"].item(), margins.filter(period != _PERIOD)
        least, low, middle, high, wide = (
            others["margin"].quantile(share, "nearest") or 0 for share in (0, 0.25, 0.5, 0.75, 0.9)
        )
        if self.step is not None:
            return bool(own > max(wide, self.step // TICK) + 0.1 * (self.step // TICK))
        length = self.calendar.length // TICK
        if others.is_empty():
            return bool(own > max(0.15 * length, self.silence))
        # A few quiet periods do not widen what is usual, but a closing at the same time last year does.
        year_ago = others.filter((_PERIOD - period + timedelta(days=365)).abs() < self.calendar.length / 2)
        closings = [each for each in year_ago["margin"] if each < 0.4 * length]
        usual = max(min(wide + (wide - least) / 2, high + 1.5 * (high - low)), self.silence, *closings)
        return bool(own > min(usual, max(0.75 * length, middle)) + 0.02 * length)

    def starts_late(self, period: datetime) -> bool:
        return self._is_unusual(period, pl.col("first") - _PERIOD)

    def stops_early(self, period: datetime) -> bool:
        return self._is_unusual(period, self.calendar.end(_PERIOD) - pl.col("last"))


def first_part(rows: pl.DataFrame, rhythm: Rhythm) -> datetime | None:
    """The first period, if its rows begin later in it than is usual and there is another."""
    periods = edges_of(rows)["period"].sort()
    return periods[0] if len(periods) > 1 and rhythm.starts_late(periods[0]) else None


def without_first_part(rows: pl.DataFrame, start: datetime, calendar: Calendar, account: Account) -> pl.DataFrame:
    for own in edges_of(rows.filter(period=start)).iter_rows(named=True):
        account.warn(
            f"The data starts on {calendar.date_at(own['first'])}, so it holds only a part of the period from "
            f"{calendar.date_at(start)}. Its {counted(own['rows'], 'row')} there are left out."
        )
    return account.set_aside(rows, start >= _PERIOD, "the period is incomplete", warn=False)


def last_part(rows: pl.DataFrame, rhythm: Rhythm, account: Account) -> PartialPeriod | None:
    """The last period, if its rows stop earlier in it than is usual."""
    start = rows.select(_PERIOD.filter(pl.col("value").is_not_null()).max()).item()
    if start is None or not rhythm.stops_early(start):
        return None
    partial, day = part_from(rows, start), rhythm.calendar.date_at
    account.warn(
        f"The data ends on {day(partial.last_row)}, so the period from {day(start)} is incomplete. "
        f"Its {counted(partial.rows, 'row')} are left out, and it is the first period to be forecast."
    )
    return partial


def part_from(rows: pl.DataFrame, start: datetime) -> PartialPeriod:
    inside = rows.filter(start <= _PERIOD, pl.col("value").is_not_null())
    return PartialPeriod(start=start, last_row=inside["time"].max(), rows=inside.height, amount=inside["value"].sum())
