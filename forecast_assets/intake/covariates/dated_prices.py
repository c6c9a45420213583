"""A price from one day to another holds on those days. If they are few, the regular price holds around them."""

from datetime import timedelta

import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.intake.covariates.meanings import OFFERS, is_price
from forecast_assets.intake.layouts.names import words_of

_LONGEST_OFFER = timedelta(days=93)
_TIME, _UNTIL, _VALUE, _SERIES = pl.col("time"), pl.col("until"), pl.col("value"), pl.col("series")
_CELL = ["series", "period"]


def are_offers(spans: pl.DataFrame) -> pl.Series:
    """Whether each row's price ends. One with no end does not, nor does a list whose rows adjoin for over a quarter."""
    is_short = ~pl.col("is_endless") & (_UNTIL - _TIME < _LONGEST_OFFER)
    rows, own = spans.with_row_index("place").with_columns(is_short=is_short).sort("time"), ["series", "is_short"]
    rows = rows.with_columns(run=(_UNTIL.cum_max().shift() + TICK < _TIME).fill_null(True).cum_sum().over(own))
    is_offer = pl.col("is_short") & (_UNTIL.max() - _TIME.min() < _LONGEST_OFFER).over(*own, "run")
    return rows.with_columns(is_offer=is_offer).sort("place")["is_offer"]


def _of_each(rows: pl.DataFrame, series: pl.Series) -> pl.DataFrame:
    """A row for all becomes one for each of these that has none of its own in the period."""
    general = rows.filter(_SERIES.is_null()).drop("series").join(series.to_frame("series"), how="cross")
    general = general.join(rows, on=_CELL, how="anti", maintain_order="left")
    return pl.concat([rows.drop_nulls("series"), general.select(rows.columns)])


def _regular(rows: pl.DataFrame, others: pl.DataFrame, promoted: pl.DataFrame) -> pl.DataFrame:
    """Each series' price from each `time` on. What was paid in a period with an offer is not the regular price."""
    paid = others.filter(~pl.col("planned")).join(rows.filter("is_offer"), on=_CELL, how="anti")
    given = [each.join(promoted, on=_CELL, how="anti") for each in (paid, others.filter("planned"))]
    given.append(rows.filter(~pl.col("is_offer")))
    prices = pl.concat(each.sort("known_at").select("series", "time", regular="value") for each in given)
    return prices.drop_nulls("regular").sort("time", maintain_order=True)


def _at(rows: pl.DataFrame, regular: pl.DataFrame) -> pl.DataFrame:
    """With the `regular` price at each row's time."""
    rows, regular = (each.with_columns(key=_SERIES.fill_null("")) for each in (rows.sort("time"), regular))
    return rows.join_asof(regular.drop("series"), on="time", by="key", check_sortedness=False)


def _by_days(rows: pl.DataFrame, regular: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """Each row gets the mean of its period's days that have a price. Of two on one day, the later holds."""
    day, vintage = Calendar("day", calendar.timezone), [*_CELL, "stated_at"]
    days = pl.int_ranges(day.index(calendar.start(pl.col("period"))), day.index(calendar.end(_TIME)))
    days_of = rows.with_columns(day=days).explode("day").with_columns(time=day.start(pl.col("day")), since=_TIME)
    is_covered = day.index(pl.col("since")) <= pl.col("day")
    is_covered &= (_TIME <= _UNTIL) | ~pl.col("is_offer")
    price = _VALUE.filter(is_covered).sort_by(*(pl.col(each).filter(is_covered) for each in ("is_offer", "since")))
    prices = _at(days_of.group_by(*vintage, "time").agg(price.last()), regular)
    means = prices.group_by(vintage).agg(pl.coalesce("value", "regular").sort().mean().round(9))
    return rows.drop("value").join(means, on=vintage, how="left", nulls_equal=True, maintain_order="left")


def with_regular(
    rows: pl.DataFrame, beside: pl.DataFrame, calendar: Calendar, last: int, *, cuts_periods: bool
) -> pl.DataFrame:
    """The rows, and one for the period after each offer or part of a period, up to `last`, unless it has a price.

    `rows` each lie in one period, from `time` to `until` at the most. `beside` are the COVARIATES of other tables.
    """
    flags = [name for name in beside["name"].unique() if words_of(name) & OFFERS and not is_price(name)]
    rows, beside = (each.drop_nulls("value").with_columns(period=calendar.index(_TIME)) for each in (rows, beside))
    others = beside.filter(pl.col("name").is_in(rows["name"].unique().implode()))
    promoted = beside.filter(pl.col("name").is_in(flags), _VALUE > 0)
    if len(series := pl.concat([others["series"], rows["series"]]).drop_nulls().unique().sort()):
        everyone = rows.filter(_SERIES.is_null())  # stays for the series that have no price of their own
        rows, others, promoted = (_of_each(each, series) for each in (rows, others, promoted))
        rows = pl.concat([everyone, rows])
    regular = _regular(rows, others, promoted)
    after = rows.filter(pl.col("is_offer") | cuts_periods, pl.col("period") < last).with_columns(pl.col("period") + 1)
    for priced in (rows, others):
        after = after.join(priced, on=_CELL, how="anti", nulls_equal=True)
    after = _at(after.with_columns(time=calendar.start(pl.col("period"))), regular).drop_nulls("regular")
    after = after.with_columns(value="regular").select(rows.columns)
    return pl.concat([_by_days(rows, regular, calendar).select(rows.columns) if cuts_periods else rows, after])
