"""`replay`: exactly its range, the same every time, and a state that `run` can go on from."""

import csv
import random
import time

import msgpack
import pytest
from confluent_kafka import Producer

from streamrasch.core.errors import InputError
from streamrasch.core.scale import Scale
from streamrasch.daemon.loop import Loop
from streamrasch.daemon.ranges import Bound, Range, merged
from streamrasch.job import load_engines
from streamrasch.records.naming import UNNAMED
from tests.broker import free_port
from tests.daemon.support import (
    T0,
    assert_published,
    column,
    counts,
    crowd,
    encode,
    feed,
    fit,
    latest,
    log_of,
    quick_job,
    run_until_idle,
)
from tests.engine.crowds import digest
from tests.support import streamrasch

EVENTS = crowd(300)
ALL = Bound()


def replay(cluster, state, start=ALL, stop=ALL, settle=True, **changes):
    (engine,) = Loop(cluster, quick_job(state, **changes), Range(start, stop, settle)).run()
    return engine


class Erratic:
    """A source that serves its partitions in a random order and in random amounts."""

    def __init__(self, cluster, rng):
        self.source, self.rng, self.paused = cluster.source("ratings"), rng, set()
        self.assign, self.positions = self.source.assign, self.source.positions

    def pause(self, partitions):
        self.paused = set(partitions)

    def poll(self, timeout_s, limit):
        self.source.pause(self.paused | {p for p in range(4) if self.rng.random() < 0.6})
        return self.source.poll(0, self.rng.randint(1, limit))


@pytest.mark.parametrize("seed", range(5))
def test_the_merge_does_not_depend_on_timing(seed):
    rng, cluster = random.Random(seed), log_of([], partitions=4)
    for n in range(600):  # ties, times out of order, and an empty partition
        cluster.append("ratings", None, b"", rng.randrange(3), timestamp=n // 20 + rng.randrange(3))
    starts, ends = {0: 5, 1: 0, 2: 0, 3: 0}, cluster.end_offsets("ratings") | {1: 70}
    newest, expected = {}, []
    for record in cluster.records("ratings"):
        if starts[record.partition] <= record.offset < ends[record.partition]:
            newest[record.partition] = max(newest.get(record.partition, 0), record.timestamp)
            expected.append((newest[record.partition], record.partition, record.offset))
    batches = merged(Erratic(cluster, rng), starts, ends, batch=10)
    assert [r[:2] for records, _ in batches for r in records] == [place[1:] for place in sorted(expected)]


def test_without_settling_it_is_one_pass(tmp_path):
    engine = replay(log_of(EVENTS, partitions=1), tmp_path, Bound(100), Bound(900), settle=False)
    assert digest(engine) == digest(fit(EVENTS[100:900], settle=False))


def test_a_range_of_times_is_exact_where_they_are_out_of_order(tmp_path):
    cluster, times = log_of([]), random.Random(0).sample(range(1500), 1500)
    for event, timestamp in zip(EVENTS, times, strict=True):
        feed(cluster, [event], timestamp=timestamp)
    engine = replay(cluster, tmp_path / "a", Bound(ts=200), Bound(ts=900))
    assert column([engine], "n_ratings") == counts(
        e for e, t in zip(EVENTS, times, strict=True) if 200 <= t < 900
    )
    replay(cluster, tmp_path / "b", stop=Bound(ts=900))
    run_until_idle(cluster, quick_job(tmp_path / "b"))
    assert column(load_engines(tmp_path / "b"), "n_ratings") == counts(EVENTS)


def test_an_empty_range_ends(tmp_path):
    assert replay(log_of([]), tmp_path / "a").n_items == 0
    assert replay(log_of(EVENTS), tmp_path / "b", Bound(10**6), out_prefix="out").n_items == 0


def test_ranges_and_folders_that_cannot_be(tmp_path):
    cluster = log_of(EVENTS)
    cluster.expire("ratings", 1, 10)
    for start, stop, message in [
        (Bound(0), ALL, "starts at offset 10"),
        (Bound(50), Bound(20), "before its start"),
        (Bound({7: 0}), ALL, "no partition 7"),
    ]:
        with pytest.raises(InputError, match=message):
            replay(cluster, tmp_path, start, stop)
    cluster = log_of(EVENTS)
    for change in ({"format": "json"}, {"levels": Scale("5..9")}):
        with pytest.raises(InputError, match="probably wrong"):
            replay(cluster, tmp_path, **change)
    with pytest.raises(InputError, match="no topic absent"):
        replay(cluster, tmp_path, topic="absent")
    replay(cluster, tmp_path)
    with pytest.raises(InputError, match="already holds a state"):
        replay(cluster, tmp_path)


@pytest.mark.parametrize("out_prefix", [None, "trial", "ratings"])
def test_run_goes_on_from_a_replay_and_replaces_the_posteriors(tmp_path, out_prefix):
    cluster = log_of(EVENTS[:1000])
    run_until_idle(cluster, quick_job(tmp_path / "old"))
    before = latest(cluster.records("ratings.posteriors"))
    replay(cluster, tmp_path / "new", model="ordinal", out_prefix=out_prefix)
    feed(cluster, EVENTS[1000:])
    status = run_until_idle(cluster, quick_job(tmp_path / "new", model="ordinal"))
    after = latest(cluster.records("ratings.posteriors"))
    assert status.records == 500
    assert all(after[item]["version"] > before[item]["version"] for item in before)
    assert_published(after, load_engines(tmp_path / "new"))


def test_a_replay_reopens_frozen_items(tmp_path):
    cluster = log_of([*EVENTS, EVENTS[0] | {"item": "young", "ts": T0 + 10**7}])
    run_until_idle(cluster, quick_job(tmp_path / "old", horizon_ms=1000))
    assert load_engines(tmp_path / "old")[0].size().frozen_items == 300
    assert column([replay(cluster, tmp_path / "new")], "n_ratings") == counts(EVENTS) | {"young": 1}


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 2, "needs --out"),
        (["--out", "-", "--from-offset", "1:2,1:3"], 2, "each partition once"),
        (["--out", "-", "--from-time", "20240501"], 2, "too small"),
        (["--out", "-", "--to-time", "2024-01-01", "--to-offset", "3"], 2, "not both"),
        pytest.param(["--out", "-"], 1, "cannot reach Kafka", marks=pytest.mark.slow),
    ],
)
def test_wrong_usage(tmp_path, flags, status, message):
    nowhere = ["--bootstrap-servers", f"127.0.0.1:{free_port()}"]
    result = streamrasch("replay", "--levels", "1..5", "--state", tmp_path, *nowhere, *flags)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr


def test_on_kafka_it_takes_exactly_its_range_and_the_same_each_time(site_with):
    site = site_with(4)  # the last stays empty, and transactions leave gaps in the others
    writer = Producer({"bootstrap.servers": site.broker.servers, "transactional.id": site.topic})
    writer.init_transactions(30)
    base, places = int(time.time() * 1000) - 10**6, {}  # not so old that the broker deletes it
    for part, commit in [(range(500), True), (range(500, 600), False), (range(600, 1500), True)]:
        writer.begin_transaction()
        for n in part:
            (key,), (value,) = encode([EVENTS[n]])

            def delivered(error, message, n=n, commit=commit):
                if commit:
                    places[n] = message.partition(), message.offset()

            writer.produce(site.topic, value, key, n % 3, delivered, timestamp=base + n)
        writer.flush(30)
        (writer.commit_transaction if commit else writer.abort_transaction)(30)

    def replayed(name, *flags):
        where = [*site.where, "--state", site.folder / name, "--out", "-", "--levels", "1..5"]
        result = streamrasch("replay", *where, *flags)
        assert result.returncode == 0, result.stderr
        rows = csv.DictReader(result.stdout.splitlines())
        return result.stdout, {row["item"]: int(row["n_ratings"]) for row in rows}

    offsets = ["--from-offset", "0:10,2:170", "--to-offset", "400"]
    first, found = replayed("a", *offsets, "--out-prefix", f"{site.topic}.a")
    wanted = [n for n, (p, offset) in places.items() if {0: 10, 1: 0, 2: 170}[p] <= offset < 400]
    assert found == counts(EVENTS[n] for n in wanted)
    second, _ = replayed("b", *offsets, "--out-prefix", f"{site.topic}.b", "--client", "confluent-kafka")
    assert first == second
    published = [sorted((r.key, r.value) for r in site.read(f"{name}.posteriors")) for name in "ab"]
    assert published[0] == published[1]
    assert {key.decode(): msgpack.unpackb(value)["n_ratings"] for key, value in published[0]} == found

    _, found = replayed("c", "--from-time", base + 550, "--to-time", base + 10**5, "--no-settle")
    assert found == counts(EVENTS[600:])
    _, found = replayed("d", "--to-time", base + 123)
    assert found == counts(EVENTS[:123])


def test_it_says_once_that_the_target_is_out_of_reach(tmp_path, caplog):
    replay(log_of(EVENTS), tmp_path, target=0.999, max_ratings=5)
    assert caplog.text.count("seldom reaches the --target of 0.999") == 1


def test_unnamed_raters_get_no_reports_and_no_warning(tmp_path):
    cluster = log_of([event | {"worker": f"{UNNAMED}x-{n}"} for n, event in enumerate(crowd(20))])
    loop = Loop(cluster, quick_job(tmp_path, out_prefix="out"), Range())
    loop.run()
    status = loop.status
    assert (status.posteriors, status.worker_reports, status.notices.current) == (20, 0, {})
