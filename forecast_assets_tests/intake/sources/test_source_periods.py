from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.core.config import parse_config
from forecast_assets.core.tables import SOURCES
from forecast_assets.intake.sources.periods import source_flags, source_periods

START = datetime(2024, 1, 1, tzinfo=UTC)
SECOND, HOUR, DAY = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)
HIGH = {"high": {"from": "x", "semantics": "max"}}
WET = {"wet": {"from": "x", "semantics": "event", "threshold": 1}}


def product(frequency, variables, **settings):
    files = {"observations": {"path": "o.csv"}, "forecasts": {"path": "f.csv"}}
    return parse_config({"name": "p", "frequency": frequency, "variables": variables} | files | settings, "test")


def issue(values, issued=START, first=START + DAY, step=HOUR, **columns):
    shared = {"source": "s", "series": "a", "variable": "x", "issue_time": issued} | columns
    return SOURCES.of(shared | {"valid_time": first + i * step, "value": value} for i, value in enumerate(values))


def rivals(values, **columns):
    return pl.concat(issue([value], source=f"s{i}", **columns) for i, value in enumerate(values))


def test_a_value_outside_the_bounds_is_nulled_unless_quality_control_is_off():
    rows, variables = issue([1, -1]), {"x": {"bounds": [0, None]}}
    assert source_periods(rows, product("hour", variables))["value"].to_list() == [1, None]
    assert source_flags(rows, product("hour", variables)).select("value", "rule").rows() == [(-1, "bounds")]
    assert source_periods(rows, product("hour", variables, quality_control=False))["value"].to_list() == [1, -1]


@pytest.mark.parametrize(
    ("values", "nulled"),
    [([10, 11, 12, 40], [40]), ([10, 11, 40], []), ([10, 10, 10, 14], []), ([0, 10, 20, 45], [])],
    ids=["far", "three sources", "within the floor", "within five MADs"],
)
def test_an_outlier_is_beyond_both_five_mads_and_the_floor_among_four_sources(values, nulled):
    assert source_flags(rivals(values), product("hour", {"x": {"outlier": 5}}))["value"].to_list() == nulled


@pytest.mark.parametrize(("hours", "nulled"), [(1, 1), (-1, 0)])
def test_an_outlier_is_judged_only_against_forecasts_issued_by_then(hours, nulled):
    rows = pl.concat([rivals([10, 11, 12]), issue([40], START + hours * HOUR)])
    assert source_periods(rows, product("hour", {"x": {"outlier": 5}}))["value"].null_count() == nulled


def test_a_daily_high_comes_from_each_hours_latest_forecast_at_the_end_of_each_day():
    valid = START + 2 * DAY
    rows = pl.concat(
        [issue(range(24), START, valid), issue([50], START + DAY, valid), issue([30], START + DAY + HOUR, valid)]
    )
    assert source_periods(rows, product("day", HIGH)).select("issue_time", "valid_time", "value").rows() == [
        (START + DAY - SECOND, valid, 23),
        (valid - SECOND, valid, 30),
    ]


@pytest.mark.parametrize(("count", "step", "days"), [(20, HOUR, 1), (19, HOUR, 0), (4, 6 * HOUR, 1), (25, HOUR, 1)])
def test_a_day_needs_enough_of_its_hours(count, step, days):
    assert source_periods(issue([1] * count, step=step), product("day", HIGH)).height == days


def test_a_sources_day_has_its_real_length():
    rows = issue([1] * 71, first=datetime(2024, 3, 29, 23, tzinfo=UTC))
    config = product("day", {"x": {"semantics": "sum"}}, timezone="Europe/Paris")
    assert source_periods(rows, config).sort("valid_time")["value"].to_list() == [24, 23, 24]


def test_an_amount_becomes_a_yes_or_no_and_a_probability_stays():
    rows = pl.concat([issue([1, 1.5], step=DAY), issue([0.3], source="odds", variable="wet")])
    periods = source_periods(rows, product("day", WET)).sort("source", "valid_time")
    assert periods.select("variable", "value", "amount").rows() == [("wet", 0.3, None), ("wet", 0, 1), ("wet", 1, 1.5)]


def test_a_source_with_both_keeps_its_probability_and_its_amount():
    rows = pl.concat([issue([4]), issue([0.7], variable="wet")])
    assert source_periods(rows, product("day", WET)).select("value", "amount").rows() == [(0.7, 4)]


def test_a_nowcast_leaves_hourly_sources_at_their_stamps():
    rows = issue([1, 2, 3])
    assert_frame_equal(source_periods(rows, product("5min", ["x"], kind="nowcast")).drop("amount"), rows)


def test_an_hourly_instant_is_the_finer_sources_value_on_the_hour():
    assert source_periods(issue(range(8), step=HOUR / 4), product("hour", ["x"]))["value"].to_list() == [0, 4]


def test_no_sources_give_an_empty_table():
    assert source_periods(SOURCES.empty(), product("day", WET)).is_empty()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("frequency", "semantics"), [("hour", "inst"), ("3h", "sum"), ("day", "max"), ("day", "event")]
)
def test_no_row_depends_on_a_later_issue(frequency, semantics, seed):
    rng = np.random.default_rng(seed)
    rows = pl.concat(
        issue(rng.standard_t(1.5, 60), START + hour * HOUR, START + (hour + 1) * HOUR, source=source)
        for source in "abcde"
        for hour in rng.choice(120, 8, replace=False).tolist()
    ).sample(fraction=0.9, seed=seed)
    variable = {"from": "x", "semantics": semantics, "bounds": [-20, 20], "outlier": 2}
    config = product(frequency, {"y": variable}, timezone="America/New_York")
    whole = source_periods(rows, config)
    assert set(source_flags(rows, config)["rule"]) == {"bounds", "outlier"}
    for cut in whole["issue_time"].sample(2, seed=seed):
        by_then = pl.col("issue_time") <= cut
        poisoned = rows.with_columns(value=pl.when(by_then).then("value").otherwise(pl.col("value") + 9))
        for changed in (rows.filter(by_then), poisoned):
            again = source_periods(changed, config).filter(by_then)
            assert_frame_equal(whole.filter(by_then), again, check_row_order=False, check_exact=True)
