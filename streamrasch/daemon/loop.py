"""The daemon's loop. It has one way to recover from anything: start again from the last checkpoint."""

import logging
import os
import sys
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

from streamrasch.daemon.clock import Clock
from streamrasch.daemon.context import Context
from streamrasch.daemon.coverage import Coverage
from streamrasch.daemon.group.member import Member
from streamrasch.daemon.overwriting import Superseded
from streamrasch.daemon.segment_closer import SegmentCloser
from streamrasch.daemon.shard import Shard
from streamrasch.daemon.single import Single
from streamrasch.daemon.status import Status
from streamrasch.daemon.survey import Survey, describe_ratings, output_ends, survey
from streamrasch.daemon.topic_checks import Setups, check_topics, inspect_topics, stop_if_forbidden
from streamrasch.daemon.waiter import Waiter
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Cluster, DeliveryFailed, Offsets, OffsetsLost, Topic, Unavailable
from streamrasch.settings import Settings

log = logging.getLogger(__name__)

LONGEST_POLL_S = 0.2  # so that a signal to stop, a survey or a written checkpoint is soon noticed
QUIET_POLL_EVERY_S = 0.05
SURVEY_POLL_S = 0.05  # while its answer is awaited
FIRST_BACKOFF_S, MAX_BACKOFF_S = 0.1, 5.0
PATIENCE_S = 2.5  # after a longer wait for the broker the daemon is not ready, and gives up if told to stop


class _GaveUp(Exception):
    """The daemon was told to stop while it waited for the broker."""


class _Milestone(NamedTuple):
    """Whatever was on the topic at this time lies before these ends."""

    time: float
    ends: Offsets


def _give_way() -> None:
    """Lower this thread's priority, so that ratings do not wait for a core. Only Linux has one for each thread."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(10)


class Loop:
    """`background` runs the surveys and the writing of checkpoints. By default each has a thread of its own."""

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        background: Executor | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.cluster, self.settings, self._clock = cluster, settings, clock or Clock()
        self.status = Status(clock=self._clock, topic=settings.topic, group=settings.group)
        waiter = Waiter(self._clock, self._while_waiting)
        self._surveyor = background or ThreadPoolExecutor(1, "survey")
        self._writer = background or ThreadPoolExecutor(1, "checkpoint", _give_way)
        context = Context(settings, cluster, self.status, self._clock, waiter, self._writer)
        self.coverage: Coverage = Member(context) if settings.group else Single(context)
        self._segments = SegmentCloser(context)

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set. Raises where only an operator can help."""
        self._stop, self._backoff_s = stop, FIRST_BACKOFF_S
        with self.coverage.running(), self._writer, self._surveyor:
            while not stop.is_set():
                try:
                    self._run_from_checkpoint()
                except (Unavailable, DeliveryFailed, OffsetsLost) as error:
                    if isinstance(error, DeliveryFailed):
                        stop_if_forbidden(self.cluster, self.settings, error)
                    log.warning("%s; starting again from the last checkpoint", error)
                    self._back_off()
                except _GaveUp:
                    log.warning(
                        "stopping without the broker; the next start goes on from the last checkpoint"
                    )

    def _run_from_checkpoint(self) -> None:
        with ExitStack() as cleanup:
            cleanup.callback(self._drop_shards)
            self.coverage.prepare()
            self._topic = self._await_topic()
            self._source = self.coverage.open(self._topic, cleanup)
            setups = inspect_topics(self.cluster, self.settings)
            if hidden := [topic for topic, setup in setups.items() if not setup.configs]:
                log.info("cannot check the settings of %s without DescribeConfigs", ", ".join(hidden))
            self._check_topics(setups)
            self._next_survey = self._last_poll = self._last_record = self._clock.now()
            self._survey: Future[Survey] | None = None
            self._asked_at = self._assigned_at = self._next_survey
            self._milestone: _Milestone | None = None
            self._wait_s = 0.0  # how long the next poll may wait, before there is other work to do
            try:
                while not self._stop.is_set():
                    self._step()
            except (OffsetsLost, Superseded):
                self._save_all()  # the leases cannot be read again, nor can what was read before a loss
                raise
            self._save_all()
            self._commit_saved_offsets()

    def _step(self) -> None:
        coverage, status, clock = self.coverage, self.status, self._clock
        # 1. In a group, take over or give up partitions.
        if coverage.before_step():
            self._wait_s = 0
        began = clock.now()
        if status.engines.by_partition != {key: shard.engine for key, shard in coverage.shards.items()}:
            self._assign()
            self._next_survey = began
        # 2. Now and then ask the broker about the topics, and begin the checkpoints that are due.
        self._survey_and_save(began)
        # 3. Read records, and feed them to the engines.
        polling = clock.now()
        records = self._poll()
        waited_s = clock.now() - polling if self._wait_s else 0
        if records:
            coverage.consume(records)
        # A fetch's ends may count an open transaction, so once records stop, the survey's ends stand.
        offsets, ends = self._source.positions(), self._source.ends() if records else {}
        for shard in coverage.shards.values():
            shard.place.move(offsets, ends)
        # 4. Publish, and do chores, as each shard's pacer says.
        self._wait_s = min(coverage.work(), LONGEST_POLL_S)
        self._end_waiting()
        self._pass_milestone()

        status.lag = {p: lag for shard in coverage.shards.values() for p, lag in shard.place.lag.items()}
        failures = (shard.checkpointer.failure for shard in coverage.shards.values())
        status.notices.put("checkpoint_failing", next(filter(None, failures), None))
        status.checked_at = min(
            (shard.chores.checked_at for shard in coverage.shards.values()), default=began
        )
        status.idle, status.last_tick = coverage.idle, clock.now()
        status.longest_step_s = max(status.longest_step_s, status.last_tick - began - waited_s)

    def _poll(self) -> Records:
        now = self._clock.now()
        # A poll costs CPU, so between slices of work a quiet topic is looked at only now and then.
        quiet = now - self._last_record > self.settings.quiet_after_s > 0
        too_soon = not self._wait_s and quiet and now - self._last_poll < QUIET_POLL_EVERY_S
        if too_soon or not all(shard.takes_input for shard in self.coverage.shards.values()):
            return Records.of([])
        records = self._source.poll(self._wait_s, self.settings.batch)
        self._last_poll = self._clock.now()
        if records:
            self._last_record = self._last_poll
        return records

    def _end_waiting(self) -> None:
        """Shards begin to publish together, since one that falls short stops them all."""
        waiting = [shard for shard in self.coverage.shards.values() if shard.publisher.guard.is_waiting]
        if all(shard.may_take_over for shard in waiting):
            for shard in waiting:
                shard.publisher.guard.is_waiting, self._wait_s = False, 0

    def _pass_milestone(self) -> None:
        """Leases depend on how far the reading has come in time, which a lag cannot tell while records keep coming."""
        shards = self.coverage.shards.values()
        if self._milestone and all(shard.place.has_reached(self._milestone.ends) for shard in shards):
            self.status.leases.end_abandoned(self._milestone.time)
            self.status.has_caught_up |= self._milestone.time >= self._assigned_at
            self._milestone = None

    def _assign(self) -> None:
        """Point the source at the shards' offsets. Only between steps are those all that it has given out."""
        shards = self.coverage.shards
        self.status.has_caught_up, self._assigned_at = False, self._clock.now()
        self._source.assign({p: n for shard in shards.values() for p, n in shard.place.offsets.items()})
        self.status.engines.by_partition = {key: shard.engine for key, shard in shards.items()}

    # The topic

    def _await_topic(self) -> Topic:
        while True:
            try:
                return describe_ratings(self.cluster, self.settings)
            except Unavailable as error:
                log.warning("%s; waiting", error)
            self._back_off()
            if self._stop.is_set():
                raise _GaveUp

    def _survey_is_due(self, now: float) -> bool:
        """On a timer, and at once for a shard that has come to rest with something to save."""
        return now >= self._next_survey or (
            self.status.ready and any(shard.wants_to_save for shard in self.coverage.shards.values())
        )

    def _survey_and_save(self, now: float) -> None:
        shards = self.coverage.shards.values()
        if not self._survey and self._survey_is_due(now):
            due = [shard for shard in shards if shard.checkpoint_is_due]
            for shard in due:
                shard.checkpointer.prepare()
            self._is_saving, inspect = bool(due), now >= self._next_inspection
            self._asked_at = self._clock.now()
            self._survey = self._surveyor.submit(survey, self.cluster, self.settings, inspect)
        if not self._survey:
            return
        if not (self._survey.done() and all(shard.checkpointer.is_prepared for shard in shards)):
            self._wait_s = min(self._wait_s, SURVEY_POLL_S)
            return
        answer, self._survey = self._survey, None
        self._next_survey = now + min(self.settings.survey_every_s, self.settings.checkpoint_every_s)
        try:
            found = answer.result()
        except Unavailable as error:
            if self.status.ready:
                log.warning("%s; waiting", error)
            self.status.ready = False
            return
        self._follow_topic(found)
        if found.setups:
            self._check_topics(found.setups)
        self.coverage.watch_outputs(found.outputs)  # before a checkpoint passes over another writer's records

        def save_if_due(shard: Shard) -> None:
            if self._is_saving and shard.checkpoint_is_due:
                shard.checkpointer.begin(found.outputs)

        # Checkpoints begin only here, just after the broker has told the lag, since freezing depends on that.
        self.coverage.for_each_shard(save_if_due)
        if self._segments.is_due():
            self.coverage.for_each_shard(self._segments.republish_some)

    def _check_topics(self, setups: Setups) -> None:
        check_topics(self.settings, setups, self.status.notices)
        self._next_inspection = self._clock.now() + self.settings.inspect_every_s

    def _follow_topic(self, found: Survey) -> None:
        if found.topic.id != self._topic.id:
            raise OffsetsLost(f"the topic {self.settings.topic} has been replaced")
        if found.topic.partitions > self._topic.partitions:
            self.coverage.add_partitions(found.topic)
            self._topic = found.topic
            self._assign()
        for shard in self.coverage.shards.values():
            shard.place.move({}, found.ends)
        self._milestone = self._milestone or _Milestone(self._asked_at, found.ends)
        self.status.ready = True
        # Only a checkpoint resets the backoff, so a fault that strikes before one waits longer each time.
        if self._commit_saved_offsets():
            self._backoff_s = FIRST_BACKOFF_S

    def _commit_saved_offsets(self) -> bool:
        """Also when nothing has changed, since committed offsets expire. Returns whether there were any."""
        shards = self.coverage.shards.values()
        if offsets := {p: n for shard in shards for p, n in shard.checkpointer.saved_offsets.items()}:
            self.coverage.commit(offsets)
        return bool(offsets)

    # Waiting and stopping

    def _save_all(self) -> None:
        self.status.has_caught_up = False  # a lease that was granted from now on would not be saved
        self.coverage.for_each_shard(lambda shard: shard.publisher.confirm())
        ends = output_ends(self.cluster, self.settings) if self.status.ready else {}
        with suppress(Superseded):
            self.coverage.watch_outputs(ends)
        self.coverage.for_each_shard(lambda shard: shard.checkpointer.save_now(ends))
        log.info("saved the state in %s", self.settings.folder)

    def _drop_shards(self) -> None:
        self.status.ready = self.status.idle = self.status.has_caught_up = False
        self.status.engines.by_partition, self.status.lag = {}, {}
        self.coverage.drop_shards()

    def _while_waiting(self, waited_s: float) -> None:
        self.status.last_tick = self._clock.now()
        if waited_s > PATIENCE_S and self.status.ready:
            log.warning("the broker has not answered for %.0f s; waiting", waited_s)
            self.status.ready = False
        if not self.status.ready and self._stop.is_set():
            raise _GaveUp

    def _back_off(self) -> None:
        self.status.last_tick = self._clock.now()
        self._clock.wait(self._stop, self._backoff_s)
        self._backoff_s = min(2 * self._backoff_s, MAX_BACKOFF_S)
