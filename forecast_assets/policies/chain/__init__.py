"""Policy `chain`: complexity must earn its place."""

from forecast_assets.policies.chain.policy import ChainPolicy

__all__ = ["ChainPolicy"]
