"""A `Source` and a `Sink` on kafka-python.

kafka-python looks after connections, retries, checksums and transactions. Its Python work for each single
record is slow, and is bypassed with the help of `patches`: fetched batches are split by a kernel, and one
future reports on all the records of a batch that is sent.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors

from streamrasch.core.errors import StreamraschError
from streamrasch.kafka.batch import (
    ALL_READ,
    BASE_OFFSET,
    N_RECORDS,
    PARTITION,
    WIDTH,
    Records,
    partitions_of,
    split_batches,
)
from streamrasch.kafka.clients import patches
from streamrasch.kafka.clients.connector import Connector, describe, in_background
from streamrasch.kafka.clients.source import FETCH_WAIT_MS, BufferedSource
from streamrasch.kafka.ports import DeliveryFailed, Fenced, Offsets

# These three hold for confluent-kafka too.
BATCH_BYTES = 256 << 10  # a quarter of the largest batch that a topic accepts by default
TRANSACTION_TIMEOUT_MS = 30_000
TOPIC_WAIT_S = 30  # a send fails if its topic has not appeared in the cluster's metadata after this long

_MAX_BATCHES = 5000  # in one poll; high, because some producers put each record in a batch of its own
_MAX_FETCH_BYTES = 16 << 20
_MAX_REQUEST_BYTES = 4 << 20
_MAX_BLOCK_MS = 250  # the longest that a call to the producer waits, as for a topic's metadata


class PythonSource(BufferedSource):
    def __init__(self, connector: Connector, topic: str, group: str | None) -> None:
        self._connector = connector
        self._consumer = connector.open(
            KafkaConsumer,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_wait_ms=FETCH_WAIT_MS,
            fetch_max_bytes=_MAX_FETCH_BYTES,
            metrics_enabled=False,
        )
        patches.fetch_whole_batches(self._consumer)
        super().__init__(connector, topic, group)

    def _seek(self, positions: Offsets) -> None:
        self._places = {partition: TopicPartition(self.topic, partition) for partition in positions}
        self._consumer.assign(list(self._places.values()))
        self._consumer.resume(*self._places.values())
        for partition, offset in positions.items():
            self._consumer.seek(self._places[partition], offset)

    def _stop_fetching(self, partitions: set[int], resumed: set[int]) -> None:
        self._consumer.pause(*map(self._places.get, partitions))
        self._consumer.resume(*map(self._places.get, resumed))

    def _fetch(self, timeout_s: float) -> None:
        with self._connector.plain_errors():
            try:
                for place, batches in self._consumer.poll(timeout_s * 1000, _MAX_BATCHES).items():
                    self._hold(place.partition, self._split(place, batches))
                for partition, place in self._places.items():
                    self._reached(partition, self._consumer.position(place, timeout_ms=0) or 0)
            except errors.OffsetOutOfRangeError as error:
                raise self._offsets_lost([place.partition for place in error.args[0]]) from None
            except errors.LogTruncationError as error:
                raise self._offsets_lost([place.partition for place in error.divergent_offsets]) from None
            except errors.UnsupportedCodecError as error:
                raise StreamraschError(f"{error}: pip install lz4 python-snappy zstandard") from None
            except errors.CorruptRecordError as error:
                raise StreamraschError(f"the topic {self.topic} is damaged: {error}") from None

    @staticmethod
    def _split(place: TopicPartition, fetched: list[Any]) -> Records:
        batches: list[patches.WholeBatch] = [each.value for each in fetched]
        data = np.frombuffer(b"".join([batch.body() for batch in batches]), np.uint8)
        headers = np.array([batch.header() for batch in batches], np.int64)
        rows = np.zeros((headers[:, N_RECORDS].sum(), WIDTH), np.int64)
        rows[:, PARTITION] = place.partition
        if (corrupt := split_batches(data, headers, rows)) != ALL_READ:
            where = f"offset {headers[corrupt, BASE_OFFSET]} of partition {place.partition}"
            raise errors.CorruptRecordError(f"the batch at {where} cannot be read")
        return Records(data, rows)

    def ends(self) -> Offsets:
        ends = {partition: self._consumer.highwater(self._places[partition]) for partition in self._held}
        return {partition: end for partition, end in ends.items() if end is not None}

    def _close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=0)


class _Unrouted(NamedTuple):
    """The arguments of one call to `send`."""

    since: float  # when it was made, by `time.monotonic`
    topic: str
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    times: Sequence[int]
    partition: int | None


class PythonSink:
    """A record passes through two queues.

    It is unrouted until its topic's number of partitions is known, so that one can be chosen for it. It is
    then given to the producer, and is unconfirmed until the broker has answered.
    """

    def __init__(self, connector: Connector, transactional_id: str | None) -> None:
        self._producer = connector.open(
            KafkaProducer,
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=TRANSACTION_TIMEOUT_MS,
            batch_size=BATCH_BYTES,
            linger_ms=1,  # so that one send to several partitions leaves as one request
            max_request_size=_MAX_REQUEST_BYTES,
            max_block_ms=_MAX_BLOCK_MS,
            metrics_enabled=False,
        )
        patches.never_split_batches(self._producer)
        self._transactional = transactional_id is not None
        self._in_transaction = False
        self._committing: Future | None = None
        self._unrouted: deque[_Unrouted] = deque()
        self._unconfirmed: deque[tuple[Future, int]] = deque()  # each batch's future and number of records
        self._in_flight = 0
        self._failure: DeliveryFailed | None = None
        if self._transactional:
            patches.stay_fenced(self._producer)
            self._take_transactional_id()

    def _take_transactional_id(self) -> None:
        """Fence any earlier producer with this id. Each try gives up after `_MAX_BLOCK_MS`, so it is repeated."""
        deadline = time.monotonic() + TRANSACTION_TIMEOUT_MS / 1000
        while True:
            try:
                return self._producer.init_transactions()
            except errors.KafkaError as error:
                if not isinstance(error, errors.KafkaTimeoutError) or time.monotonic() > deadline:
                    self.close()
                    raise

    def send(
        self,
        topic: str,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        ts: int | Sequence[int] = 0,
        partition: int | None = None,
    ) -> None:
        with self._failing_for_good():
            if keys:
                times = [ts] * len(keys) if isinstance(ts, int) else ts
                self._unrouted.append(_Unrouted(time.monotonic(), topic, keys, values, times, partition))
                self._in_flight += len(keys)
            self._route()

    def in_flight(self) -> int:
        with self._failing_for_good():
            self._route()
            self._confirm(deadline=0)
        return self._in_flight

    def flush(self, timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        with self._failing_for_good():
            self._route()
            while self._unrouted and time.monotonic() < deadline:
                self._route()
            # The producer's own `flush` returns normally even after a failed delivery, so ask the futures.
            self._confirm(deadline)
            if self._in_flight:
                return False
            if self._in_transaction:
                # A commit has no timeout, so it runs in the background, where the next call finds it.
                self._committing = self._committing or in_background(self._producer.commit_transaction)
                if not wait([self._committing], max(deadline - time.monotonic(), 0)).done:
                    return False
                self._committing.result()
                self._committing, self._in_transaction = None, False
        return True

    def commit_nothing(self, places: Iterable[TopicPartition]) -> None:
        """Write a marker to each of these partitions. It ends whatever this sink's id has left open there."""
        with self._failing_for_good():
            self._producer.begin_transaction()
            self._in_transaction = True
            for place in places:
                patches.add_to_transaction(self._producer, place)
        self.flush(TRANSACTION_TIMEOUT_MS / 1000)

    def close(self) -> None:
        patches.close_without_flushing(self._producer)

    def _route(self) -> None:
        """Give the unrouted records to the producer, in order, up to the first whose topic is not yet known."""
        while self._unrouted:
            since, topic, keys, values, times, given = self._unrouted[0]
            try:
                n_partitions = len(self._producer.partitions_for(topic))
            except errors.KafkaTimeoutError:
                if time.monotonic() - since > TOPIC_WAIT_S:
                    raise errors.UnknownTopicOrPartitionError(topic) from None
                return
            self._unrouted.popleft()
            if self._transactional and not self._in_transaction:
                self._producer.begin_transaction()
                self._in_transaction = True
            by_partition: dict[int, list] = {}
            partitions = partitions_of(keys, n_partitions).tolist() if given is None else [given] * len(keys)
            now = time.time_ns() // 1_000_000
            for partition, ts, key, value in zip(partitions, times, keys, values, strict=True):
                by_partition.setdefault(partition, []).append((ts or now, key, value))
            for partition, records in by_partition.items():
                place = TopicPartition(topic, partition)
                self._unconfirmed.extend(patches.send_in_batches(self._producer, place, records))

    def _confirm(self, deadline: float) -> None:
        """Count off the batches that the broker has confirmed, waiting until `deadline`. Raises if one failed."""
        while self._unconfirmed:
            future, n_records = self._unconfirmed[0]
            if not wait([future], max(deadline - time.monotonic(), 0)).done:
                return
            future.result()
            self._unconfirmed.popleft()
            self._in_flight -= n_records

    @contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        """Turn an error into `Fenced` or `DeliveryFailed`, and raise that again in every later call."""
        if self._failure:
            raise self._failure
        try:
            yield
        except errors.KafkaError as error:
            causes = (error, *error.args, patches.transaction_error(self._producer))
            if any(
                isinstance(c, errors.ProducerFencedError | errors.InvalidProducerEpochError) for c in causes
            ):
                self._failure = Fenced("a newer producer has taken over, or the transaction timed out")
            else:
                self._failure = DeliveryFailed(f"Kafka did not take a record: {describe(error)}")
            raise self._failure from error
