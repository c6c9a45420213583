from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.core.config import parse_config
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import TRUTH
from forecast_assets.intake.periods.semantics import sample_known_at, truth_periods
from forecast_assets.intake.periods.sensors import propose_variables, variable_notes

START = datetime(2024, 1, 1, tzinfo=UTC)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
CELSIUS = {"bounds": [-40, 55], "spike": 5, "flatline": "180min"}


def product(frequency, variable=None, **settings):
    base = {"name": "p", "frequency": frequency, "observations": {"path": "o.csv"}, "variables": {"x": variable}}
    kind = {"kind": "nowcast"} if frequency.endswith("min") else {"forecasts": {"path": "f.csv"}}
    return parse_config(base | kind | settings, "test")


def feed(values, step, start=START, known_at=None):
    """A sample per value; `...` leaves a gap."""
    return TRUTH.of(
        {"series": "a", "variable": "x", "time": start + i * step, "value": value, "known_at": known_at}
        for i, value in enumerate(values)
        if value is not ...
    )


def latest(periods, as_of=None):
    rows = periods.truth if as_of is None else periods.truth.filter(pl.col("known_at") <= as_of)
    return dict(rows.sort("known_at").select("time", "value").iter_rows())


def flagged(values, step, variable=CELSIUS):
    flags = truth_periods(feed(values, step), product("1min", variable)).flags
    return [((time - START) // step, rule) for time, rule in flags.select("time", "rule").iter_rows()]


def test_a_value_out_of_bounds_is_nulled_and_not_corrected():
    periods = truth_periods(feed([10, 55, 56, -41, 11], HOUR), product("hour", CELSIUS))
    assert list(latest(periods).values()) == [10, 55, None, None, 11]
    assert periods.flags.select("rule", "value").rows() == [("bounds", 56), ("bounds", -41)]


def test_a_spike_jumps_away_from_both_neighbours_faster_than_the_limit():
    assert flagged([10, 16, 10], MINUTE) == [(1, "spike")]
    assert flagged([10, 4, 10], MINUTE) == [(1, "spike")]
    assert flagged([10, 15, 10], MINUTE) == []
    assert flagged([10, 16, 22], MINUTE) == []
    assert flagged([10, 16, 16, 10], MINUTE) == []
    assert flagged([10, 16, ..., 10], MINUTE) == []


def test_a_spike_is_seen_until_the_next_sample_is_known():
    periods = truth_periods(feed([10, 10.1, 30, 10.2], MINUTE), product("1min", CELSIUS))
    assert latest(periods, START + 2 * MINUTE)[START + 2 * MINUTE] == 30
    assert latest(periods, START + 3 * MINUTE)[START + 2 * MINUTE] is None


def test_a_flatline_is_flagged_from_the_moment_that_it_is_long_enough():
    periods = truth_periods(feed([1, 7, 7, 7, 7, 7, 2], HOUR), product("5min", CELSIUS))
    assert list(latest(periods, START + 3 * HOUR).values()) == [1, 7, 7, 7]
    assert list(latest(periods, START + 4 * HOUR).values()) == [1, None, None, None, None]
    assert periods.flags["known_at"].to_list() == [START + 4 * HOUR] * 4 + [START + 5 * HOUR]


@pytest.mark.parametrize("interruption", [None, ...])
def test_a_null_or_a_gap_ends_a_flatline(interruption):
    assert flagged([1, 2, 7, 7, 7, interruption, 7, 7, 7], HOUR) == []


def test_dry_weather_and_equal_daily_highs_are_no_flatline():
    assert flagged([0] * 9, HOUR, {"bounds": [0, None], "flatline": "3h"}) == []
    assert len(flagged([2] * 9, HOUR, {"bounds": [0, None], "flatline": "3h"})) == 9
    assert flagged([20] * 4, DAY) == []


def test_one_key_turns_quality_control_off():
    periods = truth_periods(feed([99] + [7] * 6, HOUR), product("hour", CELSIUS, quality_control=False))
    assert list(latest(periods).values()) == [99] + [7] * 6
    assert periods.flags.is_empty()


def test_a_revision_is_not_nulled_by_a_flag_on_the_value_that_it_replaced():
    rows = pl.concat([feed([7] * 4, HOUR), feed([9], HOUR, known_at=START + HOUR)])
    assert list(latest(truth_periods(rows, product("5min", CELSIUS))).values()) == [9, None, None, None]


def test_an_instant_is_the_mean_within_five_minutes_or_else_ten():
    values = [float(minute) for minute in range(131)]
    values[60] = 71
    values[115:126] = [...] * 11
    values[130] = 140
    truth = latest(truth_periods(feed(values, MINUTE), product("hour")))
    assert truth == {START: 2.5, START + HOUR: 61, START + 2 * HOUR: 121}


def test_an_instant_is_not_known_before_its_window_closes():
    truth = truth_periods(feed(range(21), MINUTE), product("5min")).truth.filter(time=START + 10 * MINUTE)
    assert truth.select("value", "known_at").rows() == [(10, START + 15 * MINUTE)]


def test_an_instant_at_the_feeds_own_resolution_is_the_sample_itself():
    truth = truth_periods(feed([1, 5, ..., 2], 5 * MINUTE), product("5min")).truth
    assert truth["value"].to_list() == [1, 5, 2]
    assert truth["known_at"].equals(truth["time"])


def test_a_reading_just_before_the_hour_stands_for_that_hour():
    truth = latest(truth_periods(feed([1, 2], HOUR, START + 51 * MINUTE), product("hour")))
    assert truth == {START + HOUR: 1, START + 2 * HOUR: 2}


@pytest.mark.parametrize(("semantics", "expected"), [("mean", 12.5), ("sum", 300), ("max", 24), ("min", 1)])
def test_a_day_is_aggregated_and_known_an_hour_after_it_ends(semantics, expected):
    truth = truth_periods(feed(range(1, 25), HOUR), product("day", {"semantics": semantics})).truth
    assert truth.select("time", "value", "known_at").rows() == [(START, expected, START + DAY + HOUR)]


@pytest.mark.parametrize(("hours", "expected"), [(20, 1), (19, None)])
def test_a_period_needs_four_fifths_of_its_samples(hours, expected):
    assert latest(truth_periods(feed([1] * hours, HOUR), product("day"))) == {START: expected}


@pytest.mark.parametrize(("first", "hours"), [(datetime(2024, 3, 29, 23), 23), (datetime(2024, 10, 25, 22), 25)])
def test_a_local_day_has_its_real_length(first, hours):
    rows = feed([1] * (48 + hours), HOUR, first.replace(tzinfo=UTC))
    config = product("day", {"semantics": "sum", "coverage": 1}, timezone="Europe/Paris")
    assert list(latest(truth_periods(rows, config)).values()) == [24, hours, 24]


def test_a_value_for_the_hour_ending_at_midnight_belongs_to_the_day_before():
    rows = feed([0] * 23 + [5] + [0] * 24, HOUR, START + HOUR)
    assert latest(truth_periods(rows, product("day", {"semantics": "sum", "stamp": "end"}))) == {
        START: 5,
        START + DAY: 0,
    }
    assert latest(truth_periods(rows, product("hour", {"stamp": "end"})))[START + 23 * HOUR] == 5


def test_a_week_can_be_stamped_by_its_last_day():
    rows = feed([3, 4], 7 * DAY, datetime(2024, 1, 6, tzinfo=UTC))
    truth = truth_periods(rows, product("week", {"stamp": "end"}, week_start="sunday")).truth
    assert truth.select("time", "value").rows() == [(START - DAY, 3), (START + 6 * DAY, 4)]


def test_an_event_is_strictly_above_its_threshold():
    rows = feed([0.1, 0.2] + [0] * 22 + [0.2, 0.2] + [0] * 22, HOUR)
    wet = {"from": "x", "semantics": "event", "threshold": 0.3}
    truth = truth_periods(rows, product("day", variables={"wet": wet, "heavy": wet | {"event_of": "max"}})).truth
    assert truth.select("variable", "value").rows() == [("wet", 0), ("wet", 1), ("heavy", 0), ("heavy", 0)]


def test_one_row_per_period_passes_through_with_its_gaps():
    rows = feed([0.1, ..., ..., 0.2, 0.3, ..., 0.4], DAY, START + 7 * HOUR)
    assert truth_periods(rows, product("day")).truth["value"].to_list() == [0.1, 0.2, 0.3, 0.4]


def test_a_late_sample_gives_a_further_vintage():
    rows = pl.concat([feed([1] * 5 + [...] + [1] * 42, HOUR), feed([9], HOUR, START + 5 * HOUR, START + 4 * DAY)])
    truth = truth_periods(rows, product("day", {"semantics": "max"})).truth.filter(time=START)
    assert truth.select("value", "known_at").rows() == [(1, START + DAY + HOUR), (9, START + 4 * DAY)]


@pytest.mark.parametrize(("revised", "expected"), [(5, [(1, 1), (2, 5)]), (0.5, [(2, 1)])])
def test_demand_only_gets_its_known_at(revised, expected):
    rows = pl.concat([feed([1], DAY), feed([2], DAY, known_at=START + revised * DAY)])
    truth = truth_periods(rows, product("day", forecasts=None)).truth
    assert truth.select("value", "known_at").rows() == [(value, START + days * DAY) for value, days in expected]


def test_variables_that_are_not_observed_are_named():
    with pytest.raises(InputError, match="asks for y, but the observations have x"):
        truth_periods(feed([1], DAY), product("day", variables=["y"]))


def test_no_truth_gives_empty_tables():
    assert truth_periods(TRUTH.empty(), product("day")).truth.schema == TRUTH.schema


def messy_feed(rng, step, size):
    """Two series with stuck runs, spikes, nulls, gaps, late rows and revisions."""
    parts = []
    for series in "ab":
        values = np.repeat(rng.normal(10, 2, size).round(1), rng.choice([1, 1, 1, 1, 2, 9], size))[:size]
        values += rng.choice([0, 30, 90], size, p=[0.96, 0.02, 0.02])
        values[rng.random(size) < 0.02] = np.nan
        rows = feed(values.tolist(), step, START + int(rng.integers(3)) * MINUTE).with_columns(series=pl.lit(series))
        arrival = (pl.col("time") + pl.Series(rng.integers(1, 60, size)) * step).dt.truncate(10 * step)
        late = rows.with_columns(known_at=arrival + 10 * step)
        fate = rng.random(size)
        parts += [rows.filter(fate < 0.85), late.filter(fate > 0.92)]
        parts.append(late.with_columns(pl.col("value") + 1).filter(fate < 0.05))
    return pl.concat(parts)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("frequency", "minutes", "settings"),
    [
        ("5min", 5, {}),
        ("5min", 1, {}),
        ("hour", 5, {}),
        ("hour", 10, {"semantics": "mean", "stamp": "end"}),
        ("day", 60, {"semantics": "max"}),
        ("day", 60, {"semantics": "event", "threshold": 230}),
    ],
)
def test_no_row_or_flag_depends_on_input_known_after_it(frequency, minutes, settings, seed):
    rng = np.random.default_rng(seed)
    limits = {"bounds": [-40, 55], "spike": 10 / minutes, "flatline": f"{4 * minutes}min"}
    config = product(frequency, limits | settings, timezone="Europe/Paris")
    rows = messy_feed(rng, minutes * MINUTE, 240)
    whole = truth_periods(rows, config)
    assert set(whole.flags["rule"]) == {"bounds", "spike", "flatline"}
    assert not whole.truth.select("series", "time", "known_at").is_duplicated().any()
    for cut in (whole.truth["known_at"].min(), *whole.truth["known_at"].sample(2, seed=seed)):
        known = pl.max_horizontal("known_at", sample_known_at(pl.col("time"), config, "x")) <= cut
        poisoned = rows.with_columns(value=pl.when(known).then("value").otherwise(pl.col("value") + 1e6))
        for changed in (rows.filter(known), poisoned.sample(fraction=1, shuffle=True, seed=seed)):
            again = truth_periods(changed, config)
            for one, other in ((whole.truth, again.truth), (whole.flags, again.flags)):
                by_then = pl.col("known_at") <= cut
                assert_frame_equal(one.filter(by_then), other.filter(by_then), check_exact=True)


def test_a_temperature_gets_limits_only_in_a_unit_that_is_known():
    proposed = propose_variables(["temp_C", "Temperature (°F)", "temperature", "oven_temperature", "attempts"])
    assert [settings.get("bounds") for settings in proposed.values()] == [[-40, 55], [-40, 131], None, None, None]
    assert proposed["oven_temperature"] == {}
    assert [note.split(":")[0] for note in variable_notes(proposed)] == ["temperature"]


@pytest.mark.parametrize(("values", "bounds"), [([5, 20, 33], [-40, 55]), ([40, 68, 90], None)])
def test_celsius_limits_are_proposed_with_a_note_when_the_values_fit(values, bounds):
    proposed = propose_variables(["temperature"], feed(values, HOUR).with_columns(variable=pl.lit("temperature")))
    assert proposed["temperature"].get("bounds") == bounds
    assert ("°C" in variable_notes(proposed)[0]) == (bounds is not None)


@pytest.mark.parametrize("name", ["precipitation", "precip_intensity", "wind_speed"])
def test_proposed_settings_leave_dry_and_calm_days_alone(name):
    settings = propose_variables([name])[name]
    assert flagged([0] * 30 + [-1], HOUR, settings) == [(30, "bounds")]
