"""Reading the stock table: what is on the shelf, what is due, and the terms of each series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from forecast_assets.core.calendar import INSTANT, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.planning import LONGEST_CYCLE, USUAL_SERVICE_LEVEL, Orders
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import KEY, Table, distinct
from forecast_assets.intake.formats.raw import listed
from forecast_assets.intake.layouts.side import Kind, read_side_table
from forecast_assets.intake.observations.identities import new_keys
from forecast_assets.intake.observations.quality import counted
from forecast_assets.intake.spelling.ids import series_key
from forecast_assets.planning.orders.headers import as_stock

_LARGEST = 1e15


def _whole(name: str, least: int, most: float = _LARGEST) -> tuple[pl.Expr, str]:
    words = f"a whole number from {least}" + (f" to {most:,}" if most < _LARGEST else " up")
    return pl.col(name).is_between(least, most) & (pl.col(name) % 1 == 0), words


_TERMS = {
    "lead_time": _whole("lead_time", 0, LONGEST_CYCLE),
    "review": _whole("review", 1, LONGEST_CYCLE),
    "service_level": (pl.col("service_level").is_between(0, 1, "none"), "a chance between 0 and 1, such as 0.95"),
    "holding_cost": (pl.col("holding_cost").is_between(0, _LARGEST, "right"), "a cost above 0"),
    "shortage_cost": (pl.col("shortage_cost").is_between(0, _LARGEST, "right"), "a cost above 0"),
    "pack": _whole("pack", 1),
    "minimum": _whole("minimum", 0),
}
STOCK = Table(
    "stock",
    "The rows of the stock table.",
    {
        "series": KEY["series"],
        "quantity": (pl.Float64, "The units."),
        "due": (INSTANT, "When they reach the shelf; null if they are there."),
        "on_order": (pl.Float64, "Further units that are to come. Unless it is null, `due` is for these alone."),
        **dict.fromkeys(_TERMS, (pl.Float64, "The series' own value, if the row gives one.")),
    },
)


@dataclass(frozen=True)
class Stock:
    rows: pl.DataFrame  # STOCK
    notes: tuple[str, ...] = ()


def _refuse(rows: pl.DataFrame, wrong: pl.Expr, column: str | None, problem: str) -> None:
    """`problem` is formatted with the first wrong row."""
    if (found := rows.filter(wrong)).height:
        row, more = found.row(0, named=True), found.height - 1
        place = f"{row['file']}, {f'column {column!r}, ' if column else ''}row {row['row']}"
        raise InputError(f"{place}: {problem.format(**row)}{f' So it is in {more:,} more.' if more else ''}")


def _check(rows: pl.DataFrame, orders: Orders, known: pl.Series) -> None:
    unknown = (
        "there is no series '{series}' in the observations. Correct its id, or take the row out. "
        "A new item needs static attributes and planned rows."
    )
    _refuse(rows, ~pl.col("series").is_in(known.implode()), None, unknown)
    _refuse(rows, pl.col("quantity").is_null(), "quantity", "it is blank. Write 0 if there is no stock.")
    _refuse(rows, ~(pl.col("quantity").abs() < _LARGEST), "quantity", "{quantity:g} is not a number of units.")
    negative = "{quantity:g} is negative. Write 0, or set `backorders` if customers are waiting for it."
    _refuse(rows, (pl.col("quantity") < 0) & (not orders.backorders), "quantity", negative)
    _refuse(rows, ~pl.col("on_order").is_between(0, _LARGEST), "on_order", "{on_order:g} is not a number of units.")
    is_repeated = pl.col("due").ne_missing(pl.col("due").first().over("series", "quantity")) & (pl.col("quantity") > 0)
    repeated = "'{series}' has the same {quantity:g} beside another delivery. Give what is on the shelf in one row."
    _refuse(rows, is_repeated & pl.col("on_order").is_not_null(), "quantity", repeated)
    for name, (is_right, words) in _TERMS.items():
        _refuse(rows, ~is_right, name, f"{{{name}:g}} is not {words}.")
        differs = pl.col(name) != pl.col(name).drop_nulls().first().over("series")
        _refuse(rows, differs, name, "'{series}' has another value in an earlier row. Keep one.")
    own = {name: pl.col(name).count().over("series") > 0 for name in ("service_level", "holding_cost", "shortage_cost")}
    both = own["service_level"] & (own["holding_cost"] | own["shortage_cost"])
    _refuse(rows, both, None, "'{series}' has both a service level and costs. Keep one of the two.")
    holding, shortage = (own[name] | (getattr(orders, name) is not None) for name in ("holding_cost", "shortage_cost"))
    lone = "'{series}' has only one of holding_cost and shortage_cost. Give both, or a service_level."
    _refuse(rows, (holding != shortage) & ~own["service_level"], None, lone)


def read_stock(
    config: ProductConfig,
    root: Path,
    id_columns: Sequence[str],
    truth: pl.DataFrame,
    covariates: pl.DataFrame,
    renamed: Mapping[str, str],
) -> Stock:
    """No rows if there is no stock table. An item that has not sold yet can have stock if a plan names it."""
    if (orders := config.orders) and len(variables := config.variables or distinct(truth, "variable")) > 1:
        raise InputError(f"Orders are for one variable, and there are {listed(list(variables))}. Name one.")
    if orders is None or orders.stock is None:
        return Stock(STOCK.empty())
    known = pl.concat(distinct(each, "series") for each in (truth, covariates)).drop_nulls()
    known = known.unique().sort()
    columns: dict[str, Kind] = {"due": "time", **dict.fromkeys(("quantity", "on_order", *_TERMS), "number")}
    respelled = partial(as_stock, calendar=config.calendar)
    table = read_side_table(orders.stock, config, root, id_columns, columns, required=["quantity"], respelled=respelled)
    name = table.frame["file"][0]
    if missing := [each for each in id_columns if each not in table.ids]:
        raise InputError(f"{name}: has no column {listed(missing)}. Stock is by {listed(list(id_columns))}.")
    rows = STOCK.conform(table.frame.with_columns(series_key(id_columns)))
    if "on_order" in table.frame.columns:
        rows = rows.with_columns(pl.col("on_order").fill_null(0))
    rows = rows.with_columns(
        pl.col("series").replace(new_keys(config.observations, renamed, rows["series"], id_columns))
    )
    _check(rows.hstack(table.frame["file", "row"]), orders, known)
    notes = [*table.notes, *([f"{name}: not used: {listed(table.unused)}."] if table.unused else [])]
    if len(absent := known.filter(~known.is_in(rows["series"].implode()))):
        notes.append(f"{name} lacks {counted(len(absent), 'series')}, such as '{absent[0]}'. Their stock counts as 0.")
    if rows.filter(pl.col("on_order") > 0)["due"].has_nulls():
        notes.append(f"{name}: what is on order with no due date is taken to arrive in the first period.")
    if orders.lead_time is None and rows["lead_time"].count() == 0:
        notes.append("No lead time is given, so an order is taken to be on the shelf at once.")
    return Stock(rows, tuple(notes))


def receipts_of(stock: pl.DataFrame, calendar: Calendar, first: int) -> pl.DataFrame:
    """Each `series`, `quantity` and the `period` when it is due, from the `first`. On the shelf, that is below 0."""
    stock, period = STOCK.conform(stock), calendar.index(pl.col("due")) - first
    held = stock.select("series", "quantity", period=pl.when(pl.col("on_order").is_null()).then(period).fill_null(-1))
    coming = stock.drop_nulls("on_order").select("series", quantity="on_order", period=period.fill_null(0).clip(0))
    return pl.concat([held, coming])


def terms_of(orders: Orders, stock: pl.DataFrame, series: pl.Series) -> pl.DataFrame:
    """A row per series. Its own values stand over the config's, and its own aim over the config's other one."""
    own = stock.group_by("series").agg(pl.max(*_TERMS))
    rows = series.to_frame("series").join(own, on="series", how="left", maintain_order="left")
    usual = {"lead_time": orders.lead_time or 0, "review": orders.review, "pack": 1, "minimum": 0}
    costs = {name: pl.coalesce(name, pl.lit(getattr(orders, name))) for name in ("holding_cost", "shortage_cost")}
    by_cost = pl.col("service_level").is_null() & pl.all_horizontal(each.is_not_null() for each in costs.values())
    return rows.with_columns(
        *(pl.col(name).fill_null(value).cast(pl.Int64) for name, value in usual.items()),
        *(pl.when(by_cost).then(each) for each in costs.values()),
        pl.when(~by_cost).then(pl.col("service_level").fill_null(orders.service_level or USUAL_SERVICE_LEVEL)),
    )
