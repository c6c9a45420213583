"""A backtest's forecasts in other tools' layouts: Nixtla's cross-validation table, and a hubverse folder."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from forecast_assets.backtest.workers import Workers
from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import CASE, quantile_column
from forecast_assets.intake.sources.hub_export import write_hubverse
from forecast_assets.intake.sources.nixtla import to_nixtla
from forecast_assets.pipeline.lineup import Lineup
from forecast_assets.pipeline.published import Published
from forecast_assets.report.destinations import to_file, to_folder
from forecast_assets.report.export import write_frame

BACKTEST = "backtest"


def _backtest_parts(published: Published) -> Iterator[pl.DataFrame]:
    if published.evaluation is None:
        raise InputError(f"{published.config.name} has no evaluation yet. Run it first.")
    cutoff, names = published.evaluation.cutoff, [quantile_column(level) for level in published.config.quantiles]
    served = [each for each in published.ledger.decisions() if each < cutoff]
    with Workers(published.config.compute, progress=True) as workers:
        lineup = Lineup(published.product, published.panel, cutoff)
        for backtest in (lineup.forecast_at(name, cutoff, served, workers) for name in lineup.variables(cutoff)):
            for scored in (backtest.as_known(backtest.forecasts(fold), cutoff) for fold in backtest.plan):
                for method, point in scored.points.items():
                    rows = scored.cases.select(
                        *CASE, "lead", "lead_bucket", method=pl.lit(method), forecast=point, truth=scored.truth
                    ).with_columns(
                        source_issue_time=pl.lit(backtest.design.source_issue_times(scored, method)).cast(INSTANT)
                    )
                    quantiles = pl.DataFrame(backtest.quantiles(scored, method), schema=names, orient="row")
                    yield rows.hstack(quantiles).filter(~np.isnan(point)).fill_nan(None)


def export(published: Published, table: str, out: Path, layout: str = "table") -> int:
    """Write a table, or `backtest`: every method's forecast of every case, with its truth. Returns the rows written."""
    if published.inputs.manifest() is None:
        raise InputError(f"{published.product.name} has not been run yet.")
    rows = pl.concat(_backtest_parts(published)) if table == BACKTEST else published.table(table)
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
