"""What every config section shares: it is frozen, and an unknown key is an error with a suggestion."""

import re
from datetime import timedelta
from difflib import get_close_matches
from enum import Flag, auto
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer, model_validator

_UNITS = {"w": timedelta(weeks=1), "d": timedelta(days=1), "h": timedelta(hours=1), "min": timedelta(minutes=1)}
_LONGEST = timedelta(days=365_250)


def _parse_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(w|d|h|min)", "0d" if value == 0 else str(value).strip().lower())
    if match is None:
        raise ValueError(f"'{value}' is not a duration: write it like 5min, 2h, 90d or 4w")
    if float(match[1]) > _LONGEST / _UNITS[match[2]]:
        raise ValueError(f"'{value}' is longer than a thousand years")
    return float(match[1]) * _UNITS[match[2]]


def format_duration(duration: timedelta) -> str:
    unit = next((unit for unit in ("d", "h") if not duration % _UNITS[unit]), "min")
    return f"{duration / _UNITS[unit]:.10g}{unit}"


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _one_or_many(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


def _keyword(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _variable_name(name: str) -> str:
    if name.startswith("whsec_") or re.search(r"[:=@/]", name):
        raise ValueError("give the name of an environment variable here, and put the secret itself in that variable")
    return name


def _known_zone(zone: str) -> str:
    if zone != "UTC" and zone not in available_timezones():
        raise ValueError(f"'{zone}' is not an IANA time zone, such as UTC or Europe/Paris")
    return zone


Zone = Annotated[str, AfterValidator(_known_zone)]
EnvironmentVariable = Annotated[str, AfterValidator(_variable_name)]
Duration = Annotated[timedelta, BeforeValidator(_parse_duration), PlainSerializer(format_duration, when_used="json")]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Count = Annotated[int, BeforeValidator(_not_boolean)]
ONE_OR_MANY = BeforeValidator(_one_or_many)
KEYWORD = BeforeValidator(_keyword)  # for Literal fields: any letter case, stray spaces
Names = Annotated[tuple[str, ...], ONE_OR_MANY]


class Invalidates(Flag):
    """What a change of a key makes stale, as a mark on its type. A key with no mark invalidates everything."""

    NOTHING = 0
    INPUTS = auto()
    DECISIONS = auto()
    FORECASTS = auto()
    RESULTS = FORECASTS | DECISIONS


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, populate_by_name=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _suggest_known_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known and key not in cls.model_fields:
                close = get_close_matches(str(key).strip().lower(), known, n=1)
                hint = f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(known)}"
                raise ValueError(f"unknown key '{key}': {hint}")
        return data
