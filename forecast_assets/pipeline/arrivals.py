"""Merging what the files say now into what the store holds, so that a committed partition's past stays as it was."""

from datetime import datetime

import polars as pl

from forecast_assets.core.calendar import INSTANT, TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import CASE, KEY, SOURCES, TRUTH, Table
from forecast_assets.intake.semantics import feeds_of, sample_known_at
from forecast_assets.intake.vintages import per_distinct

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


def merge_truth(
    old: pl.DataFrame, new: pl.DataFrame, config: ProductConfig, head: datetime, now: datetime, *, zeros: bool
) -> tuple[pl.DataFrame, int]:
    """The stored truth with the new rows in it, and how many of them came after a partition could have seen them."""
    new = as_given(new)
    if zeros:
        new = pl.concat([new, _withdrawn(old, new)])
    standing = (
        old.sort("known_at", maintain_order=True).unique(_ROW, keep="last")
        if old["known_at"].is_not_null().any()
        else old
    )
    changed = new.join(standing, on=[*_ROW, "value"], how="anti", nulls_equal=True)
    if changed.is_empty():
        return old, 0
    # A variable that the product did not read before has no past to protect.
    late = _seen_by(changed, config, head) & changed["variable"].is_in(old["variable"].unique().implode())
    following = config.partitions.start_at(config.partitions.index_at(head) + 1)
    arrival = pl.lit(max(min(now, following), head + TICK), INSTANT)
    stamped = changed.with_columns(known_at=pl.when(late).then(arrival).otherwise("known_at"))
    # What no committed partition has seen is simply replaced.
    seen = _seen_by(old, config, head)
    unseen = old.filter(~seen).join(changed, on=_ROW, how="anti", nulls_equal=True)
    return pl.concat([old.filter(seen), unseen, stamped]).sort("variable", "series", "time", "known_at"), int(
        late.sum()
    )


def merge_sources(old: pl.DataFrame, new: pl.DataFrame, head: datetime) -> tuple[pl.DataFrame, int]:
    """The stored forecasts with the new ones, and how many changes to forecasts already judged were refused."""
    new, forecast = SOURCES.conform(new), ["source", *CASE]
    judged = pl.col("issue_time") <= head
    differing = new.join(old, on=SOURCES.schema.names(), how="anti", nulls_equal=True)
    if differing.is_empty():
        return old, 0
    refused = differing.join(old.filter(judged), on=forecast, how="semi").height
    open_to_change = new.join(differing, on=forecast, how="semi").join(old.filter(judged), on=forecast, how="anti")
    merged = pl.concat([old.join(open_to_change, on=forecast, how="anti"), open_to_change])
    return merged.sort(*forecast, "quantile_level"), refused
