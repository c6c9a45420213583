"""Which of a workbook's sheets holds the observations."""

from collections.abc import Callable

from forecast_assets.core.config.inputs import Observations
from forecast_assets.intake.formats.raw import RawTable, folded
from forecast_assets.intake.layouts.contents import holds_dates, holds_numbers
from forecast_assets.intake.layouts.names import names_quantity, words_of
from forecast_assets.intake.layouts.shapes import crossing_of, period_columns

_ASIDE = {
    *("return", "returns", "refunds", "summary", "pivot", "chart", "dashboard", "totals", "index", "contents", "notes"),
    *("forecast", "budget", "plan", "target", "targets", "stock", "inventory", "prices", "purchases", "calendar"),
}


def _is_across(table: RawTable) -> bool:
    return bool(table.measures or period_columns(table) or crossing_of(table))


def _has_history(table: RawTable) -> bool:
    undated = [column for column in table.frame if not holds_dates(column)]
    return (len(undated) < table.frame.width or _is_across(table)) and any(map(holds_numbers, undated))


def evident_sheets(tables: dict[str, RawTable], declared: Observations) -> list[str]:
    """The sheets that are left when each sign in turn has ruled out those that lack it, unless all do."""
    stated = {folded(name) for names in (declared.id, declared.time, declared.value) for name in names or ()}
    signs: tuple[Callable[[str], bool], ...] = (
        lambda name: stated <= set(map(folded, tables[name].columns)),
        lambda name: _has_history(tables[name]),
        lambda name: not words_of(name) & _ASIDE,
        lambda name: _is_across(tables[name]) or any(map(names_quantity, tables[name].columns)),
    )
    names = list(tables)
    for sign in signs:
        names = list(filter(sign, names)) or names
    return names
