"""Public holidays by country or region, from the `holidays` package."""

from datetime import date
from functools import lru_cache

import holidays


def region_fault(code: str) -> str | None:
    """Why a code such as DE-BY names no region, or None if it does."""
    country, _, part = code.strip().partition("-")
    parts = holidays.list_supported_countries().get(country.upper())
    if parts is None:
        return f"'{code}' is not a country or region whose holidays are known. Write an ISO code, such as US or DE-BY."
    if part and part.upper() not in map(str.upper, parts):
        return f"'{code}' is not a region of {country.upper()}. Its regions are {', '.join(parts) or 'not told apart'}."
    return None


@lru_cache(maxsize=1024)
def public_holidays(code: str, first_year: int, last_year: int) -> dict[date, str]:
    """Each holiday's name, in one language whatever the machine's. Every Sunday is one in Sweden, and is left out."""
    country, _, part = code.strip().upper().partition("-")
    region = next((each for each in holidays.country_holidays(country).subdivisions if each.upper() == part), None)
    found = holidays.country_holidays(country, region, range(first_year, last_year + 1), language="en_US")
    named = {day: [name for name in found.get_list(day) if name != "Sunday"] for day in sorted(found)}
    return {day: names[0].partition(" (")[0] for day, names in named.items() if names}
