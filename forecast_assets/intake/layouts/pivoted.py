"""Tables with a value in each cell: periods across, series across, or years against months.

An empty cell is a missing row, and a row or a column that sums the others is no series.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.grid import TOTAL_LABEL
from forecast_assets.intake.formats.raw import RawTable, listed, setting
from forecast_assets.intake.layouts.columns import series_columns, time_columns
from forecast_assets.intake.layouts.days import DaysAcross, cell_times, days_across
from forecast_assets.intake.layouts.parsed import (
    Parsed,
    Reading,
    joined_time,
    labels_of,
    named,
    one_named,
    part_text,
    stamps_of,
)
from forecast_assets.intake.layouts.shapes import chosen_measures, crossing_of, one_measure, period_columns
from forecast_assets.intake.spelling.numbers import Numbers, parse_numbers
from forecast_assets.intake.spelling.times import Times

NO_ID = r"^[ |]*$"
_SUMMARY = rf"{TOTAL_LABEL}|\b(annual|average|avg|mean|ytd|year)\b"


def _totals(labels: pl.Series, sheet: NDArray[np.float64]) -> pl.Series:
    """The rows of a sheet that are labelled as a total, or not at all, and hold the sums of other rows."""
    labelled = labels.cast(pl.String).str.contains(rf"{TOTAL_LABEL}|{NO_ID}|\| $").to_numpy()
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


def _group_rows(sheet: NDArray[np.float64]) -> pl.Series:
    """The rows that hold the sums of those below them, as a pivot table's outline has them for each group.

    An outline opens with one and has several. A group of one item counts only beside larger groups.
    """
    is_group, rest = np.zeros(len(sheet), dtype=bool), np.arange(len(sheet))
    while len(sheet) > 3 and (sheet[0] >= sheet[1]).all() and (sheet >= 0).all():  # the innermost groups first
        rows = sheet[rest]
        ends = np.concatenate([[0.0], rows.sum(axis=1).cumsum()])
        stops = np.searchsorted(ends, ends[1:] + np.diff(ends) * (1 - 1e-6)).clip(max=len(rows))
        sums = np.concatenate([np.zeros((1, rows.shape[1])), rows.cumsum(axis=0)])
        found = np.isclose(sums[stops] - sums[1:], rows, atol=1e-6).all(axis=1) & ((rows > 0).sum(axis=1) >= 6)
        several = found & (stops - np.arange(len(rows)) > 2)
        found[1:] &= np.maximum.accumulate(stops * several)[:-1] <= np.arange(1, len(rows))  # members are no groups
        if not several.any() or found.sum() + is_group.sum() < 2:
            break
        is_group[rest[found]], rest = True, rest[~found]
    return pl.Series(is_group & is_group[0])


def _places(table: RawTable, columns: list[str]) -> pl.Series:
    return pl.Series(table.columns).is_in(columns).arg_true().cast(pl.Int64) + 1


def _refuse_misspelled_period(table: RawTable, periods: list[str], times: Times) -> None:
    """A column between two periods is a subtotal, unless a period is missing just there."""
    places = _places(table, periods) - 1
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


def _cells(table: RawTable, columns: list[str]) -> tuple[pl.DataFrame, Numbers]:
    """The `value` of each cell and whether it is `blank`, one column after the other."""
    for name in columns:
        table.find(name)  # refuses a name that heads two columns
    limits.ROWS.check(table.frame.height * len(columns), table.name, " (one per series and period)")
    numbers = parse_numbers(replace(table, frame=table.frame[:, _places(table, columns)[0] - 1 :]), *columns)
    blank = pl.concat(table.frame[name].is_null().alias("blank") for name in columns)
    return blank.to_frame().with_columns(value=numbers.values), numbers


def _sheet(cells: pl.DataFrame, columns: list[str]) -> NDArray[np.float64]:
    """With a row for each of these columns."""
    return cells["value"].fill_null(0).to_numpy().reshape(len(columns), -1)


def _unused(table: RawTable, *used: str | None) -> tuple[str, ...]:
    return tuple(table.without(*used).columns)


def _row_labels(
    table: RawTable, reading: Reading, leading: list[str]
) -> tuple[pl.DataFrame, dict[str, str], str | None]:
    """Each row's series and variable, the id columns and the variable's. By default the leading columns are the id."""
    declared = reading.observations
    variable = one_named(table, declared.variable, "variable")
    ids = named(table, declared.id, "id", "series", "unique_id")
    ids = ids if ids or declared.id is not None else {name: name for name in leading if name != variable}
    labels = labels_of(table, ids, variable)
    if not variable:
        labels = labels.with_columns(variable=pl.lit((declared.value or ("value",))[0], pl.Categorical))
    return labels, ids, variable


def _each_measure(table: RawTable, reading: Reading) -> Parsed:
    declared, parts = reading.observations, []
    for measure in chosen_measures(table, declared):
        alone = replace(reading, observations=declared.model_copy(update={"value": (measure,)}))
        parts.append(parse_wide(one_measure(table, measure), alone))
    numbers = tuple(read for part in parts for read in part.numbers)
    return replace(parts[0], rows=pl.concat(part.rows for part in parts), numbers=numbers)


def parse_wide(table: RawTable, reading: Reading) -> Parsed:
    """One row per series and one column per period."""
    if table.measures:
        return _each_measure(table, reading)
    if not (periods := period_columns(table)):
        raise InputError(
            f"{table.name}: a wide table has one column per period, headed like 2024-03 or Mar 2024, "
            f"but the columns are {listed(table.columns)}. Correct the header, or {setting('layout')}."
        )
    labels, ids, variable = _row_labels(table, reading, table.columns[: table.columns.index(periods[0])])
    cells, numbers = _cells(table.without(*ids.values()), periods)
    header = replace(table, frame=pl.DataFrame({"": periods}), rows=_places(table, periods), across=True)
    times = reading.times(header, "")
    _refuse_misspelled_period(table, periods, times)
    if not variable:
        _refuse_merged_cells(table, list(ids.values()), labels["series"])
    sheet = _sheet(cells, periods).T
    is_total = _totals(labels["series"], sheet)
    labels = labels.with_columns(is_total=is_total if variable else is_total | _group_rows(sheet))
    rows = stamps_of(times).join(labels, how="cross", maintain_order="left_right").hstack(cells)
    return Parsed(rows, tuple(ids), _unused(table, *periods, *ids.values(), variable), times, (numbers,))


def parse_columns(table: RawTable, reading: Reading) -> Parsed:
    """One row per period and one column per series. Its header is the last of a series' ids."""
    declared = reading.observations
    ids = named(table, declared.id or (), "id")
    time = list(named(table, declared.time, "time").values()) or time_columns(table, list(ids.values()))
    taken = [*ids.values(), *time]
    if not (columns := list(named(table, declared.value, "value").values()) or series_columns(table, taken)):
        raise InputError(f"{table.name}: no column holds a series. The columns are {listed(table.columns)}.")
    cells, numbers = _cells(table.without(*taken), columns)
    times = reading.times(*joined_time(table, time))
    place = pl.int_range(cells.height, eager=True)
    row, column = place % table.frame.height, place // table.frame.height
    header = next(name for name in (("item", "header") if ids else ("series",)) if name not in ids.values())
    named_cells = pl.DataFrame([*(table.frame[name][row] for name in ids.values()), pl.Series(header, columns)[column]])
    labels = labels_of(replace(table, frame=named_cells, rows=table.rows[row]), ids | {header: header}, None)
    rows = pl.concat([labels, stamps_of(times)[row], cells], how="horizontal").with_columns(
        variable=pl.lit("value", pl.Categorical), is_total=_totals(pl.Series(columns), _sheet(cells, columns))[column]
    )
    return Parsed(rows, (*ids, header), _unused(table, *taken, *columns), times, (numbers,))


def _parse_days(table: RawTable, reading: Reading, days: DaysAcross) -> Parsed:
    leading = [name for name in table.columns[: table.columns.index(days.across[0])] if name not in days.side]
    labels, ids, variable = _row_labels(table, reading, leading)
    cells, numbers = _cells(table.without(*days.side, *ids.values()), days.across)
    times = cell_times(table, days, cells["blank"], cells["value"].fill_null(0) == 0, reading)
    rows = pl.concat([pl.concat([labels] * len(days.across)), stamps_of(times), cells], how="horizontal")
    unused = _unused(table, *days.side, *days.across, *ids.values(), variable)
    return Parsed(rows.with_columns(is_total=False), tuple(ids), unused, times, (numbers,))


def parse_calendar(table: RawTable, reading: Reading) -> Parsed:
    """One row per year and one column per month, quarter or week, or the other way round."""
    if (crossing := crossing_of(table)) is None:
        if days := days_across(table):
            return _parse_days(table, reading, days)
        raise InputError(
            f"{table.name}: a calendar table has years down the side and months across, or the other way round, "
            f"but the columns are {listed(table.columns)}. Correct the header, or {setting('layout')}."
        )
    side, across = crossing.side, crossing.across
    leading = [name for name in table.columns[: table.columns.index(across[0])] if name != side]
    labels, ids, variable = _row_labels(table, reading, leading)
    if ids and (blank := labels["series"].cast(pl.String).str.contains(NO_ID).arg_true()).len() > 1:
        where = table.at(next(iter(ids.values())), blank[0])
        raise InputError(f"{where}: is blank, as under a merged cell. Fill it in on every row.")
    cells, numbers = _cells(table.without(side, *ids.values()), across)
    place = pl.int_range(cells.height, eager=True)
    if crossing.years_down:  # year by year, since the order of the months shows where a year starts
        place = place % len(across) * table.frame.height + place // len(across)
    row, cells = place % table.frame.height, cells[place]
    down, top = part_text(table.frame[side])[row], pl.Series(across)[place // table.frame.height]
    is_total = down.str.contains(_SUMMARY) & ~down.str.contains(r"^\D*\d[\d/-]*$")
    texts = (down + " " + top if crossing.years_down else top + " " + down).set(
        cells["blank"] | is_total | (down == ""), None
    )
    times = reading.times(replace(table, frame=texts.to_frame(side), rows=table.rows[row]), side)
    rows = pl.concat([labels[row], stamps_of(times), cells], how="horizontal").with_columns(is_total=is_total)
    return Parsed(rows, tuple(ids), _unused(table, side, *across, *ids.values(), variable), times, (numbers,))
