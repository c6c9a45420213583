"""The operator's commands about data: accept and withdraw. Each then runs the product."""

from datetime import datetime
from typing import Annotated

import typer
from typer import Argument, Option

from forecast_assets.cli import options as o
from forecast_assets.core.errors import InputError


def accept(context: typer.Context, name: o.OnlyName = None) -> None:
    """Take in data that is held, as it is, and forecast from it."""
    from forecast_assets.cli.running import run_product
    from forecast_assets.pipeline.ingestion import rulings

    product = o.project_of(context).product(name)
    reasons = rulings.accept(product)
    print("\n".join(f"Accepted: {reason}" for reason in reasons) or f"{product.name}: nothing is held.")
    raise typer.Exit(run_product(product) if reasons else 0)


def withdraw(
    context: typer.Context,
    name: o.Name,
    file: Annotated[
        str | None, Argument(metavar="[FILE]", help="A file of observations, even one that has been deleted since.")
    ] = None,
    rows: Annotated[
        list[int] | None, Option("--row", metavar="N", help="Only this row of the file. Repeat it for several.")
    ] = None,
    series: o.Series = None,
    day: Annotated[
        datetime | None, Option("--date", formats=["%Y-%m-%d"], metavar="DATE", help="The period with this date.")
    ] = None,
) -> None:
    """Take a wrong file, row, series or period out of the history, and forecast without it."""
    from forecast_assets.cli.running import run_product
    from forecast_assets.pipeline.ingestion import rulings

    if file is None and (rows or (series is None and day is None)):
        raise InputError("Say what to withdraw: a FILE, a FILE and --row, or --series, --date or both.")
    product = o.project_of(context).product(name)
    said, has_data = rulings.withdraw(product, file, rows or (), series, day.date() if day else None)
    print(said)
    raise typer.Exit(run_product(product) if has_data else 0)
