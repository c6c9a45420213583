"""What a method receives and returns.

A method is handed only what was known when its forecast was issued. Neither `History` nor `Cases` has a place for the
truth of the cases to be forecast, and both refuse to be built with it. NaN always means unknown, or abstaining.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.errors import LeakageError

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Lessons = Mapping[str, NDArray[Any]]  # what was learnt at an origin: numbers and texts, and no objects

COMEBACK = ("first_comeback", "last_comeback")  # the chance that a silent series sells at either end of the horizon
CASE_FEATURES = frozenset(
    {"series", "variable", "issue_time", "valid_time", "lead", "lead_bucket"}
    | {"latest_time", "latest_value"}  # sources and nowcasts: the newest clean observation at the issue time
    | {"demand_class", "length", "scale", "squared_scale", "has_standing_order"}  # demand: from the history
    | {"noise", "level", "dispersion", "count_unit", "settled", *COMEBACK}  # demand: what shapes the bands
)


@dataclass(frozen=True)
class History:
    """One variable's series as known at an origin: a row per series and a column per period, oldest first.

    A row is NaN before its series starts and in unknown gaps. Periods below a day are laid out on the local clock, so
    a season is always the same number of columns. `times`, `open` and `known` go on through the horizon: their column
    `values.shape[1]` is the first period to forecast. Covariates are numbers, NaN where unknown, and may be read-only.
    """

    values: Array
    end: int  # the calendar index of the first period to forecast, one past the last column
    seasons: tuple[int, ...]
    frequency: str
    levels: tuple[float, ...] = (0.1, 0.9)
    served: bool = False  # whether this origin's forecast is served, and so deserves a full search
    panel_length: int = 0  # periods in the whole panel, which a subset of rows cannot tell
    ids: NDArray[Any] | None = None  # each row's series id
    times: NDArray[np.datetime64] | None = None  # (periods + horizon,): when each period starts on the local clock
    open: Mask | None = None  # (series, periods + horizon): false where nothing can be sold; default always open
    known: Mapping[str, Array] = field(default_factory=dict)  # (series, periods + horizon), as planned at the origin
    past: Mapping[str, Array] = field(default_factory=dict)  # (series, periods)
    static: Mapping[str, Array] = field(default_factory=dict)  # (series,)
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # a text covariate's labels, by number
    drivers: Mapping[str, Array] = field(default_factory=dict)  # like `known`: pooled factors, for `Method.adjusted`
    teaches: bool = False  # whether a later origin takes up the lessons of this one
    lessons: Lessons = field(default_factory=dict)  # of an earlier origin, which a pooled model need not learn again
    derived: dict[Any, Any] = field(
        default_factory=dict, init=False, repr=False
    )  # for `Method.shares`; a copy has none

    def rows(self, which: Any) -> Self:
        return replace(
            self,
            values=self.values[which],
            ids=None if self.ids is None else self.ids[which],
            open=None if self.open is None else self.open[which],
            known={name: values[which] for name, values in self.known.items()},
            past={name: values[which] for name, values in self.past.items()},
            static={name: values[which] for name, values in self.static.items()},
            drivers={name: values[which] for name, values in self.drivers.items()},
        )


@dataclass(frozen=True)
class Forecast:
    """Points shaped (series, steps) from a model or (cases,) from a combiner. Quantiles add an axis of levels.

    With no quantiles, or NaN ones, they are calibrated on the method's earlier out-of-sample errors.
    """

    point: Array
    quantiles: Array | None = None
    effects: Mapping[str, Array] = field(default_factory=dict)  # what each known covariate adds; the rest is baseline
    weights: Mapping[str, Array] = field(default_factory=dict)  # each member's part in a blend
    lessons: Lessons = field(default_factory=dict)  # of a model that `Method.shares`, from a history that `teaches`


class Model(Protocol):
    """Learns from the series' history."""

    def forecast(self, history: History, horizon: int) -> Forecast: ...


@dataclass(frozen=True)
class Cases:
    """Cases of one variable, with what was known at each one's issue time. All arrays follow the frame's rows."""

    frame: pl.DataFrame
    sources: Mapping[str, Array] = field(default_factory=dict)  # each feeding source's point forecast
    source_quantiles: Mapping[str, Array] = field(default_factory=dict)  # (cases, levels), for those that give them
    source_latest: Mapping[str, Array] = field(default_factory=dict)  # what each forecast for `latest_time`
    members: Mapping[str, Array] = field(default_factory=dict)  # out-of-sample points of the methods in `needs`
    source_amounts: Mapping[str, Array] = field(default_factory=dict)  # events: the amount behind a source's 0 or 1

    def __post_init__(self) -> None:
        if foreign := sorted(set(self.frame.columns) - CASE_FEATURES):
            raise LeakageError(f"Cases cannot hold {', '.join(foreign)}: only what is known at the issue time.")
        if "latest_time" in self.frame.columns and (self.frame["latest_time"] > self.frame["issue_time"]).any():
            raise LeakageError("Cases cannot hold an observation from after the issue time.")

    def __len__(self) -> int:
        return self.frame.height

    def rows(self, which: Mask | NDArray[np.intp] | slice) -> Self:
        frame = self.frame.filter(which) if isinstance(which, np.ndarray) and which.dtype == bool else self.frame[which]
        groups = (self.sources, self.source_quantiles, self.source_latest, self.members, self.source_amounts)
        return type(self)(frame, *({name: values[which] for name, values in group.items()} for group in groups))


@dataclass(frozen=True)
class Training:
    """What a combiner learns from: earlier cases of one variable whose truth was known at the origin."""

    origin: datetime
    cases: Cases  # in order of issue time
    truth: Array  # finite, one per case
    observed: pl.DataFrame  # series, time, value: the variable's clean truth as known at the origin
    calendar: Calendar
    levels: tuple[float, ...]
    loss: Literal["absolute", "squared", "brier", "pinball"]


class Combiner(Protocol):
    """Learns from the earlier out-of-sample forecasts of models and sources."""

    def fit(self, training: Training) -> None: ...

    def predict(self, cases: Cases) -> Forecast: ...


@dataclass(frozen=True)
class Method:
    """A named factory. Each fold calls it again, so no instance can carry anything from one fold to another.

    Scopes: a `series` model looks at each row alone, so rows are split over workers and reused one by one; a `panel`
    model sees all rows together; a `combiner` is fitted per variable; a `source` is taken as issued, with no factory.
    """

    name: str
    scope: Literal["series", "panel", "combiner", "source"]
    factory: Callable[..., Any] | None = None  # called with `params`; must be picklable
    params: Mapping[str, Any] = field(default_factory=dict)
    version: str = "1"
    needs: tuple[str, ...] = ()  # a combiner's members; those that do not run are left out of `Cases.members`
    applies: Callable[[History], Mask] | None = None  # the rows that a model is run on; default all
    trains: bool = True  # False for a combiner that can forecast during the warm-up; `fit` then gets no rows
    vectorised: bool = False  # a model that is cheap per row and safe on a thread, where it gets many rows at a time
    family: str = "statistical"
    structure: str = ""  # shared by the configurations of one model; default its own name
    cost: int = 50  # the rank of its complexity; ties in a selection go to the lowest
    audit_params: Mapping[str, Any] = field(default_factory=dict)  # smaller sizes, for the sentinel's three fits
    adjusted: bool = False  # a model that reads `History.drivers`, which are worked out only for such a one
    shares: bool = False  # a panel model that only reads its history, and keeps work in `History.derived` for its likes
    minor: bool = False  # a model that rests at an origin whose teacher gave it little weight
    pools: bool = False  # a demand combiner that learns from a sample of the series' cases, and reads no `observed`
    rolling: bool = False  # a combiner trained on the rolling window only
    # The parameters and the version that a user gave. With none, only an upgrade can change the method.
    configured: tuple[Mapping[str, Any], str] | None = None

    def create(self) -> Any:
        if self.factory is None:
            raise TypeError(f"{self.name} is a source and is not fitted")
        return self.factory(**self.params)
