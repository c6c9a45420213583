"""What a kind of product decides about its backtest. Storing, scoring, auditing and serving are the same for all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import ClassVar, Literal, Self

import polars as pl

from forecast_assets.backtest.bands.demand import calibrated
from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.designs.windows import on_the_grid
from forecast_assets.backtest.records import Fold, FoldForecasts, ScoredFold, Window
from forecast_assets.backtest.teaching import Teaching
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import Array, Method
from forecast_assets.panel.packed import Packed
from forecast_assets.panel.panel import VariablePanel
from forecast_assets.panel.truth import Truth

OutcomeName = Literal["evaluated", "pending", "held", "not_applicable", "failed"]
Before = Callable[[Fold, bool], list[ScoredFold]]  # the folds before one, or a recent sample, as known at its origin


@dataclass(frozen=True)
class Outcome:
    name: OutcomeName
    reason: str = ""


@dataclass(frozen=True)
class Recipe:
    """How demand is backtested. A classic rule comes with its customary windows and bands."""

    # For periods first…end − 1 and the ends of the windows served before: oldest first, closing with one at `end`.
    windows: Callable[[ProductConfig, int, int, Collection[int]], list[Window]] = on_the_grid
    bands: Callable[[Sequence[ScoredFold], FoldForecasts, str, Sequence[float]], Array] = calibrated
    reads_shapes: bool = True  # or else models get the sales as recorded
    keeps_lessons: bool = False  # whether the served fold takes up what the fold before it learnt


@dataclass
class Fitter:
    """One variable's methods, where their fits are kept and made, and a count of those that had to be made."""

    methods: Mapping[str, Method]
    cache: ForecastCache
    workers: Workers
    fits: int = 0

    def of_scope(self, *scopes: str) -> list[Method]:
        return [method for method in self.methods.values() if method.scope in scopes]


@dataclass(frozen=True)
class Sample:
    """The part of a backtest that the poisoning sentinel makes again."""

    origin: datetime  # training targets known after this are poisoned
    issued_by: datetime  # so is every input known after this, and cases issued by then are compared
    cutoff: datetime  # of the sampled backtest, whose last fold is the sampled one
    later: datetime  # a cutoff whose last fold does see the poison
    series: pl.Series
    folds: int = 1  # how many of the last folds are forecast
    since: datetime | None = None
    sources_by: datetime | None = None  # in place of `issued_by`, where sources' forecasts count a little later
    idle: Collection[str] = ()  # built-in models that apply to none of the panel, though they might to a sample


class Design(ABC):
    """One variable's cases and folds, at any cutoff up to `until`."""

    issues_at_cutoffs: ClassVar[bool]  # or else forecasts are issued all through a partition
    is_of_sales: ClassVar[bool] = False  # its series then have volumes and shapes, and each has a scale of its own
    baseline: ClassVar[str]  # the plain method against which gains are stated
    outcome_key: ClassVar[tuple[str, ...]]  # served rows that agree on these columns have one outcome

    def __init__(self, panel: VariablePanel, until: datetime, recipe: Recipe) -> None:
        self.panel, self.until, self.recipe = panel, until, recipe
        self.config, self.bounds = panel.config, panel.config.bounds(panel.name)

    @property
    def truth(self) -> Truth:
        return self.panel.truth

    def lightened(self) -> Self:
        """With the truth as arrays alone. Only the audit reads its rows, which take twice the memory."""
        no_rows = partial(Packed, self.panel.packed.rows.clear())
        panel = replace(self.panel, read_packed=no_rows, recent=None, targets=self.truth)
        return type(self)(panel, self.until, self.recipe)

    @abstractmethod
    def outcome(self, cutoff: datetime) -> Outcome:
        """Whether there is anything to evaluate, given that the truth which is due has arrived."""

    @abstractmethod
    def plan(self, cutoff: datetime, served: Sequence[datetime]) -> list[Fold]:
        """Oldest first. `served` holds the cutoffs of the partitions committed before this one."""

    def teacher(self, plan: Sequence[Fold]) -> Fold | None:
        """The fold whose lessons the plan's last takes up, if it does not learn everything itself."""
        return None

    def deadline(self, origin: datetime) -> datetime:
        """The last issue time at which a source's forecast counts for an origin."""
        return origin

    def with_sources_until(self, fold: Fold, time: datetime) -> Fold:
        """The fold with all that its sources had issued for it by a time."""
        return fold

    def source_issue_times(self, forecasts: FoldForecasts, source: str) -> pl.Series | None:
        """When a source issued its forecast of each case, if that is not the case's own issue time."""
        return None

    @abstractmethod
    def forecast_inputs(self, fold: Fold, earlier: Sequence[Fold]) -> object:
        """Identifies all the data that a fold's forecasts depend on."""

    @abstractmethod
    def score_inputs(self, fold: Fold, cutoff: datetime) -> object:
        """Identifies the further data that its scores depend on."""

    @abstractmethod
    def cases(self, fold: Fold) -> pl.DataFrame:
        """The frame that combiners are given for the fold."""

    @abstractmethod
    def forecast(
        self, folds: Sequence[Fold], fitter: Fitter, before: Before, teaching: Teaching | None = None
    ) -> Iterator[FoldForecasts]:
        """Every method's forecasts, fold after fold. `before` is asked only for folds that were yielded or stored."""

    def forecast_now(self, fold: Fold, fitter: Fitter) -> FoldForecasts | None:
        """An issue at the fold's very end, where that is newer than the fold's own."""
        return None

    @abstractmethod
    def calibrating(self, earlier: Sequence[Fold], fold: Fold) -> Sequence[Fold]:
        """Those of the earlier folds whose errors set a fold's bands."""

    @abstractmethod
    def bands(self, earlier: Sequence[ScoredFold], forecasts: FoldForecasts, method: str) -> Array:
        """A method's quantiles, (cases, levels): its own where it gave any, and else from its earlier errors."""

    @abstractmethod
    def violations(self, fold: Fold) -> list[str]:
        """What the fold breaks of the invariants, judged from the panel's rows and not from its own arrays."""

    @abstractmethod
    def sample(self, plan: Sequence[Fold], methods: Mapping[str, Method]) -> Sample | None:
        """None if there is too little history to hide any."""

    @staticmethod
    @abstractmethod
    def current(served: pl.DataFrame, config: ProductConfig) -> pl.DataFrame:
        """Of served rows, each series' newest forecast of every period that is still ahead."""
