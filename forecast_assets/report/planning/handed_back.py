"""The cells that were typed over in a workbook.

A hidden sheet holds the forecasts as they were written. So a cell counts only if a person changed it, however far the
product has moved on since. That sheet's name tells whose workbook it is, and its headers number the periods.
"""

import re
import shlex
from pathlib import Path

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.tables import KEY
from forecast_assets.intake.formats.raw import RawTable, listed
from forecast_assets.intake.formats.workbooks import read_own_sheet, sheet_names
from forecast_assets.intake.layouts.side import Kind, read_side_table
from forecast_assets.intake.spelling.ids import series_key
from forecast_assets.panel.inputs import successors
from forecast_assets.pipeline.commands.one_shot import PROJECT_FOLDER
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.planning.adjustments import CELL
from forecast_assets.report.planner import period_titles
from forecast_assets.report.sheet import Sheet
from forecast_assets.store.project import Product

FORECAST, _COPY, _REASON = "Forecast", "As written ", "Reason"
_PERIOD = "period_{}"
_ROUNDING = 1e-8  # spreadsheets keep 15 digits, and fewer are read from a column that has text in it


def how_to_adjust(product: Product) -> str:
    folder = shlex.quote(f"{product.root.parent.name}/{PROJECT_FOLDER}")
    project = f"--project {folder} " if product.root.name == PROJECT_FOLDER else ""
    return (
        f"Type over it in the sheet {FORECAST}, save, and run: forecast-assets {project}adjust {product.name} "
        "--file FILE --reason TEXT. Adjusted numbers are yellow."
    )


def _copy_name(published: Published) -> str:
    return _COPY + fingerprint(published.config.name, published.ledger.entries()[0].evaluation)


def hidden_copy(published: Published, sheet: Sheet, times: pl.Series) -> Sheet:
    """Of the sheet of forecasts, whose last columns are these periods."""
    numbers = pl.select(published.config.calendar.index(pl.lit(times))).to_series()
    titles = dict(zip(sheet.table.columns[sheet.frozen :], map(_PERIOD.format, numbers), strict=True))
    return Sheet(_copy_name(published), sheet.table.rename(titles), hidden=True)


def _cells(published: Published, sheet: RawTable, ids: list[str], periods: dict[str, object]) -> pl.DataFrame:
    """A row for each cell: its row, series, variable, reason, column, valid time and amount."""
    kinds: dict[str, Kind] = {**dict.fromkeys(periods, "number"), "variable": "text", _REASON: "text"}
    kinds = {name: kind for name, kind in kinds.items() if name not in ids}
    rows = read_side_table(sheet, published.config, Path.cwd(), ids, kinds, required=periods).frame
    variables = list(published.panels.variables)
    rows = rows.select(
        "row",
        *periods,
        series_key(ids),
        variable=pl.col("variable") if len(variables) > 1 else pl.lit(variables[0]),
        reason=pl.col(_REASON) if _REASON in kinds and _REASON in rows.columns else pl.lit(None, pl.String),
    )
    cells = rows.unpivot(list(periods), index=["row", *KEY, "reason"], variable_name="column", value_name="amount")
    return cells.with_columns(valid_time=pl.col("column").replace_strict(periods))


def _refuse(path: Path, cells: pl.DataFrame, fault: str) -> None:
    for cell in cells.sort("row", maintain_order=True).head(1).to_dicts():
        raise InputError(f"{path}, sheet {FORECAST}, row {cell['row']}: {fault.format(**cell)}")


def _under_new_ids(published: Published, path: Path, cells: pl.DataFrame, written: pl.Series) -> pl.DataFrame:
    """A number that was typed for one of several series is not that of the series which they have become."""
    current = set(published.table("forecasts")["series"].unique())
    renamed = {old: new for old, new in successors(published.store).items() if old not in current}
    cells, today = cells.with_columns(pl.col("series").replace(renamed)), written.replace(renamed)
    merged = cells.filter(pl.col("series").is_in(today.filter(today.is_duplicated()).implode()))
    _refuse(path, merged, "it is now only a part of '{series}'. Type that series' number in the current workbook.")
    return cells


def typed_over(published: Published, path: Path) -> pl.DataFrame:
    """As rules. Those that the current forecasts show already are left out, so a workbook can come back twice."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    config, names = published.config, sheet_names(path)
    if (name := _copy_name(published)) not in names:
        whose = "another product's" if any(each.startswith(_COPY) for each in names) else "not a product's"
        raise InputError(
            f"{path} is {whose} workbook. Type over the sheet {FORECAST} in a copy of "
            f"{published.product.output / 'forecasts.xlsx'}, and keep its other sheets."
        )
    typed, copy = read_own_sheet(path, FORECAST), read_own_sheet(path, name)
    found, written = typed.columns, copy.columns
    numbers = [int(match[1]) for each in written if (match := re.fullmatch(_PERIOD.format(r"(-?\d+)"), each))]
    times = pl.select(config.calendar.start(pl.lit(pl.Series(numbers, dtype=pl.Int64)))).to_series()
    keys, titles = written[: len(written) - len(numbers)], period_titles(config, times)
    if found[: len(written)] != [*keys, *titles]:
        raise InputError(
            f"{path}, sheet {FORECAST}: columns have been moved, renamed or removed. It must begin with "
            f"{listed([*keys, *titles])}, and has {listed(found)}. Your own columns can follow those."
        )
    ids = keys[: len(published.manifest.id_columns)]
    cells = _cells(published, typed, ids, dict(zip(titles, times, strict=True)))
    before = _cells(published, copy, ids, dict(zip(written[len(keys) :], times, strict=True)))
    is_row = pl.col("amount").is_not_null().any().over("row") | pl.col("series").is_in(before["series"].implode())
    cells = cells.filter(is_row)  # not an empty line or a footnote
    _refuse(path, cells.filter(pl.len().over(CELL) > 1), "'{series}' has more than one row.")
    _refuse(path, cells.join(before, on=CELL, how="anti"), "'{series}' was not in the workbook. Add no rows.")
    cells = cells.join(before.select(*CELL, written="amount"), on=CELL)
    amount, old = pl.col("amount"), pl.col("written")
    _refuse(path, cells.filter(amount.is_null(), old.is_not_null()), "{column} is blank. For no demand, type 0.")
    cells = cells.filter(((amount - old).abs() > _ROUNDING * (1 + old.abs())).fill_null(amount.is_not_null()))
    if cells.is_empty():
        raise InputError(f"{path}: no number in the sheet {FORECAST} has been typed over. No other sheet is read.")
    cells = _under_new_ids(published, path, cells, before["series"].unique())
    shown = published.table("forecasts").drop_nulls("adjustment_reason").select(*CELL, amount="forecast")
    cells = cells.join(shown, on=[*CELL, "amount"], how="anti").sort("row", "valid_time")
    return cells.select(*CELL, "reason", "amount", how=pl.lit("to"))
