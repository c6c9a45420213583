"""What `init` writes for a product with sources. Everything that is a guess comes with a note for the user."""

import json
from datetime import timedelta
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

import polars as pl

from forecast_assets.core.calendar import WEEKDAYS
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.sources import Forecasts
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.files import list_files
from forecast_assets.intake.formats.raw import listed
from forecast_assets.intake.formats.reading import read_file
from forecast_assets.intake.periods.sensors import propose_variables, variable_notes
from forecast_assets.intake.sources.hubverse import is_hub
from forecast_assets.intake.spelling.ids import parse_ids

Settings = dict[str, Any]
_FEWEST_LEVELS = 5  # with fewer, the default grid says more than the sources' own


def hub_of(path: str, root: Path) -> Path | None:
    """The hub that a path is, or is inside."""
    place = root / Path(path).expanduser()
    return next((folder for folder in (place, *place.parents[:2]) if is_hub(folder)), None)


def _hub_config(hub: Path, name: str) -> Settings:
    path = hub / "hub-config" / name
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: not a valid hub config: {error}.") from None


def hub_settings(hub: Path, entry: Settings, settings: Settings, root: Path) -> tuple[Settings, list[str]]:
    """The deadline, frequency and zone that a hub's own config states."""
    rounds = _hub_config(hub, "tasks.json").get("rounds", [])
    deadlines = [due["end"] for one in rounds if "relative_to" in (due := one.get("submissions_due", {}))]
    if not deadlines:
        raise InputError(
            f"{hub}: there is no issue time, because hub-config/tasks.json gives no deadline relative to the round. "
            "Write the config by hand, with `forecasts.deadline_days`."
        )
    proposed: Settings = {"forecasts": {**entry, "layout": "hubverse", "deadline_days": max(deadlines)}}
    targets = (target for one in rounds for task in one["model_tasks"] for target in task["target_metadata"])
    if len(units := {target["time_unit"] for target in targets if "time_unit" in target}) == 1:
        proposed["frequency"] = units.pop()
    zone = _hub_config(hub, "admin.json").get("timezone")
    if zone in available_timezones() and settings.get("timezone", "UTC") == "UTC":
        proposed["timezone"] = zone
    observations = settings.get("observations", {})
    if "path" in observations and hub_of(observations["path"], root) == hub:
        proposed["observations"] = {"path": observations["path"], "layout": "hubverse"}
    return proposed, [f"Forecasts count as issued at the end of the day {max(deadlines):+d} days from their round."]


def stated_provenance(path: str, root: Path) -> Settings:
    location = Forecasts(path=path)
    for file in list_files(location, root)[:1]:
        table = read_file(file, location)
        if (column := table.find("provenance")) and set(parse_ids(table, column).str.to_lowercase()) == {"synthetic"}:
            return {"provenance": "synthetic"}
    return {}


def shared_variables(sources: pl.DataFrame, truth: pl.DataFrame) -> tuple[Settings, list[str]]:
    """The variables that are both forecast and observed."""
    forecast, observed = (set(rows["variable"].unique()) for rows in (sources, truth))
    if shared := sorted(forecast & observed):
        variables = propose_variables(shared, truth)
        notes = variable_notes(variables)
        if unobserved := sorted(forecast - observed):
            notes.append(
                f"{listed(unobserved)}: forecast but not observed, so left out. For the probability of an event, add "
                f"it under `variables` with `from: {shared[0]}`, `semantics: event` and a `threshold`."
            )
        return variables, notes
    if len(forecast) == len(observed) == 1:
        name, feed = min(forecast), min(observed)
        return {name: {"from": feed}}, [f"The forecasts of '{name}' are scored against the observed '{feed}'."]
    raise InputError(
        f"No source overlaps the truth: the variable differs. The forecasts have {listed(sorted(forecast))}, and the "
        f"observations have {listed(sorted(observed))}. Use the same names in both."
    )


def quantile_grid(sources: pl.DataFrame) -> list[float] | None:
    """The levels that at least half of the sources with quantiles give."""
    given = sources.select("source", "quantile_level").drop_nulls().unique()
    usual = given.filter(2 * pl.len().over("quantile_level") >= pl.col("source").n_unique())["quantile_level"].unique()
    return usual.sort().to_list() if len(usual) >= _FEWEST_LEVELS else None


def week_after_stamps(truth: pl.DataFrame, config: ProductConfig) -> str | None:
    """The first day of the week, if weekly truth is stamped by its last day.

    Hubs stamp it so. Elsewhere it shows when a week's value is known less than seven days after its stamp.
    """
    weekdays = truth.select(config.calendar.local(pl.col("time")).dt.weekday().unique()).to_series()
    if config.frequency != "week" or len(weekdays) != 1:
        return None
    early = (truth["known_at"] - truth["time"] < timedelta(days=6)).any()
    return WEEKDAYS[weekdays[0] % 7] if early or config.observations.layout == "hubverse" else None
