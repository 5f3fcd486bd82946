"""`streamrasch ingest` on Apache Kafka, with groups of daemons behind it."""

import random
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from urllib.request import urlopen

import msgpack
import pytest

from streamrasch.core.errors import StreamraschError
from streamrasch.ingest.loop import Bridge
from streamrasch.kafka.connection import CLIENTS, connect
from streamrasch.kafka.reading import read_topic
from streamrasch.labeler import Labeler
from streamrasch.records import Mapping
from tests.broker import patiently, read, until
from tests.daemon.conftest import compiled  # noqa: F401
from tests.daemon.site import Site, terminate
from tests.daemon.support import counts, crowd
from tests.ingest.support import (
    NESTED,
    NOW,
    as_bytes,
    as_numeric,
    change,
    nested,
    rating,
    retraction,
    route_of,
    running,
)
from tests.support import COMMAND, ROOT

# The command line, but the group waits for a killed member for one second in place of ten.
IMPATIENT = """
import dataclasses, streamrasch.ingest.loop as loop, streamrasch.cli as cli
def impatient(cluster, route, Bridge=loop.Bridge):
    settings = dataclasses.replace(route.settings, session_timeout_s=1)
    return Bridge(cluster, dataclasses.replace(route, settings=settings))
loop.Bridge = impatient
cli.main()
"""


def fill(broker, topic, values, partitions):
    """With no key, each in a partition drawn by chance."""
    from kafka import KafkaProducer

    rng = random.Random(len(values))
    with closing(KafkaProducer(bootstrap_servers=broker.servers)) as producer:
        for value in values:
            producer.send(topic, as_bytes(value), partition=rng.randrange(partitions))
        producer.flush()


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize(
    ("command", "kills", "members", "n_items"),
    [
        pytest.param([sys.executable, "-c", IMPATIENT], 1, 1, 100, id="short"),
        pytest.param(COMMAND, 10, 2, 6000, id="long", marks=pytest.mark.slow),
    ],
)
def test_two_questions_reach_their_groups_exactly_through_kills(
    broker, tmp_path, command, kills, members, n_items
):
    source, topic, rng = broker.topic(4), f"r{random.getrandbits(40):x}", random.Random(0)
    votes = {"tone": crowd(n_items), "clarity": crowd(n_items, per_item=3, seed=1)}
    records = [nested(v["item"], v["worker"], v["label"], aspect=q) for q in votes for v in votes[q]]
    rng.shuffle(records)
    flags = ["--bootstrap-servers", broker.servers, "--from-topic", source, "--topic", topic, "--http", "0"]
    flags += ["--item", "task.id", "--worker", "by.email", "--label", "result.score", "--question", "aspect"]
    group = f"streamrasch-ingest.{source}.{topic}"
    with ExitStack() as stack:
        sites = {}
        for question in votes:
            (tmp_path / question).mkdir()
            site = sites[question] = stack.enter_context(closing(Site(broker, tmp_path / question, 1)))
            site.topic = site.where[-1] = f"{topic}.{question}"  # which `ingest` will create
            for _ in range(members):
                site.run("--group", site.topic)
        cluster, log = site.cluster, tmp_path / "ingest.log"

        def n_sent():
            topics = [site.topic for site in sites.values() if patiently(cluster.describe, site.topic)]
            return sum(sum(patiently(cluster.end_offsets, name).values()) for name in topics)

        def n_committed():
            return sum(broker.committed(group).values())

        for turn in range(kills + 1):
            fill(broker, source, records[turn :: kills + 1], 4)
            before, committed = n_sent(), n_committed()
            with open(log, "w") as stderr:
                process = subprocess.Popen([*command, "ingest", *flags], stderr=stderr, cwd=ROOT)
            process.log = log.read_text
            site.processes.append(process)
            until(lambda: n_sent() > before, 90)  # noqa: B023
            if turn < kills:  # by turns while it sends, and just after it has committed
                until(lambda: turn % 2 == 0 or n_committed() > committed, 60)  # noqa: B023
                process.kill()
                process.wait()

        until(lambda: "caught up" in process.log(), 60)
        url = re.search(r"http://\S+", process.log())[0]
        assert [urlopen(url + probe).read() for probe in ("healthz", "readyz")] == [b"ok\n"] * 2
        assert b'streamrasch_lag_records{partition="3"} 0.0' in urlopen(url + "metrics").read()
        terminate(process)
        assert broker.committed(group) == patiently(cluster.end_offsets, source)
        print(f"FIGURE {len(records)} ratings, and {n_sent() - len(records)} sent again")
        for question, site in sites.items():
            site.at_rest(counts(votes[question]))
            assert not site.rejects()


def test_one_config_file_describes_the_item_in_each_batch(broker, tmp_path):
    tool, topic, reply = broker.topic(), broker.topic(), "word " * 3000
    config = tmp_path / "job.toml"
    config.write_text(
        f'bootstrap_servers = "{broker.servers}"\nfrom_topic = "{tool}"\ntopic = "{topic}"\n'
        'tag = ["meta.version"]\ntext = "reply"\nprediction = "probs"\n'
    )
    facts = {"meta": {"version": "v3"}, "reply": reply, "probs": [0.25, 0.75]}
    with (
        closing(connect(broker.settings())) as cluster,
        closing(patiently(cluster.source, topic)) as source,
        subprocess.Popen([*COMMAND, "ingest", "--config", config]) as bridge,
    ):
        try:
            source.assign({0: 0})
            fill(broker, tool, [rating("a", "ann", 1) | facts], 1)
            first = read(source, 2)
            fill(broker, tool, [rating("a", "bob", 2) | facts], 1)
            later = read(source, 2)
        finally:
            bridge.terminate()
    said = {
        "op": "describe",
        "item": "a",
        "tags": {"version": "v3"},
        "text": reply,
        "prediction": [0.25, 0.75],
    }
    events = [msgpack.unpackb(record.value) for record in first + later]
    assert events == [said, rating("a", "ann", "1"), said, rating("a", "bob", "2")]


def test_a_topic_is_copied_keyed_by_item_with_the_times_that_order_it(broker):
    old, new = broker.topic(), broker.topic()
    events = [
        {"item": 7, "worker": "w", "label": 4},
        {"op": "forget", "item": 7},
        {"op": "ban", "worker": "w"},
    ]
    with closing(connect(broker.settings())) as cluster:
        with closing(patiently(cluster.sink)) as sink:
            sink.send(old, [None] * 3, list(map(msgpack.packb, events)), NOW)
            assert sink.flush(30)
        bridge = Bridge(cluster, route_of(old, new, from_format="msgpack"))
        with closing(patiently(cluster.source, new)) as source, running(bridge):
            source.assign({0: 0})
            copies = read(source, 3)
    assert [copy.key for copy in copies] == [b"7", b"7", b"w"]
    assert [(msgpack.unpackb(copy.value), copy.timestamp) for copy in copies] == [(e, NOW) for e in events]
    assert broker.committed(f"streamrasch-ingest.{old}.{new}") == {0: 3}


@pytest.mark.slow
@pytest.mark.usefixtures("compiled")
def test_the_right_votes_stand_on_the_posterior_topic_even_if_all_is_read_twice(broker, tmp_path):
    from kafka import KafkaProducer

    n, start = 100, int(time.time() * 1000) - 60_000  # a backlog
    own, tool, table, timed_table = (broker.topic(4) for _ in range(4))
    wanted = {}  # each item's ratings and answers of "don't know"
    with closing(KafkaProducer(bootstrap_servers=broker.servers)) as producer:

        def send(topic, key, ms, value):
            producer.send(topic, as_bytes(value), as_bytes(key), timestamp_ms=start + ms)

        for i in range(n):
            for kind, last in (("retracted", None), ("corrected", "dont_know"), ("rated again", None)):
                item = f"{kind}:{i}"
                send(own, item, 0, rating(item, "other", 3))
                send(own, item, 0, rating(item, "w", 4, start + 5000))
                send(own, item, 10, rating(item, "w", last) if last else retraction(item, "w"))
                wanted[item] = 1, bool(last)
            send(own, item, 10, rating(item, "w", 4, start + 5010))
            wanted[item] = 2, 0
            send(tool, i, 0, nested(f"mapped:{i}", "w", "dont_know", at=start + 5000))
            send(tool, i, 10, nested(f"mapped:{i}", "w", 4))
            wanted[f"mapped:{i}"] = 1, 0
            for topic, kind in ((table, "replaced"), (timed_table, "new key")):
                old = {"id": i, "item": f"{kind}:{i}", "worker": "w", "label": 4, "at": start - 9}
                new, new_key = old | {"id": n + i}, {"id": n + i}
                send(topic, {"id": i}, 0, change("c", None, old, start))
                send(topic, {"id": i}, 10, change("d", old, None, start + 10))
                send(topic, new_key, 10, change("c", None, new, start + 10))
                wanted[old["item"]] = 1, 0
        producer.flush()

    mappings = {own: Mapping(), tool: Mapping("task.id", "by.email", "result.score", "at")}
    mappings |= {table: Mapping(), timed_table: Mapping(time="at")}
    with closing(Site(broker, tmp_path, 3)) as site:
        site.run()
        for client in CLIENTS:
            with closing(connect(broker.settings(client))) as cluster:
                for source, mapping in mappings.items():
                    route = route_of(source, site.topic, mapping, group=source + client, metadata_every_s=0.1)
                    with running(Bridge(cluster, route)) as status:
                        until(lambda: status.idle, 60)
                    assert not status.rejects
            markers = [f"{client}:{i}" for i in range(30)]  # in every partition, behind all the rest
            site.send([rating(item, "w", 3) for item in markers])

            def wrong(markers=markers):
                latest = {
                    r.key.decode(): r.value and msgpack.unpackb(r.value) for r in site.read("posteriors")
                }
                got = {item: (v["n_ratings"], v["n_dont_know"]) for item, v in latest.items() if v}
                kinds = Counter(item.split(":")[0] for item in wanted if got.get(item) != wanted[item])
                return kinds if got.keys() >= set(markers) else "unfinished"

            until(lambda: wrong() != "unfinished", 120)
            with suppress(AssertionError):  # The assertion below says what is wrong.
                until(lambda: not wrong(), 10)
            assert wrong() == {}


def labeler_of(cluster, topic):
    labeler = Labeler("0..4")
    for records in read_topic(cluster, topic, follow=False):
        for event in (msgpack.unpackb(record.value) for record in records):
            if "label" in event:
                labeler.add(event["item"], event["worker"], event["label"], ts=event["ts"])
            else:
                labeler.retract(event["item"], event["worker"], ts=event["ts"])
    return labeler


def test_a_vote_that_passes_between_rows_at_one_time_stands_whichever_bridge_reads_which(broker):
    table, out, n = broker.topic(4), broker.topic(), 300
    route = route_of(table, out, metadata_every_s=0.1)
    with ExitStack() as stack:
        clusters = [stack.enter_context(closing(connect(broker.settings(client)))) for client in CLIENTS]
        statuses = [stack.enter_context(running(Bridge(cluster, route))) for cluster in clusters]
        sink = stack.enter_context(closing(patiently(clusters[0].sink)))
        until(lambda: all(len(status.lag) == 2 for status in statuses), 60)
        for i in range(n):  # Every third vote is deleted from its second row too.
            first, second = ({"id": 2 * i + k, "item": i, "worker": "w", "label": 4} for k in (0, 1))
            steps = [("c", None, first), ("d", first, None), ("c", None, second), ("d", second, None)]
            for op, old, new in steps[: 3 + (i % 3 == 0)]:
                sink.send(table, [as_bytes({"id": (old or new)["id"]})], [as_bytes(change(op, old, new))])
            assert i % 20 or sink.flush(30)
        assert sink.flush(30)
        until(lambda: broker.committed(route.consumer_group) == patiently(clusters[0].end_offsets, table), 60)
        labeler = labeler_of(clusters[0], out)
    assert [labeler.posterior(i).n_ratings for i in range(n)] == [0, 1, 1] * (n // 3)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.slow
def test_changes_mean_the_same_after_a_restart(broker, client):
    table, out, at = broker.topic(2), broker.topic(), NOW - 500
    rows = [{"id": n, "item": f"i{n}", "worker": "w", "label": 4} for n in range(3000)]
    older, written = rows[:1000], rows[1000:]
    by_key = {"item": "keyed", "worker": "w"}

    def send_and_ingest(changes):
        keys, values = ([as_bytes(part) for part in column] for column in zip(*changes, strict=True))
        sink.send(table, keys, values)
        assert sink.flush(30)
        route = route_of(table, out, Mapping(where=("kind!=y",)), metadata_every_s=0.1)
        with running(Bridge(cluster, route)) as status:
            until(lambda: status.idle, 60)
        assert status.records == len(changes) and not status.rejects

    with closing(connect(broker.settings(client))) as cluster, closing(patiently(cluster.sink)) as sink:
        # One transaction writes some rows and deletes all. Another row takes over each older row's vote.
        send_and_ingest(
            [({"id": row["id"]}, change("c", None, row, at - 5000)) for row in older]
            + [(by_key, change("c", None, by_key | {"label": 0, "kind": "x"}, at - 5000))]
            + [({"id": row["id"]}, change("c", None, row, at)) for row in written]
            + [({"id": -1 - row["id"]}, change("c", None, row | {"id": -1 - row["id"]}, at)) for row in older]
        )
        send_and_ingest(
            [({"id": row["id"]}, change("d", row, None, at)) for row in rows]
            + [(by_key, change("d", by_key | {"label": 0, "kind": "y"}, None, at))]  # its default
        )
        labeler = labeler_of(cluster, out)
    standing = [
        item for item in ("keyed", *(row["item"] for row in rows)) if labeler.posterior(item).n_ratings
    ]
    assert standing == [row["item"] for row in older]


def test_with_no_schema_a_numeric_column_is_known_from_its_first_row_and_after_a_restart(broker, caplog):
    table, out = broker.topic(), broker.topic()
    ids = [as_numeric(40_000), "AQAA", as_numeric(17), "AQAB"]  # the second and the last could be typed ids
    changes = [change("c", None, {"item": item, "worker": "anna", "label": 4}) for item in ids]
    route = route_of(table, out, metadata_every_s=0.1, batch=1)
    with closing(connect(broker.settings())) as cluster:
        fill(broker, table, changes[:1], 1)
        with running(Bridge(cluster, route)) as status:
            until(lambda: "--no-numeric-columns" in caplog.text)
            assert not status.records
            fill(broker, table, changes[1:3], 1)
            until(lambda: status.rejects == {"needs_schema": 3})
        fill(broker, table, changes[3:], 1)
        with running(Bridge(cluster, route)) as status:
            until(lambda: status.idle)
        assert status.rejects == {"needs_schema": 1} and patiently(cluster.end_offsets, out) == {0: 0}


@pytest.mark.slow
@pytest.mark.parametrize("client", CLIENTS)
def test_a_delivery_that_fails_for_good_stops_it_and_loses_nothing(broker, client):
    source, out = broker.topic(), broker.topic(3)
    rejects = broker.topic(name=f"{out}.rejects", max_message_bytes=200)
    fill(broker, source, [b"x" * 500] + [rating(n, "w", 4) for n in range(1000)], 1)
    flags = [
        "--bootstrap-servers",
        broker.servers,
        "--from-topic",
        source,
        "--topic",
        out,
        "--client",
        client,
    ]
    done = subprocess.run([*COMMAND, "ingest", *flags], capture_output=True, text=True, cwd=ROOT, timeout=90)
    assert done.returncode == 1 and "last of 3 tries" in done.stderr
    assert not any(broker.committed(f"streamrasch-ingest.{source}.{out}").values())
    with closing(connect(broker.settings(client))) as cluster:
        assert sum(patiently(cluster.end_offsets, out).values()) <= 3000
        broker.configure(rejects, max_message_bytes=10_000)
        with running(Bridge(cluster, route_of(source, out, metadata_every_s=0.1))) as status:
            until(lambda: status.idle)
    assert status.records == 1001


def test_untimed_events_are_not_sent_to_a_topic_that_would_date_them_anew(broker):
    source, out = broker.topic(), broker.topic(message_timestamp_type="LogAppendTime")
    fill(broker, source, [rating("a", "w", 4)], 1)
    with closing(connect(broker.settings())) as cluster:
        with pytest.raises(StreamraschError, match="CreateTime"):
            Bridge(cluster, route_of(source, out)).run(threading.Event())
        assert patiently(cluster.end_offsets, out) == {0: 0}


def test_bridges_on_either_client_share_a_group(broker):
    source, out = broker.topic(4), broker.topic()
    route = route_of(source, out, NESTED, metadata_every_s=0.1)
    with ExitStack() as stack:
        clusters = [stack.enter_context(closing(connect(broker.settings(client)))) for client in CLIENTS]
        bridges = [Bridge(cluster, route) for cluster in clusters]
        first = stack.enter_context(running(bridges[0]))
        with running(bridges[1]) as second:
            until(lambda: len(first.lag) == len(second.lag) == 2)
            fill(broker, source, [nested(n, "w", 4) for n in range(100)], 4)
            until(lambda: first.records + second.records == 100)
        fill(broker, source, [nested(n, "w", 4) for n in range(100, 200)], 4)
        reader = stack.enter_context(closing(patiently(clusters[0].source, out)))
        reader.assign({0: 0})
        assert sorted(int(record.key) for record in read(reader, 200)) == list(range(200)) and second.records


def test_a_topic_that_is_made_again_is_read_from_its_start(broker):
    source, out = broker.topic(), broker.topic()
    route = route_of(source, out, NESTED, metadata_every_s=0.1)
    fill(broker, source, [nested("old", "w", 4)] * 2, 1)
    with closing(connect(broker.settings())) as cluster, running(Bridge(cluster, route)) as status:
        until(lambda: status.idle)
        with broker.admin() as admin:
            admin.delete_topics([source])
        until(lambda: not status.ready)
        fill(broker, broker.topic(name=source), [nested(n, "w", 4) for n in range(3)], 1)
        with closing(patiently(cluster.source, out)) as reader:
            reader.assign({0: 2})
            assert [record.key for record in read(reader, 3)] == [b"0", b"1", b"2"]
