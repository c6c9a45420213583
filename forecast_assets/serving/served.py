"""Turning a release and a fold's forecasts into served forecasts.

A row always names the method that really made it. Where the release cannot be followed, the row says so and why.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.records import FoldForecasts
from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config import BAND, ProductConfig
from forecast_assets.core.config.fingerprints import config_fingerprint
from forecast_assets.core.identity import unedited
from forecast_assets.core.tables import CASE, LEAD, STAGE, Table, quantile_column
from forecast_assets.intake.periods.vintages import continues
from forecast_assets.serving.ledger import Entry, Ledger
from forecast_assets.serving.releases import KEYS, load_release, method_key, slice_keys
from forecast_assets.serving.state import Pin, State
from forecast_assets.store.store import Store, table_key

SERVED = Table(
    "served",
    "Every forecast that was served. A column per quantile level follows these: q0.05, q0.1 and so on.",
    {
        **CASE,
        **LEAD,
        "forecast": (pl.Float64, "The point forecast, or the probability."),
        "lo_80": (pl.Float64, "The lower end of the 80% band; null while there are too few errors to set it."),
        "hi_80": (pl.Float64, "Its upper end."),
        "method": (pl.String, "The method that made it."),
        "release_id": (pl.String, "The release in force; null when it was degraded."),
        "status": (pl.String, "ok; fallback when the selected method abstained; degraded when no release applied."),
        "note": (pl.String, "Why it is a fallback or degraded."),
        "mode": (pl.String, "live if it was written before its period ended, otherwise replay."),
        "backtest_error": (pl.Float64, "The selection's backtest error, which the live gate holds it to."),
        "demand_class": (pl.String, "Demand: the series' class at the issue time."),
        "scale": (pl.Float64, "Demand: the series' MASE scale."),
        "squared_scale": (pl.Float64, "Demand: its squared RMSSE scale."),
        **STAGE,
        "source_issue_time": (INSTANT, "Demand: when the source that made it issued it; null for other methods."),
    },
)
_SELECTED = ("method", "stage", "backtest_error", "note")


@dataclass(frozen=True)
class InForce:
    release_id: str | None
    selections: pl.DataFrame  # `pinned` marks all that a person chose, by a rollback too
    pins: tuple[Pin, ...] = ()  # they also cover the slices that have appeared since the release

    @classmethod
    def of(cls, store: Store, release_id: str | None, state: State) -> Self:
        selections = load_release(store, release_id).with_columns(pl.col("pinned") | (state.hold is not None))
        return cls(release_id, selections, state.pins_in_force)

    @classmethod
    def at(cls, ledger: Ledger, time: datetime) -> Self:
        """Where the state has been pruned, the release still shows its pins."""
        entry = ledger.in_force(time)
        state = ledger.state(entry) if entry and ledger.store.exists(ledger.state_key(entry)) else State()
        return cls.of(ledger.store, entry.release_id if entry else None, state)

    def by_hand(self, variable: str) -> pl.DataFrame:
        """The methods that people want, each with its series, or null for all."""
        pins = [(pin.series, pin.method) for pin in self.pins if pin.variable in (None, variable)]
        chosen = self.selections.filter("pinned", variable=variable).select("series", "method")
        return pl.concat([chosen, pl.DataFrame(pins, chosen.schema, orient="row")])


def _selected(
    cases: pl.DataFrame, release: InForce, config: ProductConfig, fingerprints: Mapping[str, str]
) -> pl.DataFrame:
    """For each case, the selected method or the reason why there is none. A person's choice outlives any change."""
    variable = cases["variable"][0]
    is_here = pl.col("series").is_in(cases["series"].unique().implode()).fill_null(True)
    selections = release.selections.filter(is_here, variable=variable)
    intact = [
        stored
        for method, stored in selections.select("method", "code_fingerprint").drop_nulls().unique().iter_rows()
        if (now := fingerprints.get(method_key(variable, method))) and unedited(stored, now)
    ]
    selections = selections.with_columns(
        note=pl.when("pinned")
        .then(None)
        .when(pl.col("semantics") != config.semantics(variable))
        .then(pl.lit("the truth's semantics have changed since the release"))
        .when(pl.col("config_fingerprint") != config_fingerprint(config))
        .then(pl.lit("the config has changed since the release"))
        .when(~pl.col("code_fingerprint").is_in(intact).fill_null(False))
        .then(pl.format("{} has changed or gone since the release", "method"))
    )
    keys = slice_keys(release.selections.select(KEYS).filter(variable=variable))
    told_apart = list(dict.fromkeys([*keys, *(name for pin in release.pins for name in pin.fields)]))
    opens = cases.select(~continues(*told_apart)).to_series()  # cases in a row are mostly of one slice
    found = (
        cases.select(told_apart)
        .filter(opens)
        .join(selections.select(*keys, *_SELECTED), on=keys, how="left", maintain_order="left")
    )
    for pin in release.pins:
        overrules = pin.matches & (pl.col("method").ne_missing(pin.method) | pl.col("note").is_not_null())
        found = found.with_columns(
            pl.when(~overrules).then(pl.col("stage", "backtest_error", "note")),
            method=pl.when(overrules).then(pl.lit(pin.method)).otherwise("method"),
        )
    missing = (
        "there is no approved release yet"
        if release.release_id is None
        else "the release has no selection for this slice"
    )
    note = pl.when(pl.col("method").is_null()).then(pl.lit(missing)).otherwise("note")
    return found.select(
        "stage",
        "backtest_error",
        note=note,
        wanted=pl.when(note.is_null()).then("method").otherwise(pl.lit(config.default_method)),
    )[opens.cum_sum() - 1]


def _fallbacks(backtest: Backtest) -> list[str]:
    by_cost = sorted(backtest.methods, key=lambda name: (backtest.methods[name].cost, name))
    return list(
        dict.fromkeys([backtest.config.default_method, *backtest.config.references_for(backtest.panel.name), *by_cost])
    )


def serve(
    backtest: Backtest, forecasts: FoldForecasts, release: InForce, fingerprints: Mapping[str, str], now: datetime
) -> pl.DataFrame:
    config, cases, levels = backtest.config, forecasts.cases, backtest.config.quantiles
    selected = _selected(cases, release, config, fingerprints)
    names = [name for name in _fallbacks(backtest) if name in forecasts.points]
    used = np.full(cases.height, -1)
    wanted = selected["wanted"].cast(pl.Enum(names), strict=False).to_physical().to_numpy()
    for wanted_only in (True, False):
        for position, name in enumerate(names):
            if (rows := wanted == position if wanted_only else used < 0).any():
                used[rows & ~np.isnan(forecasts.points[name])] = position

    point, quantiles = np.full(cases.height, np.nan), np.full((cases.height, len(levels)), np.nan)
    issued = pl.lit(None, INSTANT)
    for position in np.flatnonzero(np.bincount(used[used >= 0])).tolist():
        rows = used == position
        if (times := backtest.design.source_issue_times(forecasts, names[position])) is not None:
            issued = pl.when(pl.Series(rows)).then(times).otherwise(issued)
        point[rows] = forecasts.points[names[position]][rows]
        if backtest.panel.loss != "brier":
            needed = forecasts.whole(rows)
            part = forecasts if needed.all() else forecasts.rows(needed)
            quantiles[rows] = backtest.quantiles(part, names[position])[rows[needed]]

    degraded, fell_back = pl.col("note").is_not_null(), pl.col("method") != pl.col("wanted")
    table = cases.hstack(selected).with_columns(
        forecast=point,
        source_issue_time=issued,
        lo_80=np.minimum(quantiles[:, levels.index(BAND[0])], point),
        hi_80=np.maximum(quantiles[:, levels.index(BAND[1])], point),
        method=pl.Series([*names, None], dtype=pl.String).gather(used),
    )
    table = table.with_columns(
        release_id=pl.when(~degraded).then(pl.lit(release.release_id, pl.String)),
        status=pl.when(degraded)
        .then(pl.lit("degraded"))
        .when(fell_back)
        .then(pl.lit("fallback"))
        .otherwise(pl.lit("ok")),
        note=pl.when(degraded).then("note").when(fell_back).then(pl.format("{} gave no forecast", "wanted")),
        mode=pl.when(config.calendar.end(pl.col("valid_time")) > now).then(pl.lit("live")).otherwise(pl.lit("replay")),
        backtest_error=pl.when(~degraded & ~fell_back).then("backtest_error"),
        stage=pl.when(~degraded & ~fell_back).then("stage"),
    )
    spread = pl.DataFrame(quantiles, schema=[quantile_column(level) for level in levels], orient="row")
    return SERVED.conform(table).hstack(spread).fill_nan(None).drop_nulls("forecast")


def together(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """Tables from different releases can have different quantile levels."""
    return pl.concat([SERVED.empty(), *tables], how="diagonal")


def served_by(store: Store, entry: Entry, series: pl.Series | None = None) -> pl.DataFrame:
    if entry.served is None:
        return SERVED.empty()
    if series is None:
        return together([store.get("served", entry.served)])
    return together(
        [store.scan(table_key("served", entry.served)).filter(of_series(series)).collect(engine="streaming")]
    )


def served_columns(store: Store, entry: Entry, names: list[str]) -> pl.DataFrame:
    return store.read(table_key("served", entry.served), names) if entry.served else SERVED.empty()[names]


def of_series(series: pl.Series | None) -> pl.Expr:
    return pl.lit(True) if series is None else pl.col("series").is_in(series.implode())
