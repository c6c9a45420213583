"""What happened to the input on its way in, as one list for the report and the workbook."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from forecast_assets.intake.observations.quality import QualityReport
from forecast_assets.intake.sources.report import SourceReport
from forecast_assets.pipeline.tables.published import Published

_RULES = {
    "bounds": "outside the possible range",
    "spike": "a sudden jump",
    "flatline": "stuck at one value",
}


@dataclass(frozen=True)
class Issue:
    where: str
    what: str
    count: int | None = None
    examples: tuple[str, ...] = ()


def _observations(report: QualityReport) -> Iterator[Issue]:
    where = "Observations"
    for each in report.set_aside:
        yield Issue(where, f"Rows set aside: {each.reason}", each.count, each.examples)
    if report.nulls:
        yield Issue(where, "Rows with no value", report.nulls)
    if report.filled:
        yield Issue(where, "Periods with no row, counted as 0", report.filled)
    if report.holes:
        yield Issue(where, "Periods with no row, left unknown because 0 is not plausible", report.holes)
    if returns := report.returns:
        yield Issue(where, f"Returns ({returns.handling}), amounting to {abs(returns.amount):,.10g}", returns.rows)
        if returns.floored_periods:
            yield Issue(where, "Periods with a negative total, raised to 0", returns.floored_periods)
    if report.ended.count:
        yield Issue(where, "Series whose data stops early", report.ended.count, report.ended.examples)
    for total in report.totals:
        if not total.reconciled:
            yield Issue(where, f"The total of {total.variable} does not reconcile with the files")


def _sources(report: SourceReport) -> Iterator[Issue]:
    for action, tallies in (("Values set aside", report.set_aside), ("Values changed", report.changed)):
        yield from (Issue("Sources", f"{action}: {each.reason}", each.count, each.examples) for each in tallies)
    yield from (Issue("Sources", note) for note in report.notes)


def _flags(published: Published) -> Iterator[Issue]:
    when = published.config.calendar.local(pl.col("time").max()).dt.to_string("%Y-%m-%d %H:%M")
    flags = published.table("flags").group_by("variable", "rule").agg(pl.len(), when).sort("variable", "rule")
    for variable, rule, count, last in flags.iter_rows():
        yield Issue("Sensors", f"Samples of {variable} ignored: {_RULES.get(rule, rule)}", count, (last,))


def _quality(published: Published) -> QualityReport:
    report = QualityReport.model_validate(published.manifest.observations)
    return report.without_plan() if published.config.covariates.known else report


def planned_rows(published: Published) -> int:
    """The rows after the last sale, which hold only the plan and so are no issue."""
    report = _quality(published)
    return report.rows - report.used - report.merged - sum(each.count for each in report.set_aside)


def data_issues(published: Published) -> list[Issue]:
    manifest = published.manifest
    return [
        *_observations(_quality(published)),
        *(_sources(SourceReport.model_validate(manifest.forecasts)) if manifest.forecasts else ()),
        *_flags(published),
    ]
