"""Demand per period from order lines or finer rows. Only complete periods come out, and none is filled in."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.variables import COVERAGE
from forecast_assets.intake.formats.raw import listed, setting
from forecast_assets.intake.observations.edges import (
    Rhythm,
    Stamping,
    are_doubled,
    edges_of,
    first_part,
    last_part,
    late_lines_until,
    part_from,
    without_first_part,
)
from forecast_assets.intake.observations.identities import totals_among
from forecast_assets.intake.observations.known import EDGES, Known
from forecast_assets.intake.observations.quality import AFTER_THE_LAST, Account, PartialPeriod, Returns, counted, sums
from forecast_assets.intake.observations.spacing import STREAM, Spacing
from forecast_assets.intake.periods.vintages import per_distinct

_PERIOD = (*STREAM, "period")
_VALUE = pl.col("value")
_CHRISTMAS = ("12-24", "12-25", "12-26", "12-31", "01-01")


@dataclass(frozen=True)
class Demand:
    rows: pl.DataFrame  # those that went into the truth
    truth: pl.DataFrame
    through: datetime | None  # None if no period is complete
    floored: dict[str, float]
    partial: PartialPeriod | None
    returns: Returns | None
    edges: pl.DataFrame  # EDGES of the complete periods
    late: pl.DataFrame  # lines to add to stored periods that the export does not repeat
    totals: tuple[str, ...]  # series that are sums of others
    first_part: datetime | None  # the start of a first period that is left out
    spread: Stamping | None  # of order lines that follow stored ones


def _expected(rows: pl.DataFrame, calendar: Calendar, spacing: Spacing) -> pl.DataFrame:
    """The stamps that each period has in a log that never pauses, but for Christmas and New Year."""
    step, days = Calendar(spacing.frequency or "day").length, Calendar("day", calendar.timezone)
    used = per_distinct(rows["time"].unique(), days.index).unique().implode()
    start = pl.col("period")
    dates = pl.int_ranges(days.index(start), days.index(calendar.end(start)))
    date = pl.element().cast(pl.Int32).cast(pl.Date).dt.strftime("%m-%d")
    holidays = dates.list.eval(pl.element().filter(date.is_in(_CHRISTMAS))).list.set_difference(pl.lit(used))
    closed = pl.duration(days=holidays.list.len() * (step <= timedelta(days=1)))
    length = (calendar.end(start) - start - closed).dt.total_microseconds()
    return rows.select(start.unique()).with_columns(expected=(length / (step // TICK) + 0.1).floor())


def _without_thin_periods(
    rows: pl.DataFrame, config: ProductConfig, spacing: Spacing, account: Account
) -> pl.DataFrame:
    """Where a missing row is unknown, so is the sum of a period that lacks any.

    A log that usually has pauses, such as weekends and holidays, only has to have most of its usual rows.
    """
    coverage = {name: config.variable(name).coverage for name in rows["variable"].unique()}
    share = pl.col("variable").cast(pl.String).replace_strict(coverage, return_dtype=pl.Float64)
    present, expected = pl.col("present"), pl.col("expected")
    never_pauses = share.is_null() & ((present >= expected).mean().over(STREAM) >= 0.5)
    needed = pl.when(never_pauses).then(expected).otherwise(share.fill_null(COVERAGE) * present.median().over(STREAM))
    counts = (
        rows.group_by(_PERIOD)
        .agg(present=pl.col("time").filter(_VALUE.is_not_null()).n_unique())
        .join(_expected(rows, config.calendar, spacing), on="period")
        .select(*_PERIOD, thin=present.is_between(0, needed, closed="none"))
    )
    thin = rows.select(_PERIOD).join(counts, on=_PERIOD, how="left", maintain_order="left")["thin"]
    return account.set_aside(rows, thin, "too much of the period is missing to know its total")


def _summed(rows: pl.DataFrame, *, lines: bool) -> pl.DataFrame:
    """Each period's total as of each `known_at`. A further line adds to it, and a further reading replaces its own."""
    # Sorting fixes the order of the additions, so that the order of rows cannot change a total's last digits.
    rows = rows.select(*_PERIOD, "time", "known_at", "value").sort("known_at", "value")
    has_vintages = rows["known_at"].count() > 0
    if has_vintages and not lines:
        before = _VALUE.fill_null(0).shift().over(*STREAM, "time")
        rows = rows.with_columns(value=pl.coalesce(_VALUE - before.fill_null(0), -before))
    totals = rows.group_by(*_PERIOD, "known_at", maintain_order=True).agg(_VALUE.drop_nulls())
    totals = totals.with_columns(value=pl.when(_VALUE.list.len() > 0).then(_VALUE.list.sum()))
    return totals.with_columns(_VALUE.cum_sum().forward_fill().over(_PERIOD)) if has_vintages else totals


def latest(truth: pl.DataFrame, time: str = "time") -> pl.DataFrame:
    """The last vintage of each value."""
    if truth["known_at"].count() == 0:
        return truth
    return truth.sort("known_at").unique([*STREAM, time], keep="last")


def _returns(negative: pl.DataFrame, below: pl.DataFrame, handling: str, account: Account) -> Returns | None:
    if negative.is_empty() or handling == "signed":
        return None
    amount, floored = float(negative["value"].sum()), abs(float(below["value"].sum()))
    done = "left out" if handling == "gross" else "netted within their periods"
    floor = f" {counted(below.height, 'period')} fell below 0 and count as 0, which adds {floored:,.10g}."
    account.warn(
        f"Negative values are taken for returns and {done}: {counted(negative.height, 'row')}, {amount:,.10g} in all."
        f"{floor if below.height else ''} To keep them, use {setting('returns', 'signed')}."
    )
    return Returns(
        handling=handling, rows=negative.height, amount=amount, floored_periods=below.height, floored_amount=floored
    )


def _without_totals(rows: pl.DataFrame, totals: Sequence[str], account: Account) -> pl.DataFrame:
    is_total = pl.col("series").is_in(totals)
    if totals and (present := rows.filter(is_total)["series"].unique()).len():
        account.warn(f"Not forecast, as the sum of other series: {listed(sorted(present))}.")
        return account.set_aside(rows, is_total, "the series is the sum of others", warn=False)
    return rows


def demand_periods(
    rows: pl.DataFrame,
    config: ProductConfig,
    spacing: Spacing,
    account: Account,
    known: Known,
    id_columns: Sequence[str],
    *,
    lines: bool,
    gaps: str,
) -> Demand:
    """The truth of rows whose `time` lies inside the period that they belong to."""
    calendar, handling = config.calendar, config.observations.returns
    rows = rows.with_columns(period=per_distinct(rows["time"], lambda time: calendar.start(calendar.index(time))))
    late, spread = rows.clear(), Stamping.of(rows) if lines and known.edges.height else None
    if until := late_lines_until(spread, known.edges) if spread and known.shards == 1 else known.late_until:
        late = rows.filter(pl.col("period") <= until, _VALUE > 0 if handling == "gross" else _VALUE.is_not_null())
        rows = account.set_aside(rows, pl.col("period") <= until, "a late line of a stored period", warn=False)
    is_finer = spacing.frequency is None or spacing.step < 0.9 * calendar.length
    each = ("period",) if lines else _PERIOD
    has_several = is_finer and rows.n_unique(each) < rows.n_unique([*each, "time"])
    step = None if lines or gaps == "zero" else spacing.step
    partial, start = None, known.settled.first_part if known.settled else None
    if has_several and not (
        known.settled and (start or rows.filter(pl.col("period") < known.settled.first).is_empty())
    ):
        start = first_part(rows, rhythm := Rhythm.of(rows, known.edges, calendar, step))
    if start:
        rows = without_first_part(rows, start, calendar, account)
    if has_several and not known.settled:
        partial = last_part(rows, rhythm, account)
    if (doubted := known.settled.through if known.settled else known.doubted) and (
        rows.filter(pl.col("period") >= doubted)["value"].count()
    ):
        partial = part_from(rows, doubted)
    if partial:
        rows = account.set_aside(rows, pl.col("period") >= partial.start, "the period is incomplete", warn=False)
    last = rows.select(pl.col("period").filter(_VALUE.is_not_null()).max()).item()
    through = partial.start if partial else last and calendar.start_at(calendar.index_at(last) + 1)
    through = known.settled.through if known.settled else through
    rows = account.set_aside(rows, pl.col("period") >= through, AFTER_THE_LAST, warn=False)
    negative = rows.filter(_VALUE < 0)
    if handling == "gross":
        rows = account.set_aside(rows, _VALUE < 0, "a return", warn=False)
    if has_several and step is not None and rows.height:
        rows = _without_thin_periods(rows, config, spacing, account)
    truth = _summed(rows, lines=lines) if has_several or lines else rows.select(*_PERIOD, "known_at", "value")
    truth = truth.rename({"period": "time"})
    found = totals_among(latest(truth), id_columns) if known.shards == 1 else []  # or else it is done for all shards
    if totals := sorted({*known.totals, *found}):
        rows, truth = _without_totals(rows, totals, account), truth.filter(~pl.col("series").is_in(totals))
    below = truth.clear() if handling == "signed" else latest(truth).filter(_VALUE < 0)
    if handling != "signed" and negative.height:
        truth = truth.with_columns(_VALUE.clip(lower_bound=0))
    floored = {variable: -amount for variable, amount in sums(below).items()}
    edges = edges_of(rows, lines=lines) if has_several or lines else EDGES.empty()
    if are_doubled(edges):
        account.warn("Nearly every order line has an exact copy, and both count. Were the rows exported twice?")
    returns = _returns(negative, below, handling, account)
    return Demand(rows, truth, through, floored, partial, returns, edges, late, tuple(totals), start, spread)
