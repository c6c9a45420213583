"""Served forecasts against the truth that has arrived since, beside what the backtest promised."""

from collections.abc import Iterable
from datetime import datetime

import numpy as np
import polars as pl

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import LEAD, METHOD, SLICE, Table, quantile_column
from forecast_assets.panel.panel import VariablePanel
from forecast_assets.panel.panels import Panels
from forecast_assets.scoring.fold_scores import promotion_loss
from forecast_assets.scoring.metrics import METRICS
from forecast_assets.serving.served import SERVED

_MIN_CASES = 5

VERIFICATION = Table(
    "verification",
    "The error of what was served, beside its backtest error. A lasting gap points at the serving path.",
    {
        "variable": SLICE["variable"],
        "lead_bucket": LEAD["lead_bucket"],
        **METHOD,
        "release_id": (pl.String, "The release that it was served under."),
        "mode": (pl.String, "live or replay. They are never pooled."),
        "n": (pl.Int64, "Served cases with truth; five at least."),
        "first_issue": (pl.Datetime("us", "UTC"), "The first of them."),
        "mae": (pl.Float64, "Mean absolute error."),
        "bias": (pl.Float64, "Mean of forecast − truth."),
        "band_coverage": (pl.Float64, "The share of truth inside the 80% band."),
        "served_error": (pl.Float64, "The mean promotion loss; the root of a squared one."),
        "backtest_error": (pl.Float64, "The same figure in the backtest behind the release."),
    },
)


def columns_to_verify(config: ProductConfig, losses: Iterable[str]) -> pl.Schema:
    """The quantiles are most of a served file, and only the pinball loss needs them."""
    levels = config.quantiles if "pinball" in losses else ()
    columns = {name: dtype for name, dtype in SERVED.schema.items() if name not in ("status", "note", "demand_class")}
    return pl.Schema(columns | dict.fromkeys(map(quantile_column, sorted(levels)), pl.Float64()))


def _scored(served: pl.DataFrame, panel: VariablePanel, as_of: datetime) -> pl.DataFrame:
    config = panel.config
    if (design := DESIGNS[config.kind]).issues_at_cutoffs:
        served = served.unique([*design.outcome_key, "method", "mode"], keep="first", maintain_order=True)
    truth = panel.outcomes(served, as_of)
    served, truth = served.filter(~np.isnan(truth)), truth[~np.isnan(truth)]
    columns = [quantile_column(level) for level in config.quantiles]
    quantiles = (
        served.select(columns).to_numpy() if panel.loss == "pinball" and set(columns) <= set(served.columns) else None
    )
    cases = served if design.issues_at_cutoffs else served.drop("scale", "squared_scale")
    loss = promotion_loss(panel.loss, cases, truth, served["forecast"].to_numpy(), quantiles, config.quantiles)
    power = 2.0 if panel.loss == "squared" else 1.0
    return served.with_columns(truth=truth, loss=pl.Series(loss, nan_to_null=True), power=pl.lit(power))


def with_truth(served: pl.DataFrame, panels: Panels, as_of: datetime) -> pl.DataFrame:
    """The rows whose truth is known, with `truth`, `loss`, and the `power` whose root makes a mean loss an error."""
    none = served.clear().with_columns(pl.lit(None, pl.Float64).alias(name) for name in ("truth", "loss", "power"))
    parts = (
        (rows.filter(variable=name), variable)
        for panel, rows in panels.beside(served, as_of)
        for name, variable in panel.variables.items()
    )
    return pl.concat([none, *(_scored(rows, variable, as_of) for rows, variable in parts if rows.height)])


def mean_error(loss: pl.Expr) -> pl.Expr:
    return loss.mean() ** (1 / pl.col("power").first())


def verify(scored: pl.DataFrame) -> pl.DataFrame:
    error = pl.col("forecast") - pl.col("truth")
    groups = scored.group_by("variable", "lead_bucket", "method", "release_id", "mode").agg(
        lead=pl.col("lead").min(),
        n=pl.len(),
        first_issue=pl.col("issue_time").min(),
        absolute=error.abs().sum(),
        error=error.sum(),
        covered=pl.col("truth").is_between("lo_80", "hi_80").sum(),
        n_quantiles=pl.count("lo_80"),
        served_error=mean_error(pl.col("loss")),
        backtest_error=mean_error(pl.col("backtest_error") ** pl.col("power")),
    )
    groups = groups.with_columns(**{name: METRICS[name].column for name in ("mae", "bias", "band_coverage")})
    return VERIFICATION.conform(
        groups.filter(pl.col("n") >= _MIN_CASES).sort("variable", "lead", "first_issue", "method", "mode")
    )
