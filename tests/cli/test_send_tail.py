import json
import signal
import subprocess
import time
import uuid
from contextlib import closing

import pytest
from click.testing import CliRunner

from streamrasch.cli import cli
from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.core.events import NO_TS, Event, Events, Op
from streamrasch.core.scale import Scale
from streamrasch.kafka import ports, reading
from streamrasch.kafka.connection import CLIENTS, connect
from streamrasch.kafka.memory import MemoryCluster
from streamrasch.kafka.ports import Unavailable
from streamrasch.messages import producer
from streamrasch.messages.codec import pack, unpack
from streamrasch.records import question_topic
from tests.broker import free_port, patiently, until
from tests.support import COMMAND, ROOT, streamrasch

EVENTS = [
    {"item": "a", "worker": "w1", "label": "low"},
    {"item": "b", "worker": "w2", "label": "High", "ts": 2000},
    {"item": "a", "worker": "w1", "label": "idk"},
    {"op": "ban", "worker": "w2", "since": 1500, "ts": 1800},
    {"op": "gold", "item": "b", "label": None},
]


def invoke(servers, *args):
    """In this process, which saves a second of imports."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return CliRunner().invoke(cli, [*map(str, args), "--bootstrap-servers", servers])
    finally:
        signal.signal(signal.SIGTERM, handler)


def on_topic(broker, topic):
    with closing(connect(broker.settings())) as cluster:
        return [record for records in reading.read_topic(cluster, topic, follow=False) for record in records]


def publish(broker, topic, keys, values):
    with closing(connect(broker.settings())) as cluster, closing(patiently(cluster.sink, topic)) as sink:
        sink.send(topic, keys, values)
        assert sink.flush(30)


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.mark.parametrize(("client", "format"), list(zip(CLIENTS, ("msgpack", "json"), strict=True)))
def test_send_creates_the_topic_and_keys_and_times_every_event(broker, name, tmp_path, client, format):
    file = tmp_path / "events.jsonl"
    file.write_text("".join(json.dumps(event) + "\n" for event in EVENTS))
    options = ["--topic", name, "--client", client, "--format", format, "--partitions", 1]
    result = invoke(broker.servers, "send", file, "--levels", "low,high", *options)
    assert result.exit_code == 0 and "Sent 5 events" in result.stderr and not result.stdout
    assert [(record.key, unpack(record.value, format)) for record in on_topic(broker, name)] == [
        (b"a", {"item": "a", "worker": "w1", "label": "low", "ts": 1499}),
        (b"b", {"item": "b", "worker": "w2", "label": "high", "ts": 2000}),
        (b"a", {"item": "a", "worker": "w1", "label": "dont_know", "ts": 2000}),
        (b"w2", {"op": "ban", "worker": "w2", "since": 1500, "ts": 1800}),
        (b"b", {"op": "gold", "item": "b", "label": None, "ts": 2000}),
    ]


def test_a_file_without_times_overrules_an_earlier_send(broker, name, tmp_path):
    file = tmp_path / "ratings.csv"
    for labels in ((1, 2), (3, 1)):
        file.write_text("item,worker,label\n" + "".join(f"a,w,{label}\n" for label in labels))
        assert invoke(broker.servers, "send", file, "--topic", name).exit_code == 0
    records = on_topic(broker, name)
    messages = [unpack(record.value, "msgpack") for record in records]
    times = [message["ts"] for message in messages]
    assert [message["label"] for message in messages] == ["1", "2", "3", "1"]
    assert time.time() * 1000 - 600_000 < times[0] == times[1] < times[2] == times[3]
    assert len({record.partition for record in records}) == 1


@pytest.mark.parametrize("events", [EVENTS[:2], [EVENTS[0] | {"label": "4"}], EVENTS[3:4]])
def test_send_needs_no_levels_for_words_a_single_correction_or_a_ban(broker, name, tmp_path, events):
    file = tmp_path / "events.jsonl"
    file.write_text("".join(json.dumps(event) + "\n" for event in events))
    assert invoke(broker.servers, "send", file, "--topic", name, "--partitions", 1).exit_code == 0
    sent = [unpack(record.value, "msgpack") for record in on_topic(broker, name)]
    assert [message | {"ts": 0} for message in sent] == [event | {"ts": 0} for event in events]


def test_send_carries_the_sample_of_gold(tmp_path, monkeypatch):
    cluster, events, gold = MemoryCluster(), tmp_path / "events.jsonl", tmp_path / "gold.csv"
    monkeypatch.setattr("streamrasch.cli.send.connect", lambda settings: cluster)
    events.write_text(
        f"{json.dumps(EVENTS[0])}\n{json.dumps(EVENTS[4] | {'label': 'low', 'sample': 'picked'})}\n"
    )
    gold.write_text("item,label,sample\nc,high,Random\nd,low,\n")
    result = invoke("unused:1", "send", events, "--gold", gold, "--levels", "low,high", "--partitions", 1)
    assert result.exit_code == 0
    sent = [unpack(record.value, "msgpack") for record in cluster.records("ratings")]
    assert [message["item"] for message in sent] == ["a", "b", "c", "d"]
    assert {m["item"]: m["sample"] for m in sent if "sample" in m} == {"b": "picked", "c": "random"}


def test_missing_times_run_on_across_batches():
    batches = [
        Events.of([Event(Op.RATE, "a", "w", 0, ts) for ts in part]) for part in ([NO_TS, 7, 5], [], [NO_TS])
    ]
    assert [list(events.ts) for events in producer.with_times(batches, 99)] == [[5, 7, 5], [], [7]]


def test_wrong_levels_send_nothing(broker, name, tmp_path):
    file = tmp_path / "ratings.csv"
    file.write_text("item,worker,label\na,w,1\n" + "b,w,7\n" * 5)
    result = invoke(broker.servers, "send", file, "--topic", name, "--levels", "1..2")
    assert isinstance(result.exception, InputError)
    with pytest.raises(StreamraschError, match="there is no topic"):
        on_topic(broker, name)


def test_a_lost_delivery_is_an_error():
    cluster = MemoryCluster()
    cluster.delivers = lambda: False
    with pytest.raises(StreamraschError, match="sending them again is safe"):
        producer.send_events(cluster, "t", 1, [Events.of([Event(Op.FORGET, "a")])], Scale("1..2"), "json")


@pytest.mark.parametrize("client", CLIENTS)
def test_tail_prints_json_lines_and_stops_past_markers_and_empty_partitions(broker, name, client):
    topic = broker.topic(4, f"{name}.posteriors")
    first, second = ({"item": "é", "probs": [0.25, 0.75], "version": version} for version in (1, 2))
    publish(
        broker, topic, ["é".encode()] * 4, [pack(first, "msgpack"), b"\xc1", pack(second, "msgpack"), None]
    )
    result = invoke(broker.servers, "tail", "--out-prefix", name, "--no-follow", "--client", client)
    assert result.exit_code == 0 and "skipped partition" in result.stderr
    assert list(map(json.loads, result.stdout.splitlines())) == [
        first,
        second,
        {"item": "é", "forgotten": True},
    ]

    result = invoke(broker.servers, "tail", "--topic", name, "--no-follow", "--format", "json")
    assert isinstance(result.exception, InputError) and "--format" in str(result.exception)
    assert "skipped" not in result.stderr


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--no-follow"], 1)])
def test_ctrl_c_fails_only_a_tail_that_had_an_end_to_reach(broker, monkeypatch, flags, status):
    def interrupted(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("streamrasch.cli.tail.read_topic", interrupted)
    assert invoke(broker.servers, "tail", *flags).exit_code == status


def test_tail_waits_for_its_topic_and_ends_cleanly_on_a_signal(broker, name):
    command = [*COMMAND, "tail", "rejects", "--topic", name, "--bootstrap-servers", broker.servers]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT) as process:
        try:
            assert b"waiting" in process.stderr.readline()
            publish(broker, broker.topic(1, f"{name}.rejects"), [b"k"], [pack({"value": b"\xff"}, "msgpack")])
            assert json.loads(process.stdout.readline()) == {"value": "/w=="}
        finally:
            process.terminate()
        assert process.wait(10) == 0 and not process.stderr.read()


def test_following_takes_up_added_partitions_and_a_topic_made_again(monkeypatch):
    monkeypatch.setattr(reading, "METADATA_EVERY_S", 0)
    cluster = MemoryCluster()
    cluster.create_topic("t", 1)
    cluster.append("t", b"k", b"first")
    batches = reading.read_topic(cluster, "t", follow=True)
    assert [record.value for record in next(batches)] == [b"first"]
    cluster.add_partition("t")
    cluster.append("t", b"k", b"added", partition=1)
    assert [record.value for record in next(batches)] == [b"added"]
    cluster.delete_topic("t")
    cluster.create_topic("t", 1)
    cluster.append("t", b"k", b"again")
    assert [record.value for record in next(batches)] == [b"again"]


@pytest.mark.parametrize("client", CLIENTS)
def test_following_outlives_a_real_topic_that_is_made_again(broker, client, monkeypatch):
    monkeypatch.setattr(reading, "METADATA_EVERY_S", 0.3)
    topic = broker.topic()
    publish(broker, topic, [b"k"] * 5, [b"old"] * 5)
    with closing(connect(broker.settings(client))) as cluster:
        batches = reading.read_topic(cluster, topic, follow=True)
        assert len(until(lambda: next(batches))) == 5
        with broker.admin() as admin:
            admin.delete_topics([topic])
        publish(broker, broker.topic(name=topic), [b"k"], [b"new"])
        assert [record.value for record in until(lambda: next(batches))] == [b"new"]
        batches.close()


def test_tail_names_a_broker_that_it_cannot_reach(monkeypatch):
    monkeypatch.setattr(ports, "CONNECT_S", 0)
    assert isinstance(invoke(f"127.0.0.1:{free_port()}", "tail").exception, Unavailable)


def test_an_unreachable_broker_is_a_plain_message_and_status_1():
    servers = f"127.0.0.1:{free_port()}"
    result = streamrasch(
        "send", "-", "--bootstrap-servers", servers, input="item,worker,label\na,w,1\nb,w,2\n"
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith(f"Error: cannot reach Kafka at {servers}")


def test_send_gives_each_question_a_topic_and_leaves_fractions_to_the_daemon(tmp_path, monkeypatch):
    cluster, file = MemoryCluster(), tmp_path / "ratings.csv"
    monkeypatch.setattr("streamrasch.cli.send.connect", lambda settings: cluster)
    file.write_text("item,tone,real harm\na,4/5,1\na,2/5,2\n")
    for _ in range(2):
        result = invoke("unused:1", "send", file, "--label", "tone,real harm", "--worker", "none")
        assert result.exit_code == 0, result.exception
    for topic, labels in (
        ("ratings.tone", ["4/5", "2/5"]),
        (question_topic("ratings", "real harm"), ["1", "2"]),
    ):
        sent = [unpack(record.value, "msgpack") for record in cluster.records(topic)]
        assert [message["label"] for message in sent] == labels * 2
        assert len({message["worker"] for message in sent}) == 2


def test_tail_prints_one_of_several_questions(tmp_path, monkeypatch):
    cluster, config = MemoryCluster(), tmp_path / "job.toml"
    monkeypatch.setattr("streamrasch.cli.tail.connect", lambda settings: cluster)
    config.write_text('topic = "mq"\nquestion = "criterion"\n[questions."harm level"]\nlevels = "1..3"\n')
    topic = f"{question_topic('mq', 'harm level')}.posteriors"
    cluster.create_topic(topic, 1)
    cluster.append(topic, b"a", pack({"item": "a"}, "msgpack"))

    command = "unused:1", "tail", "--config", config, "--no-follow"
    assert json.loads(invoke(*command, "--question", "harm level").stdout) == {"item": "a"}
    assert "--question" in str(invoke(*command).exception)
