"""From a table in any layout to rows of one shape: a value, its series, variable and stamp, and where it came from.

No period is summed and no file overruled here, so these rows can stand in for a file that has been deleted.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.core.calendar import INSTANT, Calendar
from forecast_assets.core.tables import Table
from forecast_assets.intake.formats.files import relative_name
from forecast_assets.intake.formats.raw import EXAMPLES, AmbiguousError, RawTable, listed, setting
from forecast_assets.intake.layouts.long import parse_long
from forecast_assets.intake.layouts.parsed import Parsed, Reading
from forecast_assets.intake.layouts.pivoted import NO_ID, parse_calendar, parse_columns, parse_wide
from forecast_assets.intake.layouts.shapes import shape_of
from forecast_assets.intake.layouts.weeks import with_whole_weeks
from forecast_assets.intake.observations.quality import Account
from forecast_assets.intake.observations.spacing import Spacing, spacing_of
from forecast_assets.intake.spelling.dates import Grain

_LAYOUTS = {"long": parse_long, "wide": parse_wide, "columns": parse_columns, "calendar": parse_calendar}

ROWS = Table(
    "rows",
    "Each value of the observation files, as it was read.",
    {
        "file": (pl.Categorical(), "The file, relative to the project folder when it is inside it."),
        "saved_at": (INSTANT, "When the file was last written. It tells two files of one name apart."),
        "row": (pl.UInt32, "The row's number in the file."),
        "id_columns": (pl.Categorical(), "The names of the id columns, as a JSON list."),
        "series": (pl.Categorical(), "The series' key."),
        "variable": (pl.Categorical(), "The variable's name in the file."),
        "time": (INSTANT, "The stamp; null if the row has none."),
        "clock_change": (pl.Int16, "0 in a missing hour; in a repeated one, the minutes to its later meaning."),
        "value": (pl.Float64, "Null if the row has none."),
        "known_at": (INSTANT, "Null unless the file states it."),
    },
)


def _parse(table: RawTable, reading: Reading) -> Parsed:
    return _LAYOUTS[shape_of(table, reading.observations)](table, reading)


def _parse_all(tables: Sequence[RawTable], reading: Reading) -> list[Parsed]:
    """What one file leaves ambiguous is settled by the others' spelling, if they agree."""
    done: dict[int, Parsed] = {}
    for at, table in enumerate(tables):
        with suppress(AmbiguousError):
            done[at] = _parse(table, reading)
    shown = _agreed(map(_spelling, done.values()))
    if "week_numbers" in shown:  # a year whose weeks could be ISO's is numbered like the others
        done = {at: parsed for at, parsed in done.items() if "week_numbers" in parsed.times.settings}
    return [done.get(at) or _parse(table.spelled(**shown), reading) for at, table in enumerate(tables)]


def _agreed(spellings: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The settings on which all that show one agree."""
    shown = {(key, value) for spelling in spellings for key, value in spelling.items() if value is not None}
    keys = Counter(key for key, _ in shown)
    return {key: value for key, value in sorted(shown) if keys[key] == 1}


def _spelling(parsed: Parsed) -> dict[str, Any]:
    decimal = _agreed({"decimal": read.decimal} for read in parsed.numbers)
    return {"day_first": parsed.times.day_first, **decimal, **parsed.times.settings}


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame  # ROWS
    count: int  # the files' rows, with those that are not data
    spelling: dict[str, Any]  # settings such as `day_first` and `decimal`, where the files show them
    grain: Grain | None  # the longest period that a file's dates name
    unused: tuple[str, ...]  # columns
    assumed: tuple[str, ...]  # sheets, encodings, decimal marks and years that the user should confirm
    wide: bool  # whether every table is pivoted
    has_offsets: bool  # whether stamps were taken at the local time that is written in them
    calendar: Calendar  # the product's

    def on(self, calendar: Calendar) -> "Rows":
        """For a product with this calendar."""
        return replace(self, calendar=calendar) if calendar.weeks else self

    def spacing(self, rows: pl.DataFrame, timezone: str) -> Spacing:
        """Of these rows or some of them."""
        return spacing_of(rows, timezone, self.unused, self.calendar)


def read_rows(tables: Sequence[RawTable], reading: Reading, root: Path, account: Account) -> Rows:
    """The rows of all tables. Those that are not data go to the account."""
    count = 0
    for table in tables:
        for skipped in table.skipped:
            count += skipped.count
            account.count(skipped.reason, skipped.count, (f"{_name(table, root)}, row {row}" for row in skipped.rows))
            if skipped.reason in ("totals row", "note"):
                account.warn(f"Left out a {skipped.reason}: {_name(table, root)}, row {skipped.rows[0]}.")
        if table.sheet:
            account.warn(
                f"{_name(table, root)}: the sheet '{table.sheet}' is read. For another, use {setting('sheet')}."
            )
    tables = [table for table in tables if table.frame.height]
    files = _parse_all(tables, reading)
    notes = (*(note for table in tables for note in table.notes), *(read.note for one in files for read in one.numbers))
    assumed = tuple(dict.fromkeys(filter(None, (*notes, *(one.times.note for one in files)))))[:EXAMPLES]
    account.warn(*assumed)
    frames = []
    for table, parsed in zip(tables, files, strict=True):
        count += parsed.rows.height
        saved_at = datetime.fromtimestamp(table.path.stat().st_mtime, UTC) if table.path else None
        rows = parsed.rows.with_columns(
            file=pl.lit(_name(table, root), pl.Categorical),
            saved_at=pl.lit(saved_at, INSTANT),
            id_columns=pl.lit(json.dumps(parsed.id_columns), pl.Categorical),
        )
        rows = _only_data(rows, parsed, account) if "blank" in rows.columns else rows
        frames.append(ROWS.conform(rows).hstack(rows.select(pl.col("^covered$"))))
    frame = pl.concat(frames, how="diagonal") if frames else ROWS.concat(frames)
    grains = [parsed.times.grain for parsed in files if parsed.times.grain]
    return Rows(
        ROWS.conform(with_whole_weeks(frame, account)) if "covered" in frame.columns else frame,
        count,
        _agreed(map(_spelling, files)),
        max(grains, key=lambda grain: Calendar(grain).length, default=None),
        tuple(dict.fromkeys(name for parsed in files for name in parsed.unused)),
        assumed,
        bool(files) and all("blank" in parsed.rows.columns for parsed in files),
        any(parsed.times.has_offsets for parsed in files),
        reading.dating.calendar,
    )


def _name(table: RawTable, root: Path) -> str:
    return relative_name(table.path, root) if table.path else table.name


def _only_data(cells: pl.DataFrame, parsed: Parsed, account: Account) -> pl.DataFrame:
    """A pivoted table without its totals and its empty cells, whose meaning is that of a missing row."""
    if parsed.unused:
        account.warn(f"These columns are not an id, a period or a series, and are not read: {listed(parsed.unused)}.")
    # What is not data is in no total, so these rows are counted with no value.
    cells = cells.with_columns(value=pl.when(~pl.col("is_total")).then("value"))
    cells = account.set_aside(cells, pl.col("is_total"), "totals row")
    time, saved_at = pl.col("time"), pl.col("saved_at")
    # A sheet's formulas give 0 for the periods to come, and for the present one until it is filled in.
    to_come = (time.max() > saved_at) & (time >= time.filter(time <= saved_at).max())
    is_unfilled = to_come & (time > time.filter(pl.col("value") != 0).max()) & (pl.col("value") == 0)
    cells = account.set_aside(cells, is_unfilled.fill_null(False), "a 0 for a period that is still to come")
    is_remark = pl.col("series").cast(pl.String).str.contains(NO_ID) & pl.col("value").is_null()
    return account.set_aside(cells, pl.col("blank") | is_remark, "empty cell", warn=False)
