"""Policy `gate`: serve the best reference until something is promoted, and switch only for a clear gain.

A choice depends on the evidence, the incumbent, the promotions and the demotions, and on nothing else. Given its
own choices and promotions back with unchanged evidence, it makes the same choices in the same words.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.variables import Loss
from forecast_assets.core.tables import CHOICES, SLICE, Table
from forecast_assets.policies.gate.eligibility import MIN_CASES
from forecast_assets.policies.gate.promotions import PROOFS, Review, as_stored
from forecast_assets.policies.gate.rules import RULES, Row
from forecast_assets.policies.gate.shortfall import shortfall, what_would_change
from forecast_assets.policies.gate.stages import ON_TRIAL, SET_BACK
from forecast_assets.scoring.score_sums import METHOD_KEYS, SLICE_KEYS
from forecast_assets.scoring.slice_losses import Slice, SliceLosses, Slices, gate_slice
from forecast_assets.stats.arrays import ROUNDING
from forecast_assets.stats.diebold_mariano import MIN_ROUNDS
from forecast_assets.stats.variance import standard_error

__all__ = ["PRICE", "PROOFS", "GateDecision", "choose", "what_would_change"]

_PRICE_SHOWN_ABOVE = 0.15
_WINS_TIES = "equal_weight"

PRICE = Table(
    "price",
    "The slices that are served more than 15% above the lowest error on their board.",
    {
        **SLICE,
        "method": (pl.String, "The method that is served."),
        "backtest_error": CHOICES.columns["backtest_error"],
        "best_method": (pl.String, "The method with the lowest error, on its own cases."),
        "best_error": (pl.Float64, "That error."),
        "excess": (pl.Float64, "How far above it the served method is, as a share; null if it is 0."),
        "lacks": (pl.String, "What keeps it from being served."),
    },
)


@dataclass(frozen=True)
class GateDecision:
    choices: pl.DataFrame  # CHOICES: a row for each slice that has scores
    proofs: pl.DataFrame  # PROOFS: to be given back at the next look
    price: pl.DataFrame  # PRICE


@dataclass(frozen=True)
class _Hearing:
    """All that bears on one slice. Mappings are by method."""

    key: Slice
    config: ProductConfig
    losses: SliceLosses  # of its slice of the gate
    evidence: Mapping[str, Row]
    board: Mapping[str, Row]  # its own n and backtest_error, also where it is gated in a pool
    barred: Mapping[str, Row]
    incumbent: str | None
    promotions: Mapping[str, Row] = field(default_factory=dict)
    fell_behind: Collection[str] = ()

    def stage(self, method: str) -> str | None:
        return self.promotions.get(method, {}).get("stage")

    @property
    def contenders(self) -> list[str]:
        """The eligible references and promoted candidates."""
        return [
            method
            for method, row in self.evidence.items()
            if row["eligible"]
            and method not in self.barred
            and (row["is_reference"] or self.stage(method) not in (None, SET_BACK))
        ]


def _by_slice(frame: pl.DataFrame) -> dict[Slice, dict[str, Row]]:
    found: dict[Slice, dict[str, Row]] = {}
    for row in frame.iter_rows(named=True):
        found.setdefault(Slice(*(row[name] for name in SLICE_KEYS)), {})[row["method"]] = row
    return found


def _board(losses: SliceLosses, key: Slice, loss_name: Loss) -> dict[str, Row]:
    own = losses.part == losses.parts.index(key)
    cases, totals = (losses.present * losses.cases)[:, own].sum(axis=1), losses.loss[:, own].sum(axis=1)
    power = 0.5 if loss_name == "squared" else 1
    return {
        method: {"n": int(count), "backtest_error": float(total / count) ** power}
        for method, count, total in zip(losses.methods, cases, totals, strict=True)
        if count
    }


def _leader(hearing: _Hearing, contenders: Sequence[str]) -> str:
    """The lowest loss on the contenders' common cases, or on their own cases if they share too few."""
    series, cases = hearing.losses.common(hearing.losses.rows(contenders))
    own = np.array([hearing.evidence[method]["loss"] for method in contenders])
    loss = (series * cases).sum(axis=1) if cases.sum() >= MIN_CASES else own
    tied = {method for method, value in zip(contenders, loss, strict=True) if value <= loss.min() * (1 + ROUNDING)}
    return next(method for method in (_WINS_TIES, *hearing.losses.references, *sorted(tied)) if method in tied)


def _holds_its_place(losses: SliceLosses, incumbent: str, leader: str) -> bool:
    for _, deficit in losses.differences(losses.rows([leader]), losses.rows([incumbent])).batches:
        return deficit.size >= MIN_ROUNDS and bool(deficit.mean() <= standard_error(deficit[0], losses.overlap))
    return False


def _default(hearing: _Hearing) -> tuple[str, str]:
    default, references = hearing.config.default_method, hearing.losses.references
    method = next((name for name in (default, *references) if name not in hearing.barred), default)
    why = "the product's default" if method == default else f"the next reference, since {default} is demoted"
    return method, f"No reference or proved method is eligible, so {method} is served as {why}."


def _grounds(hearing: _Hearing, method: str) -> str:
    if promotion := hearing.promotions.get(method):
        test, rounds = RULES[promotion["rule"]].title, promotion["rounds"]
        earned = (
            f"is on trial: it led every reference by {test} after {rounds} rounds"
            if promotion["stage"] == ON_TRIAL
            else f"was proved better than every reference by {test} after {rounds} rounds"
        )
        return f"{method} {earned}, and has the lowest loss among the references and the promoted."
    if any(name in hearing.promotions for name in hearing.contenders):
        return f"{method} is a reference, and has the lowest loss among the references and the promoted."
    return f"{method} is the best eligible reference, and no eligible candidate stands promoted."


def _choice(hearing: _Hearing) -> dict[str, Any]:
    contenders = hearing.contenders
    incumbent, retained = hearing.incumbent, False
    if not contenders:
        method, reason = _default(hearing)
    else:
        method = _leader(hearing, contenders)
        reason = _grounds(hearing, method)
        if incumbent in contenders and incumbent != method and _holds_its_place(hearing.losses, incumbent, method):
            reason = f"{incumbent} stays as the incumbent: {method} does not lead it by more than one standard error."
            method, retained = incumbent, True
    if hearing.stage(method) == ON_TRIAL:
        reason += " Its trial ends if it falls behind, or with a proof once its evidence spans a year."
    elif incumbent in hearing.fell_behind:
        reason += f" The trial of {incumbent} has ended: it fell behind on the rounds since its promotion."
    if hearing.barred:
        reason += f" The live gate has demoted {', '.join(sorted(hearing.barred))}."
    if len(pool := hearing.losses.parts) > 1:
        reason += f" The buckets {', '.join(str(part.lead_bucket) for part in pool)} are pooled for the gate."
    figures = hearing.board.get(method, {})
    return {
        **hearing.key._asdict(),
        "method": method,
        "reason": reason,
        "rule": hearing.config.gate.rule,
        "n": figures.get("n", 0),
        "backtest_error": figures.get("backtest_error"),
        "retained": retained,
        "stage": hearing.stage(method),
    }


def _price(hearing: _Hearing, choice: Row) -> dict[str, Any] | None:
    served = choice["backtest_error"]
    if served is None:
        return None
    lowest, best = min((row["backtest_error"], method) for method, row in hearing.board.items())
    if served <= lowest * (1 + _PRICE_SHOWN_ABOVE):
        return None
    lacks = shortfall(hearing.evidence[best], hearing.config, stage=hearing.stage(best), barred=best in hearing.barred)
    return {
        **hearing.key._asdict(),
        "method": choice["method"],
        "backtest_error": served,
        "best_method": best,
        "best_error": lowest,
        "excess": served / lowest - 1 if lowest > 0 else None,
        "lacks": f"{best} is not served because {lacks}.",
    }


def choose(
    evidence_table: pl.DataFrame,
    slices: Slices,
    losses: Mapping[str, Loss],
    identities: Mapping[str, str],
    incumbents: pl.DataFrame,
    barred: pl.DataFrame,
    proofs: pl.DataFrame,
) -> GateDecision:
    """Decide every slice from the evidence that `examine` made of the same scores.

    `incumbents` and `barred` have the slice's columns and `method`. A barred method cannot be chosen, unless no other
    reference is left, and loses its promotion.
    """
    evidence, serving, demoted, earlier = map(_by_slice, (evidence_table, incumbents, barred, as_stored(proofs)))
    config = slices.config
    gated = {key: whole for whole in slices.gated for key in whole.parts}
    choices, prices = [], []
    in_force: list[Row] = []
    for key in dict.fromkeys([*gated, *earlier]):
        rows, out = evidence.get(gate_slice(config, key), {}), demoted.get(key, {})
        review = Review(key, config, slices.cutoff, losses.get(key.variable), identities, out)
        promotions = review.unlapsed(earlier.get(key, {}), rows)
        if key in gated:
            board, incumbent = _board(gated[key], key, losses[key.variable]), min(serving.get(key, ()), default=None)
            hearing = _Hearing(key, config, gated[key].counted(), rows, board, out, incumbent)
            best_reference = _leader(hearing, hearing.contenders) if hearing.contenders else config.default_method
            promotions, fell_behind = review.advanced(promotions, rows, hearing.losses, best_reference)
            hearing = replace(hearing, promotions=promotions, fell_behind=fell_behind)
            choices.append(_choice(hearing))
            prices.append(_price(hearing, choices[-1]))
        in_force.extend(promotions.values())
    return GateDecision(CHOICES.of(choices), PROOFS.of(in_force).sort(METHOD_KEYS), PRICE.of(filter(None, prices)))
