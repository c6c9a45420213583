"""A data frame as a file's table. What pandas keeps outside the columns, in an index or a frequency, is not lost."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, timezone
from typing import Any

import polars as pl

from forecast_assets.core.calendar import WEEKDAYS
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.objects import column_of
from forecast_assets.intake.formats.raw import listed
from forecast_assets.intake.layouts.contents import holds_dates
from forecast_assets.intake.spelling.dates import grain_of

NAME = "the frame"


@dataclass(frozen=True)
class GivenFrame:
    table: pl.DataFrame
    week_start: str | None = None  # if pandas knows the weeks


def read_frame(frame: Any) -> GivenFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return GivenFrame(frame.lazy().collect())
    if type(frame).__module__.startswith("pandas") and hasattr(frame, "reset_index"):
        return _from_pandas(frame.to_frame(frame.name or "value") if frame.ndim == 1 else frame)
    raise InputError(f"Expected a Polars or pandas frame, or a path, and got {type(frame).__name__}.")


def _from_pandas(frame: Any) -> GivenFrame:
    import pandas as pd

    names = [str(name.start_time if isinstance(name, pd.Period) else name) for name in frame.columns]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{NAME}: more than one column is named {listed(twice)}. Rename or remove one of them.")
    cells = [column for _, column in frame.items()]
    columns = {name: _column(column) for name, column in zip(names, cells, strict=True)}
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    index: dict[str, pl.Series] = {}
    for level in levels:
        labels = _column(level.to_series())
        name = _unnamed(labels, columns) if level.name is None else str(level.name)
        if name is None or (name in columns and labels.equals(columns[name])):
            continue
        while name in columns or name in index:
            name += " (index)"
        index[name] = labels
    starts = map(_week_start, (*levels, frame.columns, *(column.dtype for column in cells)))
    return GivenFrame(pl.DataFrame(index | columns), next(filter(None, starts), None))


def _column(cells: Any) -> pl.Series:
    import pandas as pd

    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time
    if cells.dtype == object:
        return column_of("", cells.where(cells.notna(), None).tolist())
    if isinstance(cells.dtype, pd.DatetimeTZDtype) and isinstance(cells.dtype.tz, timezone) and cells.dtype.tz != UTC:
        return pl.Series(cells.astype("string"))  # a bare offset, which is no zone
    return pl.Series(cells)


def _unnamed(labels: pl.Series, columns: dict[str, pl.Series]) -> str | None:
    """A name for an index that has none. None if it only numbers the rows."""
    if not labels.dtype.is_integer():
        return "date" if holds_dates(labels.alias("")) else "label"
    if all(grain_of(name) for name in columns):
        return "label"
    has_time = any(holds_dates(column.alias(name)) for name, column in columns.items())
    return "year" if not has_time and labels.is_between(1700, 2200).all() else None


def _week_start(times: Any) -> str | None:
    """pandas names a week by its last day. Stamps on Mondays are the exception: they are nearly always first days."""
    import pandas as pd

    step = getattr(times, "freq", None)
    if not isinstance(step, pd.offsets.Week) or step.weekday is None:
        return None
    return None if step.weekday == 0 and isinstance(times, pd.DatetimeIndex) else WEEKDAYS[(step.weekday + 1) % 7]
