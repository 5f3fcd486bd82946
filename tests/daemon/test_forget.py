"""`forget` erases: from the state, from its folder, and from the posterior topic."""

import time
from contextlib import closing, suppress

import msgpack
import pytest
from kafka import KafkaProducer

from streamrasch import Labeler
from streamrasch.core.events import NO_TS, Event, Events, Op
from streamrasch.job import load_engines
from streamrasch.messages.producer import send_events, with_times
from streamrasch.settings import Settings
from streamrasch.web.metrics import registry
from tests.daemon.support import (
    SCALE,
    T0,
    column,
    counts,
    crowd,
    feed,
    latest,
    log_of,
    loop_on,
    quick_job,
    replay,
    run_until_idle,
    wait_for,
)
from tests.engine.crowds import digest

ALICE, HER_TS = "alice@example.com", T0 + 123_456_789
# The second vote is the later, so that the first one's time is no marker's.
HER_VOTES = [{"item": ALICE, "worker": f"w{n}", "label": 2, "ts": HER_TS + n} for n in range(2)]
FORGET_HER = {"op": "forget", "item": ALICE}


def has_trace(folder):
    """Whether any file has her id, or the time of her first vote."""
    traces = ALICE.encode(), HER_TS.to_bytes(8, "little")
    while True:
        with suppress(FileNotFoundError):  # a daemon has just pruned it
            contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
            return any(trace in content for content in contents for trace in traces)


def rating(item, label=2, **more):
    return {"item": item, "worker": "w", "label": label} | more


def now_ms():
    return time.time_ns() // 1_000_000


def produce(site, records):
    """Each record is an event, its partition and its timestamp."""
    with closing(KafkaProducer(bootstrap_servers=site.broker.servers)) as producer:
        for event, partition, timestamp in records:
            producer.send(site.topic, msgpack.packb(event), partition=partition, timestamp_ms=timestamp)


def test_untimed_events_beat_a_ts_that_is_ahead_and_ties_on_kafka(site_with):
    site, now = site_with(3), now_ms() - 1000
    ahead = now + 120_000
    records = [(rating(item, ts=ahead), 0, now) for item in ("gone", "sent", "fixed", "retracted", "kept")]
    records += [
        ({"op": "forget", "item": "gone"}, 1, now + 1),
        (rating("fixed", 5), 0, now + 1),
        ({"op": "retract", "item": "retracted", "worker": "w"}, 0, now + 1),
        ({"op": "forget", "item": "kept", "ts": now + 1}, 0, now + 1),
        (rating("kept", 5, ts=now + 1), 0, now + 1),
    ]
    for n in range(300):
        records += [
            (rating(f"tie{n}"), n % 3, now + 2),
            ({"op": "forget", "item": f"tie{n}"}, n // 3 % 3, now + 2),
        ]
    produce(site, records)
    send_events(site.cluster, site.topic, 3, [Events.of([Event(Op.FORGET, "sent")])], SCALE, "msgpack")

    status = run_until_idle(site.cluster, quick_job(site.state, topic=site.topic))
    replays = [
        replay(site.cluster, Settings(SCALE, site.folder / name, site.topic)) for name in ("one", "two")
    ]
    for engine in (*site.engines(), *replays):
        assert column([engine], "n_ratings") == {"fixed": 1, "retracted": 0, "kept": 1}
        assert [engine.explain(item)["label"] for item in ("fixed", "kept")] == [["5"], ["2"]]
    assert digest(replays[0]) == digest(replays[1])
    assert latest(site.read("posteriors")).keys() == {"fixed", "retracted", "kept"}
    assert registry({"": status}).get_sample_value("streamrasch_stale_events_total", {"op": "forget"}) == 1
    assert status.stale["rate"] >= 1


def test_a_producers_clock_that_is_ahead_saves_nothing_from_a_live_daemon(tmp_path):
    cluster = log_of([])
    feed(cluster, [rating(ALICE)], partition=0, timestamp=now_ms() + 120_000)
    run_until_idle(cluster, quick_job(tmp_path), lambda: feed(cluster, [FORGET_HER], partition=1))
    assert latest(cluster.records("ratings.posteriors")) == {}


def test_send_gives_a_forget_a_ts_only_if_its_item_comes_again():
    forget, rate = Event(Op.FORGET, "a"), Event(Op.RATE, "a", "w", 1)
    batches = [Events.of([rate, forget, forget._replace(item="b")]), Events.of([rate])]
    assert [events.ts.tolist() for events in with_times(batches, 7)] == [[7, 7, NO_TS], [7]]


def test_a_forget_in_a_file_with_times_spares_later_files_however_often_it_is_sent(tmp_path):
    cluster = log_of([], partitions=1)
    first = Events.of([Event(Op.RATE, "a", "w", 1, T0), Event(Op.FORGET, "a")])
    second = Events.of([Event(Op.RATE, "a", "w2", 1, T0 + 86_400_000)])
    for events in (first, second, first):
        send_events(cluster, "ratings", 1, [events], SCALE, "msgpack")
    run_until_idle(cluster, quick_job(tmp_path))
    assert column(load_engines(tmp_path), "n_ratings") == {"a": 1}


def test_a_forget_that_is_delivered_twice_spares_the_rating_between_and_is_counted(tmp_path):
    cluster, now = log_of([], partitions=1), now_ms() - 1000
    feed(cluster, [FORGET_HER, rating(ALICE, ts=now + 120_000), FORGET_HER], timestamp=now)
    assert run_until_idle(cluster, quick_job(tmp_path)).stale["forget"] == 1
    assert column(load_engines(tmp_path), "n_ratings") == {ALICE: 1}


def test_the_folder_is_clean_within_15_s_on_kafka(site_with):
    sites, events = [site_with(2), site_with(2)], crowd(30) + HER_VOTES
    for site, flags in zip(sites, ([], ["--group", sites[1].topic]), strict=True):
        site.send(events)
        site.run(*flags, every="5s")
    for site in sites:
        site.at_rest(counts(events))
        assert has_trace(site.state)
    for site in sites:
        site.send([FORGET_HER])
    wait_for(lambda: not any(has_trace(site.state) for site in sites), 15)
    assert not any(ALICE in latest(site.read("posteriors")) for site in sites)


class Until:
    """A stop event, which asks a function at each step."""

    def __init__(self, is_set):
        self.is_set = is_set


@pytest.mark.parametrize("busy", [False, True])
def test_erasing_does_not_wait_for_the_usual_checkpoints(tmp_path, busy):
    cluster, trickle = log_of(crowd(30) + HER_VOTES), iter(crowd(1000, seed=1))
    run_until_idle(cluster, quick_job(tmp_path))
    loop, forget_at = (
        loop_on(cluster, Settings(SCALE, tmp_path, checkpoint_every_s=600)),
        cluster.clock.now() + 3,
    )
    waiting = [FORGET_HER]

    def is_clean():
        if busy:
            feed(cluster, [next(trickle)])
            cluster.clock.sleep(0.2)
        if waiting and cluster.clock.now() >= forget_at:
            feed(cluster, [waiting.pop()])
        assert cluster.clock.now() < forget_at + 10 or not has_trace(tmp_path)
        return not has_trace(tmp_path)

    loop.run(Until(is_clean))
    assert len(list(tmp_path.glob("*.ckpt"))) == 2


def test_a_daemon_that_stops_right_after_a_forget_leaves_a_clean_folder(tmp_path):
    cluster = log_of(HER_VOTES)
    run_until_idle(cluster, quick_job(tmp_path))
    feed(cluster, [FORGET_HER])
    loop = loop_on(cluster, Settings(SCALE, tmp_path))
    loop.run(Until(lambda: loop.status.records > 0))
    assert not has_trace(tmp_path)


@pytest.mark.parametrize("by", ["replay", "library"])
def test_a_tombstone_that_is_owed_goes_out_although_the_state_lacks_the_id(tmp_path, by):
    cluster, state = log_of(crowd(30) + HER_VOTES), tmp_path / "old"
    run_until_idle(cluster, quick_job(state))
    if by == "replay":
        feed(cluster, [FORGET_HER])
        replay(cluster, quick_job(state := tmp_path / "new"))
    else:
        labeler = Labeler.load(state)
        labeler.forget(ALICE)
        labeler.next_items(1)
        labeler.save(state)
    assert not has_trace(state)
    run_until_idle(cluster, quick_job(state))
    assert latest(cluster.records("ratings.posteriors")).keys() == counts(crowd(30)).keys()
    assert load_engines(state)[0].n_items == 30
