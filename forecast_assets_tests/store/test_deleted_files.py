"""`delete_ingested`: the store takes over the rows of files in the inbox."""

from datetime import date

import polars as pl
import pytest

from forecast_assets.cli.running import set_aside
from forecast_assets.core.config import ProductConfig
from forecast_assets.pipeline.ingestion import admission
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.store.project import Product
from forecast_assets_tests import products

DAYS = pl.date_range(date(2023, 1, 1), date(2023, 6, 30), eager=True)
LINES = pl.DataFrame({"series": "bolt", "time": DAYS, "value": [1.0 + number % 7 for number in range(len(DAYS))]})
EARLY, LATE = LINES.head(75), LINES.tail(-75)  # March is in both


def orders(root, **observations):
    (root / "inbox").mkdir(exist_ok=True)
    given = {"path": "inbox", "layout": "lines", "delete_ingested": True, **observations}
    return Product(ProductConfig(name="orders", frequency="month", observations=given), root)


def total(product):
    return ingest(product).panels.whole.truth["value"].sum()


@pytest.mark.parametrize("overlap", ["auto", "add"])
@pytest.mark.parametrize("second", ["export.csv", "other.csv"])
def test_lines_split_over_deleted_files_add_up_and_a_file_dropped_again_counts_once(tmp_path, overlap, second):
    product = orders(tmp_path, overlap=overlap)
    EARLY.write_csv(tmp_path / "inbox" / "export.csv")
    ingest(product)
    for _ in range(2):
        LATE.write_csv(tmp_path / "inbox" / second)
        assert total(product) == LINES["value"].sum()
        assert not list((tmp_path / "inbox").iterdir())


def test_a_file_dropped_again_after_a_start_over_counts_once(tmp_path):
    product = orders(tmp_path, overlap="add")
    for name, lines in (("early.csv", EARLY), ("late.csv", LATE)):
        lines.write_csv(tmp_path / "inbox" / name)
        ingest(product)
    for _ in range(2):
        set_aside(product)
        LATE.write_csv(tmp_path / "inbox" / "late.csv")
        assert total(product) == LINES["value"].sum()


def test_nothing_outside_the_inbox_is_deleted_even_through_a_link(tmp_path):
    product = orders(tmp_path, path="*/*.csv")
    (tmp_path / "archive").mkdir()
    parts = LINES.iter_slices(46)
    for name in ("archive/a.csv", "b.data", "inbox/c.data", "inbox/d.csv"):
        next(parts).write_csv(tmp_path / name)
    (tmp_path / "inbox/b.csv").symlink_to(tmp_path / "b.data")
    (tmp_path / "archive/c.csv").symlink_to(tmp_path / "inbox/c.data")
    before = set(tmp_path.glob("*/*.csv")) | set(tmp_path.rglob("*.data"))
    assert total(product) == LINES["value"].sum()
    assert {path for path in before if not path.exists()} == {tmp_path / "inbox/d.csv"}


def test_a_file_that_grows_while_it_is_read_stays_and_is_counted_once(tmp_path, monkeypatch):
    product, path, read = orders(tmp_path, overlap="add"), tmp_path / "inbox/export.csv", admission.export_of
    EARLY.write_csv(path)

    def read_while_it_grows(*arguments):
        export = read(*arguments)
        LINES.write_csv(path)
        return export

    with monkeypatch.context() as patch:
        patch.setattr(admission, "export_of", read_while_it_grows)
        ingest(product)
    assert path.exists()
    assert total(product) == LINES["value"].sum()


def test_source_forecasts_of_deleted_files_are_kept(tmp_path):
    truth, sources = products.weather(30)
    product = products.write_weather(tmp_path, truth, sources, forecasts={"path": "inbox", "delete_ingested": True})
    (tmp_path / "inbox").mkdir()
    for part in sources.partition_by("source"):
        part.write_parquet(tmp_path / "inbox/issued.parquet")
        ingest(product)
    assert not list((tmp_path / "inbox").iterdir())
    assert ingest(product).panels.whole.sources.height == sources.height
