"""Pins and rollbacks: approvals made by a person, with a reason.

The policy goes on electing underneath them, so lifting one serves what the evidence says by then.
"""

import polars as pl

from forecast_assets.core.errors import InputError, StoreError
from forecast_assets.policies.demotions import Scope
from forecast_assets.serving.evaluations import Evaluation, Evaluations
from forecast_assets.serving.figures import slice_figures
from forecast_assets.serving.integrity import require_whole
from forecast_assets.serving.ledger import Action, Entry, Ledger
from forecast_assets.serving.releases import load_release, method_key, pinned, save_release
from forecast_assets.serving.state import Hold, Pin, State
from forecast_assets.store.store import Store


def release_for(state: State, ledger: Ledger, evaluation: Evaluation | None = None) -> str:
    """The release that a state puts in force: the rollback's or the elected one, under the pins made since."""
    base = state.hold.release_id if state.hold else state.elected
    if base is None:
        raise InputError("Nothing has been released yet. Run the product first.")
    pins = [pin for pin in state.pins if state.hold is None or pin.sequence > state.hold.sequence]
    if not pins:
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


def _approve(ledger: Ledger, action: Action, state: State, reason: str) -> Entry:
    if not reason.strip():
        raise InputError(f"Give a reason for the {action}.")
    return ledger.append(action, release_for(state, ledger), state, reason=reason)


def _opened(store: Store) -> tuple[Ledger, Entry, State]:
    require_whole(store)
    ledger = Ledger(store)
    if (last := ledger.last()) is None:
        raise InputError("Nothing has been released yet. Run the product first.")
    return ledger, last, ledger.state()


def _some(values: pl.Series) -> str:
    return ", ".join(values.drop_nulls().unique(maintain_order=True).head(12)) or "none: slices are not split by it"


def pin(store: Store, scope: Scope, method: str, reason: str) -> Entry:
    with store.locked():
        ledger, last, state = _opened(store)
        selections = load_release(store, last.release_id)
        for name, value in scope.fields.items():
            if value not in selections[name]:
                raise InputError(f"No slice has {name} '{value}'. The release has {_some(selections[name])}.")
            selections = selections.filter(pl.col(name) == value)
        known = _latest(store).code_fingerprints
        for variable in selections["variable"].unique().sort():
            if method_key(variable, method) not in known:
                prefix = method_key(variable, "")
                names = ", ".join(key.removeprefix(prefix) for key in known if key.startswith(prefix))
                raise InputError(f"'{method}' is not a method of {variable}. It has {names}. Add others to `methods`.")
        new = Pin(**scope.fields, method=method, reason=reason, sequence=last.sequence + 1)
        pins = (*(each for each in state.pins if each.fields != scope.fields), new)
        return _approve(ledger, "pin", state.model_copy(update={"pins": pins}), reason)


def unpin(store: Store, scope: Scope, reason: str) -> Entry:
    """Remove the pins that lie within a scope."""
    with store.locked():
        ledger, _, state = _opened(store)
        kept = tuple(each for each in state.pins if not scope.fields.items() <= each.fields.items())
        if kept == state.pins:
            pins = "; ".join(f"{each.method} on {each.describe()}" for each in state.pins) or "none"
            raise InputError(f"There is no pin on {scope.describe()}. Pins: {pins}.")
        return _approve(ledger, "unpin", state.model_copy(update={"pins": kept}), reason)


def rollback(store: Store, reason: str, to: str | None = None) -> Entry:
    """Serve an earlier approved release until the rollback is lifted. By default, the one before this."""
    with store.locked():
        ledger, last, state = _opened(store)
        approvals = ledger.approvals()
        if to is None:
            # Going back again goes further back, and not to what the first rollback left.
            made = [entry.release_id for entry in approvals if entry.action != "rollback"]
            place = len(made) - 1 - made[::-1].index(last.release_id)
            if place == 0:
                raise InputError("There is no earlier release to roll back to.")
            to = made[place - 1]
        if to not in (entry.release_id for entry in approvals):
            raise InputError(f"'{to}' was never approved. `export NAME approvals` lists the releases that were.")
        load_release(store, to)
        hold = Hold(release_id=to, reason=reason, sequence=last.sequence + 1)
        return _approve(ledger, "rollback", state.model_copy(update={"hold": hold}), reason)


def lift(store: Store, reason: str) -> Entry:
    with store.locked():
        ledger, _, state = _opened(store)
        if state.hold is None:
            raise InputError("There is no rollback to lift.")
        return _approve(ledger, "lift", state.model_copy(update={"hold": None}), reason)
