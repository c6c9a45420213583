"""Scores of one fold, as sums per slice, round and cell.

The sums are all that the leaderboard and the tests need, so a fold is scored once its truth is in and never read again:
memory follows a fold and not the panel.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.records import Fold, FoldForecasts
from forecast_assets.core.config import BAND, ProductConfig
from forecast_assets.core.config.variables import Loss
from forecast_assets.core.leads import round_of
from forecast_assets.core.tables import PIT_BINS, SCORES
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import zero_filled
from forecast_assets.panel.crossed import Crossed
from forecast_assets.stats.scores import crps_ensemble, crps_weighted, pinball, pit_histogram

_ROUND = ["series", "lead_bucket", "round"]
_BITS = 62


def promotion_loss(
    loss: Loss, cases: pl.DataFrame, truth: Array, point: Array, quantiles: Array | None, levels: tuple[float, ...]
) -> Array:
    """Each case's loss. Demand is scaled per series, so that a large one does not decide for all."""
    if loss == "pinball":
        # A method with no quantiles yet is taken to put every level at its point.
        spread = point[:, None] if quantiles is None else np.where(np.isnan(quantiles), point[:, None], quantiles)
        losses = pinball(truth, np.broadcast_to(spread, (len(point), len(levels))), np.asarray(levels)).mean(axis=1)
    else:
        losses = np.abs(point - truth) if loss == "absolute" else (point - truth) ** 2
    scale = "squared_scale" if loss == "squared" else "scale"
    return losses / cases[scale].to_numpy() if scale in cases.columns and loss != "brier" else losses


def _cells(
    config: ProductConfig, variable: str, forecasts: FoldForecasts, scored: Mask
) -> tuple[pl.DataFrame, NDArray[np.intp]]:
    """A row per cell, and the places of the scored cases, cell after cell."""
    names = sorted(forecasts.points)
    present = [~np.isnan(forecasts.points[name]) for name in names]
    # A method that forecast every case tells no two apart.
    patterns = {
        f"pattern{first}": sum(
            each.astype(np.int64) << bit for bit, each in enumerate(present[first : first + _BITS]) if not each.all()
        )
        for first in range(0, len(names), _BITS)
        if not all(each.all() for each in present[first : first + _BITS])
    }
    frame = forecasts.columns(
        "lead_bucket", "lead", "valid_time", "issue_time", *["series"] * (config.slices == "series")
    )
    cases = frame.select(
        "lead_bucket",
        "lead",
        "valid_time",
        series=pl.col("series") if config.slices == "series" else pl.lit(None, pl.String),
        round=per_distinct(frame["issue_time"], partial(round_of, config)),
    ).with_columns(pl.Series(name, np.asarray(pattern)) for name, pattern in patterns.items())
    due = config.calendar.end(pl.col("valid_time").max()) + config.known_after(variable)
    alike = isinstance(forecasts.layout, Crossed) and config.slices != "series"  # one series has every round and lead
    rounds = (
        (cases.head(forecasts.fold.horizon) if alike else cases).group_by(_ROUND).agg(pl.col("lead").max(), due=due)
    )
    cells = (
        cases.with_row_index("case")
        .filter(scored)
        .group_by(*_ROUND, *patterns)
        .agg(
            "case",
            first_valid=pl.col("valid_time").min(),
            last_valid=pl.col("valid_time").max(),
            valid_times=pl.col("valid_time").n_unique(),
            n=pl.len(),
        )
        .join(rounds, on=_ROUND, nulls_equal=True)
        .sort(*_ROUND, *patterns)
        .with_columns(cell=pl.int_range(pl.len()).over(_ROUND), due=pl.max_horizontal("due", "round"))
    )
    rows = cells["case"].explode().to_numpy().astype(np.intp)
    return cells.drop("case", *patterns).with_columns(variable=pl.lit(variable)), rows


class _Sums:
    """Adds up values that come cell after cell, leaving NaN out."""

    def __init__(self, sizes: NDArray[np.number]) -> None:
        self._sizes = sizes.astype(np.intp)
        self._filled = np.flatnonzero(sizes)
        self._starts = (self._sizes.cumsum() - self._sizes)[self._filled]

    def __call__(self, values: Array | Mask) -> Array:
        sums = np.zeros((len(self._sizes), *values.shape[1:]))
        sums[self._filled] = np.add.reduceat(values, self._starts, dtype=float)
        return self(zero_filled(np.asarray(values, float))) if np.isnan(sums).any() and np.isnan(values).any() else sums

    def counted(self, values: Array) -> tuple[Array, Array]:
        """The sums, and how many values are in each. It overwrites NaN."""
        values[unknown := np.flatnonzero(np.isnan(values))] = 0
        return self(values), (self._sizes - np.diff(unknown.searchsorted(self._sizes.cumsum()), prepend=0)).astype(
            float
        )

    def firsts(self, values: Array) -> Array:
        return values[self._starts]

    def rows(self, which: Mask) -> "_Sums":
        return _Sums(self(which))


def _point_sums(total: _Sums, cases: pl.DataFrame, truth: Array, point: Array, loss: Array) -> dict[str, Array]:
    error = point - truth
    absolute, squared = np.abs(error), error**2
    sums = {"error": total(error), "absolute": total(absolute), "squared": total(squared)}
    sums["loss"], sums["n_loss"] = total.counted(loss)
    if "scale" not in cases.columns:
        return sums | {"n_scaled": np.zeros_like(sums["loss"])}
    sums["scaled_absolute"], sums["n_scaled"] = total.counted(np.divide(absolute, cases["scale"].to_numpy(), absolute))
    sums["scaled_squared"], _ = total.counted(np.divide(squared, cases["squared_scale"].to_numpy(), squared))
    return sums


def _quantile_sums(total: _Sums, truth: Array, quantiles: Array, levels: tuple[float, ...]) -> dict[str, Array]:
    given = ~np.isnan(quantiles.sum(axis=1))
    total, truth, quantiles, grid = total.rows(given), truth[given], quantiles[given], np.asarray(levels)
    if not given.any():
        return {"n_quantiles": total(truth)}
    low, high = (quantiles[:, levels.index(level)] for level in BAND)
    return {
        "n_quantiles": total(np.ones(len(truth))),
        "pinball": total(pinball(truth, quantiles, grid).mean(axis=1)),
        "crps_ensemble": total(crps_ensemble(truth, quantiles)),
        "crps_weighted": total(crps_weighted(truth, quantiles, grid)),
        "covered": total((low <= truth) & (truth <= high)),
        "pit": total(pit_histogram(truth, quantiles, grid)),
    }


def _reliability_sums(total: _Sums, outcome: Array, probability: Array) -> dict[str, Array]:
    inside = np.minimum(np.floor(probability * PIT_BINS), PIT_BINS - 1)[:, None] == np.arange(PIT_BINS)
    return {
        "n_quantiles": total(np.zeros(len(outcome))),
        "pit": total(inside),
        "bin_forecast": total(inside * probability[:, None]),
        "bin_outcome": total(inside * outcome[:, None]),
    }


def score_fold(backtest: Backtest, fold: Fold) -> pl.DataFrame:
    config, loss, levels = backtest.config, backtest.panel.loss, backtest.config.quantiles
    forecasts = backtest.forecasts(fold)
    truth = backtest.as_known(forecasts, backtest.cutoff).truth
    scored = ~np.isnan(truth)
    if not scored.any() or not forecasts.points:
        return SCORES.empty()
    cells, rows = _cells(config, backtest.panel.name, forecasts, scored)
    cases = forecasts.columns("lead", "scale", "squared_scale")[rows].rechunk()
    total, truth = _Sums(cells["n"].to_numpy()), truth[rows]
    cells = cells.with_columns(truth=total(np.abs(truth)))
    sample = None if loss == "pinball" else backtest.sample(forecasts)
    sampled = forecasts if sample is None else forecasts.rows(sample)
    in_sample = np.ones(len(truth), bool) if sample is None else sample[rows]
    sample_rows = rows if sample is None else (sample.cumsum() - 1)[rows[in_sample]]
    sample_total, sample_truth, tables = total.rows(in_sample), truth[in_sample], []
    calibration = (
        [] if loss == "brier" or not in_sample.any() else backtest.calibration(fold, sampled=sample is not None)
    )
    for method, points in forecasts.points.items():
        point, quantiles = points.take(rows), None
        if loss == "brier":
            spread = _reliability_sums(total, truth, point)
        elif not in_sample.any():
            spread = {"n_quantiles": np.zeros(cells.height)}
        else:
            quantiles = backtest.quantiles(sampled, method, calibration)[sample_rows]
            spread = _quantile_sums(sample_total, sample_truth, quantiles, levels)
        sums = _point_sums(total, cases, truth, point, promotion_loss(loss, cases, truth, point, quantiles, levels))
        given = ~np.isnan(total.firsts(point))  # a method has all of a cell or none
        tables.append(cells.hstack(pl.DataFrame(sums | spread | {"method": [method] * len(given), "given": given})))
    return SCORES.conform(pl.concat(tables, how="diagonal").filter("given"))


def join_folds(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One variable's folds as one table. A long round spans several folds, so each fold's cells get new numbers."""
    tables = list(tables)
    joined = pl.concat([SCORES.empty(), *tables], rechunk=True)
    counts = np.array([table["cell"].to_numpy().max(initial=0) for table in tables], dtype=np.int64) + 1
    used = np.repeat(counts.cumsum() - counts, [table.height for table in tables])
    return joined.with_columns(pl.col("cell") + pl.Series(used).cast(joined["cell"].dtype))
