"""Every method's backtest error in an evaluation, for the slices or the classes that a policy decides by."""

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import KEY
from forecast_assets.policies.gate.eligibility import MIN_CASES
from forecast_assets.scoring.slice_losses import Slice, gate_slice
from forecast_assets.serving.evaluations import Evaluation, Evaluations
from forecast_assets.serving.releases import KEYS

_COLUMNS = [*KEYS, "method", "n", "backtest_error"]


def slice_figures(evaluations: Evaluations, evaluation: Evaluation) -> pl.DataFrame:
    """Slice, method, n and backtest_error. A squared loss is given by its root."""
    if evaluation.policy != "gate":
        candidates = evaluations.table(evaluation.id, "candidates").filter(pl.col("n") > 0)
        return candidates.with_columns(lead_bucket=pl.lit(None, pl.String), backtest_error="rmsse").select(_COLUMNS)
    error = pl.when(loss_name="squared").then(pl.col("loss").sqrt()).otherwise("loss")
    return evaluations.table(evaluation.id, "leaderboard").with_columns(backtest_error=error).select(_COLUMNS)


def eligible_figures(evaluations: Evaluations, evaluation: Evaluation, config: ProductConfig) -> pl.DataFrame:
    """The references that could replace a failing method, in each group that the live gate watches."""
    named = pl.any_horizontal(
        False,
        *(
            (pl.col("variable") == name) & pl.col("method").is_in(config.references_for(name))
            for name in evaluation.losses
        ),
    )
    figures = slice_figures(evaluations, evaluation).filter(named).drop_nulls("backtest_error")
    if evaluation.policy != "gate":
        classes = evaluations.table(evaluation.id, "series").select(*KEY, "demand_class")
        pooled = ((pl.col("n") * pl.col("backtest_error") ** 2).sum() / pl.col("n").sum()).sqrt()
        groups = figures.join(classes, on=list(KEY)).group_by("variable", "demand_class", "method")
        return groups.agg(pl.col("n").sum(), backtest_error=pooled).filter(pl.col("n") >= MIN_CASES)
    eligible = set(evaluations.table(evaluation.id, "evidence").filter("eligible").select(*KEYS, "method").iter_rows())
    rows = figures.select(*KEYS, "method").iter_rows()
    return figures.filter(
        pl.Series([(*gate_slice(config, Slice(*key)), name) in eligible for *key, name in rows], dtype=pl.Boolean)
    )
