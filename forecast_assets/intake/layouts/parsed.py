"""What every layout makes of a table, and the steps that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.inputs import Observations
from forecast_assets.intake.formats.raw import RawTable
from forecast_assets.intake.layouts.contents import holds_outline, holds_years
from forecast_assets.intake.layouts.names import part_named
from forecast_assets.intake.spelling.dates import grain_of, is_fiscal, read_part
from forecast_assets.intake.spelling.ids import id_cells, id_text, parse_ids, series_key
from forecast_assets.intake.spelling.numbers import Numbers
from forecast_assets.intake.spelling.times import Dating, Times, parse_times

_PART_MARKS = {"quarter": "Q{}", "period": "P{}", "week": "W{}", "hour": "{}:00"}


@dataclass(frozen=True)
class Reading:
    """How to read the observations."""

    observations: Observations
    dating: Dating
    feeds: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: ProductConfig, declared: Observations | None = None, feeds: Sequence[str] = ()) -> Self:
        return cls(declared or config.observations, Dating.of(config, config.observations), tuple(feeds))

    def times(self, table: RawTable, column: str) -> Times:
        return parse_times(table, column, self.dating)


@dataclass(frozen=True)
class Parsed:
    rows: pl.DataFrame  # those of a pivoted table also have `blank` and `is_total`
    id_columns: tuple[str, ...]
    unused: tuple[str, ...]
    times: Times
    numbers: tuple[Numbers, ...]


def named(table: RawTable, names: Sequence[str] | None, key: str, *usual: str) -> dict[str, str]:
    """A setting's columns by the names that they go by: as declared, or else the first usual one that is there."""
    if names is not None:
        return {name: table.column(name, key) for name in names}
    return next(({name: found} for name in usual if (found := table.find(name))), {})


def one_named(table: RawTable, name: str | None, key: str) -> str | None:
    return table.column(name, key) if name else table.find(key)


def labels_of(table: RawTable, ids: dict[str, str], variable: str | None) -> pl.DataFrame:
    """Each row's series and, if a column names it, variable."""
    # Rows usually repeat the one above, so only the first of each run is spelled out.
    opens = np.zeros(table.frame.height, dtype=bool)
    opens[:1] = True
    for name in filter(None, (*ids.values(), variable)):
        opens[id_cells(table, name).rle().struct["len"].cum_sum().to_numpy()[:-1]] = True
    heads = table.filter(pl.Series(opens))
    texts = pl.DataFrame([heads.rows, *(id_cells(heads, name).alias(f"id {name}") for name in ids.values())])
    labels = texts.with_columns(series_key(texts.columns[1:])).select("series")
    if variable:
        labels = labels.with_columns(variable=parse_ids(heads, variable))
    return labels.cast({pl.String: pl.Categorical})[pl.Series(opens).cum_sum() - 1].with_columns(row=table.rows)


def part_text(cells: pl.Series) -> pl.Series:
    """A part of a time, with what its column's name says about it: W7 for week 7, and FY2024 for that fiscal year."""
    text, part = id_text(cells).str.replace(r" 00:00:00(\.0+)?$", ""), part_named(cells.name)
    if part == "year" and is_fiscal(cells.name):
        return text.str.replace(r"^\d", "FY${0}")
    return text.str.replace(r"^(\d{1,2})$", _PART_MARKS.get(part or "", "{}").format("${1}"))


def _from_outline(cells: pl.Series) -> pl.Series:
    """Each month under its year. The rows of years, and of quarters above months, are sums and get no time."""
    texts = id_text(cells)
    units = {text: grain_of(text) or read_part(text) or "" for text in texts.unique()}
    unit, sums = texts.replace_strict(units), ["year", *(["quarter"] if "month" in units.values() else [])]
    return (texts.set(unit != "year", None).forward_fill() + " " + texts).set(unit.is_in(sums), None)


def joined_time(table: RawTable, columns: Sequence[str]) -> tuple[RawTable, str]:
    """One column from several that spell a time together, such as a date and a clock, or a year and a month."""
    if len(columns) == 1 and holds_outline(table.frame[columns[0]]):
        return replace(table, frame=_from_outline(table.frame[columns[0]]).to_frame()), columns[0]
    if len(columns) == 1:
        return table, columns[0]
    first, *others = (part_text(table.frame[name]) for name in columns)
    if holds_years(first):  # a pivot table names a year on its first row only
        filled = first.replace("", None).forward_fill().fill_null("")
        first = filled.zip_with(others[0] != "", first)
    name = " + ".join(columns)
    return replace(
        table, frame=pl.select(pl.concat_str(first, *others, separator=" ").str.strip_chars().alias(name))
    ), name


def stamps_of(times: Times) -> pl.DataFrame:
    stamps = times.instants.to_frame("time")
    if times.covered is not None:
        return stamps.with_columns(covered=times.covered)
    if times.unclear is None or times.later is None:
        return stamps
    minutes = (times.later - times.instants).dt.total_minutes().fill_null(0)
    return stamps.with_columns(clock_change=pl.when(times.unclear).then(minutes))


def known_at_of(table: RawTable, column: str, timezone: str) -> pl.Series:
    """A bare date means by the end of that day."""
    times = parse_times(table, column, Dating.exact(timezone))
    if not times.dates:
        return times.instants
    return times.instants.to_frame("day").select(Calendar("day", timezone).end(pl.col("day"))).to_series()
