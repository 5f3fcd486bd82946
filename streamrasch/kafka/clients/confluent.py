"""A `Source` and a `Sink` on confluent-kafka, which wraps the C library librdkafka.

Error codes such as `KafkaError._FENCED` are public. Their underscore means that the error arises in the
client, and not in the broker.
"""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from streamrasch.core.errors import StreamraschError
from streamrasch.kafka.batch import BAD_HEADER, Records
from streamrasch.kafka.clients.connector import CLIENT_ID, RECONNECT_MAX_MS, Connector, close_promptly
from streamrasch.kafka.clients.kafka_python import BATCH_BYTES, TOPIC_WAIT_S, TRANSACTION_TIMEOUT_MS
from streamrasch.kafka.clients.source import FETCH_WAIT_MS, BufferedSource
from streamrasch.kafka.ports import DeliveryFailed, Fenced, Offsets, Unavailable

_MAX_RECORDS = 16_384  # taken from the client in one fetch
_milliseconds = itemgetter(1)  # `Message.timestamp` gives the kind of timestamp, and then the time
_MIN_COMMIT_WAIT_S = 0.01
_INIT_TRY_S = 0.25
_TOKEN_LIFE_SHARE = 0.25
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)
_UNREADABLE = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError._BAD_MSG,
    KafkaError._BAD_COMPRESSION,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError.MSG_SIZE_TOO_LARGE,
)


def _open(kind: Any, connector: Connector, options: dict[str, Any]) -> Any:
    settings = connector.settings
    config: dict[str, Any] = {
        "bootstrap.servers": ",".join(settings.server_list),
        "client.id": CLIENT_ID,
        "reconnect.backoff.max.ms": RECONNECT_MAX_MS,
        "socket.nagle.disable": True,
        "allow.auto.create.topics": False,
        "log_level": 0,  # or librdkafka would write its own log to standard error
        "security.protocol": settings.protocol,
        "ssl.ca.location": settings.ca_file,
        "ssl.certificate.location": settings.cert_file,
        "ssl.key.location": settings.key_file,
        "ssl.key.password": settings.key_password,
        "sasl.mechanism": settings.sasl_mechanism,
        "sasl.username": settings.username,
        "sasl.password": settings.password,
    }
    if tokens := connector.tokens:
        connector.check_login()

        def give_token(_: str) -> tuple[str, float, str, dict[str, str]]:
            """The third value names the client, and only librdkafka itself sees it."""
            token = tokens.current()
            # librdkafka would ask again only just before it must log in again, and may then be too late.
            # An earlier expiry makes it ask in good time.
            expires_at = time.time() + _TOKEN_LIFE_SHARE * (token.expires_at - time.time())
            return token.value, expires_at, CLIENT_ID, settings.extension_map

        config["oauth_cb"] = give_token
    try:
        return kind({key: value for key, value in (config | options).items() if value is not None})
    except KafkaException as error:
        raise StreamraschError(f"confluent-kafka cannot start: {error.args[0].str()}") from None


class ConfluentSource(BufferedSource):
    def __init__(self, connector: Connector, topic: str, group: str | None) -> None:
        options = {
            "group.id": group or CLIENT_ID,  # required, though nothing is joined or committed here
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "check.crcs": True,
            # Ask for a notice at the end of a partition. Without it, a position would never move past
            # transaction markers, or gaps left by compaction, that follow the last record.
            "enable.partition.eof": True,
            "fetch.wait.max.ms": FETCH_WAIT_MS,
            "fetch.queue.backoff.ms": 5,  # by default, a full queue stops fetching for a second
        }
        self._consumer = _open(Consumer, connector, options)
        super().__init__(connector, topic, group)

    def _places(self, partitions: Any) -> list[TopicPartition]:
        return [TopicPartition(self.topic, partition) for partition in partitions]

    def _seek(self, positions: Offsets) -> None:
        self._consumer.resume(self._consumer.assignment())  # `assign` alone would leave them paused
        self._consumer.assign([TopicPartition(self.topic, p, offset) for p, offset in positions.items()])

    def _stop_fetching(self, partitions: set[int], resumed: set[int]) -> None:
        self._consumer.pause(self._places(partitions))
        self._consumer.resume(self._places(resumed))

    def _fetch(self, timeout_s: float) -> None:
        # Wait for one message, and then take what else is there. Given a timeout, `consume` would wait until
        # it had all `_MAX_RECORDS`.
        if (first := self._consumer.poll(timeout_s)) is None:
            return
        with _without_garbage_collection():
            records, notices = _to_records([first, *self._consumer.consume(_MAX_RECORDS, 0)])
        for partition in np.flatnonzero(np.bincount(records.partition)).tolist():
            self._hold(partition, records.take(records.partition == partition))
        for notice in notices:
            self._handle_notice(notice)

    def _handle_notice(self, notice: Any) -> None:
        """Act on a message that holds an error in place of a record. librdkafka retries the errors left out."""
        error = notice.error()
        if error.code() == KafkaError._PARTITION_EOF:
            self._reached(notice.partition(), notice.offset())
        elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            raise self._offsets_lost([notice.partition()])
        elif error.fatal() or error.code() in _UNREADABLE:
            raise StreamraschError(f"cannot read the topic {self.topic}: {error.str()}")

    def ends(self) -> Offsets:
        marks = {
            p.partition: self._consumer.get_watermark_offsets(p, cached=True)
            for p in self._places(self._held)
        }
        return {partition: high for partition, (_, high) in marks.items() if high >= 0}

    def _close(self) -> None:
        self._consumer.close()


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Making thousands of message objects would trigger Python's collector, and double the cost of reading."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _to_records(messages: list[Any]) -> tuple[Records, list[Any]]:
    """Separate the records from the notices, which are messages that librdkafka makes to report an error."""
    if notices := list(filter(Message.error, messages)):
        messages = list(filterfalse(Message.error, messages))

    def integers(column: Iterator[Any]) -> np.ndarray:
        return np.fromiter(column, np.int64, len(messages))

    records = Records.of_columns(
        integers(map(Message.partition, messages)),
        integers(map(Message.offset, messages)),
        integers(map(_milliseconds, map(Message.timestamp, messages))),
        list(map(Message.key, messages)),
        list(map(Message.value, messages)),
    )
    records.rows[_with_bad_headers(messages), BAD_HEADER] = 1
    return records, notices


def _with_bad_headers(messages: list[Any]) -> list[int]:
    """The indices of those that have a header whose key is not UTF-8.

    `Message.headers` raises for such a message. It must not be called on it again, because it would then
    return a list with a null pointer in it. So one iterator is used, which goes on after each failure.
    """
    headers = map(Message.headers, messages)
    asked: list[Any] = []
    bad = []
    while len(asked) < len(messages):
        try:
            asked.extend(headers)
        except (UnicodeDecodeError, SystemError):
            bad.append(len(asked))
            asked.append(None)
    return bad


class ConfluentSink:
    def __init__(self, connector: Connector, transactional_id: str | None) -> None:
        self._errors: list[KafkaError] = []
        errors = self._errors  # if the callback referred to `self`, the producer would outlive `close`
        options = {
            "enable.idempotence": True,
            # Java's hash, where the default is CRC32. Unlike `murmur2_random`, it takes a null key for an empty one.
            "partitioner": "murmur2",
            "linger.ms": 1,
            "batch.size": BATCH_BYTES,
            "queue.buffering.max.messages": 0,  # no limit here, as the caller limits `in_flight`
            "topic.metadata.propagation.max.ms": TOPIC_WAIT_S * 1000,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
        if transactional_id is not None:
            options |= {
                "transactional.id": transactional_id,
                "transaction.timeout.ms": TRANSACTION_TIMEOUT_MS,
            }
        self._producer = _open(Producer, connector, options)
        self._transactional = transactional_id is not None
        self._in_transaction = False
        if self._transactional:
            self._take_transactional_id()

    def _take_transactional_id(self) -> None:
        """Fence any earlier producer with this id. It takes short tries, as only `poll` asks for a token."""
        deadline = time.monotonic() + TRANSACTION_TIMEOUT_MS / 1000
        while True:
            try:
                self._producer.poll(0)
                return self._producer.init_transactions(_INIT_TRY_S)
            except KafkaException as error:
                if error.args[0].code() == KafkaError._TIMED_OUT and time.monotonic() < deadline:
                    continue
                self.close()
                kind = Unavailable if error.args[0].retriable() else StreamraschError
                raise kind(f"cannot start transactions: {error.args[0].str()}") from None

    def send(
        self,
        topic: str,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        ts: int | Sequence[int] = 0,
        partition: int | None = None,
    ) -> None:
        with self._failing_for_good():
            self._producer.poll(0)  # renews a token that has expired while the sink was idle
            if keys and self._transactional and not self._in_transaction:
                self._producer.begin_transaction()
                self._in_transaction = True
            produce, times = self._producer.produce, [ts] * len(keys) if isinstance(ts, int) else ts
            place = -1 if partition is None else partition  # -1 leaves it to the key
            for key, value, timestamp in zip(keys, values, times, strict=True):
                produce(topic, value, key, place, timestamp=timestamp)

    def in_flight(self) -> int:
        with self._failing_for_good():
            self._producer.poll(0)
        return len(self._producer)

    def flush(self, timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        with self._failing_for_good():
            if self._producer.flush(timeout_s) and not self._errors:
                return False
        with self._failing_for_good():
            if self._in_transaction:
                try:
                    self._producer.commit_transaction(max(deadline - time.monotonic(), _MIN_COMMIT_WAIT_S))
                except KafkaException as error:
                    if error.args[0].retriable():
                        return False
                    raise
                self._in_transaction = False
        return True

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge(blocking=False)
            # The producer is closed when its last reference is dropped. That can block, so it is done on
            # another thread.
            last_reference, self._producer = [self._producer], None
            close_promptly(last_reference.clear)

    @contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        """Turn an error into `Fenced` or `DeliveryFailed`, and raise that again in every later call."""
        if not self._errors:
            try:
                yield
            except KafkaException as error:
                self._errors.append(error.args[0])
            except SystemError as error:
                # confluent-kafka may run a delivery callback while it is raising a fatal error. Python then
                # raises SystemError, with the real error as its cause.
                if not isinstance(error.__cause__, KafkaException):
                    raise
                self._errors.append(error.__cause__.args[0])
            except BufferError:
                self._errors.append(KafkaError(KafkaError._QUEUE_FULL))
        if any(error.code() in _FENCED for error in self._errors):
            raise Fenced("a newer producer has taken over, or the transaction timed out")
        if self._errors:
            raise DeliveryFailed(f"Kafka did not take a record: {self._errors[0].str()}")
