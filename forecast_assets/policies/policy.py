"""What a policy supplies. The pipeline does the rest in the same way for all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.designs.base import Recipe
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.variables import Loss
from forecast_assets.core.tables import SLICE
from forecast_assets.methods.base import Method
from forecast_assets.policies.demotions import Demotion
from forecast_assets.scoring.demand_scores import Tally
from forecast_assets.scoring.slice_losses import Slices

Tables = Callable[[str], pl.DataFrame]  # an evaluation's stored tables, by name
FIGURES = [*SLICE, "method", "n", "backtest_error"]


@dataclass(frozen=True)
class Decision:
    """What a policy makes of one variable's demand backtest."""

    choices: pl.DataFrame  # CHOICES: a row per series of the served fold, with a null lead bucket
    series: pl.DataFrame  # SERIES: what a planner wants to know of each series
    candidates: pl.DataFrame  # CANDIDATES: each method's scores per series
    tallies: Mapping[str, Tally]  # for "all", "dense" and "sparse" series
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # stored with the evaluation, by name
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ballot:
    """An evaluation, beside what the decisions before it have handed on."""

    config: ProductConfig
    tables: Tables
    slices: Callable[[], Slices]
    losses: Mapping[str, Loss]
    identities: Mapping[str, str]
    incumbents: pl.DataFrame
    proofs: pl.DataFrame
    demoted_before: Sequence[Demotion]  # before this cutoff's hearing
    demotions: Sequence[Demotion]


@dataclass(frozen=True)
class Election:
    choices: pl.DataFrame  # CHOICES
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # committed with the decision, by name


class Policy(ABC):
    recipe: ClassVar[Recipe] = Recipe()
    # Whether the sequential tests decide, slice by slice. Otherwise they are only shown, and each series has a method.
    follows_evidence: ClassVar[bool] = False
    scores_past_choices: ClassVar[bool] = True  # a series' scores are of each fold's choice, not of today's method
    change_rule: ClassVar[str] = ""  # in words, what makes a series change its method

    @abstractmethod
    def methods(self, config: ProductConfig, variable: str = "", *, quantile_sources: bool = False) -> list[Method]:
        """The built-in methods that it needs, members before the combiners that need them."""

    def joined(self, config: ProductConfig, methods: Mapping[str, Method]) -> Mapping[str, Method]:
        """All of a product's methods, once its own have been told of the sources and of those that a config adds."""
        return methods

    @abstractmethod
    def choose(self, backtest: Backtest) -> Decision | None:
        """What follows from the backtest alone."""

    @abstractmethod
    def elect(self, ballot: Ballot) -> Election:
        """What is served, given also the proofs that stand and the methods that the live gate has demoted."""

    @abstractmethod
    def figures(self, tables: Tables) -> pl.DataFrame:
        """FIGURES: every method's backtest error in each slice. A squared loss is given by its root."""

    @abstractmethod
    def watched_groups(self, config: ProductConfig) -> list[str]:
        """The columns by which the live gate pools what was served."""

    def replacements(self, config: ProductConfig, tables: Tables, references: pl.DataFrame) -> pl.DataFrame:
        """Of the references' FIGURES, those that could replace a failing method."""
        return references
