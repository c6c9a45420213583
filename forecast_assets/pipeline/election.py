"""What a partition's policy would serve, given the proofs that stand and the methods that the live gate has demoted."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from forecast_assets.core.tables import CHOICES, KEY, METHOD, SLICE, Table
from forecast_assets.pipeline.look import Look
from forecast_assets.policies.gate import choice as gate
from forecast_assets.policies.gate.eligibility import MIN_CASES
from forecast_assets.serving.figures import slice_figures
from forecast_assets.serving.releases import KEYS
from forecast_assets.serving.state import Demotion

_BARRED = Table("barred", "The methods that a slice may not serve.", {**SLICE, **METHOD})


@dataclass(frozen=True)
class Election:
    choices: pl.DataFrame
    proofs: pl.DataFrame
    price: pl.DataFrame


def _replaced(choices: pl.DataFrame, which: pl.Expr, demotion: Demotion, figures: pl.DataFrame) -> pl.DataFrame:
    reason = (
        f"The live gate demoted {demotion.method}: its served error was {demotion.live_error:.3g} against "
        f"{demotion.backtest_error:.3g} in the backtest. {demotion.replacement} replaces it."
    )
    rows = choices.filter(which).drop("n", "backtest_error")
    rows = rows.with_columns(
        method=pl.lit(demotion.replacement), reason=pl.lit(reason), rule=pl.lit("live_gate"), retained=False
    )
    rows = rows.join(figures, on=[*KEYS, "method"], how="left", nulls_equal=True)
    return pl.concat([choices.filter(~which), rows], how="diagonal_relaxed")


def _by_gate(
    look: Look,
    incumbents: pl.DataFrame,
    proofs: pl.DataFrame,
    demotions: Sequence[Demotion],
    lapsed: Sequence[Demotion],
) -> Election:
    config, evaluation = look.config, look.evaluation
    for demotion in lapsed:
        incumbents = incumbents.filter(~(demotion.matches & (pl.col("method") == demotion.replacement)))
    barred = _BARRED.of(demotion.model_dump() for demotion in demotions)
    evidence = look.evaluations.table(evaluation.id, "evidence")
    decision = gate.choose(evidence, look.slices, look.losses, look.identities(), incumbents, barred, proofs)
    # A figure from a handful of cases is no yardstick for the live gate.
    choices = decision.choices.with_columns(backtest_error=pl.when(pl.col("n") >= MIN_CASES).then("backtest_error"))
    for demotion in demotions:
        also_out = any(other.fields == demotion.fields and other.method == demotion.replacement for other in demotions)
        if not (demotion.heard or also_out):
            a_reference = pl.col("method").is_in(config.references_for(str(demotion.variable)))
            choices = _replaced(
                choices, demotion.matches & a_reference, demotion, slice_figures(look.evaluations, evaluation)
            )
    return Election(CHOICES.conform(choices), decision.proofs, decision.price)


def _by_demand_policy(look: Look, demotions: Sequence[Demotion]) -> Election:
    choices = look.evaluations.table(look.evaluation.id, "choices")
    if demotions:
        classes = look.evaluations.table(look.id, "series").select(*KEY, "demand_class")
        choices, figures = choices.join(classes, on=list(KEY)), slice_figures(look.evaluations, look.evaluation)
        for demotion in demotions:
            choices = _replaced(choices, demotion.matches & (pl.col("method") == demotion.method), demotion, figures)
    return Election(CHOICES.conform(choices), gate.PROOFS.empty(), gate.PRICE.empty())


def elect(
    look: Look, incumbents: pl.DataFrame, proofs: pl.DataFrame, before: Sequence[Demotion], after: Sequence[Demotion]
) -> Election:
    """`before` and `after` are the demotions on either side of this cutoff's hearing."""
    if look.config.policy != "gate":
        return _by_demand_policy(look, after)
    # A replacement is not retained past the re-hearing of the method that it replaced.
    lapsed = [demotion for demotion in before if not (demotion.heard or demotion.demand_class or demotion in after)]
    return _by_gate(look, incumbents, proofs, after, lapsed)
