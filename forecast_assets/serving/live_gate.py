"""The live gate: take back a method that is much worse in service than in its backtest.

A method is replaced only by a reference that did better on the very same cases, over several rounds and by more than
chance allows. So neither one hard period nor a stretch that is hard for every method demotes any.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.core.calendar import INSTANT, TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.gate import LiveGate
from forecast_assets.core.identity import unedited
from forecast_assets.core.tables import METHOD, SLICE, Table
from forecast_assets.methods.base import Array, Mask
from forecast_assets.policies.catalog import policy_of
from forecast_assets.policies.demotions import Demotion, Scope
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.releases import method_key, slice_keys
from forecast_assets.stats.breakdown import FEWEST_ROUNDS, ServedLosses, tempered
from forecast_assets.store.store import table_keys

VERDICTS = Table(
    "live_ledger",
    "Every verdict of the live gate, with its figures.",
    {
        "cutoff": (INSTANT, "When it was reached."),
        **SLICE,
        "demand_class": (pl.String, "Demand policies pool a class's series."),
        **METHOD,
        "verdict": (
            pl.String,
            "passed, too few cases, too few rounds, demoted, replacement blocked, returned or still demoted.",
        ),
        "n": (pl.Int64, "Cases in the window; for a demotion, in the stretch that failed."),
        "mode": (pl.String, "Whether they were live or replayed."),
        "live_error": (pl.Float64, "The error on them."),
        "backtest_error": (pl.Float64, "The error that the backtest promised."),
        "replacement": (pl.String, "The reference that takes over."),
        "rounds": (pl.Int32, "The rounds or the periods among the cases, whichever are fewer."),
        "replacement_error": (pl.Float64, "The replacement's error on the same cases."),
        "earlier_error": (
            pl.Float64,
            "The error that its earlier service led one to expect, if it failed only by that.",
        ),
        "p_value": (pl.Float64, "Of the one-sided t test of the replacement's lead."),
    },
)
_KEPT_SPAN, _KEPT_ROWS = timedelta(days=730), 100_000
_WINDOW_DAYS, _WINDOW_PERIODS = 14, 6
_CHANCE = 0.05

Shadow = Callable[[pl.DataFrame, str], Array]  # the loss that a method had, unserved, on some served rows' cases


def one_window_from(config: ProductConfig, time: datetime, direction: int) -> datetime:
    calendar = config.calendar
    if config.live_gate.window is not None:
        return time + direction * config.live_gate.window
    if calendar.length <= timedelta(days=1):
        return calendar.midnight_at(calendar.date_at(time) + direction * timedelta(days=_WINDOW_DAYS))
    return calendar.start_at(calendar.index_at(time) + direction * _WINDOW_PERIODS)


def _with_rounds(scored: pl.DataFrame, config: ProductConfig) -> pl.DataFrame:
    """The rows that have a loss, numbered by round and period. Neither is under a day, whose hours share their luck."""
    calendar = config.calendar if config.calendar.length > timedelta(days=1) else Calendar("day", config.timezone)
    return scored.drop_nulls("loss").with_columns(
        round=calendar.index(pl.col("issue_time") - TICK), period=calendar.index(pl.col("valid_time"))
    )


def _suffice(config: ProductConfig, which: pl.Expr) -> pl.Expr:
    rounds = (pl.col(name).filter(which).n_unique() >= FEWEST_ROUNDS for name in ("round", "period"))
    return pl.all_horizontal(which.sum() >= config.live_gate.min_cases, *rounds)


def is_short(scored: pl.DataFrame, config: ProductConfig) -> bool:
    """Whether any group lacks the cases or the rounds for a verdict."""
    enough = _suffice(config, pl.col("loss").is_not_null())
    groups = _with_rounds(scored, config).group_by(policy_of(config).watched_groups(config)).agg(enough=enough)
    return groups.is_empty() or not groups["enough"].all()


def window_of(scored: pl.DataFrame, config: ProductConfig, cutoff: datetime) -> pl.DataFrame:
    """Each group's latest window, stretched until it suffices for a verdict: live rows if they do, else replayed."""
    keys, is_live = policy_of(config).watched_groups(config), pl.col("mode") == "live"
    case = DESIGNS[config.kind].outcome_key
    rows = (
        _with_rounds(scored, config).sort("mode", maintain_order=True).unique(case, keep="first", maintain_order=True)
    )
    rows = rows.filter(is_live == (_suffice(config, is_live) | is_live.all()).over(keys))
    return rows.filter(
        pl.any_horizontal(
            pl.col("valid_time") >= one_window_from(config, cutoff, -1),
            pl.col("valid_time").rank("min", descending=True).over(keys) <= config.live_gate.min_cases,
            pl.col("round", "period").rank("dense", descending=True).over(keys) <= FEWEST_ROUNDS,
        )
    )


def _record(rows: pl.DataFrame) -> ServedLosses:
    power = rows["power"].item(0) if rows.height else 1
    rounds, periods, loss, promised = (rows[name].to_numpy() for name in ("round", "period", "loss", "backtest_error"))
    return ServedLosses(rounds, periods, loss, promised**power, tempered(promised**power), power)


def _figures(record: ServedLosses) -> dict[str, Any]:
    errors = {"live_error": record.error(record.loss), "backtest_error": record.error(record.promised)}
    return {"n": record.loss.size, "rounds": record.rounds, **errors}


@dataclass
class Hearing:
    """One cutoff's verdicts. `demotions` starts as those in force and ends as those that still are, plus the new."""

    config: ProductConfig
    cutoff: datetime
    window: pl.DataFrame
    references: Callable[[], pl.DataFrame]  # the eligible ones' backtest errors, by slice
    fingerprints: Mapping[str, str]
    shadow: Shadow
    demotions: list[Demotion]
    verdicts: list[dict[str, Any]] = field(default_factory=list)

    def run(self, release: pl.DataFrame) -> pl.DataFrame:
        """Hear the demoted again, then judge what the release serves. Pinned methods are not judged."""
        keys = policy_of(self.config).watched_groups(self.config)
        # A demotion ends with an edit of its method, or of what the product is judged by.
        in_force = [
            each.model_copy(update={"identity": now})
            for each in self.demotions
            if each.fields.keys() == set(keys) and unedited(each.identity, now := self._identity(each, each.method))
        ]
        self.demotions = [kept for each in in_force if (kept := self._rehear(each))]
        watched = self.window.drop_nulls("backtest_error").join(
            release.filter(~pl.col("pinned")), on=[*slice_keys(release), "method"], how="semi", maintain_order="left"
        )
        groups = watched.select(*keys, "method").with_row_index("row").group_by(*keys, "method").agg("row")
        heard = []
        for *group, method, rows in zip(*groups.sort(*keys, "method"), strict=True):
            scope, own = Scope(**dict(zip(keys, group, strict=True))), watched[rows]
            heard.append((scope, method, own, self._judge(scope, method, own)))
        classes = [each for each in self.demotions if each.at == self.cutoff and each.demand_class]
        for scope, method, own, alone in heard:
            verdict = self._follow(scope, method, own, classes) or alone
            self.verdicts.append({**scope.fields, "method": method, "mode": own["mode"][0], **verdict})
        return VERDICTS.of({**verdict, "cutoff": self.cutoff} for verdict in self.verdicts).with_columns(
            pl.col(pl.Float64).round_sig_figs(12)  # sums in another order differ in their last bits
        )

    def _identity(self, scope: Scope, method: str) -> str:
        return self.fingerprints.get(method_key(str(scope.variable), method), "")

    def _rehear(self, demotion: Demotion) -> Demotion | None:
        """It returns if it is within its limit again, or no worse than what was served in its place."""
        if self.cutoff < demotion.rehearing_at:
            return demotion
        rows = self.window.filter(demotion.matches)
        losses = self.shadow(rows, demotion.method) if rows.height else np.empty(0)
        served, losses = _record(rows).rows(~np.isnan(losses)), losses[~np.isnan(losses)]
        error, gate = served.error(losses) if losses.size else None, self.config.live_gate
        in_its_place = error is not None and (rows["method"] != demotion.method).any()
        expected = demotion.earlier_error or demotion.backtest_error
        limit = max(gate.ratio * expected, served.error(served.loss) if in_its_place else 0)
        returns = error is not None and served.suffices(gate.min_cases) and error <= limit
        self.verdicts.append(
            {
                **demotion.fields,
                "method": demotion.method,
                "verdict": "returned" if returns else "still demoted",
                "n": losses.size,
                "rounds": served.rounds,
                "mode": rows["mode"].first(),
                "live_error": error,
                "backtest_error": demotion.backtest_error,
            }
        )
        return None if returns else demotion.model_copy(update={"heard": True})

    def _judge(self, scope: Scope, method: str, rows: pl.DataFrame) -> dict[str, Any]:
        gate, record = self.config.live_gate, _record(rows)
        whole = _figures(record)
        if not record.suffices(gate.min_cases):
            return {**whole, "verdict": "too few cases" if whole["n"] < gate.min_cases else "too few rounds"}
        within = whole["live_error"] <= gate.ratio * whole["backtest_error"]
        if method in (out := self._demoted_in(scope)):  # a rollback still serves it
            return {**whole, "verdict": "passed" if within else "still demoted"}
        failing = record.failures(gate.ratio, gate.min_cases)
        found = self._replacement(scope, rows, failing, out | {method}) if failing else None
        if found is None:
            return {**whole, "verdict": "passed" if within else "replacement blocked"}
        return self._demote(scope, method, found)

    def _follow(self, scope: Scope, method: str, rows: pl.DataFrame, others: list[Demotion]) -> dict[str, Any] | None:
        """A class too small to show a break follows one in which the method has just been demoted, if it agrees."""
        gate = self.config.live_gate
        for other in (each for each in others if (each.variable, each.method) == (scope.variable, method)):
            latest = rows.filter(pl.col("round") >= self.window["round"].unique().top_k(FEWEST_ROUNDS).min())
            if not 0 < latest.height < gate.min_cases or {method, other.replacement} & self._demoted_in(scope):
                continue
            own = _record(latest)
            figures, theirs = _figures(own), own.error(self.shadow(latest, other.replacement))
            error = figures["live_error"]
            if error > theirs and error > gate.ratio * figures["backtest_error"]:
                lead = {"replacement": other.replacement, "replacement_error": theirs, "earlier_error": None}
                return self._demote(scope, method, figures | lead)
        return None

    def _demoted_in(self, scope: Scope) -> set[str]:
        return {each.method for each in self.demotions if each.fields == scope.fields}

    def _demote(self, scope: Scope, method: str, found: dict[str, Any]) -> dict[str, Any]:
        self.demotions.append(
            Demotion(
                **scope.fields,
                method=method,
                identity=self._identity(scope, method),
                backtest_error=found["backtest_error"],
                earlier_error=found["earlier_error"],
                live_error=found["live_error"],
                at=self.cutoff,
                rehearing_at=one_window_from(self.config, self.cutoff, +1),
                replacement=found["replacement"],
            )
        )
        return {**found, "verdict": "demoted"}

    def _replacement(
        self, scope: Scope, rows: pl.DataFrame, failing: list[tuple[Mask, float]], out: set[str]
    ) -> dict[str, Any] | None:
        """The verdict's figures for the best reference that beat the method in a failing stretch."""
        gate, order, record = self.config.live_gate, self.config.references_for(str(scope.variable)), _record(rows)
        references = self.references().filter(~pl.col("method").is_in(out), variable=scope.variable)
        keys, rivals = slice_keys(references), {}
        for (name,), figures in references.group_by("method"):
            backtest = rows.select(keys).join(figures, on=keys, how="left", maintain_order="left")["backtest_error"]
            if backtest.count():
                promised, losses = backtest.to_numpy() ** record.power, self.shadow(rows, name)
                # A case that both missed wildly says little about either, and would drown the rest.
                weight = np.minimum(record.weight, tempered(np.maximum(promised, np.minimum(losses, record.loss))))
                rivals[name] = replace(record, loss=losses, promised=promised, weight=weight)
        for stretch, share in failing:
            ranked = {}
            for name, rival in rivals.items():
                common = stretch & ~np.isnan(rival.loss + rival.promised)
                own, theirs = replace(record, weight=rival.weight).rows(common), rival.rows(common)
                if own.rounds < FEWEST_ROUNDS:
                    continue
                if (p_value := _lead(own.held_to(share), theirs.held_to(share), gate)) <= _CHANCE:
                    live = theirs.error(theirs.loss)
                    rank = max(live, theirs.error(theirs.promised)), name != "equal_weight", order.index(name)
                    lead = {"replacement": name, "replacement_error": live, "p_value": p_value}
                    earlier = own.error(share * own.promised) if share < 1 else None
                    ranked[rank] = {**_figures(own), **lead, "earlier_error": earlier}
            if ranked:
                return ranked[min(ranked)]
        return None


def _lead(own: ServedLosses, reference: ServedLosses, gate: LiveGate) -> float:
    """The p-value of a reference's lead over a failing method on the same cases; 1 if it is no remedy."""
    backtest = reference.error(reference.promised)
    excused = max(0, reference.error(reference.loss) - backtest)  # what the times added to the reference's error
    expected = (own.promised ** (1 / own.power) + excused) ** own.power
    fails = backtest < own.error(own.loss) and replace(own, promised=expected).fails(gate.ratio, gate.min_cases)
    return own.p_value(reference.loss) if fails else 1


def live_ledger(ledger: Ledger) -> pl.DataFrame:
    """The verdicts of the last 730 days, and at most the newest 100,000."""
    decisions, head = ledger.decisions(), ledger.head()
    recent = (entry.verdicts for cutoff, entry in decisions.items() if head and cutoff > head - _KEPT_SPAN)
    return ledger.store.stack(table_keys("verdicts", recent), VERDICTS.schema).tail(_KEPT_ROWS)
