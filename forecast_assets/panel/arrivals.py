"""Merging what the files say now into what the store holds, so that a committed partition's past stays as it was."""

from datetime import datetime

import polars as pl

from forecast_assets.core.calendar import INSTANT, TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import CASE, KEY, SOURCES, TRUTH, Table
from forecast_assets.intake.formats.raw import listed
from forecast_assets.intake.periods.semantics import feeds_of, sample_known_at
from forecast_assets.intake.periods.vintages import per_distinct

STORED_TRUTH = Table(
    "truth",
    "Observations under the files' own variable names and stamps. A revision is a further row.",
    {
        **TRUTH.columns,
        "known_at": (INSTANT, "When the row became known; null for its period's end plus the product's delay."),
        "stated_at": (INSTANT, "The `known_at` that the file gave. A row that came late is known later than that."),
    },
)
_ROW = [*KEY, "time", "stated_at"]
_LEAST_KEPT = 0.5  # of a stored period's total


def as_given(truth: pl.DataFrame) -> pl.DataFrame:
    return STORED_TRUTH.conform(truth.with_columns(stated_at="known_at"))


def _seen_by(rows: pl.DataFrame, config: ProductConfig, head: datetime) -> pl.Series:
    """Whether a partition up to the head saw each row, or would have if it had been there."""
    seen = pl.repeat(False, rows.height, eager=True)
    for name, feed in feeds_of(config, rows["variable"].unique().to_list()).items():
        due = per_distinct(rows["time"], lambda stamp, name=name: sample_known_at(stamp, config, name))  # type: ignore[misc]
        seen |= (rows["variable"] == feed) & (due <= head)
    return seen & (rows["known_at"] <= head).fill_null(True)


def _withdrawn(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Where no row means zero, a period that has lost its last line is now zero.

    Only periods that the files still cover count, so an export that starts later than the last one loses nothing.
    """
    covered = old.join(new.select("variable", "time").unique(), on=["variable", "time"], how="semi")
    covered = covered.filter(pl.col("time") > new["time"].min(), pl.col("stated_at").is_null())
    gone = covered.join(new, on=[*KEY, "time"], how="anti").unique([*KEY, "time"])
    return gone.with_columns(value=0.0, known_at=pl.lit(None, INSTANT))


def without_cut_periods(
    old: pl.DataFrame, new: pl.DataFrame, config: ProductConfig, warnings: list[str]
) -> pl.DataFrame:
    """An export of order lines that starts later than the store does can hold only a part of an old period.

    That is usual for its first period, whose stored total then stands. In a later one it would lose most of the
    period's sales, so it is refused.
    """
    start = new.select(pl.col("time").min()).item()
    if old.filter(pl.col("time") < start).is_empty():
        return new
    totals = (rows.group_by("variable", "time").agg(pl.col("value").sum()) for rows in (new, _standing(old)))
    periods = next(totals).join(next(totals), on=["variable", "time"], suffix="_stored").sort("time")
    lost = periods.filter(pl.col("time") > start, pl.col("value") < _LEAST_KEPT * pl.col("value_stored"))
    for _, time, now, stored in lost.head(1).iter_rows():
        raise InputError(
            f"{config.observations.path}: its lines for the period from {config.calendar.date_at(time)} add up to "
            f"{now:,.10g}, but {stored:,.10g} is stored. If it holds only new and late lines, keep all exports in a "
            "folder and set `overlap: add`. If the stored figure is wrong, give an export from the beginning."
        )
    cut = periods.filter(pl.col("time") == start, pl.col("value") < pl.col("value_stored"))
    if cut.height:
        warnings.append(
            f"The file holds only a part of the period from {config.calendar.date_at(start)}, so its lines there are "
            "left out and the stored totals stand."
        )
    return new.join(cut, on=["variable", "time"], how="anti")


def _standing(stored: pl.DataFrame) -> pl.DataFrame:
    """The latest value of each row that a file gave."""
    if stored["known_at"].is_null().all():
        return stored
    return stored.sort("known_at", maintain_order=True).unique(_ROW, keep="last")


def merge_truth(
    old: pl.DataFrame,
    new: pl.DataFrame,
    config: ProductConfig,
    head: datetime,
    now: datetime,
    warnings: list[str],
    *,
    zeros: bool,
) -> pl.DataFrame:
    """The stored truth with the new rows in it. One that a partition could have seen is known from its arrival."""
    new = as_given(new)
    if zeros and new.height:
        new = pl.concat([new, _withdrawn(old, new)])
    changed = new.join(_standing(old), on=[*_ROW, "value"], how="anti", nulls_equal=True)
    if changed.is_empty():
        return old
    # A variable that the product did not read before has no past to protect.
    is_late = _seen_by(changed, config, head) & changed["variable"].is_in(old["variable"].unique().implode())
    seen, late = _seen_by(old, config, head), changed.filter(is_late)
    if late["stated_at"].is_not_null().any():  # an older vintage that comes late must not replace a newer one
        newest = pl.concat([old.filter(seen), late]).group_by(*KEY, "time").agg(pl.col("stated_at").max())
        late = late.join(newest, on=_ROW, how="semi", nulls_equal=True)
    if late.height:
        warnings.append(f"{late.height:,} observations changed or came late. They count from the next partition on.")
    following = config.partitions.start_at(config.partitions.index_at(head) + 1)
    late = late.with_columns(known_at=pl.lit(max(min(now, following), head + TICK), INSTANT))
    # What no committed partition has seen is simply replaced.
    unseen = old.filter(~seen).join(changed, on=_ROW, how="anti", nulls_equal=True)
    merged = pl.concat([old.filter(seen), unseen, late, changed.filter(~is_late)])
    return merged.sort("variable", "series", "time", "known_at", "stated_at")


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
