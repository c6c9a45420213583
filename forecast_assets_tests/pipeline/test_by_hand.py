"""Pins and rollbacks of a demand product, and plans that come in a month's first days."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.backtest.designs.demand import DemandDesign
from forecast_assets.backtest.records import Part
from forecast_assets.core.errors import LeakageError
from forecast_assets.pipeline.commands import by_hand
from forecast_assets.pipeline.commands.prediction import predict
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.policies.demotions import Scope
from forecast_assets.report.formats import export
from forecast_assets.report.words.changes import what_changed
from forecast_assets.report.words.explain import explain
from forecast_assets_tests.products import run, sparse_sales, table, utc, write_product

PART1 = Scope(series="part1")


def methods(forecasts, series="part1"):
    return set(forecasts.filter(series=series).select("method", "status").iter_rows())


@pytest.fixture
def product(tmp_path):
    product = write_product(tmp_path, "sales", sparse_sales(), horizon=3)
    run(product, date(2023, 11, 1))
    return product


def test_a_second_rollback_does_not_bring_back_what_the_first_rejected(product):
    before = table(product, "forecasts")
    for method in ("TSB", "Naive"):
        by_hand.pin(product, PART1, method, "a try")
        assert methods(table(product, "forecasts")) == {(method, "ok")}
        entry = by_hand.rollback(product, "it was worse")
        assert_frame_equal(table(product, "forecasts"), before)
    assert "blend now serves 1 slice in place of Naive." in what_changed(product, entry)
    by_hand.unpin(product, PART1, "tidying up")
    by_hand.lift(product, "all is well")
    assert table(product, "approvals").tail(2).select("approval", "action", "approval_reason").rows() == [
        (None, "unpin", "tidying up"),
        (None, "lift", "all is well"),
    ]


@pytest.mark.parametrize(
    "settings", [{"horizon": 5}, {"policy": "gate"}, {"methods": [{"use": "TSB", "version": "2"}]}]
)
def test_a_pin_outlives_a_change_of_config(product, settings):
    by_hand.pin(product, PART1, "TSB", "a standing order")
    changed = write_product(product.root, "sales", sparse_sales(), **{"horizon": 3, **settings})
    assert methods(predict(changed).forecasts) == {("TSB", "ok")}
    run(changed)
    assert methods(table(changed, "forecasts")) == {("TSB", "ok")}
    assert methods(table(changed, "forecasts"), "part2") == {("blend", "ok")}


def test_a_rollback_outlives_a_change_of_config_and_a_pin_covers_new_series(product):
    more = pl.concat([sparse_sales(), sparse_sales(1, seed=5).with_columns(series=pl.lit("part6")).tail(12)])
    by_hand.pin(product, Scope(), "TSB", "all of them")
    assert methods(predict(write_product(product.root, "sales", more, horizon=3)).forecasts, "part6") == {("TSB", "ok")}
    by_hand.unpin(product, Scope(), "a mistake")
    by_hand.rollback(product, "it was no mistake")
    longer = write_product(product.root, "sales", more, horizon=5)
    assert methods(predict(longer).forecasts) == {("TSB", "ok")}


def test_a_pinned_model_is_run_where_its_policy_does_not_run_it(tmp_path):
    values = 100.0 + np.arange(14) % 3
    dense = sparse_sales(1, 14).with_columns(series=pl.lit("dense"), value=values)
    product = write_product(tmp_path, "sales", pl.concat([sparse_sales(2, 14), dense]), horizon=2, exclude=["global"])
    run(product, date(2022, 1, 1))
    others, board = table(product, "forecasts").filter(pl.col("series") != "dense"), table(product, "leaderboard")
    by_hand.pin(product, Scope(series="dense"), "Naive", "flat from here")
    now = table(product, "forecasts")
    assert now.filter(series="dense").select("method", "status", "forecast").rows() == [("Naive", "ok", values[12])] * 2
    assert now.filter(series="dense").select((pl.col("hi_80") - pl.col("lo_80")).is_between(0.5, 60).all()).item()
    assert_frame_equal(now.filter(pl.col("series") != "dense").drop("release_id"), others.drop("release_id"))
    assert_frame_equal(table(product, "leaderboard"), board)
    by_hand.pin(product, PART1, "AutoTheta", "the policy never runs it")
    run(product)
    for forecasts in (table(product, "forecasts"), predict(product).forecasts):
        assert forecasts.filter(series="dense")["forecast"].to_list() == [values[13]] * 2
        assert methods(forecasts) == {("AutoTheta", "ok")}


def plans(days, ahead=3):
    """Issued on each of these days of every month. A plan's numbers are the day on which it was issued."""
    months = sparse_sales(months=37).select("series", "time")
    return pl.concat(
        months.select(
            "series",
            source=pl.lit("planner"),
            issue_time=pl.col("time") + timedelta(days=day - 1),
            valid_time=pl.col("time").dt.offset_by(f"{step}mo"),
            value=float(day),
        )
        for day in days
        for step in range(ahead)
    )


def with_plan(root, sales, plan, horizon=3):
    return write_product(root, "sales", sales, plan, kind="demand", horizon=horizon)


def test_a_plan_of_the_first_days_counts_for_its_month_and_a_later_one_only_in_predict(tmp_path):
    product = with_plan(tmp_path, sparse_sales(), plans([3, 20]))
    run(product, date(2023, 11, 1))
    by_hand.pin(product, PART1, "planner", "they know the customer")
    run(product)
    columns = "method", "forecast", pl.col("source_issue_time").dt.date()
    served = table(product, "forecasts")
    assert served.filter(series="part1").select(columns).rows() == [("planner", 3, date(2024, 1, 3))] * 3
    assert served.filter(series="part2")["source_issue_time"].is_null().all()
    newest = predict(product).forecasts.filter(series="part1")
    assert newest.select(columns).rows() == [("planner", 20, date(2024, 1, 20))] * 3
    export(Published(product), "backtest", tmp_path / "backtest.parquet")
    backtest = pl.read_parquet(tmp_path / "backtest.parquet").filter(method="planner")
    assert (set(backtest["forecast"]), set(backtest["lead"])) == ({3}, {1, 2, 3})
    assert (backtest["source_issue_time"] - backtest["issue_time"]).dt.total_days().unique().to_list() == [2]


def test_a_plan_that_comes_after_its_partition_was_run_is_served_by_the_next_run(tmp_path):
    product = with_plan(tmp_path, sparse_sales(), plans([3]).filter(pl.col("issue_time") < date(2024, 1, 1)))
    run(product)
    by_hand.pin(product, PART1, "planner", "they know the customer")
    assert methods(table(product, "forecasts")) == {("planner", "ok"), ("blend", "fallback")}
    assert [entry.action for entry in run(with_plan(tmp_path, sparse_sales(), plans([3]))).committed] == ["reissue"]
    issued = table(product, "forecasts").filter(series="part1")["source_issue_time"]
    assert issued.dt.date().to_list() == [date(2024, 1, 3)] * 3


def test_a_plan_does_not_count_once_some_of_its_months_truth_is_known(tmp_path):
    sales = sparse_sales().with_columns(known_at=pl.col("time").dt.offset_by("1mo").cast(pl.Datetime))
    product = with_plan(tmp_path, sales, plans([3]))
    design = run(product, until="fold_plan").planned.backtest(Part("value")).design
    assert design.deadline(utc(2023, 12, 1)).date() == date(2023, 12, 7)
    design.truth.opened_at = lambda period: utc(2023, 12, 2)
    assert design.deadline(utc(2023, 12, 1)).date() == date(2023, 12, 1)


def test_the_audit_catches_a_fold_that_takes_later_plans(tmp_path, monkeypatch):
    monkeypatch.setattr(DemandDesign, "deadline", lambda self, origin: origin + timedelta(days=40))
    with pytest.raises(LeakageError, match="planner leaks"):
        run(with_plan(tmp_path, sparse_sales(), plans([3])))


def test_explain_gives_a_good_plans_figures_and_names_what_made_the_forecast(tmp_path):
    truth = sparse_sales(months=40).rename({"time": "valid_time"})
    plan = plans([3], ahead=2).drop("value").join(truth, on=["series", "valid_time"])
    product = with_plan(tmp_path, sparse_sales(months=40).filter(pl.col("time").dt.year() < 2024), plan, 6)
    run(product)
    said = "\n".join(explain(Published(product), PART1))
    blend = table(product, "candidates").filter(series="part1", method="blend")["mase"].item()
    assert f"planner has a backtest MASE of 0.00 against the blend's {blend:.2f}." in said
    assert "it forecasts 2 of the 6 periods ahead" in said
    by_hand.pin(product, PART1, "planner", "it is better")
    said = list(explain(Published(product), PART1))
    assert "part1, value: blend and planner" in said
    assert "  blend made 4 of 6 current forecasts: planner gave no forecast." in said
    assert "  planner issued its forecast on 2024-01-03." in said
