"""Adjustments and their value added, as people read them."""

from collections.abc import Iterator

import polars as pl

from forecast_assets.core.config.planning import GRAND
from forecast_assets.intake.observations.quality import counted
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.planner import period_label, variable_title
from forecast_assets.report.sheet import Sheet
from forecast_assets.serving.ledger import Entry

_MOST_ROWS, _IN_TERMINAL = 20_000, 10
_FIGURES = {"before": "Before", "after": "After", "actual": "Actual", "value_added": "Value added"}


def _titled(published: Published, rows: pl.DataFrame) -> pl.DataFrame:
    amount, how, config = pl.col("amount"), pl.col("how"), published.config
    number = amount.round(4).cast(pl.String).str.strip_suffix(".0")
    signed = pl.when(amount >= 0).then("+" + number).otherwise(number)
    total = pl.when(level=GRAND).then(pl.lit("The grand total")).otherwise(pl.format("{}: {}", "level", "total"))
    return rows.select(
        pl.col("adjustment").alias("Number"),
        pl.coalesce("series", total).alias("Series or total"),
        *variable_title(published),
        Period=period_label(config, pl.col("valid_time")),
        Change=pl.when(how == "to").then("to " + number).when(how == "by").then(signed).otherwise(signed + "%"),
        **{title: name for name, title in _FIGURES.items()},
        Reason="reason",
        Author="author",
        Made=config.calendar.local(pl.col("made_at")).dt.to_string("%Y-%m-%d %H:%M"),
        Status="status",
    )


def sheets(published: Published) -> Iterator[Sheet]:
    """Those in force come first, and then the newest."""
    if (rows := published.table("adjustments")).is_empty():
        return
    rows = rows.sort(pl.col("status") != "in force", -pl.col("adjustment"), maintain_order=True)
    more = f"These are the first {_MOST_ROWS:,} of {rows.height:,}. `export` gives all of `adjustments`."
    yield Sheet("Adjustments", _titled(published, rows.head(_MOST_ROWS)), 2, more if rows.height > _MOST_ROWS else None)
    if (added := published.table("value_added")).height:
        titles = {"Forecasts": "n", "Helped": "helped", "WAPE before": "wape_before", "WAPE after": "wape_after"}
        columns = {"By": "by", "Group": "group", **titles, "Value added": "value_added"}
        note = "Value added is the absolute error saved, in units. Below zero, the adjustments did harm."
        yield Sheet("Value added", added.select(*variable_title(published), **columns), footnote=note)


def what_was_adjusted(published: Published, entry: Entry) -> Iterator[str]:
    rows = published.table("adjustments")
    if entry.action == "adjust":
        rows = rows.filter(adjustment=entry.sequence)
        yield f"Adjustment {entry.sequence}, by {entry.author}, changes {counted(rows.height, 'number')}:"
    else:
        rows = rows.filter(lifted_at=entry.written_at)
        yield f"Lifted {counted(rows.height, 'adjusted number')}:"
    for row in _titled(published, rows.head(_IN_TERMINAL)).to_dicts():
        effect = row["Change"] + (", once it is forecast" if entry.action == "adjust" else "")
        effect = effect if row["After"] is None else f"{row['Before']:,.2f} → {row['After']:,.2f}"
        yield f"  {row['Series or total']}, {row['Period']}: {effect}"
    if rows.height > _IN_TERMINAL:
        yield "  The sheet Adjustments has them all."
