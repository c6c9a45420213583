"""The planner's command: adjust."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from forecast_assets.cli import options as o
from forecast_assets.cli.operate import hand_on


def adjust(
    context: typer.Context,
    name: o.Name,
    reason: Annotated[str, Option(help="Why. It shows beside the numbers.")],
    to: Annotated[float | None, Option(metavar="NUMBER", help="Set each period's forecast to this.")] = None,
    by: Annotated[str | None, Option(metavar="AMOUNT", help="Move each period's forecast, as in 20% or -50.")] = None,
    file: Annotated[
        Path | None, Option(metavar="WORKBOOK", help="Take the cells that were typed over in forecasts.xlsx.")
    ] = None,
    lift: Annotated[bool, Option("--lift", help="End the adjustments that match the other options.")] = False,
    series: o.Series = None,
    total: Annotated[
        list[str] | None,
        Option(metavar="COL=VALUE", help="A total. Repeat it for several columns, or give `all` for the grand total."),
    ] = None,
    variable: o.Variable = None,
    period: Annotated[str | None, Option(help="The period, or the first of a range, such as 2024-03.")] = None,
    through: Annotated[str | None, Option(metavar="PERIOD", help="The last period of a range.")] = None,
    number: Annotated[int | None, Option(metavar="N", help="With --lift: the adjustment's number.")] = None,
    author: Annotated[str | None, Option(help="Who makes it. Default: the login name.")] = None,
) -> None:
    """Set or move the forecast of a series or a total, until its period is over."""
    from forecast_assets.orchestration.adjusting import Request, carry_out

    product = o.project_of(context).product(name)
    request = Request(reason, to, by, file, lift, series, total, variable, period, through, number, author)
    hand_on(product, carry_out(product, request))
