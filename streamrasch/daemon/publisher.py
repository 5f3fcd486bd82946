"""Writing to the output topics."""

import logging
from collections import Counter
from collections.abc import Callable, Generator, Sequence

from streamrasch.core import tables
from streamrasch.core.errors import Rejected
from streamrasch.daemon.context import Context
from streamrasch.daemon.offsets import CheckpointMeta, ShardOffsets
from streamrasch.daemon.outputs import Count, Guard, Superseded, UnsavedOutput, WriterWatch, read
from streamrasch.daemon.topics import TopicPosition
from streamrasch.engine import Engine
from streamrasch.kafka.batch import Record, Records
from streamrasch.kafka.ports import DeliveryFailed, Sink
from streamrasch.messages.codec import (
    encode_estimates,
    encode_posteriors,
    encode_reject,
    encode_workers,
    estimate_keys,
)
from streamrasch.records import is_unnamed
from streamrasch.settings import Grouping

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 10_000
_FLUSH_S = 0.2
_ESTIMATES_AT_ONCE = 100


class Publisher:
    """Sends one engine's changes in bounded slices, under versions that only rise. With no sink it sends nothing."""

    def __init__(
        self,
        context: Context,
        engine: Engine,
        meta: CheckpointMeta,
        found: UnsavedOutput,
        sink: Sink | None,
        own: Callable[[str, Records], Records],
    ) -> None:
        self._context, self._settings, self._status = context, context.settings, context.status
        self._engine, self._sink, self._ratings_ends = engine, sink, found.ratings_ends
        self._guard = Guard(self._settings, engine, found.posteriors, found.bans)
        self._watch = WriterWatch(context, found.ends, own)
        #: No posterior or report may be published yet.
        self.is_waiting = True
        self.is_superseded = False
        self.next_version = max(meta.next_version, self._version_above(found.last_version))
        #: When the first record was sent that the broker has not yet confirmed.
        self.unconfirmed_since: float | None = None
        self._n_sent: Counter[str] = Counter()  # by topic
        #: The `detail` of each reject that went out before a crash, by partition and offset. None is sent again.
        self.sent_rejects = found.rejects if found.continues(meta) else {}
        #: The keys that the estimates topic may hold, each with its row as this publisher last sent it.
        self.estimates_there = dict.fromkeys({*meta.estimates, *found.estimates}, "")
        self._known = self._take_up(meta, found)
        context.unproven.add(self)

    def _take_up(self, meta: CheckpointMeta, found: UnsavedOutput) -> dict[str, TopicPosition]:
        """Make all that the topics may have wrong due again. Returns how far the state knows each topic."""
        settings, engine = self._settings, self._engine
        if found.continues(meta):
            known = dict(meta.outputs)
            engine.item_feed.republish(found.items)
            engine.worker_feed.republish(found.workers)
        else:
            known = dict(found.ends)
            engine.item_feed.republish_all()
            for topic, results in ((settings.posteriors, found.posteriors), (settings.workers, found.bans)):
                if results:  # a restart before the verdict must compare itself with them again
                    known[topic] = TopicPosition(found.ends[topic].id, {})
        if engine.item_feed.lacks_ids:  # a checkpoint has no forgotten item's id, but the topic may
            for records in read(
                self._context, settings.posteriors, {}, found.ends[settings.posteriors].offsets
            ):
                keys = (record.key for record in records if record.key and record.value is not None)
                engine.item_feed.recall(key.decode(errors="replace") for key in keys)
        return known

    def _version_above(self, version: int) -> int:
        """The clock in microseconds outruns any publisher, so that versions rise even where tombstones or a
        deleted topic have hidden the old ones."""
        return max(version + 1, self._context.clock.since_1970_us() if self._context.is_live else 0)

    @property
    def revision(self) -> tuple[int, int, bool]:
        """It changes with all that a checkpoint keeps of publishing."""
        return self.next_version, self._n_sent[self._settings.posteriors], self.is_superseded

    # Keeping off other states' results

    def end_waiting_if_safe(self, offsets: ShardOffsets, has_read_all: bool = False) -> None:
        """A daemon's shards begin to publish together, since one that falls short stops them all."""
        unproven = self._context.unproven
        if self in unproven and self._guard.passes(has_read_all or offsets.have_reached(self._ratings_ends)):
            unproven.remove(self)
        self.is_waiting &= bool(unproven)

    def finds_another_writer(self, counts: dict[str, Count], check_ownership: Callable[[], None]) -> bool:
        """Raises `Superseded` if its versions are higher. If they are not, everything is published again."""
        settings = self._settings
        if (version := self._watch.foreign_version(counts, self._n_sent)) is None:
            return False
        is_superseded = version >= self.next_version
        check_ownership()
        self.next_version = max(self.next_version, self._version_above(version))
        if is_superseded:
            raise Superseded(settings)
        log.warning(
            "something else has written to %s or %s; publishing everything again",
            settings.posteriors,
            settings.workers,
        )
        self._republish_all()
        return True

    def give_way(self) -> None:
        """If this state ever takes the topics back, none of what they hold can be trusted."""
        self.is_superseded = True
        self._republish_all()

    def _republish_all(self) -> None:
        self.estimates_there = dict.fromkeys(self.estimates_there, "")
        with self._status.engines.lock:
            self._engine.item_feed.republish_all()
            self._engine.worker_feed.republish_all()

    def known_until(self, ends: dict[str, TopicPosition], offsets: ShardOffsets) -> dict[str, TopicPosition]:
        """How far a restart need not read the topics back. All that was sent must be confirmed."""
        reached = offsets.reached
        self.sent_rejects = {
            (p, n): detail
            for (p, n), detail in self.sent_rejects.items()
            if reached.get(p, 0) <= n < offsets.ends.get(p, 0)
        }
        # It must find the rejects of records still to be read, and the results still unmatched.
        needed = {
            self._settings.rejects: self.sent_rejects,
            self._settings.posteriors: self._guard.unmatched,
            self._settings.workers: self.is_waiting,
        }
        for topic, end in ends.items():
            if end.id != self._known[topic].id:
                raise DeliveryFailed(f"the topic {topic} was deleted")
            if not needed.get(topic):
                self._known[topic] = end
        return self._known

    # Sending

    def posteriors(self, limit: int, moved_too: bool = True) -> None:
        """Some of the items whose votes have changed and, if `moved_too`, of those that the fit has moved."""
        with self._status.engines.lock:
            table, forgotten = self._engine.item_feed.pop_due(limit, moved_too)
        if self._guard.unmatched:
            self._guard.check(table["item"])
        # Tombstones go first, since an item may have been forgotten and then rated again.
        self.send(self._settings.posteriors, [item.encode() for item in forgotten], [None] * len(forgotten))
        if n := len(table["item"]):
            messages = encode_posteriors(table, self._engine.scale, self.next_version, self._settings.format)
            self.next_version += n
            self.send(self._settings.posteriors, *messages)
            self._status.posteriors += n

    def workers(self, table: tables.Table) -> None:
        table = tables.take(
            table, [at for at, worker in enumerate(table["worker"]) if not is_unnamed(worker)]
        )
        if n := len(table["worker"]):
            messages = encode_workers(table, self.next_version, self._settings.format)
            self.next_version += n
            self.send(self._settings.workers, *messages)
            self._status.worker_reports += n

    def estimates(self, grouping: Grouping, table: tables.Table) -> Generator[None, None, list[str]]:
        """The rows that have changed, a slice at a time. Returns the keys of all."""
        settings, table = self._settings, {"by": [",".join(grouping) or None] * len(table["group"])} | table
        keys = estimate_keys(table)
        for start in range(0, len(keys), _ESTIMATES_AT_ONCE):
            yield
            changed = []
            for row, key in enumerate(keys[start : start + _ESTIMATES_AT_ONCE], start):
                if (
                    said := " ".join(str(column[row]) for column in table.values())
                ) != self.estimates_there.get(key):
                    self.estimates_there[key] = said
                    changed.append(row)
            values = encode_estimates(tables.take(table, changed), self.next_version, settings.format)
            self.next_version += len(changed)
            self.send(settings.estimates, [keys[row].encode() for row in changed], values)
        return keys

    def keep_estimates(self, keys: set[str]) -> None:
        """Every other group has gone, and gets a tombstone."""
        gone = sorted(self.estimates_there.keys() - keys)
        self.send(self._settings.estimates, [key.encode() for key in gone], [None] * len(gone))
        for key in gone:
            del self.estimates_there[key]

    def rejects(self, rejects: Sequence[tuple[Record, Rejected]]) -> None:
        settings = self._settings
        rejects = [(r, error) for r, error in rejects if (r.partition, r.offset) not in self.sent_rejects]
        for start in range(0, len(rejects), settings.slice):
            part = rejects[start : start + settings.slice]
            messages = [
                encode_reject(settings.topic, record, error, settings.format) for record, error in part
            ]
            self.send(settings.rejects, [key for key, _ in messages], [value for _, value in messages])

    def send(
        self,
        topic: str,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        partition: int | None = None,
    ) -> None:
        if keys and self._sink:
            if self._sink.in_flight() > MAX_IN_FLIGHT:
                self.confirm()
            if self.unconfirmed_since is None:
                self.unconfirmed_since = self._context.clock.now()
            self._n_sent[topic] += len(keys)
            self._sink.send(topic, keys, values, partition=partition)

    def confirm(self) -> None:
        """Wait until the broker has all that was sent. In a group, this commits the transaction."""
        if self.unconfirmed_since is not None and (sink := self._sink):
            self._context.wait_until(lambda: sink.flush(_FLUSH_S))
            self.unconfirmed_since = None

    def close(self) -> None:
        self._context.unproven.discard(self)
        if self._sink:
            self._sink.close()
