from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.core.config import parse_config
from forecast_assets.core.tables import TRUTH
from forecast_assets.intake import simulated
from forecast_assets.intake.periods.semantics import truth_periods

WEATHER = simulated.simulate_weather()


def errors():
    truth = WEATHER.observations.select(valid_time="time", truth="value")
    return WEATHER.forecasts.join(truth, on="valid_time").with_columns(error=pl.col("value") - pl.col("truth"))


def test_the_seed_decides_the_weather():
    assert_frame_equal(simulated.simulate_weather().forecasts, WEATHER.forecasts)
    assert not simulated.simulate_weather(1).observations.equals(WEATHER.observations)


def test_providers_have_their_stated_biases():
    found = dict(errors().group_by("source").agg(pl.col("error").mean()).rows())
    for name, (constant, _) in simulated.PROVIDER_BIASES.items():
        assert found[name] == pytest.approx(constant, abs=0.15)


def test_the_better_challenger_is_better_until_it_breaks():
    broken = pl.col("issue_time").dt.date() >= simulated.BREAKS_ON
    rows = errors().group_by("source", broken).agg(pl.col("error").abs().mean()).rows()
    mae = {(source, after): value for source, after, value in rows}
    assert mae[simulated.BETTER_CHALLENGER, False] < 0.75 * mae[simulated.EQUAL_CHALLENGER, False]
    assert mae[simulated.BETTER_CHALLENGER, True] > 3 * mae[simulated.EQUAL_CHALLENGER, True]


@pytest.mark.parametrize("name", simulated.WEATHER_PRODUCTS)
def test_each_product_is_labelled_and_flags_exactly_the_planted_faults(name):
    config = parse_config({"name": name, **simulated.WEATHER_PRODUCTS[name]}, name)
    flags = truth_periods(TRUTH.conform(WEATHER.observations), config).flags
    stuck = flags.filter(rule="flatline")["time"]
    assert config.simulated
    assert flags.filter(rule="spike")["time"].to_list() == [simulated.SPIKE_AT]
    assert (stuck.min(), stuck.max() - stuck.min()) == (
        simulated.STUCK_FROM,
        simulated.STUCK_FOR - timedelta(minutes=5),
    )
