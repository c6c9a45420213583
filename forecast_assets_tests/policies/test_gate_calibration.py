import numpy as np
import polars as pl
import pytest

from forecast_assets.policies.gate.calibration import calibrate_confidence_sets, calibrate_gate, first_promotions
from forecast_assets.policies.gate.calibration_scenarios import SCENARIOS
from forecast_assets.policies.gate.evidence import EvidenceState, examine
from forecast_assets.scoring.slice_losses import Slices
from forecast_assets_tests.policies.score_tables import DAY, LOSSES, START, product, scores_of


@pytest.mark.parametrize("scenario", [s for s in SCENARIOS if s.measures != "power"], ids=lambda s: s.name)
def test_the_methods_of_a_null_scenario_are_equally_good(scenario):
    losses = scenario.draw(np.random.default_rng(0), 2000 // scenario.candidates, 365)
    gains = (losses[:, 0] - losses[:, 1]).mean(axis=1)
    assert losses.shape[1] == scenario.candidates + 1
    assert abs(gains.mean()) < 3.5 * gains.std() / np.sqrt(gains.size)


def test_the_default_gate_holds_alpha_where_the_classic_rules_do_not():
    nulls = [scenario for scenario in SCENARIOS if scenario.measures == "false promotions"]
    table = calibrate_gate(60, looks=200, mcs_every=200, scenarios=nulls)
    assert table["sequential"].max() <= 0.1
    correlated = table.filter(scenario="AR(0.8)").row(0, named=True)
    assert min(correlated["seq_mcs"], correlated["legacy"]) > 0.5


def test_the_default_gate_finds_a_true_gain():
    scenario = next(scenario for scenario in SCENARIOS if scenario.measures == "power")
    assert calibrate_gate(100, mcs_every=1000, scenarios=[scenario])["sequential"][0] >= 0.85


def test_the_simulation_promotes_at_the_same_round_as_the_gate():
    scenario = SCENARIOS[-1]
    losses = scenario.draw(np.random.default_rng(0), 1, 150) * np.array([[1], [0.6]])
    scores = scores_of({"blend": losses[0, 0], "candidate": losses[0, 1]})
    for rule, rounds in first_promotions(losses, scenario, 0.1, mcs_every=1).items():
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
