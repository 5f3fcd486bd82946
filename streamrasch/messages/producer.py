"""Puts events on the ratings topic, for `send` and the page. They reach the engines from there, as in a replay."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from streamrasch.core.errors import StreamraschError
from streamrasch.core.events import NO_TS, Events, Op
from streamrasch.core.scale import Scale
from streamrasch.kafka import retention
from streamrasch.kafka.ports import STALL_S, Cluster, Sink, Unavailable, retry
from streamrasch.messages.codec import encode_events

log = logging.getLogger(__name__)

_EVENTS_PER_SEND = 10_000
_MAX_IN_FLIGHT = 50_000  # with more records than this unconfirmed, wait for the broker
_FLUSH_WAIT_S = 0.2  # short, so that Ctrl-C takes effect soon
_REQUEST_S = 5.0  # about as long as a caller of the page's API will wait

OnProgress = Callable[[int], None]  # is given the number of events sent so far


class EventProducer:
    """Threads may share one, and take turns. A wait for a turn, or for the broker, ends after `timeout_s`."""

    def __init__(
        self, cluster: Cluster, topic: str, scale: Scale, format: str, timeout_s: float = _REQUEST_S
    ) -> None:
        self._cluster, self._topic, self.scale, self._format = cluster, topic, scale, format
        self._timeout_s = timeout_s
        self._lock = threading.RLock()
        self._sink: Sink | None = None  # opened on first use, and again after a failure

    def post(self, *batches: Events, on_progress: OnProgress = lambda n_sent: None) -> None:
        """Returns once the broker has them all. Raises `Unavailable`."""
        if not self._lock.acquire(timeout=self._timeout_s):
            raise Unavailable("earlier events are waiting for the broker, and these were not sent; try again")
        try:
            self._sink = self._sink or retry(self._cluster.sink)
            self._send(self._sink, batches, on_progress)
        except StreamraschError as error:
            self.close()  # or what the sink still holds could arrive long after the caller was told otherwise
            raise Unavailable(f"{error}. Some events may have arrived; sending them again is safe") from None
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            if self._sink:
                self._sink.close()
            self._sink = None

    def _send(self, sink: Sink, batches: Iterable[Events], on_progress: OnProgress) -> None:
        n_sent = 0
        for events in batches:
            for start in range(0, len(events), _EVENTS_PER_SEND):
                part = events.take(slice(start, start + _EVENTS_PER_SEND))
                sink.send(self._topic, *encode_events(part, self.scale, self._format))
                on_progress(n_sent := n_sent + len(part))
                if sink.in_flight() > _MAX_IN_FLIGHT:
                    self._confirm(sink)
        self._confirm(sink)

    def _confirm(self, sink: Sink) -> None:
        deadline = time.monotonic() + self._timeout_s
        while not sink.flush(_FLUSH_WAIT_S):
            if time.monotonic() > deadline:
                raise Unavailable(f"Kafka has confirmed nothing for {self._timeout_s:.0f} s")


def with_times(batches: Sequence[Events], now_ms: int) -> Iterator[Events]:
    """Give every event a `ts`, so that the later row wins however the topic is partitioned or read.

    An event without a `ts` takes the latest one in the rows above it, as it does when a file is labelled.
    Rows above the first `ts` take the earliest time in the file. If the file has no times at all, every row
    takes `now_ms`, so that it overrules whatever was sent earlier. In such a file only, a `forget` that is its
    item's last row stays without a `ts`, so that it erases all that the topic already has of the item.
    """
    given = [events.ts[events.ts != NO_TS] for events in batches]
    # A ban covers the ratings from its `since` on. Rows with no time must fall before that, to stay outside it.
    before_bans = [events.since[events.since > 0] - 1 for events in batches]
    if any(map(len, given)):
        latest = int(np.concatenate(given + before_bans).min())
        untimed = [np.zeros(len(events), bool) for events in batches]
    else:
        latest, untimed = now_ms, _final_forgets(batches)
    for events, stays_untimed in zip(batches, untimed, strict=True):
        running = np.maximum.accumulate(np.maximum(events.ts, latest))
        latest = int(running.max(initial=latest))
        yield replace(events, ts=np.where((events.ts == NO_TS) & ~stays_untimed, running, events.ts))


def _final_forgets(batches: Sequence[Events]) -> list[np.ndarray]:
    """For each batch, which of its rows forget an item that no later row names."""
    masks = [np.zeros(len(events), bool) for events in batches]
    final: dict[str, tuple[np.ndarray, int]] = {}
    for events, mask in zip(batches, masks, strict=True):
        if final or (events.op == Op.FORGET).any():
            for row, (item, op) in enumerate(zip(events.item.texts(), events.op.tolist(), strict=True)):
                final.pop(item, None)
                if op == Op.FORGET:
                    final[item] = mask, row
    for mask, row in final.values():
        mask[row] = True
    return masks


def create_ratings_topic(cluster: Cluster, topic: str, partitions: int) -> None:
    """A topic that exists is left as it is, with a warning if it would lose ratings."""
    retry(lambda: cluster.create_topic(topic, partitions, False, retention.KEEP_EVERYTHING))
    configs = retry(lambda: cluster.inspect(topic)).configs
    for check in (retention.compacted_ratings, retention.expiring_ratings):
        if warning := check(topic, configs):
            log.warning("%s", warning)


def send_events(
    cluster: Cluster,
    topic: str,
    partitions: int,
    batches: Sequence[Events],
    scale: Scale,
    format: str,
    on_progress: Callable[[float], None] = lambda share_done: None,
) -> int:
    """Send a file's events, creating the topic if need be. Returns their number once all are confirmed."""
    create_ratings_topic(cluster, topic, partitions)
    total, timed = sum(map(len, batches)), with_times(batches, time.time_ns() // 1_000_000)
    with closing(EventProducer(cluster, topic, scale, format, STALL_S)) as producer:
        producer.post(*timed, on_progress=lambda n_sent: on_progress(n_sent / total))
    return total
