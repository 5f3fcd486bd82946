"""What the loop shares with the page, the metrics and the probes, which run on other threads."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from streamrasch.core.clock import Clock
from streamrasch.core.errors import Rejected, StreamraschError
from streamrasch.core.events import Events, Op
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine, Sums, hash_ids
from streamrasch.kafka.batch import Record
from streamrasch.settings import Grouping
from streamrasch.stats import Estimate

log = logging.getLogger(__name__)

PATIENCE_S = 2.0  # of a thread that waits for the engines


class Busy(StreamraschError):
    """The daemon cannot answer just now, and soon will."""


@dataclass
class Engines:
    #: By partition in a group. A single daemon has one, under None. It is empty while the daemon restores.
    by_partition: dict[int | None, Engine] = field(default_factory=dict)
    #: The loop holds this while it changes an engine.
    lock: threading.Lock = field(default_factory=threading.Lock)

    @contextmanager
    def borrowed(self, patience_s: float | None = None) -> Iterator[list[Engine]]:
        """For other threads: the engines in order of partition. The loop waits meanwhile, so be brief."""
        if not self.lock.acquire(timeout=patience_s or PATIENCE_S):
            raise Busy("the daemon is busy; try again")
        try:
            yield [engine for _, engine in sorted(self.by_partition.items(), key=lambda pair: pair[0] or 0)]
        finally:
            self.lock.release()


@dataclass
class LiveEstimates:
    """Each shard sums its items, and the first makes the whole job's estimates from all the sums."""

    scale: Scale | None = None
    n_shards: int = 1
    #: The latest of each shard, those of a group's other members too.
    sums: dict[int, Sums] = field(default_factory=dict)
    #: What this daemon last published, while it holds the first shard.
    published: dict[Grouping, Estimate] = field(default_factory=dict)


class Notices:
    """Warnings about a job that goes on running. Each is logged once, and shown for as long as it holds."""

    def __init__(self) -> None:
        #: The text of each warning that holds now, by its kind: a short fixed name, which labels the metric.
        self.current: dict[str, str] = {}
        self._logged: set[str] = set()

    def put(self, kind: str, text: str | None, is_news: bool = False) -> None:
        """Say what is now true of this kind of trouble. With no text, the trouble is over. News is logged again."""
        others = {other: said for other, said in self.current.items() if other != kind}
        self.current = others | {kind: text} if text else others
        if text and (is_news or kind not in self._logged):
            self._logged.add(kind)
            log.warning("%s", text)


_LEASE = np.dtype([("item", "<u8"), ("worker", "<u8"), ("until", "<f8"), ("shard", "<i4")])  # ids are hashed


def _pairs(items: np.ndarray, workers: np.ndarray) -> np.ndarray:
    return items * np.uint64(3) + workers  # not symmetric, since an item and a worker may have one id


class Leases:
    """An item that was handed to a worker is held for them until their rating is read, or their time is up.

    The page's threads grant leases, and the loop ends them. Each shard saves those of its items with its checkpoints.
    Losing one costs at most a rating too many. Times are those of the daemon's clock.
    """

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


@dataclass
class Status:
    """The loop writes, and others read. That needs no lock, since the loop replaces a dict whole."""

    engines: Engines = field(default_factory=Engines)
    clock: Clock = field(default_factory=Clock)
    notices: Notices = field(default_factory=Notices)
    leases: Leases = field(default_factory=Leases)
    estimates: LiveEstimates = field(default_factory=LiveEstimates)
    topic: str = ""
    group: str | None = None
    #: Those that the job keeps estimates for.
    groupings: tuple[Grouping, ...] = ()
    #: Offsets still to read, for each partition that this daemon covers.
    lag: dict[int, int] = field(default_factory=dict)

    #: The state is restored and the broker answers.
    ready: bool = False
    #: Caught up on a quiet topic, settled, and with nothing left to publish.
    idle: bool = False
    #: The engines have read all that was on the topic when they were restored.
    has_caught_up: bool = False
    #: Some posteriors are being held back, so the queue of items to rate may lack their items.
    holds_changes: bool = False
    longest_step_s: float = 0.0

    # Counts since this process started.
    records: int = 0
    rejects: dict[str, int] = field(default_factory=dict)  # by reason
    #: Events that lost to a later `ts`, by op. Each starts at 0, so that a monitor sees its first rise.
    stale: dict[str, int] = field(default_factory=lambda: {op.name.lower(): 0 for op in Op})
    posteriors: int = 0
    worker_reports: int = 0
    m_steps: int = 0
    m_step_s: float = 0.0
    checkpoints: int = 0
    checkpoint_failures: int = 0

    def __post_init__(self) -> None:
        #: When the loop last went round. It keeps going round while it waits for a broker.
        self.last_tick = self.clock.now()
        #: When the last checkpoint was written, or found to be still up to date.
        self.last_checkpoint = self.clock.now()
        #: Every item has been compared with the posterior topic since this time.
        self.checked_at = self.clock.now()

    @property
    def waiting(self) -> bool:
        """There is no state to show yet. A group's member that stands by has none either, but is idle."""
        return not (self.engines.by_partition or self.idle)

    @property
    def loop_age_s(self) -> float:
        return self.clock.now() - self.last_tick

    @property
    def checkpoint_age_s(self) -> float:
        return self.clock.now() - self.last_checkpoint

    @property
    def check_age_s(self) -> float:
        return self.clock.now() - self.checked_at

    def count_rejects(self, rejects: list[tuple[Record, Rejected]]) -> None:
        counts = dict(self.rejects)
        for record, error in rejects:
            count = counts[error.reason] = counts.get(error.reason, 0) + 1
            if str(count).rstrip("0") == "1":  # the 1st, 10th, 100th...: a flood must not fill the log
                where = f"partition {record.partition}, offset {record.offset}"
                log.warning("rejected %s: %s (%s, %d so far)", where, error, error.reason, count)
        self.rejects = counts

    @contextmanager
    def time_m_step(self) -> Iterator[None]:
        began = self.clock.now()
        yield
        self.m_steps += 1
        self.m_step_s += self.clock.now() - began
