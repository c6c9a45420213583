"""What the store holds for a product, prepared for backtests: per variable, its truth and its sources.

Preparing is causal: each prepared row depends only on stored rows that were known by its own `known_at` or issue time.
So one panel serves every cutoff. The poisoning sentinel checks this by preparing it again from poisoned rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.variables import Loss
from forecast_assets.core.identity import Hashes, row_hashes
from forecast_assets.core.tables import SOURCES, TRUTH, distinct
from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.intake.periods.semantics import truth_periods
from forecast_assets.intake.sources.periods import source_periods
from forecast_assets.methods.base import Array
from forecast_assets.panel.covariates.given import PanelCovariates
from forecast_assets.panel.crossed import Crossed
from forecast_assets.panel.packed import Packed
from forecast_assets.panel.truth import Truth, micros, unpack_truth


@dataclass(frozen=True)
class Stored:
    """The rows that intake stored, under the files' own variable names and stamps."""

    truth: pl.DataFrame
    sources: pl.DataFrame
    zeros_until: datetime | None  # set when a period with no row means zero
    covariates: pl.DataFrame = field(default_factory=COVARIATES.empty)


@dataclass(frozen=True)
class VariablePanel:
    config: ProductConfig
    name: str
    read_packed: Callable[[], Packed]  # its vintages
    sources: pl.DataFrame  # in order of issue time
    zeros_until: datetime | None
    covariates: PanelCovariates
    targets: Truth | None = None  # in place of the vintages, for the sentinel
    opened: pl.DataFrame | None = None  # of a shard: when each period's first value became known, in any shard
    recent: Packed | None = None  # the vintages of its latest periods, where the others are read on first use

    @cached_property
    def packed(self) -> Packed:
        return self.read_packed()

    @cached_property
    def _recent_truth(self) -> Truth | None:
        return Truth(self.config, self.name, self.recent, self.zeros_until, self.opened) if self.recent else None

    @cached_property
    def truth(self) -> Truth:
        return self.targets or Truth(self.config, self.name, self.packed, self.zeros_until, self.opened)

    @cached_property
    def vintages(self) -> pl.DataFrame:
        return unpack_truth(self.config, self.name, self.packed)

    def outcomes(self, cases: pl.DataFrame | Crossed, as_of: datetime) -> Array:
        """What the cases are scored on; NaN where that is not known."""
        truth = recent if (recent := self._recent_truth) and recent.covers(cases, as_of) else self.truth
        return self.covariates.scored(cases, truth.at(truth.locate(cases), as_of), as_of)

    @cached_property
    def gives_quantiles(self) -> bool:
        """Judged by the earliest issue, so that a source that joins later does not change the past."""
        if self.config.variable(self.name).loss == "pinball":
            return True
        earliest = self.sources.filter(pl.col("issue_time") == pl.col("issue_time").min())
        return earliest["quantile_level"].is_not_null().any()

    @property
    def loss(self) -> Loss:
        if configured := self.config.variable(self.name).loss:
            return configured
        if self.config.semantics(self.name) == "event":
            return "brier"
        if self.config.kind == "demand":
            return "squared"
        return "pinball" if self.gives_quantiles else "absolute"

    @cached_property
    def first_issues(self) -> dict[str, datetime]:
        return dict(self.sources.group_by("source").agg(pl.col("issue_time").min()).sort("source").iter_rows())

    @cached_property
    def _source_digests(self) -> Hashes:
        return np.concatenate([np.zeros(1, np.uint64), row_hashes(self.sources).cumsum()])

    def _issued(self, by: datetime) -> int:
        return int(np.searchsorted(self.sources["issue_time"].to_physical().to_numpy(), micros(by), side="right"))

    def last_issue(self, by: datetime) -> datetime | None:
        return self.sources["issue_time"][count - 1] if (count := self._issued(by)) else None

    def digest(self, as_of: datetime, issued_by: datetime | None = None) -> tuple[object, ...]:
        """Identifies the truth and the covariates known by a time, and the forecasts issued by then or by another."""
        covariates = self.covariates.digest(as_of, (self.truth.span(as_of) or (0, 0))[1])
        return self.truth.digest(as_of), int(self._source_digests[self._issued(issued_by or as_of)]), *covariates


@dataclass(frozen=True)
class Panel:
    """Of one shard's series. It has all the sources, so every shard has the same methods."""

    read_stored: Callable[[], Stored]
    read_packed: Callable[[], Packed]  # the truth at the product's periods and variable names, as `sources` is
    sources: pl.DataFrame
    variables: dict[str, VariablePanel]  # those that have truth
    flags: pl.DataFrame  # what quality control nulled

    @property
    def stored(self) -> Stored:
        return self.read_stored()

    @property
    def packed(self) -> Packed:
        return self.read_packed()

    @property
    def truth(self) -> pl.DataFrame:
        return TRUTH.concat(each.vintages for each in self.variables.values())

    @classmethod
    def prepare(cls, config: ProductConfig, stored: Stored) -> "Panel":
        periods = truth_periods(TRUTH.conform(stored.truth), config)
        sources = source_periods(SOURCES.conform(stored.sources), config).sort("issue_time").rechunk()
        return cls.of(config, lambda: stored, stored.zeros_until, Packed(periods.truth), sources, periods.flags)

    @classmethod
    def of(
        cls,
        config: ProductConfig,
        read_stored: Callable[[], Stored],
        zeros_until: datetime | None,
        truth: Packed,
        sources: pl.DataFrame,
        flags: pl.DataFrame,
        read_covariates: Callable[[], Packed] | None = None,
    ) -> "Panel":
        """From tables that are prepared already. Most steps need no covariates, so those are read on first use."""
        covariates = PanelCovariates(config, read_covariates or (lambda: Packed(read_stored().covariates)))
        variables = {}
        for name in sorted({*distinct(truth.rows, "variable"), *distinct(truth.runs, "name")}):
            own, issued = truth.named("variable", name), sources.filter(variable=name).rechunk()
            until = zeros_until if config.semantics(name) == "sum" else None
            variables[name] = VariablePanel(
                config, name, partial(Packed, own.rows, own.runs), issued, until, covariates
            )
        return cls(read_stored, lambda: truth, sources, variables, flags)

    def end_of(self, read_whole: Callable[[], Packed]) -> "Panel":
        """This panel as the latest periods of a longer truth. Scoring and serving seldom need the rest of that."""
        whole = cache(read_whole)

        def named(name: str) -> Packed:
            return whole().named("variable", name)

        variables = {
            name: replace(each, read_packed=partial(named, name), recent=each.packed)
            for name, each in self.variables.items()
        }
        return replace(self, read_packed=whole, variables=variables)
