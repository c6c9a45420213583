"""Which methods a product runs for a variable: its sources, its policy's own, and those that its config adds."""

from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.backtest.fitting import ROLLING_SUFFIX
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import ConfigError
from forecast_assets.methods.base import Method
from forecast_assets.methods.demand.catalog import MODELS
from forecast_assets.methods.from_origin import from_origin
from forecast_assets.methods.registry import import_plugins, resolve
from forecast_assets.panel.panel import VariablePanel
from forecast_assets.policies.catalog import policy_of
from forecast_assets.store.project import Product

_SOURCE_COST = 5


def reserved_names(config: ProductConfig) -> set[str]:
    """Names that a source cannot have, because a built-in method has them."""
    variables = config.variables or [""]
    return {method.name for variable in variables for method in policy_of(config).methods(config, variable)}


def check_exclusions(config: ProductConfig, sources: Iterable[str]) -> None:
    """A name that is unknown can be that of a source still to come, unless it looks like a slip."""
    known = {*MODELS, *sources, *reserved_names(config.model_copy(update={"exclude": ()}))}
    for name in sorted(set(config.exclude) - known):
        close = get_close_matches(name, known, n=1, cutoff=0.8)
        if close or not config.forecasts:
            hint = f" Did you mean '{close[0]}'?" if close else ""
            raise ConfigError(f"{config.name}: exclude: '{name}' is not a built-in method or a source.{hint}")


def _windowed(methods: list[Method], config: ProductConfig) -> list[Method]:
    """Combiners that train on the rolling window, in place of or beside those that train on all history."""
    learners = {method.name for method in methods if method.scope == "combiner" and (method.trains or method.needs)}
    if config.backtest.training == "expanding":
        return methods
    if config.backtest.training == "rolling":
        return [replace(method, rolling=method.name in learners) for method in methods]

    def rolled(name: str) -> str:
        return name + ROLLING_SUFFIX if name in learners else name

    twins = (
        replace(each, name=rolled(each.name), needs=tuple(map(rolled, each.needs)), rolling=True)
        for each in methods
        if each.name in learners
    )
    return [*methods, *twins]


def product_methods(product: Product, panel: VariablePanel) -> dict[str, Method]:
    """By name, members before the combiners that need them."""
    config = product.config
    import_plugins(config.plugins, product.root)
    own = policy_of(config).methods(config, panel.name, quantile_sources=panel.gives_quantiles)
    built_in = {method.name: method for method in own}
    added = [resolve(entry, MODELS | built_in, product.root) for entry in config.methods]
    if all_the_time := not DESIGNS[config.kind].issues_at_cutoffs:
        added = [method if method.scope == "combiner" else from_origin(method) for method in added]
    names = [*panel.first_issues, *(method.name for method in added)]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise ConfigError(f"{config.name}: methods: two are called '{twice[0]}'. Give one of them another `name`.")
    sources = {name: Method(name, "source", family="source", cost=_SOURCE_COST) for name in panel.first_issues}
    methods = sources | built_in | {method.name: method for method in added}
    kept = [method for method in methods.values() if method.name not in config.exclude]
    if config.default_method in config.exclude:
        raise ConfigError(f"{config.name}: exclude: {config.default_method} is the default, and has to run.")
    named = config.variable(panel.name).references or config.references or ()
    if unknown := [name for name in named if name not in methods]:
        raise ConfigError(f"{config.name}: references: '{unknown[0]}' is not a method. There are {', '.join(methods)}.")
    kept.sort(key=lambda method: method.scope == "combiner")
    kept = _windowed(kept, config) if all_the_time else kept
    return dict(policy_of(config).joined(config, {method.name: method for method in kept}))
