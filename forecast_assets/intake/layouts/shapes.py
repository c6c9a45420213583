"""Which way a table runs: where its periods are, and where its series."""

from dataclasses import dataclass, replace
from typing import Literal

from forecast_assets.core.config.inputs import Observations
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import RawTable, folded, listed, setting
from forecast_assets.intake.layouts.contents import holds, holds_dates, holds_years
from forecast_assets.intake.layouts.days import days_across
from forecast_assets.intake.layouts.names import QUANTITY, part_named, words_of
from forecast_assets.intake.spelling.dates import grain_of, parts_in, periods_in, read_part

Shape = Literal["long", "wide", "columns", "calendar"]


@dataclass(frozen=True)
class Crossing:
    """Years against months, quarters or weeks."""

    side: str  # the column that holds the one
    across: list[str]  # the columns that the other heads
    years_down: bool


def period_columns(table: RawTable) -> list[str]:
    """The columns that are headed by a period, if there are several."""
    columns = table.columns
    return [columns[place] for place in periods_in(columns)]


def crossing_of(table: RawTable) -> Crossing | None:
    columns = table.columns
    if places := parts_in(columns):
        sides = [name for at, name in enumerate(columns) if at < places[0] or part_named(name) == "year"]
        sides = [name for name in sides if holds_years(table.frame[name])]
        sides = [name for name in sides if part_named(name) == "year"] or sides
        return Crossing(sides[0], [columns[place] for place in places], True) if sides else None
    if (years := period_columns(table)) and grain_of(years[0]) == "year":
        for cells in (table.frame[name] for name in columns if name not in years):
            is_named = part_named(cells.name) in ("quarter", "month", "period", "week")
            if holds(cells, lambda text: read_part(text) in ("month", "quarter")) or (
                is_named and holds(cells, lambda text: read_part(text) or (text.isdigit() and len(text) <= 2))
            ):
                return Crossing(cells.name, years, False)
    return None


def shape_of(table: RawTable, declared: Observations) -> Shape:
    """Only a config says that each column is a series, since the columns of a long table look the same."""
    if declared.layout in ("wide", "columns", "calendar"):
        return declared.layout
    if declared.layout not in ("auto", "lines") or declared.time:
        return "long"
    if crossing_of(table) or days_across(table):
        return "calendar"
    time = table.find("time", "ds")
    if not (table.measures or period_columns(table)) or (time and holds_dates(table.frame[time])):
        return "long"
    # With dates down the side, headers that look like years or like Excel's day counts are names of series.
    return "long" if holds_dates(table.frame.to_series()) else "wide"


def chosen_measures(table: RawTable, declared: Observations) -> list[str]:
    """Where each period heads several columns, such as Units and Revenue: those that are stated, or the quantity."""
    names = {folded(name): name for _, name in table.measures.values()}
    if declared.value:
        chosen = [names.get(folded(name), "") for name in declared.value]
    else:
        chosen = [name for name in names.values() if words_of(name) & (QUANTITY[0] | {"actual", "actuals"})]
    if not all(chosen) or (not declared.value and len(chosen) != 1):
        raise InputError(f"{table.name}: each period has {listed(names.values())}. Choose with {setting('value')}.")
    return chosen


def one_measure(table: RawTable, measure: str) -> RawTable:
    """The table with one column per period."""
    periods = {column: period for column, (period, name) in table.measures.items() if name == measure}
    return replace(table, frame=table.frame.drop(table.measures.keys() - periods).rename(periods), measures={})
