"""On seeded simulations of steps and slumps, and of what only looks like them."""

import numpy as np
import pytest

from forecast_assets.methods.demand.profile import profile
from forecast_assets.methods.pooled.factors import shifts
from forecast_assets.methods.pooled.smoothing import GlobalSmoothing
from forecast_assets.policies.blend import BlendPolicy
from forecast_assets_tests.demand_backtests import backtest_of, bands, config_for, history_of

CALENDARS = {
    12: {},
    52: {"seasons": (52,), "frequency": "week"},
    364: {"seasons": (7, 364), "frequency": "day"},
}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def season(times, year):
    return 100 + 40 * np.sin(2 * np.pi * times / year)


def found(values, year):
    return shifts.shifts(values, history_of(values, **CALENDARS[year]))


@pytest.mark.parametrize(("start", "stop", "lag"), [(5, 30, 12), (20, 30, 12), (14, 18, 12), (3, 20, 12), (9, 15, 0)])
def test_a_shifts_size_and_explained_error_are_those_of_least_squares(random, start, stop, lag):
    logs, shape = random.normal(size=30), 1.0 * np.isin(np.arange(30), range(start, stop))
    observed, term = (each[lag:] - each[:-lag] if lag else each for each in (logs, shape))
    sums = np.pad(np.cumsum([np.ones(len(observed)), observed - observed.mean()], axis=1), ((0, 0), (lag + 1, 0)))
    (size, _), (left,), *_ = np.linalg.lstsq(np.column_stack([term, np.ones(len(term))]), observed)
    assert shifts._fitted(sums, start, stop, lag) == pytest.approx((size, observed.var() * len(observed) - left))


@pytest.mark.parametrize("size", [0.4, 3])
@pytest.mark.parametrize(("year", "periods", "start"), [(12, 36, 30), (52, 120, 100), (364, 800, 520)])
def test_a_season_goes_on_at_the_level_after_a_step(random, year, periods, start, size):
    times = np.arange(periods + year // 2)
    mean = season(times, year) * size ** (times >= start)
    values = mean[:periods] * random.normal(1, 0.05, periods)
    point = GlobalSmoothing().forecast(history_of(values, **CALENDARS[year]), year // 2).point[0]
    assert np.abs(point / mean[periods:] - 1).mean() < 0.08


@pytest.mark.parametrize(
    ("year", "periods", "slump"), [(12, 36, (26, 30)), (52, 120, (70, 84)), (364, 800, (450, 506))]
)
def test_last_years_slump_is_not_repeated(random, year, periods, slump):
    values = random.normal(100, 6, periods) * 0.4 ** np.isin(np.arange(periods), range(*slump))
    point = GlobalSmoothing().forecast(history_of(values, **CALENDARS[year]), year // 2).point[0]
    assert point[slump[0] + year - periods : slump[1] + year - periods].mean() == pytest.approx(100, rel=0.06)


@pytest.mark.parametrize("periods", [21, 24, 30, 40])
@pytest.mark.parametrize("size", [0.3, 3])
def test_a_season_that_begins_suddenly_every_year_is_no_shift(random, size, periods):
    months = (np.arange(periods) + np.arange(12)[:, None]) % 12
    values = 100 * size ** (months < 4) * random.normal(1, 0.05, months.shape)
    assert (found(values, 12) == 1).all()


def test_a_season_that_has_been_seen_once_is_no_shift(random):
    young = np.r_[np.full(26, np.nan), [100] * 6, [300] * 4] * random.normal(1, 0.05, 36)
    low_in_summer = np.r_[np.full(20, np.nan), [100] * 5, [30] * 4, [100] * 7] * random.normal(1, 0.05, 36)
    assert (found(np.array([young, low_in_summer]), 12) == 1).all()


@pytest.mark.parametrize("periods", [10, 18, 40])
@pytest.mark.parametrize("kind", ["noise", "counts", "growth", "walk"])
def test_noise_growth_and_a_random_walk_are_seldom_a_shift(random, kind, periods):
    noise = random.normal(0, 0.15, (1000, periods))
    values = {
        "noise": np.exp(2 * noise),
        "counts": 1.0 * random.poisson(4, noise.shape),
        "growth": np.exp(noise + 0.08 * np.arange(periods)),
        "walk": np.exp(noise.cumsum(axis=1)),
    }
    assert (found(values[kind], 12) != 1).any(axis=1).mean() < 0.05


def test_a_step_counts_as_noise_only_in_the_history_as_recorded():
    history = history_of([100, 102, 100, 102, 100, 300, 306, 300, 306, 300])
    assert profile(history)["noise"][0] == pytest.approx(6 * 8 / 9, rel=0.02)
    assert profile(history, as_recorded=True)["noise"][0] == pytest.approx((4 * 2 + 200 + 4 * 6) / 9)


def test_the_blend_keeps_the_season_and_a_narrow_band_after_a_step(random):
    times, policy, config = np.arange(48), BlendPolicy(), config_for(horizon=12, preset="fast")
    mean = season(times, 12) * 3 ** (times >= 29)
    *earlier, last = backtest_of(policy, config, mean[None, :36] * random.normal(1, 0.05, 36)).folds
    assert last.points["blend"] == pytest.approx(mean[36:], rel=0.2)
    quantiles = bands(policy, config, earlier, last, "blend")
    low, high = (quantiles[:, config.quantiles.index(level)] for level in (0.1, 0.9))
    assert 0.1 < np.mean((high - low) / mean[36:]) < 0.35
