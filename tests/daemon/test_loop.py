"""The single daemon on the in-process log."""

import shutil
import threading
import time
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import msgpack
import pytest

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.core.events import Event, Events, Op, Sample
from streamrasch.core.scale import Scale
from streamrasch.daemon.loop import Loop
from streamrasch.daemon.outputs import Superseded
from streamrasch.engine import Engine
from streamrasch.job import load_engines
from streamrasch.kafka.memory import MemoryCluster
from streamrasch.storage.folder import StateFolder
from tests.daemon.support import (
    T0,
    Script,
    assert_published,
    column,
    counts,
    crowd,
    feed,
    fit,
    latest,
    log_of,
    loop_on,
    quick_job,
    run_until_idle,
    wait_for,
)
from tests.engine.crowds import digest
from tests.io.samples import HEADER, crowd_with_a_copy

HOUR = 3_600_000
EVENTS = crowd(200)


def posteriors(cluster):
    return latest(cluster.records("ratings.posteriors"))


def rejects(cluster):
    return [msgpack.unpackb(record.value) for record in cluster.records("ratings.rejects")]


def rating(item, ts=T0, worker="w1"):
    return {"item": item, "worker": worker, "label": 3, "ts": ts}


def test_it_ends_in_the_state_of_the_engine_alone(tmp_path):
    cluster = log_of(EVENTS)
    status = run_until_idle(cluster, quick_job(tmp_path, batch=77))
    (engine,) = load_engines(tmp_path)
    assert digest(engine) == digest(fit(EVENTS))
    assert_published(posteriors(cluster), [engine])
    assert len(latest(cluster.records("ratings.workers"))) == 20
    assert cluster.committed["streamrasch.ratings"] == cluster.end_offsets("ratings")
    assert (status.records, status.m_steps) == (1000, engine._state.schedule.m_steps)


def test_catching_up_publishes_each_item_once(tmp_path):
    cluster = log_of(EVENTS)
    run_until_idle(cluster, quick_job(tmp_path, batch=50, slice=30, catch_up_lag=100))
    assert set(Counter(record.key for record in cluster.records("ratings.posteriors")).values()) == {1}


def test_changes_are_not_held_back_for_ever(tmp_path):
    cluster = log_of(EVENTS)
    run_until_idle(cluster, quick_job(tmp_path, batch=100, slice=30, catch_up_lag=0, hold_s=0))
    first = msgpack.unpackb(cluster.records("ratings.posteriors")[0].value)
    assert first["n_ratings"] < 5
    assert_published(posteriors(cluster), load_engines(tmp_path))


def test_a_live_rating_goes_out_in_the_step_that_reads_it(tmp_path):
    cluster, calls = log_of(EVENTS), []

    def rate():
        feed(cluster, [rating("new")])
        cluster.fault = calls.append

    run_until_idle(cluster, quick_job(tmp_path), rate)
    assert calls[calls.index("poll") + 1] == "send"
    assert posteriors(cluster)["new"]["n_ratings"] == 1


def test_a_daemon_is_not_idle_while_it_takes_in_a_rating(tmp_path, monkeypatch):
    cluster, apply, were_idle = log_of([]), Engine.apply, []
    loop = loop_on(cluster, quick_job(tmp_path))

    def watched(*args, **options):
        were_idle.append(loop.status.idle)
        return apply(*args, **options)

    def is_set():
        if loop.status.idle:
            feed(cluster, crowd(1))
        return bool(were_idle)

    monkeypatch.setattr(Engine, "apply", watched)
    loop.run(SimpleNamespace(is_set=is_set))
    assert were_idle == [False]


def test_an_idle_daemon_writes_nothing(tmp_path):
    cluster, seen = log_of(EVENTS), []

    def look():
        seen.append((StateFolder(tmp_path).names(), len(cluster.records("ratings.posteriors"))))

    run_until_idle(cluster, quick_job(tmp_path), *[look] * 10)
    assert seen[2] == seen[-1]
    run_until_idle(cluster, quick_job(tmp_path), look)
    assert seen[-1][1] == seen[2][1]


def test_a_fresh_state_takes_over_with_higher_versions(tmp_path):
    cluster = log_of(EVENTS)
    run_until_idle(cluster, quick_job(tmp_path / "old"))
    cluster.append("ratings.posteriors", b"i0", msgpack.packb({"version": 2**60}))  # a clock far ahead
    cluster.append("ratings.posteriors", b"elsewhere", msgpack.packb({"version": 5}))
    run_until_idle(cluster, quick_job(tmp_path / "new", model="ordinal"))
    now = posteriors(cluster)
    assert now.pop("elsewhere") == {"version": 5}
    assert min(message["version"] for message in now.values()) > 2**60
    assert_published(now, load_engines(tmp_path / "new"))


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("version", [1, 2**60])
@pytest.mark.parametrize(("topic", "key"), [("ratings.posteriors", b"i0"), ("ratings.workers", b"w0")])
def test_another_writer_s_records_are_replaced_at_once_or_when_told_to(tmp_path, topic, key, version, group):
    cluster, job, rests = log_of(EVENTS), quick_job(tmp_path, group=group), [lambda: None] * 4

    def rival():
        cluster.sink().send(topic, [key], [msgpack.packb({"version": version})])

    with pytest.raises(Superseded) if version > 1 else nullcontext():
        run_until_idle(cluster, job, *rests, rival, *rests)
    if version > 1:
        with pytest.raises(Superseded):
            run_until_idle(cluster, job, *rests)
        run_until_idle(cluster, quick_job(tmp_path, group=group, resume_from_earliest=True), *rests)
        run_until_idle(cluster, job, *rests)
    last = {record.key: msgpack.unpackb(record.value) for record in cluster.records(topic)}
    n_ratings = sum(key.decode() in (event["item"], event["worker"]) for event in EVENTS)
    assert last[key]["version"] > version and last[key]["n_ratings"] == n_ratings


def test_a_long_catch_up_publishes_no_item_with_clearly_fewer_ratings(tmp_path):
    cluster = log_of(EVENTS)
    run_until_idle(cluster, quick_job(tmp_path / "old"))
    before = len(cluster.records("ratings.posteriors"))
    run_until_idle(cluster, quick_job(tmp_path / "new", batch=100, slice=30, catch_up_lag=0, hold_s=0))
    since = cluster.records("ratings.posteriors")[before:]
    assert {msgpack.unpackb(record.value)["n_ratings"] for record in since} == {5}
    assert_published(posteriors(cluster), load_engines(tmp_path / "new"))


def test_a_first_start_on_an_expired_topic_survives_an_early_crash(tmp_path):
    cluster, job = log_of(EVENTS), quick_job(tmp_path)
    cluster.expire("ratings", 0, 10)

    def crash_once_published(call):
        if call == "flush":
            raise KeyboardInterrupt

    cluster.fault = crash_once_published
    with pytest.raises(KeyboardInterrupt):
        run_until_idle(cluster, job)
    assert posteriors(cluster)
    cluster.fault = lambda call: None
    run_until_idle(cluster, job)
    assert load_engines(tmp_path)[0].n_ratings == len(EVENTS) - 10


def test_a_deleted_output_topic_is_filled_again(tmp_path):
    cluster, before = log_of(EVENTS), {}

    def delete():
        before.update(posteriors(cluster))
        cluster.delete_topic("ratings.posteriors")
        feed(cluster, [rating("new")])

    run_until_idle(cluster, quick_job(tmp_path), delete)
    assert_published(now := posteriors(cluster), load_engines(tmp_path))
    assert all(now[item]["version"] > before[item]["version"] for item in before)


def test_another_target_changes_the_published_status(tmp_path):
    cluster = log_of(EVENTS)
    run_until_idle(cluster, quick_job(tmp_path))
    run_until_idle(cluster, quick_job(tmp_path, target=0.01))
    assert {message["status"] for message in posteriors(cluster).values()} == {"done"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"levels": Scale("1..4")}, "--levels 1..5, not 1..4"),
        ({"model": "rasch"}, "--model robust, not rasch"),
        ({"topic": "other"}, "--topic ratings, not other"),
    ],
)
def test_a_state_made_otherwise_is_refused(tmp_path, change, message):
    cluster = log_of(EVENTS)
    cluster.create_topic("other", 1)
    run_until_idle(cluster, quick_job(tmp_path))
    with pytest.raises(InputError, match=message):
        run_until_idle(cluster, quick_job(tmp_path, **change))


@pytest.mark.parametrize("change", [{"topic": "a b"}, {"out_prefix": "x" * 245}, {"group": "a/b"}])
def test_names_that_kafka_would_refuse(tmp_path, change):
    with pytest.raises(InputError, match="cannot name a topic"):
        quick_job(tmp_path, **change)


def test_a_second_daemon_on_the_folder_is_refused(tmp_path):
    cluster, job = log_of(EVENTS), quick_job(tmp_path)

    def second():
        with pytest.raises(StreamraschError, match="in use"):
            run_until_idle(cluster, job)

    run_until_idle(cluster, job, second)


def test_a_reject_is_written_once_across_a_crash(tmp_path):
    cluster, job = log_of(EVENTS), quick_job(tmp_path / "state")
    run_until_idle(cluster, job)
    shutil.copytree(job.state, tmp_path / "before")
    feed(cluster, [rating("i1", ts=int(time.time() * 1000) + 48 * HOUR)])
    status = run_until_idle(cluster, job)
    run_until_idle(cluster, quick_job(tmp_path / "before"))
    assert [reject["reason"] for reject in rejects(cluster)] == ["future_ts"]
    assert status.rejects == {"future_ts": 1}


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    cluster = log_of(EVENTS)

    def fill():
        monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left")))
        feed(cluster, [rating("new")])

    loop = loop_on(cluster, quick_job(tmp_path))
    with pytest.raises(StreamraschError, match="No space left"):
        loop.run(Script(loop, [lambda: None, fill, lambda: None]))
    assert loop.status.checkpoint_failures and "new" in posteriors(cluster)
    assert column(load_engines(tmp_path), "n_ratings") == counts(EVENTS)
    assert sum(cluster.committed["streamrasch.ratings"].values()) == len(EVENTS)


def test_it_waits_for_the_broker_and_the_topic(tmp_path, caplog):
    cluster, stop = MemoryCluster(), threading.Event()
    cluster.down = True
    loop = Loop(cluster, quick_job(tmp_path))
    thread = threading.Thread(target=loop.run, args=[stop])
    thread.start()
    try:
        wait_for(lambda: "is down" in caplog.text)
        cluster.down = False
        wait_for(lambda: "no topic ratings" in caplog.text)
        assert not loop.status.ready
        cluster.create_topic("ratings", 2)
        feed(cluster, EVENTS)
        wait_for(lambda: loop.status.records == 1000 and loop.status.idle and loop.status.ready)
        cluster.down = True
        wait_for(lambda: not loop.status.ready)
    finally:
        stop.set()
        thread.join()
    assert column(load_engines(tmp_path), "n_ratings") == counts(EVENTS)


def test_added_partitions_are_picked_up(tmp_path):
    cluster = log_of(EVENTS)

    def grow():
        cluster.add_partition("ratings")
        feed(cluster, [rating("new")], partition=3)

    run_until_idle(cluster, quick_job(tmp_path), grow)
    cluster.add_partition("ratings")
    feed(cluster, [rating("newer")], partition=4)
    run_until_idle(cluster, quick_job(tmp_path))
    assert {"new", "newer"} <= posteriors(cluster).keys()


def expire(cluster):
    feed(cluster, [rating("lost"), rating("kept")], partition=0)
    cluster.expire("ratings", 0, cluster.end_offsets("ratings")[0] - 1)


def recreate(cluster):
    cluster.delete_topic("ratings")
    cluster.create_topic("ratings", 3)
    feed(cluster, [rating("kept")] * 2000)


@pytest.mark.parametrize(("loss", "message"), [(expire, "expired unread"), (recreate, "made again")])
def test_lost_records_stop_it_until_the_flag_is_given(tmp_path, loss, message):
    cluster, job = log_of(EVENTS), quick_job(tmp_path)
    for actions in ([lambda: None, lambda: loss(cluster)], []):  # while it runs, and at the next start
        with pytest.raises(StreamraschError, match=f"{message}.*--resume-from-earliest"):
            run_until_idle(cluster, job, *actions)
    run_until_idle(cluster, quick_job(tmp_path, resume_from_earliest=True))
    run_until_idle(cluster, job)
    assert column(load_engines(tmp_path), "n_ratings") == counts(EVENTS) | {"kept": 1}


def test_the_horizon_freezes_old_items_and_rejects_late_ratings(tmp_path):
    cluster, before = log_of(EVENTS), {}

    def later():
        feed(cluster, [rating("young", T0 + 2 * HOUR)])

    def too_late():
        before.update(posteriors(cluster))
        feed(cluster, [rating("i7", T0 + 2 * HOUR, "latecomer")])

    run_until_idle(cluster, quick_job(tmp_path, horizon_ms=HOUR), later, lambda: None, too_late)
    (engine,) = load_engines(tmp_path)
    assert (engine.size().frozen_items, engine.item_table()["item"]) == (200, ["young"])
    assert posteriors(cluster)["i7"] == before["i7"]
    assert [reject["reason"] for reject in rejects(cluster)] == ["frozen"]


def test_a_lagging_partition_holds_the_horizon_back(tmp_path):
    cluster = log_of([], partitions=2)
    feed(cluster, [rating("slow", T0)], partition=1)
    feed(cluster, [rating(f"fast{n}", T0 + n * HOUR) for n in range(100)], partition=0)
    feed(cluster, [rating("slow", T0 + 1, "w2")], partition=1)
    run_until_idle(cluster, quick_job(tmp_path, horizon_ms=HOUR, batch=10))
    assert posteriors(cluster)["slow"]["n_ratings"] == 2
    assert load_engines(tmp_path)[0].size().frozen_items >= 98


def test_a_clock_that_runs_ahead_does_not_move_the_horizon(tmp_path):
    now = int(time.time() * 1000)
    cluster = log_of([rating("present", now), rating("ahead", now + 20 * HOUR)])
    run_until_idle(cluster, quick_job(tmp_path, horizon_ms=HOUR), lambda: None)
    assert load_engines(tmp_path)[0].size().frozen_items == 0


def test_gold_from_a_file_yields_to_the_topic(tmp_path):
    gold = Events.of([Event(Op.GOLD, "i1", answer=0), Event(Op.GOLD, "i2", answer=0)])
    cluster = log_of([*EVENTS, {"op": "gold", "item": "i2", "label": 5, "ts": T0}])
    job = quick_job(tmp_path, gold=gold, horizon_ms=HOUR, batch=10)
    run_until_idle(cluster, job)
    before = digest(load_engines(tmp_path)[0])
    run_until_idle(cluster, job)
    assert digest(load_engines(tmp_path)[0]) == before
    found = [posteriors(cluster)[item] for item in ("i1", "i2")]
    assert [(m["status"], m["label"], m["n_ratings"]) for m in found] == [("gold", "1", 5), ("gold", "5", 5)]


def test_a_row_that_leaves_the_gold_file_takes_its_gold_along(tmp_path):
    cluster = log_of([*EVENTS, {"op": "gold", "item": "i3", "label": 5, "ts": T0}])
    for items in (["i1", "i2", "i3"], ["i1"]):
        gold = Events.of([Event(Op.GOLD, item, answer=0) for item in items])
        run_until_idle(cluster, quick_job(tmp_path, gold=gold))
        assert {item for item, m in posteriors(cluster).items() if m["status"] == "gold"} == {*items, "i3"}


def test_the_sample_of_gold_reaches_the_state_from_the_topic_and_from_a_changed_file(tmp_path):
    def samples_after_a_run(in_file):
        gold = Events.of([Event(Op.GOLD, "i1", answer=0, sample=in_file)])
        run_until_idle(cluster, quick_job(tmp_path, gold=gold))
        (engine,) = load_engines(tmp_path)
        return engine._state.items["sample"][[engine.item_row("i1"), engine.item_row("i2")]].tolist()

    cluster = log_of([{"op": "gold", "item": "i2", "label": 5, "sample": "picked"}])
    assert samples_after_a_run(Sample.UNMARKED) == [Sample.UNMARKED, Sample.PICKED]
    assert samples_after_a_run(Sample.RANDOM) == [Sample.RANDOM, Sample.PICKED]


@pytest.mark.parametrize(("target", "n_warnings"), [(0.999, 1), (0.3, 0)])
def test_it_says_once_that_the_target_is_out_of_reach(tmp_path, caplog, target, n_warnings):
    cluster = log_of(EVENTS)
    job = quick_job(tmp_path, target=target, max_ratings=5)
    run_until_idle(cluster, job, lambda: feed(cluster, [rating("new")]))
    assert "new" in posteriors(cluster)
    assert caplog.text.count("seldom reaches the --target") == n_warnings


def test_messages_say_which_items_are_finished_and_whom_a_worker_copies(tmp_path):
    events = [dict(zip(HEADER, row, strict=True)) for row in crowd_with_a_copy()]
    cluster = log_of([*events, rating("new")], partitions=1)
    run_until_idle(cluster, quick_job(tmp_path, target=0.999, max_ratings=6))
    assert posteriors(cluster)["i0"]["finished"] is True and posteriors(cluster)["new"]["finished"] is False
    workers = latest(cluster.records("ratings.workers"))
    assert (workers["echo"]["copies"], workers["w1"]["copies"]) == ("w0", None)


def test_it_warns_of_workers_that_share_no_items(tmp_path, caplog):
    others = [event | {"item": "x" + event["item"], "worker": "x" + event["worker"]} for event in EVENTS]
    run_until_idle(log_of(EVENTS), quick_job(tmp_path / "one"))
    assert "share no items" not in caplog.text
    run_until_idle(log_of(EVENTS + others), quick_job(tmp_path / "two"))
    assert "2 groups that share no items" in caplog.text


@pytest.mark.parametrize("model", ["ordinal", "rasch"])
def test_the_other_models_and_json(tmp_path, model):
    cluster = log_of([])
    cluster.append("ratings", b"a", b'{"item": "a", "worker": "w", "label": 4}')
    for _ in range(2):
        run_until_idle(cluster, quick_job(tmp_path, model=model, format="json"))
    (record,) = cluster.records("ratings.posteriors")
    assert b'"n_ratings":1' in record.value
