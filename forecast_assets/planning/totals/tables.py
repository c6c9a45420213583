"""The tables of totals, and the backtest that chooses how they are reconciled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs

from forecast_assets.backtest.fitting import bounded
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import CASE, KEY, Table
from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import Counts, ratio
from forecast_assets.planning.bands import with_bands_moved
from forecast_assets.planning.levels import SERIES_LEVEL, Levels
from forecast_assets.planning.stored import kept
from forecast_assets.planning.totals.bands import band_offsets
from forecast_assets.planning.totals.own import summed_history
from forecast_assets.planning.totals.reconciliation import BOTTOM_UP, WAYS, full_move, gaps
from forecast_assets.planning.trials import Trial
from forecast_assets.store.store import Store

_TOTAL = {
    "level": (pl.String, "`total`, or the level's columns joined by a comma."),
    "total": (pl.String, "Its values in those columns, joined by ' | '."),
    "variable": KEY["variable"],
    "valid_time": CASE["valid_time"],
}
TOTALS = Table(
    "totals",
    "Each total's forecast: the sum of its series in `forecasts`. Its band comes from its own errors.",
    {
        **_TOTAL,
        "forecast": (pl.Float64, "The sum."),
        "lo_80": (pl.Float64, "The lower end of the 80% band."),
        "hi_80": (pl.Float64, "Its upper end."),
    },
)
TOTALS_ACCURACY = Table(
    "totals_accuracy",
    "Each way of reconciling, at each level, in the backtest.",
    {
        "variable": KEY["variable"],
        "way": (pl.String, ", ".join(way.name for way in WAYS) + "."),
        "used": (pl.Boolean, "Whether the forecasts are reconciled in this way."),
        "level": (pl.String, "The level; `series` for the series themselves."),
        "totals": (pl.Int64, "How many it has."),
        "rmsse": (pl.Float64, "Their mean RMSSE, scaled by the change from one period to the next."),
        "wape": (pl.Float64, "Their errors as a share of their demand."),
    },
)
BANDS = Table(
    "total_bands",
    "How far each total's band reaches.",
    {**_TOTAL, "below": (pl.Float64, "Below the forecast."), "above": (pl.Float64, "Above it.")},
)
MOVES = Table(
    "moves",
    "What reconciling adds to the served forecasts.",
    {**CASE, "move": (pl.Float64, "As a share of the forecast's size.")},
)
_MOST_OWN = 600  # totals that are forecast in their own right
_LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Reconciled:
    moves: pl.DataFrame
    bands: pl.DataFrame
    accuracy: pl.DataFrame


def forecast_alone(levels: Levels) -> Counts:
    """The totals that get their own forecasts: whole levels from the top, as fine ones cost much and add little."""
    totals = levels.totals.with_row_index().filter(pl.col("size") > 1)
    counts = totals.group_by("level", maintain_order=True).len().sort("len", maintain_order=True)
    taken = counts.filter(pl.col("len").cum_sum() <= _MOST_OWN)["level"]
    return totals.filter(pl.col("level").is_in(taken.implode()))["index"].cast(pl.Int64).to_numpy()


def _errors(levels: Levels, trial: Trial, point: Array) -> Array:
    """Of the totals, then the series. A series that was not forecast still counts, and one with no truth does not."""
    error = trial.truth - np.nan_to_num(point)
    known = levels.matrix @ (~np.isnan(error)).astype(np.float64) > 0
    return np.vstack([np.where(known, levels.matrix @ np.nan_to_num(error), np.nan), error])


def _mean(values: Array) -> Array:
    return ratio(np.nansum(values, axis=1), (~np.isnan(values)).sum(axis=1))


def _accuracy(levels: Levels, trials: Sequence[Trial], history: Array, points: Sequence[Array]) -> pl.DataFrame:
    """By level. `history` holds the totals' and then the series'."""
    error = np.hstack([_errors(levels, trial, point) for trial, point in zip(trials, points, strict=True)])
    truth = np.hstack([_errors(levels, trial, trial.point * 0) for trial in trials])
    begun = np.where(np.logical_or.accumulate(np.abs(history) > 0, axis=1), history, np.nan)
    rows = pl.DataFrame(
        {
            "level": levels.totals["level"].extend_constant(SERIES_LEVEL, len(levels.series)),
            "rmsse": np.sqrt(ratio(_mean(error**2), _mean(np.diff(begun) ** 2))),
            "missed": np.nansum(np.abs(error), axis=1),
            "sold": np.nansum(np.abs(truth), axis=1),
        },
        nan_to_null=True,
    )
    is_named = (levels.peers == len(levels.series)).any()
    return (
        (rows.head(levels.totals.height) if is_named else rows)
        .group_by("level", maintain_order=True)
        .agg(
            pl.mean("rmsse"), totals=pl.len(), wape=pl.when(pl.sum("sold") > 0).then(pl.sum("missed") / pl.sum("sold"))
        )
    )


def reconcile(
    config: ProductConfig,
    variable: str,
    levels: Levels,
    trials: Sequence[Trial],
    forecast_own: Callable[[pl.Series, Sequence[Array]], list[Array]],
) -> Reconciled:
    """`forecast_own` is given some totals' names and their history at each trial."""
    alone, bounds, last = forecast_alone(levels), config.bounds(variable), trials[-1]
    histories, matrix = [summed_history(levels.matrix, each) for each in trials], levels.matrix[alone]
    names = levels.totals.select(pl.format("{}: {}", "level", "total")).to_series()
    points = [each.point for each in trials]
    ways = {BOTTOM_UP: points}
    if len(alone) and len(trials) > 1:
        differences = gaps(matrix, points, forecast_own(names[alone], [each[alone] for each in histories]))
        moves = [
            full_move(matrix, point, gap, levels.peers[alone]) for point, gap in zip(points, differences, strict=True)
        ]
        ways = {
            way: [bounded(way.moved(point, move), bounds) for point, move in zip(points, moves, strict=True)]
            for way in WAYS
        }
    history = np.vstack([histories[-1], last.history])
    scores = {way: _accuracy(levels, trials, history, each) for way, each in ways.items()}
    means = {way: each.select(pl.mean("rmsse")).item() or 0.0 for way, each in scores.items()}
    used = min(ways, key=lambda way: means[way] * (1 + _LEAST_GAIN * (way != BOTTOM_UP)))

    count = levels.totals.height
    sums = [levels.matrix @ np.nan_to_num(point) for point in ways[used]]
    errors = [_errors(levels, trial, point)[:count] for trial, point in zip(trials, ways[used], strict=True)]
    added = sums[-1] - levels.matrix @ np.nan_to_num(last.point)
    below, above = band_offsets(config, levels.peers, trials, histories, sums, errors, added)
    steps = pl.select(valid_time=config.calendar.start(pl.int_range(last.fold.end, last.fold.end + last.fold.horizon)))
    steps = steps.with_columns(variable=pl.lit(variable), issue_time=pl.lit(last.fold.origin))

    move = ratio(ways[used][-1] - last.point, np.abs(last.point))

    def by_step(rows: pl.DataFrame, **columns: Array) -> pl.DataFrame:
        crossed = rows.join(steps, how="cross", maintain_order="left_right")
        return crossed.with_columns(**{name: each.ravel() for name, each in columns.items()}).fill_nan(None)

    return Reconciled(
        MOVES.conform(by_step(levels.series.to_frame(), move=move).filter(pl.col("move") != 0)),
        BANDS.conform(by_step(levels.totals, below=below, above=above)),
        TOTALS_ACCURACY.concat(
            each.with_columns(variable=pl.lit(variable), way=pl.lit(way.name), used=way == used)
            for way, each in scores.items()
        ),
    )


def _floor(config: ProductConfig, rows: pl.DataFrame) -> pl.Expr:
    floors = {name: 0.0 for name in rows["variable"].unique() if config.bounds(name)[0] == 0}
    return pl.col("variable").replace_strict(floors, default=-np.inf, return_dtype=pl.Float64)


def reconciled(store: Store, config: ProductConfig, served: pl.DataFrame, *, past: bool = False) -> pl.DataFrame:
    """Served rows as they are published, or were in the `past`, whether or not there are still totals."""
    issues = served["issue_time"].unique() if config.totals or past else ()
    found = (kept(store, issued, MOVES.name) for issued in issues)
    return moved_by(MOVES.concat(each for each in found if each is not None), config, served)


def moved_by(moves: pl.DataFrame, config: ProductConfig, served: pl.DataFrame) -> pl.DataFrame:
    """A band is stretched with its forecast, or shifted if it can be negative."""
    if moves.is_empty():
        return served
    rows, move = served.join(moves, on=list(CASE), how="left", maintain_order="left"), pl.col("move").fill_null(0)
    return rows.with_columns(
        pl.when(_floor(config, rows) == 0)
        .then(pl.col(name) * (1 + move).clip(0))
        .otherwise(pl.col(name) + move * pl.col("forecast").abs())
        for name in cs.expand_selector(rows, cs.matches(r"^(forecast|.._80|q0\.\d+)$"))
    ).drop("move")


def totals_table(config: ProductConfig, levels: Levels, forecasts: pl.DataFrame, bands: pl.DataFrame) -> pl.DataFrame:
    summed = [name for name in forecasts["variable"].unique() if config.semantics(name) == "sum"]
    sums = levels.sums(
        forecasts.filter(pl.col("variable").is_in(summed)), ["variable", "valid_time"], ["forecast", "statistical"]
    )
    rows, old = sums.join(bands, on=list(_TOTAL), how="left", maintain_order="left"), pl.col("statistical")
    rows = rows.with_columns(lo_80=(old - pl.col("below")).clip(_floor(config, rows)), hi_80=old + pl.col("above"))
    return TOTALS.conform(with_bands_moved(rows, {name: (config.bounds(name)[0], None) for name in summed}))
