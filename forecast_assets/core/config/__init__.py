"""A product's config: strict, frozen, and read from one YAML file."""

from forecast_assets.core.config.files import load_config, parse_config
from forecast_assets.core.config.product import BAND, ProductConfig

__all__ = ["BAND", "ProductConfig", "load_config", "parse_config"]
