"""Reading every table of other people's forecasts into SOURCES.

What comes out has one value per source, case and level, ordered quantiles, valid times that mark a start, and one
provenance. Whatever did not fit is in the report, or stopped the run with a message.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.core.config import ProductConfig, parse_config
from forecast_assets.core.errors import InputError, MixedProvenanceError
from forecast_assets.core.tables import CASE, SOURCES, Table
from forecast_assets.intake.formats.files import ignored_files, list_files, relative_name
from forecast_assets.intake.formats.raw import RawTable, folded, listed
from forecast_assets.intake.formats.reading import read_tables
from forecast_assets.intake.observations.reading import read_observations
from forecast_assets.intake.periods.semantics import feeds_of
from forecast_assets.intake.periods.vintages import continues
from forecast_assets.intake.propose import sources as proposal
from forecast_assets.intake.propose.sources import Settings
from forecast_assets.intake.sources import hubverse, nixtla
from forecast_assets.intake.sources.overlap import check_overlap
from forecast_assets.intake.sources.periods import is_probability
from forecast_assets.intake.sources.report import SourceAccount, SourceReport, place
from forecast_assets.intake.sources.stamps import align_stamps
from forecast_assets.intake.sources.table import Columns, Intake, long_columns, parse_table

__all__ = ["SOURCE_ROWS", "SourceReport", "SourceRows", "check_overlap", "propose_forecasts", "read_sources"]

SOURCE_ROWS = Table(
    "source_rows",
    "Other people's forecasts, with the file that each came from.",
    {**SOURCES.columns, "file": (pl.String, "The file's path, relative to the project folder when it is inside it.")},
)
_NUMBERED = Table("numbered", "SOURCE_ROWS while they are read.", {**SOURCE_ROWS.columns, "row": (pl.UInt32, "")})

LAYOUTS: dict[str, Callable[[RawTable, Intake], Columns]] = {
    "long": long_columns,
    "nixtla": nixtla.nixtla_columns,
    "hubverse": hubverse.model_output_columns,
}

_FORECAST = ("source", *CASE)
_KEY = (*_FORECAST, "quantile_level")
_LEVEL, _VALUE = pl.col("quantile_level"), pl.col("value")
_LONGEST_LEAD = timedelta(days=30 * 366)
_ROUNDING = 1e-6


@dataclass(frozen=True)
class SourceRows:
    rows: pl.DataFrame  # SOURCE_ROWS
    report: SourceReport


def read_sources(config: ProductConfig, root: Path, kept: pl.DataFrame | None = None) -> SourceRows:
    """Every entry of `forecasts`. `kept` holds the rows of files that were deleted from the inbox once stored."""
    if len({entry.provenance for entry in config.forecasts}) > 1:
        entries = ", ".join(f"{entry.origin} is {entry.provenance}" for entry in config.forecasts)
        raise MixedProvenanceError(
            f"{config.name}: live and synthetic forecasts are never pooled, but {entries}. "
            "Give each provenance its own product."
        )
    truth = cache(lambda: read_observations(config, root).truth)
    observed = cache(lambda column: truth()[column].unique().sort().to_list())
    ledger = SourceAccount()
    parts = [
        _read_entry(Intake(config, entry, root, observed, ledger), may_be_empty=kept is not None)
        for entry in config.forecasts
    ]
    if kept is None:
        kept = SOURCE_ROWS.empty()
    rows = _without_repeats(_in_order(_NUMBERED.concat(parts), ledger), _NUMBERED.conform(kept), ledger)
    report = ledger.report(rows, kept.height)
    if report.read and not report.used:
        reasons = "; ".join(f"{tally.count:,} {tally.reason} ({tally.examples[0]})" for tally in report.set_aside)
        raise InputError(f"{config.name}: no forecast is usable: {reasons}. Check the columns under `forecasts`.")
    return SourceRows(SOURCE_ROWS.conform(rows), report)


def propose_forecasts(path: str | Path, root: Path, settings: Settings) -> tuple[Settings, list[str]]:
    """Top-level settings that replace those of the same name in `settings`, and notes on what was assumed.

    `settings` holds `observations` and `frequency`; for a hub, the observations' path is enough.
    """
    entry = {"path": str(path)}
    if hub := proposal.hub_of(str(path), root):
        proposed, notes = proposal.hub_settings(hub, entry, settings, root)
    else:
        proposed, notes = {"forecasts": entry | proposal.stated_provenance(str(path), root)}, []

    def config(**more: Any) -> ProductConfig:
        return parse_config({"name": "init", **settings, **proposed, **more}, str(path))

    sources = read_sources(config(), root)
    rows, notes = sources.rows, [*notes, *sources.report.notes]
    try:
        truth = read_observations(config(), root).truth
    except hubverse.UnnamedTargetError:
        likeliest = rows["variable"].mode().min()
        truth = read_observations(config(variables=[likeliest]), root).truth
        notes.append(
            f"The hub's truth names no target. It is taken for that of '{likeliest!s}', which is forecast most."
        )
    if config().kind != "demand":
        proposed["variables"], remarks = proposal.shared_variables(rows, truth)
        notes += remarks
        if grid := proposal.quantile_grid(rows):
            proposed["quantiles"] = grid
        if week_start := proposal.week_after_stamps(truth, config()):
            observations = (settings | proposed)["observations"]
            proposed |= {"week_start": week_start, "observations": {**observations, "stamp": "end"}}
            notes.append(f"Weeks are stamped by their last day, and start on {week_start.title()}.")
    return proposed, [f"{len(sources.report.sources)} source(s): {listed(sources.report.sources)}.", *notes]


def _layout(table: RawTable, intake: Intake) -> str:
    if intake.entry.layout != "auto":
        return intake.entry.layout
    if hubverse.is_model_output(table):
        return "hubverse"
    return "nixtla" if intake.entry.issue_time is None and nixtla.is_nixtla(table) else "long"


def _tables(intake: Intake, may_be_empty: bool) -> Iterator[pl.DataFrame]:
    location, root = hubverse.model_output(intake.entry, intake.root), intake.root
    if may_be_empty and location.sql is None and not list_files(location, root):
        return
    if ignored := ignored_files(location, root):
        intake.ledger.notes.append(
            f"{len(ignored)} file(s) of no known format are not read, such as {ignored[0].name}."
        )
    for table in read_tables(location, root):
        file = relative_name(table.path, root) if table.path else table.name
        intake.ledger.open(table, file)
        if table.frame.height and (columns := LAYOUTS[_layout(table, intake)](table, intake)).table.frame.height:
            yield parse_table(columns, file, intake).with_columns(cutoff=columns.cutoff)


def _read_entry(intake: Intake, may_be_empty: bool) -> pl.DataFrame:
    if not (tables := list(_tables(intake, may_be_empty))):
        return _NUMBERED.empty()
    ledger, rows = intake.ledger, pl.concat(tables)
    rounded = _LEVEL.round(6)
    ledger.change(rows.filter(rounded != _LEVEL), "quantile level rounded")
    rows = ledger.set_aside(rows.with_columns(rounded), _LEVEL.is_in([0.0, 1.0]), "quantile level 0 or 1")
    rows = ledger.set_aside(
        rows, pl.col("valid_time") - pl.col("issue_time") > _LONGEST_LEAD, "issued over 30 years ahead"
    )
    rows = align_stamps(_with_product_spelling(rows, intake), intake)
    _check_probabilities(rows, intake.config)
    return rows


def _with_product_spelling(rows: pl.DataFrame, intake: Intake) -> pl.DataFrame:
    """A variable in another letter case is the config's. One that it does not list is stored, and noted."""
    wanted = {*intake.config.variables, *feeds_of(intake.config, []).values()}
    spelled = {folded(name): name for name in sorted(wanted)}
    others = sorted(set(rows["variable"].unique()) - wanted)
    if unused := [name for name in others if folded(name) not in spelled and wanted]:
        intake.ledger.notes.append(f"Not under `variables`, so stored but not scored: {listed(unused)}.")
    if not (renamed := {name: spelled[folded(name)] for name in others if folded(name) in spelled}):
        return rows
    intake.ledger.change(rows.filter(pl.col("variable").is_in(list(renamed))), "variable spelled as in the config")
    return rows.with_columns(pl.col("variable").replace(renamed))


def _check_probabilities(rows: pl.DataFrame, config: ProductConfig) -> None:
    """Percentages or amounts would otherwise be nulled above 1 and, worse, believed below it."""
    events = [name for name in config.variables if is_probability(config, name)]
    wrong = rows.filter(pl.col("variable").is_in(events), _VALUE > 1 + _ROUNDING)
    for row in wrong.head(1).iter_rows(named=True):
        raise InputError(
            f"{place(row['file'], row['row'])}: {row['value']:g} is not a probability, but '{row['variable']}' is an "
            "event. Write probabilities from 0 to 1. If these are amounts, give the event another name and say that "
            f"it comes `from: {row['variable']}`."
        )


def _suspects(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows whose key may be repeated, numbered by `index`. Hashing first saves sorting millions of rows."""
    hashes = rows.select(_KEY).hash_rows()
    repeated = hashes.is_duplicated() if hashes.n_unique() < rows.height else pl.lit(False)
    return rows.with_row_index().filter(repeated).sort(*_KEY, "index")


def _repeats(rows: pl.DataFrame, suspects: pl.DataFrame) -> pl.Series:
    return pl.int_range(rows.height, eager=True).is_in(suspects.filter(continues(*_KEY))["index"].implode())


def _in_order(rows: pl.DataFrame, ledger: SourceAccount) -> pl.DataFrame:
    """One value per key, with each forecast's quantiles rising with their level."""
    suspects = _suspects(rows)
    for index in suspects.select((continues(*_KEY) & (_VALUE.diff() != 0)).arg_true()).to_series().head(1):
        raise _conflict(suspects.row(index - 1, named=True), suspects.row(index, named=True))
    rows = ledger.set_aside(rows, _repeats(rows, suspects), "an exact repeat")
    quantiles = rows.with_row_index().filter(_LEVEL.is_not_null()).sort(_KEY)
    crossed = (
        quantiles.with_columns(
            forecast=(~continues(*_FORECAST)).cum_sum(), falls=continues(*_FORECAST) & (_VALUE.diff() < 0)
        )
        .filter(pl.col("falls").any().over("forecast"))
        .with_columns(ordered=_VALUE.sort().over("forecast"))
        .filter(pl.col("ordered") != _VALUE)
        .sort("index")
    )
    ledger.change(crossed, "crossing quantiles sorted")
    return rows.with_columns(rows["value"].scatter(crossed["index"], crossed["ordered"]))


def _without_repeats(rows: pl.DataFrame, kept: pl.DataFrame, ledger: SourceAccount) -> pl.DataFrame:
    """A forecast stands as it was first stored: sending it again, even changed, cannot rewrite it."""
    if kept.is_empty():
        return rows
    rows = pl.concat([kept, rows])
    return ledger.set_aside(rows, _repeats(rows, _suspects(rows)), "already stored from a file since deleted")


def _conflict(first: dict, second: dict) -> InputError:
    level = "" if first["quantile_level"] is None else f" at level {first['quantile_level']:g}"
    return InputError(
        f"{place(first['file'], first['row'])} and {place(second['file'], second['row'])}: '{first['source']}' "
        f"forecasts both {first['value']:g} and {second['value']:g}{level} for '{first['series']}', "
        f"'{first['variable']}' at {first['valid_time']:%Y-%m-%d %H:%M} UTC, with the same issue time. Remove one, "
        "or name the column that tells them apart as `source`, `id`, `variable` or `quantile_level` under `forecasts`."
    )
