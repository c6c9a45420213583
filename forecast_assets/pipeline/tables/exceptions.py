"""The series that a planner should look at, the largest first. Every series without a forecast is among them."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.tables import KEY, Table
from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import blocks, last_columns, row_mean, zero_filled
from forecast_assets.panel.truth import Truth

EXCEPTIONS = Table(
    "exceptions",
    "The demand series that need a look, by falling volume.",
    {
        **KEY,
        "exception": (pl.String, "no_forecast, dead, stock_out, one_off, launch or far_from_recent."),
        "time": (INSTANT, "The start of the period in which it began."),
        "volume": (pl.Float64, "The series' sales in the year up to its last sale."),
        "detail": (pl.String, "What was seen, and what follows for the forecast."),
    },
)
_FAR = 2.0  # times
_FAR_IN_ERRORS = 3.0
_NOISE_YEARS = 3
_RECENT = 6  # periods at the least


def exceptions(truth: Truth, cutoff: datetime, shapes: pl.DataFrame, forecasts: pl.DataFrame) -> pl.DataFrame:
    """Of one variable, from its decided shapes and its current forecasts."""
    if (span := truth.span(cutoff)) is None:
        return EXCEPTIONS.empty()
    calendar, horizon = truth.calendar, truth.config.horizon
    year, values = round(timedelta(days=364.9) / calendar.length), truth.grid(cutoff, *span)
    week = 7 * calendar.periods_a_day or 1
    series = pl.concat(_summary(values[rows], year, week, horizon) for rows in blocks(*values.shape))
    series = series.with_columns(
        (calendar.start(pl.col(name) + span[0]).alias(name) for name in ("first_known", "last_known", "last_sale")),
        series=truth.series,
        is_late=pl.col("first_known") >= calendar.long_silence,
    ).filter(pl.col("series").is_in(truth.known_series(cutoff).implode()))
    ahead = forecasts.group_by("series").agg(pl.mean("forecast"))
    series = series.join(ahead, on="series", how="left").fill_nan(None)
    now, a_year_ago = calendar.start_at(span[1]), calendar.start_at(span[1] - year)
    found = pl.concat(
        EXCEPTIONS.conform(part) for part in _found(truth, series, shapes.join(series, on="series"), now, a_year_ago)
    )
    is_out = (pl.col("shape") == "stock_out") & (pl.col("last") >= calendar.start_at(span[1] - max(horizon, _RECENT)))
    explained = pl.concat([found["series"], shapes.filter(is_out | (pl.col("shape") == "out_of_season"))["series"]])
    far = _far(series.filter(~pl.col("series").is_in(explained.implode())))
    return EXCEPTIONS.concat([found, far]).with_columns(variable=pl.lit(truth.variable))


def _summary(values: Array, year: int, week: int, horizon: int) -> pl.DataFrame:
    """`recent` is the mean of the latest periods that fall on the horizon's weekdays and hours."""
    present, sold, columns = ~np.isnan(values), np.abs(values) > 0, np.arange(values.shape[1])
    last_known, last_sale = (columns[-1] - each[:, ::-1].argmax(axis=1) for each in (present, sold))
    weeks = -(-max(horizon, _RECENT) // week)
    like = (np.arange(min(horizon, week)) + week * np.arange(weeks)[:, None]).ravel()
    window = last_columns(values, year)
    first_known, latest = present.argmax(axis=1), slice(-week * weeks, None)
    has_begun = (columns[latest] >= first_known[:, None]) & present.any(axis=1, keepdims=True)
    begun = last_columns(np.where(has_begun, zero_filled(values[:, latest]), np.nan), week * weeks)
    recent = (last_columns(values, weeks) if week == 1 else begun)[:, like]  # a closed hour or day can be absent
    changes = np.diff(last_columns(values, min(_NOISE_YEARS * year, len(columns))), axis=1)
    one_unit = ((np.rint(changes) == changes) | np.isnan(changes)).all(axis=1) / len(like)
    return pl.DataFrame(
        {
            "first_known": np.where(present.any(axis=1), first_known, np.nan),
            "last_known": np.where(present.any(axis=1), last_known, np.nan),
            "last_sale": np.where(sold.any(axis=1), last_sale, np.nan),
            "volume": values.sum(axis=1, where=present & (columns > last_sale[:, None] - year)),
            "recent": row_mean(recent),
            "a_year_ago": row_mean(window[:, :horizon]),
            "error": np.maximum(np.sqrt(row_mean(changes**2 / 2) / len(like)), one_unit),  # of the recent mean
        },
        nan_to_null=True,
    )


def _number(name: str) -> pl.Expr:
    value = pl.col(name)
    return (
        pl.when(value.abs() < 10)
        .then(value.round_sig_figs(2))
        .otherwise(value.round())
        .cast(str)
        .str.strip_suffix(".0")
    )


def _found(
    truth: Truth, series: pl.DataFrame, shapes: pl.DataFrame, now: datetime, a_year_ago: datetime
) -> Iterator[pl.DataFrame]:
    def when(name: str) -> pl.Expr:
        return truth.calendar.local(pl.col(name)).dt.to_string("%F %R" if truth.calendar.minutes else "%F")

    def listed(rows: pl.DataFrame, exception: str, time: str, detail: pl.Expr) -> pl.DataFrame:
        return rows.with_columns(exception=pl.lit(exception), time=time, detail=detail)

    def either(condition: pl.Expr, then: pl.Expr | str, otherwise: pl.Expr | str) -> pl.Expr:
        this, that = (pl.lit(each) if isinstance(each, str) else each for each in (then, otherwise))
        return pl.when(condition).then(this).otherwise(that)

    latest = truth.calendar.start_at(truth.calendar.index_at(now) - 1)
    stopped = pl.format("Its data stops after {}, so it counts as ended.", when("last_known"))
    why = either(pl.col("last_known") < latest, stopped, "No method could forecast it.")
    why = either(pl.col("last_known").is_null(), "It has no value yet.", why)
    yield listed(series.filter(pl.col("forecast").is_null()), "no_forecast", "last_known", why)

    series, shapes = series.drop_nulls("forecast"), shapes.drop_nulls("forecast")
    since = either(
        pl.col("recorded") > 0,
        pl.format("Only {} sold from {} on, which is too little", _number("recorded"), when("first")),
        pl.format("No sale since {}, which is too long", when("last_sale")),
    )
    silent = pl.format("{} to be chance. The forecast is 0.", since)
    stated = pl.format("The config ends it: the forecast is 0 from {}.", when("first"))
    dead = shapes.filter(shape="dead")
    yield listed(dead, "dead", "first", either(pl.col("stated"), stated, silent))
    unsold = series.filter(pl.col("last_sale").is_null()).join(dead, on="series", how="anti")
    yield listed(unsold, "launch", "first_known", pl.lit("It has not sold yet."))

    ordered = pl.format(
        "The {} of {} looks like a one-off {}, and counts as {}.",
        _number("recorded"),
        when("first"),
        either(pl.col("recorded") < 0, pl.lit("return"), pl.lit("order")),
        _number("counted"),
    )
    is_recent = pl.col("first") >= now - 2 * (now - a_year_ago)
    yield listed(shapes.filter(is_recent, shape="one_off"), "one_off", "first", ordered)

    is_news = pl.col("last") >= pl.when("stated").then(latest).otherwise(a_year_ago)  # people know what they stated
    out = shapes.filter(is_news, shape="stock_out").join(dead, on="series", how="anti")
    lasted = either(
        pl.col("periods") > 1,
        pl.format("from {} to {}", when("first"), when("last")),
        pl.format("for {}", when("first")),
    )
    follows = either(
        (pl.col("last") > pl.col("last_sale")) | (pl.col("last") >= latest),
        "The forecast is lowered in case it has ended; `ignore` under `overrides` restores it.",
        "Those zeros are not learnt from.",
    )
    out = out.sort("first").unique("series", keep="last")
    sold = either(pl.col("recorded") > 0, pl.format("Only {} sold", _number("recorded")), "No sale")
    guessed = pl.format("{} {}, which is unlike it. {}", sold, lasted, follows)
    known = pl.format("It is marked as out of stock {}. The forecast is of its demand once it is back.", lasted)
    yield listed(out, "stock_out", "first", either(pl.col("stated"), known, guessed))

    calendar = truth.calendar
    unlaunched = shapes.filter(shape="not_launched").select("series", launch=calendar.end(pl.col("last")))
    young = series.drop_nulls("last_sale").join(unlaunched, on="series", how="left").join(dead, on="series", how="anti")
    young = young.with_columns(launch=pl.coalesce("launch", pl.when("is_late").then("first_known")))
    launched = pl.format("On sale since {}, so its forecast rests on a short history.", when("launch"))
    yield listed(young.filter(pl.col("launch") > a_year_ago), "launch", "launch", launched)


def _far(series: pl.DataFrame) -> pl.DataFrame:
    """Forecasts that are far from recent sales, and also from those of a year before."""
    forecast = pl.col("forecast")

    def is_far(sales: pl.Expr) -> pl.Expr:
        low, high = pl.min_horizontal(forecast.abs(), sales.abs()), pl.max_horizontal(forecast.abs(), sales.abs())
        return (high > _FAR * low) & (high - low > _FAR_IN_ERRORS * pl.col("error"))

    then = pl.col("a_year_ago")
    rows = series.filter(is_far(pl.col("recent")), then.is_null() | is_far(then))
    words = "The forecast is {} a period, against {} of late."
    return rows.with_columns(
        exception=pl.lit("far_from_recent"), detail=pl.format(words, _number("forecast"), _number("recent"))
    )
