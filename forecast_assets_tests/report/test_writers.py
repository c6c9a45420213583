import json
from io import BytesIO
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

import polars as pl
import pytest
from xlsxwriter import Workbook

from forecast_assets.report import export
from forecast_assets.report.cells import reserve, write_filled

TEXTS = ["=SUM(A1)", "00123", "<r>x</r>", "a & b", " padded ", "{}", "_x0041_", "bell\x07", "two\r\nlines", 'é"😀\\,']
NUMBERS = [0.1, -2.0, 1e-7, 1e200, None, float("nan"), 3.0, 4.0, 5.0, 6.0]
MAIN = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"


def cells_of(file):
    with ZipFile(file) as book:
        sheet = fromstring(book.read("xl/worksheets/sheet1.xml"))
    texts = {cell.get("r"): "".join(cell.itertext()) for cell in sheet.iter(f"{MAIN}c") if cell.get("t") == "inlineStr"}
    return texts, {cell.get("r"): float(cell[0].text) for cell in sheet.iter(f"{MAIN}c") if cell.get("t") is None}


def test_cells_are_those_that_xlsxwriter_would_write(tmp_path):
    table = pl.DataFrame({"^id$": [*TEXTS, "x" * 40_000, "BOX_x1000", "", None], "value": [*NUMBERS, 7, 8, 9, 10]})
    with Workbook(layout := BytesIO(), {"in_memory": True}) as book:
        reserve(book.add_worksheet(), table.height, [book.add_format({"bold": True})] * 2)
    write_filled(layout, [[table]], tmp_path / "ours.xlsx")
    with Workbook(tmp_path / "theirs.xlsx", {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        page = book.add_worksheet()
        for row, (text, number) in enumerate(table.iter_rows(), 1):
            if text and not text.startswith("<r>"):  # which it takes for its own markup
                page.write_string(row, 0, text)
            if number is not None:
                page.write_number(row, 1, number)
    texts, numbers = cells_of(tmp_path / "theirs.xlsx")
    assert cells_of(tmp_path / "ours.xlsx") == (texts | {"A4": "<r>x</r>"}, numbers)


def test_text_that_looks_like_escapes_is_read_back(tmp_path):
    table = pl.DataFrame({"id": ["_x0041_x0042_x0043_x0044_", "_x0041\r", "_x005F_", "BOX_x1000"]})
    with Workbook(layout := BytesIO(), {"in_memory": True}) as book:
        reserve(book.add_worksheet(), table.height - 1, [book.add_format({"bold": True})])
    write_filled(layout, [[table]], tmp_path / "ids.xlsx")
    assert pl.read_excel(tmp_path / "ids.xlsx", has_header=False).rows() == table.rows()


@pytest.mark.parametrize("rows", [0, 1, len(TEXTS)])
def test_a_json_file_holds_its_rows_however_it_is_split(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_JSON_BYTES", 50)
    table = pl.DataFrame({"id": TEXTS, "value": NUMBERS}).head(rows)
    export.write_frame(table, tmp_path / "rows.json")
    assert json.loads((tmp_path / "rows.json").read_bytes()) == table.fill_nan(None).to_dicts()
