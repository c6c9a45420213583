"""forecasts.xlsx, the forecasts as a planner reads them.

It holds at most about `MAX_CELLS`, to be quick to write and to open. Past that it keeps the largest series, and says so
on every sheet that leaves some out.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from textwrap import wrap
from typing import Any

import numpy as np
import polars as pl
from xlsxwriter import Workbook

from forecast_assets.core.tables import KEY
from forecast_assets.pipeline.tables.published import Published, is_planned
from forecast_assets.report.accuracy import GROUPS, pooled, series_scores, served_accuracy
from forecast_assets.report.cells import OPTIONS, write_cells, write_text
from forecast_assets.report.covariates import plan_caveat, total_uplift, worth
from forecast_assets.report.planner import period_titles, reasons, series_served, shown_quantiles, with_ids
from forecast_assets.report.planning import planning_sheets
from forecast_assets.report.planning.handed_back import FORECAST, hidden_copy, how_to_adjust
from forecast_assets.report.sheet import Sheet, is_share
from forecast_assets.report.words.answer import answer
from forecast_assets.report.words.attention import attention
from forecast_assets.report.words.data_issues import data_issues
from forecast_assets.report.words.exceptions import titled_exceptions
from forecast_assets.report.words.summary import served_ratios
from forecast_assets.store.files import replacing

MAX_CELLS = 400_000
_BANDS = {"Low 80%": "lo_80", "High 80%": "hi_80"}
_SPLIT = {"Baseline demand": "baseline", "Uplift": "uplift"}
_METHOD_CELLS = 8
_MOST_EXCEPTIONS = 10_000
_WIDEST = 90
_LONG_NOTE = 150  # characters
_LINE = 15  # points
_HEADER = {"bold": True, "font_color": "#FFFFFF", "bg_color": "#23456B"}
_INDENTED = {"align": "left", "indent": 1}  # or text touches the number before it
_MARKED = {"bold": True, "bg_color": "#FFF2CC"}
_COMPARED = {"series": "Series compared", "baseline": "Baseline", "mase": "MASE", "naive_mase": "Baseline MASE"}
_COMPARED |= {
    "rmsse": "RMSSE",
    "naive_rmsse": "Baseline RMSSE",
    "wape": "WAPE, compared",
    "naive_wape": "Baseline WAPE",
}
_TERMS = (
    ("Low 80%, High 80%", "The actual value should fall between these two in 8 periods out of 10."),
    ("Backtest", "Forecasts made from past dates, with only what was known then, and scored on what happened."),
)
_SPLIT_TERM = ("Baseline demand, Uplift", "The forecast with no promotion or holiday, and what those and prices add.")
_DEMAND_TERMS = (
    ("Baseline", "Repeating last year, or for daily data last week (SeasonalNaive). With less history, its average."),
    ("MASE, RMSSE", "The error over the series' own usual change. Lower is better. RMSSE suits on-and-off demand."),
    ("WAPE, Bias", "All errors as a share of all demand; and how far the total was above (+) or below (−) it."),
)


def _beside_forecast(published: Published) -> dict[str, str]:
    """The further sheets that have a column per period."""
    quantiles = {name: name for name in shown_quantiles(published.config, published.table("forecasts"))}
    return _BANDS | quantiles | (_SPLIT if total_uplift(published).height else {})


def _kept(published: Published) -> tuple[pl.DataFrame, str | None]:
    """The series that fit, in id order, and what to say if some do not."""
    forecasts = published.table("forecasts")
    sizes = series_served(published).sort(*KEY)
    ids = len(published.manifest.id_columns) + 1
    sheets = 1 + len(_beside_forecast(published))
    room = max(1, MAX_CELLS // (sheets * (forecasts["valid_time"].n_unique() + ids) + ids + _METHOD_CELLS))
    if sizes.height <= room:
        return sizes.select(*KEY), None
    largest = sizes.sort("volume", descending=True, maintain_order=True).head(room).select(*KEY).sort(*KEY)
    return largest, (
        f"This workbook holds only the {room:,} series with the largest forecasts, of {sizes.height:,}. "
        "All of them are in forecasts.csv."
    )


def _wide(published: Published, kept: pl.DataFrame, footnote: str | None) -> Iterator[Sheet]:
    rows = published.table("forecasts").filter(pl.col("series").is_in(kept["series"].implode()))
    rows = rows.join(kept, on=list(KEY), how="semi").sort("valid_time")
    split = total_uplift(published).select(*KEY, "valid_time", *_SPLIT.values())
    rows = rows.join(split, on=[*KEY, "valid_time"], how="left", maintain_order="left")
    times = rows["valid_time"].unique(maintain_order=True)
    rows = rows.with_columns(label=pl.col("valid_time").replace_strict(times, period_titles(published.config, times)))

    def wide(column: str) -> pl.DataFrame:
        table = kept.join(rows.pivot("label", index=list(KEY), values=column), on=list(KEY), maintain_order="left")
        return with_ids(published, table)

    keys = (table := wide("forecast")).width - len(times)
    forecast = Sheet(FORECAST, table, keys, footnote)
    if rows["adjustment_reason"].count():
        adjusted = wide("adjustment_reason")[:, keys:].select(pl.all().is_not_null()).to_numpy()
        yield replace(forecast, marked=[(row, keys + place) for row, place in np.argwhere(adjusted).tolist()])
        yield Sheet("Statistical", wide("statistical"), keys, footnote)
    else:
        yield forecast
    yield from (Sheet(name, wide(column), keys, footnote) for name, column in _beside_forecast(published).items())
    if is_planned(published.config):
        yield hidden_copy(published, forecast, times)


def _methods(published: Published, kept: pl.DataFrame) -> pl.DataFrame:
    rows = kept.join(reasons(published), on=list(KEY), maintain_order="left_right")
    if published.policy.follows_evidence:
        return with_ids(published, rows.select(*KEY, Leads="leads", Method="method", Reason="reason"))
    rows = rows.join(series_scores(published).drop("method", "reason"), on=list(KEY), how="left", maintain_order="left")
    figures = rows.select(
        pl.col("wape").alias("WAPE"),
        pl.when(pl.col("actual") > 0).then(pl.col("error") / pl.col("actual")).alias("Bias"),
        pl.coalesce("compared_mase", "mase").alias("MASE"),
        pl.col("baseline_mase").alias("Baseline MASE"),
    )
    scores = (column for column in figures if column.count())
    columns: list[pl.Expr | pl.Series] = [
        pl.col("method").alias("Method"),
        pl.col("demand_class").alias("Pattern"),
        *scores,
    ]
    return with_ids(published, rows.select(*KEY, *columns, Reason="reason", Note="note"))


def _accuracy(published: Published) -> pl.DataFrame:
    if published.policy.follows_evidence:
        slices = served_ratios(published)
        titles = {"variable": "Variable", "series": "Series", "lead_bucket": "Leads", "method": "Method"}
        titles |= {"n": "Cases", "backtest_error": "Backtest error", "reference": "Baseline"}
        titles |= {"stage": "Stage"} if slices["stage"].count() else {}
        table = slices.select(*titles, (1 - pl.col("ratio")).alias("Error saved")).rename(titles)
        return table if table["Series"].count() else table.drop("Series")
    rows = []
    for variable, groups in served_accuracy(published).items():
        for group, accuracy in groups.items():
            whole = pooled(published, variable, group) or accuracy
            row = {"Variable": variable, "Series": GROUPS.get(group, group), "Series tested": whole.series}
            row |= {"Past dates": accuracy.folds, "WAPE": whole.wape, "Bias": whole.bias}
            if whole.series:
                rows.append(row | {title: getattr(accuracy, name) for name, title in _COMPARED.items()})
    return pl.DataFrame(rows)


def _summary(published: Published, footnote: str | None) -> pl.DataFrame:
    config, found, last = published.config, answer(published), published.ledger.last()
    rows = [
        ("Product", f"{config.name}. {config.description}" if config.description else config.name),
        *([("Simulated data", "These figures come from simulated data.")] if config.simulated else []),
        ("In short", found.headline),
        *([("Series left out", footnote)] if footnote else []),
        *((point.question, f"{point.figure}. {point.detail}") for point in found.points),
        *(("Needs attention", text) for text in attention(published)),
        *([("Release", last.release_id)] if last else []),
        *([("To change a number", how_to_adjust(published.product))] if is_planned(config) else []),
        ("Time zone", config.timezone),
        *_TERMS,
        *([_SPLIT_TERM] if total_uplift(published).height else []),
        *(() if published.policy.follows_evidence else _DEMAND_TERMS),
    ]
    return pl.DataFrame(rows, schema=["Topic", "Summary"], orient="row")


def _issues(published: Published) -> pl.DataFrame:
    rows = [(each.where, each.what, each.count, "; ".join(each.examples)) for each in data_issues(published)]
    rows += [("Warning", warning, None, "") for warning in published.manifest.warnings]
    schema = {"Where": pl.String, "Issue": pl.String, "Count": pl.Int64, "Examples": pl.String}
    return pl.DataFrame(rows or [("All", "No issue was found.", None, "")], schema=schema, orient="row")


def _exceptions(published: Published) -> Sheet:
    rows = titled_exceptions(published)
    table = rows.head(_MOST_EXCEPTIONS).select(*KEY, Exception="title", Volume="volume", Detail="detail")
    more = f"These are the largest {table.height:,}, of {rows.height:,}. All of them are in exceptions.csv."
    frozen = max(1, len(published.manifest.id_columns))
    return Sheet("Exceptions", with_ids(published, table), frozen, more if rows.height > table.height else None)


def _covariates(published: Published) -> Sheet:
    titles = {"variable": "Variable", "covariate": "Covariate", "role": "Kind", "wape": "WAPE"}
    titles |= {"wape_without": "WAPE without", "saved": "Error saved", "verdict": "Worth"}
    return Sheet("Covariates", worth(published).select(*titles).rename(titles), footnote=plan_caveat(published))


def _sheets(published: Published) -> Iterator[Sheet]:
    kept, footnote = _kept(published)
    yield Sheet("Summary", _summary(published, footnote))
    if kept.height:
        yield from _wide(published, kept, footnote)
        yield Sheet("Methods", _methods(published, kept), len(published.manifest.id_columns), footnote)
    if published.table("exceptions").height:
        yield _exceptions(published)
    yield from (sheet for sheets in planning_sheets(published).values() for sheet in sheets)
    if (accuracy := _accuracy(published)).height:
        yield Sheet("Accuracy", accuracy)
    if worth(published).height:
        yield _covariates(published)
    yield Sheet("Data issues", _issues(published))


def _style(column: pl.Series, *, wraps: bool) -> tuple[float, dict[str, Any]]:
    """A column's width and cell format."""
    title = len(column.name) + 4
    if column.dtype.is_numeric():
        largest = column.abs().to_frame().max().item() or 0
        digits = "0.0%" if is_share(column) else "#,##0" if column.dtype.is_integer() else "#,##0.00"
        return max(title, len(f"{largest:,.2f}") + 3), {"num_format": digits, "valign": "top"}
    longest = column.cast(pl.String).str.len_chars().to_frame().max().item() or 0
    return min(max(title, longest + 3), _WIDEST), {"num_format": "@", "text_wrap": wraps, "valign": "top", **_INDENTED}


def _height(cells: Iterable[Any], widths: Iterable[float]) -> int:
    """Of a row of wrapped text. Only Excel works it out on opening."""
    return _LINE * max(1, *(len(wrap(str(cell), int(width) - 2)) for cell, width in zip(cells, widths, strict=True)))


def _write(book: Any, sheet: Sheet) -> None:
    page, table = book.add_worksheet(sheet.name), sheet.table
    headers, styles, widths, wraps = [], [], [], sheet.name in ("Summary", "Data issues")
    for position, column in enumerate(table):
        width, style = _style(column, wraps=wraps)
        widths.append(width)
        page.set_column(position, position, width)
        styles.append(book.add_format(style))
        headers.append(book.add_format(_HEADER | ({"align": "center"} if column.dtype.is_numeric() else _INDENTED)))
    for row, cells in enumerate(table.rows() if wraps else (), 1):
        page.set_row(row, _height(cells, widths))
    page.freeze_panes(1, sheet.frozen)
    if sheet.frozen:
        page.autofilter(0, 0, table.height, table.width - 1)
    write_cells(page, table, headers, styles)
    marked = book.add_format(_MARKED | {"num_format": "#,##0.00", "valign": "top"})
    for row, place in sheet.marked:
        page.write_number(row + 1, place, table[row, place], marked)
    if sheet.hidden:
        page.hide()
    row, note = table.height + 2, sheet.footnote or ""
    look = book.add_format({"bold": True, "valign": "top", "text_wrap": len(note) > _LONG_NOTE})
    if len(note) > _LONG_NOTE:
        page.merge_range(row, 0, row, table.width - 1, "", look)
        page.set_row(row, _height([note], [0.85 * sum(widths)]))  # bold is wider
    write_text(page, row, 0, note, look)


def write_workbook(published: Published, path: Path) -> None:
    with replacing(path) as temporary, Workbook(temporary, OPTIONS | {"in_memory": True}) as book:
        for sheet in sorted(_sheets(published), key=lambda sheet: sheet.hidden):
            _write(book, sheet)
