"""The command line. Commands import what they need when they run, so `--help` needs neither Dagster nor a model."""

import logging
import sys
from pathlib import Path
from typing import Annotated, cast

import typer
from typer.core import TyperGroup

from forecast_assets.cli import operate, planning, results, rulings, start
from forecast_assets.cli.options import complain
from forecast_assets.cli.terminal import FLAGS, printing_safely, show_progress, stopping_in_a_line
from forecast_assets.core.errors import ForecastAssetsError

app = typer.Typer(
    help="Decide which forecast to serve, on evidence. Start with `demo`, or with `forecast FILE --out DIR`.",
    epilog="Exit codes: 0 done, 1 failed, 2 bad or held input, or bad config, "
    "3 pending, 75 busy, 130 or 143 stopped by a signal.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("forecast-assets"))
        raise typer.Exit


@app.callback()
def _project(
    context: typer.Context,
    project: Annotated[
        Path, typer.Option(help="The folder with configs/, the store and Dagster's home.", file_okay=False)
    ] = Path(),
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    context.obj = project
    command = cast(TyperGroup, context.command).commands[str(context.invoked_subcommand)]
    FLAGS.set([flag for parameter in command.params for flag in parameter.opts])


for _command in (
    *(start.demo, start.forecast, start.init, start.run),
    *(results.predict, results.status, results.explain, results.report, results.export),
    *(rulings.accept, rulings.withdraw, planning.adjust),
    *(operate.pin, operate.unpin, operate.rollback, operate.prune, operate.repair, operate.copy_store),
    *(operate.ui, operate.calibrate),
):
    app.command()(_command)


@stopping_in_a_line()
@printing_safely()
def main() -> None:
    warnings = logging.StreamHandler()
    warnings.setFormatter(logging.Formatter("Warning: %(message)s"))
    warnings.setLevel(logging.WARNING)
    logging.getLogger("forecast_assets").addHandler(warnings)
    show_progress()
    try:
        app(prog_name="forecast-assets")
    except (ForecastAssetsError, OSError) as error:
        sys.exit(complain(error))
