"""The files that a run leaves for people and scripts. Adding one is a function and a line in `WRITERS`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.core.addresses import Address
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import KEY
from forecast_assets.core.threads import in_threads
from forecast_assets.panel.inputs import input_files
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.accuracy import series_scores, served_accuracy
from forecast_assets.report.covariates import uplift_table
from forecast_assets.report.export import iso, write_csv_parts, write_frame
from forecast_assets.report.page import write_report
from forecast_assets.report.planner import (
    exceptions_table,
    forecasts_table,
    forecasts_tables,
    history_tables,
    in_series_order,
    series_candidates,
    series_served,
    with_ids,
)
from forecast_assets.report.planning.orders import orders_file
from forecast_assets.report.planning.totals import totals_file
from forecast_assets.report.sizes import too_large
from forecast_assets.report.workbook import write_workbook
from forecast_assets.scoring.demand_scores import NAIVE
from forecast_assets.store.delivery import ON_REQUEST, delivering, retire
from forecast_assets.store.files import replacing, write_text
from forecast_assets.store.mirror import original_of


def series_table(published: Published) -> pl.DataFrame:
    """Each demand series with the method that really served it, and why."""
    served = series_served(published)
    selected = published.table("release").group_by(*KEY).agg(selected=pl.col("reason").first())
    series = series_scores(published).drop("method", "note").join(served, on=list(KEY), maintain_order="left")
    series = series.join(selected, on=list(KEY), how="left", maintain_order="left")
    return series.with_columns(
        reason=pl.coalesce("selected", "reason"), fallback_reason=pl.coalesce("note", "fallback_reason")
    ).select(published.table("series").columns)


def _series_json(published: Published, path: Path) -> None:
    naive = published.table("candidates").filter(method=NAIVE)
    naive = naive.select(*KEY, seasonal_naive_mase="mase", seasonal_naive_wape="wape")
    series = in_series_order(series_table(published)).rename({"demand_class": "class"})
    for part in (naive, series_candidates(published.table("candidates"))):
        series = series.join(part, on=list(KEY), how="left", maintain_order="left")
    write_frame(with_ids(published, series.fill_nan(None)), path)


def _forecasts_json(published: Published, path: Path) -> None:
    config, evaluation, head = published.config, published.evaluation, published.head
    accuracy = served_accuracy(published)
    about: dict[str, Any] = {
        "product": config.name,
        "simulated": config.simulated,
        "frequency": config.frequency,
        "policy": config.policy,
        "partition": head.partition if head else None,
        "release_id": published.ledger.release_id(),
        "accuracy": {
            name: {group: asdict(each) for group, each in groups.items()} for name, groups in accuracy.items()
        },
        "warnings": [*published.manifest.warnings, *(evaluation.warnings if evaluation else ())],
    }
    # Polars writes the rows: there can be millions.
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(f'{json.dumps(about, allow_nan=False)[:-1]}, "forecasts": '.encode())
        file.flush()
        iso(forecasts_table(published)).write_json(file)
        file.write(b"}")


def _quality_json(published: Published, path: Path) -> None:
    manifest = published.manifest
    flags = (
        published.table("flags").group_by("variable", "rule").agg(samples=pl.len(), series=pl.col("series").n_unique())
    )
    report = {
        **manifest.observations,
        "warnings": manifest.warnings,
        "flags": flags.sort("variable", "rule").to_dicts(),
    }
    write_text(path, json.dumps(report | ({"forecasts": manifest.forecasts} if manifest.forecasts else {}), indent=1))


Writer = Callable[[Published, Path], None]
WRITERS: dict[str, Writer] = {
    "report.html": write_report,
    "forecasts.xlsx": write_workbook,
    "forecasts.csv": lambda published, path: write_csv_parts(forecasts_tables(published), path),
    "history.csv": lambda published, path: write_csv_parts(history_tables(published), path),
    "exceptions.csv": lambda published, path: write_frame(exceptions_table(published), path),
    "uplift.csv": lambda published, path: write_frame(uplift_table(published), path),
    "totals.csv": lambda published, path: write_frame(totals_file(published), path),
    "orders.csv": lambda published, path: write_frame(orders_file(published), path),
    "series.json": _series_json,
    "forecasts.json": _forecasts_json,
    "dq_report.json": _quality_json,
}
_DEMAND_ONLY = {"history.csv", "exceptions.csv", "series.json"}


def write_outputs(published: Published) -> list[Path | Address]:
    names = [name for name in WRITERS if published.design.is_of_sales or name not in _DEMAND_ONLY]
    unwanted = [name for name, key in ON_REQUEST.items() if not getattr(published.config, key)]
    unwanted += [] if published.table("uplift").height else ["uplift.csv"]
    unwanted += too_large(published)
    output, names = published.product.output, [name for name in names if name not in unwanted]
    read = {original_of(path, published.product.root) or path.resolve() for path in input_files(published.product)}
    if both := next((output / name for name in names if output / name in read), None):
        raise InputError(f"{both} is input of {published.config.name}, and would be overwritten. Set another `output`.")
    with delivering(output, results=True) as drafts:
        in_threads(lambda name: WRITERS[name](published, drafts / name), names)
    retire(output, unwanted)
    return [output / name for name in names]
