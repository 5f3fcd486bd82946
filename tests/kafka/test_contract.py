"""The promises of kafka/ports.py, held to on the in-process log and on real Kafka through both clients."""

import time
import uuid
from contextlib import ExitStack, closing, contextmanager

import pytest

from streamrasch.kafka.batch import partitions_of
from streamrasch.kafka.connection import CLIENTS, connect
from streamrasch.kafka.memory import MemoryCluster
from streamrasch.kafka.ports import CALL_TIMEOUT_S, DeliveryFailed, Fenced, OffsetsLost, Unavailable
from tests.broker import patiently, read, until


class Log:
    """A cluster, what an operator can do to it, and clients that are closed when the test ends."""

    def __init__(self, cluster, broker, stack):
        self.cluster, self.broker = stack.enter_context(closing(cluster)), broker
        self._keep = lambda make, *args: stack.enter_context(closing(patiently(make, *args)))

    def topic(self, partitions=1):
        name = fresh_name()
        patiently(self.cluster.create_topic, name, partitions, False)
        return name

    def source(self, topic, positions=None, group=None):
        source = self._keep(self.cluster.source, topic, group)
        source.assign(patiently(self.cluster.start_offsets, topic) if positions is None else positions)
        return source

    def sink(self, transactional_id=None):
        return self._keep(self.cluster.sink, transactional_id)

    def join(self, topic, group, session_s=3):
        return self._keep(self.cluster.join, topic, group, session_s)

    def fill(self, topic, n, sink=None):
        sink = sink or self.sink()
        sink.send(topic, numbered(n), numbered(n))
        assert sink.flush(30)

    def expire(self, topic, before_offset):
        if not self.broker:
            return self.cluster.expire(topic, 0, before_offset)
        from kafka import TopicPartition

        with self.broker.admin() as admin:
            admin.delete_records({TopicPartition(topic, 0): before_offset})

    def delete(self, topic):
        if not self.broker:
            return self.cluster.delete_topic(topic)
        with self.broker.admin() as admin:
            admin.delete_topics([topic])

    def committed(self, group):
        return self.broker.committed(group) if self.broker else self.cluster.committed.get(group, {})

    @contextmanager
    def outage(self):
        self.broker.pause() if self.broker else setattr(self.cluster, "down", True)
        try:
            yield
        finally:
            self.broker.resume() if self.broker else setattr(self.cluster, "down", False)


@pytest.fixture(params=["memory", *CLIENTS])
def log(request):
    broker = None if request.param == "memory" else request.getfixturevalue("broker")
    with ExitStack() as stack:
        yield Log(connect(broker.settings(request.param)) if broker else MemoryCluster(), broker, stack)


def fresh_name():
    return f"t{uuid.uuid4().hex[:12]}"


def numbered(n):
    return [b"%d" % i for i in range(n)]


def test_topics_are_described_created_once_and_told_apart_when_made_again(log):
    name = fresh_name()
    assert patiently(log.cluster.describe, name) is None
    with pytest.raises(Unavailable):
        log.cluster.end_offsets(name)
    patiently(log.cluster.create_topic, name, 3, True)
    patiently(log.cluster.create_topic, name, 5, True)
    first = patiently(log.cluster.describe, name)
    assert first.partitions == 3 and patiently(log.cluster.end_offsets, name) == {0: 0, 1: 0, 2: 0}
    log.delete(name)
    until(lambda: patiently(log.cluster.describe, name) is None)
    patiently(log.cluster.create_topic, name, 3, True)
    assert patiently(log.cluster.describe, name).id != first.id


def test_a_topic_shows_the_settings_that_it_was_made_with(log):
    name = fresh_name()
    assert patiently(log.cluster.inspect, name) == ({}, set())
    patiently(log.cluster.create_topic, name, 1, True, {"max.compaction.lag.ms": "5000"})
    configs, denied = patiently(log.cluster.inspect, name)
    assert (configs["cleanup.policy"], configs["max.compaction.lag.ms"], denied) == ("compact", "5000", set())


def test_a_given_partition_overrules_the_key(log):
    topic, sink = log.topic(3), log.sink()
    sink.send(topic, numbered(20), numbered(20), partition=1)
    assert sink.flush(30)
    assert patiently(log.cluster.end_offsets, topic) == {0: 0, 1: 20, 2: 0}


def test_records_arrive_whole_once_and_in_order_for_each_key(log):
    topic, sink = log.topic(3), log.sink()
    sent = [(b"k%d" % (i % 50), b"%d" % i + bytes(i % 200)) for i in range(20_000)]
    sent += [(b"tombstone", None), (None, b"no key"), (b"", b""), (b"big", bytes(600_000))]
    before = time.time() * 1000
    for start in range(0, len(sent), 7000):
        sink.send(topic, *zip(*sent[start : start + 7000], strict=True))
    assert sink.flush(30) and sink.in_flight() == 0

    source = log.source(topic)
    records = read(source, len(sent))
    by_key = lambda pair: repr(pair[0])  # noqa: E731
    assert sorted(((r.key, r.value) for r in records), key=by_key) == sorted(sent, key=by_key)
    assert [r.partition for r in records] == partitions_of([r.key for r in records], 3).tolist()
    assert all(before - 1 <= r.timestamp <= time.time() * 1000 for r in records)
    ends = patiently(log.cluster.end_offsets, topic)
    for partition, end in ends.items():
        assert [r.offset for r in records if r.partition == partition] == list(range(end))
    assert source.positions() == source.ends() == ends


def test_a_source_starts_where_it_is_told_and_keeps_to_the_limit(log):
    topic = log.topic()
    log.fill(topic, 100)
    source = log.source(topic, {0: 42})
    assert source.positions() == {0: 42}
    first = until(lambda: source.poll(0, 10))
    assert list(first.offset) == list(range(42, 42 + len(first))) and len(first) <= 10
    assert source.positions() == {0: 42 + len(first)}
    source.assign({})
    assert not source.poll(0.05, 10) and source.positions() == {}
    source.assign({0: 7})
    assert [record.offset for record in read(source, 93)] == list(range(7, 100))


def test_a_paused_partition_is_held_back_and_loses_nothing(log):
    topic, sink = log.topic(2), log.sink()
    sink.send(topic, numbered(600), [bytes(25_000)] * 600)  # more than a source keeps ahead
    assert sink.flush(30)
    ends, source = patiently(log.cluster.end_offsets, topic), log.source(topic)
    source.pause([0])
    assert {record.partition for record in read(source, ends[1])} == {1}
    assert not source.poll(0.3, 100) and source.positions() == {0: 0, 1: ends[1]}
    source.pause([])
    assert [record.offset for record in read(source, ends[0])] == list(range(ends[0]))


def test_offsets_by_time(log):
    topic, sink = log.topic(), log.sink()
    log.fill(topic, 3, sink)
    time.sleep(0.01)
    middle = int(time.time() * 1000)
    log.fill(topic, 2, sink)
    found = [patiently(log.cluster.offsets_at, topic, ts) for ts in (0, middle, middle + 3_600_000)]
    assert found == [{0: 0}, {0: 3}, {0: 5}]


@pytest.mark.parametrize("position", [2, 99], ids=["expired", "past the end"])
def test_a_lost_position_is_an_error_and_never_a_jump(log, position):
    topic = log.topic()
    log.fill(topic, 10)
    log.expire(topic, 5)
    assert patiently(log.cluster.start_offsets, topic) == {0: 5}
    source = log.source(topic, {0: position})
    for _ in range(2):
        with pytest.raises(OffsetsLost):
            read(source, 1)
    source.assign({0: 5})
    assert [record.offset for record in read(source, 5)] == [5, 6, 7, 8, 9]


@pytest.mark.parametrize("zombie_sends_more", [False, True])
def test_only_committed_records_are_read_and_an_earlier_sink_is_fenced(log, zombie_sends_more, caplog):
    caplog.set_level("WARNING", "kafka")
    topic, name = log.topic(), fresh_name()
    zombie, source = log.sink(name), log.source(topic)
    assert zombie.flush(30)  # with nothing to commit
    log.fill(topic, 2, zombie)
    zombie.send(topic, [b"k"], [b"never"])
    until(lambda: zombie.in_flight() == 0)
    assert patiently(log.cluster.end_offsets, topic) == {0: 3}
    assert patiently(log.cluster.end_offsets, topic, False) == {0: 4}

    successor = log.sink(name)
    assert patiently(log.cluster.end_offsets, topic) == patiently(log.cluster.end_offsets, topic, False)
    with pytest.raises(Fenced):
        zombie.send(topic, [b"k"] * zombie_sends_more, [b"never"] * zombie_sends_more)
        zombie.flush(30)
    with pytest.raises(Fenced):
        zombie.flush(30)
    assert "Bumping producer epoch" not in caplog.text  # which only now and then fences the successor
    log.fill(topic, 1, successor)
    assert [record.value for record in read(source, 3)] == [b"0", b"1", b"0"]
    until(lambda: not source.poll(0.05, 10) and source.positions() == {0: 7})  # past the three markers


def test_a_record_has_the_timestamp_given_or_else_the_present_time(log):
    topic, sink, before = log.topic(), log.sink(), int(time.time() * 1000)
    for ts in (0, before - 5000, 0):
        sink.send(topic, [b"k"], [b"v"], ts)
    assert sink.flush(30)
    first, given, last = (record.timestamp for record in read(log.source(topic), 3))
    assert given == before - 5000 and before <= first <= last


def test_each_record_may_have_a_timestamp_of_its_own(log):
    topic, sink, now = log.topic(), log.sink(), int(time.time() * 1000)
    times = [now - 5, now - 9000, now + 5000]
    sink.send(topic, [b"k"] * 3, [b"v"] * 3, times)
    assert sink.flush(30)
    assert [record.timestamp for record in read(log.source(topic), 3)] == times


def test_a_failed_delivery_is_reported_for_good(log):
    if log.broker:
        topic = log.broker.topic(max_message_bytes=1000)
    else:
        topic, log.cluster.delivers = log.topic(), iter([True, False, True]).__next__
    sink = log.sink()
    with pytest.raises(DeliveryFailed):
        sink.send(topic, [b"k"] * 3, [b"small", bytes(2000), b"small"])
        sink.flush(30)
    with pytest.raises(DeliveryFailed):
        sink.flush(30)


def test_an_outage_holds_up_no_call_and_loses_nothing(log):
    topic, other = log.topic(), log.topic()
    source, sink, transactional = log.source(topic, group=fresh_name()), log.sink(), log.sink(fresh_name())
    log.fill(topic, 1, sink)
    read(source, 1)
    transactional.send(other, [b"k"], [b"v"])
    until(lambda: transactional.in_flight() == 0)
    with log.outage():
        sink.send(topic, [b"k"], [b"during"])
        sink.send(other, [b"k"], [b"first to this topic"])
        source.commit({0: 1})
        assert not sink.flush(0.1) and sink.in_flight() >= 2
        assert not transactional.flush(0.1)
        assert not source.poll(0.1, 10)
        with pytest.raises(Unavailable):
            log.cluster.describe(topic)
    assert sink.flush(30) and transactional.flush(30)
    assert [record.value for record in read(source, 1)] == [b"during"]
    assert [record.value for record in read(log.source(other), 2)] == [b"v", b"first to this topic"]


def test_closing_does_not_wait_for_a_broker_that_is_down(log):
    topic = log.topic()
    source, sink = log.source(topic, group=fresh_name()), log.sink(fresh_name())
    log.fill(topic, 1, sink)
    read(source, 1)
    with log.outage():
        sink.send(topic, [b"k"], [b"v"])
        source.commit({0: 1})
        for client in (sink, source, log.cluster):
            start = time.monotonic()
            client.close()
            assert time.monotonic() - start < 2 * CALL_TIMEOUT_S


def test_committed_offsets_show_under_the_group(log):
    topic, group = log.topic(2), fresh_name()
    source = log.source(topic, group=group)
    source.commit({0: 1, 1: 2})
    until(lambda: log.committed(group) == {0: 1, 1: 2})
    source.commit({1: 5})
    source.close()
    until(lambda: log.committed(group) == {0: 1, 1: 5})
    assert patiently(log.cluster.group_offsets, topic, group) == {0: 1, 1: 5}
    assert patiently(log.cluster.group_offsets, topic, fresh_name()) == {}


@pytest.mark.parametrize("log", ["memory", CLIENTS[0]], indirect=True)  # one client does all joining
def test_members_share_the_partitions(log):
    topic, group, everything = log.topic(4), fresh_name(), {0, 1, 2, 3}
    first = log.join(topic, group)
    until(lambda: first.assignment() == everything)
    second = log.join(topic, group)
    until(lambda: len(first.assignment() or ()) == len(second.assignment() or ()) == 2)
    assert first.assignment() | second.assignment() == everything
    mine = dict.fromkeys(second.assignment(), 9)
    second.commit(mine)
    until(lambda: log.committed(group) == mine)
    first.close()
    until(lambda: second.assignment() == everything)


@pytest.mark.parametrize("log", CLIENTS[:1], indirect=True)
def test_a_partition_moves_only_once_its_owner_has_let_go(log):
    topic, group, everything = log.topic(4), fresh_name(), {0, 1, 2, 3}
    first = log.join(topic, group, session_s=30)
    until(lambda: first.assignment(everything) == everything)
    second = log.join(topic, group)
    until(lambda: len(first.assignment(everything) or ()) == 2)
    kept = first.assignment(everything)
    time.sleep(2)  # two heartbeats, in which a second round would have been held
    assert not second.assignment()
    until(lambda: first.assignment(kept) == kept and second.assignment() == everything - kept)
