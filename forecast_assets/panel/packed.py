"""A long table with its ordinary values as one list per series. That is a seventh of the memory, and quick to read.

Nearly all of a long history is ordinary: one number for a series and period, known at the usual time.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.tables import KEY, Table, distinct
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.methods.base import Array

RUNS = Table(
    "runs",
    "A series' ordinary values of one variable or covariate.",
    {
        "name": (pl.String, "The variable or covariate."),
        "series": KEY["series"],
        "start": (pl.Int64, "The number of the first period."),
        "values": (pl.List(pl.Float64), "One for each period from that on; NaN where there is none."),
    },
)
_MOST_CELLS_A_ROW = 7  # or the rows are smaller as they are


def places_in(distinct_texts: pl.Series, texts: pl.Series) -> NDArray[np.int64]:
    """Each text's place among some sorted ones, or −1."""
    if distinct_texts.is_empty():
        return np.full(len(texts), -1)
    repeats, runs = texts.rle().struct.unnest()
    if runs.equals(distinct_texts):
        return np.repeat(np.arange(len(runs)), repeats.to_numpy())
    places = distinct_texts.search_sorted(runs).clip(upper_bound=len(distinct_texts) - 1)
    codes = np.where(distinct_texts.gather(places).eq_missing(runs), places.cast(pl.Int64), -1)
    return np.repeat(codes, repeats.to_numpy())


def _distinct_series(rows: pl.DataFrame) -> pl.Series:
    return rows["series"].rle().struct["value"].drop_nulls().unique().sort().alias("series")


@dataclass(frozen=True)
class Packed:
    rows: pl.DataFrame  # those that are not in the runs
    runs: pl.DataFrame = field(default_factory=RUNS.empty)

    @classmethod
    def of(
        cls, rows: pl.DataFrame, key: str, is_ordinary: Callable[[str, pl.DataFrame], pl.Series], calendar: Calendar
    ) -> "Packed":
        """Column `key` names the variable or covariate. `is_ordinary` may pick one row of a series and period."""
        names, rest, runs = distinct(rows, key), [rows.clear()], []
        for name in names:
            own = rows if len(names) == 1 else rows.filter(pl.col(key) == name)
            which = (is_ordinary(name, own) & own["value"].is_not_nan()).fill_null(False)
            cells = own.select("series", "time", "value").filter(which)
            series, periods = _distinct_series(cells), per_distinct(cells["time"], calendar.index).to_numpy()
            width = int(np.ptp(periods)) + 1 if len(periods) else 0
            if not 0 < len(series) * width <= _MOST_CELLS_A_ROW * cells.height:
                rest.append(own)
                continue
            grid, start = np.full(len(series) * width, np.nan), int(periods.min())
            grid[places_in(series, cells["series"]) * width + (periods - start)] = cells["value"].to_numpy()
            values = pl.Series(grid).reshape((len(series), width)).arr.to_list()
            runs.append(series.to_frame().with_columns(name=pl.lit(name), start=start, values=values))
            rest.append(own.filter(~which))
        return cls(pl.concat(rest), RUNS.concat(runs))

    def named(self, key: str, name: str) -> "Packed":
        own = pl.col(key) == name
        rows = self.rows if self.rows.select(own.all()).item() else self.rows.filter(own)
        return Packed(rows, self.runs if (self.runs["name"] == name).all() else self.runs.filter(name=name))

    @cached_property
    def series(self) -> pl.Series:
        """Sorted."""
        return pl.concat([_distinct_series(self.rows), self.runs["series"]]).unique().sort()

    @property
    def span(self) -> list[int]:
        """The first and last period of the runs, if there are any."""
        last = pl.col("start") + pl.col("values").list.len() - 1
        return list(self.runs.select(pl.min("start"), last=last.max()).drop_nulls().to_numpy().ravel().tolist())

    def grid(self, first: int, periods: int) -> Array:
        """One name's runs, with a row for each of its `series` and a column for each period from `first`."""
        grid, values = np.full((len(self.series), periods), np.nan), pl.col("values")
        alike = self.runs.select(pl.struct("start", width=values.list.len()).rle()).to_series().struct.unnest()
        for (count, run), end in zip(alike.iter_rows(), alike["len"].cum_sum(), strict=True):
            runs, start = self.runs.slice(end - count, count), run["start"] - first
            block = runs["values"].explode().to_numpy().reshape(count, -1)
            grid[places_in(self.series, runs["series"]), start : start + run["width"]] = block
        return grid

    def cells(self, calendar: Calendar) -> pl.DataFrame:
        """The runs as rows again: name, series, time and value."""
        periods = pl.int_ranges("start", pl.col("start") + pl.col("values").list.len())
        cells = self.runs.select("name", "series", time=periods, value="values").explode("time", "value")
        cells = cells.filter(pl.col("value").is_not_nan())
        return cells.with_columns(time=per_distinct(cells["time"], calendar.start))
