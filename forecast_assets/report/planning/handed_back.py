"""The cells that were typed over in a workbook.

Hidden sheets hold the forecasts and the totals as they were written. So a cell counts only if a person changed it,
however far the product has moved on since. Their headers number the periods. The name of the first tells whose workbook
it is, and which adjustments had been made by then.
"""

import re
import shlex
from functools import partial
from pathlib import Path

import polars as pl

from forecast_assets.core.config.planning import GRAND
from forecast_assets.core.errors import InputError
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.tables import KEY
from forecast_assets.intake.formats.raw import AmbiguousError, RawTable, listed
from forecast_assets.intake.formats.styles import percentages
from forecast_assets.intake.formats.workbooks import read_own_sheet, sheet_names
from forecast_assets.intake.layouts.side import Kind, read_side_table
from forecast_assets.intake.spelling.ids import series_key
from forecast_assets.panel.inputs import successors
from forecast_assets.pipeline.commands.adjusting import HandedBack
from forecast_assets.pipeline.commands.one_shot import PROJECT_FOLDER
from forecast_assets.pipeline.tables.published import Published, levels
from forecast_assets.planning.adjustments import CELL, RULES, adjusting_entries, rules_in_force, total_of
from forecast_assets.report.planner import period_titles
from forecast_assets.report.planning.working_copy import TOTAL_CELL, WorkingCopy, differs
from forecast_assets.report.sheet import Sheet
from forecast_assets.store.project import Product

FORECAST, TOTALS = "Forecast", "Totals"
_COPY, _TOTALS_COPY, _REASON = "As written ", "Totals as written", "Reason"
_PERIOD = "period_{}"
_UNSEEN = 0.005  # a cell shows two decimals

_AMOUNT, _WRITTEN = pl.col("amount"), pl.col("written")


def how_to_adjust(product: Product) -> str:
    folder = shlex.quote(f"{product.root.parent.name}/{PROJECT_FOLDER}")
    project = f"--project {folder} " if product.root.name == PROJECT_FOLDER else ""
    sheets = f"{FORECAST} or {TOTALS}" if product.config.totals else FORECAST
    return (
        f"Type over it in the sheet {sheets}, save, and run: forecast-assets {project}adjust {product.name} "
        "--file FILE --reason TEXT. Adjusted numbers are yellow."
    )


def _copy_prefix(published: Published) -> str:
    return _COPY + fingerprint(published.config.name, published.ledger.entries()[0].evaluation)[:8]


def hidden_copy(published: Published, sheet: Sheet, times: pl.Series) -> Sheet:
    """Of the sheet of forecasts or of totals, whose last columns are these periods."""
    numbers = pl.select(published.config.calendar.index(pl.lit(times))).to_series()
    titles = dict(zip(sheet.table.columns[sheet.frozen :], map(_PERIOD.format, numbers), strict=True))
    last = max((entry.sequence for entry in adjusting_entries(published.ledger)), default=0)
    name = f"{_copy_prefix(published)} {last}" if sheet.name == FORECAST else _TOTALS_COPY
    return Sheet(name, sheet.table.rename(titles), hidden=True, on_page=False)


def _cells(published: Published, sheet: RawTable, ids: list[str], periods: dict[str, object]) -> pl.DataFrame:
    """A row for each cell: its row, ids, series, variable, reason, column, valid time and amount."""
    kinds: dict[str, Kind] = {**dict.fromkeys(periods, "number"), "variable": "text", _REASON: "text"}
    kinds = {name: kind for name, kind in kinds.items() if name not in ids}
    try:
        rows = read_side_table(sheet, published.config, Path.cwd(), ids, kinds, required=periods).frame
    except AmbiguousError as error:
        raise InputError(f"{error.doubt} Type it as a number, not as text.") from None
    variables = list(published.panels.variables)
    rows = rows.select(
        "row",
        *periods,
        series_key(ids),
        ids=pl.concat_list(ids or pl.lit("")),
        variable=pl.col("variable") if len(variables) > 1 else pl.lit(variables[0]),
        reason=pl.col(_REASON) if _REASON in kinds and _REASON in rows.columns else pl.lit(None, pl.String),
    )
    index = ["row", "ids", *KEY, "reason"]
    cells = rows.unpivot(list(periods), index=index, variable_name="column", value_name="amount")
    return cells.with_columns(valid_time=pl.col("column").replace_strict(periods))


def _refuse(path: Path, sheet: str, cells: pl.DataFrame, fault: str) -> None:
    for cell in cells.sort("row", maintain_order=True).head(1).to_dicts():
        raise InputError(f"{path}, sheet {sheet}, row {cell['row']}: {fault.format(**cell)}")


def _without_extras(cells: pl.DataFrame, written: pl.Series) -> pl.DataFrame:
    """Without empty lines, footnotes, and rows that only add the others up."""
    is_own = pl.col("series").is_in(written.implode())
    cells = cells.with_columns(is_new=differs(_AMOUNT, _AMOUNT.filter(is_own).sum().over("column")))
    return cells.filter(is_own | pl.col("is_new").any().over("row")).drop("is_new")


def _compared(published: Published, path: Path, sheet: str, copy_name: str, id_count: int) -> pl.DataFrame:
    """Each cell as it was `written`, with its row, column, reason and `change`, and an `amount` if it is typed over."""
    config, typed, copy = published.config, read_own_sheet(path, sheet), read_own_sheet(path, copy_name)
    found, written = typed.columns, copy.columns
    numbers = [int(match[1]) for each in written if (match := re.fullmatch(_PERIOD.format(r"(-?\d+)"), each))]
    times = pl.select(config.calendar.start(pl.lit(pl.Series(numbers, dtype=pl.Int64)))).to_series()
    keys, titles = written[: len(written) - len(numbers)], period_titles(config, times)
    if found[: len(written)] != [*keys, *titles]:
        raise InputError(
            f"{path}, sheet {sheet}: columns have been moved, renamed or removed. It must begin with "
            f"{listed([*keys, *titles])}, and has {listed(found)}. Your own columns can follow those."
        )
    cells = _cells(published, typed, keys[:id_count], dict(zip(titles, times, strict=True)))
    before = _cells(published, copy, keys[:id_count], dict(zip(written[len(keys) :], times, strict=True)))
    cells, refuse = _without_extras(cells, before["series"]), partial(_refuse, path, sheet)
    refuse(cells.filter(pl.len().over(CELL) > 1), "'{series}' has more than one row.")
    refuse(cells.join(before, on=CELL, how="anti"), "'{series}' was not in the workbook. Add no rows.")
    before = before.select(*CELL, "ids", written="amount")
    cells = cells.drop("ids").join(before, on=CELL, how="right")
    blank = cells.drop_nulls(["row", "written"]).filter(_AMOUNT.is_null())
    refuse(blank, "{column} is blank. For no demand, type 0.")
    is_as_shown = (((_AMOUNT - _WRITTEN).abs() <= _UNSEEN) & (_AMOUNT != 0)).fill_null(False)
    is_typed = differs(_AMOUNT, _WRITTEN) & ~is_as_shown
    cells = cells.with_columns(pl.when(is_typed).then(_AMOUNT), change=_AMOUNT - _WRITTEN)
    if cells["amount"].count():
        shares = [(row, found[place - 1]) for row, place in percentages(path, sheet) if place <= len(found)]
        shown = pl.DataFrame(shares, schema=cells["row", "column"].schema, orient="row")
        advice = "{column} is a percentage. Type the number of units, or move the forecast with --by."
        refuse(cells.drop_nulls("amount").join(shown, on=shown.columns), advice)
    return cells


def _series(published: Published, path: Path, copy_name: str) -> pl.DataFrame:
    """Under their new ids. A number that was typed for one of several series is not that of what they have become."""
    cells = _compared(published, path, FORECAST, copy_name, len(published.manifest.id_columns))
    current = set(published.table("forecasts")["series"].unique())
    renamed = {old: new for old, new in successors(published.store).items() if old not in current}
    today = cells["series"].unique().replace(renamed)
    cells = cells.drop_nulls("row").with_columns(pl.col("series").replace(renamed))
    is_merged = pl.col("series").is_in(today.filter(today.is_duplicated()).implode())
    advice = "it is now only a part of '{series}'. Type that series' number in the current workbook."
    _refuse(path, FORECAST, cells.drop_nulls("amount").filter(is_merged), advice)
    return cells.filter(~is_merged)


def _with_members(published: Published, path: Path, cells: pl.DataFrame) -> pl.DataFrame:
    """Cells of totals, with the `level` and `total` by which rules name them, and a row for each `series` in them."""
    known, parts = published.once(levels), []
    for (level,), own in cells.with_columns(level=pl.col("ids").list.first()).group_by("level", maintain_order=True):
        named = known.columns.get(level, ())
        columns = [name for name in known.attributes if name in named]
        names = {"shown": total_of(known, named), "total": total_of(known, columns)}
        members = known.series.to_frame().with_columns(**names, level=pl.lit(",".join(columns) or GRAND))
        own = own.with_columns(shown=pl.col("ids").list.last()).drop("series", "level")
        gone = own.join(members, on="shown", how="anti") if level in known.columns else own
        _refuse(path, TOTALS, gone.drop_nulls("amount"), "there is no total '{shown}' any more.")
        parts.append(own.join(members, on="shown"))
    return pl.concat(parts)


def _totals(published: Published, path: Path, series: pl.DataFrame) -> pl.DataFrame | None:
    """A row for each of their series. A total that only follows the typed `series`, as by a formula, is not typed."""
    cells = _compared(published, path, TOTALS, _TOTALS_COPY, 2).drop_nulls("row").drop("change")
    if not cells["amount"].count() and not rules_in_force(published.ledger)["level"].count():
        return None
    cells = _with_members(published, path, cells).join(series.select(*CELL, "change"), on=CELL, how="left")
    is_typed = differs(_AMOUNT, _WRITTEN + pl.col("change").sum().over(TOTAL_CELL))
    return cells.with_columns(pl.when(is_typed).then(_AMOUNT)).drop("change")


def typed_over(published: Published, path: Path, author: str) -> HandedBack:
    """As rules. Those that have been made already are left out, so a workbook can come back again and again."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    names = sheet_names(path)
    if not (name := next((each for each in names if each.startswith(_copy_prefix(published))), None)):
        whose = "another product's" if any(each.startswith(_COPY) for each in names) else "not a product's"
        raise InputError(
            f"{path} is {whose} workbook. Type over the sheet {FORECAST} in a copy of "
            f"{published.product.output / 'forecasts.xlsx'}, and keep its other sheets."
        )
    series = _series(published, path, name)
    totals = _totals(published, path, series) if {TOTALS, _TOTALS_COPY} <= set(names) else None
    cells = pl.concat([series, *([] if totals is None else [totals.drop("series").unique(TOTAL_CELL)])], how="diagonal")
    since = int(number) if (number := name.removeprefix(_COPY).partition(" ")[2]).isdigit() else 0
    copy = WorkingCopy(published.ledger, fingerprint(name, str(path.resolve())), since, author, RULES.conform(cells))
    if (typed_back := copy.typed_back()).is_empty() and not cells["amount"].count():
        raise InputError(
            f"{path}: no number in {FORECAST} or {TOTALS} has been typed over. No other sheet is read. "
            "To end an adjustment, use --lift."
        )
    shown = published.table("forecasts").drop_nulls("adjustment_reason").select(*CELL, amount="forecast")
    series = copy.not_taken(series, CELL).join(shown, on=[*CELL, "amount"], how="anti")
    rules = [series.sort("row", "valid_time").select(*CELL, "reason", "amount")]
    if totals is not None:
        totals = copy.not_taken(totals, TOTAL_CELL)
        twice = pl.concat([series[CELL], totals[CELL]]).filter(pl.len().over(CELL) > 1)
        advice = (
            "{column} of '{shown}' is typed over, and so is another number that holds '{series}'. "
            "Hand back one of them, and then type the other in the new workbook."
        )
        _refuse(path, TOTALS, totals.join(twice, on=CELL, how="semi"), advice)
        rules.append(totals.unique(TOTAL_CELL).sort("row", "valid_time").select(*TOTAL_CELL, "reason", "amount"))
    return HandedBack(copy.name, pl.concat(rules, how="diagonal").with_columns(how=pl.lit("to")), typed_back)
