"""The files that describe an exported hub, after version 6 of the hubverse's schemas. They allow all that it holds."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.core.config import ProductConfig

Json = dict[str, Any]

_SCHEMA = "https://raw.githubusercontent.com/hubverse-org/schemas/main/v6.0.0/{}-schema.json"
_ZONES = {"UTC": "Atlantic/Reykjavik", "Etc/UTC": "Atlantic/Reykjavik"}  # the schema lists no UTC
_TIME_UNITS = ("day", "week", "month")
_ABBREVIATION = {"type": "string", "pattern": "^[A-Za-z0-9_]+$"}
_METADATA = {"team_abbr": _ABBREVIATION, "model_abbr": _ABBREVIATION, "model_name": {"type": "string"}}


def title(config: ProductConfig) -> str:
    return f"{config.name} (simulated data)" if config.simulated else config.name


def _task(target: str, rows: pl.DataFrame, task_ids: list[str], config: ProductConfig) -> Json:
    number = {"value": {"type": "double"}, "is_required": False}
    levels = sorted(map(float, rows.filter(output_type="quantile")["output_type_id"].unique()))
    kinds = rows["output_type"].unique().sort()
    steps = config.frequency in _TIME_UNITS
    values = rows.select(task_ids).cast({pl.Date: pl.String})
    return {
        "task_ids": {name: {"required": None, "optional": values[name].unique().sort().to_list()} for name in task_ids},
        "output_type": {
            kind: {"output_type_id": {"required": levels if kind == "quantile" else None}, **number} for kind in kinds
        },
        "target_metadata": [
            dict.fromkeys(("target_id", "target_name"), target)
            | {"target_units": "as observed", "target_keys": {"target": target}, "target_type": "continuous"}
            | {"is_step_ahead": steps, **({"time_unit": config.frequency} if steps else {})}
        ],
    }


def _with_earlier(tasks: dict[str, Json], hub: Path) -> dict[str, Json]:
    """An export adds to the files of earlier ones, which must stay valid."""
    with suppress(OSError, ValueError, LookupError, TypeError):  # then it is no earlier export, and is not replaced
        for earlier in json.loads((hub / "hub-config/tasks.json").read_bytes())["rounds"][0]["model_tasks"]:
            task = tasks.setdefault(earlier["target_metadata"][0]["target_id"], earlier)
            task["output_type"] = earlier["output_type"] | task["output_type"]
            for name, values in task["task_ids"].items():
                values["optional"] = sorted({*values["optional"], *earlier["task_ids"][name]["optional"]})
    return tasks


def hub_config(outputs: pl.DataFrame, time: str, deadline: int, config: ProductConfig, hub: Path) -> dict[str, Json]:
    """The files of `hub-config` by name. `hub` is where they are to go, and may hold an earlier export."""
    task_ids = ["reference_date", "target", "horizon", time, "location"]
    by_target = sorted(outputs.partition_by("target", as_dict=True).items())
    tasks = _with_earlier({str(name): _task(str(name), rows, task_ids, config) for (name,), rows in by_target}, hub)
    rounds = {
        "round_id_from_variable": True,
        "round_id": "reference_date",
        "model_tasks": list(tasks.values()),
        "submissions_due": {"relative_to": "reference_date", "start": deadline - 1, "end": deadline},
    }
    files: dict[str, Json] = {
        "admin": {
            "name": title(config),
            "maintainer": config.name,
            "contact": {},
            "repository": {},
            "file_format": ["csv"],
            "timezone": _ZONES.get(config.timezone, config.timezone),
        },
        "tasks": {"rounds": [rounds], "output_type_id_datatype": "double", "derived_task_ids": [time]},
    }
    if config.calendar.minutes is None:
        files["target-data"] = {"observable_unit": [time, "location", "target"], "date_col": time}
    return {f"{name}.json": {"schema_version": _SCHEMA.format(name), **file} for name, file in files.items()} | {
        "model-metadata-schema.json": {
            "$schema": "http://json-schema.org/draft-07/schema",
            "type": "object",
            "properties": _METADATA | {"methods": {"type": "string"}},
            "required": list(_METADATA),
            "additionalProperties": False,
        }
    }
