"""Which series each total holds. Every level holds each series once, so levels may nest or cross."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from forecast_assets.core.config.planning import GRAND
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import folded, listed
from forecast_assets.intake.spelling.ids import id_text, series_key, split_keys
from forecast_assets.panel.covariates.given import PanelCovariates

SERIES_LEVEL = "series"
BLANK = "(blank)"  # the group of the series that have no value in a column


@dataclass(frozen=True)
class Levels:
    series: pl.Series
    attributes: Mapping[str, pl.Series]  # each id and static column, as text
    columns: Mapping[str, tuple[str, ...]]  # by level, the grand total first

    @classmethod
    def of(cls, series: pl.Series, id_columns: Sequence[str], covariates: PanelCovariates, as_of: datetime) -> "Levels":
        series = series.unique().sort().alias("series")
        ids = split_keys(series, id_columns).get_columns()[-len(id_columns) :]
        attributes = dict(zip(id_columns, ids, strict=False))
        taken = set(map(folded, id_columns))
        for name in (name for name in covariates.config.covariates.static if folded(name) not in taken):
            attributes[name] = _attribute(covariates, name, series, as_of)
        levels = cls(series, attributes, {})
        named = [tuple(map(levels.column, level)) for level in covariates.config.totals if level != (GRAND,)]
        return cls(series, attributes, {GRAND: ()} | {",".join(level): level for level in named})

    def among(self, series: pl.Series) -> "Levels":
        kept = self.series.is_in(series.implode())
        return Levels(
            self.series.filter(kept), {name: each.filter(kept) for name, each in self.attributes.items()}, self.columns
        )

    def column(self, name: str) -> str:
        """As the data spells it."""
        if found := next((each for each in self.attributes if folded(each) == folded(name)), None):
            return found
        raise InputError(f"'{name}' is not an id or a static column. Those are {listed(list(self.attributes))}.")

    def members(self, values: Mapping[str, str]) -> pl.Series:
        """The series that have these values in these columns."""
        inside = np.ones(len(self.series), bool)
        for name, value in values.items():
            column = self.attributes[self.column(name)]
            if not (has := (column == value).to_numpy()).any():
                close = get_close_matches(value, column.unique().sort().to_list(), n=1)
                hint = f" Did you mean '{close[0]}'?" if close else ""
                raise InputError(f"No series has {name} '{value}'.{hint}")
            inside &= has
        return self.series.filter(inside)

    @cached_property
    def _membership(self) -> pl.DataFrame:
        """A row for each level and series, in their order."""

        def key(columns: Sequence[str]) -> pl.Series:
            values = pl.DataFrame({str(place): self.attributes[name] for place, name in enumerate(columns)})
            return values.select(series_key(values.columns)).to_series()

        rows = self.series.to_frame().with_row_index("member")
        return pl.concat(
            rows.with_columns(place=place, level=pl.lit(level), total=key(columns) if columns else pl.lit(GRAND))
            for place, (level, columns) in enumerate(self.columns.items())
        )

    @cached_property
    def totals(self) -> pl.DataFrame:
        """Each `level` and `total`, with its `size` in series and the place of a `member`."""
        groups = self._membership.group_by("place", "level", "total").agg(pl.min("member"), size=pl.len())
        return groups.sort("place", "total").drop("place")

    @cached_property
    def peers(self) -> NDArray[np.int64]:
        """For each total, the number of totals at its level."""
        return self.totals.select(pl.len().over("level").cast(pl.Int64)).to_series().to_numpy()

    @cached_property
    def codes(self) -> NDArray[np.int64]:
        """(levels, series): the row in `totals` of the total that holds a series."""
        rows = self.totals.select("level", "total").with_row_index("code")
        found = self._membership.join(rows, on=["level", "total"], maintain_order="left")
        return found["code"].cast(pl.Int64).to_numpy().reshape(len(self.columns), -1)

    @cached_property
    def matrix(self) -> csr_array:
        """(totals, series): ones that add series up."""
        members = np.tile(np.arange(len(self.series)), len(self.columns))
        shape = self.totals.height, len(self.series)
        return csr_array((np.ones(members.size), (self.codes.ravel(), members)), shape=shape)

    def sums(self, rows: pl.DataFrame, by: Sequence[str], columns: Sequence[str]) -> pl.DataFrame:
        """Rows that have a `series`, added up to every total: level, total, `by` and `columns`."""
        places = self.series.to_frame().with_row_index("member")
        rows = rows.select("series", *by, *columns).join(places, on="series", maintain_order="left")
        members = rows["member"].to_numpy()
        added = pl.concat(
            rows.with_columns(code=codes[members]).group_by("code", *by).agg(pl.sum(*columns)) for codes in self.codes
        ).sort("code", *by)
        return self.totals.select("level", "total")[added["code"]].hstack(added.drop("code"))

    def spelled(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The levels' own columns in place of `total`. One that has the name of another column gets `_id` after it."""
        members = rows.select("level", "total").join(self.totals, on=["level", "total"], maintain_order="left")
        columns = [
            self.attributes[name]
            .gather(members["member"])
            .set(~rows["level"].is_in([level for level, own in self.columns.items() if name in own]), None)
            .alias(f"{name}_id" if name in rows.columns and name != "total" else name)
            for name in dict.fromkeys(name for own in self.columns.values() for name in own)
        ]
        return pl.DataFrame([rows["level"], *columns, *rows.drop("level", "total")])


def _attribute(covariates: PanelCovariates, name: str, series: pl.Series, as_of: datetime) -> pl.Series:
    for column in (each for each in covariates.of_role("static") if each.name == name):
        grid = column.grid(as_of, series, 0, 1, np.zeros(1, np.int64))
        values = pl.Series(np.broadcast_to(grid.values[:, 0], len(series))).fill_nan(None)
        texts = pl.Series(grid.labels).gather(values.cast(pl.UInt32)) if grid.labels else id_text(values)
        return texts.fill_null("").replace("", BLANK)
    return pl.repeat(BLANK, len(series), eager=True)
