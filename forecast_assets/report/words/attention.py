"""What a person should look at, the gravest first. An empty list means that nothing is known to be wrong."""

from collections.abc import Iterator

import polars as pl

from forecast_assets.intake.observations.quality import counted
from forecast_assets.pipeline.run_record import last_run
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.planner import stand_in_cause
from forecast_assets.report.sizes import left_out
from forecast_assets.report.words.answer import band_coverage, coverage_with_ties_shared
from forecast_assets.report.words.summary import commonest
from forecast_assets.serving.retention import last_verification

_TOLERABLE_COVERAGE = (0.7, 0.9)


def _operations(published: Published) -> Iterator[str]:
    if run := last_run(published.store):
        if run.outcome in ("failed", "pending"):
            yield f"The last run {'failed' if run.outcome == 'failed' else 'is pending'}. {run.message}"
        for check, message in run.failing_checks.items():
            if (name := check.rpartition("/")[2]) != "retention":  # said below, from its own newer record
                yield f"The check “{name.replace('_', ' ')}” is failing: {message}"
    if published.evaluation:
        yield from (f"The leakage audit found a fault. {fault}" for fault in published.evaluation.audit.faults)
    if (verification := last_verification(published.store)) and verification.suspended:
        yield verification.describe()


def _overrides(published: Published) -> Iterator[str]:
    state, calendar = published.ledger.state(), published.config.calendar
    if state.hold:
        yield f"A rollback is in force, so no evidence changes what is served. Reason: {state.hold.reason}"
    for pin in state.pins_in_force:
        yield f"{pin.method} is pinned by hand on {pin.describe()}. Reason: {pin.reason}"
    for each in state.demotions:
        yield (
            f"{each.method} was demoted on {each.describe()}: its served error was {each.live_error:.3g}, against "
            f"{each.backtest_error:.3g} in the backtest. {each.replacement} took over on {calendar.date_at(each.at)}."
        )


def _forecasts(published: Published) -> Iterator[str]:
    forecasts = published.table("forecasts")
    if forecasts.is_empty() and published.head:
        yield "No forecast is current: the last decision had no case to forecast."
    if (causes := forecasts.select(stand_in_cause(published).drop_nulls()).to_series()).len():
        count = f"{causes.len():,} of {forecasts.height:,}"
        yield f"{count} current forecasts come from a stand-in method. Main cause: {commonest(causes)[0][0]}."
    if (reasons := forecasts["adjustment_reason"].drop_nulls()).len():
        count = f"{reasons.len():,} of {forecasts.height:,}"
        yield f"{count} current forecasts are adjusted by hand. Main reason: {commonest(reasons)[0][0]}"
    low, high = _TOLERABLE_COVERAGE
    coverage, shared = band_coverage(published), coverage_with_ties_shared(published)
    if coverage is not None and (coverage < low or min(coverage, shared or 1) > high):
        fault = "narrow" if coverage < low else "wide"
        yield f"The 80% band held {coverage:.0%} of actual values in the backtest, so it may be too {fault}."
    if (price := published.table("price").sort(pl.col("excess"), descending=True, nulls_last=True)).height:
        yield (
            f"In {counted(price.height, 'slice')}, a method that is not served has a lower error on its own cases. "
            f"{price['lacks'][0]}"
        )


def attention(published: Published) -> list[str]:
    warnings = [*published.manifest.warnings, *(published.evaluation.warnings if published.evaluation else ())]
    warnings += left_out(published)
    return list(dict.fromkeys([*_operations(published), *_overrides(published), *_forecasts(published), *warnings]))
