"""Whether a regular seller that has fallen silent will sell again, and when, by how the panel's silences have ended.

The longer a silence has lasted, the longer it is likely to go on: its chance of lasting twice as long stays the same.
That chance is learnt apart for passing silences and for long ones, since their causes differ.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forecast_assets.methods.base import Array, Mask
from forecast_assets.panel.shape.silences import Silences

_SPANS = ((0.0, 1.0), (1.0, np.inf))  # passing and long
_USUAL_RATES, _PRIOR = (1.0, 0.5), 5  # at a rate of 1, half the silences end before they double
_FEW = 10  # silences: with as many again, the panel has half the say


@dataclass(frozen=True)
class Returns:
    passing: float
    lasting: float
    say: float  # from 0 to 1: how much the panel shows

    @classmethod
    def of(cls, silences: Silences) -> Self:
        """A silence counts from the length at which it could be told from chance. One that goes on counts so far."""
        length, noticed = silences.length / silences.long, silences.noticed / silences.long
        reached, rates = length + silences.is_over / silences.long / 2, []
        for (low, high), usual in zip(_SPANS, _USUAL_RATES, strict=True):
            ended = silences.is_over & (length >= low) & (length < high)
            lived = np.log(reached.clip(low, high) / noticed.clip(low, high))
            rates.append(float((ended.sum() + _PRIOR * usual) / (lived.sum() + _PRIOR)))
        shown = max(len(length) - _FEW, 0)
        return cls(rates[0], rates[1], shown / (shown + _FEW))

    def _chance(self, waited: Array, more: Array | float) -> Array:
        """That a silence ends within `more`. Both are in long silences."""

        def outlasts(length: Array) -> Array:
            return np.asarray(np.minimum(length, 1) ** -self.passing * np.maximum(length, 1) ** -self.lasting)

        return 1 - outlasts(waited + more) / outlasts(waited)

    def are_final(self, silences: Silences) -> Mask:
        """Those that are unlikely to end within another long silence."""
        return silences.may_be_dead & (self.say * self._chance(silences.length / silences.long, 1) < 0.5)

    def shares(self, silences: Silences, horizon: int) -> Array:
        """(silences, horizon): the share of its level that is expected of each series.

        Where the panel shows little, the share fades in a straight line as the silence goes on.
        """
        long = silences.long[:, None]
        waited = silences.length[:, None] / long
        fading = 1 - 0.9 * np.minimum(waited, 1)
        return np.asarray(fading + self.say * (self._chance(waited, np.arange(1, horizon + 1) / long) - fading))
