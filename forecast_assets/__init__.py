"""Decide which forecast to serve, on evidence.

The public names are imported on first use, so that the command line starts without the numerical libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forecast_assets import stats
    from forecast_assets.api.evaluation import evaluate, forecast
    from forecast_assets.api.products import adjust, open_product
    from forecast_assets.api.result import Result
    from forecast_assets.core.errors import ForecastAssetsError, InputError, LeakageError, MixedProvenanceError
    from forecast_assets.methods.base import Cases, Forecast, History, Training
    from forecast_assets.methods.registry import register_method

__all__ = [
    "Cases",
    "Forecast",
    "ForecastAssetsError",
    "History",
    "InputError",
    "LeakageError",
    "MixedProvenanceError",
    "Result",
    "Training",
    "adjust",
    "evaluate",
    "forecast",
    "open_product",
    "register_method",
    "stats",
]
_HOMES = {
    **dict.fromkeys(("evaluate", "forecast"), "api.evaluation"),
    **dict.fromkeys(("adjust", "open_product"), "api.products"),
    "Result": "api.result",
    "register_method": "methods.registry",
    **dict.fromkeys(("Cases", "Forecast", "History", "Training"), "methods.base"),
    **dict.fromkeys(("ForecastAssetsError", "InputError", "LeakageError", "MixedProvenanceError"), "core.errors"),
}


def __getattr__(name: str) -> Any:
    if name == "stats":
        return import_module(f"{__name__}.stats")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
