"""What a loop covers. An assignment makes the shards, reads for them, and speaks for them all."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from typing import Generic, TypeVar

from streamrasch.daemon.checkpoint import OwnFolder, Restored, restore
from streamrasch.daemon.context import Context
from streamrasch.daemon.offsets import resume
from streamrasch.daemon.outputs import read_back
from streamrasch.daemon.shard import Shard
from streamrasch.daemon.topics import TopicMetadata, describe_ratings, output_ends
from streamrasch.engine import Engine
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import OffsetsLost, Source, Topic
from streamrasch.settings import Settings

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Shard)


class Assignment(ABC, Generic[S]):
    """`WholeTopic`, `ranges.Replay` and `group.member.Member` differ in which shards they make, and when."""

    _topic: Topic
    _source: Source

    def __init__(self, context: Context) -> None:
        self._context, self._settings = context, context.settings
        self._status, self._clock = context.status, context.clock
        #: By partition in a group. Otherwise there is one, under None.
        self.shards: dict[int | None, S] = {}
        #: Only a replay ever is.
        self.is_finished = False
        self._assigned_at: float | None = None  # None from a change of shards until the source follows it
        self._milestone: TopicMetadata | None = None  # whose ends the shards have yet to reach
        self._segment_period = self._present_period()

    @abstractmethod
    def running(self) -> AbstractContextManager:
        """Holds what outlives a restart from the checkpoint: the folder's lock, or the seat in the group."""

    @abstractmethod
    def open(self, cleanup: ExitStack) -> None:
        """Start, or start again. What needs no broker comes first, so that wrong settings fail at once."""

    def before_step(self) -> bool:
        """Returns whether there is work to do at once."""
        # Only between steps are the shards' offsets all that the source has given out.
        if self._assigned_at is None:
            self._assigned_at = self._clock.now()
            self._point_sources()
        return False

    @property
    def takes_input(self) -> bool:
        return all(shard.takes_input for shard in self.shards.values())

    def read(self, timeout_s: float) -> Records:
        return self._source.poll(timeout_s, self._settings.batch)

    def submit(self, records: Records) -> None:
        if records:  # at once, or the page could show these ratings as settled until the turn ends
            self._status.idle = False
        # A fetch's ends may count an open transaction, so once records stop, the metadata's ends stand.
        positions, ends = self._source.positions(), self._source.ends() if records else {}
        self._for_each(lambda shard: shard.submit(records, positions, ends))

    def poll(self) -> float:
        """Give each shard one turn. Returns the seconds until there is more to do, if no record comes."""
        waits, status = [math.inf], self._status
        self._for_each(lambda shard: waits.append(shard.poll()))
        shards = self.shards.values()
        status.lag = {p: lag for shard in shards for p, lag in shard.offsets.lag.items()}
        failures = (shard.checkpoint_failure for shard in shards)
        status.notices.put("checkpoint_failing", next(filter(None, failures), None))
        status.checked_at = min((shard.checked_at for shard in shards), default=self._clock.now())
        status.holds_changes = any(shard.holds_changes for shard in shards)
        # Leases depend on how far the reading has come in time, which a lag cannot tell while records keep coming.
        if self._milestone and all(shard.offsets.have_reached(self._milestone.ends) for shard in shards):
            status.leases.end_abandoned(self._milestone.asked_at)
            status.has_caught_up, self._milestone = True, None
        status.idle = self._is_idle()
        return min(waits)

    @property
    def wants_update(self) -> bool:
        """Something waits for the broker's next word on the topics."""
        is_new = not (self._status.has_caught_up or self._milestone)
        return is_new or any(shard.wants_update for shard in self.shards.values())

    def update(self, metadata: TopicMetadata) -> None:
        if metadata.topic.id != self._topic.id:
            raise OffsetsLost(f"the topic {self._settings.topic} has been replaced")
        if metadata.topic.partitions > self._topic.partitions:
            self._add_partitions(metadata.topic)
        if self._assigned_at is not None and metadata.asked_at >= self._assigned_at:
            self._milestone = self._milestone or metadata
        self._commit_offsets()  # also when nothing has changed, since committed offsets expire
        last, self._segment_period = self._segment_period, self._present_period()
        self._for_each(lambda shard: shard.update(metadata, closes_segments=self._segment_period != last))

    def save(self, is_superseded: bool = False) -> None:
        """Take the last checkpoints."""
        self._stop_leasing()
        self._for_each(Shard.flush)
        ends = output_ends(self._context) if self._status.ready else {}
        self._for_each(lambda shard: shard.save(ends, is_superseded))
        self._commit_offsets()
        log.info("saved the state in %s", self._settings.folder)

    def close(self) -> None:
        self._status.ready = self._status.idle = False
        self._status.lag, self._status.estimates.sums = {}, {}
        for key in list(self.shards):
            self._drop(key)

    # For the kinds of assignment

    def _add(self, key: int | None, shard: S) -> None:
        self._set_shards(self.shards | {key: shard})

    def _drop(self, key: int | None) -> None:
        if shard := self.shards.get(key):
            self._set_shards({other: kept for other, kept in self.shards.items() if other != key})
            shard.close()

    def _set_shards(self, shards: dict[int | None, S]) -> None:
        self._stop_leasing()
        self.shards, self._assigned_at = shards, None
        self._status.engines.by_partition = {key: shard.engine for key, shard in shards.items()}

    def _stop_leasing(self) -> None:
        self._status.has_caught_up, self._milestone = False, None

    def _for_each(self, action: Callable[[S], None]) -> None:
        for shard in self.shards.values():
            action(shard)

    def _is_idle(self) -> bool:
        return all(shard.idle for shard in self.shards.values())

    def _point_sources(self) -> None:
        self._source.assign({p: n for shard in self.shards.values() for p, n in shard.offsets.read.items()})

    def _add_partitions(self, topic: Topic) -> None:
        """A shard lives for one assignment, so it is saved, and a new one goes on from that."""
        log.info("the topic %s now has %d partitions", self._settings.topic, topic.partitions)
        raise Reassigned

    def _commit_offsets(self) -> None:
        if offsets := {p: n for shard in self.shards.values() for p, n in shard.offsets.saved.items()}:
            self._commit(offsets)

    def _commit(self, offsets: dict[int, int]) -> None:
        """Show these offsets to lag monitors."""
        self._source.commit(offsets)

    def _present_period(self) -> float:
        """Kafka compacts only closed segments, and closes one only when it is written to. So that a forgotten item's
        posteriors leave a quiet topic too, some items are published again once in each of these periods. They go by
        the calendar, so that frequent restarts do not put that off."""
        return self._clock.since_1970_ms() / 1000 // self._settings.close_segments_every_s


class Reassigned(Exception):
    """The loop should save the shards, and start again."""


def log_carried(settings: Settings, new: Engine | None) -> None:
    """A job that has begun has no `new` engine. That is no error, since a restart repeats the command that began it."""
    if settings.workers_from and new:
        log.info("carried %d workers over from %s", new.size().workers, settings.workers_from)
    elif settings.workers_from:
        log.info("going on from the state in %s, so --workers-from is not read", settings.folder)


class WholeTopic(Assignment[Shard]):
    """A daemon on its own: one shard over all partitions, in a folder that it holds alone."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._folder = OwnFolder(context.settings.folder)
        self._restored: Restored | None = None  # while it waits for the broker or the topic

    def running(self) -> AbstractContextManager:
        return self._folder.lock()

    def open(self, cleanup: ExitStack) -> None:
        context, settings, cluster = self._context, self._settings, self._context.cluster
        if not self._restored:
            is_new = not self._folder.names()
            self._restored = restore(self._folder.load_latest(), settings)
            log_carried(settings, self._restored.engine if is_new else None)
        topic = self._topic = describe_ratings(context)
        restored, self._restored = self._restored, None
        offsets = resume(context, topic, restored.meta, range(topic.partitions))
        found = read_back(context, topic.partitions, [restored.meta])
        source = context.retry(lambda: cluster.source(settings.topic, f"streamrasch.{settings.prefix}"))
        self._source = cleanup.enter_context(closing(source))
        self._add(None, Shard(context, restored, offsets, found, context.retry(cluster.sink), self._folder))
        log.info(
            "reading %s into %s, with %d ratings in the state and %d records to catch up on",
            *(settings.topic, settings.posteriors, restored.engine.n_ratings, offsets.total_lag),
        )
