"""Small products that are run once, and that the tests only read."""

import polars as pl
import pytest

from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.outputs import write_outputs
from forecast_assets_tests.products import day, run, sparse_sales, weather, write_product, write_weather

AWKWARD_IDS = {
    "part0": "00123",
    "part1": "=SUM(A1)",
    "part2": "</script><img src=x onerror=alert(1)><b>x",
    "part3": "<r>Crème brûlée</r>",
    "part4": "https://example.com/",
}


def published_with_outputs(product):
    published = Published(product)
    write_outputs(published)
    return published


@pytest.fixture(scope="session")
def sales(tmp_path_factory):
    truth = sparse_sales().with_columns(pl.col("series").replace(AWKWARD_IDS))
    product = write_product(tmp_path_factory.mktemp("sales"), "sales", truth, description="<i>Spares</i> & parts")
    run(product)
    return published_with_outputs(product)


@pytest.fixture(scope="session")
def gated(tmp_path_factory):
    """A sharp source is promoted, then breaks and is demoted."""
    truth, sources = weather(days=160, **{"<b>sharp": lambda number: 0.2 if number < 125 else 3.0})
    product = write_weather(tmp_path_factory.mktemp("gated"), truth, sources, cadence="month")
    run(product, day(35), day(125))
    return published_with_outputs(product)
