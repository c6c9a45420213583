"""Each table's schema, declared once. Instants are UTC, and a period is named by its start."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import xor
from typing import Any

import polars as pl
import polars.selectors as cs

from forecast_assets.core.calendar import INSTANT

Column = tuple[Any, str]
_PART = 250_000  # rows


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    columns: Mapping[str, Column]

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: dtype for name, (dtype, _) in self.columns.items()})

    @cached_property
    def _empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)

    def empty(self) -> pl.DataFrame:
        return self._empty.clone()

    def of(self, rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
        return pl.DataFrame(list(rows), schema=self.schema)

    def conform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with exactly these columns and types. A missing column is null."""
        given = frame.schema
        changes = [
            (pl.col(name) if name in given else pl.repeat(None, pl.len())).cast(dtype).alias(name)
            for name, dtype in self.schema.items()
            if given.get(name) != dtype
        ]
        return (frame.with_columns(changes) if changes else frame)[self.schema.names()]

    def concat(self, frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
        parts = [self.conform(frame) for frame in frames] or [self.empty()]
        return parts[0] if len(parts) == 1 else pl.concat(parts)  # `concat` gives a literal column full memory


def distinct(frame: pl.DataFrame, column: str) -> pl.Series:
    """A column's values. Unlike `frame[column]`, it leaves a column that was made from a literal without memory."""
    return frame.select(pl.col(column).unique(maintain_order=True)).to_series()  # unordered, it sorts a copy of all


def lean(frame: pl.DataFrame) -> pl.DataFrame:
    """With a literal, which takes no memory, for each column of text or times that has one value throughout."""
    labels = cs.string() | cs.datetime()
    same = frame.select(labels.eq_missing(labels.first()).all()) if frame.height > 1 else ()
    return frame.with_columns(
        pl.lit(frame.select(pl.first(each.name)).item(), frame.schema[each.name]).alias(each.name)
        for each in same
        if each.item()
    )


def in_parts(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """At least one. Work on millions of rows at once takes several times their memory."""
    return (frame.slice(start, _PART) for start in range(0, max(frame.height, 1), _PART))


def may_repeat(frame: pl.DataFrame) -> bool:
    """False if no two rows are equal. Sorted hashes show that usual case in a fraction of the time and memory."""
    each = (pl.col(name).to_physical().hash(seed) for seed, name in enumerate(frame.columns))
    hashes = frame.lazy().select(reduce(xor, each)).collect().to_series().to_numpy(writable=True)
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def quantile_column(level: float) -> str:
    return f"q{level:g}"


KEY: dict[str, Column] = {
    "series": (pl.String, "What is forecast: the id columns' values, joined by ' | '."),
    "variable": (pl.String, "The quantity."),
}
CASE: dict[str, Column] = {
    **KEY,
    "issue_time": (INSTANT, "When the forecast was issued."),
    "valid_time": (INSTANT, "The start of the period that is forecast."),
}
LEAD: dict[str, Column] = {
    "lead": (pl.Int32, "Periods ahead."),
    "lead_bucket": (pl.String, "The lead's bucket."),
}
SLICE: dict[str, Column] = {
    "series": (pl.String, "The slice's series; null for all series."),
    "variable": KEY["variable"],
    "lead_bucket": (pl.String, "The slice's lead bucket; null for all leads."),
}
METHOD: dict[str, Column] = {"method": (pl.String, "The method's name.")}
PIT_BINS = 10

TRUTH = Table(
    "truth",
    "Observations with the time at which each became known. A revision is a further row.",
    {
        **KEY,
        "time": (INSTANT, "The start of the period, or a raw sample's stamp."),
        "value": (pl.Float64, "The observation; null when it is unknown or flagged."),
        "known_at": (INSTANT, "When this vintage became known."),
    },
)
PANEL = Table(
    "panel",
    "Every series and period as known at the cutoff.",
    {**KEY, "time": (INSTANT, "The start of the period."), "value": (pl.Float64, "Null when unknown.")},
)
SOURCES = Table(
    "sources",
    "Other people's forecasts, as issued.",
    {
        "source": (pl.String, "Who made the forecast."),
        **CASE,
        "quantile_level": (pl.Float64, "Null for a point forecast or a probability."),
        "value": (pl.Float64, "The forecast."),
    },
)
SCORES = Table(
    "scores",
    "Sums of errors per slice, round, cell and method. Any mean on any methods' common cases follows from them.",
    {
        **SLICE,
        "round": (INSTANT, "The end of the round in which the cases were issued."),
        "cell": (pl.Int32, "Within a slice and round, the cases that exactly the same methods forecast."),
        **METHOD,
        "due": (INSTANT, "When the last truth of this slice and round is due."),
        "lead": (pl.Int32, "The longest lead of this slice and round."),
        "first_valid": (INSTANT, "The cell's first valid time."),
        "last_valid": (INSTANT, "The cell's last valid time."),
        "valid_times": (pl.Int32, "The cell's distinct valid times."),
        "n": (pl.Int32, "The cell's cases that have truth."),
        "loss": (pl.Float64, "Sum of the promotion loss. For demand it is scaled per series."),
        "n_loss": (pl.Int32, "Cases where that loss is defined; the same for all of a cell's methods."),
        "error": (pl.Float64, "Sum of forecast − truth."),
        "absolute": (pl.Float64, "Sum of absolute errors."),
        "squared": (pl.Float64, "Sum of squared errors."),
        "truth": (pl.Float64, "Sum of absolute truth."),
        "n_scaled": (pl.Int32, "Cases that have a MASE scale."),
        "scaled_absolute": (pl.Float64, "Sum of absolute errors over the MASE scale."),
        "scaled_squared": (pl.Float64, "Sum of squared errors over the squared RMSSE scale."),
        "n_quantiles": (pl.Int32, "Cases whose quantiles were scored."),
        "pinball": (pl.Float64, "Sum of the mean pinball loss over the grid."),
        "crps_ensemble": (pl.Float64, "Sum of the CRPS with the quantiles as ensemble members."),
        "crps_weighted": (pl.Float64, "Sum of the CRPS with pinball losses weighted by the levels' spacing."),
        "covered": (pl.Int32, "Cases inside the 80% band."),
        "pit": (pl.List(pl.Float32), "Counts in 10 bins of the PIT, or of a probability forecast."),
        "bin_forecast": (pl.List(pl.Float32), "Probabilities only: the sum of forecasts in each bin."),
        "bin_outcome": (pl.List(pl.Float32), "Probabilities only: the events in each bin."),
    },
)
STAGE: dict[str, Column] = {
    "stage": (pl.String, "on trial or proved, for a candidate that policy gate has promoted; otherwise null."),
}
CHOICES = Table(
    "choices",
    "What a policy would serve in each slice, and why.",
    {
        **SLICE,
        **METHOD,
        "reason": (pl.String, "Why, in words."),
        "rule": (pl.String, "The policy or gate rule that decided."),
        "n": (pl.Int64, "The backtest cases behind the decision."),
        "backtest_error": (pl.Float64, "The method's mean promotion loss on them; the root of a squared loss."),
        "retained": (pl.Boolean, "Whether it stays as the incumbent although another method leads."),
        **STAGE,
    },
)
SERIES = Table(
    "series",
    "Each demand series: its class, its method and why, and how well the policy did on it.",
    {
        **KEY,
        "demand_class": (pl.String, "smooth, erratic, intermittent or lumpy."),
        **METHOD,
        "reason": CHOICES.columns["reason"],
        "fallback_reason": (pl.String, "Why the policy's usual choice could not be made; null if it could."),
        "band": (pl.String, "Where the band comes from."),
        "validated": (pl.Boolean, "Whether the series took part in a backtest."),
        "mase": (pl.Float64, "The policy's backtest MASE."),
        "wape": (pl.Float64, "The policy's backtest WAPE."),
        "score_note": (pl.String, "Why a score is null."),
        "actual": (pl.Float64, "The absolute truth of the policy's backtest cases, added up."),
        "error": (pl.Float64, "Forecast − truth on them, added up. Over `actual`, it is the bias."),
        "absolute_error": (pl.Float64, "Their absolute errors, added up. Over `actual`, it is the WAPE."),
        "baseline_method": (pl.String, "SeasonalNaive, or HistoricAverage where no history is long enough for it."),
        "compared_mase": (pl.Float64, "The policy's MASE on the cases that the baseline also forecast."),
        "baseline_mase": (pl.Float64, "The baseline's MASE on those cases."),
        "compared_rmsse": (pl.Float64, "The policy's RMSSE on them."),
        "baseline_rmsse": (pl.Float64, "The baseline's RMSSE on them."),
    },
)
CANDIDATES = Table(
    "candidates",
    "Each method's backtest scores on each demand series.",
    {
        **KEY,
        **METHOD,
        "n": (pl.Int32, "Cases scored."),
        "mase": (pl.Float64, "Mean absolute scaled error; null with no scale."),
        "rmsse": (pl.Float64, "Root mean squared scaled error; null with no scale."),
        "wape": (pl.Float64, "Absolute errors over absolute truth; null when all truth is 0."),
    },
)
