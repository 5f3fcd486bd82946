"""Handing out work. It runs on other threads than the loop, and takes only short turns at the engines."""

import threading
from collections.abc import Iterable
from itertools import chain

from streamrasch.core.ids import Ids
from streamrasch.daemon.status import Busy, Status
from streamrasch.engine import Engine

_CATCHING_UP = "the daemon is catching up with the topic; try again"


class Assigner:
    def __init__(self, status: Status, lease_s: float) -> None:
        self._status, self._lease_s = status, lease_s
        self._lock = threading.Lock()  # from choosing to leasing, so that no two workers choose alike
        self._dry_at: tuple[int, ...] | None = None

    @property
    def ran_dry(self) -> bool:
        """There was nothing for the last worker who asked, nobody held an item, and nothing has changed since."""
        return self._dry_at == self._revision()

    def best(self, count: int, worker: str | None) -> list[str]:
        """The items most worth this worker's rating, of those that nobody holds. It takes no lease."""
        status = self._status
        # The leases are read first. A rating enters its engine before it ends its lease, so one of the two shows it.
        held = status.leases.held(worker, status.clock.now())
        with status.engines.borrowed() as engines:
            if not engines:  # an empty list would read as a job that is complete
                raise Busy("this daemon holds no items now; try again, or ask another member of its group")
            if worker is not None and _is_banned(engines, worker):
                return []
        queues = [
            engine.queue(count, worker, held, status.engines.borrowed, len(engines)) for engine in engines
        ]
        merged = sorted(chain(*queues), key=lambda candidate: -candidate.worth)
        return [candidate.item for candidate in merged[:count]]

    def assign(self, count: int, worker: str) -> list[str]:
        """`best`, under a lease. No items means that there are none for this worker.

        So it raises `Busy` while a restored state may not yet know of a rating or a ban, or has yet to queue its items.
        """
        status = self._status
        with self._lock:
            if not count:
                return []
            revision, was_holding = self._revision(), status.holds_changes
            if not status.has_caught_up:
                raise Busy(_CATCHING_UP)
            items, now = self.best(count, worker), status.clock.now()
            # A ban enters an engine before it ends leases, so it either shows in this turn or ends these too.
            # Likewise, a last checkpoint either has these leases, or has ended the handing out.
            with status.engines.borrowed() as engines:
                if _is_banned(engines, worker):
                    return []
                if not status.has_caught_up or (was_holding and not items):
                    raise Busy(_CATCHING_UP)
                status.leases.grant(Ids.of(items), Ids.of([worker] * len(items)), now + self._lease_s)
            self._dry_at = None if items or len(status.leases.held(worker, now)) else revision
            return items

    def _revision(self) -> tuple[int, ...]:
        """It changes whenever an item may have opened: by an event, or by a fit that moved and was published."""
        status = self._status
        return status.posteriors, *(engine.n_events for engine in status.engines.by_partition.values())


def _is_banned(engines: Iterable[Engine], worker: str) -> bool:
    """In a group, one engine knows of a ban before the others."""
    return any(engine.is_banned(worker) for engine in engines)
