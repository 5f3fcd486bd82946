"""All that changes kafka-python's behaviour, or uses a name that it does not document.

Any release of kafka-python may move these names, which is why its version has an upper bound. Each one is
listed in tests/kafka/test_patches.py, which names any that has moved. The other modules use only kafka-python's
public API and the public names of this module.

A patch stays only if it mends a fault of kafka-python 3.0, or gains at least 25% in speed. Each says which,
after "Fault" or "Speed". `python -m bench.patches` measures the gains.

A batch, here, is Kafka's own unit of storage: some records of one partition, under one header.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.consumer.fetcher import Fetcher
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.net.selector import NetworkSelector
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from streamrasch.core.errors import StreamraschError

T = TypeVar("T")

OnConnect = Callable[[Exception | None], None]  # is given why an attempt to connect failed, or None


# Connecting


def open_client(kind: Callable[..., T], on_connect: OnConnect, **options: Any) -> T:
    """Make a consumer, producer or admin client that uses the patched network classes below."""
    networks = []

    def make_network(**config: Any) -> KafkaNetClient:
        selector = NetworkSelector(**config)
        network = _Network(selector, _Connections(selector, on_connect, **config))
        networks.append(network)
        return network

    try:
        return kind(kafka_client=make_network, **options)
    except Exception:
        # Fault: a constructor that fails leaves its network's thread and sockets open.
        for network in networks:
            network.close()
        raise


class _Network(KafkaNetClient):
    def await_ready(self, node_id: Any, timeout_ms: float = 30_000) -> bool:
        """Return False if the broker is not ready, where kafka-python raises.

        Fault: its own producer expects False. On the exception it drops the request that it was about to
        send, and its transaction then never ends.
        """
        try:
            return super().await_ready(node_id, timeout_ms)
        except errors.KafkaConnectionError:
            return False


class _Connections(KafkaConnectionManager):
    """Reports how each attempt to connect ended.

    Fault: kafka-python only logs the cause, such as a wrong password, and later raises a timeout that hides it.
    """

    def __init__(self, selector: NetworkSelector, on_connect: OnConnect, /, **config: Any) -> None:
        super().__init__(selector, **config)
        self.on_connect = on_connect
        # Fault: the clients accept this setting, but do not pass it on. While it is true, merely asking about
        # a deleted topic would create it again, empty.
        self.cluster.config["allow_auto_create_topics"] = False

    async def _connect(self, node: Any, conn: Any, *args: Any, **options: Any) -> None:
        conn.init_future.add_callback(lambda _: self.on_connect(None)).add_errback(self.on_connect)
        await super()._connect(node, conn, *args, **options)

    async def _build_transport(self, *args: Any, **options: Any) -> Any:
        """Fault: it drops what it reads together with the end of the stream, such as the refusal of a password."""
        transport = await super()._build_transport(*args, **options)
        receive = transport._sock_recv

        def data_first() -> tuple[bytes, Exception | None]:
            data, error = receive()
            return data, None if data else error  # the next read finds the end again

        transport._sock_recv = data_first
        return transport


class TokenProvider(AbstractTokenProvider):
    """Gives kafka-python a token whenever a connection logs in, or logs in again.

    This is no patch, but the documented way to give tokens. Only its base class lies in an inner module.
    """

    def __init__(self, get_token: Callable[[], str], extensions: dict[str, str]) -> None:
        self.get_token, self.pairs = get_token, extensions

    def token(self) -> str:
        try:
            return self.get_token()
        except StreamraschError as error:
            # After an error of this kind the client connects again, so it outlives an outage of the endpoint.
            raise errors.KafkaConnectionError(str(error)) from error

    def extensions(self) -> dict[str, str]:
        return self.pairs


# Reading


def fetch_whole_batches(consumer: KafkaConsumer) -> None:
    """Make `consumer.poll` return one record for each batch, with a `WholeBatch` as its value.

    Speed: kafka-python would spend about 10 µs of Python on each record. With this, `replay` is twice as fast.
    Fault: it takes a header key that is not UTF-8 for a corrupt record, and cannot read on past it.

    It still verifies checksums, skips aborted transactions and keeps the consumer's position. The three
    classes below are parts of this patch.
    """
    consumer._fetcher.PartitionRecords = _PartitionBatches


class WholeBatch(DefaultRecordBatch):
    """A batch that kafka-python takes to hold a single record, whose value is the batch itself.

    That record has the batch's last offset, so that the consumer's position moves past the whole batch.
    """

    __slots__ = ()  # an object can change its class only to one with the same slots

    def __iter__(self) -> Iterator[DefaultRecord]:
        self._maybe_uncompress()
        # The arguments are the size, offset, timestamp, type of timestamp, key, value and headers.
        yield DefaultRecord(self.size_in_bytes, self.last_offset, 0, 0, None, self, ())

    def __len__(self) -> int:
        """The size of the body in bytes. kafka-python takes the length of every value."""
        return len(self._buffer) - self._pos

    def body(self) -> memoryview:
        """The bytes of the records, uncompressed, without the batch's header."""
        return memoryview(self._buffer)[self._pos :]

    def header(self) -> tuple[int, ...]:
        """The batch's row in the `headers` that `split_batches` takes."""
        timed_by_broker = self.timestamp_type == self.LOG_APPEND_TIME
        timestamp = self.max_timestamp if timed_by_broker else self.first_timestamp
        return len(self), self.records_count, self.base_offset, timestamp, timed_by_broker


class _WholeBatches:
    """Wraps kafka-python's reader of fetched batches, and turns each into a `WholeBatch` without a copy."""

    def __init__(self, reader: Any) -> None:
        self.reader = reader

    def next_batch(self) -> WholeBatch | None:
        batch = self.reader.next_batch()
        if batch is not None:
            if not isinstance(batch, DefaultRecordBatch):
                raise StreamraschError("records from before Kafka 0.11 need --client confluent-kafka")
            batch.__class__ = WholeBatch
        return batch


class _PartitionBatches(Fetcher.PartitionRecords):
    """What one fetch brought for one partition, read as whole batches."""

    def __init__(self, offset: int, place: TopicPartition, reader: Any, **options: Any) -> None:
        super().__init__(offset, place, _WholeBatches(reader), **options)

    def _contains_abort_marker(self, batch: WholeBatch) -> bool:
        """Compaction can remove the marker that ends a transaction, and keep its empty batch.

        Fault: kafka-python would raise `StopIteration` on such a batch.
        """
        return batch.records_count > 0 and super()._contains_abort_marker(batch)


# Writing


def send_in_batches(
    producer: KafkaProducer,
    place: TopicPartition,
    records: Sequence[tuple[int, bytes | None, bytes | None]],
) -> Iterator[tuple[Future, int]]:
    """Queue timestamps, keys and values for one partition. Yields each batch's future and number of records.

    Speed: the public `send` makes a future for every record. So only the first record of a batch goes through
    it, and the rest are appended to that batch directly, which speeds `run`'s catch-up by 50%. The
    producer must have been given to `never_split_batches`.
    """
    accumulator = producer._accumulator  # holds the batches that have not yet left
    at = 0
    while at < len(records):
        first, (timestamp_ms, key, value) = at, records[at]
        future: Future = Future()  # kafka-python's own has no documented way to ask whether it is done
        sent = producer.send(place.topic, value, key, None, place.partition, timestamp_ms)
        sent.add_callback(future.set_result).add_errback(future.set_exception)
        at += 1
        with accumulator._tp_lock(place):
            if waiting := accumulator._batches[place]:  # empty if the batch has left already
                append = waiting[-1].records.append  # returns None once the batch is full
                while at < len(records) and append(*records[at]):
                    at += 1
        yield future, at - first


def never_split_batches(producer: KafkaProducer) -> None:
    """Make a batch that is too large for its topic fail whole.

    Speed, as a part of `send_in_batches`: kafka-python would send it again in halves. The batch's one future
    would then report on the first half alone, and the loss of the second would go unnoticed.
    """
    producer._sender._can_split = lambda *_: False


def stay_fenced(producer: KafkaProducer) -> None:
    """Make a transactional producer that has been fenced give up.

    Fault: kafka-python asks for a new epoch when a batch is refused for its old one, and so can fence its successor.
    """
    producer._transaction_manager._supports_epoch_bump = lambda: False


def transaction_error(producer: KafkaProducer) -> Exception | None:
    """What broke the producer's transaction.

    Fault: later calls raise a general error that gives it only as text, so being fenced looks like any failure.
    """
    return producer._transaction_manager.last_error


def add_to_transaction(producer: KafkaProducer, place: TopicPartition) -> None:
    """Have the open transaction's marker written to this partition too.

    Fault: Apache Kafka can lose a marker (KAFKA-20734), and kafka-python's own remedy can only abort, which would
    drop records that were committed. Its public way to add a partition is to send a record, which users would see.
    """
    producer._transaction_manager.maybe_add_partition_to_transaction(place)


def close_without_flushing(producer: KafkaProducer) -> None:
    """Stop the producer at once, and drop what it has not sent.

    Fault: the public `close` flushes first. If the broker is down, that raises before anything has been closed.
    """
    producer._closed = True
    producer._sender.force_close()
    producer.close()  # now it only removes the producer's handler for the exit of the process


# Consumer groups


class Assignor(CooperativeStickyAssignor):
    """Divides a topic's partitions among a group's members, and moves as few as it can.

    A member that joins again tells the group which partitions it had. This class first forgets lost ones.
    Fault: kafka-python claims them even after the member was expelled, when they already belong to another.
    """

    was_expelled: Callable[[], bool]  # set by `GroupCoordinator`

    def metadata(self, topics: Any) -> Any:
        if self.was_expelled():
            self.member_assignment = None
        return super().metadata(topics)


class GroupCoordinator:
    """The part of a consumer that keeps it in its group, for use without the rest.

    The public way to stay in a group is `KafkaConsumer.poll`, which also fetches records.
    Fault: it starts to join all over again if the broker's answer arrives between two short calls. And a
    process that was suspended past its session still reports its partitions, which `last_heartbeat_at` exposes.
    """

    def __init__(self, consumer: KafkaConsumer, assignor: Assignor) -> None:
        self.inner = consumer._coordinator
        # A generation is one division of the partitions. A member that is in none has a negative number.
        assignor.was_expelled = lambda: self.inner.group_metadata().generation_id < 0

    def must_rejoin(self) -> bool:
        return self.inner.need_rejoin()

    def join_if_needed(self, timeout_ms: float) -> bool:
        """Returns False if the time ran out first."""
        return self.inner.poll(timeout_ms)

    def last_heartbeat_at(self) -> float:
        """When the broker last answered a heartbeat, by `time.monotonic`."""
        return self.inner.heartbeat.last_receive
