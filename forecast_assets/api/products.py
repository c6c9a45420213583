"""Reading and adjusting the products of a project folder."""

import logging
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.api.result import Result
from forecast_assets.core.errors import InputError
from forecast_assets.pipeline.commands.one_shot import PROJECT_FOLDER
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.planner import forecasts_table
from forecast_assets.store.project import Project

_log = logging.getLogger("forecast_assets")


def open_product(folder: str | Path = ".", name: str | None = None) -> Result:
    """What a product has stored. `name` can be left out where there is one product.

    `folder` is a project folder, or the `out` of a one-shot forecast.
    """
    project = Project(root := Path(folder).expanduser())
    if not project.names() and not (project := Project(root / PROJECT_FOLDER)).names():
        raise InputError(f"{root} is neither a project with a product in configs/, nor the `out` of a forecast.")
    return Result(Published(project.product(name)))


def adjust(name: str, *, reason: str, project: str | Path = ".", **request: Any) -> pl.DataFrame:
    """The command `adjust`, with its options as keywords. `total` maps columns to values, and `{}` is the grand total.

    Returns the current forecasts as `forecast` does, with `statistical` and `adjustment_reason` while any is adjusted.
    """
    from forecast_assets.orchestration.adjusting import Request, carry_out
    from forecast_assets.orchestration.following import follow_outside_a_run

    product = Project(Path(project).expanduser()).product(name)
    _log.info("%s", "\n".join(carry_out(product, Request(reason, **request))))
    follow_outside_a_run(product)
    return forecasts_table(Published(product))
