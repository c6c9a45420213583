"""Methods that the live gate has taken back, and what a policy serves in their place."""

from datetime import datetime

import polars as pl
from pydantic import BaseModel, ConfigDict

from forecast_assets.core.tables import SLICE


class Scope(BaseModel):
    """Some slices: those that match every field that is set."""

    model_config = ConfigDict(frozen=True)

    series: str | None = None
    variable: str | None = None
    lead_bucket: str | None = None
    demand_class: str | None = None

    @property
    def fields(self) -> dict[str, str]:
        return {name: value for name in Scope.model_fields if (value := getattr(self, name)) is not None}

    @property
    def matches(self) -> pl.Expr:
        return pl.all_horizontal(True, *(pl.col(name).eq_missing(value) for name, value in self.fields.items()))

    def describe(self) -> str:
        return ", ".join(self.fields.values()) or "every slice"


class Demotion(Scope):
    method: str
    identity: str
    backtest_error: float  # from before it failed; its re-hearing is judged against this
    earlier_error: float | None = None  # or against this, if it failed only by its own earlier service
    live_error: float
    at: datetime
    rehearing_at: datetime
    replacement: str
    heard: bool = False  # after the first re-hearing, the replacement has no special standing


def replaced(choices: pl.DataFrame, which: pl.Expr, demotion: Demotion, figures: pl.DataFrame) -> pl.DataFrame:
    earlier = f" and {demotion.earlier_error:.3g} in earlier service" if demotion.earlier_error else ""
    reason = (
        f"The live gate demoted {demotion.method}: its served error was {demotion.live_error:.3g} against "
        f"{demotion.backtest_error:.3g} in the backtest{earlier}. {demotion.replacement} replaces it."
    )
    rows = choices.filter(which).drop("n", "backtest_error")
    rows = rows.with_columns(
        method=pl.lit(demotion.replacement), reason=pl.lit(reason), rule=pl.lit("live_gate"), retained=False
    )
    rows = rows.join(figures, on=[*SLICE, "method"], how="left", nulls_equal=True)
    return pl.concat([choices.filter(~which), rows], how="diagonal_relaxed")
