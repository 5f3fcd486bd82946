"""A daemon on its own: one shard over all partitions, in a folder that it holds alone."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from streamrasch.daemon.carried import first_state, say_if_unused
from streamrasch.daemon.context import Context
from streamrasch.daemon.overwriting import give_way_or_go_on
from streamrasch.daemon.place import resume
from streamrasch.daemon.progress import Bookmark, Progress, restore
from streamrasch.daemon.publisher import Publisher
from streamrasch.daemon.read_back import read_back
from streamrasch.daemon.shard import Restored, Shard
from streamrasch.engine import Engine
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Offsets, Source, Topic
from streamrasch.storage.checkpoint import Contents
from streamrasch.storage.folder import StateFolder

log = logging.getLogger(__name__)


class _OwnFolder:
    """The destination of a single daemon's checkpoints."""

    time_fraction = 0.1

    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder

    def write(self, contents: Contents) -> str:
        return self._folder.save(*contents)

    def commit(self, name: str, publisher: Publisher) -> None:
        """It counts as soon as it is on disk."""


class Single:
    """A `Coverage`."""

    def __init__(self, context: Context) -> None:
        self._context, self._settings = context, context.settings
        self._folder = StateFolder(context.settings.folder)
        self.shards: dict[int | None, Shard] = {}
        self._loaded: tuple[Engine, Progress] | None = None  # between `prepare` and `open`

    @property
    def _shard(self) -> Shard:
        return self.shards[None]

    def running(self) -> AbstractContextManager:
        return self._folder.lock()

    def prepare(self) -> None:
        self._loaded = None  # a start that failed may have left a state here, and two may not fit in memory
        if saved := self._folder.load_latest():
            say_if_unused(self._settings)
        self._loaded = restore(saved or first_state(self._settings), self._settings)

    def open(self, topic: Topic, cleanup: ExitStack) -> Source:
        context, settings, cluster = self._context, self._settings, self._context.cluster
        assert self._loaded is not None
        (engine, progress), self._loaded = self._loaded, None
        place = resume(context, topic, progress, range(topic.partitions))
        unsaved = read_back(context, topic.partitions, [progress])
        self._source = context.waiter.retry(
            lambda: cluster.source(settings.topic, f"streamrasch.{settings.prefix}")
        )
        cleanup.callback(self._source.close)
        sink, restored = context.waiter.retry(cluster.sink), Restored(engine, progress, place)
        self.shards[None] = Shard(context, restored, unsaved, sink, _OwnFolder(self._folder))
        self._output_ends = unsaved.ends
        self._not_sent_from_here = {
            name: sum(unsaved.ends[name].offsets.values()) for name in (settings.posteriors, settings.workers)
        }
        log.info(
            "reading %s into %s, with %d ratings in the state and %d records to catch up on",
            *(settings.topic, settings.posteriors, engine.n_ratings, sum(place.lag.values())),
        )
        return self._source

    def before_step(self) -> bool:
        return False

    def consume(self, records: Records) -> None:
        self._shard.consume(records)

    def work(self) -> float:
        return self._shard.work()

    def for_each_shard(self, action: Callable[[Shard], None]) -> None:
        action(self._shard)

    def add_partitions(self, topic: Topic) -> None:
        log.info("the topic %s now has %d partitions", self._settings.topic, topic.partitions)
        for partition in range(topic.partitions):
            self._shard.place.offsets.setdefault(partition, 0)

    def watch_outputs(self, ends: dict[str, Bookmark]) -> None:
        """With no transactions, each record that is sent takes exactly one offset."""
        shard, before, since = self._shard, self._not_sent_from_here, self._output_ends
        now = {name: sum(end.offsets.values()) - shard.publisher.sent[name] for name, end in ends.items()}
        self._not_sent_from_here = {name: max(n, now.get(name, 0)) for name, n in before.items()}
        self._output_ends = since | ends
        if self._not_sent_from_here != before:
            found = read_back(
                self._context, len(shard.place.offsets), [Progress(self._settings.topic, outputs=since)]
            )
            is_superseded = found.last_version >= shard.publisher.next_version
            shard.publish_again(found.last_version, is_superseded)
            give_way_or_go_on(self._settings, is_superseded)

    def commit(self, offsets: Offsets) -> None:
        self._source.commit(offsets)

    @property
    def idle(self) -> bool:
        return self._shard.idle

    def drop_shards(self) -> None:
        if shard := self.shards.pop(None, None):
            shard.close()
