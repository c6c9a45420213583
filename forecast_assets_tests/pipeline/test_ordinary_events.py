"""Events that look like faults of an export, and are not held. Each is beside the fault that it looks like."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from forecast_assets_tests.exports import TIME, VALUE, Shop, where

AGE, REGION, ITEM = pl.col("age"), pl.col("region"), pl.col("item")
NEW, NORTH = AGE == 0, REGION == 1
STEPS = {"day": "d", "week": "w", "month": "mo"}
LAST = {"day": date(2023, 11, 24), "week": date(2023, 11, 20), "month": date(2023, 11, 1)}


def panel(frequency, periods, size=100, items=12):
    """Five regions, up to Black Friday. The `value` is the mean, and the newest period has the `age` 0."""
    ages = pl.DataFrame({"age": range(periods)[::-1]})
    rows = ages.with_columns(time=pl.lit(LAST[frequency]).dt.offset_by(pl.format("-{}" + STEPS[frequency], AGE)))
    for name, count in (("region", 5), ("item", items)):
        rows = rows.join(pl.DataFrame({name: range(count)}), how="cross")
    return rows.with_columns(value=size * (1 + ITEM % 12 / 6))


def drawn(rows):
    random = np.random.default_rng(0)
    return rows.with_columns(
        value=1.0 * random.poisson(rows["value"].to_numpy() * random.lognormal(0, 0.15, len(rows)))
    )


def times(rows, which, factor):
    return where(rows, which, value=VALUE * factor)


def held(root, frequency, rows, second=None, settings=(), **observations):
    """The newest period comes in a file of its own, unless another follows all of the rows."""
    shop = Shop(root, settings={"frequency": frequency, **dict(settings)}, id=["region", "item"], **observations)
    first, second = (rows.filter(~NEW), rows.filter(NEW)) if second is None else (rows, second)
    shop.send(first.drop("age")).take_in()
    return shop.send(second.drop("age"), "second.csv").take_in()


@pytest.mark.parametrize(
    ("frequency", "which", "factor"),
    [
        ("day", NEW, 12),
        ("week", NEW, 10),
        ("month", NEW, 6),
        ("week", NEW & NORTH, 60),
        ("week", NEW, 1 / 7),
        ("week", NEW & NORTH, 1 / 12),
    ],
)
def test_a_peak_or_a_lull_is_taken_in_and_other_units_of_that_size_are_not(frequency, which, factor, tmp_path):
    rows = panel(frequency, 11)
    assert held(tmp_path / "peak", frequency, drawn(times(rows, which, factor))) is None
    assert "other units" in held(tmp_path / "units", frequency, times(drawn(rows), which, factor))


@pytest.mark.parametrize("part", [NORTH, ITEM % 5 == 0])
def test_a_range_may_end_unless_it_has_sold_all_year(part, tmp_path):
    rows = drawn(panel("week", 70))
    assert held(tmp_path / "season", "week", rows.filter(~part | AGE.is_between(1, 30))) is None
    assert held(tmp_path / "first year", "week", rows.filter(AGE < 40, ~(part & NEW))) is None
    assert "no sales of" in held(tmp_path / "all year", "week", rows.filter(AGE != 20, ~(part & NEW)))


def test_the_few_slow_sellers_that_never_paused_may_do_so(tmp_path):
    rows = drawn(panel("month", 15, 0.5, 60))
    assert held(tmp_path, "month", where(rows, ITEM < 2, value=(~NEW).cast(float))) is None


def test_a_closing_is_taken_in_the_second_time(tmp_path):
    assert held(tmp_path, "week", times(drawn(panel("week", 70)), AGE.is_in([0, 53]), 0)) is None


def test_a_correction_of_every_value_is_taken_in(tmp_path):
    rows = drawn(panel("month", 15))
    assert held(tmp_path, "month", rows, rows.filter(NEW).with_columns(VALUE * (0.96 + ITEM % 2 * 0.08))) is None


def test_a_growing_shop_may_fill_its_last_month(tmp_path):
    rows = drawn(panel("month", 30).with_columns(VALUE * 1.08 ** (30 - AGE)))
    assert held(tmp_path, "month", times(rows, NEW, 0.5), rows.filter(NEW)) is None


@pytest.mark.parametrize("value", [VALUE + 5 * (AGE < 2), VALUE * TIME.dt.days_in_month()])
def test_standing_orders_may_repeat_a_month(value, tmp_path):
    assert held(tmp_path, "month", panel("month", 5, 60).with_columns(value.round())) is None


def test_more_lines_are_alike_in_a_tills_busy_week(tmp_path):
    days = drawn(times(panel("day", 140, 0.1, 36), AGE < 7, 6)).filter(VALUE > 0)
    lines = days.select(VALUE / VALUE, "region", "item", time=TIME + pl.duration(days=2), age=AGE // 7)
    lines = lines[np.repeat(range(len(days)), days["value"].cast(int))]
    assert held(tmp_path, "week", lines, layout="lines") is None


@pytest.mark.parametrize(("factor", "words"), [(1, None), (0, "any series of '1'"), (12, "other units")])
def test_a_region_is_judged_alike_in_shards(factor, words, tmp_path):
    rows, settings = times(drawn(panel("week", 70, items=60)), NEW & NORTH, factor), {"backtest": {"shard_cells": 6000}}
    reason = held(tmp_path, "week", rows, settings=settings)
    assert reason is None if words is None else words in reason
