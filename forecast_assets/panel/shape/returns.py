"""Whether a regular seller that has fallen silent will sell again, and when, by how the panel's silences have ended.

The longer a silence has lasted, the longer it is likely to go on. Its chance of ending before it doubles is learnt
apart for each doubling, since passing silences and long ones have different causes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.panel.shape.silences import Silences

_EDGES = np.array([0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, np.inf])  # in long silences
_USUAL_RATES, _PRIOR = np.where(_EDGES[1:] <= 1, 1.0, 0.5), 5  # at a rate of 1, half end before they double
_FEW = 10  # silences that have ended: with as many again, the panel has half the say
_WAVE = 5  # times as many silences as usually begin in a period
_LEAST_HOPE = 0.1  # when a silence becomes long


@dataclass(frozen=True)
class Returns:
    rates: Array  # between each two of `_EDGES`
    say: float  # from 0 to 1: how much the panel shows

    @classmethod
    def of(cls, silences: Silences, periods: int) -> Self:
        """A silence counts from the length at which it could be told from chance. One that goes on counts so far."""
        edges, weights, length = _edges(silences), _weights(silences, periods), silences.length[:, None]
        ended = (weights * silences.is_over) @ ((length >= edges[:, :-1]) & (length < edges[:, 1:]))
        lived = weights @ _lived(edges, silences.noticed, silences.length + silences.is_over / 2)
        shown = max(ended.sum() - _FEW, 0)
        return cls((ended + _PRIOR * _USUAL_RATES) / (lived + _PRIOR), shown / (shown + _FEW))

    def _chance(self, silences: Silences, more: Counts | int) -> Array:
        """That each ends within so many `more` periods."""
        return -np.expm1(-_lived(_edges(silences), silences.length, silences.length + more) @ self.rates)

    def are_final(self, silences: Silences) -> Mask:
        """Those that are unlikely to end within another long silence."""
        return silences.may_be_dead & (self.say * self._chance(silences, silences.long) < 0.5)

    def shares(self, silences: Silences, horizon: int) -> Array:
        """(silences, horizon): the share of its level that is expected of each series.

        Where the panel shows little, the share falls in a straight line until the silence is long, and then tails off.
        """
        waited = (silences.length / silences.long)[:, None]
        fading = np.where(waited < 1, 1 - (1 - _LEAST_HOPE) * waited, _LEAST_HOPE / waited)
        chances = np.column_stack([self._chance(silences, step) for step in range(1, horizon + 1)])
        return np.asarray(fading + self.say * (chances - fading))


def _edges(silences: Silences) -> Array:
    """In whole periods."""
    return np.ceil(silences.long[:, None] * _EDGES)


def _lived(edges: Array, start: Counts, stop: Counts | Array) -> Array:
    """How much of each stretch lies between each two edges, in logarithms."""
    return np.diff(np.log(edges.clip(start[:, None], stop[:, None])))


def _weights(silences: Silences, periods: int) -> Array:
    """Silences that begin in a wave have one cause, such as a shop's closing, so together they count as one."""
    together = np.bincount(silences.first)[silences.first]
    return np.where(together >= _WAVE * len(together) / periods + 2, 1 / together, 1)
