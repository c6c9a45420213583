"""Policy `gate` in the pipeline: its methods, and its election from the evidence."""

import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import CHOICES, METHOD, SLICE, Table
from forecast_assets.methods.base import Method
from forecast_assets.methods.combiners.catalog import combiner_methods
from forecast_assets.policies.blend import BlendPolicy, blend_everywhere
from forecast_assets.policies.demotions import replaced
from forecast_assets.policies.gate.choice import PRICE, PROOFS, choose
from forecast_assets.policies.gate.eligibility import MIN_CASES
from forecast_assets.policies.gate.evidence import EVIDENCE
from forecast_assets.policies.policy import FIGURES, Ballot, Decision, Election, Policy, Tables
from forecast_assets.scoring.slice_losses import Slice, gate_slice

EVIDENCE_HISTORY = Table(
    "evidence_history",
    "Each candidate's evidence at every committed partition, under policy gate.",
    {
        "cutoff": (INSTANT, "The partition's cutoff."),
        **{name: EVIDENCE.columns[name] for name in (*SLICE, "method", "log_e", "log_e_needed")},
    },
)
_BARRED = Table("barred", "The methods that a slice may not serve.", {**SLICE, **METHOD})


class GatePolicy(Policy):
    follows_evidence = True

    def methods(self, config: ProductConfig, variable: str = "", *, quantile_sources: bool = False) -> list[Method]:
        return combiner_methods(config, variable, quantile_sources=quantile_sources)

    def choose(self, backtest: Backtest) -> Decision | None:
        return None

    def elect(self, ballot: Ballot) -> Election:
        config, demotions, incumbents = ballot.config, ballot.demotions, ballot.incumbents
        # A replacement is not retained past the re-hearing of the method that it replaced.
        for lapsed in ballot.demoted_before:
            if not (lapsed.heard or lapsed.demand_class or lapsed in demotions):
                incumbents = incumbents.filter(~(lapsed.matches & (pl.col("method") == lapsed.replacement)))
        barred = _BARRED.of(demotion.model_dump() for demotion in demotions)
        evidence, slices = ballot.tables("evidence"), ballot.slices()
        decision = choose(evidence, slices, ballot.losses, ballot.identities, incumbents, barred, ballot.proofs)
        # A figure from a handful of cases is no yardstick for the live gate.
        choices = decision.choices.with_columns(backtest_error=pl.when(pl.col("n") >= MIN_CASES).then("backtest_error"))
        for demotion in demotions:
            also_out = any(each.fields == demotion.fields and each.method == demotion.replacement for each in demotions)
            if not (demotion.heard or also_out):
                a_reference = pl.col("method").is_in(config.references_for(str(demotion.variable)))
                choices = replaced(choices, demotion.matches & a_reference, demotion, self.figures(ballot.tables))
        history = EVIDENCE_HISTORY.conform(evidence.drop_nulls("log_e").with_columns(cutoff=pl.lit(slices.cutoff)))
        tables = {PROOFS.name: decision.proofs, PRICE.name: decision.price, EVIDENCE_HISTORY.name: history}
        return Election(CHOICES.conform(choices), tables)

    def figures(self, tables: Tables) -> pl.DataFrame:
        error = pl.when(loss_name="squared").then(pl.col("loss").sqrt()).otherwise("loss")
        return tables("leaderboard").with_columns(backtest_error=error).select(FIGURES)

    def watched_groups(self, config: ProductConfig) -> list[str]:
        return list(SLICE) if config.slices == "series" else ["variable", "lead_bucket"]

    def replacements(self, config: ProductConfig, tables: Tables, references: pl.DataFrame) -> pl.DataFrame:
        eligible = set(tables("evidence").filter("eligible").select(*SLICE, "method").iter_rows())
        rows = references.select(*SLICE, "method").iter_rows()
        found = [(*gate_slice(config, Slice(*key)), name) in eligible for *key, name in rows]
        return references.filter(pl.Series(found, dtype=pl.Boolean))


class DemandGatePolicy(GatePolicy):
    """The candidates are the blend and its members, and each series is described under the blend."""

    def methods(self, config: ProductConfig, variable: str = "", *, quantile_sources: bool = False) -> list[Method]:
        return BlendPolicy().methods(config)

    def choose(self, backtest: Backtest) -> Decision:
        return blend_everywhere(backtest)
