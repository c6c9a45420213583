"""Totals as people read them, and what the backtest says of reconciling them."""

from collections.abc import Iterator

import polars as pl

from forecast_assets.intake.observations.quality import counted
from forecast_assets.pipeline.tables.published import Published, levels
from forecast_assets.planning.totals.reconciliation import BOTTOM_UP
from forecast_assets.report.planner import local_time, period_titles, variable_title
from forecast_assets.report.planning.handed_back import TOTALS, hidden_copy
from forecast_assets.report.sheet import Sheet

_MOST_CELLS = 100_000


def totals_file(published: Published) -> pl.DataFrame:
    time = local_time(published.config, pl.col("valid_time")).alias("time")
    variable = ["variable"] if len(published.panels.variables) > 1 else []
    rows = published.table("totals").select("level", "total", *variable, time, "forecast", "lo_80", "hi_80")
    return published.once(levels).spelled(rows)


def totals_lines(published: Published) -> Iterator[str]:
    for _, rows in published.table("totals_accuracy").group_by("variable", maintain_order=True):
        of = f" of {rows['variable'][0]}" if len(published.panels.variables) > 1 else ""
        found, used, plain = published.once(levels), rows.filter("used"), rows.filter(way=BOTTOM_UP.name)
        named = f"{counted(len(found.columns), 'level')} ({'; '.join(found.columns)})"
        counts = f"Totals{of}: {found.totals.height:,} at {named}."
        if used.equals(plain):
            why = (
                "reconciling was not better in the backtest" if rows.height > used.height else "nothing else was tested"
            )
            yield f"{counts} They are the plain sums of the series: {why}."
        else:
            gain = 1 - float(used["rmsse"].sum()) / float(plain["rmsse"].sum())
            yield (
                f"{counts} The series are reconciled with the totals' own forecasts ({used['way'][0]}), which had "
                f"{gain:.1%} less error over all levels than plain sums in the backtest."
            )


def sheets(published: Published) -> Iterator[Sheet]:
    if (totals := published.table("totals")).is_empty():
        return
    times, keys = totals["valid_time"].unique().sort(), ["level", "total", "variable"]
    room, titles = max(1, _MOST_CELLS // (len(times) + len(keys))), period_titles(published.config, times)
    rows = totals.sort("valid_time", maintain_order=True).with_columns(
        pl.col("valid_time").replace_strict(times, titles)
    )
    rows = rows.pivot("valid_time", index=keys, values="forecast")
    more = f"These are the first {room:,} of {rows.height:,}. " if rows.height > room else ""
    names = [pl.col("level").alias("Level"), pl.col("total").alias("Total"), *variable_title(published)]
    note = f"{more}Every total is the sum of its series. All of them, with their bands, are in totals.csv."
    sheet = Sheet(TOTALS, rows.head(room).select(*names, pl.exclude(keys)), len(names), note, on_page=False)
    yield from (sheet, hidden_copy(published, sheet, times))

    accuracy = published.table("totals_accuracy")
    plain = accuracy.filter(way=BOTTOM_UP.name).select("variable", "level", plain_rmsse="rmsse", plain_wape="wape")
    rows = accuracy.filter("used").join(plain, on=["variable", "level"], maintain_order="left")
    figures = {"Level": "level", "Totals": "totals", "WAPE": "wape", "RMSSE": "rmsse"}
    if (rows["way"] != BOTTOM_UP.name).any():
        figures |= {"WAPE of plain sums": "plain_wape", "RMSSE of plain sums": "plain_rmsse"}
    if rows["wape"].count():
        table = rows.select(*variable_title(published), **figures)
        yield Sheet("Totals in the backtest", table, footnote=" ".join(totals_lines(published)))
