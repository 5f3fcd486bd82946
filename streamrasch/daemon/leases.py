"""Leases: an item that was handed to a worker is held for them until their rating is read, or their time is up.

Each shard saves the leases of its items with its checkpoints. Losing one costs at most a rating too many.
"""

import threading
from collections.abc import Callable

import numpy as np

from streamrasch.daemon.clock import Clock
from streamrasch.engine.idtable import hash_ids
from streamrasch.events import Events, Op
from streamrasch.ids import Ids

_LEASE = np.dtype([("item", "<u8"), ("worker", "<u8"), ("until", "<f8"), ("shard", "<i4")])  # ids are hashed


def _pairs(items: np.ndarray, workers: np.ndarray) -> np.ndarray:
    return items * np.uint64(3) + workers  # not symmetric, since an item and a worker may have one id


class Leases:
    """The page's threads grant them, and the loop ends them. Times are those of the daemon's clock."""

    def __init__(self) -> None:
        self._leases = np.zeros(0, _LEASE)  # replaced whole, so that it can be read without the lock
        self._lock = threading.Lock()
        self.n_granted = 0
        #: The shard of each item. A single daemon's is 0.
        self.shards_of: Callable[[Ids], np.ndarray | int] = lambda items: 0

    def grant(self, items: Ids, workers: Ids, until: float) -> None:
        new = np.empty(len(items.starts), _LEASE)
        new["item"], new["worker"], new["until"] = hash_ids(items), hash_ids(workers), until
        new["shard"] = self.shards_of(items)
        with self._lock:
            self._leases = np.concatenate([self._leases, new])
            self.n_granted += len(new)

    def to_save(self, shard: int, clock: Clock) -> list[list[int]]:
        """Their ends go by the calendar, since the daemon's clock means nothing to another process."""
        leases, zero_ms = self._leases, clock.since_1970_ms() - 1000 * clock.now()
        own = leases[leases["shard"] == shard].tolist()
        return [[item, worker, round(zero_ms + 1000 * until)] for item, worker, until, _ in own]

    def restore(self, shard: int, saved: list[list[int]], clock: Clock) -> None:
        """A process that starts again from its checkpoint still has later leases, and keeps them."""
        zero_ms = clock.since_1970_ms() - 1000 * clock.now()
        new = np.array(
            [(item, worker, (until - zero_ms) / 1000, shard) for item, worker, until in saved], _LEASE
        )
        with self._lock:
            leases = self._leases
            is_here = np.isin(_pairs(new["item"], new["worker"]), _pairs(leases["item"], leases["worker"]))
            self._leases = np.concatenate([leases, new[~is_here]])

    def drop(self, shard: int) -> None:
        with self._lock:
            self._leases = self._leases[self._leases["shard"] != shard]

    def held(self, worker: str | None, now: float) -> np.ndarray:
        """The hashes of the items that this worker must not be offered.

        A lease that has run out still keeps the item from its own worker, whose rating may be waiting on the topic.
        """
        leases = self._leases
        is_held = leases["until"] > now
        if worker is not None:
            is_held |= leases["worker"] == hash_ids(Ids.of([worker]))[0]
        return leases["item"][is_held]

    def count(self, now: float) -> int:
        return int(np.count_nonzero(self._leases["until"] > now))

    def end_answered(self, events: Events) -> None:
        """The engine has these events. A rating ends its lease, and a ban ends all of its worker's."""
        if len(self._leases):
            items, workers = hash_ids(events.item), hash_ids(events.worker)
            rated, banned = _pairs(items, workers)[events.op == Op.RATE], workers[events.op == Op.BAN]
            with self._lock:
                leases = self._leases
                ended = np.isin(_pairs(leases["item"], leases["worker"]), rated)
                self._leases = leases[~(ended | np.isin(leases["worker"], banned))]

    def end_abandoned(self, read_until: float) -> None:
        """All that was on the topic at this time has been read, so a lease that ran out before got no answer."""
        with self._lock:
            self._leases = self._leases[self._leases["until"] > read_until]
