"""Small files that would take all memory, or give no finite forecast, are refused by name."""

import resource
import subprocess
import sys
from datetime import date

import polars as pl
import pytest
from xlsxwriter import Workbook

from forecast_assets_tests.command import command, done
from forecast_assets_tests.products import sparse_sales


def many_series(path):
    number = pl.int_range(100_000)
    time = pl.datetime(2000, 1, 1) + pl.duration(minutes=number * 101)
    pl.select(series=number.cast(pl.String), time=time, value=1).write_csv(path)


def fifty_years(path):
    path.write_text("time,value\n1975-01-01 00:00,1\n2000-01-01 00:07,2\n2025-01-01 00:00,3\n")


def far_cell(path, value="x", sheet="Sales"):
    with Workbook(path) as book:
        sparse_sales().write_excel(book, "Sales")
        page = book.get_worksheet_by_name(sheet) or book.add_worksheet(sheet)
        page.write("XFD1048576", value, book.add_format({"bold": True}))


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
@pytest.mark.parametrize(
    ("name", "write", "flags", "words"),
    [
        ("a.csv", many_series, ["--frequency", "hour"], "cells"),
        ("a.csv", fifty_years, ["--frequency", "1min", "--gaps", "zero"], "periods in which no series has a row"),
        ("a.xlsx", far_cell, [], "sheet 'Sales': 17,179,868,532 empty cells between A1 and XFD1048576"),
    ],
)
def test_input_past_a_limit_is_refused_under_a_memory_cap(name, write, flags, words, tmp_path):
    write(tmp_path / name)
    finished = subprocess.run(
        [sys.executable, "-m", "forecast_assets", "forecast", name, "--out", "out", *flags],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30)),
    )
    assert (finished.returncode, words in finished.stderr) == (2, True), finished.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("value", "sheet"), [(None, "Sales"), ("x", "Notes")])
def test_a_far_cell_that_is_only_formatted_or_on_another_sheet_does_no_harm(value, sheet, tmp_path):
    far_cell(tmp_path / "a.xlsx", value, sheet)
    assert "6 series" in done(
        "--project", tmp_path, "init", "a", "--observations", tmp_path / "a.xlsx", "--sheet", "sales"
    )


@pytest.mark.parametrize(("name", "value"), [("a.csv", 1e308), ("a.parquet", -1e155)])
def test_a_value_whose_square_overflows_is_refused_with_its_row(name, value, tmp_path):
    sales = sparse_sales(1).with_columns(value=pl.when(time=date(2021, 3, 1)).then(value).otherwise("value"))
    (sales.write_csv if name == "a.csv" else sales.write_parquet)(tmp_path / name)
    finished = command("forecast", tmp_path / name, "--out", tmp_path / "out")
    assert finished.code == 2
    assert f"column 'value', row {3 + (name == 'a.csv')}: {value:g} is over the limit" in finished.err
