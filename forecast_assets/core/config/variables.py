"""What one variable of a product means, and how its truth is made from raw samples."""

from typing import Annotated, Literal

from pydantic import Field

from forecast_assets.core.config.base import KEYWORD, Names, Number, Section

Semantics = Literal["inst", "mean", "sum", "max", "min", "event"]
Loss = Literal["absolute", "squared", "brier", "pinball"]


class Variable(Section):
    feed: str | None = Field(None, alias="from", description="The variable in the files. Default: this one's name.")
    semantics: Annotated[Semantics, KEYWORD] | None = Field(
        None, description="How a period's truth is made from samples. Default: `sum` for demand, else the row as given."
    )
    threshold: Number = Field(0, description="An `event` is a value above this.")
    stamp: Annotated[Literal["start", "end"], KEYWORD] | None = Field(
        None, description="Overrides `observations.stamp` for this variable."
    )
    bounds: tuple[Number | None, Number | None] | None = Field(
        None, description="The physical range. Forecasts are kept inside it, and inputs outside it are nulled."
    )
    loss: Annotated[Loss, KEYWORD] | None = Field(None, description="The loss that promotion is judged by.")
    references: Names | None = Field(None, description="Overrides the product's references for this variable.")
