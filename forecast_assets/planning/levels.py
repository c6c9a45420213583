"""Which series each total holds. Every level holds each series once, so levels may nest or cross."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import folded, listed
from forecast_assets.intake.spelling.ids import series_key, split_keys

GRAND = "total"


@dataclass(frozen=True)
class Levels:
    series: pl.Series
    attributes: Mapping[str, pl.Series]  # each id and static column, as text
    columns: Mapping[str, tuple[str, ...]]  # by level, the grand total first

    @classmethod
    def of(cls, series: pl.Series, id_columns: Sequence[str]) -> "Levels":
        series = series.unique().sort().alias("series")
        ids = split_keys(series, id_columns).get_columns()[-len(id_columns) :]
        return cls(series, dict(zip(id_columns, ids, strict=False)), {GRAND: ()})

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
    def codes(self) -> NDArray[np.int64]:
        """(levels, series): the row in `totals` of the total that holds a series."""
        rows = self.totals.select("level", "total").with_row_index("code")
        found = self._membership.join(rows, on=["level", "total"], maintain_order="left")
        return found["code"].cast(pl.Int64).to_numpy().reshape(len(self.columns), -1)

    def sums(self, rows: pl.DataFrame, by: Sequence[str], columns: Sequence[str]) -> pl.DataFrame:
        """Rows that have a `series`, added up to every total: level, total, `by` and `columns`."""
        places = self.series.to_frame().with_row_index("member")
        rows = rows.select("series", *by, *columns).join(places, on="series", maintain_order="left")
        members = rows["member"].to_numpy()
        added = pl.concat(
            rows.with_columns(code=codes[members]).group_by("code", *by).agg(pl.sum(*columns)) for codes in self.codes
        ).sort("code", *by)
        return self.totals.select("level", "total")[added["code"]].hstack(added.drop("code"))
