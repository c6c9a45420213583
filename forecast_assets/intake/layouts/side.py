"""A small table beside the observations, such as a plan or the stock, read with the same spellings and checks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats import frames
from forecast_assets.intake.formats.files import relative_name
from forecast_assets.intake.formats.objects import stacked
from forecast_assets.intake.formats.raw import AmbiguousError, RawTable, listed
from forecast_assets.intake.formats.reading import read_tables
from forecast_assets.intake.layouts.columns import date_columns, time_columns
from forecast_assets.intake.layouts.contents import holds_numbers
from forecast_assets.intake.layouts.names import ITEM, is_level, noun_of
from forecast_assets.intake.layouts.parsed import joined_time, known_at_of
from forecast_assets.intake.layouts.shapes import period_columns
from forecast_assets.intake.spelling.ids import parse_ids
from forecast_assets.intake.spelling.numbers import NULL_TOKENS, is_number, parse_numbers
from forecast_assets.intake.spelling.times import Dating, parse_times

# In `known`, a bare date means the end of that day. `any` is numbers if all values are, and otherwise text.
Kind = Literal["number", "text", "time", "known", "any"]
Respelling = Callable[[RawTable, Sequence[str]], RawTable]  # of a table, given its id columns
_FEW_LABELS = 6  # 0, a and b are labels, but a word among many prices is a mistake


@dataclass(frozen=True)
class SideTable:
    frame: pl.DataFrame  # file, row, the `ids`, time if it has one, and the columns that were asked for and are there
    ids: tuple[str, ...]  # those of the product's id columns that it has
    unused: tuple[str, ...]
    notes: tuple[str, ...]  # what was assumed or left out, for the user to confirm


@dataclass(frozen=True)
class _Request:
    config: ProductConfig
    id_columns: Sequence[str]
    columns: Mapping[str, Kind]
    required: Collection[str]
    timed: bool
    others: Kind | None
    stamps: bool
    across: Collection[str]
    respelled: Respelling | None


def _ids(table: RawTable, request: _Request) -> dict[str, str]:
    """A product with one id column finds it under any name of an item."""
    found = {name: column for name in request.id_columns if (column := table.find(name))}
    if found or len(request.id_columns) != 1:
        return found
    asked = set(map(table.find, request.columns))
    items = [name for name in table.columns if name not in asked and noun_of(name) in ITEM - {"stock"}]
    column = table.find("series", "unique_id") or (items[0] if len(items) == 1 else None)
    return {request.id_columns[0]: column} if column else {}


def _time(table: RawTable, request: _Request, taken: Sequence[str]) -> list[str]:
    usual = [table.find(name) for name in request.config.observations.time or ("time",)]
    if all(usual):
        return list(filter(None, usual))
    return time_columns(table, taken, has_calendar=True) if date_columns(table, taken) else []


def _unpivoted(table: RawTable, request: _Request) -> RawTable:
    """With periods across, the cells are the one column of values that is asked for and not there."""
    alone = {column: period for column, (period, _) in table.measures.items()}
    if len(set(alone.values())) == len(alone):  # each period is marked as actual or as planned
        table = replace(table, frame=table.frame.rename(alone), measures={})
    if not (request.timed and (periods := period_columns(table))):
        return table
    wanted = [name for name, kind in request.columns.items() if kind in ("number", "any") and not table.find(name)]
    if len(wanted := [name for name in wanted if name in (*request.required, *request.across)] or wanted) != 1:
        raise InputError(
            f"{table.name}: has a column for each period, and nothing says what its cells are. "
            "Use one row per period, with a named column for each kind of value."
        )
    for name in periods:
        table.find(name)  # refuses a period that heads two columns
    parts = [table.without(*periods).frame.with_columns(time=pl.lit(name)) for name in periods]
    cells = stacked([table.frame[name].alias(wanted[0]) for name in periods])
    return replace(table, frame=pl.concat(parts).with_columns(cells), rows=pl.concat([table.rows] * len(periods)))


def column_values(table: RawTable, column: str, kind: Kind, config: ProductConfig) -> tuple[pl.Series, str | None]:
    """A column's values, and what was assumed."""
    if kind == "known":
        return known_at_of(table, column, config.timezone), None
    if kind == "time":
        times = parse_times(table, column, Dating.of(config, table.location))
        return times.instants, times.note
    cells = table.frame[column]
    if kind == "any" and not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        texts = parse_ids(table, column).unique()
        texts = texts.filter(~texts.str.contains(NULL_TOKENS))
        is_mistyped = (len(texts) > _FEW_LABELS or texts.str.contains(r"\d[.,]\d").any()) and holds_numbers(cells)
        is_mistyped |= is_level(column) and any(map(is_number, texts.filter(texts != "0")))
        kind = "number" if is_mistyped or all(map(is_number, texts)) else "text"
    if kind == "text":
        return parse_ids(table, column).replace("", None), None
    numbers = parse_numbers(table, column)
    return numbers.values, numbers.note


def _parse(table: RawTable, request: _Request, file: str) -> SideTable:
    table, config = _unpivoted(table, request), request.config
    ids = _ids(table, request)
    table = request.respelled(table, list(ids.values())) if request.respelled else table
    found = {name: table.column(name) if name in request.required else table.find(name) for name in request.columns}
    roles = {name: (column, request.columns[name]) for name, column in found.items() if column}
    taken = [*ids.values(), *(column for column, _ in roles.values())]
    time = _time(table, request, taken) if request.timed else []
    unused = table.without(*taken, *time).columns
    if request.others:
        roles |= {name: (name, request.others) for name in unused if name not in ("file", "row", "time")}
    amounts = table.without(*ids.values(), *time)  # an id such as 10.1 shows no decimal mark
    read = {name: column_values(amounts, column, kind, config) for name, (column, kind) in roles.items()}
    if time:
        read = {"time": column_values(*joined_time(table, time), "time", config)} | read
    frame = pl.DataFrame({"row": table.rows}).select(
        pl.lit(file).alias("file"),
        "row",
        *(parse_ids(table, column).alias(name) for name, column in ids.items()),
        *(values.alias(name) for name, (values, _) in read.items()),
    )
    if time and not request.stamps:
        frame = frame.with_columns(time=config.calendar.start(config.calendar.index(pl.col("time"))))
    left_out = (one for one in table.skipped if one.reason in ("totals row", "note"))
    notes = (*table.notes, *(f"Left out a {one.reason}: {file}, row {one.rows[0]}." for one in left_out))
    notes += tuple(note for _, note in read.values() if note)
    return SideTable(frame, tuple(ids), tuple(name for name in unused if name not in roles), notes)


def _like_observations(table: RawTable, request: _Request, file: str) -> SideTable:
    """Years and weeks are named as in the observations. What the table leaves ambiguous is spelled as there too."""

    def borrowed(*keys: str) -> dict[str, Any]:
        own, theirs = table.location, request.config.observations
        return {key: getattr(theirs, key) for key in keys if getattr(own, key) is None}

    table = table.spelled(**borrowed("year_named", "week_numbers"))
    try:
        return _parse(table, request, file)
    except AmbiguousError:
        side = _parse(table.spelled(**borrowed("day_first", "decimal")), request, file)
        note = f"{file} does not show how it spells dates or numbers, and is read like the observations."
        return replace(side, notes=(*side.notes, note))


def read_side_table(
    source: Any,
    config: ProductConfig,
    root: Path,
    id_columns: Sequence[str],
    columns: Mapping[str, Kind],
    *,
    required: Collection[str] = (),
    timed: bool = False,
    others: Kind | None = None,
    stamps: bool = False,
    across: Collection[str] = (),
    respelled: Respelling | None = None,
) -> SideTable:
    """`source` is a `Location`, a `RawTable`, or a Polars or pandas frame. Columns get the names that are asked for.

    With `timed`, the table's time, if it has one, is given as the start of the product's period, or with
    `stamps` as it is written.
    With `others`, the columns that were not asked for are read too, as that kind. `across` names the columns
    that a table with periods across most likely holds. `respelled` gives columns the names that are asked for.
    """
    if isinstance(source, Location):
        tables = [table for table in read_tables(source, root) if table.frame.height]
    elif isinstance(source, RawTable):
        tables = [source]
    else:
        tables = [RawTable.of(frames.read_frame(source).table, frames.NAME)]
    request = _Request(config, id_columns, columns, required, timed, others, stamps, across, respelled)
    names = [relative_name(table.path, root) if table.path else table.name for table in tables]
    sides = [_like_observations(table, request, name) for table, name in zip(tables, names, strict=True)]
    keys = [[*side.ids, *({"time"} & set(side.frame.columns))] for side in sides]
    for name, own in zip(names, keys, strict=True):
        if own != keys[0]:
            raise InputError(f"{name}: its rows are by {listed(own)}, but those of {names[0]} by {listed(keys[0])}.")
    return SideTable(
        pl.concat([side.frame for side in sides], how="diagonal_relaxed"),
        sides[0].ids,
        tuple(dict.fromkeys(name for side in sides for name in side.unused)),
        tuple(dict.fromkeys(note for side in sides for note in side.notes)),
    )
