"""Running one product from the command line, and saying what came of it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import InputError, StoreError
from forecast_assets.intake.observations.export import Export
from forecast_assets.intake.observations.reading import Observed
from forecast_assets.orchestration.execute import execute
from forecast_assets.panel.inputs import Inputs, Manifest
from forecast_assets.pipeline.ingestion.admission import extent_of_files
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.partitions import Partition, between, first_partition, last_complete
from forecast_assets.pipeline.pending import latest_partition
from forecast_assets.pipeline.run import Ledgers, Run
from forecast_assets.pipeline.run_record import RunRecord
from forecast_assets.pipeline.steps.fold_plan import stored_plan
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.words.summary import summary
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product

_EXIT_CODES = {"failed": 1, "held": 2, "pending": 3}


def _partitions(config: ProductConfig, manifest: Manifest, first: date | None, last: date | None) -> list[Partition]:
    """A range is cut to where partitions exist: from the data's start to today, or to the data's end."""
    earliest, complete = first_partition(config, manifest), last_complete(config, manifest)
    latest = max(complete, Partition.at(config, datetime.now(UTC)))
    start, end = (
        Partition.containing(config, day) if day else usual for day, usual in ((first, earliest), (last, complete))
    )
    if start > latest:
        raise InputError(f"{config.name}: {first} lies in the future. The last partition is {latest.key}.")
    if start > end:
        raise InputError(
            f"{config.name}: --from {first} is after the last complete partition, {end.key}. Give --to as well."
        )
    return between(config, min(max(start, min(earliest, Partition.at(config, manifest.first))), end), min(end, latest))


def _evaluations(run: Run) -> dict[Partition, str]:
    plans = ((partition, stored_plan(run.product, partition)) for partition in run.partitions)
    return {partition: plan.evaluation for partition, plan in plans if plan and plan.evaluation}


def _decisions(run: Run, record: RunRecord, entries_before: int) -> Iterator[str]:
    config, ledgers, evaluations = run.product.config, Ledgers(run.product), _evaluations(run)
    committed = ledgers.real.entries()[entries_before:]
    keys = " to ".join(dict.fromkeys((record.first_partition or "", record.last_partition or "")))
    label = " (simulated data)" if config.simulated else ""
    yield f"{config.name}{label} {keys}: {record.outcome}. {record.message}".rstrip()
    if len(evaluations) not in (0, len(run.partitions)):
        yield f"{len(evaluations)} of {len(run.partitions)} partitions were evaluated."
    if evaluations and ledgers.of(min(evaluations)).replay:
        yield "Dates before the first real decision went to the replay ledger: export replay_served or replay_releases."
    elif evaluations and not committed:
        yield "This was decided before. Its tables are rebuilt, and its release and served forecasts stand."
        entry = ledgers.real.decisions().get(max(evaluations).cutoff)
        if entry and entry.evaluation != evaluations[max(evaluations)]:
            yield (
                "The config, a method or the data has changed since. That counts from the next partition, "
                f"or at once after `run {config.name} --start-over`."
            )
    elif committed and committed[0].action == "reissue" and not committed[0].approval:
        yield committed[0].reason
    elif approvals := [entry for entry in committed if entry.approval]:
        earlier = f", after {len(approvals) - 1} more in this run" if len(approvals) > 1 else ""
        yield f"Approved release {approvals[-1].release_id}{earlier}. {approvals[-1].reason}"


def _results(run: Run, record: RunRecord) -> Iterator[str]:
    published = Published(run.product)
    warnings = (*published.manifest.warnings, *(published.evaluation.warnings if published.evaluation else ()))
    yield from (f"Note: {warning}" for warning in warnings)
    yield from (f"Check {check} is failing: {message}" for check, message in record.failing_checks.items())
    if _evaluations(run):
        yield from summary(published)
        if (published.table("forecasts")["status"] == "degraded").any():
            yield "Some forecasts were issued before a release covered them. `predict` forecasts under the release."
        yield f"Results: {run.product.output} (start with report.html)"


def set_aside(product: Product) -> None:
    """Nothing is deleted, and nothing moves unless the inputs can be read."""
    extent_of_files(product)
    if product.store.keys():
        with suppress(StoreError):  # a damaged manifest is a reason to start over
            Inputs(product).keep_deleted()
        product.store.clear(into=(folder := f"set_aside/{datetime.now(UTC):%Y%m%dT%H%M%S%f}"))
        print(f"The earlier decisions are now in {product.store.where(folder)}.")


def run_product(
    product: Product,
    first: date | None = None,
    last: date | None = None,
    *,
    one_shot: bool = False,
    read: Observed | Export | None = None,
    say: Callable[[str], object] = print,
) -> int:
    """Returns the exit code. A one-shot user has no use for partitions and approvals, so is not told of them."""
    ingested = ingest(product, read)  # bad input is refused here, before a run starts
    is_range = (first or last) and not ingested.hold
    partitions = (
        _partitions(product.config, ingested.manifest, first, last)
        if is_range
        else [latest_partition(product, ingested)]
    )
    run = Run(product, partitions, progress=True, ingested=True)
    entries_before = len(Ledger(product.store).entries())
    record = execute(run)
    decisions = () if one_shot and record.outcome == "evaluated" else _decisions(run, record, entries_before)
    say("\n".join([*decisions, *(() if record.outcome == "held" else _results(run, record))]))
    return _EXIT_CODES.get(record.outcome, 0)
