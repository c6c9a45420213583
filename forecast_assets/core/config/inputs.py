"""Where a product's tables are, how they are spelled, and what the observations' columns mean."""

import codecs
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from forecast_assets.core.addresses import address_of
from forecast_assets.core.config.base import KEYWORD, Duration, EnvironmentVariable, Invalidates, Names, Section, Zone


class Sql(Section):
    url_env: EnvironmentVariable = Field(description="The environment variable that holds the SQLAlchemy URL.")
    query: str = Field(description="The query that returns the table.")
    watch: str | None = Field(
        None, description="A cheap query whose first row changes with the table, for the sensor. Default: a row count."
    )


class Location(Section):
    """A table's place and spelling. Whatever is left out is inferred."""

    is_snapshot: ClassVar[bool] = False  # whether a newer table takes the place of an older, and does not continue it

    path: Annotated[str | None, Invalidates.INPUTS] = Field(
        None, description="A file, folder or glob, relative to the project folder or under `s3://`."
    )
    sql: Annotated[Sql | None, Invalidates.INPUTS] = Field(None, description="A query to read instead of files.")
    asset: Annotated[Names | None, Invalidates.INPUTS] = Field(
        None, description="The key of a Dagster asset to read instead of files, such as [warehouse, sales]."
    )
    sheet: Annotated[str | None, Invalidates.INPUTS] = Field(None, description="The worksheet of an xlsx file.")
    separator: Annotated[str | None, Invalidates.INPUTS] = Field(
        None, description="The column separator of a text file."
    )
    encoding: Annotated[str | None, Invalidates.INPUTS] = Field(None, description="The encoding of a text file.")
    decimal: Annotated[Literal[".", ","] | None, Invalidates.INPUTS] = Field(None, description="The decimal mark.")
    day_first: Annotated[bool | None, Invalidates.INPUTS] = Field(None, description="Whether 03/04/2024 is 3 April.")
    year_named: Annotated[Literal["start", "end"] | None, KEYWORD, Invalidates.INPUTS] = Field(
        None, description="Says that years are fiscal, and whether they are named after their start or their end."
    )
    week_numbers: Annotated[Literal["iso", "spreadsheet"] | None, KEYWORD, Invalidates.INPUTS] = Field(
        None, description="How weeks are numbered. A spreadsheet's week 1 holds 1 January."
    )
    timezone: Annotated[Zone | None, Invalidates.INPUTS] = Field(
        None, description="The zone of stamps that have none. Default: the product's."
    )
    delete_ingested: Annotated[bool, Invalidates.INPUTS] = Field(
        False, description="Delete files under `inbox/` once the store holds their rows."
    )

    @field_validator("asset", mode="before")
    @classmethod
    def _from_slashes(cls, key: Any) -> Any:
        return key.split("/") if isinstance(key, str) else key

    @field_validator("asset")
    @classmethod
    def _asset_key(cls, key: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if key is not None and not (key and all(part.strip(". ") and "/" not in part for part in key)):
            raise ValueError("write an asset's key like [warehouse, sales] or warehouse/sales")
        return key

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        separator = "\t" if separator in ("tab", "\\t") else separator
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"'{separator}' is not a separator: write one character, such as ';', or tab")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            return encoding and codecs.lookup(encoding).name.removesuffix("-sig")
        except LookupError:
            raise ValueError(f"'{encoding}' is not an encoding, such as utf-8, cp1251 or shift_jis") from None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if sum(each is not None for each in (self.path, self.sql, self.asset)) != 1:
            raise ValueError("give one of path, sql and asset")
        if address_of(self.path) and self.delete_ingested:
            raise ValueError("delete_ingested is for the local folder inbox/. Nothing in a bucket is deleted")
        return self

    @property
    def origin(self) -> str:
        """For messages."""
        return self.path or (f"the asset {'/'.join(self.asset)}" if self.asset else "the query")

    @property
    def copy_folder(self) -> str:
        """Where an asset's table is kept in the project folder."""
        return "/".join((".dagster", "snapshots" if self.is_snapshot else "upstream", *(self.asset or ())))


class Observations(Location):
    layout: Annotated[Literal["auto", "long", "lines", "wide", "columns", "calendar", "hubverse"], KEYWORD] = Field(
        "auto",
        description="One row per period, order lines to sum, one column per period, one column per series, "
        "years against months, or a hub's target data.",
    )
    id: Names | None = Field(None, description="The columns that name a series. Default: `series`, if there is one.")
    id_map: Annotated[dict[str, str | dict[str, str]], Invalidates.INPUTS] = Field(
        {}, description="Old ids with their new ones, which take over their history. An id column can have its own map."
    )
    variable: str | None = Field(None, description="The column that names the variable. Default: `variable`.")
    time: Names | None = Field(
        None, description="The time column, or several that spell it together, such as year and month. Default: `time`."
    )
    value: Names | None = Field(None, description="The value column, or one per variable. Default: `value`.")
    known_at: str | None = Field(None, description="The column with the time at which a row became known.")
    gaps: Annotated[Literal["auto", "zero", "unknown"], KEYWORD] = Field(
        "auto", description="What a period with no row means."
    )
    overlap: Annotated[Literal["auto", "replace", "add"], KEYWORD] = Field(
        "auto",
        description="Where files cover the same series and times: the later one stands, or their demand adds up.",
    )
    returns: Annotated[Literal["net", "gross", "signed"], KEYWORD] = Field(
        "net", description="Negative demand: net it and floor the period at 0, leave it out, or keep it as it is."
    )
    stamp: Annotated[Literal["start", "end"], KEYWORD] = Field(
        "start", description="Whether a stamp marks the start or the end of the time that its value covers."
    )
    delay: Duration | None = Field(None, description="How long after its period a row with no `known_at` is known.")
    vintage: Annotated[Literal["latest", "first"], KEYWORD] = Field(
        "latest", description="Which vintage of revised truth scores a forecast."
    )
    wait: Annotated[bool, Invalidates.INPUTS] = Field(
        True, description="Keep a partition pending until its truth has arrived. Off for files that will not grow."
    )
    grace: Annotated[Duration, Invalidates.INPUTS] = Field(
        "14d", validate_default=True, description="How overdue truth may be before a run fails."
    )
