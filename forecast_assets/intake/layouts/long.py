"""A table with one row per observation or order line."""

from collections import Counter

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import RawTable, setting
from forecast_assets.intake.layouts.parsed import (
    Parsed,
    Reading,
    joined_time,
    known_at_of,
    labels_of,
    named,
    one_named,
    stamps_of,
)
from forecast_assets.intake.spelling.numbers import parse_numbers


def parse_long(table: RawTable, reading: Reading) -> Parsed:
    declared = reading.observations
    ids = named(table, declared.id, "id", "series", "unique_id")
    time = named(table, declared.time, "time", "time", "ds") or named(table, ["time"], "time")
    variable, known_at = (
        one_named(table, declared.variable, "variable"),
        one_named(table, declared.known_at, "known_at"),
    )
    values = (
        named(table, declared.value, "value", "value", "y")
        or {feed: found for feed in reading.feeds if (found := table.find(feed))}
        or named(table, ["value"], "value")
    )
    roles = Counter((*ids.values(), *time.values(), *values.values(), *filter(None, (variable, known_at))))
    if twice := [name for name, count in roles.items() if count > 1]:
        raise InputError(f"{table.at(twice[0])}: is given two roles. The id, time and value need columns of their own.")
    if variable and len(values) > 1:
        raise InputError(f"{table.at(variable)}: names the variables, so give one column with {setting('value')}.")
    times = reading.times(*joined_time(table, list(time.values())))
    shared = labels_of(table, ids, variable).hstack(stamps_of(times))
    if known_at:
        spelled = table if times.day_first is None else table.spelled(day_first=times.day_first)
        shared = shared.with_columns(known_at=known_at_of(spelled, known_at, reading.dating.calendar.timezone))
    # An id such as 10.1 shows no decimal mark.
    amounts = table.without(*ids.values(), *time.values(), variable, known_at)
    numbers = [parse_numbers(amounts, column) for column in values.values()]
    parts = (
        shared.with_columns(value=read.values, variable="variable" if variable else pl.lit(name, pl.Categorical))
        for name, read in zip(values, numbers, strict=True)
    )
    unused = tuple(name for name in table.columns if name not in roles)
    return Parsed(pl.concat(parts), tuple(ids), unused, times, tuple(numbers))
