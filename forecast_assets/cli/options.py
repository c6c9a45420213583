"""Arguments that several commands share, and how errors reach the user."""

import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from forecast_assets.store.project import Project

Policy = StrEnum("Policy", ["blend", "champion", "chain", "gate"])
Preset = StrEnum("Preset", ["fast", "standard", "thorough"])
Cadence = StrEnum("Cadence", ["day", "week", "month"])

Name = Annotated[str, Argument(help="The product.", metavar="NAME")]
OnlyName = Annotated[str | None, Argument(help="The product, if the project has several.", metavar="[NAME]")]
AnyName = Annotated[str | None, Argument(help="The product. Default: all.", metavar="[NAME]")]

Ids = Annotated[
    list[str] | None, Option("--id", metavar="COL", help="A column that names the series. Repeat it for several.")
]
Time = Annotated[str | None, Option(metavar="COL", help="The time column.")]
Values = Annotated[
    list[str] | None, Option("--value", metavar="COL", help="The value column. Repeat it for several variables.")
]
Horizon = Annotated[int | None, Option(min=1, metavar="N", help="Periods to forecast.")]
Frequency = Annotated[
    str | None, Option(help="hour, day, week, fortnight, month, quarter, year, or such as 15min, 4-4-5 or 13x4.")
]
PolicyOption = Annotated[Policy | None, Option("--policy", case_sensitive=False, help="How a method is selected.")]
PresetOption = Annotated[Preset | None, Option("--preset", case_sensitive=False, help="Trades time for accuracy.")]
DayFirst = Annotated[bool | None, Option("--day-first/--month-first", help="How to read 03/04/2024.")]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,")]
Separator = Annotated[str | None, Option(help="The column separator of a text file.")]
Encoding = Annotated[str | None, Option(help="The encoding of a text file.")]
Sheet = Annotated[str | None, Option(help="The worksheet of an xlsx file.")]
Timezone = Annotated[
    str | None, Option(help="The zone of local days, and of stamps that have none. Default: as written.")
]
WeekStart = Annotated[str | None, Option(help="The first day of a week, such as sunday.")]
YearStart = Annotated[str | None, Option(help="When the fiscal year starts, such as april or 2021-01-03.")]
YearNamed = Annotated[str | None, Option(help="Whether a fiscal year is named after its start or its end.")]
Layout = Annotated[
    str | None,
    Option(help="long, lines (order lines to add up), wide (a column per period), columns (one per series), calendar."),
]
Gaps = Annotated[str | None, Option(help="What a period with no row means: zero or unknown.")]
Returns = Annotated[str | None, Option(help="Negative values: net, gross (leave them out) or signed (not demand).")]

Known = Annotated[
    list[str] | None, Option(metavar="COL", help="A column that is known ahead, such as a price. Repeats.")
]
Past = Annotated[list[str] | None, Option(metavar="COL", help="A column that is known only afterwards. Repeats.")]
Static = Annotated[list[str] | None, Option(metavar="COL", help="A column that describes the series. Repeats.")]
Holidays = Annotated[
    list[str] | None, Option(metavar="CODE", help="A country or region such as DE-BY, or a column of them. Repeats.")
]
InStock = Annotated[
    list[str] | None, Option(metavar="COL", help="A column that is false or 0 where sales may fall short of demand.")
]
Plan = Annotated[
    list[Path] | None, Option(metavar="FILE", help="A table of covariates, such as a promotion calendar. Repeats.")
]
Quantiles = Annotated[
    list[float] | None,
    Option("--quantile", metavar="LEVEL", help="Also give this quantile, such as 0.95, as q0.95. Repeats."),
]
Methods = Annotated[
    list[str] | None,
    Option("--method", metavar="NAME", help="A method to add: a registered name or a dotted path. Repeats."),
]

Totals = Annotated[
    list[str] | None,
    Option("--total", metavar="COL[,COL]", help="A level to total by: id or static columns. Repeats."),
]
Stock = Annotated[Path | None, Option(metavar="FILE", help="The stock to order for: the id columns, quantity and due.")]
LeadTime = Annotated[int | None, Option(metavar="N", help="An order is on the shelf after this many periods.")]
Review = Annotated[int | None, Option(metavar="N", help="The periods until the next order. Default: 1.")]
ServiceLevel = Annotated[float | None, Option(help="The chance of not running out in a cycle. Default: 0.95.")]
HoldingCost = Annotated[float | None, Option(help="Instead: the cost of a unit that is left at a period's end.")]
ShortageCost = Annotated[float | None, Option(help="With it: the cost of a unit of lost sales.")]
Backorders = Annotated[bool | None, Option("--backorders", help="Demand that cannot be served waits, and is not lost.")]

Series = Annotated[str | None, Option(help="One series. Several id values are joined by ' | '.")]
Variable = Annotated[str | None, Option(help="One variable.")]
LeadBucket = Annotated[str | None, Option(help="One lead bucket, such as 24-48h.")]
Reason = Annotated[str, Option(help="Why. It goes into the approval log.")]


def project_of(context: typer.Context) -> "Project":
    from forecast_assets.store.project import Project

    return Project(context.obj)


def complain(error: Exception) -> int:
    """Print an error, and return its exit code."""
    print(f"Error: {error}", file=sys.stderr)
    return int(getattr(error, "exit_code", 1))


def project_flag(project: "Project") -> str:
    """What a suggested command needs in order to find the project."""
    return "" if project.root == Path.cwd() else f"--project {shlex.quote(str(project.root))} "
