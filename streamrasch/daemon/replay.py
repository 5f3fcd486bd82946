"""A bounded range of the ratings topic into a fresh state, in an order that does not depend on timing."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from streamrasch.daemon.carried import first_state
from streamrasch.daemon.context import Context
from streamrasch.daemon.crowd_notices import check_overlap, check_target
from streamrasch.daemon.intake import Intake
from streamrasch.daemon.overwriting import Guard
from streamrasch.daemon.progress import Bookmark, capture, restore
from streamrasch.daemon.publisher import Publisher
from streamrasch.daemon.read_back import ensure_outputs, read_back
from streamrasch.daemon.status import Status
from streamrasch.daemon.topic_checks import check_topics, inspect_topics
from streamrasch.daemon.waiter import Waiter
from streamrasch.engine import Engine
from streamrasch.errors import InputError, StreamraschError
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Cluster, Offsets, OffsetsLost, Source, Topic, retry
from streamrasch.settings import Settings
from streamrasch.storage.folder import StateFolder

log = logging.getLogger(__name__)

STALL_S = 120.0  # long enough for a broker to restart


@dataclass(frozen=True)
class Bound:
    """One end of a range: an offset for all partitions or for some, a time, or neither."""

    offset: int | Offsets | None = None
    ts: int | None = None

    def resolve(self, cluster: Cluster, topic: str, default: Offsets) -> Offsets:
        if self.ts is not None:
            return cluster.offsets_at(topic, self.ts)
        if isinstance(self.offset, int):
            return dict.fromkeys(default, self.offset)
        if unknown := (self.offset or {}).keys() - default.keys():
            raise InputError(f"the topic {topic} has no partition {min(unknown)}; it has {len(default)}")
        return default | (self.offset or {})


def replay_range(
    cluster: Cluster,
    settings: Settings,
    start: Bound,
    stop: Bound,
    status: Status,
    settle: bool = True,
    on_progress: Callable[[float], None] = lambda share_done: None,
) -> Engine:
    """Publishes only if the job has an `out_prefix`. The state is saved once, at the end."""
    folder = StateFolder(settings.folder)
    with folder.lock(), ExitStack() as cleanup:
        if folder.names():
            raise InputError(
                f"{settings.folder} already holds a state, and replay needs a new or empty folder"
            )
        engine, progress = restore(first_state(settings), settings)
        topic, starts, ends, latest = retry(lambda: _find_range(cluster, settings.topic, start, stop))
        if start == Bound() and any(starts.values()):
            log.warning(
                "older records of %s have expired, so the replay starts at offsets %s", settings.topic, starts
            )
        if settings.out_prefix:
            retry(lambda: ensure_outputs(cluster, settings, topic.partitions))
        setups = retry(lambda: inspect_topics(cluster, settings, publishes=bool(settings.out_prefix)))
        check_topics(settings, setups, status.notices)
        clock, publisher = status.clock, None
        context = Context(settings, cluster, status, clock, Waiter(clock, _check_stall))
        if settings.out_prefix:
            found = retry(lambda: read_back(context, topic.partitions, [progress]))
            # No clock goes into these versions, so that two replays give the same bytes.
            sink = retry(cluster.sink)
            publisher = Publisher(
                context,
                sink,
                engine,
                Guard(settings, engine, found.posteriors, found.bans),
                found.last_version + 1,
            )
            cleanup.callback(publisher.close)

        # Timestamps need not rise with offsets, so a range of times is picked out of all that follows.
        resume_at, ends = ends, latest if stop.ts is not None else ends
        intake = Intake(context, engine)
        total = sum(ends.values()) - sum(starts.values())
        with closing(retry(lambda: cluster.source(settings.topic))) as source:
            for records, left in merged(source, starts, ends, settings.batch):
                taken = intake.take(_between(records, start.ts, stop.ts))
                if publisher:
                    publisher.rejects(taken.rejects)
                on_progress(1 - left / total)
        if (now := retry(lambda: cluster.describe(settings.topic))) is None or now.id != topic.id:
            raise StreamraschError(f"the topic {settings.topic} was deleted during the replay")

        if 2 * status.rejects.get("unknown_label", 0) > status.records or (
            sum(status.rejects.values()) > 0.99 * status.records
        ):
            reason = max(status.rejects, key=status.rejects.__getitem__)
            raise InputError(
                f"{status.rejects[reason]} of {status.records} records were rejected as {reason}, "
                "so --levels or --format is probably wrong; nothing was saved"
            )

        if publisher:
            publisher.guard.passes(has_caught_up=True)
        if settle:
            engine.settle()
        check_overlap(status.notices, engine)
        check_target(status.notices, engine)
        if publisher:
            while engine.item_feed.n_due:
                publisher.posteriors(settings.slice)
            publisher.workers()
            while engine.worker_feed.under_way:
                publisher.workers()
            publisher.confirm()
            progress.next_version = publisher.next_version
        # With no output marks, a daemon that goes on from here publishes everything to its own topics.
        progress.input = Bookmark(topic.id, resume_at)
        folder.save(*capture(engine, progress))
    return engine


def merged(source: Source, starts: Offsets, ends: Offsets, batch: int) -> Iterator[tuple[Records, int]]:
    """The range's records by timestamp, then partition, then offset; and the offsets still to fetch.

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
            _check_stall(time.monotonic() - last_progress)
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
        yield Records.concat(ready).take(order), sum(ends[p] - n for p, n in positions.items())


def _find_range(
    cluster: Cluster, name: str, start: Bound, stop: Bound
) -> tuple[Topic, Offsets, Offsets, Offsets]:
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


def _between(records: Records, from_ts: int | None, to_ts: int | None) -> Records:
    if from_ts is not None:
        records = records.take(records.timestamp >= from_ts)
    return records if to_ts is None else records.take(records.timestamp < to_ts)


def _check_stall(waited_s: float) -> None:
    if waited_s > STALL_S:
        raise StreamraschError(f"the broker has not answered for {STALL_S:.0f} s; nothing was saved")
