"""A product's result in a few sentences: what is served, and how much better it is than the baseline."""

from collections.abc import Iterator

import polars as pl

from forecast_assets.pipeline.published import Published
from forecast_assets.report.explain import in_lead_order
from forecast_assets.selection.policy import Accuracy
from forecast_assets.serving.releases import KEYS

_BASELINES = {"demand": "SeasonalNaive", "sources": "best_provider", "nowcast": "persistence"}
_NAMED_METHODS = 4


def gain_words(ours: float, theirs: float) -> str:
    change = ours / theirs - 1 if theirs else 0
    return "about the same" if abs(change) < 0.005 else f"{abs(change):.0%} {'less' if change < 0 else 'more'} error"


def _accuracy(variable: str, groups: dict[str, Accuracy]) -> Iterator[str]:
    tested = {group: groups[group] for group in ("dense", "sparse") if group in groups and groups[group].series}
    if not tested:
        yield f"Accuracy{variable}: not validated. The history is too short for a backtest."
    for group, accuracy in tested.items():
        label, score = ("MASE", "mase") if group == "dense" else ("RMSSE", "rmsse")
        ours, naive = getattr(accuracy, score), getattr(accuracy, f"naive_{score}")
        if ours is not None:
            against = (
                "seasonal naive could not run"
                if naive is None
                else f"seasonal naive {naive:.3f}, so {gain_words(ours, naive)}"
            )
            cases = f"{accuracy.series:,} {group} series at {accuracy.folds} origins"
            yield f"Backtest{variable}, {cases}: {label} {ours:.3f}; {against}."


def _demand(published: Published) -> Iterator[str]:
    forecasts, calendar = published.table("forecasts"), published.config.calendar
    counts = (
        forecasts.unique(["series", "variable"], keep="first")["method"]
        .value_counts()
        .sort(pl.col("count").cast(pl.Int64) * -1, "method")
    )
    named = [f"{method} for {count:,}" for method, count in counts.head(_NAMED_METHODS).iter_rows()]
    if others := counts["count"][_NAMED_METHODS:].sum():
        named.append(f"other methods for {others:,}")
    if forecasts.height:
        first, last = forecasts.select(pl.col("valid_time").min().alias("first"), pl.col("valid_time").max()).row(0)
        span = f"{calendar.date_at(first)} to {calendar.date_at(last)}"
        yield f"Served: {counts['count'].sum():,} series, periods {span}; {', '.join(named)}."
    accuracy = published.evaluation.accuracy if published.evaluation else {}
    for variable, groups in accuracy.items():
        yield from _accuracy(f" of {variable}" if len(accuracy) > 1 else "", groups)


def _gated(published: Published) -> Iterator[str]:
    baseline = _BASELINES[published.config.kind]
    skills = published.table("comparisons").filter(reference=baseline).select(*KEYS, "method", "skill")
    release = published.table("release").join(skills, on=[*KEYS, "method"], how="left", nulls_equal=True)
    for (variable, method), rows in in_lead_order(published, release).group_by(
        "variable", "method", maintain_order=True
    ):
        buckets = ", ".join(rows["lead_bucket"].unique(maintain_order=True))
        skill = rows.select(pl.col("skill").mean()).item()
        gain = (
            ""
            if skill is None or method == baseline
            else f", with {gain_words(1 - skill, 1)} than {baseline} in the backtest"
        )
        yield f"Served for {variable} at {buckets}: {method}{gain.replace('the same than', 'the same error as')}."


def summary(published: Published) -> Iterator[str]:
    if published.head is None:
        yield "Nothing is served yet."
        return
    yield from _gated(published) if published.config.policy == "gate" else _demand(published)
