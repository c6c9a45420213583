"""The poisoning sentinel: forecasts must not change when everything unknown at their issue time does.

A sample is backtested twice from the stored rows on, with no cache: once clean, and once with 10⁶ added to every value
that was not yet known. The clean run goes first, and the poisoned one forecasts a later fold before the sampled one,
so a method that carries anything from fold to fold is caught too.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Protocol

import numpy as np
import polars as pl

from forecast_assets.backtest.folds import Folds, rows_of
from forecast_assets.backtest.issue_folds import refits, warm_up
from forecast_assets.backtest.origin_folds import OriginFolds
from forecast_assets.backtest.records import FoldForecasts
from forecast_assets.core.calendar import TICK
from forecast_assets.core.identity import hash_order
from forecast_assets.intake.periods.semantics import sample_known_at
from forecast_assets.methods.base import History, Mask, Method
from forecast_assets.panel.archive import Archive, Stored, VariableArchive
from forecast_assets.panel.truth import Truth, instant_of

POISON = 1e6
_PANEL_SERIES = 40  # enough for a panel model to fit
_SLOW_SERIES = 2  # of those, how many each slow series model is run on
_STATIONS = 4
_LEARNING_FOLDS = 3
_FEWEST_PERIODS = 60


class Rebuild(Protocol):
    def __call__(self, archive: VariableArchive, methods: Mapping[str, Method], cutoff: datetime) -> Folds:
        """A backtest that neither reads nor writes stored forecasts."""


@dataclass(frozen=True)
class Finding:
    sample: str  # what was covered, in words
    covered: tuple[str, ...] = ()  # the methods that forecast some of it
    leaking: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Sample:
    origin: datetime  # training targets known after this are poisoned
    issued_by: datetime  # so is every input known after this, and cases issued by then are compared
    cutoff: datetime  # of the sampled backtest, whose last fold is the sampled one
    later: datetime  # a cutoff whose last fold does see the poison
    series: pl.Series
    since: datetime | None = None


def _demand_sample(folds: OriginFolds) -> _Sample | None:
    truth = folds.archive.truth
    first, end = truth.span(folds.cutoff) or (0, 0)
    hidden = min(folds.config.horizon, max(1, (end - first) // 4))
    opened = truth.opened_at(end - hidden)
    if opened is None or truth.span(opened - TICK) is None:
        return None
    origin = opened - TICK
    # Classes differ in their methods, so each gets its share of the sample.
    live = folds.cases(folds.plan[-1]).series.select("series", "demand_class")
    series = live[hash_order(live["series"])].group_by("demand_class").head(_PANEL_SERIES)["series"]
    return _Sample(origin, origin, origin, folds.cutoff, series) if len(series) else None


def _issue_sample(folds: Folds) -> _Sample | None:
    fitted = [fold for fold in folds.plan if fold.fitted] or folds.plan
    if not fitted:
        return None
    fold, config = fitted[-min(2, len(fitted))], folds.config
    cases = folds.features(fold)
    issued_by = instant_of(cases["issue_time"].to_physical()[cases.height // 2])
    span = max(1.25 * warm_up(config) + 2 * refits(config).length, _FEWEST_PERIODS * config.calendar.length)
    stations = cases.filter(pl.col("issue_time") <= issued_by)["series"].unique()
    series = stations.gather(hash_order(stations)[:_STATIONS])
    return _Sample(fold.origin, issued_by, fold.until, fitted[-1].until, series, fold.origin - span)


def _sampled_rows(stored: Stored, sample: _Sample, folds: Folds) -> Stored:
    name = folds.archive.name
    wanted = pl.col("variable").is_in([name, folds.config.variable(name).feed or name])
    wanted &= pl.col("series").is_in(sample.series.implode())
    truth = stored.truth.filter(wanted, pl.col("time") <= sample.later)
    sources = stored.sources.filter(wanted, pl.col("issue_time") <= sample.later)
    if sample.since is not None:
        truth, sources = (
            truth.filter(pl.col("time") > sample.since),
            sources.filter(pl.col("issue_time") > sample.since),
        )
    return replace(stored, truth=truth, sources=sources)


def _poison(rows: pl.DataFrame, unknown: pl.Expr) -> pl.DataFrame:
    return rows.with_columns(value=pl.when(unknown).then(pl.col("value") + POISON).otherwise("value"))


def _poisoned(stored: Stored, sample: _Sample, folds: Folds) -> VariableArchive:
    config, name = folds.config, folds.archive.name
    known_at = pl.max_horizontal("known_at", sample_known_at(pl.col("time"), config, name))
    truth = _poison(stored.truth, known_at > sample.issued_by)
    sources = _poison(stored.sources, pl.col("issue_time") > sample.issued_by)
    archive = Archive.prepare(config, replace(stored, truth=truth, sources=sources)).variables[name]
    # Persistence may read up to the issue time, but no training target may come from after the origin.
    targets = _poison(archive.vintages, pl.col("known_at") > sample.origin)
    return replace(archive, targets=Truth(config, name, targets, archive.zeros_until))


def _first_few(method: Method, history: History) -> Mask:
    wanted = np.ones(len(history.values), bool) if method.applies is None else method.applies(history)
    return wanted & (wanted.cumsum() <= _SLOW_SERIES)


def _cheaper(method: Method) -> Method:
    is_slow = method.scope == "series" and not method.vectorised
    applies = partial(_first_few, method) if is_slow else method.applies
    return replace(method, applies=applies, params={**method.params, **method.audit_params})


def _last_fold(folds: Folds, issued_by: datetime) -> FoldForecasts | None:
    if not folds.plan:
        return None
    learns_from_folds = folds.config.kind == "demand" and any(
        method.scope == "combiner" and method.trains for method in folds.methods.values()
    )
    folds.fit(folds.plan[-_LEARNING_FOLDS:] if learns_from_folds else folds.plan[-1:])
    forecasts = folds.forecasts(folds.plan[-1])
    return rows_of(forecasts, (forecasts.cases["issue_time"] <= issued_by).to_numpy())


def _same(method: str, clean: FoldForecasts, poisoned: FoldForecasts | None) -> bool:
    if poisoned is None or not clean.cases.equals(poisoned.cases):
        return False
    for before, after in ((clean.points, poisoned.points), (clean.quantiles, poisoned.quantiles)):
        given = [each[method] for each in (before, after) if method in each and not np.isnan(each[method]).all()]
        if len(given) == 1 or (given and not np.array_equal(given[0], given[1], equal_nan=True)):
            return False
    return True


def run_sentinel(folds: Folds, stored: Stored, rebuild: Rebuild) -> Finding:
    name = folds.archive.name
    sample = _demand_sample(folds) if isinstance(folds, OriginFolds) else _issue_sample(folds)
    nothing = Finding(f"{name}: too little history to hide any of it")
    if sample is None:
        return nothing
    methods = {key: _cheaper(method) for key, method in folds.methods.items()}
    stored = _sampled_rows(stored, sample, folds)
    archive = Archive.prepare(folds.config, stored).variables.get(name)
    clean = None if archive is None else _last_fold(rebuild(archive, methods, sample.cutoff), sample.issued_by)
    if clean is None:
        return nothing
    archive = _poisoned(stored, sample, folds)
    if sample.later > sample.cutoff:
        _last_fold(rebuild(archive, methods, sample.later), sample.later)
    poisoned = _last_fold(rebuild(archive, methods, sample.cutoff), sample.issued_by)

    differing = {method for method in methods if not _same(method, clean, poisoned)}
    at_fault = [method for method in methods if method in differing and not differing & set(methods[method].needs)]
    covered = [method for method, points in clean.points.items() if not np.isnan(points).all()]
    when = f"{sample.origin + TICK:%Y-%m-%d %H:%M}"
    words = f"{name}: {clean.cases.height} cases of {len(sample.series)} series at origin {when}"
    return Finding(words, tuple(covered), tuple(at_fault))
