"""The models of mean demand, on seeded simulations of each shape and of its opposite."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from forecast_assets.methods.demand.catalog import MODELS
from forecast_assets.methods.learners.boosted import Boosted
from forecast_assets.methods.learners.trees import Trees
from forecast_assets.methods.pooled import decomposition, loops
from forecast_assets.methods.pooled.learner import GlobalLearner
from forecast_assets.methods.pooled.smoothing import GlobalSmoothing
from forecast_assets_tests.demand_backtests import history_of

SMOOTHING, LEARNER = GlobalSmoothing(), GlobalLearner(rows=16_000, trees=40, networks=1)
BOTH = pytest.mark.parametrize("model", [SMOOTHING, LEARNER], ids=["smoothing", "learner"])
DAILY, WEEKLY = {"seasons": (7, 364), "frequency": "day"}, {"seasons": (52,), "frequency": "week"}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def alone(rows, horizon=6, **calendar):
    return np.vstack([SMOOTHING.forecast(history_of(row, **calendar), horizon).point for row in rows])


def test_a_filter_gives_the_conditional_mean_and_the_likelihood_of_its_gaussian_process(random):
    values, weights = random.normal(5, 1, (1, 40)), random.uniform(0.3, 1, (1, 40)) * (np.arange(40) % 7 != 3)
    drift, kept, shock = 0.1, 0.7, 0.5
    settings = np.array([[drift], [0], [kept], [shock], [shock / (1 - kept**2)], [0]])
    level, swing, evidence = loops.filtered(values, weights, settings, np.array([-1]))
    times = np.flatnonzero(weights[0])
    signal = drift * np.minimum.outer(times, times) + shock / (1 - kept**2) * kept ** np.abs(times[:, None] - times)
    covariance, seen = signal + np.diag(1 / weights[0, times]), values[0, times]
    assert level + swing == pytest.approx((signal[-1] + 1e7) @ np.linalg.solve(covariance + 1e7, seen), abs=1e-4)
    changes = np.diff(np.eye(len(times)), axis=0)
    inner, steps = changes @ covariance @ changes.T, changes @ seen
    exact = np.linalg.slogdet(inner)[1] + len(steps) * np.log(steps @ np.linalg.solve(inner, steps))
    assert evidence == pytest.approx(-(exact + np.log(weights[0, times[1:]]).sum()) / 2)


@pytest.mark.parametrize("is_rate", [False, True])
def test_trees_learn_an_interaction_and_a_missing_value_as_well_as_scikit_learns(random, is_rate):
    features = random.normal(size=(20_000, 4)).astype(np.float32)
    features[::5, 2] = np.nan
    mean = np.exp(0.5 * np.tanh(features[:, 0]) * np.sign(features[:, 1]) + 0.4 * np.isnan(features[:, 2]))
    exposure = random.uniform(0.2, 1.8, len(mean)) if is_rate else np.ones(len(mean))
    target = random.poisson(mean * exposure) / exposure
    ours = Trees.fitted(features, target, 100, exposure if is_rate else None).predict(features)
    theirs = HistGradientBoostingRegressor(loss="poisson" if is_rate else "squared_error", max_iter=40, random_state=0)
    theirs = theirs.fit(features, target, exposure).predict(features)
    assert np.abs(ours - mean).mean() < 1.2 * np.abs(theirs - mean).mean() < 0.4 * np.abs(mean - mean.mean()).mean()
    assert np.average(ours, weights=exposure) == pytest.approx(np.average(target, weights=exposure), rel=0.01)


def test_running_medians_are_numpys(random):
    values = random.normal(size=(50, 5))
    np.testing.assert_array_equal(loops.running_medians(values, np.ones((50, 5)))[:, 0], np.median(values, axis=1))


@pytest.mark.parametrize("name", ["smoothing", "learner", "global", "Structural"])
@pytest.mark.parametrize(("draw", "mean"), [(("poisson", 2), 2), (("lognormal", 3, 0.8), np.exp(3.32))])
def test_small_and_skewed_demand_is_forecast_at_its_mean(random, name, draw, mean):
    values = getattr(random, draw[0])(*draw[1:], size=(100, 48))
    sizes = {"rows": 30_000, "trees": 10, "networks": 1} if name == "global" else {}
    model = {"smoothing": SMOOTHING, "learner": LEARNER}.get(name) or MODELS[name].factory(mean=True, **sizes)
    assert np.nanmean(model.forecast(history_of(values), 6).point) == pytest.approx(mean, rel=0.05)


@BOTH
def test_sparse_items_borrow_the_weekday_of_the_panel(random, model):
    week = np.array([0.5, 0.5, 0.6, 0.8, 1.1, 2.5, 1])
    point = model.forecast(history_of(random.poisson(0.15 * np.tile(week, 16), (150, 112)), **DAILY), 7).point
    np.testing.assert_allclose(point.mean(axis=0) / point.mean(), week, rtol=0.2)
    assert (point.argmax(axis=1) == 5).mean() > 0.95


@BOTH
def test_sparse_and_young_items_borrow_the_year_of_the_panel(random, model):
    year = 1 + 2.0 * np.isin(np.arange(33 + 3) % 12, [10, 11])
    values = random.poisson(0.5 * year[:33], (200, 33)) * 1.0
    values[0] = [np.nan] * 28 + [40] * 5
    point = model.forecast(history_of(values), 3).point
    np.testing.assert_allclose(point[1:].mean(axis=0), 0.5 * year[33:], rtol=0.15)
    np.testing.assert_allclose(point[0], 40 * year[33:], rtol=0.3)


def test_a_series_keeps_its_own_pattern_and_noise_gets_none(random):
    week = np.tile([3, 1, 1, 1, 1, 0.2, np.nan], 20)
    values = np.vstack([100 * week, 100 * np.roll(week, 2) ** 0, *[100 * np.roll(week, 3)] * 6])
    point = SMOOTHING.forecast(history_of(values * random.normal(1, 0.1, values.shape), **DAILY), 6).point
    np.testing.assert_allclose(point[:2], values[:2, :6], rtol=0.1)
    assert np.abs(alone(random.normal(100, 10, (30, 120)), 13, **WEEKLY) - 100).mean() < 2


@pytest.mark.parametrize("periods", [8, 13, 18, 23])
@pytest.mark.parametrize("slope", [20, -15])
def test_a_short_steady_trend_goes_on_damped_from_where_it_is(random, periods, slope):
    line = 500 + slope * np.arange(periods)
    gained = (alone(line + random.normal(0, 5, (10, periods))).mean(axis=0) - line[-1]) / slope
    assert 0.5 < gained[0] < 1.2 and 2.5 < gained[-1] < 5.5


@pytest.mark.parametrize("calendar", [{}, WEEKLY, DAILY])
@pytest.mark.parametrize("size", [0.5, 2])
def test_a_lasting_step_is_followed_and_a_spike_is_not(random, calendar, size):
    values = random.normal(100, 6, (2, 10, 110))
    values[0, :, -4:] *= size
    values[1, :, -1] *= 3
    np.testing.assert_allclose(alone(values[0], **calendar).mean(axis=1), 100 * size, rtol=0.12)
    np.testing.assert_allclose(alone(values[1], **calendar).mean(axis=1), 100, rtol=0.1)


@pytest.mark.parametrize("model", [LEARNER, Boosted(12_000, 20, 1)], ids=["learner", "global"])
def test_a_learner_that_has_seen_only_noise_does_not_take_a_step_for_it(random, model):
    values = random.poisson(100, (60, 40)) * 1.0
    values[:2, -4:] *= [[2], [0.4]]
    point = model.forecast(history_of(values), 3).point.mean(axis=1)
    np.testing.assert_allclose(point[2:], 100, rtol=0.12)
    np.testing.assert_allclose(point[:2], [200, 40] if model is LEARNER else np.nan, rtol=0.2)


def test_shops_that_open_on_an_odd_sunday_do_not_hide_the_panels_year(random):
    day = np.arange(2 * 364)
    weeks = random.choice([0.8, 1.2], 52)
    mean = np.tile(np.repeat(weeks, 7), (30, 2))
    values = np.where(day % 7 == 6, np.nan, mean * random.normal(1, 0.1, mean.shape))
    values[random.integers(30, size=104), day[6::7]] = random.lognormal(0, 1.5, 104)
    year = decomposition.decomposed(history_of(values, **DAILY), 70)[0].year.mean(axis=0)
    np.testing.assert_allclose(year[-70::7], weeks[:10] / weeks.mean(), atol=0.08)


def dated(values, start, days, horizon, **calendar):
    times = np.datetime64(start) + days * np.arange(values.shape[1] + horizon)
    return history_of(values, times=times.astype("M8[us]"), **calendar)


@pytest.mark.parametrize(("every", "first_day", "series"), [(2, 0, 20), (2, 3, 1), (4, 5, 20)])
def test_a_leaflet_that_comes_every_few_weeks_is_foreseen(random, every, first_day, series):
    week, day = np.divmod(np.arange(268) - first_day, 7)
    mean = 100 * (1 + (week % every == 0) * np.array([0.8, 0.6, 0.4, 0.2, 0, 0, 0])[day])
    point = SMOOTHING.forecast(history_of(mean[:254] * random.normal(1, 0.05, (series, 254)), **DAILY), 14).point
    np.testing.assert_allclose(point.mean(axis=0), mean[254:], rtol=0.1)


def test_a_leaflet_that_skips_the_same_weeks_each_year_skips_them_again(random):
    in_year = np.cumsum(~np.isin(np.arange(52), [8, 21, 34, 47])) % 2
    week, day = np.divmod(np.arange(7 * 129), 7)
    mean = 100 * (1 + in_year[week % 52] * np.array([0.8, 0.6, 0.4, 0.2, 0, 0, 0])[day])
    point = SMOOTHING.forecast(history_of(mean[:-42] * random.normal(1, 0.05, (20, 861)), **DAILY), 42).point
    np.testing.assert_allclose(point.mean(axis=0), mean[-42:], rtol=0.2)


@pytest.mark.parametrize("model", [SMOOTHING, GlobalLearner()], ids=["smoothing", "learner"])
@pytest.mark.parametrize("change", [-0.25, 0, 0.25])
def test_slow_items_follow_the_drift_that_they_share(random, model, change):
    mean = 0.4 * np.exp(change * np.arange(-48, 6) / 12)
    point = model.forecast(history_of(random.poisson(mean[:48], (1500, 48)) * 1.0), 6).point
    assert point.mean() == pytest.approx(mean[48:].mean(), rel=0.1)


def test_the_learner_forecasts_the_mean_of_lumpy_demand(random):
    values = np.round(100 * random.exponential(size=(1000, 36)) * (random.random((1000, 36)) < 0.2))
    assert GlobalLearner().forecast(history_of(values), 6).point.mean() == pytest.approx(20, rel=0.07)


def test_weeks_with_no_rhythm_are_forecast_alike(random):
    values = np.repeat(random.normal(100, 10, (20, 30)), 7, axis=1) * random.normal(1, 0.05, (20, 210))
    weeks = alone(values, 56, **DAILY).reshape(20, 8, 7).mean(axis=2)
    assert np.abs(np.diff(weeks[:, 3:])).max() < 1.5


def test_an_easter_peak_moves_with_easter(random):
    mondays = np.datetime64("2022-01-03") + 7 * np.arange(130)
    mean = np.where(np.isin(mondays, np.array(["2022-04-11", "2023-04-03", "2024-03-25"], "M8[D]")), 300, 100)
    values = mean[:110] * random.normal(1, 0.05, (6, 110))
    point = SMOOTHING.forecast(dated(values, "2022-01-03", 7, 20, **WEEKLY), 20).point
    np.testing.assert_allclose(point.mean(axis=0), mean[110:], rtol=0.2)


def test_similar_series_lend_their_season(random):
    mean = 100 * np.tile(np.repeat(random.lognormal(0, 0.4, (8, 52)), 10, axis=0), 2)
    values = (mean * random.normal(1, 0.15, mean.shape))[:, :84]
    point = SMOOTHING.forecast(history_of(values, **WEEKLY), 20).point
    assert np.abs(point / mean[:, 84:] - 1).mean() < 0.7 * np.abs(values[:, 32:52] / mean[:, 84:] - 1).mean()


@BOTH
@pytest.mark.parametrize("periods", [13, 15])
def test_noise_is_no_season_just_after_the_first_year(random, model, periods):
    point = model.forecast(history_of(random.poisson(random.gamma(1.5, 3, (800, periods)))), 6).point
    assert point.mean() == pytest.approx(4.5, rel=0.07)
    assert point.std(axis=1).mean() < 0.4


@pytest.mark.parametrize("periods", [13, 14, 16])
@pytest.mark.parametrize("slope", [0.08, -0.03])
def test_a_trend_that_the_panel_shares_is_no_season_just_after_the_first_year(random, periods, slope):
    line = random.uniform(1000, 4000, (30, 1)) * (1 + slope * np.arange(periods))
    point = SMOOTHING.forecast(history_of(random.poisson(line)), 6).point
    gained = (point.sum(axis=0) - line[:, -1].sum()) / (slope * line[:, 0].sum())
    assert 2 < gained[-1] < 6


def test_a_steep_decline_tails_off_and_does_not_reach_zero(random):
    point = alone(random.poisson(10_000 * 0.85 ** np.arange(18), (10, 18)), 8, **WEEKLY)
    assert (np.diff(point) < 0).all() and point.min() > 0


def test_bulk_orders_that_recur_are_demand(random):
    values = random.normal(100, 10, (20, 100)) + 900 * (random.random((20, 100)) < 0.1)
    assert alone(values, **WEEKLY).mean() == pytest.approx(values.mean(), rel=0.08)


@pytest.mark.parametrize("values", [[900, 100], [900, 95, 105], [1200, 500, 100, 104, 97], [700, *[100] * 9]])
def test_a_launch_order_fades(values):
    np.testing.assert_allclose(alone([values]), 100, rtol=0.1)


@BOTH
def test_a_first_period_is_read_as_the_other_launches_went_on(random, model):
    age = np.arange(40) - np.append(random.integers(1, 30, 79), 39)[:, None]
    values = np.where(age < 0, np.nan, np.where(age == 0, 400, 100) * random.normal(1, 0.05, age.shape))
    np.testing.assert_allclose(model.forecast(history_of(values), 4).point[-1], 100, rtol=0.2)


def test_a_series_below_zero_is_forecast_there(random):
    wave = -5 + 10 * np.sin(np.arange(60) * np.pi / 6)
    np.testing.assert_allclose(alone([wave[:48] + random.normal(0, 0.3, 48)], 12)[0], wave[48:], atol=1.2)


@BOTH
def test_a_panel_larger_than_the_sample_is_forecast_in_blocks_as_well(random, model, monkeypatch):
    monkeypatch.setattr(decomposition, "_SAMPLE_CELLS", 4000)
    monkeypatch.setattr(decomposition, "_BLOCK_CELLS", 3000)
    mean = np.geomspace(50, 5000, 130)[:, None] * np.tile([1, 1, 1, 1, 2, 3, 1], 11)
    point = model.forecast(history_of(random.poisson(mean[:, :70]), **DAILY), 7).point
    np.testing.assert_allclose(point, mean[:, 70:], rtol=0.15)


def test_weeks_that_alternate_go_on_alternating(random):
    mean = 100 + 20.0 * np.tile(np.repeat([1, -1], 7), 15)
    point = SMOOTHING.forecast(history_of(random.normal(mean[:-14], 5, (5, 196)), **DAILY), 14).point
    np.testing.assert_allclose(point.reshape(5, 2, 7).mean(axis=2), [[120, 80]] * 5, rtol=0.09)
