"""Checking a proposed config against the tables beside the observations, before anything is written."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from forecast_assets.core.config import parse_config
from forecast_assets.core.shards import WHOLE
from forecast_assets.core.tables import KEY
from forecast_assets.intake.covariates.checks import Checks
from forecast_assets.intake.covariates.reading import Context
from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.intake.observations.known import Known
from forecast_assets.intake.observations.reading import export_of, read_shards
from forecast_assets.intake.propose.proposal import Proposal
from forecast_assets.pipeline.ingestion.covariates import given_covariates
from forecast_assets.planning.orders.stock import read_stock, terms_of


def confirmed(proposal: Proposal, root: Path) -> Proposal:
    """Fail as the first run would. The horizon grows to cover the longest cycle in the stock table."""
    config, covariates = parse_config(proposal.settings, "the options"), COVARIATES.empty()
    has_covariates = config.covariates.roles or config.covariates.plan
    if not (config.orders or (has_covariates and not proposal.is_large)):  # a large file is left to that run
        return proposal
    export = export_of(config, root, None, Known())
    observed = proposal.observed or next(read_shards(config, root, export, None, Known()))[1]
    keys = observed.truth.select(*KEY).unique()
    if export and len(export.shards) > 1:
        keys = export.series.to_frame().join(keys.select("variable").unique(), how="cross")
    elif has_covariates:
        context = Context(config, root, observed.id_columns, observed.ids["series"], observed.through)
        given, checks = dict(given_covariates(context, export, [WHOLE]))[WHOLE], Checks(context)
        covariates = checks.passed(given, observed.truth, covariates)
        checks.conclude()
    if config.orders is None:
        return proposal
    stock = read_stock(config, root, observed.id_columns, keys, covariates, {}).rows
    cycles = terms_of(config.orders, stock, stock["series"]).select((pl.col("lead_time") + pl.col("review")).max())
    return replace(proposal, settings=proposal.settings | {"horizon": max(config.horizon, cycles.item() or 0)})
