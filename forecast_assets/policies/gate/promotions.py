"""The promotions that stand in a slice, from one look to the next: which lapse, which are new, and their stages."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from forecast_assets.core.calendar import EPOCH, INSTANT, TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.variables import Loss
from forecast_assets.core.identity import fingerprint, unedited
from forecast_assets.core.leads import round_calendar
from forecast_assets.core.tables import METHOD, SLICE, Table
from forecast_assets.policies.gate.rules import RULES, Row
from forecast_assets.policies.gate.stages import CYCLE, ON_TRIAL, PROVED, STAGES, Stage, advance
from forecast_assets.scoring.slice_losses import Slice, SliceLosses

PROOFS = Table(
    "proofs",
    "The candidates that stand promoted in each slice, on trial or proved.",
    {
        **SLICE,
        **METHOD,
        "identity": (pl.String, "The method's code fingerprint. The promotion lapses if the method is edited."),
        "terms": (pl.String, "A fingerprint of the rule, its thresholds, the loss and the references. Likewise."),
        "rule": (pl.String, "The rule that promoted it."),
        "proved_at": (INSTANT, "The cutoff of the look that proved it; null until then."),
        "rounds": (pl.Int32, "The rounds behind the proof, or until then behind the promotion."),
        "stage": (pl.String, "on trial, proved, or set back: not served while it is behind since its promotion."),
        "promoted_at": (INSTANT, "The cutoff of the look that promoted it."),
        "last_round": (INSTANT, "The last round that this look had seen. A trial is judged on the later ones."),
    },
)


def as_stored(proofs: pl.DataFrame) -> pl.DataFrame:
    """A stored table as PROOFS. Format 1 had one stage, so its promotions by a staged rule go on as trials."""
    proofs = PROOFS.conform(proofs)
    if not proofs["stage"].has_nulls():
        return proofs
    staged = pl.col("rule").is_in([name for name, rule in RULES.items() if rule.staged])
    return PROOFS.conform(
        proofs.with_columns(
            stage=pl.when(staged).then(pl.lit(ON_TRIAL)).otherwise(pl.lit(PROVED)),
            promoted_at="proved_at",
            last_round="proved_at",
            proved_at=pl.when(~staged).then("proved_at"),
        )
    )


def _is_behind(losses: SliceLosses, method: str, reference: str, last_round: datetime) -> bool:
    if not {method, reference} <= set(losses.methods):
        return False
    gains = losses.differences(losses.rows([method]), losses.rows([reference])).values[0]
    return bool(np.nansum(gains[losses.rounds > (last_round - EPOCH) // TICK]) < 0)


def _spans_a_cycle(losses: SliceLosses, method: str, config: ProductConfig) -> bool:
    """Whether the rounds in common with each reference do."""
    gains = losses.differences(losses.rows([method] * len(losses.references)), losses.rows(losses.references)).values
    span = min((int(np.ptp(losses.rounds[common])) if common.any() else 0 for common in ~np.isnan(gains)), default=0)
    return span * TICK + round_calendar(config).length >= CYCLE


@dataclass(frozen=True)
class Review:
    """One slice at one look. Promotions and evidence are rows of their tables, by method."""

    key: Slice
    config: ProductConfig
    cutoff: datetime
    loss: Loss | None
    identities: Mapping[str, str]
    barred: Collection[str]

    @property
    def _terms(self) -> str:
        gate, references = self.config.gate, sorted(self.config.references_for(self.key.variable))
        return fingerprint(gate.rule, gate.alpha, gate.min_rounds, self.loss, references)

    def unlapsed(self, earlier: Mapping[str, Row], evidence: Mapping[str, Row]) -> dict[str, Row]:
        rule = self.config.gate.rule
        return {
            method: {**promotion, "identity": now}
            for method, promotion in earlier.items()
            if unedited(promotion["identity"], now := self.identities.get(method, promotion["identity"]))
            and promotion["terms"] == self._terms
            and method not in self.barred
            and (RULES[rule].sticky or evidence.get(method, {}).get(rule))
        }

    def advanced(
        self, promotions: Mapping[str, Row], evidence: Mapping[str, Row], losses: SliceLosses, best_reference: str
    ) -> tuple[dict[str, Row], set[str]]:
        """The promotions after this look, and the methods that are behind the reference since theirs."""
        rule = self.config.gate.rule
        reached = [method for method, row in evidence.items() if row[rule] and method not in self.barred]
        after = {**{method: self._new(evidence[method], losses) for method in reached}, **promotions}
        behind = set()
        for method, promotion in list(after.items()):
            if promotion["stage"] == PROVED or method not in evidence:
                continue
            row, stage = evidence[method], Stage.PROVED
            if RULES[rule].staged:
                if _is_behind(losses, method, best_reference, promotion["last_round"]):
                    behind.add(method)
                stepped = advance(
                    STAGES[promotion["stage"]],
                    reached=row[rule],
                    log_surplus=row["log_e"] - row["log_e_needed"] if row[rule] else 0,
                    behind=method in behind,
                    whole_cycle=_spans_a_cycle(losses, method, self.config),
                )
                stage = Stage(int(stepped))
            proof = {"proved_at": self.cutoff, "rounds": row["common_rounds"]} if stage == Stage.PROVED else {}
            after[method] = {**promotion, "stage": stage.label, **proof}
        return {method: each for method, each in after.items() if each["stage"] != Stage.NONE.label}, behind

    def _new(self, row: Row, losses: SliceLosses) -> Row:
        return {
            **self.key._asdict(),
            "method": row["method"],
            "identity": self.identities.get(row["method"], ""),
            "terms": self._terms,
            "rule": self.config.gate.rule,
            "rounds": row["common_rounds"],
            "stage": Stage.NONE.label,
            "promoted_at": self.cutoff,
            "last_round": EPOCH + int(losses.rounds[-1]) * TICK,
        }
