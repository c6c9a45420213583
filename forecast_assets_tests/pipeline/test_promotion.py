"""Promotion, demotion and the operator's overrides, through whole runs."""

from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets import Forecast, InputError, register_method
from forecast_assets.core.tables import CASE
from forecast_assets.pipeline.commands import by_hand
from forecast_assets.pipeline.commands.prediction import predict
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.policies.demotions import Scope
from forecast_assets.report.words.answer import answer
from forecast_assets.report.words.explain import explain
from forecast_assets.serving.ledger import Ledger
from forecast_assets_tests.products import day, run, sparse_sales, table, utc, weather, write_product, write_weather

REFERENCES = {"blend", "equal_weight", "best_provider"}


class Offset:
    """North's forecast, plus a constant."""

    def __init__(self, by=0.0):
        self.by = by

    def fit(self, training):
        pass

    def predict(self, cases):
        return Forecast(cases.sources["north"] + self.by)


def methods_served(product):
    approvals = table(product, "releases")["method"]
    return approvals.filter(approvals.ne_missing(approvals.shift())).to_list()


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A source that is far better, breaks for three weeks from day 126, and recovers."""
    truth, sources = weather(182, good=lambda number: 4.0 if 126 <= number < 147 else 0.1, equal=lambda _: 0.71)
    product = write_weather(tmp_path_factory.mktemp("story"), truth, sources)
    run(product, day(28))
    run(product, day(105), day(174))
    return product


def test_a_better_source_is_promoted_and_an_equal_one_never(story):
    assert "good" in methods_served(story)
    assert "equal" not in methods_served(story)
    assert methods_served(story)[0] in REFERENCES


def test_the_live_gate_demotes_it_when_it_breaks_and_hears_it_again(story):
    verdicts = table(story, "live_ledger").filter(method="good")
    demoted = verdicts.filter(verdict="demoted").row(0, named=True)
    assert demoted["cutoff"].date() == day(133)
    assert demoted["live_error"] > 1.5 * demoted["backtest_error"]
    assert (demoted["mode"], demoted["replacement"] in REFERENCES) == ("replay", True)
    later = verdicts.filter(pl.col("cutoff") > demoted["cutoff"])
    assert later["cutoff"][0].date() == day(147)
    assert later["verdict"].unique(maintain_order=True).to_list()[:2] == ["still demoted", "returned"]
    week_after = table(story, "served").filter(pl.col("issue_time").dt.date().is_between(day(133), day(139)))
    assert set(week_after["method"]) == {demoted["replacement"]}


def test_each_issue_is_served_under_the_release_in_force_at_its_time(story):
    approvals = table(story, "releases").select("visible_at", expected="release_id", selected="method")
    served = table(story, "served").join_asof(approvals, left_on="issue_time", right_on="visible_at")
    assert served["release_id"].eq_missing(served["expected"]).all()
    assert served.filter(pl.col("expected").is_null())["status"].unique().to_list() == ["degraded"]
    assert served.drop_nulls("expected").select((pl.col("method") == pl.col("selected")).all()).item()


def test_verification_equals_a_plain_join_of_served_forecasts_and_truth(story):
    truth = table(story, "panel").select("series", valid_time="time", truth="value")
    served = table(story, "served").join(truth, on=["series", "valid_time"]).filter(method="good")
    expected = served.group_by("release_id").agg(mae=(pl.col("forecast") - pl.col("truth")).abs().mean())
    assert_frame_equal(
        table(story, "verification").filter(method="good").select("release_id", "mae"), expected, check_row_order=False
    )


def test_the_leaderboard_equals_a_plain_join_of_sources_and_truth(story):
    truth = table(story, "panel").select("series", valid_time="time", truth="value")
    errors = (
        table(story, "sources")
        .join(truth, on=["series", "valid_time"])
        .with_columns(error=pl.col("value") - pl.col("truth"))
    )
    expected = errors.group_by(method="source").agg(
        n=pl.len().cast(pl.Int64), mae=pl.col("error").abs().mean(), bias=pl.col("error").mean()
    )
    board = table(story, "leaderboard").join(expected, on="method", how="semi")
    assert_frame_equal(board.select(expected.columns), expected, check_row_order=False)


def test_a_period_that_is_hard_for_every_method_demotes_none(tmp_path):
    truth, sources = weather(126, good=lambda _: 0.1)
    shock = np.random.default_rng(1).normal(0, 6, truth.height) * (truth["time"] >= day(98)).to_numpy()
    product = write_weather(tmp_path, truth.with_columns(pl.col("value") + shock), sources)
    run(product, day(84), day(118))
    verdicts = set(table(product, "live_ledger")["verdict"])
    assert "replacement blocked" in verdicts
    assert "demoted" not in verdicts


def test_adding_a_method_that_abstains_changes_no_verdict(tmp_path):
    register_method("silent", Offset, by=float("nan"))
    data = weather(105, good=lambda _: 0.1)
    plain, crowded = write_weather(tmp_path / "a", *data), write_weather(tmp_path / "b", *data, methods=["silent"])
    for product in (plain, crowded):
        run(product, day(77), day(97))
    assert "good" in methods_served(plain)
    assert_frame_equal(table(plain, "evidence"), table(crowded, "evidence"))
    assert_frame_equal(*(table(each, "served").drop("release_id") for each in (plain, crowded)))
    assert "silent has no scores" in Published(crowded).evaluation.warnings[0]


def test_editing_one_method_keeps_the_others_evidence(tmp_path):
    data = weather(140, good=lambda _: 0.1)

    def cursors(product):
        return {
            (each.method, each.reference): each for each in Ledger(product.store).state().evidence.slices[0].cursors
        }

    products = []
    for name, later_offset in (("kept", 0.5), ("edited", 0.6)):
        for offset, when in ((0.5, day(119)), (later_offset, day(126))):
            methods = [{"use": f"{__name__}:Offset", "params": {"by": offset}}]
            product = write_weather(tmp_path / name, *data, methods=methods)
            run(product, when)
        products.append(product)
    kept, edited = map(cursors, products)
    assert kept["good", "blend"] == edited["good", "blend"]
    assert kept["Offset", "blend"].identities != edited["Offset", "blend"].identities
    assert table(products[1], "proofs").select("method", "promoted_at").rows() == [("good", utc(2024, 5, 6))]
    assert table(products[1], "evidence").filter(method="good")["retired_versions"].item() == 1
    assert len(Ledger(products[1].store).approvals()) == 1


def test_a_demand_method_that_goes_wrong_in_service_is_demoted(tmp_path):
    season = np.tile([9, 0, 0, 7, 0, 0, 12, 0, 0, 5, 0, 0], 5).astype(float)
    noise = np.random.default_rng(0).random((6, 60))
    sales = sparse_sales(months=60).with_columns(value=((season > 0) * (season + 2 * noise)).ravel())
    # The planner knows each month's sales, until 2025.
    said = pl.when(pl.col("time").dt.year() < 2025).then(pl.col("value") + 0.05).otherwise(pl.col("value") + 0.9)
    plan = pl.concat(
        sales.select(
            "series",
            value=said,
            source=pl.lit("planner"),
            valid_time="time",
            issue_time=pl.col("time").dt.offset_by(f"-{ahead}mo1d"),
        )
        for ahead in range(6)
    )
    product = write_product(tmp_path, "sales", sales, plan, policy="champion", horizon=3)
    run(product, date(2024, 12, 1), date(2025, 3, 1))
    assert set(table(product, "releases").filter(approval=1)["method"]) == {"planner"}
    demoted = table(product, "live_ledger").filter(verdict="demoted")
    assert demoted.select("cutoff", "demand_class", "method", "replacement").rows() == [
        (utc(2025, 4, 1), "intermittent", "planner", "SeasonalNaive")
    ]
    assert "planner" not in table(product, "forecasts")["method"]
    assert "about the same error as repeating last year" in answer(Published(product)).headline


@pytest.fixture
def released(tmp_path):
    product = write_weather(tmp_path, *weather(70))
    run(product, day(42))
    return product


def test_pin_then_unpin_is_logged_as_a_b_a(released):
    first, before = Ledger(released.store).last(), table(released, "forecasts")
    pinned = by_hand.pin(released, Scope(), "south", "the vendor's contract")
    assert_frame_equal(table(released, "forecasts").select(*CASE), before.select(*CASE))
    assert set(predict(released).forecasts["method"]) == set(table(released, "forecasts")["method"]) == {"south"}
    assert by_hand.pin(released, Scope(), "south", "the vendor's contract").approval is None
    by_hand.unpin(released, Scope(), "the contract ended")
    log = table(released, "approvals")
    assert log.select("approval", "action", "release_id").rows() == [
        (1, "partition", first.release_id),
        (2, "pin", pinned.release_id),
        (None, "pin", pinned.release_id),
        (3, "unpin", first.release_id),
    ]
    assert log["visible_at"].is_sorted()
    ledger = Ledger(released.store)
    assert ledger.in_force(utc(2024, 1, 1)) is None
    assert [ledger.in_force(time).approval for time in (first.cutoff, pinned.visible_at, datetime.now(UTC))] == [
        1,
        2,
        3,
    ]


def test_a_pin_outlasts_later_runs_and_carries_its_methods_figures(released):
    mae = table(released, "leaderboard").filter(method="south")["mae"].item()
    pinned = by_hand.pin(released, Scope(variable="value"), "south", "why not")
    assert run(released, day(49)).committed[0].release_id == pinned.release_id
    assert table(released, "release").select("method", "pinned", "backtest_error").row(0) == (
        "south",
        True,
        pytest.approx(mae),
    )
    assert "until `unpin`" in "\n".join(explain(Published(released), Scope()))


def test_a_rollback_holds_until_it_is_lifted(tmp_path):
    product = write_weather(tmp_path, *weather(112, good=lambda _: 0.1))
    run(product, day(21))
    run(product, day(84))
    first, second = (entry.release_id for entry in Ledger(product.store).approvals())
    assert by_hand.rollback(product, "it looks odd").release_id == first
    assert run(product, day(91)).committed[0].release_id == first
    with pytest.raises(InputError, match="no earlier release"):
        by_hand.rollback(product, "further")
    assert by_hand.lift(product, "it was fine").release_id == second


@pytest.mark.parametrize(
    ("scope", "method", "words"),
    [(Scope(), "east", "not a method"), (Scope(lead_bucket="D9"), "south", "No slice has lead_bucket 'D9'")],
)
def test_a_wrong_pin_is_refused(released, scope, method, words):
    with pytest.raises(InputError, match=words):
        by_hand.pin(released, scope, method, "a slip")
    assert len(Ledger(released.store).entries()) == 1


def test_predict_uses_current_data_and_decides_nothing(released):
    result = predict(released)
    assert (result.status, result.release_id) == ("ok", Ledger(released.store).last().release_id)
    assert result.forecasts["valid_time"].dt.date().unique().sort().to_list() == [day(68), day(69)]
    assert [text.split(":")[0] for text in result.stale] == ["observations", "north", "south"]
    assert len(Ledger(released.store).entries()) == 1
    predict(released)
    assert table(released, "served").filter(pl.col("valid_time").dt.date() == day(69)).height == 3


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"gate": {"alpha": 0.05}}, "the config has changed"),
        ({"variables": {"value": {"semantics": "max"}}}, "semantics have changed"),
        ({"methods": [{"use": "equal_weight", "version": "2"}]}, "equal_weight has changed or gone"),
    ],
)
def test_predict_is_degraded_when_the_release_no_longer_matches(released, settings, reason):
    result = predict(write_weather(released.root, *weather(70), **settings))
    assert (result.status, result.release_id) == ("degraded", None)
    assert reason in result.reasons[0]
    assert result.forecasts.select("method", "release_id", "status").unique().rows() == [("blend", None, "degraded")]


def test_predict_with_no_approval_serves_the_default(tmp_path):
    product = write_product(tmp_path, "sales", sparse_sales())
    result = predict(product)
    assert (result.status, result.reasons) == ("degraded", ("there is no approved release yet",))
    assert result.forecasts.height == 36
    assert not Ledger(product.store).entries()


def test_a_forecast_of_a_period_that_is_not_over_is_live(tmp_path):
    today = date.today()
    months = (today.year - 2021) * 12 + today.month - 1
    product = write_product(tmp_path, "sales", sparse_sales(months=months))
    run(product, date(today.year - 1, 1, 1))
    run(product)
    modes = table(product, "served").group_by("issue_time", maintain_order=True).agg(pl.col("mode").unique())
    assert modes["mode"].to_list() == [["replay"], ["live"]]
