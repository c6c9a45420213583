"""The track record as people read it: WAPE and bias at each lag, and the series that cost the most error."""

from collections.abc import Iterator

import polars as pl

from forecast_assets.core.config.planning import GRAND
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.planning.levels import SERIES_LEVEL
from forecast_assets.planning.track_record import abridged
from forecast_assets.report.planner import variable_title
from forecast_assets.report.sheet import Sheet

_MOST_CELLS = 100_000


def _by_lag(published: Published, scores: pl.DataFrame) -> Sheet:
    titles = {"Lag": "lag", "Forecasts": "n", "WAPE": "wape", "Bias": "bias"}
    if published.table("track_record")["adjustment_reason"].count():
        titles |= {"WAPE before": "statistical_wape", "Bias before": "statistical_bias"}
    note = "Lag 1 is the forecast made when the period before had closed. A level's errors are those of its totals."
    note += " “Before” is without adjustments." if "WAPE before" in titles else ""
    if kept := abridged(published.ledger, published.panels, published.known_by):
        note += f" The panel is large, so only these lags and the last {kept[1]:,} periods are counted."
    rows = scores.filter(pl.col("name").is_null())
    return Sheet("Track record", rows.select(*variable_title(published), Level="level", **titles), footnote=note)


def _each(published: Published, scores: pl.DataFrame, sheet: str, *names: pl.Expr) -> Sheet:
    """A row for each total or series, the costliest first."""
    keys, lags = ["variable", "level", "name"], scores["lag"].unique().sort()
    cost = scores.group_by(keys).agg(pl.sum("error"), pl.sum("actual"))
    cost = cost.with_columns(share=(pl.col("error") / pl.sum("error").over("variable", "level")).fill_nan(None))
    room = max(1, _MOST_CELLS // (2 * len(lags) + 4))
    rows = cost.sort("error", *keys, descending=[True, False, False, False]).head(room)
    titles = [f"{figure} at lag {lag}" for lag in lags for figure in ("WAPE", "Bias")]
    wide = scores.join(rows, on=keys, how="semi").select(*keys, "lag", WAPE="wape", Bias="bias")
    wide = wide.pivot("lag", on_columns=lags, index=keys, separator=" at lag ")
    table = rows.join(wide, on=keys, maintain_order="left").select(
        *names, *variable_title(published), pl.col("error").alias("Error"), pl.col("share").alias("Share"), *titles
    )
    note = "Error is the sum of absolute errors over all lags, in units, and Share is its part of all such error."
    if cost.height > room:
        note += f" These are the costliest {room:,} of {cost.height:,}. `export` gives all of `track_scores`."
    return Sheet(sheet, table, len(names), note)


def sheets(published: Published) -> Iterator[Sheet]:
    if (scores := published.table("track_scores")).is_empty():
        return
    yield _by_lag(published, scores)
    named, name = scores.drop_nulls("name"), pl.col("name")
    yield _each(published, named.filter(level=SERIES_LEVEL), "Errors by series", name.alias("Series"))
    if (totals := named.filter(~pl.col("level").is_in([GRAND, SERIES_LEVEL]))).height:
        yield _each(published, totals, "Errors by total", pl.col("level").alias("Level"), name.alias("Total"))
