"""What the loop covers in a replay: a range of the ratings topic, in an order that does not depend on timing."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.daemon.assignment import Assignment
from streamrasch.daemon.checkpoint import OwnFolder, restore
from streamrasch.daemon.context import Context
from streamrasch.daemon.offsets import ShardOffsets, stop_if_compacted
from streamrasch.daemon.outputs import Basis, Guard, read_back, stop_if_served
from streamrasch.daemon.shard import Shard
from streamrasch.daemon.topics import TopicMetadata, TopicPosition
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Cluster, OffsetsLost, Source, Topic, retry

log = logging.getLogger(__name__)

STALL_S = 120.0  # long enough for a broker to restart


@dataclass(frozen=True)
class Bound:
    """One end of a range: an offset for all partitions or for some, a time, or neither."""

    offset: int | dict[int, int] | None = None
    ts: int | None = None

    def resolve(self, cluster: Cluster, topic: str, default: dict[int, int]) -> dict[int, int]:
        if self.ts is not None:
            return cluster.offsets_at(topic, self.ts)
        if isinstance(self.offset, int):
            return dict.fromkeys(default, self.offset)
        if unknown := (self.offset or {}).keys() - default.keys():
            raise InputError(f"the topic {topic} has no partition {min(unknown)}; it has {len(default)}")
        return default | (self.offset or {})


@dataclass(frozen=True)
class Range:
    """What a replay is to do. By default it takes the whole topic as it stands."""

    start: Bound = Bound()
    stop: Bound = Bound()
    settle: bool = True
    on_progress: Callable[[float], None] = lambda share_done: None
    #: A file that the labels will replace, and what the labels there rest on.
    out: Path | None = None
    labels_there: dict[str, Basis] = field(default_factory=dict)


class Replay(Assignment[Shard]):
    """One new shard takes the whole range, and only then settles, publishes and saves."""

    def __init__(self, context: Context, wanted: Range) -> None:
        super().__init__(context)
        self._range, self._folder = wanted, OwnFolder(context.settings.folder)
        self._has_read_all = False

    def running(self) -> AbstractContextManager:
        return self._folder.lock()

    def open(self, cleanup: ExitStack) -> None:
        context, settings, cluster = self._context, self._settings, self._context.cluster
        start, stop = self._range.start, self._range.stop
        if self._folder.names():
            raise InputError(
                f"{settings.folder} already holds a state, and replay needs a new or empty folder"
            )
        restored = restore(None, settings)
        self._topic, starts, ends, latest = retry(lambda: _find_range(cluster, settings.topic, start, stop))
        earliest = retry(lambda: cluster.start_offsets(settings.topic))
        if any(0 < offset == earliest[partition] for partition, offset in starts.items()):
            log.warning(
                "older records of %s have expired, so the replay starts at offsets %s", settings.topic, starts
            )
        # Timestamps need not rise with offsets, so a range of times is picked out of all that follows.
        last = ends if stop.ts is None else latest
        stop_if_compacted(context, starts, last)
        found = retry(lambda: read_back(context, self._topic.partitions, [restored.meta]))
        self._output_ends = found.ends
        self._source = cleanup.enter_context(closing(retry(lambda: cluster.source(settings.topic))))
        sink = retry(cluster.sink) if context.outputs else None
        # Its one checkpoint comes at the range's end, and a daemon goes on from there.
        offsets = ShardOffsets(TopicPosition(self._topic.id, ends))
        self._add(None, Shard(context, restored, offsets, found, sink, self._folder))
        self._batches = merged(self._source, starts, last, settings.batch)

    def before_step(self) -> bool:
        return False

    def read(self, timeout_s: float) -> Records:
        if not (batch := next(self._batches, None)):
            self._has_read_all = True
            return Records.of([])
        (records, share_done), from_ts, to_ts = batch, self._range.start.ts, self._range.stop.ts
        self._range.on_progress(share_done)
        if from_ts is not None:
            records = records.take(records.timestamp >= from_ts)
        return records if to_ts is None else records.take(records.timestamp < to_ts)

    def submit(self, records: Records) -> None:
        self.shards[None].submit(records, {}, {})

    def poll(self) -> float:
        if self._has_read_all:
            shard, wanted = self.shards[None], self._range
            self._stop_if_misread()
            Guard(self._settings, shard.engine, dict(wanted.labels_there), set(), wanted.out).passes(True)
            shard.finish(wanted.settle)
            stop_if_served(self._context, self._output_ends)
            shard.drain()
            shard.save({})
            self.is_finished = True
        return math.inf

    @property
    def wants_update(self) -> bool:
        return False

    def update(self, metadata: TopicMetadata) -> None:
        """The range was fixed at the start."""

    def save(self, is_superseded: bool = False) -> None:
        """A part of the range is not worth saving, and `poll` has saved the whole."""

    def _stop_if_misread(self) -> None:
        name, rejects, n_records = self._settings.topic, self._status.rejects, self._status.records
        if (now := retry(lambda: self._context.cluster.describe(name))) is None or now.id != self._topic.id:
            raise StreamraschError(f"the topic {name} was deleted during the replay")
        if 2 * rejects.get("unknown_label", 0) > n_records or sum(rejects.values()) > 0.99 * n_records:
            reason = max(rejects, key=rejects.__getitem__)
            raise InputError(
                f"{rejects[reason]} of {n_records} records were rejected as {reason}, "
                "so --levels or --format is probably wrong; nothing was saved"
            )


def merged(
    source: Source, starts: dict[int, int], ends: dict[int, int], batch: int
) -> Iterator[tuple[Records, float]]:
    """The range's records by timestamp, then partition, then offset; and the share of it that is fetched.

    A record that is older than one before it in its partition counts as just as new, so each partition
    keeps its order. A record goes out once no unfinished partition can bring an earlier one.
    """
    positions = {p: starts[p] for p in sorted(starts) if starts[p] < ends[p]}  # of unfinished partitions
    waiting = {p: (Records.of([]), np.empty(0, np.int64)) for p in positions}  # records and their times
    newest = dict.fromkeys(positions, -1)
    source.assign(positions)
    last_progress = time.monotonic()
    while positions:
        try:
            fetched = source.poll(0.2, batch)
        except OffsetsLost as error:
            raise StreamraschError(f"records were deleted before the replay reached them: {error}") from None
        for p in np.unique(fetched.partition).tolist():
            if new := fetched.take((fetched.partition == p) & (fetched.offset < ends[p])):
                times = np.maximum.accumulate(np.maximum(new.timestamp, newest[p]))
                newest[p] = int(times[-1])
                waiting[p] = Records.concat([waiting[p][0], new]), np.concatenate([waiting[p][1], times])
        now = {p: n for p, n in source.positions().items() if n < ends[p]}
        if now == positions:
            stop_if_stalled(time.monotonic() - last_progress)
            continue
        positions, last_progress = now, time.monotonic()

        slowest = min(((newest[p], p) for p in positions), default=None)
        ready, ready_times = [], []
        for p, (records, times) in waiting.items():
            n = len(times) if slowest is None else np.searchsorted(times, slowest[0] + (p <= slowest[1]))
            ready.append(records.take(slice(n)))
            ready_times.append(times[:n])
            waiting[p] = records.take(slice(n, None)), times[n:]
        source.pause([p for p in waiting if p not in positions or len(waiting[p][1]) > 4 * batch])
        order = np.argsort(np.concatenate(ready_times), kind="stable")
        left = sum(ends[p] - n for p, n in positions.items())
        yield Records.concat(ready).take(order), 1 - left / (sum(ends.values()) - sum(starts.values()))


def _find_range(
    cluster: Cluster, name: str, start: Bound, stop: Bound
) -> tuple[Topic, dict[int, int], dict[int, int], dict[int, int]]:
    """The topic, the offsets where the range starts and ends, and the topic's own ends."""
    if not (topic := cluster.describe(name)):
        raise InputError(f"there is no topic {name}")
    earliest, latest = cluster.start_offsets(name), cluster.end_offsets(name)
    starts, ends = start.resolve(cluster, name, earliest), stop.resolve(cluster, name, latest)
    for p in earliest:
        if starts[p] < earliest[p]:
            raise InputError(
                f"partition {p} of {name} now starts at offset {earliest[p]}, since older records have "
                "expired; give a later --from-offset, or none"
            )
        starts[p] = min(starts[p], latest[p])
        if ends[p] < starts[p] and start.ts is None and stop.ts is None:
            raise InputError(f"in partition {p} the range ends at {ends[p]}, before its start at {starts[p]}")
        ends[p] = max(min(ends[p], latest[p]), starts[p])
    return topic, starts, ends, latest


def stop_if_stalled(waited_s: float) -> None:
    if waited_s > STALL_S:
        raise StreamraschError(f"the broker has not answered for {STALL_S:.0f} s; nothing was saved")
