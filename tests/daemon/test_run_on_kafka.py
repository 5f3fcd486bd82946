"""`streamrasch run` as a process, on Apache Kafka."""

import csv
import json
import os
import random
import re
import time
from collections import Counter
from datetime import datetime
from urllib.request import urlopen

import msgpack
import pytest
from confluent_kafka import Producer
from kafka import KafkaProducer, TopicPartition

from tests.broker import free_port, patiently
from tests.daemon.in_process import running
from tests.daemon.site import real_set, terminate
from tests.daemon.support import (
    agreement,
    assert_published,
    column,
    counts,
    crowd,
    encode,
    fit,
    latest,
    wait_for,
)
from tests.engine.crowds import digest
from tests.support import shared, streamrasch


def test_real_ages_get_the_labels_of_the_file(site_with):
    site, (ratings, _) = site_with(3), real_set("age")
    file = shared("data/age/ratings.csv")
    daemon = site.run(levels="0..6")
    assert streamrasch("send", file, "--levels", "0..6", *site.where).returncode == 0
    from_file = csv.DictReader(streamrasch("label", file, "--levels", "0..6").stdout.splitlines())
    site.at_rest(counts(ratings))

    labels = {item: message["label"] for item, message in latest(site.read("posteriors")).items()}
    share = agreement(labels, {row["item"]: row["label"] for row in from_file})
    print(f"{len(labels)} posteriors, {share:.2%} as from the file")
    assert len(labels) == 1002 and share >= 0.99
    assert len(latest(site.read("workers"))) == len({rating["worker"] for rating in ratings})
    ends = site.cluster.end_offsets(site.topic)
    wait_for(lambda: site.broker.committed(f"streamrasch.{site.topic}") == ends)
    assert len(streamrasch("export", "--state", site.state).stdout.splitlines()) == 1003
    terminate(daemon)


@pytest.mark.parametrize(("n_items", "kills"), [(4_000, 3), pytest.param(40_000, 20, marks=pytest.mark.slow)])
def test_kills_and_a_broker_restart_lose_nothing(site_with, n_items, kills):
    site, events, rng = site_with(3), crowd(n_items, n_workers=200), random.Random(1)
    with site.trickling(events, seconds=4.5 * kills + 8):
        for kill in range(kills):
            daemon = site.run()
            if kill % 5 != 4:  # and every fifth one while it starts
                wait_for(lambda daemon=daemon: "reading" in daemon.log())
            if kill == kills // 2:
                site.broker.restart()
            time.sleep(rng.uniform(0, 2))
            assert daemon.poll() is None
            daemon.kill()
            daemon.wait()
        daemon = site.run()
    engines = site.at_rest(counts(events))
    assert engines[0].n_events == sum(site.cluster.end_offsets(site.topic).values())
    assert_published(latest(site.read("posteriors")), engines)


def bad_value(rng, good):
    rating = msgpack.unpackb(good)
    return rng.choice(
        [
            b"\xc1" + rng.randbytes(rng.randrange(60)),
            rng.randbytes(rng.randrange(60)),
            good[: rng.randrange(len(good))],
            good + b"\x00",
            b"\x91" * rng.choice([40, 2_000]) + b"\x01",
            rng.choice([b"\xdd", b"\xdf", b"\xdb", b"\xc6"]) + b"\xff\xff\xff\xff",
            msgpack.packb(rng.choice([7, "text", [1, 2], None])),
            msgpack.packb(
                rating | {rng.choice(["item", "worker", "label", "ts"]): rng.choice([[], {}, -0.5])}
            ),
            msgpack.packb(rating | {"ts": 2**62}),
            msgpack.packb(rating | {"op": "dance"}),
            None,
        ]
    )


def test_ten_thousand_bad_messages_are_all_accounted_for(site_with):
    site, events, rng = site_with(1), crowd(2_000), random.Random(2)
    producer, bad_offsets = Producer({"bootstrap.servers": site.broker.servers}), []
    for n, (key, good) in enumerate(zip(*encode(events), strict=True)):
        producer.produce(site.topic, good, key)
        producer.produce(site.topic, bad_value(rng, good), key)
        bad_offsets.append(2 * n + 1)
    assert producer.flush(30) == 0
    send_with_a_bad_header(site)
    daemon = site.run()

    (engine,) = site.at_rest(counts(events))
    assert digest(engine) == digest(fit(events))
    wait_for(lambda: len(site.rejects()) > len(bad_offsets))
    assert sorted(reject["offset"] for reject in site.rejects()) == [*bad_offsets, 20_000]
    reasons = Counter(reject["reason"] for reject in site.rejects())
    assert {"undecodable", "too_deep", "tombstone", "future_ts", "bad_id", "bad_header"} <= reasons.keys()
    assert len(daemon.log().splitlines()) < 60
    terminate(daemon)


def send_with_a_bad_header(site):
    class NotUtf8(str):
        def encode(self, *_):
            return b"\xff\xfe"

    producer = KafkaProducer(bootstrap_servers=site.broker.servers)
    value = msgpack.packb({"item": "i0", "worker": "other", "label": 1})
    producer.send(site.topic, value, b"i0", headers=[(NotUtf8("ab"), b"")]).get(30)
    producer.close()


@pytest.mark.slow
def test_sigterm_saves_and_loses_nothing_with_the_broker_down(site_with):
    site, events = site_with(2), crowd(600)
    site.send(events[:1000])
    daemon = site.run(every="1h")
    wait_for(lambda: len(latest(site.read("posteriors"))) == len(counts(events[:1000])))
    terminate(daemon)
    assert column(site.engines(), "n_ratings") == counts(events[:1000])

    daemon = site.run(every="1h")
    wait_for(lambda: "reading" in daemon.log())
    site.send(events[1000:])
    site.broker.pause()  # worse than a stop: connections stay open, and nothing answers
    try:
        time.sleep(1)
        terminate(daemon)
    finally:
        site.broker.resume()
    site.run()
    engines = site.at_rest(counts(events))
    assert engines[0].n_events == len(events)
    assert_published(latest(site.read("posteriors")), engines)


def test_gold_and_the_probes_are_wired(site_with):
    site, events, port = site_with(1), crowd(50), free_port()
    (gold := site.folder / "gold.csv").write_text("item,label\ni3,5\n")
    site.send(events)
    daemon = site.run("--gold", gold, "--http", f"127.0.0.1:{port}", "--log-format", "json")
    assert column(site.at_rest(counts(events)), "status")["i3"] == "gold"
    for route in ("healthz", "readyz", "metrics"):
        with urlopen(f"http://127.0.0.1:{port}/{route}") as response:
            assert response.status == 200
    terminate(daemon)
    assert all(json.loads(line)["message"] for line in daemon.log().splitlines())


def test_with_no_broker_it_waits_and_says_so(site_with):
    site = site_with(1)
    site.where[1] = f"127.0.0.1:{free_port()}"
    daemon = site.run()
    wait_for(lambda: "cannot reach Kafka" in daemon.log())
    terminate(daemon)
    assert "Traceback" not in daemon.log()


def test_transactions_new_partitions_and_lost_records(site_with):
    site, events = site_with(1), crowd(100)
    daemon = site.run()
    writer = Producer({"bootstrap.servers": site.broker.servers, "transactional.id": site.topic})
    writer.init_transactions(30)

    def begin(part):
        writer.begin_transaction()
        for key, value in zip(*encode(part), strict=True):
            writer.produce(site.topic, value, key)
        writer.flush(30)

    site.send(events[:200])
    begin([events[0] | {"item": "aborted"}])
    site.at_rest(counts(events[:200]))  # an open transaction is no lag to wait for
    writer.abort_transaction(30)
    begin(events[200:400])
    writer.commit_transaction(30)
    with site.broker.admin() as admin:
        admin.create_partitions({site.topic: 2})
    wait_for(lambda: "now has 2 partitions" in daemon.log())
    producer = Producer({"bootstrap.servers": site.broker.servers})
    for key, value in zip(*encode(events[400:]), strict=True):
        producer.produce(site.topic, value, key, partition=1)
    producer.flush(30)
    site.at_rest(counts(events))
    ends = site.cluster.end_offsets(site.topic)  # partition 0 ends in a marker
    wait_for(lambda: site.broker.committed(f"streamrasch.{site.topic}") == ends)

    with site.broker.admin() as admin:
        admin.delete_topics([site.topic])
    wait_for(lambda: not patiently(site.cluster.describe, site.topic))
    site.broker.topic(2, name=site.topic)
    assert daemon.wait(60) == 1
    assert "made again" in daemon.log() and "--resume-from-earliest" in daemon.log()

    daemon = site.run("--resume-from-earliest")
    wait_for(lambda: "reading" in daemon.log())
    terminate(daemon)
    producer = Producer({"bootstrap.servers": site.broker.servers})
    producer.produce(site.topic, b"lost", partition=0)
    producer.flush(30)
    with site.broker.admin() as admin:
        admin.delete_records({TopicPartition(site.topic, 0): 1})
    daemon = site.run()
    assert daemon.wait(60) == 1 and "expired unread" in daemon.log()
    assert site.run(levels="1..4").wait(60) == 2


def test_a_failing_checkpoint_is_a_warning_and_export_says_how_old_the_last_one_is(site_with, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left")

    site, events = site_with(1), crowd(40)
    site.send(events[:100])
    began = int(time.time())
    with running(site.broker.settings(), site.state, site.topic) as daemon:
        site.at_rest(counts(events[:100]))
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", full_disk)
            failed = time.time()
            site.send(events[100:])
            daemon.until(lambda: "No space left" in daemon.warnings.get("checkpoint_failing", ""))
            for path in site.state.glob("*.ckpt"):
                os.utime(path, (0, 0))  # a copy or a restore gives a file any time
            said = re.search(r"checkpoint of (.*) UTC", streamrasch("export", "--state", site.state).stderr)
            assert began <= datetime.fromisoformat(said[1] + "Z").timestamp() <= failed
        daemon.until(lambda: "checkpoint_failing" not in daemon.warnings)
        site.at_rest(counts(events))
