"""A config from a file alone. What the user states is never overruled, and all that is inferred is written down."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.core.calendar import WEEKDAYS, Calendar
from forecast_assets.core.config import ProductConfig, parse_config
from forecast_assets.core.config.inputs import Observations
from forecast_assets.intake import columns
from forecast_assets.intake.files import relative_name
from forecast_assets.intake.layouts import Reading, is_wide, period_columns, read_rows
from forecast_assets.intake.observations import Observed, dated_rows, observe, read_observations
from forecast_assets.intake.proposal import Proposal
from forecast_assets.intake.quality import Account, counted
from forecast_assets.intake.raw import RawTable, folded, listed, setting
from forecast_assets.intake.reading import read_tables
from forecast_assets.intake.sensors import propose_variables, variable_notes
from forecast_assets.intake.spacing import Spacing, spacing_of

__all__ = ["Proposal", "propose"]

Settings = dict[str, Any]

_PRODUCT_KEYS = ("timezone", "week_start")
_LEVELS = {"temp", "temperature", "tmax", "tmin", "tavg", "dew", "dewpoint", "humidity", "pressure", "wind", "price"}
_SIGNED = {"profit", "balance", "margin", "change", "anomaly"}
_ENDING = {"end", "ending", "ended", "ends", "we"}
_SATURDAY = WEEKDAYS.index("saturday")


def _stated(**settings: Any) -> Settings:
    return {key: value for key, value in settings.items() if value is not None and value != [] and value != ()}


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _compact(names: Sequence[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)


def _draft(settings: Settings) -> ProductConfig:
    """The settings so far as a config, so that a wrong option fails as it would in a file."""
    return parse_config({"frequency": "day", **settings}, "the options")


def _columns(table: RawTable, declared: Observations) -> Settings:
    """The role of each column, under the file's own spelling."""
    ids, time, value = (
        ([table.column(name, key) for name in getattr(declared, key) or ()] for key in ("id", "time", "value"))
        if not is_wide(table, declared)
        else ([table.column(name, "id") for name in declared.id or ()], [], [])
    )
    variable = (
        table.column(declared.variable, "variable")
        if declared.variable
        else table.find("variable", "metric", "parameter")
    )
    variable = None if variable in (*ids, *value) else variable
    if is_wide(table, declared):
        ids = ids or columns.id_columns(table, [*period_columns(table), variable], [])
        return _stated(variable=variable) | {"id": _compact(ids)}
    known_at = table.column(declared.known_at, "known_at") if declared.known_at else table.find("known_at", "as_of")
    known_at = None if known_at in time else known_at
    time = time or columns.time_columns(table, [*ids, *value, variable, known_at])
    value = value or columns.value_columns(table, [*ids, *time, variable, known_at])
    within = [*time, *filter(None, (variable, known_at))]
    ids = ids or columns.id_columns(table, [*within, *value], within)
    return _stated(variable=variable, time=_compact(time), value=_compact(value), known_at=known_at) | {
        "id": _compact(ids)
    }


def _has_word(names: Sequence[str], words: set[str]) -> bool:
    return any(columns.words_of(name) & words for name in names)


def _is_signed(rows: pl.DataFrame, spacing: Spacing) -> bool:
    """Whether values are plainly not demand: by their name, or by a full table with many negative ones."""
    negative = rows.select((pl.col("value") < 0).mean().over("variable").max()).item() or 0
    if _has_word(rows["variable"].unique().to_list(), _LEVELS | _SIGNED):
        return True
    return not spacing.is_lines and negative > (0.2 if spacing.whole else 0.02)


def _frequency(rows: pl.DataFrame, spacing: Spacing, grain: str | None, *, lines: bool) -> str:
    """A table's own frequency. For order lines, the longest period of which there are a dozen."""
    if grain and grain != "day":
        return max(grain, spacing.frequency or grain, key=lambda frequency: Calendar(frequency).length)
    if spacing.frequency and (not lines or spacing.step > timedelta(days=1)):
        return spacing.frequency
    span = rows.select(pl.max("time") - pl.min("time")).item()
    if not lines:
        return "hour" if spacing.step <= timedelta(hours=1) else "day"
    return next((frequency for frequency in ("month", "week") if span >= 11.5 * Calendar(frequency).length), "day")


def _week_start(rows: pl.DataFrame, timezone: str, time: Sequence[str]) -> tuple[str, str]:
    """The first day of the weeks in a weekly table. Weeks that are dated on a Saturday usually end on it."""
    weekday = Calendar("day", timezone).date_at(rows["time"][0]).weekday()
    ends = _has_word(time, _ENDING) or (
        weekday == _SATURDAY and not _has_word(time, {"start", "starting", "beginning"})
    )
    start = WEEKDAYS[(weekday + ends) % 7]
    dated = f"dated by their {'last' if ends else 'first'} day"
    return start, f"Weeks start on {start.title()} and are {dated}. If not, use {setting('week_start')}."


def _describe(roles: Settings, layout: str, unused: Sequence[str]) -> list[str]:
    shape = {"lines": "order lines, which are added up", "wide": "one column per period"}.get(
        layout, "one row per time"
    )
    parts = [
        f"{key} {listed(_names(roles[key])) or 'none'}"
        for key in ("id", "variable", "time", "value", "known_at")
        if key in roles
    ]
    return [f"Layout: {shape}.", f"Columns: {'; '.join(parts)}." + (f" Not used: {listed(unused)}." if unused else "")]


def _summary(config: ProductConfig, observed: Observed) -> list[str]:
    calendar, report = config.calendar, observed.report
    last = calendar.date_at(observed.through - timedelta(microseconds=1))
    notes = [
        f"Frequency: {config.frequency}. {counted(report.series, 'series')} from {calendar.date_at(report.first)} to {last}."
    ]
    if config.kind == "demand":
        other = "unknown" if observed.gaps == "zero" else "zero"
        notes.append(f"A period with no row is {observed.gaps}. If it is {other}, use {setting('gaps', other)}.")
    return notes


def _with_forecasts(settings: Settings, forecasts: Path, root: Path) -> tuple[Settings, list[str]]:
    from forecast_assets.intake.sources import propose_forecasts

    further, notes = propose_forecasts(forecasts, root, settings)
    observations = settings["observations"] | further.get("observations", {})
    return settings | further | {"observations": observations}, notes


def _started(settings: Settings, config: ProductConfig, observed: Observed) -> Settings:
    first = config.partitions.start_at(config.partitions.index_at(observed.report.first))
    return (
        {
            "start": config.calendar.date_at(first),
            "cadence": config.cadence,
            "policy": config.policy,
            "kind": config.kind,
        }
        | ({} if config.kind == "sources" else {"horizon": config.horizon})
        | settings
    )


def _propose_hub(settings: Settings, root: Path, forecasts: Path | None) -> Proposal:
    """A hub's own files say what their columns mean, and its rounds are weeks."""
    settings = {"frequency": "week", "week_start": "sunday"} | settings
    settings["observations"] |= {"layout": "hubverse"}
    settings, notes = _with_forecasts(settings, forecasts, root) if forecasts else (settings, [])
    config = _draft(settings)
    observed = read_observations(config, root)
    return Proposal(
        _started(settings, config, observed), ("Layout: a hub's target data.", *_summary(config, observed), *notes)
    )


def _is_hub(path: Path) -> bool:
    return (path / "target-data").is_dir() or "target-data" in (path.name, path.parent.name)


def propose(
    name: str,
    observations: Path,
    root: Path,
    *,
    forecasts: Path | None = None,
    id: Sequence[str] = (),
    time: str | Sequence[str] | None = None,
    value: str | Sequence[str] | None = None,
    frequency: str | None = None,
    horizon: int | None = None,
    policy: str | None = None,
    preset: str | None = None,
    cadence: str | None = None,
    nowcast: bool = True,
    **spelling: Any,
) -> Proposal:
    """Infer a product's config. Paths are relative to the current folder.

    `spelling` takes `timezone`, `week_start` and the keys of the observations section. None means not stated.
    With `nowcast`, a log that is finer than an hour and has no forecasts becomes a product of that kind.
    """
    section = _stated(
        path=relative_name(observations, root),
        id=_names(id),
        time=_names(time),
        value=_names(value),
        **{key: stated for key, stated in spelling.items() if key not in _PRODUCT_KEYS},
    )
    settings = _stated(name=name, frequency=frequency, horizon=horizon, preset=preset, cadence=cadence, policy=policy)
    settings |= _stated(**{key: spelling.get(key) for key in _PRODUCT_KEYS}) | {"observations": section}
    draft = _draft(settings | {"policy": None})
    declared = draft.observations
    if declared.layout == "hubverse" or (declared.layout == "auto" and _is_hub(observations)):
        return _propose_hub(settings, root, forecasts)

    tables = read_tables(declared, root)
    table = max(tables, key=lambda table: table.frame.height)
    roles = _columns(table, declared)
    wide, account = is_wide(table, declared), Account()
    declared = _draft(settings | {"policy": None, "observations": section | roles}).observations
    read = read_rows(tables, Reading(declared, draft.timezone, draft.frequency if frequency else None), root, account)
    rows = dated_rows(read.frame, str(declared.path), Account())
    spacing = spacing_of(rows, draft.timezone)
    variables = sorted(rows["variable"].unique())
    signed = declared.returns == "signed" or ("returns" not in section and _is_signed(rows, spacing))
    has_sources = forecasts is not None and folded(policy or "gate") == "gate"
    is_log = not spacing.is_lines and spacing.step < timedelta(days=1)
    if not value and len(declared.value or ()) > 1 and not (is_log or signed or has_sources):
        raise columns.several_values(table, declared.value or ())
    lines = declared.layout == "lines" or (declared.layout == "auto" and spacing.is_lines and not signed)
    layout = "lines" if lines else "wide" if wide else "long"
    section |= roles | read.spelling | {"layout": layout}
    settings.setdefault("frequency", _frequency(rows, spacing, read.grain, lines=lines))
    notes = _describe(roles, layout, read.unused)
    if read.spelling.get("day_first") is not None:
        notes.append(f"Dates have the {'day' if read.spelling['day_first'] else 'month'} first.")
    if spacing.frequency == "week" and "week_start" not in settings:
        settings["week_start"], note = _week_start(rows, draft.timezone, declared.time or ())
        notes.append(note)

    calendar = _draft(settings | {"policy": None}).calendar
    if forecasts is not None:
        settings, further = _with_forecasts(settings, forecasts, root)
        notes += further
    elif nowcast and is_log and (calendar.minutes or 60) < 60 and folded(policy or "gate") == "gate":
        settings |= {"kind": "nowcast", "variables": propose_variables(variables, rows.cast({"variable": pl.String}))}
        notes += ["A log that is finer than an hour: the product is a nowcast.", *variable_notes(settings["variables"])]
    config = parse_config(settings, "the options")
    if config.kind == "demand" and signed:
        settings["observations"]["returns"] = "signed"
        notes.append(f"The values are not demand, so negative ones are kept. If not, use {setting('returns', 'net')}.")
        levels = [variable for variable in variables if _has_word([variable], _LEVELS)]
        if levels and spacing.step < 0.9 * calendar.length and "variables" not in settings:
            settings["variables"] = {
                variable: {"semantics": "mean"} if variable in levels else {} for variable in variables
            }
            notes.append(f"Averaged over each period, not added up: {listed(levels)}.")
        config = parse_config(settings, "the options")
    observed = observe(config, read, account)
    if config.kind == "demand":
        settings["observations"]["gaps"] = observed.gaps
    return Proposal(_started(settings, config, observed), (*notes, *_summary(config, observed)))
