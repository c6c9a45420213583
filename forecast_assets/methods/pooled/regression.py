"""A ridge regression for each step ahead of a long series of hours or minutes, in the manner of Lago et al. (2021).

Every example starts at the same time of day as the forecast does, so each hour has its own coefficients. A covariate
enters only if it explains clearly more than chance would. A forecast depends on its series alone.
"""

from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.pooled.factors.drivers import usual_value
from forecast_assets.methods.pooled.shrinkage import share

_MOST_DAYS, _FEWEST_DAYS = 1092, 28
_MEMORIES = (120, 1000)  # days: forecasts from a short and a long one err differently
_FEW_DAYS = 200  # the ridge is worth one example, and twice that with so many
_LEAST_GAIN = 14  # of a covariate, in examples' worth of squared error; chance gives about one for each of its columns
_CLEAR = 2.5  # standard errors
_ROUNDS = 3
_UNREST_DAYS = (1, 3)
_MOST_LABELS = 8
_CELLS = 40_000  # examples that are held at a time


@dataclass(frozen=True)
class Regression:
    def forecast(self, history: History, horizon: int) -> Forecast:
        point = np.full((len(history.values), horizon), np.nan)
        effects = {name: np.zeros(point.shape) for name in history.known}
        for row in range(len(point)):
            if np.count_nonzero(~np.isnan(history.values[row])) >= _FEWEST_DAYS:
                point[row], added = _Series(history.rows(slice(row, row + 1)), horizon).forecast()
                for name in added.keys() & effects.keys():
                    effects[name][row] = added[name]
        return Forecast(point, effects=effects)


class _Series:
    def __init__(self, history: History, horizon: int) -> None:
        self._history, self._horizon = history, horizon
        self._day, self._week = history.seasons[0], 7 * history.seasons[0]
        values = history.values[0]
        recent = values[-365 * self._day :]
        recent = recent[~np.isnan(recent)]  # so that padding cannot change the order of a sum
        self._centre = np.median(recent)
        self._scale = 2 * np.mean(np.abs(recent - self._centre)) or 1.0
        self._target = np.arcsinh((values - self._centre) / self._scale)  # spikes would otherwise decide the fit
        self._filled = _filled(self._target, self._day)
        self._first = first = np.isnan(values).argmin()
        self._ends = np.arange(len(values), first + self._week - 1, -self._day)[: _MOST_DAYS + 1, None]
        self._covariates = {
            name: self._columns(name, each[0]) for name, each in {**history.known, **history.past}.items()
        }

    def _columns(self, name: str, values: Array) -> list[Array]:
        """Numbers that are 0 at the covariate's usual value."""
        past = values[: len(self._target)][-365 * self._day :]
        labels, counts = np.unique(past[~np.isnan(past)], return_counts=True)
        if len(labels) < 2:
            return []
        if name in self._history.categories:
            return [1.0 * (values == label) for label in labels[np.argsort(-counts, kind="stable")][1:_MOST_LABELS]]
        return [np.nan_to_num((values - usual_value(past)) / np.nanstd(past)).clip(-8, 8)]

    def forecast(self) -> tuple[Array, dict[str, Array]]:
        if len(self._ends) <= _FEWEST_DAYS:
            return np.full(self._horizon, np.nan), {}
        groups = np.array_split(np.arange(self._horizon), -(-self._horizon * len(self._ends) // _CELLS))
        kept = self._screened(np.arange(self._horizon)[:: -(-self._horizon // 24)])
        parts = [self._steps(steps, kept) for steps in groups if len(steps)]
        return np.concatenate([part[0] for part in parts]), {
            name: np.concatenate([part[1][name] for part in parts]) for name in kept
        }

    def _own(self, steps: Counts) -> list[Array]:
        day, week, ends, y = self._day, self._week, self._ends, self._filled
        same = [_same(ends, steps, day) - back * day for back in range(3)]
        same += [_same(ends, steps, week) - back * week for back in range(2)]
        last_day, last_week = y[ends + np.arange(-day, 0)], y[ends + np.arange(-week, 0)]
        levels = [part.mean(axis=1) for part in (*np.array_split(last_day, min(4, day), axis=1), last_week)]
        levels += [last_day.min(axis=1), last_day.max(axis=1), last_day[:, -1], y[ends[:, 0] - 2], last_week[:, 0]]
        weekday = (ends + steps - ends[0]) // day % 7
        lags = [y[np.where(each < self._first, same[3], each)] for each in same]
        return [*lags, *(each[:, None] for each in levels), *(1.0 * (weekday == each) for each in range(7))]

    def _given(self, name: str, steps: Counts) -> tuple[list[Array], list[Array]]:
        """The columns that the plan for the days ahead sets, and those that the past does.

        A known number also enters by its day's mean, and by how unsettled the series has been: the same change of load
        moves a price further in a tight market.
        """
        ends, day, columns = self._ends, self._day, self._covariates[name]
        ahead, before = ends + steps, _same(ends, steps, day)
        if name not in self._history.known:
            places = [ends - 1, before, ends - 1 - day // 2][: 3 if len(columns) == 1 else 2]
            return [], [column[place] for place in places for column in columns]
        if len(columns) > 1:
            return [column[ahead] for column in columns], [column[before] for column in columns]
        unrest = (self._filled[ends + np.arange(-days * day, 0)].std(axis=1, keepdims=True) for days in _UNREST_DAYS)
        column, scales = columns[0], [1.0, *unrest]
        sums, starts = np.pad(column.cumsum(), (1, 0)), steps // day * day
        stops = np.minimum(starts + day, self._horizon)
        planned, past = ([scale * column[place] for scale in scales] for place in (ahead, before))
        planned.append((sums[ends + stops] - sums[ends + starts]) / (stops - starts))
        past += [(sums[ends] - sums[ends - day]) / day, column[_same(ends, steps, self._week)], column[ends - 1]]
        return planned, past

    def _fit(
        self, columns: list[Array], steps: Counts, memory: float, rounds: int
    ) -> tuple[Array, Array, Array, Array]:
        """Per step: the forecast, each feature's part in it, and the examples' errors and weights.

        Each round after the first counts an example for less if its error was above the mean, as Huber's loss does.
        """
        places, level = self._ends + steps, self._filled[self._ends + np.arange(-self._day, 0)].mean(axis=1)[:, None]
        target = np.where(places < len(self._target), self._target[places.clip(max=len(self._target) - 1)], np.nan)
        weight = calm = (~np.isnan(target) * np.exp(-np.arange(len(places)) / memory)[:, None]).T
        features = np.stack(np.broadcast_arrays(places * 0 + 10.0, *columns), axis=-1).transpose(1, 0, 2)
        target = np.nan_to_num(target - level).T[:, :, None]
        ridge = (1 + _FEW_DAYS / len(places)) * np.eye(features.shape[2]) * max(np.mean(target**2), 1e-4)
        for _ in range(rounds):
            weighted = (features * calm[:, :, None]).transpose(0, 2, 1)
            slopes = np.linalg.solve(weighted @ features + ridge, weighted @ target)
            errors = (target - features @ slopes)[:, :, 0]
            usual = share((weight * np.abs(errors)).sum(axis=1), weight.sum(axis=1))[:, None]
            calm = weight * np.minimum(share(usual, np.abs(errors), 1.0), 1)
        parts = features[:, 0] * slopes[:, :, 0]
        return parts.sum(axis=1) + level[0, 0], parts, errors, weight

    def _screened(self, steps: Counts) -> list[str]:
        """A short history cannot prove a covariate hour by hour, but can show that it acts alike in all of them."""
        columns, kept = self._own(steps), list[str]()
        _, _, errors, weight = self._fit(columns, steps, np.inf, 1)
        for name in (name for name, each in self._covariates.items() if each):
            planned, past = self._given(name, steps)
            _, _, left, _ = self._fit(wider := columns + planned + past, steps, np.inf, 1)
            before, after = ((weight * each**2).sum() for each in (errors, left))
            spare = weight.sum(axis=1).max() - len(wider)
            explains = spare > 0 and spare * (before - after) > (_LEAST_GAIN + len(wider) - len(columns)) * after
            if explains or (planned and _go_together(weight * errors, (planned[0] - past[0]).T)):
                columns, errors, kept = wider, left, [*kept, name]
        return kept

    def _steps(self, steps: Counts, kept: list[str]) -> tuple[Array, dict[str, Array]]:
        columns, places = self._own(steps), {}
        for name in kept:
            planned, past = self._given(name, steps)
            places[name] = slice(1 + len(columns), 1 + len(columns) + len(planned))
            columns += planned + past
        point, effects = np.zeros(len(steps)), {name: np.zeros(len(steps)) for name in kept}
        for memory in _MEMORIES:
            centre, parts, errors, weight = self._fit(columns, steps, memory, _ROUNDS)
            # The mean of the values, which is not the value of the mean.
            even, odd = (
                share((weight * each(errors)).sum(axis=1), weight.sum(axis=1), np.nan) for each in (np.cosh, np.sinh)
            )
            mean = np.sinh(centre) * even + np.cosh(centre) * odd
            point += np.where((weight > 0).sum(axis=1) >= _FEWEST_DAYS / 2, mean, np.nan)
            for name, place in places.items():
                without = centre - parts[:, place].sum(axis=1)
                effects[name] += mean - np.sinh(without) * even - np.cosh(without) * odd
        unit = self._scale / len(_MEMORIES)
        point = self._centre + unit * point
        if self._history.open is not None:  # an hour that is closed has no examples, and is set to 0 later
            point = np.where(self._history.open[0, len(self._target) + steps], point, self._centre)
        return point, {name: unit * np.nan_to_num(each) for name, each in effects.items()}


def _go_together(errors: Array, changes: Array) -> bool:
    """Both are (steps, days). The steps of one day count as one piece of evidence."""
    usual = np.column_stack([changes[:, weekday::7].mean(axis=1) for weekday in range(7)])
    scores = (errors * (changes - usual[:, np.arange(changes.shape[1]) % 7])).sum(axis=0)
    scores = np.sign(scores) * np.sqrt(np.abs(scores))  # so that a few wild days cannot hide the others
    return bool(abs(scores.sum()) > _CLEAR * np.sqrt((scores**2).sum()))


def _same(ends: Counts, steps: Counts, cycle: int) -> Counts:
    """The latest known period at the same place of a cycle."""
    return ends + steps % cycle - cycle


def _filled(values: Array, day: int) -> Array:
    """A gap takes the value of the latest day that has one, and else the centre."""
    days = np.pad(values, (-len(values) % day, 0), constant_values=np.nan).reshape(-1, day)
    latest = np.maximum.accumulate(np.arange(len(days))[:, None] * ~np.isnan(days), axis=0)
    return np.nan_to_num(np.take_along_axis(days, latest, axis=0)).ravel()[-len(values) :]
