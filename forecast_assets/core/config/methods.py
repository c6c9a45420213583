"""Which methods a product runs, and how they are backtested."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from forecast_assets.core.config.base import KEYWORD, Count, Duration, Section


class MethodEntry(Section):
    """A method to add. A bare string is short for `use`."""

    use: str = Field(description="A registered name, an entry point's name or a dotted path.")
    name: str | None = Field(None, description="Its name on the leaderboard. Default: the last part of `use`.")
    params: dict[str, Any] = Field({}, description="Keyword arguments for it.")
    version: str | None = Field(None, description="Change this to retire the method's evidence.")
    family: str | None = Field(None, description="Its family under policy `chain`.")

    @property
    def label(self) -> str:
        return self.name or self.use.replace(":", ".").rpartition(".")[2]

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"use": data} if isinstance(data, str) else data


class BacktestSettings(Section):
    windows: Count | None = Field(None, ge=1, description="Demand: how many origins are backtested.")
    step: Count | None = Field(None, ge=1, description="Demand: the periods between origins.")
    shard_cells: Count = Field(
        2_000_000, ge=1, description="Demand: a panel of more series × periods is worked on in shards of this size."
    )
    warm_up: Duration | None = Field(None, description="Sources: the time before the first fit. 90d; a nowcast 3d.")
    refit: Annotated[Literal["day", "week", "month"], KEYWORD] | None = Field(
        None, description="Sources: how often combiners are fitted again. Weekly; a nowcast daily."
    )
    training: Annotated[Literal["expanding", "rolling", "both"], KEYWORD] = Field(
        "expanding", description="Sources: train on all history, on the last `rolling` of it, or show both."
    )
    rolling: Duration = Field("180d", validate_default=True, description="The length of a rolling training window.")
    issue_every: Duration | None = Field(None, description="Nowcast: the time between issues. Default: 30min.")
    pool_series: bool = Field(False, description="Sources: learn one correction per source for all series together.")
