"""A product's backtests over one archive: each variable's methods, and its folds at any cutoff up to a last one."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property

from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.issue_folds import IssueFolds, Issues
from forecast_assets.backtest.origin_folds import OriginFolds
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.threads import in_threads
from forecast_assets.methods.base import Method
from forecast_assets.methods.registry import identities
from forecast_assets.panel.archive import Archive, VariableArchive
from forecast_assets.pipeline.methods import check_exclusions, demand_policy, product_methods
from forecast_assets.pipeline.partitions import Outcome
from forecast_assets.serving.releases import method_key
from forecast_assets.store.project import Product


class Backtests:
    def __init__(self, product: Product, archive: Archive, until: datetime, workers: Workers) -> None:
        self.product, self.config, self.archive = product, product.config, archive
        self._until, self.workers = until, workers
        check_exclusions(self.config, archive.stored.sources["source"].unique())
        self._methods = {name: product_methods(product, variable) for name, variable in archive.variables.items()}
        self._identities = {name: identities(methods) for name, methods in self._methods.items()}

    def _cache(self, variable: str) -> ForecastCache:
        prefix = f"forecasts/{self.config.provenance}/{fingerprint(variable)}"
        return ForecastCache(self.product.store, self._identities[variable], prefix)

    @cached_property
    def _issues(self) -> dict[str, Issues]:
        def of(name: str) -> Issues:
            return Issues(variables[name], self._methods[name], self._until, self._cache(name), self.workers)

        variables = self.archive.variables
        return dict(zip(variables, in_threads(of, variables), strict=True))

    def methods(self, variable: str, cutoff: datetime) -> dict[str, Method]:
        """A source is a method from its first issue on."""
        first_issues = self.archive.variables[variable].first_issues
        return {
            name: each for name, each in self._methods[variable].items() if first_issues.get(name, cutoff) <= cutoff
        }

    def identities(self, variable: str, cutoff: datetime) -> dict[str, str]:
        return {name: self._identities[variable][name] for name in self.methods(variable, cutoff)}

    def fingerprints(self, cutoff: datetime) -> dict[str, str]:
        return {
            method_key(variable, name): identity
            for variable in self.variables(cutoff)
            for name, identity in self.identities(variable, cutoff).items()
        }

    def variables(self, cutoff: datetime) -> list[str]:
        """Those that have something to forecast by a cutoff. An unusable one does not block the others."""
        if self.config.kind == "demand":
            return [name for name, variable in self.archive.variables.items() if variable.truth.span(cutoff)]
        return [name for name, issues in self._issues.items() if (issues.first_issue or self._until) < cutoff]

    def folds(self, variable: str, cutoff: datetime, served: Sequence[datetime]) -> Folds:
        """`served` holds the cutoffs of the partitions committed before this one."""
        methods = self.methods(variable, cutoff)
        if self.config.kind != "demand":
            return IssueFolds(self._issues[variable], methods, cutoff)
        planner, archive = demand_policy(self.config.policy), self.archive.variables[variable]
        return OriginFolds(
            archive, methods, cutoff, planner=planner, served=served, cache=self._cache(variable), workers=self.workers
        )

    def rebuild(self, archive: VariableArchive, methods: Mapping[str, Method], cutoff: datetime) -> Folds:
        """A backtest of other rows, in this process and with no stored forecasts, for the leakage audit."""
        nothing, here = ForecastCache(None, {}), Workers()
        if self.config.kind != "demand":
            return IssueFolds(Issues(archive, methods, cutoff, nothing, here), methods, cutoff)
        return OriginFolds(
            archive, methods, cutoff, planner=demand_policy(self.config.policy), served=(), cache=nothing, workers=here
        )

    def outcome(self, cutoff: datetime) -> Outcome:
        """Whether there is anything to evaluate, given that the truth which is due has arrived."""
        variables = self.variables(cutoff)
        if not variables:
            return Outcome("not_applicable", "Nothing was known or issued by the cutoff.")
        if self.config.kind == "demand":
            return Outcome("evaluated")
        issues = [self._issues[name] for name in variables]
        if any(each.first_scored_at is not None and each.first_scored_at <= cutoff for each in issues):
            return Outcome("evaluated")
        if min(each.first_due for each in issues) + self.config.observations.grace < cutoff:
            return Outcome("failed", "Forecasts are long past due, but no truth matches their series and times.")
        return Outcome("pending", "No forecast has its truth yet.")
