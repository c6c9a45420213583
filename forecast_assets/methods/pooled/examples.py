"""What the global learner sees of one series, origin and step. Nothing in it depends on the series' demand later on,
but for the pooled factors, which are fitted on the whole history that the learner is given.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.learners.network import Floats
from forecast_assets.methods.pooled.decomposition import Decomposition
from forecast_assets.methods.pooled.factors.cycles import phases
from forecast_assets.methods.pooled.loops import recent_sums
from forecast_assets.methods.pooled.shrinkage import share

_BASE = np.array([0, 0, 0.1, 0.25, 0.3, 0.25, 0.1])  # each memory's part in the base level
_SHORT_AND_LONG = [3, 5]  # of the memories
_OLD = 24  # periods, or cycles
Column = NDArray[Any]


@dataclass(frozen=True)
class Batch:
    features: Floats  # (examples, features)
    base: Array  # (origins, steps)
    level: Array  # (origins,): the base without the factors
    usual: Array  # (origins,): the level with the longest memory
    doubt: Array  # (origins,): the relative variance of the series, which is large for a young one
    places: dict[str, int]  # where each covariate's features start: its value then, before and after, and its effect

    def muted(self, name: str) -> tuple[Counts, Floats]:
        """The cases that would differ had this covariate its usual value in the horizon, and their features then."""
        own, horizon = slice(first := self.places[name], first + 4), self.base.shape[1]
        usual = np.zeros_like(self.features[:, own])
        usual[::horizon, 1] = self.features[::horizon, first + 1]
        (cases,) = np.nonzero((usual != self.features[:, own]).any(axis=1))
        features = self.features.T.take(cases, axis=1).T
        features[:, own] = usual[cases]
        return cases, features


class Examples:
    def __init__(self, part: Decomposition, since: int = 0) -> None:
        """For a learner that was trained `since` periods before the part's origin, and counts cycles from there."""
        self._part, self._periods = part, part.demand.shape[1]
        self._phases = phases(part.history, part.factor.shape[1] - self._periods)
        for season in part.history.seasons:
            if (name := f"of {season}") in self._phases:
                self._phases[name] = (self._phases[name] + since) % season
        self._cycle = cycle = part.history.seasons[0] if self._phases else 1
        memories = [1, 3, *(cycle * np.array([1, 2, 4, 12, 52]))] if self._phases else [1, 2, 4, 8, 16, 48, 1000]
        self._memories = np.array(memories, dtype=np.float64)
        self._weight, self._rate = np.minimum(part.exposure, 1), share(part.demand, part.exposure)
        weighted, counted = self._rate * self._weight, part.present.cumsum(axis=1)
        self._moments = weighted, np.where(part.demand > 0, self._weight, 0.0), self._rate * weighted
        self._silence = counted - np.maximum.accumulate(counted * (part.demand > 0), axis=1)

    def at(self, rows: Counts, ends: Counts, steps: Counts) -> Batch:
        part, columns = self._part, ends[:, None] + steps
        levels, sold, squares = (
            share(*recent_sums(each, self._weight, self._memories, rows, ends)) for each in self._moments
        )
        level, age = levels @ _BASE, part.age[rows] - self._periods + ends
        variation = np.maximum(share(squares, levels**2) - 1, 1e-3)
        of_origin = [*_relative(levels.T, level), *sold.T[_SHORT_AND_LONG], *np.log(variation.T[_SHORT_AND_LONG])]
        # The age of a series that began with the panel is a clock, by which one period's shock would be learnt.
        old = _OLD * self._cycle
        own_age = np.where(part.launched[rows], np.clip(age, 1, old), old)
        of_origin += [np.log1p(self._silence[rows, ends - 1]), np.log(own_age)]
        of_origin += [own_age < old / 2, np.log(level * part.unit[rows, 0] + 1e-3)]
        of_origin += [np.log(part.year[rows, ends - 1]), *(each[rows, ends - 1] for each in part.covariates.values())]
        rows, level = rows[:, None], level[:, None]
        found = [*(each[:, None] for each in of_origin), np.log1p(steps), np.log(part.year[rows, columns])]
        found += self._of_cycles(rows, columns, steps, level)
        base, places = level * part.factor[rows, columns], {}
        for name, values in part.covariates.items():
            places[name] = len(found)
            found += [values[rows, self._near(columns + shift)] for shift in (0, -1, 1)]
            found.append(np.log(part.drivers[name][rows, columns]))
        features = np.empty((len(found), *steps.shape), dtype=np.float32)
        for place, column in enumerate(found):
            features[place] = column
        doubt = variation[:, _SHORT_AND_LONG].max(axis=1) + np.maximum(age / self._cycle, 1) ** -2.0
        return Batch(features.reshape(len(found), steps.size).T, base, level[:, 0], levels[:, -1], doubt, places)

    def noise(self) -> Array:
        """Each series' standard deviation around a level that may move, from its recent changes."""
        recent = slice(-_OLD * self._cycle - 1, None)
        pairs = self._weight[:, recent][:, 1:] * self._weight[:, recent][:, :-1]
        return 0.9 * share((pairs * np.abs(np.diff(self._rate[:, recent]))).sum(axis=1), pairs.sum(axis=1), np.inf)

    def _near(self, columns: Counts) -> Counts:
        return columns.clip(0, self._part.factor.shape[1] - 1)

    def _of_cycles(self, rows: Counts, columns: Counts, steps: Counts, level: Array) -> Iterator[Column]:
        """The same place in the latest cycles, and in every second one, since pay days and leaflets often alternate."""
        if not self._phases:
            return
        for cycle, count in ((self._cycle, 1), (self._cycle, 4), (2 * self._cycle, 3)):
            top, bottom = np.zeros((2, *columns.shape))
            for back in range(1, count + 1):
                earlier = columns - cycle * (back + steps // cycle)
                weight = self._weight[rows, earlier.clip(0)] * (earlier >= 0)
                top, bottom = top + weight * self._rate[rows, earlier.clip(0)], bottom + weight
            yield _relative(share(top, bottom, level), level)
        yield from (phase[columns] for phase in self._phases.values())
        if (is_open := self._part.history.open) is not None:
            yield from (is_open[rows, self._near(columns + shift)] for shift in (-1, 1))


def _relative(value: Array, level: Array) -> Array:
    return np.log(0.9 * share(value, level, 1.0) + 0.1)
