"""A stand-in for Kafka within this process, for the demo and for tests that inject faults.

`streamrasch.kafka.ports` says what each method promises, and explains Kafka's words.
"""

import heapq
import threading
import time
import uuid
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

from streamrasch.kafka.batch import Record, Records, partitions_of
from streamrasch.kafka.ports import (
    Configs,
    DeliveryFailed,
    Fenced,
    Offsets,
    OffsetsLost,
    Setup,
    Topic,
    Unavailable,
)


@dataclass
class _Transaction:
    first_offsets: dict["_Partition", int] = field(default_factory=dict)
    aborted: bool = False


class _Entry(NamedTuple):
    # Entries are numbered across all partitions, and read in that order. So a reader sees the same order
    # however many records it takes at a time.
    arrival: int
    record: Record
    transaction: _Transaction | None


@dataclass(eq=False)
class _Partition:
    entries: list[_Entry | None] = field(default_factory=list)  # by offset; None is a transaction's marker
    start: int = 0  # the records before this offset have expired
    open: list[int] = field(default_factory=list)  # the first offsets of open transactions

    def stable_end(self) -> int:
        """How far a reader may go: up to the first record of any transaction that is still open."""
        return min(self.open, default=len(self.entries))

    def committed(self, position: int) -> Iterator[_Entry]:
        for offset in range(position, self.stable_end()):
            entry = self.entries[offset]
            if entry and not (entry.transaction and entry.transaction.aborted):
                yield entry


class MemoryCluster:
    """A `Cluster` that any thread may use.

    A test can inject faults through three attributes:

    - `down`: set it to True for an outage.
    - `fault`: a function that is called with the name of each operation, and may raise.
    - `delivers`: a function that is called for each record that is sent, and returns False to lose it.
    """

    def __init__(self) -> None:
        self.down = False
        self.fault: Callable[[str], None] = lambda call: None
        self.delivers: Callable[[], bool] = lambda: True
        self.committed: dict[str, Offsets] = {}  # the offsets that each consumer group has committed
        self._changed = threading.Condition()
        self._topics: dict[str, list[_Partition]] = {}
        self._ids: dict[str, str] = {}
        self._configs: dict[str, Configs] = {}  # they are only reported: nothing expires or is compacted
        self._arrivals = count()
        self._sinks: dict[str, _Sink] = {}
        self._members: dict[str, list[_Membership]] = {}

    def describe(self, topic: str) -> Topic | None:
        self._ask("describe")
        return Topic(self._ids[topic], len(self._topics[topic])) if topic in self._topics else None

    def inspect(self, topic: str) -> Setup:
        self._ask("inspect")
        return Setup(self._configs.get(topic, {}))

    def create_topic(
        self, topic: str, partitions: int, compacted: bool = False, wishes: Configs | None = None
    ) -> None:
        self._ask("create_topic")
        with self._changed:
            policy = "compact" if compacted else "delete"
            self._configs.setdefault(topic, {"cleanup.policy": policy, **(wishes or {})})
            self._ids.setdefault(topic, uuid.uuid4().hex)
            self._topics.setdefault(topic, [_Partition() for _ in range(partitions)])

    def start_offsets(self, topic: str) -> Offsets:
        return self._offsets(topic, lambda log: log.start)

    def end_offsets(self, topic: str, committed: bool = True) -> Offsets:
        return self._offsets(topic, lambda log: log.stable_end() if committed else len(log.entries))

    def offsets_at(self, topic: str, ts: int) -> Offsets:
        def first(log: _Partition) -> int:
            later = (e.record.offset for e in log.committed(log.start) if e.record.timestamp >= ts)
            return next(later, log.stable_end())

        return self._offsets(topic, first)

    def group_offsets(self, topic: str, group: str) -> Offsets:
        self._ask("group_offsets")
        return dict(self.committed.get(group, {}))

    def source(self, topic: str, group: str | None = None) -> "_Source":
        self._ask("source")
        return _Source(self, topic, group)

    def sink(self, transactional_id: str | None = None) -> "_Sink":
        self._ask("sink")
        sink = _Sink(self, transactional_id is not None)
        if transactional_id is not None:
            with self._changed:
                if earlier := self._sinks.get(transactional_id):
                    earlier.failure = Fenced(f"a newer sink took the id {transactional_id}")
                    earlier.end_transaction(aborted=True)
                self._sinks[transactional_id] = sink
        return sink

    def hanging_transactions(self, topics: Collection[str], transactional_ids: Collection[str]) -> list[str]:
        return []

    def end_hanging_transactions(self, topics: Collection[str], transactional_ids: Collection[str]) -> None:
        """Does nothing, since this log loses no marker."""

    def join(self, topic: str, group: str, session_timeout_s: float) -> "_Membership":
        self._ask("join")
        return _Membership(self, topic, group)

    def close(self) -> None:
        """Does nothing: the records remain for the next user, as they do on a broker."""

    # The methods below are not part of `Cluster`. They do what other programs or an operator would do.

    def append(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        partition: int | None = None,
        timestamp: int | None = None,
        transaction: _Transaction | None = None,
    ) -> None:
        with self._changed:
            logs = self._topics[topic]
            partition = zlib.crc32(key or b"") % len(logs) if partition is None else partition
            log, offset = logs[partition], len(logs[partition].entries)
            if transaction and log not in transaction.first_offsets:
                transaction.first_offsets[log] = offset
                log.open.append(offset)
            timestamp = time.time_ns() // 1_000_000 if timestamp is None else timestamp
            record = Record(partition, offset, timestamp, key, value)
            log.entries.append(_Entry(next(self._arrivals), record, transaction))
            self._changed.notify_all()

    def records(self, topic: str) -> list[Record]:
        """All that is committed, in order of arrival."""
        with self._changed:
            return [e.record for e in heapq.merge(*(log.committed(log.start) for log in self._topics[topic]))]

    def add_partition(self, topic: str) -> None:
        self._topics[topic].append(_Partition())

    def delete_topic(self, topic: str) -> None:
        del self._topics[topic], self._ids[topic], self._configs[topic]

    def expire(self, topic: str, partition: int, before_offset: int) -> None:
        self._topics[topic][partition].start = before_offset

    def _ask(self, call: str) -> None:
        """Fail as a request to a broker would, if a fault has been injected."""
        self.fault(call)
        if self.down:
            raise Unavailable("the in-process log is down")

    def _offsets(self, topic: str, pick: Callable[[_Partition], int]) -> Offsets:
        self._ask("offsets")
        with self._changed:
            if topic not in self._topics:
                raise Unavailable(f"there is no topic {topic}")
            return dict(enumerate(map(pick, self._topics[topic])))


class _Source:
    def __init__(self, cluster: MemoryCluster, topic: str, group: str | None) -> None:
        self._cluster, self._topic, self._group = cluster, topic, group
        self.assign({})

    def assign(self, positions: Mapping[int, int]) -> None:
        self._positions = dict(positions)
        self._ends: Offsets = {}
        self._paused: set[int] = set()

    def pause(self, partitions: Collection[int]) -> None:
        self._paused = set(partitions)

    def poll(self, timeout_s: float, limit: int) -> Records:
        self._cluster.fault("poll")
        with self._cluster._changed:
            return Records.of(self._cluster._changed.wait_for(lambda: self._fetch(limit), timeout_s))

    def _fetch(self, limit: int) -> list[Record]:
        topic = [] if self._cluster.down else self._cluster._topics.get(self._topic, [])
        logs = {p: log for p, log in enumerate(topic) if p in self._positions and p not in self._paused}
        for partition, log in logs.items():
            if not log.start <= self._positions[partition] <= len(log.entries):
                raise OffsetsLost(f"{self._topic} has no offset {self._positions[partition]} in {partition}")
        merged = heapq.merge(*(log.committed(self._positions[p]) for p, log in logs.items()))
        records = [entry.record for entry in islice(merged, limit)]
        self._positions.update((record.partition, record.offset + 1) for record in records)
        for partition, log in logs.items():
            self._ends[partition] = log.stable_end()
            if len(records) < limit:  # all has been read, so move past any markers and aborted records
                self._positions[partition] = max(self._positions[partition], log.stable_end())
        return records

    def positions(self) -> Offsets:
        return dict(self._positions)

    def ends(self) -> Offsets:
        return dict(self._ends)

    def commit(self, offsets: Mapping[int, int]) -> None:
        self._cluster.fault("commit")
        if self._group and not self._cluster.down:
            self._cluster.committed.setdefault(self._group, {}).update(offsets)

    def close(self) -> None:
        self.assign({})


class _Sink:
    def __init__(self, cluster: MemoryCluster, transactional: bool) -> None:
        self._cluster = cluster
        self._transaction = _Transaction() if transactional else None
        self._queued: list[tuple[str, bytes | None, bytes | None, int, int | None]] = []
        self.failure: DeliveryFailed | None = None

    def send(
        self,
        topic: str,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        ts: int | Sequence[int] = 0,
        partition: int | None = None,
    ) -> None:
        self._cluster.fault("send")
        times = [ts] * len(keys) if isinstance(ts, int) else ts
        self._queued += [(topic, *record, partition) for record in zip(keys, values, times, strict=True)]
        self._deliver()

    def in_flight(self) -> int:
        self._deliver()
        return len(self._queued)

    def flush(self, timeout_s: float) -> bool:
        self._cluster.fault("flush")
        with self._cluster._changed:
            self._deliver()
            if self.failure:
                raise self.failure
            if self._cluster.down and (self._queued or self._transaction):
                return False
            self.end_transaction(aborted=False)
        self._cluster.fault("flushed")
        return True

    def _deliver(self) -> None:
        if self._cluster.down:
            return
        queued, self._queued = self._queued, []
        with self._cluster._changed:
            for topic, key, value, ts, partition in () if isinstance(self.failure, Fenced) else queued:
                # As with Kafka, records may arrive after one that was lost, and only `flush` tells.
                if topic in self._cluster._topics and self._cluster.delivers():
                    if partition is None:
                        partition = partitions_of([key], len(self._cluster._topics[topic])).item()
                    self._cluster.append(topic, key, value, partition, ts or None, self._transaction)
                else:
                    self.failure = DeliveryFailed(f"a record did not reach {topic}")

    def end_transaction(self, aborted: bool) -> None:
        if self._transaction:
            self._transaction.aborted = aborted
            for log, offset in self._transaction.first_offsets.items():
                log.open.remove(offset)
                log.entries.append(None)
            self._transaction = _Transaction()
            self._cluster._changed.notify_all()

    def close(self) -> None:
        """An open transaction stays open until its id is taken again, as after a crash."""
        self._queued = []


class _Membership:
    def __init__(self, cluster: MemoryCluster, topic: str, group: str) -> None:
        self._cluster, self._topic, self._group = cluster, topic, group
        self._members = cluster._members.setdefault(group, [])
        self._members.append(self)

    def assignment(self, held: Collection[int] = ()) -> set[int] | None:
        """Partitions move at once, as they do when their owner's session has run out."""
        self._cluster.fault("assignment")
        with self._cluster._changed:
            partitions = len(self._cluster._topics.get(self._topic, []))
            return set(range(self._members.index(self), partitions, len(self._members)))

    def commit(self, offsets: Mapping[int, int]) -> None:
        if not self._cluster.down:
            self._cluster.committed.setdefault(self._group, {}).update(offsets)

    def close(self) -> None:
        with self._cluster._changed:
            if self in self._members:
                self._members.remove(self)
