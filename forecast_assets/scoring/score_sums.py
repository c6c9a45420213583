"""Totals of the scores table per slice and method.

Rows are added in one fixed order, so a total is the same to the last bit however the table was sorted or stored.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.tables import METHOD, PIT_BINS, SLICE

SLICE_KEYS = list(SLICE)
METHOD_KEYS = [*SLICE, *METHOD]

Indexes = NDArray[np.intp]


def ranks(column: pl.Series) -> tuple[list[str], Indexes]:
    """A text column's distinct values in order, and each row's place among them; −1 for null."""
    if column.null_count() == column.len():
        return [], np.full(column.len(), -1)
    repeats, runs = column.rle().struct.unnest()
    words = runs.unique().drop_nulls().sort()
    places = runs.cast(pl.Enum(words)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    return words.to_list(), np.repeat(places, repeats.to_numpy())


def sorted_codes(frame: pl.DataFrame, names: Sequence[str]) -> Indexes:
    """A number per row that sorts as these text columns do, nulls first."""
    codes = np.zeros(frame.height, dtype=np.intp)
    for name in names:
        words, places = ranks(frame[name])
        codes = codes * (len(words) + 1) + places + 1
    return codes


def cell_codes(scores: pl.DataFrame) -> Indexes:
    """A number per row that sorts by round, then cell."""
    minutes, cells = scores["round"].to_physical().to_numpy() // 60_000_000, scores["cell"].to_numpy().astype(np.intp)
    return (minutes - minutes.min()) * (np.ptp(cells) + 1) + cells - cells.min()


def run_starts(values: NDArray[np.integer]) -> Indexes:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.diff(values, prepend=values[:1] - 1))


def method_totals(scores: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """The sums of these columns, with the longest `lead`, in order of slice and method. Null counts as 0."""
    if scores.is_empty():
        return scores.select(*METHOD_KEYS, "lead", *columns)
    groups = sorted_codes(scores, METHOD_KEYS)
    order = np.lexsort((cell_codes(scores), groups))
    starts = run_starts(groups[order])

    def total(column: pl.Series) -> pl.Series:
        if column.dtype == pl.List:
            bins = column.list.to_array(PIT_BINS).to_numpy()[order]
            bins[np.isnan(bins)] = 0
            return pl.Series(column.name, np.add.reduceat(bins, starts, dtype=float)).arr.to_list()
        values = column.fill_null(0).to_numpy()[order]
        return pl.Series(column.name, np.add.reduceat(values, starts, dtype=np.result_type(values, np.int64)))

    lead = pl.Series("lead", np.maximum.reduceat(scores["lead"].to_numpy()[order], starts))
    return scores.select(METHOD_KEYS)[order[starts]].with_columns(lead, *(total(scores[name]) for name in columns))


def ratio(numerator: str, denominator: str) -> pl.Expr:
    """Null where it is undefined."""
    value = pl.col(numerator) / pl.col(denominator)
    return pl.when(value.is_finite()).then(value)
