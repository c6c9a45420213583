"""Dagster's entry point: the definitions of the project in `FORECAST_ASSETS_PROJECT`, or in the current folder."""

import os
from pathlib import Path

import dagster

from forecast_assets.orchestration.build import build_definitions
from forecast_assets.orchestration.instance import PROJECT_VARIABLE
from forecast_assets.store.project import Project


def project_definitions(folder: str | Path | None = None) -> dagster.Definitions:
    """Merge these with your own to read a product's current tables in your own assets."""
    return build_definitions(Project(Path(folder or os.environ.get(PROJECT_VARIABLE, "."))))


@dagster.definitions
def defs() -> dagster.Definitions:
    return project_definitions()
