"""A product's result in a few sentences: what is served, and how much better it is than the baseline."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from forecast_assets.intake.observations.quality import counted
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.policies.gate.stages import with_stage
from forecast_assets.report.accuracy import GROUPS, pooled, served_accuracy
from forecast_assets.report.covariates import covariate_lines
from forecast_assets.report.planner import series_served
from forecast_assets.report.planning.orders import orders_lines
from forecast_assets.report.planning.totals import totals_lines
from forecast_assets.report.sizes import left_out
from forecast_assets.report.words.exceptions import exception_lines
from forecast_assets.report.words.explain import in_lead_order
from forecast_assets.scoring.demand_scores import NAIVE, Accuracy
from forecast_assets.serving.releases import KEYS

_SCORES = {"dense": "mase", "sparse": "rmsse"}
_NAMED_METHODS = 4


def gain_words(ours: float, theirs: float) -> str:
    change = ours / theirs - 1 if theirs else 0
    return "about the same" if abs(change) < 0.005 else f"{abs(change):.0%} {'less' if change < 0 else 'more'} error"


def against(ratio: float, baseline: str) -> str:
    return f"{gain_words(ratio, 1)} than {baseline}".replace("the same than", "the same error as")


def baselines(published: Published) -> dict[str, str]:
    """Each variable's plain method to state gains against: the usual one, or else the first reference that has run."""
    config, compared = published.config, published.table("comparisons").select("variable", "reference").unique()
    usual, found = published.design.baseline, {}
    for variable in published.table("leaderboard")["variable"].unique():
        named = [name for name in config.references_for(variable) if name != config.default_method]
        ran = compared.filter(variable=variable)["reference"].to_list()
        found[variable] = next((name for name in (usual, *named, config.default_method) if name in ran), usual)
    return found


def is_squared(published: Published) -> pl.Expr:
    """Whether a row's variable has a squared loss, which people are shown by its root."""
    losses = published.evaluation.losses if published.evaluation else {}
    return pl.col("variable").is_in([name for name, loss in losses.items() if loss == "squared"])


def error_ratios(published: Published) -> pl.DataFrame:
    """The comparisons, with `ratio`: the method's error over the reference's."""
    squared = is_squared(published)
    ratio = 1 - pl.col("skill")
    return published.table("comparisons").with_columns(ratio=pl.when(squared).then(ratio.sqrt()).otherwise(ratio))


def served_ratios(published: Published) -> pl.DataFrame:
    """The gate's selections in lead order, each with its `reference` (the baseline), `ratio` and `dm_q`."""
    release = published.table("release")
    keys = [*KEYS, "method", "reference"]
    rows = release.with_columns(reference=pl.col("variable").replace(baselines(published))).join(
        error_ratios(published).select(*keys, "ratio", "dm_q"), on=keys, how="left", nulls_equal=True
    )
    is_baseline = pl.col("method") == pl.col("reference")
    return in_lead_order(published, rows.with_columns(ratio=pl.when(is_baseline).then(1.0).otherwise("ratio")))


def series_methods(published: Published) -> pl.Series:
    """The method of each series' first current forecast."""
    return series_served(published)["method"]


def commonest(names: pl.Series) -> list[tuple[str, int]]:
    """Each name with its count, the commonest first."""
    return sorted(names.value_counts().iter_rows(), key=lambda pair: (-pair[1], pair[0]))


def method_counts(counts: list[tuple[str, int]]) -> str:
    named = [f"{method} for {count:,}" for method, count in counts[:_NAMED_METHODS]]
    others = sum(count for _, count in counts[_NAMED_METHODS:])
    return ", ".join([*named, f"other methods for {others:,}"] if others else named)


@dataclass(frozen=True)
class Tested:
    """A demand policy's backtest on one group of series, by the score that suits the group."""

    variable: str
    group: str
    score: str
    ours: float
    naive: float | None
    accuracy: Accuracy


def tested_groups(published: Published) -> list[Tested]:
    return [
        Tested(variable, group, score.upper(), ours, getattr(groups[group], f"naive_{score}"), groups[group])
        for variable, groups in served_accuracy(published).items()
        for group, score in _SCORES.items()
        if group in groups and (ours := getattr(groups[group], score)) is not None
    ]


def _demand(published: Published) -> Iterator[str]:
    forecasts, calendar = published.table("forecasts"), published.config.calendar
    if forecasts.height:
        methods = series_methods(published)
        first, last = forecasts.select(pl.col("valid_time").min().alias("first"), pl.col("valid_time").max()).row(0)
        span = f"{calendar.date_at(first)} to {calendar.date_at(last)}"
        yield f"Served: {len(methods):,} series, periods {span}; {method_counts(commonest(methods))}."
    variables, tested = served_accuracy(published), tested_groups(published)
    for variable in variables:
        of = f" of {variable}" if len(variables) > 1 else ""
        groups = [each for each in tested if each.variable == variable]
        if not any(accuracy.series for accuracy in variables[variable].values()):
            yield f"Accuracy{of}: not validated. The history is too short for a backtest."
        if whole := pooled(published, variable):
            yield f"Backtest{of}, {whole.series:,} series: WAPE {whole.wape:.0%}, and the forecasts ran {whole.lean}."
        for each in groups:
            baseline = "seasonal naive" if each.accuracy.baseline == NAIVE else "with no whole season, the average"
            naive = (
                "seasonal naive could not run"
                if each.naive is None
                else f"{baseline} {each.naive:.3f}, so {gain_words(each.ours, each.naive)}"
            )
            cases = f"{each.accuracy.series:,} {GROUPS[each.group]} series from {counted(each.accuracy.folds, 'date')}"
            yield f"Backtest{of}, {cases}: {each.score} {each.ours:.3f}; {naive}."


def _gated(published: Published) -> Iterator[str]:
    groups = served_ratios(published).group_by("variable", "method", "stage", "reference", maintain_order=True)
    for (variable, method, stage, baseline), rows in groups:
        buckets = ", ".join(rows["lead_bucket"].unique(maintain_order=True))
        ratio = rows.select(pl.col("ratio").mean()).item()
        gain = "" if ratio is None or method == baseline else f", with {against(ratio, baseline)} in the backtest"
        yield f"Served for {variable} at {buckets}: {with_stage(method, stage)}{gain}."


def summary(published: Published) -> Iterator[str]:
    if published.head is None:
        yield "Nothing is served yet."
        return
    yield from _gated(published) if published.policy.follows_evidence else _demand(published)
    yield from published.evaluation.caveats if published.evaluation else ()
    yield from covariate_lines(published)
    yield from totals_lines(published)
    yield from orders_lines(published)
    yield from exception_lines(published)
    yield from left_out(published)
