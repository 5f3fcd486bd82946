"""The one loop, of a daemon and of a replay. A daemon recovers from anything by starting again from its checkpoint."""

import logging
import math
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, suppress

from streamrasch.core.clock import Clock
from streamrasch.daemon.assignment import Assignment, Reassigned, WholeTopic
from streamrasch.daemon.context import Context
from streamrasch.daemon.group.member import Member
from streamrasch.daemon.outputs import Superseded
from streamrasch.daemon.ranges import Range, Replay, stop_if_stalled
from streamrasch.daemon.status import LiveEstimates, Status
from streamrasch.daemon.topics import check_topics, fetch_metadata, inspect_topics, stop_if_forbidden
from streamrasch.engine import Engine
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Cluster, DeliveryFailed, OffsetsLost, Unavailable
from streamrasch.settings import Settings

log = logging.getLogger(__name__)

LONGEST_POLL_S = 0.2  # so that a signal to stop or a written checkpoint is soon noticed
QUIET_POLL_EVERY_S = 0.05
METADATA_POLL_S = 0.05  # while that is awaited
FIRST_BACKOFF_S, MAX_BACKOFF_S = 0.1, 5.0
PATIENCE_S = 2.5  # after a longer wait for the broker the daemon is not ready, and gives up if told to stop


class _GaveUp(Exception):
    """The daemon was told to stop while it waited for the broker."""


def _lower_priority() -> None:
    """So that ratings do not wait for a core. Only Linux has a priority for each thread."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(10)


class Loop:
    """Serves one question: as a daemon, or else by taking the range `replay` into a new state.

    `background` fetches the topics' metadata and writes checkpoints. By default each has a thread of its own.
    """

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        replay: Range | None = None,
        background: Executor | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.cluster, self.settings, self._clock = cluster, settings, clock or Clock()
        self.status = Status(
            clock=self._clock, topic=settings.topic, group=settings.group, groupings=settings.groupings
        )
        self.status.estimates = LiveEstimates(settings.scale)
        fetcher = background or ThreadPoolExecutor(1, "metadata")
        writer = background or ThreadPoolExecutor(1, "checkpoint", _lower_priority)
        on_wait = stop_if_stalled if replay else self._while_waiting
        context = self._context = Context(
            settings, cluster, self.status, fetcher, writer, on_wait, not replay
        )
        self.assignment: Assignment = (
            Replay(context, replay) if replay else Member(context) if settings.group else WholeTopic(context)
        )

    def run(self, stop: threading.Event | None = None) -> list[Engine]:
        """Until `stop` is set or the replay is done. Returns the engines that it then saved.

        A daemon raises only where an operator must help.
        """
        self._stop, backoff_s = stop or threading.Event(), FIRST_BACKOFF_S
        with self.assignment.running(), self._context.writer, self._context.fetcher:
            while not self._stop.is_set():
                n_checkpoints = self.status.checkpoints
                try:
                    return self._run_from_checkpoint()
                except Reassigned:
                    continue
                except _GaveUp:
                    log.warning(
                        "stopping without the broker; the next start goes on from the last checkpoint"
                    )
                    continue
                except (Unavailable, DeliveryFailed, OffsetsLost) as error:
                    if isinstance(error, DeliveryFailed):
                        stop_if_forbidden(self.cluster, self.settings, error)
                    if not self._context.is_live:
                        raise
                    then = (
                        "waiting" if isinstance(error, Unavailable) else "going back to the last checkpoint"
                    )
                    log.warning("%s; %s", error, then)
                # Only a checkpoint resets the backoff, so a fault that strikes before one waits longer each time.
                backoff_s = FIRST_BACKOFF_S if self.status.checkpoints > n_checkpoints else backoff_s
                self.status.last_tick = self._clock.now()
                self._clock.wait(self._stop, backoff_s)
                backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)
        return []

    def _run_from_checkpoint(self) -> list[Engine]:
        with ExitStack() as cleanup:
            cleanup.callback(self.assignment.close)
            self.assignment.open(cleanup)
            setups = self._context.retry(lambda: inspect_topics(self._context))
            if hidden := [topic for topic, setup in setups.items() if not setup.configs]:
                log.info("cannot check the settings of %s without DescribeConfigs", ", ".join(hidden))
            check_topics(self.settings, setups, self.status.notices)
            self._last_poll = self._last_record = self._clock.now()
            following, wait_s = self._following_topics(), 0.0
            try:
                while not (self.assignment.is_finished or self._stop.is_set()):
                    wait_s = self._step(following, wait_s)
            except (OffsetsLost, Reassigned, Superseded) as error:
                # The leases cannot be read again, nor can what was read before a loss.
                self.assignment.save(is_superseded=isinstance(error, Superseded))
                raise
            self.assignment.save()
            return list(self.status.engines.by_partition.values())

    def _step(self, following: Iterator[float], wait_s: float) -> float:
        """`wait_s` is how long the poll may wait before there is other work to do. Returns that for the next step."""
        assignment, status, clock = self.assignment, self.status, self._clock
        # 1. In a group, take over or give up partitions, and read what the other members have sent.
        if assignment.before_step():
            wait_s = 0
        began = clock.now()
        # 2. Now and then ask the broker about the topics. Checkpoints begin when it answers.
        wait_s = min(wait_s, next(following))
        # 3. Read records, and feed them to the engines.
        polling = clock.now()
        records = self._read(wait_s)
        waited_s = clock.now() - polling if wait_s else 0
        assignment.submit(records)
        # 4. Publish, and do tasks, as each shard's scheduler says.
        wait_s = min(assignment.poll(), LONGEST_POLL_S)

        status.last_tick = clock.now()
        status.longest_step_s = max(status.longest_step_s, status.last_tick - began - waited_s)
        return wait_s

    def _read(self, wait_s: float) -> Records:
        now = self._clock.now()
        # A poll costs CPU, so between slices of work a quiet topic is looked at only now and then.
        quiet = now - self._last_record > self.settings.quiet_after_s > 0
        too_soon = not wait_s and quiet and now - self._last_poll < QUIET_POLL_EVERY_S
        if too_soon or not self.assignment.takes_input:
            return Records.of([])
        records = self.assignment.read(wait_s)
        self._last_poll = self._clock.now()
        if records:
            self._last_record = self._last_poll
        return records

    def _following_topics(self) -> Iterator[float]:
        """Goes on once in each step, and yields the most that the step's poll may wait."""
        settings, status, clock = self.settings, self.status, self._clock
        inspect_at = clock.now() + settings.inspect_every_s
        while True:
            answer = self._context.fetcher.submit(fetch_metadata, self._context, clock.now() >= inspect_at)
            while not answer.done():
                yield METADATA_POLL_S
            ask_at = clock.now() + min(settings.metadata_every_s, settings.checkpoint_every_s)
            try:
                metadata = answer.result()
            except Unavailable as error:
                if status.ready:
                    log.warning("%s; waiting", error)
                status.ready = False
            else:
                status.ready = True
                if metadata.setups:
                    check_topics(settings, metadata.setups, status.notices)
                    inspect_at = clock.now() + settings.inspect_every_s
                self.assignment.update(metadata)
            yield math.inf
            while clock.now() < ask_at and not (status.ready and self.assignment.wants_update):
                yield math.inf

    def _while_waiting(self, waited_s: float) -> None:
        self.status.last_tick = self._clock.now()
        if waited_s > PATIENCE_S and self.status.ready:
            log.warning("the broker has not answered for %.0f s; waiting", waited_s)
            self.status.ready = False
        if not self.status.ready and self._stop.is_set():
            raise _GaveUp
