"""Aligning a source's valid times on entry, so that nothing later needs to know how a file was stamped.

A source with one value per period is moved to the period's start. A finer one keeps its own stamps, each the start of
what it covers, and `source_periods` aggregates it.
"""

from datetime import timedelta

import polars as pl

from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.base import format_duration
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import listed
from forecast_assets.intake.periods.semantics import ends_at_stamp, feeds_of, instant_of, is_instant
from forecast_assets.intake.periods.vintages import OWN_RESOLUTION, continues, per_distinct
from forecast_assets.intake.sources.periods import is_probability
from forecast_assets.intake.sources.table import Intake

_HOUR = timedelta(hours=1)
_VALID = pl.col("valid_time")


def align_stamps(rows: pl.DataFrame, intake: Intake) -> pl.DataFrame:
    """The rows with aligned times, less those that are too late or cannot be aggregated."""
    if rows.is_empty():
        return rows
    if isinstance(intake.entry.stamp, dict):
        given = {*rows["variable"].unique(), *feeds_of(intake.config, []).values()}
        if unknown := sorted(set(intake.entry.stamp) - given):
            raise InputError(
                f"{intake.config.name}: `forecasts.stamp` names {listed(unknown)}, but the variables in the files are "
                f"{listed(sorted(given))}."
            )
    feeds = rows.with_row_index().partition_by("source", "variable", "bare", "cutoff")
    return pl.concat(_align_feed(feed, intake) for feed in feeds).sort("index").drop("index")


def _align_feed(rows: pl.DataFrame, intake: Intake) -> pl.DataFrame:
    """One source's forecasts of one variable."""
    config, ledger = intake.config, intake.ledger
    given, bare, cutoff = rows.select("variable", "bare", "cutoff").row(0)
    ends, instant = _ends(given, intake, bare=bare), is_instant(config, _user(intake, given))
    stamps = rows["valid_time"].unique().sort()
    step = stamps.diff().drop_nulls().sort()[(len(stamps) - 2) // 2] if len(stamps) > 1 else config.calendar.length
    finer = step < OWN_RESOLUTION * config.calendar.length
    aligned = _aligned(stamps, step, config, finer=finer, ends=ends, instant=instant)
    if finer and not instant:
        ledger.notes.append(
            f"Forecasts of '{given}' that are {format_duration(step)} apart are aggregated to each "
            f"{config.frequency} that they cover enough of. Other periods get no forecast."
        )
    elif config.calendar.minutes is None:
        ledger.notes += _time_of_day_note(aligned, given, config)
    feed = rows.join(aligned, on="valid_time", maintain_order="left").with_columns(valid_time="start")
    if cutoff:
        back = TICK if ends else timedelta()
        feed = feed.with_columns(issue_time=config.calendar.end(pl.col("issue_time") - back))
    if not finer and config.kind != "nowcast" and config.semantics(_user(intake, given)) not in ("inst", "mean"):
        feed = _without_longer_spans(feed, intake)
    feed = ledger.set_aside(feed, pl.col("issue_time") >= pl.col("over"), "issued after its period ended")
    if finer and is_probability(config, given):
        feed = ledger.set_aside(feed, _VALID.is_not_null(), "a probability for part of a period")
    elif finer and not instant:
        feed = ledger.set_aside(feed, pl.col("quantile_level") != 0.5, "a quantile for part of a period")
    return feed.select(rows.columns)


def _without_longer_spans(feed: pl.DataFrame, intake: Intake) -> pl.DataFrame:
    """A total or an extreme of several periods, such as a month's in a weekly product, is not that of the first one.

    It shows as a value with no neighbour in its issue, at stamps that are a steady distance apart over all issues.
    """
    config, period, issue = intake.config, pl.col("period"), ("series", "issue_time")
    feed = feed.with_columns(period=per_distinct(feed["valid_time"], config.calendar.index))
    own = feed.select(*issue, "period").unique().sort(*issue, "period")
    follows = continues(*issue) & (period.diff() == 1)
    own = own.with_columns(alone=~(follows | follows.shift(-1, fill_value=False)))
    feed = feed.join(own, on=[*issue, "period"], how="left", maintain_order="left")
    gaps = feed.filter("alone").select(period.unique().sort().diff().drop_nulls()).to_series()
    # With one period in each issue, a source can simply have skipped a round or two.
    fewest, shortest = (
        (1, 2) if feed.filter("alone").select((period.n_unique().over(issue) > 1).any()).item() else (2, 4)
    )
    if len(gaps) < fewest or (least := gaps.sort()[0]) < shortest or gaps.quantile(0.5, "lower") > 1.25 * least:
        return feed
    source, variable = feed.select("source", "variable").row(0)
    intake.ledger.notes.append(
        f"Values of '{variable}' from '{source}' are about {least} periods apart, so each seems to cover that many. "
        f"They are not used. Give one value per {config.frequency}, or a product with longer periods."
    )
    return intake.ledger.set_aside(feed, pl.col("alone"), "a value for several periods at once")


def _user(intake: Intake, given: str) -> str:
    """The product's variable that a variable in the files stands for or feeds."""
    feeds = feeds_of(intake.config, [given])
    return given if given in feeds else next((name for name, feed in feeds.items() if feed == given), given)


def _ends(given: str, intake: Intake, *, bare: bool) -> bool:
    """Whether valid times mark an end. Unless the entry says, they are stamped like the same variable's truth."""
    config, stamp = intake.config, intake.entry.stamp
    if stated := stamp.get(given) if isinstance(stamp, dict) else stamp:
        return stated == "end"
    ends = ends_at_stamp(config, _user(intake, given))
    if bare and config.kind == "demand":
        return False  # as in the observations, a date is inside the period that ends on it
    if not (ends and bare and config.frequency == "day"):
        return ends
    if config.variable(given).feed not in (None, given):
        return False  # the truth's stamps are those of another quantity, such as the hourly rain behind a wet day
    raise InputError(
        f"{intake.entry.path or config.name}: the observations of '{given}' are stamped by their end, and these valid "
        "times are dates. Set `forecasts.stamp` to start if a date names the day that is forecast, "
        "or to end if it names the day after."
    )


def _aligned(
    stamps: pl.Series, step: timedelta, config: ProductConfig, *, finer: bool, ends: bool, instant: bool
) -> pl.DataFrame:
    """For each distinct valid time: the `start` of what it covers, and when its period is `over`."""
    calendar = config.calendar
    keeps_length = finer or config.kind == "nowcast"  # a nowcast interpolates its hourly sources
    length = step if finer else min(step, _HOUR)
    if ends:
        start = _VALID - length if keeps_length else calendar.start(calendar.index(_VALID - TICK))
    elif finer:
        start = _VALID
    else:
        start = instant_of(_VALID, calendar) if instant else calendar.start(calendar.index(_VALID))
    over = calendar.end(start)
    return stamps.to_frame().with_columns(
        start=start, over=pl.max_horizontal(over, start + length) if keeps_length else over
    )


def _time_of_day_note(aligned: pl.DataFrame, given: str, config: ProductConfig) -> list[str]:
    """Midnight UTC, for one, is the evening before in New York."""
    timed = aligned.filter(config.calendar.local(_VALID).dt.time() != pl.time()).head(1)
    return [
        f"A source has one '{given}' per {config.frequency}, so {stamp:%Y-%m-%d %H:%M} UTC is read as the whole "
        f"{config.frequency} that starts on {config.calendar.date_at(start)} in {config.timezone}."
        for stamp, start in timed.select("valid_time", "start").iter_rows()
    ]
