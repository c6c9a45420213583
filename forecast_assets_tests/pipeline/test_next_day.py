"""A large panel's next day takes up the lessons of the last backtest origin, and no result depends on the store."""

import pickle

import numpy as np
import polars as pl
import pytest

from forecast_assets.backtest.teaching import lessons_in
from forecast_assets.core.tables import SOURCES
from forecast_assets.methods.base import Method
from forecast_assets.methods.pooled.learner import GlobalLearner
from forecast_assets.panel.panel import Panel, Stored
from forecast_assets.pipeline.steps.forecasts import _forecast_apart
from forecast_assets.serving.served import InForce
from forecast_assets_tests.products import day, run, stored, utc, write_product

SERIES, DAYS, HORIZON = 64, 75, 4
SIMPLE = ["ADIDA", "IMAPA", "CrostonClassic", "CrostonSBA"]


def shop(root, days, **settings):
    random, number = np.random.default_rng(0), np.tile(np.arange(DAYS + HORIZON), SERIES)
    promo = 1.0 * (random.random(len(number)) < 0.2)
    columns = {
        "series": np.repeat([f"item{each}" for each in range(SERIES)], DAYS + HORIZON),
        "time": [day(int(each)) for each in number],
        "value": np.where(number < days, random.poisson(0.4 + promo), np.nan),
        "promo": promo,
    }
    rows = pl.DataFrame(columns, nan_to_null=True).filter(number < days + HORIZON)
    usual = {"frequency": "day", "horizon": HORIZON, "preset": "fast", "covariates": {"known": ["promo"]}}
    backtest = {"shard_cells": 3000, "windows": 1, "step": 5}
    return write_product(root, "shop", rows, **usual, exclude=SIMPLE, backtest=backtest, **settings)


def first_shard(ran):
    planned = ran.planned
    return planned.backtest(next(iter(planned.folds)))


@pytest.fixture
def trained(monkeypatch):
    """The rows of each training but the audit's."""
    found, train = [], GlobalLearner._trained

    def counted(self, *given):
        found.extend([self.rows] * (self.trees > 10))
        return train(self, *given)

    monkeypatch.setattr(GlobalLearner, "_trained", counted)
    return found


def test_the_next_day_trains_nothing_and_equals_a_first_run_whatever_is_lost_or_known_later(tmp_path, trained):
    ran = run(shop(tmp_path / "nightly", 71))
    first = first_shard(ran)
    assert ["TSB" in first.forecasts(fold).points for fold in first.plan] == [True, False]
    demoted = pl.DataFrame({"series": first.design.truth.series, "variable": "value", "method": "TSB", "pinned": False})
    as_served = ran.planned.lineup.as_served(first, InForce("", demoted))
    assert np.isfinite(as_served.forecasts(first.plan[-1]).points["TSB"]).any()
    assert sorted(trained) == [20_000, 20_000, 40_000, 40_000]
    trained.clear()
    nightly = shop(tmp_path / "nightly", 72)
    backtest = first_shard(run(nightly, until="forecasts"))
    assert not trained
    replayed = first_shard(run(shop(tmp_path / "replayed", DAYS), day(71), until="forecasts"))
    served = backtest.forecasts(backtest.plan[-1])
    np.testing.assert_array_equal(replayed.forecasts(replayed.plan[-1]).points["blend"], served.points["blend"])

    stored(nightly.store, f"folds/{served.fold.forecasts}.parquet").unlink()
    for folds in (1, 2):  # as a worker is sent it: with the lessons, and after they are damaged
        made, _ = _forecast_apart(pickle.loads(pickle.dumps(backtest)))
        assert len(made) == folds
        np.testing.assert_array_equal(made[-1].points["blend"], served.points["blend"])
        stored(nightly.store, f"folds/{backtest.plan[-2].forecasts}-lessons.parquet").write_text("damaged")


def test_a_model_stops_resting_once_it_is_named_as_a_reference(tmp_path):
    for references in (["blend"], ["blend", "TSB"]):
        backtest = first_shard(run(shop(tmp_path, 71, references=references), until="forecasts"))
        assert ("TSB" in backtest.forecasts(backtest.plan[-1]).points) == ("TSB" in references)


@pytest.mark.parametrize(("weight", "resting"), [(0.04, ["a", "b"]), (0.06, [])])
def test_minor_models_rest_only_if_together_they_weigh_little_in_every_forecast(weight, resting):
    models = [Method(name, "series", minor=name != "c") for name in "abc"]
    assert lessons_in({}, models, dict.fromkeys("abc", np.array([0, weight])))["resting"].tolist() == resting


@pytest.mark.parametrize("policy", ["gate", "champion"])
def test_a_policy_that_compares_served_folds_keeps_no_lessons(tmp_path, policy):
    backtest = first_shard(run(shop(tmp_path, 71, policy=policy), until="fold_plan"))
    assert backtest.design.teacher(backtest.plan) is None


@pytest.mark.parametrize(
    ("series", "number", "value", "reads"), [("a", 8, 3, 0), ("a", 7, 0, 0), ("a", 1, 1, 1), ("b", 8, 0, 1)]
)
def test_old_periods_are_read_only_for_a_case_that_needs_them(tmp_path, series, number, value, reads):
    config, now, read = shop(tmp_path, 10).config, utc(2024, 1, 20), []
    times = [utc(2024, 1, each) for each in (1, 6, 8, 2)]
    rows = pl.DataFrame({"series": list("aaab"), "variable": "value", "time": times, "value": [1.0, 2, 3, 4]})
    whole, recent = (Panel.prepare(config, Stored(each, SOURCES.empty(), now)) for each in (rows, rows[1:3]))
    panel = recent.end_of(lambda: read.append(1) or whole.packed).variables["value"]
    found = panel.outcomes(pl.DataFrame({"series": series, "valid_time": utc(2024, 1, number)}), now)
    assert (found.item(), len(read)) == (value, reads)
