"""Fingerprints of the config keys that change results. Each key declares what it invalidates.

Keys at their default are left out, so a release that adds a key changes no fingerprint. Methods have fingerprints of
their own, and where a file lies or how it is spelled shows in the data's.
"""

from typing import Any

from pydantic import BaseModel

from forecast_assets.core.config.base import Invalidates
from forecast_assets.core.config.product import ProductConfig
from forecast_assets.core.identity import fingerprint


def _unaffecting(value: Any, what: Invalidates) -> dict[Any, Any]:
    """The keys in and below a section that do not invalidate `what`, as pydantic's `exclude` takes them."""
    if isinstance(value, tuple):
        return {place: _unaffecting(each, what) for place, each in enumerate(value)}
    if not isinstance(value, BaseModel):
        return {}
    return {
        name: any(isinstance(mark, Invalidates) and what not in mark for mark in field.metadata)
        or _unaffecting(getattr(value, name), what)
        for name, field in type(value).model_fields.items()
    }


def _fingerprint(config: ProductConfig, what: Invalidates) -> str:
    keys = config.model_dump(mode="json", exclude_defaults=True, exclude=_unaffecting(config, what))
    return fingerprint({"forecasts": [], **keys})


def reading_fingerprint(config: ProductConfig) -> str:
    """What changes the rows that are stored from the files."""
    keys = _fingerprint(config, Invalidates.INPUTS)
    is_zoned = (
        config.timezone == "UTC" and "timezone" in config.model_fields_set
    )  # UTC overrules offsets if it is stated
    return fingerprint({"keys": keys, "timezone": "UTC"}) if is_zoned else keys


def fitting_fingerprint(config: ProductConfig) -> str:
    """Only what changes a forecast, so a new threshold refits nothing."""
    return _fingerprint(config, Invalidates.FORECASTS)


def config_fingerprint(config: ProductConfig) -> str:
    """Everything that changes a forecast or a decision."""
    return _fingerprint(config, Invalidates.DECISIONS)
