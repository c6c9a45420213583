"""Each variable's methods and design, from which its backtest at any cutoff up to a last one is made."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import polars as pl

from forecast_assets.backtest.backtest import Backtest, forecast_folds
from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.backtest.designs.base import Design, Fitter, Outcome
from forecast_assets.backtest.designs.windows import on_the_grid
from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.pinned import with_pinned_model
from forecast_assets.backtest.records import Fold, Part
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.fingerprints import config_fingerprint, fitting_fingerprint
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.shards import WHOLE, Shard, in_turn
from forecast_assets.core.threads import streamed
from forecast_assets.methods.base import Method
from forecast_assets.methods.demand.catalog import MODELS
from forecast_assets.methods.registry import identities
from forecast_assets.panel.panel import Panel
from forecast_assets.panel.panels import Panels
from forecast_assets.pipeline.methods import check_exclusions, product_methods
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.policies.catalog import policy_of
from forecast_assets.serving.evaluations import Evaluations
from forecast_assets.serving.ledger import Entry
from forecast_assets.serving.releases import method_key
from forecast_assets.serving.served import InForce
from forecast_assets.store.project import Product

_VERSION = 4  # part of the name of every fold, score table and evaluation; raise it when their content changes
_BEST_FIRST = ("evaluated", "failed", "pending")


def _applicable(designs: Mapping[str, Design], cutoff: datetime) -> list[str]:
    return [name for name, design in designs.items() if design.outcome(cutoff).name != "not_applicable"]


def _outline(design: Design) -> Design:
    """A copy that can be kept beside other shards, since it will not hold the original's grids of covariates."""
    light = design.lightened()
    return type(light)(replace(light.panel, covariates=replace(light.panel.covariates)), light.until, light.recipe)


def _minor_references(config: ProductConfig, variable: str, methods: Mapping[str, Method]) -> list[str]:
    return [name for name, each in methods.items() if each.minor and name in config.references_for(variable)]


def _awake(methods: dict[str, Method], references: Sequence[str]) -> dict[str, Method]:
    """The live gate judges a reference by its served folds, so none may rest."""
    return methods | {name: replace(methods[name], minor=False) for name in references}


def _of_all_shards(digests: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    """The truth's digests are sums over its rows, so they add up to what the whole panel would have."""
    (_, end), sources, *_ = digests[0]
    return (sum(each[0][0] for each in digests) % 2**64, end), sources, *(one for each in digests for one in each[2:])


class Lineup:
    def __init__(self, product: Product, panels: Panels, until: datetime, *, saves_fits: bool = True) -> None:
        self._new_cache, self._until = partial(ForecastCache, product.store, saves=saves_fits), until
        self.product, self.config, self.panels, self.policy = product, product.config, panels, policy_of(product.config)
        self._open: dict[Shard, dict[str, Design]] = {}
        self._digests: dict[tuple[Part, datetime], tuple[Any, ...]] = {}
        # What holds for all shards is asked of the first that has the variable.
        self.designs: dict[str, Design] = {}
        for shard in panels.shards(until):
            designs = self._designs(shard).items()
            self.designs = {name: each if shard == WHOLE else _outline(each) for name, each in designs} | self.designs
            if self.designs.keys() >= set(panels.variables):
                break
        check_exclusions(self.config, {name for each in self.designs.values() for name in each.panel.first_issues})
        listed = {name: product_methods(product, each.panel) for name, each in self.designs.items()}
        self._wakeful = {name: _minor_references(self.config, name, each) for name, each in listed.items()}
        self._methods = {name: _awake(each, self._wakeful[name]) for name, each in listed.items()}
        self._identities = {name: identities(methods) for name, methods in self._methods.items()}

    def _keeps_to_the_grid(self, shard: Shard) -> bool:
        """Scoring every recent decision again each night is too much for a large panel, unless evidence needs it."""
        return shard != WHOLE and not self.policy.follows_evidence

    def _made(self, panel: Panel, shard: Shard) -> dict[str, Design]:
        design, recipe = DESIGNS[self.config.kind], self.policy.recipe
        recipe = replace(recipe, keeps_lessons=self._keeps_to_the_grid(shard) and recipe.windows is on_the_grid)
        return {name: design(each, self._until, recipe) for name, each in panel.variables.items()}

    def _designs(self, shard: Shard) -> dict[str, Design]:
        if shard not in self._open:
            self._open.clear()
            self._open[shard] = self._made(self.panels.of(shard), shard)
        return self._open[shard]

    def design(self, part: Part) -> Design:
        return self._designs(part.shard)[part.variable]

    def parts(self, cutoff: datetime, doing: str) -> Iterator[Part]:
        """Those that have something to forecast by a cutoff, shard after shard."""
        for shard in in_turn(self.panels.shards(cutoff), doing):
            yield from [Part(name, shard) for name in _applicable(self._designs(shard), cutoff)]

    def methods(self, variable: str, cutoff: datetime) -> dict[str, Method]:
        """A source is a method from its first issue on."""
        first_issues, by = self.designs[variable].panel.first_issues, self.designs[variable].deadline(cutoff)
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
        return _applicable(self.designs, cutoff)

    def outcome(self, cutoff: datetime) -> Outcome:
        outcomes = [design.outcome(cutoff) for design in self.designs.values()]
        found = (outcome for name in _BEST_FIRST for outcome in outcomes if outcome.name == name)
        return next(found, Outcome("not_applicable", "Nothing was known or issued by the cutoff."))

    def _digest(self, part: Part, cutoff: datetime, design: Design | None = None) -> tuple[Any, ...]:
        if (part, cutoff) not in self._digests:
            design = design or self.design(part)
            self._digests[part, cutoff] = design.panel.digest(cutoff, design.deadline(cutoff))
        return self._digests[part, cutoff]

    def data_fingerprint(self, cutoff: datetime, parts: Iterable[Part] | None = None) -> str:
        """`parts` spares opening the shards again, if they have just been planned."""
        digests: dict[str, list[tuple[Any, ...]]] = {}
        for part in self.parts(cutoff, "Comparing the data") if parts is None else parts:
            digests.setdefault(part.variable, []).append(self._digest(part, cutoff))
        return fingerprint({name: _of_all_shards(each) for name, each in digests.items()})

    def outdates(self, entry: Entry) -> bool:
        """Whether the inputs at a decision's cutoff are no longer those that its forecast was issued from."""
        evaluations, cutoff = Evaluations(self.product.store), entry.cutoff
        if not (cutoff and entry.evaluation and DESIGNS[self.config.kind].issues_at_cutoffs):
            return False
        if not self.product.store.exists(evaluations.record_key(entry.evaluation)):
            return False
        then = evaluations.record(entry.evaluation).data_fingerprint
        return then != self.data_fingerprint(cutoff)

    def evaluation_id(self, variables: Sequence[str], partition: Partition, previous: str | None, data: str) -> str:
        cutoff, config = partition.cutoff, config_fingerprint(self.config)
        parts = (data, config, self.fingerprints(variables, cutoff))
        return f"{partition.key}-{fingerprint(_VERSION, cutoff, previous, *parts)}"

    def plans(self, cutoff: datetime, served: Sequence[datetime]) -> dict[Part, list[Fold]]:
        opened = ((part, self.design(part)) for part in self.parts(cutoff, "Planning the folds"))
        return dict(streamed(lambda each: (each[0], self._plan(*each, cutoff, served)), opened))

    def _plan(
        self, part: Part, design: Design, cutoff: datetime, served: Sequence[datetime], now: datetime | None = None
    ) -> list[Fold]:
        """The design's folds, each with the names that its forecasts and its scores are stored under.

        With `now`, the last takes its sources' newest forecasts, which no backtest may be scored on.
        """
        wakeful = self._wakeful[part.variable] if design.recipe.keeps_lessons else []
        settings = _VERSION, fitting_fingerprint(self.config), self.config.policy, *wakeful
        self._digest(part, cutoff, design)
        named: list[Fold] = []
        folds = design.plan(cutoff, () if self._keeps_to_the_grid(part.shard) else served)
        if now and folds:
            folds[-1] = design.with_sources_until(folds[-1], now)
        for fold in folds:
            # A source that starts later has no part in this fold, so it does not rename it.
            methods = self.identities(part.variable, fold.until)
            forecasts = fingerprint(*settings, part, fold, methods, design.forecast_inputs(fold, named))
            scores = fingerprint(forecasts, self.config.slices, design.score_inputs(fold, cutoff))
            named.append(replace(fold, forecasts=forecasts, scores=scores))
        return named

    def backtest(self, part: Part, cutoff: datetime, plan: Sequence[Fold], *, scratch: bool = False) -> Backtest:
        """With `scratch`, folds that it lacks can be forecast without being stored."""
        stored = Folds(self.product.store, scratch)
        return Backtest(self.design(part), self.methods(part.variable, cutoff), cutoff, plan, stored, part.shard)

    def fitter(self, backtest: Backtest, workers: Workers) -> Fitter:
        variable, shard = backtest.part
        prefix = f"forecasts/{self.config.provenance}/{fingerprint(*(backtest.part if shard != WHOLE else [variable]))}"
        return Fitter(backtest.methods, self._new_cache(self._identities[variable], prefix), workers)

    def as_served(self, backtest: Backtest, release: InForce) -> Backtest:
        """With each model also run where a person has chosen it, or where it is selected although it rests.

        The policy never sees those forecasts.
        """
        variable, chosen = backtest.panel.name, release.by_hand(backtest.panel.name)
        if backtest.design.recipe.keeps_lessons:
            is_minor = pl.col("method").is_in([name for name, each in backtest.methods.items() if each.minor])
            chosen = pl.concat([chosen, release.selections.filter(is_minor, variable=variable).select(chosen.columns)])
        for (name,), rows in chosen.group_by("method", maintain_order=True):
            method = backtest.methods.get(name) or self.on_request(variable).get(name)
            if method and method.scope in ("series", "panel") and backtest.plan:
                backtest = with_pinned_model(backtest, method, rows["series"], partial(self._cache, variable, method))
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
        self, part: Part, cutoff: datetime, served: Sequence[datetime], workers: Workers, now: datetime | None = None
    ) -> Backtest:
        """A whole backtest outside any partition. It reads the folds that are stored, and stores no others."""
        backtest = self.backtest(part, cutoff, self._plan(part, self.design(part), cutoff, served, now), scratch=True)
        forecast_folds(backtest, self.fitter(backtest, workers))
        return backtest
