"""Writing to the output topics."""

from collections import Counter
from collections.abc import Sequence

from streamrasch.daemon.context import Context
from streamrasch.daemon.overwriting import Guard
from streamrasch.engine import Engine, tables
from streamrasch.errors import Rejected
from streamrasch.kafka.batch import Record
from streamrasch.kafka.ports import Sink
from streamrasch.messages.codec import encode_posteriors, encode_reject, encode_workers
from streamrasch.records import is_unnamed

MAX_IN_FLIGHT = 10_000
_FLUSH_S = 0.2
_SLICE_VOTES, _BRIEF_VOTES = 65_536, 2_048  # that are tallied for one slice of reports


class Publisher:
    """Sends one engine's changes in bounded slices, under versions that only rise."""

    def __init__(self, context: Context, sink: Sink, engine: Engine, guard: Guard, next_version: int) -> None:
        self._context, self._settings, self._status = context, context.settings, context.status
        self._sink, self._engine, self.guard = sink, engine, guard
        self.next_version = next_version
        #: How many records were sent, by topic.
        self.sent: Counter[str] = Counter()
        #: When the first record was sent that the broker has not yet confirmed.
        self.unconfirmed_since: float | None = None

    def posteriors(self, limit: int, moved_too: bool = True) -> None:
        """Some of the items whose votes have changed and, if `moved_too`, of those that the fit has moved."""
        with self._status.engines.lock:
            table, forgotten = self._engine.item_feed.take(limit, moved_too)
        if self.guard.unmatched:
            self.guard.check(table["item"])
        # Tombstones go first, since an item may have been forgotten and then rated again.
        self.send(self._settings.posteriors, [item.encode() for item in forgotten], [None] * len(forgotten))
        if n := len(table["item"]):
            messages = encode_posteriors(table, self._engine.scale, self.next_version, self._settings.format)
            self.next_version += n
            self.send(self._settings.posteriors, *messages)
            self._status.posteriors += n

    def workers(self, brief: bool = False) -> None:
        """One slice of the worker reports that are due."""
        with self._status.engines.lock:
            table = self._engine.worker_feed.take(_BRIEF_VOTES if brief else _SLICE_VOTES)
        table = tables.take(
            table, [at for at, worker in enumerate(table["worker"]) if not is_unnamed(worker)]
        )
        if n := len(table["worker"]):
            messages = encode_workers(table, self.next_version, self._settings.format)
            self.next_version += n
            self.send(self._settings.workers, *messages)
            self._status.worker_reports += n

    def rejects(self, rejects: Sequence[tuple[Record, Rejected]]) -> None:
        settings = self._settings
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
        if keys:
            if self._sink.in_flight() > MAX_IN_FLIGHT:
                self.confirm()
            if self.unconfirmed_since is None:
                self.unconfirmed_since = self._context.clock.now()
            self.sent[topic] += len(keys)
            self._sink.send(topic, keys, values, partition=partition)

    def confirm(self) -> None:
        """Wait until the broker has all that was sent. In a group, this commits the transaction."""
        if self.unconfirmed_since is not None:
            self._context.waiter.until(lambda: self._sink.flush(_FLUSH_S))
            self.unconfirmed_since = None

    def close(self) -> None:
        self._sink.close()
