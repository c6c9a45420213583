"""The report of a run on Dagster."""

from datetime import date

import pytest

from forecast_assets.cli.running import run_product
from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets.pipeline.pending import pending_partitions
from forecast_assets_tests import products
from forecast_assets_tests.products import day, sparse_sales, stored, write_product
from forecast_assets_tests.store.test_store import ended_pid

NOVEMBER, DECEMBER = date(2023, 11, 1), date(2023, 12, 1)


def files(product):
    return {name: (product.output / name).read_bytes() for name in ("history.csv", "forecasts.csv", "series.json")}


def test_the_outputs_show_what_is_served_after_a_failed_run_a_killed_one_and_one_of_the_past(tmp_path):
    product = write_product(tmp_path, "sales", sparse_sales(2), horizon=2, backtest={"windows": 2})
    assert run_product(product, NOVEMBER, NOVEMBER, say=len) == 0
    before, in_the_way = files(product), stored(product.store) / "current" / "live_ledger.parquet"
    assert before["history.csv"].count(b"\npart0,") == 35

    in_the_way.unlink()
    in_the_way.mkdir()
    with pytest.raises(ForecastAssetsError, match="Could not write"):
        run_product(product, DECEMBER, DECEMBER, say=len)
    assert files(product) == before
    assert not list(product.root.rglob("*.tmp"))
    in_the_way.rmdir()
    assert [each.key for each in pending_partitions(product)] == ["2023-12-01"]  # though it is decided

    draft = product.output / ".forecast-assets" / f".0123456789ab.{ended_pid()}.tmp"
    theirs = product.output / f".notes.{ended_pid()}.tmp"
    draft.touch()
    theirs.touch()
    for month in (DECEMBER, date(2023, 10, 1)):
        assert run_product(product, month, month, say=len) == 0
        assert files(product)["history.csv"].count(b"\npart0,") == 36
    assert (draft.exists(), theirs.exists()) == (False, True)


def test_the_report_shows_the_failing_checks_of_its_own_run(tmp_path):
    def complains():
        return "The check “fresh truth” is failing" in (product.output / "report.html").read_text()

    product = products.write_weather(tmp_path, *products.weather(42, stations=2))
    products.run(product, day(35))
    assert run_product(product, day(42), day(42), say=len) == 3
    assert complains()
    product = products.write_weather(tmp_path, *products.weather(49, stations=2))
    assert run_product(product, day(42), day(42), say=len) == 0
    assert not complains()
