import json
import zlib
from base64 import b64decode
from datetime import date

import polars as pl
import pytest

from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.page.slices import slice_data
from forecast_assets.report.planner import reasons
from forecast_assets.report.words import attention
from forecast_assets.report.words.answer import ACCURATE, BETTER, SURE, answer, band_coverage, coverage_with_ties_shared
from forecast_assets_tests.products import day, run, sparse_sales, weather, write_product, write_weather


def point(published, question):
    return next(each for each in answer(published).points if each.question == question)


def test_with_no_whole_season_the_gain_is_stated_against_the_average(tmp_path):
    run(product := write_product(tmp_path, "young", sparse_sales(months=12), horizon=2))
    published = Published(product)
    sparse = published.table("series").filter(pl.col("demand_class").is_in(["intermittent", "lumpy"]))
    candidates = published.table("candidates").join(sparse, on="series", how="semi")
    rmsse = dict(candidates.group_by("method").agg(pl.mean("rmsse")).iter_rows())
    assert "the average of the history" in answer(published).headline
    assert f"RMSSE {rmsse['blend']:.2f} against {rmsse['HistoricAverage']:.2f}" in point(published, BETTER).detail
    write_outputs(published)
    row = pl.read_excel(product.output / "forecasts.xlsx", sheet_name="Accuracy").row(-1, named=True)
    assert (row["Baseline"], row["Baseline RMSSE"]) == ("HistoricAverage", pytest.approx(rmsse["HistoricAverage"]))

    page = json.loads(zlib.decompress(b64decode(slice_data(published).packed)))
    assert {each["baseline"] for each in page["slices"]} == {"HistoricAverage"}
    errors = dict(published.table("leaderboard").filter(lead_bucket="M1")["method", "rmsse"].rows())
    ratios = pl.DataFrame(page["ratios"]).filter(lead_bucket="M1", reference="HistoricAverage")
    assert {"blend", "TSB"} <= set(ratios["method"])
    for method, ratio in ratios["method", "ratio"].rows():
        assert ratio == pytest.approx(errors[method] / errors["HistoricAverage"])


def test_the_answer_follows_from_series_json_when_some_series_are_young(tmp_path):
    starts = {"part0": date(2023, 2, 1), "part1": date(2022, 8, 1), "part2": date(2023, 12, 1)}
    start = pl.col("series").replace_strict(starts, default=date(2021, 1, 1))
    sales = sparse_sales().filter(pl.col("time") >= start)
    sales = sales.with_columns(pl.col("value") + (pl.col("time") == start))
    run(product := write_product(tmp_path, "mixed", sales, horizon=2))
    write_outputs(published := Published(product))
    series = pl.read_json(product.output / "series.json")
    compared = series.drop_nulls("baseline_rmsse").filter(pl.col("class").is_in(["intermittent", "lumpy"]))
    ours, theirs = compared["compared_rmsse", "baseline_rmsse"].mean().row(0)
    better, count = point(published, BETTER).detail, series["baseline_rmsse"].count()
    assert f"On {compared.height} on-and-off series: RMSSE {ours:.2f} against {theirs:.2f}." in better
    assert better.endswith(f"too young or too flat to compare: {6 - count}.")
    assert point(published, SURE).figure.endswith(f"of {count} series")
    actual, error, absolute = series["actual", "error", "absolute_error"].sum().row(0)
    assert point(published, ACCURATE).figure == f"WAPE {absolute / actual:.0%}, bias {error / actual:+.0%}"
    assert point(published, ACCURATE).detail.endswith("Left out as too young to test: 1.")
    assert f"ran {abs(error) / actual:.0%} {'low' if error < 0 else 'high'}" in answer(published).headline


def test_the_log_says_where_a_method_took_over_and_why(gated):
    promotion = gated.table("releases").filter(method="<b>sharp").row(0, named=True)
    assert promotion["approval_reason"].startswith("<b>sharp")
    assert promotion["approval_reason"].endswith(f"for value at {promotion['lead_bucket']}. {promotion['reason']}")


def test_band_coverage_is_that_of_the_served_method(gated):
    served = gated.table("leaderboard").filter(method=gated.table("release")["method"].item())
    assert band_coverage(gated) == pytest.approx(served["band_coverage"].item())


def test_a_band_of_small_counts_is_not_called_too_wide_for_the_values_on_its_edge(sales, monkeypatch):
    shared = coverage_with_ties_shared(sales)
    assert shared == pytest.approx(0.8, abs=0.07)
    assert band_coverage(sales) > shared + 0.02
    for limit, is_wide in {shared + 0.01: False, shared - 0.01: True}.items():
        monkeypatch.setattr(attention, "_TOLERABLE_COVERAGE", (0.5, limit))
        assert any("too wide" in text for text in attention.attention(sales)) == is_wide


def test_a_forecast_issued_before_the_first_release_is_not_given_its_reason(tmp_path):
    run(product := write_weather(tmp_path, *weather(days=42)), day(30))
    assert set(reasons(Published(product))["reason"]) == {
        "This is a stand-in: the first release came after the time of issue."
    }
