"""What else a demand product's models may see, and when each kind of it is known."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from forecast_assets.core.config.base import ONE_OR_MANY, Invalidates, Names, Section
from forecast_assets.core.config.inputs import Location

Role = Literal["known", "past", "static", "holidays", "in_stock"]
ROLES: tuple[Role, ...] = ("known", "past", "static", "holidays", "in_stock")


class Plan(Location):
    """A table of covariates, by any of the id columns, with or without time. A bare string is short for `path`."""

    known_at: str | None = Field(None, description="The column with the time at which a row became known.")
    flag: str | None = Field(None, description="For a plain list of dates: the known covariate that is 1 on them.")

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _stays(self) -> Self:
        if self.delete_ingested:
            raise ValueError("a plan cannot have delete_ingested: a row that leaves its files counts as cancelled")
        return self


class Covariates(Section):
    known: Names = Field((), description="Columns that are known ahead, such as a price, a promotion or opening days.")
    past: Names = Field((), description="Columns that are known only afterwards, such as visitors.")
    static: Names = Field((), description="Columns that describe a series, such as its category.")
    holidays: Names = Field((), description="A country or region such as DE-BY, or a column that holds each series'.")
    in_stock: Names = Field((), description="Columns that are false or 0 where sales may fall short of demand.")
    plan: Annotated[tuple[Plan, ...], ONE_OR_MANY, Invalidates.INPUTS] = Field(
        (), description="Tables that hold any of these columns beside the observations. The later one stands."
    )

    @property
    def roles(self) -> dict[str, Role]:
        return {name: role for role in ROLES for name in getattr(self, role)}

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        named = Counter(name.casefold() for role in ROLES for name in getattr(self, role))
        if twice := [name for name in self.roles if named[name.casefold()] > 1]:
            raise ValueError(f"'{twice[0]}' is named twice. A column is one of {', '.join(ROLES)}")
        return self
