"""A group's internal topic: workers' counts, gold, bans, and each partition's watermark and checkpoint's name.

It has one partition, so every member sees one order. Each record replaces the last with its key, so
a repeat is harmless and compaction loses nothing. docs/groups.md lists the keys.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamrasch.daemon.read_back import ensure_topic
from streamrasch.daemon.waiter import Waiter
from streamrasch.engine.exchange import CROWD
from streamrasch.errors import Rejected
from streamrasch.events import NO_TS, Event, Events, Op
from streamrasch.kafka.ports import Cluster
from streamrasch.messages.codec import encode_time
from streamrasch.timestamps import parse_time

log = logging.getLogger(__name__)

Messages = tuple[list[bytes], list[bytes]]
_COUNT = np.dtype("<f4")
_RIVAL, _SUPERSEDED = b"rival:", b"superseded:"


class Watermark(NamedTuple):
    """A partition has been read up to `offset`, and every stray before that has been sent on."""

    offset: int
    sent_ts: int  # about the timestamp of the records there
    sent: list[int]  # as in `Relay`


def watermark_messages(partition: int, mark: Watermark) -> Messages:
    return [f"read:{partition}".encode()], [
        np.array([mark.offset, mark.sent_ts, *mark.sent], "<i8").tobytes()
    ]


def count_messages(partition: int, workers: Sequence[str], counts: np.ndarray) -> Messages:
    keys = [f"counts:{partition}:{worker}".encode() for worker in workers]
    return keys, [row.tobytes() for row in counts.astype(_COUNT, copy=False)]


def gold_messages(partition: int, cases: bytes) -> Messages:
    return [f"gold:{partition}".encode()], [cases]


def ban_messages(bans: Events) -> Messages:
    columns = zip(bans.op.tolist(), bans.ts.tolist(), bans.since.tolist(), bans.worker.texts(), strict=True)
    keys = [
        f"{Op(op).name.lower()}:{_in_key(ts)}:{_in_key(since)}:{worker}".encode()
        for op, ts, since, worker in columns
    ]
    return keys, [b"1"] * len(keys)


def _in_key(ms: int) -> str:
    return str(encode_time(ms)).replace(":", "")


def rival_messages(version: int, is_superseded: bool) -> Messages:
    return [_SUPERSEDED if is_superseded else _RIVAL], [str(version).encode()]


def checkpoint_messages(partition: int, name: str) -> Messages:
    return [f"checkpoint:{partition}".encode()], [name.encode()]


class SharedView:
    """What this member has read of the topic."""

    def __init__(self, cluster: Cluster, topic: str, waiter: Waiter) -> None:
        self._cluster, self._topic = cluster, topic
        self._ends_at_opening = ensure_topic(cluster, topic, partitions=1, compacted=True).offsets
        starts = cluster.start_offsets(topic)
        self._source = waiter.retry(lambda: cluster.source(topic))
        self._source.assign(starts)
        self.counts: dict[str, dict[int, bytes]] = {}  # by worker, then partition
        self._gold: dict[int, bytes] = {}  # by partition
        self.bans: list[Event] = []
        #: The version of another writer that a member has seen since this view was opened. Whoever acts resets it.
        self.rival_version: int | None = None
        self.is_superseded = False  # that version is above the group's
        self.watermarks: dict[int, Watermark] = {}
        self.checkpoints: dict[int, str] = {}
        self._changed: dict[int, set[str]] = {}  # workers, by the partition that counted them

    def read(self, timeout_s: float = 0) -> bool:
        records = self._source.poll(timeout_s, 5_000)
        for record in records:
            try:
                self._take((record.key or b"").decode(), record.value or b"")
                if (
                    record.key in (_RIVAL, _SUPERSEDED)
                    and record.offset >= self._ends_at_opening[record.partition]
                ):
                    self.rival_version = max(int(record.value or 0), self.rival_version or 0)
                    self.is_superseded |= record.key == _SUPERSEDED
            except (ValueError, OverflowError, Rejected):
                log.warning("skipped offset %d of %s, which no member wrote", record.offset, self._topic)
        return bool(records)

    def read_to_end(self, waiter: Waiter) -> None:
        """It waits for open transactions too, since the last owner's last commit may lie behind one."""
        ends = self._cluster.end_offsets(self._topic, committed=False)

        def read_some() -> bool:
            if all(position >= ends[p] for p, position in self._source.positions().items()):
                return True
            self.read(0.1)
            return False

        waiter.until(read_some)

    def take_changed(self) -> dict[int, set[str]]:
        """The workers whose counts have come since the last call, by the partition that sent them."""
        changed, self._changed = self._changed, {}
        return changed

    def sums_outside(
        self, partition: int, workers: Iterable[str], widths: Sequence[int]
    ) -> tuple[list[str], np.ndarray]:
        """The workers that other partitions have counted, and the sums of those counts.

        A row may have any of these widths. An earlier release's is narrower, and is filled up with zeros.
        """
        width, sizes = max(widths), [n * _COUNT.itemsize for n in widths]
        size, found, starts, rows = max(sizes), [], [], list[bytes]()
        for worker in workers:
            if others := [r for p, r in self.counts[worker].items() if p != partition and len(r) in sizes]:
                found.append(worker)
                starts.append(len(rows))
                rows += [row.ljust(size, b"\0") for row in others]
        table = np.frombuffer(b"".join(rows), _COUNT).reshape(-1, width)
        return found, np.add.reduceat(table, starts, dtype=np.float64) if found else table

    def gold_outside(self, partition: int) -> dict[int, bytes] | None:
        """The other partitions' gold cases, or None while some are yet to come.

        A partition sends its gold before its first counts. So if it has sent only counts, an earlier release
        did that, and the partition may have gold that it has not told of since the upgrade.
        """
        if self.counts.get(CROWD, {}).keys() - self._gold.keys() - {partition}:
            return None
        return {sender: cases for sender, cases in self._gold.items() if sender != partition}

    def _take(self, key: str, value: bytes) -> None:
        kind, rest = key.split(":", 1)
        if kind == "counts":
            partition, worker = rest.split(":", 1)
            self.counts.setdefault(worker, {})[int(partition)] = value
            self._changed.setdefault(int(partition), set()).add(worker)
        elif kind == "gold":
            self._gold[int(rest)] = value
        elif kind in ("ban", "unban"):
            *times, worker = rest.split(":", 2)
            ts, since = (NO_TS if time == str(NO_TS) else parse_time(time) for time in times)
            self.bans.append(Event(Op[kind.upper()], worker=worker, ts=ts, since=since))
        elif kind == "read":
            offset, sent_ts, *sent = np.frombuffer(value, "<i8").tolist()
            self.watermarks[int(rest)] = Watermark(offset, sent_ts, sent)
        elif kind == "checkpoint":
            self.checkpoints[int(rest)] = value.decode()

    def close(self) -> None:
        self._source.close()
