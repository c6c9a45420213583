"""Taking turns at a store in a bucket, where nothing notices that a process has died.

A process writes a lease and then lists the others. If one stands in its way, it takes its own back and waits. A lease
that has not been renewed for a while, by the server's clock, is deleted by whoever waits for it. Renewing is a
conditional write, so a holder that was only slow finds out before it changes anything.
"""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock, Thread, get_ident
from uuid import uuid4

from forecast_assets.core.errors import BucketError, BusyError
from forecast_assets.store.s3 import ABSENT, Objects
from forecast_assets.store.waiting import lock_wait

LEASE_SECONDS = 30
LOCK, RUN, ALONE = "lock", "run", "alone"
_RIVALS = {LOCK: (LOCK,), RUN: (ALONE,), ALONE: (RUN, ALONE)}
_FOLDER = ".leases"


class _Lease:
    def __init__(self, objects: Objects, kind: str) -> None:
        self._objects, self._kind, self._key = objects, kind, f"{_FOLDER}/{kind}.{uuid4().hex}"
        self._version: str | None = None
        self._renewing = Lock()

    def take(self) -> bool:
        self._version = self._objects.put(self._key, self._key.encode())
        leases = self._objects.under(_FOLDER)
        if own := leases.pop(self._key, None):
            rivals = [key for key in leases if key.removeprefix(f"{_FOLDER}/").split(".")[0] in _RIVALS[self._kind]]
            if all((own.modified - leases[key].modified).total_seconds() > LEASE_SECONDS for key in rivals):
                self._objects.delete(*rivals)
                return True
        self.give_up()
        return False

    def renew(self) -> bool:
        with self._renewing:
            self._version = self._version and self._objects.put(self._key, self._key.encode(), self._version)
            return self._version is not None

    def keep_until(self, ended: Event) -> None:
        while not ended.wait(LEASE_SECONDS / 6):
            with suppress(BucketError):  # the next renewal can succeed
                self.renew()

    def give_up(self) -> None:
        with suppress(BucketError):  # it runs out
            self._objects.delete(self._key)


class Leases:
    """Those that this process holds on one store."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._held: dict[tuple[int, str], _Lease] = {}  # by thread and kind

    def try_the_server(self) -> None:
        """Some servers accept a condition and ignore it."""
        probe, content = f"{_FOLDER}/probe", b"Writes that must be refused are tried on this."
        creates_twice = all(self._objects.put(probe, content, ABSENT) for _ in range(2))
        if creates_twice or self._objects.put(probe, content, f'"{"0" * 32}"'):
            raise BucketError(
                f"{self._objects.address} cannot hold a store: its server ignores conditional writes (If-None-Match "
                "and If-Match), so two runs could overwrite each other's decisions. Use a server that honours them."
            )

    @contextmanager
    def holding(self, kind: str) -> Iterator[None]:
        if (holder := (get_ident(), kind)) in self._held:
            yield
            return
        lease, ended, deadline = _Lease(self._objects, kind), Event(), time.monotonic() + lock_wait()
        try:
            while not lease.take():
                if time.monotonic() > deadline:
                    raise BusyError(
                        f"Another process has held {self._objects.address} for {lock_wait():g} s. Try again."
                    )
                time.sleep(random.uniform(0.05, 0.5))
            self._held[holder] = lease
            Thread(target=lease.keep_until, args=[ended], daemon=True).start()
            yield
        finally:
            ended.set()
            self._held.pop(holder, None)
            lease.give_up()

    @property
    def has_lock(self) -> bool:
        return (get_ident(), LOCK) in self._held

    def lost(self) -> BusyError:
        return BusyError(f"This process stalled, and another has taken over {self._objects.address}. Try again.")

    def confirm(self) -> None:
        """Under the lock: prove that nobody else has had it since it was taken."""
        if self.has_lock and not all(lease.renew() for lease in list(self._held.values())):
            raise self.lost()
