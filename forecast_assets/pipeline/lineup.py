"""Each variable's methods and design, from which its backtest at any cutoff up to a last one is made."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from forecast_assets.backtest.backtest import Backtest, forecast_folds
from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.backtest.designs.base import Fitter, Outcome
from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.insisting import insist
from forecast_assets.backtest.records import Fold
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.config.fingerprints import config_fingerprint, fitting_fingerprint
from forecast_assets.core.identity import fingerprint
from forecast_assets.methods.base import Method
from forecast_assets.methods.demand.catalog import MODELS
from forecast_assets.methods.registry import identities
from forecast_assets.panel.panel import Panel
from forecast_assets.pipeline.methods import check_exclusions, product_methods
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.policies.catalog import policy_of
from forecast_assets.serving.evaluations import Evaluations
from forecast_assets.serving.ledger import Entry
from forecast_assets.serving.releases import method_key
from forecast_assets.serving.served import InForce
from forecast_assets.store.project import Product

_VERSION = 1  # part of the name of every fold, score table and evaluation; raise it when their content changes
_BEST_FIRST = ("evaluated", "failed", "pending")


class Lineup:
    def __init__(self, product: Product, panel: Panel, until: datetime, *, saves_fits: bool = True) -> None:
        self._new_cache = partial(ForecastCache, product.store, saves=saves_fits)
        self.product, self.config, self.panel, self.policy = product, product.config, panel, policy_of(product.config)
        check_exclusions(self.config, panel.sources["source"].unique())
        design, variables = DESIGNS[self.config.kind], panel.variables
        self.designs = {name: design(each, until, self.policy.recipe) for name, each in variables.items()}
        self._methods = {name: product_methods(product, each) for name, each in variables.items()}
        self._identities = {name: identities(methods) for name, methods in self._methods.items()}

    def methods(self, variable: str, cutoff: datetime) -> dict[str, Method]:
        """A source is a method from its first issue on."""
        first_issues, by = self.panel.variables[variable].first_issues, self.designs[variable].deadline(cutoff)
        return {name: each for name, each in self._methods[variable].items() if first_issues.get(name, by) <= by}

    def identities(self, variable: str, cutoff: datetime) -> dict[str, str]:
        return {name: self._identities[variable][name] for name in self.methods(variable, cutoff)}

    def fingerprints(self, variables: Sequence[str], cutoff: datetime) -> dict[str, str]:
        return {
            method_key(variable, name): identity
            for variable in variables
            for name, identity in self.identities(variable, cutoff).items()
        }

    def variables(self, cutoff: datetime) -> list[str]:
        """Those that have something to forecast by a cutoff. An unusable one does not block the others."""
        return [name for name, design in self.designs.items() if design.outcome(cutoff).name != "not_applicable"]

    def outcome(self, cutoff: datetime) -> Outcome:
        outcomes = [design.outcome(cutoff) for design in self.designs.values()]
        found = (outcome for name in _BEST_FIRST for outcome in outcomes if outcome.name == name)
        return next(found, Outcome("not_applicable", "Nothing was known or issued by the cutoff."))

    def data_fingerprint(self, variables: Sequence[str], cutoff: datetime) -> str:
        designs = {name: self.designs[name] for name in variables}
        return fingerprint({name: each.panel.digest(cutoff, each.deadline(cutoff)) for name, each in designs.items()})

    def outdates(self, entry: Entry) -> bool:
        """Whether the inputs at a decision's cutoff are no longer those that its forecast was issued from."""
        evaluations, cutoff = Evaluations(self.product.store), entry.cutoff
        if not (cutoff and entry.evaluation and DESIGNS[self.config.kind].issues_at_cutoffs):
            return False
        if not self.product.store.exists(evaluations.record_key(entry.evaluation)):
            return False
        then = evaluations.record(entry.evaluation).data_fingerprint
        return then != self.data_fingerprint(self.variables(cutoff), cutoff)

    def evaluation_id(self, variables: Sequence[str], partition: Partition, previous: str | None) -> str:
        cutoff, config = partition.cutoff, config_fingerprint(self.config)
        parts = (self.data_fingerprint(variables, cutoff), config, self.fingerprints(variables, cutoff))
        return f"{partition.key}-{fingerprint(_VERSION, cutoff, previous, *parts)}"

    def plan(
        self, variable: str, cutoff: datetime, served: Sequence[datetime], now: datetime | None = None
    ) -> list[Fold]:
        """The design's folds, each with the names that its forecasts and its scores are stored under.

        With `now`, the last takes its sources' newest forecasts, which no backtest may be scored on.
        """
        design, settings = self.designs[variable], (_VERSION, fitting_fingerprint(self.config), self.config.policy)
        named: list[Fold] = []
        folds = design.plan(cutoff, served)
        if now and folds:
            folds[-1] = design.with_sources_until(folds[-1], now)
        for fold in folds:
            # A source that starts later has no part in this fold, so it does not rename it.
            methods = self.identities(variable, fold.until)
            forecasts = fingerprint(*settings, variable, fold, methods, design.forecast_inputs(fold, named))
            scores = fingerprint(forecasts, self.config.slices, design.score_inputs(fold, cutoff))
            named.append(replace(fold, forecasts=forecasts, scores=scores))
        return named

    def backtest(self, variable: str, cutoff: datetime, plan: Sequence[Fold], *, scratch: bool = False) -> Backtest:
        """With `scratch`, folds that it lacks can be forecast without being stored."""
        stored = Folds(self.product.store, scratch)
        return Backtest(self.designs[variable], self.methods(variable, cutoff), cutoff, plan, stored)

    def fitter(self, backtest: Backtest, workers: Workers) -> Fitter:
        variable = backtest.panel.name
        prefix = f"forecasts/{self.config.provenance}/{fingerprint(variable)}"
        return Fitter(backtest.methods, self._new_cache(self._identities[variable], prefix), workers)

    def as_served(self, backtest: Backtest, release: InForce) -> Backtest:
        """With each model also run wherever a person has chosen it. The policy never sees those forecasts."""
        variable = backtest.panel.name
        for (name,), rows in release.by_hand(variable).group_by("method", maintain_order=True):
            method = backtest.methods.get(name) or self.on_request(variable).get(name)
            if method and method.scope in ("series", "panel") and backtest.plan:
                backtest = insist(backtest, method, rows["series"], partial(self._cache, variable, method))
        return backtest

    def on_request(self, variable: str) -> dict[str, Method]:
        """The built-in models that a person can ask for although the policy has no use for them."""
        left_out = {*self._methods[variable], *self.config.exclude}
        is_possible = self.designs[variable].issues_at_cutoffs
        return {name: model for name, model in MODELS.items() if is_possible and name not in left_out}

    def _cache(self, variable: str, method: Method, series: str) -> ForecastCache:
        prefix = f"forecasts/{self.config.provenance}/{fingerprint(variable, method.name, series)}"
        return self._new_cache(identities({method.name: method}), prefix)

    def forecast_at(
        self, variable: str, cutoff: datetime, served: Sequence[datetime], workers: Workers, now: datetime | None = None
    ) -> Backtest:
        """A whole backtest outside any partition. It reads the folds that are stored, and stores no others."""
        backtest = self.backtest(variable, cutoff, self.plan(variable, cutoff, served, now), scratch=True)
        forecast_folds(backtest, self.fitter(backtest, workers))
        return backtest
