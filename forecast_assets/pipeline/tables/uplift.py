"""The served forecasts, split into baseline and uplifts by the stored fold that they came from."""

import numpy as np
import polars as pl

from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.records import FoldForecasts
from forecast_assets.core.tables import CASE
from forecast_assets.core.threads import streamed
from forecast_assets.pipeline.steps.fold_plan import FOLD_PLAN, stored_folds
from forecast_assets.scoring.covariates import UPLIFT, uplifts
from forecast_assets.serving.evaluations import Evaluations


def _of_fold(served: pl.DataFrame, fold: FoldForecasts) -> pl.DataFrame:
    """A method that reads no covariate has no uplift."""
    rows = served.filter(pl.col("series").is_in(fold.series["series"].implode()))
    rows = rows.join(fold.columns(*CASE).with_row_index(), on=list(CASE), maintain_order="left")
    names = list(dict.fromkeys(name for method in fold.points for name in uplifts(fold, method)))
    parts, index = np.zeros((rows.height, len(names))), rows["index"].to_numpy()
    for method in rows["method"].unique():
        own = (rows["method"] == method).to_numpy()
        for name, effect in uplifts(fold, method).items():
            parts[own, names.index(name)] = effect[index[own]]
    rows = rows.with_columns(baseline=rows["forecast"] - parts.sum(axis=1))
    long = rows[np.repeat(np.arange(rows.height), len(names))]
    covariate = pl.Series(names, dtype=pl.String).gather(np.tile(np.arange(len(names)), rows.height))
    return long.with_columns(covariate=covariate, uplift=parts.ravel())


def uplift(evaluations: Evaluations, evaluation: str, served: pl.DataFrame) -> pl.DataFrame:
    if not evaluations.has_table(evaluation, FOLD_PLAN.name):
        return UPLIFT.empty()
    folds, served = Folds(evaluations.store), served.select(*CASE, "method", forecast="statistical")
    newest = [plan[-1] for plan in stored_folds(evaluations, evaluation).values()]
    return UPLIFT.concat(streamed(lambda fold: _of_fold(served, folds.get(fold)), filter(folds.has, newest)))
