"""A config from a file alone. What the user states is never overruled, and all that is inferred is written down."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

import numpy as np
import polars as pl

from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig, parse_config
from forecast_assets.core.config.covariates import ROLES
from forecast_assets.core.config.planning import Orders
from forecast_assets.core.tables import distinct
from forecast_assets.intake.covariates.proposal import propose_covariates, without_covariates
from forecast_assets.intake.formats.files import relative_name
from forecast_assets.intake.formats.raw import RawTable, folded, listed, setting
from forecast_assets.intake.formats.reading import read_tables
from forecast_assets.intake.layouts.columns import ask
from forecast_assets.intake.layouts.names import is_level, words_of
from forecast_assets.intake.layouts.parsed import Reading
from forecast_assets.intake.layouts.rows import Rows, read_rows
from forecast_assets.intake.observations.export import Export, read_start, some_stamps
from forecast_assets.intake.observations.pooling import pooled_report
from forecast_assets.intake.observations.quality import Account, counted
from forecast_assets.intake.observations.reading import (
    Observed,
    dated_rows,
    observe,
    read_observations,
    warn_of_ignored,
)
from forecast_assets.intake.observations.spacing import Spacing, is_table_of_days
from forecast_assets.intake.periods.sensors import propose_variables, variable_notes
from forecast_assets.intake.propose.calendars import propose_calendar
from forecast_assets.intake.propose.proposal import Proposal
from forecast_assets.intake.propose.roles import Roles, roles_of
from forecast_assets.intake.sources.reading import propose_forecasts, read_sources
from forecast_assets.intake.spelling.zones import refuse_shifted_midnights

__all__ = ["Proposal", "propose"]

Settings = dict[str, Any]

_ORIGIN = "the options"
_LAYOUTS = {
    "long": "one row per time",
    "lines": "order lines, which are added up",
    "wide": "one column per period",
    "columns": "one column per series",
    "calendar": "years against their months or other parts",
}
_SIGNED = {"profit", "balance", "margin", "change", "anomaly"}


def _stated(**settings: Any) -> Settings:
    return {key: value for key, value in settings.items() if value is not None and value != [] and value != ()}


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _draft(settings: Settings) -> ProductConfig:
    """The settings so far as a config, so that a wrong option fails as it would in a file."""
    return parse_config({"frequency": "day", **settings, "policy": None}, _ORIGIN)


def _is_signed(rows: pl.DataFrame, spacing: Spacing) -> bool:
    """Whether values are plainly not demand: by their name, or by a full table with many negative ones."""
    shares = rows.select("variable", pl.col("value") < 0)
    negative = shares.group_by("variable").mean().select(pl.max("value")).item() if shares["value"].any() else 0
    names = rows["variable"].unique().to_list()
    if any(words_of(name) & _SIGNED or is_level(name) for name in names):
        return True
    return not spacing.is_lines and negative > (0.2 if spacing.whole else 0.02)


def _describe(roles: Roles, layout: str, read: Rows, left: Sequence[str]) -> list[str]:
    named = "; ".join(f"{key} {listed(_names(names)) or 'none'}" for key, names in roles.settings.items())
    unused = f" Not used: {listed(left)}." if left else ""
    notes = [f"Layout: {_LAYOUTS[layout]}.", f"Columns: {named}.{unused}", *roles.notes]
    if read.has_offsets:
        notes.append(f"A day is the one written in its stamp. For the days of a zone, use {setting('timezone')}.")
    if "day_first" in read.spelling:
        notes.append(f"Dates have the {'day' if read.spelling['day_first'] else 'month'} first.")
    return notes


def _with_forecasts(settings: Settings, forecasts: Path, root: Path, *, keep_frequency: bool) -> Proposal:
    further, notes = propose_forecasts(relative_name(forecasts, root), root, settings)
    observations = settings["observations"] | further.get("observations", {})
    settings = settings | further | {"observations": observations}
    config = parse_config(settings, _ORIGIN)
    if config.kind == "sources":
        issued = read_sources(config, root).rows
        first = issued.select(pl.min("issue_time")).item()
        settings.setdefault("start", _partition_start(config, first))
        on_the_hour = issued.select(
            (config.calendar.local(pl.col("valid_time").unique()).dt.minute() == 0).all()
        ).item()
        if not keep_frequency and (config.calendar.minutes or 60) < 60 and on_the_hour:
            settings["frequency"] = "hour"
    return Proposal(settings, tuple(notes))


def _partition_start(config: ProductConfig, instant: datetime) -> date:
    return config.calendar.date_at(config.partitions.start_at(config.partitions.index_at(instant)))


def _finished(settings: Settings, notes: Sequence[str], observed: Observed, *, has_offsets: bool = False) -> Proposal:
    """With the defaults that a user is most likely to change written out, and a summary of the data."""
    config, report = parse_config(settings, _ORIGIN), observed.report
    usual: Settings = {key: getattr(config, key) for key in ("kind", "timezone", "cadence", "policy")}
    if has_offsets:  # a zone that is written down would overrule them
        del usual["timezone"]
    usual["start"] = _partition_start(config, report.first)
    if config.kind != "sources":
        usual["horizon"] = config.horizon
    first, last = map(config.calendar.date_at, (report.first, observed.through - TICK))
    notes = [*notes, f"Frequency: {config.frequency}. {counted(report.series, 'series')} from {first} to {last}."]
    if config.kind == "demand":
        gaps = "auto" if report.holes else observed.gaps
        settings = settings | {"observations": settings["observations"] | {"gaps": gaps}}
        notes.append(report.gaps_in_words)
    return Proposal(usual | settings, tuple(notes))


def _propose_hub(settings: Settings, root: Path, forecasts: Path | None) -> Proposal:
    """A hub's own files say what their columns mean, and its rounds are usually weeks."""
    observations = settings["observations"] | {"layout": "hubverse"}
    hub = Proposal({"frequency": "week", "week_start": "sunday"} | settings | {"observations": observations}, ())
    if forecasts is not None:
        hub = _with_forecasts(hub.settings, forecasts, root, keep_frequency=True)
    observed = read_observations(parse_config(hub.settings, _ORIGIN), root)
    return _finished(hub.settings, ["Layout: a hub's target data.", *hub.notes], observed)


def _not_demand(settings: Settings, variables: Sequence[str], spacing: Spacing) -> Proposal:
    """Settings for values that are forecast from their own history like demand, but are not demand."""
    settings = settings | {"observations": settings["observations"] | {"returns": "signed"}}
    notes = [f"The values are not demand, so negative ones are kept. If they are, use {setting('returns', 'net')}."]
    levels = [variable for variable in variables if is_level(variable)]
    if levels and spacing.step < 0.9 * _draft(settings).calendar.length:
        settings["variables"] = {name: {"semantics": "mean"} if name in levels else {} for name in variables}
        notes.append(f"Averaged over each period, not added up: {listed(levels)}.")
    return Proposal(settings, tuple(notes))


def _nowcast(settings: Settings, variables: Sequence[str], rows: pl.DataFrame) -> Proposal:
    proposed = propose_variables(variables, rows.cast({"variable": pl.String}))
    notes = ("A log that is finer than an hour: the product is a nowcast.", *variable_notes(proposed))
    return Proposal(settings | {"kind": "nowcast", "variables": proposed}, notes)


def _own_zone(table: RawTable, time: Sequence[str]) -> Settings:
    """The zone that a typed time column carries."""
    zone = getattr(table.frame.schema[time[0]], "time_zone", None) if time else None
    return {"timezone": zone} if zone in available_timezones() else {}


def _reading(settings: Settings, *, has_forecasts: bool, has_sources: bool) -> Reading:
    """As the product will read, although the draft has no forecasts yet."""
    reading = Reading.of(_draft(settings))
    any_midnights, as_written = reading.dating.any_midnights, reading.dating.as_written
    return replace(
        reading,
        dating=replace(
            reading.dating, any_midnights=any_midnights and not has_forecasts, as_written=as_written and not has_sources
        ),
    )


def _with_observations(settings: Settings, observations: Settings) -> Settings:
    return settings | {"observations": settings["observations"] | observations}


def _propose_table(settings: Settings, root: Path, forecasts: Path | None, *, nowcast: bool) -> Proposal:
    stated, keep_frequency, has_zone = _draft(settings).observations, "frequency" in settings, "timezone" in settings
    may_gate = folded(settings.get("policy", "gate")) == "gate"
    has_sources = forecasts is not None and may_gate
    most = _draft(settings).backtest.shard_cells
    tables, rest = read_start(stated, root, most)
    table = max(tables, key=lambda table: table.frame.height)

    def roles_in(table: RawTable) -> Roles:
        has_calendar = keep_frequency or "year_start" in settings
        plain = without_covariates(table, _draft(settings).covariates)
        return roles_of(plain, stated, has_calendar=has_calendar, has_sources=has_sources)

    roles, export = roles_in(table), None
    if rest and roles.shape == "long" and not (stated.id or table.find("series", "unique_id")):
        ids = roles_in(some_stamps(chain(tables, rest), table, roles.time, most)).columns["id"]
        roles = replace(roles, columns=roles.columns | {"id": ids})
    shape = {"layout": roles.shape} if roles.shape == "columns" else {}
    settings = _own_zone(table, roles.time) | _with_observations(settings, roles.settings | shape)
    if rest and has_sources:
        tables = read_tables(stated, root)
    elif rest:  # its first shard stands for it
        tables = (export := Export(_draft(settings), root)).tables(export.shards[0])

    def read_with(settings: Settings) -> tuple[Rows, pl.DataFrame, Account]:
        account = Account(proposing=True)
        warn_of_ignored(stated, root, account)
        reading = _reading(settings, has_forecasts=forecasts is not None, has_sources=has_sources)
        read = read_rows(tables, reading, root, account)
        return read, dated_rows(read.frame, str(stated.path), Account()), account

    read, rows, account = read_with(settings)
    if "week_numbers" in read.spelling and "week_start" not in settings:  # a spreadsheet's own default
        read, rows, account = read_with(settings := settings | {"week_start": "sunday"})
    draft = _draft(settings)
    if not has_zone and draft.timezone == "UTC" and roles.time and not read.has_offsets:
        refuse_shifted_midnights(table, roles.time[0], rows["time"], has_forecasts=forecasts is not None)
    spacing, variables = read.spacing(rows, draft.timezone), sorted(distinct(rows, "variable"))

    is_log = not spacing.is_lines and spacing.step < timedelta(days=1)
    signed = stated.returns == "signed" if "returns" in stated.model_fields_set else _is_signed(rows, spacing)
    if not stated.value and len(values := roles.columns.get("value", [])) > 1 and not (is_log or signed or has_sources):
        raise ask(table, "value", values)
    may_be_lines = stated.layout == "auto" and not (signed or has_sources or read.wide)
    lines = stated.layout == "lines" or (may_be_lines and spacing.is_lines and not is_table_of_days(rows, spacing))
    layout = "lines" if lines else roles.shape
    shown = {key: value for key, value in read.spelling.items() if key != "year_start"}
    sheets = {each.sheet for each in tables}
    shown |= {"sheet": table.sheet} if table.sheet and len(sheets) == 1 else {}
    calendar, on_calendar = propose_calendar(
        rows, spacing, read.grain, draft, roles.time, lines=lines, is_open=not keep_frequency
    )
    calendar |= _stated(year_start=read.spelling.get("year_start"))
    settings = calendar | _with_observations(settings, shown | {"layout": layout})
    on_sheet = [f"The sheet '{table.sheet}' is read. For another, use {setting('sheet')}."] if "sheet" in shown else []
    settled = _draft(settings).calendar
    if read.has_offsets and settled.minutes:  # periods within a day are instants
        read, rows, account = read_with(settings)
    read = read.on(settled)
    notes = [*read.assumed, *on_calendar]

    proposal = Proposal(settings, ())
    nowcast = nowcast and not settings.keys() & {"covariates", "totals", "orders"}
    if nowcast and forecasts is None and may_gate and is_log and (_draft(settings).calendar.minutes or 60) < 60:
        proposal = _nowcast(settings, variables, rows)
    elif signed and not has_sources:
        proposal = _not_demand(settings, variables, spacing)
    notes += proposal.notes
    if forecasts is not None:
        proposal = _with_forecasts(proposal.settings, forecasts, root, keep_frequency=keep_frequency)
        notes += proposal.notes
    config = parse_config(proposal.settings, _ORIGIN)
    observed = observe(config, read, account)
    if config.kind == "demand":
        found, on_covariates = propose_covariates(
            config, root, tables, observed, read.unused, is_long=roles.shape == "long"
        )
        if covariates := proposal.settings.get("covariates", {}) | found:
            proposal = replace(proposal, settings=proposal.settings | {"covariates": covariates})
        notes += on_covariates
    named = set(map(folded, _draft(proposal.settings).covariates.roles)) if config.kind == "demand" else set()
    unused = [name for name in read.unused if folded(name) not in named]
    notes = [*on_sheet, *_describe(roles, layout, read, unused), *notes]
    stands = forecasts is None and not read.assumed and not on_sheet and (keep_frequency or settled.minutes is None)
    known = replace(observed, rows=observed.rows.clear()) if stands else None
    if export and len(export.shards) > 1:
        report = pooled_report([observed.report] * len(export.shards)).model_copy(update={"series": len(export.series)})
        notes.append(f"The file is large, so all this is judged by 1 of its series in {len(export.shards)}.")
        observed, known = replace(observed, report=report), None
    proposal = _finished(proposal.settings, notes, observed, has_offsets=read.has_offsets)
    return replace(proposal, observed=known, is_large=rest is not None, export=export)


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
    """Infer a product's config, and fail here if the data cannot be read with it. Paths are as the user typed them.

    `spelling` takes the calendar's keys, such as `timezone`, `methods`, `quantiles`, `totals`, and the keys of
    `observations`, `covariates` and `orders`. None means not stated.
    With `nowcast`, a log that is finer than an hour and has no forecasts becomes a product of that kind.
    """
    product = {key: spelling.pop(key, None) for key in ("timezone", "week_start", "year_start")}
    covariates = _stated(**{role: _names(spelling.pop(role, None)) for role in ROLES})
    covariates |= _stated(plan=[relative_name(Path(each), root) for each in spelling.pop("plan", None) or ()])
    quantiles = np.ravel(spelling.pop("quantiles", ())).tolist()
    methods = [each if isinstance(each, dict) else str(each) for each in spelling.pop("methods", None) or ()]
    orders = _stated(**{key: spelling.pop(key, None) for key in Orders.model_fields})
    orders |= _stated(stock=relative_name(Path(orders["stock"]), root) if "stock" in orders else None)
    totals = [each if isinstance(each, str) else ",".join(each) for each in _names(spelling.pop("totals", None))]
    path = relative_name(observations, root)
    settings = _stated(
        name=name,
        frequency=frequency,
        horizon=horizon,
        policy=policy,
        preset=preset,
        cadence=cadence,
        observations=_stated(path=path, id=_names(id), time=_names(time), value=_names(value), **spelling),
        covariates=covariates or None,
        totals=totals,
        orders=orders or None,
        methods=methods,
        output_quantiles=quantiles,
        **product,
    )
    layout = _draft(settings).observations.layout
    is_target_data = (observations / "target-data").is_dir() or "target-data" in observations.parts[-3:]
    if layout == "hubverse" or (layout == "auto" and is_target_data):
        return _propose_hub(settings, root, forecasts)
    return _propose_table(settings, root, forecasts, nowcast=nowcast)
