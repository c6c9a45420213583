"""Committing a pin or a rollback. Its one ledger entry also holds the current forecasts, served again under it."""

from collections.abc import Callable
from datetime import UTC, datetime

import polars as pl

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.calendar import TICK
from forecast_assets.core.errors import InputError
from forecast_assets.pipeline.lineup import Lineup
from forecast_assets.pipeline.tables.published import Published, as_served
from forecast_assets.policies.demotions import Scope
from forecast_assets.serving import overrides
from forecast_assets.serving.integrity import require_whole
from forecast_assets.serving.ledger import Action, Entry, Ledger
from forecast_assets.serving.served import InForce, serve, together
from forecast_assets.serving.state import State
from forecast_assets.store.project import Product


def _served_again(published: Published, lineup: Lineup, cutoff: datetime, release: InForce) -> pl.DataFrame:
    """The issues behind the current forecasts, from the data that the last decision saw and the newest plans."""
    config, served, now = lineup.config, as_served(published), datetime.now(UTC)
    if served.is_empty():
        return served
    first, last = served.select(pl.min("issue_time").alias("first"), pl.max("issue_time")).row(0)
    before, tables = [each for each in published.ledger.decisions() if each < cutoff], []
    fingerprints = lineup.fingerprints(lineup.variables(cutoff), cutoff)
    with Workers(config.compute) as workers:
        for part in lineup.parts(cutoff, "Serving"):
            backtest = lineup.as_served(lineup.forecast_at(part, cutoff, before, workers, now), release)
            issues = backtest.issued_between(first - TICK, last)
            tables += [serve(backtest, each, release, fingerprints, now) for each in issues]
    return DESIGNS[config.kind].current(together(tables), config)


def _commit(product: Product, action: Action, reason: str, change: Callable[[Ledger, Lineup], State]) -> Entry:
    if not reason.strip():
        raise InputError(f"Give a reason for the {action}.")
    with (store := product.store).in_use(), store.locked():
        require_whole(store)
        published = Published(product)
        if (cutoff := (ledger := published.ledger).head()) is None:
            raise InputError("Nothing has been released yet. Run the product first.")
        lineup = Lineup(product, published.panels, cutoff)
        state = change(ledger, lineup)
        release_id = overrides.release_for(state, ledger)
        served = _served_again(published, lineup, cutoff, InForce.of(store, release_id, state))
        name, until = store.keep("served", served) if served.height else None, served["valid_time"].max()
        return ledger.append(action, release_id, state, reason=reason, served=name, served_until=until)


def pin(product: Product, scope: Scope, method: str, reason: str) -> Entry:
    def change(ledger: Ledger, lineup: Lineup) -> State:
        now = datetime.now(UTC)
        known = {name: [*lineup.methods(name, now), *lineup.on_request(name)] for name in lineup.designs}
        return overrides.pinned_state(ledger, scope, method, reason, known)

    return _commit(product, "pin", reason, change)


def unpin(product: Product, scope: Scope, reason: str) -> Entry:
    return _commit(product, "unpin", reason, lambda ledger, _: overrides.unpinned_state(ledger, scope))


def rollback(product: Product, reason: str, to: str | None = None) -> Entry:
    return _commit(product, "rollback", reason, lambda ledger, _: overrides.rolled_back_state(ledger, reason, to))


def lift(product: Product, reason: str) -> Entry:
    return _commit(product, "lift", reason, lambda ledger, _: overrides.lifted_state(ledger))
