"""The poisoning sentinel: forecasts must not change when everything unknown at their issue time does.

A sample is backtested twice from the stored rows on, with no cache: once clean, and once with 10⁶ added to every value
that was not yet known. The clean run goes first, and the poisoned one forecasts a later fold before the sampled one,
so a method that carries anything from fold to fold is caught too.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest, forecast_folds
from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.designs.base import Design, Fitter, Sample
from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.records import FoldForecasts
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.intake.periods.semantics import sample_known_at
from forecast_assets.methods.base import History, Mask, Method
from forecast_assets.panel.packed import Packed
from forecast_assets.panel.panel import Panel, Stored, VariablePanel
from forecast_assets.panel.truth import Truth

POISON = 1e6
_SLOW_SERIES = 2  # of the sample, how many each slow series model is run on


@dataclass(frozen=True)
class Finding:
    sample: str  # what was covered, in words
    covered: tuple[str, ...] = ()  # the methods that forecast some of it
    leaking: tuple[str, ...] = ()


def _sampled_rows(stored: Stored, sample: Sample, design: Design) -> Stored:
    name = design.panel.name
    wanted = pl.col("variable").is_in([name, design.config.variable(name).feed or name])
    wanted &= pl.col("series").is_in(sample.series.implode())

    def within(time: str) -> pl.Expr:
        return (pl.col(time) <= sample.later) & (sample.since is None or pl.col(time) > sample.since)

    truth, sources = stored.truth.filter(wanted, within("time")), stored.sources.filter(wanted, within("issue_time"))
    covariates = stored.covariates.filter(pl.col("series").is_in(sample.series.implode()).fill_null(True))
    return replace(stored, truth=truth, sources=sources, covariates=covariates)


def _poison(rows: pl.DataFrame, unknown: pl.Expr) -> pl.DataFrame:
    poisoned = {"value": pl.col("value") + POISON, "label": pl.col("label") + " (poisoned)"}
    return rows.with_columns(
        pl.when(unknown).then(wrong).otherwise(name).alias(name) for name, wrong in poisoned.items() if name in rows
    )


def _unknown(config: ProductConfig, variable: str, sample: Sample) -> dict[str, pl.Expr]:
    """For every table that is stored, its rows that were not known when the sample was issued."""
    by = sample.issued_by
    is_late, is_ahead = pl.col("known_at") > by, sample_known_at(pl.col("time"), config, variable) > by
    # How a known covariate turned out stands in for its plan, unless the plan of the time is on record.
    has_plan = (pl.col("planned") & pl.col("stated_at").is_not_null() & ~is_late).any().over("name")
    is_hidden = (pl.col("role") != "known") | (has_plan & ~pl.col("planned"))
    return {
        "truth": is_late | is_ahead,
        "sources": pl.col("issue_time") > (sample.sources_by or by),
        "covariates": is_late | (is_ahead & is_hidden),
    }


def _poisoned(stored: Stored, sample: Sample, design: Design) -> VariablePanel:
    config, name = design.config, design.panel.name
    unknown = _unknown(config, name, sample)
    tables: dict[str, Any] = {
        key: _poison(rows, unknown[key]) for key, rows in vars(stored).items() if isinstance(rows, pl.DataFrame)
    }
    panel = Panel.prepare(config, replace(stored, **tables)).variables[name]
    # Persistence may read up to the issue time, but no training target may come from after the origin.
    targets = _poison(panel.vintages, pl.col("known_at") > sample.origin)
    return replace(panel, targets=Truth(config, name, Packed(targets), panel.zeros_until))


def _first_few(method: Method, history: History) -> Mask:
    wanted = np.ones(len(history.values), bool) if method.applies is None else method.applies(history)
    return wanted & (wanted.cumsum() <= _SLOW_SERIES)


def _cheaper(method: Method) -> Method:
    is_slow = method.scope == "series" and not method.vectorised
    applies = partial(_first_few, method) if is_slow else method.applies
    return replace(method, applies=applies, params={**method.params, **method.audit_params})


def _last_fold(
    like: Design, methods: Mapping[str, Method], sample: Sample, panel: VariablePanel, cutoff: datetime
) -> FoldForecasts | None:
    """From a backtest of other rows, in this process and with nothing stored."""
    design = type(like)(panel, cutoff, like.recipe)
    if not (plan := design.plan(cutoff, ())[-sample.folds :]):
        return None
    backtest = Backtest(design, methods, cutoff, plan, Folds(None))
    forecast_folds(backtest, Fitter(methods, ForecastCache(), Workers()))
    forecasts = backtest.forecasts(plan[-1])
    return forecasts.rows((forecasts.cases["issue_time"] <= sample.issued_by).to_numpy())


def _same(method: str, clean: FoldForecasts, poisoned: FoldForecasts | None) -> bool:
    if poisoned is None or not clean.cases.equals(poisoned.cases):
        return False
    for part in ("points", "quantiles", "bands"):
        both = (getattr(fold, part).get(method) for fold in (clean, poisoned))
        given = [each for each in both if each is not None and not np.isnan(each).all()]
        if len(given) == 1 or (given and not np.array_equal(given[0], given[1], equal_nan=True)):
            return False
    return True


def run_sentinel(backtest: Backtest, stored: Stored) -> Finding:
    design, name = backtest.design, backtest.panel.name
    nothing = Finding(f"{name}: too little history to hide any of it")
    if (sample := design.sample(backtest.plan, backtest.methods)) is None:
        return nothing
    methods = {key: _cheaper(method) for key, method in backtest.methods.items() if key not in sample.idle}
    last_fold, stored = partial(_last_fold, design, methods, sample), _sampled_rows(stored, sample, design)
    panel = Panel.prepare(design.config, stored).variables.get(name)
    if panel is None or (clean := last_fold(panel, sample.cutoff)) is None:
        return nothing
    panel = _poisoned(stored, sample, design)
    if sample.later > sample.cutoff:
        last_fold(panel, sample.later)
    poisoned = last_fold(panel, sample.cutoff)

    differing = {method for method in methods if not _same(method, clean, poisoned)}
    at_fault = [method for method in methods if method in differing and not differing & set(methods[method].needs)]
    covered = [method for method, points in clean.points.items() if not np.isnan(points).all()]
    when = f"{sample.origin + TICK:%Y-%m-%d %H:%M}"
    words = f"{name}: {clean.cases.height} cases of {len(sample.series)} series at origin {when}"
    return Finding(words, tuple(covered), tuple(at_fault))
