"""The report of a run on Dagster."""

from datetime import date

import pytest

from forecast_assets.cli.running import run_product
from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets_tests import products
from forecast_assets_tests.products import day, sparse_sales, stored, write_product
from forecast_assets_tests.store.test_store import ended_pid

NOVEMBER, DECEMBER = date(2023, 11, 1), date(2023, 12, 1)


def files(product):
    return {name: (product.output / name).read_bytes() for name in ("history.csv", "forecasts.csv", "series.json")}


@pytest.fixture
def product(tmp_path):
    product = write_product(tmp_path, "sales", sparse_sales())
    assert run_product(product, NOVEMBER, NOVEMBER, say=len) == 0
    return product


@pytest.mark.parametrize(("month", "rows"), [(DECEMBER, 36), (date(2023, 10, 1), 35)])
def test_the_outputs_show_what_is_served_also_after_a_run_of_the_past(product, month, rows):
    assert run_product(product, month, month, say=len) == 0
    assert files(product)["history.csv"].count(b"\npart0,") == rows


def test_a_run_that_fails_leaves_the_earlier_outputs(product):
    before = files(product)
    (stored(product.store) / "current" / "live_ledger.parquet").unlink()
    (stored(product.store) / "current" / "live_ledger.parquet").mkdir()
    with pytest.raises(ForecastAssetsError, match="Could not write"):
        run_product(product, DECEMBER, DECEMBER, say=len)
    assert files(product) == before
    assert not list(product.root.rglob("*.tmp"))


def test_a_killed_runs_temporary_file_is_cleared_and_the_users_files_stay(product):
    draft = product.output / ".forecast-assets" / f".0123456789ab.{ended_pid()}.tmp"
    theirs = product.output / f".notes.{ended_pid()}.tmp"
    draft.touch()
    theirs.touch()
    assert run_product(product, DECEMBER, DECEMBER, say=len) == 0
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
