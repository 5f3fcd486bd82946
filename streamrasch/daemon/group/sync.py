"""How a group learns one model: its shards trade counts, changes, gold, trials and bans through their own topic.

That also has each partition's watermark, sums and checkpoint's name. It has one partition, so every member sees
one order. Each record replaces the last with its key, so a repeat is harmless and compaction loses nothing.
`SharedView._take` knows the keys.
"""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamrasch.core.errors import InputError, Rejected
from streamrasch.core.events import NO_TS, Event, Events, Op
from streamrasch.core.timestamps import parse_time
from streamrasch.daemon.context import Context
from streamrasch.daemon.publisher import Publisher
from streamrasch.daemon.scheduler import Mode, Scheduler
from streamrasch.daemon.topics import ensure_topic
from streamrasch.engine import CROWD, Engine, Sums
from streamrasch.messages.codec import encode_time
from streamrasch.settings import Settings
from streamrasch.storage.migrations import upgraded_row

log = logging.getLogger(__name__)

SMALL_CHANGES_EVERY_S = 2.0  # while records come; on a quiet topic they are sent at once
TAKE_IN_AT_ONCE = 2_500  # workers
REST_S_PER_WORKER = 0.0005  # the rest after sending counts grows with their number, which bounds the CPU time
_PIECE_BYTES = 128 << 10  # sums may be larger than a record
_COUNT = np.dtype("<f4")


class Watermark(NamedTuple):
    """A partition has been read up to `offset`, and every stray before that has been sent on."""

    offset: int
    sent_ts: int  # about the timestamp of the records there
    sent: list[int]  # as in `Relay`

    def message(self, partition: int) -> tuple[list[bytes], list[bytes]]:
        return [f"read:{partition}".encode()], [
            np.array([self.offset, self.sent_ts, *self.sent], "<i8").tobytes()
        ]


def ban_messages(bans: Events) -> tuple[list[bytes], list[bytes]]:
    columns = zip(bans.op.tolist(), bans.ts.tolist(), bans.since.tolist(), bans.worker.texts(), strict=True)
    keys = [
        f"{Op(op).name.lower()}:{_in_key(ts)}:{_in_key(since)}:{worker}".encode()
        for op, ts, since, worker in columns
    ]
    return keys, [b"1"] * len(keys)


def sums_messages(
    partition: int, sums: Sums | None, settings: Settings, n_before: int
) -> tuple[list[bytes], list[bytes]]:
    """In pieces, and then a record that counts them. They share a transaction. None takes the last ones back.

    There are no fewer pieces than before, since one that was left on the topic might name a forgotten group.
    """
    data = _estimated_by(settings) + sums.to_bytes() if sums else b""
    stop = max(len(data), n_before * _PIECE_BYTES)
    pieces = [data[start : start + _PIECE_BYTES] for start in range(0, stop, _PIECE_BYTES)]
    keys = [*(f"piece:{partition}:{n}" for n in range(len(pieces))), f"sums:{partition}"]
    return [key.encode() for key in keys], [*pieces, str(len(pieces)).encode()]


def _estimated_by(settings: Settings) -> bytes:
    """Sums that were made under other settings cannot be added to this member's."""
    return repr((sorted(settings.groupings), settings.window_ms)).encode()


def _in_key(ms: int) -> str:
    return str(encode_time(ms)).replace(":", "")


class SharedView:
    """What this member has read of the topic."""

    def __init__(self, context: Context) -> None:
        cluster, topic = self._cluster, self._topic = context.cluster, context.settings.shared
        ensure_topic(cluster, topic, partitions=1, compacted=True)
        starts = cluster.start_offsets(topic)
        self._source = context.retry(lambda: cluster.source(topic))
        self._source.assign(starts)
        self.counts: dict[str, dict[int, bytes]] = {}  # by worker, then partition
        self._gold: dict[int, bytes] = {}  # by partition
        self.trials: dict[int, bytes] = {}  # of the predictions, by partition
        self.changes: dict[str, bytes] = {}  # by worker
        self.bans: list[Event] = []
        self.watermarks: dict[int, Watermark] = {}
        self.checkpoints: dict[int, str] = {}
        self.n_pieces: dict[int, int] = {}  # of each partition's latest sums
        self._pieces: dict[str, bytes] = {}
        self._new_sums: dict[int, bytes] = {}  # by partition
        self._settings, self._estimates = context.settings, context.status.estimates
        self._changed: dict[int, set[str]] = {}  # workers, by the partition that counted them

    def read(self, timeout_s: float = 0) -> bool:
        records = self._source.poll(timeout_s, 5_000)
        for record in records:
            try:
                self._take((record.key or b"").decode(), record.value or b"")
            except (ValueError, OverflowError, Rejected):
                log.warning("skipped offset %d of %s, which no member wrote", record.offset, self._topic)
        while self._new_sums:
            self._take_sums(*self._new_sums.popitem())
        return bool(records)

    def _take_sums(self, partition: int, data: bytes) -> None:
        """Compaction may have taken the pieces of old sums, and then newer ones follow."""
        sums = {p: kept for p, kept in self._estimates.sums.items() if p != partition}
        with suppress(InputError):
            head = _estimated_by(self._settings)
            if data.startswith(head) and partition < self._estimates.n_shards:
                sums[partition] = Sums.from_bytes(data.removeprefix(head), self._settings.scale.size)
        self._estimates.sums = sums
        if partition not in sums:  # so the last estimates would only grow stale
            self._estimates.published = {}

    def read_to_end(self, context: Context) -> None:
        """It waits for open transactions too, since the last owner's last commit may lie behind one."""
        ends = self._cluster.end_offsets(self._topic, committed=False)

        def read_some() -> bool:
            if all(position >= ends[p] for p, position in self._source.positions().items()):
                return True
            self.read(0.1)
            return False

        context.wait_until(read_some)

    def pop_changed(self) -> dict[int, set[str]]:
        """The workers whose counts have come since the last call, by the partition that sent them."""
        changed, self._changed = self._changed, {}
        return changed

    def sums_outside(
        self, partition: int, workers: Iterable[str], width: int
    ) -> tuple[list[str], np.ndarray]:
        """The workers that other partitions have counted in rows of this width, and the sums of those counts."""
        found, starts, rows = [], [], list[bytes]()
        for worker in workers:
            told = (upgraded_row(row, width) for p, row in self.counts[worker].items() if p != partition)
            if others := [row for row in told if len(row) == width * _COUNT.itemsize]:
                found.append(worker)
                starts.append(len(rows))
                rows += others
        table = np.frombuffer(b"".join(rows), _COUNT).reshape(-1, width)
        return found, np.add.reduceat(table, starts, dtype=np.float64) if found else table

    def gold_outside(self, partition: int) -> dict[int, bytes] | None:
        """The other partitions' gold cases, or None while some are yet to come.

        A partition sends its gold before its first counts. So if it has sent only counts, an earlier release
        did that, and the partition may have gold that it has not told of since the upgrade.
        """
        if self.counts.get(CROWD, {}).keys() - self._gold.keys() - {partition}:
            return None
        return {sender: cases for sender, cases in self._gold.items() if sender != partition}

    def _take(self, key: str, value: bytes) -> None:
        kind, rest = key.split(":", 1)
        if kind == "counts":
            partition, worker = rest.split(":", 1)
            self.counts.setdefault(worker, {})[int(partition)] = value
            self._changed.setdefault(int(partition), set()).add(worker)
        elif kind == "gold":
            self._gold[int(rest)] = value
        elif kind == "trials":
            self.trials[int(rest)] = value
        elif kind == "changes":
            self.changes[rest] = value
        elif kind in ("ban", "unban"):
            *times, worker = rest.split(":", 2)
            ts, since = (NO_TS if time == str(NO_TS) else parse_time(time) for time in times)
            self.bans.append(Event(Op[kind.upper()], worker=worker, ts=ts, since=since))
        elif kind == "read":
            offset, sent_ts, *sent = np.frombuffer(value, "<i8").tolist()
            self.watermarks[int(rest)] = Watermark(offset, sent_ts, sent)
        elif kind == "piece" and self._settings.groupings:
            self._pieces[rest] = value
        elif kind == "sums":
            self.n_pieces[int(rest)] = int(value)
            names = (f"{rest}:{n}" for n in range(min(int(value), len(self._pieces))))
            self._new_sums[int(rest)] = b"".join(self._pieces.pop(name, b"") for name in names)
        elif kind == "checkpoint":
            self.checkpoints[int(rest)] = value.decode()

    def close(self) -> None:
        self._source.close()


class CountSync:
    """One shard's trade of counts, gold and bans with the others."""

    def __init__(
        self,
        context: Context,
        partition: int,
        n_partitions: int,
        engine: Engine,
        publisher: Publisher,
        scheduler: Scheduler,
        view: SharedView,
    ) -> None:
        self._settings, self._status, self._clock = context.settings, context.status, context.clock
        self._partition, self._n_partitions, self._view = partition, n_partitions, view
        self._engine, self._publisher, self._scheduler = engine, publisher, scheduler
        self._watches_workers = partition == 0  # as it is the one that reports on them
        engine.exchange.divide_among(n_partitions, is_told_changes=not self._watches_workers)
        self._changes = dict(view.changes) if self._watches_workers else {}  # as last sent, or taken in
        self._bans_applied = 0
        self._taken_in: dict[str, dict[int, bytes]] = {"gold": {}, "trials": {}}

        # Workers whose counts other partitions have changed: those being taken in, and those that wait.
        self._incoming, self._waiting = sorted(view.counts), set[str]()
        self._complete_senders: set[int] = set()
        self._take_in_at = 0.0

        self._sent_revision: int | None = None  # of the engine, when it last had nothing more to send
        self._has_sent, self._send_at, self._send_small_at = False, 0.0, 0.0

    @property
    def is_taking_in(self) -> bool:
        return bool(self._incoming)

    @property
    def has_work(self) -> bool:
        return self._sent_revision != self._engine.revision or bool(self._waiting or self._incoming)

    @property
    def _is_in_a_round(self) -> bool:
        """With no records coming, a settling ends soon, and counts are best traded between two of them."""
        return self._scheduler.mode is Mode.SETTLING or (self._scheduler.quiet and not self._engine.settled)

    def pass_on(self, bans: Events) -> None:
        """A ban concerns every partition, so all apply it when it comes round.

        This shard also applies it at once, so that its member hands the worker nothing in the meantime.
        """
        self._apply_bans(bans)
        self._publisher.send(self._settings.shared, *ban_messages(bans))

    def note_counts(self, sender: int, workers: set[str]) -> None:
        """A partition has sent counts for these workers.

        Taking in each partition's counts as they come would settle the state as many times over. So they wait
        until every other partition has sent its own, or for three times as long as the last settling took.
        """
        if sender == self._partition:
            return
        if not self._waiting:
            longest_s = max(self._settings.trade_every_s, self._scheduler.last_settling_s)
            self._take_in_at = self._clock.now() + 3 * longest_s
        self._waiting |= workers
        if CROWD in workers:  # a partition sends this row last
            self._complete_senders.add(sender)
        if len(self._complete_senders) == self._n_partitions - 1:
            self._take_in_at = self._clock.now()

    def take_in(self) -> None:
        if bans := self._view.bans[self._bans_applied :]:
            self._apply_bans(Events.of(bans))
            self._bans_applied += len(bans)
        self._take_in_changes()
        exchange, trials = self._engine.exchange, self._view.trials
        self._take_in_records("gold", self._view.gold_outside(self._partition), exchange.set_outside_cases)
        trials = {sender: told for sender, told in trials.items() if sender != self._partition}
        self._take_in_records("trials", trials, exchange.set_outside_trials)
        self._take_in_counts()

    def _apply_bans(self, bans: Events) -> None:
        with self._status.engines.lock:
            self._engine.apply(bans)
        # A shard that takes a partition over goes through all the old bans, and some have been lifted since.
        in_force = np.array([self._engine.is_banned(worker) for worker in bans.worker.texts()])
        self._status.leases.end_answered(bans.take(in_force))

    def _take_in_changes(self) -> None:
        if self._watches_workers or self._view.changes == self._changes:
            return
        for worker, changes in sorted(self._view.changes.items() - self._changes.items()):
            with self._status.engines.lock:
                if not self._engine.exchange.set_outside_changes(worker, changes):
                    log.warning(
                        "skipped changes:%s of %s, which no member wrote", worker, self._settings.shared
                    )
        self._changes = dict(self._view.changes)

    def _send_changes(self) -> None:
        """They go before the counts, which are those of each worker's present era."""
        with self._status.engines.lock:
            changes = dict.fromkeys(self._changes, b"") | self._engine.exchange.own_changes()
        if news := dict(sorted(changes.items() - self._changes.items())):
            keys = [f"changes:{worker}".encode() for worker in news]
            self._publisher.send(self._settings.shared, keys, list(news.values()))
        self._changes = changes

    def _take_in_records(
        self, kind: str, told: dict[int, bytes] | None, take: Callable[[dict[int, bytes]], list[int]]
    ) -> None:
        if told is None or told == self._taken_in[kind]:
            return
        with self._status.engines.lock:
            refused = take(told)
        for sender in refused:
            if told[sender] != self._taken_in[kind].get(sender):
                log.warning("skipped %s:%d of %s, which no member wrote", kind, sender, self._settings.shared)
        self._taken_in[kind] = told

    def _take_in_counts(self) -> None:
        if (
            self._waiting
            and not (self._incoming or self._is_in_a_round)
            and self._clock.now() >= self._take_in_at
        ):
            self._incoming, self._waiting, self._complete_senders = sorted(self._waiting), set(), set()
        if some := self._incoming[-TAKE_IN_AT_ONCE:]:
            del self._incoming[-TAKE_IN_AT_ONCE:]
            workers, sums = self._view.sums_outside(self._partition, some, self._engine.exchange.row_width)
            if workers:
                with self._status.engines.lock:
                    self._engine.exchange.set_outside(workers, sums)

    def send_if_due(self) -> None:
        settings, engine, now = self._settings, self._engine, self._clock.now()
        is_occupied = self._scheduler.holds_changes or self._is_in_a_round
        if self._sent_revision == engine.revision or is_occupied or now < self._send_at:
            return
        if self._watches_workers:
            self._send_changes()
        small_too = self._scheduler.quiet or now >= self._send_small_at
        # The first time it sends everything, since the last owner may have sent counts that this state lacks.
        with self._status.engines.lock:
            workers, rows = engine.exchange.own_rows(not self._has_sent, small_too)
            cases = engine.exchange.own_cases(small_too)
            trials = engine.exchange.own_trials() if small_too else None
        if cases is not None:  # they go first, which `SharedView.gold_outside` relies on
            self._publisher.send(settings.shared, [f"gold:{self._partition}".encode()], [cases])
        if trials is not None:
            self._publisher.send(settings.shared, [f"trials:{self._partition}".encode()], [trials])
        keys = [f"counts:{self._partition}:{worker}".encode() for worker in workers]
        for start in range(0, len(keys), settings.slice):
            part = slice(start, start + settings.slice)
            self._publisher.send(
                settings.shared, keys[part], [row.tobytes() for row in rows[part].astype(_COUNT)]
            )
        self._has_sent, self._sent_revision = True, engine.revision if small_too and not workers else None
        if small_too:
            self._send_small_at = now + max(SMALL_CHANGES_EVERY_S, 10 * REST_S_PER_WORKER * len(workers))
        self._send_at = now + max(settings.trade_every_s, REST_S_PER_WORKER * len(workers))
