"""The record of a product's last run, which `status` reads without opening Dagster."""

import os
import socket
from datetime import UTC, datetime, timedelta
from typing import Literal

import psutil
from pydantic import BaseModel, Field

from forecast_assets.store.store import Store

RunOutcome = Literal["running", "evaluated", "pending", "held", "not_applicable", "failed"]
_CLOCK_DRIFT = 5  # seconds
LEASE = timedelta(minutes=30)


class Process(BaseModel):
    host: str = Field(default_factory=socket.gethostname)
    pid: int = Field(default_factory=os.getpid)
    created: float = Field(default_factory=lambda: psutil.Process().create_time())
    seen_at: datetime | None = None  # a run renews this

    @classmethod
    def this(cls) -> "Process":
        return cls(seen_at=datetime.now(UTC))

    @property
    def is_gone(self) -> bool:
        """On another machine, once its lease has run out. Here, a restart can give its id to a younger process."""
        if self.host != socket.gethostname():
            return datetime.now(UTC) - (self.seen_at or datetime.fromtimestamp(self.created, UTC)) > LEASE
        try:
            process = psutil.Process(self.pid)
            return process.status() == psutil.STATUS_ZOMBIE or process.create_time() > self.created + _CLOCK_DRIFT
        except psutil.NoSuchProcess:
            return True


class RunRecord(BaseModel):
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    finished_at: datetime | None = None
    process: Process = Field(default_factory=Process.this)
    first_partition: str | None = None
    last_partition: str | None = None
    outcome: RunOutcome = "running"
    message: str = ""
    refused: str | None = None  # the signature of the files, if it was they that stopped the run
    failing_checks: dict[str, str] = {}  # by asset and name, as each was last evaluated


def save_record(store: Store, record: RunRecord) -> None:
    store.put_record("last_run.json", record)


def last_run(store: Store) -> RunRecord | None:
    if not store.exists("last_run.json"):
        return None
    record = store.record("last_run.json", RunRecord)
    if record.outcome == "running" and record.process.is_gone:
        return record.model_copy(update={"outcome": "failed", "message": "The process was killed. Run it again."})
    return record
