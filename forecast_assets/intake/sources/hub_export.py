"""Forecasts as a hubverse hub. Read back with its own deadline, no forecast is from an earlier day than it was."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from datetime import timedelta
from pathlib import Path

import polars as pl
import yaml

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import quantile_column
from forecast_assets.intake.formats.formulas import guarded
from forecast_assets.intake.periods.semantics import ends_at_stamp
from forecast_assets.intake.sources.hub_config import hub_config, title

_LONGEST_TARGET = 30


def _stamp(config: ProductConfig, variables: Iterable[str]) -> pl.Expr:
    """A period's last day. A shorter period is stamped as the observations are."""
    calendar, start = config.calendar, pl.col("valid_time")
    if calendar.minutes is None:
        return calendar.local(calendar.end(start) - TICK).dt.date().alias("target_end_date")
    ends = pl.col("variable").is_in([name for name in variables if ends_at_stamp(config, name)])
    stamp = pl.when(ends).then(calendar.end(start)).otherwise(start)
    return stamp.dt.to_string("%Y-%m-%dT%H:%M:%SZ").alias("target_time")


def _outputs(rows: pl.DataFrame, tasks: list[str], config: ProductConfig, medians: list[str]) -> pl.DataFrame:
    """A point is a median if its source says so, or if it is the middle quantile throughout its file."""
    levels = [level for level in config.quantiles if quantile_column(level) in rows.columns]
    is_middle = (
        pl.col("forecast").eq_missing(pl.col(quantile_column(0.5))) if 0.5 in levels else pl.repeat(False, pl.len())
    )
    is_median = is_middle.all().over("method", "reference_date") | pl.col("method").is_in(medians)
    point = pl.when(is_median).then(pl.lit("median")).otherwise(pl.lit("mean"))
    quantiles = ((pl.lit("quantile"), f"{level:g}", quantile_column(level)) for level in levels)
    parts = (
        rows.select("method", *tasks, output_type=kind, output_type_id=pl.lit(name), value=pl.col(column).cast(float))
        for kind, name, column in ((point, "NA", "forecast"), *quantiles)
    )
    return pl.concat(parts).filter(pl.col("value").is_finite()).sort(tasks, maintain_order=True)


def _model_id(method: str, config: ProductConfig) -> str:
    """`team-model`, each of letters, digits and underscores. The product is the team of a method that names none."""
    if method != config.name and re.fullmatch(r"\w+-\w+", method, re.ASCII):
        return method
    parts = (config.name, "served" if method == config.name else method)
    return "-".join(re.sub(r"\W", "_", part, flags=re.ASCII) or "_" for part in parts)


def _distinct(names: pl.Series, spell: Callable[[str, str], str]) -> dict[str, str]:
    """Each name's spelling, with a number where two would be the same on a file system that ignores case."""
    spelled: dict[str, str] = {}
    for name in names.unique().sort():
        taken = set(map(str.casefold, spelled.values()))
        spellings = (spell(name, f"_{count}" if count > 1 else "") for count in range(1, len(taken) + 2))
        spelled[name] = next(one for one in spellings if one.casefold() not in taken)
    return spelled


def write_hubverse(
    forecasts: pl.DataFrame, config: ProductConfig, folder: Path, hub: Path | None = None, medians: Collection[str] = ()
) -> None:
    """A whole hub into `folder`, with the truth if there is any. `hub` is its final place, if that is another.

    A round's date is the local day of the issue, less the config's deadline. Of a method's issues on one day, the
    last is given.
    """

    def place(name: str) -> Path:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    calendar, days = config.calendar, Calendar("day", config.timezone)
    deadline = next((entry.deadline_days for entry in config.forecasts if entry.deadline_days), 0)
    targets = _distinct(forecasts["variable"], lambda name, end: name[: _LONGEST_TARGET - len(end)] + end)
    models = _distinct(forecasts["method"], lambda name, end: _model_id(name, config) + end)
    stamp = _stamp(config, targets)
    time = stamp.meta.output_name()
    tasks = ["reference_date", "target", "horizon", time, "location"]
    rows = (
        forecasts.sort("issue_time", maintain_order=True)
        .with_columns(
            stamp,
            reference_date=days.local(pl.col("issue_time") - TICK).dt.date() - timedelta(days=deadline),
            target=pl.col("variable").replace_strict(targets),
            location="series",
            method=pl.col("method").replace_strict(models),
        )
        .with_columns(
            horizon=calendar.index(pl.col("valid_time")) - calendar.index(days.midnight(pl.col("reference_date")))
        )
        .unique([*tasks, "method"], keep="last", maintain_order=True)
    )
    rows = guarded(rows)
    outputs = _outputs(rows, tasks, config, [models[name] for name in medians if name in models])
    for (model, day), own in outputs.partition_by("method", "reference_date", as_dict=True).items():
        own.drop("method").write_csv(place(f"model-output/{model}/{day}-{model}.csv"))
    for method, model in models.items():
        metadata = dict(zip(("team_abbr", "model_abbr"), model.split("-"), strict=True))
        metadata |= {"model_name": method, "methods": f"Exported by forecast-assets from {title(config)}."}
        place(f"model-metadata/{model}.yml").write_text(yaml.safe_dump(metadata), encoding="utf-8")
    for name, settings in hub_config(outputs, time, deadline, config, hub or folder).items():
        place(f"hub-config/{name}").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
    if "truth" in rows.columns and rows["truth"].count():
        keys = [time, "location", "target"]
        truth = rows.drop_nulls("truth").group_by(keys).agg(pl.col("truth").last()).sort(keys)
        for name, column in (("time-series", "observation"), ("oracle-output", "oracle_value")):
            truth.rename({"truth": column}).write_csv(place(f"target-data/{name}.csv"))
