"""The thresholds of policy `chain`."""

from typing import Annotated, Literal

from pydantic import Field

from forecast_assets.core.config.base import KEYWORD, Section


class Chain(Section):
    profile: Annotated[Literal["standard", "quickstart", "research_strict", "exploratory", "pooled"], KEYWORD] = Field(
        "standard", description="A named set of acceptance thresholds."
    )
