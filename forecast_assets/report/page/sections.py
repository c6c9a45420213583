"""The rows of the page's small tables, which the template prints without any script."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl

from forecast_assets.core.tables import KEY
from forecast_assets.methods.demand.profile import CLASSES
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.accuracy import series_scores
from forecast_assets.report.planner import series_served, variable_order
from forecast_assets.report.words.summary import served_ratios

_ACTIONS = {"pin": "Pinned", "unpin": "Unpinned", "rollback": "Rolled back", "lift": "Rollback lifted"}
_VERDICTS = {"demoted": "Demoted", "returned": "Returned", "replacement blocked": "Failing, with no replacement"}


@dataclass(frozen=True)
class Event:
    at: datetime
    title: str
    text: str
    is_failure: bool = False


def variables(published: Published) -> list[dict[str, Any]]:
    """What the gate serves for each variable, where there are several."""
    if not published.policy.follows_evidence:
        return []
    rows = (
        served_ratios(published)
        .group_by("variable", maintain_order=True)
        .agg(pl.col("method").unique(maintain_order=True), pl.mean("ratio"), pl.first("reference"))
    )
    return rows.sort(variable_order(published.config)).to_dicts() if rows.height > 1 else []


def events(published: Published) -> list[Event]:
    """Approvals, and the live gate's verdicts that changed something, newest first."""
    found = [
        Event(each["visible_at"], _ACTIONS.get(each["action"], f"Release {each['approval']}"), each["approval_reason"])
        for each in published.table("approvals").to_dicts()
    ]
    place = pl.concat_str("variable", "series", "lead_bucket", "demand_class", separator=" ", ignore_nulls=True)
    verdicts = published.table("live_ledger").filter(pl.col("verdict").is_in(list(_VERDICTS)))
    groups = verdicts.group_by("cutoff", "verdict", "method", maintain_order=True).agg(place.str.join("; "))
    found += [
        Event(at, _VERDICTS[verdict], f"{method}, on {places}.", is_failure=verdict != "returned")
        for at, verdict, method, places in groups.iter_rows()
    ]
    return sorted(found, key=lambda event: event.at)[::-1]


def demand_classes(published: Published) -> list[dict[str, Any]]:
    volumes = series_served(published).select(*KEY, "volume")
    series = series_scores(published).select(*KEY, "demand_class", "mase", "compared_mase", "baseline_mase")
    series = series.join(volumes, on=list(KEY), how="left")
    own = pl.when(pl.col("compared_mase").count() > 0).then(pl.median("compared_mase")).otherwise(pl.median("mase"))
    rows = series.group_by("demand_class").agg(
        pl.sum("volume"), mase=own, naive_mase=pl.median("baseline_mase"), count=pl.len()
    )
    shares = rows.with_columns(
        share=pl.col("count") / pl.sum("count"), volume=(pl.col("volume") / pl.sum("volume")).fill_nan(None)
    )
    return [row for name in CLASSES for row in shares.filter(demand_class=name).to_dicts()]
