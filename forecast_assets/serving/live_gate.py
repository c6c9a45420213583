"""The live gate: take back a method that is much worse in service than in its backtest.

A method is replaced only by a reference that did better on the very same cases, so a period that is hard for every
method demotes none.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import METHOD, SLICE, Table
from forecast_assets.methods.base import Array
from forecast_assets.policies.catalog import policy_of
from forecast_assets.policies.demotions import Demotion, Scope
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.releases import method_key, slice_keys
from forecast_assets.serving.verification import BACKTEST_ERROR, LIVE_ERROR
from forecast_assets.store.store import table_keys

VERDICTS = Table(
    "live_ledger",
    "Every verdict of the live gate, with its figures.",
    {
        "cutoff": (INSTANT, "When it was reached."),
        **SLICE,
        "demand_class": (pl.String, "Demand policies pool a class's series."),
        **METHOD,
        "verdict": (pl.String, "passed, too few cases, demoted, replacement blocked, returned or still demoted."),
        "n": (pl.Int64, "Cases in the window."),
        "mode": (pl.String, "Whether they were live or replayed."),
        "live_error": (pl.Float64, "The error on them."),
        "backtest_error": (pl.Float64, "The error that the backtest promised."),
        "replacement": (pl.String, "The reference that takes over."),
    },
)
_KEPT_SPAN, _KEPT_ROWS = timedelta(days=730), 100_000
_WINDOW_DAYS, _WINDOW_PERIODS = 14, 6

Shadow = Callable[[pl.DataFrame, str], Array]  # the loss that a method had, unserved, on some served rows' cases


def one_window_from(config: ProductConfig, time: datetime, direction: int) -> datetime:
    calendar = config.calendar
    if config.live_gate.window is not None:
        return time + direction * config.live_gate.window
    if calendar.length <= timedelta(days=1):
        return calendar.midnight_at(calendar.date_at(time) + direction * timedelta(days=_WINDOW_DAYS))
    return calendar.start_at(calendar.index_at(time) + direction * _WINDOW_PERIODS)


def window_of(scored: pl.DataFrame, config: ProductConfig, cutoff: datetime) -> pl.DataFrame:
    """Each group's latest window, stretched until it has enough cases: live rows if they suffice, else replayed."""
    keys, enough, is_live = (
        policy_of(config).watched_groups(config),
        config.live_gate.min_cases,
        pl.col("mode") == "live",
    )
    case = DESIGNS[config.kind].outcome_key
    rows = scored.drop_nulls("loss").sort("mode", maintain_order=True).unique(case, keep="first", maintain_order=True)
    rows = rows.filter(is_live == ((is_live.sum() >= enough) | is_live.all()).over(keys))
    recent = pl.col("valid_time") >= one_window_from(config, cutoff, -1)
    return rows.filter(recent | (pl.col("valid_time").rank("min", descending=True).over(keys) <= enough))


@dataclass
class Hearing:
    """One cutoff's verdicts. `demotions` starts as those in force and ends as those that still are, plus the new."""

    config: ProductConfig
    cutoff: datetime
    window: pl.DataFrame
    references: Callable[[], pl.DataFrame]  # the eligible ones' backtest errors, by group
    fingerprints: Mapping[str, str]
    shadow: Shadow
    demotions: list[Demotion]
    verdicts: list[dict[str, Any]] = field(default_factory=list)

    def run(self, release: pl.DataFrame) -> pl.DataFrame:
        """Hear the demoted again, then judge what the release serves. Pinned methods are not judged."""
        keys = policy_of(self.config).watched_groups(self.config)
        # A demotion ends with an edit of its method, or of what the product is judged by.
        grouped = [each for each in self.demotions if each.fields.keys() == set(keys)]
        unedited = [each for each in grouped if each.identity == self._identity(each, each.method)]
        self.demotions = [kept for each in unedited if (kept := self._rehear(each))]
        watched = self.window.drop_nulls("backtest_error").join(
            release.filter(~pl.col("pinned")), on=[*slice_keys(release), "method"], how="semi"
        )
        figures = watched.group_by(*keys, "method").agg(
            pl.col("mode").first(), n=pl.len(), live_error=LIVE_ERROR, backtest_error=BACKTEST_ERROR
        )
        for row in figures.sort(*keys, "method").iter_rows(named=True):
            self.verdicts.append({**row, **self._judge(Scope(**{key: row[key] for key in keys}), row, watched)})
        return VERDICTS.of({**verdict, "cutoff": self.cutoff} for verdict in self.verdicts).with_columns(
            pl.col("live_error", "backtest_error").round_sig_figs(12)  # sums in parallel differ in their last bits
        )

    def _identity(self, scope: Scope, method: str) -> str:
        return self.fingerprints.get(method_key(str(scope.variable), method), "")

    def _rehear(self, demotion: Demotion) -> Demotion | None:
        if self.cutoff < demotion.rehearing_at:
            return demotion
        rows = self.window.filter(demotion.matches)
        losses = self.shadow(rows, demotion.method) if rows.height else np.empty(0)
        losses = losses[~np.isnan(losses)]
        error = _error(losses, rows) if len(losses) else None
        gate = self.config.live_gate
        returns = error is not None and len(losses) >= gate.min_cases and error <= gate.ratio * demotion.backtest_error
        self.verdicts.append(
            {
                **demotion.fields,
                "method": demotion.method,
                "verdict": "returned" if returns else "still demoted",
                "n": len(losses),
                "mode": rows["mode"].first(),
                "live_error": error,
                "backtest_error": demotion.backtest_error,
            }
        )
        return None if returns else demotion.model_copy(update={"heard": True})

    def _judge(self, scope: Scope, row: dict[str, Any], watched: pl.DataFrame) -> dict[str, Any]:
        gate, method = self.config.live_gate, row["method"]
        if row["n"] < gate.min_cases:
            return {"verdict": "too few cases"}
        if row["live_error"] <= gate.ratio * row["backtest_error"]:
            return {"verdict": "passed"}
        out = {each.method for each in self.demotions if each.fields == scope.fields}
        if method in out:  # a rollback still serves it
            return {"verdict": "still demoted"}
        replacement = self._replacement(
            scope, watched.filter(scope.matches, method=method), out | {method}, row["live_error"]
        )
        if replacement is None:
            return {"verdict": "replacement blocked"}
        self.demotions.append(
            Demotion(
                **scope.fields,
                method=method,
                identity=self._identity(scope, method),
                backtest_error=row["backtest_error"],
                live_error=row["live_error"],
                at=self.cutoff,
                rehearing_at=one_window_from(self.config, self.cutoff, +1),
                replacement=replacement,
            )
        )
        return {"verdict": "demoted", "replacement": replacement}

    def _replacement(self, scope: Scope, rows: pl.DataFrame, out: set[str], failing: float) -> str | None:
        gate, order = self.config.live_gate, self.config.references_for(str(scope.variable))
        worse_figure = {}
        for name, backtest in self.references().filter(scope.matches).select("method", "backtest_error").iter_rows():
            if name in out or backtest >= failing:
                continue
            losses = self.shadow(rows, name)
            common = ~np.isnan(losses)
            if common.sum() < gate.min_cases:
                worse_figure[name] = backtest
                continue
            live = _error(losses[common], rows)
            if live < _error(rows["loss"].to_numpy()[common], rows) and live <= gate.ratio * backtest:
                worse_figure[name] = max(backtest, live)
        return min(
            worse_figure, key=lambda name: (worse_figure[name], name != "equal_weight", order.index(name)), default=None
        )


def _error(losses: Array, rows: pl.DataFrame) -> float:
    return float(losses.mean() ** (1 / rows["power"][0]))


def live_ledger(ledger: Ledger) -> pl.DataFrame:
    """The verdicts of the last 730 days, and at most the newest 100,000."""
    decisions, head = ledger.decisions(), ledger.head()
    recent = (entry.verdicts for cutoff, entry in decisions.items() if head and cutoff > head - _KEPT_SPAN)
    return ledger.store.stack(table_keys("verdicts", recent), VERDICTS.schema).tail(_KEPT_ROWS)
