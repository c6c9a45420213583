from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from scipy.stats import norm

from forecast_assets.backtest.designs.cases import nowcast_cases, source_cases, source_forecasts
from forecast_assets.backtest.records import Fold
from forecast_assets.core.config import parse_config
from forecast_assets.core.errors import ConfigError
from forecast_assets.core.tables import SOURCES, TRUTH

START = datetime(2025, 3, 1, tzinfo=UTC)
EVER = (datetime(1800, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC))


def at(hours):
    return START + timedelta(hours=float(hours))


def config(**settings):
    usual = {"name": "test", "frequency": "hour", "observations": {"path": "o"}, "forecasts": {"path": "f"}}
    return parse_config(usual | settings, "test")


def nowcast(**settings):
    return config(kind="nowcast", frequency="5min", **settings)


def forecast(source, issue, valid, value, level=None, series="a"):
    times = {"issue_time": at(issue), "valid_time": at(valid)}
    return {"source": source, "series": series, "variable": "t", **times, "quantile_level": level, "value": value}


def observation(time, value, known, series="a"):
    return {"series": series, "variable": "t", "time": at(time), "value": value, "known_at": at(known)}


def build(product, forecasts, observations=(), span=EVER):
    return (nowcast_cases if product.kind == "nowcast" else source_cases)(
        product, "t", SOURCES.of(forecasts), TRUTH.of(observations), *span
    )


def ragged(seed):
    """Three sources with gaps, one starting late, and truth that arrives late, is revised and is retracted."""
    random = np.random.default_rng(seed)
    forecasts = [
        forecast(source, issue, issue + lead, random.normal(), series=series)
        for source, first in (("x", 0), ("y", 0), ("z", 24))
        for series in "ab"
        for issue in range(first, 40)
        if random.random() < 0.25
        for lead in range(8)
        if random.random() < 0.8
    ]
    observations = [
        observation(time, None if random.random() < 0.35 else random.normal(), time + delay, series)
        for series in "ab"
        for time in np.arange(0, 40, 0.5)
        for delay in random.choice([0, 0.25, 0.5, 1, 3, 9], size=2, replace=False)
    ]
    return forecasts, observations


@pytest.mark.parametrize("seed", range(3))
def test_cases_equal_a_slow_search_of_the_rows(seed):
    forecasts, observations = ragged(seed)
    cases = build(config(forecasts={"path": "f", "staleness": "4h"}), forecasts, observations).cases

    keys = {(row["issue_time"], row["series"], row["valid_time"]) for row in forecasts}
    assert cases.frame.select("issue_time", "series", "valid_time").rows() == sorted(keys)
    for position, case in enumerate(cases.frame.iter_rows(named=True)):
        issue, series = case["issue_time"], case["series"]
        known = [row for row in observations if row["series"] == series and row["known_at"] <= issue]
        standing = {row["time"]: row["value"] for row in sorted(known, key=lambda row: row["known_at"])}
        latest = max(((time, value) for time, value in standing.items() if value is not None), default=(None, None))
        assert (case["latest_time"], case["latest_value"]) == latest
        for source in "xyz":
            own = [row for row in forecasts if (row["source"], row["series"]) == (source, series)]
            ages = [(issue - row["issue_time"], row) for row in own if row["issue_time"] <= issue]
            fresh = [
                r["value"] for age, r in ages if r["valid_time"] == case["valid_time"] and age < timedelta(hours=4)
            ]
            then = [row["value"] for _, row in ages if row["valid_time"] == latest[0]]
            assert_array_equal(cases.sources[source][position], [np.nan, *fresh][-1])
            assert_array_equal(cases.source_latest[source][position], [np.nan, *then][-1])


def assert_same(part, whole):
    assert len(part.cases) > 0
    assert_frame_equal(part.cases.frame, whole.cases.frame, check_exact=True)
    for group in ("sources", "source_latest"):
        for name, values in getattr(whole.cases, group).items():
            assert_array_equal(getattr(part.cases, group).get(name, np.nan), values)


@pytest.mark.parametrize("product", [config(), nowcast()], ids=["sources", "nowcast"])
def test_a_case_depends_neither_on_the_span_nor_on_anything_later(product):
    forecasts, observations = ragged(7)
    whole = build(product, forecasts, observations)
    issue = whole.cases.frame["issue_time"]
    window = ((issue > at(9)) & (issue <= at(20))).to_numpy()
    assert_same(build(product, forecasts, observations, (at(9), at(20))), whole.rows(window))

    def poisoned(rows, column):
        return [row | {"value": 1e6} if row[column] > at(20) else row for row in rows]

    rebuilt = build(product, poisoned(forecasts, "issue_time"), poisoned(observations, "known_at"))
    assert_same(rebuilt.rows(slice(0, (issue <= at(20)).sum())), whole.rows((issue <= at(20)).to_numpy()))
    assert np.nanmax(rebuilt.cases.sources["x"]) == 1e6


def test_an_hourly_forecast_goes_stale_at_twelve_hours():
    rows = [forecast("slow", 0, 20, 1.0), forecast("fast", 11, 20, 2.0), forecast("fast", 12, 20, 3.0)]
    assert_array_equal(build(config(), rows).forecasts["slow"].point, [1, 1, np.nan])


def test_last_weeks_issue_does_not_stand_in_across_a_clock_change():
    zone = ZoneInfo("America/New_York")
    first, second, valid = ((datetime(2025, 3, day, tzinfo=zone) - START) / timedelta(hours=1) for day in (5, 12, 17))
    rows = [forecast("skips", first, valid, 1.0), forecast("steady", second, valid, 2.0)]
    issued = build(config(frequency="week", timezone="America/New_York"), rows)
    assert_array_equal(issued.forecasts["skips"].point, [1, np.nan])


def test_a_named_table_has_its_own_staleness():
    tables = [{"path": "f", "name": "slow", "staleness": "2d"}, {"path": "g"}]
    rows = [forecast("slow", 0, 40, 1.0), forecast("other", 0, 40, 5.0), forecast("third", 30, 40, 2.0)]
    issued = build(config(forecasts=tables), rows)
    assert_array_equal(issued.forecasts["slow"].point, [1, 1])
    assert_array_equal(issued.forecasts["other"].point, [5, np.nan])


def test_forecasts_of_past_periods_are_no_cases():
    frame = build(config(), [forecast("x", 5, valid, 1.0) for valid in (4, 5, 6)]).cases.frame
    assert frame.select("lead", "lead_bucket").rows() == [(0, "0-1h"), (1, "1-3h")]


@pytest.mark.parametrize(
    ("tables", "feeding"),
    [
        ({"path": "f", "compete_only": "y"}, {"x"}),
        ({"path": "f", "compete_only": True}, set()),
        ([{"path": "f"}, {"path": "g", "name": "y", "compete_only": True}], {"x"}),
    ],
)
def test_a_source_that_only_competes_feeds_no_combiner(tables, feeding):
    issued = build(config(forecasts=tables), [forecast("x", 0, 1, 1.0), forecast("y", 0, 1, 2.0)])
    assert set(issued.forecasts) == {"x", "y"}
    assert set(issued.cases.sources) == feeding


def test_compete_only_on_one_of_several_unnamed_tables_asks_for_names():
    product = config(forecasts=[{"path": "f"}, {"path": "g", "compete_only": True}])
    with pytest.raises(ConfigError, match="List its sources"):
        build(product, [forecast("x", 0, 1, 1.0)])


def test_quantiles_move_to_the_grid_exactly_for_a_gaussian():
    product = config()
    given = {1: (0.2, 0.8), 2: (0.025, 0.1, 0.5, 0.975)}
    rows = [forecast("x", 0, valid, norm.ppf(p, 10, 2), p) for valid, levels in given.items() for p in levels]
    issued = build(product, [*rows, forecast("x", 0, 3, 7.0), forecast("x", 0, 4, 8.0, 0.5)]).forecasts["x"]
    assert_allclose(issued.point, [10, 10, 7, 8])
    assert_allclose(issued.quantiles[:2], np.tile(norm.ppf(product.quantiles, 10, 2), (2, 1)))
    assert np.isnan(issued.quantiles[2:]).all()


def test_amounts_come_with_an_events_zero_or_one():
    rows = SOURCES.of([forecast("x", 0, 1, 1.0), forecast("y", 0, 1, 0.3)]).with_columns(amount=pl.Series([2.5, None]))
    cases = source_cases(config(), "t", rows, TRUTH.empty(), *EVER).cases
    assert {name: list(values) for name, values in cases.source_amounts.items()} == {"x": [2.5]}


def test_a_nowcast_is_issued_on_its_grid_while_the_last_observation_is_recent():
    issued = build(nowcast(forecasts=None, horizon=3), [], [observation(1 / 6, 4.0, 1 / 6), observation(5, 6.0, 5)])
    expected = [(at(hour), lead) for hour in (0.5, 1, 5, 5.5, 6) for lead in (1, 2, 3)]
    assert issued.cases.frame.select("issue_time", "lead").rows() == expected


def test_a_nowcast_interpolates_only_between_forecasts_already_issued():
    rows = [forecast("x", -1, 0, 0.0), forecast("x", -1, 2, 24.0), forecast("x", 0.25, 1, 100.0)]
    cases = build(nowcast(), rows, [observation(0, 1.0, 0)], (at(-1), at(0.5))).cases
    assert_allclose(cases.sources["x"][:12], np.arange(1, 13))
    assert_allclose(cases.sources["x"][[12, 17, 23]], [100 * 7 / 12, 100, 62])
    assert_array_equal(cases.source_latest["x"], 0)


def test_a_nowcast_does_not_reach_past_a_sources_last_forecast_or_into_another_series():
    rows = [forecast("x", -1, 0, 1.0), forecast("x", -1, 1, 9.0, series="b")]
    cases = build(nowcast(), rows, [observation(0, 1.0, 0, series) for series in "ab"], (at(-1), at(0))).cases
    assert_array_equal(cases.sources["x"], [np.nan] * 23 + [9])


@pytest.mark.parametrize("product", [config(), nowcast()], ids=["sources", "nowcast"])
def test_no_input_gives_no_cases(product):
    issued = build(product, [])
    assert (len(issued.cases), issued.forecasts) == (0, {})


def test_a_plan_counts_if_it_was_made_recently_and_by_the_origin():
    day = 24
    plans = [(-70 * day, 0, 1.0), (-20 * day, 31 * day, 2.0), (-3 * day, 31 * day, 3.0), (1, 31 * day, 4.0)]
    cases = pl.DataFrame({"series": ["a", "a", "b"], "issue_time": START, "valid_time": [at(0), *[at(31 * day)] * 2]})
    rows = SOURCES.of(forecast("planner", *plan) for plan in plans)
    found = source_forecasts(config(frequency="month", kind="demand"), rows, cases, Fold(START, START))
    assert_array_equal(found["planner"].point, [np.nan, 3, np.nan])
