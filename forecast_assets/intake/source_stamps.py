"""Aligning a source's valid times on entry, so that nothing later needs to know how a file was stamped.

A source with one value per period is moved to the period's start. A finer one keeps its own stamps, each the start of
what it covers, and `source_periods` aggregates it.
"""

from datetime import timedelta

import polars as pl

from forecast_assets.core.calendar import TICK
from forecast_assets.core.errors import InputError
from forecast_assets.intake.semantics import ends_at_stamp, feeds_of, instant_of, is_instant
from forecast_assets.intake.source_periods import is_probability
from forecast_assets.intake.source_table import Intake
from forecast_assets.intake.vintages import OWN_RESOLUTION, per_distinct

_FEED = ("source", "variable")
_HOUR = timedelta(hours=1)
_VALID, _STEP = pl.col("valid_time"), pl.col("step")


def align_stamps(rows: pl.DataFrame, intake: Intake) -> pl.DataFrame:
    """The rows with aligned times, less those that are too late or cannot be aggregated."""
    config, ledger = intake.config, intake.ledger
    stamps = rows.select(*_FEED, "valid_time", "bare").unique()
    steps = stamps.group_by(_FEED).agg(step=_VALID.unique().sort().diff().quantile(0.5, "lower"))
    parts = stamps.join(steps, on=_FEED).partition_by("variable", as_dict=True)
    if not parts:
        return rows
    aligned = pl.concat(_aligned(part, str(variable), intake) for (variable,), part in sorted(parts.items()))
    rows = rows.join(aligned, on=[*_FEED, "valid_time", "bare"], maintain_order="left").with_columns(valid_time="start")
    if rows["cutoff"].any():
        inside = pl.col("issue_time") - pl.duration(microseconds=pl.col("ends").cast(pl.Int64))
        ended = per_distinct(rows.select(inside).to_series(), config.calendar.end)
        rows = rows.with_columns(issue_time=pl.when("cutoff").then(ended).otherwise("issue_time"))
    events = [name for name in config.variables if is_probability(config, name)]
    summed = [name for name in aligned["variable"].unique() if not is_instant(config, _user(intake, name))]
    for which, reason in (
        (pl.col("issue_time") >= pl.col("over"), "issued after its period ended"),
        (pl.col("finer") & pl.col("variable").is_in(events), "a probability for part of a period"),
        (
            pl.col("finer") & pl.col("variable").is_in(summed) & (pl.col("quantile_level") != 0.5),
            "a quantile for part of a period",
        ),
    ):
        rows = ledger.set_aside(rows, which, reason)
    return rows


def _user(intake: Intake, given: str) -> str:
    """The product's variable that a variable in the files stands for or feeds."""
    feeds = feeds_of(intake.config, [given])
    return given if given in feeds else next((name for name, feed in feeds.items() if feed == given), given)


def _ends(stamps: pl.DataFrame, given: str, intake: Intake) -> bool:
    """Whether valid times mark an end. Unless the entry says, they are stamped like the same variable's truth."""
    config, stamp = intake.config, intake.entry.stamp
    if stated := stamp.get(given) if isinstance(stamp, dict) else stamp:
        return stated == "end"
    ends = ends_at_stamp(config, _user(intake, given))
    if not ends or config.frequency != "day" or not stamps["bare"].any():
        return ends
    if config.variable(given).feed not in (None, given):
        return False  # the truth's stamps are those of another quantity, such as the hourly rain behind a wet day
    raise InputError(
        f"{intake.entry.path or config.name}: the observations of '{given}' are stamped by their end, and these valid "
        "times are dates. Set `forecasts.stamp` to start if a date names the day that is forecast, "
        "or to end if it names the day after."
    )


def _aligned(stamps: pl.DataFrame, given: str, intake: Intake) -> pl.DataFrame:
    """For each distinct stamp of a variable: its `start`, when its period is `over`, and whether it is `finer`."""
    config, calendar = intake.config, intake.config.calendar
    ends = _ends(stamps, given, intake)
    finer = (OWN_RESOLUTION * calendar.length > _STEP).fill_null(False)
    # A nowcast interpolates hourly sources, so they keep their own length.
    own_length = finer | _STEP.is_not_null() if config.kind == "nowcast" else finer
    length = pl.when(finer).then(_STEP).otherwise(pl.min_horizontal(_STEP, _HOUR))
    if ends:
        start = pl.when(own_length).then(_VALID - length).otherwise(calendar.start(calendar.index(_VALID - TICK)))
    elif is_instant(config, _user(intake, given)):
        start = pl.when(finer).then(_VALID).otherwise(instant_of(_VALID, calendar))
    else:
        start = pl.when(finer).then(_VALID).otherwise(calendar.start(calendar.index(_VALID)))
    aligned = stamps.with_columns(start=start, finer=finer, ends=ends).with_columns(
        over=pl.max_horizontal(calendar.end(pl.col("start")), pl.when(own_length).then(pl.col("start") + length))
    )
    if calendar.minutes is None:
        timed = aligned.filter(~finer, calendar.local(_VALID).dt.time() != pl.time()).sort("source", "valid_time")
        for source, stamp, first in timed.select("source", "valid_time", "start").head(1).iter_rows():
            intake.ledger.notes.append(
                f"'{source}' has one '{given}' per {config.frequency}, so {stamp:%Y-%m-%d %H:%M} UTC is read as the "
                f"whole {config.frequency} that starts on {calendar.date_at(first)} in {config.timezone}."
            )
    return aligned.drop("step")
