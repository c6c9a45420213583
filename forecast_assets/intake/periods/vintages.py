"""Turning values that arrive and change over time into periods that do the same.

A period gets a row whenever one of its members becomes known or changes, made only from the members known by then.
Truth and sources share this, so neither can look ahead while it is aggregated.
"""

from collections.abc import Callable, Sequence

import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.config.variables import COVERAGE, Variable

# Spacing of at least this share of a period is one value per period: months and days differ in length.
OWN_RESOLUTION = 0.8


def per_distinct(column: pl.Series, function: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """Apply an expression once per distinct value. Calendar arithmetic is slow, and stamps repeat."""
    old, new = column.unique(maintain_order=True).to_frame("old").with_columns(new=function(pl.col("old")))
    if column.is_empty():
        return new
    if new.dtype == old.dtype and new.equals(old):
        return column.alias("new")
    return column.replace_strict(old, new, return_dtype=new.dtype).alias("new")


def continues(*keys: str) -> pl.Expr:
    """In a sorted frame, whether a row has the same keys as the one before it."""
    return pl.all_horizontal(pl.col(key).eq_missing(pl.col(key).shift()) for key in keys) & (pl.row_index() > 0)


def following(column: str, *keys: str) -> pl.Expr:
    """In a sorted frame, the next row's value if it has the same keys."""
    return pl.when(continues(*keys)).then(column).shift(-1)


def last_of(frame: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """In a sorted frame, the last row of each key."""
    return frame.filter(~continues(*keys).shift(-1, fill_value=False))


def as_known(members: pl.DataFrame, period: Sequence[str]) -> pl.DataFrame:
    """Each period's members, as they stood at each `known_at` at which any of them changed.

    A member is named by its `stamp`. Of two rows with one `known_at`, the later in the frame stands.
    """
    member = [*period, "stamp"]
    spans = (
        last_of(members.sort(*member, "known_at", maintain_order=True), *member, "known_at")
        .with_columns(until=following("known_at", *member), group=(~continues(*period)).cum_sum())
        .rename({"known_at": "since"})
    )
    looks = spans.select("group", known_at="since").unique()
    is_current = (pl.col("since") <= pl.col("known_at")) & (pl.col("known_at") < pl.col("until")).fill_null(True)
    joined = spans.lazy().join(looks.lazy(), on="group", maintain_order="left").filter(is_current)
    return joined.drop("since", "until", "group").collect()


def combine(values: pl.Expr, variable: Variable) -> pl.Expr:
    """One value from a list of them. A list is added up in its own order, so the result is the same bit for bit."""
    return pl.when(values.list.len() > 0).then(getattr(values.list, variable.aggregate)())


def covers(count: pl.Expr, step: pl.Expr, start: pl.Expr, calendar: Calendar, variable: Variable) -> pl.Expr:
    """Whether so many values, `step` microseconds apart, cover enough of the period at its real length."""
    length = (calendar.end(start) - start).dt.total_microseconds()
    needed = pl.lit(COVERAGE if variable.coverage is None else variable.coverage)
    if variable.coverage is None and variable.aggregate == "sum":
        needed = 1 - 0.5 * step / length  # all of them, though stamps may be a little early or late
    return (step >= OWN_RESOLUTION * length) | (count * step / length >= needed)


def happened(amount: pl.Expr, variable: Variable) -> pl.Expr:
    """1 above the threshold, else 0. Rounding keeps 0.1 + 0.2 from counting as above 0.3."""
    return (amount.round(9) > variable.threshold).cast(pl.Float64)
