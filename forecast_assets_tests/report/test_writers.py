import json
from datetime import UTC, datetime
from zipfile import ZipFile

import polars as pl
import pytest

from forecast_assets.core.config.inputs import Location
from forecast_assets.intake.formats.reading import read_file
from forecast_assets.report.export import write_frame

TEXTS = ["=SUM(A1)", "00123", "<r>x</r>", "a & b", "{=1}", "http://a.b", "_x0041_", "bell\x07", "<r><", 'é"😀\\,']
NUMBERS = [0.1, -2.0, 1e-7, 1e200, None, 2.0, 3.0, 4.0, 5.0, 6.0]


def test_a_workbook_gives_back_its_text_even_under_names_that_differ_only_in_case(tmp_path):
    table = pl.DataFrame({"=id": TEXTS, "naive": NUMBERS, "Naive": NUMBERS[::-1]}).with_columns(ok=True)
    write_frame(table.with_columns(at=datetime(2024, 7, 1, 10, tzinfo=UTC)), tmp_path / "t.xlsx", "Europe/Paris")
    assert pl.read_excel(tmp_path / "t.xlsx").to_dicts() == table.with_columns(at=datetime(2024, 7, 1, 12)).to_dicts()
    with ZipFile(tmp_path / "t.xlsx") as book:
        page = book.read("xl/worksheets/sheet1.xml")
    assert b"<f" not in page and b"<hyperlink" not in page


@pytest.mark.parametrize("rows", [0, len(TEXTS)])
def test_a_json_file_holds_its_rows_exactly(rows, tmp_path):
    table = pl.DataFrame({"id": TEXTS, "value": [float("nan"), *NUMBERS[1:]]}).head(rows)
    write_frame(table, tmp_path / "rows.json")
    assert json.loads((tmp_path / "rows.json").read_bytes()) == table.fill_nan(None).to_dicts()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_no_text_in_a_csv_file_starts_a_formula_and_the_reader_gives_it_back(dtype, tmp_path):
    ids = ["=1+1", "+44", "-2+3", "@x", "'=1+1", "''-", "'tis", "a=b"]
    write_frame(pl.DataFrame({"=id": pl.Series(ids, dtype=dtype), "n": [-1] * 8}), path := tmp_path / "rows.csv")
    lines = ["'=id,n", "'=1+1,-1", "'+44,-1", "'-2+3,-1", "'@x,-1", "''=1+1,-1", "'''-,-1", "'tis,-1", "a=b,-1"]
    assert path.read_text().splitlines() == lines
    assert read_file(path, Location(path=path.name)).frame["=id"].to_list() == ids
