"""One look at the evidence: what every test says of every method in every slice of the gate.

Only rounds whose truth is due count. A candidate is compared with each reference on the cases that both forecast,
and is as strong as its weakest comparison. Looking again with no new round changes neither the table nor the state.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.variables import Loss
from forecast_assets.core.tables import METHOD, SLICE, Table
from forecast_assets.policies.gate.eligibility import eligibilities
from forecast_assets.policies.gate.evidence_state import EvidenceState, SliceState, place_bets, record_tries
from forecast_assets.policies.gate.rules import RULES, Look
from forecast_assets.scoring.leaderboard import q_values
from forecast_assets.scoring.score_sums import SLICE_KEYS
from forecast_assets.scoring.slice_losses import Slice, SliceLosses, Slices
from forecast_assets.stats.arrays import Array
from forecast_assets.stats.confidence_set import classic_confidence_set, confidence_set
from forecast_assets.stats.diebold_mariano import classic_diebold_mariano, diebold_mariano
from forecast_assets.stats.discoveries import e_benjamini_hochberg
from forecast_assets.stats.sequential import closure_threshold, log_evidences, rounds_needed
from forecast_assets.stats.winners_curse import winners_curse

__all__ = ["EVIDENCE", "Evidence", "EvidenceState", "examine"]

EVIDENCE = Table(
    "evidence",
    "Each method's standing in each slice of the gate at this look. A pooled slice's bucket names its parts.",
    {
        **SLICE,
        **METHOD,
        "is_reference": (pl.Boolean, "Whether it is named in advance as a method to beat."),
        "eligible": (pl.Boolean, "Whether it has forecast enough to be served."),
        "why_not": (pl.String, "Why it is not eligible."),
        "n": (pl.Int64, "Its cases in the rounds whose truth is due."),
        "coverage": (pl.Float64, "Its share of the references' cases, leaving out the warm-up."),
        "rounds": (pl.Int32, "Its rounds whose truth is due."),
        "overlap": (pl.Int32, "The rounds that a forecast spans."),
        "loss_name": (pl.String, "The promotion loss."),
        "loss": (pl.Float64, "Its mean promotion loss on its own cases."),
        "common_rounds": (pl.Int32, "Candidates: the fewest rounds shared with a reference."),
        "skill": (pl.Float64, "Candidates: the lowest skill against a reference."),
        "hardest_reference": (pl.String, "The reference against which its evidence is weakest."),
        "log_e": (pl.Float64, "The sequential test's log e-value against that reference; 0 with too few rounds."),
        "log_e_needed": (pl.Float64, "What a promotion needs, given the other candidates and retired versions."),
        "retired_versions": (pl.Int32, "Earlier editions of the slice's candidates. Each raises that threshold."),
        "betting_log_e": (pl.Float64, "The betting e-process's lowest log e-value against a reference."),
        "classic_dm_p": (pl.Float64, "The largest classic Diebold–Mariano p-value against a reference."),
        "mcs_p": (pl.Float64, "Its p-value in the model confidence set of the eligible methods."),
        "in_mcs": (pl.Boolean, "Whether it is in that set at alpha."),
        "classic_mcs_p": (pl.Float64, "Its p-value in the block-bootstrap confidence set."),
        "in_classic_mcs": (pl.Boolean, "Whether it is in that set at alpha."),
        "e_bh": (pl.Boolean, "Whether e-BH over all slices finds it better; null if it was never tested."),
        **{name: (pl.Boolean, f"Whether it passes {rule.title} at this look.") for name, rule in RULES.items()},
        "loss_bootstrap": (
            pl.Float64,
            "References and those that pass: `loss` plus the bootstrap bias of their minimum.",
        ),
        "loss_hybrid": (pl.Float64, "The best of those on common cases: its median-unbiased loss, given that it won."),
        "loss_upper": (pl.Float64, "The upper 1 − alpha bound of that loss."),
        "near_tie": (pl.Boolean, "The two corrections differ by over a standard error, or another method won."),
    },
)

Rows = dict[str, dict[str, Any]]  # a slice's rows of the table, by method


@dataclass(frozen=True)
class Evidence:
    table: pl.DataFrame  # EVIDENCE
    summary: dict[str, Any]
    state: EvidenceState


@dataclass(frozen=True)
class _Pairs:
    """Every candidate against every reference. Figures are shaped (candidates, references)."""

    candidates: list[str]
    references: tuple[str, ...]
    rounds: Array
    skill: Array
    log_e: Array
    betting_log_e: Array
    classic_dm_p: Array
    dm_p: Array


def _standing_rows(losses: SliceLosses, config: ProductConfig, loss_name: Loss) -> Rows:
    rounds = losses.rounds_forecast()
    return {
        method: {
            **losses.key._asdict(),
            **dict.fromkeys(RULES, False),
            "method": method,
            "is_reference": method in losses.references,
            "eligible": eligibility.why_not is None,
            "why_not": eligibility.why_not,
            "n": eligibility.n,
            "coverage": eligibility.coverage,
            "rounds": int(rounds[row]),
            "overlap": losses.overlap,
            "loss_name": loss_name,
            "loss": float(losses.loss[row].sum()) / eligibility.n if eligibility.n else None,
        }
        for row, (method, eligibility) in enumerate(
            zip(losses.methods, eligibilities(losses, config.gate.min_coverage), strict=True)
        )
    }


def _test_pairs(
    losses: SliceLosses, state: SliceState, identities: Mapping[str, str], config_fingerprint: str
) -> tuple[_Pairs, SliceState]:
    candidates = [method for method in losses.methods if method not in losses.references]
    pairs = [(candidate, reference) for candidate in candidates for reference in losses.references]
    rows = losses.rows([candidate for candidate, _ in pairs]), losses.rows([reference for _, reference in pairs])
    differences = losses.differences(*rows)
    log_e, (classic_p, p_values) = np.zeros(len(pairs)), np.full((2, len(pairs)), np.nan)
    for batch, series in differences.batches:
        log_e[batch] = log_evidences(series, losses.overlap)
        classic_p[batch] = classic_diebold_mariano(series, losses.overlap).p_value
        p_values[batch] = diebold_mariano(series, losses.overlap).p_value
    betting, cursors = place_bets(
        state.cursors, pairs, differences.values, losses.rounds, identities, config_fingerprint
    )
    figures = (differences.rounds.astype(float), losses.skill(*rows)[1], log_e, betting, classic_p, p_values)
    shaped = (figure.reshape(len(candidates), len(losses.references)) for figure in figures)
    return _Pairs(candidates, losses.references, *shaped), state.model_copy(update={"cursors": cursors})


def _add_weakest_comparisons(rows: Rows, pairs: _Pairs) -> None:
    for index, method in enumerate(pairs.candidates if pairs.references else ()):
        hardest = np.lexsort((pairs.skill[index], pairs.log_e[index]))[0]
        rows[method].update(
            common_rounds=int(pairs.rounds[index].min()),
            skill=float(pairs.skill[index].min()),
            hardest_reference=pairs.references[hardest],
            log_e=float(pairs.log_e[index, hardest]),
            betting_log_e=float(pairs.betting_log_e[index].min()),
            classic_dm_p=float(pairs.classic_dm_p[index].max()),
        )


def _add_confidence_sets(rows: Rows, losses: SliceLosses, alpha: float) -> None:
    eligible = [method for method, row in rows.items() if row["eligible"]]
    series, _ = losses.common(losses.rows(eligible))
    forms = {"mcs": confidence_set(series, losses.overlap), "classic_mcs": classic_confidence_set(series)}
    for form, p_values in forms.items():
        for method, p_value in zip(eligible, p_values.tolist(), strict=True):
            rows[method].update({f"{form}_p": p_value, f"in_{form}": p_value >= alpha})


def _add_verdicts(rows: Rows, candidates: list[str], config: ProductConfig, retired: int) -> None:
    def figure(name: str) -> Array:
        return np.array([rows[method][name] for method in candidates], dtype=float)

    look = Look(
        alpha=config.gate.alpha,
        retired=retired,
        # An ineligible reference was not in the running, so the set has not put it out.
        references_mcs_p=np.array(
            max((row.get("mcs_p", 1) for row in rows.values() if row["is_reference"]), default=1)
        ),
        **{name: figure(name) for name in ("log_e", "betting_log_e", "skill", "classic_dm_p", "mcs_p")},
    )
    long_enough = figure("common_rounds") >= config.gate.min_rounds
    verdicts = {name: rule.proves(look) & long_enough for name, rule in RULES.items()}
    for index, needed in enumerate(closure_threshold(look.log_e, look.alpha, retired).tolist()):
        rows[candidates[index]].update({name: bool(verdict[index]) for name, verdict in verdicts.items()})
        rows[candidates[index]].update(log_e_needed=needed, retired_versions=retired)


def _add_winners_curse(rows: Rows, losses: SliceLosses, config: ProductConfig) -> None:
    field = [name for name, row in rows.items() if row["eligible"] and (row["is_reference"] or row[config.gate.rule])]
    curse = winners_curse(losses.common(losses.rows(field))[0], losses.overlap, config.gate.alpha) if field else None
    if curse is None:
        return
    for method in field:
        rows[method].update(loss_bootstrap=rows[method]["loss"] + curse.bootstrap, near_tie=True)
    best = rows[field[curse.winner]]
    best.update(loss_hybrid=best["loss"] + curse.hybrid, loss_upper=best["loss"] + curse.upper, near_tie=curse.near_tie)


def _add_e_bh(rows: list[dict[str, Any]], alpha: float) -> dict[str, Any]:
    tested = [row for row in rows if row.get("common_rounds", 0) >= rounds_needed(row["overlap"])]
    found = e_benjamini_hochberg(np.array([row["log_e"] for row in tested], dtype=float), alpha)
    for row, rejected in zip(tested, found.rejected.tolist(), strict=True):
        row["e_bh"] = rejected
    return {"found": int(found.rejected.sum()), "tested": found.tested, "threshold": found.threshold}


def _bh_discoveries(slices: list[_Pairs], alpha: float) -> dict[str, int]:
    """Among the pairs of a candidate and a reference, those in which the candidate is found better."""
    p_values = np.array([value for pairs in slices for value in pairs.dm_p.flat])
    skill = np.array([value for pairs in slices for value in pairs.skill.flat])
    references = np.array([name for pairs in slices for name in pairs.references * len(pairs.candidates)])
    found = (q_values(p_values, references) <= alpha) & (skill > 0)
    return {"found": int(found.sum()), "tested": int((~np.isnan(p_values)).sum())}


def _agreement(table: pl.DataFrame, config: ProductConfig) -> dict[str, Any]:
    """In how many slices each rule proves exactly the candidates that the product's rule does."""
    judged = table.drop_nulls("log_e_needed")
    same = judged.group_by(SLICE_KEYS).agg((pl.col(name) == pl.col(config.gate.rule)).all() for name in RULES)
    return {
        "slices": same.height,
        "all_rules": same.filter(*RULES).height,
        "with_rule": {name: int(same[name].sum()) for name in RULES},
        "candidates": judged.height,
        "proved": {name: int(judged[name].sum()) for name in RULES},
    }


def _warnings(table: pl.DataFrame, config: ProductConfig) -> list[str]:
    found = []
    if measured := RULES[config.gate.rule].measured:
        found.append(
            f"Gate rule {config.gate.rule} does not hold its error rate over repeated looks. In 1,000 simulated rounds "
            f"it promoted an equally good candidate in {measured}. The default, sequential, held alpha there."
        )
    for variable in sorted(set(table["variable"]) - set(table.filter("is_reference")["variable"])):
        names = ", ".join(config.references_for(variable))
        found.append(f"No reference of {variable} ({names}) has scores, so nothing can be promoted for it.")
    return found


def examine(
    slices: Slices,
    losses: Mapping[str, Loss],
    identities: Mapping[str, str],
    config_fingerprint: str,
    previous: EvidenceState,
) -> Evidence:
    """`identities` maps each method to its code fingerprint. Give the returned state to the next look."""
    config = slices.config
    states = {Slice(state.series, state.variable, state.lead_bucket): state for state in previous.slices}
    all_rows, all_pairs = [], []
    for whole in slices.gated:
        part = whole.counted()
        rows = _standing_rows(part, config, losses[part.key.variable])
        state = states.get(part.key) or SliceState(**part.key._asdict())
        pairs, state = _test_pairs(part, state, identities, config_fingerprint)
        candidates = [method for method in pairs.candidates if rows[method]["eligible"] and pairs.references]
        tried, retired = record_tries(state.tried, candidates, identities)
        states[part.key] = state.model_copy(update={"tried": tried})

        _add_weakest_comparisons(rows, pairs)
        _add_confidence_sets(rows, part, config.gate.alpha)
        _add_verdicts(rows, candidates, config, retired)
        _add_winners_curse(rows, part, config)
        all_rows += sorted(rows.values(), key=lambda row: (row["loss"] is None, row["loss"] or 0))
        all_pairs.append(pairs)

    discoveries = {"bh": _bh_discoveries(all_pairs, config.gate.alpha), "e_bh": _add_e_bh(all_rows, config.gate.alpha)}
    table = EVIDENCE.of(all_rows).fill_nan(None)
    summary = {
        "rule": config.gate.rule,
        "alpha": config.gate.alpha,
        "discoveries": discoveries,
        "agreement": _agreement(table, config),
        "warnings": _warnings(table, config),
    }
    ordered = tuple(states[key] for key in sorted(states, key=lambda key: tuple(part or "" for part in key)))
    return Evidence(table, summary, EvidenceState(slices=ordered))
