"""The commands that show or hand over results: predict, status, explain, report and export."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from forecast_assets.cli import options as o
from forecast_assets.core.addresses import address_of

ExportLayout = StrEnum("ExportLayout", ["table", "nixtla", "hubverse"])
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def predict(
    context: typer.Context,
    name: o.OnlyName = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write .parquet, .csv, .json or .xlsx. Default: CSV on stdout.")
    ] = None,
    plan: Annotated[
        Path | None, Option(metavar="FILE", help="What if: lay these planned values over the plan, and store nothing.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Forecast from current data under the approved release. Decides nothing."""
    from forecast_assets.pipeline.commands import prediction
    from forecast_assets.policies.gate.stages import ON_TRIAL
    from forecast_assets.report.destinations import to_file
    from forecast_assets.report.export import csv_text, json_text, write_frame

    product = o.project_of(context).product(name)
    result = prediction.what_if(product, plan, progress=True) if plan else prediction.predict(product, progress=True)
    about = {
        "product": product.name,
        "status": result.status,
        "release_id": result.release_id,
        "reasons": result.reasons,
        "stale": result.stale,
        "held": result.held,
    } | ({"notes": result.notes} if plan else {})
    if result.held:
        print(f"Warning: the new data is held, so this is from the last good data. {result.held}", file=sys.stderr)
    forecasts = result.forecasts.drop("backtest_error", "demand_class", "scale", "squared_scale")
    if out:
        with to_file(product, out) as draft:
            write_frame(forecasts, draft, product.config.timezone)
    if as_json:
        print(json.dumps(about if out else {**about, "forecasts": json.loads(json_text(forecasts))}))
        return
    if not out:
        print(csv_text(forecasts), end="")
    lines = [
        f"{product.name}: {forecasts.height:,} forecasts, status: {result.status}, "
        f"release: {result.release_id or 'none'}"
    ]
    lines += [f"Degraded to {product.config.default_method}: {reason}." for reason in result.reasons]
    trials = forecasts.filter(stage=ON_TRIAL)["method"].unique().sort()
    lines += [f"{method} is served on trial." for method in trials]
    lines += result.notes
    lines += [f"Stale input: {text}." for text in result.stale]
    print("\n".join(lines), file=sys.stdout if out else sys.stderr)


def status(context: typer.Context, name: o.AnyName = None, as_json: AsJson = False) -> None:
    """Show each product's last run, outcome, release, freshness and failing checks."""
    from forecast_assets.report.words.status import status_lines, status_of

    project = o.project_of(context)
    statuses = [status_of(project, each) for each in (project.chosen(name) if name else project.names())]
    if as_json:
        print(json.dumps([each.model_dump(mode="json") for each in statuses], indent=1))
    else:
        none = f"There is no product in {project.root / 'configs'}. Make one with `forecast-assets init`."
        print("\n\n".join("\n".join(status_lines(each)) for each in statuses) or none)


def explain(
    context: typer.Context,
    name: o.AnyName = None,
    series: o.Series = None,
    variable: o.Variable = None,
    lead_bucket: o.LeadBucket = None,
) -> None:
    """Say why each slice serves what it does, and what would change that."""
    from forecast_assets.pipeline.tables.published import Published
    from forecast_assets.policies.demotions import Scope
    from forecast_assets.report.words.explain import explain as explanation

    project, scope = o.project_of(context), Scope(series=series, variable=variable, lead_bucket=lead_bucket)
    print("\n\n".join("\n".join(explanation(Published(project.product(each)), scope)) for each in project.chosen(name)))


def report(
    context: typer.Context,
    name: o.AnyName = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write only the HTML report, to this file.")] = None,
) -> None:
    """Write the HTML report, the workbook and the files beside them, from where the product stands."""
    from forecast_assets.pipeline.tables.published import Published
    from forecast_assets.report.destinations import to_file
    from forecast_assets.report.outputs import WRITERS, write_outputs

    project = o.project_of(context)
    if out:
        with to_file(product := project.product(name), out) as draft:
            WRITERS["report.html"](Published(product), draft)
        print(address_of(out) or out)
        return
    for each in project.chosen(name):
        print("\n".join(map(str, write_outputs(Published(project.product(each))))))


def export(
    context: typer.Context,
    name: o.Name,
    table: Annotated[
        str,
        Argument(metavar="TABLE", help="leaderboard, served, releases, forecasts, backtest, … A wrong name lists all."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help=".parquet, .csv, .json or .xlsx; a folder for hubverse.")],
    layout: Annotated[ExportLayout, Option(help="Another tool's layout, for forecasts.")] = ExportLayout.table,
) -> None:
    """Write one of a product's tables to a file."""
    from forecast_assets.pipeline.tables.published import Published
    from forecast_assets.report import formats

    rows = formats.export(Published(o.project_of(context).product_to_read(name)), table, out, layout)
    print(f"Wrote {rows:,} rows to {address_of(out) or out}.")
