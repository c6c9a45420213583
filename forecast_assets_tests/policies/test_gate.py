import json
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.core.tables import SCORES
from forecast_assets.policies.gate.choice import PROOFS, GateDecision, choose, what_would_change
from forecast_assets.policies.gate.evidence import Evidence, EvidenceState, examine
from forecast_assets.policies.gate.rules import RULES
from forecast_assets.scoring.slice_losses import Slices
from forecast_assets.stats import log_evidence
from forecast_assets_tests.policies.score_tables import DAY, LATER, LOSSES, START, in_slice, noisy, product, scores_of


@dataclass
class Outcome:
    evidence: Evidence
    decision: GateDecision

    @property
    def choice(self):
        return self.decision.choices.row(0, named=True)

    def of(self, method):
        return self.evidence.table.filter(method=method).row(0, named=True)


def look(
    scores,
    config=None,
    *,
    after=None,
    cutoff=LATER,
    edited=(),
    incumbent=(),
    barred=(),
    terms="",
    losses=LOSSES,
    build="a",
):
    config = config or product()
    identities = {method: f"{2 if method in edited else 1}:{build}" for method in scores["method"].unique()}
    state = EvidenceState.model_validate_json(after.evidence.state.model_dump_json()) if after else EvidenceState()
    slices = Slices(scores, config, cutoff)
    evidence = examine(slices, losses, identities, terms, state)
    proofs = after.decision.proofs if after else PROOFS.empty()
    rest = in_slice(*incumbent), in_slice(*barred), proofs
    return Outcome(evidence, choose(evidence.table, slices, losses, identities, *rest))


@pytest.fixture(scope="module")
def errors():
    return noisy(200, blend=1, equal_weight=1.6, better=0.6, same=1)


@pytest.fixture(scope="module")
def scores(errors):
    return scores_of(errors)


@pytest.fixture(scope="module")
def first(scores):
    return look(scores)


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_promotes_the_better_candidate_only(scores, errors, rule):
    outcome = look(scores, product(rule=rule))
    stage = "on trial" if rule == "sequential" else "proved"
    assert outcome.decision.proofs.select("method", "stage").rows() == [("better", stage)]
    assert outcome.choice["stage"] == stage
    assert stage in outcome.choice["reason"]
    assert (outcome.choice["method"], outcome.choice["rule"], outcome.choice["n"]) == ("better", rule, 800)
    assert outcome.choice["backtest_error"] == pytest.approx(np.abs(errors["better"]).mean())
    assert bool(outcome.evidence.summary["warnings"]) == (rule != "sequential")


def test_evidence_is_the_weakest_comparison_and_the_threshold_counts_the_others(first, errors):
    gains = (np.abs(errors["blend"]) - np.abs(errors["same"])).mean(axis=1)
    assert first.of("same")["hardest_reference"] == "blend"
    assert first.of("same")["log_e"] == pytest.approx(log_evidence(gains))
    assert np.exp(first.of("better")["log_e_needed"]) == pytest.approx(20 - np.exp(log_evidence(gains)))
    summary = json.loads(json.dumps(first.evidence.summary, allow_nan=False))
    assert summary["discoveries"] == {
        "bh": {"found": 3, "tested": 4},
        "e_bh": {"found": 1, "tested": 2, "threshold": 20},
    }
    assert summary["agreement"]["all_rules"] == summary["agreement"]["slices"] == 1


def test_the_winners_curse_annotates_the_methods_that_could_be_served(first):
    best = first.of("better")
    assert best["loss"] <= best["loss_bootstrap"] < best["loss_upper"]
    assert first.of("blend")["loss_hybrid"] is None
    assert first.of("same")["loss_bootstrap"] is None


def test_with_nothing_proved_the_best_reference_is_served_and_the_price_shown(scores):
    early = look(scores.filter(pl.col("round") < START + 20 * DAY))
    assert early.choice["method"] == "blend"
    assert early.of("better")["e_bh"] is None
    price = early.decision.price.row(0, named=True)
    assert (price["best_method"], price["excess"] > 0.15) == ("better", True)
    assert "20 rounds in common with the references, and the test starts at 30" in price["lacks"]
    assert "equal_weight would take over" in what_would_change(
        early.evidence.table, product(), None, "temp", "D1", "blend"
    )


def test_a_served_minimum_has_no_price_and_explain_names_the_next_candidate(first):
    assert first.decision.price.is_empty()
    words = what_would_change(first.evidence.table, product(), None, "temp", "D1", "better")
    assert "nearest to promotion is same: its evidence against blend is 0." in words


def test_min_rounds_delays_every_rule(scores):
    outcome = look(scores, product(min_rounds=201))
    assert not any(outcome.of("better")[rule] for rule in RULES)
    assert "starts at 201" in outcome.decision.price["lacks"][0]


def test_an_exact_tie_goes_to_equal_weight(errors):
    tied = scores_of({"blend": errors["blend"] * (1 - 1e-15), "equal_weight": errors["blend"]})
    assert look(tied).choice["method"] == "equal_weight"


def test_with_no_evidence_the_default_is_served(scores):
    assert look(SCORES.empty()).decision.choices.is_empty()
    for outcome in (look(scores, cutoff=START), look(scores_of({"blend": [2.0] * 7, "equal_weight": [1.0] * 7}))):
        assert outcome.choice["method"] == "blend"
        assert "default" in outcome.choice["reason"]
    unopposed = look(scores.filter(method="better"))
    assert (unopposed.choice["method"], unopposed.choice["backtest_error"]) == ("blend", None)
    assert "No reference of temp" in unopposed.evidence.summary["warnings"][0]


def test_references_are_ranked_on_common_cases():
    hard_start = np.r_[[50.0] * 20, [1.0] * 80]
    scores = scores_of({"blend": hard_start, "equal_weight": np.where(hard_start > 1, np.nan, 2)})
    assert look(scores).choice["method"] == "blend"


def test_a_method_that_covers_too_little_is_not_eligible(errors):
    patchy = errors["better"].copy()
    patchy[:, 0] = np.nan
    outcome = look(scores_of(errors | {"better": patchy}))
    assert outcome.choice["method"] == "blend"
    assert "covers 75% of the cases, and needs 80%" in outcome.decision.price["lacks"][0]


def test_coverage_leaves_out_the_warm_up_and_the_distant_past():
    errors = noisy(900, cases=1, blend=1, equal_weight=1, fitted=1, newcomer=1, late=1)
    errors["blend"][:300] = errors["fitted"][:300] = errors["newcomer"][:500] = errors["late"][:827] = np.nan
    outcome = look(scores_of(errors))
    assert [outcome.of(name)["coverage"] for name in ("blend", "fitted", "newcomer", "late")] == [1, 1, 1, 0.2]


@pytest.mark.parametrize(("spans", "eligible"), [(1, False), (2, True)])
def test_many_cases_of_few_valid_times_are_not_enough(spans, eligible):
    start = pl.lit(START) + pl.duration(days=pl.col("round").dt.day() % spans * 4)
    scores = scores_of({"blend": np.ones((20, 4))}).with_columns(
        first_valid=start, last_valid=start + 3 * DAY, valid_times=4
    )
    assert look(scores).of("blend")["eligible"] is eligible


@pytest.mark.parametrize("share", [0, 0.3])
def test_adding_a_method_that_abstains_changes_no_verdict(errors, first, share):
    sparse = np.where(np.random.default_rng(5).random((230, 4)) < share, 0.01, np.nan)
    padded = {name: np.vstack([values, np.full((30, 4), np.nan)]) for name, values in errors.items()}
    outcome = look(scores_of(padded | {"sparse": sparse}))
    assert_frame_equal(outcome.evidence.table.filter(pl.col("method") != "sparse"), first.evidence.table)
    assert_frame_equal(outcome.decision.choices, first.decision.choices)


def test_looking_again_or_at_shuffled_rows_changes_nothing(scores, first):
    shuffled = scores.sample(fraction=1, shuffle=True, seed=0)
    for again in (look(scores, after=first, cutoff=LATER + DAY, incumbent=["better"]), look(shuffled)):
        assert again.evidence.state == first.evidence.state
        assert_frame_equal(again.evidence.table, first.evidence.table, check_exact=True)
        assert_frame_equal(again.decision.choices, first.decision.choices, check_exact=True)
        assert_frame_equal(again.decision.proofs, first.decision.proofs)


def test_only_due_rounds_count_and_bets_continue_from_the_cursor(scores, first):
    earlier = look(scores, cutoff=START + 100 * DAY)
    assert earlier.of("better")["rounds"] == 99
    assert look(scores, after=earlier).evidence.state == first.evidence.state


def test_bets_are_revised_only_for_an_edited_method_or_config(errors, first):
    revised = scores_of(errors | {"better": errors["better"] * 3, "same": errors["same"] / 3})

    def changed(**edits):
        outcome = look(revised, after=first, **edits)
        return [outcome.of(name)["betting_log_e"] != first.of(name)["betting_log_e"] for name in ("better", "same")]

    assert changed() == [False, False]
    assert changed(edited=["same"]) == [False, True]
    assert changed(edited=["blend"]) == changed(terms="other") == [True, True]


def test_a_retired_version_raises_the_threshold_once_and_spares_other_proofs(scores, first):
    edited = look(scores, after=first, edited=["same"], cutoff=LATER + DAY)
    needed = [np.exp(outcome.of("better")["log_e_needed"]) for outcome in (first, edited)]
    assert needed[1] == pytest.approx(needed[0] + 9)
    assert look(scores, after=edited, edited=["same"]).of("better")["retired_versions"] == 1
    assert_frame_equal(edited.decision.proofs, first.decision.proofs)


def test_a_promotion_is_sticky_until_the_method_or_the_terms_change_or_it_is_demoted(errors, first):
    faded = scores_of(errors | {"better": errors["better"] * 1.6})
    kept = look(faded, after=first)
    assert (kept.of("better")["sequential"], kept.choice["method"]) == (False, "better")
    for outcome in (
        look(faded, after=first, edited=["better"]),
        look(faded, after=first, barred=["better"]),
        look(faded, product(alpha=0.01), after=first),
    ):
        assert (outcome.choice["method"], outcome.decision.proofs.height) == ("blend", 0)


def test_an_upgrade_is_no_new_try_and_keeps_promotions_and_bets(errors, first):
    upgraded = first
    for build in "bc":
        upgraded = look(scores_of(errors), after=upgraded, build=build, cutoff=LATER + DAY)
    assert_frame_equal(upgraded.evidence.table, first.evidence.table)
    assert_frame_equal(upgraded.decision.proofs.drop("identity"), first.decision.proofs.drop("identity"))
    assert upgraded.evidence.state.slices[0].cursors == first.evidence.state.slices[0].cursors


def looks(errors, days):
    scores, outcome = scores_of(errors), None
    for count in days:
        incumbent = [outcome.choice["method"]] if outcome else []
        outcome = look(scores, after=outcome, cutoff=START + (count + 1) * DAY, incumbent=incumbent)
        yield outcome


def test_a_trial_is_proved_once_its_evidence_spans_a_year_and_then_stays():
    errors = noisy(400, blend=1, better=0.6)
    errors["better"][365:] *= 8
    outcomes = list(looks(errors, (100, 364, 365, 385)))
    assert [each.choice["stage"] for each in outcomes[:3]] == ["on trial", "on trial", "proved"]
    assert "proved" not in outcomes[1].choice["reason"]
    proof = outcomes[3].decision.proofs.select("stage", "promoted_at", "proved_at", "rounds").row(0)
    assert proof == ("proved", START + 101 * DAY, START + 366 * DAY, 365)


def test_a_trial_goes_back_while_it_is_behind_although_its_old_evidence_stands():
    errors = noisy(230, blend=1, better=0.5)
    errors["better"][200:204] = errors["blend"][200:204] * 1.2
    outcomes = list(looks(errors, (200, 201, 204, 230)))
    assert all(each.of("better")["sequential"] for each in outcomes)
    assert [each.choice["method"] for each in outcomes] == ["better", "blend", "blend", "better"]
    assert "The trial of better has ended" in outcomes[1].choice["reason"]
    assert "behind the best reference" in outcomes[2].decision.price["lacks"][0]


def test_a_candidate_with_one_good_season_costs_little_and_is_never_proved():
    errors = noisy(372, blend=1, seasonal=1)
    errors["seasonal"] *= np.where(np.arange(372) % 365 < 122, 0.5, 1.4)[:, None]
    days, loss = range(15, 366, 7), {name: np.abs(each).sum(axis=1) for name, each in errors.items()}
    choices = [outcome.choice for outcome in looks(errors, days)]
    assert {each["stage"] for each in choices} == {None, "on trial"}
    served = sum(loss[choice["method"]][day : day + 7].sum() for day, choice in zip(days, choices, strict=True))
    assert served <= 1.015 * loss["blend"][15:].sum()


@pytest.mark.parametrize(("days", "stage"), [(300, "on trial"), (400, "proved")])
def test_a_format_1_proof_goes_on_as_a_trial_until_its_evidence_spans_a_year(days, stage):
    (earlier,) = looks(errors := noisy(400, blend=1, better=0.6), [200])
    stored = earlier.decision.proofs.with_columns(proved_at="promoted_at", identity=pl.lit("a"))
    earlier.decision = replace(earlier.decision, proofs=stored.drop("stage", "promoted_at", "last_round"))
    later = look(scores_of(errors), after=earlier, cutoff=START + days * DAY)
    assert later.decision.proofs.select("stage", "promoted_at").rows() == [(stage, START + 201 * DAY)]


def test_a_demoted_method_is_not_served_however_strong_its_evidence(scores):
    outcome = look(scores, barred=["better", "blend"], incumbent=["better"])
    assert outcome.choice["method"] == "equal_weight"
    assert "live gate" in outcome.decision.price["lacks"][0]
    assert look(scores, cutoff=START, barred=["blend"]).choice["method"] == "equal_weight"


@pytest.mark.parametrize(("deficit", "rounds", "retained"), [(0.01, 100, True), (0.3, 100, False), (0.01, 7, False)])
def test_the_incumbent_stays_unless_it_is_worse_by_a_standard_error(deficit, rounds, retained):
    noise = np.random.default_rng(0).standard_normal((rounds, 2))
    scores = scores_of({"blend": np.full((rounds, 2), 10), "equal_weight": 10 + deficit + noise - noise.mean()})
    scores = scores.with_columns(last_valid=pl.col("last_valid") + DAY / 2)
    outcome = look(scores, incumbent=["equal_weight"])
    assert outcome.of("equal_weight")["eligible"]
    assert (outcome.choice["method"], outcome.choice["retained"]) == ("equal_weight" if retained else "blend", retained)


def test_an_unproved_incumbent_is_not_retained(scores):
    assert look(scores.filter(pl.col("method") != "better"), incumbent=["same"]).choice["method"] == "blend"


def test_pooled_buckets_share_a_verdict_and_keep_their_own_errors(errors):
    longer = {name: 2 * values[:190] for name, values in errors.items()}
    scores = pl.concat([scores_of(errors, lead=3, bucket="D3-4"), scores_of(longer, lead=5, bucket="D5-7")])
    outcome = look(scores, cutoff=START + 195 * DAY)
    pool = outcome.of("better")
    assert (pool["lead_bucket"], pool["overlap"], pool["rounds"]) == ("D3-4 + D5-7 + D8-10", 5, 190)
    choices = outcome.decision.choices
    assert choices.select("lead_bucket", "method", "n").rows() == [("D3-4", "better", 800), ("D5-7", "better", 760)]
    assert choices["backtest_error"][1] == pytest.approx(np.abs(longer["better"]).mean())
    assert choices["reason"].str.contains("D3-4, D5-7 are pooled").all()


def test_each_series_gets_its_own_choice(errors):
    swapped = errors | {"better": errors["same"], "same": errors["better"]}
    outcome = look(pl.concat([scores_of(errors, series="a"), scores_of(swapped, series="b")]))
    assert outcome.decision.choices.select("series", "method").rows() == [("a", "better"), ("b", "same")]


def test_a_squared_loss_is_reported_by_its_root():
    outcome = look(scores_of({"blend": [3.0] * 9}, power=2), losses={"temp": "squared"})
    assert outcome.choice["backtest_error"] == 3
