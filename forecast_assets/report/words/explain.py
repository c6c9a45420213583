"""Why each slice serves what it does, and what would change that, in plain words."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import KEY
from forecast_assets.intake.observations.quality import counted
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.policies.blend import FEWEST_FOLDS, FEWEST_SALES, MOST_BIAS
from forecast_assets.policies.demotions import Scope
from forecast_assets.policies.gate.choice import what_would_change
from forecast_assets.policies.gate.stages import with_stage
from forecast_assets.report.planner import stand_in_cause
from forecast_assets.serving.releases import KEYS, slice_keys
from forecast_assets.serving.state import State

_LISTED_SLICES = 40


def _held(state: State) -> str | None:
    return (
        f"A rollback is in force ({state.hold.reason}). Nothing changes until `rollback --lift`."
        if state.hold
        else None
    )


def what_changes(published: Published, state: State, selection: dict[str, Any]) -> str:
    config = published.config
    if selection["pinned"]:
        return "It stays until `unpin`, whatever the evidence says."
    if held := _held(state):
        return held
    if not published.policy.follows_evidence:
        return published.policy.change_rule
    key = {name: selection[name] for name in KEYS}
    scope = Scope(**key)
    barred = [each.method for each in state.demotions if each.fields == scope.fields]
    stages = dict(published.table("proofs").filter(scope.matches).select("method", "stage").iter_rows())
    return what_would_change(
        published.table("evidence"),
        config,
        key["series"],
        key["variable"],
        key["lead_bucket"],
        selection["method"],
        stages=stages,
        barred=barred,
    )


def in_lead_order(published: Published, selections: pl.DataFrame) -> pl.DataFrame:
    leads = published.table("leaderboard").group_by("lead_bucket").agg(pl.col("lead").min())
    return selections.join(leads, on="lead_bucket", how="left").sort("variable", "series", "lead").drop("lead")


def _lacks(miss: dict[str, Any], horizon: int) -> Iterator[str]:
    if miss["backtests"] < FEWEST_FOLDS:
        yield f"the series has had {counted(miss['backtests'], 'backtest')} of the {FEWEST_FOLDS} needed"
    if miss["entered"] < miss["backtests"]:
        yield f"it forecast every period in only {miss['entered']} of {miss['backtests']} backtests"
    if miss["won"] < miss["entered"]:
        yield f"it won {miss['won']} of its {miss['entered']} backtests, and must win all"
    if miss["gain"] is not None and miss["gain"] < miss["gain_needed"]:
        yield f"its typical gain in squared error is {miss['gain']:.0%} of the {miss['gain_needed']:.0%} needed"
    if abs(miss["bias"] or 0) >= MOST_BIAS:
        yield f"its bias is {miss['bias']:+.0%}, and must be within {MOST_BIAS:.0%}"
    if miss["periods_sold"] < FEWEST_SALES:
        yield f"only {miss['periods_sold']} of the backtested periods had a sale, and {FEWEST_SALES} must"
    if miss["periods_ahead"] < horizon:
        yield f"it forecasts {miss['periods_ahead']} of the {horizon} periods ahead"
    elif miss["all_zero"]:
        yield "it forecasts nothing but zeros"


def _near_miss(miss: dict[str, Any], horizon: int) -> str:
    lacks = "; ".join(_lacks(miss, horizon))
    figures = f"{miss['method']} has a backtest MASE of {miss['mase']:.2f} against the blend's {miss['blend_mase']:.2f}"
    return f"{figures}. It is not selected because {lacks}." if lacks else f"{figures}."


def _with_makers(published: Published, selections: pl.DataFrame) -> pl.DataFrame:
    """Each selection with `makers`: the methods behind its current forecasts, with their count and any cause."""
    keys = slice_keys(selections)
    made = (
        published.table("forecasts")
        .group_by(*keys, "method", cause=stand_in_cause(published))
        .agg(count=pl.len(), issued=pl.max("source_issue_time"))
        .sort("count", "method", "cause", descending=[True, False, False])
        .group_by(keys)
        .agg(makers=pl.struct("method", "cause", "count", "issued"))
    )
    return selections.join(made, on=keys, how="left", maintain_order="left")


def _makers(published: Published, selection: dict[str, Any]) -> Iterator[str]:
    """A heading that names what made the current forecasts, and the cause wherever that is not the selection."""
    scope, makers = Scope(**{name: selection[name] for name in KEYS}), selection["makers"] or []
    selected, total = with_stage(selection["method"], selection["stage"]), sum(each["count"] for each in makers)
    names = dict.fromkeys(selected if each["method"] == selection["method"] else each["method"] for each in makers)
    yield f"{scope.describe()}: {' and '.join(names) or selected}"
    if not makers:
        yield "  It has no current forecast."
    for each in makers:
        if each["cause"] or each["method"] != selection["method"]:
            cause = each["cause"] or "they were issued under an earlier release"
            yield f"  {each['method']} made {each['count']:,} of {counted(total, 'current forecast')}: {cause}."
        if each["issued"]:
            yield f"  {each['method']} issued its forecast on {published.config.calendar.date_at(each['issued'])}."
    if set(names) - {selected}:
        yield f"  The release selects {selected}."


def _slice(published: Published, state: State, selection: dict[str, Any], *, detailed: bool) -> Iterator[str]:
    scope, config = Scope(**{name: selection[name] for name in KEYS}), published.config
    since = config.calendar.date_at(selection["training_cutoff"])
    yield from _makers(published, selection)
    yield f"  Why, as of {since}: {selection['reason']}"
    if selection["backtest_error"] is not None:
        yield f"  Its backtest error then: {selection['backtest_error']:.4g} on {selection['n']:,} cases."
    if published.policy.follows_evidence:
        for verdict in (
            published.table("live_ledger").filter(scope.matches, method=selection["method"]).tail(1).to_dicts()
        ):
            error = "" if verdict["live_error"] is None else f", with an error of {verdict['live_error']:.4g}"
            yield f"  Live gate: {verdict['verdict']}{error} on {verdict['n']:,} {verdict['mode']} cases."
        for price in published.table("price").filter(scope.matches).to_dicts():
            yield f"  The gate's price: the lowest error on the board is {price['best_error']:.4g}. {price['lacks']}"
    elif detailed:
        scores = (
            published.table("candidates")
            .filter(**{name: selection[name] for name in KEY})
            .drop_nulls("mase")
            .sort("mase")
        )
        if scores.height:
            yield (
                "  Backtest MASE: "
                + ", ".join(f"{name} {mase:.2f}" for name, mase in scores.select("method", "mase").iter_rows())
                + "."
            )
    if selection["rule"] == "blend":
        for miss in published.table("near_misses").filter(**{name: selection[name] for name in KEY}).to_dicts():
            yield f"  {_near_miss(miss, config.horizon)}"
    adjusted = published.table("forecasts").filter(scope.matches)["adjustment_reason"].drop_nulls()
    for reason, count in sorted(adjusted.value_counts().iter_rows()):
        yield f"  Adjusted by hand in {counted(count, 'forecast')}: {reason}"
    yield f"  What would change it: {what_changes(published, state, selection)}"


def explain(published: Published, scope: Scope) -> Iterator[str]:
    config, last = published.config, published.ledger.last()
    if last is None:
        yield f"{config.name} has no release yet, so `predict` serves {config.default_method}, marked as degraded."
        return
    state, release = published.ledger.state(), published.table("release")
    # A selection for all series, or for all leads, answers for any one of them.
    chosen = release.filter(True, *((pl.col(name) == value).fill_null(True) for name, value in scope.fields.items()))
    if chosen.is_empty():
        raise InputError(
            f"{config.name} has no slice for {scope.describe()}. `export {config.name} release` lists them."
        )
    label = " (simulated data)" if config.simulated else ""
    yield f"{config.name}{label} serves release {last.release_id}, under policy {config.policy}."
    chosen = _with_makers(published, chosen)
    if chosen.height > _LISTED_SLICES:
        method, cause = (pl.col("makers").list.first().struct.field(name) for name in ("method", "cause"))
        earlier = pl.when(method != pl.col("method")).then(pl.lit("It was chosen by an earlier release."))
        reason = pl.coalesce(pl.format("This is a stand-in: {}.", cause), earlier, "reason")
        groups = (
            chosen.with_columns(method=pl.coalesce(method, "method"), reason=reason)
            .group_by("method")
            .agg(pl.len(), pl.col("series", "reason").first())
            .sort(pl.col("len").cast(pl.Int64) * -1, "method")
        )
        for name, count, series, why in groups.iter_rows():
            yield f"\n{name}: {count:,} of {chosen.height:,} slices"
            yield f"  For example {series}: {why}"
        misses = published.table("near_misses").join(chosen.filter(rule="blend"), on=list(KEY), how="semi")
        for miss in misses.sort(pl.col("mase") / pl.col("blend_mase"), "series").head(1).to_dicts():
            yield f"\nThe nearest miss is {miss['series']}: {_near_miss(miss, config.horizon)}"
        if not published.policy.follows_evidence:
            yield f"\nWhat would change it: {_held(state) or published.policy.change_rule}"
        yield "Ask about one with --series."
        return
    for selection in in_lead_order(published, chosen).to_dicts():
        yield ""
        yield from _slice(published, state, selection, detailed=chosen.height == 1)
