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

Cadence = StrEnum("Cadence", ["day", "week", "month"])

Name = Annotated[str, Argument(help="The product.", metavar="NAME")]
OnlyName = Annotated[str | None, Argument(help="The product, if the project has several.", metavar="[NAME]")]
AnyName = Annotated[str | None, Argument(help="The product. Default: all.", metavar="[NAME]")]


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
