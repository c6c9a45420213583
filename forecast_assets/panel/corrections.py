"""Changing the stored truth itself, where the operator has ruled that it was never true or belongs to another id.

What is taken out is kept in a table of its own, with the cause.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from forecast_assets.core.tables import KEY, Table
from forecast_assets.intake.observations.identities import is_one_history
from forecast_assets.panel.arrivals import ROW, STORED_TRUTH, last_values

REMOVED = Table(
    "removed",
    "Rows that were taken out of the stored truth.",
    {
        **STORED_TRUTH.columns,
        "cause": (pl.String, "withdrawn, total or mapped."),
        "into": (pl.String, "The series that a mapped row became a part of."),
    },
)
_SERIES, _CELL = pl.col("series"), (*KEY, "time")


@dataclass(frozen=True)
class Corrected:
    truth: pl.DataFrame  # STORED_TRUTH
    removed: pl.DataFrame  # REMOVED

    def _without(self, rows: pl.DataFrame, cause: str, *instead: pl.DataFrame) -> Self:
        """`rows` are some of the truth's."""
        if rows.is_empty():
            return self
        left = self.truth.join(
            rows, on=STORED_TRUTH.schema.names(), how="anti", nulls_equal=True, maintain_order="left"
        )
        removed = REMOVED.concat([self.removed, rows.with_columns(cause=pl.lit(cause))])
        return type(self)(STORED_TRUTH.concat([left, *instead]), removed)

    def without_totals(self, totals: Sequence[str]) -> Self:
        return self._without(self.truth.filter(_SERIES.is_in(totals)), "total")

    def without_values(self, cells: pl.DataFrame, remaining: pl.DataFrame) -> Self:
        """Take out each cell's vintages that have its `value`, or all if that is null.

        A cell that is left with none gets what the `remaining` rows say, as if they had been there alone.
        """
        rows = self.truth.join(cells.select(*_CELL, wrong="value"), on=_CELL)
        rows = rows.filter((pl.col("value") == pl.col("wrong")).fill_null(pl.col("wrong").is_null())).drop("wrong")
        emptied = rows.join(self._without(rows, "withdrawn").truth, on=_CELL, how="anti")
        return self._without(rows, "withdrawn", remaining.join(emptied, on=_CELL, how="semi"))

    def unmapped(self, targets: Sequence[str]) -> Self:
        """Give back their own rows to the ids that were mapped to these."""
        is_back = pl.col("into").is_in(targets).fill_null(False)
        if (back := self.removed.filter(is_back)).is_empty():
            return self
        left = self.truth.join(
            back.select("variable", "time", series="into"), on=_CELL, how="anti", maintain_order="left"
        )
        return type(self)(STORED_TRUTH.concat([left, back]), self.removed.filter(~is_back))

    def mapped(self, keys: Mapping[str, str], summed: Sequence[str]) -> Self:
        """Old ids' rows under the new ones. Where both have a period, `summed` variables add up unless they repeat."""
        if not keys:
            return self
        family = self.truth.filter(_SERIES.is_in([*keys, *keys.values()]))
        moved = family.with_columns(_SERIES.replace(keys), old=_SERIES)
        moved = moved.with_columns(shared=pl.col("old").n_unique().over(_CELL) > 1)
        moved = moved.filter(pl.col("shared") | (pl.col("old") != _SERIES))
        if moved.is_empty():
            return self
        shared = last_values(moved.filter("shared").rename({"series": "into", "old": "series"}))
        shared = shared.sort(pl.col("into") == _SERIES).with_columns(series="into")
        adds = pl.col("variable").is_in(summed) & ~is_one_history("variable", "time", "stated_at")
        value = pl.col("value")
        joined = (
            shared.with_columns(adds=adds)
            .group_by(ROW)
            .agg(value=pl.when(pl.col("adds").first() & (value.count() > 0)).then(value.sum()).otherwise(value.last()))
            .with_columns(known_at="stated_at")
        )
        return self._without(
            moved.with_columns(into=_SERIES, series="old"), "mapped", moved.filter(~pl.col("shared")), joined
        )
