"""A simulated shop to plan for, and a planner's hands on its workbook."""

from datetime import date

import polars as pl
from xlsxwriter import Workbook

from forecast_assets_tests.products import sparse_sales, write_product

ITEMS = ["007", "=A1", "b|c", "d", "e", "f"]
SALES = sparse_sales().select(
    region=pl.when(pl.col("series") < "part3").then(pl.lit("north")).otherwise(pl.lit("south")),
    item=pl.col("series").replace_strict([f"part{number}" for number in range(6)], ITEMS),
    time="time",
    value="value",
)


class Percentage(float):
    """What a spreadsheet makes of a typed 10%."""


def shop(root, until=date(2024, 1, 1), id_map=None, **settings):
    sales, ids = SALES.filter(pl.col("time") < until), {"id": ["region", "item"], "id_map": id_map or {}}
    return write_product(root, "sales", sales, observations=ids, **{"horizon": 3, **settings})


def edited(workbook, out, edit, sheet="Forecast"):
    """Save a workbook again, with `edit` applied to the rows of a sheet. The first is the header."""
    sheets = pl.read_excel(workbook, sheet_id=0)
    with Workbook(out, {"strings_to_formulas": False}) as book:
        for name, table in sheets.items():
            page, rows = book.add_worksheet(name), [table.columns, *map(list, table.rows())]
            if name == sheet:
                edit(rows)
            for place, row in enumerate(rows):
                page.write_row(place, 0, row)
                for column, cell in enumerate(row):
                    if isinstance(cell, Percentage):
                        page.write_number(place, column, cell, book.add_format({"num_format": "0.00%"}))
    return out


def typing(*cells):
    """An edit that puts a value at each row and column."""

    def edit(rows):
        for row, column, value in cells:
            rows[row][column : column + 1] = [value]

    return edit
