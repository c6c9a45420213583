"""The backtest accuracy of what is served, also where a demotion, a pin or a rollback has overruled the policy."""

from dataclasses import replace

import polars as pl

from forecast_assets.core.tables import KEY
from forecast_assets.methods.demand.profile import SPARSE_CLASSES
from forecast_assets.pipeline.published import Published, once
from forecast_assets.scoring.demand_scores import NAIVE, Accuracy

_IS_SPARSE = pl.col("demand_class").is_in(SPARSE_CLASSES)
_GROUPS = {"all": pl.lit(True), "dense": ~_IS_SPARSE, "sparse": _IS_SPARSE}


@once
def served_scores(published: Published) -> pl.DataFrame:
    """Each series' class, whether it is `overruled`, and the scores of the method that the release gives it."""
    release = published.table("release").filter(pl.col("lead_bucket").is_null()).select(*KEY, "method")
    series = published.table("series").select(*KEY, "demand_class", chosen="method").join(release, on=list(KEY))
    scored = series.join(published.table("candidates"), on=[*KEY, "method"], how="left")
    return scored.with_columns(overruled=pl.col("method") != pl.col("chosen"))


def _rescored(accuracy: Accuracy, series: pl.DataFrame) -> Accuracy:
    """The pooled figures, WAPE and bias, are stored only for the policy's own choice."""
    if not series["overruled"].any():
        return accuracy
    scored = series.drop_nulls(["mase", "naive_mase"] if series["naive_mase"].count() else "mase")
    medians = {f"{of}median_mase": pl.median(f"{of}mase") for of in ("", "naive_")}
    figures = scored.select(pl.mean("mase", "rmsse", "naive_mase", "naive_rmsse"), **medians).row(0, named=True)
    return replace(accuracy, **figures, series=scored.height, wape=None, naive_wape=None, bias=None)


@once
def served_accuracy(published: Published) -> dict[str, dict[str, Accuracy]]:
    """By variable, then for all, dense and sparse series."""
    stored = published.evaluation.accuracy if published.evaluation else {}
    if not served_scores(published)["overruled"].any():
        return stored
    naive = published.table("candidates").filter(method=NAIVE).select(*KEY, naive_mase="mase", naive_rmsse="rmsse")
    series = served_scores(published).join(naive, on=list(KEY), how="left")
    return {
        variable: {
            name: _rescored(each, series.filter(_GROUPS[name], variable=variable)) for name, each in groups.items()
        }
        for variable, groups in stored.items()
    }
