"""What the pooled models learn at one origin and use again a few days later, as named arrays.

They are stored under a name that includes each method's version. Raise `GlobalLearner`'s when its features change.
"""

import json
from collections.abc import Mapping

import numpy as np

from forecast_assets.methods.base import Array, History, Lessons
from forecast_assets.methods.pooled.factors.cycles import phases

_LAYOUT, _END, _SEEN = "layout", "end", "seen"
_SEEN_SERIES, _SEEN_PERIODS = 32, 400  # of the inputs, kept to tell whether they have since been restated
_MOVED, _ROUNDED = 0.25, 0.01  # of a series' variation, and of its size
_RESTATED = 0.25  # of the series


def _layout(history: History) -> str:
    """The inputs of a history, in their order. Lessons hold only where these are the same."""
    covariates = [*history.known], [*history.past], sorted(history.categories)
    return json.dumps([*covariates, [*phases(history, 0)], history.open is None])


def _inputs(history: History) -> list[tuple[str | None, Array]]:
    """The sales, which have no name, and each covariate."""
    return [(None, history.values), *history.known.items(), *history.past.items()]


def _seen(history: History) -> Lessons:
    """Some series' latest inputs."""
    series, periods = history.values.shape
    rows = np.arange(0, series, -(-series // _SEEN_SERIES))
    grids = [each[rows, max(0, periods - _SEEN_PERIODS) : periods] for _, each in _inputs(history)]
    labels = json.dumps(dict(history.categories))
    return {"ids": np.asarray(history.ids, np.str_)[rows], "grids": np.array(grids), "labels": np.array(labels)}


def _has_moved(then: Array, now: Array, is_text: bool) -> bool:
    """Whether many rows differ by much of their own variation, or have mostly been filled in since."""
    filled = (np.isnan(then) & ~np.isnan(now)).mean(axis=1) > 0.5
    both = ~np.isnan(then + now)
    then, now = np.where(both, then, 0), np.where(both, now, 0)
    if is_text:  # the commonest label has the number 0
        change, allowed = (then != now).sum(axis=1), _MOVED * (then != 0).sum(axis=1)
    else:
        mean = then.sum(axis=1, keepdims=True) / both.sum(axis=1, keepdims=True).clip(1)
        change = np.abs(now - then).sum(axis=1)
        allowed = (_MOVED * np.abs(then - mean) * both + _ROUNDED * np.abs(then)).sum(axis=1)
    return bool((filled | (change > allowed)).sum() > _RESTATED * (filled | (change + allowed > 0)).sum())


def _is_restated(history: History) -> bool:
    """Whether the past that the lessons come from now reads otherwise, as it does in new units, labels or ids."""
    if not (seen := _part(history, _SEEN)):
        return True
    places = {name: place for place, name in enumerate(np.asarray(history.ids, np.str_).tolist())}
    rows = np.array([places.get(name, -1) for name in seen["ids"].tolist()])
    end = history.values.shape[1] - periods_since(history)
    if (periods := min(end, seen["grids"].shape[2])) <= 0 or (rows < 0).mean() > 0.5:
        return True
    labels = json.loads(str(seen["labels"]))
    for (name, values), then in zip(_inputs(history), seen["grids"][:, rows >= 0, -periods:], strict=True):
        now = np.asarray(values[rows[rows >= 0], end - periods : end], np.float64)
        if name is not None and name in labels:
            old = {label: number for number, label in enumerate(labels[name])}
            numbers = np.array([*(old.get(label, -1) for label in history.categories[name]), np.nan])
            now = numbers[np.nan_to_num(now, nan=-1).astype(np.int64)]
        if _has_moved(then, now, name in labels):
            return True
    return False


def _part(history: History, part: str) -> Lessons:
    return {name.partition("/")[2]: each for name, each in history.lessons.items() if name.startswith(f"{part}/")}


def taught(history: History, parts: Mapping[str, Lessons]) -> Lessons:
    parts = {**parts, _SEEN: _seen(history)}
    named = {f"{part}/{name}": np.asarray(each) for part, arrays in parts.items() for name, each in arrays.items()}
    return {_LAYOUT: np.array(_layout(history)), _END: np.array(history.end), **named}


def recalled(history: History, part: str) -> Lessons:
    """One part of the history's lessons. It is empty where it has to be learnt anew."""
    if _is_restated not in history.derived:
        history.derived[_is_restated] = str(history.lessons.get(_LAYOUT)) != _layout(history) or _is_restated(history)
    return {} if history.derived[_is_restated] else _part(history, part)


def periods_since(history: History) -> int:
    """From the origin of its lessons to its own."""
    return history.end - int(history.lessons[_END])
