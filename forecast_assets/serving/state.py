"""What one decision hands to the next."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict

from forecast_assets.policies.demotions import Demotion, Scope
from forecast_assets.policies.gate.evidence_state import EvidenceState


class Pin(Scope):
    method: str
    reason: str
    sequence: int  # of its ledger entry


class RolledBack(BaseModel):
    """A rollback in force."""

    release_id: str
    reason: str
    sequence: int


class State(BaseModel):
    model_config = ConfigDict(frozen=True)

    elected: str | None = None  # the policy's own selections, before pins and rollbacks; stored like a release
    pins: tuple[Pin, ...] = ()
    hold: RolledBack | None = None
    demotions: tuple[Demotion, ...] = ()
    proofs: str | None = None
    audited: tuple[str, ...] = ()  # the method identities that have passed the full leakage audit
    evidence: EvidenceState = EvidenceState()

    def renamed(self, series: Mapping[str, str]) -> Self:
        """With each pin on the key that its series now goes by."""
        pins = (
            pin.model_copy(update={"series": pin.series and series.get(pin.series, pin.series)}) for pin in self.pins
        )
        return self.model_copy(update={"pins": tuple(pins)})

    @property
    def pins_in_force(self) -> tuple[Pin, ...]:
        """A rollback suspends those that were made before it."""
        return tuple(pin for pin in self.pins if self.hold is None or pin.sequence > self.hold.sequence)
