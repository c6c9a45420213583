"""On seeded simulations of each shape and of its opposite."""

from dataclasses import replace

import numpy as np
import pytest

from forecast_assets.methods.pooled.factors import standing, trend
from forecast_assets.methods.pooled.pool import Pool
from forecast_assets.methods.pooled.smoothing import GlobalSmoothing
from forecast_assets_tests.demand_backtests import history_of

DAILY, WEEKLY = {"seasons": (7, 364), "frequency": "day"}, {"seasons": (52,), "frequency": "week"}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def forecast(values, horizon, **calendar):
    return GlobalSmoothing().forecast(history_of(values, **calendar), horizon).point


def test_a_shapes_size_and_likelihood_are_those_of_generalised_least_squares(random):
    values, weights = random.normal(0, 0.2, 20).cumsum(), random.uniform(0.3, 1, 20) * (np.arange(20) % 7 != 3)
    shape, times = np.linspace(-1, 0, 20), np.flatnonzero(weights)
    size, evidence = trend._fitted(values[None], weights[None], shape[None], np.array([0.4]))[:, 0, 0]
    changes = np.diff(np.eye(len(times)), axis=0)
    covariance = changes @ (0.4 * np.minimum.outer(times, times) + np.diag(1 / weights[times])) @ changes.T
    both = changes @ np.column_stack([values, shape])[times]
    (squares, score), (_, information) = both.T @ np.linalg.solve(covariance, both)
    left = squares - score**2 / information
    noise, spread = left / len(both), np.linalg.slogdet(covariance)[1] + np.log(weights[times[1:]]).sum()
    assert size == pytest.approx(score / (information + noise))
    assert evidence == pytest.approx(-(spread + len(both) * np.log(left) + np.log1p(information / noise)) / 2)


@pytest.mark.parametrize(
    ("periods", "horizon", "slope", "calendar"),
    [(11, 6, 0.06, {}), (45, 13, 0.02, WEEKLY), (45, 13, -0.01, WEEKLY), (250, 28, 0.005, DAILY)],
)
def test_young_noisy_items_follow_the_trend_that_they_share(random, periods, horizon, slope, calendar):
    mean = 100 * (1 + slope * np.arange(periods + horizon))
    for _ in range(6):
        point = forecast(random.gamma(10, mean[:periods] / 10, (60, periods)), horizon, **calendar)
        assert point.mean() == pytest.approx(mean[periods:].mean(), rel=0.1)


@pytest.mark.parametrize(("periods", "start"), [(18, 0), (36, 24)])
def test_an_item_that_is_phased_out_goes_on_falling_at_its_rate(random, periods, start):
    mean = 5000 * np.exp(-0.15 * np.maximum(np.arange(periods + 6) - start, 0))
    totals = [forecast(mean[:periods] * random.normal(1, 0.07, periods), 6).mean() for _ in range(8)]
    assert np.mean(totals) == pytest.approx(mean[periods:].mean(), rel=0.2)


@pytest.mark.parametrize("level", [0.0, 0.7 * (np.arange(40) >= 25), "walk"], ids=["noise", "step", "walk"])
def test_noise_a_step_and_a_random_walk_are_seldom_a_trend(random, level):
    level = random.normal(0, 0.1, (300, 40)).cumsum(axis=1) if isinstance(level, str) else level
    rows = np.exp(level + random.normal(0, 0.1, (300, 40)))
    found = [trend.trend(row[None], np.ones((1, 40)), np.ones(1, bool), 3, Pool())[0, -1] != 1 for row in rows]
    assert np.mean(found) < 0.15


@pytest.mark.parametrize("beside", [0, 15])
@pytest.mark.parametrize(("every", "calendar"), [(14, DAILY), (42, DAILY), (10, DAILY), (3, WEEKLY), (5, {})])
def test_a_standing_order_comes_when_it_is_due(random, every, calendar, beside):
    periods = 7 * every + 4
    mean = beside + 100 * (np.arange(periods + every) % every == 2)
    point = forecast(random.poisson(mean[:periods]), every, **calendar)[0]
    assert point[mean[periods:].argmax()] == pytest.approx(mean.max(), rel=0.2)
    assert point.sum() == pytest.approx(mean[periods:].sum(), rel=0.15)


def test_an_order_that_comes_a_day_early_or_late_keeps_its_total(random):
    values, due = np.zeros((20, 294)), np.arange(5, 290, 14)
    np.put_along_axis(values, due + random.integers(-1, 2, (20, len(due))), 100, axis=1)
    point = forecast(values, 14, **DAILY)
    assert point.sum(axis=1).mean() == pytest.approx(100, rel=0.1)
    assert point[:, 4:7].sum() > 0.8 * point.sum()


@pytest.mark.parametrize("chance", [0.03, 0.15, 0.5])
def test_sales_at_random_times_are_no_standing_order(random, chance):
    values = random.poisson(20, (3000, 120)) * (random.random((3000, 120)) < chance)
    assert np.mean(standing.intervals_of(1.0 * values) > 1) < 0.01


@pytest.mark.parametrize("beside", [0, 20])
@pytest.mark.parametrize(
    ("size", "place", "new_size"),
    [(100, 0, 100), (100, 2, 300), (100, 2, 30), (0, 2, 100)],
    ids=["moved", "grown", "shrunk", "begun"],
)
def test_a_standing_order_that_has_changed_goes_on_as_it_is_now(random, size, place, new_size, beside):
    times = np.arange(90)
    mean = beside + np.where(times < 60, size * (times % 5 == 2), new_size * (times % 5 == place))
    point = forecast(mean[:85] * random.normal(1, 0.08, 85), 5, **WEEKLY)[0]
    assert point == pytest.approx(mean[85:], rel=0.15, abs=4)


@pytest.mark.parametrize(("missed", "low", "high"), [([-1], 90, 110), ([-2], 90, 110), ([-2, -1], 0, 60)])
def test_one_missed_standing_order_is_passed_over_and_two_in_a_row_are_not(random, missed, low, high):
    values = random.normal(100, 8, 80) * (np.arange(80) % 4 == 2)
    values[np.flatnonzero(values)[missed]] = 0
    assert low <= forecast(values, 4, **WEEKLY)[0, 2] <= high


def test_a_peak_in_december_and_sometimes_january_is_no_order_of_every_eleventh_month(random):
    months = np.arange(121)
    means = 100 + 900 * (months % 12 == 11) + 700 * (months % 12 == 0) * (months % 48 != 12) * (months < 100)
    values = random.poisson(means[:119], (20, 119)) * 1.0
    assert not standing.has_standing_order(history_of(values)).any()
    assert standing.has_standing_order(history_of(100 + 900.0 * (months[None] % 9 == 0))).all()


def test_a_standing_order_comes_on_a_date_that_has_had_none(random):
    mean, days = 100.0 * (np.arange(328) % 14 == 11), np.datetime64("2018-01-01", "us") + np.arange(328).astype("m8[D]")
    history = replace(history_of(mean[:300] * random.normal(1, 0.1, 300), **DAILY), times=days)
    assert GlobalSmoothing().forecast(history, 28).point[0] == pytest.approx(mean[300:], rel=0.15, abs=2)


@pytest.mark.parametrize(("age", "rate"), [(6, 0.88), (20, 1.06)])
def test_a_flat_item_has_no_part_in_the_trend_of_the_others(random, age, rate):
    values = 500 * rate ** np.arange(20) * random.normal(1, 0.1, (30, 20))
    values[0] = np.where(np.arange(20) < 20 - age, np.nan, random.normal(100, 3, 20))
    assert forecast(values, 12)[0] == pytest.approx(100, rel=0.07)


def test_a_ramp_that_has_levelled_off_is_seldom_a_trend(random):
    rows = random.normal(1, 0.1, (50, 40)) / (1 + np.exp((15 - np.arange(40)) / 4))
    found = [trend.trend(row[None], np.ones((1, 40)), np.ones(1, bool), 3, Pool())[0, -1] != 1 for row in rows]
    assert np.mean(found) < 0.2


def test_one_period_without_a_sale_does_not_hide_a_trend(random):
    mean = 100 + 20.0 * np.arange(26)
    values = mean[:20] * random.normal(1, 0.04, 20) * (np.arange(20) != 15)
    assert trend.trend(values[None], np.ones((1, 20)), np.ones(1, bool), 6, Pool())[0, -1] > 1.12


@pytest.mark.parametrize("follows", [False, True])
def test_a_standing_order_follows_the_season_only_if_it_did_before(random, follows):
    times = np.arange(156)
    season = 1 + 4 * (times % 52 >= 44)
    mean = 50 * season + 600 * (times % 6 == 2) * season**follows
    point = forecast(random.poisson(mean[:148]), 8, **WEEKLY)[0]
    assert point[4] == pytest.approx(mean[152], rel=0.3)


def test_a_straight_decline_goes_on_straight_at_first(random):
    line = 500 - 22.0 * np.arange(21)
    point = np.mean([forecast(line[:18] * random.normal(1, 0.03, 18), 6)[0] for _ in range(8)], axis=0)
    assert point[:3] == pytest.approx(line[18:], abs=20)
    assert 0 < point[-1] < 50
