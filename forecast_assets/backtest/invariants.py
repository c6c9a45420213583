"""The fold invariants and the feature audit, checked with plain joins and not with the arrays that built the fold."""

from contextlib import suppress
from datetime import datetime

import polars as pl

from forecast_assets.core.errors import LeakageError
from forecast_assets.methods.base import CASE_FEATURES, Cases


def unknown_values(given: pl.DataFrame, vintages: pl.DataFrame, origin: datetime, zeros: bool) -> list[str]:
    """Complains of training values that were not known by the origin. `given` has series, value and maybe time."""
    known = vintages.filter(pl.col("known_at") <= origin)
    strange = given.join(known, on=given.columns, how="anti").filter(pl.col("value").ne(0) | (not zeros))
    if strange.is_empty():
        return []
    return [f"{strange.height} training values were not known by {origin:%Y-%m-%d %H:%M}, such as {strange.row(0)}"]


def early_truth(tested: pl.DataFrame, vintages: pl.DataFrame, origin: datetime) -> list[str]:
    """Complains of test cases whose truth was known by the origin. `tested` has series and time."""
    known = vintages.filter(pl.col("known_at") <= origin, pl.col("value").is_not_null())
    early = tested.join(known, on=["series", "time"], how="semi")
    if early.is_empty():
        return []
    return [f"the truth of {early.height} test cases was known by {origin:%Y-%m-%d %H:%M}, such as {early.row(0)}"]


def informed_sources(sources: pl.DataFrame, vintages: pl.DataFrame, origin: datetime, until: datetime) -> list[str]:
    """Complains of forecasts that a fold takes from after its origin, and whose truth was known at their issue."""
    late = sources.filter(pl.col("issue_time").is_between(origin, until, "right"))
    late = late.join(vintages.drop_nulls("value"), left_on=["series", "valid_time"], right_on=["series", "time"])
    early = late.filter(pl.col("known_at") <= pl.col("issue_time")).select("source", "series", "valid_time").unique()
    if early.is_empty():
        return []
    return [f"{early.height} forecasts of sources were issued after their truth was known, such as {early.row(0)}"]


def feature_faults(features: pl.DataFrame, vintages: pl.DataFrame) -> list[str]:
    """Complains if the cases given to a method hold, or could be made to hold, anything unknown at their issue time."""
    faults = [f"cases hold the column {name}" for name in sorted(set(features.columns) - CASE_FEATURES)]
    with suppress(LeakageError):
        Cases(features.with_columns(truth=0.0))
        faults.append("cases can be built with a truth column")
    if "latest_value" in features.columns:
        first = vintages.group_by("series", latest_time="time", latest_value="value").agg(pl.col("known_at").min())
        latest = features.drop_nulls("latest_time").join(
            first, on=["series", "latest_time", "latest_value"], how="left"
        )
        if early := latest.filter((pl.col("known_at") > pl.col("issue_time")).fill_null(True)).height:
            faults.append(f"{early} cases hold an observation that was not known at their issue time")
    return faults
