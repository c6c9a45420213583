"""What is checked on each partition, from what is stored. Orchestration turns each into an asset check."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.base import format_duration
from forecast_assets.core.tables import CASE, KEY, SLICE, Table, may_repeat
from forecast_assets.intake.observations.quality import QualityReport
from forecast_assets.panel.arrivals import STORED_TRUTH
from forecast_assets.panel.holds import hold_of
from forecast_assets.panel.inputs import TRUTH_KEY
from forecast_assets.pipeline.partitions import Partition, overdue
from forecast_assets.pipeline.run import Ledgers
from forecast_assets.pipeline.steps.forecasts import stored_audit
from forecast_assets.pipeline.steps.inputs import current_panels, manifest_of
from forecast_assets.pipeline.tables.results import evaluation_of, of_evaluation
from forecast_assets.scoring.leaderboard import LEADERBOARD
from forecast_assets.serving.evaluations import Evaluations
from forecast_assets.serving.ledger import Entry
from forecast_assets.serving.releases import RELEASE, load_release
from forecast_assets.serving.retention import last_verification, prune
from forecast_assets.serving.served import SERVED
from forecast_assets.store.project import Product
from forecast_assets.store.store import table_key

_MOST_LOST = 0.01  # of the rows
_SLIVER = 0.001  # of the series: so few fall into a group by chance
_VERIFIED_WITHIN = timedelta(days=1)


@dataclass(frozen=True)
class CheckResult:
    passed: bool
    message: str
    figures: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    evaluate: Callable[[Product, Partition], CheckResult]
    warns: bool = False
    applies: Callable[[ProductConfig], bool] = lambda config: True


_NOTHING = CheckResult(True, "Nothing to check: the partition was not evaluated.")


def _unless(faults: list[str] | tuple[str, ...], otherwise: str, **figures: Any) -> CheckResult:
    return CheckResult(not faults, "; ".join(faults) + "." if faults else otherwise, figures)


def _data_quality(product: Product, _: Partition) -> CheckResult:
    manifest = manifest_of(product)
    report = manifest.observations
    if product.config.covariates.known:
        report = QualityReport.model_validate(report).without_plan().model_dump()
    lost = sum(
        each["count"] for each in report["set_aside"] if any(each["reason"] in text for text in report["warnings"])
    )
    faults = [
        f"the total of {each['variable']} does not reconcile" for each in report["totals"] if not each["reconciled"]
    ]
    if lost + report["nulls"] > _MOST_LOST * report["rows"]:
        faults.append(f"{lost:,} of {report['rows']:,} rows were set aside and {report['nulls']:,} have no value")
    if (sources := manifest.forecasts) and (
        aside := sum(each["count"] for each in sources["set_aside"])
    ) > _MOST_LOST * sources["read"]:
        faults.append(f"{aside:,} of {sources['read']:,} source values were set aside")
    result = _unless(faults, "Totals reconcile with the files.", rows=report["rows"], warnings=len(manifest.warnings))
    return replace(result, message=" ".join([result.message, *manifest.warnings]))


def _plausible(product: Product, _: Partition) -> CheckResult:
    hold = hold_of(product)
    return CheckResult(hold is None, hold.describe(product.name) if hold else "Nothing is held.")


def _fresh_truth(product: Product, partition: Partition) -> CheckResult:
    if late := overdue(product.config, manifest_of(product), partition.cutoff):
        return CheckResult(False, late.reason)
    calendar, faults = product.config.calendar, []
    panels = current_panels(product)
    for name, variable in panels.of(panels.shards(partition.cutoff)[0]).variables.items():
        span, due = variable.truth.span(partition.cutoff), partition.start - product.config.known_after(name)
        if span and calendar.start_at(span[1] + 1) <= due:
            faults.append(f"{name} has no truth since {calendar.date_at(calendar.start_at(span[1]))}")
    return _unless(faults, "The truth that is due has arrived.")


def _covariate_quality(product: Product, _: Partition) -> CheckResult:
    faults = [text.removesuffix(".") for text in manifest_of(product).covariate_warnings]
    return _unless(faults, "The plan is whole.", warnings=len(faults))


def _sensor_quality(product: Product, partition: Partition) -> CheckResult:
    flags = pl.concat(each.flags for each in current_panels(product).each(partition.cutoff, "Checking")).filter(
        pl.col("known_at").is_between(partition.start, partition.cutoff, "right")
    )
    counts = flags.group_by("variable", "rule").agg(pl.len(), pl.col("series").n_unique()).sort("variable", "rule")
    faults = [
        f"{name}: {count:,} samples of {series} series flagged as {rule}"
        for name, rule, count, series in counts.iter_rows()
    ]
    return _unless(faults, "No sample was flagged.", flagged=flags.height)


def table_faults(table: Table, rows: pl.DataFrame | pl.LazyFrame, key: list[str], required: list[str]) -> list[str]:
    schema = rows.collect_schema()
    faults = [
        f"{name} is {schema.get(name, 'missing')}, not {dtype}"
        for name, dtype in table.schema.items()
        if schema.get(name) != dtype
    ]
    if faults:
        return faults
    nulls = rows.lazy().select(pl.col(required).null_count()).collect(engine="streaming")
    faults += [f"{each.name} has nulls" for each in nulls if each.item()]
    if key and may_repeat(keys := rows.lazy().select(key).collect()) and (repeats := keys.height - keys.n_unique()):
        faults.append(f"{repeats:,} rows repeat another's {', '.join(key)}")
    return faults


def _schema(
    table: Table, key: list[str], required: list[str], read: Callable[[Product, Partition], pl.DataFrame | pl.LazyFrame]
) -> Check:
    def evaluate(product: Product, partition: Partition) -> CheckResult:
        return _unless(
            table_faults(table, read(product, partition), key, required), f"As the {table.name} table is declared."
        )

    description = "The stored table has its declared columns and types, its required values, and no repeated key."
    return Check("schema", description, evaluate)


def _defence(name: str, product: Product, partition: Partition) -> CheckResult:
    evaluation = evaluation_of(product, partition)
    if evaluation is None or (audit := stored_audit(Evaluations(product.store), evaluation)) is None:
        return _NOTHING
    if name != "poisoning_sentinel":
        return _unless(getattr(audit, name), "Holds on the sampled folds.")
    covered = f"No forecast changed. Sample: {'; '.join(audit.samples)}. Methods: {', '.join(audit.covered)}."
    return _unless(audit.poisoning_sentinel, covered, methods=len(audit.covered), seconds=audit.seconds)


def _beats_naive(product: Product, partition: Partition) -> CheckResult:
    if (evaluation := evaluation_of(product, partition)) is None:
        return _NOTHING
    faults: list[str] = []
    figures: dict[str, float] = {}
    for variable, groups in Evaluations(product.store).record(evaluation).accuracy.items():
        for group, score, label in (("dense", "median_mase", "median MASE"), ("sparse", "rmsse", "RMSSE")):
            ours, naive = (getattr(groups.get(group), prefix + score, None) for prefix in ("", "naive_"))
            if ours is not None and naive is not None:
                figures |= {f"{variable} {group} {label}": ours, f"{variable} {group} seasonal naive": naive}
                if ours >= naive and ours > 0 and groups[group].series >= _SLIVER * groups["all"].series:
                    faults.append(
                        f"{group} series of {variable}: {label} {ours:.3f} against seasonal naive's {naive:.3f}"
                    )
    return _unless(
        faults, "Better than seasonal naive." if figures else "Seasonal naive could not be backtested.", **figures
    )


def _entry(product: Product, partition: Partition) -> Entry | None:
    return Ledgers(product).of(partition).decisions().get(partition.cutoff)


def served_in(product: Product, partition: Partition) -> pl.LazyFrame:
    entry = _entry(product, partition)
    stored = [product.store.scan(table_key("served", entry.served))] if entry and entry.served else []
    return pl.concat([SERVED.empty().lazy(), *stored], how="diagonal")


def release_of(product: Product, partition: Partition) -> pl.DataFrame:
    entry = _entry(product, partition)
    return load_release(product.store, entry.release_id if entry else None)


def forecast_faults(served: pl.LazyFrame) -> list[str]:
    levels = served.collect_schema().names()[len(SERVED.columns) :]
    wrong = {
        "are not finite": ~pl.col("forecast").is_finite().fill_null(False)
        | pl.any_horizontal(pl.col("lo_80", "hi_80", *levels).is_infinite()),
        "lie outside their band": ~pl.col("forecast").is_between("lo_80", "hi_80"),
        "have crossing quantiles": pl.any_horizontal(
            False, *(pl.col(low) > pl.col(high) for low, high in pairwise(levels))
        ),
    }
    counts = served.select(**{fault: which.sum() for fault, which in wrong.items()}).collect(engine="streaming")
    return [f"{count.item():,} forecasts {count.name}" for count in counts if count.item()]


def retention(product: Product, *, fresh: bool) -> CheckResult:
    """The latest verification, made now if `fresh` or if the last is over a day old."""
    verification = None if fresh else last_verification(product.store)
    if verification is None or datetime.now(UTC) - verification.at > _VERIFIED_WITHIN:
        verification = prune(product, dry_run=True)
    minutes = (datetime.now(UTC) - verification.at) // timedelta(minutes=1)
    when = f"Verified {format_duration(timedelta(minutes=minutes))} ago" if minutes else "Verified just now"
    verdict = (
        f"pruning is suspended. {' '.join(verification.doubts)}" if verification.suspended else "the store is whole."
    )
    return CheckResult(
        not verification.suspended, f"{when}: {verdict}", {"age_minutes": minutes, "prunable_bytes": verification.bytes}
    )


CHECKS: dict[str, tuple[Check, ...]] = {
    "truth": (
        Check(
            "plausible", "New data fits what the store holds. If not, it is held and nothing is decided.", _plausible
        ),
        Check(
            "data_quality",
            "Totals reconcile, and at most 1% of the rows are set aside or empty.",
            _data_quality,
            warns=True,
        ),
        Check(
            "fresh_truth",
            "The truth that is due by the cutoff has arrived, for every variable.",
            _fresh_truth,
            warns=True,
        ),
        _schema(STORED_TRUTH, [], [*KEY, "time"], lambda product, _: product.store.scan(TRUTH_KEY)),
    ),
    "covariates": (
        Check(
            "covariate_quality",
            "The plan reaches through the horizon, all of it is used, and the history shows what it does.",
            _covariate_quality,
            warns=True,
        ),
    ),
    "panel": (
        Check(
            "sensor_quality",
            "No sample in the partition was out of bounds, a spike or part of a flatline.",
            _sensor_quality,
            warns=True,
            applies=lambda config: (
                config.quality_control
                and any(each.bounds or each.spike or each.flatline for each in config.variables.values())
            ),
        ),
    ),
    "forecasts": tuple(
        Check(name, f"{description} If this fails, the asset fails and nothing is published.", partial(_defence, name))
        for name, description in {
            "fold_invariants": "All training truth was known at the origin, and no test truth was.",
            "poisoning_sentinel": "Forecasts stay bit-identical when all that was not yet known is poisoned.",
            "feature_audit": "What a method receives holds no truth of the cases that it forecasts.",
        }.items()
    ),
    "leaderboard": (
        _schema(
            LEADERBOARD,
            [*SLICE, "method"],
            ["variable", "method", "n"],
            of_evaluation(LEADERBOARD),
        ),
    ),
    "evidence": (
        Check(
            "beats_seasonal_naive",
            "In the backtest the policy beats seasonal naive: by median MASE, and by RMSSE for sparse series.",
            _beats_naive,
            warns=True,
            applies=lambda config: DESIGNS[config.kind].issues_at_cutoffs,
        ),
    ),
    "release": (_schema(RELEASE, list(SLICE), ["variable", "method", "reason", "evaluation"], release_of),),
    "served": (
        _schema(SERVED, list(CASE), [*CASE, "forecast", "method", "status"], served_in),
        Check(
            "finite_and_ordered",
            "Every served forecast is finite and inside its band, and its quantiles do not cross.",
            lambda product, partition: _unless(
                forecast_faults(served_in(product, partition)), "All are finite and ordered."
            ),
        ),
    ),
}
