"""Quality control of samples. A rule nulls a sample and says why; it never corrects one.

Every flag carries the time at which it could first be decided: a spike when the next sample is known, and the start of
a flatline when the run is long enough. Filtering on that time gives the causal variant, so there is only one code path.
"""

import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import polars as pl

from forecast_assets.core.calendar import INSTANT, TICK
from forecast_assets.core.config.variables import Bounds, Variable
from forecast_assets.core.tables import KEY, Table
from forecast_assets.intake.periods.vintages import continues, following

FLAGS = Table(
    "flags",
    "The samples that quality control nulled.",
    {
        **KEY,
        "time": (INSTANT, "The sample's own stamp."),
        "rule": (pl.String, "bounds, spike or flatline."),
        "value": (pl.Float64, "The sample as it was read."),
        "known_at": (INSTANT, "When the rule could first be decided."),
    },
)

_STREAM = ("series", "batch")
_GAP = 1.5  # times the usual spacing
_VALUE = pl.col("value")


def outside(value: pl.Expr, bounds: Bounds | None) -> pl.Expr:
    low, high = bounds or (None, None)
    return ((value < pl.lit(low, pl.Float64)) | (value > pl.lit(high, pl.Float64))).fill_null(False)


def _bounds(samples: pl.DataFrame, variable: Variable) -> pl.DataFrame:
    return samples.filter(outside(_VALUE, variable.bounds))


def _spikes(samples: pl.DataFrame, variable: Variable) -> pl.DataFrame:
    if variable.spike is None:
        return samples.clear()
    minutes = pl.col("stamp").diff().dt.total_microseconds() / (timedelta(minutes=1) // TICK)
    rate = pl.when(continues(*_STREAM)).then((_VALUE.diff() / minutes).round(9))
    into, out = rate, rate.shift(-1)
    return (
        samples.filter(_VALUE.is_not_null() & ~outside(_VALUE, variable.bounds))
        .with_columns(known_at=following("known_at", *_STREAM))
        .filter(into.abs() > variable.spike, out.abs() > variable.spike, into * out < 0)
    )


def _flatlines(samples: pl.DataFrame, variable: Variable) -> pl.DataFrame:
    if not variable.flatline:
        return samples.clear()
    stamp, known_at = pl.col("stamp"), pl.col("known_at")
    # Samples as far apart as the limit, such as two equal daily highs, say nothing about the time between them.
    close = (stamp.diff().dt.total_microseconds() <= _GAP * pl.col("step")) & (stamp.diff() < variable.flatline)
    starts = ~(continues(*_STREAM) & (_VALUE.diff() == 0) & close).fill_null(False)
    long_enough = stamp - pl.when(starts).then(stamp).forward_fill() >= variable.flatline
    resting = _VALUE.is_in([float(bound) for bound in variable.bounds or () if bound is not None])
    return (
        samples.with_columns(run=starts.cum_sum(), decided=pl.when(long_enough).then(known_at))
        .with_columns(pl.col("decided").min().over("run"))
        .filter(pl.col("decided").is_not_null(), ~resting)
        .with_columns(known_at=pl.max_horizontal(known_at, "decided"))
        .select(samples.columns)
    )


RULES: dict[str, Callable[[pl.DataFrame, Variable], pl.DataFrame]] = {
    "bounds": _bounds,
    "spike": _spikes,
    "flatline": _flatlines,
}


def flag_samples(samples: pl.DataFrame, variable: Variable) -> pl.DataFrame:
    """The samples that break a rule, each once, with the `rule` and with `known_at` moved to when that was clear.

    Samples are sorted by series, batch and stamp, and are compared only within a batch. `step` is their usual spacing,
    and `until` is when a revision replaced them: a flag that comes after that is of no consequence.
    """
    flagged = pl.concat(rule(samples, variable).with_columns(rule=pl.lit(name)) for name, rule in RULES.items())
    return (
        flagged.filter((pl.col("known_at") < pl.col("until")).fill_null(True))
        .sort("known_at", maintain_order=True)
        .unique([*_STREAM, "stamp"], keep="first", maintain_order=True)
    )


_TEMPERATURE = {"temperature", "temp", "t2m", "tair", "tmax", "tmin", "tavg"}
_QUALIFIERS = {"air", "outdoor", "outside", "ambient", "2m", "10m", "max", "min", "mean", "avg", "deg", "degrees"}
_UNITS = {"c": "C", "degc": "C", "celsius": "C", "f": "F", "degf": "F", "fahrenheit": "F", "k": "K", "kelvin": "K"}
_LIMITS: dict[str, dict[str, Any]] = {
    "C": {"bounds": [-40, 55], "spike": 5, "outlier": 10},
    "F": {"bounds": [-40, 131], "spike": 9, "outlier": 18},
    "K": {"bounds": [233.15, 328.15], "spike": 5, "outlier": 10},
}
_HOTTEST_USUAL_CELSIUS = 45
# What holds in any unit: the words that name a quantity, the other words that its name may have, and its settings.
_QUANTITIES: tuple[tuple[set[str], set[str], dict[str, Any]], ...] = (
    (_TEMPERATURE, set(_UNITS), {"flatline": "180min"}),
    ({"dew", "dewpoint"}, {"point", *_TEMPERATURE, *_UNITS}, {"flatline": "6h"}),
    ({"humidity", "rh"}, {"relative", "pct", "percent"}, {"bounds": [0, 100], "flatline": "12h"}),
    ({"wind", "windspeed"}, {"speed", "gust", "ms", "kmh", "mph", "kt"}, {"bounds": [0, None], "flatline": "6h"}),
    ({"precipitation", "precip", "rain", "rainfall"}, {"mm", "in"}, {"semantics": "sum", "bounds": [0, None]}),
    ({"precipitation", "precip", "rain", "rainfall"}, {"intensity", "rate"}, {"bounds": [0, None]}),
)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _named_unit(name: str) -> str | None:
    return next((_UNITS[word] for word in sorted(_words(name)) if word in _UNITS), None)


def _looks_celsius(name: str, truth: pl.DataFrame | None) -> bool:
    if truth is None:
        return False
    high = truth.filter(variable=name)["value"].quantile(0.99)
    return high is not None and high <= _HOTTEST_USUAL_CELSIUS


def _propose(name: str, truth: pl.DataFrame | None) -> dict[str, Any]:
    words = _words(name) - _QUALIFIERS
    for names, others, settings in _QUANTITIES:
        if words & names and words <= names | others:
            unit = (_named_unit(name) or ("C" if _looks_celsius(name, truth) else "")) if names is _TEMPERATURE else ""
            return {
                key: list(value) if isinstance(value, list) else value  # a shared list would become a YAML alias
                for key, value in {**_LIMITS.get(unit, {}), **settings}.items()
            }
    return {}


def propose_variables(names: Iterable[str], truth: pl.DataFrame | None = None) -> dict[str, dict[str, Any]]:
    """Settings for each variable, empty unless its whole name is that of a weather quantity.

    A temperature gets limits in the unit that its name states. With no unit it gets those for °C only if `truth` is
    given and fits them, which `variable_notes` then says.
    """
    return {name: _propose(name, truth) for name in names}


def variable_notes(proposed: dict[str, dict[str, Any]]) -> list[str]:
    """What a user should confirm about proposed settings."""
    notes = []
    for name, settings in proposed.items():
        if settings.get("semantics") == "sum" and "stamp" not in settings:
            notes.append(f"{name}: if a value is the total for the time ending at its stamp, add `stamp: end`.")
        elif "spike" in settings and not _named_unit(name):
            notes.append(f"{name}: the values look like °C, so its limits are for °C. For °F use bounds [-40, 131].")
        elif "flatline" in settings and "bounds" not in settings:
            notes.append(f"{name}: has no bounds or spike limit, because they depend on its unit. Add them if you can.")
    return notes
