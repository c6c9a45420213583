"""The project behind a one-shot forecast. It always starts from the file as given, and keeps only stored fits."""

import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.core.addresses import address_of
from forecast_assets.core.errors import InputError, StoreError
from forecast_assets.intake.propose.inference import propose
from forecast_assets.intake.propose.proposal import Proposal
from forecast_assets.pipeline.ingestion.proposals import confirmed
from forecast_assets.planning.adjustments import rules_in_force
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.delivery import ON_REQUEST, RESULTS, refuse_taken
from forecast_assets.store.files import write_text
from forecast_assets.store.project import Product, Project
from forecast_assets.store.store import Store

PROJECT_FOLDER, NAME = ".project", "forecast"


def _refuse_adjusted(proposal: Proposal, project: Path) -> None:
    """Starting over would drop what a person has typed."""
    with suppress(StoreError):
        rules = rules_in_force(Ledger(Store(project / "store" / NAME)))
        if proposal.observed:
            rules = rules.filter(pl.col("valid_time") >= proposal.observed.through)
        if rules.height:
            raise InputError(
                f"{project.parent} has adjustments in force, and a new forecast would drop them. To keep them and read "
                f"the same files again, use `forecast-assets --project {shlex.quote(str(project))} run`. "
                "Otherwise choose another --out."
            )


def propose_one_shot(file: Path, out: Path, settings: dict[str, Any] | None = None, **options: Any) -> Proposal:
    """Reads and checks the file, and writes nothing. `settings` are laid over what is inferred."""
    if address_of(out):
        raise InputError("--out must be a local folder. To write to a bucket, use `init` and the key `output`.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. --out names the folder for the results.")
    file = file if address_of(file) else file.resolve()
    if file == out.resolve() or file in (out.resolve() / name for name in RESULTS):
        raise InputError(f"{file} would be overwritten by the results, or read with them. Choose another --out.")
    refuse_taken(out, RESULTS)
    proposal = propose(NAME, file, out.resolve() / PROJECT_FOLDER, nowcast=False, **options)
    proposal = confirmed(proposal, out.resolve() / PROJECT_FOLDER)
    refuse_taken(out, [name for name, key in ON_REQUEST.items() if key in proposal.settings])
    _refuse_adjusted(proposal, out / PROJECT_FOLDER)
    observations = {**proposal.settings["observations"], "wait": False}
    return replace(
        proposal, settings={**proposal.settings, **(settings or {}), "observations": observations, "output": ".."}
    )


def start_over(proposal: Proposal, out: Path) -> Product:
    project = Project(out / PROJECT_FOLDER)
    write_text(project.config_path(NAME), proposal.yaml())
    product = project.product(NAME)
    product.store.prepare()
    product.store.clear()
    return product
