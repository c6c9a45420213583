"""Where each product stands, from its store alone: it imports no model and opens no Dagster instance."""

from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl
from pydantic import BaseModel

from forecast_assets.core.errors import ForecastAssetsError, StoreError
from forecast_assets.intake.observations.quality import counted
from forecast_assets.panel.holds import hold_of, signature
from forecast_assets.panel.inputs import Inputs
from forecast_assets.pipeline.partitions import last_complete
from forecast_assets.pipeline.run_record import RunRecord, last_run
from forecast_assets.planning.adjustments import rules_in_force
from forecast_assets.serving.integrity import lasting_damage
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.releases import load_release
from forecast_assets.serving.retention import last_verification
from forecast_assets.store.project import Product, Project

_HOLD_CHECK = "truth/plausible"


class Status(BaseModel):
    product: str
    simulated: bool = False
    last_run: datetime | None = None
    partition: str | None = None  # of the last run
    outcome: str = "never run"
    message: str = ""
    last_committed: str | None = None
    release_id: str | None = None
    released_at: datetime | None = None
    overrides: list[str] = []
    promotions: list[str] = []  # the served candidates, on trial or proved
    truth_through: datetime | None = None
    truth_age_days: float | None = None
    failing_checks: dict[str, str] = {}
    warnings: list[str] = []  # about the inputs as they were last read


def _fill_hold(status: Status, product: Product, record: RunRecord | None) -> None:
    """Files are blamed only for as long as they are as they were."""
    hold, refused = hold_of(product), record and record.refused
    if not (hold or refused):
        return
    files = signature(product)[0]
    if hold and hold.files == files:
        status.outcome, status.message = "held" if hold.can_accept else "failed", hold.describe(product.name)
        status.failing_checks[_HOLD_CHECK] = hold.reason
    elif refused != files or status.outcome == "held":
        status.failing_checks.pop(_HOLD_CHECK, None)
        inputs = Inputs(product)
        manifest, head = inputs.manifest(), Ledger(product.store).head()
        is_done = manifest and head and inputs.are_current() and last_complete(product.config, manifest).cutoff <= head
        status.outcome = "evaluated" if is_done else "pending"
        status.message = "" if is_done else "The files have changed since they were refused, and wait for a run."


def _fill(status: Status, product: Product) -> None:
    store, ledger = product.store, Ledger(product.store)
    status.simulated = product.config.simulated
    if damage := lasting_damage(store):
        raise StoreError(damage)
    if record := last_run(store):
        status.last_run, status.partition = record.finished_at or record.started_at, record.last_partition
        status.outcome, status.message, status.failing_checks = (
            record.outcome,
            record.message,
            dict(record.failing_checks),
        )
    _fill_hold(status, product, record)
    if (verification := last_verification(store)) and verification.suspended:
        status.failing_checks["release/retention"] = verification.describe()
    if manifest := Inputs(product).manifest():
        status.truth_through, status.warnings = manifest.through, list(manifest.warnings)
        status.truth_age_days = round((datetime.now(UTC) - manifest.through).total_seconds() / 86_400, 1)
    if approvals := ledger.approvals():
        state = ledger.state()
        status.release_id, status.released_at = approvals[-1].release_id, approvals[-1].visible_at
        status.last_committed = list(ledger.decisions().values())[-1].partition
        status.overrides = [
            f"{pin.method} pinned on {pin.describe()}: {pin.reason}"
            + ("" if pin in state.pins_in_force else " (suspended by the rollback)")
            for pin in state.pins
        ]
        status.overrides += [f"rolled back: {state.hold.reason}"] if state.hold else []
        ahead = rules_in_force(ledger).filter(pl.col("valid_time") >= pl.lit(status.truth_through))
        for number, author, reason in ahead["adjustment", "author", "reason"].unique(maintain_order=True).rows():
            status.overrides.append(f"adjustment {number} by {author}: {reason}")
        status.overrides += [f"{each.method} demoted on {each.describe()}" for each in state.demotions]
        promoted = load_release(store, status.release_id).drop_nulls("stage").group_by("method", "stage").len()
        status.promotions = sorted(
            f"{method} ({stage}) in {counted(n, 'slice')}" for method, stage, n in promoted.rows()
        )


def status_of(project: Project, name: str) -> Status:
    """A broken config or store is that product's status, and hides no other's."""
    status = Status(product=name)
    try:
        _fill(status, project.product(name))
    except ForecastAssetsError as error:
        status.outcome, status.message = "failed", str(error)
    return status


def status_lines(status: Status) -> Iterator[str]:
    label = " (simulated data)" if status.simulated else ""
    yield f"{status.product}{label}: {status.outcome}. {status.message}".rstrip()
    if status.last_run:
        yield f"  last run   {status.last_run:%Y-%m-%d %H:%M} UTC, partition {status.partition}"
    if status.release_id:
        yield f"  release    {status.release_id}, in force since {status.released_at:%Y-%m-%d}"
        yield f"  decided    up to partition {status.last_committed}"
    if status.truth_through:
        yield f"  truth      until {status.truth_through:%Y-%m-%d %H:%M} UTC, {status.truth_age_days:,.0f} days ago"
    yield from (f"  promoted   {text}" for text in status.promotions)
    yield from (f"  override   {text}" for text in status.overrides)
    yield from (f"  failing    {name}: {text}" for name, text in status.failing_checks.items() if name != _HOLD_CHECK)
    said = " ".join(status.failing_checks.values())
    yield from (f"  warning    {text}" for text in status.warnings if text not in said)
