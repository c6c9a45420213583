"""Truth at the product's periods, from samples at their own stamps.

Every row depends only on what was known by its `known_at`, so filtering on that column is all that any later step needs
in order not to look ahead. That holds for the feed's spacing too, which is measured on the samples so far. What is
learnt later (a late sample, a revision, a flag) adds a further vintage and leaves the earlier ones as they were.
"""

from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import TRUTH, distinct
from forecast_assets.intake.periods.sensors import FLAGS, flag_samples
from forecast_assets.intake.periods.vintages import (
    OWN_RESOLUTION,
    as_known,
    combine,
    continues,
    covers,
    following,
    happened,
    last_of,
    per_distinct,
)

_NEAR, _FAR = timedelta(minutes=5), timedelta(minutes=10)
_SPACINGS = 15  # the latest spacings whose median is the feed's step
_PERIOD = ("series", "time")
_STAMP, _KNOWN_AT, _VALUE = pl.col("stamp"), pl.col("known_at"), pl.col("value")


@dataclass(frozen=True)
class Periods:
    truth: pl.DataFrame  # TRUTH, with `known_at` filled
    flags: pl.DataFrame  # FLAGS


def truth_periods(truth: pl.DataFrame, config: ProductConfig) -> Periods:
    """The stored truth under the product's variable names, at its periods, after quality control."""
    present = distinct(truth, "variable").sort().to_list()
    feeds = feeds_of(config, present)
    if present and not set(present) & set(feeds.values()):
        raise InputError(
            f"{config.name}: `variables` asks for {', '.join(sorted(set(feeds.values())))}, but the observations have "
            f"{', '.join(present[:10])}. Use those names, or say which one a variable comes `from`."
        )
    parts = [
        _variable_periods(truth if present == [feed] else truth.filter(variable=feed), config, name)
        for name, feed in feeds.items()
        if feed in present
    ]
    return Periods(TRUTH.concat(part.truth for part in parts), FLAGS.concat(part.flags for part in parts))


def feeds_of(config: ProductConfig, present: list[str]) -> dict[str, str]:
    """Each of the product's variables, with its name in the files."""
    return {name: config.variable(name).feed or name for name in config.variables or present}


def ends_at_stamp(config: ProductConfig, variable: str) -> bool:
    return (config.variable(variable).stamp or config.observations.stamp) == "end"


def is_instant(config: ProductConfig, variable: str) -> bool:
    """Whether values are read off at a moment. One that ends at its stamp covers time, and so is averaged."""
    below_a_day = config.calendar.minutes is not None
    return below_a_day and config.semantics(variable) == "inst" and not ends_at_stamp(config, variable)


def instant_of(stamp: pl.Expr, calendar: Calendar) -> pl.Expr:
    """The period that a lone reading stands for: the next if it was taken just before it, such as 09:51 for 10:00."""
    return calendar.start(calendar.index(stamp + min(_FAR, calendar.length / 2 - TICK)))


def sample_known_at(stamp: pl.Expr, config: ProductConfig, variable: str) -> pl.Expr:
    """The earliest time at which a sample counts as known: when its period is due, and never before its stamp."""
    inside = stamp - TICK if ends_at_stamp(config, variable) else stamp
    return pl.max_horizontal(stamp, config.calendar.end(inside) + config.known_after(variable))


def _variable_periods(rows: pl.DataFrame, config: ProductConfig, name: str) -> Periods:
    named = pl.lit(name).alias("variable")
    if config.is_demand(name):
        return Periods(_demand(rows, config, name).with_columns(named), FLAGS.empty())
    samples = _samples(rows, config, name)
    flagged = flag_samples(samples if config.quality_control else samples.clear(), config.variable(name))
    clean = _with_first_step(pl.concat([samples, flagged.drop("rule").with_columns(value=None)]))
    periods = _instants(clean, config, name) if is_instant(config, name) else _aggregates(clean, config, name)
    changed = ~(continues(*_PERIOD) & _VALUE.eq_missing(_VALUE.shift()))
    return Periods(
        periods.sort(*_PERIOD, "known_at").filter(changed).with_columns(named),
        flagged.sort("series", "stamp", "known_at").with_columns(named, time="stamp"),
    )


def _not_before(rows: pl.DataFrame, due: pl.Series) -> pl.DataFrame:
    """Sorted vintages, none known before it is due. Of those that were there by then, the latest stands."""
    rows = rows.with_columns(due=due).sort(*_PERIOD, "known_at", maintain_order=True)
    return last_of(rows.with_columns(known_at=pl.max_horizontal("known_at", "due")).drop("due"), *_PERIOD, "known_at")


def _demand(rows: pl.DataFrame, config: ProductConfig, name: str) -> pl.DataFrame:
    due = per_distinct(rows["time"], lambda time: config.calendar.end(time) + config.known_after(name))
    if not rows.select(_KNOWN_AT.count()).item():
        return rows.with_columns(known_at=due)
    if (rows["known_at"] <= due).any():
        return _not_before(rows, due)
    return rows.with_columns(_KNOWN_AT.fill_null(due))


def _samples(rows: pl.DataFrame, config: ProductConfig, name: str) -> pl.DataFrame:
    """Sample vintages as `flag_samples` wants them.

    Those that arrive in order have a null batch. Revisions and gap fillers are batched by their arrival, so that they
    cannot change what was concluded about their neighbours before they came.
    """
    due = per_distinct(rows["time"], lambda stamp: sample_known_at(stamp, config, name))
    in_order = pl.col("batch").is_null()
    spacing = pl.when(continues("series", "batch")).then(_STAMP.diff().dt.total_microseconds())
    usual = pl.col("step").rolling_quantile(0.5, "lower", window_size=_SPACINGS, min_samples=1).over("series", "batch")
    return (
        _not_before(rows.select(*_PERIOD, _VALUE.fill_nan(None), "known_at"), due)
        .rename({"time": "stamp"})
        .with_columns(until=following("known_at", "series", "stamp"))
        .sort("series", "known_at", "stamp")
        .with_columns(batch=pl.when(_STAMP.cum_max().shift().over("series") >= _STAMP).then("known_at"))
        .with_row_index("arrival")
        .sort("series", "batch", "stamp")
        .with_columns(step=spacing)
        .with_columns(step=pl.when(in_order).then(usual))
        .with_columns(pl.col("step").forward_fill().over("series", order_by="arrival"))
        .drop("arrival")
    )


def _with_first_step(samples: pl.DataFrame) -> pl.DataFrame:
    """A series' first sample has no spacing until the second comes. It is then repeated with that one's."""
    step = pl.col("step")
    second = (
        samples.filter(step.is_not_null())
        .group_by("series")
        .agg(pl.col("step", "known_at").sort_by("known_at", "stamp").first())
    )
    again = (
        samples.filter(step.is_null())
        .drop("step")
        .join(second, on="series", suffix="_second", maintain_order="left")
        .sort("known_at", maintain_order=True)
        .with_columns(known_at=pl.max_horizontal("known_at", "known_at_second"))
        .select(samples.columns)
    )
    return pl.concat([samples, again]).select("series", "stamp", "value", "known_at", "step")


def _aggregates(samples: pl.DataFrame, config: ProductConfig, name: str) -> pl.DataFrame:
    calendar, variable = config.calendar, config.variable(name)
    back = TICK if ends_at_stamp(config, name) else timedelta()
    members = samples.with_columns(
        time=per_distinct(samples["stamp"], lambda stamp: calendar.start(calendar.index(stamp - back)))
    )
    enough = covers(_VALUE.list.len(), pl.col("step"), pl.col("time"), calendar, variable).fill_null(True)
    amount = pl.when(enough).then(combine(_VALUE, variable))
    return (
        as_known(members, _PERIOD)
        .group_by(*_PERIOD, "known_at")
        .agg(_VALUE.drop_nulls(), pl.col("step").median())
        .with_columns(value=happened(amount, variable) if config.semantics(name) == "event" else amount)
    )


def _instants(samples: pl.DataFrame, config: ProductConfig, name: str) -> pl.DataFrame:
    """A feed with one sample per period gives that sample. A finer one gives the mean around the period's start."""
    calendar, time = config.calendar, pl.col("time")
    finer = pl.col("step") < OWN_RESOLUTION * (calendar.length // TICK)
    lone = (
        samples.with_columns(time=instant_of(_STAMP, calendar), near=True)
        .filter((~finer).fill_null(time == _STAMP))
        .with_columns(closes="time")
    )
    near = (_STAMP - time).abs() <= _NEAR
    windows = (
        samples.filter(finer)
        .with_columns(time=pl.int_ranges(calendar.index(_STAMP - _FAR - TICK) + 1, calendar.index(_STAMP + _FAR) + 1))
        .explode("time")
        .drop_nulls("time")
        .with_columns(time=calendar.start(time))
        .with_columns(near=near, closes=time + pl.when(near).then(_NEAR).otherwise(_FAR))
    )
    members = pl.concat([lone, windows]).with_columns(
        known_at=pl.max_horizontal(_KNOWN_AT, sample_known_at(pl.col("closes"), config, name))
    )
    return (
        as_known(members, _PERIOD)
        .with_columns(near=pl.when("near").then(_VALUE))
        .group_by(*_PERIOD, "known_at")
        .agg("near", "value")
        .with_columns(value=pl.coalesce(pl.col("near").list.mean(), _VALUE.list.mean()))
    )
