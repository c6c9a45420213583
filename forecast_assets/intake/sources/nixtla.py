"""Nixtla's cross-validation layout, in and out.

`cutoff` stamps the last training period, so a forecast counts as issued when that period ends, and not at the stamp.
"""

import re
from datetime import timedelta

import polars as pl

from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import quantile_column
from forecast_assets.intake.formats.raw import RawTable, folded, listed
from forecast_assets.intake.layouts.contents import holds_numbers
from forecast_assets.intake.periods.semantics import ends_at_stamp
from forecast_assets.intake.sources.table import (
    Columns,
    Intake,
    ValueColumn,
    column_for,
    id_columns,
    named,
    no_issue_time,
)

_BOUND = re.compile(r"(?P<model>.+)(?:[-_ ](?P<side>lo|hi)[-_ ](?P<width>\d\d?(?:[.,]\d+)?)|-median)", re.IGNORECASE)
# TimeGPT-q-10 and Model_q90 give a percentage, and NHITS_ql0.1 and Model-q-0.1 a level.
_QUANTILE = re.compile(
    r"(?i)(?P<model>.+?)[-_ ](?:ql|quantile|q|p(?=\d\d$))(?:[-_ ]|(?=\d[\d.,]))(?P<level>\d\d?(?:[.,]\d+)?)"
)
_PARAMETER = re.compile(
    r"(?P<model>.+)-(loc|scale|df|mu|sigma|lambda|weight|logits|total_count|log_mu|rho|mean)(-\d+)?"
)
_NOT_MODELS = re.compile(r"y|index|level_0|__index_level_0__|unnamed.*|column_?\d+|provenance|h|horizon|fold|")


def is_nixtla(table: RawTable) -> bool:
    return bool(table.find("ds") and not table.find("issue_time") and table.find("cutoff", "unique_id"))


def nixtla_columns(table: RawTable, intake: Intake) -> Columns:
    """Every numeric column but `y` is a model's, unless the entry's `value` lists the models to take."""
    entry = intake.entry
    cutoff = named(table, entry.issue_time, "issue_time") if entry.issue_time else table.find("cutoff")
    if cutoff is None:
        raise no_issue_time(table)
    valid_time = named(table, entry.valid_time or "ds", "valid_time")
    ids, variable = id_columns(table, intake, "unique_id"), column_for(table, entry, "variable")
    others = [
        column
        for column in table.columns
        if column not in (cutoff, valid_time, variable, *ids) and not _NOT_MODELS.fullmatch(folded(column))
    ]
    parameters = [column for column in others if (match := _PARAMETER.fullmatch(column)) and match["model"] in others]
    values = [_meaning(column) for column in others if column not in parameters and holds_numbers(table.frame[column])]
    if entry.value is not None:
        sources = {folded(str(value.source)): value.source for value in values}
        models = [sources.get(folded(model)) or named(table, model, "value") for model in entry.value]
        values = [value for value in values if value.source in models]
    if not values:
        raise InputError(f"{table.name}: no column holds a model's forecasts. The columns are {listed(table.columns)}.")
    if unread := [column for column in others if column not in {value.column for value in values}]:
        intake.ledger.notes.append(f"These columns are not read as forecasts: {listed(unread)}.")
    return Columns(table, cutoff, valid_time, values, ids, variable=variable, cutoff=True)


def _meaning(column: str) -> ValueColumn:
    if quantile := _QUANTILE.fullmatch(column):
        level = float(quantile["level"].replace(",", "."))
        return ValueColumn(column, source=quantile["model"], level=round(level / 100 if level >= 1 else level, 6))
    if (match := _BOUND.fullmatch(column)) is None:
        return ValueColumn(column, source=column)
    half = float((match["width"] or "0").replace(",", ".")) / 200
    level = 0.5 - half if (match["side"] or "").lower() == "lo" else 0.5 + half
    return ValueColumn(column, source=match["model"], level=round(level, 6))


def _suffix(level: float) -> str:
    return "-median" if level == 0.5 else f"-{'lo' if level < 0.5 else 'hi'}-{round(abs(level - 0.5) * 200, 4):g}"


def to_nixtla(forecasts: pl.DataFrame, config: ProductConfig) -> pl.DataFrame:
    """unique_id, ds, cutoff, y if there is truth, and each method with its intervals. `variable` if there are several.

    The cutoff is the first period that ends at or after the issue time, so no forecast reads back as earlier. Of a
    method's issues with one cutoff, the last is given. Periods are stamped by their start or end as the observations
    are: days and longer ones on the local clock, and shorter ones in UTC.
    """
    calendar = config.calendar
    ends = pl.col("variable").is_in([name for name in forecasts["variable"].unique() if ends_at_stamp(config, name)])

    def stamp(inside: pl.Expr) -> pl.Expr:
        end = calendar.end(inside)
        if calendar.length > timedelta(days=1):  # its last day
            end = calendar.midnight(calendar.local(end - TICK).dt.date())
        instant = pl.when(ends).then(end).otherwise(calendar.start(calendar.index(inside)))
        return instant if calendar.minutes else calendar.local(instant)

    keys = ["unique_id", *(["variable"] if forecasts["variable"].n_unique() > 1 else []), "ds", "cutoff"]
    suffixes = {"forecast": ""} | {quantile_column(level): _suffix(level) for level in config.quantiles}
    rows = (
        forecasts.sort("issue_time", maintain_order=True)
        .with_columns(
            unique_id="series",
            ds=stamp(pl.col("valid_time")),
            cutoff=stamp(pl.col("issue_time") - TICK),
        )
        .unique([*keys, "method"], keep="last")
    )
    wide = rows.group_by(keys).agg(pl.col(r"^truth$").drop_nulls().first()).rename({"truth": "y"}, strict=False)
    for (method,), own in sorted(rows.partition_by("method", as_dict=True).items()):
        given = {name: f"{method}{end}" for name, end in suffixes.items() if name in own.columns and own[name].count()}
        wide = wide.join(
            own.select(*keys, *(pl.col(old).alias(new) for old, new in given.items())), on=keys, how="left"
        )
    return wide.sort(*keys[:-2], "cutoff", "ds")
