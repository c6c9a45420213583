"""A product's covariates as its files state them now. Each row keeps its file and number, for messages."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path

import polars as pl

from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.covariates import Role
from forecast_assets.core.errors import InputError
from forecast_assets.core.holidays import region_fault
from forecast_assets.core.shards import Shard
from forecast_assets.intake.covariates.dated_prices import are_offers, with_regular
from forecast_assets.intake.covariates.groups import Groups, grouped
from forecast_assets.intake.covariates.meanings import is_price
from forecast_assets.intake.covariates.plans import PlanTable, by_period, by_series, read_plan
from forecast_assets.intake.covariates.rows import (
    CELL,
    COVARIATES,
    GIVEN,
    UNTIMED,
    as_cells,
    as_text,
    holds_words,
    per_period,
    refuse_two_values,
    shown,
    where,
)
from forecast_assets.intake.covariates.spans import by_days, elsewhere
from forecast_assets.intake.formats.files import relative_name
from forecast_assets.intake.formats.raw import RawTable, listed, setting
from forecast_assets.intake.layouts.names import is_level
from forecast_assets.intake.layouts.parsed import Reading
from forecast_assets.intake.layouts.rows import read_rows
from forecast_assets.intake.layouts.shapes import shape_of
from forecast_assets.intake.layouts.side import column_values
from forecast_assets.intake.observations.export import Export
from forecast_assets.intake.observations.quality import Account

_TIME, _SERIES = pl.col("time"), pl.col("series")


@dataclass
class Context:
    """What the observations have shown, and what reading the covariates adds to it."""

    config: ProductConfig
    root: Path
    id_columns: Sequence[str]
    series: pl.Series  # those with sales
    through: datetime  # the end of their last complete period
    renamed: Callable[[pl.Series], dict[str, str]] = lambda keys: {}
    columns: list[str] = field(default_factory=list)  # that the tables have and nothing uses
    warnings: list[str] = field(default_factory=list)
    found: set[str] = field(default_factory=set)  # the covariates that a table has, for any shard
    recorded: set[str] = field(default_factory=set)  # those that the sales have

    def rows(self, keys: pl.DataFrame, name: str, role: Role, cells: pl.DataFrame) -> pl.DataFrame:
        """`keys` take their cell by `index`."""
        rows = keys.hstack(cells[keys["index"]]).with_columns(name=pl.lit(name), role=pl.lit(role))
        rows = rows.with_columns(known_at="stated_at")
        if renamed := self.renamed(keys["series"].drop_nulls()):
            rows = rows.with_columns(_SERIES.replace(renamed))
        if role in UNTIMED:
            rows = rows.filter(GIVEN).with_columns(time=None, planned=True)
        elif role != "known":
            rows = rows.with_columns(planned=False)
        return rows.select("file", "row").hstack(COVARIATES.conform(rows))


def sales_keys(tables: Sequence[RawTable], config: ProductConfig, root: Path) -> list[pl.DataFrame]:
    """For each long table, its rows' `index`, file, row, series, time and stated_at, and whether they are `blank`."""
    feeds = [each.feed or name for name, each in config.variables.items()]
    read = read_rows(tables, Reading.of(config, feeds=feeds), root, Account()).frame
    value, keys = pl.col("value"), []
    of_file = read.partition_by("file", as_dict=True)
    for table in tables:
        own = of_file.get((relative_name(table.path, root) if table.path else table.name,), read.clear())
        own = own.select("file", "row", "series", "time", stated_at="known_at", blank=value.is_null(), sold=value != 0)
        if own.height > table.frame.height:  # it has a row for each value column
            rest = pl.exclude("blank", "sold").first()
            own = own.group_by("row", maintain_order=True).agg(rest, pl.col("blank").all(), pl.col("sold").any())
        own = own.with_columns(pl.col("sold").fill_null(False), index=table.rows.search_sorted(own["row"]))
        keys.append(own.cast({pl.Categorical: pl.String}).drop_nulls("time"))
    return keys


def from_sales(context: Context, export: Export, shard: Shard) -> Iterator[pl.DataFrame]:
    """Rows with no value and a time that is still ahead are the plan. The others say how it turned out."""
    config, declared, roles = context.config, context.config.observations, context.config.covariates.roles
    tables = export.tables(shard)
    context.recorded.update(name for name in roles for table in tables if table.find(name))
    context.found |= context.recorded
    tables = [table for table in tables if table.frame.height]
    context.columns += (name for table in tables for name in table.columns)
    if not (tables := [table for table in tables if any(map(table.find, roles))]):
        return
    if shape_of(tables[0], declared) != "long":
        yield from _from_pivoted(context, tables[0])
        return
    taken = [*(declared.value or ("value",)), *(declared.time or ("time",))]
    for table, keys in zip(tables, sales_keys(tables, config, context.root), strict=True):
        if declared.stamp == "end" and config.calendar.minutes:
            keys = keys.with_columns(_TIME - TICK)
        is_ahead = (context.through <= _TIME) | (pl.col("stated_at") < config.calendar.end(_TIME)).fill_null(False)
        keys = keys.with_columns(planned=pl.col("blank") & is_ahead)
        keys = keys.filter(pl.col("planned") | (context.through > _TIME))
        amounts = table.without(*map(table.find, context.id_columns))
        for name, role in roles.items():
            if (column := table.find(name)) is None:
                continue
            if column in map(table.find, taken):
                raise InputError(f"{table.at(column)}: is the value or the time, and cannot be a covariate too.")
            own, elsewhere = amounts if column in amounts.columns else table, export.labels.get(name, ())
            values, note = column_values(own, column, "any", config)
            if not values.count() and holds_words(elsewhere):  # such as a shard with nothing but `none`
                values, note = column_values(own, column, "text", config)
            context.warnings += filter(None, [note])
            cells = as_cells(values, role, elsewhere)
            is_given = cells.select(GIVEN).to_series().gather(keys["index"])
            rows = context.rows(keys.filter(is_given | keys["sold"] | keys["planned"]), name, role, cells)
            if role == "known" and rows["stated_at"].count():  # how it turned out stands in for a plan not kept
                is_first = pl.col("stated_at") == pl.col("stated_at").min().over("series", "time", "planned")
                rows = rows.with_columns(known_at=pl.when(pl.col("planned") | ~is_first).then("known_at"))
            refuse_two_values(rows if role in UNTIMED else rows.filter("planned"), config.calendar)
            yield per_period(rows, config.calendar, role)


def _from_pivoted(context: Context, table: RawTable) -> Iterator[pl.DataFrame]:
    """A column beside periods or series has no time of its own."""
    for name, role in context.config.covariates.roles.items():
        if (column := table.find(name)) and role not in UNTIMED:
            raise InputError(
                f"{table.at(column)}: a pivoted table can only hold attributes of its series. Use one row per "
                f"series and period, or give this column in a table of its own with {setting('plan')}."
            )
    config = context.config
    names = [name for name, role in config.covariates.roles.items() if role in UNTIMED]
    plan = read_plan(config.observations, config, context.root, context.id_columns, names, timed=False)
    yield from plan_rows(context, plan, placed(context, plan, context.series))


def placed(context: Context, plan: PlanTable, series: pl.Series) -> pl.DataFrame:
    """A plan's keys, for each series that they speak of."""
    return by_series(plan.keys.with_row_index(), plan.ids, series, context.id_columns).with_columns(planned=True)


def _last_period(context: Context) -> int:
    return context.config.calendar.index_at(context.through) + context.config.horizon - 1


def plan_rows(context: Context, plan: PlanTable, keys: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Of its `placed` keys. With no time, a known covariate's value is planned for every period ahead.

    Dated prices keep `until` and `is_offer`, since other tables give the regular price around them.
    """
    config, calendar, last = context.config, context.config.calendar, _last_period(context)
    ahead = keys if plan.timed else keys.with_columns(time=context.through, until=calendar.start_at(last))
    for name, column in plan.columns.items():
        role = config.covariates.roles[name]
        if not plan.timed and role in ("past", "in_stock"):
            raise InputError(f"{plan.file}, column '{name}': needs a column of dates beside it.")
        is_dated_price = plan.has_dated_prices and role == "known" and is_price(name) and column.dtype.is_numeric()
        own = ahead.filter(column.gather(ahead["index"]).is_not_null()) if is_dated_price else ahead
        own = own.with_columns(are_offers(own)) if is_dated_price else own
        own = keys if role in UNTIMED else by_period(own, calendar, last)
        rows = context.rows(own, name, role, cells := as_cells(column, role))
        refuse_two_values(rows.filter(_SERIES.ne_missing("")), calendar)
        # A flag in the sales is 1 however few days it had, and the plan has to mean the same.
        is_cut = plan.cuts_periods and role == "known" and name not in context.recorded
        if is_cut and not is_dated_price and (rest := elsewhere(name, cells["value"])) is not None:
            rows = by_days(rows.with_columns(own["until"]), calendar, rest).select(rows.columns)
        yield rows.hstack(own["until", "is_offer"]) if is_dated_price else per_period(rows, calendar, role)


def is_dated(rows: pl.DataFrame) -> bool:
    return "is_offer" in rows.columns


def priced(context: Context, plan: PlanTable, dated: pl.DataFrame, beside: pl.DataFrame) -> pl.DataFrame:
    """A price for each period, from dated ones and the COVARIATES `beside` them."""
    calendar = context.config.calendar
    rows = with_regular(dated, beside, calendar, _last_period(context), cuts_periods=plan.cuts_periods)
    return per_period(rows.select("file", "row", *COVARIATES.columns), calendar, "known")


def launches(rows: pl.DataFrame, context: Context) -> pl.DataFrame:
    """Each `series` with no sales, and its `launch`: the first period ahead that these COVARIATES plan for it."""
    ahead = rows.filter(~_SERIES.is_in(context.series.implode()), context.through <= _TIME, role="known")
    return ahead.group_by("series").agg(launch=_TIME.min())


def from_launch(rows: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """A row for a store or a category does not put a `new` item on sale any earlier."""
    if new.is_empty():
        return rows
    launch = _SERIES.replace_strict(new["series"], new["launch"], default=None)
    return rows.filter((launch <= _TIME).fill_null(True))


def with_plans(
    context: Context, sales: list[pl.DataFrame], plans: Sequence[tuple[PlanTable, pl.DataFrame]], groups: Groups
) -> list[pl.DataFrame]:
    """The rows from the sales and then from each plan.

    Those that name their series in full are read first. Dated prices are completed when all are read.
    """

    def rows_of(plan: PlanTable, keys: pl.DataFrame) -> list[pl.DataFrame]:
        return list(plan_rows(context, plan, keys)) if keys.height else []

    def so_far(which: pl.Expr) -> pl.DataFrame:
        return COVARIATES.concat(rows.filter(which) for each in (sales, *parts) for rows in each)

    def launched(place: int, rows: pl.DataFrame) -> pl.DataFrame:
        return from_launch(rows, new) if place in broad else rows

    def beside(place: int) -> pl.DataFrame:
        """Until an offer has the regular price after it, it would pass for the regular price itself."""
        others = (launched(other, rows) for other, each in enumerate(parts) if other != place for rows in each)
        usual = (rows.filter(~pl.col("is_offer")) if is_dated(rows) else rows for rows in others)
        return COVARIATES.concat(rows.filter(role="known") for rows in (*sales, *usual))

    broad = [place for place, (plan, _) in enumerate(plans) if len(plan.ids) < len(context.id_columns)]
    parts = [[] if place in broad else rows_of(*each) for place, each in enumerate(plans)]
    new = launches(so_far(context.through <= _TIME), context)
    for place in sorted(broad, key=lambda place: bool(plans[place][0].groups)):
        plan, keys = plans[place]
        if plan.groups:
            is_sold = _SERIES.is_in(pl.concat([context.series, new["series"]]).implode()).fill_null(True)
            keys = groups.members(plan, keys, so_far(pl.col("role") == "static")).filter(is_sold)
        parts[place] = rows_of(plan, keys)
    for place, (plan, _) in enumerate(plans):
        own = (priced(context, plan, rows, beside(place)) if is_dated(rows) else rows for rows in parts[place])
        parts[place] = [launched(place, rows) for rows in own]
    return [rows for each in (sales, *parts) for rows in each]


def read_plans(context: Context, named_in_sales: pl.Series) -> list[tuple[PlanTable, pl.DataFrame]]:
    """Each with its `placed` keys. One by some of the id columns also speaks of new items that others name in full."""
    config, names = context.config, list(context.config.covariates.roles)
    plans = [read_plan(source, config, context.root, context.id_columns, names) for source in config.covariates.plan]
    calendars = {place for place, plan in enumerate(plans) if plan.columns.keys() & set(config.covariates.known)}
    described = context.recorded.union(*(plan.columns for place, plan in enumerate(plans) if place not in calendars))
    for place in (place for place in calendars if len(plans[place].ids) < len(context.id_columns)):
        plans[place] = grouped(plans[place], described.intersection(config.covariates.static))
    for plan in plans:
        context.columns += plan.unused
        context.warnings += plan.notes
        context.found.update(plan.columns if plan.keys.height else ())
        if not plan.columns:
            raise InputError(
                f"{plan.file}: has none of the covariates ({listed(names) or 'none is named'}). Its other columns "
                f"are {listed(plan.unused) or 'none'}. Name those to use, as with {setting('known')}."
            )
        if plan.unused:
            context.warnings.append(f"{plan.file}: not used: {listed(plan.unused)}. For one, use {setting('known')}.")
    whole = (plan for plan in plans if len(plan.ids) == len(context.id_columns))
    named = [by_series(plan.keys, plan.ids, context.series, context.id_columns) for plan in whole]
    series = pl.concat([context.series, named_in_sales, *(rows["series"].unique() for rows in named)]).drop_nulls()
    return [(plan, placed(context, plan, series.unique().sort())) for plan in plans]


def merged(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One covariate's rows from several tables, of which the later stands."""
    rows = pl.concat(parts)
    numbers = parts[0]["value"]  # few of them can be labels, as 0 is beside a and b
    if numbers.n_unique() > 2 or (is_level(rows["name"][0]) and (numbers != 0).any()):
        words = rows.drop_nulls("label").filter(pl.col("label").cast(pl.Float64, strict=False).is_null())
        for row in words.head(1).iter_rows(named=True):
            raise InputError(
                f"{where(row)}: {shown(row)} is not a number, and {parts[0]['file'][0]} has numbers there."
            )
    rows = as_text(rows)
    if len(parts) == 1:
        return rows
    return rows.sort(GIVEN, maintain_order=True).unique([*CELL, "stated_at"], keep="last", maintain_order=True)


def _refuse_missing(context: Context, name: str, role: Role) -> None:
    if role == "holidays" and not (fault := region_fault(name)):
        return
    close = get_close_matches(name.casefold(), {each.casefold(): each for each in context.columns}, n=1)
    hint = "".join(f"Did you mean '{each}'? " for each in dict.fromkeys(context.columns) if [each.casefold()] == close)
    files = ", ".join(place.origin for place in (context.config.observations, *context.config.covariates.plan))
    problem = (
        f"{fault} Nor is it a column of {files}." if role == "holidays" else f"{files}: there is no column '{name}'."
    )
    raise InputError(
        f"{problem} {hint}The columns are {listed(dict.fromkeys(context.columns))}. Check {setting(role)}."
    )


def by_name(context: Context, parts: Sequence[pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """COVARIATES, with file and row, of those that the parts have."""
    names = context.config.covariates.roles
    found = {name: [part for part in parts if part.height and part["name"][0] == name] for name in names}
    return {name: merged(own) for name, own in found.items() if own}


def refuse_absent(context: Context, found: Collection[str], stored: Collection[str]) -> None:
    """Only a covariate that is `stored` already may be in no table."""
    for name, role in context.config.covariates.roles.items():
        if name in found:
            continue
        if name in context.columns and role != "holidays":
            raise InputError(f"The column '{name}' has no values. Fill it in, or leave out {setting(role, name)}.")
        if name not in stored:
            _refuse_missing(context, name, role)
