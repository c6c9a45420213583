"""What one variable of a product means, and how its truth is made from raw samples."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from forecast_assets.core.config.base import KEYWORD, Duration, Names, Number, Section

Semantics = Literal["inst", "mean", "sum", "max", "min", "event"]
Aggregate = Literal["mean", "sum", "max", "min"]
Stamp = Annotated[Literal["start", "end"], KEYWORD]
Bounds = tuple[Number | None, Number | None]
Loss = Literal["absolute", "squared", "brier", "pinball"]
COVERAGE = 0.8


class Variable(Section):
    feed: str | None = Field(None, alias="from", description="The variable in the files. Default: this one's name.")
    semantics: Annotated[Semantics, KEYWORD] | None = Field(
        None,
        description="How a period's truth is made from samples. "
        "Default: `sum` for demand, `inst` for periods below a day, else `mean`.",
    )
    threshold: Number = Field(0, description="An `event` is a value above this.")
    event_of: Annotated[Aggregate, KEYWORD] = Field(
        "sum", description="What an `event` compares with the threshold: this aggregate of the period's samples."
    )
    coverage: Number | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of a period that its samples must cover. Default: all for a sum, else 0.8.",
    )
    stamp: Stamp | None = Field(None, description="Overrides `observations.stamp` for this variable.")
    bounds: Bounds | None = Field(
        None,
        description="The physical range; for an `event`, of the amount. "
        "Forecasts are kept inside it, and inputs outside it are nulled.",
    )
    spike: Number | None = Field(
        None, gt=0, description="A sample that jumps away and back by more than this per minute is nulled."
    )
    flatline: Duration | None = Field(
        None, description="Identical samples for this long are nulled, unless they sit on a bound."
    )
    outlier: Number | None = Field(
        None,
        ge=0,
        description="Among four or more sources, one that is further than this and than 5 scaled MADs "
        "from their median is nulled.",
    )
    loss: Annotated[Loss, KEYWORD] | None = Field(None, description="The loss that promotion is judged by.")
    references: Names | None = Field(None, description="Overrides the product's references for this variable.")

    @field_validator("bounds")
    @classmethod
    def _low_then_high(cls, bounds: Bounds | None) -> Bounds | None:
        low, high = bounds or (None, None)
        if low is not None and high is not None and low >= high:
            raise ValueError("write the lower bound first, such as [0, 100] or [0, null]")
        return bounds

    @property
    def aggregate(self) -> Aggregate:
        """How several values in one period become one."""
        if self.semantics == "event":
            return self.event_of
        return "mean" if self.semantics is None or self.semantics == "inst" else self.semantics
