"""The bridge's loop: read, translate, send, and commit the offsets of what the broker has confirmed.

The consumer group's offsets are all that a bridge remembers. After any failure it goes on from them, and so
may send some events again. That is harmless, since they come again in the same order, with the same times.
"""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

from streamrasch.core.clock import Clock
from streamrasch.core.errors import StreamraschError
from streamrasch.daemon.status import Status
from streamrasch.ingest.rows import Holding, RowIndex, Vote
from streamrasch.ingest.translator import Route, Translated, Translator
from streamrasch.kafka.batch import Records
from streamrasch.kafka.ports import Cluster, DeliveryFailed, Offsets, OffsetsLost, Source, Topic, Unavailable
from streamrasch.kafka.reading import read_between
from streamrasch.messages.codec import encode_reject
from streamrasch.messages.producer import create_ratings_topic
from streamrasch.records import question_topic

log = logging.getLogger(__name__)

POLL_S = 0.1
FIRST_BACKOFF_S, MAX_BACKOFF_S = 0.1, 5.0
PATIENCE_S = 2.5  # after a longer wait for the broker the bridge is not ready, and gives up if told to stop
MAX_DELIVERIES = 3  # from the same offset. A broker that is down uses up only one, as the next waits for it.
SAMPLE_RECORDS = 2000  # from each end of each partition, to see what a column with no schema holds
INDEXING_S = 0.5  # at a stretch, before new ratings have their turn
MAX_OPEN_ROWS = 100_000  # With more of them waiting for the index, the ratings wait too.


class _StartAgain(Exception):
    """The topic has changed, so the group must divide it afresh."""


class Bridge:
    """It shows its progress in a daemon's `Status`, so the same probes, metrics and alerts serve both."""

    def __init__(self, cluster: Cluster, route: Route, clock: Clock | None = None) -> None:
        self._cluster, self._route, self._clock = cluster, route, clock or Clock()
        self._settings, self._translator = route.settings, Translator(route, self._sample)
        self._topic: Topic | None = None
        self.status = Status(clock=self._clock, topic=route.from_topic, group=route.consumer_group)
        self._n_events, self._skipped = 0, Counter[str]()
        self._has_caught_up = False
        self._last_warning = ""
        self._failures = Counter[tuple[int, int]]()  # by partition, and the offset from which it was read

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set. Raises where only an operator can help."""
        self._stop, self._backoff_s = stop, FIRST_BACKOFF_S
        while not stop.is_set():
            try:
                self._run_from_committed()
            except (Unavailable, DeliveryFailed, _StartAgain) as error:
                self._back_off(error)
        log.info("stopped: %s", self._summary())

    def _back_off(self, error: Exception) -> None:
        warning = f"{error}; {'stopping' if self._stop.is_set() else 'trying again'}"
        if self.status.ready or warning != self._last_warning:  # a long wait must not fill the log
            log.warning("%s", warning)
        self._last_warning = warning
        self.status.ready = self.status.idle = False
        self._tick()
        self._clock.wait(self._stop, self._backoff_s)
        self._backoff_s = min(2 * self._backoff_s, MAX_BACKOFF_S)

    def _run_from_committed(self) -> None:
        cluster, route = self._cluster, self._route
        self._topic = self._describe()
        self._created: set[str] = set()
        self._keep_timestamps: set[str] = set()
        self._create(route.settings.rejects)
        for question in () if route.mapping.question else self._translator.questions:
            self._create(question_topic(route.settings.topic, question))
        with ExitStack() as stack:
            self._source = stack.enter_context(closing(cluster.source(route.from_topic)))
            self._sink = stack.enter_context(closing(cluster.sink()))
            membership = cluster.join(
                route.from_topic, route.consumer_group, route.settings.session_timeout_s
            )
            self._membership = stack.enter_context(closing(membership))
            self._index = stack.enter_context(closing(RowIndex()))
            self._cleanup = stack
            self._index_source: Source | None = None  # until a row gives up a vote
            self._open_rows: set[int] = set()  # whose retractions have yet to be sent
            self._sent: Offsets = {}  # how far each of this member's partitions has been given to the sink
            self._began: Offsets = {}
            self._committed: Offsets = {}
            self._next_commit = self._next_survey = 0.0
            try:
                while not self._stop.is_set():
                    self._step()
                self._leave()
            except DeliveryFailed as error:
                self._count_failure(error)
                raise

    def _count_failure(self, error: DeliveryFailed) -> None:
        """Stop if the same records keep failing, since each try repeats all the events that did arrive."""
        stuck = self._began.items() - self._source.positions().items()  # leaves out those that gave no record
        self._failures = Counter({place: self._failures[place] + 1 for place in stuck})
        if MAX_DELIVERIES in self._failures.values():
            raise StreamraschError(
                f"{error}. That was the last of {MAX_DELIVERIES} tries. Nothing is lost: mend the topic's settings or "
                "this account's permissions, and start ingest again"
            )

    def _step(self) -> None:
        self._tick()
        partitions = self._membership.assignment()
        if partitions is None:  # The group is dividing the partitions afresh.
            self._confirm()
            self._commit()
            self._survey()
            self._clock.wait(self._stop, POLL_S)
            return
        if partitions != self._sent.keys():
            self._assign(partitions)
        self._survey()
        self._settle_open_rows()
        if len(self._open_rows) > MAX_OPEN_ROWS:
            return
        try:
            records = self._source.poll(0 if self._open_rows else POLL_S, self._route.batch)
        except OffsetsLost as error:
            self._skip_lost(error)
            return
        # The last batch is on its way to the broker while this one is translated.
        translated = self._translate(records)
        self._confirm()
        if self._clock.now() >= self._next_commit:
            self._commit()
        self._send(translated)
        self._open_rows |= translated.open_rows
        self._sent = self._source.positions()
        if records:
            self.status.records += len(records)
            self.status.idle, self._backoff_s = False, FIRST_BACKOFF_S

    # Reading

    def _describe(self) -> Topic:
        if not (topic := self._cluster.describe(self._route.from_topic)):
            raise Unavailable(f"there is no topic {self._route.from_topic} yet")
        return topic

    def _assign(self, partitions: set[int]) -> None:
        self._confirm()
        route = self._route
        starts = self._cluster.start_offsets(route.from_topic)
        known = starts | self._cluster.group_offsets(route.from_topic, route.consumer_group) | self._sent
        self._sent = self._began = {partition: known[partition] for partition in partitions}
        self._source.assign(self._sent)
        self._next_survey = 0.0
        log.info(
            "reading %s, partitions %s, in the group %s",
            route.from_topic,
            sorted(partitions),
            self.status.group,
        )

    def _sample(self) -> Iterator[Records]:
        """The topic's first records and its latest."""
        cluster, topic = self._cluster, self._route.from_topic
        starts, ends = cluster.start_offsets(topic), cluster.end_offsets(topic)
        heads = {p: min(start + SAMPLE_RECORDS, ends[p]) for p, start in starts.items()}
        tails = {p: max(ends[p] - SAMPLE_RECORDS, head) for p, head in heads.items()}
        with closing(cluster.source(topic)) as source:
            for stretch in ((starts, heads), (tails, ends)):
                with suppress(OffsetsLost):  # They expired just now.
                    for records in read_between(source, *stretch):
                        self._tick()
                        if self._stop.is_set():
                            raise Unavailable("the last records were not translated")
                        yield records

    def _skip_lost(self, error: OffsetsLost) -> None:
        self._follow_topic()
        if not self._settings.resume_from_earliest:
            advice = "to go on with those that are left, give --resume-from-earliest"
            raise StreamraschError(f"{error}: unread records have expired, or it was made again; {advice}")
        log.warning("%s; going on from the earliest record", error)
        starts = self._cluster.start_offsets(self._route.from_topic)
        ends = self._cluster.end_offsets(self._route.from_topic, False)
        self._sent = {p: at if starts[p] <= at <= ends[p] else starts[p] for p, at in self._sent.items()}
        self._source.assign(self._sent)

    def _follow_topic(self) -> None:
        # A topic that was made again is read from its start, as Kafka deletes a topic's offsets with it.
        if self._describe() != self._topic:
            raise _StartAgain(f"the topic {self._route.from_topic} has new partitions, or was made again")

    def _survey(self) -> None:
        """Now and then ask the broker about the topic, for the probes and the metrics."""
        status = self.status
        if self._clock.now() < self._next_survey:
            return
        try:
            self._follow_topic()
            ends = self._cluster.end_offsets(self._route.from_topic)
            committed = self._cluster.group_offsets(self._route.from_topic, self._route.consumer_group)
        except Unavailable as error:
            if status.ready:
                log.warning("%s; waiting", error)
            status.ready = status.idle = False
        else:
            # A commit may fail with no word. Taking the broker's view makes the next one try again.
            self._committed = {p: committed[p] for p in self._sent if p in committed}
            status.lag = {p: max(ends[p] - at, 0) for p, at in self._sent.items()}
            status.ready = True
            status.idle = bool(self._sent) and self._committed == self._sent and not any(status.lag.values())
            if status.idle and not self._has_caught_up:
                self._has_caught_up = True
                log.info("caught up: %s", self._summary())
        self._next_survey = self._clock.now() + self._settings.metadata_every_s

    def _translate(self, records: Records) -> Translated:
        """It waits in the group for the schema registry or a telling value, as no other member would do better."""
        while True:
            try:
                return self._translator.translate(records, self._clock.since_1970_ms())
            except Unavailable as error:
                if self._stop.is_set():
                    raise
                self._back_off(error)

    # Votes that several rows may hold

    def _settle_open_rows(self) -> None:
        """Once the index has the whole topic, send what stands of the votes that these rows gave up.

        Another bridge may send a newer change of such a vote just before this one's word arrives. That change is then
        in the topic, so this looks again after each delivery, until it finds nothing new.
        """
        sent: dict[Vote, Holding] = {}
        while self._open_rows:
            self._confirm()
            if not self._follow_with_index():
                return
            votes = sent or self._index.given_up_by(self._open_rows)
            news = {vote: held for vote in votes if (held := self._index.standing(vote)) != sent.get(vote)}
            self._send(self._translator.restate(news, self._clock.since_1970_ms()))
            if not (sent := news):
                self._open_rows.clear()

    def _follow_with_index(self) -> bool:
        """Read on in all partitions for a moment. Returns whether that reached their ends."""
        cluster, topic = self._cluster, self._route.from_topic
        if not (source := self._index_source):
            log.info("reading %s from its start, to see which rows hold which votes", topic)
            starts = cluster.start_offsets(topic)
            source = self._index_source = self._cleanup.enter_context(closing(cluster.source(topic)))
            source.assign(starts)
        ends, deadline = cluster.end_offsets(topic), self._clock.now() + INDEXING_S
        while any(at < ends[partition] for partition, at in source.positions().items()):
            if self._clock.now() > deadline:
                return False
            try:
                records = source.poll(POLL_S, self._route.batch)
            except OffsetsLost as error:
                raise _StartAgain(str(error)) from None
            self._translator.index(records, self._index, self._clock.since_1970_ms())
        return True

    # Writing

    def _create(self, topic: str) -> None:
        if topic in self._created:
            return
        if topic == self._settings.rejects:
            self._cluster.create_topic(topic, self._route.partitions, False)
        else:
            create_ratings_topic(self._cluster, topic, self._route.partitions)
        self._created.add(topic)

    def _check_keeps_timestamps(self, topic: str) -> None:
        self._create(topic)
        if self._cluster.inspect(topic).configs.get("message.timestamp.type") == "LogAppendTime":
            raise StreamraschError(
                f"the topic {topic} would give untimed events the time of their copying, so that old ones beat newer "
                "ones; set its message.timestamp.type=CreateTime"
            )
        self._keep_timestamps.add(topic)

    def _send(self, translated: Translated) -> None:
        route = self._route
        for topic in translated.untimed - self._keep_timestamps:
            self._check_keeps_timestamps(topic)
        for parcel in translated.parcels:
            self._create(parcel.topic)
            self._sink.send(*parcel)
            self._n_events += len(parcel.keys)
        self._skipped += translated.skipped
        if translated.rejects:
            messages = [
                encode_reject(route.from_topic, *reject, route.settings.format)
                for reject in translated.rejects
            ]
            self._sink.send(
                route.settings.rejects, [key for key, _ in messages], [value for _, value in messages]
            )
            self.status.count_rejects(translated.rejects)

    def _confirm(self) -> None:
        """Wait until the broker has all that was sent."""
        began = self._clock.now()
        while not self._sink.flush(POLL_S):
            self._tick()
            if self._clock.now() - began > PATIENCE_S:
                if self._stop.is_set():
                    raise Unavailable(
                        "Kafka has not confirmed the last events, so the next start sends them again"
                    )
                if self.status.ready:
                    log.warning("the broker has not answered for %.0f s; waiting", PATIENCE_S)
                self.status.ready = False

    def _commit(self) -> None:
        """Only after `_confirm`."""
        if self._open_rows:  # The next reader must come upon them again.
            return
        if self._sent != self._committed:
            self._membership.commit(self._sent)
            self._committed = self._sent
        self._next_commit = self._clock.now() + self._route.commit_every_s
        self.status.last_checkpoint = self._clock.now()

    def _leave(self) -> None:
        """Commit, and wait a little for that to arrive, so that the next reader repeats nothing."""
        self._settle_open_rows()
        self._confirm()
        self._commit()
        route, deadline = self._route, self._clock.now() + PATIENCE_S
        with suppress(Unavailable):
            while self._clock.now() < deadline:
                if (
                    self._committed.items()
                    <= self._cluster.group_offsets(route.from_topic, route.consumer_group).items()
                ):
                    return
                self._clock.sleep(POLL_S)

    # Reporting

    def _tick(self) -> None:
        self.status.last_tick = self.status.checked_at = self._clock.now()  # A bridge has no items to check.

    def _summary(self) -> str:
        counts = {"records read": self.status.records, "events sent": self._n_events, **self._skipped}
        counts["rejected"] = sum(self.status.rejects.values())
        return ", ".join(f"{count:,} {what}" for what, count in counts.items())
