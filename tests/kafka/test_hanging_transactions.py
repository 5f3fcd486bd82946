"""A transaction whose marker the broker has lost stops every reader, until `end_hanging_transactions` ends it."""

import signal
from contextlib import ExitStack, closing
from unittest.mock import Mock

import pytest
from kafka import KafkaAdminClient
from kafka.errors import IncompatibleBrokerVersion

from streamrasch.kafka.connection import CLIENTS, connect
from streamrasch.kafka.ports import Fenced
from tests.broker import patiently, read, until
from tests.daemon.conftest import compiled  # noqa: F401
from tests.daemon.group.test_groups import come_to_rest, start_members
from tests.daemon.site import Site, terminate
from tests.daemon.support import assert_published, counts, crowd, latest, wait_for


def commit(sink, topic, value, partition):
    sink.send(topic, [b"k"], [value], partition=partition)
    until(lambda: sink.flush(1))


@pytest.mark.slow
def test_committed_records_come_to_light_and_no_other_transaction_is_harmed(broker):
    topic = broker.topic(4)
    names = [f"{topic}.{partition}" for partition in range(4)]  # the last is never used
    with ExitStack() as stack:
        clusters = [stack.enter_context(closing(connect(broker.settings(client)))) for client in CLIENTS]
        cluster, sinks = clusters[0], []
        for partition, each in enumerate(clusters):
            sinks.append(stack.enter_context(closing(patiently(each.sink, names[partition]))))
            commit(sinks[-1], topic, b"committed", partition)
        until(lambda: patiently(cluster.end_offsets, topic) == {0: 2, 1: 2, 2: 0, 3: 0})
        broker.stop()
        try:
            broker.lose_last_markers(f"{topic}-0", f"{topic}-1")
        finally:
            broker.start()
        busy = stack.enter_context(closing(patiently(cluster.sink, names[2])))
        busy.send(topic, [b"k"], [b"open"], partition=2)
        until(lambda: not busy.in_flight())
        assert patiently(cluster.end_offsets, topic, False) == {0: 1, 1: 1, 2: 1, 3: 0}
        assert not any(patiently(cluster.end_offsets, topic).values())

        patiently(cluster.end_hanging_transactions, [topic, f"{topic}.absent"], names)

        reader = stack.enter_context(closing(patiently(cluster.source, topic)))
        reader.assign(dict.fromkeys(range(3), 0))
        assert [record.value for record in read(reader, 2)] == [b"committed"] * 2
        until(lambda: busy.flush(1))
        assert [record.value for record in read(reader, 1)] == [b"open"]
        for partition, sink in enumerate(sinks):
            with pytest.raises(Fenced):
                commit(sink, topic, b"late", partition)


def test_a_broker_that_cannot_describe_transactions_is_left_alone(broker, monkeypatch):
    monkeypatch.setattr(KafkaAdminClient, "describe_transactions", refusal := Mock())
    refusal.side_effect = IncompatibleBrokerVersion  # as on Kafka 2.8, which does describe producers
    topic = broker.topic()
    with closing(connect(broker.settings())) as cluster, closing(patiently(cluster.sink, topic)) as sink:
        sink.send(topic, [b"k"], [b"open"])
        until(lambda: not sink.in_flight())
        patiently(cluster.end_hanging_transactions, [topic], [topic])
        assert refusal.called and until(lambda: sink.flush(1))


@pytest.mark.slow
@pytest.mark.usefixtures("compiled")
def test_a_group_outlasts_a_broker_that_loses_its_markers(broker, tmp_path):
    events = crowd(600, n_workers=50)
    first, rest = events[: len(events) // 2], events[len(events) // 2 :]
    with closing(Site(broker, tmp_path, 6)) as site:
        stays, leaves = start_members(site, 2)
        site.send(first)
        come_to_rest(site, counts(first))
        topics = {f"{site.topic}.posteriors": 6, f"{site.topic}.{site.topic}.shared": 1}

        def is_between_transactions():
            stays.send_signal(signal.SIGSTOP)
            leaves.send_signal(signal.SIGSTOP)
            ends = site.cluster.end_offsets
            if all(patiently(ends, topic) == patiently(ends, topic, False) for topic in topics):
                return True
            stays.send_signal(signal.SIGCONT)
            leaves.send_signal(signal.SIGCONT)

        until(is_between_transactions)
        leaves.kill()
        broker.stop()
        try:
            broker.lose_last_markers(*(f"{topic}-{p}" for topic, n in topics.items() for p in range(n)))
        finally:
            broker.start()
            stays.send_signal(signal.SIGCONT)
        wait_for(lambda: "hanging" in stays.log() and "covering partitions 0, 1, 2, 3, 4, 5" in stays.log())
        site.send(rest)
        engines = come_to_rest(site, counts(events))
        assert_published(latest(site.read("posteriors")), engines)
        terminate(stays)
