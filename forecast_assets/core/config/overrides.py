"""What a user knows of some series, in place of what would be decided from their sales."""

import re
from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from forecast_assets.core.calendar import Weekday
from forecast_assets.core.config.base import KEYWORD, ONE_OR_MANY, Names, Section

Finding = Literal["closed", "out_of_season", "not_launched", "dead", "stock_out", "one_off", "anything"]


def days_of(span: str) -> tuple[date, date]:
    """The first and the last day."""
    first, _, last = span.partition("..")
    return date.fromisoformat(first.strip()), date.fromisoformat((last or first).strip())


def minutes_of_day(hours: str) -> tuple[int, int]:
    """The opening and the closing time."""
    if not (match := re.fullmatch(r"(\d\d?)(?::([0-5]\d))? ?[-–] ?(\d\d?)(?::([0-5]\d))?", hours)):
        raise ValueError(f"'{hours}' is not a span of hours: write it like 07:00-17:00")
    opens, closes = (60 * int(match[at]) + int(match[at + 1] or 0) for at in (1, 3))
    if max(opens, closes) > 1440 or opens == closes:
        raise ValueError(f"'{hours}' is not a span of hours within a day")
    return opens, closes


def _days(value: Any) -> str:
    span = str(value.date() if isinstance(value, datetime) else value)
    try:
        first, last = days_of(span)
    except ValueError:
        raise ValueError(f"'{span}' is not a day or days: write 2024-03-01, or 2024-03-01..2024-03-14") from None
    if last < first:
        raise ValueError(f"'{span}' ends before it begins")
    return span


def _hours(value: Any) -> str:
    minutes_of_day(hours := str(value).strip())
    return hours


Days = Annotated[tuple[Annotated[str, BeforeValidator(_days)], ...], ONE_OR_MANY]


class Override(Section):
    series: Names = Field((), description="The series' ids, joined by ' | '. `*` stands for any text. Default: all.")
    open_days: Annotated[tuple[Annotated[Weekday, KEYWORD], ...], ONE_OR_MANY] = Field(
        (), description="The weekdays on which they are open, such as `[monday, friday]`."
    )
    open_hours: Annotated[tuple[Annotated[str, BeforeValidator(_hours)], ...], ONE_OR_MANY] = Field(
        (), description="The local hours in which they are open, such as `07:00-17:00`."
    )
    closed: Days = Field((), description="Further days without sales, such as `2025-12-24..2025-12-26`.")
    launch: date | None = Field(None, description="The first day on sale. What came before is not learnt from.")
    end: date | None = Field(None, description="The last day on sale. The forecast after it is 0.")
    ignore: Days = Field((), description="Days whose periods are not learnt from.")
    never: Annotated[tuple[Annotated[Finding, KEYWORD], ...], ONE_OR_MANY] = Field(
        (), description="What is never decided from the sales, which then count as recorded."
    )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.launch and self.end and self.end < self.launch:
            raise ValueError(f"end {self.end} is before launch {self.launch}")
        return self
