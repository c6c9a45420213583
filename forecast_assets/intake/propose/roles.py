"""A table's layout and the role of each column, under the file's own spelling. What the user states stands."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from forecast_assets.core.config.inputs import Observations
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import RawTable, listed, setting
from forecast_assets.intake.layouts import columns
from forecast_assets.intake.layouts.contents import holds_numbers, holds_years, sample_of
from forecast_assets.intake.layouts.days import days_across
from forecast_assets.intake.layouts.names import part_named
from forecast_assets.intake.layouts.parsed import joined_time
from forecast_assets.intake.layouts.shapes import Shape, chosen_measures, crossing_of, period_columns, shape_of


@dataclass(frozen=True)
class Roles:
    shape: Shape
    columns: dict[str, list[str]]  # by their key in the config
    notes: tuple[str, ...] = ()

    @property
    def time(self) -> list[str]:
        return self.columns.get("time", [])

    @property
    def settings(self) -> dict[str, str | list[str]]:
        kept = {key: names for key, names in self.columns.items() if names or key == "id"}
        return {key: names[0] if len(names) == 1 else names for key, names in kept.items()}


def _is_log(table: RawTable, time: Sequence[str], taken: Sequence[str]) -> bool:
    """Whether there are times of day, and measurements to be the variables."""
    with suppress(InputError):
        return columns.has_clock(table, time) and len(columns.value_columns(table, taken)) > 1
    return False


def _is_pivoted(table: RawTable, ids: list[str], time: list[str], series: list[str]) -> bool:
    """Beside id columns, a price or a flag shows that the columns are the measures of a long table."""
    joined, name = joined_time(table, time)
    keys = table.frame.select(*ids, joined.frame[name]).drop_nulls(name)
    if keys.n_unique() < 0.9 * keys.height:
        return False
    has_flags = (set(sample_of(table.frame[name])) <= {"0", "1"} for name in series)
    return not ids or not (any(has_flags) or any(map(holds_numbers, table.without(*ids, *time, *series).frame)))


def _other_dates(table: RawTable, time: Sequence[str], taken: Sequence[str]) -> tuple[str, ...]:
    others = [name for name in columns.date_columns(table, taken) if not part_named(name)]
    if others := [name for name in others if not holds_years(table.frame[name])]:
        return (f"Rows are dated by {listed(time)}, not by {listed(others)}. To change that, use {setting('time')}.",)
    return ()


def roles_of(table: RawTable, declared: Observations, *, has_calendar: bool, has_sources: bool) -> Roles:
    def stated(key: str) -> list[str]:
        names = getattr(declared, key) or ()
        return [table.column(name, key) for name in ([names] if isinstance(names, str) else names)]

    def usual(*names: str, taken: Sequence[str]) -> list[str]:
        return [found] if (found := table.find(*names)) and found not in taken else []

    shape, ids = shape_of(table, declared), stated("id")
    variable = stated("variable") or usual("variable", "metric", "parameter", taken=ids)
    if shape == "wide":
        ids = ids or columns.id_columns(table, [*table.measures] or period_columns(table), [], variable)
        value = chosen_measures(table, declared) if table.measures else []
        return Roles(shape, {"id": ids, "variable": variable, "value": value})
    if shape == "calendar":
        if not ids and (crossing := crossing_of(table)):
            ids = columns.id_columns(table, crossing.across, [crossing.side], variable)
        elif not ids and (days := days_across(table)):
            ids = columns.id_columns(table, days.across, days.side, variable)
        return Roles(shape, {"id": ids, "variable": variable})
    time, value = stated("time"), stated("value")
    known_at = stated("known_at") or usual("known_at", "as_of", taken=time)
    time = time or columns.time_columns(table, [*ids, *value, *variable, *known_at], has_calendar=has_calendar)
    within = [*time, *variable, *known_at]
    taken = [*ids, *within]
    notes = () if declared.time else _other_dates(table, time, taken)
    is_open = declared.layout == "auto" and not (value or variable or known_at or has_sources)
    if shape == "columns" or (is_open and columns.has_series_columns(table, taken) and not _is_log(table, time, taken)):
        series = value or columns.series_columns(table, taken)
        groups = ids or columns.id_columns(table, series, within)
        if shape == "columns" or _is_pivoted(table, groups, time, series):
            return Roles("columns", {"id": groups, "time": time, "value": value}, notes)
    value = value or columns.value_columns(table, taken)
    ids = ids or columns.id_columns(table, value, within)
    return Roles(shape, {"id": ids, "variable": variable, "time": time, "value": value, "known_at": known_at}, notes)
