"""A store that an earlier release wrote opens whole. The archive holds simulated data, and is never written again."""

import json
from datetime import date
from pathlib import Path
from zipfile import ZipFile

import pytest

from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.retention import prune
from forecast_assets.store.project import Project
from forecast_assets.store.store import FORMAT, FORMAT_VERSION, Format
from forecast_assets_tests.products import day, run, table


@pytest.mark.parametrize(("name", "following"), [("sales", date(2023, 11, 1)), ("weather", day(126))])
def test_a_format_1_store_opens_whole_and_goes_on(name, following, tmp_path):
    with ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        archive.extractall(tmp_path)
    product, expected = Project(tmp_path).product(name), json.loads((tmp_path / "expected.json").read_text())[name]
    assert table(product, "served")["forecast"].sum() == pytest.approx(expected.pop("served_total"))
    assert {each: table(product, each).height for each in expected} == expected
    assert prune(product, dry_run=True).doubts == ()

    before = Ledger(product.store).entries()
    assert len(run(product, following).committed) == 1
    assert Ledger(product.store).entries()[:-1] == before
    assert product.store.record(FORMAT, Format).version == FORMAT_VERSION
