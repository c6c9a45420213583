"""Reading a hubverse hub.

A round's date is not an issue time: teams submit days before or after it. The config gives the deadline.
"""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.sources import Forecasts
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.files import list_files, relative_name
from forecast_assets.intake.formats.raw import EXAMPLES, RawTable, listed
from forecast_assets.intake.formats.reading import read_tables
from forecast_assets.intake.sources.table import Columns, Intake, ValueColumn, column_for, id_columns, named
from forecast_assets.intake.spelling.ids import parse_ids, series_key
from forecast_assets.intake.spelling.numbers import parse_numbers
from forecast_assets.intake.spelling.times import Dating, parse_times

_FILE_NAME = re.compile(r"(?P<round>\d{4}-\d\d-\d\d)-(?P<model>.+)")
_ROUNDS = ("reference_date", "origin_date", "forecast_date")
_DATES = ("target_end_date", "target_date", "target_time", "date")
_UNITS = {"day": "d", "week": "w", "month": "mo", "quarter": "q", "year": "y"}


class UnnamedTargetError(InputError):
    """An older hub's truth has no `target` column, and the config does not settle it."""


def is_hub(folder: Path) -> bool:
    return (folder / "model-output").is_dir()


def is_model_output(table: RawTable) -> bool:
    return bool(table.find("output_type") and table.find("output_type_id"))


def model_output(entry: Forecasts, root: Path) -> Forecasts:
    """The entry, pointed at `model-output` if it names a whole hub."""
    if entry.path is None or not is_hub(root / Path(entry.path).expanduser()):
        return entry
    return entry.model_copy(update={"path": f"{entry.path}/model-output"})


def model_output_columns(table: RawTable, intake: Intake) -> Columns:
    """One model's file for one round, or a table of many with `model_id` and the round in columns."""
    entry = intake.entry
    if entry.deadline_days is None and entry.issue_time is None:
        raise InputError(
            f"{table.name}: there is no issue time, because a hub's round is not one. Set `forecasts.deadline_days` "
            "to the days from a round's date to its deadline, such as -3 for the Wednesday before a Saturday. "
            "It is `submissions_due.end` in the hub's tasks.json."
        )
    table = _scored(table.spelled(decimal=entry.decimal or "."), intake)
    from_path = _FILE_NAME.fullmatch(table.path.name.split(".")[0] if table.path else "")
    round_column = named(table, entry.issue_time, "issue_time") if entry.issue_time else table.find(*_ROUNDS)
    source = named(table, entry.source, "source") if entry.source else table.find("model_id")
    if from_path is None and (round_column is None or not (source or entry.name)):
        raise InputError(f"{table.name}: a hub's file is named <round>-<model_id>, such as 2024-12-07-team-model.csv.")
    if from_path is not None and round_column is None:
        table, round_column = _with(table, round=pl.lit(from_path["round"])), "round"
    medians = table.filter(parse_ids(table, table.column("output_type")).str.to_lowercase() == "median")
    if medians.frame.height:
        own = from_path["model"] if from_path else str(entry.name)
        intake.ledger.medians.update(parse_ids(medians, source) if source else [own])
    valid_time = named(table, entry.valid_time, "valid_time") if entry.valid_time else table.find(*_DATES)
    if valid_time is None:
        table, valid_time = _with_target_date(table, str(round_column), intake.config), "target_date"
    return Columns(
        table,
        str(round_column),
        valid_time,
        [ValueColumn(table.column("value"), source=from_path["model"] if from_path else None)],
        id_columns(table, intake, "location", "series"),
        source,
        column_for(table, entry, "variable", "target"),
        table.column("output_type_id"),
    )


def _with(table: RawTable, **columns: pl.Expr | pl.Series) -> RawTable:
    return replace(table, frame=table.frame.with_columns(**columns))


def _scored(table: RawTable, intake: Intake) -> RawTable:
    """The quantiles, and the means or else the medians as points. Other output types are counted."""
    types, level = parse_ids(table, table.column("output_type")).str.to_lowercase(), table.column("output_type_id")
    scored = {"quantile", "mean" if (types == "mean").any() else "median"}
    file = relative_name(table.path, intake.root) if table.path else table.name
    for other in sorted(set(types.unique()) - scored):
        rows = table.rows.filter(types == other)
        intake.ledger.skip(f"output type '{other}' is not scored", len(rows), file, rows.head(EXAMPLES))
    return _with(table, **{level: pl.when(types == "quantile").then(level)}).filter(types.is_in(scored))


def _with_target_date(table: RawTable, round_column: str, config: ProductConfig) -> RawTable:
    horizon = table.find("horizon")
    if horizon is None or config.frequency not in _UNITS:
        raise InputError(
            f"{table.name}: no column gives the time that is forecast. Name it with the config key "
            f"`forecasts.valid_time`. The columns are {listed(table.columns)}."
        )
    day = config.calendar.local(
        pl.lit(parse_times(table, round_column, Dating.exact(config.timezone)).instants)
    ).dt.date()
    steps = parse_numbers(table, horizon).values.cast(pl.Int64).cast(pl.String) + _UNITS[config.frequency]
    return _with(table, target_date=day.dt.offset_by(pl.lit(steps)))


def read_target_data(config: ProductConfig, root: Path) -> list[RawTable]:
    """A hub's truth with the columns series, variable, time, value and, where it has `as_of`, known_at."""
    location = config.observations
    if location.path is not None:
        location = location.model_copy(update={"path": _target_path(config, root)})
    return [_target_table(table, config) for table in read_tables(location, root)]


def _target_path(config: ProductConfig, root: Path) -> str:
    """`target-data/time-series` in any form or, in an older hub, the only table in `target-data`."""
    place = root / Path(str(config.observations.path)).expanduser()
    folder = place / "target-data" if (place / "target-data").is_dir() else place
    if folder.name != "target-data":
        return str(config.observations.path)
    if standard := sorted(folder.glob("time-series*")):
        return str(standard[0])
    files = list_files(config.observations.model_copy(update={"path": str(folder)}), root)
    files = [file for file in files if not file.relative_to(folder).parts[0].startswith("oracle-output")]
    if len(files) != 1:
        raise InputError(
            f"{folder}: there is no time-series file. Set `observations.path` to the file with the truth"
            + (f", one of {listed(file.name for file in files)}." if files else ".")
        )
    return str(files[0])


def _target_table(table: RawTable, config: ProductConfig) -> RawTable:
    stated = config.observations

    def column(key: str, name: str | None, *usual: str) -> str | None:
        return table.column(name, key) if name else table.find(*usual)

    ids = [table.column(name, "id") for name in stated.id or ()] or list(filter(None, [table.find("location")]))
    variable = column("variable", stated.variable, "target")
    time = column("time", stated.time[0] if stated.time else None, *_DATES) or table.column("date", "time")
    value = column("value", stated.value[0] if stated.value else None, "observation", "value")
    columns = [
        series_key(ids),
        (pl.col(variable) if variable else pl.lit(_only_target(table, config))).alias("variable"),
        pl.col(time).alias("time"),
        pl.col(value or table.column("observation", "value")).alias("value"),
    ]
    if known_at := column("known_at", stated.known_at, "as_of"):
        columns.append(pl.col(known_at).alias("known_at"))
    return replace(table.spelled(decimal=stated.decimal or "."), frame=table.frame.select(columns))


def _only_target(table: RawTable, config: ProductConfig) -> str:
    feeds = {variable.feed or name for name, variable in config.variables.items()}
    if len(feeds) != 1:
        raise UnnamedTargetError(
            f"{table.name}: no column says which target this is the truth of. "
            "List that one target under `variables`, as the models' files spell it."
        )
    return min(feeds)
