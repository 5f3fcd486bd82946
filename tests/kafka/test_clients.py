"""What only the real clients can show: other producers' records, a restart, and a broker that is not there."""

import random
import threading
import time
from contextlib import ExitStack, closing
from itertools import product

import numpy as np
import pytest
from confluent_kafka import Producer
from hypothesis import given
from hypothesis import strategies as st
from kafka import KafkaProducer
from kafka.partitioner.default import murmur2
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.memory_records import MemoryRecordsBuilder

from streamrasch.core.errors import InputError
from streamrasch.core.scale import Scale
from streamrasch.kafka.batch import (
    BODY_SIZE,
    KEY_SIZE,
    KEY_START,
    N_RECORDS,
    TIMED_BY_BROKER,
    VALUE_SIZE,
    VALUE_START,
    WIDTH,
    Records,
    is_utf8,
    partitions_of,
    split_batches,
)
from streamrasch.kafka.clients import connector
from streamrasch.kafka.connection import CLIENTS, KafkaSettings, connect
from streamrasch.kafka.ports import DeliveryFailed, Unavailable
from streamrasch.messages.codec import pack
from streamrasch.messages.decoder import Decoder
from tests.broker import free_port, patiently, read, until

RATING = pack({"item": "a", "worker": "w", "label": 1}, "msgpack")


@pytest.fixture(params=CLIENTS)
def cluster(request, broker):
    with closing(connect(broker.settings(request.param))) as cluster:
        yield cluster


def from_start(cluster, topic):
    source = patiently(cluster.source, topic)
    source.assign(patiently(cluster.start_offsets, topic))
    return closing(source)


class NotUtf8(str):
    def encode(self, *_):
        return b"\xff\xfe"


def test_a_header_key_that_is_not_utf8_costs_only_its_own_record(broker, cluster):
    topic = broker.topic()
    with KafkaProducer(bootstrap_servers=broker.servers, linger_ms=5000) as producer:
        for name in ("trace", NotUtf8(), "søk"):
            producer.send(topic, RATING, headers=[("first", b""), (name, b"\xff")])
    with from_start(cluster, topic) as source:
        batches = []
        until(lambda: batches.append(source.poll(0.1, 10)) or sum(map(len, batches)) == 3)
    _, rows, rejects = Decoder(Scale("1..2")).decode(Records.concat(batches), time.time() * 1000)
    assert list(rows) == [0, 2] and [(index, error.reason) for index, error in rejects] == [(1, "bad_header")]


def test_compressed_batches_from_another_producer_are_read(broker, cluster):
    topic, sent = broker.topic(), []
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        producer = Producer(
            {"bootstrap.servers": broker.servers, "compression.type": codec, "linger.ms": 500}
        )
        producer.list_topics(topic)
        for i in range(100):
            sent.append((1_900_000 - i * 1000, codec.encode() * 50))
            producer.produce(topic, sent[-1][1], timestamp=sent[-1][0])
        assert producer.flush(30) == 0
    with from_start(cluster, topic) as source:
        assert [(record.timestamp, record.value) for record in read(source, 400)] == sent


def test_the_brokers_own_timestamp_is_taken_where_the_topic_asks_for_it(broker, cluster):
    topic = broker.topic(message_timestamp_type="LogAppendTime")
    with KafkaProducer(bootstrap_servers=broker.servers, linger_ms=5000) as producer:
        futures = [producer.send(topic, RATING, timestamp_ms=ts) for ts in (5, 900_000)]
    with from_start(cluster, topic) as source:
        assert [record.timestamp for record in read(source, 2)] == [f.value.timestamp for f in futures]


def test_both_clients_put_a_key_where_kafkas_own_client_does(broker, cluster):
    topic, keys = broker.topic(5), [random.Random(size).randbytes(size) for size in range(1, 60)]
    with closing(patiently(cluster.sink)) as sink, from_start(cluster, topic) as source:
        sink.send(topic, keys, keys)
        found = {record.key: record.partition for record in read(source, len(keys))}
    assert found == {key: (murmur2(key) & 0x7FFFFFFF) % 5 for key in keys}


def test_a_batch_too_large_for_its_topic_is_never_confirmed_in_part(broker, cluster):
    topic = broker.topic(max_message_bytes=5000)
    with closing(patiently(cluster.sink)) as sink, pytest.raises(DeliveryFailed, match=r"(?i)too ?large"):
        sink.send(topic, [b"k"] * 5000, [bytes(100)] * 5000)
        sink.flush(30)


def test_output_topics_are_compacted_on_request(broker):
    from kafka.admin import ConfigResource

    with closing(connect(broker.settings())) as cluster, broker.admin() as admin:
        patiently(cluster.create_topic, "kept", 1, True)
        configs = admin.describe_configs([ConfigResource("TOPIC", "kept")])
    assert configs["topic"]["kept"]["cleanup.policy"]["value"] == "compact"


@pytest.mark.slow
def test_both_clients_carry_on_through_a_restart_without_loss_or_repeat(broker, monkeypatch):
    # librdkafka gives a record up at its transaction's timeout, and on a busy machine a restart can take longer.
    monkeypatch.setattr("streamrasch.kafka.clients.confluent.TRANSACTION_TIMEOUT_MS", 300_000)
    keys, values = [b"k"] * 1000, [b"%d" % i for i in range(2000)]
    with ExitStack() as stack:
        lanes = []
        for client, transactional in product(CLIENTS, (False, True)):
            cluster, topic = stack.enter_context(closing(connect(broker.settings(client)))), broker.topic()
            sink = stack.enter_context(closing(patiently(cluster.sink, topic if transactional else None)))
            source = stack.enter_context(from_start(cluster, topic))
            sink.send(topic, keys, values[:1000])
            assert sink.flush(30) and len(read(source, 1000)) == 1000
            lanes.append((topic, sink, source))
        broker.stop()
        try:
            for topic, sink, source in lanes:
                sink.send(topic, keys, values[1000:])
                assert not sink.flush(0.1) and not source.poll(0.1, 10)
        finally:
            broker.start()
        for topic, sink, source in lanes:
            assert sink.flush(30)
            sink.send(topic, [b"k"], [b"last"])
            assert sink.flush(30)
            assert [record.value for record in read(source, 1001)] == [*values[1000:], b"last"]


def test_an_absent_broker_is_named_and_leaves_no_thread(monkeypatch):
    monkeypatch.setattr(connector, "_BOOTSTRAP_TIMEOUT_MS", 200)
    servers, before = f"127.0.0.1:{free_port()}", set(threading.enumerate())
    with closing(connect(KafkaSettings(servers))) as cluster:
        for call in (cluster.describe, cluster.source, cluster.sink):
            with pytest.raises(Unavailable, match=f"cannot reach Kafka at {servers}: .*(?i:refused)"):
                call("t")
        with pytest.raises(InputError, match="letters, digits"):
            cluster.describe("my ratings")
    until(lambda: set(threading.enumerate()) <= before)


@given(st.lists(st.binary(max_size=12), max_size=8))
def test_the_key_hash_is_murmur2(keys):
    assert list(partitions_of(keys, 2**31)) == [murmur2(key) & 0x7FFFFFFF for key in keys]


def test_the_utf8_check_agrees_with_pythons():
    rng, edges = (
        random.Random(0),
        b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5",
    )
    for _ in range(20_000):
        raw = bytes(rng.choices(edges, k=rng.randrange(5)))
        assert is_utf8(raw, 0, len(raw)) == (raw.decode(errors="ignore").encode() == raw)


def test_a_damaged_batch_is_refused_or_stays_within_its_bytes():
    builder, rng = MemoryRecordsBuilder(2, 0, 10_000), random.Random(0)
    for key, headers in ((None, []), (b"key", [("name", b"value"), ("null", None)]), (b"k" * 200, [])):
        builder.append(rng.randrange(2**40), key, RATING, headers)
    builder.close()
    whole, refused = builder.buffer()[DefaultRecordBatch.HEADER_STRUCT.size :], 0
    for attempt in range(5000):
        body = whole.copy()
        for _ in range(attempt % 3):
            body[rng.randrange(len(body))] = rng.choice([0, 1, 0x7F, 0x80, 0xFF])
        rows = np.zeros((3, WIDTH), np.int64)
        headers = np.zeros((1, TIMED_BY_BROKER + 1), np.int64)
        headers[0, BODY_SIZE], headers[0, N_RECORDS] = len(body), 3
        if (
            split_batches(np.frombuffer(bytes(body), np.uint8), headers, rows) == 0
        ):  # the corrupt batch's index
            assert body != whole
            refused += 1
        else:
            starts, sizes = rows[:, [KEY_START, VALUE_START]], rows[:, [KEY_SIZE, VALUE_SIZE]]
            assert (starts >= 0).all() and (starts + sizes <= len(body)).all()
    assert refused > 100
