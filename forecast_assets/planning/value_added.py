"""The log of adjustments, and whether they helped. Each is judged against the number that it replaced."""

from datetime import datetime

import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.tables import KEY, Table
from forecast_assets.planning.adjustments import RULE, RULES, adjusting_entries, rules_after
from forecast_assets.serving.ledger import Ledger

_SAVED = (pl.Float64, "The absolute error that was saved, summed over the series. Below zero, it did harm.")
ADJUSTMENTS = Table(
    "adjustments",
    "Every adjustment, with a row for each series or total and period, and what came of it.",
    {
        **RULES.columns,
        "status": (pl.String, "in force, lifted, or over."),
        "before": (pl.Float64, "The forecast that it changes now, or changed last; null if there is none."),
        "after": (pl.Float64, "What it made of that."),
        "actual": (pl.Float64, "What happened; null until that is known."),
        "value_added": _SAVED,
        "lifted_at": (INSTANT, "When it was lifted."),
        "lifted_by": (pl.String, "By whom."),
        "lift_reason": (pl.String, "Why."),
    },
)
VALUE_ADDED = Table(
    "value_added",
    "Forecast value added: the error before and after adjustments, on the last forecast of each period.",
    {
        "variable": KEY["variable"],
        "by": (pl.String, "all, reason, author, size or direction."),
        "group": (pl.String, "The reason, the author, the size against the number that was replaced, or up or down."),
        "n": (pl.Int64, "The adjusted forecasts that have an actual value."),
        "helped": (pl.Float64, "The share of them that came closer to it."),
        "wape_before": (pl.Float64, "Their WAPE before."),
        "wape_after": (pl.Float64, "Their WAPE after."),
        "value_added": _SAVED,
    },
)
_LIFT = ("lifted_at", "lifted_by", "lift_reason")
_SIZES = {0.1: "up to 10%", 0.25: "10% to 25%", 0.5: "25% to 50%"}
_BEFORE, _AFTER = ((pl.col(name) - pl.col("actual")).abs() for name in ("before", "after"))


def rule_log(ledger: Ledger) -> pl.DataFrame:
    """Every rule that was made, with the entry that lifted it."""
    made, lifted, standing = [RULES.empty()], [ADJUSTMENTS.empty().select(*RULE, *_LIFT)], RULES.empty()
    for entry in adjusting_entries(ledger):
        before, standing = standing, rules_after(ledger, entry)
        if entry.action == "adjust":
            made.append(standing.filter(adjustment=entry.sequence))
        else:
            lift = pl.lit(entry.written_at, INSTANT), pl.lit(entry.author, pl.String), pl.lit(entry.reason)
            gone = before.join(standing, on=RULE, how="anti", nulls_equal=True)
            lifted.append(gone.select(*RULE, **dict(zip(_LIFT, lift, strict=True))))
    return pl.concat(made).join(pl.concat(lifted), on=RULE, how="left", nulls_equal=True, maintain_order="left")


def adjustments(log: pl.DataFrame, outcomes: pl.DataFrame, ahead: pl.DataFrame, start: datetime | None) -> pl.DataFrame:
    """`ahead` has the rules' effects on the current forecasts, which begin at `start`."""
    saved = pl.when(pl.col("actual").count() > 0).then((_BEFORE - _AFTER).sum())
    actual = pl.when(pl.col("actual").count() > 0).then(pl.sum("actual"))
    by_rule = pl.concat([outcomes, ahead], how="diagonal").group_by(RULE)
    effects = by_rule.agg(pl.sum("before", "after"), actual=actual, value_added=saved)
    status = (
        pl.when(pl.col("lifted_at").is_not_null())
        .then(pl.lit("lifted"))
        .when(pl.col("valid_time") < pl.lit(start, INSTANT))
        .then(pl.lit("over"))
        .otherwise(pl.lit("in force"))
    )
    rows = log.join(effects, on=RULE, how="left", nulls_equal=True, maintain_order="left")
    return ADJUSTMENTS.conform(rows.with_columns(status=status))


def value_added(log: pl.DataFrame, outcomes: pl.DataFrame) -> pl.DataFrame:
    change = pl.col("after") - pl.col("before")
    rows = outcomes.filter(change != 0).join(log.select(*RULE, "reason", "author"), on=RULE, nulls_equal=True)
    size = pl.lit("over 50%")
    for most, label in reversed(_SIZES.items()):
        size = pl.when((change / pl.col("before")).abs().round(9) <= most).then(pl.lit(label)).otherwise(size)
    groups = {
        "all": pl.lit("all"),
        "reason": pl.col("reason"),
        "author": pl.col("author"),
        "size": size,
        "direction": pl.when(change > 0).then(pl.lit("up")).otherwise(pl.lit("down")),
    }
    actual = pl.col("actual").abs().sum()
    return VALUE_ADDED.concat(
        rows.with_columns(by=pl.lit(by), group=group)
        .group_by("variable", "by", "group")
        .agg(
            n=pl.len(),
            helped=(_AFTER < _BEFORE).mean(),
            wape_before=pl.when(actual > 0).then(_BEFORE.sum() / actual),
            wape_after=pl.when(actual > 0).then(_AFTER.sum() / actual),
            value_added=(_BEFORE - _AFTER).sum(),
        )
        .sort("variable", "value_added", "group")
        for by, group in groups.items()
    )
