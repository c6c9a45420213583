import numpy as np
import pytest
from pydantic import ValidationError

from forecast_assets.core.config.chain import PROFILES, Chain, Thresholds
from forecast_assets.methods.base import Method
from forecast_assets.policies.chain.acceptance import judge, series_variability
from forecast_assets.policies.chain.calibration import calibrate_chain
from forecast_assets.policies.chain.contest import family_order, run_contest
from forecast_assets.policies.chain.layers import Layer, score_layer
from forecast_assets.policies.chain.ranking import rank, rank_structures

NAN = np.nan


def layer(variability=None, **errors):
    arrays = {name: np.atleast_2d(np.array(values, dtype=float)) for name, values in errors.items()}
    units = np.ones(next(iter(arrays.values())).shape, dtype=bool)
    return Layer(units, arrays, {} if variability is None else {"new": np.atleast_2d(variability)})


def method(name, family="statistical", **fields):
    return Method(name, "series", family=family, **fields)


def verdict(new, variability=None, **thresholds):
    old = np.ones(np.shape(new))
    return judge("old", "new", layer(variability, old=old, new=new), Thresholds(**thresholds))


@pytest.mark.parametrize(
    ("new", "thresholds", "failure"),
    [
        ([0.95, 0.95, 0.95, 9, 9], {}, None),
        ([0.96] * 5, {}, "median gain is 4%, below 5%"),
        ([0.5, 0.5, 1, 1], {}, "share of wins is 50%, below 60%"),
        ([0.5, 0.5, 0.5, NAN], {}, "coverage is 75%"),
        ([0.5, 0.5, 0.5, NAN], {"min_coverage": 0.75}, None),
        ([NAN] * 3, {"min_coverage": 0.1}, "no scored unit"),
        ([0.5] * 4, {"alpha": 0.05}, "needs 5 untied units"),
        ([0.5] * 4 + [1], {"alpha": 0.05}, "needs 5 untied units"),
        ([0.5] * 5, {"alpha": 0.05}, None),
        ([0.5] * 5 + [3], {"alpha": 0.05}, "p-value is 0.2"),
        ([0.9, 0.9, 0.9, 2], {"pooled": True}, "mean gain is -17.5%"),
        ([0.1, 1.1, 1.1], {"pooled": True, "min_wins": 0}, None),
    ],
)
def test_each_rule_decides_at_its_threshold(new, thresholds, failure):
    result = verdict(new, **thresholds)
    assert result.accepted == (failure is None)
    assert failure is None or (len(result.failures) == 1 and failure in result.failures[0])


def test_a_perfect_champion_is_kept_and_gains_stay_finite():
    result = judge("old", "new", layer(old=[0, 0, 0], new=[0, 0, 1]), Thresholds())
    assert (result.accepted, result.gain, result.wins) == (False, 0, 0)


def test_variability_is_the_median_per_series_then_across_them_without_the_undefined():
    ratios = [[0.01, 0.02, 9], [NAN, NAN, NAN], [0.04, NAN, 0.06]]
    new = np.full((3, 3), 0.5)
    np.testing.assert_allclose(series_variability(layer(ratios, new=new), "new"), [0.02, NAN, 0.05])
    assert verdict(new, ratios).variability == pytest.approx(0.035)
    assert not verdict(new, ratios).accepted
    assert verdict(new, ratios, min_variability=None).accepted
    assert "undefined" in verdict(new, np.full((3, 3), NAN)).failures[0]


@pytest.mark.parametrize("shape", [(1, 1, 4), (1, 4, 1)])
def test_a_constant_correction_has_no_variability_also_at_a_horizon_of_one(shape):
    truth = np.array([1.0, 5, 2, 8]).reshape(shape)
    points = {"base": 0 * truth, "shift": 0 * truth + 4, "half": truth / 2}
    methods = {name: method(name, "residual", params={"base": "base"}) for name in ("shift", "half")}
    scored = score_layer(methods, points, truth, np.ones(shape[:2]))
    assert [series_variability(scored, name)[0] for name in methods] == pytest.approx([0, 0.5])


def test_a_unit_is_scored_on_its_known_truth_and_abstaining_on_any_of_it_is_abstaining():
    truth = np.array([[[1, 3, NAN], [1, 1, 1], [NAN] * 3, [1, 1, 1]]])
    points = {"a": np.array([[[2, 6, NAN], [1, NAN, 1], [1] * 3, [2] * 3]])}
    scale = np.array([[2, 2, 2, NAN]])
    mase, rmsse = (score_layer({"a": method("a")}, points, truth, scale, name) for name in ("mase", "rmsse"))
    assert mase.units.tolist() == [[True, True, False, False]]
    np.testing.assert_allclose(mase.errors["a"], [[1, NAN, NAN, NAN]])
    assert rmsse.errors["a"][0, 0] == pytest.approx(2.5**0.5)


def test_ranks_are_per_series_so_one_hard_series_does_not_decide():
    standings = rank([method("a"), method("b"), method("c")], layer(a=[[1], [1], [99]], b=[[2]] * 3, c=[[2]] * 3))
    assert [(each.method.name, round(each.rank, 2)) for each in standings] == [("a", 1.67), ("b", 2.17), ("c", 2.17)]


def test_ties_go_by_error_then_coverage_then_cost_then_name():
    methods = [method("z", cost=1), method("b"), method("a"), method("gap", cost=0)]
    tied = layer(z=[1, 1], b=[1, 1], a=[1, 1], gap=[1, NAN])
    assert [each.method.name for each in rank(methods, tied)] == ["z", "a", "b", "gap"]
    assert rank(methods[1:3], layer(a=[[1], [9]], b=[[2], [3]]))[0].method.name == "b"


def test_abstaining_on_a_hard_origin_does_not_pay():
    assert rank([method("a"), method("b")], layer(a=[2, NAN], b=[1, 9]))[0].method.name == "b"


def test_a_structure_is_represented_by_its_best_configuration():
    methods = [method("a1", structure="a"), method("a2", structure="a"), method("b"), method("never")]
    standings = rank_structures(methods, layer(a1=[2], a2=[1], b=[3], never=[NAN]))
    assert [(each.method.name, each.rank) for each in standings] == [("a2", 1), ("b", 2)]


def test_bracketed_families_join_only_when_used():
    assert " ".join(family_order({"statistical"})) == (
        "statistical linear kernel tree neural residual decomposition combination dynamic"
    )
    assert " ".join(family_order({"mine", "ensemble", "intermittent"})).endswith(
        "neural intermittent mine residual decomposition combination ensemble dynamic"
    )


def test_the_search_layer_names_finalists_and_each_must_beat_the_current_champion():
    families = {"ets": "statistical", "ridge": "linear", "lucky": "linear", "svr": "kernel", "mean": "combination"}
    methods = {name: method(name, family) for name, family in families.items()}
    search = layer(ets=[2], ridge=[3], lucky=[4], svr=[3], mean=[1])
    select = layer(ets=[1], ridge=[0.8], lucky=[0.1], svr=[0.79], mean=[0.9])
    contest = run_contest(methods, search, select, PROFILES["standard"])
    judged = [
        (each.champion, each.finalist.method.name, each.verdict.accepted) for each in contest.challenges if each.verdict
    ]
    assert judged == [("ets", "ridge", True), ("ridge", "svr", False), ("ridge", "mean", False)]
    assert contest.champion == "ridge"
    assert run_contest(methods, search, select, PROFILES["pooled"]).champion == "mean"


@pytest.mark.parametrize(
    "keys",
    [
        {"min_gain": True},
        {"min_gain": float("nan")},
        {"min_gain": 5},
        {"min_wins": 1.1},
        {"min_variability": float("inf")},
        {"min_variability": -1},
        {"min_coverage": 0},
        {"alpha": 1},
        {"folds": True},
        {"folds": 0},
        {"folds": 2.5},
        {"profile": "research_strict", "min_coverage": 0.9},
    ],
)
def test_a_threshold_outside_its_range_is_refused(keys):
    with pytest.raises(ValidationError, match=list(keys)[-1]):
        Chain.model_validate(keys)


def test_a_key_overrides_its_profile_even_with_zero():
    assert Chain(profile="quickstart").thresholds.min_variability is None
    assert Chain(profile="quickstart", min_variability=0.2, min_gain=0).thresholds == Thresholds(
        min_variability=0.2, min_gain=0
    )


def test_the_calibration_meets_its_targets():
    rates = {(row["profile"], row["control"]): row["rate"] for row in calibrate_chain(200).iter_rows(named=True)}
    assert rates["standard", "negative"] <= 0.1 and rates["standard", "positive"] >= 0.4
    assert rates["pooled", "negative"] <= 0.05 and rates["pooled", "positive"] >= 0.8
    assert 0.1 < rates["standard", "equal"] < 0.3
