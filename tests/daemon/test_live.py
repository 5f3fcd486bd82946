"""The posterior topic while ratings never stop: on the in-process log with a fake clock, and on Apache Kafka."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from streamrasch.daemon.checkpoint import OwnFolder
from streamrasch.daemon.horizon import Freezer
from streamrasch.engine import Engine
from streamrasch.job import load_engines
from streamrasch.settings import Settings
from tests.daemon.support import (
    SCALE,
    T0,
    agreement,
    assert_published,
    column,
    crowd,
    events_of,
    feed,
    fit,
    latest,
    log_of,
    loop_on,
    quick_job,
    run_until_idle,
    wait_for,
)

GAP_S = 0.05


@pytest.fixture(autouse=True)
def short_polls(monkeypatch):
    """A record cannot wake a poll of the fake log, so no poll may outlast the gap between two."""
    monkeypatch.setattr("streamrasch.daemon.loop.LONGEST_POLL_S", GAP_S)


def filler():
    return ({"item": f"filler{n}", "worker": f"filler{n % 5}", "label": 2} for n in itertools.count())


class Trickle:
    """Stands in for the stop event. It sends a rating every GAP_S, and takes each action at its time."""

    def __init__(self, loop, actions):
        self.loop, self.clock, self.actions = loop, loop.cluster.clock, sorted(actions.items())
        self.filler, self.next_rating, self.check_ages = filler(), 0.0, []

    def is_set(self):
        self.clock.sleep(0.002)  # as if each step took some time
        if self.clock.now() >= self.next_rating:
            feed(self.loop.cluster, [next(self.filler)])
            self.next_rating = self.clock.now() + GAP_S
        self.check_ages.append(self.loop.status.check_age_s)
        assert not self.loop.status.idle
        while self.actions and self.clock.now() >= self.actions[0][0]:
            self.actions.pop(0)[1]()
        return not self.actions


def trickle_through(cluster, state, actions, **settings):
    """Run a daemon at its usual pace. Returns what the topic said when the last action was taken."""
    loop, found = loop_on(cluster, Settings(SCALE, state, **settings)), {}
    last = max(actions)
    trickle = Trickle(loop, actions | {last + 0.001: lambda: found.update(posteriors(cluster))})
    loop.run(trickle)
    return {item: message for item, message in found.items() if not item.startswith("filler")}, trickle


def posteriors(cluster):
    return latest(cluster.records("ratings.posteriors"))


def labels(messages):
    return {item: message["label"] for item, message in messages.items()}


def rated_too_high(n_items):
    """Every rating is one level above the truth. Returns them, and gold for the first 200 items."""
    truth = {f"i{n}": n % 4 + 1 for n in range(n_items)}
    events = [
        {"item": item, "worker": f"w{(n + 3 * k) % 19}", "label": level + 1}
        for k in range(4)
        for n, (item, level) in enumerate(truth.items())
    ]
    gold = [{"op": "gold", "item": item, "label": level} for item, level in list(truth.items())[:200]]
    return events, gold, {item: str(level) for item, level in truth.items()}


@pytest.mark.parametrize("group", [None, "g"])
def test_gold_reaches_every_item(tmp_path, group):
    (events, gold, truth), cluster, before = rated_too_high(6000), log_of([]), {}

    def send_gold():
        before.update(labels(posteriors(cluster)))
        feed(cluster, gold)

    actions = {0.5: lambda: feed(cluster, events), 5: send_gold, 12: lambda: None}
    found, trickle = trickle_through(cluster, tmp_path, actions, group=group)
    assert agreement({item: before[item] for item in truth}, truth) < 0.02
    assert agreement(labels(found), truth) > 0.98
    assert max(trickle.check_ages) < 5


@pytest.mark.parametrize("group", [None, pytest.param("g", marks=pytest.mark.slow)])
def test_a_ban_moves_the_items_that_the_worker_never_rated(tmp_path, group):
    events, cluster = crowd(400), log_of([])
    bans = [{"op": "ban", "worker": f"w{n}", "ts": T0 + 10**6} for n in range(0, 20, 3)]
    actions = {0.5: lambda: feed(cluster, events), 3: lambda: feed(cluster, bans), 18: lambda: None}
    found, _ = trickle_through(cluster, tmp_path, actions, group=group)
    settled = fit(events + bans)
    assert agreement(labels(found), column([settled], "label")) >= 0.98
    drift = [np.abs(found[item]["probs"] - probs).max() for item, probs in column([settled], "probs").items()]
    assert max(drift) < 0.08


def test_items_that_nothing_moves_are_not_published_again(tmp_path):
    cluster, counts = log_of(crowd(400)), []

    def count():
        counts.append(sum(not r.key.startswith(b"filler") for r in cluster.records("ratings.posteriors")))

    trickle_through(cluster, tmp_path, {11: count, 30: count})
    assert counts[0] >= 400 and counts[1] - counts[0] <= 4


def test_an_item_is_up_to_date_when_it_freezes():
    events, gold, truth = rated_too_high(1000)
    engine = fit([event | {"ts": T0} for event in events])
    topic = dict(zip(*map(engine.item_feed.pop_all().table.get, ("item", "label")), strict=True))
    engine.apply(events_of(event | {"ts": T0 + 10} for event in gold))
    engine.settle()
    for n_frozen in (0, 800):  # the first time they are only found to be out of date
        assert engine.freeze(T0 + 1) == n_frozen
        topic |= zip(*map(engine.item_feed.pop_due().table.get, ("item", "label")), strict=True)
    assert topic == truth


def test_freezing_waits_for_gold_to_be_settled(tmp_path):
    (events, gold, truth), hour = rated_too_high(1000), 3_600_000
    cluster = log_of([event | {"ts": T0} for event in events])
    late_gold = [event | {"ts": T0 + 2 * hour} for event in gold]
    run_until_idle(
        cluster, quick_job(tmp_path, horizon_ms=hour), lambda: feed(cluster, late_gold), *[lambda: None] * 3
    )
    assert load_engines(tmp_path)[0].size().frozen_items == 800
    assert labels(posteriors(cluster)) == truth


def test_gold_that_comes_just_before_the_last_sweep_is_still_settled():
    events, gold, _ = rated_too_high(1000)
    engine, states = fit(events, settle=False), []
    while not engine.settled:
        states.append(engine.snapshot())
        next(engine.settling(), None)
    engine = Engine.restore(states[-2])  # among the workers, for the last time
    engine.apply(events_of(gold))
    engine.settle()
    assert np.abs(engine.item_table()["probs"] - fit(events + gold).item_table()["probs"]).max() < 0.02


def test_a_lag_that_cannot_be_read_neither_stops_the_chores_nor_spins_the_loop(tmp_path):
    cluster = log_of([])
    real_ends = cluster.end_offsets

    def rate_and_lag():
        feed(cluster, crowd(200))
        cluster.end_offsets = lambda topic, **how: {
            partition: end + (topic == "ratings") for partition, end in real_ends(topic, **how).items()
        }

    loop = loop_on(cluster, Settings(SCALE, tmp_path, metadata_every_s=0))

    class Stop:
        steps = 0

        def is_set(self):
            self.steps += 1
            if self.steps == 5:
                rate_and_lag()
            return cluster.clock.now() > 15 or self.steps > 2000

    loop.run(stop := Stop())
    assert stop.steps < 2000
    assert load_engines(tmp_path)[0].settled
    assert_published(posteriors(cluster), load_engines(tmp_path))


# On Apache Kafka


@pytest.mark.parametrize(
    "in_a_group", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["single", "group"]
)
def test_on_kafka_the_topic_comes_right_under_a_trickle(site_with, in_a_group):
    site, (events, gold, truth) = site_with(2), rated_too_high(2000)

    def right():
        found = labels(latest(site.read("posteriors")))
        return found.keys() >= truth.keys() and agreement({item: found[item] for item in truth}, truth)

    site.run(*(["--group", site.topic] if in_a_group else []), every="5s")
    with site.trickling(list(itertools.islice(filler(), 2400)), seconds=120):
        site.send(events)
        wait_for(lambda: right() is not False, 50)
        site.send(gold)
        wait_for(lambda: right() > 0.98, 50)


@pytest.mark.parametrize("prefix", ["x", ""], ids=["two crowds", "one crowd"])
def test_unconnected_workers_are_noticed_while_ratings_never_stop(tmp_path, prefix):
    others = [e | {"item": "x" + e["item"], "worker": prefix + e["worker"]} for e in crowd(100)]
    cluster = log_of(crowd(100) + others)
    loop, began, seen = loop_on(cluster, Settings(SCALE, tmp_path)), cluster.clock.now(), set()

    class Newcomers:
        """Stands in for the stop event. Each newcomer is alone on an item, which is no cause for a warning."""

        def is_set(self):
            now = cluster.clock.now()
            feed(cluster, [{"item": f"new {now}", "worker": f"new {now}", "label": 1}])
            cluster.clock.sleep(0.2)
            assert not loop.status.idle
            seen.update(loop.status.notices.current)
            return now > began + 20

    loop.run(Newcomers())
    assert ("unconnected_workers" in seen) == bool(prefix)


@pytest.mark.parametrize("is_queued", [True, False])
def test_the_first_ratings_of_registered_items_are_no_sign_of_unconnected_workers(tmp_path, is_queued):
    registrations = [{"op": "register", "item": f"i{n}"} for n in range(40)] if is_queued else []
    cluster = log_of(
        registrations + [{"item": f"i{n}", "worker": f"w{n // 10}", "label": 1} for n in range(40)]
    )
    loop, began = loop_on(cluster, Settings(SCALE, tmp_path)), cluster.clock.now()

    class Quiet:
        def is_set(self):
            cluster.clock.sleep(0.2)
            return cluster.clock.now() > began + 15

    loop.run(Quiet())
    assert ("unconnected_workers" in loop.status.notices.current) != is_queued


def test_a_large_state_is_saved_less_often_and_freezes_all_the_same(tmp_path, monkeypatch):
    begun, begin = [], Freezer.begin
    monkeypatch.setattr(Freezer, "begin", lambda freezer: begun.append(begin(freezer)))

    def counts(folder):
        begun.clear()
        cluster, actions = log_of(crowd(3000)), {30: lambda: None}
        _, trickle = trickle_through(cluster, tmp_path / folder, actions, horizon_ms=10**13)
        return trickle.loop.status.checkpoints, len(begun)

    usual, freezings = counts("small")
    monkeypatch.setattr("streamrasch.daemon.checkpoint.BYTES_FOR_AN_INTERVAL", 1000)
    fewer, still = counts("large")
    assert fewer <= 3 < 5 <= usual and freezings - 1 <= still <= freezings + 1


@pytest.mark.parametrize(("is_disk_slow", "soonest_s", "latest_s"), [(True, 30, 40), (False, 0, 10)])
def test_a_write_that_only_waited_for_a_core_does_not_put_off_saving_at_rest(
    tmp_path, monkeypatch, is_disk_slow, soonest_s, latest_s
):
    cluster, writes, write = log_of(crowd(50)), [], OwnFolder.write
    clock = cluster.clock

    def slow_write(folder, contents):
        writes.append(clock.now())
        feed(cluster, [{"item": f"new{len(writes)}", "worker": "w1", "label": 1}])
        clock.sleep(3)
        return write(folder, contents)

    monkeypatch.setattr(OwnFolder, "write", slow_write)
    monkeypatch.setattr(clock, "waited_for_a_core", lambda: 0 if is_disk_slow else 3 * len(writes))
    loop_on(cluster, Settings(SCALE, tmp_path)).run(SimpleNamespace(is_set=lambda: clock.now() > 60))
    assert soonest_s <= writes[1] - writes[0] <= latest_s
