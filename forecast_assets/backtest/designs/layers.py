"""Where the search layer, the select layer and the sealed test lie.

No window's truth reaches into a later layer. The test is the panel's last periods; the other origins lie on a fixed
calendar grid unless that would cost an origin, so that a later run finds their forecasts stored.
"""

from collections.abc import Collection
from dataclasses import replace

from forecast_assets.backtest.records import Window
from forecast_assets.core.config import ProductConfig

SEARCH, SELECT, TEST, SERVED = "search", "select", "test", "served"
_FEWEST_ORIGINS = 2  # a layer; rather than have fewer, the backtest's horizon is shortened
_SHORTEST_HISTORY = 9


def shortest_history(config: ProductConfig, periods: int) -> int:
    """What a series needs to take part: two seasons, or half the panel if that is less."""
    return max(min(2 * config.calendar.seasons[0], periods // 2), _SHORTEST_HISTORY)


def plan_windows(config: ProductConfig, first: int, end: int, served: Collection[int] = ()) -> list[Window]:
    """Oldest first, closing with the served window. Those served lately stay in, for the live gate to compare with."""
    layers = _backtest(config, first, end)
    since = next((window.end for window in layers if window.layer == SELECT), first)
    windows = {(at, config.horizon): Window(at, config.horizon, True, SERVED) for at in served if since <= at < end}
    for window in layers:
        key = window.end, window.horizon
        windows[key] = replace(window, served=key in windows)
    return [*sorted(windows.values()), Window(end, config.horizon, True, SERVED)]


def _backtest(config: ProductConfig, first: int, end: int) -> list[Window]:
    """Both layers and the test, or nothing when they do not fit."""
    earliest = first + shortest_history(config, end - first)
    wanted = config.chain.origins
    enough = min(wanted, _FEWEST_ORIGINS) if config.chain.folds == "auto" else wanted
    windows: list[Window] = []
    for horizon in range(min(config.horizon, end - earliest), 0, -1):
        step, sealed = config.backtest.step or horizon, end - horizon
        latest = sealed - horizon
        options = (_layers(earliest, last, wanted, horizon, step) for last in (latest - latest % step, latest))
        if layers := max(options, key=len):
            windows = [*layers, Window(sealed, horizon, layer=TEST)]
        if len(layers) >= 2 * enough:
            break
    return windows


def _layers(earliest: int, last: int, wanted: int, horizon: int, step: int) -> list[Window]:
    """As many origins a layer as fit, up to `wanted`, with the select layer's last at `last`."""
    gap = -(-horizon // step) * step
    count = min(wanted, (last - earliest - gap) // (2 * step) + 1)
    select = [last - step * back for back in reversed(range(count))]
    search = [origin - step * (count - 1) - gap for origin in select]
    return [Window(at, horizon, layer=name) for name, origins in ((SEARCH, search), (SELECT, select)) for at in origins]
