"""Merging what the files say now into what the store holds, so that a committed partition's past stays as it was."""

from collections.abc import Collection
from datetime import datetime

import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import CASE, KEY, SOURCES, TRUTH, Table
from forecast_assets.intake.formats.raw import listed
from forecast_assets.intake.observations.quality import counted
from forecast_assets.intake.periods.semantics import feeds_of, sample_known_at
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.panel.doubts.comparison import Reach

STORED_TRUTH = Table(
    "truth",
    "Observations under the files' own variable names and stamps. A revision is a further row.",
    {
        **TRUTH.columns,
        "known_at": (INSTANT, "When the row became known; null for its period's end plus the product's delay."),
        "stated_at": (INSTANT, "The `known_at` that the file gave. A row that came late is known later than that."),
    },
)
_CELL = [*KEY, "time"]
ROW = [*_CELL, "stated_at"]


def as_given(truth: pl.DataFrame) -> pl.DataFrame:
    return STORED_TRUTH.conform(truth.with_columns(stated_at="known_at"))


def _seen_by(rows: pl.DataFrame, config: ProductConfig, head: datetime) -> pl.Series:
    """Whether a partition up to the head saw each row, or would have if it had been there."""
    seen = pl.repeat(False, rows.height, eager=True)
    for name, feed in feeds_of(config, rows["variable"].unique().to_list()).items():
        due = per_distinct(rows["time"], lambda stamp, name=name: sample_known_at(stamp, config, name))  # type: ignore[misc]
        seen |= (rows["variable"] == feed) & (due <= head)
    return seen & (rows["known_at"] <= head).fill_null(True)


def last_values(stored: pl.DataFrame) -> pl.DataFrame:
    """The latest value of each row that a file gave."""
    if stored["known_at"].is_null().all():
        return stored
    return stored.sort("known_at", maintain_order=True).unique(ROW, keep="last", maintain_order=True)


def _cut_period(old: pl.DataFrame, reach: Reach) -> datetime | None:
    """The export's first period, if the store has seen rows of it that are earlier than the export's."""
    if reach.given.is_empty():
        return None
    start, first = reach.given.sort("period").select("period", "first").row(0)
    if (seen := reach.stored.filter(period=start)["first"]).len():
        return start if seen[0] < first else None
    return start if (old["time"] < start).any() else None


def _late_totals(old: pl.DataFrame, late: pl.DataFrame, *, floor: float | None) -> pl.DataFrame:
    added = (
        late.cast({"series": pl.String, "variable": pl.String}).group_by(*KEY, time="period").agg(added=pl.sum("value"))
    )
    stored = last_values(old).filter(pl.col("stated_at").is_null())
    totals = added.join(stored, on=_CELL, how="left").with_columns(known_at=None)
    return STORED_TRUTH.conform(totals.with_columns(value=(pl.col("value").fill_null(0) + pl.col("added")).clip(floor)))


def as_it_bears_on(
    old: pl.DataFrame,
    given: pl.DataFrame,
    covered: pl.DataFrame,
    config: ProductConfig,
    reach: Reach,
    late: pl.DataFrame,
    warnings: list[str],
    *,
    zeros: bool,
) -> pl.DataFrame:
    """What an export says of each period, given that the store may know more of it. `late` lines are still to be added.

    Where no row means zero, a period that has lost its last line is now zero. Only periods that the export covers
    whole count, so one that starts later than the last loses nothing. `covered` has those of all shards.
    """
    new, time = given, pl.col("time")
    if cut := _cut_period(old, reach):
        stored = last_values(old.filter(time=cut)).select(*ROW, stored="value")
        lower = new.join(stored, on=ROW, nulls_equal=True).filter(pl.col("value") < pl.col("stored"))
        new, covered = new.join(lower, on=_CELL, how="anti"), covered.filter(time != cut)
        if lower.height:
            warnings.append(
                f"The file holds only a part of the period from {config.calendar.date_at(cut)}, so the stored totals "
                "stand where they are larger."
            )
    if zeros:
        gone = old.filter(pl.col("stated_at").is_null()).join(covered, on=["variable", "time"], how="semi")
        gone = gone.join(given, on=_CELL, how="anti").unique(_CELL)
        new = pl.concat([new, gone.with_columns(value=0.0, known_at=pl.lit(None, INSTANT))])
    if late.height:
        warnings.append(
            f"Added to stored periods that the export does not repeat: {counted(late.height, 'late line')}."
        )
        new = pl.concat([new, _late_totals(old, late, floor=None if config.observations.returns == "signed" else 0)])
    return new


def differing(new: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    return new.join(stored, on=[*ROW, "value"], how="anti", nulls_equal=True)


def merge_truth(
    old: pl.DataFrame,
    changed: pl.DataFrame,
    stored_variables: Collection[str],
    config: ProductConfig,
    head: datetime,
    arrival: datetime,
    warnings: list[str],
) -> pl.DataFrame:
    """The stored truth with the changed rows in it. One that a partition could have seen is known from its `arrival`.

    If that is the head's own cutoff, the head's forecast is to be issued again, from all that is known by now.
    """
    if changed.is_empty():
        return old
    known_at = pl.col("known_at")
    if arrival == head:
        came_late = (
            known_at.ne_missing(pl.col("stated_at"))
            & (known_at > head)
            & _seen_by(old.with_columns(known_at="stated_at"), config, head)
        )
        old = old.with_columns(known_at=pl.when(came_late).then(pl.lit(head, INSTANT)).otherwise(known_at))
    # A variable that the product did not read before has no past to protect.
    is_late = _seen_by(changed, config, head) & changed["variable"].is_in(list(stored_variables))
    seen, late = _seen_by(old, config, head), changed.filter(is_late)
    if late["stated_at"].is_not_null().any():  # an older vintage that comes late must not replace a newer one
        newest = pl.concat([old.filter(seen), late]).group_by(_CELL).agg(pl.col("stated_at").max())
        late = late.join(newest, on=ROW, how="semi", nulls_equal=True)
    if late.height:
        since = "the latest" if arrival == head else "the next"
        warnings.append(
            f"{counted(late.height, 'observation')} changed or came late, and count from {since} partition on."
        )
    late = late.with_columns(known_at=pl.lit(arrival, INSTANT))
    # What no committed partition has seen is simply replaced.
    unseen = old.filter(~seen).join(changed, on=ROW, how="anti", nulls_equal=True)
    return in_order(pl.concat([old.filter(seen), unseen, late, changed.filter(~is_late)]))


def in_order(truth: pl.DataFrame) -> pl.DataFrame:
    """Of two vintages that became known together, the later one stays the later."""
    return truth.sort("variable", "series", "time", "known_at", "stated_at", maintain_order=True)


def merge_sources(old: pl.DataFrame, new: pl.DataFrame, head: datetime, warnings: list[str]) -> pl.DataFrame:
    """The stored forecasts with the new ones. A forecast that was judged is neither changed nor moved in time."""
    new, forecast, judged = SOURCES.conform(new), ["source", *CASE], pl.col("issue_time") <= head
    differing = new.join(old, on=SOURCES.schema.names(), how="anti", nulls_equal=True)
    if differing.is_empty():
        return old
    # A judged forecast that has gone from the span which the files still cover, while another of its period has come.
    unmatched = old.filter(judged, pl.col("issue_time") >= new["issue_time"].min()).join(new, on=forecast, how="anti")
    moved = differing.filter(judged).join(unmatched, on=["source", *KEY, "valid_time"], how="semi")
    refused = pl.concat([differing.join(old.filter(judged), on=forecast, how="semi"), moved]).unique()
    accepted = new.join(differing, on=forecast, how="semi").join(refused, on=forecast, how="anti")
    if refused.height:
        warnings.append(
            f"{refused.height:,} source values differ from those already judged, or have other issue times. "
            "The first ones stand. If they were wrong, `run --start-over` sets them aside."
        )
    if (backdated := accepted.filter(judged)).height:
        warnings.append(
            f"{backdated.height:,} values of {listed(backdated['source'].unique().sort())} are new, but dated before "
            "the last decision. They change the backtest and no past decision. Their issue times are taken on trust."
        )
    return pl.concat([old.join(accepted, on=forecast, how="anti"), accepted]).sort(*forecast, "quantile_level")
