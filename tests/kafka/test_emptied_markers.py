"""Compaction can remove the marker that ends a transaction, and leave its batch with no record in it."""

from contextlib import closing, contextmanager

import pytest
from kafka import KafkaConsumer, TopicPartition
from kafka.admin import ConfigResource
from kafka.record.memory_records import MemoryRecords

from streamrasch.kafka.clients import patches
from streamrasch.kafka.connection import CLIENTS, connect
from streamrasch.kafka.reading import read_topic
from tests.broker import patiently, until

READ_COMMITTED = 1
# As Apache Kafka 4.3 left it, at offset 2.
EMPTIED_MARKER = bytes.fromhex(
    "0000000000000002000000310000000002ca368890003000000000ffffffffffffffff"
    "000001a2bf8d999b00000000000000010001ffffffff00000000"
)


def test_an_emptied_marker_gives_no_record_and_is_passed():
    fetched = patches._PartitionBatches(
        2, TopicPartition("t", 0), MemoryRecords(EMPTIED_MARKER), isolation_level=READ_COMMITTED
    )
    assert (fetched.take(10), fetched.next_fetch_offset) == ([], 3)


@contextmanager
def eager_cleaner(broker):
    """By default the broker looks for something to compact only every 15 s."""

    def change(value):
        with broker.admin() as admin:
            admin.alter_configs([ConfigResource("BROKER", "1", {"log.cleaner.backoff.ms": value})])

    change("50")
    try:
        yield
    finally:
        change(("DELETE", None))


def emptied_markers(broker, topic):
    """The bytes of the batches whose marker is gone. A consumer hides them, so watch what it fetches."""
    found, next_batch = [], MemoryRecords.next_batch

    def watched(records):
        batch = next_batch(records)
        if batch is not None and batch.is_control_batch and not batch.records_count:
            found.append(bytes(batch._buffer))
        return batch

    with pytest.MonkeyPatch.context() as patch, KafkaConsumer(bootstrap_servers=broker.servers) as consumer:
        patch.setattr(MemoryRecords, "next_batch", watched)
        consumer.assign([place := TopicPartition(topic, 0)])
        consumer.seek(place, 0)
        until(lambda: consumer.poll(100))
    return found


@pytest.fixture(scope="module")
def topic(broker):
    """A topic with the key "before", an emptied marker, and the key "after"."""
    topic = broker.topic(
        cleanup_policy="compact", segment_ms=50, delete_retention_ms=50, min_cleanable_dirty_ratio=0
    )
    with (
        eager_cleaner(broker),
        closing(connect(broker.settings())) as cluster,
        closing(patiently(cluster.sink)) as plain,
        closing(patiently(cluster.sink, topic)) as fenced,
    ):
        plain.send(topic, [b"before"], [b"v"])
        assert plain.flush(30)
        fenced.send(topic, [b"aborted"], [b"v"])
        until(lambda: not fenced.in_flight())
        patiently(cluster.sink, topic).close()

        def write_and_look():
            plain.send(topic, [b"after"], [b"v"])  # compaction leaves the newest segment alone
            return plain.flush(30) and emptied_markers(broker, topic)

        until(write_and_look, 60)
    return topic


@pytest.mark.parametrize("client", CLIENTS)
def test_a_topic_is_read_past_an_emptied_marker(broker, topic, client):
    with closing(connect(broker.settings(client))) as cluster:
        keys = [record.key for records in read_topic(cluster, topic, follow=False) for record in records]
    assert list(dict.fromkeys(keys)) == [b"before", b"after"]
