"""Decision dates, and whether the truth that each one needs has arrived. "Due" is judged by the cutoff alone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Self

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.backtest.designs.base import Outcome
from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.panel.inputs import Extent


@dataclass(frozen=True, order=True)
class Partition:
    index: int
    key: str  # its first day
    start: datetime
    cutoff: datetime

    @classmethod
    def numbered(cls, config: ProductConfig, index: int) -> Self:
        calendar = config.partitions
        start = calendar.start_at(index)
        return cls(index, calendar.date_at(start).isoformat(), start, calendar.start_at(index + 1))

    @classmethod
    def at(cls, config: ProductConfig, instant: datetime) -> Self:
        return cls.numbered(config, config.partitions.index_at(instant))

    @classmethod
    def containing(cls, config: ProductConfig, day: date) -> Self:
        return cls.at(config, config.partitions.midnight_at(day))


def between(config: ProductConfig, first: Partition, last: Partition) -> list[Partition]:
    return [Partition.numbered(config, index) for index in range(first.index, last.index + 1)]


def first_partition(config: ProductConfig, extent: Extent) -> Partition:
    return Partition.containing(config, config.start) if config.start else Partition.at(config, extent.first)


def _delay(config: ProductConfig) -> timedelta:
    return max(timedelta(), *(config.known_after(variable) for variable in config.variables or [""]))


def overdue(config: ProductConfig, extent: Extent, cutoff: datetime) -> Outcome | None:
    """Why a partition cannot be decided for lack of truth, or None if what is due has arrived."""
    calendar, delay = config.calendar, _delay(config)
    due_end = calendar.index_at(cutoff - delay)
    # A feed that states when it published is up to date if it did so since the period before the last fell due.
    published = extent.delivered is not None and extent.delivered > calendar.start_at(due_end - 1) + delay
    published = published and cutoff <= datetime.now(UTC)
    if not config.observations.wait or published or extent.through >= calendar.start_at(due_end):
        return None
    missing_since = calendar.start_at(calendar.index_at(extent.through) + 1) + delay
    words = f"the observations end before {calendar.date_at(extent.through)}"
    if cutoff - max(missing_since, extent.delivered or missing_since) > config.observations.grace:
        return Outcome("failed", f"Truth is overdue: {words}, and the grace period has passed.")
    return Outcome("pending", f"Waiting for truth: {words}.")


def last_complete(config: ProductConfig, extent: Extent) -> Partition:
    """The partition that a run takes when it is given no date."""
    known = extent.through + (_delay(config) if DESIGNS[config.kind].issues_at_cutoffs else timedelta())
    last = Partition.at(config, known - TICK)
    if extent.delivered is not None:
        published = Partition.at(config, extent.delivered - TICK)
        last = max(last, min(published, Partition.numbered(config, Partition.at(config, datetime.now(UTC)).index - 1)))
    while overdue(config, extent, last.cutoff):
        last = Partition.numbered(config, last.index - 1)
    return last
