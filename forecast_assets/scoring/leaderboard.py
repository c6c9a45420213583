"""The leaderboard, each method's comparison with each reference, and the diagnostics of calibration.

The board scores each method on its own cases and says how many they are; only the comparisons, which use the cases
that both methods forecast, say which of two is better. An undefined score is null.
"""

import warnings
from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.config.variables import Loss
from forecast_assets.core.tables import METHOD, PIT_BINS, SLICE, Table
from forecast_assets.scoring.metrics import METRICS
from forecast_assets.scoring.score_sums import METHOD_KEYS, SLICE_KEYS, method_totals, ratio
from forecast_assets.scoring.slice_losses import SliceLosses, Slices
from forecast_assets.stats.arrays import Array
from forecast_assets.stats.diebold_mariano import classic_diebold_mariano, diebold_mariano
from forecast_assets.stats.discoveries import benjamini_hochberg

_MIN_RELIABILITY_CASES = 20

LEADERBOARD = Table(
    "leaderboard",
    "Each method's scores in each slice, on the cases that it forecast, best first.",
    {
        **SLICE,
        **METHOD,
        "lead": (pl.Int32, "The slice's longest lead, in periods."),
        "is_reference": (pl.Boolean, "Whether it is named in advance as a method to beat."),
        "n": (pl.Int64, "Cases scored."),
        "coverage": (pl.Float64, "Their share of the cases that any method forecast."),
        "rounds": (pl.Int32, "The rounds among them whose truth is due."),
        "loss_name": (pl.String, "The promotion loss: absolute, squared, brier or pinball."),
        "loss": (pl.Float64, "The mean promotion loss."),
        "mae": (pl.Float64, "Mean absolute error."),
        "rmse": (pl.Float64, "Root mean squared error."),
        "bias": (pl.Float64, "Mean of forecast − truth."),
        "wape": (pl.Float64, "Absolute errors over absolute truth."),
        "mase": (pl.Float64, "Mean absolute scaled error."),
        "rmsse": (pl.Float64, "Root mean squared scaled error."),
        "n_quantiles": (pl.Int64, "Cases whose quantiles were scored."),
        "pinball": (pl.Float64, "Mean pinball loss over the grid."),
        "crps": (pl.Float64, "Twice the mean pinball loss."),
        "wis": (pl.Float64, "The weighted interval score: `crps` under the name that forecast hubs use."),
        "crps_weighted": (pl.Float64, "The classic CRPS that weights each level by its spacing."),
        "crps_ensemble": (pl.Float64, "The classic CRPS with quantiles as members. It rewards too narrow a spread."),
        "band_coverage": (pl.Float64, "The share of truth inside the 80% band."),
        "brier": (pl.Float64, "The Brier score, for probabilities."),
    },
)
COMPARISONS = Table(
    "comparisons",
    "Each method against each reference, on the cases that both forecast.",
    {
        **SLICE,
        **METHOD,
        "reference": (pl.String, "The method that it is compared with."),
        "n": (pl.Int64, "Common cases."),
        "rounds": (pl.Int32, "The rounds among them whose truth is due; the tests use these."),
        "overlap": (pl.Int32, "The rounds that a forecast spans."),
        "skill": (pl.Float64, "1 − loss(method) / loss(reference): the forecast value added."),
        "dm_statistic": (pl.Float64, "Diebold–Mariano with the long-run variance. Positive favours the method."),
        "dm_p": (pl.Float64, "Its two-sided p-value, for a single look."),
        "dm_q": (pl.Float64, "Its Benjamini–Hochberg q-value among all comparisons with this reference."),
        "classic_dm_statistic": (pl.Float64, "Diebold–Mariano as in R's dm.test. Positive favours the method."),
        "classic_dm_p": (pl.Float64, "Its two-sided p-value; too small when errors are autocorrelated."),
    },
)
DIAGNOSTICS = Table(
    "diagnostics",
    "PIT histograms of quantile forecasts, and reliability bins of probabilities.",
    {
        **SLICE,
        **METHOD,
        "diagnostic": (pl.String, "pit or reliability."),
        "bin": (pl.Int32, "From 0 to 9: bin b spans b/10 to (b + 1)/10."),
        "count": (pl.Float64, "The cases in the bin. A PIT spreads a case over several bins."),
        "share": (pl.Float64, "Their share of all cases; 0.1 in every bin of a calibrated PIT."),
        "forecast": (pl.Float64, "Reliability: the mean probability in the bin."),
        "observed": (pl.Float64, "Reliability: how often the event happened in the bin."),
    },
)

_SCORES = {name: metric.column for name, metric in METRICS.items() if name != "brier"}


def _context(slices: Slices, losses: Mapping[str, Loss]) -> pl.DataFrame:
    """What a row of the board needs that is not a sum of its own scores."""
    rows = []
    for part in slices.each:
        variable = part.key.variable
        of_slice = {
            **part.key._asdict(),
            "cases": int(part.scored.sum()),
            "loss_name": losses[variable],
            "is_probability": losses[variable] == "brier" or slices.config.semantics(variable) == "event",
        }
        for method, rounds in zip(part.methods, part.counted().rounds_forecast().tolist(), strict=True):
            rows.append({**of_slice, "method": method, "rounds": rounds, "is_reference": method in part.references})
    return pl.DataFrame(rows, schema_overrides=dict.fromkeys(METHOD_KEYS, pl.String))


def leaderboard(slices: Slices, losses: Mapping[str, Loss]) -> pl.DataFrame:
    if slices.scores.is_empty():
        return LEADERBOARD.empty()
    summed = sorted({name for score in _SCORES.values() for name in score.meta.root_names()})
    board = (
        method_totals(slices.scores, summed)
        .join(_context(slices, losses), on=METHOD_KEYS, nulls_equal=True)
        .with_columns(
            **_SCORES,
            lead=pl.col("lead").max().over(SLICE_KEYS),
            coverage=ratio("n", "cases"),
            brier=pl.when("is_probability").then(METRICS["brier"].column),
        )
    )
    return LEADERBOARD.conform(board).sort(
        "series", "variable", "lead", "lead_bucket", "loss", "method", nulls_last=True
    )


def _compare(losses: SliceLosses) -> pl.DataFrame:
    pairs = [(method, other) for method in losses.methods for other in losses.references if method != other]
    methods, references = [method for method, _ in pairs], [reference for _, reference in pairs]
    rows = losses.rows(methods), losses.rows(references)
    cases, skill = losses.skill(*rows)
    differences = losses.counted().differences(*rows)
    figures = {"n": cases, "skill": skill, "rounds": differences.rounds}
    for name, test in (("dm", diebold_mariano), ("classic_dm", classic_diebold_mariano)):
        statistics, p_values = np.full((2, len(pairs)), np.nan)
        for batch, series in differences.batches:
            outcome = test(series, losses.overlap)
            statistics[batch], p_values[batch] = outcome.statistic, outcome.p_value
        figures |= {f"{name}_statistic": statistics, f"{name}_p": p_values}
    constants = {name: [value] * len(pairs) for name, value in losses.key._asdict().items()}
    labels = {**constants, "method": methods, "reference": references}
    frame = pl.DataFrame(labels, schema=dict.fromkeys(labels, pl.String))
    return frame.hstack(pl.DataFrame({**figures, "overlap": np.full(len(pairs), losses.overlap)}))


def q_values(p_values: Array, references: NDArray[np.str_]) -> Array:
    """Benjamini–Hochberg within the comparisons with each reference."""
    adjusted = np.full(p_values.shape, np.nan)
    for reference in np.unique(references):
        adjusted[references == reference] = benjamini_hochberg(p_values[references == reference])
    return adjusted


def comparisons(slices: Slices) -> pl.DataFrame:
    if slices.scores.is_empty():
        return COMPARISONS.empty()
    table = pl.concat(_compare(part) for part in slices.each)
    adjusted = q_values(table["dm_p"].to_numpy(), table["reference"].to_numpy())
    return COMPARISONS.conform(table.with_columns(dm_q=pl.Series(adjusted)).fill_nan(None))


def _bins(scores: pl.DataFrame, columns: list[str], min_cases: int) -> pl.DataFrame:
    totals = method_totals(scores, columns).with_columns(cases=pl.col("pit").list.sum(), bin=pl.int_ranges(PIT_BINS))
    bins = totals.filter(pl.col("cases").round() >= min_cases).explode("bin", *columns)
    return bins.with_columns(count="pit", share=ratio("pit", "cases"))


def _pit(scores: pl.DataFrame) -> pl.DataFrame:
    return _bins(scores.filter(pl.col("bin_forecast").is_null()), ["pit"], 1)


def _reliability(scores: pl.DataFrame) -> pl.DataFrame:
    probabilities = scores.filter(pl.col("bin_forecast").is_not_null())
    bins = _bins(probabilities, ["pit", "bin_forecast", "bin_outcome"], _MIN_RELIABILITY_CASES)
    return bins.with_columns(forecast=ratio("bin_forecast", "pit"), observed=ratio("bin_outcome", "pit"))


_DIAGNOSTICS = {"pit": _pit, "reliability": _reliability}


def diagnostics(scores: pl.DataFrame) -> pl.DataFrame:
    """A diagnostic that cannot be made gives a `RuntimeWarning`, and the others stand."""
    binned = scores.select(*METHOD_KEYS, "round", "cell", "lead", "pit", "bin_forecast", "bin_outcome").drop_nulls(
        "pit"
    )
    tables = []
    for name, make in _DIAGNOSTICS.items():
        try:
            tables.append(make(binned).with_columns(diagnostic=pl.lit(name)))
        except (pl.exceptions.PolarsError, ValueError) as error:
            warnings.warn(f"The {name} diagnostic is left out: {error}", RuntimeWarning, stacklevel=2)
    return DIAGNOSTICS.concat(tables)
