"""What keeps a method from being served, in plain words. Every figure comes from the evidence table."""

from collections.abc import Collection, Mapping
from math import log

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.policies.gate.rules import RULES, Row, e_value
from forecast_assets.policies.gate.stages import ON_TRIAL, PROOF_MARGIN, SET_BACK
from forecast_assets.scoring.slice_losses import Slice, gate_slice
from forecast_assets.stats.sequential import rounds_needed


def shortfall(row: Row, config: ProductConfig, *, stage: str | None, barred: bool) -> str:
    """A clause that says what the method of an evidence row lacks."""
    gate = config.gate
    if barred:
        return "the live gate demoted it, and it waits for its re-hearing"
    if not row["eligible"]:
        return str(row["why_not"])
    if stage == SET_BACK:
        return "it is behind the best reference on the rounds since it was put on trial"
    if row["is_reference"] or stage:
        return "it does not lead the served method by more than one standard error on their common cases"
    if row["common_rounds"] is None:
        return "no reference has scores to test it against"
    needed = max(gate.min_rounds, rounds_needed(row["overlap"]) if gate.rule == "sequential" else 0)
    if row["common_rounds"] < needed:
        return f"it has {row['common_rounds']} rounds in common with the references, and the test starts at {needed}"
    return RULES[gate.rule].lacks(row, gate.alpha)


def _trial(row: Row) -> str:
    figures = ""
    if row["log_e_needed"] is not None:
        needed = e_value(row["log_e_needed"] + log(PROOF_MARGIN))
        figures = f" and reaches {needed}; it is {e_value(row['log_e'])} after {row['common_rounds']} rounds"
    return (
        f"{row['method']} is on trial, and goes back if it falls behind the best reference on the rounds since its "
        f"promotion. A proof needs evidence that spans a year{figures}."
    )


def what_would_change(
    evidence_table: pl.DataFrame,
    config: ProductConfig,
    series: str | None,
    variable: str,
    lead_bucket: str | None,
    served: str | None = None,
    *,
    stages: Mapping[str, str] | None = None,
    barred: Collection[str] = (),
) -> str:
    """What would make a slice serve something else. `stages` holds its promotions, and `barred` its demotions."""
    key = gate_slice(config, Slice(series, variable, lead_bucket))
    rows = evidence_table.filter(pl.col(name).eq_missing(value) for name, value in key._asdict().items()).to_dicts()
    if not any(row["eligible"] for row in rows):
        return "No method is eligible yet. Once a reference has enough scored cases, the best reference is served."

    stages = stages or {}

    def is_promoted(row: Row) -> bool:
        return stages.get(row["method"]) != SET_BACK and (row[config.gate.rule] or row["method"] in stages)

    others = [row for row in rows if row["method"] != served and row["loss"] is not None]
    rivals = [row for row in others if row["eligible"] and (row["is_reference"] or is_promoted(row))]
    waiting = [row for row in others if not row["is_reference"] and row not in rivals]
    sentences = [_trial(row) for row in rows if row["method"] == served and stages.get(row["method"]) == ON_TRIAL]
    if free := [row for row in rivals if row["method"] not in barred]:
        rival = min(free, key=lambda row: row["loss"])["method"]
        sentences.append(f"{rival} would take over if it led by more than one standard error.")
    if waiting:
        nearest = max(waiting, key=lambda row: (row["eligible"], row["log_e"] or 0, -row["loss"]))
        lacks = shortfall(nearest, config, stage=stages.get(nearest["method"]), barred=nearest["method"] in barred)
        sentences.append(f"The candidate nearest to promotion is {nearest['method']}: {lacks}.")
    sentences += [f"{row['method']} can return at its re-hearing." for row in rivals if row["method"] in barred]
    return " ".join(sentences) or "No other method has scores in this slice."
