"""Policy `chain`: complexity must earn its place."""

from forecast_assets.selection.chain.policy import ChainPolicy

__all__ = ["ChainPolicy"]
