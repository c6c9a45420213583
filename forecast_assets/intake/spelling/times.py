"""Time columns as UTC instants. The order of day and month is decided once for a whole column, never cell by cell.

Only distinct values are parsed, so the cost follows the length of the history and not the number of series.
"""

from calendar import monthrange
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Self

import polars as pl

from forecast_assets.core.calendar import INSTANT, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import AmbiguousError, RawTable
from forecast_assets.intake.spelling.dates import ORDERS, Grain, Order, Spelled, read_date
from forecast_assets.intake.spelling.ids import id_text
from forecast_assets.intake.spelling.numbers import NULL_TOKENS
from forecast_assets.intake.spelling.years import Dated, Locate, read_years

_WALL = pl.Datetime("us")
_STAMP = (
    r"(?i)^(?<day>.*?\d\.?)(?:(?:[\s,_]+(?:at\s)?|t)(?<hour>\d{1,2}):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d(?:[.,]\d+)?))?\s*(?<half>[ap]\.?m\.?)?\s*(?<utc>z|utc|gmt)?"
    r"\s*(?:(?<sign>[-+])(?<hours>[01]?\d)(?::?(?<minutes>[0-5]\d))?)?)$"
)
_PACKED = r"(?i)^((?:19|20)\d{6})t?([0-2]\d)([0-5]\d)([0-5]\d)?(z|[-+]\d{4})?$"
_EXCEL_EPOCH = datetime(1899, 12, 30)
_DAY_ORDER = "--day-first or --month-first (config key `day_first`)"
_REGULAR = 0.8  # the share of a calendar's periods that must be there
_FEWEST_REGULAR = 4


@dataclass(frozen=True)
class Dating:
    """How a column's texts and stamps become times. A bare date is a day of the calendar's zone."""

    calendar: Calendar
    by_day: bool = False  # a column of local midnights holds dates, so that no month slips into the one before
    any_midnights: bool = False  # so does one of midnights in UTC, or with no zone
    as_written: bool = False  # a stamp's offset is dropped, so that its day is the one written in it

    @classmethod
    def exact(cls, timezone: str) -> Self:
        """For issue times and the like, where a stamp stays the instant that it names."""
        return cls(Calendar("day", timezone))

    @classmethod
    def of(cls, config: ProductConfig, location: Location) -> Self:
        """For the times that are observed or forecast. Beside sources stamps stay instants, as the two must meet."""
        by_day = config.calendar.minutes is None
        has_zone = "timezone" in config.model_fields_set or location.timezone is not None
        as_written = by_day and not has_zone and config.kind == "demand"
        return cls(config.calendar, by_day, by_day and not config.forecasts, as_written)


@dataclass(frozen=True)
class Times:
    instants: pl.Series  # UTC; null for a blank. A bare date is its local midnight.
    dates: bool  # whether the column held bare dates, with no time of day
    grain: Grain | None = None  # what every bare date named: 2024-03 names a month
    day_first: bool | None = None  # if the spelling showed or needed an order
    # Zone-less stamps around a clock change; both are None if there are none.
    unclear: pl.Series | None = None  # true in a repeated or a missing hour, where `instants` is the earlier meaning
    later: pl.Series | None = None  # the later meaning in a repeated hour; null elsewhere
    has_offsets: bool = False  # whether an offset from UTC was dropped
    covered: pl.Series | None = None  # the days that each row covers, if some are pieces of a week
    note: str | None = None  # what was assumed
    settings: dict[str, str] = field(default_factory=dict)  # about years and weeks, where the column shows them


def _is_regular(days: list[date]) -> bool:
    """Whether sorted dates are nearly every day, week, month, quarter or year of their span."""
    if len(days) < _FEWEST_REGULAR:
        return False
    monthly = all(day.day in (1, monthrange(day.year, day.month)[1]) for day in days)
    places = [day.year * 12 + day.month if monthly else day.toordinal() for day in days]
    step = min(after - before for before, after in pairwise(places))
    return step in ((1, 3, 12) if monthly else (1, 7)) and len(days) >= _REGULAR * ((places[-1] - places[0]) / step + 1)


def _order(spelled: dict[str, Spelled], day_first: bool | None, locate: Locate) -> Order:
    allowed: tuple[Order, ...] = ORDERS if day_first is None else ("dmy",) if day_first else ("mdy",)
    misfits = {order: [text for text, one in spelled.items() if order not in one.meanings] for order in allowed}
    fitting = {
        tuple(one.meanings[order] for one in spelled.values()): order for order in allowed[::-1] if not misfits[order]
    }
    if not fitting:
        nearest = min(allowed, key=lambda order: len(misfits[order]))
        where, text = locate(misfits[nearest])
        basis = "the other dates have" if day_first is None else f"is set with {_DAY_ORDER}"
        first = {"dmy": "day", "mdy": "month", "ymd": "year"}[nearest]
        raise InputError(f"{where}: '{text}' is no date with the {first} first, as {basis}. Use one order throughout.")
    regular = [order for days, order in fitting.items() if _is_regular(sorted(set(days)))]
    for orders in (list(fitting.values()), regular):
        if len(orders) == 1:
            return orders[0]
    where, text = locate(text for text, one in spelled.items() if len(set(one.meanings.values())) > 1)
    meanings = " or ".join(f"{day.day} {day:%B %Y}" for day in dict.fromkeys(spelled[text].meanings.values()))
    raise AmbiguousError(f"{where}: '{text}' can be {meanings}, and no other date settles it.", f"Give {_DAY_ORDER}.")


def _refuse_days_without_year(spelled: dict[str, Spelled], locate: Locate) -> None:
    """Mar 24 is March 2024, unless the column runs Mar 24, Mar 25, Mar 26."""
    short = {text: one.meanings["ymd"] for text, one in spelled.items() if one.may_lack_year}
    years, months = ({getattr(day, part) for day in short.values()} for part in ("year", "month"))
    is_sparse = bool(short) and len(short) < 2 * (max(years) - min(years))
    are_edges = years == {2001} or (2031 in years and min(years) >= 2028)  # each month's first or last day
    if len(years) >= 28 or len(years) > len(months) or is_sparse or are_edges:
        where, text = locate(short)
        raise InputError(f"{where}: '{text}' can be a month or a day with no year. Write the year with four digits.")


def _without_summaries(spelled: dict[str, Spelled]) -> dict[str, Spelled]:
    """Statistics offices list years and quarters in one column with their months. Those rows get no time."""
    finest = "month" if any(one.grain == "month" for one in spelled.values()) else "quarter"
    parts = {text: one for text, one in spelled.items() if one.grain == finest}
    firsts = {one.meanings["ymd"] for one in parts.values()}
    others = [one for one in spelled.values() if one.grain != finest]
    covered = [one.grain in ("quarter", "year") and one.meanings["ymd"] in firsts for one in others]
    return parts if sum(covered) > 1 and all(one.grain in ("quarter", "year") for one in others) else spelled


def _counted(texts: pl.Series) -> pl.DataFrame | None:
    """Times that are counts: Excel's days, or Unix seconds or milliseconds."""
    if texts.str.contains(r"^[1-7]\d{4}([.,]\d+)?$").all():
        days = texts.str.replace(",", ".").cast(pl.Float64)
        wall = pl.lit(_EXCEL_EPOCH) + pl.duration(seconds=pl.lit((days * 86_400).round().cast(pl.Int64)))
        return pl.select(wall=wall, offset=pl.lit(None, pl.Int64), clock=days % 1 != 0)
    for pattern, micros in ((r"^1\d{9}(\.\d+)?$", 1e6), (r"^1\d{12}$", 1e3)):
        if texts.str.contains(pattern).all():
            return pl.select(wall=(texts.cast(pl.Float64) * micros).cast(pl.Int64).cast(_WALL), offset=0, clock=True)
    return None


def _split(texts: pl.Series) -> pl.DataFrame:
    """Each text's date as spelled, the time since that date's midnight, and its offset from UTC in minutes."""
    texts = texts.str.replace(_PACKED, "$1 $2:$3:$4$5").str.replace(r"(:\d\d):([Zz+-]|$)", "$1$2")
    hour, minute, hours, minutes = (pl.col(name).cast(pl.Int64) for name in ("hour", "minute", "hours", "minutes"))
    after_noon = pl.col("half").str.to_lowercase().str.starts_with("p").cast(pl.Int64)
    seconds = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    micros = (pl.coalesce(hour % 12 + 12 * after_noon, hour) * 60 + minute) * 60_000_000 + (seconds * 1e6).round()
    is_clock = micros <= 86_400e6  # 24:00 ends the day
    offset = (hours * 60 + minutes.fill_null(0)) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return (
        texts.str.extract_groups(_STAMP)
        .struct.unnest()
        .select(
            day=pl.when(is_clock).then("day").otherwise(texts),
            since=pl.duration(microseconds=micros.cast(pl.Int64).fill_null(0)),
            offset=pl.coalesce(offset, pl.when(pl.col("utc").is_not_null()).then(0)),
            clock=is_clock.fill_null(False),
        )
    )


def _read_texts(
    texts: pl.Series, day_first: bool | None, locate: Locate
) -> tuple[pl.DataFrame, Grain | None, bool | None]:
    """Wall-clock times with their offsets, the grain of the dates, and whether the day came first."""
    if (counted := _counted(texts)) is not None:
        return counted, "day", None
    parts = _split(texts)

    def locate_day(days: Iterable[str]) -> tuple[str, str]:
        where, text = locate(texts.filter(parts["day"].is_in(list(days))))
        return where, parts["day"].filter(texts == text)[0]

    read = {text: read_date(text) for text in parts["day"].unique()}
    spelled = {text: one for text, one in read.items() if one}
    if len(spelled) < len(read):
        where, text = locate_day(read.keys() - spelled.keys())
        raise InputError(f"{where}: '{text}' is not a date. Write it like 2024-03-31, 2024-03 or 2024-03-31 14:00.")
    spelled = _without_summaries(spelled)
    grains = {one.grain: text for text, one in sorted(spelled.items())}
    if len(grains) > 1:
        rarest = min(grains, key=lambda grain: sum(one.grain == grain for one in spelled.values()))
        where, text = locate_day([grains.pop(rarest)])
        other, example = grains.popitem()
        raise InputError(
            f"{where}: '{text}' names a {rarest}, but '{example}' names a {other}. Use one kind of period."
        )
    _refuse_days_without_year(spelled, locate_day)
    order = _order(spelled, day_first, locate_day)
    days = parts["day"].replace_strict(
        {text: one.meanings[order] for text, one in spelled.items()}, default=None, return_dtype=pl.Date
    )
    needs_order = order != "ymd" and any(one.meanings.get("dmy") != one.meanings.get("mdy") for one in spelled.values())
    walls = parts.select(wall=pl.lit(days).cast(_WALL) + pl.col("since"), offset="offset", clock="clock")
    return walls, next(iter(grains)), order == "dmy" if needs_order else None


def _placed(walls: pl.DataFrame, zone: str) -> pl.DataFrame:
    """The instant of each wall-clock time, and what a clock change leaves unclear about it."""
    wall, hour = pl.col("wall"), timedelta(hours=1)
    earlier, later, before = (
        moment.dt.replace_time_zone(zone, ambiguous=side, non_existent="null").dt.convert_time_zone("UTC")  # type: ignore[arg-type]
        for moment, side in ((wall, "earliest"), (wall, "latest"), (wall - hour, "latest"))
    )
    stated = (wall - pl.duration(minutes="offset")).dt.replace_time_zone("UTC")
    is_local = pl.col("offset").is_null() & pl.col("clock")
    return walls.select(
        instant=pl.coalesce(stated, earlier, before + hour),
        unclear=is_local & (earlier != later).fill_null(True),
        later=pl.when(is_local & (earlier != later)).then(later),
    )


def _all_midnight(walls: pl.Series) -> bool:
    return (walls.dt.truncate("1d") == walls).all()


def _as_written(walls: pl.DataFrame) -> pl.Series:
    """Stamps with an offset as if it were UTC. A microsecond keeps the two readings of a repeated hour apart."""
    later = pl.col("offset").rank("dense", descending=True).over("wall").fill_null(1) - 1
    return walls.select((pl.col("wall") + pl.duration(microseconds=later)).dt.replace_time_zone("UTC")).to_series()


def _typed(distinct: pl.Series) -> pl.DataFrame:
    if not getattr(distinct.dtype, "time_zone", None):
        return pl.select(wall=distinct.cast(_WALL), offset=pl.lit(None, pl.Int64), clock=distinct.dtype != pl.Date)
    offset = (distinct.dt.base_utc_offset() + distinct.dt.dst_offset()).dt.total_minutes()
    return pl.select(wall=distinct.dt.replace_time_zone(None).cast(_WALL), offset=offset, clock=True)


def parse_times(table: RawTable, column: str, dating: Dating) -> Times:
    """A column's instants. A zone-less stamp is in the location's zone, if that has its own."""
    cells, timezone = table.frame[column], dating.calendar.timezone
    if cells.count() == 0:
        return Times(pl.Series(column, [None] * len(cells), INSTANT), dates=False)
    if cells.dtype == pl.Date and timezone == "UTC":
        return Times(cells.to_frame().lazy().cast(INSTANT).collect().to_series(), True, "day")
    if getattr(cells.dtype, "time_zone", None) and not dating.by_day:
        return Times(cells.dt.convert_time_zone("UTC").cast(INSTANT), dates=False)
    if not (cells.dtype.is_numeric() or cells.dtype in (pl.Date, pl.Datetime, pl.String, pl.Categorical, pl.Enum)):
        raise InputError(f"{table.at(column)}: holds {cells.dtype}, not dates. Choose another column.")
    grain: Grain | None = "day"
    dated: Dated | None = None
    day_first = None
    if cells.dtype.is_temporal():
        distinct = cells.drop_nulls().unique()
        walls = _typed(distinct)
    else:
        cells = id_text(cells)
        if cells.head(10_000).str.contains(r"^\d{4}\.0[1-9]$").any():  # as a number, October's 2024.10 has lost its 0
            cells = cells.str.replace(r"^(\d{4}\.[1-5])$", "${1}0")
        distinct = cells.unique(maintain_order=True)
        distinct = distinct.filter(~distinct.str.contains(NULL_TOKENS))

        def locate(texts: Iterable[str]) -> tuple[str, str]:
            index = cells.is_in(list(texts)).arg_true()[0]
            return table.at(column, index), cells[index]

        if dated := read_years(distinct.to_list(), column, dating.calendar, table.location, locate):
            walls, grain = _typed(distinct.replace_strict(dated.days, return_dtype=pl.Date)), dated.grain
        else:
            walls, grain, day_first = _read_texts(distinct, table.location.day_first, locate)

    def spread(values: pl.Series) -> pl.Series:
        return cells.replace_strict(distinct, values, default=None, return_dtype=values.dtype)

    is_local = bool((walls["offset"] != 0).any())
    may_be_dates = dating.any_midnights or (dating.by_day and is_local)
    if not walls["clock"].any() or (may_be_dates and _all_midnight(walls["wall"])):
        midnights = walls.select(Calendar("day", timezone).midnight(pl.col("wall").dt.date())).to_series()
        times = Times(spread(midnights), True, grain, day_first, has_offsets=is_local)
        if dated is None:
            return times
        covered = cells.replace_strict(dated.covered, default=None, return_dtype=pl.Int8) if dated.covered else None
        return replace(times, note=dated.note, settings=dated.settings, covered=covered)
    if dating.as_written and is_local:
        return Times(spread(_as_written(walls)), False, None, day_first, has_offsets=True)
    placed = _placed(walls, table.location.timezone or timezone)
    if not placed["unclear"].any():
        return Times(spread(placed["instant"]), False, None, day_first)
    unclear = spread(placed["unclear"]).fill_null(False)
    return Times(spread(placed["instant"]), False, None, day_first, unclear, spread(placed["later"]))
