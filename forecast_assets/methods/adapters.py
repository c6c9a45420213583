"""Turns what a user has, be it a class, an estimator or a function, into a `Method`.

Whatever can be known to be wrong is refused here, with the fix, and not later as a method that abstains on every
series. A method's version follows its own code and settings, so editing it retires its evidence and no other's.
"""

import copy
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from forecast_assets.core.errors import ConfigError
from forecast_assets.core.identity import fingerprint
from forecast_assets.methods.base import Array, Method, Model
from forecast_assets.methods.chain.autoregression import Autoregression
from forecast_assets.methods.chain.each_series import EachSeries

ACCEPTED = (
    "a Method; a class or factory of a Model, with forecast(history, horizon), or of a Combiner, with fit(training) "
    "and predict(cases); a statsforecast model or a scikit-learn regressor, as a class or an instance; or a function "
    "f(y, horizon) or f(y, horizon, season) that returns one value per step"
)
USER_FAMILY = "custom"
_LIBRARIES = ("sklearn", "statsforecast", "forecast_assets")  # versioned as libraries or by hand, not by their source
_FAMILY_BY_PATH = {
    r"sklearn\.(linear_model|cross_decomposition)\.": "linear",
    r"sklearn\.(svm|kernel_ridge|gaussian_process|neighbors)\.": "kernel",
    r"sklearn\.(tree|ensemble)\.|(lightgbm|xgboost|catboost)\.": "tree",
    r"sklearn\.neural_network\.": "neural",
    r"statsforecast\.models\.(Croston|TSB|ADIDA|IMAPA)": "intermittent",
    r"statsforecast\.": "statistical",
}


def as_method(
    target: Any,
    *,
    name: str,
    params: Mapping[str, Any] = MappingProxyType({}),
    version: str | None = None,
    family: str | None = None,
) -> Method:
    """A `Method` called `name` from anything in `ACCEPTED`. Its factory can be pickled if the target can."""
    if isinstance(target, Method):
        if params:
            _check_params(name, target.factory or (lambda: None), {**target.params, **params})
        return replace(
            target,
            name=name,
            params={**target.params, **params},
            version=_version(version or target.version, target.factory),
            family=family or target.family,
        )
    method = _adapt(target, name, dict(params))
    return replace(
        method,
        version=_version(version or "1", target),
        family=family or _family(target),
        structure=_path(target) if "<lambda>" not in _path(target) else name,
    )


def _adapt(target: Any, name: str, params: dict[str, Any]) -> Method:
    if _is_statsforecast(target):
        if inspect.isclass(target):
            _build(name, target, _with_season(target, params, 1))
        elif params:
            raise ConfigError(f"Method {name}: give params with the model's class, or set them on the instance.")
        return Method(name, "series", partial(_statsforecast_model, target), params)
    if _is_estimator(target):
        _check_regressor(name, target, params)
        return Method(name, "series", partial(_regressor_model, target), params)
    if _is_series_function(target, params):
        _check_params(name, partial(target, None, None), _with_season(target, params, 1, key="season"))
        return Method(name, "series", partial(_function_model, target), params)
    if inspect.isclass(target) or inspect.isroutine(target) or isinstance(target, partial):
        return _from_factory(target, name, params)
    raise _refusal(name, target)


def _from_factory(factory: Callable[..., Any], name: str, params: dict[str, Any]) -> Method:
    if inspect.isclass(factory) and not (hasattr(factory, "forecast") or hasattr(factory, "predict")):
        raise _refusal(name, factory)
    made = _build(name, factory, params)
    if _is_statsforecast(made) or _is_estimator(made):
        _adapt(made, name, {})
        return Method(name, "series", partial(_made_model, factory), params)
    if _takes(made, "forecast", 2):
        scope: Any = getattr(made, "scope", "series")
        if scope not in ("series", "panel"):
            raise ConfigError(f"Method {name}: a model's scope is 'series' or 'panel', not {scope!r}.")
        return Method(name, scope, factory, params)
    if _takes(made, "fit", 1) and _takes(made, "predict", 1):
        needs = getattr(made, "needs", ())
        members = (needs,) if isinstance(needs, str) else tuple(needs)
        return Method(name, "combiner", factory, params, needs=members, trains=getattr(made, "trains", True))
    raise _refusal(name, made)


def _refusal(name: str, target: Any) -> ConfigError:
    return ConfigError(f"Method {name}: {_path(target)} cannot be used as a method. Give {ACCEPTED}.")


def _class_of(target: Any) -> type:
    return target if inspect.isclass(target) else type(target)


def _is_statsforecast(target: Any) -> bool:
    ancestors = _class_of(target).__mro__
    return hasattr(target, "forecast") and any(base.__module__ == "statsforecast.models" for base in ancestors)


def _is_estimator(target: Any) -> bool:
    return hasattr(target, "get_params") and hasattr(target, "fit")


def _is_series_function(target: Any, params: Collection[str] = ()) -> bool:
    """Known by two leading arguments that `params` leaves open, where a factory has none."""
    if inspect.isclass(target) or not callable(target):
        return False
    leading = list(_parameters(target).values())[:2]
    positional = [each for each in leading if each.kind <= each.POSITIONAL_OR_KEYWORD and each.name not in params]
    return len(positional) == 2 and positional[0].default is inspect.Parameter.empty


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # some compiled functions declare none
        return {}


def _takes(made: Any, method: str, arguments: int) -> bool:
    try:
        inspect.signature(getattr(made, method)).bind(*[None] * arguments)
    except (AttributeError, TypeError):
        return False
    return True


def _with_season(function: Any, params: Mapping[str, Any], season: int, key: str = "season_length") -> dict[str, Any]:
    return {key: season, **params} if key in _parameters(function) else dict(params)


def _check_params(name: str, function: Any, params: Mapping[str, Any]) -> None:
    try:
        inspect.signature(function).bind(**params)
    except (TypeError, ValueError) as error:
        takes = ", ".join(_parameters(function)) or "no params"
        raise ConfigError(
            f"Method {name}: {_path(function)} does not fit its params ({error}). It takes {takes}. "
            f"A method is {ACCEPTED}."
        ) from error


def _build(name: str, factory: Callable[..., Any], params: Mapping[str, Any]) -> Any:
    _check_params(name, factory, params)
    try:
        return factory(**params)
    except Exception as error:
        raise ConfigError(f"Method {name}: {_path(factory)} failed with params {dict(params)}: {error}") from error


def _check_regressor(name: str, target: Any, params: Mapping[str, Any]) -> None:
    from sklearn.base import is_regressor

    settings = {key: value for key, value in params.items() if key != "lags"}
    lags = params.get("lags", 1)
    if type(lags) is not int or lags < 1:
        raise ConfigError(f"Method {name}: lags is a whole number of periods, 1 or more, not {lags!r}.")
    if inspect.isclass(target):
        _check_params(name, target, settings)
    try:
        regressor = _regressor(target, settings)
        # scikit-learn checks values only in `fit`, where a mistake would pass for abstaining.
        if hasattr(regressor, "_parameter_constraints"):
            regressor._validate_params()
    except (TypeError, ValueError) as error:
        raise ConfigError(f"Method {name}: {error}") from error
    if not is_regressor(regressor):
        raise _refusal(name, target)


def _regressor(target: Any, settings: Mapping[str, Any]) -> Any:
    from sklearn.base import clone

    return target(**settings) if inspect.isclass(target) else clone(target).set_params(**settings)


def _regressor_model(target: Any, /, lags: int | None = None, **settings: Any) -> Model:
    return EachSeries(Autoregression(_regressor(target, settings), lags), built_in=False, covariates=True)


def _statsforecast_model(target: Any, /, **params: Any) -> Model:
    def forecast(y: Array, horizon: int, season: int) -> Array:
        model: Any = (
            target(**_with_season(target, params, season)) if inspect.isclass(target) else copy.deepcopy(target)
        )
        return model.forecast(y, horizon)["mean"]

    return EachSeries(forecast, built_in=False)


def _made_model(factory: Callable[..., Any], /, **params: Any) -> Model:
    made = factory(**params)
    return _statsforecast_model(made) if _is_statsforecast(made) else _regressor_model(made)


def _function_model(function: Callable[..., Any], /, **params: Any) -> Model:
    return EachSeries(
        lambda y, horizon, season: function(y, horizon, **_with_season(function, params, season, "season")),
        built_in=False,
    )


def _code_of(target: Any) -> Any:
    """The function or class behind a target."""
    if isinstance(target, partial):
        return _code_of(target.func)
    return target if inspect.isroutine(target) else _class_of(target)


def _path(target: Any) -> str:
    code = _code_of(target)
    return f"{code.__module__}.{code.__qualname__}"


def _family(target: Any) -> str:
    by_path = (family for pattern, family in _FAMILY_BY_PATH.items() if re.match(pattern, _path(target)))
    return getattr(target, "family", None) or next(by_path, USER_FAMILY)


def _version(declared: str, target: Any) -> str:
    return f"{declared}+{fingerprint(_describe(target))[:12]}"


def _describe(value: Any) -> Any:
    """What a target is made of, in a form that is the same in every process: no addresses, no order of sets."""
    if isinstance(value, partial):
        return [_describe(part) for part in (value.func, value.args, value.keywords)]
    if inspect.isclass(value):
        return [_source(base) for base in value.__mro__]
    if inspect.isroutine(value):
        return [_source(value), *_captured(value)]
    if inspect.iscode(value):
        return [value.co_code.hex(), value.co_names, _describe(value.co_consts)]
    if isinstance(value, Mapping):
        return {str(key): _describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, np.ndarray):
        return value.tolist()
    if _is_estimator(value):
        return [_describe(type(value)), _describe(value.get_params(deep=False))]
    if _is_statsforecast(value) or _is_series_function(value):
        return [_describe(type(value)), _describe(getattr(value, "__dict__", {}))]
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _is_library(code: Any) -> bool:
    return (code.__module__ or "").partition(".")[0] in _LIBRARIES


def _captured(function: Any) -> list[Any]:
    """The values that a function was made with. Two closures can share their source and differ in these."""
    if _is_library(function) or not inspect.isfunction(function):
        return []
    values = [*(function.__defaults__ or ()), *inspect.getclosurevars(function).nonlocals.values()]
    # A captured function is described by its source alone, since it can be the function itself.
    return [_source(value) if inspect.isroutine(value) else _describe(value) for value in values]


def _source(code: Any) -> Any:
    if _is_library(code):
        return _path(code)
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # typed at a prompt, or compiled
        functions = (
            [code] if inspect.isfunction(code) else filter(inspect.isfunction, getattr(code, "__dict__", {}).values())
        )
        return [_path(code), *(_describe(function.__code__) for function in functions)]
