"""Every method's backtest error in an evaluation, as the policy that made it measures it."""

from functools import partial

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.policies.catalog import POLICIES
from forecast_assets.serving.evaluations import Evaluation, Evaluations


def slice_figures(evaluations: Evaluations, evaluation: Evaluation) -> pl.DataFrame:
    return POLICIES[evaluation.policy].figures(partial(evaluations.table, evaluation.id))


def eligible_figures(evaluations: Evaluations, evaluation: Evaluation, config: ProductConfig) -> pl.DataFrame:
    """The references that could replace a failing method, with their figures in each slice."""
    named = (
        (pl.col("variable") == name) & pl.col("method").is_in(config.references_for(name)) for name in evaluation.losses
    )
    references = slice_figures(evaluations, evaluation).filter(pl.any_horizontal(False, *named))
    tables = partial(evaluations.table, evaluation.id)
    return POLICIES[evaluation.policy].replacements(config, tables, references.drop_nulls("backtest_error"))
