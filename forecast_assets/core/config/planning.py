"""What is planned from a demand product's forecasts: its totals and its orders."""

from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from forecast_assets.core.config.base import ONE_OR_MANY, Count, Names, Number, Section
from forecast_assets.core.config.covariates import Covariates
from forecast_assets.core.config.inputs import Location

GRAND = "total"  # the level that holds every series
USUAL_SERVICE_LEVEL = 0.95
LONGEST_CYCLE = 1000  # periods, for a lead time or a review


def _columns(level: Any) -> Any:
    return tuple(filter(None, map(str.strip, level.split(",")))) if isinstance(level, str) else level


Level = Annotated[tuple[str, ...], BeforeValidator(_columns), Field(min_length=1)]


class StockTable(Location):
    is_snapshot = True


class Orders(Section):
    stock: StockTable | None = Field(
        None, description="A table of the id columns, `quantity` and `due`. A bare string is short for `path`."
    )
    lead_time: Count | None = Field(
        None,
        ge=0,
        le=LONGEST_CYCLE,
        description="An order placed now is on the shelf at the start of forecast period N + 1. Default: 0.",
    )
    review: Count = Field(1, ge=1, le=LONGEST_CYCLE, description="The periods until the next order.")
    service_level: Number | None = Field(
        None, gt=0, lt=1, description="The chance of not running out in a cycle. Default: 0.95, unless there are costs."
    )
    holding_cost: Number | None = Field(None, gt=0, description="The cost of a unit that is left at a period's end.")
    shortage_cost: Number | None = Field(None, gt=0, description="The cost of a unit of lost sales.")
    backorders: bool = Field(False, description="Whether demand that cannot be served waits for the next delivery.")

    @field_validator("stock", mode="before")
    @classmethod
    def _from_path(cls, stock: Any) -> Any:
        return {"path": stock} if isinstance(stock, str) else stock

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        costs = [each for each in (self.holding_cost, self.shortage_cost) if each is not None]
        if costs and self.service_level is not None:
            raise ValueError("give either service_level, or holding_cost and shortage_cost")
        if len(costs) == 1 and self.stock is None:
            raise ValueError("holding_cost and shortage_cost go together")
        if self.stock and self.stock.delete_ingested:
            raise ValueError("the stock table cannot have delete_ingested: every run reads it anew")
        return self

    @property
    def periods(self) -> int:
        return (self.lead_time or 0) + self.review


def with_planning(data: dict[str, Any]) -> dict[str, Any]:
    """A config's keys, with a horizon that covers the cycle, and with the totals' columns static unless they are ids.

    What is wrong in a key is left for that key to report.
    """
    with suppress(ValueError, TypeError, KeyError):
        data = data | {"horizon": max(data["horizon"], Orders.model_validate(data["orders"]).periods)}
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        levels = TypeAdapter(Annotated[tuple[Level, ...], ONE_OR_MANY]).validate_python(data["totals"])
        covariates = Covariates.model_validate(data.get("covariates", {}))
        ids = TypeAdapter(Names).validate_python(data["observations"].get("id", "series"))
        taken = {name.casefold() for name in (GRAND, *ids, *covariates.roles)}
        if new := {name.casefold(): name for level in levels for name in level if name.casefold() not in taken}:
            data = data | {"covariates": covariates.model_copy(update={"static": (*covariates.static, *new.values())})}
    return data
