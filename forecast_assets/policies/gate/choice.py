"""Policy `gate`: serve the best reference until something is proved better, and switch only for a clear gain.

A choice depends on the evidence, the incumbent, the standing proofs and the demotions, and on nothing else. Given its
own choices and proofs back with unchanged evidence, it makes the same choices in the same words.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.variables import Loss
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.tables import CHOICES, METHOD, SLICE, Table
from forecast_assets.policies.gate.eligibility import MIN_CASES
from forecast_assets.policies.gate.rules import RULES, Row
from forecast_assets.policies.gate.shortfall import shortfall, what_would_change
from forecast_assets.scoring.score_sums import METHOD_KEYS, SLICE_KEYS
from forecast_assets.scoring.slice_losses import Slice, SliceLosses, Slices, gate_slice
from forecast_assets.stats.arrays import ROUNDING
from forecast_assets.stats.diebold_mariano import MIN_ROUNDS
from forecast_assets.stats.variance import standard_error

__all__ = ["PRICE", "PROOFS", "GateDecision", "choose", "what_would_change"]

_PRICE_SHOWN_ABOVE = 0.15
_WINS_TIES = "equal_weight"

PROOFS = Table(
    "proofs",
    "The candidates that stand proved in each slice.",
    {
        **SLICE,
        **METHOD,
        "identity": (pl.String, "The method's code fingerprint. The proof lapses if it changes."),
        "terms": (pl.String, "A fingerprint of the rule, its thresholds, the loss and the references. Likewise."),
        "rule": (pl.String, "The rule that proved it."),
        "proved_at": (INSTANT, "The cutoff of the look that proved it."),
        "rounds": (pl.Int32, "The rounds behind the proof."),
    },
)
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
    proofs: Mapping[str, Row]
    barred: Mapping[str, Row]
    incumbent: str | None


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


def _terms(config: ProductConfig, variable: str, loss: Loss | None) -> str:
    gate = config.gate
    return fingerprint(gate.rule, gate.alpha, gate.min_rounds, loss, sorted(config.references_for(variable)))


def _standing_proofs(
    key: Slice,
    earlier: Mapping[str, Row],
    evidence: Mapping[str, Row],
    config: ProductConfig,
    terms: str,
    cutoff: datetime,
    identities: Mapping[str, str],
) -> dict[str, Row]:
    rule = config.gate.rule
    now = {
        method: {
            **key._asdict(),
            "method": method,
            "identity": identities.get(method, ""),
            "terms": terms,
            "rule": rule,
            "proved_at": cutoff,
            "rounds": row["common_rounds"],
        }
        for method, row in evidence.items()
        if row[rule]
    }
    kept = {
        method: proof
        for method, proof in earlier.items()
        if proof["terms"] == terms
        and proof["identity"] == identities.get(method, proof["identity"])
        and (RULES[rule].sticky or method in now)
    }
    return {**now, **kept}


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


def _grounds(hearing: _Hearing, method: str, contenders: Sequence[str]) -> str:
    if proof := hearing.proofs.get(method):
        return (
            f"{method} was proved better than every reference by {RULES[proof['rule']].title} after "
            f"{proof['rounds']} rounds, and has the lowest loss among the references and the proved."
        )
    if any(name in hearing.proofs for name in contenders):
        return f"{method} is a reference, and has the lowest loss among the references and the proved."
    return f"{method} is the best eligible reference, and no eligible candidate stands proved better."


def _choice(hearing: _Hearing) -> dict[str, Any]:
    contenders = [
        method
        for method, row in hearing.evidence.items()
        if row["eligible"] and (row["is_reference"] or method in hearing.proofs) and method not in hearing.barred
    ]
    incumbent, retained = hearing.incumbent, False
    if not contenders:
        method, reason = _default(hearing)
    else:
        method = _leader(hearing, contenders)
        reason = _grounds(hearing, method, contenders)
        if incumbent in contenders and incumbent != method and _holds_its_place(hearing.losses, incumbent, method):
            reason = f"{incumbent} stays as the incumbent: {method} does not lead it by more than one standard error."
            method, retained = incumbent, True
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
    }


def _price(hearing: _Hearing, choice: Row) -> dict[str, Any] | None:
    served = choice["backtest_error"]
    if served is None:
        return None
    lowest, best = min((row["backtest_error"], method) for method, row in hearing.board.items())
    if served <= lowest * (1 + _PRICE_SHOWN_ABOVE):
        return None
    lacks = shortfall(
        hearing.evidence[best], hearing.config, proved=best in hearing.proofs, barred=best in hearing.barred
    )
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
    reference is left, and loses its proof.
    """
    evidence, serving, demoted, earlier = map(_by_slice, (evidence_table, incumbents, barred, proofs))
    config, cutoff = slices.config, slices.cutoff
    gated = {key: whole for whole in slices.gated for key in whole.parts}
    choices, prices = [], []
    standing: list[Row] = []
    for key in dict.fromkeys([*gated, *earlier]):
        rows, out = evidence.get(gate_slice(config, key), {}), demoted.get(key, {})
        terms = _terms(config, key.variable, losses.get(key.variable))
        proved = _standing_proofs(key, earlier.get(key, {}), rows, config, terms, cutoff, identities)
        proved = {method: proof for method, proof in proved.items() if method not in out}
        standing.extend(proved.values())
        if key in gated:
            board, incumbent = _board(gated[key], key, losses[key.variable]), min(serving.get(key, ()), default=None)
            hearing = _Hearing(key, config, gated[key].counted(), rows, board, proved, out, incumbent)
            choices.append(_choice(hearing))
            prices.append(_price(hearing, choices[-1]))
    return GateDecision(CHOICES.of(choices), PROOFS.of(standing).sort(METHOD_KEYS), PRICE.of(filter(None, prices)))
