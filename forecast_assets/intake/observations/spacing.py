"""What the stamps say about a table: its own frequency, whether it holds order lines, and what a missing row means."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import gcd

import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.intake.layouts.columns import names_documents
from forecast_assets.intake.observations.quality import Gaps
from forecast_assets.intake.spelling.calendars import lie_on

STREAM = ("series", "variable")
_SAMPLE_ROWS = 300_000
_FEWEST_STEPS = 5  # fewer can share a factor by chance
_FEWEST_DAYS = 12
_MINUTES = [minutes for minutes in range(1, 1441) if 1440 % minutes == 0]


@dataclass(frozen=True)
class Spacing:
    """Shares are of a sample of whole series."""

    frequency: str | None  # of the grid that the stamps lie on; None if they lie on none
    step: timedelta
    midnights: bool  # whether no stamp has a time of day
    density: float  # the share of that grid that has a row, between each series' first and last
    shared: float  # the share of rows that follow another with their file, series, stamp and vintage
    repeats: bool  # whether those rows only repeat the other's value, among values that otherwise vary
    zeros: float  # the share of values that are 0
    whole: bool  # whether all values are whole numbers
    documents: bool  # whether a column numbers invoices or orders
    stride: int  # the periods of `frequency` between stamps: 2 for fortnights or half-years
    weekdays: bool  # whether the rows fill some days of the week and never the others

    @property
    def is_quoted(self) -> bool:
        """Whether these are readings on fixed days, such as prices on working days, and not counts."""
        return self.weekdays and not self.whole

    @property
    def _is_sparse(self) -> bool:
        return self.frequency == "day" and self.density < 0.6 and self.zeros < 0.05 and not self.is_quoted

    @property
    def is_lines(self) -> bool:
        """Whether rows are events to add up. In a full grid a few rows with one stamp are a mistake instead."""
        return self.frequency is None or self.documents or self._is_sparse or (self.shared > 0.1 and not self.repeats)

    def gaps(self, *, lines: bool) -> Gaps:
        """A table that writes its zeros down does not mean zero by a missing row. Nor does a meter."""
        if lines or self._is_sparse:
            return "unknown" if self.frequency and self.zeros >= 0.05 else "zero"
        omits_zeros = not self.zeros and not self.is_quoted and self.density < (1 if self.whole else 0.9)
        return "zero" if omits_zeros and self.step >= timedelta(days=1) else "unknown"


def is_table_of_days(rows: pl.DataFrame, spacing: Spacing) -> bool:
    """Whether sparse rows are a day's sales each. An item that sells on every open day would have some day twice."""
    if spacing.frequency != "day" or spacing.documents or spacing.shared:
        return False
    time = pl.col("time")
    open_days = (time.max() - time.min()).dt.total_days() * time.dt.weekday().n_unique() / 7
    days = rows.group_by(STREAM).agg(
        is_full=(pl.len() >= _FEWEST_DAYS) & (pl.len() >= 0.9 * open_days), is_once=time.n_unique() == pl.len()
    )
    return days["is_full"].any() and days["is_once"].all()


def _of_days(days: pl.Series) -> str:
    months = (days.dt.year().cast(pl.Int64) * 12 + days.dt.month()).unique().sort()
    day, left = days.dt.day(), (days.dt.month_end() - days).dt.total_days()
    one_each = len(months) == len(days)
    # The first or last working day of a month is up to three days from its edge.
    is_monthly = (one_each and (day.n_unique() == 1 or (day <= 4).all() or (left <= 3).all())) or (
        len(months) > 2 and ((day == 1) | (left == 0)).all()
    )
    if len(days) == 1:
        return "month" if day[0] == 1 or left[0] == 0 else "day"
    if is_monthly and not (len(days) > _FEWEST_STEPS and days.dt.weekday().n_unique() == 1):
        step = gcd(*months.diff().drop_nulls())
        return "year" if step % 12 == 0 else "quarter" if step % 3 == 0 else "month"
    return "week" if days.dt.weekday().n_unique() == 1 else "day"


def _of_steps(steps: pl.Series) -> tuple[str | None, timedelta]:
    """The frequency of a log whose stamps may be a little early or late."""
    step = timedelta(microseconds=steps.quantile(0.5, "lower") or 0)
    if not step or ((steps / (step // TICK) - 1).abs() <= 0.1).sum() < 0.6 * len(steps) or step > timedelta(hours=25):
        return None, step
    minutes = next(minutes for minutes in _MINUTES if timedelta(minutes=minutes) >= 0.94 * step)
    names = {1440: "day", 60: "hour"}
    return names.get(minutes) or (f"{minutes}min" if minutes % 60 else f"{minutes // 60}h"), step


def _sample(rows: pl.DataFrame) -> pl.DataFrame:
    if rows.height <= _SAMPLE_ROWS:
        return rows
    keys = rows["series"].unique().cast(pl.String).sort()
    return rows.filter(pl.col("series").is_in(keys.gather_every(rows.height // _SAMPLE_ROWS).implode()))


def spacing_of(rows: pl.DataFrame, timezone: str, unused: Sequence[str] = (), own: Calendar | None = None) -> Spacing:
    """The spacing of ROWS that all have a time. `unused` are the names of their table's other columns.

    Dates that all start or all end the periods of the product's `own` calendar of weeks are on that grid.
    """
    time, value = pl.col("time"), pl.col("value")
    days, distinct_times = Calendar("day", timezone), rows.select(time.unique(maintain_order=True))
    walls = distinct_times.select(days.local(time)).to_series()
    sample = _sample(rows)
    stamps = sample.select(*STREAM, "time").unique()
    frequency: str | None
    midnights = distinct_times.select((days.start(days.index(time)) == time).all()).item()
    if midnights or walls.dt.time().n_unique() == 1:
        frequency = _of_days(walls.dt.date().unique())
        step = Calendar(frequency).length
    else:
        steps = stamps.sort("time").select(time.diff().over(STREAM).dt.total_microseconds()).to_series()
        frequency, step = _of_steps(steps.drop_nulls())
    grid = Calendar(frequency or "day", timezone)
    if frequency == "week" and own and own.weeks and lie_on(walls.dt.date().unique().to_list(), own):
        grid, frequency, step = own, own.frequency, own.length
    index = grid.index(time)
    spans = (
        stamps.with_columns(index=index)
        .group_by(STREAM)
        .agg(present=pl.col("index").n_unique(), span=pl.col("index").max() - pl.col("index").min() + 1)
    )
    density = float(spans["present"].sum()) / float(spans["span"].sum())
    strides = distinct_times.select(index.unique().sort().diff().drop_nulls()).to_series()
    weekdays = walls.dt.weekday().n_unique()
    key = ("file", "saved_at", *STREAM, "time", "known_at")
    distinct = sample.height if stamps.height == sample.height else sample.n_unique(key)
    only_copies = distinct == sample.height or sample.n_unique([*key, "value"]) == distinct
    return Spacing(
        frequency,
        step,
        midnights,
        density=density,
        shared=1 - distinct / sample.height,
        repeats=only_copies and sample["value"].n_unique() > 3,
        zeros=rows.select((value == 0).mean()).item() or 0.0,
        stride=gcd(*strides.unique())
        if frequency and step >= timedelta(days=1) and len(strides) >= _FEWEST_STEPS
        else 1,
        weekdays=frequency == "day" and weekdays < 7 and density >= 0.9 * weekdays / 7,
        documents=names_documents(unused),
        whole=rows.select((value == value.round()).all()).item(),
    )
