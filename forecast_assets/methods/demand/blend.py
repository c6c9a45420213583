"""The default forecast of demand: a weighted mean of its members.

Each group of series has a prior, which the errors of earlier folds move. The simple references and then the added
methods can earn a share of the result in the same way. A member that abstains passes its weight to the others.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.methods.base import Array, Cases, Forecast, Mask, Training
from forecast_assets.methods.demand.profile import SPARSE_CLASSES, mature_length
from forecast_assets.methods.demand.rows import Counts, ratio
from forecast_assets.methods.demand.weights import posterior

GROUPS = ("mature", "young", "sparse")
Weights = dict[str, float]
_REST = ""  # the blend so far, beside its rivals
_PRIOR_OF_RIVALS = 0.1  # for them all together
_REFERENCE_ERROR = 1.3  # a reference that errs more could only make up for a bias, which does not last
_USUAL_GAPS = 3.0  # times a reference's usual gap to the rest, at which its odds are halved
_LEAST_WEIGHT = 0.005
_RESERVE = 1e-9  # the weight of a member that counts only where all the others abstain
# Series share their shocks and periods their level, so evidence grows slowly with either.
_EVIDENCE, _PERIODS_POWER, _SERIES_POWER = 1.6, 0.3, 0.08
_FEW_DAYS = 7  # the hours of a day share their luck, so this many days of them count half
_PATIENCE = 4  # times as many against a head start, which rests on far more days than a backtest has
_OWN_POWER, _SPREAD, _MANY_SERIES = 0.75, 0.7, 20
_SIZE_POWER = 0.5
_HEAVIEST_SERIES = 0.95  # a quantile


def mixed(weights: Mapping[str, Array | float], members: Mapping[str, Array]) -> Array:
    """The weighted mean of the members that do not abstain."""
    top, bottom = np.zeros((2, *next(iter(members.values())).shape))
    for name, weight in weights.items():
        given = ~np.isnan(members[name])
        top += weight * np.where(given, members[name], 0.0)
        bottom += weight * given
    return ratio(top, bottom)


@dataclass
class Blend:
    priors: Mapping[str, Weights]  # for each of `GROUPS`
    references: tuple[str, ...]  # a member that is in neither is an added one
    head_starts: Weights = field(default_factory=dict)  # added methods of known worth, and the share they start with
    _training: Training = field(init=False)

    def fit(self, training: Training) -> None:
        self._training = training

    def predict(self, cases: Cases) -> Forecast:
        point = np.full(len(cases), np.nan)
        weights: dict[str, NDArray[Any]] = {name: np.zeros(len(cases), np.float32) for name in cases.members}
        groups, earlier = (self._groups(each.frame) for each in (cases, self._training.cases))
        has_standing_order = cases.frame["has_standing_order"].to_numpy()
        for group in np.unique(groups):
            rows = groups == group
            members = {name: values[rows] for name, values in cases.members.items()}
            for name in members.keys() & self.references:  # they would spread it over all periods
                members[name][has_standing_order[rows]] = np.nan
            errors, season = _Errors(self._training, earlier == group), self._training.calendar.seasons[-1]
            if np.median(cases.frame["length"].to_numpy()[rows]) > season:
                errors.forget(self.references, season)
            shares = self._shares(self.priors[GROUPS[group]], members, errors, cases.frame["series"].filter(rows))
            point[rows] = 0.0
            for name, share in shares.items():
                weights[name][rows] = share
                point[rows] += share * np.nan_to_num(members[name])
            point[np.flatnonzero(rows)[sum(shares.values(), np.zeros(rows.sum())) == 0]] = np.nan
        return Forecast(
            point, weights={name: each for name, each in weights.items() if each.max() >= _LEAST_WEIGHT / 2}
        )

    def _groups(self, frame: pl.DataFrame) -> Counts:
        young = frame["length"].to_numpy() < mature_length(self._training.calendar.seasons[0])
        return np.where(frame["demand_class"].is_in(SPARSE_CLASSES).to_numpy(), 2, young)

    def _shares(
        self, prior: Weights, members: Mapping[str, Array], errors: "_Errors", series: pl.Series
    ) -> dict[str, Array]:
        """Each member's part in each case."""
        given = {name: each for name, values in members.items() if (each := ~np.isnan(values)).any()}
        weights = errors.weights({name: prior[name] for name in given if name in prior}, errors.members)
        shares = _normalised({name: weight * given[name] for name, weight in weights.items()})
        earlier = mixed(weights, errors.members) if weights else None
        built_in = {*self.references, *self.head_starts, *(name for each in self.priors.values() for name in each)}
        for rivals, most in (
            (self.references, _REFERENCE_ERROR),
            ([each for each in given if each not in built_in], np.inf),
        ):
            if earlier is not None and (
                tested := [n for n in rivals if n in given and errors.against(n, earlier) < most]
            ):
                earned = errors.earned(earlier, tested)
                own: dict[str, Array | float] = {name: earned[name] for name in tested}
                if rivals is self.references:
                    gaps = {name: members[name] - mixed(shares, members) for name in tested}
                    own = {name: errors.by_series(name, earlier, earned[name], series, gaps[name]) for name in tested}
                earlier = mixed(earned, {**errors.members, _REST: earlier})
                rest = earned[_REST] + sum(earned[name] - own[name] for name in tested)
                shares = {name: np.maximum(rest, _RESERVE) * each for name, each in shares.items()}
                shares = _normalised(shares | {name: own[name] * given[name] for name in tested})
        for name, start in self.head_starts.items():
            if earlier is not None and name in given:
                both = {_REST: earlier, name: errors.members[name]}
                found = errors.weights({_REST: 1 - start, name: start}, both, ~np.isnan(both[name]), _PATIENCE)
                earlier, shares = mixed(found, both), {other: found[_REST] * each for other, each in shares.items()}
                shares = _normalised(shares | {name: found[name] * given[name]})
        if not np.all(served := sum(shares.values(), np.zeros(1)) > 0):  # any forecast is better than none
            shares = _normalised({name: np.where(served, shares.get(name, 0.0), each) for name, each in given.items()})
        return shares


def _normalised(shares: Mapping[str, Array]) -> dict[str, Array]:
    total = sum(shares.values(), np.zeros(1))
    return {name: share / np.where(total > 0, total, 1) for name, share in shares.items()}


class _Errors:
    """One group's earlier cases."""

    def __init__(self, training: Training, rows: Mask) -> None:
        cases, self._truth = training.cases.rows(rows), training.truth[rows]
        self.members, self._scale = cases.members, cases.frame["squared_scale"].to_numpy()
        self._ids, self._length = cases.frame["series"], cases.frame["length"].to_numpy()
        self._series, self._period = (cases.frame[name].rank("dense").to_numpy() for name in ("series", "valid_time"))
        self._few = _FEW_DAYS * training.calendar.periods_a_day if training.calendar.minutes else 0

    def forget(self, names: tuple[str, ...], length: int) -> None:
        """Their cases with no longer a history. What they gained before a season could be learnt does not last."""
        forgotten = {name: np.where(self._length > length, self.members.get(name, np.nan), np.nan) for name in names}
        self.members = {**self.members, **forgotten}

    def against(self, name: str, rest: Array) -> float:
        """A member's loss over that of the rest, on their common cases. NaN if there are none."""
        errors = np.array([self.members.get(name, rest * np.nan), rest]) - self._truth
        if not (rows := ~np.isnan(errors).any(axis=0)).any():
            return np.nan
        squares = errors[:, rows] ** 2
        own, theirs = squares @ self._importance(self._series[rows], self._scale[rows], squares[1])
        return float(own / theirs) if theirs > 0 else np.nan

    def earned(self, rest: Array, rivals: list[str]) -> Weights:
        """The prior lets a rival be heard and is no gift: one that has shown nothing gets nothing."""
        start = {_REST: 1 - _PRIOR_OF_RIVALS} | dict.fromkeys(rivals, _PRIOR_OF_RIVALS / len(rivals))
        where = np.logical_or.reduce([~np.isnan(self.members[name]) for name in rivals])
        found = self.weights(start, {**self.members, _REST: rest}, where)
        beyond = {name: found[name] - start[name] * found[_REST] / start[_REST] for name in rivals}
        return {_REST: found[_REST]} | {name: each * (each >= _LEAST_WEIGHT) for name, each in beyond.items()}

    def by_series(self, name: str, rest: Array, weight: float, series: pl.Series, gap: Array) -> Array:
        """A reference's weight in each case. A series loses it as far as its own errors speak against it.

        One item that is ordered every fourth week says little of the few beside it, so those start from less. The
        weight also fades where the reference's `gap` to the rest is far beyond the series' earlier ones, as when it
        repeats a promotion that is not planned again.
        """
        apart, error = self.members[name] - rest, self._truth - rest
        if not 0 < weight < 1 or not (rows := ~np.isnan(apart)).any():
            return np.full(len(series), weight)
        count, distance, pull, squares = (
            np.bincount(self._series[rows], each[rows], self._series.max() + 2)
            for each in (np.ones(len(rows)), apart**2, apart * error, error**2)
        )
        best = np.nan_to_num(ratio(pull, distance)).clip(0, 1)
        # A series' errors go together, so they count as fewer than they are.
        doubt = ratio(squares - best * (2 * pull - best * distance), distance * count**_OWN_POWER)
        spread = _SPREAD * weight * (1 - weight)
        ids = self._ids.unique().sort()
        start = weight * max(1 / len(ids), len(ids) / (len(ids) + _MANY_SERIES))
        own = np.minimum(start + np.nan_to_num(spread / (spread + doubt.clip(0))) * (best - start), weight)
        codes = series.replace_strict(ids, range(1, len(ids) + 1), default=0).to_numpy()
        far = np.nan_to_num(ratio(gap**2, _USUAL_GAPS**2 * ratio(distance, count)[codes])) ** 2
        return np.asarray(own[codes] / (1 + (1 - own[codes]) * far))

    def weights(
        self, prior: Weights, members: Mapping[str, Array], where: Mask | bool = True, patience: float = 1
    ) -> Weights:
        """A member with no earlier forecast is taken to have erred as the others did together, so keeps its prior."""
        if not prior:
            return {}
        members = {name: members.get(name, self._truth * np.nan) for name in prior}
        start, usual = np.array(list(prior.values())) / sum(prior.values()), mixed(prior, members)
        points = np.array([np.where(np.isnan(each), usual, each) for each in members.values()])
        rows = where & ~np.isnan(usual) & points.any(axis=0)  # a closed period tells nothing
        if rows.any():
            errors, series = points[:, rows] - self._truth[rows], self._series[rows]
            weight = self._importance(series, self._scale[rows], (start @ errors) ** 2)
            periods, count = len(np.unique(self._period[rows])), np.count_nonzero(np.bincount(series))
            evidence = _EVIDENCE * periods**_PERIODS_POWER * count**_SERIES_POWER
            evidence *= periods / (periods + patience * self._few)
            start = posterior((errors * weight) @ errors.T, start, evidence)
        return {
            name: float(each) if each >= _LEAST_WEIGHT else _RESERVE * prior[name]
            for name, each in zip(prior, start, strict=True)
        }

    @staticmethod
    def _importance(series: Counts, scale: Array, squares: Array) -> Array:
        """A large series counts for more, though less than in proportion, and no series for more than a few others."""
        weight = np.where(scale > 0, scale, np.mean(squares) or 1.0) ** (_SIZE_POWER / 2 - 1)
        total = np.bincount(series, weight * squares)
        if not total.any():
            return weight
        most = np.quantile(total[total > 0], _HEAVIEST_SERIES, method="lower")
        return np.asarray(weight * (most / np.maximum(total, most))[series])
