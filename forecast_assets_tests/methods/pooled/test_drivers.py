"""What the models make of covariates, on simulations whose effects are known."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from forecast_assets.methods.adapters import as_method
from forecast_assets.methods.pooled import decomposition
from forecast_assets.methods.pooled.learner import GlobalLearner
from forecast_assets.methods.pooled.regression import Regression
from forecast_assets.methods.pooled.smoothing import GlobalSmoothing
from forecast_assets_tests.demand_backtests import history_of

SMOOTHING, LEARNER = GlobalSmoothing(), GlobalLearner(rows=12_000, trees=10, networks=1)
BOTH = pytest.mark.parametrize("model", [SMOOTHING, LEARNER], ids=["smoothing", "learner"])
WEEKLY, HOURLY = {"seasons": (52,), "frequency": "week"}, {"seasons": (24, 168), "frequency": "hour"}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def promoted(random, series=30, periods=100, horizon=8):
    """A promotion doubles demand, and the price has an elasticity of -2."""
    shape = (series, periods + horizon)
    known = {"promo": 1.0 * (random.random(shape) < 0.2), "price": random.choice([4.0, 5, 5, 5, 6], shape)}
    baseline = random.uniform(50, 500, (series, 1))
    mean = baseline * 2 ** known["promo"] * (known["price"] / 5) ** -2
    values = (mean * random.normal(1, 0.08, shape))[:, :periods]
    return history_of(values, known=known, served=True, **WEEKLY), mean[:, periods:], baseline


def error(point, mean):
    return np.abs(point - mean).sum() / mean.sum()


@pytest.mark.parametrize(("model", "series"), [(SMOOTHING, 1), (SMOOTHING, 30), (LEARNER, 30)])
def test_promotions_and_prices_are_forecast_and_split_from_the_baseline(random, model, series):
    history, mean, baseline = promoted(random, series)
    forecast = model.forecast(history, 8)
    assert error(forecast.point, mean) < 0.04
    assert error(forecast.point - sum(forecast.effects.values()), baseline + 0 * mean) < 0.04
    assert np.abs(forecast.effects["promo"][history.known["promo"][:, -8:] == 0]).sum() < 0.01 * mean.sum()


@BOTH
def test_noise_changes_no_forecast(random, model):
    history, _, _ = promoted(random)
    shared = {f"shared {each}": np.tile(random.normal(size=108), (30, 1)) for each in range(5)}
    own = {f"own {each}": random.normal(size=(30, 108)).cumsum(axis=1) for each in range(5)}
    noisy = replace(history, known=history.known | shared | own, past={"visits": random.normal(size=(30, 100))})
    np.testing.assert_array_equal(model.forecast(noisy, 8).point, model.forecast(history, 8).point)


def test_the_cycles_are_fitted_once_where_no_covariate_counts(random, monkeypatch):
    fits, cycle = [], decomposition.cycle
    monkeypatch.setattr(decomposition, "cycle", lambda *given: fits.append(1) or cycle(*given))
    history = history_of(
        random.poisson(20 + 9 * (np.arange(140) % 7 < 2), (30, 140)), seasons=(7, 364), frequency="day"
    )
    noisy = SMOOTHING.forecast(replace(history, known={"noise": random.normal(size=(30, 147))}), 7).point
    assert len(fits) == 1
    np.testing.assert_array_equal(noisy, SMOOTHING.forecast(history, 7).point)


def test_each_label_has_its_own_effect_and_a_weak_series_takes_the_panels(random):
    labels = np.tile(random.choice(3, 108, p=[0.7, 0.15, 0.15]), (200, 1))
    labels[:, -3:] = [0, 1, 2]
    mean = 0.5 * np.array([1, 3, 0.4])[labels]
    given = {"known": {"event": 1.0 * labels}, "categories": {"event": ("none", "fair", "strike")}}
    point = SMOOTHING.forecast(history_of(random.poisson(mean[:, :100]), **given, **WEEKLY), 8).point
    np.testing.assert_allclose(np.median(point[:, -2:] / point[:, -3:-2], axis=0), [3, 0.4], rtol=0.25)


@BOTH
@pytest.mark.parametrize("seen", [[2, 2, 2, 1.6], [2, 1.8, 1.6]])
def test_a_price_that_the_history_never_had_moves_demand_the_right_way(random, model, seen):
    planned = np.array([1.2, 1.6, 1.8, 2, 2.2, 3])
    price = np.tile(np.append(random.choice(seen, 80), planned), (20, 1))
    history = history_of(random.poisson(400 / price[:, :80] ** 2), known={"price": price}, served=True, **WEEKLY)
    point = model.forecast(history, 6).point.mean(axis=0)
    assert point[1:-1] == pytest.approx(400 / planned[1:-1] ** 2, rel=0.08)
    assert point[0] > 210 and point[-1] < 70


@BOTH
@pytest.mark.parametrize("seen", [[0, 0, 0, 20], [0, 0, 0, 0, 20, 25]])
def test_a_discount_that_the_history_never_had_counts_by_its_size(random, model, seen):
    planned = np.array([0, 5, 10, 20, 40, 190])
    discount = np.tile(np.append(random.choice(seen, 80), planned), (20, 1))
    sales = random.poisson(np.where(discount[:, :80], 200, 100))
    point = model.forecast(history_of(sales, known={"discount": discount}, served=True, **WEEKLY), 6).point.mean(axis=0)
    assert point[:4] == pytest.approx(100 * 2 ** (planned[:4] / 20), rel=0.05)
    assert 180 < point[4] < 400 and point[5] < 900


def test_a_past_covariate_that_leads_is_used_as_far_as_it_reaches(random):
    visits = random.lognormal(5, 0.3, (10, 106))
    values = visits[:, :-3] * random.normal(1, 0.05, (10, 103))
    history = history_of(values[:, :100], past={"visits": visits[:, 3:103]}, **WEEKLY)
    point = SMOOTHING.forecast(history, 5).point
    assert error(point[:, :3], visits[:, 100:103]) < 0.05
    assert error(point[:, 3:], np.full((10, 2), visits.mean())) < 0.12


def test_a_new_item_takes_the_level_of_its_likes_and_the_effect_of_its_plan(random):
    history, mean, baseline = promoted(random)
    kind = np.arange(30) % 3
    size = np.array([10, 100, 1000])[kind, None] / baseline
    values = history.values * size
    values[:3] = np.nan
    history = replace(history, values=values, static={"kind": 1.0 * kind}, categories={"kind": ("a", "b", "c")})
    np.testing.assert_allclose(SMOOTHING.forecast(history, 8).point[:3], (mean * size)[:3], rtol=0.2)


def test_the_regression_learns_each_hours_effect_and_passes_over_noise(random):
    hours = np.arange(24 * 121)
    load, slope = random.normal(size=len(hours)), 1 + 4.0 * (hours % 24 >= 12)
    mean = 40 + 10 * np.sin(hours * np.pi / 12) + slope * load
    history = history_of((mean + random.normal(size=len(hours)))[:-24], known={"load": load[None]}, **HOURLY)
    forecast = Regression().forecast(history, 24)
    assert np.abs(forecast.point - mean[-24:]).mean() < 0.7
    assert np.abs(forecast.effects["load"] - (slope * load)[-24:]).mean() < 0.5
    noise = {str(each): random.normal(size=(1, len(hours))) for each in range(10)}
    noisy = Regression().forecast(replace(history, known=history.known | noise), 24)
    np.testing.assert_array_equal(noisy.point, forecast.point)


def test_the_regression_gives_a_covariate_more_effect_while_the_series_is_unsettled(random):
    hours = np.arange(24 * 215)
    load, slope = random.normal(size=len(hours)), np.where(hours // (24 * 20) % 2, 1.0, 4.0)
    values = 100 + slope * load + random.normal(0, 0.3, len(hours))
    for end, wanted in ((24 * 194, 1), (24 * 214, 4)):
        history = history_of(values[:end], known={"load": load[None, : end + 24]}, **HOURLY)
        effect = Regression().forecast(history, 24).effects["load"][0]
        assert np.polyfit(load[end : end + 24], effect, 1)[0] == pytest.approx(wanted, abs=0.6)


def test_six_weeks_are_enough_for_the_regression_to_see_a_covariate(random):
    load = random.normal(size=24 * 43)
    history = history_of((40 + 2 * load + random.normal(0, 2, len(load)))[:-24], known={"load": load[None]}, **HOURLY)
    assert np.polyfit(load[-24:], Regression().forecast(history, 24).point[0], 1)[0] == pytest.approx(2, abs=0.7)


def test_a_scikit_learn_regressor_gets_the_covariates(random):
    history, mean, _ = promoted(random, 3)
    model = as_method(Ridge, name="ridge").create()
    assert error(model.forecast(history, 8).point, mean) < 0.12
    assert error(model.forecast(replace(history, known={}), 8).point, mean) > 0.2
