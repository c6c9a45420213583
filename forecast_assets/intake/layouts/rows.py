"""From a table in any layout to rows of one shape: a value, its series, variable and stamp, and where it came from.

Nothing is summed or chosen here, so these rows can stand in for a file that has been deleted.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.core.calendar import INSTANT, Calendar
from forecast_assets.core.config.inputs import Observations
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import Table
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.files import relative_name
from forecast_assets.intake.formats.grid import TOTAL_LABEL
from forecast_assets.intake.formats.raw import EXAMPLES, AmbiguousError, RawTable, folded, listed, setting
from forecast_assets.intake.layouts.columns import holds_dates
from forecast_assets.intake.observations.quality import Account
from forecast_assets.intake.observations.spacing import Spacing, spacing_of
from forecast_assets.intake.spelling.dates import Grain
from forecast_assets.intake.spelling.ids import id_cells, id_text, parse_ids, series_key
from forecast_assets.intake.spelling.numbers import Numbers, parse_numbers
from forecast_assets.intake.spelling.times import Times, grains_of, parse_times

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
_NO_ID = r"^[ |]*$"
_TIME_PARTS = {
    "quarter": "Q{}",
    "qtr": "Q{}",
    "quartal": "Q{}",
    "week": "W{}",
    "woche": "W{}",
    "hour": "{}:00",
    "stunde": "{}:00",
}


@dataclass(frozen=True)
class Reading:
    """How to read the observations. The frequency is None while it is still being inferred."""

    observations: Observations
    timezone: str
    frequency: str | None = None
    feeds: tuple[str, ...] = ()
    has_forecasts: bool = False

    def is_same_at(self, frequency: str) -> bool:
        """Whether naming this frequency would read every stamp as it was read."""
        return self.frequency == frequency or (
            self.frequency is None and frequency in ("day", "month", "quarter", "year")
        )

    def times(self, table: RawTable, column: str) -> Times:
        # Beside forecasts a stamp stays the instant that it names, since theirs do and the two must meet.
        by_day = not self.has_forecasts and Calendar(self.frequency or "day").minutes is None
        return parse_times(table, column, self.timezone, self.frequency, midnights_are_dates=by_day)


@dataclass(frozen=True)
class Parsed:
    rows: pl.DataFrame  # those of a wide table also have `blank` and `is_total`
    id_columns: tuple[str, ...]
    unused: tuple[str, ...]
    times: Times
    numbers: tuple[Numbers, ...]


def period_columns(table: RawTable) -> list[str]:
    """The columns that are headed by a period, if there are several. Among months, a year or a quarter is a total."""
    grains = {name: grains_of([name])[0] if any(map(str.isdigit, name)) else None for name in table.columns}
    usual = Counter(filter(None, grains.values())).most_common(1)
    return [name for name, grain in grains.items() if grain == usual[0][0]] if usual and usual[0][1] > 1 else []


def _named(table: RawTable, names: Sequence[str] | None, key: str, *usual: str) -> dict[str, str]:
    """A setting's columns by the names that they go by: as declared, or else the first usual one that is there."""
    if names is not None:
        return {name: table.column(name, key) for name in names}
    return next(({name: found} for name in usual if (found := table.find(name))), {})


def _one(table: RawTable, name: str | None, key: str) -> str | None:
    return table.column(name, key) if name else table.find(key)


def _labels(table: RawTable, ids: dict[str, str], variable: str | None) -> pl.DataFrame:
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


def _joined_time(table: RawTable, columns: Sequence[str]) -> tuple[RawTable, str]:
    """One column from several that spell a time together, such as a date and a clock, or a year and a month."""
    if len(columns) == 1:
        return table, columns[0]
    parts = []
    for name in columns:
        text = id_text(table.frame[name]).str.replace(r" 00:00:00(\.0+)?$", "")
        parts.append(text.str.replace(r"^(\d{1,2})$", _TIME_PARTS.get(folded(name), "{}").format("${1}")))
    name = " + ".join(columns)
    return replace(table, frame=pl.select(pl.concat_str(parts, separator=" ").alias(name))), name


def _stamps(times: Times) -> pl.DataFrame:
    stamps = times.instants.to_frame("time")
    if times.unclear is None or times.later is None:
        return stamps
    minutes = (times.later - times.instants).dt.total_minutes().fill_null(0)
    return stamps.with_columns(clock_change=pl.when(times.unclear).then(minutes))


def _known_at(table: RawTable, column: str, timezone: str) -> pl.Series:
    """A bare date means by the end of that day."""
    times = parse_times(table, column, timezone)
    if not times.dates:
        return times.instants
    return times.instants.to_frame("day").select(Calendar("day", timezone).end(pl.col("day"))).to_series()


def _long(table: RawTable, reading: Reading) -> Parsed:
    declared = reading.observations
    ids = _named(table, declared.id, "id", "series", "unique_id")
    time = _named(table, declared.time, "time", "time", "ds") or _named(table, ["time"], "time")
    variable, known_at = _one(table, declared.variable, "variable"), _one(table, declared.known_at, "known_at")
    values = (
        _named(table, declared.value, "value", "value", "y")
        or {feed: found for feed in reading.feeds if (found := table.find(feed))}
        or _named(table, ["value"], "value")
    )
    roles = Counter((*ids.values(), *time.values(), *values.values(), *filter(None, (variable, known_at))))
    if twice := [name for name, count in roles.items() if count > 1]:
        raise InputError(f"{table.at(twice[0])}: is given two roles. The id, time and value need columns of their own.")
    if variable and len(values) > 1:
        raise InputError(f"{table.at(variable)}: names the variables, so give one column with {setting('value')}.")
    times = reading.times(*_joined_time(table, list(time.values())))
    shared = _labels(table, ids, variable).hstack(_stamps(times))
    if known_at:
        spelled = table if times.day_first is None else table.spelled(day_first=times.day_first)
        shared = shared.with_columns(known_at=_known_at(spelled, known_at, reading.timezone))
    amounts = table.without(
        *ids.values(), *time.values(), variable, known_at
    )  # an id such as 10.1 shows no decimal mark
    numbers = [parse_numbers(amounts, column) for column in values.values()]
    parts = (
        shared.with_columns(value=read.values, variable="variable" if variable else pl.lit(name, pl.Categorical))
        for name, read in zip(values, numbers, strict=True)
    )
    unused = tuple(name for name in table.columns if name not in roles)
    return Parsed(pl.concat(parts), tuple(ids), unused, times, tuple(numbers))


def _totals_rows(labels: pl.Series, values: pl.Series) -> pl.Series:
    """The rows of a wide table that are labelled as a total, or not at all, and hold the sums of other rows."""
    labelled = labels.cast(pl.String).str.contains(rf"{TOTAL_LABEL}|{_NO_ID}|\| $").to_numpy()
    sheet = values.fill_null(0).to_numpy().reshape(-1, len(labels)).T
    is_total = np.zeros(len(labels), dtype=bool)
    if labelled.any():
        everything = sheet[~labelled].sum(axis=0)
        above, group, since = np.zeros(sheet.shape[1]), np.zeros(sheet.shape[1]), 0
        for at in np.flatnonzero(labelled).tolist():
            between = sheet[since:at].sum(axis=0)
            above, group, since = above + between, group + between, at + 1
            is_total[at] = sheet[at].any() and any(np.allclose(sheet[at], sums) for sums in (group, above, everything))
            above, group = (above, 0 * group) if is_total[at] else (above + sheet[at], group + sheet[at])
    return pl.Series(is_total)


def _refuse_misspelled_period(table: RawTable, periods: list[str], times: Times) -> None:
    """A column between two periods is a subtotal, unless a period is missing just there."""
    places = pl.Series([table.columns.index(name) for name in periods])
    steps = times.instants.diff().dt.total_seconds().abs()
    holes = ((places.diff() > 1) & (steps > 1.5 * steps.drop_nulls().sort()[0])).arg_true()
    if len(holes):
        raise InputError(
            f"{table.name}: the header '{table.columns[places[holes[0]] - 1]}' is not a period, but one is missing "
            f"there. Write it like '{periods[holes[0]]}'."
        )


def _refuse_merged_cells(table: RawTable, ids: list[str], series: pl.Series) -> None:
    """A group that is named only on its first row would run its other rows together with those of other groups."""
    clashes = (series.cast(pl.String).str.contains(r"^ \| .*[^ |]") & series.is_duplicated()).arg_true()
    if len(clashes):
        raise InputError(f"{table.at(ids[0], clashes[0])}: is blank, as under a merged cell. Fill it in on every row.")


def _wide(table: RawTable, reading: Reading, periods: list[str]) -> Parsed:
    declared = reading.observations
    for name in periods:
        table.find(name)  # refuses a period that heads two columns
    limits.ROWS.check(table.frame.height * len(periods), table.name, " (one per series and period)")
    variable = _one(table, declared.variable, "variable")
    leading = [name for name in table.columns[: table.columns.index(periods[0])] if name != variable]
    ids = _named(table, declared.id, "id", "series", "unique_id")
    ids = ids if ids or declared.id is not None else {name: name for name in leading}
    places = pl.Series([table.columns.index(name) + 1 for name in periods])
    header = replace(table, frame=pl.DataFrame({"": periods}), rows=places, across=True)
    times = reading.times(header, "")
    _refuse_misspelled_period(table, periods, times)
    numbers = parse_numbers(table.without(*{*ids.values(), *leading} - set(periods)), *periods)
    labels = _labels(table, ids, variable)
    if not variable:
        _refuse_merged_cells(table, list(ids.values()), labels["series"])
    sides = labels["series"].head(12).cast(pl.String)
    if (
        times.grain == "year"
        and len(sides) == 12
        and set(grains_of((sides + " 2000").to_list())) == {"month"}
        and (declared.layout != "wide")
    ):
        raise InputError(
            f"{table.name}: has a row for each month and a column for each year. Save it with one row per month "
            f"and the columns year, month and value. If the rows are series, use {setting('layout', 'wide')}."
        )
    if not variable:
        labels = labels.with_columns(variable=pl.lit((declared.value or ("value",))[0], pl.Categorical))
    labels = labels.with_columns(is_total=_totals_rows(labels["series"], numbers.values))
    rows = _stamps(times).join(labels, how="cross", maintain_order="left_right").with_columns(value=numbers.values)
    blank = pl.concat(table.frame[name].is_null().alias("blank") for name in periods)
    unused = tuple(name for name in table.columns if name not in {*periods, *ids.values(), variable})
    return Parsed(rows.with_columns(blank), tuple(ids), unused, times, (numbers,))


def is_wide(table: RawTable, declared: Observations) -> bool:
    if declared.layout == "wide":
        return True
    has_time = declared.time or table.find("time", "ds")
    if declared.layout not in ("auto", "lines") or has_time or not period_columns(table):
        return False
    # With dates down the side, headers that look like years or like Excel's day counts are names of series.
    return not holds_dates(table.frame.to_series())


def _parse(table: RawTable, reading: Reading) -> Parsed:
    if not is_wide(table, reading.observations):
        return _long(table, reading)
    if periods := period_columns(table):
        return _wide(table, reading, periods)
    raise InputError(
        f"{table.name}: a wide table has one column per period, headed like 2024-03 or Mar 2024, "
        f"but the columns are {listed(table.columns)}. Correct the header, or {setting('layout')}."
    )


def _parse_all(tables: Sequence[RawTable], reading: Reading) -> list[Parsed]:
    """What one file leaves ambiguous is settled by the others' spelling, if they agree."""
    done: dict[int, Parsed] = {}
    for at, table in enumerate(tables):
        with suppress(AmbiguousError):
            done[at] = _parse(table, reading)
    shown = _agreed(map(_spelling, done.values()))
    return [done.get(at) or _parse(table.spelled(**shown), reading) for at, table in enumerate(tables)]


def _agreed(spellings: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The settings on which all that show one agree."""
    shown = {(key, value) for spelling in spellings for key, value in spelling.items() if value is not None}
    keys = Counter(key for key, _ in shown)
    return {key: value for key, value in sorted(shown) if keys[key] == 1}


def _spelling(parsed: Parsed) -> dict[str, Any]:
    return {"day_first": parsed.times.day_first, **_agreed({"decimal": read.decimal} for read in parsed.numbers)}


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame  # ROWS
    count: int  # the files' rows, with those that are not data
    spelling: dict[str, Any]  # `day_first` and `decimal`, where the files show them
    grain: Grain | None  # the longest period that a file's dates name
    unused: tuple[str, ...]  # columns
    assumed: tuple[str, ...]  # encodings and decimal marks that the user should confirm
    wide: bool  # whether every table has one column per period
    _spacings: dict[tuple[int, str], tuple[pl.DataFrame, Spacing]] = field(default_factory=dict)

    def spacing(self, rows: pl.DataFrame, timezone: str) -> Spacing:
        """Of these rows or some of them. A proposal asks twice, mostly of the very same frame."""
        if (key := (id(rows), timezone)) not in self._spacings:
            self._spacings[key] = rows, spacing_of(rows, timezone, self.unused)
        return self._spacings[key][1]


def read_rows(tables: Sequence[RawTable], reading: Reading, root: Path, account: Account) -> Rows:
    """The rows of all tables. Those that are not data go to the account."""
    count = 0
    for table in tables:
        for skipped in table.skipped:
            count += skipped.count
            account.count(skipped.reason, skipped.count, (f"{_name(table, root)}, row {row}" for row in skipped.rows))
            if skipped.reason in ("totals row", "note"):
                account.warn(f"Left out a {skipped.reason}: {_name(table, root)}, row {skipped.rows[0]}.")
    tables = [table for table in tables if table.frame.height]
    files = _parse_all(tables, reading)
    notes = (*(note for table in tables for note in table.notes), *(read.note for one in files for read in one.numbers))
    assumed = tuple(filter(None, notes))[:EXAMPLES]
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
        frames.append(ROWS.conform(_only_data(rows, parsed, account) if "blank" in rows.columns else rows))
    grains = [parsed.times.grain for parsed in files if parsed.times.grain]
    return Rows(
        ROWS.concat(frames),
        count,
        _agreed(map(_spelling, files)),
        max(grains, key=lambda grain: Calendar(grain).length, default=None),
        tuple(dict.fromkeys(name for parsed in files for name in parsed.unused)),
        assumed,
        bool(files) and all("blank" in parsed.rows.columns for parsed in files),
    )


def _name(table: RawTable, root: Path) -> str:
    return relative_name(table.path, root) if table.path else table.name


def _only_data(cells: pl.DataFrame, parsed: Parsed, account: Account) -> pl.DataFrame:
    """A wide table without its totals and its empty cells, whose meaning is that of a missing row."""
    if parsed.unused:
        account.warn(f"These columns are neither an id nor a period, and are not read: {listed(parsed.unused)}.")
    # What is not data is in no total, so these rows are counted with no value.
    cells = cells.with_columns(value=pl.when(~pl.col("is_total")).then("value"))
    cells = account.set_aside(cells, pl.col("is_total"), "totals row")
    is_remark = pl.col("series").cast(pl.String).str.contains(_NO_ID) & pl.col("value").is_null()
    return account.set_aside(cells, pl.col("blank") | is_remark, "empty cell", warn=False)
