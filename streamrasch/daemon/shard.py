"""A shard: one engine with its offsets, its publisher, its tasks and its checkpoints.

It is made when its partitions are assigned, and closed when they go. A single daemon has one, over all partitions.
A group has one for each partition.
"""

import math

from streamrasch.core.events import Op
from streamrasch.daemon.checkpoint import Checkpointer, Destination, Restored
from streamrasch.daemon.context import Context
from streamrasch.daemon.horizon import Freezer
from streamrasch.daemon.intake import Intake, Taken
from streamrasch.daemon.offsets import ShardOffsets
from streamrasch.daemon.outputs import Count, Superseded, UnsavedOutput
from streamrasch.daemon.publisher import Publisher
from streamrasch.daemon.scheduler import MOST_OWED_S, Mode, Scheduler, Situation, Task
from streamrasch.daemon.tasks import Tasks
from streamrasch.daemon.topics import TopicMetadata, TopicPosition
from streamrasch.engine import Sums
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Sink

# A key picks its partition, and this many all but surely reach each of a hundred.
_ITEMS_TO_CLOSE_SEGMENTS = 1_000


class Shard:
    def __init__(
        self,
        context: Context,
        restored: Restored,
        offsets: ShardOffsets,
        found: UnsavedOutput,
        sink: Sink | None,
        destination: Destination,
        number: int = 0,
    ) -> None:
        self._context, self._settings, self._clock = context, context.settings, context.clock
        self.engine, self.offsets, self._outputs_began = restored.engine, offsets, found.ends
        self._number = number
        self._freezer = Freezer(context, self.engine, offsets)
        self._intake = Intake(context, self.engine, self._freezer)
        self._publisher = Publisher(context, self.engine, restored.meta, found, sink, self._own_output)
        self._scheduler = Scheduler(self._settings, context.traffic, self._clock.now())
        # Workers' reports and estimates are of the whole job, so they are left to the first shard.
        self._tasks = Tasks(
            context, self.engine, self._publisher, self._scheduler, number == 0, self._share_sums
        )
        self._checkpointer = Checkpointer(
            context, restored, offsets, self._freezer, self._publisher, destination, number
        )
        #: Quiet, settled, and with nothing left to publish.
        self.idle = False
        self._has_read = False  # since the last poll

    def submit(self, records: Records, positions: dict[int, int], ends: dict[int, int]) -> None:
        """Take these records, after which the source stands at these positions."""
        if records:
            self._consume(records)
        self.offsets.advance(positions, ends)

    def poll(self) -> float:
        """One turn: publish what was just rated, then do some tasks. Returns the seconds until there is more."""
        self._checkpointer.finish()
        self._freezer.go_on()
        self._publisher.end_waiting_if_safe(self.offsets)
        wait_s = self._work()
        self._checkpointer.prepare_if_due(self.idle)
        return 0 if self._freezer.is_under_way else wait_s

    def update(self, metadata: TopicMetadata, closes_segments: bool) -> None:
        """Take what the broker has just told of the topics."""
        self.offsets.advance({}, metadata.ends)
        self._watch_outputs(metadata.output_ends)  # before a checkpoint passes over another writer's records
        # Checkpoints begin only here, since freezing depends on a lag that is up to date.
        self._checkpointer.begin_if_prepared(metadata.output_ends)
        if self._checkpointer.has_changes:
            self._freezer.begin_if_due()
        if closes_segments:
            some = self.engine.item_ids.take(self.engine.item_rows()[:_ITEMS_TO_CLOSE_SEGMENTS])
            with self._context.status.engines.lock:
                self.engine.item_feed.republish(some.texts())

    def finish(self, settle: bool) -> None:
        """In place of `poll`, once all is read. Raises if the state may not publish."""
        self._publisher.end_waiting_if_safe(self.offsets, has_read_all=True)
        if settle:
            self.engine.settle()

    def drain(self) -> None:
        """After `finish`, do all that is left, in an order that does not depend on timing."""
        while self._context.outputs and self._has_due_items:
            self._publisher.posteriors(self._settings.slice)
        publishing = [Task.REPORT, *([Task.SUM, Task.ESTIMATE] if self._settings.groupings else [])]
        for task in (Task.OVERLAP, Task.TARGET, *(publishing if self._context.outputs else [])):
            while not self._tasks.do_slice(task):
                pass

    def flush(self) -> None:
        """Wait until the broker has all that was published."""
        self._publisher.confirm()

    def save(self, output_ends: dict[str, TopicPosition], is_superseded: bool = False) -> None:
        """A last checkpoint. Raises if it cannot be written."""
        try:
            self._watch_outputs(output_ends)
        except Superseded:
            is_superseded = True
        if is_superseded:
            self._publisher.give_way()
        self._checkpointer.save_now(output_ends)

    def close(self) -> None:
        """What was not saved is lost, and the next shard reads it again."""
        self._tasks.close()
        self._checkpointer.close()
        self._publisher.close()
        if self._number == 0:
            self._context.status.estimates.published = {}

    # How it stands

    @property
    def takes_input(self) -> bool:
        """False while overdue posteriors are being published, so that fast input cannot delay them for ever."""
        return self._scheduler.mode is not Mode.FLUSHING

    @property
    def holds_changes(self) -> bool:
        return self._scheduler.mode is not Mode.LIVE or self._publisher.is_waiting

    @property
    def wants_update(self) -> bool:
        """It has come to rest with changes, and their checkpoint waits only for that."""
        return self.idle and self._checkpointer.is_prepared and self._checkpointer.has_changes

    @property
    def checkpoint_failure(self) -> str | None:
        return self._checkpointer.failure

    @property
    def checked_at(self) -> float:
        return self._tasks.checked_at

    @property
    def last_slice(self) -> float:
        return self._scheduler.last_slice

    # The work

    def _consume(self, records: Records) -> Taken:
        began, taken = self._clock.now(), self._intake.take(records, self._publisher.sent_rejects)
        self._publisher.rejects(taken.rejects)
        if (taken.events.op == Op.FORGET).any():
            self._checkpointer.note_forget()
        self._has_read = True
        self._scheduler.note_records(self._clock.now())
        self._scheduler.note_foreground(self._clock.now() - began)
        return taken

    def _work(self) -> float:
        scheduler, lag = self._scheduler, self.offsets.total_lag
        seen = Situation(self.offsets.total_read, lag, self.engine.settled, self._has_due_items)
        # A lag may be records that cannot be read yet: in an open transaction, or on a broker that is down.
        more_to_read, self._has_read = bool(lag) and (self._has_read or not self.takes_input), False
        mode = scheduler.decide_mode(self._clock.now(), seen)

        # In a flush the tasks go first, so that what is published has had the benefit of them.
        if seen.has_due_items and (mode is Mode.LIVE or (mode is Mode.FLUSHING and not scheduler.owes_time)):
            self._publish_changed()
        self._do_tasks(
            time_to_spare=not more_to_read and (scheduler.holds_changes or not self._has_due_items)
        )
        if self._settings.groupings:
            for task in scheduler.paced_tasks(self._clock.now, self._tasks.wanted):
                self._tasks.do_slice(task)

        wanted, has_more = self._tasks.wanted(), mode is not Mode.LIVE or self._has_due_items
        self.idle = scheduler.quiet and not (has_more or wanted or self._publisher.is_waiting)
        if self.idle:
            self._publisher.confirm()
        if has_more and mode is not Mode.CATCHING_UP:
            return 0
        return math.inf if has_more or self.idle else scheduler.seconds_to_wait(self._clock.now(), wanted)

    @property
    def _has_due_items(self) -> bool:
        return self.engine.item_feed.has_changed and not self._publisher.is_waiting

    def _publish_changed(self) -> None:
        began = self._clock.now()
        self._publisher.posteriors(self._settings.slice, moved_too=False)
        # A flush that earned the tasks more time would never end, and on a quiet topic they soon have it all.
        if self._scheduler.is_in_traffic:
            self._scheduler.note_foreground(self._clock.now() - began)

    def _do_tasks(self, time_to_spare: bool) -> None:
        """One slice if no record is waiting, and as many as the tasks are owed in any case."""
        scheduler, began = self._scheduler, self._clock.now()
        while (time_to_spare or scheduler.owes_time) and self._clock.now() - began < MOST_OWED_S:
            if not (task := scheduler.next_task(self._clock.now(), self._tasks.wanted())):
                break
            self._tasks.do_slice(task)
            time_to_spare = False

    def _share_sums(self, sums: Sums) -> None:
        self._context.status.estimates.sums = {0: sums}

    def _check_ownership(self) -> None:
        """Raises if the shard has passed to another member of its group."""

    def _watch_outputs(self, ends: dict[str, TopicPosition]) -> None:
        if self._publisher.finds_another_writer(self._count_output(ends), self._check_ownership):
            self._tasks.report_again()

    def _count_output(self, ends: dict[str, TopicPosition]) -> dict[str, Count]:
        """With no transactions each record takes exactly one offset, so nothing need be read."""
        return {
            topic: Count(
                sum(end.offsets.values()) - sum(self._outputs_began[topic].offsets.values()), end.offsets
            )
            for topic, end in ends.items()
            if topic != self._settings.rejects
        }

    def _own_output(self, topic: str, records: Records) -> Records:
        """Those with keys that this shard publishes."""
        return records
