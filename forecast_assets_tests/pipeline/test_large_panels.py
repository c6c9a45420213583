"""What saves time and memory on a large panel changes no result."""

import json
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.backtest.designs import demand
from forecast_assets.core.errors import StoreError
from forecast_assets.methods.demand import rows
from forecast_assets.panel import truth
from forecast_assets.pipeline.commands.one_shot import propose_one_shot, start_over
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report import planner
from forecast_assets.report.outputs import write_outputs
from forecast_assets_tests import products
from forecast_assets_tests.products import stored

SALES = products.sparse_sales(series=40).with_row_index()
# Some series start late, one ends early, and one has a hole.
RAGGED = SALES.filter(
    pl.col("index") % 36 >= (pl.col("index") // 36) % 9,
    (pl.col("series") != "part3") | (pl.col("time") < date(2023, 3, 1)),
    pl.col("index") != 200,
).drop("index")


def outputs(root):
    product = products.write_product(root, "sales", RAGGED, observations={"gaps": "unknown"})
    products.run(product)
    write_outputs(Published(product))
    return product


def test_working_in_small_parts_gives_the_same_files(tmp_path, monkeypatch):
    whole = outputs(tmp_path / "whole")
    monkeypatch.setattr(rows, "_BLOCK_CELLS", 400)
    monkeypatch.setattr(demand, "_HISTORY_CELLS", 3000)
    monkeypatch.setattr(truth, "_PART", 100)
    monkeypatch.setattr(planner, "_HISTORY_ROWS", 250)
    parts = outputs(tmp_path / "parts")
    for name in ("forecasts.csv", "history.csv", "series.json", "forecasts.json"):
        assert (parts.output / name).read_bytes() == (whole.output / name).read_bytes()
    assert len(json.loads((parts.output / "series.json").read_text())) == 39
    history = pl.read_csv(parts.output / "history.csv", try_parse_dates=True)
    assert history["value"].null_count() == 1
    assert_frame_equal(history.drop_nulls(), RAGGED.sort("series", "time"))


def test_a_failure_to_store_the_fits_fails_the_run(tmp_path):
    product = products.write_product(tmp_path, "sales", RAGGED)
    product.store.prepare()
    (stored(product.store) / "forecasts").write_text("a file where the folder belongs")
    with pytest.raises(StoreError, match=r"Could not write .*forecasts"):
        products.run(product)


WEEKS = pl.DataFrame({"item": "a", "period": [f"2021-{week:02}" for week in range(1, 41)], "units": range(40)})
DAYS = pl.datetime_range(date(2022, 1, 1), date(2023, 6, 9), "31h", eager=True)
FILES = {
    "long": (RAGGED.write_csv(), {}, True),
    "omitted zeros": (RAGGED.filter(pl.col("value") > 0).write_csv(), {}, True),
    "signed": (RAGGED.with_columns(pl.col("value") - 1.5).write_csv(), {}, True),
    "wide": (RAGGED.sort("time").pivot("time", index="series", values="value").write_csv(), {}, True),
    "lines": (pl.DataFrame({"sku": "a", "time": DAYS, "quantity": 3}).write_csv(), {}, True),
    "day first": (RAGGED.with_columns(pl.col("time").dt.month_end()).write_csv(date_format="%d.%m.%Y"), {}, True),
    "stated weeks": (WEEKS.write_csv(), {"frequency": "week", "time": "period"}, True),
    "inferred weeks": (WEEKS.rename({"period": "week"}).write_csv(), {"time": "week"}, True),
    "assumed decimal mark": (RAGGED.with_columns(value=pl.lit("1,250")).write_csv(), {}, False),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_proposals_reading_is_used_only_where_it_equals_a_fresh_one(tmp_path, kind):
    text, options, is_kept = FILES[kind]
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "sales.csv").write_text(text)
    (tmp_path / "in" / "notes.docx").write_text("not data")
    proposal = propose_one_shot(tmp_path / "in", tmp_path / "out", **options)
    assert (proposal.observed is not None) == is_kept
    kept, fresh = (ingest(start_over(proposal, tmp_path / "out"), each) for each in (proposal.observed, None))
    assert kept.manifest.model_dump(exclude={"ingested_at"}) == fresh.manifest.model_dump(exclude={"ingested_at"})
    assert_frame_equal(kept.panels.whole.truth, fresh.panels.whole.truth, check_exact=True)
