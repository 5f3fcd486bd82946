"""A member of a consumer group: one shard for each partition that Kafka gives it."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from streamrasch.daemon.carried import first_state, say_if_unused
from streamrasch.daemon.context import Context
from streamrasch.daemon.group.folder import PartitionFolder, check_settings
from streamrasch.daemon.group.homes import Homes
from streamrasch.daemon.group.shared_topic import SharedView, rival_messages
from streamrasch.daemon.group.strays import Route, Strays, ensure_strays, note_rewind, resume_relay
from streamrasch.daemon.group.trader import Trader
from streamrasch.daemon.overwriting import give_way_or_go_on
from streamrasch.daemon.place import resume
from streamrasch.daemon.progress import Bookmark, restore
from streamrasch.daemon.read_back import ensure_outputs, last_version, read_back
from streamrasch.daemon.shard import Restored, Shard
from streamrasch.daemon.topic_checks import stop_if_forbidden
from streamrasch.daemon.waiter import Waiter
from streamrasch.ids import Ids
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import READ, DeliveryFailed, Membership, Offsets, Source, Topic
from streamrasch.storage.checkpoint import Contents
from streamrasch.storage.folder import StateFolder

log = logging.getLogger(__name__)

READ_SHARED_EVERY_S = 0.1
BUNDLES_AT_ONCE = 500
RIVAL_STOPS_WITHIN_S = 10.0
RETAKE_AFTER_S = 2.0  # a member that was fenced has most likely lost the partition, and will soon be told


class _Rebalanced(Exception):
    """The assignment changed while partitions were being taken over."""


def _listed(partitions: Iterable) -> str:
    return ", ".join(map(str, sorted(partitions)))


class Member:
    """A `Coverage`."""

    def __init__(self, context: Context) -> None:
        self._context, self._settings, self._clock = context, context.settings, context.clock
        self._traders: dict[int, Trader] = {}
        self._membership: Membership | None = None
        self._assignment: set[int] | None = None
        self._counts_reports, self._reports_read = False, 0
        self._republish_at = math.inf
        # A new group keeps the workers that it carries over, for any member that finds a partition with no checkpoint.
        self._carried = StateFolder(context.settings.folder / "carried")
        self._first_state: Contents | None = None  # between `prepare` and `open`

    @property
    def shards(self) -> dict[int | None, Shard]:
        return {partition: trader.shard for partition, trader in self._traders.items()}

    @property
    def idle(self) -> bool:
        return self._traders.keys() == self._assignment and all(
            shard.idle and shard.place.has_reached(shard.place.topic_ends) for shard in self.shards.values()
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._membership:
                self._membership.close()

    def prepare(self) -> None:
        check_settings(self._settings, None)
        if StateFolder(self._settings.folder).group_settings() is None:
            self._first_state = first_state(self._settings)
        else:
            say_if_unused(self._settings)

    def open(self, topic: Topic, cleanup: ExitStack) -> Source:
        settings, cluster, waiter = self._settings, self._context.cluster, self._context.waiter
        # Before the claim, since others may take partitions as soon as they see that.
        if self._first_state and StateFolder(settings.folder).group_settings() is None:
            self._carried.save(*self._first_state)
        self._first_state = None
        check_settings(settings, topic.partitions)
        self._topic, self._homes = topic, Homes(settings, topic.partitions)
        self._route = Route(
            self._homes, (StateFolder(settings.folder).group_settings() or {}).get("id", "-").encode()
        )
        self._context.status.leases.shards_of = self._homes.of
        ensure_strays(cluster, settings, topic.partitions)
        ensure_outputs(cluster, settings, topic.partitions)
        self._view = cleanup.enter_context(closing(SharedView(cluster, settings.shared, waiter)))
        source = cleanup.enter_context(closing(waiter.retry(lambda: cluster.source(settings.topic))))
        self._reports = cleanup.enter_context(closing(waiter.retry(lambda: cluster.source(settings.workers))))
        self._bundles = cleanup.enter_context(closing(waiter.retry(lambda: cluster.source(settings.strays))))
        self._bundles_for: set[int] | None = None  # the partitions that this source is pointed at
        join = partial(cluster.join, settings.topic, settings.consumer_group, settings.session_timeout_s)
        self._membership = self._membership or waiter.retry(join)
        self._retake_at = self._read_shared_at = self._clock.now()
        log.info("joining the group %s on %s", settings.group, settings.topic)
        return source

    def before_step(self) -> bool:
        self._rebalance()
        has_news = self._clock.now() >= self._read_shared_at and self._read_shared_topic()
        # At once, since a shard that was just taken over has new versions, and would stop the other writer too.
        if (version := self._view.rival_version) is not None:
            self._view.rival_version = None
            self.for_each_shard(lambda shard: shard.publish_again(version, self._view.is_superseded))
            give_way_or_go_on(self._settings, self._view.is_superseded)
            self._republish_at = self._clock.now() + RIVAL_STOPS_WITHIN_S
        elif (
            self._clock.now() >= self._republish_at
        ):  # its last posteriors may have come after its last report
            self._republish_at = math.inf
            self.for_each_shard(lambda shard: shard.publish_again(0, False))
        return has_news

    def consume(self, records: Records) -> None:
        for partition in np.unique(records.partition).tolist():
            if trader := self._traders.get(partition):
                with self._dropping_on_failure(partition):
                    trader.consume(trader.strays.send_on(records.take(records.partition == partition)))

    def work(self) -> float:
        wait_s = math.inf
        # There may be time for only one slice of chores, and the shard that has waited longest should have it.
        for partition, trader in sorted(
            self._traders.items(), key=lambda pair: pair[1].shard.pacer.last_slice
        ):
            with self._dropping_on_failure(partition):
                wait_s = min(wait_s, trader.work())
        return wait_s

    def for_each_shard(self, action: Callable[[Shard], None]) -> None:
        for partition, trader in list(self._traders.items()):
            with self._dropping_on_failure(partition):
                action(trader.shard)

    def add_partitions(self, topic: Topic) -> None:
        check_settings(self._settings, topic.partitions)  # which refuses them

    def watch_outputs(self, ends: dict[str, Bookmark]) -> None:
        """The ends say nothing here, since other members and transactions move them too. See `_count_reports`."""

    def commit(self, offsets: Offsets) -> None:
        assert self._membership is not None
        self._membership.commit(offsets)

    def drop_shards(self) -> None:
        for partition in list(self._traders):
            self._drop(partition)

    def _read_shared_topic(self) -> bool:
        self._count_reports()
        has_news = self._view.read() | self._read_strays()
        rest_s = 0 if has_news else min(READ_SHARED_EVERY_S, self._settings.trade_every_s)
        self._read_shared_at = self._clock.now() + rest_s
        for trader in self._traders.values() if has_news else ():
            trader.strays.follow_watermarks()
        for sender, workers in self._view.take_changed().items():
            for trader in self._traders.values():
                trader.note_news(sender, workers)
        return has_news

    def _read_strays(self) -> bool:
        traders = dict(self._traders)
        if traders.keys() != self._bundles_for:
            self._bundles.assign({p: trader.strays.relay.offset for p, trader in traders.items()})
            self._bundles_for = set(traders)
        if not all(trader.shard.takes_input for trader in traders.values()):
            return False
        bundles = self._bundles.poll(0, BUNDLES_AT_ONCE)
        for partition, position in self._bundles.positions().items():
            if position != (trader := traders[partition]).strays.relay.offset:
                with self._dropping_on_failure(partition):
                    trader.consume(
                        trader.strays.receive(bundles.take(bundles.partition == partition), position)
                    )
        return bool(bundles)

    def _count_reports(self) -> None:
        """In a group only partition 0's owner writes worker reports. So it can tell the others of a rival."""
        if not (self._counts_reports and (trader := self._traders.get(0))):
            return
        publisher = trader.shard.publisher
        self._reports_read += len(reports := self._reports.poll(0, self._settings.batch))
        if self._reports_read > (sent := publisher.sent[self._settings.workers]):
            self._reports_read = sent
            with self._dropping_on_failure(0):
                version = last_version(reports)
                publisher.send(
                    self._settings.shared, *rival_messages(version, version >= publisher.next_version)
                )
                publisher.confirm()

    # Partitions come and go

    def _rebalance(self) -> None:
        assert self._membership is not None
        assignment = self._assignment = self._membership.assignment()
        if assignment is None:
            return  # the shards go on meanwhile, since fencing keeps them from doing harm
        for partition in self._traders.keys() - assignment:
            self._give_up(partition)
            log.info("gave up %d; covering partitions %s", partition, _listed(self._traders) or "none")
        if (gained := assignment - self._traders.keys()) and self._clock.now() >= self._retake_at:
            if max(gained) >= self._topic.partitions:
                self.add_partitions(self._topic._replace(partitions=max(gained) + 1))
            # The takeover reads past open transactions, so it would wait for ever on this member's own.
            self.for_each_shard(lambda shard: shard.publisher.confirm())
            try:  # a shard that failed just now may have left one open, which only its takeover ends
                self._take_over(sorted(assignment - self._traders.keys()))
            except _Rebalanced:
                log.info("the assignment changed during a restore")

    def _give_up(self, partition: int) -> None:
        """The next owner can read the ratings again, but has the leases only from a checkpoint."""
        shard, status = self._traders[partition].shard, self._context.status
        status.has_caught_up = False
        with self._dropping_on_failure(partition):
            shard.publisher.confirm()
            if shard.checkpointer.has_new_leases:
                shard.checkpointer.save_now({})
        status.leases.drop(partition)
        self._drop(partition)

    def _take_over(self, partitions: list[int]) -> None:
        settings, topic, began = self._settings, self._topic, self._clock.now()
        waiter = Waiter(self._clock, self._while_taking_over)
        with ExitStack() as undo:
            # 1. Fence the last owners. From here on they can commit neither output nor a checkpoint.
            sinks = []
            for partition in partitions:
                waiter.check(self._clock.now() - began)
                sinks.append(
                    waiter.retry(partial(self._context.cluster.sink, f"{settings.shared}.{partition}"))
                )
                undo.callback(sinks[-1].close)
            # 2. Only now is it certain which checkpoints count.
            self._view.read_to_end(waiter)
            folders, states = [], []
            for partition in partitions:
                waiter.check(self._clock.now() - began)
                folders.append(
                    PartitionFolder(
                        settings, partition, topic.partitions, self._view.checkpoints.get(partition)
                    )
                )
                states.append(self._restore(partition, folders[-1]))
            # 3. See what was published after them.
            unsaved = read_back(
                replace(self._context, waiter=waiter), topic.partitions, [state.progress for state in states]
            )
            if 0 in partitions:
                self._counts_reports = READ not in self._context.cluster.inspect(settings.workers).denied
                self._reports.assign(unsaved.ends[settings.workers].offsets if self._counts_reports else {})
                self._reports_read = 0
            undo.pop_all()
        homes = self._homes.of(Ids.of(list(unsaved.posteriors)))
        for partition, state, sink, folder in zip(partitions, states, sinks, folders, strict=True):
            own = replace(unsaved, posteriors=dict(compress(unsaved.posteriors.items(), homes == partition)))
            shard = Shard(self._context, state, own, sink, folder, partition)
            assert state.progress.relay is not None
            strays = Strays(self._context, partition, shard, state.progress.relay, self._route, self._view)
            self._traders[partition] = Trader(
                self._context, partition, topic.partitions, shard, self._view, strays
            )
        log.info("took over %s; covering partitions %s", _listed(partitions), _listed(self._traders))

    def _restore(self, partition: int, folder: PartitionFolder) -> Restored:
        settings, topic = self._settings, self._topic
        if settings.gold is not None:
            settings = replace(
                settings, gold=settings.gold.take(self._homes.of(settings.gold.item) == partition)
            )
        engine, progress = restore(folder.load() or self._carried.load_latest(), settings)
        place, saved = resume(self._context, topic, progress, [partition]), progress.input
        progress.relay = resume_relay(self._context.cluster, settings, progress.relay, partition, topic)
        if saved and (saved.id != topic.id or place.offsets[partition] < saved.offsets[partition]):
            note_rewind(progress.relay)
        return Restored(engine, progress, place)

    def _while_taking_over(self, waited_s: float) -> None:
        assert self._membership is not None
        self._context.waiter.check(waited_s)
        if self._membership.assignment() not in (None, self._assignment):
            raise _Rebalanced

    @contextmanager
    def _dropping_on_failure(self, partition: int) -> Iterator[None]:
        """A failed delivery costs only that partition its state. The others go on."""
        try:
            yield
        except DeliveryFailed as error:
            stop_if_forbidden(self._context.cluster, self._settings, error)
            log.warning("partition %d: %s; dropping its state", partition, error)
            self._retake_at = self._clock.now() + RETAKE_AFTER_S
            self._drop(partition)

    def _drop(self, partition: int) -> None:
        if trader := self._traders.pop(partition, None):
            self._bundles_for = None
            trader.shard.close()
