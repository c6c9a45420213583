"""The blend's weights and bands, on simulated panels."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize_scalar

from forecast_assets import forecast
from forecast_assets.methods.base import Cases, Method, Training
from forecast_assets.methods.demand.blend import GROUPS, Blend
from forecast_assets.methods.demand.weights import posterior
from forecast_assets.policies.blend import BlendPolicy
from forecast_assets.scoring.demand_scores import accuracy
from forecast_assets_tests.demand_backtests import backtest_of, bands, config_for, served

POLICY, PLANNER = BlendPolicy(), Method("planner", "source")
QUICK = config_for(
    exclude=["AdjustedTheta", "DynamicOptimizedTheta", "AutoCES", "Structural", "global", "GlobalLearner"]
)
BAND = [1, 5]  # the 80% band in the default grid


def noise(rows=20, periods=48):
    return np.random.default_rng(0).normal(100, 10, (rows, periods))


def with_planner(values, make):
    return backtest_of(POLICY, QUICK, values, members=[(PLANNER, make)])


def off_by(size):
    return lambda truth, points, fold: (
        np.nan_to_num(truth, nan=100) + np.random.default_rng(fold).normal(0, size, len(truth))
    )


def weight(fold):
    return fold.weights.get("planner", np.zeros(1))


def band_of(values):
    backtest = backtest_of(POLICY, QUICK, values)
    point, quantiles = served(POLICY, backtest, POLICY.choose(backtest))
    return point, quantiles[..., BAND]


@pytest.mark.parametrize("evidence", [0.5, 3, 20])
def test_the_weights_minimise_their_loss(evidence):
    moments, prior = np.array([[4.0, 1], [1, 2]]), np.array([0.8, 0.2])

    def loss(first):
        weights = np.array([first, 1 - first])
        return evidence / 2 * np.log(weights @ moments @ weights) + weights @ np.log(weights / prior)

    assert posterior(moments, prior, evidence)[0] == pytest.approx(minimize_scalar(loss, bounds=(0, 1)).x, abs=1e-3)


@pytest.mark.parametrize(("error", "low", "high"), [(1, 0.9, 1), (10, 0.1, 0.5), (40, 0, 0.03), (1e6, 0, 1e-9)])
def test_an_added_forecast_earns_weight_by_its_errors_and_only_after_a_fold(error, low, high):
    first, *_, last = with_planner(noise(), off_by(error)).folds
    assert not weight(first).any()
    assert low <= weight(last).mean() <= high
    np.testing.assert_allclose(
        sum(each * last.points[name] for name, each in last.weights.items()), last.points["blend"], rtol=0.01
    )


@pytest.mark.parametrize(("error", "low", "high"), [(1, 0.9, 1), (40, 0, 0.1)])
def test_a_pretrained_model_has_a_head_start_that_its_errors_then_move(error, low, high):
    pretrained = replace(PLANNER, family="pretrained")
    first, *_, last = backtest_of(POLICY, QUICK, noise(), members=[(pretrained, off_by(error))]).folds
    assert weight(first) == pytest.approx(1 / 3)
    assert low <= weight(last).mean() <= high


@pytest.mark.parametrize(("error", "low", "high"), [(12, 0.6, 0.8), (200, 0, 0.1)])
def test_a_few_days_of_hours_take_a_head_start_away_only_from_a_model_that_is_far_worse(error, low, high):
    config, pretrained = (
        config_for(frequency="hour", horizon=24, exclude=QUICK.exclude),
        replace(PLANNER, family="pretrained"),
    )
    *_, last = backtest_of(POLICY, config, noise(1, 24 * 40), members=[(pretrained, off_by(error))]).folds
    assert low <= weight(last).mean() <= high


@pytest.mark.parametrize(("error", "days", "leads"), [(0.5, 4, True), (7, 4, False), (7, 16, True)])
def test_a_few_days_of_hours_give_the_lead_only_to_a_forecast_that_is_far_better(error, days, leads):
    config = config_for(frequency="hour", horizon=24, exclude=QUICK.exclude, backtest={"windows": days})
    *_, last = backtest_of(POLICY, config, noise(1, 24 * 40), members=[(PLANNER, off_by(error))]).folds
    assert (weight(last).mean() > 0.5) == leads


@pytest.mark.parametrize(("repeated", "low", "high"), [(103, 0.2, 0.6), (200, 0, 0.02)])
def test_a_reference_loses_its_weight_where_it_strays_further_than_it_ever_did(repeated, low, high):
    errors = np.random.default_rng(0).normal(0, 5, (2, 40))
    frame = pl.DataFrame({"valid_time": np.arange(40)}).with_columns(
        series=pl.lit("a"), length=60, demand_class=pl.lit("smooth"), squared_scale=25.0, has_standing_order=False
    )
    earlier = Cases(frame, members={"rest": 100 + errors[0], "last year": 100 + errors[1] / 2})
    blend = Blend({group: {"rest": 1.0} for group in GROUPS}, ("last year",))
    blend.fit(Training(None, earlier, np.full(40, 100.0), pl.DataFrame(), QUICK.calendar, (), "squared"))
    now = Cases(frame.head(1), members={"rest": np.array([100.0]), "last year": np.array([1.0 * repeated])})
    assert low <= (blend.predict(now).point[0] - 100) / (repeated - 100) <= high


def test_a_folds_weights_owe_nothing_to_its_own_truth_or_a_later_one():
    changed = noise()
    changed[:, -6:] *= 3
    before, after = (
        with_planner(values, lambda truth, *_: np.full(len(truth), 250.0)) for values in (noise(), changed)
    )
    np.testing.assert_array_equal(before.folds[-3].points["blend"], after.folds[-3].points["blend"])
    assert weight(after.folds[-1]).mean() > weight(before.folds[-1]).mean() + 0.05


def test_a_forecast_of_a_few_series_and_steps_counts_there_and_leaves_the_others_alone():
    some = (np.arange(120) < 30) & (np.arange(120) % 6 < 3)
    last = with_planner(noise(), lambda *given: np.where(some, off_by(1)(*given), np.nan)).folds[-1]
    assert weight(last)[some].min() > 0.9
    np.testing.assert_allclose(
        last.points["blend"][~some], backtest_of(POLICY, QUICK, noise()).folds[-1].points["blend"][~some]
    )


def test_the_reported_error_follows_a_forecast_that_has_taken_the_blend_over():
    backtest = with_planner(noise(periods=20), off_by(0.5))
    decision = POLICY.choose(backtest)
    assert "planner" in decision.choices["reason"][0]
    assert accuracy([decision.tallies])["all"].wape < 0.012


@pytest.mark.parametrize("others", [0, 30])
def test_a_series_that_repeats_exactly_is_not_left_behind_seasonal_naive(others):
    repeated = np.tile(np.random.default_rng(1).uniform(20, 200, 12), 4)[None]
    point, _ = band_of(np.vstack([repeated, noise(others)]))
    np.testing.assert_allclose(point[0], repeated[0, :6], rtol=0.02)


def test_seasonal_naive_has_its_weight_on_the_series_that_earned_it_and_not_on_their_neighbours():
    values = noise(5, 30)
    values[:3] += 900 * np.isin(np.arange(30) % 12, [0, 1, 5, 7])
    last = backtest_of(POLICY, QUICK, values).folds[-1]
    earned = last.weights["SeasonalNaive"].reshape(5, -1)[:, 0]
    assert earned[:3].min() > 2 * earned[3:].max()


@pytest.mark.parametrize("change", [0, 1e20])
def test_one_series_that_dies_or_explodes_leaves_the_band_of_another(change):
    values = noise(2)
    usual = np.diff(band_of(values)[1][0]).mean()
    values[1, -5:] = change
    assert np.diff(band_of(values)[1][0]).mean() < 1.6 * usual


def test_bands_follow_the_level_of_each_period_and_the_noise_of_each_series():
    season, spread = np.tile(np.repeat([1.0, 6], 3), 9), np.repeat([0.05, 0.2], 100)[:, None]
    values = 100 * season * np.random.default_rng(0).normal(1, spread, (200, 54))
    band = band_of(values[:, :-6])[1]
    covered = (band[..., 0] <= values[:, -6:]) & (values[:, -6:] <= band[..., 1])
    np.testing.assert_allclose(covered.reshape(2, 100, 2, 3).mean(axis=(1, 3)), 0.8, atol=0.09)


def test_a_band_is_not_widened_by_swings_that_the_forecast_foresees():
    values = noise(1, 60) + 300 * (np.random.default_rng(1).random((1, 60)) < 0.3)
    backtest = with_planner(values, off_by(2))
    *earlier, last = backtest.folds
    low, high = bands(POLICY, QUICK, earlier, last, "planner")[:, BAND].T
    assert np.median(high - low) < 4 * 2.56 * 2


@pytest.mark.parametrize(("periods", "least"), [(1, 0.7), (2, 0.4), (3, 0.3)])
def test_a_young_series_has_a_wide_band_among_steady_ones(periods, least):
    values = 100 + (noise() - 100) / 10
    values[0, :-periods] = np.nan
    point, band = band_of(values)
    widths = np.diff(band)[:, 0, 0] / point[:, 0]
    assert widths[0] > least and widths[1:].max() < 0.06


@pytest.mark.parametrize(("width", "expected"), [(12.8, 12.8), (3, 12.8), (60, 12.8)])
def test_own_quantiles_are_kept_or_stretched_to_cover_and_enter_the_blend(width, expected):
    backtest = with_planner(noise(60) + 20 * np.random.default_rng(5).normal(size=(60, 48)) * 3 + 300, off_by(10))
    offsets = width * np.array([-1.28, -1, -0.53, 0, 0.53, 1, 1.28])
    *earlier, last = (replace(f, quantiles={"planner": f.points["planner"][:, None] + offsets}) for f in backtest.folds)
    own, blend = (np.diff(bands(POLICY, QUICK, earlier, last, name)[:, BAND]) / 2 for name in ("planner", "blend"))
    np.testing.assert_allclose(own, expected, rtol=1e-9 if width == expected else 0.1)
    np.testing.assert_allclose(blend.mean(), expected, rtol=0.25)


@pytest.mark.parametrize("series", [1, 4])
def test_members_that_cannot_read_covariates_do_not_dilute_a_monthly_promotion(series):
    random = np.random.default_rng(0)
    promo = random.random((series, 46)) < 0.25
    promo[:, -6:] = [0, 1, 0, 0, 1, 0]
    mean = 100.0 * (1 + 0.5 * promo)
    months = pl.date_range(date(2021, 1, 1), date(2024, 10, 1), "1mo", eager=True).to_frame("month")
    rows = pl.DataFrame({"item": [f"simulated {each}" for each in range(series)]}).join(months, how="cross")
    units = np.where(np.arange(46) < 40, mean * random.normal(1, 0.05, mean.shape), np.nan)
    rows = rows.with_columns(units=pl.Series(units.ravel()).fill_nan(None), promo=1.0 * promo.ravel())
    found = forecast(rows, id="item", time="month", value="units", known=["promo"], preset="fast")
    np.testing.assert_allclose(found["forecast"], mean[:, -6:].ravel(), rtol=0.08)


@pytest.mark.parametrize("rate", [-0.1, 0.05])
def test_a_few_steep_items_in_a_flat_panel_are_forecast_at_their_rate(rate):
    config, random = config_for(preset="fast", exclude=["GlobalLearner", "global"]), np.random.default_rng(0)
    mean = 5000 * np.exp(rate * np.arange(42) * (np.arange(12) < 3)[:, None]) * (1 + 0.3 * np.sin(np.arange(42) / 1.91))
    backtest = backtest_of(POLICY, config, (mean * random.normal(1, 0.05, mean.shape))[:, :36])
    point, _ = served(POLICY, backtest, POLICY.choose(backtest))
    np.testing.assert_allclose(point.sum(axis=1), mean[:, 36:].sum(axis=1), rtol=0.15)


@pytest.mark.parametrize(("every", "beside"), [(5, 100), (3, 100), (5, 0)])
def test_one_missed_standing_order_does_not_spread_the_next_ones(every, beside):
    means = beside + 900.0 * (np.arange(66) % every == 1)
    sales = np.random.default_rng(0).poisson(means[:60]) * 1.0
    sales[61 - 2 * every] = beside
    months = pl.date_range(date(2019, 1, 1), date(2023, 12, 1), "1mo", eager=True)
    found = forecast(pl.DataFrame({"item": "A", "month": months, "sales": sales}), horizon=6, preset="fast")
    assert found["forecast"].to_numpy() == pytest.approx(means[60:], rel=0.1, abs=5)


def test_a_standing_order_has_a_narrow_band_and_the_same_sales_at_random_a_wide_one():
    random = np.random.default_rng(0)
    regular = random.poisson(200, (4, 80)) * (np.arange(80) % 4 == 0)
    backtest = backtest_of(POLICY, config_for(frequency="week", horizon=4, exclude=QUICK.exclude), 1.0 * regular)
    quantiles = served(POLICY, backtest, POLICY.choose(backtest))[1][:, 0, BAND]
    assert (quantiles[:, 0] > 100).all() and (quantiles[:, 1] < 320).all()
    quantiles = band_of(1.0 * random.permuted(regular, axis=1))[1]
    assert (quantiles[..., 0] < 5).all() and quantiles[..., 1].mean() > 100
