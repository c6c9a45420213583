"""The four outcomes of a run, and what does not stop one."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from forecast_assets import register_method
from forecast_assets.backtest.records import Part
from forecast_assets.core.errors import ConfigError, ForecastAssetsError, InputError, MixedProvenanceError
from forecast_assets.pipeline.steps.forecasts import forecast
from forecast_assets.serving.ledger import Ledger
from forecast_assets_tests.products import (
    day,
    run,
    sparse_sales,
    stored,
    table,
    utc,
    weather,
    write_product,
    write_weather,
)


def test_with_no_date_a_run_takes_the_last_complete_period(tmp_path):
    product = write_product(tmp_path, "sales", sparse_sales())
    assert [partition.key for partition in run(product).run.partitions] == ["2023-12-01"]
    assert table(product, "forecasts")["valid_time"].unique().sort().to_list() == [
        utc(2024, month, 1) for month in range(1, 7)
    ]


def test_a_partition_waits_for_its_truth_and_then_uses_it(tmp_path):
    sales = sparse_sales()
    product = write_product(tmp_path, "sales", sales.filter(pl.col("time") < date(2023, 12, 1)))
    run(product)
    assert run(product, date(2023, 12, 1)).outcome == "pending"
    assert len(Ledger(product.store).entries()) == 1
    write_product(tmp_path, "sales", sales)
    assert run(product, date(2023, 12, 1)).outcome == "evaluated"
    assert table(product, "panel")["time"].max() == utc(2023, 12, 1)


def test_truth_that_is_long_overdue_fails_the_run(tmp_path):
    product = write_product(tmp_path, "sales", sparse_sales())
    with pytest.raises(ForecastAssetsError, match="overdue"):
        run(product, date(2024, 3, 1))
    assert not Ledger(product.store).entries()


def test_a_date_before_the_data_is_not_applicable(tmp_path):
    assert run(write_product(tmp_path, "sales", sparse_sales()), date(2020, 6, 1)).outcome == "not_applicable"


def test_sources_with_nothing_to_score_yet_are_pending(tmp_path):
    truth, sources = weather(30)
    product = write_weather(tmp_path, truth, sources.filter(pl.col("valid_time") >= day(14)))
    assert run(product, day(13)).outcome == "pending"
    assert run(product, day(20)).outcome == "evaluated"


def test_a_short_history_gets_its_fallback(tmp_path):
    product = write_product(tmp_path, "sales", sparse_sales(months=5))
    assert run(product).outcome == "evaluated"
    assert not table(product, "series")["validated"].any()
    forecasts = table(product, "forecasts")
    assert forecasts.height == 36
    assert forecasts.select(
        pl.all_horizontal(pl.col("forecast", "lo_80", "hi_80").is_finite().fill_null(False)).all()
    ).item()


def test_a_variable_with_no_forecasts_does_not_block_the_others(tmp_path):
    truth, sources = weather(30)
    both = pl.concat(truth.with_columns(variable=pl.lit(name)) for name in ("high", "wind"))
    product = write_weather(tmp_path, both, sources.with_columns(variable=pl.lit("high")))
    run(product)
    assert set(table(product, "leaderboard")["variable"]) == {"high"}


def test_a_series_that_has_ended_is_not_forecast(tmp_path):
    sales = sparse_sales().filter((pl.col("series") != "part0") | (pl.col("time") < date(2022, 6, 1)))
    product = write_product(tmp_path, "sales", sales)
    run(product)
    assert "part0" not in table(product, "forecasts")["series"]
    assert table(product, "panel").filter(series="part0")["time"].max() == utc(2022, 5, 1)


def test_a_method_that_fails_on_one_series_abstains_there_only(tmp_path):
    def fussy(y, horizon):
        if y[0] == 6:
            raise RuntimeError("not this one")
        return np.full(horizon, 1e12 if y[0] == 7 else y.mean())

    register_method("fussy", fussy)
    first = pl.col("time") == date(2021, 1, 1)
    marks = pl.col("series").replace_strict({"part0": 6, "part1": 7}, default=1)
    product = write_product(
        tmp_path,
        "sales",
        sparse_sales().with_columns(value=pl.when(first).then(marks).otherwise("value")),
        methods=["fussy"],
    )
    run(product)
    scored = table(product, "candidates").filter(pl.col("n") > 0, method="fussy")
    assert sorted(scored["series"]) == ["part2", "part3", "part4", "part5"]
    assert table(product, "forecasts")["series"].n_unique() == 6


def test_stored_forecasts_are_not_fitted_again(tmp_path):
    def fits(sales, months):
        product = write_product(tmp_path, "sales", sales.filter(pl.col("time") < date(2023, months + 1, 1)))
        ran = run(product, until="fold_plan")
        [(_, figures)] = forecast(ran.run)
        return figures["fits"], len(ran.planned.backtest(Part("value")).plan)

    sales = sparse_sales()
    first, folds = fits(sales, 10)
    assert fits(sales, 10)[0] == 0
    one_changed = sales.with_columns(value=pl.when(series="part0").then(pl.col("value") * 2).otherwise("value"))
    of_the_panel = 2 * 6 * folds  # two models see all the series together
    assert fits(one_changed, 10)[0] == of_the_panel + (first - of_the_panel) / 6
    run(write_product(tmp_path, "sales", one_changed), date(2023, 10, 1))
    assert fits(one_changed, 11)[0] == first / folds


def test_a_planners_forecast_competes_and_shows_its_value_added(tmp_path):
    sales = sparse_sales()
    issue = pl.col("time").dt.offset_by("-1d")
    plan = sales.select("series", "value", source=pl.lit("planner"), valid_time="time", issue_time=issue)
    product = write_product(tmp_path, "sales", sales, plan, policy="blend", horizon=1)
    run(product)
    added = table(product, "comparisons").filter(method="planner")
    assert dict(added.select("reference", "skill").iter_rows()) == {"blend": 1, "SeasonalNaive": 1}


def test_a_model_competes_with_outside_sources(tmp_path):
    product = write_weather(
        tmp_path,
        *weather(60),
        methods=["HistoricAverage"],
        backtest={"warm_up": "14d", "training": "both", "rolling": "30d"},
    )
    run(product)
    board = dict(table(product, "leaderboard").select("method", "mae").iter_rows())
    assert board["north"] < board["HistoricAverage"] < 5
    assert board["HistoricAverage_rolling"] != board["HistoricAverage"]
    assert board["blend_rolling"] < board["north"]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda rows: rows.drop("issue_time"), InputError, "issue"),
        (lambda rows: rows.with_columns(series=pl.lit("elsewhere") + pl.col("series")), InputError, "elsewhere"),
        (
            lambda rows: rows.with_columns(
                provenance=pl.col("source").replace({"north": "live", "south": "synthetic"})
            ),
            MixedProvenanceError,
            "never pooled",
        ),
    ],
)
def test_bad_sources_get_a_message_and_store_nothing(change, error, words, tmp_path):
    truth, sources = weather(30)
    product = write_weather(tmp_path, truth, change(sources))
    with pytest.raises(error, match=words):
        run(product)
    assert not stored(product.store).exists()


def test_an_unknown_method_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match="'AutoEST' is not registered"):
        run(write_product(tmp_path, "sales", sparse_sales(), methods=["AutoEST"]))
