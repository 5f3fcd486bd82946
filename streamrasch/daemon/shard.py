"""A shard: one engine with its place in the topic, its publisher, its pacer and its checkpoints.

A single daemon has one shard, over all partitions. A group has one for each partition.
"""

import math
from itertools import islice
from typing import NamedTuple

from streamrasch.daemon.checkpointer import Checkpointer, Destination
from streamrasch.daemon.chores import Chores
from streamrasch.daemon.context import Context
from streamrasch.daemon.crowd_notices import check_target
from streamrasch.daemon.intake import Intake, Taken
from streamrasch.daemon.overwriting import Guard
from streamrasch.daemon.pacing import MOST_OWED_S, Chore, Mode, Pacer, Situation
from streamrasch.daemon.place import Place
from streamrasch.daemon.progress import Bookmark, Progress
from streamrasch.daemon.publisher import Publisher
from streamrasch.daemon.read_back import UnsavedOutput, posterior_keys
from streamrasch.engine import Engine
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Sink

_WATCH_TARGET_EVERY_S = 10.0  # while ratings keep coming


class Restored(NamedTuple):
    engine: Engine
    progress: Progress
    place: Place


def _take_up_publishing(
    context: Context, sink: Sink, restored: Restored, unsaved: UnsavedOutput
) -> Publisher:
    """Make all that the topics may have wrong due again, and return a publisher whose versions outrank them."""
    engine, progress, _ = restored
    guard = Guard(context.settings, engine, unsaved.posteriors, unsaved.bans)
    progress.is_superseded = False
    if unsaved.continues(progress):
        engine.item_feed.republish(unsaved.items)
        engine.worker_feed.republish(unsaved.workers)
    else:
        engine.item_feed.republish_all()
        progress.outputs = dict(unsaved.ends)
        for topic, found in (
            (context.settings.posteriors, unsaved.posteriors),
            (context.settings.workers, unsaved.bans),
        ):
            if found:  # a restart before the verdict must compare itself with them again
                progress.outputs[topic] = Bookmark(unsaved.ends[topic].id, {})
    if engine.item_feed.lacks_ids:  # a checkpoint has no forgotten item's id, but the topic may
        keys = posterior_keys(context, unsaved)
        while some := list(islice(keys, context.settings.batch)):
            engine.item_feed.recall(some)
    # Versions start at the clock in microseconds, which outruns any publisher. So they rise even where
    # tombstones or a deleted topic have hidden the old ones.
    version = max(progress.next_version, unsaved.last_version + 1, context.clock.since_1970_us())
    return Publisher(context, sink, engine, guard, version)


class Shard:
    def __init__(
        self,
        context: Context,
        restored: Restored,
        unsaved: UnsavedOutput,
        sink: Sink,
        destination: Destination,
        number: int = 0,
    ) -> None:
        self._settings, self._clock = context.settings, context.clock
        self.engine, progress, self.place = restored
        context.status.leases.restore(number, progress.leases, context.clock)
        continues, self._progress = unsaved.continues(progress), progress
        self._ratings_ends, self._lock = unsaved.ratings_ends, context.status.engines.lock
        self.publisher = _take_up_publishing(context, sink, restored, unsaved)
        self.checkpointer = Checkpointer(
            context, self.engine, self.place, progress, self.publisher, destination, number
        )
        if continues:
            self.checkpointer.sent_rejects = {(p, n) for p, n in unsaved.rejects if p in self.place.offsets}
        self.pacer = Pacer(self._settings, context.traffic, self._clock.now())
        # Every engine knows every worker, so the reports are left to one of them.
        self.chores = Chores(context, self.engine, self.publisher, self.pacer, reports_workers=number == 0)
        self.intake = Intake(context, self.engine, live=True)
        #: Quiet, settled, and with nothing left to publish.
        self.idle = False
        #: It has read what the results on the output topics rest on.
        self.may_take_over = False
        #: Rises whenever the engine may have changed.
        self.revision = 0
        self._has_read = False  # since the last turn
        self._notices, self._leases = context.status.notices, context.status.leases
        self._watched_revision, self._watched_at = -1, self._clock.now()

    @property
    def takes_input(self) -> bool:
        """False while overdue posteriors are being published, so that fast input cannot delay them for ever."""
        return self.pacer.mode is not Mode.FLUSHING

    def consume(self, records: Records) -> Taken:
        began = self._clock.now()
        taken, sent = self.intake.take(records), self.checkpointer.sent_rejects
        self.publisher.rejects([(r, why) for r, why in taken.rejects if (r.partition, r.offset) not in sent])
        self.checkpointer.note(taken)
        for events in filter(None, (taken.events, taken.bans)):
            self._leases.end_answered(events)
        self._has_read = True
        self.pacer.note_records(self._clock.now())
        self.pacer.note_foreground(self._clock.now() - began)
        self.note_change()
        return taken

    def note_change(self) -> None:
        """Whoever changes the engine calls this."""
        self.revision += 1
        self.chores.note_change()
        self.checkpointer.has_changes = True

    def publish_again(self, their_version: int, is_superseded: bool) -> None:
        """Another writer has been at the output topics, so none of what they hold can be trusted."""
        engine, publisher = self.engine, self.publisher
        self._progress.is_superseded |= is_superseded
        publisher.next_version = max(publisher.next_version, their_version + 1, self._clock.since_1970_us())
        with self._lock:
            engine.item_feed.republish_all()
            engine.worker_feed.republish(engine.state.worker_ids.texts(engine.worker_rows()))
        self.note_change()

    def work(self) -> float:
        """One turn: publish what was just rated, then do some chores. Returns the seconds until there is more."""
        self.checkpointer.finish_if_written()
        guard = self.publisher.guard
        self.may_take_over = self.may_take_over or guard.passes(self.place.has_reached(self._ratings_ends))
        engine, pacer, began = self.engine, self.pacer, self._clock.now()
        lag = sum(self.place.lag.values()) + self.place.strays_lag
        position = sum(self.place.offsets.values()) + self.place.strays_position
        seen = Situation(position, lag, engine.settled, self._has_due_items)
        # A lag may be records that cannot be read yet: in an open transaction, or on a broker that is down.
        more_to_read, self._has_read = bool(lag) and (self._has_read or not self.takes_input), False
        mode = pacer.decide_mode(began, seen)

        # In a flush the chores go first, so that what is published has had the benefit of them.
        if seen.has_due_items and (mode is Mode.LIVE or (mode is Mode.FLUSHING and not pacer.owes_time)):
            self._publish_changed()
        self._do_chores(time_to_spare=not more_to_read and (pacer.holds_changes or not self._has_due_items))

        wanted, now = self.chores.wanted(), self._clock.now()
        has_more = pacer.mode is not Mode.LIVE or self._has_due_items
        self.idle = pacer.quiet and not (has_more or wanted or guard.is_waiting)
        self._watch_target(now)
        if self.idle:
            self.publisher.confirm()
            self.checkpointer.release_memory()
        if has_more and pacer.mode is not Mode.CATCHING_UP:
            return 0
        return math.inf if has_more or self.idle else pacer.seconds_to_wait(now, wanted)

    @property
    def _has_due_items(self) -> bool:
        return self.engine.item_feed.has_changed and not self.publisher.guard.is_waiting

    def _watch_target(self, now: float) -> None:
        """At rest, and now and then in any case, since a topic may never go quiet."""
        is_time = self.idle or now - self._watched_at >= _WATCH_TARGET_EVERY_S
        if is_time and self.revision != self._watched_revision:
            self._watched_revision, self._watched_at = self.revision, now
            check_target(self._notices, self.engine)

    def _publish_changed(self) -> None:
        began = self._clock.now()
        self.publisher.posteriors(self._settings.slice, moved_too=False)
        self.checkpointer.has_changes = True
        # A flush that earned the chores more time would never end, and on a quiet topic they soon have it all.
        if self.pacer.mode is Mode.LIVE and not self.pacer.quiet:
            self.pacer.note_foreground(self._clock.now() - began)

    def _do_chores(self, time_to_spare: bool) -> None:
        """One slice if no record is waiting, and as many as the chores are owed in any case."""
        pacer, began = self.pacer, self._clock.now()
        while (time_to_spare or pacer.owes_time) and self._clock.now() - began < MOST_OWED_S:
            if not (chore := pacer.next_chore(self._clock.now(), self.chores.wanted())):
                break
            self.chores.do_slice(chore, brief=pacer.mode is Mode.LIVE and not pacer.quiet)
            self.checkpointer.has_changes |= chore is not Chore.OVERLAP
            time_to_spare = False
            if chore is Chore.SETTLE:
                self.note_change()

    @property
    def wants_to_save(self) -> bool:
        """It has come to rest with changes that are not yet saved."""
        return self.idle and self.checkpointer.has_changes and self.checkpointer.is_due(at_rest=True)

    @property
    def checkpoint_is_due(self) -> bool:
        return self.checkpointer.is_due(self.idle)

    def close(self) -> None:
        self.checkpointer.close()
        self.publisher.close()
