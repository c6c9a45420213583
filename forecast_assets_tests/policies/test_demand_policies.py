import numpy as np
import pytest

from forecast_assets.methods.base import Method
from forecast_assets.policies.blend import BlendPolicy
from forecast_assets.policies.champion import ChampionPolicy
from forecast_assets.scoring.demand_scores import accuracy
from forecast_assets_tests.demand_backtests import END, backtest_of, config_for, served

BLEND, CHAMPION = BlendPolicy(), ChampionPolicy()
SLOW = [
    "AutoETS",
    "AutoARIMA",
    "AutoTheta",
    "AutoCES",
    "AdjustedTheta",
    "DynamicOptimizedTheta",
    "Structural",
    "global",
    "GlobalLearner",
]
QUICK = config_for(exclude=SLOW)
PLANNER = Method("planner", "source")
LOW, HIGH = 1, 5  # the 80% band in the default grid


def noise(rows=20, periods=48):
    return np.random.default_rng(0).normal(100, 10, (rows, periods))


def decided(policy, values, config=QUICK, planner=None):
    backtest = backtest_of(policy, config, values, [(PLANNER, planner)] if planner else ())
    return backtest, policy.choose(backtest)


def closer(shares):
    """A planner whose error in each fold is that share of the blend's."""
    return lambda truth, points, fold: np.where(
        np.isnan(truth), points["blend"], truth + shares[fold] * (points["blend"] - truth)
    )


@pytest.mark.parametrize(
    ("length", "expected"),
    [
        (24, [(15, 6), (12, 6), (9, 6), (6, 6)]),
        (23, [(12, 6), (9, 6), (6, 6)]),
        (12, [(7, 3), (5, 3), (3, 3)]),
        (11, []),
    ],
)
def test_champion_counts_the_fold_table_back_from_the_end(length, expected):
    windows = CHAMPION.recipe.windows(QUICK, END - length, END, ())
    assert [(END - window.end, window.horizon) for window in windows] == [*expected, (0, 6)]
    assert all(window.served for window in windows)


@pytest.mark.parametrize("horizon", [1, 6, 18])
def test_each_later_blend_run_adds_only_its_own_origin(horizon):
    config, ends, fitted = config_for(horizon=horizon), set(), set()
    for end in range(END, END + 30):
        windows = BLEND.recipe.windows(config, END - 80, end, ends)
        assert not ends or set(windows) - fitted == {windows[-1]}
        assert horizon <= end - windows[0].end <= 24
        ends.add(end)
        fitted |= set(windows)


@pytest.mark.parametrize(("days", "back"), [(60, [96, 72, 48, 24, 0]), (4, [48, 36, 24, 12, 0])])
def test_folds_of_hours_lie_a_day_apart_where_the_history_allows_it(days, back):
    windows = BLEND.recipe.windows(config_for(frequency="hour", horizon=24), END - 24 * days, END, ())
    assert [END - window.end for window in windows] == back


def test_windows_and_step_can_be_set():
    config = config_for(backtest={"windows": 2, "step": 4})
    assert [END - window.end for window in BLEND.recipe.windows(config, END - 60, END, ())] == [8, 4, 0]
    assert [END - window.end for window in CHAMPION.recipe.windows(config, END - 60, END, ())] == [10, 6, 0]


def test_each_preset_adds_statistical_members():
    fast, standard, thorough = (
        {method.name for method in BLEND.methods(config_for(preset=name))} for name in ("fast", "standard", "thorough")
    )
    assert standard - fast == {"DynamicOptimizedTheta", "AutoCES"}
    assert thorough - standard == {"AutoETS", "AutoARIMA"}


@pytest.mark.parametrize(("frequency", "joins"), [("year", True), ("month", True), ("week", False), ("hour", False)])
def test_the_structural_model_joins_the_blend_on_monthly_and_coarser_data(frequency, joins):
    assert ("Structural" in BLEND.methods(config_for(frequency=frequency))[-1].needs) == joins


@pytest.mark.parametrize(
    ("policy", "methods"), [(BLEND, ["blend", "blend"]), (CHAMPION, ["HistoricAverage", "CrostonSBA"])]
)
@pytest.mark.parametrize("periods", [1, 8])
def test_a_short_panel_gets_a_named_fallback_that_is_not_validated(policy, methods, periods):
    backtest, decision = decided(policy, np.array([[9.0, 7, 9, 8, 9, 7, 9, 8], [0, 0, 3, 0, 0, 0, 2, 0]])[:, :periods])
    assert decision.series["method"].to_list() == methods
    assert not decision.series["validated"].any()
    assert decision.series["fallback_reason"].null_count() == 0
    assert accuracy([decision.tallies])["all"].mase is None
    point, quantiles = served(policy, backtest, decision)
    assert (quantiles[0, :, LOW] < point[0]).all() and (point[0] < quantiles[0, :, HIGH]).all()


@pytest.mark.parametrize("policy", [BLEND, CHAMPION])
def test_young_constant_gapped_and_empty_series_are_all_served(policy):
    values = noise(5)
    values[0, :-1], values[1], values[2], values[3, 10:45] = np.nan, 7, 0, np.nan
    backtest, decision = decided(policy, values, config_for(exclude=["AutoETS", "AutoARIMA"]))
    point, quantiles = served(policy, backtest, decision)
    assert np.isfinite(quantiles).all()
    np.testing.assert_allclose(point[:3, 0], values[:3, -1], rtol=0.06)
    assert decision.series["validated"].to_list() == [False, True, True, True, True]
    assert decision.series["mase"].is_null().to_list() == [True, True, True, False, False]
    assert decision.series["score_note"][:3].null_count() == 0


@pytest.mark.parametrize(
    ("shares", "method"),
    [([0.8] * 5, "planner"), ([0.95] * 5, "blend"), ([0.1, 1.01, 0.1, 0.1, 0.1], "blend")],
    ids=["clear", "slight", "one lost fold"],
)
def test_a_series_leaves_the_blend_only_for_a_steady_clear_winner(shares, method):
    assert set(decided(BLEND, noise(), planner=closer(shares))[1].choices["method"]) == {method}


def test_three_folds_are_too_few_to_leave_the_blend():
    assert set(decided(BLEND, noise(periods=20), planner=closer([0.1] * 4))[1].choices["method"]) == {"blend"}


def test_a_forecast_of_zero_does_not_win_by_sparsity():
    values = np.zeros((1, 48))
    values[0, :30:2] = 5
    _, decision = decided(BLEND, values, planner=lambda truth, points, fold: np.zeros(len(truth)))
    assert decision.choices["method"].to_list() == ["blend"]


def test_the_reported_accuracy_is_that_of_the_method_that_a_series_left_the_blend_for():
    _, plain = decided(BLEND, noise())
    _, decision = decided(BLEND, noise(), planner=closer([0.1] * 5))
    assert decision.choices["backtest_error"].mean() == pytest.approx(0.1 * plain.choices["backtest_error"].mean())
    assert accuracy([decision.tallies])["all"].mase == pytest.approx(0.1 * accuracy([plain.tallies])["all"].mase)


def test_champion_takes_the_lowest_mase_and_reports_its_nested_error():
    backtest, decision = decided(CHAMPION, noise(200))
    errors = {
        name: np.mean(
            [np.abs(f.points[name] - f.truth) / f.cases["scale"].to_numpy() for f in backtest.folds[:-1]], axis=0
        )
        .reshape(200, 6)
        .mean(axis=1)
        for name in ("HistoricAverage", "SeasonalNaive", "CrostonSBA")
    }
    assert decision.choices["method"].to_list() == np.array(list(errors))[np.argmin(list(errors.values()), 0)].tolist()
    np.testing.assert_allclose(decision.candidates.filter(method="SeasonalNaive")["mase"], errors["SeasonalNaive"])
    assert accuracy([decision.tallies])["all"].mase > 1.02 * np.min(list(errors.values()), axis=0).mean()


def test_champion_breaks_ties_toward_the_simpler_and_skips_a_method_that_abstains():
    values = np.tile(np.arange(10.0, 22), (1, 4))
    assert (
        decided(CHAMPION, values, planner=lambda truth, points, fold: points["SeasonalNaive"])[1].choices["method"][0]
        == "SeasonalNaive"
    )
    assert (
        decided(CHAMPION, noise(1), planner=lambda truth, points, fold: np.nan_to_num(truth))[1].choices["method"][0]
        == "planner"
    )
    assert decided(CHAMPION, noise(1), planner=lambda truth, points, fold: truth)[1].choices["method"][0] != "planner"


def test_champions_band_is_the_quantile_of_absolute_errors():
    backtest, decision = decided(CHAMPION, noise(1))
    method = decision.choices["method"][0]
    width = np.quantile([np.abs(fold.points[method] - fold.truth) for fold in backtest.folds[:-1]], 0.8)
    point, quantiles = served(CHAMPION, backtest, decision)
    np.testing.assert_allclose(quantiles[..., [LOW, HIGH]], point[..., None] + [-width, width])


def test_dense_bands_cover_their_share_at_any_size():
    values = noise(600, 54) * np.geomspace(1, 1000, 600)[:, None]
    _, quantiles = served(BLEND, *decided(BLEND, values[:, :-6]))
    covered = (quantiles[..., LOW] <= values[:, -6:]) & (values[:, -6:] <= quantiles[..., HIGH])
    assert [covered[:300].mean(), covered[300:].mean()] == pytest.approx([0.8, 0.8], abs=0.04)


def test_bands_widen_beyond_the_backtested_steps():
    backtest, decision = decided(BLEND, noise(100, 14), config_for(exclude=SLOW, horizon=12))
    widths = np.diff(served(BLEND, backtest, decision)[1][0][:, [LOW, HIGH]]).ravel()
    assert widths[-1] > 1.1 * widths[:8].mean()
    assert (np.diff(widths[8:]) > 0).all()


def test_sparse_bands_are_counts_that_score_better_than_champions():
    random = np.random.default_rng(0)
    values = random.negative_binomial(0.5, 0.45, (500, 54)) * 1.0
    truth, scores = values[:, -6:], {}
    for policy in (CHAMPION, BLEND):
        quantiles = served(policy, *decided(policy, values[:, :-6]))[1].clip(0)
        low, high = quantiles[..., LOW], quantiles[..., HIGH]
        scores[policy] = (high - low + 10 * ((low - truth).clip(0) + (truth - high).clip(0))).mean()
    assert scores[BLEND] < 0.95 * scores[CHAMPION]
    assert (quantiles[..., 3] % 1 == 0).all()
    assert 0.9 <= (truth <= high).mean() < 0.96


@pytest.mark.parametrize(("sold", "method"), [((-2,), "blend"), ((-2, -5, -8, -11), "planner")])
def test_a_slow_item_does_not_leave_the_blend_for_a_method_that_matched_one_sale(sold, method):
    values = np.zeros((1, 48))
    values[0, [3, 10, 20, 30, *sold]] = 5
    _, decision = decided(BLEND, values, planner=lambda truth, points, fold: np.nan_to_num(truth, nan=1))
    assert decision.choices["method"].to_list() == [method]
