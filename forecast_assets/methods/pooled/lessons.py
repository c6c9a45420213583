"""What the pooled models learn at one origin and use again a few days later, as named arrays.

They are stored under a name that includes each method's version. Raise `GlobalLearner`'s when its features change.
"""

import json
from collections.abc import Mapping

import numpy as np

from forecast_assets.methods.base import History, Lessons
from forecast_assets.methods.pooled.factors.cycles import phases

_LAYOUT, _END = "layout", "end"


def _layout(history: History) -> str:
    """The inputs of a history, in their order. Lessons hold only where these are the same."""
    covariates = [*history.known], [*history.past], sorted(history.categories)
    return json.dumps([*covariates, [*phases(history, 0)], history.open is None])


def taught(history: History, parts: Mapping[str, Lessons]) -> Lessons:
    named = {f"{part}/{name}": np.asarray(each) for part, arrays in parts.items() for name, each in arrays.items()}
    return {_LAYOUT: np.array(_layout(history)), _END: np.array(history.end), **named}


def recalled(history: History, part: str) -> Lessons:
    """One part of the history's lessons. It is empty where it has to be learnt anew."""
    if str(history.lessons.get(_LAYOUT)) != _layout(history):
        return {}
    return {name.partition("/")[2]: each for name, each in history.lessons.items() if name.startswith(f"{part}/")}


def periods_since(history: History) -> int:
    """From the origin of its lessons to its own."""
    return history.end - int(history.lessons[_END])
