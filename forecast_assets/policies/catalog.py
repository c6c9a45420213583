"""Every policy, by name."""

from forecast_assets.core.config import ProductConfig
from forecast_assets.policies.blend import BlendPolicy
from forecast_assets.policies.chain.policy import ChainPolicy
from forecast_assets.policies.champion import ChampionPolicy
from forecast_assets.policies.gate.policy import DemandGatePolicy, GatePolicy
from forecast_assets.policies.policy import Policy

POLICIES: dict[str, Policy] = {
    "blend": BlendPolicy(),
    "champion": ChampionPolicy(),
    "chain": ChainPolicy(),
    "gate": GatePolicy(),
}


def policy_of(config: ProductConfig) -> Policy:
    return DemandGatePolicy() if (config.kind, config.policy) == ("demand", "gate") else POLICIES[config.policy]
