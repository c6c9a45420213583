"""What a demand policy supplies. The pipeline does the rest in the same way for all of them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

import polars as pl

from forecast_assets.backtest.records import FoldForecasts, ScoredFold, Window
from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import Array, Method


@dataclass(frozen=True)
class Backtest:
    """A partition's folds, oldest first, with the truth known at its cutoff. The last is the one to be served.

    Folds can differ in their series and in the methods that they hold.
    """

    config: ProductConfig
    methods: Mapping[str, Method]
    folds: Sequence[ScoredFold]
    as_known: Callable[[FoldForecasts, datetime], ScoredFold]  # a fold with the truth known at an earlier time


@dataclass(frozen=True)
class Accuracy:
    """The out-of-sample error of a policy as a whole, beside seasonal naive's on the same cases. None is undefined."""

    series: int = 0
    folds: int = 0
    steps: int = 0  # how many of the served steps were backtested
    mase: float | None = None  # the mean over series
    median_mase: float | None = None
    rmsse: float | None = None
    wape: float | None = None
    bias: float | None = None  # total forecast over total truth, minus 1
    naive_mase: float | None = None
    naive_median_mase: float | None = None
    naive_rmsse: float | None = None
    naive_wape: float | None = None


@dataclass(frozen=True)
class Decision:
    choices: pl.DataFrame  # CHOICES: a row per series of the served fold, with a null lead bucket
    series: pl.DataFrame  # SERIES: what a planner wants to know of each series
    candidates: pl.DataFrame  # CANDIDATES: each method's scores per series
    accuracy: Mapping[str, Accuracy]  # for "all", "dense" and "sparse" series
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # stored with the evaluation, by name
    warnings: tuple[str, ...] = ()


class DemandPolicy(Protocol):
    def methods(self, config: ProductConfig) -> list[Method]:
        """The built-in methods that it needs, members before the combiners that need them."""

    def plan(self, config: ProductConfig, first: int, end: int, served: Collection[int]) -> list[Window]:
        """Windows for a panel of periods first…end − 1, oldest first, closing with the served one at `end`.

        `served` holds the ends of the windows that earlier committed partitions served.
        """

    def choose(self, backtest: Backtest) -> Decision: ...

    def quantiles(
        self, config: ProductConfig, earlier: Sequence[ScoredFold], fold: FoldForecasts, method: str
    ) -> Array:
        """A method's quantiles for a fold, (cases, levels), from earlier folds with the truth known at its origin."""
