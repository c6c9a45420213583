"""Which columns are covariates, as far as the files show it and the user has not said."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.covariates import ROLES, Covariates
from forecast_assets.intake.covariates.checks import restates
from forecast_assets.intake.covariates.groups import grouped
from forecast_assets.intake.covariates.plans import PlanTable, read_plan
from forecast_assets.intake.covariates.reading import sales_keys
from forecast_assets.intake.formats.raw import RawTable, folded, listed, setting
from forecast_assets.intake.layouts.contents import holds_dates
from forecast_assets.intake.layouts.names import LINE, part_named, words_of
from forecast_assets.intake.layouts.side import column_values
from forecast_assets.intake.observations.reading import Observed

_REMARKS = LINE | {"description", "desc", "remark", "remarks", "weekday"}
_AFTERWARDS = {
    "customers",
    "visitors",
    "visits",
    "footfall",
    "traffic",
    "transactions",
    "revenue",
    "amount",
    "turnover",
}
_ATTRIBUTES = {"category", "type", "group", "department", "dept", "division", "format", "class", "size", "region"}


def without_covariates(table: RawTable, covariates: Covariates) -> RawTable:
    """What is left to be the id, the time and the value. An attribute can be a part of the id as well."""
    return table.without(*map(table.find, (*covariates.known, *covariates.past, *covariates.in_stock)))


def _is_data(column: pl.Series) -> bool:
    is_time = column.dtype.is_temporal() or part_named(column.name) or holds_dates(column)
    return not (is_time or column.dtype.is_nested() or words_of(column.name) & _REMARKS) and column.count() > 0


def _names_events(column: pl.Series) -> bool:
    """Whether it is text that is new in most rows, as the titles of campaigns are. Nothing can be learned from that."""
    return column.dtype == pl.String and column.drop_nulls().n_unique() > max(2, column.count() / 2)


def _filled_ahead(
    config: ProductConfig, root: Path, tables: Sequence[RawTable], observed: Observed, free: Sequence[str]
) -> dict[str, list[str]]:
    """By role, the columns that have values in the rows after the last sale, and before them too."""
    tables = [table for table in tables if table.frame.height]
    parts: dict[str, list[pl.DataFrame]] = {}
    for table, keys in zip(tables, sales_keys(tables, config, root), strict=True):
        for name in (name for name in free if name in table.columns and _is_data(table.frame[name])):
            cells = column_values(table, name, "any", config)[0].gather(keys["index"])
            parts.setdefault(name, []).append(keys.with_columns(value=cells))
    found: dict[str, list[str]] = {"known": [], "static": []}
    for name, each in parts.items():
        rows = pl.concat(each, how="vertical_relaxed")
        given = rows.drop_nulls("value")
        ahead, past = (given.filter((pl.col("time") >= observed.through) == which) for which in (True, False))
        if ahead.filter("blank").is_empty() or past.is_empty():
            continue
        series, kinds = rows["series"].n_unique(), given["value"].n_unique()
        if rows.n_unique(["series", "value"]) == series:
            found["static"] += [name] if 1 < kinds < series and not words_of(name) & {"name"} else []
        elif rows["value"].dtype == pl.String or not restates(name, past, observed.truth, is_planned=True):
            found["known"].append(name)
    return found


def _is_attribute(cells: pl.Series, sales: Sequence[RawTable], ids: Sequence[str], plans: Sequence[PlanTable]) -> bool:
    """Whether they are labels that a table with no dates has too, or the sales with one for each series."""
    if cells.dtype != pl.String and _flag_for(cells.name) != "static":
        return False
    if any(not plan.timed and folded(cells.name) in map(folded, plan.columns) for plan in plans):
        return True
    frame, key, column = sales[0].frame, list(filter(None, map(sales[0].find, ids))), sales[0].find(cells.name)
    return bool(
        key and column and frame[column].n_unique() > 1 and frame.n_unique([*key, column]) == frame.n_unique(key)
    )


def _flag_for(name: str) -> str:
    words = words_of(name)
    if words & {"instock", "available", "availability"} or {"in", "stock"} <= words:
        return "in-stock"
    return "past" if words & _AFTERWARDS else "static" if words & _ATTRIBUTES else "known"


def propose_covariates(
    config: ProductConfig,
    root: Path,
    tables: Sequence[RawTable],
    observed: Observed,
    unused: Sequence[str],
    *,
    is_long: bool,
) -> tuple[dict[str, Any], list[str]]:
    """The roles of columns, and notes on them. A table of its own with no named column gives all of its columns."""
    roles = {role: list(getattr(config.covariates, role)) for role in ROLES}
    notes = []

    def free(names: Sequence[str]) -> list[str]:
        taken = {folded(name) for each in roles.values() for name in each}
        return [name for name in names if folded(name) not in taken]

    if is_long and free(unused) and observed.report.nulls:
        for role, names in _filled_ahead(config, root, tables, observed, free(unused)).items():
            roles[role] += names  # type: ignore[index]
            notes += [f"The rows after the last sale fill in {listed(names)}: taken as {role}."] if names else []
    plans = [
        read_plan(each, config, root, observed.id_columns, roles["known"], others=True)
        for each in config.covariates.plan
    ]
    present = {folded(name) for name in (*unused, *(name for plan in plans for name in plan.columns))}
    absent = [name for name in roles["known"] if folded(name) not in present]
    places: list[Any] = [each.path for each in config.covariates.plan]
    for place, plan in enumerate(plans):
        if plan.timed and len(plan.ids) < len(observed.id_columns):
            columns = (column for name, column in plan.columns.items() if name not in roles["known"])
            groups = [each.name for each in columns if _is_attribute(each, tables, observed.id_columns, plans)]
            roles["static"] += free(groups)
            notes += [f"{plan.file} is by {listed(groups)}."] if groups else []
            plans[place] = grouped(plan, groups)
    for place, plan in enumerate(plans):
        if len(free(list(plan.columns))) < len(plan.columns):
            continue
        names = [
            name
            for name, column in plan.columns.items()
            if _is_data(column) and not (plan.timed and _names_events(column))
        ]
        if plan.timed and not names:
            flag = absent.pop(0) if absent else Path(plan.file).stem
            roles["known"] += free([flag])
            places[place] = {"path": places[place], "flag": flag}
            notes.append(f"{plan.file} is a list of dates: '{flag}' is 1 on them, and 0 on all others.")
        for name in names:
            varies = plan.timed or (folded(name) in map(folded, unused) and _flag_for(name) == "known")
            roles["known" if varies else "static"].append(name)
        notes += [f"{plan.file} gives {listed(names)}."] if names else []
    if named := "; ".join(f"{role} {listed(names)}" for role, names in roles.items() if names):
        notes.append(f"Covariates: {named}.")
    usable = [name for name in free(unused) if is_long or _flag_for(name) == "static"]
    if left := [name for name in usable if not (words_of(name) & _REMARKS or part_named(name))]:
        flags = " ".join(f"--{_flag_for(name)} '{name}'" for name in left[:5])
        notes.append(
            f"To use a column that is not used, say what it is, as in {flags}. See also {setting('holidays')}."
        )
    return {key: names for key, names in (*roles.items(), ("plan", places)) if names}, notes
