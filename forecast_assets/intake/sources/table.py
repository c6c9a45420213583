"""One table of forecasts as rows of SOURCES. A layout says what the columns mean, and one parser reads them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.sources import Forecasts
from forecast_assets.core.errors import InputError, MixedProvenanceError
from forecast_assets.intake.formats.raw import AmbiguousError, RawTable, folded, listed
from forecast_assets.intake.layouts.columns import measure_columns
from forecast_assets.intake.layouts.names import is_level, words_of
from forecast_assets.intake.layouts.shapes import period_columns
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.intake.sources.periods import LAST_SECOND
from forecast_assets.intake.sources.report import SourceAccount
from forecast_assets.intake.spelling.ids import parse_ids, series_key
from forecast_assets.intake.spelling.numbers import parse_numbers
from forecast_assets.intake.spelling.times import Dating, Times, parse_times

_USUAL_NAMES = {
    "source": ("source", "model", "model_id", "provider", "vendor"),
    "variable": ("variable",),
    "issue_time": ("issue_time", "issue_date", "issued", "issued_at", "forecast_date", "init_time", "run_time"),
    "valid_time": ("valid_time", "valid_date", "target_end_date", "target_date", "target_time", "time", "date"),
    "value": ("value", "forecast"),
    "quantile_level": ("quantile_level", "quantile"),
}
_FORECAST_WORDS = {"forecast", "fcst", "fc", "plan", "planned", "budget", "prediction", "predicted", "yhat", "estimate"}
_LEAD_WORDS = {"lead", "horizon", "step", "lag", "version"}


@dataclass(frozen=True)
class Intake:
    """What reading one entry of `forecasts` needs."""

    config: ProductConfig
    entry: Forecasts
    root: Path
    observed: Callable[[str], list[str]]  # the observations' distinct `series` or `variable`; slow, so seldom called
    ledger: SourceAccount


@dataclass(frozen=True)
class ValueColumn:
    """A column of forecasts, and what its name says about them."""

    column: str
    source: str | None = None
    variable: str | None = None
    level: float | None = None


@dataclass(frozen=True)
class Columns:
    """What a table's columns mean."""

    table: RawTable
    issue_time: str
    valid_time: str
    values: Sequence[ValueColumn]
    ids: Sequence[str] = ()
    source: str | None = None
    variable: str | None = None
    quantile_level: str | None = None
    cutoff: bool = False  # the issue column stamps the last training period

    @property
    def labels(self) -> list[str]:
        """The columns that say what a forecast is for."""
        named = (self.issue_time, self.valid_time, *self.ids, self.source, self.variable, self.quantile_level)
        return [name for name in named if name]


def named(table: RawTable, column: str, key: str) -> str:
    """A column that the config names."""
    try:
        return table.column(column)
    except InputError as error:
        raise InputError(f"{error} Name the right one with the config key `forecasts.{key}`.") from None


def column_for(table: RawTable, entry: Forecasts, key: str, *others: str | None) -> str | None:
    """The column that the entry names for a key, or else the first with a usual name."""
    if (stated := getattr(entry, key)) is not None:
        return named(table, stated, key)
    return table.find(*_USUAL_NAMES[key], *filter(None, others))


def id_columns(table: RawTable, intake: Intake, *usual: str) -> list[str]:
    """The entry's id columns, or else those of the observations, or else the first usual one that is there."""
    if intake.entry.id is not None:
        return [named(table, name, "id") for name in intake.entry.id]
    shared = intake.config.observations.id or ()
    found = [column for column in map(table.find, shared) if column]
    if shared and len(found) == len(shared):
        return found
    return [column] if (column := table.find(*usual)) else []


def _missing(table: RawTable, what: str, key: str) -> InputError:
    return InputError(
        f"{table.name}: there is no {what}. Add a column `{key}`, or name one with the config key `forecasts.{key}`. "
        f"The columns are {listed(table.columns)}."
    )


def no_issue_time(table: RawTable) -> InputError:
    return _missing(table, "issue time, so nothing shows that a forecast was made before its outcome", "issue_time")


def long_columns(table: RawTable, intake: Intake) -> Columns:
    entry, config = intake.entry, intake.config
    if (issue_time := column_for(table, entry, "issue_time")) is None:
        raise no_issue_time(table)
    valid_time = column_for(table, entry, "valid_time", *(config.observations.time or ()))
    periods = period_columns(table) if valid_time in (None, issue_time) and entry.value is None else []
    if periods:
        table, valid_time = _unpivoted(table, periods), "valid_time"
    if valid_time is None or valid_time == issue_time:
        raise _missing(table, "valid time, the time that is forecast", "valid_time")
    source = None if entry.name and not entry.source else column_for(table, entry, "source")
    columns = Columns(
        table,
        issue_time,
        valid_time,
        [ValueColumn("forecast")] if periods else _value_columns(table, intake),
        id_columns(table, intake, "series", "unique_id"),
        source,
        column_for(table, entry, "variable", config.observations.variable),
        column_for(table, entry, "quantile_level"),
    )
    for key in ("source", "variable", "issue_time", "valid_time", "quantile_level"):
        if getattr(entry, key) is None and folded(found := getattr(columns, key) or key) != key:
            intake.ledger.notes.append(f"The column '{found}' is read as the forecasts' `{key}`.")
    others = [name for name in table.columns if name not in {*columns.labels, *(one.column for one in columns.values)}]
    if periods:
        unread = f" Not read: {listed(others)}." if others else ""
        intake.ledger.notes.append(f"The columns '{periods[0]}' to '{periods[-1]}' are read as the forecasts.{unread}")
    elif entry.value is None:
        _confirm_values(columns, others, intake.ledger)
    return columns


def _unpivoted(table: RawTable, periods: Sequence[str]) -> RawTable:
    """A sheet with one column per period as one row per cell. Each keeps the number of its row in the sheet."""
    for name in periods:
        table.find(name)  # refuses a period that heads two columns
    others = [name for name in table.columns if name not in {*periods, "valid_time", "forecast"}]
    frame = table.frame.unpivot(periods, index=others, variable_name="valid_time", value_name="forecast")
    return replace(table, frame=frame, rows=pl.concat([table.rows] * len(periods)))


def _confirm_values(columns: Columns, others: Sequence[str], ledger: SourceAccount) -> None:
    """A column that is named like the observations may hold a copy of them, with the forecasts beside it."""
    table, names = columns.table, [value.column for value in columns.values]
    measures = measure_columns(table, [name for name in table.columns if name not in others])
    rivals = [name for name in measures if not words_of(name) & _LEAD_WORDS]
    if len(names) > 1 or folded(names[0]) == "value" or is_level(names[0]):
        rivals = [name for name in rivals if words_of(name) & _FORECAST_WORDS]
    if rivals and folded(names[0]) != "forecast":
        raise InputError(
            f"{table.name}: the forecasts can be in {listed([*names, *rivals])}. Name their column with the config key "
            "`forecasts.value`, or call it `forecast` and have no column `value`."
        )
    if list(map(folded, names)) != ["value"]:
        ledger.notes.append(f"The forecasts are read from {listed(names)}.")


def _value_columns(table: RawTable, intake: Intake) -> list[ValueColumn]:
    """A value column that is named like a variable, or is one of several, holds that variable."""
    config = intake.config
    feeds = (variable.feed for variable in config.variables.values() if variable.feed)
    variables = {folded(name): name for name in (*(config.observations.value or ()), *feeds, *config.variables)}
    variables.pop("value", None)
    if intake.entry.value is not None:
        columns = [named(table, name, "value") for name in intake.entry.value]
    else:
        usual = table.find(*_USUAL_NAMES["value"])
        columns = [usual] if usual else [column for column in map(table.find, variables) if column]
    if not columns:
        raise _missing(table, "column of forecasts", "value")
    several = len(columns) > 1
    return [ValueColumn(name, variable=variables.get(folded(name), name if several else None)) for name in columns]


def parse_table(columns: Columns, file: str, intake: Intake) -> pl.DataFrame:
    """SOURCES with `file`, `row`, and whether the valid time is a `bare` date. Valid times are still as stamped."""
    table, ledger = columns.table, intake.ledger
    _check_provenance(table, intake.entry)
    issue, valid = _times(columns, intake)
    amounts = [value.column for value in columns.values]
    numbers = parse_numbers(table.without(*set(columns.labels) - set(amounts)), *amounts)
    ledger.notes += filter(None, [numbers.note, valid.note])
    ledger.read += len(numbers.values)
    shared = pl.DataFrame({"row": table.rows.cast(pl.UInt32), "valid_time": valid.instants}).with_columns(
        file=pl.lit(file),
        series=_series(columns, intake),
        issue_time=_issue_times(issue, columns, intake),
        bare=valid.dates,
        unclear=pl.any_horizontal(False, *(times.unclear for times in (issue, valid) if times.unclear is not None)),
    )
    rows = pl.concat(
        shared.with_columns(
            source=_source(columns, value, intake.entry),
            variable=_variable(columns, value, intake),
            quantile_level=_level(columns, value),
        )
        for value in columns.values
    ).with_columns(value=numbers.values)
    for which, reason in (
        (pl.col("value").is_null(), "no value"),
        (pl.col("issue_time").is_null(), "no issue time"),
        (pl.col("valid_time").is_null(), "no valid time"),
        (pl.col("source") == "", "no source"),
        (pl.col("unclear"), "in an hour that a clock change repeats or skips"),
    ):
        rows = ledger.set_aside(rows, which, reason)
    return rows.drop("unclear")


def _check_provenance(table: RawTable, entry: Forecasts) -> None:
    if (column := table.find("provenance")) is None:
        return
    found = set(parse_ids(table, column).unique().str.to_lowercase()) - {""}
    if unknown := found - {"live", "synthetic"}:
        raise InputError(f"{table.at(column)}: {listed(sorted(unknown))} is no provenance. Write live or synthetic.")
    if len(found) > 1:
        raise MixedProvenanceError(
            f"{table.at(column)}: holds both live and synthetic forecasts, which are never pooled. "
            "Split the table, and give each provenance its own product."
        )
    if found - {entry.provenance}:
        raise MixedProvenanceError(
            f"{table.at(column)}: the forecasts are {min(found)}, but the config's provenance is {entry.provenance}. "
            f"The two are never pooled: set `forecasts.provenance: {min(found)}`, or give the file its own product."
        )


def _times(columns: Columns, intake: Intake) -> tuple[Times, Times]:
    """Issue and valid times. Both are in one order of day and month, which either column may settle."""
    config, table = intake.config, columns.table

    def parse(column: str, day_first: bool | None) -> Times:
        spelled = table if day_first is None else table.spelled(day_first=day_first)
        is_valid = column == columns.valid_time or columns.cutoff
        return parse_times(spelled, column, Dating.of(config, intake.entry) if is_valid else Dating(config.calendar))

    try:
        valid = parse(columns.valid_time, None)
        issue = parse(columns.issue_time, valid.day_first)
    except AmbiguousError:
        issue = parse(columns.issue_time, None)
        valid = parse(columns.valid_time, issue.day_first)
    if valid.dates and Calendar(valid.grain or "day").length > config.calendar.length:
        raise InputError(
            f"{table.at(columns.valid_time)}: each valid time names a whole {valid.grain or 'day'}, but the product's "
            f"frequency is {config.frequency}. Use that frequency, or forecasts of shorter periods."
        )
    return issue, valid


def _issue_times(issue: Times, columns: Columns, intake: Intake) -> pl.Series:
    entry, config = intake.entry, intake.config
    if columns.cutoff:
        return issue.instants
    if not issue.dates:
        if entry.deadline_days:
            raise InputError(f"{columns.table.at(columns.issue_time)}: `deadline_days` needs dates, not times of day.")
        local = config.calendar.local(pl.lit(issue.instants.unique()))
        if pl.select((local.dt.time() == pl.time()).all()).item():
            intake.ledger.notes.append(
                "Every issue time is midnight, and is taken as that instant. If they stand for whole days, "
                "save them as dates: a forecast then counts from the end of its day."
            )
        return issue.instants
    named_period = replace(config.calendar, frequency=issue.grain or "day")
    clock = Calendar("day", entry.timezone or config.timezone)

    def instant(midnight: pl.Expr) -> pl.Expr:
        edge = named_period.end(midnight) if entry.issued_at == "end" else midnight
        day = named_period.local(edge).dt.date() + timedelta(days=entry.deadline_days or 0)
        return clock.midnight(day) - (LAST_SECOND if entry.issued_at == "end" else timedelta())

    return per_distinct(issue.instants, instant)


def _series(columns: Columns, intake: Intake) -> pl.Series | pl.Expr:
    table = columns.table
    if columns.ids:
        ids = pl.DataFrame([parse_ids(table, column) for column in columns.ids])
        return ids.select(series_key(columns.ids)).to_series()
    if len(series := intake.observed("series")) != 1:
        raise InputError(
            f"{table.name}: no column says which series is forecast, and the observations have {len(series):,}. "
            f"Name the id columns with the config key `forecasts.id`. The columns are {listed(table.columns)}."
        )
    return pl.lit(series[0])


def _source(columns: Columns, value: ValueColumn, entry: Forecasts) -> pl.Series | pl.Expr:
    if columns.source:
        return parse_ids(columns.table, columns.source)
    return pl.lit(value.source or entry.name or _place_name(entry))


def _place_name(entry: Forecasts) -> str:
    """The file's or folder's name. A glob gives its folder's, so that each new file continues the same source."""
    if entry.asset:
        return entry.asset[-1]
    fixed = [part for part in Path(entry.path or "").parts if not set(part) & set("*?[") and part != ".."]
    return Path(fixed[-1]).stem if fixed else "source"


def _variable(columns: Columns, value: ValueColumn, intake: Intake) -> pl.Series | pl.Expr:
    if columns.variable and (value.variable is None or len(columns.values) == 1):
        return parse_ids(columns.table, columns.variable)
    if value.variable:
        return pl.lit(value.variable)
    variables = intake.config.variables
    meanings = sorted(
        {variable.feed or name for name, variable in variables.items()}
        | {name for name, variable in variables.items() if variable.semantics == "event"}
    ) or intake.observed("variable")
    if len(meanings) != 1:
        raise InputError(
            f"{columns.table.at(value.column)}: can be a forecast of any of {listed(meanings)}. "
            "Add a column `variable`, name this column after its variable, or list only that one under `variables`."
        )
    return pl.lit(meanings[0])


def _level(columns: Columns, value: ValueColumn) -> pl.Series | pl.Expr:
    if columns.quantile_level is None:
        return pl.lit(value.level, pl.Float64)
    table, column = columns.table, columns.quantile_level
    levels = parse_numbers(table, column).values
    if len(wrong := (~levels.is_between(0, 1)).arg_true()):
        raise InputError(
            f"{table.at(column, wrong[0])}: {levels[wrong[0]]:g} is not a quantile level. "
            "Write levels between 0 and 1, such as 0.9 for 90%."
        )
    return levels
