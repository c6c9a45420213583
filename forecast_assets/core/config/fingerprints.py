"""Fingerprints of the config keys that change results.

Keys at their default are left out, so a release that adds a key changes no fingerprint. Methods have fingerprints of
their own, and where a file lies or how it is spelled shows in the data's.
"""

from typing import Any

from forecast_assets.core.config.inputs import Location
from forecast_assets.core.config.product import ProductConfig
from forecast_assets.core.identity import fingerprint

_OPERATIONAL = {
    "name",
    "description",
    "simulated",
    "start",
    "output",
    "compute",
    "webhook",
    "methods",
    "plugins",
    "exclude",
}
_DECIDING = {"cadence", "policy", "references", "slices", "gate", "live_gate", "chain"}
_PLACE = set(Location.model_fields)


def _settings(config: ProductConfig, without: set[str]) -> dict[str, Any]:
    settings = config.model_dump(mode="json", exclude_defaults=True, exclude=without | {"observations", "forecasts"})
    truth = config.observations.model_dump(mode="json", exclude_defaults=True, exclude=_PLACE | {"wait", "grace"})
    sources = [entry.model_dump(mode="json", exclude_defaults=True, exclude=_PLACE) for entry in config.forecasts]
    return {**settings, "observations": truth, "forecasts": sources}


def config_fingerprint(config: ProductConfig) -> str:
    """Everything that changes a forecast or a decision."""
    return fingerprint(_settings(config, _OPERATIONAL))


def fitting_fingerprint(config: ProductConfig) -> str:
    """Only what changes a forecast, so a new threshold refits nothing."""
    return fingerprint(_settings(config, _OPERATIONAL | _DECIDING))
