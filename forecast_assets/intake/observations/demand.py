"""Demand per period from order lines or finer rows. Only complete periods come out, and none is filled in."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.intake.formats.raw import setting
from forecast_assets.intake.observations.quality import Account, PartialPeriod, Returns, counted, sums
from forecast_assets.intake.observations.spacing import STREAM, Spacing
from forecast_assets.intake.periods.vintages import per_distinct

_PERIOD = (*STREAM, "period")
_VALUE = pl.col("value")


@dataclass(frozen=True)
class Demand:
    rows: pl.DataFrame  # those that went into the truth
    truth: pl.DataFrame
    through: datetime | None  # None if no period is complete
    floored: dict[str, float]
    partial: PartialPeriod | None
    returns: Returns | None


def _usual_margin(margins: pl.Series, length: timedelta, step: timedelta | None) -> float:
    """How many microseconds at a period's edge can be without a row and still be nothing unusual.

    `step` is the spacing of a regular table. Order lines have none, and come at random, so they get more room.
    """
    wide, narrow = margins.quantile(0.9, "nearest") or 0, margins.quantile(0) or 0
    if step is not None:
        return max(wide, step // TICK) + 0.1 * (step // TICK)
    return wide + (wide - narrow) / 2 + (0.02 if len(margins) else 0.15) * (length // TICK)


def _edges(rows: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """Each period's first and last stamp, and the time before and after them."""
    period = pl.col("period")
    return (
        rows.filter(_VALUE.is_not_null())
        .group_by("period")
        .agg(first=pl.min("time"), last=pl.max("time"))
        .sort("period")
        .with_columns(
            before=(pl.col("first") - period).dt.total_microseconds(),
            after=(calendar.end(period) - pl.col("last")).dt.total_microseconds(),
        )
    )


def _partial(rows: pl.DataFrame, calendar: Calendar, step: timedelta | None, account: Account) -> PartialPeriod | None:
    """The last period, if its rows stop earlier in it than is usual for the file."""
    edges = _edges(rows, calendar)
    if edges.height > 2 and edges["before"][0] > _usual_margin(edges["before"][1:], calendar.length, step):
        account.warn(f"The data starts on {calendar.date_at(edges['first'][0])}, so its first period may be too low.")
    if edges.is_empty() or edges["after"][-1] <= _usual_margin(edges["after"][:-1], calendar.length, step):
        return None
    start, last = edges["period"][-1], edges["last"][-1]
    inside = rows.filter(period=start)
    account.warn(
        f"The data ends on {calendar.date_at(last)}, so the period from {calendar.date_at(start)} is incomplete. "
        f"Its {counted(inside.height, 'row')} are left out, and it is the first period to be forecast."
    )
    return PartialPeriod(start=start, last_row=last, rows=inside.height, amount=inside["value"].sum())


def _without_thin_periods(rows: pl.DataFrame, config: ProductConfig, account: Account) -> pl.DataFrame:
    """Where a missing row is unknown, so is the sum of a period that lacks many of them."""
    coverage = {name: config.variable(name).coverage for name in rows["variable"].unique()}
    share = pl.col("variable").cast(pl.String).replace_strict(coverage, return_dtype=pl.Float64)
    present = pl.col("present")
    counts = (
        rows.group_by(_PERIOD)
        .agg(present=pl.col("time").filter(_VALUE.is_not_null()).n_unique())
        .select(*_PERIOD, thin=present.is_between(0, share * present.median().over(STREAM), closed="none"))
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


def demand_periods(
    rows: pl.DataFrame, config: ProductConfig, spacing: Spacing, account: Account, *, lines: bool, gaps: str
) -> Demand:
    """The truth of rows whose `time` lies inside the period that they belong to."""
    calendar, handling = config.calendar, config.observations.returns
    rows = rows.with_columns(period=per_distinct(rows["time"], lambda time: calendar.start(calendar.index(time))))
    is_finer = spacing.frequency is None or spacing.step < 0.9 * calendar.length
    has_several = is_finer and rows.n_unique(_PERIOD) < (rows.height if lines else rows.n_unique([*STREAM, "time"]))
    step = None if lines or gaps == "zero" else spacing.step
    partial = _partial(rows, calendar, step, account) if has_several else None
    if partial:
        rows = account.set_aside(rows, pl.col("period") >= partial.start, "the period is incomplete", warn=False)
    last = rows.select(pl.col("period").filter(_VALUE.is_not_null()).max()).item()
    through = partial.start if partial else last and calendar.start_at(calendar.index_at(last) + 1)
    rows = account.set_aside(rows, pl.col("period") >= through, "no series has a value this late", warn=False)
    negative = rows.filter(_VALUE < 0)
    if handling == "gross":
        rows = account.set_aside(rows, _VALUE < 0, "a return", warn=False)
    if has_several and step is not None:
        rows = _without_thin_periods(rows, config, account)
    truth = _summed(rows, lines=lines) if has_several or lines else rows.select(*_PERIOD, "known_at", "value")
    truth = truth.rename({"period": "time"})
    below = truth.clear() if handling == "signed" else latest(truth).filter(_VALUE < 0)
    if handling != "signed" and negative.height:
        truth = truth.with_columns(_VALUE.clip(lower_bound=0))
    floored = {variable: -amount for variable, amount in sums(below).items()}
    return Demand(rows, truth, through, floored, partial, _returns(negative, below, handling, account))
