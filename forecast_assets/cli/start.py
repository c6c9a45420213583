"""The commands that make forecasts: demo, forecast, init and run."""

import sys
import traceback
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from forecast_assets.cli import options as o
from forecast_assets.cli.stated import stated, with_stated_options
from forecast_assets.core.errors import ForecastAssetsError, InputError


def _print_inferred(notes: tuple[str, ...]) -> None:
    print("\n".join(notes), flush=True)


def demo(context: typer.Context) -> None:
    """Forecast real M3 shipments, plan a simulated grocer and replay simulated weather, in the project folder."""
    from forecast_assets.cli.demo import run_demo

    run_demo(o.project_of(context))


@with_stated_options
def forecast(
    context: typer.Context,
    file: Annotated[
        Path, Argument(metavar="FILE", help="A CSV, xlsx, Parquet or JSON Lines file, a folder or a glob.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results.")],
    accept: Annotated[
        bool, Option("--accept", help="Keep a last period that would be left out as implausible.")
    ] = False,
    **_: object,
) -> None:
    """Forecast a file with no config. Whatever is not given is inferred, and printed."""
    from forecast_assets.pipeline.commands.one_shot import propose_one_shot, start_over
    from forecast_assets.pipeline.ingestion import rulings
    from forecast_assets.pipeline.ingestion.ingest import ingest

    proposal = propose_one_shot(file, out, **stated(context))
    _print_inferred(proposal.notes)
    from forecast_assets.cli.running import run_product  # with Dagster, which a refused file does not need

    product = start_over(proposal, out)
    if accept:
        ingest(product, proposal.read)
        rulings.accept(product)
    raise typer.Exit(run_product(product, one_shot=True, read=proposal.read))


@with_stated_options
def init(
    context: typer.Context,
    name: o.Name,
    observations: Annotated[Path, Option(metavar="FILE", help="The truth: a file, a folder or a glob.")],
    forecasts: Annotated[Path | None, Option(metavar="FILE", help="Other people's forecasts of it.")] = None,
    cadence: Annotated[o.Cadence | None, Option(case_sensitive=False, help="How often a decision is made.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the product's config if it has one.")] = False,
    **_: object,
) -> None:
    """Write a commented config for a product, inferred from its files."""
    from forecast_assets.intake.propose.inference import propose
    from forecast_assets.pipeline.ingestion.proposals import confirmed
    from forecast_assets.store.files import write_text

    project = o.project_of(context)
    path = project.config_path(name)
    if path.exists() and not force:
        raise InputError(f"{path} exists. Edit it, choose another name, or pass --force to replace it.")
    proposal = propose(
        name, observations, project.root, forecasts=forecasts, cadence=cadence and str(cadence), **stated(context)
    )
    proposal = confirmed(proposal, project.root)
    _print_inferred(proposal.notes)
    write_text(path, proposal.yaml())
    print(f"Wrote {path}. Check it, then: forecast-assets {o.project_flag(project)}run {name}")


def _day(flag: str, help: str) -> Any:
    return Option(flag, formats=["%Y-%m-%d", "%Y-%m"], metavar="DATE", help=help)


def run(
    context: typer.Context,
    name: o.AnyName = None,
    date: Annotated[
        datetime | None, _day("--date", "The partition with this date. Default: the last complete one.")
    ] = None,
    first: Annotated[datetime | None, _day("--from", "Backfill from the partition with this date.")] = None,
    last: Annotated[datetime | None, _day("--to", "Backfill up to the partition with this date.")] = None,
    start_over: Annotated[
        bool, Option("--start-over", help="First set the product's decisions and stored truth aside. Needs a NAME.")
    ] = False,
) -> None:
    """Backtest, decide and serve: the last complete period, one date, or a range."""
    if start_over and name is None:
        raise InputError("--start-over needs the product's name.")
    if date and (first or last):
        raise InputError("Give either --date, or --from and --to.")
    if first and last and first > last:
        raise InputError(f"--from {first:%Y-%m-%d} is after --to {last:%Y-%m-%d}.")
    project = o.project_of(context)
    names, codes = project.chosen(name), []
    from forecast_assets.cli.running import run_product, set_aside

    if start_over:
        set_aside(project.product(name))
    for each in names:
        try:
            days = [day and day.date() for day in (date or first, date or last)]
            codes.append(run_product(project.product(each), *days))
        except (ForecastAssetsError, OSError) as error:  # one product never blocks another
            codes.append(o.complain(error))
        except Exception:
            traceback.print_exc()
            codes.append(1)
        sys.stdout.flush()
    raise typer.Exit(min(filter(None, codes), default=0))
