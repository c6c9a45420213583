"""One-off orders in items with a strong season, and one-season items that grow or fall."""

import numpy as np
import pytest

from forecast_assets.panel.shape.orders import one_offs
from forecast_assets.panel.shape.states import PeriodState
from forecast_assets_tests.panel.shapes import MANY, alone, shape_of

YEARS = {"quarter": 4, "month": 12, "week": 52}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def noisy(random, mean, count=MANY):
    return random.poisson(mean * random.gamma(100, 0.01, (count, len(mean)))).astype(float)


def wave(periods, year, peak, swing=0.5):
    return 600 * (1 + swing * np.cos(2 * np.pi * (np.arange(periods) - peak) / year))


@pytest.mark.parametrize(("frequency", "years"), [("quarter", 2), ("quarter", 4), ("month", 2), ("week", 3)])
@pytest.mark.parametrize("years_ago", [0, 1])
@pytest.mark.parametrize("after_peak", [0, 0.25, 0.5])
@pytest.mark.parametrize("swing", [0.5, 0.8])
def test_a_bulk_order_counts_as_the_usual_sale_for_its_time_of_year(
    random, frequency, years, years_ago, after_peak, swing
):
    year = YEARS[frequency]
    at = (years - years_ago) * year - 1
    mean = wave(years * year, year, at - after_peak * year, swing)
    values = noisy(random, mean, 9)
    values[:, at] = np.rint(12 * mean[at])
    shapes = alone(values, frequency, year)
    assert all(np.flatnonzero(shape.states[0] == PeriodState.ONE_OFF).tolist() == [at] for shape in shapes)
    assert np.median([shape.values[0, at] for shape in shapes]) == pytest.approx(mean[at], rel=0.2)


@pytest.mark.parametrize(("frequency", "year"), YEARS.items())
def test_a_bulk_order_is_found_in_a_peak_that_the_panel_shares(random, frequency, year):
    values = noisy(random, wave(3 * year, year, -1, 0.6))
    values[:5, -1] *= 10
    assert np.nonzero(shape_of(values, frequency, year).states == PeriodState.ONE_OFF)[0].tolist() == [0, 1, 2, 3, 4]


def test_a_bulk_order_is_found_where_no_other_year_can_tell(random):
    values = noisy(random, wave(37, 12, 0))
    values[:, 0] *= 10
    assert one_offs(values, 12)[0][:, 0].all()


@pytest.mark.parametrize("year", YEARS.values())
@pytest.mark.parametrize("kind", ["peak", "growing peak", "growing", "step", "short last year"])
def test_a_season_is_no_one_off(random, year, kind):
    periods = np.arange(3 * year)
    is_peak, mean = periods % year == year - 1, wave(3 * year, year, -1)
    means = {
        "peak": mean * (1 + 5 * is_peak),
        "growing peak": mean * (1 + 2 * is_peak * 1.5 ** (periods // year)),
        "growing": mean * 2 ** (periods / year),
        "step": mean * np.where(periods < 1.6 * year, 8, 1),
        "short last year": mean * np.where(periods == 2 * year - 1, 0.2, 1),
    }
    assert one_offs(noisy(random, means[kind]), year)[0].any(axis=1).mean() < 0.02


@pytest.mark.parametrize(
    ("year", "periods", "easters"), [(4, 13, [1, 5, 9, 12]), (12, 27, [3, 15, 26]), (52, 104, [12, 68])]
)
def test_a_moving_easter_is_no_one_off(random, year, periods, easters):
    mean = wave(periods, year, year / 2)
    mean[easters] += 2000
    assert one_offs(noisy(random, mean), year)[0].any(axis=1).mean() < 0.02


def next_year_over_last(random, frequency, levels, into_next=0.0):
    """The last of `levels` is for the year after the whole ones, of which `into_next` has passed."""
    year = YEARS[frequency]
    mean = np.outer(levels, 400 * (np.abs(np.arange(year) / year - 0.5) < 0.22)).ravel()
    periods = (len(levels) - 1) * year + int(into_next * year)
    shape = shape_of(noisy(random, mean[:periods], 20), frequency, year)
    latest = [row[~np.isnan(row)][-year // 3 :].mean() for row in shape.values]
    ahead = len(mean) - periods
    return np.median(latest * shape.factor[:, :ahead].sum(axis=1)) / mean[periods - year : -year].sum(), shape


@pytest.mark.parametrize("frequency", ["month", "week"])
@pytest.mark.parametrize("seasons", [2, 3])
@pytest.mark.parametrize(("rate", "low", "high"), [(0.6, 0.6, 0.95), (1.5, 1.0, 1.5)])
def test_a_season_that_grows_or_falls_goes_on_from_the_latest(random, frequency, seasons, rate, low, high):
    change, shape = next_year_over_last(random, frequency, rate ** np.arange(seasons + 1))
    assert low < change < high
    assert np.nanmean(shape.values) == pytest.approx(400 * rate ** (seasons - 1), rel=0.1)


@pytest.mark.parametrize("frequency", ["month", "week"])
def test_the_rest_of_a_fallen_season_is_as_low_as_its_start(random, frequency):
    assert next_year_over_last(random, frequency, [1, 0.6, 0.36], 0.5)[0] == pytest.approx(0.6, rel=0.1)


@pytest.mark.parametrize("levels", [[1, 1, 1, 1], [1, 0.5, 0.5, 0.5], [1, 1.6, 1, 1]])
def test_seasons_without_a_steady_rate_keep_their_levels(random, levels):
    change, shape = next_year_over_last(random, "week", levels)
    assert change == pytest.approx(1, rel=0.1)
    assert np.nanmean(shape.values) == pytest.approx(400 * np.mean(levels[:-1]), rel=0.05)
