"""What keeps a method from being served, in plain words. Every figure comes from the evidence table."""

from collections.abc import Collection

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.policies.gate.rules import RULES, Row
from forecast_assets.scoring.slice_losses import Slice, gate_slice
from forecast_assets.stats.sequential import rounds_needed


def shortfall(row: Row, config: ProductConfig, *, proved: bool, barred: bool) -> str:
    """A clause that says what the method of an evidence row lacks."""
    gate = config.gate
    if barred:
        return "the live gate demoted it, and it waits for its re-hearing"
    if not row["eligible"]:
        return str(row["why_not"])
    if row["is_reference"] or proved:
        return "it does not lead the served method by more than one standard error on their common cases"
    if row["common_rounds"] is None:
        return "no reference has scores to test it against"
    needed = max(gate.min_rounds, rounds_needed(row["overlap"]) if gate.rule == "sequential" else 0)
    if row["common_rounds"] < needed:
        return f"it has {row['common_rounds']} rounds in common with the references, and the test starts at {needed}"
    return RULES[gate.rule].lacks(row, gate.alpha)


def what_would_change(
    evidence_table: pl.DataFrame,
    config: ProductConfig,
    series: str | None,
    variable: str,
    lead_bucket: str | None,
    served: str | None = None,
    *,
    proved: Collection[str] = (),
    barred: Collection[str] = (),
) -> str:
    """What would make a slice serve something else. `proved` and `barred` name its standing proofs and demotions."""
    key = gate_slice(config, Slice(series, variable, lead_bucket))
    rows = evidence_table.filter(pl.col(name).eq_missing(value) for name, value in key._asdict().items()).to_dicts()
    if not any(row["eligible"] for row in rows):
        return "No method is eligible yet. Once a reference has enough scored cases, the best reference is served."

    def is_proved(row: Row) -> bool:
        return row[config.gate.rule] or row["method"] in proved

    others = [row for row in rows if row["method"] != served and row["loss"] is not None]
    rivals = [row for row in others if row["eligible"] and (row["is_reference"] or is_proved(row))]
    unproved = [row for row in others if not row["is_reference"] and row not in rivals]
    sentences = []
    if free := [row for row in rivals if row["method"] not in barred]:
        rival = min(free, key=lambda row: row["loss"])["method"]
        sentences.append(f"{rival} would take over if it led by more than one standard error.")
    if unproved:
        nearest = max(unproved, key=lambda row: (row["eligible"], row["log_e"] or 0, -row["loss"]))
        lacks = shortfall(nearest, config, proved=False, barred=nearest["method"] in barred)
        sentences.append(f"The candidate nearest to proof is {nearest['method']}: {lacks}.")
    sentences += [f"{row['method']} can return at its re-hearing." for row in rivals if row["method"] in barred]
    return " ".join(sentences) or "No other method has scores in this slice."
