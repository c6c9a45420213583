"""The backtest accuracy of what is served, also where a demotion, a pin or a rollback has overruled the policy."""

from dataclasses import dataclass, replace

import polars as pl

from forecast_assets.core.tables import KEY
from forecast_assets.methods.demand.profile import SPARSE_CLASSES
from forecast_assets.pipeline.tables.published import Published, candidates_where, once
from forecast_assets.scoring.demand_scores import AVERAGE, NAIVE, Accuracy, baseline_among

_IS_SPARSE = pl.col("demand_class").is_in(SPARSE_CLASSES)
IN_GROUP = {"all": pl.lit(True), "dense": ~_IS_SPARSE, "sparse": _IS_SPARSE}
GROUPS = {"dense": "regular", "sparse": "on-and-off"}
_SCORES = ("mase", "rmsse")


@once
def demand_baseline(published: Published) -> str:
    return baseline_among(candidates_where(published, pl.col("method").is_in([NAIVE, AVERAGE])))


@once
def series_scores(published: Published) -> pl.DataFrame:
    """The table `series` with the scores of what is served, and whether the policy is `overruled` there.

    The candidates' scores stand in for an overruled series, and for a comparison that the blend has not stored. The
    other policies score what they chose at the time, so an overruled series has its whole group scored as served.
    """
    keys, name = list(KEY), demand_baseline(published)
    release = published.table("release").filter(pl.col("lead_bucket").is_null()).select(*KEY, served="method")
    series = published.table("series")
    series = series.hstack(series.select(keys).join(release, on=keys, how="left", maintain_order="left")[["served"]])
    series = series.with_columns(overruled=(pl.col("served") != pl.col("method")).fill_null(False))
    lacking = pl.col("baseline_method").ne_missing(name)
    beside = pl.col("overruled").any().over("variable", _IS_SPARSE)
    wanted = series.filter(pl.col("overruled") | (beside if published.policy.scores_past_choices else lacking))
    candidates = candidates_where(published, pl.col("series").is_in(wanted["series"].implode()))
    stand_ins = (
        wanted.select(*KEY, "overruled", method="served")
        .join(candidates, on=[*KEY, "method"], how="left")
        .join(candidates.filter(method=name), on=keys, how="left", suffix="_baseline")
    )
    sides = {}
    for score in _SCORES:
        both = pl.col(score).is_not_null() & pl.col(f"{score}_baseline").is_not_null()
        sides[f"compared_{score}"] = pl.when(both).then(score)
        sides[f"baseline_{score}"] = pl.when(both).then(f"{score}_baseline")
    unknown = dict.fromkeys(("actual", "error", "absolute_error"), pl.lit(None, pl.Float64))
    for part in (
        stand_ins.select(*KEY, **sides),
        stand_ins.filter("overruled").select(*KEY, "mase", "wape", **unknown),
    ):
        series = series.update(part, on=keys, include_nulls=True) if part.height else series
    note = pl.coalesce("fallback_reason", "score_note")
    return series.drop("served").with_columns(baseline_method=pl.lit(name), note=note)


def _rescored(accuracy: Accuracy, series: pl.DataFrame, baseline: str) -> Accuracy:
    """The pooled figures, WAPE and bias, are stored only for the policy's own choice."""
    if accuracy.baseline == baseline and not series["overruled"].any():
        return accuracy
    compared = series.drop_nulls("compared_mase")
    if compared.is_empty():
        compared = series.drop_nulls("mase").with_columns(compared_mase="mase")
    figures: dict[str, pl.Expr] = {}
    for prefix, side in {"": "compared", "naive_": "baseline"}.items():
        figures |= {prefix + score: pl.mean(f"{side}_{score}") for score in _SCORES}
        figures[f"{prefix}median_mase"] = pl.median(f"{side}_mase")
    accuracy = replace(accuracy, wape=None, bias=None) if series["overruled"].any() else accuracy
    found = compared.select(**figures).row(0, named=True)
    return replace(accuracy, **found, series=compared.height, naive_wape=None, baseline=baseline)


@once
def served_accuracy(published: Published) -> dict[str, dict[str, Accuracy]]:
    """By variable, then for all, dense and sparse series."""
    stored, series = published.evaluation.accuracy if published.evaluation else {}, series_scores(published)
    return {
        variable: {
            name: _rescored(each, series.filter(IN_GROUP[name], variable=variable), demand_baseline(published))
            for name, each in groups.items()
        }
        for variable, groups in stored.items()
    }


@dataclass(frozen=True)
class Pooled:
    """All the backtest cases of some series taken together, whether or not the baseline forecast them."""

    series: int
    wape: float
    bias: float

    @property
    def lean(self) -> str:
        if abs(self.bias) < 0.005:
            return "neither high nor low"
        return f"{abs(self.bias):.0%} {'high' if self.bias > 0 else 'low'}"


def pooled(published: Published, variable: str, group: str = "all") -> Pooled | None:
    """Overruled series are left out. None if nothing was sold in the backtest."""
    series = series_scores(published).filter(IN_GROUP[group], variable=variable).drop_nulls("actual")
    actual, error, absolute = series.select("actual", "error", "absolute_error").sum().row(0)
    return Pooled(series.height, absolute / actual, error / actual) if actual else None
