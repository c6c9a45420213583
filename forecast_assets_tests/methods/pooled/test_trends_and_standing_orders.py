"""On seeded simulations of each shape and of its opposite."""

import numpy as np
import pytest

from forecast_assets.methods.pooled import standing, trend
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
    point = forecast(random.gamma(10, mean[:periods] / 10, (60, periods)), horizon, **calendar)
    assert point.mean() == pytest.approx(mean[periods:].mean(), rel=0.07)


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
    assert np.mean(standing._intervals(1.0 * values) > 1) < 0.01
