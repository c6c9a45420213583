"""The thresholds of the promotion gate and of the live gate."""

from typing import Annotated, Literal

from pydantic import Field

from forecast_assets.core.config.base import KEYWORD, Count, Duration, Names, Number, Section

Rule = Literal["sequential", "seq_mcs", "mcs", "legacy"]


class Gate(Section):
    rule: Annotated[Rule, KEYWORD] = Field("sequential", description="The test that promotes a candidate.")
    alpha: Number = Field(0.1, gt=0, lt=1, description="The accepted rate of false proofs per slice.")
    min_rounds: Count = Field(0, ge=0, description="No promotion, not even a trial, before this many rounds.")
    min_coverage: Number = Field(0.8, ge=0, le=1, description="The share of cases that an eligible method forecasts.")
    pool: tuple[Names, ...] = Field(
        (("D3-4", "D5-7", "D8-10"),), description="Groups of thin lead buckets that are gated together."
    )


class LiveGate(Section):
    ratio: Number = Field(1.5, gt=1, description="A method fails above this multiple of its backtest error.")
    min_cases: Count = Field(24, ge=1, description="The cases that a verdict needs, from at least three rounds.")
    window: Duration | None = Field(None, description="14d for daily and faster data, otherwise 6 periods.")
