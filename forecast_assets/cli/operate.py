"""The operator's commands: pin, unpin, rollback, prune, repair, copy-store, ui and calibrate."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from forecast_assets.cli import options as o
from forecast_assets.core.errors import ConfigError, ForecastAssetsError, InputError, StoreError

if TYPE_CHECKING:
    from forecast_assets.serving.ledger import Entry
    from forecast_assets.store.project import Product

Subject = StrEnum("Subject", ["all", "gate", "sets", "chain"])


def hand_on(product: "Product", changes: Iterable[str]) -> None:
    """Say what a person has changed, and let everything downstream follow."""
    from forecast_assets.orchestration.following import follow_outside_a_run

    print("\n".join(changes))
    follow_outside_a_run(product)
    print(f"The results in {product.output} are up to date.")


def _hand_on_entry(product: "Product", entry: "Entry") -> None:
    from forecast_assets.report.words.changes import what_changed

    hand_on(product, what_changed(product, entry))


def pin(
    context: typer.Context,
    name: o.Name,
    method: Annotated[str, Argument(metavar="METHOD", help="The method to serve.")],
    reason: o.Reason,
    series: o.Series = None,
    variable: o.Variable = None,
    lead_bucket: o.LeadBucket = None,
) -> None:
    """Serve a method whatever the evidence says, in every slice or in some."""
    from forecast_assets.pipeline.commands import by_hand
    from forecast_assets.policies.demotions import Scope

    product = o.project_of(context).product(name)
    scope = Scope(series=series, variable=variable, lead_bucket=lead_bucket)
    _hand_on_entry(product, by_hand.pin(product, scope, method, reason))


def unpin(
    context: typer.Context,
    name: o.Name,
    reason: o.Reason,
    series: o.Series = None,
    variable: o.Variable = None,
    lead_bucket: o.LeadBucket = None,
) -> None:
    """Hand pinned slices back to the policy."""
    from forecast_assets.pipeline.commands import by_hand
    from forecast_assets.policies.demotions import Scope

    product = o.project_of(context).product(name)
    scope = Scope(series=series, variable=variable, lead_bucket=lead_bucket)
    _hand_on_entry(product, by_hand.unpin(product, scope, reason))


def rollback(
    context: typer.Context,
    name: o.Name,
    reason: o.Reason,
    to: Annotated[
        str | None, Option(metavar="RELEASE", help="An approved release. Default: the one before this.")
    ] = None,
    lift: Annotated[bool, Option("--lift", help="End the rollback, and serve what the policy selects.")] = False,
) -> None:
    """Serve an earlier release until the rollback is lifted."""
    from forecast_assets.pipeline.commands import by_hand

    product = o.project_of(context).product(name)
    _hand_on_entry(product, by_hand.lift(product, reason) if lift else by_hand.rollback(product, reason, to))


def prune(
    context: typer.Context,
    name: o.AnyName = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would be deleted, and delete nothing.")] = False,
) -> None:
    """Verify the store, then delete the evaluations that nothing needs."""
    from forecast_assets.serving import retention

    project, codes = o.project_of(context), []
    for each in project.chosen(name):
        try:
            verification = retention.prune(project.product(each), dry_run=dry_run)
            if verification.suspended:
                raise StoreError(f"{each}: {verification.describe()}")
        except ForecastAssetsError as error:
            codes.append(o.complain(error))
            continue
        print(
            "\n".join(
                [f"{each}: {verification.describe()}", *(f"  {path}" for path in verification.prunable if dry_run)]
            )
        )
    raise typer.Exit(min(codes, default=0))


def repair(context: typer.Context, name: o.OnlyName = None) -> None:
    """Mend a damaged store: restore its records from their copies, and go on without the tables that are lost."""
    from forecast_assets.serving import repairs

    for line in repairs.repair(o.project_of(context).product(name)):
        print(line)


def copy_store(context: typer.Context, name: o.OnlyName = None) -> None:
    """Copy a product's local store to the bucket that its config names as `store`."""
    from forecast_assets.serving.integrity import require_whole
    from forecast_assets.store.store import Store

    product = o.project_of(context).product(name)
    if product.bucket_store is None:
        raise ConfigError(f"Add a line such as `store: s3://bucket/prefix` to the config of {product.name} first.")
    if not (local := Store(product.local_store)).keys():
        raise InputError(f"There is no store in {product.local_store}.")
    with local.in_use(alone=True), local.locked():
        require_whole(local, quickly=False)
        product.remember_config(local)  # so a config that breaks later leads to the bucket, not to this old store
        count = local.copy_to(product.bucket_store)
    print(f"Copied {count:,} files to {product.bucket_store}. {product.local_store} is no longer used.")


def ui(
    context: typer.Context,
    port: Annotated[int, Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
    daemon: Annotated[bool, Option(help="Also start the daemon, which runs sensors, schedules and backfills.")] = True,
) -> None:
    """Open the Dagster UI on the project, with its daemon."""
    from forecast_assets.orchestration.server import serve_ui

    project = o.project_of(context)
    project.chosen(None)
    raise typer.Exit(serve_ui(project, port, daemon=daemon))


def calibrate(
    what: Annotated[Subject, Option(help="The gate's rules, the confidence sets, policy chain, or all.")] = Subject.all,
    runs: Annotated[int, Option(min=1, help="Simulated runs per scenario.")] = 100,
    looks: Annotated[int, Option(min=50, help="Rounds per run of the gate. Each is a look.")] = 1000,
    seed: Annotated[int, Option(min=0, help="The first random seed.")] = 0,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write each table there as CSV.")] = None,
) -> None:
    """Measure each rule's false trials, false proofs and power by simulation."""
    from forecast_assets.cli.calibration import print_calibration

    print_calibration(what, runs, looks, seed, out)
