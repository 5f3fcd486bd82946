"""The bridge's loop on the in-process log, where faults can be placed."""

import itertools
import random
import threading
from contextlib import suppress

import msgpack
import pytest

from streamrasch.core.clock import Clock
from streamrasch.core.errors import StreamraschError
from streamrasch.ingest.loop import Bridge
from streamrasch.kafka.memory import MemoryCluster
from streamrasch.records import Mapping
from tests.broker import until
from tests.ingest.registry import running_registry
from tests.ingest.support import NESTED, NOW, as_bytes, change, nested, route_of, running

N = 120


class Crash(BaseException):
    pass


class Hurried(Clock):
    def wait(self, stop, seconds):
        stop.wait(0.001)


@pytest.fixture(autouse=True)
def short_polls(monkeypatch):
    monkeypatch.setattr("streamrasch.ingest.loop.POLL_S", 0.002)


@pytest.fixture
def cluster():
    cluster = MemoryCluster()
    cluster.create_topic("tool", 4)
    add(cluster, range(N))
    return cluster


def add(cluster, items, partition=None):
    for n in items:
        cluster.append(
            "tool", None, as_bytes(nested(n, "w", 4)), n % 4 if partition is None else partition, NOW + n
        )


def bridge_on(cluster, **changes):
    pace = {"commit_every_s": 0, "metadata_every_s": 0, "batch": 10}
    return Bridge(cluster, route_of("tool", **{"mapping": NESTED, "group": "g"} | pace | changes), Hurried())


def run_until_idle(bridge):
    class Idle(threading.Event):
        def is_set(self):
            return bridge.status.idle

    bridge.run(Idle())
    return bridge.status


def sent(cluster):
    """The distinct events, each as its item and its time after the first record's."""
    records = cluster.records("ratings") if "ratings" in cluster._topics else []
    return {(int(msgpack.unpackb(record.value)["item"]), record.timestamp - NOW) for record in records}


def everything(n=N):
    return {(item, item) for item in range(n)}


def test_a_second_run_goes_on_where_the_first_stopped(cluster):
    cluster.append("tool", b"k", b"not json", 2)
    assert run_until_idle(bridge_on(cluster)).rejects == {"undecodable": 1}
    add(cluster, [N])
    assert run_until_idle(bridge_on(cluster)).records == 1
    assert sent(cluster) == everything(N + 1) and len(cluster.records("ratings")) == N + 1
    (reject,) = (msgpack.unpackb(record.value) for record in cluster.records("ratings.rejects"))
    assert {"topic": "tool", "partition": 2, "offset": 30, "value": b"not json"}.items() <= reject.items()


@pytest.mark.parametrize("seed", range(5))
def test_crashes_and_lost_deliveries_lose_nothing(cluster, seed):
    rng, calls = random.Random(seed), itertools.count()

    def fault(_):
        # At every call, whatever is committed must have arrived.
        arrived = {item for item, _ in sent(cluster)}
        for partition, offset in cluster.committed.get("g", {}).items():
            assert arrived >= set(range(partition, 4 * offset, 4))
        if next(calls) < 600 and rng.random() < 0.03:
            raise Crash

    cluster.fault, cluster.delivers = fault, lambda: rng.random() > 0.03
    while cluster.committed.get("g") != dict.fromkeys(range(4), N // 4):
        try:
            run_until_idle(bridge_on(cluster))
        except (Crash, StreamraschError) as error:  # By chance, the same batch may fail three times.
            assert isinstance(error, Crash) or "last of 3 tries" in str(error)
    assert sent(cluster) == everything() and len(cluster.records("ratings")) > N


@pytest.mark.parametrize("seed", range(5))
def test_crashes_lose_no_retraction_that_waits_for_the_index(seed, monkeypatch):
    monkeypatch.setattr("streamrasch.ingest.loop.INDEXING_S", 0.0005)
    cluster, rng, calls = MemoryCluster(), random.Random(seed), itertools.count()
    cluster.create_topic("tool", 4)
    for n in range(N):  # Two rows hold each vote. The first is deleted, and for odd items the second too.
        for row in (0, 1):
            key, value, partition = (
                as_bytes({"id": 2 * n + row}),
                {"item": n, "worker": "w", "label": 4},
                rng.randrange(4),
            )
            for each in [change("c", None, value), change("d", value)][: 1 + (row == 0 or n % 2)]:
                cluster.append("tool", key, as_bytes(each), partition, NOW)

    def fault(_):
        if next(calls) < 2000 and rng.random() < 0.01:
            raise Crash

    ends, cluster.fault = cluster.end_offsets("tool"), fault
    while cluster.committed.get("g") != ends:
        with suppress(Crash):
            run_until_idle(bridge_on(cluster, mapping=Mapping()))
    last = {int(record.key): msgpack.unpackb(record.value) for record in cluster.records("ratings")}
    assert ["label" in last[n] for n in range(N)] == [True, False] * (N // 2)


def test_a_delivery_that_keeps_failing_stops_it(cluster):
    cluster.delivers = itertools.cycle([True] * 9 + [False]).__next__
    with pytest.raises(StreamraschError, match="last of 3 tries"):
        run_until_idle(bridge_on(cluster))
    assert not any(cluster.committed["g"].values())


def test_deliveries_that_fail_now_and_then_do_not_stop_it(cluster):
    calls = itertools.count(1)
    cluster.delivers = lambda: next(calls) % 25 != 0
    run_until_idle(bridge_on(cluster))
    assert sent(cluster) == everything() and next(calls) > N + 40


def test_two_bridges_share_the_partitions_and_one_takes_over(cluster):
    with running(bridge_on(cluster)) as first:
        with running(bridge_on(cluster)) as second:
            until(lambda: (sorted(first.lag), sorted(second.lag)) == ([0, 2], [1, 3]))
            add(cluster, range(N, 2 * N))
            until(lambda: sent(cluster) == everything(2 * N))
        assert second.records >= N // 2
        add(cluster, range(2 * N, 3 * N))
        until(lambda: sent(cluster) == everything(3 * N))


def test_it_waits_for_its_topic_and_the_broker_and_follows_new_partitions():
    cluster = MemoryCluster()
    with running(bridge_on(cluster)) as status:
        assert not status.ready
        cluster.create_topic("tool", 4)
        until(lambda: status.ready)
        cluster.down = True
        until(lambda: not status.ready)
        cluster.add_partition("tool")
        add(cluster, range(N), partition=4)
        cluster.down = False
        until(lambda: sent(cluster) == everything() and status.ready)


def test_records_that_expired_unread_stop_it_unless_told_to_go_on(cluster):
    run_until_idle(bridge_on(cluster))
    add(cluster, [N, N + 1], partition=0)
    cluster.expire("tool", 0, N // 4 + 1)
    with pytest.raises(StreamraschError, match="--resume-from-earliest"):
        run_until_idle(bridge_on(cluster))
    run_until_idle(bridge_on(cluster, resume_from_earliest=True))
    assert sent(cluster) == everything() | {(N + 1, N + 1)}


def test_it_waits_for_the_schema_registry():
    cluster = MemoryCluster()
    cluster.create_topic("tool", 1)
    cluster.append("tool", None, b"\0\0\0\0\1\2")
    with running_registry() as registry:
        registry.status = 503
        with running(bridge_on(cluster, from_format="avro", schema_registry=registry.url)) as status:
            until(lambda: registry.n_reads > 2)
            assert (
                not status.ready and not status.rejects and not any(cluster.committed.get("g", {}).values())
            )
            registry.status = None
            until(lambda: status.rejects == {"unknown_schema": 1} and status.ready)


def test_a_long_wait_is_logged_once(caplog):
    class Impatient(threading.Event):
        waits = 0

        def wait(self, seconds):
            self.waits += 1
            if self.waits == 5:
                self.set()

    bridge_on(MemoryCluster()).run(Impatient())
    assert caplog.text.count("there is no topic") == 1
