from dataclasses import replace

import numpy as np
import pytest
from statsforecast import models

from forecast_assets.methods.demand import statistical
from forecast_assets.methods.demand.catalog import MODELS
from forecast_assets.methods.demand.per_series import PerSeries
from forecast_assets.methods.demand.profile import profile
from forecast_assets.methods.learners.boosted import Boosted
from forecast_assets_tests.demand_backtests import END, history_of

NAN = np.nan
FLAT = ["Naive", "HistoricAverage", "CrostonClassic", "CrostonSBA", "TSB", "ADIDA", "IMAPA"]


def ragged_counts(rows=300, periods=60):
    random = np.random.default_rng(1)
    values = random.poisson(4, (rows, periods)) * (random.random((rows, periods)) < random.random((rows, 1))) * 1.0
    values[::3] *= 0.37
    values[np.arange(periods) < random.integers(-periods, periods, (rows, 1))] = NAN
    values[::7, 40] = NAN
    values[0], values[1] = 0, 5
    return values


def seasonal(rows, periods, season, noise=1.0):
    random = np.random.default_rng(2)
    wave = 10 * np.sin(2 * np.pi * (np.arange(periods) / season + random.random((rows, 1))))
    return 50 + wave + noise * random.standard_normal((rows, periods))


@pytest.mark.parametrize("name", FLAT)
def test_vectorised_models_equal_statsforecast(name):
    values = ragged_counts()
    theirs = models.TSB(0.2, 0.2) if name == "TSB" else getattr(models, name)()
    expected = [theirs.forecast(row[~np.isnan(row)], 2)["mean"] for row in values]
    np.testing.assert_allclose(MODELS[name].create().forecast(history_of(values), 2).point, expected, atol=1e-9, rtol=0)


def test_seasonal_naive_equals_statsforecast_and_reaches_back_over_a_gap():
    values = seasonal(2, 30, 12)
    values[1, -12] = NAN
    point = MODELS["SeasonalNaive"].create().forecast(history_of(values), 14).point
    np.testing.assert_array_equal(point[0], models.SeasonalNaive(12).forecast(values[0], 14)["mean"])
    assert point[1, 0] == values[1, -24]


@pytest.mark.parametrize("name", [name for name, method in MODELS.items() if method.scope == "series"])
def test_a_row_is_forecast_alike_with_any_other_rows_and_any_padding(name):
    method = MODELS[name]
    values = ragged_counts(40) if method.vectorised else seasonal(2, 160 if name == "Regression" else 30, 4)
    values = np.vstack([values, np.full(values.shape[1], NAN)])
    together = method.create().forecast(history_of(values, (4,)), 3).point
    padded = np.pad(values, ((0, 0), (5, 0)), constant_values=NAN)
    alone = [method.create().forecast(history_of(row, (4,)), 3).point[0] for row in padded]
    np.testing.assert_array_equal(together, alone)
    assert np.isfinite(together[0]).all()
    assert np.isnan(together[-1]).all()


@pytest.mark.parametrize("name", ["AutoETS", "AutoTheta", "AutoARIMA"])
def test_own_bands_are_ordered_and_repeatable(name):
    history = history_of(seasonal(1, 30, 4), (4,), levels=(0.05, 0.1, 0.5, 0.9), served=True)
    first, second = (replace(MODELS[name], params={"bands": True}).create().forecast(history, 3) for _ in range(2))
    assert (np.diff(first.quantiles) > 0).all()
    np.testing.assert_array_equal(first.quantiles, second.quantiles)


class Fragile:
    def forecast(self, y, h):
        if y[0] == 1:
            raise ValueError("no fit")
        return {"mean": np.full(h, {2: np.inf, 3: 1e9}.get(y[0], y[-1]))}


def test_an_error_or_a_wild_forecast_is_an_abstention_on_that_series_alone():
    point = PerSeries(lambda season: Fragile()).forecast(history_of([[1, 5], [2, 5], [3, 5], [4, 5]]), 1).point
    np.testing.assert_array_equal(point[:, 0], [NAN, NAN, NAN, 5])


def test_gaps_inside_and_at_the_end_do_not_shift_the_season():
    values = seasonal(1, 60, 12, noise=0.1)
    past = values[:, :54].copy()
    past[0, [20, 21, 52, 53]] = NAN
    point = MODELS["DynamicOptimizedTheta"].create().forecast(history_of(past), 6).point
    np.testing.assert_allclose(point, values[:, 54:], atol=1.5)


@pytest.mark.parametrize("shift", [0, -50], ids=["factors", "amounts"])
def test_adjusted_theta_continues_the_season_from_any_length(shift):
    values = seasonal(3, 59, 12, noise=0.1) + shift
    point = MODELS["AdjustedTheta"].create().forecast(history_of(values[:, :53]), 6).point
    np.testing.assert_allclose(point, values[:, 53:], atol=1)


def test_hourly_series_keep_both_their_seasons():
    hours = np.arange(168 * 5)
    values = seasonal(1, len(hours), 24, noise=0.3) - 20 * (hours % 168 >= 120)
    point = MODELS["AutoETS"].create().forecast(history_of(values[:, :-168], (24, 168), "hour"), 168).point
    assert np.abs(point - values[:, -168:]).mean() < 1


def test_a_backtest_refits_the_anchors_structure_whatever_the_memo_holds():
    values = seasonal(1, 45, 4)
    history = history_of(values, (4,), end=END + 5)
    components = models.AutoETS(4).fit(values[0, :-5]).model_["components"]
    expected = models.AutoETS(4, components[:3], components[3] == "D").forecast(values[0], 3)["mean"]
    statistical._search.cache_clear()
    for _ in range(2):
        np.testing.assert_array_equal(MODELS["AutoETS"].create().forecast(history, 3).point[0], expected)
    assert statistical._search.cache_info().hits == 1
    searched = MODELS["AutoETS"].create().forecast(replace(history, served=True), 3).point[0]
    np.testing.assert_array_equal(searched, models.AutoETS(4).forecast(values[0], 3)["mean"])


@pytest.mark.parametrize(
    ("frequency", "seasons", "shape"),
    [
        ("month", (12,), (40, 66)),
        ("week", (52,), (12, 170)),
        ("day", (7, 364), (8, 200)),
        ("hour", (24, 168), (3, 700)),
    ],
)
def test_the_global_model_beats_seasonal_naive(frequency, seasons, shape):
    values = seasonal(*shape, seasons[0]) + 0.2 * np.arange(shape[1])
    history = history_of(values[:, :-6], seasons, frequency, served=True)
    ours, naive = (m.forecast(history, 6).point for m in (Boosted(6000, 20, 1), MODELS["SeasonalNaive"].create()))
    assert np.abs(ours - values[:, -6:]).mean() < 0.7 * np.abs(naive - values[:, -6:]).mean()


def test_the_global_model_is_repeatable_and_abstains_on_too_little():
    values = seasonal(40, 60, 12)
    values[0, :-2], values[1] = NAN, 7
    first, second = (Boosted(6000, 10, 1).forecast(history_of(values, served=True), 3).point for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert np.isnan(first).all(axis=1).nonzero()[0].tolist() == [0, 1]
    assert np.isnan(Boosted().forecast(history_of(values[:5]), 3).point).all()


def test_classes_follow_the_interval_and_the_variation_of_sizes():
    values = [[5, 6, 5, 6], [1, 30, 1, 1], [0, 5, 0, 5], [0, 1, 0, 30], [NAN, NAN, 5, 6], [0, 0, 0, 0]]
    table = profile(history_of(values))
    assert table["demand_class"].to_list() == ["smooth", "erratic", "intermittent", "lumpy", "smooth", "intermittent"]
    assert table["length"].to_list() == [4, 4, 4, 4, 2, 4]


def test_scales_are_seasonal_from_two_seasons_and_fall_back_to_first_differences():
    values = np.array([np.arange(24), np.arange(24) % 2 * 3, np.ones(24)])
    np.testing.assert_array_equal(profile(history_of(values))["scale"], [12, 3, NAN])
    np.testing.assert_array_equal(profile(history_of(values))["squared_scale"], [144, 9, NAN])
    assert profile(history_of(values[:, 1:]))["scale"][0] == 1
