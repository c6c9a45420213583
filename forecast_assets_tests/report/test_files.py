"""The workbook, and the CSV and JSON files, as another program reads them back."""

import json
from datetime import date
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report import workbook
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.words.summary import error_ratios
from forecast_assets_tests.products import sparse_sales, write_product

MONTHS = ["Jan 2024", "Feb 2024", "Mar 2024", "Apr 2024", "May 2024", "Jun 2024"]


def sheets(path):
    return pl.read_excel(path, sheet_id=0)


def test_the_wide_sheets_hold_the_served_forecasts_and_bands_under_their_exact_ids(sales):
    book, served = sheets(sales.product.output / "forecasts.xlsx"), sales.table("forecasts").sort("series", "lead")
    assert list(book)[:-1] == ["Summary", "Forecast", "Low 80%", "High 80%", "Methods", "Accuracy", "Data issues"]
    for name, column in (("Forecast", "forecast"), ("Low 80%", "lo_80"), ("High 80%", "hi_80")):
        assert book[name].columns == ["series", *MONTHS]
        assert book[name]["series"].to_list() == served["series"].unique(maintain_order=True).to_list()
        np.testing.assert_allclose(book[name].select(MONTHS).to_numpy().ravel(), served[column])
    assert {"00123", "=SUM(A1)", "<r>Crème brûlée</r>"} <= set(book["Forecast"]["series"])


def test_no_cell_is_a_formula_or_a_link(sales):
    with ZipFile(sales.product.output / "forecasts.xlsx") as book:
        pages = [ElementTree.fromstring(book.read(name)) for name in book.namelist() if "worksheets/sheet" in name]
    tags = {element.tag.rpartition("}")[2] for page in pages for element in page.iter()}
    assert "pane" in tags
    assert not {"f", "hyperlink"} & tags


def test_the_workbook_gives_each_series_method_reason_and_accuracy(sales):
    book = sheets(sales.product.output / "forecasts.xlsx")
    release = sales.table("release").sort("series")
    assert book["Methods"].select("series", "Method", "Reason").rows() == release["series", "method", "reason"].rows()
    overall = book["Accuracy"].filter(Series="all").row(0, named=True)
    assert overall["MASE"] == pytest.approx(sales.evaluation.accuracy["value"]["all"].mase)
    assert "Simulated data" in book["Summary"]["Topic"]


def test_a_gated_workbook_states_the_gain_of_each_slice_and_the_demotion(gated):
    book = sheets(gated.product.output / "forecasts.xlsx")
    (row,) = book["Accuracy"].to_dicts()
    skill = gated.table("comparisons").filter(method=row["Method"], reference="best_provider")["skill"].item()
    assert row["Error saved"] == pytest.approx(skill)
    assert "<b>sharp was demoted" in " ".join(book["Summary"].filter(Topic="Needs attention")["Summary"])


def test_a_squared_loss_is_compared_by_its_root(sales):
    board = sales.table("leaderboard").filter(lead_bucket="M1")
    blend, naive = (board.filter(method=name)["rmsse"].item() for name in ("blend", "SeasonalNaive"))
    row = error_ratios(sales).filter(lead_bucket="M1", method="blend", reference="SeasonalNaive")
    assert row["ratio"].item() == pytest.approx(blend / naive)


def test_past_its_limit_the_workbook_keeps_the_largest_series_and_says_so(sales, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_CELLS", 70)
    workbook.write_workbook(sales, tmp_path / "small.xlsx")
    book = sheets(tmp_path / "small.xlsx")
    totals = sales.table("forecasts").group_by("series").agg(pl.sum("forecast"))
    *kept, footnote = book["Forecast"]["series"].drop_nulls()
    assert set(kept) == set(totals.top_k(2, by="forecast")["series"])
    assert "only the 2 series" in footnote
    assert "forecasts.csv" in footnote
    assert footnote in book["Summary"]["Summary"]


def test_the_csv_and_json_files_agree_with_the_store(sales):
    output, columns = sales.product.output, ["series", "forecast", "lo_80", "hi_80", "method"]
    forecasts = pl.read_csv(output / "forecasts.csv", try_parse_dates=True)
    forecasts = forecasts.with_columns(pl.col("series").replace("'=SUM(A1)", "=SUM(A1)"))
    assert_frame_equal(forecasts[columns], sales.table("forecasts")[columns])
    assert forecasts["time"].min() == date(2024, 1, 1)
    about = json.loads((output / "forecasts.json").read_text())
    assert (about["simulated"], about["release_id"]) == (True, sales.head.release_id)
    assert_frame_equal(pl.DataFrame(about["forecasts"])[columns], forecasts[columns])
    assert pl.read_csv(output / "history.csv")["value"].sum() == sparse_sales()["value"].sum()
    assert {each["series"] for each in json.loads((output / "series.json").read_text())} == set(forecasts["series"])
    assert json.loads((output / "dq_report.json").read_text())["rows"] == 6 * 36


def test_a_pending_product_writes_every_file_and_lists_what_was_set_aside(tmp_path):
    truth = sparse_sales()
    stray = truth.head(1).with_columns(time=date(1900, 1, 1))
    product = write_product(tmp_path, "parts", pl.concat([truth, stray]))
    ingest(product)
    paths = write_outputs(Published(product))
    assert all(path.stat().st_size for path in paths)
    book = sheets(product.output / "forecasts.xlsx")
    assert list(book) == ["Summary", "Data issues"]
    assert book["Data issues"].filter(pl.col("Issue").str.starts_with("Rows set aside"))["Count"].to_list() == [1]
