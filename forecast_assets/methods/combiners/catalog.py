"""The built-in combiners that apply to a variable. Adding one is a class and a line here."""

from dataclasses import replace
from typing import Any

from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import Method
from forecast_assets.methods.combiners.averages import (
    BestProvider,
    EqualWeight,
    GroundedAverage,
    InverseMse,
    MeanOfMembers,
    OnlineExperts,
    QuantileBlend,
)
from forecast_assets.methods.combiners.grounding import Centre, EwmaGrounded
from forecast_assets.methods.combiners.nowcast import AnchoredPath, FittedPath, Path
from forecast_assets.methods.combiners.observed import AnchoredMean, Climatology, DampedGrounded, Persistence
from forecast_assets.methods.combiners.probabilities import Logistic
from forecast_assets.methods.combiners.stacks import GbmStack, RidgeStack

_ROWS = {"fast": 3_000, "standard": 6_000, "thorough": 40_000}
_TREES = {"fast": 20, "standard": 40, "thorough": 200}
_DECAYS = {"15min": 0.25, "30min": 0.5, "1h": 1.0, "3h": 3.0}
_TRIM = 0.2


def combiner_methods(config: ProductConfig, variable: str, *, quantile_sources: bool) -> list[Method]:
    """Members come before the methods that need them."""
    if config.kind == "nowcast":
        return _nowcast()
    plain = [_method("equal_weight", EqualWeight, 10, trains=False), _method("best_provider", BestProvider, 11)]
    if config.semantics(variable) == "event":
        return [*plain, *_probabilities(config)]
    if quantile_sources:
        return [*plain, *_points(config, "none"), _method("blend", QuantileBlend, 12, trains=False)]
    return [*plain, *_points(config, "mean"), _blend("ewma_grounded", "ridge_stack", "gbm_stack")]


def _points(config: ProductConfig, centre: Centre) -> list[Method]:
    """Quantile sources are averaged as issued: moving a whole distribution by a past error ruins its coverage."""
    pool: dict[str, Any] = {"pool_series": config.backtest.pool_series}
    rows = _ROWS[config.preset]
    return [
        _method("persistence", Persistence, 1, trains=False),
        _method("climatology", Climatology, 2),
        _method("grounded_equal_weight", GroundedAverage, 20, **pool),
        _method("median_grounded_equal_weight", GroundedAverage, 21, centre="median", **pool),
        _method("median", GroundedAverage, 22, trim=0.5, centre=centre, **pool),
        _method("trimmed_mean", GroundedAverage, 23, trim=_TRIM, centre=centre, **pool),
        _method("inverse_mse", InverseMse, 24, centre=centre, **pool),
        _method("damped_grounded_equal_weight", DampedGrounded, 25, **pool),
        _method("anchored", AnchoredMean, 26, **pool),
        _method("ewma_grounded", EwmaGrounded, 30, **pool),
        _method("online_experts", OnlineExperts, 31, centre=centre, **pool),
        _method("ridge_stack", RidgeStack, 40, rows=rows, **pool),
        replace(
            _method("gbm_stack", GbmStack, 60, rows=rows, trees=_TREES[config.preset], **pool),
            audit_params={"trees": 4},
        ),
    ]


def _probabilities(config: ProductConfig) -> list[Method]:
    shared: dict[str, Any] = {"pool_series": config.backtest.pool_series, "rows": 2 * _ROWS[config.preset]}
    return [
        _method("logistic", Logistic, 20, **shared),
        _method("logistic_stack", Logistic, 40, per_source=True, **shared),
        _blend("logistic", "logistic_stack"),
    ]


def _nowcast() -> list[Method]:
    return [
        _method("persistence", Persistence, 1, trains=False),
        _method("path", Path, 2, trains=False),
        _method("path_shifted", AnchoredPath, 10, trains=False),
        *(
            _method(f"path_anchored_{label}", AnchoredPath, 11 + rank, trains=False, tau_hours=hours)
            for rank, (label, hours) in enumerate(_DECAYS.items())
        ),
        _method("path_fitted_falling", FittedPath, 20, falling=True),
        _method("path_fitted_free", FittedPath, 21, falling=False),
    ]


def _blend(*members: str) -> Method:
    return Method("blend", "combiner", MeanOfMembers, needs=members, trains=False, family="combination", cost=70)


def _method(name: str, factory: type, cost: int, *, trains: bool = True, **params: Any) -> Method:
    return Method(name, "combiner", factory, params, trains=trains, family="combination", cost=cost)
