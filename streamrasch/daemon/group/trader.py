"""How one partition's shard trades counts, gold, bans and strays with the others."""

import logging

import numpy as np

from streamrasch.daemon.context import Context
from streamrasch.daemon.group.shared_topic import SharedView, ban_messages, count_messages, gold_messages
from streamrasch.daemon.group.strays import Strays
from streamrasch.daemon.pacing import Mode
from streamrasch.daemon.shard import Shard
from streamrasch.engine.exchange import CROWD
from streamrasch.events import Events
from streamrasch.kafka.batch import Records

log = logging.getLogger(__name__)

COMMIT_EVERY_S = 0.1
TIMER_S = 0.05  # how often a trader that is not idle looks at its timers
SMALL_CHANGES_EVERY_S = 2.0  # while records come; on a quiet topic they are sent at once
TAKE_IN_AT_ONCE = 2_500  # workers
REST_S_PER_WORKER = 0.0005  # the rest after sending counts grows with their number, which bounds the CPU time


class Trader:
    """Stands between a member and one of its shards, and adds the trading to each of the shard's turns."""

    def __init__(
        self,
        context: Context,
        partition: int,
        n_partitions: int,
        shard: Shard,
        view: SharedView,
        strays: Strays,
    ) -> None:
        self._settings, self._clock, self._lock = context.settings, context.clock, context.status.engines.lock
        self.partition, self._n_partitions, self.shard, self._view = partition, n_partitions, shard, view
        self.strays = strays
        shard.engine.exchange.divide_among(n_partitions)
        self._bans_applied, self._leases = 0, context.status.leases
        self._gold_taken_in: dict[int, bytes] = {}

        # Workers whose counts other partitions have changed: those being taken in, and those that wait.
        self._incoming, self._waiting = sorted(view.counts), set[str]()
        self._complete_senders: set[int] = set()
        self._take_in_at = 0.0

        self._sent_revision: int | None = None  # of the shard, when it last had nothing more to send
        self._has_sent, self._send_at, self._send_small_at = False, 0.0, 0.0

    @property
    def _may_have_counts(self) -> bool:
        return self._sent_revision != self.shard.revision

    @property
    def _is_in_a_round(self) -> bool:
        """With no records coming, a settling ends soon, and counts are best traded between two of them."""
        pacer = self.shard.pacer
        return pacer.mode is Mode.SETTLING or (pacer.quiet and not self.shard.engine.settled)

    def consume(self, records: Records) -> None:
        """A ban concerns every partition, so it is passed on here, and applied by all when it comes round.

        This shard also applies it at once, so that its member hands the worker nothing in the meantime.
        """
        if not records:
            return
        taken = self.shard.consume(records)
        if taken.bans:
            self._apply_bans(taken.bans)
            self.shard.publisher.send(self._settings.shared, *ban_messages(taken.bans))

    def note_news(self, sender: int, workers: set[str]) -> None:
        """Another partition has sent counts for these workers.

        Taking in each partition's counts as they come would settle the state as many times over. So they wait
        until every other partition has sent its own, or for three times as long as the last settling took.
        """
        if sender == self.partition:
            return
        if not self._waiting:
            self._take_in_at = self._clock.now() + 3 * max(
                self._settings.trade_every_s, self.shard.pacer.last_settling_s
            )
        self._waiting |= workers
        if CROWD in workers:  # a partition sends this row last
            self._complete_senders.add(sender)
        if len(self._complete_senders) == self._n_partitions - 1:
            self._take_in_at = self._clock.now()

    def work(self) -> float:
        shard = self.shard
        self._take_in_bans()
        self._take_in_gold()
        self._take_in_counts()
        wait_s = shard.work()
        self.strays.tell_watermark()
        now = self._clock.now()
        if (
            self._may_have_counts
            and not (shard.pacer.holds_changes or self._is_in_a_round)
            and now >= self._send_at
        ):
            self._send_counts(now)
        since = shard.publisher.unconfirmed_since
        if since is not None and (shard.idle or now - since >= COMMIT_EVERY_S):
            shard.publisher.confirm()
        shard.idle &= not (self._may_have_counts or self._waiting or self._incoming or self.strays.has_news)
        return 0 if self._incoming else wait_s if shard.idle else min(wait_s, TIMER_S)

    def _take_in_bans(self) -> None:
        if bans := self._view.bans[self._bans_applied :]:
            self._apply_bans(Events.of(bans))
            self._bans_applied += len(bans)

    def _apply_bans(self, bans: Events) -> None:
        engine = self.shard.engine
        with self._lock:
            engine.apply(bans)
        self.shard.note_change()
        # A shard that takes a partition over goes through all the old bans, and some have been lifted since.
        in_force = np.array([engine.is_banned(worker) for worker in bans.worker.texts()])
        self._leases.end_answered(bans.take(in_force))

    def _take_in_gold(self) -> None:
        told = self._view.gold_outside(self.partition)
        if told is None or told == self._gold_taken_in:
            return
        with self._lock:
            refused = self.shard.engine.exchange.set_outside_cases(told)
        for sender in refused:
            if told[sender] != self._gold_taken_in.get(sender):
                log.warning("skipped gold:%d of %s, which no member wrote", sender, self._settings.shared)
        self._gold_taken_in = told
        self.shard.note_change()

    def _take_in_counts(self) -> None:
        occupied = self._incoming or self._is_in_a_round
        if self._waiting and not occupied and self._clock.now() >= self._take_in_at:
            self._incoming, self._waiting, self._complete_senders = sorted(self._waiting), set(), set()
        if some := self._incoming[-TAKE_IN_AT_ONCE:]:
            del self._incoming[-TAKE_IN_AT_ONCE:]
            exchange = self.shard.engine.exchange
            workers, sums = self._view.sums_outside(self.partition, some, exchange.known_widths)
            if workers:
                with self._lock:
                    exchange.set_outside(workers, sums)
                self.shard.note_change()

    def _send_counts(self, now: float) -> None:
        small_too = self.shard.pacer.quiet or now >= self._send_small_at
        # The first time it sends everything, since the last owner may have sent counts that this state lacks.
        with self._lock:
            workers, rows = self.shard.engine.exchange.take(not self._has_sent, small_too)
            cases = self.shard.engine.exchange.take_cases(small_too)
        if cases is not None:  # they go first, which `SharedView.gold_outside` relies on
            self.shard.publisher.send(self._settings.shared, *gold_messages(self.partition, cases))
        for start in range(0, len(workers), self._settings.slice):
            part = slice(start, start + self._settings.slice)
            self.shard.publisher.send(
                self._settings.shared, *count_messages(self.partition, workers[part], rows[part])
            )
        self._has_sent, self._sent_revision = True, self.shard.revision if small_too and not workers else None
        if small_too:
            self._send_small_at = now + max(SMALL_CHANGES_EVERY_S, 10 * REST_S_PER_WORKER * len(workers))
        self._send_at = now + max(self._settings.trade_every_s, REST_S_PER_WORKER * len(workers))
