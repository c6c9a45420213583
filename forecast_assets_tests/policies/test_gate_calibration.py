import numpy as np
import polars as pl
import pytest

from forecast_assets.policies.gate.calibration import (
    calibrate_confidence_sets,
    calibrate_gate,
    classic_promotions,
    staged_promotions,
)
from forecast_assets.policies.gate.calibration_scenarios import ONE_GOOD_SEASON, SCENARIOS
from forecast_assets.policies.gate.evidence import EvidenceState, examine
from forecast_assets.scoring.slice_losses import Slices
from forecast_assets_tests.policies.score_tables import DAY, LOSSES, START, product, scores_of

NULLS = [each for each in SCENARIOS if each.measures != "power" and each is not ONE_GOOD_SEASON]


@pytest.mark.parametrize("scenario", NULLS, ids=lambda s: s.name)
def test_the_methods_of_a_null_scenario_are_equally_good(scenario):
    losses = scenario.draw(np.random.default_rng(0), 2000 // scenario.candidates, 365)
    gains = (losses[:, 0] - losses[:, 1]).mean(axis=1)
    assert losses.shape[1] == scenario.candidates + 1
    assert abs(gains.mean()) < 3.5 * gains.std() / np.sqrt(gains.size)


@pytest.mark.parametrize("scenario", NULLS, ids=lambda s: s.name)
def test_the_default_gate_proves_an_equal_method_in_at_most_alpha_of_runs(scenario):
    losses = scenario.draw(np.random.default_rng(0), max(10, 60 // scenario.candidates), 420)
    assert np.isfinite(staged_promotions(losses, scenario, 0.1).proof).mean() <= 0.1


def test_the_classic_rules_do_not_hold_alpha_under_autocorrelation():
    scenarios = [each for each in NULLS if each.name == "AR(0.8)"]
    row = calibrate_gate(60, looks=200, mcs_every=200, scenarios=scenarios).row(0, named=True)
    assert min(row["seq_mcs"], row["legacy"]) > 0.5 > 0.1 >= row["sequential"]


def test_one_good_season_starts_a_trial_that_costs_little():
    row = calibrate_gate(40, looks=365, mcs_every=1000, scenarios=[ONE_GOOD_SEASON]).row(0, named=True)
    assert (row["sequential"] > 0.9, row["proved"]) == (True, 0)
    assert 1 < row["served_loss"] < 1.015


def test_the_default_gate_finds_a_true_gain():
    scenario = next(scenario for scenario in SCENARIOS if scenario.measures == "power")
    row = calibrate_gate(60, mcs_every=1000, scenarios=[scenario]).row(0, named=True)
    assert row["sequential"] >= 0.85
    assert row["proved"] >= 0.75


def test_the_simulation_promotes_at_the_same_round_as_the_gate():
    scenario = SCENARIOS[-1]
    losses = scenario.draw(np.random.default_rng(0), 1, 150) * np.array([[1], [0.6]])
    scores = scores_of({"blend": losses[0, 0], "candidate": losses[0, 1]})
    trial = staged_promotions(losses, scenario, 0.1).trial
    for rule, rounds in (classic_promotions(losses, scenario, 0.1, mcs_every=1) | {"sequential": trial}).items():
        tables = (
            examine(Slices(scores, product(), START + (count + 1) * DAY), LOSSES, {}, "", EvidenceState()).table
            for count in (rounds[0] - 1, rounds[0])
        )
        assert [table[rule].any() for table in tables] == [False, True]


def test_the_default_confidence_set_keeps_its_coverage_under_autocorrelation():
    table = calibrate_confidence_sets(60)
    tied = table.filter(scenario="AR(0.8) losses, all tied").row(0, named=True)
    assert tied["default"] >= 0.8 > tied["classic"]
    assert table.filter(pl.col("scenario").str.contains("0.6"))["default"][0] > 0.5
