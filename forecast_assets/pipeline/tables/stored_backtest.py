"""Every method's forecast of every case behind what is served, with its quantiles and its truth."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config.fingerprints import config_fingerprint
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import CASE, quantile_column
from forecast_assets.pipeline.lineup import Lineup
from forecast_assets.pipeline.steps.fold_plan import FOLD_PLAN, stored_folds
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.policies.catalog import policy_of
from forecast_assets.serving.evaluations import Evaluation


def _backtests(published: Published, evaluation: Evaluation) -> Iterator[Backtest]:
    """From the stored folds, which need no method. They are made again if any is gone or the config has changed."""
    config, cutoff, folds = published.product.config, evaluation.cutoff, Folds(published.store)
    stands = evaluation.config_fingerprint == config_fingerprint(config)
    has_plan = published.evaluations.has_table(evaluation.id, FOLD_PLAN.name)
    plans = stored_folds(published.evaluations, evaluation.id) if stands and has_plan else {}
    if plans and all(folds.has(fold) for plan in plans.values() for fold in plan):
        for (name, shard), plan in plans.items():
            design = DESIGNS[config.kind](published.panels.of(shard).variables[name], cutoff, policy_of(config).recipe)
            yield Backtest(design, {}, cutoff, plan, folds, shard)
        return
    served = [each for each in published.ledger.decisions() if each < cutoff]
    with Workers(config.compute, progress=True) as workers:
        lineup = Lineup(published.product, published.panels, cutoff)
        yield from (lineup.forecast_at(part, cutoff, served, workers) for part in lineup.parts(cutoff, "Forecasting"))


def backtest_parts(published: Published) -> Iterator[pl.DataFrame]:
    """A table for each fold and method."""
    if published.evaluation is None:
        raise InputError(f"{published.config.name} has no evaluation yet. Run it first.")
    names = [quantile_column(level) for level in published.config.quantiles]
    for backtest in _backtests(published, published.evaluation):
        for scored in (backtest.as_known(backtest.forecasts(fold), backtest.cutoff) for fold in backtest.plan):
            calibration = backtest.calibration(scored.fold)
            for method, point in scored.points.items():
                rows = scored.cases.select(
                    *CASE, "lead", "lead_bucket", method=pl.lit(method), forecast=point, truth=scored.truth
                ).with_columns(
                    source_issue_time=pl.lit(backtest.design.source_issue_times(scored, method)).cast(INSTANT)
                )
                quantiles = pl.DataFrame(backtest.quantiles(scored, method, calibration), schema=names, orient="row")
                yield rows.hstack(quantiles).filter(~np.isnan(point)).fill_nan(None)
