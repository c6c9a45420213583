"""The methods that only policy `chain` runs. With the blend and its members, they fill every family.

Each of them is fitted at every origin of both layers, so the models are small and the configurations few.
"""

from collections.abc import Collection
from functools import partial
from importlib import import_module
from typing import Any

from forecast_assets.methods.base import Method, Model
from forecast_assets.methods.chain.autoregression import Autoregression
from forecast_assets.methods.chain.combiners import InverseError, Mean, Median, RecentBest
from forecast_assets.methods.chain.decomposition import Decomposed
from forecast_assets.methods.chain.each_series import EachSeries
from forecast_assets.methods.chain.residual import BASES, Hybrid, extend, linear
from forecast_assets.methods.demand.profile import is_dense

_RIDGE = "linear_model.Ridge"
_TREES = {"n_estimators": 10, "max_features": 0.5}
_NETWORK = {"hidden_layer_sizes": (6,), "activation": "tanh", "solver": "lbfgs", "max_iter": 30}
_MEMBERS = (
    *("DynamicOptimizedTheta", "AutoCES", "AutoETS", "AutoARIMA", "global", "Decomposed_multiplicative"),  # dense
    *("CrostonClassic", "ADIDA", "IMAPA"),  # sparse
)


def _autoregression(estimator: str, lags: int | None = None, **settings: Any) -> Autoregression:
    module, name = estimator.split(".")
    return Autoregression(getattr(import_module(f"sklearn.{module}"), name)(**settings), lags)


def _regressor(**params: Any) -> Model:
    return EachSeries(_autoregression(**params))


def _decomposed(multiplicative: bool, **params: Any) -> Model:
    return EachSeries(Decomposed(_autoregression(**params), multiplicative))


def _linear() -> Model:
    return EachSeries(partial(extend, linear))


def _hybrid(**params: Any) -> Model:
    return EachSeries(Hybrid(**params))


def _dense(name: str, family: str, cost: int, factory: Any = _regressor, **params: Any) -> Method:
    """A model of dense series, named `structure_configuration`."""
    structure = name.partition("_")[0]
    return Method(name, "series", factory, params, applies=is_dense, family=family, structure=structure, cost=cost)


def hybrid_methods() -> list[Method]:
    return [
        _dense(f"{base}Hybrid_{errors}", "residual", 60, _hybrid, base=base, errors=errors)
        for base in BASES
        for errors in ("one_step", "block")
    ]


def chain_models(preset: str) -> list[Method]:
    fast = [
        _dense("LinearAR", "linear", 41, _linear),
        _dense("SVR_smooth", "kernel", 50, estimator="svm.SVR", C=1.0),
        _dense("Tree", "tree", 52, estimator="tree.DecisionTreeRegressor", min_samples_leaf=5),
        _dense("MLP_smooth", "neural", 55, estimator="neural_network.MLPRegressor", alpha=5.0, **_NETWORK),
        *hybrid_methods(),
        _dense(
            "Decomposed_multiplicative",
            "decomposition",
            65,
            _decomposed,
            multiplicative=True,
            estimator=_RIDGE,
            lags=6,
            alpha=30.0,
        ),
    ]
    standard = [
        _dense("Ridge_light", "linear", 42, estimator=_RIDGE, alpha=3.0),
        _dense("Ridge_heavy", "linear", 42, estimator=_RIDGE, alpha=30.0),
        _dense("SVR_flexible", "kernel", 51, estimator="svm.SVR", C=5.0),
        _dense(
            "Decomposed_additive",
            "decomposition",
            64,
            _decomposed,
            multiplicative=False,
            estimator=_RIDGE,
            lags=6,
            alpha=30.0,
        ),
    ]
    thorough = [
        _dense("ExtraTrees", "tree", 53, estimator="ensemble.ExtraTreesRegressor", min_samples_leaf=2, **_TREES),
        _dense("MLP_flexible", "neural", 56, estimator="neural_network.MLPRegressor", alpha=0.5, **_NETWORK),
    ]
    return {"fast": fast, "standard": fast + standard, "thorough": fast + standard + thorough}[preset]


def chain_combiners(running: Collection[str]) -> list[Method]:
    """Over the strongest of the models that are running."""
    combiner = partial(Method, scope="combiner", needs=tuple(name for name in _MEMBERS if name in running))
    combination = partial(combiner, family="combination", trains=False)
    dynamic = partial(combiner, factory=RecentBest, family="dynamic", structure="RecentBest", cost=80)
    return [
        combination("Mean", factory=Mean, cost=70),
        combination("Median", factory=Median, cost=71),
        combination("InverseError", factory=InverseError, params={"origins": 6}, trains=True, cost=72),
        dynamic("RecentBest_1", params={"origins": 1}),
        dynamic("RecentBest_3", params={"origins": 3}),
    ]
