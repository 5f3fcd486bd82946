"""A real cluster: its topics and offsets, and the clients for its records."""

import logging
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType

from streamrasch.core.errors import InputError, quote
from streamrasch.kafka.clients.connector import Connector, close_promptly, in_background
from streamrasch.kafka.clients.consumer_groups import KafkaMembership
from streamrasch.kafka.clients.kafka_python import PythonSink, PythonSource
from streamrasch.kafka.connection import KafkaSettings
from streamrasch.kafka.ports import (
    READ,
    WRITE,
    Configs,
    DeliveryFailed,
    Membership,
    Offsets,
    Setup,
    Sink,
    Source,
    Topic,
    Unavailable,
)
from streamrasch.settings import TOPIC_NAME

log = logging.getLogger(__name__)

T = TypeVar("T")

_REQUEST_TIMEOUT_MS = 10_000
_COMMITTED_ONLY = True


class KafkaCluster:
    """A `Cluster` on real brokers. `streamrasch.kafka.ports` says what each method promises."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._connector = Connector(settings)
        self._admin: KafkaAdminClient | None = None
        self._opening: dict[tuple, Future] = {}  # the clients that are still being opened
        self._source: Callable[[Connector, str, str | None], Source] = PythonSource
        self._sink: Callable[[Connector, str | None], Sink] = PythonSink
        if settings.client == "confluent-kafka":
            if not find_spec("confluent_kafka"):
                raise InputError("this client is not installed: pip install confluent-kafka")
            from streamrasch.kafka.clients.confluent import ConfluentSink, ConfluentSource

            self._source, self._sink = ConfluentSource, ConfluentSink

    def describe(self, topic: str) -> Topic | None:
        return self._ask(_describe, _checked(topic))

    def inspect(self, topic: str) -> Setup:
        denied = self._ask(_denied, _checked(topic))
        return Setup(self._ask(_configs, topic), denied)

    def create_topic(
        self, topic: str, partitions: int, compacted: bool, wishes: Configs | None = None
    ) -> None:
        self._ask(_create, _checked(topic), partitions, compacted, wishes or {})

    def start_offsets(self, topic: str) -> Offsets:
        return self._ask(_offsets, _checked(topic), OffsetSpec.EARLIEST, _COMMITTED_ONLY)

    def end_offsets(self, topic: str, committed: bool = True) -> Offsets:
        return self._ask(_offsets, _checked(topic), OffsetSpec.LATEST, committed)

    def offsets_at(self, topic: str, ts: int) -> Offsets:
        # A partition with no record that late answers with a negative offset, and its end is used instead.
        # The ends are asked for first, or a record that arrived between the two requests would be skipped.
        ends = self.end_offsets(topic)
        found = self._ask(_offsets, topic, max(ts, 0), _COMMITTED_ONLY)
        return {
            partition: end if found[partition] < 0 else found[partition] for partition, end in ends.items()
        }

    def group_offsets(self, topic: str, group: str) -> Offsets:
        found = self._ask(KafkaAdminClient.list_group_offsets, group)[group].items()
        return {place.partition: at.offset for place, at in found if place.topic == topic and at.offset >= 0}

    def source(self, topic: str, group: str | None = None) -> Source:
        return self._open(self._source, _checked(topic), group)

    def sink(self, transactional_id: str | None = None) -> Sink:
        return self._open(self._sink, transactional_id)

    def hanging_transactions(
        self, topics: Collection[str], transactional_ids: Collection[str]
    ) -> dict[str, set[TopicPartition]]:
        opened = [each for topic in topics for each in self._ask(_open_transactions, topic)]
        found: dict[str, set[TopicPartition]] = {}
        for name in transactional_ids if opened else ():
            known = self._ask(_transaction, name)
            for each in opened if known else ():
                place, producer_id, _ = each
                is_unknown = producer_id == known.producer_id and place not in known.topic_partitions
                # One that has ended in the usual way since the first question is no longer open.
                if is_unknown and each in self._ask(_open_transactions, place.topic):
                    found.setdefault(name, set()).add(place)
        return found

    def end_hanging_transactions(self, topics: Collection[str], transactional_ids: Collection[str]) -> None:
        for name, places in self.hanging_transactions(topics, transactional_ids).items():
            listed = ", ".join(sorted(f"{place.topic}-{place.partition}" for place in places))
            log.warning("the broker has left a transaction of %s hanging in %s; ending it", name, listed)
            with suppress(DeliveryFailed):  # the next call finds it again
                self._connector.result(in_background(partial(self._commit_nothing, name, places)))

    def _commit_nothing(self, transactional_id: str, places: set[TopicPartition]) -> None:
        with closing(PythonSink(self._connector, transactional_id)) as sink:
            sink.commit_nothing(places)

    def join(self, topic: str, group: str, session_timeout_s: float) -> Membership:
        return self._open(KafkaMembership, _checked(topic), group, session_timeout_s)

    def close(self) -> None:
        while self._opening:
            self._opening.popitem()[1].add_done_callback(_close_if_opened)
        if self._admin:
            close_promptly(self._admin.close)
            self._admin = None

    def _open(self, kind: Callable[..., T], *args: Any) -> T:
        """Open a client in the background, and wait for it for as long as one call may.

        If that is not long enough, the opening goes on, and the next call with the same arguments waits for
        it again. If each call began afresh, a client on a slow link would never finish its handshakes.
        """
        key = (kind, *args)
        future = self._opening.pop(key, None) or in_background(lambda: kind(self._connector, *args))
        self._opening[key] = future
        try:
            opened = self._connector.result(future)
        except Exception:
            if future.done() and future.exception():
                del self._opening[key]
            raise
        del self._opening[key]
        return opened

    def _ask(self, question: Callable[..., T], *args: Any) -> T:
        """Call `question` with the admin client, and limit the wait for its answer."""
        admin = self._admin = self._admin or self._open(_open_admin)
        return self._connector.result(in_background(lambda: question(admin, *args)))


def _checked(topic: str) -> str:
    if not TOPIC_NAME.fullmatch(topic):
        raise InputError(
            f"the topic {quote(topic)} must be 1 to 249 letters, digits, dots, dashes or underscores"
        )
    return topic


def _close_if_opened(future: Future) -> None:
    if not future.exception():
        close_promptly(future.result().close)


def _open_admin(connector: Connector) -> KafkaAdminClient:
    return connector.open(KafkaAdminClient, request_timeout_ms=_REQUEST_TIMEOUT_MS)


def _describe(admin: KafkaAdminClient, topic: str) -> Topic | None:
    (found,) = admin.describe_topics([topic])
    error = errors.for_code(found["error_code"])
    if error is errors.UnknownTopicOrPartitionError:
        return None
    if error is not errors.NoError:
        raise error(topic)
    return Topic(str(found.get("topic_id") or ""), len(found["partitions"]))


def _denied(admin: KafkaAdminClient, topic: str) -> frozenset[str]:
    (found,) = admin.describe_topics([topic])
    allowed = found.get("authorized_operations") or ()
    # Whoever sees a topic may describe it. So a list without that comes from a broker that does not tell.
    if "DESCRIBE" not in allowed:
        return frozenset()
    return frozenset(operation for operation in (READ, WRITE) if operation.upper() not in allowed)


def _configs(admin: KafkaAdminClient, topic: str) -> Configs:
    """The broker answers with no settings where the account may not see them."""
    try:
        found = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)], config_filter="all")
    except errors.IncompatibleBrokerVersion:
        return {}
    return {
        name: entry["value"] for name, entry in found["topic"][topic].items() if entry["value"] is not None
    }


def _create(admin: KafkaAdminClient, topic: str, partitions: int, compacted: bool, wishes: Configs) -> None:
    if _describe(admin, topic):  # look first, so that no permission to create is needed if it exists
        return
    configs = {"cleanup.policy": "compact"} if compacted else {}
    with suppress(errors.TopicAlreadyExistsError):
        try:
            admin.create_topics({topic: {"num_partitions": partitions, "configs": {**configs, **wishes}}})
        except (errors.PolicyViolationError, errors.InvalidConfigurationError):
            admin.create_topics({topic: {"num_partitions": partitions, "configs": configs}})
    admin.wait_for_topics([topic])


def _offsets(admin: KafkaAdminClient, topic: str, which: int, committed: bool) -> Offsets:
    """An offset for each partition. `which` is an `OffsetSpec`, or a timestamp in milliseconds."""
    if not (found := _describe(admin, topic)):
        raise Unavailable(f"there is no topic {topic}")
    wanted = {TopicPartition(topic, partition): which for partition in range(found.partitions)}
    answers = admin.list_partition_offsets(wanted, "read_committed" if committed else "read_uncommitted")
    return {place.partition: answers[place].offset for place in wanted}


def _transaction(admin: KafkaAdminClient, transactional_id: str) -> Any:
    """What its coordinator knows of it. None if it was never used, or before Kafka 3.0."""
    with suppress(errors.IncompatibleBrokerVersion, errors.TransactionalIdNotFoundError):
        return admin.describe_transactions([transactional_id])[transactional_id]


def _open_transactions(admin: KafkaAdminClient, topic: str) -> list[tuple[TopicPartition, int, int]]:
    """The partition, producer and first offset of each, as far as the broker tells this account."""
    with suppress(errors.IncompatibleBrokerVersion, errors.TopicAuthorizationFailedError):
        n_partitions = described.partitions if (described := _describe(admin, topic)) else 0
        states = admin.describe_producers(TopicPartition(topic, p) for p in range(n_partitions))
        return [
            (place, producer.producer_id, producer.current_transaction_start_offset)
            for place, state in states.items()
            for producer in state.active_producers
            if producer.current_transaction_start_offset >= 0
        ]
    return []
