"""Other people's forecasts: where they are, what their columns mean, and how they take part."""

from typing import Annotated, Literal

from pydantic import Field

from forecast_assets.core.config.base import KEYWORD, Count, Duration, Names
from forecast_assets.core.config.inputs import Location
from forecast_assets.core.config.variables import Stamp

Provenance = Literal["live", "synthetic"]


class Forecasts(Location):
    layout: Annotated[Literal["auto", "long", "nixtla", "hubverse"], KEYWORD] = Field(
        "auto", description="A long table, Nixtla cross-validation output, or a hub's folder."
    )
    name: str | None = Field(None, description="The source's name, for a table with no source column.")
    source: str | None = Field(None, description="The column that names the source. Default: `source`.")
    id: Names | None = Field(None, description="The columns that name a series. Default: as in the observations.")
    variable: str | None = Field(None, description="The column that names the variable. Default: `variable`.")
    issue_time: str | None = Field(None, description="The issue time column. A bare date means the end of that day.")
    valid_time: str | None = Field(None, description="The column with the time that is forecast.")
    deadline_days: Count | None = Field(
        None,
        description="Days from the issue date in the file, or from a hub's round, to the day on which the forecast "
        "was really due: -3 for the Wednesday before a Saturday round.",
    )
    issued_at: Stamp = Field("end", description="Whether a bare issue date means the start or the end of that day.")
    stamp: Stamp | dict[str, Stamp] | None = Field(
        None,
        description="Whether a valid time marks the start or the end of what it covers, for all variables or by "
        "their names in the file. Default: as in the observations.",
    )
    value: Names | None = Field(None, description="The value column, or one per variable. Default: `value`.")
    quantile_level: str | None = Field(None, description="The level column. Default: `quantile_level`.")
    provenance: Annotated[Provenance, KEYWORD] = Field(
        "live", description="Captured when issued (live), or rebuilt afterwards (synthetic). The two are never pooled."
    )
    compete_only: Names | bool = Field((), description="Sources that are scored but feed no combiner; true for all.")
    staleness: Duration | None = Field(None, description="A forecast this old or older no longer stands for a case.")
