"""Rows that say the same thing twice, in one file or in several. Nothing is counted twice or overruled unreported."""

import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import PurePosixPath

import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import distinct, may_repeat
from forecast_assets.intake.formats.raw import listed, setting
from forecast_assets.intake.observations.edges import uncovered
from forecast_assets.intake.observations.quality import Account, counted, place
from forecast_assets.intake.observations.spacing import STREAM

FILE = ("file", "saved_at")
_KEY = (*STREAM, "time", "known_at")
_AT_ONCE = timedelta(seconds=2)


@dataclass(frozen=True)
class _File:
    name: str
    saved_at: datetime | None
    first: datetime
    last: datetime
    rows: pl.DataFrame


def _natural(name: str) -> list[str]:
    """Orders export 9 before export 10, and sales before sales (1)."""
    return [
        part.zfill(20) if part.isdigit() else part
        for part in re.split(r"(\d+)", str(PurePosixPath(name).with_suffix("")))
    ]


def _oldest_first(rows: pl.DataFrame) -> list[_File]:
    """By the time of saving. Files that were saved together, as by a copy or a checkout, go by name."""
    files = []
    for part in rows.partition_by(FILE):
        first, last = part.select(first=pl.min("time"), last=pl.max("time")).row(0)
        files.append(_File(part["file"][0], part["saved_at"][0], first, last, part))
    batches: list[list[_File]] = []
    previous = None
    for file in sorted(files, key=lambda file: file.saved_at.timestamp() if file.saved_at else 0):
        if not (previous and file.saved_at and file.saved_at - previous <= _AT_ONCE):
            batches.append([])
        batches[-1].append(file)
        previous = file.saved_at
    return [file for batch in batches for file in sorted(batch, key=lambda file: _natural(file.name))]


def _found(rows: pl.DataFrame, among: pl.DataFrame, key: tuple[str, ...]) -> pl.Series:
    """Which rows have a counterpart of their own among the others."""
    left, right = (frame.select(*key, nth=pl.int_range(pl.len()).over(key)) for frame in (rows, among))
    matched = left.join(
        right.with_columns(found=True), on=left.columns, how="left", nulls_equal=True, maintain_order="left"
    )
    return matched["found"].is_not_null()


def _unclear(earlier: _File, later: pl.DataFrame) -> InputError:
    return InputError(
        f"{earlier.name} and {listed(later['file'].unique(maintain_order=True))} cover the same series and times with "
        "different values. Set the config key `observations.overlap` to `replace` if the later file corrects the "
        "earlier, or to `add` if they are parts of one total. "
        f"If a column tells them apart, add it with {setting('id')}."
    )


def _shared_span(file: _File, later: _File) -> pl.Expr:
    """The time for which a later export stands. A few lines that are dated outside it do not stretch it."""
    time, within = pl.col("time"), pl.col("time").is_between(later.first, later.last)
    earlier, own = (
        one.rows.filter(pl.col("series").is_in(other.rows["series"].unique().implode()), within).group_by("time").len()
        for one, other in ((file, later), (later, file))
    )
    counts = earlier.join(own, on="time", how="full", coalesce=True).fill_null(0).sort("time")
    counts = counts.cast({"len": pl.Float64, "len_right": pl.Float64})
    for _ in range(2):
        if skipped := uncovered(counts["len"], counts["len_right"]):
            within &= ~time.is_in(counts["time"].head(skipped).implode())
        counts = counts.slice(skipped).reverse()
    return within


def _lines_left(file: _File, later: _File, overlap: str, account: Account) -> pl.DataFrame:
    """A later export stands for its whole span, since a line that it lacks has been cancelled or changed."""
    rows, line, reason = file.rows, (*_KEY, "value"), f"exported again in '{later.name}'"
    is_common = pl.col("series").is_in(later.rows["series"].unique().implode())
    others = later.rows.filter(
        pl.col("series").is_in(rows["series"].unique().implode()), pl.col("time").is_between(file.first, file.last)
    )
    shared = rows.filter(is_common, span := _shared_span(file, later))
    found = _found(shared, later.rows, line).sum()
    stands = overlap == "replace" or found >= 0.9 * shared.height
    if not stands and found < 0.9 * others.height and 2 * _found(shared, later.rows, _KEY).sum() > shared.height:
        if later.name != file.name:
            raise _unclear(file, later.rows)
        stands = True
    if stands and shared.height:
        rows, others = account.set_aside(rows, is_common & span, reason), others.filter(~span)
    if (repeated := _found(rows, others, line)).sum() >= 0.9 * others.height:  # they are a part of the earlier file
        return account.set_aside(rows, repeated, reason)
    if rows.filter(is_common, pl.col("time").is_between(later.first, later.last)).height:
        account.warn(
            f"{file.name} and '{later.name}' cover the same series and days with different lines, which are added up. "
            "If the later file corrects the earlier, set `observations.overlap: replace`."
            if not (stands and shared.height)
            else f"Added to those of {file.name}: {counted(others.height, 'backdated line')} of '{later.name}'."
        )
    return rows


def _readings_left(file: _File, later: pl.DataFrame, overlap: str, account: Account) -> pl.DataFrame:
    # An empty cell in a later file corrects nothing.
    later = later.drop_nulls("value")
    rows = account.set_aside(
        file.rows, _found(file.rows, later, (*_KEY, "value")), "repeated in a later file", warn=False
    )
    corrected = _found(rows, later, _KEY)
    differing = (corrected & rows["value"].is_not_null()).sum()
    if overlap == "auto" and differing > max(5, file.rows.height / 2) and (later["file"] != file.name).any():
        raise _unclear(file, later)
    names = listed(later["file"].unique(maintain_order=True))
    return account.set_aside(rows, corrected, f"corrected by {names}, which is the later")


def without_overlaps(rows: pl.DataFrame, overlap: str, account: Account, *, lines: bool) -> pl.DataFrame:
    """Where files cover the same series and times, the later one stands."""
    if overlap == "add" or all(len(distinct(rows, name)) == 1 for name in FILE):
        return rows
    files = _oldest_first(rows)
    left = []
    for at, file in enumerate(files):
        rivals = [other for other in files[at + 1 :] if other.first <= file.last and other.last >= file.first]
        is_shared = pl.col("series").is_in(file.rows["series"].unique().implode())
        later = pl.concat([file.rows.clear(), *(other.rows for other in rivals)]).filter(is_shared)
        if later.is_empty():
            left.append(file.rows)
        elif lines:
            for rival in reversed(rivals):
                file = replace(file, rows=_lines_left(file, rival, overlap, account)) if file.rows.height else file
            left.append(file.rows)
        else:
            left.append(_readings_left(file, later, overlap, account))
    if repeats := account.left_out.get("repeated in a later file"):
        account.warn(f"Counted once: {counted(repeats.count, 'row')} in several files. See {repeats.examples[0]}.")
    return pl.concat(left)


def without_withdrawn(rows: pl.DataFrame, withdrawn: pl.DataFrame | None, account: Account) -> pl.DataFrame:
    """A file is withdrawn as it was then. A single row is withdrawn by what it says, from every export that has it."""
    if withdrawn is None:
        return rows
    single, says = pl.col("saved_at").is_null(), (*_KEY, "value")
    nth = pl.int_range(pl.len())
    marks = withdrawn.filter(single).select(*says, nth=nth.over(says), row_gone=True)
    files = withdrawn.filter(~single).select(*FILE, file_gone=True).unique()
    found = (
        rows.select(*FILE, *says, nth=nth.over(*FILE, *says))
        .join(marks, on=[*says, "nth"], how="left", nulls_equal=True, maintain_order="left")
        .join(files, on=FILE, how="left", maintain_order="left")
    )
    return account.set_aside(rows, found["row_gone"] | found["file_gone"], "withdrawn", warn=False)


def without_repeats(rows: pl.DataFrame, calendar: Calendar, account: Account, advice: str) -> pl.DataFrame:
    """One row per series, stamp and vintage. Two different values for one are an error."""
    if not may_repeat(rows.select(_KEY)):
        return rows
    value = pl.col("value")
    rows = account.set_aside(rows, ~pl.struct(*_KEY, value).is_first_distinct(), "repeats another row")
    rows = account.set_aside(
        rows, value.is_null() & pl.struct(_KEY).is_duplicated(), "repeats another row with no value"
    )
    clashes = rows.filter(pl.struct(_KEY).is_duplicated())
    if clashes.is_empty():
        return rows
    one, other = clashes.join(clashes.head(1), on=_KEY, how="semi", nulls_equal=True).sort("row").head(2).to_dicts()
    when = clashes.head(1).select(calendar.local(pl.col("time"))).item()
    raise InputError(
        f"{place(one)} and row {other['row']}: series '{one['series']}' has two values of '{one['variable']}' "
        f"for {str(when).removesuffix(' 00:00:00')}: {one['value']:.12g} and {other['value']:.12g}. Remove one, add "
        f"the column that tells them apart with {setting('id')}, or give a revision its own `known_at`.{advice}"
    )
