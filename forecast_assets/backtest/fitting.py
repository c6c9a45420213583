"""Calling methods. Each call gets a fresh instance, and whatever goes wrong in it becomes an abstention."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array, Cases, Forecast, History, Mask, Method, Training
from forecast_assets.methods.demand.levels import Flat

ROLLING_SUFFIX = "_rolling"
Bounds = tuple[float | None, float | None]
_FAR = 100  # times the size of a history
_SIZE_OF_NOTHING = 1000
_log = logging.getLogger("forecast_assets")


def bounded(values: Array, bounds: Bounds) -> Array:
    return values if bounds == (None, None) else np.clip(values, *bounds)


def plausible(values: Array, point: Array) -> Mask:
    """Whether each row of forecasts is finite and no blow-up. A promotion or a launch can lie far outside history."""
    size = np.fmax.reduce(np.abs(values), axis=1, initial=0, keepdims=True)
    return np.asarray((np.abs(point) <= _FAR * np.where(size > 0, size, _SIZE_OF_NOTHING)).all(axis=1))


def _checked(forecast: Forecast, shape: tuple[int, ...], levels: int, bounds: Bounds) -> Forecast:
    point = np.asarray(forecast.point, dtype=np.float64)
    if point.shape != shape:
        raise ValueError(f"it returned points shaped {point.shape}, not {shape}")
    point = bounded(np.where(np.isfinite(point), point, np.nan), bounds)
    effects = {name: np.broadcast_to(each, shape) for name, each in getattr(forecast, "effects", {}).items()}
    effects = {name: np.where(np.isfinite(each + point), each, 0.0) for name, each in effects.items()}
    if forecast.quantiles is None:
        return Forecast(point, effects=effects, lessons=getattr(forecast, "lessons", {}))
    quantiles = np.asarray(forecast.quantiles, dtype=np.float64).reshape(*shape, levels)
    usable = np.isfinite(quantiles).all(axis=-1) & ~np.isnan(point)
    return Forecast(point, np.where(usable[..., None], bounded(np.sort(quantiles), bounds), np.nan), effects)


def _abstention(method: Method, error: Exception, shape: tuple[int, ...]) -> Forecast:
    _log.warning("%s abstains: %s: %s", method.name, type(error).__name__, error)
    return Forecast(np.full(shape, np.nan))


def run_model(method: Method, history: History, horizon: int, bounds: Bounds) -> Forecast:
    shape = (len(history.values), horizon)
    try:
        # Filters of warnings are shared by all threads.
        with np.errstate(all="ignore") if method.vectorised else warnings.catch_warnings(action="ignore"):
            model = method.create()
            if isinstance(model, Flat):  # it only reads its history, and stays between that and zero
                return _checked(model.forecast(history, horizon), shape, len(history.levels), bounds)
            copy = history if method.shares else replace(history, values=history.values.copy())
            for grid in (*copy.known.values(), *copy.past.values(), *copy.static.values()):
                grid.flags.writeable = False  # the next model gets the same arrays
            forecast = _checked(model.forecast(copy, horizon), shape, len(history.levels), (None, None))
    except Exception as error:
        if method.scope == "panel" or shape[0] == 1:
            return _abstention(method, error, shape)
        # Halving finds the series at fault, so that the others keep their forecasts.
        halves = [run_model(method, history.rows(half), horizon, bounds) for half in np.array_split(range(shape[0]), 2)]
        point = np.concatenate([half.point for half in halves])
        effects = {
            name: np.concatenate([half.effects.get(name, np.zeros_like(half.point)) for half in halves])
            for name in {**halves[0].effects, **halves[1].effects}
        }
        if all(half.quantiles is None for half in halves):
            return Forecast(point, effects=effects)
        none = np.full((*shape, len(history.levels)), np.nan)
        own = [none[: len(half.point)] if half.quantiles is None else half.quantiles for half in halves]
        return Forecast(point, np.concatenate(own), effects)
    point = forecast.point
    if history.open is not None:  # a model need say nothing of a closed period
        point = np.where(np.isnan(point) & ~history.open[:, -horizon:], 0.0, point)
    point = np.where(plausible(history.values, point)[:, None], point, np.nan)
    return _checked(replace(forecast, point=point), shape, len(history.levels), bounds)


def run_models(jobs: Sequence[tuple[Method, History, NDArray[np.int64]]], bounds: Bounds) -> list[Forecast]:
    """A worker's task. Each job names the columns that are wanted of its model's output.

    Points that are the same at every step come back as one column.
    """
    done = []
    for method, history, steps in jobs:
        each = run_model(method, history, int(steps.max()) + 1, bounds)
        is_flat = (each.point == each.point[:, :1]).all()
        point = each.point.take(steps[:1] if is_flat else steps, 1)
        effects = {name: values[:, steps] for name, values in each.effects.items()}
        quantiles = None if each.quantiles is None else each.quantiles[:, steps]
        done.append(Forecast(point, quantiles, effects, lessons=each.lessons))
    return done


def run_combiners(
    methods: Sequence[Method],
    training: Training,
    cases: Cases,
    done: Mapping[str, Array],
    bounds: Bounds,
    rolling: Training | None = None,
) -> dict[str, Forecast]:
    """Fit and apply combiners in order. `done` holds the points of members that have run already."""
    points, forecasts = dict(done), {}
    for method in methods:
        members = {name.removesuffix(ROLLING_SUFFIX): points[name].copy() for name in method.needs if name in points}
        try:
            with warnings.catch_warnings(action="ignore"):
                combiner = method.create()
                combiner.fit(rolling if method.rolling and rolling is not None else training)
                forecast = combiner.predict(replace(cases, members=members))
                checked = _checked(forecast, (len(cases),), len(training.levels), bounds)
                forecast = replace(checked, weights=getattr(forecast, "weights", {}))
        except Exception as error:
            forecast = _abstention(method, error, (len(cases),))
        forecasts[method.name], points[method.name] = forecast, forecast.point
    return forecasts
