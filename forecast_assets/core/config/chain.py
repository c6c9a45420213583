"""The thresholds of policy `chain`. A profile is a set of them whose error rates are measured; a key overrides one."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from forecast_assets.core.config.base import KEYWORD, Number, Section

Profile = Literal["standard", "quickstart", "research_strict", "exploratory", "pooled"]
CALIBRATED_FOLDS = 7


@dataclass(frozen=True)
class Thresholds:
    """What a challenger must show. None turns a rule off."""

    pooled: bool = False  # the gain of the mean error over both layers, not the median gain on the select layer
    min_gain: float = 0.05
    min_wins: float = 0.6
    min_variability: float | None = 0.05
    min_coverage: float = 1.0
    alpha: float | None = None


PROFILES: dict[Profile, Thresholds] = {
    "standard": Thresholds(),
    "quickstart": Thresholds(min_variability=None),
    "research_strict": Thresholds(),
    "exploratory": Thresholds(),
    "pooled": Thresholds(pooled=True, min_wins=0.0),
}


class Chain(Section):
    profile: Annotated[Profile, KEYWORD] = Field("standard", description="A named set of acceptance thresholds.")
    folds: int | Literal["auto"] = Field(
        "auto", description="Origins in each of the search and select layers. `auto` is 7, or as many as fit."
    )
    min_gain: Number | None = Field(
        None, ge=0, lt=1, description="The least gain over the champion, as a share of its error. Default: 0.05."
    )
    min_wins: Number | None = Field(
        None, ge=0, le=1, description="The least share of units that a challenger wins. Default: the profile's."
    )
    min_variability: Number | None = Field(
        None,
        ge=0,
        description="The least standard deviation of a correction, over that of the errors that it corrects. "
        "Default: the profile's.",
    )
    min_coverage: Number | None = Field(
        None, gt=0, le=1, description="The least share of units that a challenger forecasts. Default: all."
    )
    alpha: Number | None = Field(
        None, gt=0, lt=1, description="Also require a one-sided paired Wilcoxon test at this level."
    )

    @field_validator("folds", mode="before")
    @classmethod
    def _auto_or_count(cls, folds: Any) -> Any:
        text = str(folds).strip().lower()
        if text != "auto" and not (text.isdecimal() and int(text) > 0):
            raise ValueError(f"'{folds}' is not a number of origins: write auto, or a whole number from 1 up")
        return text if text == "auto" else int(text)

    @model_validator(mode="after")
    def _strict_means_full_coverage(self) -> "Chain":
        if self.profile == "research_strict" and self.thresholds.min_coverage < 1:
            raise ValueError("profile research_strict requires full coverage: remove min_coverage, or use standard")
        return self

    @property
    def origins(self) -> int:
        """How many origins a layer should have."""
        return CALIBRATED_FOLDS if self.folds == "auto" else self.folds

    @property
    def thresholds(self) -> Thresholds:
        return replace(PROFILES[self.profile], **self.model_dump(exclude={"profile", "folds"}, exclude_none=True))
