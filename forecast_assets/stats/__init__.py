"""Pure statistical functions on arrays."""

from forecast_assets.stats.sequential import log_evidence

__all__ = ["log_evidence"]
