"""The four leakage defences, and proof that each can fail."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from forecast_assets import Cases, Forecast, LeakageError, register_method
from forecast_assets.backtest.audit import audit as audit_of
from forecast_assets.backtest.designs import cases as case_building
from forecast_assets.backtest.designs.issues import SourcesDesign
from forecast_assets.backtest.invariants import feature_faults
from forecast_assets.backtest.records import Part
from forecast_assets.core.errors import MissingStepError
from forecast_assets.intake import simulated
from forecast_assets.panel.truth import Truth
from forecast_assets.pipeline.order import STEPS
from forecast_assets.serving.ledger import Ledger
from forecast_assets_tests.products import run, sparse_sales, weather, write_product, write_weather


def backtest_of(product, until="fold_plan"):
    return run(product, until=until).planned.backtest(Part("value"))


def audited(product):
    planned = run(product, until="fold_plan").planned
    return audit_of(list(planned.backtests("Auditing")), planned.lineup.panels.whole.stored)


@pytest.mark.parametrize("leak", ["CentredFeature", "ScaledOnEverything", "KeepsState"])
def test_a_planted_leak_is_named_and_nothing_is_published(leak, tmp_path, monkeypatch):
    monkeypatch.setattr("forecast_assets_tests.leaks.KeepsState.largest", 0.0)
    product = write_product(tmp_path, "sales", sparse_sales(), methods=[f"forecast_assets_tests.leaks:{leak}"])
    with pytest.raises(LeakageError, match=f": {leak} leaks") as raised:
        run(product)
    assert str(raised.value).count(" leaks") == 1
    assert not Ledger(product.store).entries()
    assert not product.store.keys("forecasts/") + product.store.keys("folds/")


def test_a_backfill_from_the_datas_start_does_not_let_kept_state_through(tmp_path, monkeypatch):
    monkeypatch.setattr("forecast_assets_tests.leaks.KeepsState.largest", 0.0)
    product = write_product(tmp_path, "sales", sparse_sales(), methods=["forecast_assets_tests.leaks:KeepsState"])
    with pytest.raises(LeakageError, match="KeepsState"):
        run(product, date(2021, 1, 1), date(2021, 4, 1))
    assert not Ledger(product.store).entries()


def test_no_later_step_gets_past_a_failed_audit(tmp_path):
    product = write_product(
        tmp_path, "sales", sparse_sales(), methods=["forecast_assets_tests.leaks:ScaledOnEverything"]
    )
    planned = run(product, until="fold_plan").run
    steps = {step.name: step for step in STEPS}
    with pytest.raises(LeakageError):
        steps["forecasts"](planned)
    for name in ("scores", "evidence", "release"):
        with pytest.raises(MissingStepError):
            steps[name](planned)


def test_training_on_what_was_issued_but_not_yet_known_is_caught(tmp_path, monkeypatch):
    honest = SourcesDesign.training

    def by_issue_time(self, fold, **options):
        training = honest(self, fold, **options)
        earlier = np.arange(self._timeline.rows(fold).start)
        truth = self.truth.at(self._timeline.cells[earlier], fold.origin + timedelta(days=30))
        return replace(training, cases=self._timeline.issued.cases.rows(earlier), truth=truth)

    monkeypatch.setattr(SourcesDesign, "training", by_issue_time)
    audit = audited(write_weather(tmp_path, *weather(70)))
    assert "training values were not known" in audit.fold_invariants[0]
    assert any(fault.startswith("ewma_grounded leaks") for fault in audit.poisoning_sentinel)
    assert not any(fault.startswith(("equal_weight", "blend")) for fault in audit.poisoning_sentinel)


def test_a_history_that_reaches_past_its_origin_is_caught(tmp_path, monkeypatch):
    honest = Truth.grid
    monkeypatch.setattr(
        Truth, "grid", lambda self, as_of, first, end: honest(self, as_of + timedelta(days=40), first + 1, end + 1)
    )
    sales = sparse_sales().with_columns(pl.col("value") * (1 + pl.int_range(pl.len()) / 1000))
    product = write_product(tmp_path, "sales", sales)
    backtest = backtest_of(product)
    assert "training values were not known" in backtest.design.violations(backtest.plan[-2])[0]


def test_a_feature_from_after_the_issue_time_is_caught(tmp_path, monkeypatch):
    honest = case_building.with_latest_observation
    early = pl.col("known_at") - timedelta(days=1)
    monkeypatch.setattr(
        case_building, "with_latest_observation", lambda cases, truth: honest(cases, truth.with_columns(early))
    )
    audit = audited(write_weather(tmp_path, *weather(70), exclude=["gbm_stack"]))
    assert "not known at their issue time" in audit.feature_audit[0]
    assert any(fault.startswith("persistence leaks") for fault in audit.poisoning_sentinel)


def test_cases_cannot_be_built_with_truth():
    frame = pl.DataFrame({"series": ["a"], "value": [1.0]})
    with pytest.raises(LeakageError, match="value"):
        Cases(frame)
    assert feature_faults(frame, frame) == ["cases hold the column value"]


def test_every_fold_gets_a_fresh_instance(tmp_path):
    class Once:
        used = False

        def fit(self, training):
            assert not self.used
            self.used = True

        def predict(self, cases):
            return Forecast(cases.sources["north"])

    register_method("once", Once)
    made = backtest_of(write_weather(tmp_path, *weather(70), methods=["once"]), "forecasts")
    fitted = [fold for fold in made.plan if fold.fitted]
    assert len(fitted) > 5
    assert all("once" in made.forecasts(fold).points for fold in fitted)


@pytest.mark.parametrize("seed", range(8))
def test_fold_invariants_hold_with_random_delays_and_revisions(seed, tmp_path):
    random = np.random.default_rng(seed)
    truth, sources = weather(80, seed, stations=2)

    def published(rows, most):
        hours = pl.Series(random.integers(25, most, rows.height))
        return rows.with_columns(known_at=pl.col("time").cast(pl.Datetime("us", "UTC")) + pl.duration(hours=hours))

    revisions = published(truth.sample(40, seed=seed).with_columns(pl.col("value") + 1), 900)
    vintages = pl.concat([published(truth, 200), revisions]).unique(["series", "time", "known_at"])
    window = int(random.integers(10, 40))
    backtest = {"warm_up": "14d", "training": "rolling", "rolling": f"{window}d", "refit": ["day", "week"][seed % 2]}
    made = backtest_of(write_weather(tmp_path, vintages, sources, backtest=backtest))

    tested = pl.concat(made.design.cases(fold) for fold in made.plan)
    assert tested.height == tested.n_unique(["series", "valid_time"]) == 160
    for fold in made.plan[:: 5 if seed % 2 == 0 else 1]:
        assert made.design.violations(fold) == []
        if fold.fitted:
            standing = (
                vintages.filter(pl.col("known_at") <= fold.origin)
                .sort("known_at")
                .unique(["series", "time"], keep="last")
            )
            issued = pl.col("time").cast(pl.Datetime("us", "UTC")) - timedelta(hours=12)
            expected = standing.filter(issued > fold.origin - timedelta(days=window))["value"]
            assert sorted(made.design.training(fold, rolling=True).truth) == sorted(expected)


@pytest.mark.parametrize("name", list(simulated.WEATHER_PRODUCTS))
def test_the_sentinel_passes_for_hourly_daily_and_minutely_products_of_one_feed(name, tmp_path):
    feed = simulated.simulate_weather(0)
    end = simulated.SPIKE_AT + timedelta(days=6)
    settings = {key: value for key, value in simulated.WEATHER_PRODUCTS[name].items() if key != "observations"}
    settings["forecasts"] = {key: value for key, value in settings["forecasts"].items() if key != "path"}
    observations, sources = (
        feed.observations.filter(pl.col("time") < end),
        feed.forecasts.filter(pl.col("issue_time") < end),
    )
    audit = audited(product := write_product(tmp_path, name, observations, sources, **settings))
    assert audit.faults == ()
    assert {product.config.default_method, "persistence"} <= set(audit.covered)
    assert len(audit.covered) > 6
