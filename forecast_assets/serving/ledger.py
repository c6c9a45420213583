"""The numbered, append-only log of decisions and approvals.

Everything that a decision produces is stored first, under the hash of its content, and counts for nothing until one
entry names it. Writing that entry is the commit, so a kill leaves a decision either whole or not made.
"""

from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from forecast_assets.core.errors import BusyError, StoreError
from forecast_assets.core.identity import fingerprint
from forecast_assets.panel.inputs import successors
from forecast_assets.serving.state import State
from forecast_assets.store.store import Store

Action = Literal["partition", "reissue", "pin", "unpin", "rollback", "lift", "adjust", "unadjust"]


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True)

    sequence: int
    action: Action
    written_at: datetime
    visible_at: datetime  # never decreases along the log
    release_id: str  # in force from here on
    approval: int | None  # its number among approvals; None if the release did not change
    state: str
    reason: str = ""
    partition: str | None = None
    cutoff: datetime | None = None
    evaluation: str | None = None
    served: str | None = None  # a person's entry holds all the current forecasts, served again
    served_until: datetime | None = None  # the last valid time served
    verdicts: str | None = None
    price: str | None = None
    evidence: str | None = None  # its row of the evidence's history, which outlives a pruned evaluation
    author: str | None = None
    adjustments: str | None = None  # of an `adjust` or `unadjust`: all that stand after it
    working_copy: str | None = None  # of those too: a fingerprint of the workbook that was handed back, and its path


class Ledger:
    """With `replay`, the separate ledger of what would have been served before the first real decision."""

    def __init__(self, store: Store, *, replay: bool = False, cutoff: datetime | None = None) -> None:
        self.store, self.replay, self._cutoff = store, replay, cutoff
        self.prefix = "replay/" if replay else "ledger/"
        self._read: list[Entry] = []

    def until(self, cutoff: datetime) -> "Ledger":
        """The log as it stood before any later partition was decided, to read."""
        return Ledger(self.store, replay=self.replay, cutoff=cutoff)

    def key(self, sequence: int) -> str:
        return f"{self.prefix}{sequence:06d}.json"

    def entries(self) -> list[Entry]:
        """As they are stored now. A partition asks dozens of times, so the keys are listed only if the end moved."""
        known = len(self._read)
        same_end = known and self.store.exists(self.key(known)) and not self.store.exists(self.key(known + 1))
        entries, last = self._first(known if same_end else self.highest()), self._cutoff
        return entries if last is None else list(takewhile(lambda entry: (entry.cutoff or last) <= last, entries))

    def highest(self) -> int:
        names = (key.removeprefix(self.prefix).removesuffix(".json") for key in self.store.keys(self.prefix))
        return max((int(name) for name in names if name.isdigit()), default=0)

    def _first(self, count: int) -> list[Entry]:
        """A hole in the numbering is an error."""
        del self._read[count:]
        if self.replay and self._read and self._read[-1] != self.store.record(self.key(len(self._read)), Entry):
            self._read.clear()  # it was rewound and made again
        for sequence in range(len(self._read) + 1, count + 1):
            entry = self.store.record(self.key(sequence), Entry)
            if entry.sequence != sequence:
                raise self.store.damage(self.key(sequence))
            self._read.append(entry)
        return list(self._read)

    def last(self) -> Entry | None:
        return next(reversed(self.entries()), None)

    def release_id(self) -> str | None:
        """The release in force now."""
        return last.release_id if (last := self.last()) else None

    def decisions(self) -> dict[datetime, Entry]:
        """The committed partitions, by cutoff, oldest first. Of one that was issued again, the last entry stands."""
        return {entry.cutoff: entry for entry in self.entries() if entry.cutoff is not None}

    def head(self) -> datetime | None:
        return max(self.decisions(), default=None)

    def approvals(self) -> list[Entry]:
        return [entry for entry in self.entries() if entry.approval is not None]

    def in_force(self, time: datetime) -> Entry | None:
        return next((entry for entry in reversed(self.entries()) if entry.visible_at <= time), None)

    def state_key(self, entry: Entry) -> str:
        return f"states/{entry.state}.json"

    def state(self, entry: Entry | None = None) -> State:
        """After an entry; by default the last."""
        entry = entry or self.last()
        state = State() if entry is None else self.store.record(self.state_key(entry), State)
        return state.renamed(successors(self.store)) if state.pins else state

    def append(self, action: Action, release_id: str, state: State, **details: Any) -> Entry:
        """Commit, by creating the next entry unless it exists. The caller holds the product's lock."""
        last, now = next(reversed(self._first(self.highest())), None), datetime.now(UTC)
        visible_at = details.get("cutoff") or now
        entry = Entry(
            sequence=last.sequence + 1 if last else 1,
            action=action,
            written_at=now,
            visible_at=max(visible_at, last.visible_at) if last else visible_at,
            release_id=release_id,
            approval=None if last and last.release_id == release_id else len(self.approvals()) + 1,
            state=fingerprint(state.model_dump_json()),
            **details,
        )
        self.store.put_record(self.state_key(entry), state)
        if not self.store.create(key := self.key(entry.sequence), entry):
            raise BusyError(f"Another process has just written {self.store.where(key)}. Try again.")
        return entry

    def rewind(self, cutoff: datetime) -> None:
        """Forget a replay from a cutoff on, so that it can be made again."""
        if not self.replay:
            raise StoreError(f"{self.store.where(self.prefix)} is append-only.")
        for when, entry in reversed(self.decisions().items()):
            if when >= cutoff:
                self.store.delete(self.key(entry.sequence))
