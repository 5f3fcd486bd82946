"""What has just arrived does not freeze, however old its `ts`."""

import shutil
import time
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import msgpack
import pytest

from streamrasch import stats
from streamrasch.daemon.horizon import Freezer
from streamrasch.engine import Engine
from streamrasch.engine.update import freeze
from streamrasch.job import load_engines
from streamrasch.messages.producer import send_events
from tests.daemon.support import (
    SCALE,
    T0,
    column,
    counts,
    crowd,
    events_of,
    feed,
    latest,
    log_of,
    quick_job,
    replay,
    run_until_idle,
)

DAY = 24 * 3600 * 1000
NOW = time.time_ns() // 1_000_000


def rating(item, worker, ts):
    return {"item": item, "worker": worker, "label": 2, "ts": ts}


def test_a_ts_in_seconds_and_the_documented_backfill_lose_nothing_on_kafka(site_with):
    site = site_with(3)
    old = [event | {"ts": NOW - 60 * DAY + n} for n, event in enumerate(crowd(200))]
    first = [rating("seconds", "w1", NOW // 1000), rating("live", "w1", NOW)]
    later = [rating("seconds", "w2", NOW), {"op": "gold", "item": "seconds", "label": 4, "ts": NOW}]

    def run_after_sending(events):
        send_events(site.cluster, site.topic, 3, [events_of(events)], SCALE, "msgpack")
        return run_until_idle(site.cluster, quick_job(site.state, topic=site.topic, horizon_ms=30 * DAY))

    run_after_sending(first + old[:400])
    status = run_after_sending(later + old[400:])
    assert not status.rejects
    assert column(site.engines(), "n_ratings") == counts(old) | {"seconds": 2, "live": 1}
    assert column(site.engines(), "status")["seconds"] == "gold"


def test_times_in_any_unit_take_effect_on_kafka(site_with):
    site = site_with(1)
    site.send([rating(item, worker, NOW * 1000) for item in "ab" for worker in ("w1", "w2", "w3")])
    site.send(
        [
            {"op": "retract", "item": "a", "worker": "w1", "ts": NOW // 1000 + 1},
            {"op": "forget", "item": "b", "ts": NOW // 1000 + 1},
            {"op": "ban", "worker": "w2", "since": (NOW - 1) * 1000},
        ]
    )
    assert not run_until_idle(site.cluster, quick_job(site.state, topic=site.topic)).rejects
    assert column(site.engines(), "n_ratings") == {"a": 1}


def test_a_group_freezes_nothing_for_which_a_lagging_partition_may_hold_ratings(tmp_path):
    cluster, items = log_of([], partitions=2), [f"i{n}" for n in range(20)]
    feed(cluster, [rating(item, "w1", NOW - 60 * DAY) for item in [*items, "over"]], partition=0)
    feed(cluster, [rating(f"new{n}", "w1", NOW) for n in range(100)], partition=0)
    feed(cluster, [rating(item, "w2", NOW - 60 * DAY) for item in items], partition=1)
    job = quick_job(tmp_path, group="g", horizon_ms=30 * DAY, batch=10, hold_s=0)
    rests, more = [lambda: None] * 3, [rating(item, "w1", NOW) for item in "abcdef"]
    assert not run_until_idle(cluster, job, *rests, lambda: feed(cluster, more), *rests).rejects
    published = latest(cluster.records("ratings.posteriors"))
    assert {published[item]["n_ratings"] for item in items} == {2}
    assert sum(engine.size().frozen_items for engine in load_engines(tmp_path)) == 1


def test_a_backfill_stays_open_when_a_daemon_goes_on_from_its_replay(tmp_path):
    old, cluster = crowd(200), log_of([rating("live", "w1", NOW)])
    job = quick_job(tmp_path, horizon_ms=30 * DAY)
    feed(cluster, old[:400], timestamp=NOW)
    replay(cluster, job)
    assert not run_until_idle(
        cluster, job, lambda: None, lambda: feed(cluster, old[400:], timestamp=NOW)
    ).rejects
    assert column(load_engines(tmp_path), "n_ratings") == counts(old) | {"live": 1}


def test_an_old_timestamp_on_the_record_too_does_not_freeze_its_item(tmp_path):
    cluster = log_of([rating("old", "w1", T0), rating("live", "w1", NOW), rating("late", "w1", T0)], 1)
    run_until_idle(cluster, quick_job(tmp_path, horizon_ms=30 * DAY))
    assert load_engines(tmp_path)[0].item_table()["item"] == ["live", "late"]


def test_a_backfill_of_long_ago_is_read_whole_and_then_freezes(tmp_path):
    cluster = log_of([], 1)
    for n in range(10):
        feed(cluster, [rating("backfilled", f"w{n}", T0 - 60 * DAY)], timestamp=T0 + n)
        feed(cluster, [rating(f"live{n}{k}", "w1", T0 + n) for k in range(3)])
    feed(cluster, [rating("today", "w1", NOW)])
    assert not run_until_idle(cluster, quick_job(tmp_path, horizon_ms=30 * DAY, batch=4, hold_s=0)).rejects
    assert load_engines(tmp_path)[0].item_table()["item"] == ["today"]


@pytest.mark.parametrize(("days_old", "n_waiting"), [(31, 100), (38, 0)])
def test_the_next_items_of_the_draw_wait_a_week_and_all_count_in_the_estimate(tmp_path, days_old, n_waiting):
    cluster, then = log_of([], 1), NOW - days_old * DAY
    feed(cluster, [rating(f"i{n}", "w1", then) for n in range(800)], timestamp=then)
    feed(cluster, [rating("today", "w1", NOW)], timestamp=NOW)
    run_until_idle(cluster, quick_job(tmp_path, horizon_ms=30 * DAY, by=("version",)))
    engines = load_engines(tmp_path)
    assert engines[0].n_items == pytest.approx(n_waiting + 1, abs=1)
    table = stats.estimate(engines).table
    assert (table["n_items"][0], table["mean"][0]) == (801, pytest.approx(2))


def test_one_checkpoint_freezes_all_that_is_old_a_portion_at_a_time(tmp_path, monkeypatch):
    portions, whole = [], Engine.freeze

    def noted(*arguments, **options):
        portions.append(whole(*arguments, **options))
        return portions[-1]

    monkeypatch.setattr(freeze, "_PORTION", 100)
    monkeypatch.setattr(Engine, "freeze", noted)
    cluster, then = log_of([], 1), NOW - 60 * DAY
    feed(cluster, [rating(f"i{n}", "w1", then) for n in range(450)], timestamp=then)
    feed(cluster, [rating("today", "w1", NOW)], timestamp=NOW)
    job = quick_job(tmp_path, horizon_ms=30 * DAY)
    run_until_idle(cluster, job, lambda: None, lambda: None)
    first = portions.index(100)
    assert portions[first : first + 6] == [100, 100, 100, 100, 50, 0]
    engines = load_engines(tmp_path)
    assert engines[0].item_table()["item"] == ["today"]
    table = stats.estimate(engines).table
    assert (table["n_items"][0], table["mean"][0]) == (451, pytest.approx(2))
    assert len(latest(cluster.records("ratings.posteriors"))) == 451


def crash_after_a_late_rating(cluster, job, send):
    """`old` freezes and is rated again, and the folder is then put back to a checkpoint of before both."""
    saved = job.folder.with_name("saved")
    send([rating("old", "w1", NOW - 60 * DAY)])
    run_until_idle(cluster, job)
    shutil.copytree(job.folder, saved)
    send([rating(f"today{n}", "w1", NOW) for n in range(60)])
    run_until_idle(cluster, job, lambda: None, lambda: None)
    send([rating("old", "w2", NOW), rating("today0", "w2", NOW)])
    assert run_until_idle(cluster, job).rejects == {"frozen": 1}
    shutil.rmtree(job.folder)
    saved.rename(job.folder)


def ratings_after_a_restart(cluster, job):
    with patch.object(Freezer, "begin"):  # as when the late rating is read before the next freezing
        run_until_idle(cluster, job)
    return column(load_engines(job.folder), "n_ratings")


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("partition", [0, 1])  # in a group, one of them makes it a stray
def test_a_rating_rejected_as_frozen_does_not_count_after_a_crash(tmp_path, monkeypatch, group, partition):
    # So that a checkpoint comes before the stray does.
    monkeypatch.setattr("streamrasch.daemon.group.member.BUNDLES_AT_ONCE", 1)
    cluster = log_of([], 2)
    job = quick_job(tmp_path / "state", horizon_ms=30 * DAY, group=group, batch=4)
    crash_after_a_late_rating(cluster, job, partial(feed, cluster, partition=partition))
    n_ratings = ratings_after_a_restart(cluster, job)
    assert (n_ratings["old"], n_ratings["today0"], len(cluster.records("ratings.rejects"))) == (1, 2, 1)
    assert latest(cluster.records("ratings.posteriors"))["old"]["n_ratings"] == 1


def test_a_rating_rejected_as_frozen_does_not_count_after_a_crash_on_kafka(site_with):
    site = site_with(2)
    job = quick_job(site.state, topic=site.topic, horizon_ms=1)
    crash_after_a_late_rating(site.cluster, job, site.send)
    n_ratings = ratings_after_a_restart(site.cluster, job)
    assert (n_ratings["old"], n_ratings["today0"]) == (1, 2)
    assert [reject["reason"] for reject in site.rejects()] == ["frozen"]
    assert latest(site.read("posteriors"))["old"]["n_ratings"] == 1


@pytest.mark.parametrize("horizon_ms", [None, 90 * DAY])
def test_a_reject_under_another_horizon_keeps_no_rating_out(tmp_path, horizon_ms):
    cluster, job = log_of([], 1), quick_job(tmp_path / "state", horizon_ms=30 * DAY)
    crash_after_a_late_rating(cluster, job, partial(feed, cluster))
    assert ratings_after_a_restart(cluster, replace(job, horizon_ms=horizon_ms))["old"] == 2


def test_a_reject_of_another_item_at_the_same_offset_keeps_no_rating_out(tmp_path):
    cluster, job = log_of([], 1), quick_job(tmp_path / "state", horizon_ms=30 * DAY)
    crash_after_a_late_rating(cluster, job, partial(feed, cluster))
    reject = msgpack.unpackb(cluster.records("ratings.rejects")[0].value)
    cluster.append("ratings.rejects", b"old", msgpack.packb(reject | {"offset": reject["offset"] + 1}))
    assert ratings_after_a_restart(cluster, job)["today0"] == 2
