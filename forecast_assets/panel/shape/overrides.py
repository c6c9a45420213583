"""The config's overrides as states. They hold at every origin, and a later entry's key replaces an earlier one's."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.calendar import WEEKDAYS
from forecast_assets.core.config.overrides import Override, days_of, minutes_of_day
from forecast_assets.methods.base import Mask
from forecast_assets.panel.shape.states import PeriodState, Stated, States

Times = NDArray[np.datetime64]
_ADDING = ("closed", "ignore", "never")
_REPLACES = {
    "open_days": PeriodState.CLOSED,
    "open_hours": PeriodState.CLOSED,
    "launch": PeriodState.NOT_LAUNCHED,
    "end": PeriodState.DEAD,
}


def idle_overrides(overrides: Sequence[Override], series: Sequence[pl.Series]) -> Iterator[str]:
    """Warnings of the names that match none of any variable's series."""
    everyone = pl.concat(series)
    for name in dict.fromkeys(name for override in overrides for name in override.series):
        if not _matches((name,), everyone).any():
            yield f"`overrides` names '{name}', which matches no series. They are written like '{everyone[0]}'."


def _matches(names: Sequence[str], series: pl.Series) -> Mask:
    found = series.is_in([name for name in names if "*" not in name])
    for name in (name for name in names if "*" in name):
        found |= series.str.contains(f"(?s)^{'.*'.join(map(pl.escape_regex, name.split('*')))}$")
    return found.to_numpy()


def stated_by(overrides: Sequence[Override], series: pl.Series, edges: Times) -> Stated:
    """`edges` are the local starts of the periods, and then the last one's end."""
    stated = Stated.nothing(len(series), len(edges) - 1)
    entries: dict[int, list[Override]] = {}
    for override in overrides:
        for row in np.flatnonzero(_matches(override.series or ("*",), series)).tolist():
            entries.setdefault(row, []).append(override)
    groups: dict[tuple[int, ...], list[int]] = {}
    for row, own in entries.items():
        groups.setdefault(tuple(map(id, own)), []).append(row)
    for rows in groups.values():
        merged = _merged(entries[rows[0]])
        stated.states[rows] = _states(merged, edges[:-1], edges[1:])
        settled = [state for state in PeriodState if {state.name.lower(), "anything"} & set(merged.never)]
        for state in (*settled, *(state for key, state in _REPLACES.items() if getattr(merged, key))):
            stated.detect[rows, state] = False
    return stated


def _merged(overrides: Sequence[Override]) -> Override:
    keys: dict[str, Any] = {}
    for key, value in (pair for override in overrides for pair in override if pair[1]):
        keys[key] = keys.get(key, ()) + value if key in _ADDING else value
    return Override.model_construct(**keys)


def _states(override: Override, starts: Times, ends: Times) -> States:
    """A period is closed, or outside the life span, only if all of it is. It is ignored if any of it is."""
    states, day = np.zeros(len(starts), np.int8), np.timedelta64(1, "D")
    for first, last in (np.array(days_of(span), "M8[D]") for span in override.ignore):
        states[(ends > first) & (starts < last + day)] = PeriodState.IGNORED
    for first, last in (np.array(days_of(span), "M8[D]") for span in override.closed):
        states[(starts >= first) & (ends <= last + day)] = PeriodState.CLOSED
    if override.open_days:
        weekday = (starts.astype("M8[D]").astype(np.int64) + 3) % 7
        states[~np.isin(weekday, [WEEKDAYS.index(name) for name in override.open_days])] = PeriodState.CLOSED
    if override.open_hours:
        minute, length = starts.astype("M8[m]").astype(np.int64), (ends - starts) // np.timedelta64(1, "m")
        is_open = [
            ((minute - opens) % 1440 < ((closes - opens) % 1440 or 1440)) | ((opens - minute) % 1440 < length)
            for opens, closes in map(minutes_of_day, override.open_hours)
        ]
        states[~np.any(is_open, axis=0)] = PeriodState.CLOSED
    if override.launch:
        states[ends <= np.datetime64(override.launch)] = PeriodState.NOT_LAUNCHED
    if override.end:
        states[starts >= np.datetime64(override.end) + day] = PeriodState.DEAD
    return states
