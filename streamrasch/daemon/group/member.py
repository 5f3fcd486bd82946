"""A member of a consumer group: one shard for each partition that Kafka gives it."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import compress

from streamrasch.core.ids import Ids
from streamrasch.daemon.assignment import Assignment, log_carried
from streamrasch.daemon.checkpoint import Restored, restore
from streamrasch.daemon.context import Context
from streamrasch.daemon.group.folder import Homes, PartitionFolder, check_settings
from streamrasch.daemon.group.strays import Strays, ensure_strays, resume_relay
from streamrasch.daemon.group.sync import CountSync, SharedView, sums_messages
from streamrasch.daemon.intake import Taken
from streamrasch.daemon.offsets import ShardOffsets, resume
from streamrasch.daemon.outputs import Count, UnsavedOutput, read_back
from streamrasch.daemon.shard import Shard
from streamrasch.daemon.topics import TopicPosition, describe_ratings, ensure_outputs, stop_if_forbidden
from streamrasch.engine import Engine, Sums
from streamrasch.job import new_engine
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import DeliveryFailed, Membership, Sink, Source, Topic, Unavailable
from streamrasch.storage.folder import StateFolder

log = logging.getLogger(__name__)

READ_OTHERS_EVERY_S = 0.1
BUNDLES_AT_ONCE = 500
COMMIT_EVERY_S = 0.1
TIMER_S = 0.05  # how often a shard that is not idle looks at its timers
SEARCH_EVERY_S = 10.0  # for hanging transactions
RETAKE_AFTER_S = 2.0  # a member that was fenced has most likely lost the partition, and will soon be told


class _Rebalanced(Exception):
    """The assignment changed while partitions were being taken over."""


def _listed(partitions: Iterable) -> str:
    return ", ".join(map(str, sorted(partitions)))


class PartitionShard(Shard):
    """One partition's shard, which also trades counts, gold, bans and strays with the others."""

    def __init__(
        self,
        context: Context,
        restored: Restored,
        offsets: ShardOffsets,
        found: UnsavedOutput,
        sink: Sink,
        folder: PartitionFolder,
        homes: Homes,
        view: SharedView,
    ) -> None:
        (self.partition,), self._homes = offsets.read, homes
        super().__init__(context, restored, offsets, found, sink, folder, self.partition)
        self._strays = Strays(context, offsets, self._publisher, homes, view)
        self._sync = CountSync(
            context, self.partition, homes.n_partitions, self.engine, self._publisher, self._scheduler, view
        )
        self._counts: dict[str, Count] = {}
        self._n_pieces = view.n_pieces.get(self.partition, 0)
        if self._n_pieces and not self._settings.groupings:
            self._share_sums(None)

    def submit(self, records: Records, positions: dict[int, int], ends: dict[int, int]) -> None:
        own = records.take(records.partition == self.partition)
        super().submit(own and self._strays.send_on(own), positions, ends)

    @property
    def strays_offset(self) -> int:
        return self._strays.relay.offset

    def submit_strays(self, bundles: Records, positions: dict[int, int]) -> None:
        if (position := positions[self.partition]) != self.strays_offset:
            super().submit(
                self._strays.receive(bundles.take(bundles.partition == self.partition), position), {}, {}
            )

    def note_news(self, changed: dict[int, set[str]]) -> None:
        """Something has come from the other shards, such as these workers' counts, by sender."""
        self._strays.follow_watermarks()
        for sender, workers in changed.items():
            self._sync.note_counts(sender, workers)

    def hand_over(self) -> None:
        """The next owner can read the ratings again, but has the leases only from a checkpoint."""
        self.flush()
        if self._checkpointer.has_new_leases:
            self.save({})

    def _consume(self, records: Records) -> Taken:
        if (taken := super()._consume(records)).bans:
            self._sync.pass_on(taken.bans)
        return taken

    def poll(self) -> float:
        self._sync.take_in()  # first, or the state would seem to lack bans that only the shared topic has
        return super().poll()

    def _share_sums(self, sums: Sums | None) -> None:
        keys, values = sums_messages(self.partition, sums, self._settings, self._n_pieces)
        self._n_pieces = len(keys) - 1
        self._publisher.send(self._settings.shared, keys, values)

    def _work(self) -> float:
        wait_s = super()._work()
        self._strays.tell_watermark_if_due(self._scheduler.quiet)
        self._sync.send_if_due()
        since = self._publisher.unconfirmed_since
        if since is not None and (self.idle or self._clock.now() - since >= COMMIT_EVERY_S):
            self.flush()
        self.idle &= not (self._sync.has_work or self._strays.has_news)
        return 0 if self._sync.is_taking_in else wait_s if self.idle else min(wait_s, TIMER_S)

    # Counting its output, to find a second writer

    def watched(self, topic: str) -> dict[int, int]:
        """The partitions of this topic that its keys can fall in, and where each ended when the shard began."""
        ends = self._outputs_began[topic].offsets
        if topic == self._settings.workers:
            return ends if self.partition == 0 else {}
        return {p: ends[p] for p in self._homes.partitions_for(self.partition, len(ends))}

    def count_output(self, topic: str, records: Records, positions: dict[int, int]) -> None:
        if began := self.watched(topic):
            n_records = self._counts[topic].n_records if topic in self._counts else 0
            for p, offset in began.items() if records else ():
                new = records.take((records.partition == p) & (records.offset >= offset))
                n_records += len(self._own_output(topic, new))
            self._counts[topic] = Count(n_records, {p: positions[p] for p in began})

    def watch_outputs(self) -> None:
        self._watch_outputs({})

    def _check_ownership(self) -> None:
        """If this member slept, another writer is only the partition's next owner. A commit then fails as fenced."""
        self._strays.tell_watermark()
        self.flush()

    def _count_output(self, ends: dict[str, TopicPosition]) -> dict[str, Count]:
        return self._counts

    def _own_output(self, topic: str, records: Records) -> Records:
        is_reports = topic == self._settings.workers
        return records if is_reports else records.take(self._homes.of_keys(records) == self.partition)


class Member(Assignment[PartitionShard]):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._folder = StateFolder(context.settings.folder)
        # A new group keeps the workers that it carries over, for any member that finds a partition with no checkpoint.
        self._carried = StateFolder(context.settings.folder / "carried")
        self._first_engine: Engine | None = None  # until that is saved
        self._membership: Membership | None = None
        self._partitions: set[int] | None = None  # that Kafka last gave it
        self._hanging: Future[Collection[str]] | None = None  # the transactional ids that a search finds
        self._search_at = self._clock.now() + SEARCH_EVERY_S

    @contextmanager
    def running(self) -> Iterator[None]:
        check_settings(self._settings, None)
        if self._settings.workers_from and not self._folder.group_settings():
            self._first_engine = new_engine(self._settings)
        log_carried(self._settings, self._first_engine)
        try:
            yield
        finally:
            if self._membership:
                self._membership.close()

    def open(self, cleanup: ExitStack) -> None:
        context, settings, cluster = self._context, self._settings, self._context.cluster
        topic = self._topic = describe_ratings(context)
        # Before the claim, since others may take partitions as soon as they see that.
        if self._first_engine and not self._folder.group_settings():
            meta, arrays = self._first_engine.snapshot(copy=False)
            self._carried.save({"engine": meta}, arrays)
        self._first_engine = None
        check_settings(settings, topic.partitions)
        self._homes = Homes(self._folder, topic.partitions)
        self._status.leases.shards_of, self._status.estimates.n_shards = self._homes.of, topic.partitions
        ensure_strays(context, topic.partitions)
        ensure_outputs(cluster, settings, topic.partitions)

        def source_of(name: str) -> Source:
            return cleanup.enter_context(closing(context.retry(lambda: cluster.source(name))))

        self._view = cleanup.enter_context(closing(SharedView(context)))
        self._source, self._bundles = source_of(settings.topic), source_of(settings.strays)
        self._outputs = {name: source_of(name) for name in (settings.posteriors, settings.workers)}
        join = partial(cluster.join, settings.topic, settings.consumer_group, settings.session_timeout_s)
        self._membership = self._membership or context.retry(join)
        self._retake_at = self._read_others_at = self._clock.now()
        self._set_shards({})
        log.info("joining the group %s on %s", settings.group, settings.topic)

    def before_step(self) -> bool:
        self._rebalance()
        self._end_hanging_transactions()
        super().before_step()
        if self._clock.now() < self._read_others_at:
            return False
        self._read_outputs()
        has_news = self._view.read() | self._read_strays()
        rest_s = 0 if has_news else min(READ_OTHERS_EVERY_S, self._settings.trade_every_s)
        self._read_others_at = self._clock.now() + rest_s
        if has_news:
            changed = self._view.pop_changed()
            self._for_each(lambda shard: shard.note_news(changed))
        return has_news

    def _point_sources(self) -> None:
        super()._point_sources()
        shards = self.shards.values()
        self._bundles.assign({shard.partition: shard.strays_offset for shard in shards})
        for topic, source in self._outputs.items():
            starts = sorted(
                (start for shard in shards for start in shard.watched(topic).items()), reverse=True
            )
            source.assign({p: source.positions().get(p, offset) for p, offset in starts})

    def _read_outputs(self) -> None:
        """Other members and transactions' markers move the topics' ends too, so a group must read to count."""
        for topic, source in self._outputs.items():
            if source.positions():
                records = source.poll(0, self._settings.batch)
                for shard in self.shards.values():
                    shard.count_output(topic, records, source.positions())
        self._for_each(PartitionShard.watch_outputs)

    def _read_strays(self) -> bool:
        if not self.takes_input:
            return False
        bundles = self._bundles.poll(0, BUNDLES_AT_ONCE)
        self._for_each(lambda shard: shard.submit_strays(bundles, self._bundles.positions()))
        return bool(bundles)

    def _for_each(self, action: Callable[[PartitionShard], None]) -> None:
        """There may be time for only one slice of tasks, so the shard that has waited longest goes first."""
        for shard in sorted(self.shards.values(), key=lambda shard: shard.last_slice):
            with self._dropping_on_failure(shard.partition):
                action(shard)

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

    def _is_idle(self) -> bool:
        return self.shards.keys() == self._partitions and all(
            shard.idle and shard.offsets.have_reached(shard.offsets.ends) for shard in self.shards.values()
        )

    def _add_partitions(self, topic: Topic) -> None:
        check_settings(self._settings, topic.partitions)  # which refuses them

    def _commit(self, offsets: dict[int, int]) -> None:
        assert self._membership is not None
        self._membership.commit(offsets)

    # Partitions come and go

    def _assignment(self) -> set[int] | None:
        """Listing the partitions still held keeps their next owners out until `hand_over` has saved the leases."""
        assert self._membership is not None
        return self._membership.assignment([shard.partition for shard in self.shards.values()])

    def _rebalance(self) -> None:
        partitions = self._partitions = self._assignment()
        if partitions is None:
            return  # the shards go on meanwhile, since fencing keeps them from doing harm
        for shard in [shard for shard in self.shards.values() if shard.partition not in partitions]:
            self._stop_leasing()
            with self._dropping_on_failure(shard.partition):
                shard.hand_over()
            self._status.leases.drop(shard.partition)
            self._drop(shard.partition)
            log.info("gave up %d; covering partitions %s", shard.partition, _listed(self.shards) or "none")
        if not partitions <= self.shards.keys() and self._clock.now() >= self._retake_at:
            check_settings(self._settings, max(max(partitions) + 1, self._topic.partitions))
            # The takeover reads past open transactions, so it would wait for ever on this member's own.
            self._for_each(Shard.flush)
            try:  # a shard that failed just now may have left one open, which only its takeover ends
                self._take_over(sorted(p for p in partitions if p not in self.shards))
            except _Rebalanced:
                log.info("the assignment changed during a restore")

    def _take_over(self, partitions: list[int]) -> None:
        settings, n_partitions, began = self._settings, self._topic.partitions, self._clock.now()
        context = replace(self._context, on_wait=self._while_taking_over)
        with ExitStack() as undo:
            # 1. Fence the last owners. From here on they can commit neither output nor a checkpoint.
            sinks, folders, states = {}, {}, {}
            for p in partitions:
                context.on_wait(self._clock.now() - began)
                sinks[p] = context.retry(partial(context.cluster.sink, f"{settings.shared}.{p}"))
                undo.callback(sinks[p].close)
            # 2. Only now is it certain which checkpoints count.
            self._view.read_to_end(context)
            for p in partitions:
                context.on_wait(self._clock.now() - began)
                folders[p] = PartitionFolder(settings, p, n_partitions, self._view.checkpoints.get(p))
                states[p] = self._restore(context, p, folders[p])
            # 3. See what was published after them.
            found = read_back(context, n_partitions, [restored.meta for restored, _ in states.values()])
            if found.bans:  # another member may have reported one that came after step 2
                self._view.read_to_end(context)
            undo.pop_all()
        homes = self._homes.of(Ids.of(list(found.posteriors)))
        for p in partitions:
            own = replace(found, posteriors=dict(compress(found.posteriors.items(), homes == p)))
            self._add(
                p,
                PartitionShard(self._context, *states[p], own, sinks[p], folders[p], self._homes, self._view),
            )
        log.info("took over %s; covering partitions %s", _listed(partitions), _listed(self.shards))

    def _restore(
        self, context: Context, partition: int, folder: PartitionFolder
    ) -> tuple[Restored, ShardOffsets]:
        settings = replace(self._settings, workers_from=None)
        if settings.gold is not None:
            settings = replace(
                settings, gold=settings.gold.take(self._homes.of(settings.gold.item) == partition)
            )
        restored = restore(folder.load() or self._carried.load_latest(), settings)
        offsets = resume(context, self._topic, restored.meta, [partition])
        offsets.relay = resume_relay(self._context, restored.meta, offsets, self._topic.partitions)
        return restored, offsets

    def _while_taking_over(self, waited_s: float) -> None:
        self._context.on_wait(waited_s)
        self._end_hanging_transactions()
        if self._assignment() not in (None, self._partitions):
            raise _Rebalanced

    def _end_hanging_transactions(self) -> None:
        """A broker can lose a transaction's marker, and no reader then gets past it. Ending it fences its shard.

        The search takes many requests, so another thread makes it. The ending must not overlap with a shard's sending.
        """
        settings, cluster = self._settings, self._context.cluster
        topics = [*settings.outputs, settings.shared, settings.strays]
        if self._hanging and self._hanging.done():
            with suppress(Unavailable):
                if ids := self._hanging.result():
                    cluster.end_hanging_transactions(topics, ids)
            self._hanging, self._search_at = None, self._clock.now() + SEARCH_EVERY_S
        elif not self._hanging and self._clock.now() >= self._search_at:
            ids = [f"{settings.shared}.{partition}" for partition in self._partitions or ()]
            self._hanging = self._context.fetcher.submit(cluster.hanging_transactions, topics, ids)
