"""A column of Python objects, as a database driver or pandas gives them. No value is lost or changes its meaning."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import isfinite
from typing import Any

import polars as pl

from forecast_assets.intake.formats.raw import NUMBER_CELL

_PLAIN = {str, bool, bytes, date, datetime, time, timedelta}
_EXACT = 2**53  # a float holds every whole number up to this one


def _is_long(number: Any) -> bool:
    """Whether a whole number, such as a bar code, would lose digits as a float."""
    return not isinstance(number, float) and isfinite(float(number)) and abs(number) > _EXACT and number == int(number)


def _text(value: Any) -> str:
    if isinstance(value, float | Decimal) and isfinite(value):
        return str(int(value)) if value == int(value) else f"{float(value)!r}{NUMBER_CELL}"
    return str(value)


def column_of(name: str, values: Sequence[Any]) -> pl.Series:
    """Mixed or unusual types become text. So do stamps with an offset, which Polars would move to UTC."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds and kinds <= {int, float, Decimal} and not any(map(_is_long, present)):
        numbers = values if kinds == {int} else [None if value is None else float(value) for value in values]
        return pl.Series(name, numbers)
    if len(kinds) <= 1 and kinds <= _PLAIN and not (kinds & {datetime, time} and any(one.tzinfo for one in present)):
        return pl.Series(name, values)
    return pl.Series(name, [None if value is None else _text(value) for value in values], pl.String)


def stacked(parts: Sequence[pl.Series]) -> pl.Series:
    """One column from those of several batches, whose types may differ."""
    kinds = {part.dtype for part in parts if part.count()}
    if len(kinds) > 1 and kinds != {pl.Int64, pl.Float64}:
        return column_of(parts[0].name, [value for part in parts for value in part])
    return pl.concat([part.to_frame() for part in parts], how="vertical_relaxed").to_series()
