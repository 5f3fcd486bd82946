"""The two uses of Kafka's consumer groups: to commit offsets, and to divide partitions among daemons.

A daemon commits offsets only for tools that monitor lag, and resumes from its checkpoint. `ingest` resumes from them.
"""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from concurrent.futures import wait
from contextlib import closing
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition, errors

from streamrasch.kafka.clients import patches
from streamrasch.kafka.clients.connector import (
    CLOSE_TIMEOUT_S,
    Connector,
    close_promptly,
    describe,
    in_background,
)

log = logging.getLogger(__name__)

_OPTIONS: dict[str, Any] = {"enable_auto_commit": False, "metrics_enabled": False}
_COMMIT_TIMEOUT_MS = 10_000
_JOIN_TIMEOUT_MS = 310_000  # longer than the broker waits for a rebalance
_TICK_S = 0.1  # the pause between two turns of a background loop
_HEARTBEATS_PER_SESSION = 4  # at least this many, so that one late heartbeat does not end the session
_MAX_HEARTBEAT_INTERVAL_S = 1  # a member learns of a rebalance from the answer to a heartbeat
_NO_LEADER_EPOCH = -1


def _for_commit(topic: str, offsets: Mapping[int, int]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {
        TopicPartition(topic, p): OffsetAndMetadata(int(offset), "", _NO_LEADER_EPOCH)
        for p, offset in offsets.items()
    }


class Committer:
    """Commits offsets in the background. If they come faster than it can send them, it sends only the latest.

    It has a client of its own, so that trouble with the consumer group never stops the reading of records.
    """

    def __init__(self, connector: Connector, topic: str, group: str) -> None:
        self._connector, self._topic, self._group = connector, topic, group
        self._latest: dict[int, int] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._running = in_background(self._run)

    def commit(self, offsets: Mapping[int, int]) -> None:
        with self._changed:
            self._latest = self._latest | dict(offsets)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        wait([self._running], 2 * CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        while not self._closed:
            try:
                with closing(
                    self._connector.open(KafkaConsumer, group_id=self._group, **_OPTIONS)
                ) as consumer:
                    self._serve(consumer)
            except errors.RetriableError:
                time.sleep(_TICK_S)

    def _serve(self, consumer: KafkaConsumer) -> None:
        sent: dict[int, int] = {}
        warned = False
        while True:
            with self._changed:
                # `commit` makes a new dict each time, so the same object means that nothing is new.
                while self._latest is sent or not self._latest:
                    if self._closed:
                        return
                    self._changed.wait()
                sent = self._latest
            try:
                consumer.commit(_for_commit(self._topic, sent), timeout_ms=_COMMIT_TIMEOUT_MS)
            except errors.RetriableError:
                raise  # `_run` then opens a new client, which sends the latest offsets again
            except errors.KafkaError as error:
                if not warned:
                    log.warning("cannot show the lag under the group %s: %s", self._group, describe(error))
                warned = True


class KafkaMembership:
    """A `Membership`: a consumer that stays in its group from a background thread, and fetches no records.

    In a rebalance the group divides the partitions afresh, because a member has come or gone. Rebalances
    here are incremental: a first round takes the partitions that must move from their owners, and a second, which
    those owners ask for, gives them out.
    """

    def __init__(self, connector: Connector, topic: str, group: str, session_timeout_s: float) -> None:
        self._connector, self._topic, self._session_timeout_s = connector, topic, session_timeout_s
        assignor = patches.Assignor()
        heartbeat_interval_s = min(session_timeout_s / _HEARTBEATS_PER_SESSION, _MAX_HEARTBEAT_INTERVAL_S)
        self._consumer = connector.open(
            KafkaConsumer,
            group_id=group,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=int(session_timeout_s * 1000),
            heartbeat_interval_ms=int(heartbeat_interval_s * 1000),
            **_OPTIONS,
        )
        self._coordinator = patches.GroupCoordinator(self._consumer, assignor)
        self._consumer.subscribe([topic])
        self._partitions: set[int] | None = None
        self._held: set[int] = set()
        self._is_handing_over = False
        self._joined_at = 0.0
        self._closed = threading.Event()
        self._running = in_background(self._run)

    def _run(self) -> None:
        while not self._closed.is_set():
            if self._coordinator.must_rejoin():
                self._partitions = None
            generation = self._consumer.group_metadata().generation_id
            if self._coordinator.join_if_needed(_JOIN_TIMEOUT_MS):
                if self._consumer.group_metadata().generation_id != generation:
                    self._joined_at = time.monotonic()
                self._partitions = {place.partition for place in self._consumer.assignment()}
                if self._coordinator.must_rejoin():
                    self._hand_over(self._partitions)
            self._closed.wait(_TICK_S)

    def _hand_over(self, kept: set[int]) -> None:
        """Put off the second round until the caller has let go of the partitions that move."""
        self._is_handing_over, deadline = True, time.monotonic() + self._session_timeout_s
        while self._held - kept and time.monotonic() < deadline and not self._closed.wait(_TICK_S):
            pass
        self._is_handing_over = False

    def assignment(self, held: Collection[int] = ()) -> set[int] | None:
        self._held = set(held)
        if self._running.done():
            # The background thread has failed. Start it again, and raise its error unless a retry may help.
            stopped, self._running = self._running, in_background(self._run)
            if not isinstance(stopped.exception(), errors.RetriableError):
                self._connector.result(stopped)
        # If this process was suspended for longer than its session, the group has expelled it, though the
        # news has not yet arrived. So after such a silence it claims no partitions.
        heard_at = max(self._coordinator.last_heartbeat_at(), self._joined_at)
        is_dividing = self._coordinator.must_rejoin() and not self._is_handing_over
        return (
            None if is_dividing or time.monotonic() - heard_at > self._session_timeout_s else self._partitions
        )

    def commit(self, offsets: Mapping[int, int]) -> None:
        if offsets:
            self._consumer.commit_async(_for_commit(self._topic, offsets), callback=lambda *_: None)

    def close(self) -> None:
        self._closed.set()
        close_promptly(lambda: self._consumer.close(autocommit=False, timeout_ms=CLOSE_TIMEOUT_S * 1000))
