from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from forecast_assets.backtest.records import Fold, ScoredFold
from forecast_assets.methods.base import History, Method
from forecast_assets.methods.demand.profile import profile
from forecast_assets.policies.chain.contest import COMPOSITE_FAMILIES, SINGLE_FAMILIES
from forecast_assets.policies.chain.policy import ChainPolicy
from forecast_assets.scoring.demand_scores import accuracy
from forecast_assets_tests.demand_backtests import END, backtest_of, config_for, served

FAMILIES = {"HistoricAverage": "statistical", "CrostonSBA": "intermittent", "ridge": "linear", "own": "mine"}
METHODS = {name: Method(name, "series", family=family) for name, family in FAMILIES.items()}


def plan(length, end=END, served=(), **keys):
    return ChainPolicy().recipe.windows(config_for(**keys), end - length, end, served)


def panel(length=130, series=3):
    return np.random.default_rng(0).normal(100, 10, (series, length))


def backtest(values, miss, **keys):
    """Each method forecasts the truth plus `miss(method, layer)`, a number or one per series."""
    config, folds = config_for(**keys), []
    padded = np.pad(values, ((0, 0), (0, config.horizon)), constant_values=np.nan)
    for window in plan(values.shape[1], **keys):
        column, steps = window.end - END + values.shape[1], window.horizon
        origin, live = config.calendar.start_at(window.end), np.isfinite(values[:, :column]).any(axis=1)
        series = profile(History(values[live, :column], window.end, (12,), "month")).with_columns(
            series=pl.Series(np.flatnonzero(live)).cast(pl.String), variable=pl.lit("sales"), lead_bucket=pl.lit("1")
        )
        truth = padded[:, column : column + steps]
        points = {
            name: (np.nan_to_num(truth) + np.reshape(miss(name, window.layer), (-1, 1)))[live].ravel()
            for name in METHODS
        }
        fold = Fold(origin, origin, steps, window.served, layer=window.layer)
        folds.append(
            ScoredFold(fold, series[np.repeat(np.arange(live.sum()), steps)], points, truth=truth[live].ravel())
        )
    return SimpleNamespace(config=config, methods=METHODS, folds=folds, as_known=lambda fold, _: fold)


def own_wins_on_select(name, layer):
    return {"HistoricAverage": 2.0, "own": 1.0 if layer == "select" else 3.0}.get(name, 4.0)


def test_a_long_history_has_seven_origins_a_layer_and_the_last_periods_sealed():
    windows = plan(130, END + 1)
    assert [window.layer for window in windows] == ["search"] * 7 + ["select"] * 7 + ["test", "served"]
    assert [(window.end - END, window.horizon) for window in windows[-3:]] == [(-12, 6), (-5, 6), (1, 6)]


def test_a_later_run_reuses_the_origins_on_the_grid():
    ends = [{window.end for window in plan(130 + later, END + later)[:14]} for later in (0, 1, 6)]
    assert ends[0] == ends[1]
    assert len(ends[0] & ends[2]) == 13


def test_no_windows_truth_reaches_a_later_layer():
    for length, horizon, step in product(range(1, 140, 3), (1, 6, 18), (None, 1, 4, 9)):
        windows = plan(length, END + length, horizon=horizon, backtest={"step": step})
        search, select, test = ([w for w in windows if w.layer == name] for name in ("search", "select", "test"))
        assert (windows[-1].end, windows[-1].horizon, windows[-1].served) == (END + length, horizon, True)
        assert len(search) == len(select) <= 7
        assert bool(search) == bool(test) == (length >= 12) or (step or 0) > 1
        if search:
            assert search[0].end >= END + 9
            for earlier, later in ((search[-1], select[0]), (select[-1], test[0]), (test[0], windows[-1])):
                assert earlier.end + earlier.horizon <= later.end


def test_windows_served_lately_stay_in_the_plan_once():
    windows = plan(130, served=[END - 100, END - 6, END - 1])
    assert [(w.end - END, w.layer) for w in windows if w.served] == [(-6, "test"), (-1, "served"), (0, "served")]
    assert len(windows) == 17


@pytest.mark.parametrize("preset", ["fast", "standard", "thorough"])
def test_every_family_has_a_method_and_members_come_first(preset):
    methods = ChainPolicy().methods(config_for(preset=preset))
    assert {method.family for method in methods} == {*SINGLE_FAMILIES, *COMPOSITE_FAMILIES}
    for position, method in enumerate(methods):
        earlier = {each.name for each in methods[:position]}
        assert method.name not in earlier
        assert {*method.needs, *filter(None, [method.params.get("base")])} <= earlier


def test_an_excluded_base_takes_its_hybrids_with_it():
    names = [method.name for method in ChainPolicy().methods(config_for(exclude=["LinearAR", "Median"]))]
    assert "NaiveHybrid_block" in names
    assert not [name for name in names if name.startswith(("LinearAR", "Median"))]


def test_a_users_family_challenges_and_every_step_is_logged_with_its_units():
    decision = ChainPolicy().choose(backtest(panel(), own_wins_on_select))
    assert decision.choices["method"].to_list() == ["own"] * 3
    assert decision.choices["reason"][0].startswith("own replaced HistoricAverage with a median gain of 50.0%")
    assert decision.warnings == ()
    steps = decision.tables["chain_decisions"]
    assert steps.filter(pl.col("outcome") != "skipped").select("challenger", "outcome").rows() == [
        ("HistoricAverage", "start"),
        ("ridge", "rejected"),
        ("CrostonSBA", "rejected"),
        ("own", "accepted"),
    ]
    assert steps["reason"].null_count() == 0
    units = decision.tables["chain_units"].filter(challenger="own")
    assert units.select("series", "origin").n_unique() == units["win"].sum() == units.height == 21
    np.testing.assert_allclose(units["gain"], 0.5)


def test_the_sealed_truth_changes_no_choice_and_gives_the_accuracy():
    clean = backtest(panel(), own_wins_on_select)
    *open_folds, test, last = clean.folds
    changed = SimpleNamespace(
        **vars(clean) | {"folds": [*open_folds, replace(test, truth=test.points["ridge"] + 100), last]}
    )
    before, after = ChainPolicy().choose(clean), ChainPolicy().choose(changed)
    assert before.choices.equals(after.choices)
    assert all(before.tables[name].equals(after.tables[name]) for name in before.tables)
    assert accuracy([before.tallies])["all"].mase == pytest.approx((3 / test.cases["scale"]).mean())
    assert accuracy([after.tallies])["all"].mase == pytest.approx((101 / test.cases["scale"]).mean())


def test_the_backtest_error_is_the_root_mean_squared_scaled_error_on_both_layers():
    folds = backtest(panel(series=1), own_wins_on_select)
    squares = [own_wins_on_select("own", f.fold.layer) ** 2 / f.cases["squared_scale"][0] for f in folds.folds[:14]]
    choice = ChainPolicy().choose(folds).choices.row(0, named=True)
    assert (choice["n"], choice["backtest_error"]) == (84, pytest.approx(np.mean(squares) ** 0.5))


def test_dense_and_sparse_series_get_a_champion_each():
    values = panel()
    values[2, ::2] = 0
    misses = {"ridge": [1, 1, 3], "CrostonSBA": [3, 3, 1]}
    decision = ChainPolicy().choose(backtest(values, lambda name, _: misses.get(name, 2)))
    assert decision.choices["method"].to_list() == ["ridge", "ridge", "CrostonSBA"]


def test_a_young_series_and_one_that_the_champion_skips_fall_back_by_name():
    values = panel()
    values[1, :-10] = np.nan

    def miss(name, layer):
        return [1, np.nan, np.nan if layer == "served" else 1] if name == "ridge" else 2

    series = ChainPolicy().choose(backtest(values, miss)).series
    assert series["method"].to_list() == ["ridge", "HistoricAverage", "HistoricAverage"]
    assert series["fallback_reason"].to_list() == [
        None,
        "The history is too short for the chain's layers.",
        "The champion, ridge, gave no forecast for this series.",
    ]


def test_a_short_panel_is_served_without_validation():
    decision = ChainPolicy().choose(backtest(panel(8), own_wins_on_select))
    assert set(decision.series.select("method", "validated").rows()) == {("HistoricAverage", False)}
    assert accuracy([decision.tallies])["all"].mase is None
    assert decision.tables["chain_decisions"].is_empty()


@pytest.mark.parametrize(
    ("length", "chain", "warning"),
    [
        (70, {}, "Origins a layer: 3, as 7 do not fit the history. The chain is calibrated for 7."),
        (130, {"folds": 4}, "Origins a layer: 4. The chain is calibrated for 7."),
        (36, {}, "3 of the 6 steps"),
        (130, {"profile": "quickstart"}, "does not check that a hybrid's correction varies"),
        (130, {"profile": "exploratory"}, "exploratory"),
    ],
)
def test_what_weakens_the_result_is_said(length, chain, warning):
    decision = ChainPolicy().choose(backtest(panel(length), own_wins_on_select, chain=chain))
    assert any(warning in each for each in decision.warnings)
    assert decision.choices["reason"][0].startswith("Exploratory") == (warning == "exploratory")


def with_real_methods(values, **keys):
    return backtest_of(ChainPolicy(), config_for(preset="fast", exclude=["global"], **keys), values)


@pytest.mark.parametrize("keys", [{}, {"frequency": "day"}, {"horizon": 1, "chain": {"folds": 2}}])
def test_awkward_series_are_each_served_by_a_method_that_forecast_them(keys):
    values = panel(48, 6)
    values[1], values[2], values[3, ::2], values[4, :-1], values[5, [20, 30, 47]] = 7, 0, 0, np.nan, np.nan
    folds = with_real_methods(values, **keys)
    decision = ChainPolicy().choose(folds)
    point, quantiles = served(ChainPolicy(), folds, decision)
    assert np.isfinite(point).all() and np.isfinite(quantiles).all()
    assert decision.series["fallback_reason"][[0, 3, 4]].is_null().to_list() == [True, True, False]


def test_other_values_in_the_sealed_periods_change_no_choice_among_the_real_methods():
    values = panel(60, 1)
    changed = np.hstack([values[:, :-6], 1.5 * values[:, -6:]])
    before, after = (ChainPolicy().choose(with_real_methods(each)) for each in (values, changed))
    assert before.choices.equals(after.choices)
    assert before.tables["chain_units"].equals(after.tables["chain_units"])
    assert accuracy([after.tallies])["all"].mase > 2 * accuracy([before.tallies])["all"].mase
