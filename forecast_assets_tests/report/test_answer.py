import polars as pl
import pytest

from forecast_assets.pipeline.published import Published
from forecast_assets.report.answer import answer, band_coverage
from forecast_assets.report.planner import reasons
from forecast_assets_tests.products import day, run, sparse_sales, weather, write_product, write_weather


def test_with_no_whole_season_the_gain_is_stated_against_the_average(tmp_path):
    run(product := write_product(tmp_path, "young", sparse_sales(months=12), horizon=2))
    published = Published(product)
    mase = dict(published.table("candidates").group_by("method").agg(pl.mean("mase")).iter_rows())
    found = answer(published)
    assert "the average of the history" in found.headline
    assert f"MASE {mase['blend']:.2f} against {mase['HistoricAverage']:.2f}" in found.points[1].detail


def test_band_coverage_is_that_of_the_served_method(gated):
    served = gated.table("leaderboard").filter(method=gated.table("release")["method"].item())
    assert band_coverage(gated) == pytest.approx(served["band_coverage"].item())


def test_a_forecast_issued_before_the_first_release_is_not_given_its_reason(tmp_path):
    run(product := write_weather(tmp_path, *weather(days=42)), day(30))
    assert set(reasons(Published(product))["reason"]) == {
        "This is a stand-in: the first release came after the time of issue."
    }
