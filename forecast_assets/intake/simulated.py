"""Simulated weather for the demo: one sensor log, three providers with known biases, and two challengers.

Only the data is arranged. `simulated_equal` is about as good as the blend of the providers, and `simulated_better` is
clearly better until `BREAKS_ON`. Whether either is promoted or demoted is left to the same rules as on real data.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array = NDArray[np.float64]

FIRST_DAY = date(2025, 1, 6)
CHALLENGERS_FROM = FIRST_DAY + timedelta(weeks=2)
# Among this many candidates the sequential test needs over 100 daily rounds, even for a large gain.
BREAKS_ON = FIRST_DAY + timedelta(weeks=21)
REPLAY_FROM = FIRST_DAY + timedelta(weeks=9)
REPLAY_TO = FIRST_DAY + timedelta(weeks=24, days=-1)
STUCK_FROM = datetime(2025, 2, 12, 3, tzinfo=UTC)
STUCK_FOR = timedelta(hours=9)
SPIKE_AT = datetime(2025, 3, 4, 14, tzinfo=UTC)
OBSERVATIONS_PATH = "data/simulated_observations.parquet"
FORECASTS_PATH = "data/simulated_forecasts.parquet"

# Each provider's bias in °C: constant, and the amplitude of a part that peaks in mid-afternoon.
PROVIDER_BIASES = {"simulated_warm": (1.8, 0.3), "simulated_cold": (-0.6, -0.6), "simulated_flat": (0.6, -1.5)}
EQUAL_CHALLENGER, BETTER_CHALLENGER = "simulated_equal", "simulated_better"

_KEY = (pl.lit("simulated_station").alias("series"), pl.lit("temperature").alias("variable"))
_START = datetime.combine(FIRST_DAY, time(), UTC)
_STEP = timedelta(minutes=5)
_PER_HOUR = timedelta(hours=1) // _STEP
_HOURS = 24 * ((REPLAY_TO - FIRST_DAY).days + 2)
_ISSUE_HOURS = np.arange(11, _HOURS, 12)
_LEADS = np.arange(1, 25)
_SHARED_ERROR, _OWN_ERROR = 0.8, 0.9
_EQUAL_OWN_ERROR = 0.38  # gives about the MAE that the blend reaches
_BREAK = 3.0
_SPIKE = 15.0


@dataclass(frozen=True)
class SimulatedWeather:
    observations: pl.DataFrame  # series, variable, time, value
    forecasts: pl.DataFrame  # series, variable, issue_time, valid_time, source, value


def simulate_weather(seed: int = 0) -> SimulatedWeather:
    random = np.random.default_rng(seed)
    hourly = _weather(random, _HOURS + len(_LEADS) + 1)
    return SimulatedWeather(_sensor_log(random, hourly), _forecasts(random, hourly))


def _wandering(random: np.random.Generator, shape: tuple[int, ...], memory: float) -> Array:
    """Stationary AR(1) noise of unit variance along the first axis."""
    noise = random.standard_normal(shape)
    for step in range(1, len(noise)):
        noise[step] = memory * noise[step - 1] + np.sqrt(1 - memory**2) * noise[step]
    return noise


def _afternoon(hours: NDArray[Any]) -> Array:
    return np.cos(2 * np.pi * (hours - 15) / 24)


def _weather(random: np.random.Generator, count: int) -> Array:
    hours = np.arange(count)
    season = 11 - 8 * np.cos(2 * np.pi * (hours / 24 - 14) / 365)
    return season + 4 * _afternoon(hours) + 2.5 * _wandering(random, (count,), 0.99)


def _sensor_log(random: np.random.Generator, hourly: Array) -> pl.DataFrame:
    steps = np.arange(_HOURS * _PER_HOUR)
    values = np.interp(steps / _PER_HOUR, np.arange(len(hourly)), hourly) + 0.25 * _wandering(random, steps.shape, 0.9)
    stuck = (STUCK_FROM - _START) // _STEP
    values[stuck : stuck + STUCK_FOR // _STEP] = values[stuck]
    values[(SPIKE_AT - _START) // _STEP] += _SPIKE
    return pl.select(*_KEY, time=_START + pl.lit(pl.Series(steps)) * _STEP, value=pl.Series(values.round(2)))


def _forecasts(random: np.random.Generator, hourly: Array) -> pl.DataFrame:
    issue, valid = np.broadcast_arrays(_ISSUE_HOURS, _ISSUE_HOURS + _LEADS[:, None])

    def noise(size: float) -> Array:
        """Errors that drift within an issue, grow with its lead, and are new in the next."""
        return size * (0.8 + _LEADS[:, None] / 60) * _wandering(random, valid.shape, 0.7)

    def since(day: date) -> NDArray[np.bool_]:
        return issue >= 24 * (day - FIRST_DAY).days

    shared = noise(_SHARED_ERROR)
    errors = {
        name: constant + daily * _afternoon(valid) + shared + noise(_OWN_ERROR)
        for name, (constant, daily) in PROVIDER_BIASES.items()
    }
    challengers = {
        EQUAL_CHALLENGER: shared + noise(_EQUAL_OWN_ERROR),
        BETTER_CHALLENGER: 0.25 * shared + noise(0.3) + _BREAK * since(BREAKS_ON),
    }
    errors |= {name: np.where(since(CHALLENGERS_FROM), error, np.nan) for name, error in challengers.items()}
    times = [
        (_START + pl.lit(pl.Series(hours.ravel())) * timedelta(hours=1)).alias(name)
        for name, hours in (("issue_time", issue), ("valid_time", valid))
    ]
    tables = (
        pl.select(*_KEY, *times, source=pl.lit(name), value=pl.Series((hourly[valid] + error).ravel().round(2)))
        for name, error in errors.items()
    )
    return pl.concat(tables).drop_nans("value").sort("issue_time", "source", "valid_time")


def _product(description: str, variable: dict[str, dict[str, Any]], **settings: Any) -> dict[str, Any]:
    checks = {"bounds": [-40, 55], "spike": 1, "flatline": "180min"}
    return {
        "description": description,
        "simulated": True,
        "cadence": "week",
        "observations": {"path": OBSERVATIONS_PATH},
        "forecasts": {
            "path": FORECASTS_PATH,
            "compete_only": [EQUAL_CHALLENGER, BETTER_CHALLENGER],
            **settings.pop("forecasts", {}),
        },
        "variables": {name: {**entry, **checks} for name, entry in variable.items()},
        **settings,
    }


WEATHER_PRODUCTS: dict[str, dict[str, Any]] = {
    "weather_hourly": _product(
        "Simulated temperature for the next 24 hours, from three biased providers and two challengers.",
        {"temperature": {}},
        frequency="hour",
        lead_buckets=[0, 13],
        exclude=["median_grounded_equal_weight", "median", "trimmed_mean", "inverse_mse", "online_experts", "anchored"],
        preset="fast",
        backtest={"warm_up": "13d"},
    ),
    "weather_daily": _product(
        "Tomorrow's simulated high, from the same sensor log and hourly forecasts.",
        {"high": {"from": "temperature", "semantics": "max"}},
        frequency="day",
        exclude=[EQUAL_CHALLENGER, BETTER_CHALLENGER],
        preset="fast",
        backtest={"warm_up": "28d", "refit": "month"},
    ),
    "weather_minutely": _product(
        "Simulated temperature for the next hour in steps of 5 minutes, from the same feed.",
        {"temperature": {}},
        kind="nowcast",
        frequency="5min",
        exclude=[EQUAL_CHALLENGER, BETTER_CHALLENGER],
        forecasts={"staleness": "24h"},
        backtest={"refit": "week", "issue_every": "6h"},
    ),
}
# The first and last date to run. Only the hourly product is replayed; the others take one decision at its end.
WEATHER_RUNS: dict[str, tuple[date, date]] = {
    name: (REPLAY_FROM if name == "weather_hourly" else REPLAY_TO, REPLAY_TO) for name in WEATHER_PRODUCTS
}
