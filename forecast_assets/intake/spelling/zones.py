"""Local midnights that were exported as UTC. Read as UTC, those east of Greenwich would land a period early."""

from datetime import time
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import RawTable, setting

_FEWEST_STAMPS, _SAMPLE = 3, 50


def _says_utc(column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.Datetime):
        return column.dtype.time_zone is not None
    return column.head(_SAMPLE).cast(pl.String).str.contains(r"(?i)(z|utc|gmt|\+00:?(00)?)$").any()


def refuse_shifted_midnights(table: RawTable, column: str, instants: pl.Series, *, has_forecasts: bool) -> None:
    """One time of day can be a daily reading's. It is suspect if marked as UTC, or if it moves with summer time."""
    stamps = instants.unique(maintain_order=True).sort()
    clocks = set(stamps.dt.time().unique())
    if len(stamps) < _FEWEST_STAMPS or len(clocks) > 2 or clocks == {time(12)}:
        return
    moves, is_early = len(clocks) == 2, max(clocks) >= time(10)
    if not ((is_early and (moves or _says_utc(table.frame[column]))) or (moves and not has_forecasts)):
        return
    sample = [
        *stamps.gather_every(len(stamps) // _SAMPLE + 1),
        *(stamps.filter(stamps.dt.time() == at)[0] for at in clocks),
    ]
    zones = map(ZoneInfo, available_timezones())
    if any(all(stamp.astimezone(zone).time() == time() for stamp in sample) for zone in zones):
        raise InputError(
            f"{table.at(column)}: stamps such as {max(sample, key=lambda stamp: stamp.time()):%Y-%m-%d %H:%M} UTC look "
            f"like midnights of another zone, and may land in the wrong period. Name that zone, such as Europe/Paris, "
            f"with {setting('timezone')}, or give UTC to take them as they are."
        )
