"""What was served for each period at each lag, before and after adjustments, beside what happened."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import frame_fingerprint
from forecast_assets.core.tables import CASE, KEY, METHOD, Table
from forecast_assets.panel.inputs import successors
from forecast_assets.panel.panels import Panels
from forecast_assets.planning.adjustments import (
    CELL,
    RULE,
    RULES,
    adjusting_entries,
    members_of,
    moves,
    rules_in_force,
    with_moves,
)
from forecast_assets.planning.levels import SERIES_LEVEL, Levels
from forecast_assets.planning.merges import Merges
from forecast_assets.planning.totals.tables import reconciled
from forecast_assets.serving.history import writings
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.served import SERVED

_LAG = {"lag": (pl.Int32, "Periods ahead: 1 is the forecast made when the period before had closed.")}
TRACK_RECORD = Table(
    "track_record",
    "For each series, period with an actual value and lag: the forecast that stood last at that lag.",
    {
        **KEY,
        "valid_time": CASE["valid_time"],
        **_LAG,
        "issue_time": CASE["issue_time"],
        **METHOD,
        "statistical": (pl.Float64, "The forecast before adjustments."),
        "forecast": (pl.Float64, "The forecast after the adjustments that stood then."),
        "adjustment_reason": (pl.String, "Why it was adjusted; null if it was not."),
        "actual": (pl.Float64, "What happened, as known at the last decision."),
    },
)
TRACK_SCORES = Table(
    "track_scores",
    "The track record's errors at each lag: for the grand total, each level and the series, and for each of those.",
    {
        "variable": KEY["variable"],
        "level": (pl.String, "`total`, a level's columns joined by a comma, or `series`."),
        "name": (pl.String, "The total or the series. It is null where all of the level's are pooled."),
        **_LAG,
        "n": (pl.Int64, "The forecasts scored."),
        "actual": (pl.Float64, "The sum of the absolute actual values."),
        "error": (pl.Float64, "The sum of the absolute errors. A total's error is that of its sum."),
        "wape": (pl.Float64, "`error` over `actual`."),
        "bias": (pl.Float64, "The sum of forecast − actual, over `actual`."),
        "statistical_wape": (pl.Float64, "The WAPE before adjustments."),
        "statistical_bias": (pl.Float64, "The bias before adjustments."),
    },
)
OUTCOMES = pl.Schema(
    {name: RULES.schema[name] for name in RULE} | dict.fromkeys(("before", "after", "actual"), pl.Float64())
)
_READ = [*CASE, "lead", "method", "forecast"]
MOST_ROWS, _MAIN_LAGS = 3_000_000, (1, 3, 7)


@dataclass(frozen=True)
class Record:
    rows: pl.DataFrame  # TRACK_RECORD
    outcomes: pl.DataFrame  # OUTCOMES: each rule's effect on each of its series' last forecast of a period
    sold: pl.DataFrame  # the `actual` of every series in those periods, also of one that had no forecast


def abridged(ledger: Ledger, panels: Panels, cutoff: datetime) -> tuple[list[int], int] | None:
    """The lags and the number of latest periods that are kept, if a large panel's whole record has too many rows."""
    calendar, horizon, series = panels.config.calendar, panels.config.horizon, panels.census.height
    ages = [calendar.index_at(cutoff) - calendar.index_at(each) for each in ledger.decisions()]
    if series * sum(min(age, horizon) for age in ages) <= MOST_ROWS or len(panels.shards(cutoff)) == 1:
        return None
    lags = sorted({min(lag, horizon) for lag in (*_MAIN_LAGS, horizon)})
    return lags, max(1, MOST_ROWS // (series * len(lags)))


def _served_before(ledger: Ledger, panels: Panels, cutoff: datetime) -> pl.DataFrame:
    """Reconciled, in the order of writing. Series that have since become one are added up, as their actuals are."""
    store, keys = ledger.store, [each.key for each in writings(ledger)]
    schema, past = pl.Schema({name: SERVED.schema[name] for name in _READ}), pl.col("valid_time") < cutoff
    if adjusting_entries(ledger):  # a total can be shared out by its series' whole horizon
        past = pl.lit(True)
    if kept := abridged(ledger, panels, cutoff):
        since = panels.config.calendar.start_at(panels.config.calendar.index_at(cutoff) - kept[1])
        past &= pl.col("lead").is_in(kept[0]) & (pl.col("valid_time") >= since)

    def read(*keys: str) -> pl.DataFrame:
        return reconciled(store, panels.config, store.stack(keys, schema, past), past=True)

    if not (renamed := successors(store)):
        return read(*keys)
    tables = (read(key).with_columns(pl.col("series").replace(renamed)) for key in keys)
    merged = (each.group_by(*CASE, "lead").agg(pl.first("method"), pl.sum("forecast")) for each in tables)
    return pl.concat([pl.DataFrame(schema=schema), *merged])


def _stood(ledger: Ledger, panels: Panels, cutoff: datetime) -> pl.DataFrame:
    """The last row that was served for each series, period and lag, whether or not that is over."""
    rows = _served_before(ledger, panels, cutoff).rename({"lead": "lag"})
    return rows.sort("issue_time", maintain_order=True).unique([*CELL, "lag"], keep="last", maintain_order=True)


def _sold(panels: Panels, rows: pl.DataFrame, cutoff: datetime) -> pl.DataFrame:
    """Every series' `actual` or null in the rows' past periods, whether or not it was forecast."""
    periods = rows.select("variable", "valid_time").unique().filter(pl.col("valid_time") < cutoff)
    cells = panels.census.select(pl.col("series").cast(pl.String).unique()).join(periods, how="cross").sort(CELL)
    find = partial(_actual, panels, cells.with_row_index(), cutoff)
    return cells.with_columns(panels.remembered("actual", (cutoff, frame_fingerprint(cells)), find))


def _actual(panels: Panels, cells: pl.DataFrame, cutoff: datetime) -> pl.DataFrame:
    actual = np.full(cells.height, np.nan)
    for panel, cases in panels.beside(cells, cutoff):
        for name, each in panel.variables.items():
            own = cases.filter(variable=name)
            actual[own["index"].to_numpy()] = each.outcomes(own, cutoff)
    return pl.Series("actual", actual, nan_to_null=True).to_frame()


def record_of(
    ledger: Ledger, panels: Panels, levels: Callable[[], Levels], config: ProductConfig, cutoff: datetime
) -> Record:
    rows, outcomes = _stood(ledger, panels, cutoff), [pl.DataFrame(schema=OUTCOMES)]
    sold = _sold(panels, rows, cutoff)
    rows = rows.join(sold, on=CELL, how="left", maintain_order="left").with_columns(statistical="forecast")
    if (entries := adjusting_entries(ledger)) and rows.height:
        merges = Merges.of(ledger, config, entries[0].sequence)
        issues = rows.with_columns(is_last=pl.col("issue_time") == pl.max("issue_time").over(CELL)).partition_by(
            "issue_time"
        )
        for place, issue in enumerate(issues):
            rules = rules_in_force(ledger, issued := issue["issue_time"][0])
            rules = rules.filter(pl.col("valid_time") >= issue["valid_time"].min())
            moved = moves(issue, rules, members_of(ledger, rules, levels(), issued), merges)
            issues[place] = with_moves(issue, moved, rules)
            found = rules[RULE][moved["rule"]].hstack(moved["before", "after"])
            outcomes.append(found.hstack(issue["actual", "is_last"][moved["row"]]).filter("is_last").drop("is_last"))
        rows = pl.concat(issues)
    rows = TRACK_RECORD.conform(rows.drop_nulls("actual")).sort("variable", "series", "valid_time", "lag")
    return Record(rows, pl.concat(outcomes).drop_nulls("actual"), sold)


def track_scores(record: Record, levels: Levels) -> pl.DataFrame:
    """A total is held against all that it sold, also of series that were launched after its forecast."""
    values, by = ["forecast", "statistical", "actual"], ["variable", "valid_time", "lag"]
    totals = levels.sums(record.rows, by, values[:2]).join(
        levels.sums(record.sold, by[:2], ["actual"]), on=["level", "total", *by[:2]], maintain_order="left"
    )
    totals = totals.rename({"total": "name"})
    series = record.rows.select(*by, *values, level=pl.lit(SERIES_LEVEL), name="series")
    size = pl.col("actual").abs().sum()
    figures = {"n": pl.len(), "actual": size, "error": (pl.col("forecast") - pl.col("actual")).abs().sum()}
    for prefix, column in (("", "forecast"), ("statistical_", "statistical")):
        error = pl.col(column) - pl.col("actual")
        figures[f"{prefix}wape"] = pl.when(size > 0).then(error.abs().sum() / size)
        figures[f"{prefix}bias"] = pl.when(size > 0).then(error.sum() / size)
    scores = TRACK_SCORES.concat(
        rows.group_by("variable", "level", *name, "lag").agg(**figures)
        for rows in (totals, series)
        for name in ((), ("name",))
    )
    order = {level: place for place, level in enumerate(levels.columns)}
    return scores.sort("variable", pl.col("level").replace_strict(order, default=len(order)), "name", "lag")
