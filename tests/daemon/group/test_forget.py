"""Forgets and tombstones between the partitions of a group, on the in-process log."""

import time

import pytest

from streamrasch.job import load_engines
from tests.daemon.support import T0, column, crowd, feed, latest, log_of, quick_job, run_until_idle

RESTS = [lambda: None] * 3
RATING, FORGET = {"item": "x", "worker": "w", "label": 2}, {"op": "forget", "item": "x"}
NOW = time.time_ns() // 1_000_000 - 10_000
AHEAD = RATING | {"ts": NOW + 120_000}


def run(cluster, state, *actions, **changes):
    """Everything comes round between one action and the next."""
    steps = [step for action in actions for step in (*RESTS, action)]
    return run_until_idle(cluster, quick_job(state, group="g", **changes), *steps, *RESTS * 3)


def sending(cluster, event, partition, timestamp):
    return lambda: feed(cluster, [event], partition=partition, timestamp=timestamp)


def published(cluster):
    return latest(cluster.records("ratings.posteriors"))


@pytest.mark.parametrize("order", [1, -1])
def test_an_untimed_forget_erases_a_ts_that_is_ahead_whichever_is_read_first(tmp_path, order):
    cluster = log_of([], partitions=2)
    steps = [sending(cluster, AHEAD, 0, NOW), sending(cluster, FORGET, 1, NOW + 1)]
    status = run(cluster, tmp_path, *steps[::order])
    assert not column(load_engines(tmp_path), "n_ratings") and not published(cluster)
    assert status.stale["forget"] == 0


def test_a_rating_that_is_sent_later_stays_through_a_restart(tmp_path):
    cluster = log_of([], partitions=2)
    forgets = [sending(cluster, FORGET, 1, NOW + n) for n in range(2)]
    for steps in ([*forgets, sending(cluster, AHEAD, 0, NOW + 2)], []):
        assert run(cluster, tmp_path, *steps).stale["forget"] == 0
        assert column(load_engines(tmp_path), "n_ratings") == {"x": 1} and "x" in published(cluster)


def test_a_forget_that_loses_in_another_partition_is_counted_once(tmp_path):
    cluster = log_of([], partitions=2)
    steps = [sending(cluster, AHEAD, 0, NOW), sending(cluster, FORGET | {"ts": NOW + 1}, 1, NOW + 1)]
    assert run(cluster, tmp_path, *steps).stale["forget"] == 1
    assert run(cluster, tmp_path).stale["forget"] == 0
    assert "x" in published(cluster)


@pytest.mark.parametrize("forgetter", [0, 1])
def test_a_tombstone_that_is_published_again_hides_no_live_item(tmp_path, caplog, forgetter):
    cluster = log_of(crowd(5), partitions=2)
    feed(cluster, [FORGET | {"ts": T0}], partition=forgetter)
    feed(cluster, [RATING | {"ts": T0 + 10}], partition=1 - forgetter)
    run(cluster, tmp_path, lambda: cluster.append("ratings.workers", b"rival", None))
    assert "publishing everything again" in caplog.text and "x" in published(cluster)


def test_a_forget_on_another_partition_ends_a_registration(tmp_path):
    cluster = log_of([], partitions=2)
    steps = [sending(cluster, {"op": "register", "item": item}, 0, NOW) for item in "xy"]
    run(cluster, tmp_path, *steps, sending(cluster, FORGET, 1, NOW + 1))
    assert sum(engine.remaining().registered for engine in load_engines(tmp_path)) == 1
