"""A backtest's forecasts in other tools' layouts: Nixtla's cross-validation table, and a hubverse folder."""

from pathlib import Path

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import CASE
from forecast_assets.intake.sources.hub_export import write_hubverse
from forecast_assets.intake.sources.nixtla import to_nixtla
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.pipeline.tables.stored_backtest import backtest_parts
from forecast_assets.report.destinations import to_file, to_folder
from forecast_assets.report.export import write_frame

BACKTEST = "backtest"


def export(published: Published, table: str, out: Path, layout: str = "table") -> int:
    """Write a table, or `backtest`: every method's forecast of every case, with its truth. Returns the rows written."""
    if published.inputs.manifest() is None:
        raise InputError(f"{published.product.name} has not been run yet.")
    rows = pl.concat(backtest_parts(published)) if table == BACKTEST else published.table(table)
    if layout != "table" and not {*CASE, "forecast"} <= set(rows.columns):
        raise InputError(f"The {layout} layout is for forecasts: export {BACKTEST}, served or forecasts.")
    if layout != "table" and table != BACKTEST:
        rows = rows.unique(list(CASE), keep="last", maintain_order=True).with_columns(
            method=pl.lit(published.config.name)
        )
    if layout == "hubverse":
        with to_folder(published.product, out) as drafts:
            write_hubverse(rows, published.config, drafts, out, (published.manifest.forecasts or {}).get("medians", ()))
        return rows.height
    rows = to_nixtla(rows, published.config) if layout == "nixtla" else rows
    with to_file(published.product, out) as draft:
        write_frame(rows, draft, published.config.timezone)
    return rows.height
