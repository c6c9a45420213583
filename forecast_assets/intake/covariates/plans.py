"""A table of its own: which series and periods each of its rows speaks of."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.core.calendar import INSTANT, TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError
from forecast_assets.intake.covariates.meanings import is_price
from forecast_assets.intake.covariates.spans import cuts_periods
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.raw import AmbiguousError, folded
from forecast_assets.intake.layouts.side import Kind, SideTable, read_side_table
from forecast_assets.intake.spelling.ids import series_key, split_keys

_SPANS = (
    *(("start", "end"), ("from", "to"), ("from", "until"), ("start_date", "end_date"), ("valid_from", "valid_to")),
    *(("date_from", "date_to"), ("first_day", "last_day"), ("StartDate", "EndDate"), ("von", "bis")),
)
_VINTAGES = ("known_at", "as_of")
_TIME = pl.col("time")


@dataclass(frozen=True)
class PlanTable:
    """`keys` has file, row, stated_at, `ids` as id0, id1 …, `groups` as group0 … and, if timed, time and until."""

    keys: pl.DataFrame
    columns: dict[str, pl.Series]
    ids: tuple[int, ...]  # the places of its id columns among the product's
    unused: tuple[str, ...]
    notes: tuple[str, ...]
    cuts_periods: bool  # whether its rows start or end within periods
    groups: tuple[str, ...] = ()  # the attributes that say which series a row is for, such as a category

    @property
    def timed(self) -> bool:
        return "time" in self.keys.columns

    @property
    def has_dated_prices(self) -> bool:
        """Whether it gives a price from one day to another."""
        return "is_endless" in self.keys.columns and any(map(is_price, self.columns))

    @property
    def file(self) -> str:
        return str(self.keys["file"][0])


def read_plan(
    source: Any,
    config: ProductConfig,
    root: Path,
    id_columns: Sequence[str],
    names: Sequence[str],
    *,
    others: bool = False,
    timed: bool = True,
) -> PlanTable:
    """These columns of a table or frame, as far as it has them. With `others`, all of its columns."""
    stated = getattr(source, "known_at", None)
    vintages = [stated] if stated else _VINTAGES
    asked: dict[str, Kind] = {name: "time" for span in _SPANS for name in span}
    asked.update(dict.fromkeys(vintages, "known"))
    wanted: Mapping[str, Kind] = {name: "any" for name in names if folded(name) not in map(folded, id_columns)}
    read = partial(
        read_side_table,
        config=config,
        root=root,
        id_columns=id_columns,
        columns=asked | dict(wanted),
        required=[stated] if stated else (),
        timed=timed,
        others="any" if others else None,
        stamps=True,
        across=config.covariates.known,
    )
    side = _in_one_order(source, read)
    frame, notes = side.frame, list(side.notes)
    dated = [name for name in asked if name in frame.columns and name not in wanted]
    ids = {f"id{place}": name for place, name in enumerate(id_columns) if name in side.ids}
    vintage = next((pl.col(name) for name in vintages if name in dated), pl.lit(None, INSTANT))
    keys = frame.select("file", "row", stated_at=vintage, **ids)
    if span := next((each for each in _SPANS if set(each) <= set(dated)), None):
        keys = keys.hstack(_between(frame, *span, config.calendar))
    elif starts := [name for name in ("time", *(each[0] for each in _SPANS)) if name in frame.columns]:
        keys = keys.hstack(_covered(frame[starts[0]].alias("time"), config.calendar, frame["file"][0], notes))
    columns = {each.name: each for each in frame.drop("file", "row", "time", *side.ids, *dated, strict=False)}
    if flag := getattr(source, "flag", None):
        columns[flag] = frame.select(pl.repeat(1.0, pl.len())).to_series()
    cuts = bool(span) and cuts_periods(keys, config.calendar)
    table = PlanTable(keys, columns, tuple(int(name[2:]) for name in ids), side.unused, tuple(notes), cuts)
    if table.timed and columns:
        filled = frame.select(
            pl.any_horizontal(each.is_not_null().alias(name) for name, each in columns.items())
        ).to_series()
        for file, row in keys.filter(filled, _TIME.is_null()).head(1).select("file", "row").iter_rows():
            raise InputError(f"{file}, row {row}: has a value but no date. Add its date, or remove the row.")
    return table


def _in_one_order(source: Any, read: Callable[[Any], SideTable]) -> SideTable:
    """Starts on the first of a month do not show whether the day comes first, but their ends may."""
    try:
        return read(source)
    except AmbiguousError:
        fitting = []
        for day_first in (True, False) if isinstance(source, Location) else ():
            with suppress(InputError):
                fitting.append(read(source.model_copy(update={"day_first": day_first})))
        if len(fitting) != 1:
            raise
        return fitting[0]


def _are_days(times: pl.Series, calendar: Calendar) -> bool:
    local = pl.select(calendar.local(pl.lit(times.drop_nulls().unique()))).to_series()
    return bool((local == local.dt.truncate("1d")).all())


def _between(frame: pl.DataFrame, first: str, last: str, calendar: Calendar) -> pl.DataFrame:
    """The last day counts whole, and a row with no end is for one day."""
    end = pl.coalesce(last, first)
    for row in frame.filter(end < pl.col(first)).head(1).iter_rows(named=True):
        raise InputError(f"{row['file']}, column '{last}', row {row['row']}: it ends before it starts.")
    is_day = _are_days(pl.concat([frame[first], frame[last].alias(first)]), calendar)
    until = Calendar("day", calendar.timezone).end(end) - TICK if is_day else end
    return frame.select(time=first, until=until, is_endless=pl.col(last).is_null())


def _covered(times: pl.Series, calendar: Calendar, file: str, notes: list[str]) -> pl.DataFrame:
    """A row of a table by day, week or month stands for all of the product's shorter periods within it."""
    rows, until = times.to_frame(), _TIME
    days = pl.select(calendar.local(pl.lit(times.drop_nulls().unique().sort()))).to_series()
    if _are_days(times, calendar):
        day = Calendar("day", calendar.timezone)
        unit, until = "day", day.end(_TIME) - TICK
        if len(days) > 2 and (days.dt.day() == 1).all() and calendar.length < timedelta(days=28):
            unit, until = "month", Calendar("month", calendar.timezone).end(_TIME) - TICK
        elif len(days) > 3 and (days.diff().drop_nulls() == timedelta(weeks=1)).all() and calendar.length.days < 7:
            unit, until = "week", day.start(day.index(_TIME) + 7) - TICK
        if unit != "day":
            notes.append(f"{file}: each row stands for the {unit} from its date. If not, give columns start and end.")
    return rows.with_columns(until=until)


def by_series(keys: pl.DataFrame, ids: Sequence[int], series: pl.Series, id_columns: Sequence[str]) -> pl.DataFrame:
    """A row for each `series` that a row speaks of: null for all, and "" for none of these."""
    own = [f"id{place}" for place in ids]
    if not own:
        return keys.with_columns(series=pl.lit(None, pl.String))
    is_general = pl.all_horizontal(pl.col(own) == "")
    if len(own) == len(id_columns):
        return keys.with_columns(series=pl.when(~is_general).then(series_key(own)))
    parts = split_keys(series, id_columns)
    parts = parts.select("series", *(pl.nth(1 + place).alias(name) for place, name in zip(ids, own, strict=True)))
    joined = keys.join(parts, on=own, how="left", maintain_order="left")
    return joined.with_columns(series=pl.when(~is_general).then(pl.col("series").fill_null("")))


def by_period(keys: pl.DataFrame, calendar: Calendar, last: int) -> pl.DataFrame:
    """A row for each period up to `last` that a row touches. One within a period keeps its own stamp."""
    first, until = calendar.index(_TIME), calendar.index(pl.col("until"))
    keys = keys.drop_nulls("time").with_columns(first=first, end=pl.max_horizontal(first, until.clip(None, last)) + 1)
    limits.CELLS.check(keys.select((pl.col("end") - pl.col("first")).sum()).item(), str(keys["file"].first()), "")
    keys = keys.with_columns(period=pl.int_ranges("first", "end")).explode("period")
    return keys.with_columns(time=pl.max_horizontal(_TIME, calendar.start(pl.col("period"))))
