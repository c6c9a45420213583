"""One forecasting job. Every default that depends on the kind of product is settled here, once."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from forecast_assets.core.addresses import address_of
from forecast_assets.core.calendar import WEEKDAYS, Calendar, Weekday, minutes_of
from forecast_assets.core.config.base import KEYWORD, ONE_OR_MANY, Count, Invalidates, Names, Number, Section, Zone
from forecast_assets.core.config.chain import Chain
from forecast_assets.core.config.covariates import Covariates
from forecast_assets.core.config.gate import Gate, LiveGate
from forecast_assets.core.config.inputs import Location, Observations
from forecast_assets.core.config.methods import BacktestSettings, MethodEntry
from forecast_assets.core.config.operations import Compute, Publish, Webhook
from forecast_assets.core.config.overrides import Override
from forecast_assets.core.config.planning import Level, Orders, with_planning
from forecast_assets.core.config.sources import Forecasts, Provenance
from forecast_assets.core.config.variables import Semantics, Variable
from forecast_assets.core.fiscal import PATTERNS, YearStart

Kind = Literal["demand", "sources", "nowcast"]
Cadence = Literal["day", "week", "month"]
PolicyName = Literal["blend", "champion", "chain", "gate"]
Preset = Literal["fast", "standard", "thorough"]

BAND = (0.1, 0.9)
_HORIZONS = {"day": 14, "week": 13, "month": 6, "quarter": 4, "year": 3, "fortnight": 6, "4x13": 4}
_REFERENCES: dict[Kind, tuple[str, ...]] = {
    "demand": ("blend", "SeasonalNaive"),
    "sources": ("blend", "equal_weight", "best_provider", "damped_grounded_equal_weight"),
    "nowcast": ("persistence", "path"),
}
_PROBABILITY_REFERENCES = ("blend", "equal_weight", "best_provider")


class ProductConfig(Section):
    name: Annotated[str, Invalidates.NOTHING] = Field(
        pattern=r"^[A-Za-z][A-Za-z0-9_-]*$", description="Default: the config file's name."
    )
    description: Annotated[str, Invalidates.NOTHING] = Field("", description="Shown in the UI and the report.")
    simulated: Annotated[bool, Invalidates.NOTHING] = Field(
        False, description="Labels every output as made from simulated data."
    )
    kind: Annotated[Kind, KEYWORD] = Field(
        "demand",
        description="Where cases come from: each origin (demand), the sources' issues, or every few minutes (nowcast). "
        "Default: `sources` when there are forecasts and the policy is `gate`.",
    )
    frequency: Annotated[str, KEYWORD] = Field(
        description="hour, day, week, fortnight, month, quarter, year, or such as 5min, 4-4-5 or 13x4."
    )
    timezone: Zone = Field(
        "UTC",
        description="The IANA zone of local days and of cutoffs. With none, a day is the one written in a stamp.",
    )
    week_start: Annotated[Weekday, KEYWORD] = Field("monday", description="The first day of a week.")
    year_start: str | None = Field(
        None, description="When a fiscal year starts: april, september 28, or 2021-01-03 for years of exactly 52 weeks."
    )
    cadence: Annotated[Cadence, KEYWORD, Invalidates.INPUTS | Invalidates.DECISIONS] = Field(
        "day", description="How often a decision is made."
    )
    start: Annotated[date | None, Invalidates.NOTHING] = Field(
        None, description="The first partition. Default: where the data starts."
    )
    horizon: Count = Field(1, ge=1, le=10_000, description="Periods ahead, for demand and nowcasts.")
    observations: Observations = Field(description="The truth.")
    forecasts: Annotated[tuple[Forecasts, ...], ONE_OR_MANY] = Field((), description="One or more source tables.")
    covariates: Covariates = Field(Covariates(), description="Demand: prices, promotions, holidays and the like.")
    totals: Annotated[tuple[Level, ...], ONE_OR_MANY, Invalidates.NOTHING] = Field(
        (), description="Demand: levels to total by, each one id or static column, or several joined by a comma."
    )
    orders: Annotated[Orders | None, Invalidates.INPUTS] = Field(None, description="Demand: how stock is ordered.")
    variables: dict[str, Variable] = Field({}, description="The variables to forecast. Default: all.")
    quality_control: bool = Field(True, description="False turns off every rule that nulls a sample or a source.")
    output_quantiles: Annotated[
        tuple[Annotated[Number, Field(ge=0.001, le=0.999)], ...], ONE_OR_MANY, Invalidates.NOTHING
    ] = Field((), description="Levels to show beside the forecast, as q0.95 and so on. They join `quantiles`.")
    quantiles: tuple[Annotated[Number, Field(gt=0, lt=1)], ...] = Field(
        (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95),
        validate_default=True,
        description="The grid of levels. 0.1 and 0.9 are always on it.",
    )
    lead_buckets: Literal["default", "steps"] | tuple[Count, ...] = Field(
        "default", description="The usual buckets, one per step, or each bucket's first step."
    )
    slices: Annotated[Literal["pooled", "series"], KEYWORD, Invalidates.DECISIONS] = Field(
        "pooled", description="Whether the gate selects for all series together or for each."
    )
    policy: Annotated[PolicyName, KEYWORD, Invalidates.DECISIONS] = Field(
        "blend", description="Default: `gate`, or `blend` for demand."
    )
    preset: Annotated[Preset, KEYWORD, Invalidates.RESULTS] = Field("standard", description="Trades time for accuracy.")
    methods: Annotated[tuple[MethodEntry, ...], ONE_OR_MANY, Invalidates.NOTHING] = Field(
        (), description="Methods to add."
    )
    plugins: Annotated[Names, Invalidates.NOTHING] = Field(
        (), description="Modules to import first, which call `register_method`."
    )
    exclude: Annotated[Names, Invalidates.NOTHING] = Field((), description="Built-in methods to leave out.")
    overrides: Annotated[tuple[Override, ...], ONE_OR_MANY, Invalidates.RESULTS] = Field(
        (), description="Opening times, life spans and periods to ignore, in place of what the sales suggest."
    )
    references: Annotated[Names | None, Invalidates.DECISIONS] = Field(
        None, description="The methods to beat, named in advance."
    )
    backtest: Annotated[BacktestSettings, Invalidates.RESULTS] = Field(BacktestSettings(), description="The folds.")
    gate: Annotated[Gate, Invalidates.DECISIONS] = Field(Gate(), description="What policy `gate` takes as proof.")
    live_gate: Annotated[LiveGate, Invalidates.DECISIONS] = Field(
        LiveGate(), description="When a served method is taken back."
    )
    chain: Annotated[Chain, Invalidates.DECISIONS] = Field(Chain(), description="What policy `chain` accepts.")
    store: Annotated[str | None, Invalidates.NOTHING] = Field(
        None, description="`s3://bucket/prefix`, to keep the store under `prefix/NAME`. Default: `store/NAME`."
    )
    output: Annotated[str | None, Invalidates.NOTHING] = Field(
        None, description="The folder or `s3://` prefix for the report and its files. Default: `output/NAME`."
    )
    compute: Annotated[Compute, Invalidates.NOTHING] = Field(Compute(), description="Where models are fitted.")
    publish: Annotated[Publish | None, Invalidates.NOTHING] = Field(
        None, description="Where the current tables are also written."
    )
    webhook: Annotated[Webhook | None, Invalidates.NOTHING] = Field(
        None, description="Who is told of promotions, demotions and failures."
    )

    @model_validator(mode="before")
    @classmethod
    def _defaults_by_kind(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = {key: value for key, value in data.items() if value is not None}
        frequency, policy = (str(data.get(key, "")).strip().lower() for key in ("frequency", "policy"))
        data.setdefault("kind", "sources" if data.get("forecasts") and policy in ("", "gate") else "demand")
        kind = str(data["kind"]).strip().lower()
        data.setdefault("policy", "blend" if kind == "demand" else "gate")
        if frequency:
            minutes = minutes_of(frequency)
            span = 60 if kind == "nowcast" else 1440
            data.setdefault("horizon", max(1, span // minutes) if minutes else _HORIZONS.get(frequency, 6))
            in_weeks = frequency == "week" or frequency in PATTERNS
            data.setdefault("cadence", "day" if minutes or frequency == "day" else "week" if in_weeks else "month")
        if data.get("year_start") is not None and (start := YearStart.parse(str(data["year_start"]))):
            data["year_start"] = str(start)
            if start.year:
                data.setdefault("week_start", WEEKDAYS[date(start.year, start.month, start.day).weekday()])
        return with_planning(data)

    @field_validator("store", "output")
    @classmethod
    def _known_place(cls, place: str | None, info: ValidationInfo) -> str | None:
        if place and not address_of(place) and (info.field_name == "store" or "://" in place):
            raise ValueError("write a bucket as s3://bucket/prefix, or leave the key out for the project folder")
        return place

    @field_validator("start")
    @classmethod
    def _plausible_year(cls, start: date | None) -> date | None:
        if start and not 1700 <= start.year <= 2200:
            raise ValueError(f"{start} is not between the years 1700 and 2200")
        return start

    @field_validator("quantiles")
    @classmethod
    def _with_band(cls, levels: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
        return tuple(sorted({round(level, 6) for level in (*levels, *BAND, *info.data.get("output_quantiles", ()))}))

    @field_validator("variables", mode="before")
    @classmethod
    def _names_alone(cls, variables: Any) -> Any:
        if isinstance(variables, list | tuple):
            if any(isinstance(name, dict | list) for name in variables):
                raise ValueError("list names alone, or write `name: {…}` for each with no dash in front")
            return {name: {} for name in variables}
        return {name: entry or {} for name, entry in variables.items()} if isinstance(variables, dict) else variables

    @model_validator(mode="after")
    def _coherent(self) -> "ProductConfig":
        if self.kind != "demand" and self.policy != "gate":
            raise ValueError(f"policy {self.policy} is for kind demand; kind {self.kind} uses policy gate")
        if self.kind != "demand" and self.covariates != Covariates():
            raise ValueError(f"covariates are for kind demand, not {self.kind}")
        if self.kind != "demand" and (self.totals or self.orders):
            raise ValueError(f"totals and orders are for kind demand, not {self.kind}")
        if self.kind == "sources" and not self.forecasts:
            raise ValueError("kind sources needs a forecasts section")
        if self.kind == "nowcast" and (self.calendar.minutes or 60) >= 60:
            raise ValueError("kind nowcast needs a frequency below an hour, such as 5min")
        if self.overrides and self.kind != "demand":
            raise ValueError("overrides are for kind demand")
        if any(each.open_days for each in self.overrides) and not self.calendar.periods_a_day:
            raise ValueError("overrides: open_days needs a frequency of a day or less")
        if any(each.open_hours for each in self.overrides) and not self.calendar.minutes:
            raise ValueError("overrides: open_hours needs a frequency below a day")
        store, output = address_of(self.store), address_of(self.output)
        if store and output and (store / self.name).holds(output):
            raise ValueError(f"output: {output} lies in the store. Give each a prefix of its own")
        return self

    @property
    def calendar(self) -> Calendar:
        """The periods of the data."""
        return Calendar(self.frequency, self.timezone, self.week_start, self.year_start)

    @property
    def partitions(self) -> Calendar:
        """The periods of the decisions."""
        return Calendar(self.cadence, self.timezone, self.week_start)

    @property
    def locations(self) -> tuple[Location, ...]:
        """Every table that the product reads."""
        stock = [self.orders.stock] if self.orders and self.orders.stock else []
        return (self.observations, *self.forecasts, *self.covariates.plan, *stock)

    @property
    def provenance(self) -> Provenance:
        return self.forecasts[0].provenance if self.forecasts else "live"

    @property
    def default_method(self) -> str:
        """What is served when there is no evidence at all."""
        if self.policy == "champion":  # which runs no blend
            return "HistoricAverage"
        return "persistence" if self.kind == "nowcast" else "blend"

    @property
    def is_sharded(self) -> bool:
        """Whether its series can be worked on in shards. The chain's tests compare all of them at once."""
        return self.kind == "demand" and self.policy != "chain"

    def variable(self, name: str) -> Variable:
        return self.variables.get(name) or Variable()

    def semantics(self, variable: str) -> Semantics:
        usual: Semantics = "sum" if self.kind == "demand" else "inst" if self.calendar.minutes else "mean"
        return self.variable(variable).semantics or usual

    def is_demand(self, variable: str) -> bool:
        """Whether its rows are sales, which are added up to periods. Any other variable's are samples."""
        return self.kind == "demand" and self.semantics(variable) == "sum"

    def bounds(self, variable: str) -> tuple[float | None, float | None]:
        if self.semantics(variable) == "event":
            return (0.0, 1.0)
        floor = 0.0 if self.is_demand(variable) and self.observations.returns != "signed" else None
        return self.variable(variable).bounds or (floor, None)

    def references_for(self, variable: str) -> tuple[str, ...]:
        is_probability = self.kind == "sources" and self.semantics(variable) == "event"
        usual = _PROBABILITY_REFERENCES if is_probability else _REFERENCES[self.kind]
        return self.variable(variable).references or self.references or usual

    def known_after(self, variable: str) -> timedelta:
        """How long after its period's *end* a value with no `known_at` is known.

        An instant is over at its stamp, which is the period's start, so this can be negative.
        """
        minutes = self.calendar.minutes
        instant = self.calendar.length if minutes and self.semantics(variable) == "inst" else timedelta()
        if self.observations.delay is not None:
            return self.observations.delay - instant
        if self.kind == "demand" or not self.forecasts:
            return -instant
        if minutes is None:
            return timedelta(hours=1) if self.frequency == "day" else timedelta()
        if minutes < 60:
            return timedelta(minutes=5) - instant
        return max(timedelta(hours=2) - self.calendar.length, -instant)
