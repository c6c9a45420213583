"""Where demand is backtested. The panel's length sets the folds, and a younger series joins those that it can."""

from collections.abc import Collection
from dataclasses import dataclass

from forecast_assets.backtest.records import Window
from forecast_assets.core.config import ProductConfig

_FEWEST_PERIODS = 5  # before the first origin


@dataclass(frozen=True)
class _Folds:
    horizon: int
    windows: int
    step: int


_BY_LENGTH = {24: _Folds(6, 4, 3), 18: _Folds(6, 3, 3), 12: _Folds(3, 3, 2)}


def _folds(config: ProductConfig, length: int) -> _Folds | None:
    """The table is in months. Other frequencies read it in their own periods, or in twelfths of a day."""
    unit = max(1, config.calendar.seasons[0] // 12) if config.calendar.minutes else 1
    row = next((row for least, row in _BY_LENGTH.items() if length >= least * unit), None)
    return row and _Folds(row.horizon * unit, config.backtest.windows or row.windows, row.step * unit)


def from_the_end(config: ProductConfig, first: int, end: int, served: Collection[int]) -> list[Window]:
    """The classic plan: whole windows counted back from the last period, each with a full search."""
    windows = []
    if folds := _folds(config, end - first):
        step = config.backtest.step or folds.step
        ends = (end - folds.horizon - back * step for back in reversed(range(folds.windows)))
        windows = [Window(at, folds.horizon, served=True) for at in ends if at - first >= _FEWEST_PERIODS]
    return [*windows, Window(end, config.horizon, served=True)]


def on_the_grid(config: ProductConfig, first: int, end: int, served: Collection[int]) -> list[Window]:
    """The latest origins of a fixed grid and those served among them, so the next run adds only its own origin."""
    ends: set[int] = set()
    if folds := _folds(config, end - first):
        step = config.backtest.step or _step(config, folds, end - first)
        latest = (end - 1) // step * step
        oldest = max(latest - (folds.windows - 1) * step, first + _FEWEST_PERIODS)
        ends = {*range(latest, oldest - 1, -step), *(at for at in served if oldest <= at < end)}
    return [*(Window(at, config.horizon, at in served) for at in sorted(ends)), Window(end, config.horizon, True)]


def _step(config: ProductConfig, folds: _Folds, length: int) -> int:
    """Far enough apart for the oldest fold to reach the whole horizon, while a third of the history precedes it.

    The hours of a day share their luck, so each fold gets a day of its own.
    """
    step = max(folds.step, -(-config.horizon // max(folds.windows - 1, 1)), config.calendar.periods_a_day or 1)
    while step > folds.step and 3 * step * folds.windows > 2 * length:
        step = max(folds.step, step // 2)
    return step
