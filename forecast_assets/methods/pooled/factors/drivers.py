"""What each covariate does to demand: a factor that is 1 at the covariate's usual value.

A covariate is used only if it explains more than chance would, so a useless one changes no forecast. Its effect on a
series is drawn toward its effect on the panel.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array, History, Lessons
from forecast_assets.methods.demand.rows import Counts, lower_median, zero_filled
from forecast_assets.methods.pooled.loops import centred, local_means
from forecast_assets.methods.pooled.pool import Pool
from forecast_assets.methods.pooled.shrinkage import TINY, NormalEquations, share

_SCREENED_SERIES = 150
_COMMON_BAR, _VARIED_BAR = 3.5, 8.0  # standard deviations of chance
_MOST_LABELS = 24
_LONGEST_LEAD = 28
_LARGEST_EFFECT = 4.0  # in logarithms
_FARTHEST = 3.0  # times the distance at which an effect begins to fade
_STEPS, _ROUGH_STEPS = 3, 2


@dataclass(frozen=True)
class Term:
    """One column of the regression: a function of a covariate that is 0 at its usual value."""

    covariate: str
    shape: "_Label | _Reach | _Distance"  # is called with the covariate's values and the periods in the history
    lag: int = 0
    main: bool = True

    def of(self, history: History, horizon: int) -> Array:
        periods = history.values.shape[1]
        return zero_filled(shifted(self.shape(_values(history, self.covariate, horizon), periods), self.lag))


def shifted(values: Array, lag: int) -> Array:
    """Each period gets the value of `lag` periods before it."""
    if not lag:
        return values
    moved = np.roll(values, lag, axis=1)
    moved[:, slice(0, lag) if lag > 0 else slice(lag, None)] = np.nan
    return moved


def usual_value(values: Array) -> float:
    """0 where that is often the value, as it is of a promotion or a discount, and else the median."""
    seen = values[~np.isnan(values)]
    return 0.0 if np.count_nonzero(seen == 0) > len(seen) / 4 else float(np.median(seen))


def _values(history: History, name: str, horizon: int) -> Array:
    if name in history.known:
        return np.asarray(history.known[name], dtype=np.float64)
    return np.pad(np.asarray(history.past[name], dtype=np.float64), ((0, 0), (0, horizon)), constant_values=np.nan)


@dataclass(frozen=True)
class _Label:
    """1 at one of a text's labels, or at all the others."""

    number: float
    others: bool = False

    def __call__(self, values: Array, periods: int) -> Array:
        found = (values != self.number) & ~np.isnan(values) if self.others else values == self.number
        return np.asarray(found, np.float64)


@dataclass(frozen=True)
class _Reach:
    """1 from the smallest size that a number has had."""

    smallest: float

    def __call__(self, values: Array, periods: int) -> Array:
        return np.minimum(np.abs(values) / self.smallest, 1)


@dataclass(frozen=True)
class _Distance:
    """How far a number lies from its usual value, in logarithms if it is always positive.

    Beyond `low` and `high` it stops, but a price or a discount only slows down: a still lower price sells still more.
    """

    logged: bool
    usual: float | None  # default: each series' median of late
    span: int
    scale: float = 1.0
    low: float = -np.inf
    high: float = np.inf
    squared: bool = False

    def __call__(self, values: Array, periods: int) -> Array:
        distance = self.unbounded(values, periods)
        near = distance.clip(self.low, self.high)
        if self.squared:
            return np.minimum(near**2, 4)
        goes_on = values > 0 if self.logged else self.usual == 0
        if (far := (np.abs(distance) > np.abs(near)) & goes_on).any():
            near[far] *= np.minimum(1 + np.log(distance[far] / near[far]), _FARTHEST)
        return near

    def unbounded(self, values: Array, periods: int) -> Array:
        if self.logged:
            values = np.log(np.maximum(values, TINY))
        usual = lower_median(values[:, max(0, periods - self.span) : periods]) if self.usual is None else self.usual
        if self.usual is None:
            usual = np.where(np.isnan(usual), lower_median(values), usual)
        return np.asarray((values - usual) / self.scale)


def _terms(history: History, name: str, horizon: int, span: int) -> Iterator[Term]:
    periods, values = history.values.shape[1], _values(history, name, horizon)
    seen = values[:, :periods][~np.isnan(values[:, :periods] + history.values)]
    labels, counts = np.unique(seen, return_counts=True)
    if len(labels) < 2:
        return
    common, lags = labels[np.argsort(-counts, kind="stable")], (0, 1, -1) if name in history.known else (0,)
    if name in history.categories:
        yield from (Term(name, _Label(common[0], others=True), lag, not lag) for lag in lags)
        if len(labels) > 2:
            yield from (Term(name, _Label(label)) for label in common[1:_MOST_LABELS])
        return
    logged, mostly_none = bool(labels[0] > 0), usual_value(seen) == 0
    if len(labels) == 2:  # a plan may name a third number
        usual, other = np.log(common) if logged else sorted(common, key=bool)
        shape = _Distance(logged, usual, span, other - usual, *((-0.75, 1.5) if logged else (-0.5, 1.0)))
        yield from (Term(name, shape, lag, not lag) for lag in lags)
        return
    raw = _Distance(logged, 0.0 if mostly_none else None, 2 * span)
    distances = raw(values, periods)[:, :periods]
    if (scale := 3 * np.sqrt(np.nanmean(distances**2))) > TINY:
        low, high = 1.5 * np.nanmin(distances) / scale, 1.5 * np.nanmax(distances) / scale
        shape = _Distance(raw.logged, raw.usual, raw.span, scale, min(low, -high / 2), max(high, -low / 2))
        yield from (Term(name, shape, lag, not lag) for lag in lags)
        smallest = np.abs(labels[labels != 0]).min()
        yield Term(name, _Reach(smallest) if mostly_none else replace(shape, squared=True))


_SHAPES = {kind.__name__: kind for kind in (_Label, _Reach, _Distance)}


def _described(term: Term, history: History) -> dict[str, Any]:
    """A label goes by its text, since its number changes with how common it is."""
    described: dict[str, Any] = asdict(term) | {"kind": type(term.shape).__name__}
    if isinstance(term.shape, _Label):
        described["shape"]["number"] = history.categories[term.covariate][int(term.shape.number)]
    return described


def _term(history: History, covariate: str, kind: str, shape: dict[str, Any], **rest: Any) -> Term:
    if _SHAPES[kind] is _Label:
        labels = history.categories[covariate]
        shape["number"] = labels.index(shape["number"]) if shape["number"] in labels else -1
    return Term(covariate, _SHAPES[kind](**shape), **rest)


@dataclass(frozen=True)
class Slopes:
    """The terms that count, and their effects on some series."""

    terms: Sequence[Term]
    ids: NDArray[np.str_]  # sorted
    values: Array  # (series, terms)

    @classmethod
    def recalled(cls, lessons: Lessons, history: History) -> Self:
        terms = [_term(history, **each) for each in json.loads(str(lessons["terms"]))]
        return cls(terms, lessons["ids"], lessons["values"])

    def lessons(self, history: History) -> Lessons:
        terms = json.dumps([_described(term, history) for term in self.terms])
        return {"terms": np.array(terms), "ids": self.ids, "values": self.values}

    def of(self, history: History) -> Array:
        """A series that has come since takes the mean of the others."""
        ids = np.asarray(history.ids, np.str_)
        places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        return np.where((self.ids[places] == ids)[:, None], self.values[places], self.values.mean(axis=0))


class Drivers:
    """The covariates of a block of series. Until they are fitted, or given their slopes, none counts."""

    def __init__(self, history: History, horizon: int, span: int, pool: Pool) -> None:
        self._history, self._horizon, self._span, self._pool = history, horizon, span, pool
        self._column = cache(lambda term: term.of(history, horizon))
        self.terms: Sequence[Term] = ()
        self.slopes = np.empty((len(history.values), 0))
        self.factors: dict[str, Array] = {}
        self.values: dict[str, Array] = {}

    @property
    def candidates(self) -> list[Term]:
        history, names = self._history, [*self._history.known, *self._history.past]
        return self._pool.learnt(
            "terms", lambda: [term for name in names for term in _terms(history, name, self._horizon, self._span)]
        )

    def fit(self, demand: Array, exposure: Array, places: Mapping[str, Counts], *, last: bool) -> Array:
        """Returns the product of the factors. Only the last fit needs to be exact."""
        pool, fit = self._pool.part("last" if last else "rough"), _Fit(demand, exposure, places, self._span)
        columns = self._columns(terms := pool.learnt("terms", lambda: self._screened(fit)))
        slopes = fit.coefficients(columns, pool, _STEPS if last else _ROUGH_STEPS) if terms else columns[:, :, 0]
        return self._apply(terms, slopes, columns)

    def take(self, slopes: Slopes) -> Array:
        """As `fit`, with what an earlier origin found."""
        return self._apply(slopes.terms, slopes.of(self._history), self._columns(slopes.terms))

    def _columns(self, terms: Sequence[Term]) -> Array:
        """(series, terms, periods through the horizon)."""
        series, periods = self._history.values.shape
        if not terms:
            return np.empty((series, 0, periods + self._horizon))
        return np.stack([self._column(term) for term in terms], axis=1)

    def _apply(self, terms: Sequence[Term], slopes: Array, columns: Array) -> Array:
        self.terms, self.slopes, self.factors, self.values = terms, slopes, {}, {}
        product = np.ones((len(columns), columns.shape[2]))
        for name in dict.fromkeys(term.covariate for term in terms):
            own = [place for place, term in enumerate(terms) if term.covariate == name]
            effect = (slopes[:, None, own[0] : own[-1] + 1] @ columns[:, own[0] : own[-1] + 1])[:, 0]
            self.factors[name] = _factor(effect)
            self.values[name] = columns[:, own[0]]
            product *= self.factors[name]
        return product

    def _screened(self, fit: "_Fit") -> list[Term]:
        """Twice, because a strong covariate hides a weak one."""
        rows = slice(None, None, -(-len(fit.demand) // _SCREENED_SERIES))
        history, fit = self._history.rows(rows), _Fit(fit.demand[rows], fit.exposure[rows], fit.places, fit.span)
        terms = [
            term if term.covariate in history.known else self._leading(term, history, fit) for term in self.candidates
        ]
        columns = [term.of(history, self._horizon) for term in terms]
        apart, kept, effect = [fit.centred(column) for column in columns], set[int](), np.zeros(fit.demand.shape)
        for again in (False, True):
            test = _Test(fit.centred(fit.left(effect, tamed=True)) * np.sqrt(fit.weight))
            named = {terms[place].covariate for place in kept}
            waiting = (place for place, term in enumerate(terms) if term.main or term.covariate in named)
            found = {
                place for place in waiting if place not in kept and test.passes(apart[place] * np.sqrt(fit.weight))
            }
            kept |= found
            if again or not found:
                break
            stacked = np.stack([columns[place] for place in sorted(kept)], axis=1)
            effect = (fit.coefficients(stacked, Pool(), _ROUGH_STEPS)[:, None] @ stacked)[:, 0, : fit.demand.shape[1]]
        return [terms[place] for place in sorted(kept)]

    def _leading(self, term: Term, history: History, fit: "_Fit") -> Term:
        """A past covariate at the lag at which it says most beyond what demand itself said then."""
        left = fit.centred(fit.left(np.zeros(fit.demand.shape), tamed=True))
        column = fit.centred(term.of(history, self._horizon))
        news = column - left * share((column * left).sum(axis=1), (left**2).sum(axis=1))[:, None]
        lags = range(1, max(2, min(_LONGEST_LEAD, left.shape[1] // 4)))
        return Term(term.covariate, term.shape, max(lags, key=lambda lag: abs((left[:, lag:] * news[:, :-lag]).sum())))


def _factor(effect: Array) -> Array:
    return np.exp(effect.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT))


class _Fit:
    """A regression with a log link, in which each series keeps a level of its own that wanders."""

    def __init__(self, demand: Array, exposure: Array, places: Mapping[str, Counts], span: int) -> None:
        self.demand, self.exposure, self.places, self.span = demand, exposure, places, span
        self.weight = np.minimum(exposure * local_means(share(demand, exposure), exposure, span), 1)
        self._phase = next(iter(places.values()), np.empty(0, np.int64))
        self._largest = 10 * share(1.0 * (exposure > 0).sum(axis=1), (demand > 0).sum(axis=1), 1.0)[:, None]

    def centred(self, column: Array) -> Array:
        """Without what the level and the cycles can explain."""
        column = np.ascontiguousarray(column[:, : self.demand.shape[1]])
        return centred(column, self.weight, self.span, self._phase)

    def left(self, effect: Array, tamed: bool) -> Array:
        """The relative errors, or nearly their logarithms, which a few large ones cannot dominate."""
        rate = share(self.demand, self.exposure * _factor(effect))
        ratio = share(rate, local_means(rate, self.weight, self.span), 1.0)
        left = 1.1 * np.log(ratio + 0.1) if tamed else np.minimum(ratio, self._largest)
        return np.asarray(left - share(np.vecdot(left, self.weight), self.weight.sum(axis=1))[:, None])

    def coefficients(self, columns: Array, pool: Pool, steps: int) -> Array:
        """(series, terms), by Fisher scoring."""
        columns = columns[:, :, : self.demand.shape[1]]
        apart = np.stack([self.centred(columns[:, place]) for place in range(columns.shape[1])], axis=1)
        weighted = apart * self.weight[:, None]
        information, own = weighted @ apart.transpose(0, 2, 1), np.zeros(columns.shape[:2])
        for step in range(steps):
            left = self.left((own[:, None] @ columns)[:, 0], tamed=step == 0)
            noise = 1e-4 + share((self.weight * left**2).sum(axis=1), self.weight.sum(axis=1) - columns.shape[1], 1.0)
            score = (weighted @ left[:, :, None] + information @ own[:, :, None])[:, :, 0]
            evidence = NormalEquations(information / noise[:, None, None], score / noise[:, None])
            common = pool.learnt(f"common {step}", partial(evidence.common, np.zeros(columns.shape[1]), 1.0))
            own = evidence.own(common, pool.learnt(f"spread {step}", partial(evidence.spread, common)))
        return own


class _Test:
    """Whether a column goes with the errors, in all series alike or in each its own way, beyond chance.

    Series that share both the column and their shocks repeat one another, and so do periods that persist.
    """

    def __init__(self, errors: Array) -> None:
        self._errors = _normalised(errors)
        self._alike, self._persistence = self._errors @ self._errors.T, _persistence(self._errors)
        self._periods = np.sqrt((errors != 0).sum(axis=1))

    def passes(self, column: Array) -> bool:
        column = _normalised(column)
        repeated = np.clip(self._persistence * _persistence(column), 0, 0.9)
        scores = (column * self._errors).sum(axis=1) * self._periods * np.sqrt((1 - repeated) / (1 + repeated))
        chance = self._alike * (column @ column.T)
        common = abs(scores.sum()) > _COMMON_BAR * np.sqrt(max(chance.sum(), 1))
        return bool(
            common or (scores**2).sum() - np.trace(chance) > _VARIED_BAR * np.sqrt(2 * max((chance**2).sum(), 1))
        )


def _normalised(rows: Array) -> Array:
    size = np.sqrt((rows**2).sum(axis=1, keepdims=True))
    return share(rows, size * (size > 1e-6))


def _persistence(rows: Array) -> float:
    return float(share((rows[:, 1:] * rows[:, :-1]).sum(), (rows**2).sum()))
