"""Pins and rollbacks: approvals made by a person, with a reason.

The policy goes on electing underneath them, so lifting one serves what the evidence says by then.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from forecast_assets.core.errors import InputError, StoreError
from forecast_assets.policies.demotions import Scope
from forecast_assets.serving.evaluations import Evaluation, Evaluations
from forecast_assets.serving.figures import slice_figures
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.releases import load_release, pinned, save_release
from forecast_assets.serving.state import Pin, RolledBack, State
from forecast_assets.store.store import Store


def release_for(state: State, ledger: Ledger, evaluation: Evaluation | None = None) -> str:
    """The release that a state puts in force: the rollback's or the elected one, under the pins made since."""
    base = state.hold.release_id if state.hold else state.elected
    if base is None:
        raise InputError("Nothing has been released yet. Run the product first.")
    if not (pins := state.pins_in_force):
        return base
    store = ledger.store
    evaluation = evaluation or _latest(store)
    now = load_release(store, ledger.release_id())
    figures = slice_figures(Evaluations(store), evaluation)
    return save_release(store, pinned(load_release(store, base), pins, figures, evaluation, now))


def _latest(store: Store) -> Evaluation:
    if (evaluation := Evaluations(store).latest()) is None:
        raise StoreError(f"{store.where('evaluations')} holds no complete evaluation. Run the product again.")
    return evaluation


def _some(values: pl.Series) -> str:
    return ", ".join(values.drop_nulls().unique(maintain_order=True).head(12)) or "none: slices are not split by it"


def pinned_state(ledger: Ledger, scope: Scope, method: str, reason: str, known: Mapping[str, Sequence[str]]) -> State:
    """`known` has the methods that each variable can be served by."""
    state, selections = ledger.state(), load_release(ledger.store, ledger.release_id())
    for name, value in scope.fields.items():
        if value not in selections[name]:
            raise InputError(f"No slice has {name} '{value}'. The release has {_some(selections[name])}.")
        selections = selections.filter(pl.col(name) == value)
    for variable in selections["variable"].unique().sort():
        if variable in known and method not in known[variable]:
            names = ", ".join(known[variable])
            raise InputError(f"'{method}' is not a method of {variable}. It has {names}. Add others to `methods`.")
    new = Pin(**scope.fields, method=method, reason=reason, sequence=len(ledger.entries()) + 1)
    return state.model_copy(update={"pins": (*(each for each in state.pins if each.fields != scope.fields), new)})


def unpinned_state(ledger: Ledger, scope: Scope) -> State:
    """Without the pins that lie within a scope."""
    state = ledger.state()
    kept = tuple(each for each in state.pins if not scope.fields.items() <= each.fields.items())
    if kept == state.pins:
        pins = "; ".join(f"{each.method} on {each.describe()}" for each in state.pins) or "none"
        raise InputError(f"There is no pin on {scope.describe()}. Pins: {pins}.")
    return state.model_copy(update={"pins": kept})


def _way_back(ledger: Ledger) -> list[str]:
    """The releases that led to the one in force, which is last. Those that a rollback rejected are not among them."""
    path: list[str] = []
    for entry in ledger.approvals():
        if entry.action == "rollback" and entry.release_id in path:
            while path.pop() != entry.release_id:
                pass
        path.append(entry.release_id)
    return path


def rolled_back_state(ledger: Ledger, reason: str, to: str | None) -> State:
    """Holding an approved release: by default, the one that served before this."""
    if to is None:
        if len(path := _way_back(ledger)) < 2:
            raise InputError("There is no earlier release to roll back to.")
        to = path[-2]
    if to not in (entry.release_id for entry in ledger.approvals()):
        raise InputError(f"'{to}' was never approved. `export NAME approvals` lists the releases that were.")
    hold = RolledBack(release_id=to, reason=reason, sequence=len(ledger.entries()) + 1)
    return ledger.state().model_copy(update={"hold": hold})


def lifted_state(ledger: Ledger) -> State:
    if (state := ledger.state()).hold is None:
        raise InputError("There is no rollback to lift.")
    return state.model_copy(update={"hold": None})
