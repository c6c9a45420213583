"""A stock table's columns as stock systems name and spell them. One that was passed over would make an order wrong."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from unicodedata import category

import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import RawTable, listed
from forecast_assets.intake.layouts.columns import date_columns
from forecast_assets.intake.layouts.contents import holds_numbers
from forecast_assets.intake.spelling.numbers import parse_numbers

_DAYS = {"day": 1, "week": 7, "month": 30.4375}
_UNITS, _SPAN = "(qty|quantity|units|pcs)", f"(in)?(periods|(?P<unit>{'|'.join(_DAYS)})s?)?"
_EXPECTED = "(expected|planned|promised|confirmed|estimated)"
_SPELLINGS = {  # of a name's letters alone
    "quantity": f"{_UNITS}|menge|bestand|{_UNITS}?(current)?((stock)?onhand|(in)?stock(level)?|inventory){_UNITS}?",
    "on_order": f"{_UNITS}?(onorder|open(po|purchaseorder)s?|intransit|incoming|inbound){_UNITS}?",
    "due": f"{_EXPECTED}?((date)?(due|eta|delivery|arrival)(date|on)?|receiptdate)|{_EXPECTED}(date|receipt)|expected"
    "|liefer(termin|datum)",
    "lead_time": f"(supplier|vendor)?leadtime{_SPAN}",
    "review": f"review(period|interval)?{_SPAN}",
    "service_level": "(target)?servicelevel(target)?",
    "holding_cost": "holdingcosts?",
    "shortage_cost": "(shortage|stockout)costs?",
    "pack": f"(case)?pack(size|{_UNITS})?|case(size|{_UNITS})|ordermultiple",
    "minimum": f"moq|min(imum)?order{_UNITS}?",
}
_OF_A_BATCH = re.compile("expir|bestbefore|useby|received|produced|production(date)?$|manufactur|counted|last")
_ONCE_RECEIVED = re.compile("(goods)?receipt(date)?")  # beside what is on the shelf
_ON_THE_SHELF = re.compile("onhand|stock|inventory|bestand")
_NEARLY = 0.05  # of a period: 31 days are one month
_LIKE_DAYS = 7  # weeks or months of lead time or between orders


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _can_be(table: RawTable, header: str, name: str) -> bool:
    """Whatever its letters say, a sum of money or a percentage is no number of units, and a number is no date."""
    if "%" in header:
        return name == "service_level"
    if any(category(sign) == "Sc" for sign in header):
        return name.endswith("_cost")
    is_dated = re.search("dat|termin|eta|due", _letters(header))
    return name != "due" or bool(is_dated) or not holds_numbers(table.frame[header])


def _noted(table: RawTable, frame: pl.DataFrame, note: str) -> RawTable:
    return replace(table, frame=frame, notes=(*table.notes, f"{table.path.name if table.path else table.name}: {note}"))


def _in_periods(table: RawTable, column: str, unit: str, calendar: Calendar) -> RawTable:
    """A part of a period counts whole. What is negative is left to be refused."""
    given = pl.lit(parse_numbers(table, column).values)
    periods = (given * (timedelta(_DAYS[unit]) / calendar.length) - _NEARLY).ceil().clip(1)
    frame = table.frame.with_columns(pl.when(given <= 0).then(given).otherwise(periods).alias(column))
    return _noted(table, frame, f"the {unit}s of '{column}' are rounded up to whole periods.")


def _as_chances(table: RawTable, column: str) -> RawTable:
    """98 is a percentage only if its cell or its header says so."""
    cells, bare = table.frame[column], table.frame
    if cells.dtype == pl.String:
        bare = bare.with_columns(cells.str.replace(r"\s*%$", ""))
    given = pl.lit(parse_numbers(replace(table, frame=bare), column).values)
    is_percent = pl.col(column).cast(pl.String).str.ends_with("%") | (given > 1) & ("%" in column)
    chances = pl.when(is_percent).then(given / 100).otherwise(given)
    return replace(table, frame=table.frame.with_columns(chances.alias(column)))


def _refuse_other_dates(table: RawTable, ids: Sequence[str]) -> None:
    """Neither deliveries nor the counts of several days may be added up as what is on the shelf."""
    for name in date_columns(table, [*ids, *map(table.find, _SPELLINGS)]):
        differs = pl.col(name).ne_missing(pl.col(name).first().over(ids or pl.lit(0)))
        if not _OF_A_BATCH.search(_letters(name)) and len(places := table.frame.select(differs).to_series().arg_true()):
            raise InputError(
                f"{table.at(name, places[0])}: this series has another date in an earlier row. If these are dates of "
                "delivery, name the column `due`. If they are dates of counting, keep only the last count. If all "
                "of it is on the shelf, add an empty column `due`."
            )


def _refuse_open_orders(table: RawTable) -> None:
    if any(re.fullmatch(_SPELLINGS["on_order"], _letters(each)) for each in table.columns):
        return
    for header in table.columns:
        if re.fullmatch(f"{_UNITS}?openorders?{_UNITS}?", _letters(header)):
            raise InputError(
                f"{table.at(header)}: these can be your orders or your customers'. If they are to be delivered to you, "
                "name the column `on_order`. Otherwise name it `customer_orders`, which is not used."
            )


def _refuse_bare_span(table: RawTable, header: str, name: str, calendar: Calendar) -> None:
    if header == name or "periods" in _letters(header) or calendar.length <= timedelta(1):
        return
    if (parse_numbers(table, header).values >= _LIKE_DAYS).any():
        raise InputError(
            f"{table.at(header)}: these can be days or periods. Name the column `{header} (days)`, or `{name}` for "
            "periods."
        )


def as_stock(table: RawTable, ids: Sequence[str], calendar: Calendar) -> RawTable:
    """With the columns under their own names, spans in periods and percentages as chances."""
    _refuse_open_orders(table.without(*ids))
    is_on_shelf = False
    for name, spelling in _SPELLINGS.items():
        others = [own] if (own := table.find(name)) else table.without(*ids).columns
        found = {each: match for each in others if (match := re.fullmatch(spelling, _letters(each)))}
        found = {each: match for each, match in found.items() if _can_be(table, each, name)}
        if name == "due" and is_on_shelf and not table.find("on_order"):
            continue  # the date is that of something else
        if len(found) > 1:
            raise InputError(f"{table.name}: {listed(found)} can each be `{name}`. Give the right one that name.")
        for header, match in found.items():
            is_on_shelf |= name == "quantity" and bool(_ON_THE_SHELF.search(match[0]))
            if unit := match.groupdict().get("unit"):
                table = _in_periods(table, header, unit, calendar)
            elif "unit" in match.groupdict():
                _refuse_bare_span(table, header, name, calendar)
            if name == "service_level":
                table = _as_chances(table, header)
            if not own:
                table = _noted(table, table.frame.rename({header: name}), f"'{header}' is read as `{name}`.")
    if not table.find("due"):
        received = [each for each in table.columns if is_on_shelf and _ONCE_RECEIVED.fullmatch(_letters(each))]
        _refuse_other_dates(table.without(*received), ids)
    return table
