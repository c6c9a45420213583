"""The options of `forecast` and `init` that state what would otherwise be inferred from the files."""

from collections.abc import Callable
from enum import StrEnum
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

Policy = StrEnum("Policy", ["blend", "champion", "chain", "gate"])
Preset = StrEnum("Preset", ["fast", "standard", "thorough"])


def _options(
    *,
    id: Annotated[
        list[str] | None, Option("--id", metavar="COL", help="A column that names the series. Repeat it for several.")
    ] = None,
    time: Annotated[str | None, Option(metavar="COL", help="The time column.")] = None,
    value: Annotated[
        list[str] | None, Option("--value", metavar="COL", help="The value column. Repeat it for several variables.")
    ] = None,
    horizon: Annotated[int | None, Option(min=1, metavar="N", help="Periods to forecast.")] = None,
    frequency: Annotated[
        str | None, Option(help="hour, day, week, fortnight, month, quarter, year, or such as 15min, 4-4-5 or 13x4.")
    ] = None,
    policy: Annotated[Policy | None, Option("--policy", case_sensitive=False, help="How a method is selected.")] = None,
    preset: Annotated[Preset | None, Option("--preset", case_sensitive=False, help="Trades time for accuracy.")] = None,
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="How to read 03/04/2024.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark: . or ,")] = None,
    separator: Annotated[str | None, Option(help="The column separator of a text file.")] = None,
    encoding: Annotated[str | None, Option(help="The encoding of a text file.")] = None,
    sheet: Annotated[str | None, Option(help="The worksheet of an xlsx file.")] = None,
    timezone: Annotated[
        str | None, Option(help="The zone of local days, and of stamps that have none. Default: as written.")
    ] = None,
    week_start: Annotated[str | None, Option(help="The first day of a week, such as sunday.")] = None,
    year_start: Annotated[str | None, Option(help="When the fiscal year starts, such as april or 2021-01-03.")] = None,
    year_named: Annotated[str | None, Option(help="Whether a fiscal year is named after its start or its end.")] = None,
    layout: Annotated[
        str | None,
        Option(
            help="long, lines (order lines to add up), wide (a column per period), columns (one per series), calendar."
        ),
    ] = None,
    gaps: Annotated[str | None, Option(help="What a period with no row means: zero or unknown.")] = None,
    returns: Annotated[
        str | None, Option(help="Negative values: net, gross (leave them out) or signed (not demand).")
    ] = None,
    known: Annotated[
        list[str] | None, Option(metavar="COL", help="A column that is known ahead, such as a price. Repeats.")
    ] = None,
    past: Annotated[
        list[str] | None, Option(metavar="COL", help="A column that is known only afterwards. Repeats.")
    ] = None,
    static: Annotated[
        list[str] | None, Option(metavar="COL", help="A column that describes the series. Repeats.")
    ] = None,
    holidays: Annotated[
        list[str] | None,
        Option(metavar="CODE", help="A country or region such as DE-BY, or a column of them. Repeats."),
    ] = None,
    in_stock: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column that is false or 0 where sales may fall short of demand."),
    ] = None,
    plan: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A table of covariates, such as a promotion calendar. Repeats.")
    ] = None,
    methods: Annotated[
        list[str] | None,
        Option("--method", metavar="NAME", help="A method to add: a registered name or a dotted path. Repeats."),
    ] = None,
    quantiles: Annotated[
        list[float] | None,
        Option("--quantile", metavar="LEVEL", help="Also give this quantile, such as 0.95, as q0.95. Repeats."),
    ] = None,
    totals: Annotated[
        list[str] | None,
        Option("--total", metavar="COL[,COL]", help="A level to total by: id or static columns. Repeats."),
    ] = None,
    stock: Annotated[
        Path | None, Option(metavar="FILE", help="The stock to order for: the id columns, quantity and due.")
    ] = None,
    lead_time: Annotated[
        int | None, Option(metavar="N", help="An order is on the shelf after this many periods.")
    ] = None,
    review: Annotated[int | None, Option(metavar="N", help="The periods until the next order. Default: 1.")] = None,
    service_level: Annotated[
        float | None, Option(help="The chance of not running out in a cycle. Default: 0.95.")
    ] = None,
    holding_cost: Annotated[
        float | None, Option(help="Instead: the cost of a unit that is left at a period's end.")
    ] = None,
    shortage_cost: Annotated[float | None, Option(help="With it: the cost of a unit of lost sales.")] = None,
    backorders: Annotated[
        bool | None, Option("--backorders", help="Demand that cannot be served waits, and is not lost.")
    ] = None,
) -> None:
    """Only its signature is used: Typer has no other way to share options."""


def with_stated_options(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the options in place of a command's `**_`."""
    *own, _ = signature(command).parameters.values()
    shared = signature(_options).parameters
    command.__signature__ = signature(command).replace(parameters=[*own, *shared.values()])  # type: ignore[attr-defined]
    return command


def stated(context: Context) -> dict[str, Any]:
    """Those of them that were given."""
    given = {name: context.params[name] for name in signature(_options).parameters}
    return {
        name: str(value) if isinstance(value, str) else value
        for name, value in given.items()
        if value not in (None, (), [])
    }
