"""What one decision hands to the next."""

from datetime import datetime

import polars as pl
from pydantic import BaseModel, ConfigDict

from forecast_assets.policies.gate.evidence_state import EvidenceState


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


class Pin(Scope):
    method: str
    reason: str
    sequence: int  # of its ledger entry


class Demotion(Scope):
    method: str
    identity: str
    backtest_error: float  # from before it failed; its re-hearing is judged against this
    live_error: float
    at: datetime
    rehearing_at: datetime
    replacement: str
    heard: bool = False  # after the first re-hearing, the replacement has no special standing


class Hold(BaseModel):
    """A rollback in force."""

    release_id: str
    reason: str
    sequence: int


class State(BaseModel):
    model_config = ConfigDict(frozen=True)

    elected: str | None = None  # the policy's own selections, before pins and rollbacks; stored like a release
    pins: tuple[Pin, ...] = ()
    hold: Hold | None = None
    demotions: tuple[Demotion, ...] = ()
    proofs: str | None = None
    audited: tuple[str, ...] = ()  # the method identities that have passed the full leakage audit
    evidence: EvidenceState = EvidenceState()
