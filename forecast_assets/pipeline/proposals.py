"""Checking a proposed config against the tables beside the observations, before anything is written."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from forecast_assets.core.config import parse_config
from forecast_assets.intake.covariates.checks import checked
from forecast_assets.intake.covariates.reading import Context, read_covariates
from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.intake.observations.reading import read_observations
from forecast_assets.intake.propose.proposal import Proposal
from forecast_assets.planning.orders.stock import read_stock, terms_of


def confirmed(proposal: Proposal, root: Path) -> Proposal:
    """Fail as the first run would. The horizon grows to cover the longest cycle in the stock table."""
    config, covariates = parse_config(proposal.settings, "the options"), COVARIATES.empty()
    has_covariates = config.covariates.roles or config.covariates.plan
    if not (has_covariates or config.orders):
        return proposal
    observed = proposal.observed or read_observations(config, root)
    if has_covariates:
        context = Context(config, root, observed.id_columns, observed.ids["series"], observed.through)
        covariates = checked(read_covariates(context), observed.truth, covariates, context)
    if config.orders is None:
        return proposal
    stock = read_stock(config, root, observed.id_columns, observed.truth, covariates).rows
    cycles = terms_of(config.orders, stock, stock["series"]).select((pl.col("lead_time") + pl.col("review")).max())
    return replace(proposal, settings=proposal.settings | {"horizon": max(config.horizon, cycles.item() or 0)})
