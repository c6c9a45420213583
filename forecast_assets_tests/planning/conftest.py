import shutil
from datetime import date

import pytest

from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.outputs import write_outputs
from forecast_assets.store.project import Project
from forecast_assets_tests.plans import shop
from forecast_assets_tests.products import run


@pytest.fixture(scope="session")
def _october(tmp_path_factory):
    product = shop(tmp_path_factory.mktemp("shop"), until=date(2023, 10, 1))
    run(product)
    write_outputs(Published(product))
    return product.root


@pytest.fixture
def october(_october, tmp_path):
    """The shop with its sales to September 2023, so that October to December are forecast."""
    return Project(shutil.copytree(_october, tmp_path / "project")).product("sales")
