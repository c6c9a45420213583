"""One variable as the store has it, beside what the files say of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.intake.formats.raw import listed
from forecast_assets.intake.observations.known import EDGES
from forecast_assets.intake.spelling.ids import split_keys

CELL = ("series", "time")


@dataclass(frozen=True)
class Reach:
    """How far the export's rows go, and how far those before it went."""

    files: tuple[tuple[datetime, datetime], ...] = ()  # each one's first and last stamp
    stored: pl.DataFrame = field(default_factory=EDGES.empty)
    given: pl.DataFrame = field(default_factory=EDGES.empty)
    stored_last: datetime | None = None  # the last stamp of the export's last period, as the store knew it
    last: datetime | None = None
    is_partial: bool = False  # whether that period was left out


@dataclass(frozen=True)
class Comparison:
    """The tables have `series`, `time` and `value`, in the latest vintage."""

    calendar: Calendar
    stored: pl.DataFrame
    given: pl.DataFrame  # with a 0 for each stored value that the files cover and no longer have
    changed: pl.DataFrame  # those of `given` that the store has never held
    end: datetime  # of the stored periods
    through: datetime  # of the files' complete ones
    is_demand: bool = True  # otherwise the rows are samples, at their own stamps
    zeros: bool = False
    reach: Reach = Reach()
    shards: int = 1  # these series are a random one of so many parts of the panel
    id_count: int = 1  # of columns
    first: datetime | None = None  # of the stored periods, of which `stored` may have only the recent ones

    @cached_property
    def revised(self) -> pl.DataFrame:
        """The stored values other than 0 that would change, with what each `was`."""
        before = self.stored.filter(pl.col("value") != 0).rename({"value": "was"})
        return self.changed.join(before, on=CELL).with_columns(
            pl.col("value").fill_null(0), blank=pl.col("value").is_null()
        )

    def group_of(self, series: pl.Series) -> pl.Series:
        """Each one's value in the id column that has the fewest, such as the region. Null if there is none."""
        ids = split_keys(series, [str(place) for place in range(self.id_count)]).drop("series")
        broad = [column for column in ids if 1 < column.n_unique() < len(series)]
        return min(broad, key=pl.Series.n_unique, default=series.clear(len(series))).alias("group")

    def day(self, time: datetime) -> str:
        return str(self.calendar.date_at(time))


def named(series: Iterable[str]) -> str:
    return listed(sorted(series))


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
