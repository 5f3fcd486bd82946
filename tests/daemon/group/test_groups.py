"""Consumer groups: on the in-process log, where faults can be placed, and then on Apache Kafka."""

import csv
import itertools
import random
import signal
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import msgpack
import numpy as np
import pytest
from confluent_kafka import Producer

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.core.scale import Scale
from streamrasch.daemon.context import Context
from streamrasch.daemon.group.sync import SharedView
from streamrasch.daemon.loop import Loop
from streamrasch.daemon.status import Status
from streamrasch.job import load_engines
from streamrasch.kafka.batch import partitions_of
from streamrasch.kafka.memory import MemoryCluster
from streamrasch.kafka.ports import Fenced
from streamrasch.storage.folder import StateFolder
from tests.daemon import in_process
from tests.daemon.site import real_set, terminate
from tests.daemon.support import (
    T0,
    Script,
    agreement,
    assert_published,
    column,
    counts,
    crowd,
    encode,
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
from tests.support import streamrasch

EVENTS = crowd(300)
SHARED, STRAYS = "ratings.g.shared", "ratings.g.strays"


class Crash(BaseException):
    pass


def member(cluster, state, **changes):
    return loop_on(cluster, quick_job(state, **{"group": "g"} | changes))


def run_alone(cluster, state, *actions, **changes):
    """A group of one. It rests a few more times, for its last counts to come round."""
    loop = member(cluster, state, **changes)
    loop.run(Script(loop, [*actions, *[lambda: None] * 3]))
    return loop.status


@contextmanager
def running(cluster, state, n):
    loops, stop = [member(cluster, state, checkpoint_every_s=0.05) for _ in range(n)], threading.Event()
    threads = [threading.Thread(target=loop.run, args=[stop]) for loop in loops]
    with ExitStack() as stack:
        for thread in threads:
            thread.start()
            stack.callback(thread.join)
        stack.callback(stop.set)
        yield loops


def posteriors(cluster):
    return latest(cluster.records("ratings.posteriors"))


def published_counts(cluster):
    known = cluster.describe("ratings.posteriors")
    return {item: message["n_ratings"] for item, message in posteriors(cluster).items()} if known else {}


def test_a_ban_reaches_every_member_and_reports_cover_all(tmp_path):
    cluster = log_of(EVENTS, partitions=4, kind=MemoryCluster)
    with running(cluster, tmp_path, 2) as loops:
        wait_for(lambda: published_counts(cluster) == counts(EVENTS))
        wait_for(
            lambda: sorted(sorted(loop.status.engines.by_partition) for loop in loops) == [[0, 2], [1, 3]]
        )
        totals = counts({"item": event["worker"]} for event in EVENTS)
        reports = lambda: latest(cluster.records("ratings.workers"))  # noqa: E731
        wait_for(lambda: {worker: report["n_ratings"] for worker, report in reports().items()} == totals)

        feed(cluster, [{"op": "ban", "worker": "w3", "ts": T0 + 10**6}])
        wait_for(lambda: published_counts(cluster) == counts(e for e in EVENTS if e["worker"] != "w3"))
        feed(cluster, [{"op": "unban", "worker": "w3", "ts": T0 + 10**6 + 1}])
        wait_for(lambda: published_counts(cluster) == counts(EVENTS))


def every_kind(ratings):
    """Each later event undoes or overrules an earlier one, so any that is lost or out of order shows."""
    pairs, late = [{"item": event["item"], "worker": event["worker"]} for event in ratings], T0 + 10**6
    return [
        *({"op": "register", "item": f"{name}{n}", "ts": T0} for name in "ir" for n in range(30)),
        *ratings,
        *(pair | {"op": "retract", "ts": late} for pair in pairs[:30]),
        *(pair | {"label": 1, "ts": late + 1} for pair in pairs[20:50]),
        *gold_for({f"i{n}": 1 + n % 5 for n in range(40)}, 10**6 + 2),
        *({"op": "forget", "item": f"{name}{n}", "ts": late + 3} for name in "ir" for n in range(10)),
        *({"item": f"i{n}", "worker": "w1", "label": 2, "ts": late + 4} for n in range(5)),
        {"op": "ban", "worker": "w3", "ts": late + 5},
    ]


def assert_counted_once(engines, events):
    """As in one engine that took the events in their true order."""

    def said(engines):
        votes = sorted(row for engine in engines for row in zip(*engine.vote_table().values(), strict=True))
        labels, status = column(engines, "label"), column(engines, "status")
        gold = {item: label for item, label in labels.items() if status[item] == "gold"}
        waiting = sorted(item for engine in engines for item in engine.registered().texts())
        return votes, gold, waiting, sum(engine.n_items for engine in engines)

    assert said(engines) == said([fit(events, settle=False)])


class TestOneMember:
    def test_a_rating_under_another_key_is_rejected(self, tmp_path):
        cluster = log_of(EVENTS)
        cluster.append("ratings", b"other", msgpack.packb(EVENTS[0] | {"worker": "new"}))
        run_alone(cluster, tmp_path)
        (reject,) = cluster.records("ratings.rejects")
        assert msgpack.unpackb(reject.value)["reason"] == "wrong_key"
        assert column(load_engines(tmp_path), "n_ratings") == counts(EVENTS)
        assert cluster.committed["g"] == cluster.end_offsets("ratings")

    @pytest.mark.parametrize("forget_first", [False, True])
    def test_a_forget_erases_ratings_in_another_partition_and_spares_newer_ratings(
        self, tmp_path, forget_first
    ):
        cluster, rating = log_of([], partitions=2), {"worker": "w1", "label": 3}
        items = ["alice@example.com", "rated again"]
        old = [rating | {"item": item, "ts": T0} for item in items]
        new = [{"op": "forget", "item": item, "ts": T0 + 1} for item in items]
        new.append(rating | {"item": "rated again", "worker": "w2", "ts": T0 + 2})
        steps = [lambda: feed(cluster, old, partition=0), lambda: feed(cluster, new, partition=1)]
        first, second = reversed(steps) if forget_first else steps
        run_alone(cluster, tmp_path, first, *[lambda: None] * 3, second, *[lambda: None] * 3)
        assert column(load_engines(tmp_path), "n_ratings") == {"rated again": 1}
        last = {record.key: record.value for record in cluster.records("ratings.posteriors")}
        assert [key for key, value in last.items() if value] == [b"rated again"]
        assert not any(b"alice" in record.key + record.value for record in cluster.records(SHARED))

    def test_a_large_stray_counts_and_a_bad_one_is_rejected_once(self, tmp_path):
        cluster, notes = log_of([]), {"notes": "x" * 10**6}
        for n in range(3):
            rating = {"item": "x", "worker": f"w{n}", "label": 2}
            bad = rating | {"label": 9}
            feed(cluster, [rating | notes, bad | notes, bad], partition=n)
        assert run_alone(cluster, tmp_path).rejects == {"unknown_label": 6}
        assert published_counts(cluster) == {"x": 3}
        assert max(len(record.value) for record in cluster.records(STRAYS)) < 1000
        rejects = [msgpack.unpackb(record.value) for record in cluster.records("ratings.rejects")]
        assert sorted((r["partition"], r["offset"]) for r in rejects) == [
            *itertools.product(range(3), (1, 2))
        ]

    def test_strays_count_on_a_ratings_topic_that_was_made_again(self, tmp_path):
        cluster, more = (
            log_of(EVENTS),
            [EVENTS[0] | {"item": item, "worker": "new"} for item in counts(EVENTS)],
        )
        run_alone(cluster, tmp_path)
        cluster.delete_topic("ratings")
        cluster.create_topic("ratings", 3)
        feed(cluster, more)
        run_alone(cluster, tmp_path, resume_from_earliest=True)
        assert published_counts(cluster) == counts(EVENTS + more)

    def test_strays_that_are_sent_again_are_skipped(self, tmp_path):
        cluster = log_of(EVENTS)
        run_alone(cluster, tmp_path)
        for bundle in cluster.records(STRAYS):
            cluster.append(STRAYS, bundle.key, bundle.value, bundle.partition)
        assert cluster.records(STRAYS) and run_alone(cluster, tmp_path).records == 0

    def test_lost_strays_stop_it(self, tmp_path):
        cluster = log_of(EVENTS)
        run_alone(cluster, tmp_path)
        cluster.append(STRAYS, b"", b"", partition=1)
        cluster.expire(STRAYS, 1, cluster.end_offsets(STRAYS)[1])
        for _ in range(2):
            with pytest.raises(StreamraschError, match="has lost records"):
                run_alone(cluster, tmp_path)
            cluster.delete_topic(STRAYS)
        run_alone(cluster, tmp_path, resume_from_earliest=True)

    def test_each_shard_takes_its_part_of_a_gold_file(self, tmp_path):
        cluster, gold = log_of(EVENTS), events_of(gold_for({f"i{n}": 2 for n in range(9)}, 0))
        run_alone(cluster, tmp_path, gold=gold)
        assert sum(engine.n_items for engine in load_engines(tmp_path)) == 300
        assert sum(message["status"] == "gold" for message in posteriors(cluster).values()) == 9

    def test_added_partitions_stop_it(self, tmp_path):
        cluster = log_of(EVENTS)
        for actions in ([lambda: cluster.add_partition("ratings")], []):
            with pytest.raises(StreamraschError, match=r"now has 4 partitions.*replay"):
                run_alone(cluster, tmp_path, *actions)

    def test_a_folder_is_one_group_s_or_one_daemon_s(self, tmp_path):
        cluster = log_of(EVENTS)
        run_until_idle(cluster, quick_job(tmp_path / "single"))
        with pytest.raises(InputError, match="single daemon's"):
            run_alone(cluster, tmp_path / "single")
        run_alone(cluster, tmp_path / "group")  # the documented way in: versions go on rising
        assert_published(posteriors(cluster), load_engines(tmp_path / "group"))
        with pytest.raises(InputError, match="a group's"):
            run_until_idle(cluster, quick_job(tmp_path / "group"))
        for change in ({"group": "h"}, {"model": "rasch"}, {"levels": Scale("1..3")}):
            with pytest.raises(InputError, match="was made with"):
                run_alone(cluster, tmp_path / "group", **change)
        with pytest.raises(StreamraschError, match="must share one folder"):
            run_alone(cluster, tmp_path / "unshared")

    def test_the_broker_decides_which_checkpoint_counts(self, tmp_path):
        cluster = log_of(EVENTS, partitions=1)
        zombie, folder = member(cluster, tmp_path), StateFolder(tmp_path).partition(0)

        def lose_the_partition():
            shard, named = zombie.assignment.shards[0], cluster.records(SHARED)
            cluster.sink(f"{SHARED}.0")  # a successor's first act
            shard.offsets.read[0] += 10**6  # a checkpoint that would stop whoever took it
            with pytest.raises(Fenced):
                shard.save({})
            assert cluster.records(SHARED) == named
            raise Crash

        with pytest.raises(Crash):
            zombie.run(Script(zombie, [lambda: None, lose_the_partition]))
        assert folder.load_latest()[0]["stream"]["input"]["offsets"] == {"0": len(EVENTS) + 10**6}
        run_alone(cluster, tmp_path)
        assert column(load_engines(tmp_path), "n_ratings") == counts(EVENTS)

    def test_a_member_that_slept_does_not_take_its_successor_for_another_daemon(self, tmp_path, caplog):
        cluster = log_of(EVENTS[:1000])

        def sleep_while_another_serves():
            seats = cluster._members.pop("g")
            feed(cluster, EVENTS[1000:])
            run_alone(cluster, tmp_path)
            cluster._members["g"] = seats

        run_alone(cluster, tmp_path, *[lambda: None] * 3, sleep_while_another_serves)
        assert "dropping its state" in caplog.text
        assert published_counts(cluster) == column(load_engines(tmp_path), "n_ratings") == counts(EVENTS)

    def test_it_serves_while_it_searches_for_hanging_transactions(self, tmp_path, monkeypatch):
        monkeypatch.setattr("streamrasch.daemon.group.member.SEARCH_EVERY_S", 0.5)
        cluster, asked, answer = (
            log_of(EVENTS[:1000], kind=MemoryCluster),
            threading.Event(),
            threading.Event(),
        )

        def slow_search(topics, ids):
            asked.set()
            answer.wait()
            return []

        cluster.hanging_transactions = slow_search
        loop, stop = Loop(cluster, quick_job(tmp_path, group="g")), threading.Event()
        (thread := threading.Thread(target=loop.run, args=[stop])).start()
        try:
            wait_for(asked.is_set)
            feed(cluster, EVENTS[1000:])
            wait_for(lambda: published_counts(cluster) == counts(EVENTS), 30)
        finally:
            answer.set()
            stop.set()
            thread.join()

    def test_a_damaged_checkpoint_falls_back(self, tmp_path, caplog):
        cluster, folder = log_of(EVENTS), StateFolder(tmp_path).partition(1)
        run_alone(cluster, tmp_path)
        assert len(folder.names()) == 2
        (folder.path / folder.names()[-1]).write_bytes(b"torn")
        run_alone(cluster, tmp_path)
        assert "falling back" in caplog.text
        assert_published(posteriors(cluster), load_engines(tmp_path))

    def test_a_rebalance_during_a_restore(self, tmp_path):
        cluster = log_of(EVENTS, partitions=4)
        run_alone(cluster, tmp_path)
        loop, others, sinks, covered = member(cluster, tmp_path), [], itertools.count(), []

        def join_at_the_second_fence(call):
            if call == "sink" and next(sinks) == 1:
                others.append(cluster.join("ratings", "g", 10))

        def the_other_leaves():
            covered.append(sorted(loop.status.engines.by_partition))
            others[0].close()
            feed(cluster, more)

        more = [event | {"worker": "new"} for event in EVENTS[:1]]
        cluster.fault = join_at_the_second_fence
        loop.run(Script(loop, [the_other_leaves, lambda: None]))
        assert covered == [[0, 2]]
        assert column(load_engines(tmp_path), "n_ratings") == counts(EVENTS + more)

    @pytest.mark.parametrize(
        "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 60))]
    )
    def test_seeded_crashes_and_lost_deliveries(self, tmp_path, monkeypatch, seed):
        monkeypatch.setattr("os.fsync", lambda descriptor: None)
        events, rng, cluster = every_kind(EVENTS), random.Random(seed), log_of([])
        for event in events:
            feed(cluster, [event], partition=rng.randrange(3))
        crashes, losses = [rng.randrange(1, 90) for _ in range(8)], set(rng.sample(range(2000), 5))
        sent = itertools.count()

        def fault(call):
            if crashes and call not in ("describe", "offsets"):
                crashes[0] -= 1
                if not crashes[0]:
                    crashes.pop(0)
                    raise Crash

        cluster.fault, cluster.delivers = fault, lambda: next(sent) not in losses
        while True:
            with suppress(Crash):
                run_alone(cluster, tmp_path, batch=200)
                break
        engines = load_engines(tmp_path)
        assert_counted_once(engines, events)
        assert_published(posteriors(cluster), engines)


def one_level_high(n_items=450):
    """The ratings of workers who all share a bias, and the truth."""
    rng = np.random.default_rng(0)
    truth = {f"i{n}": level for n, level in enumerate(rng.integers(1, 5, n_items).tolist())}
    ratings = [
        {
            "item": item,
            "worker": f"w{worker}",
            "label": min(max(round(rng.normal(level + 1, 0.4)), 1), 5),
            "ts": T0,
        }
        for item, level in truth.items()
        for worker in rng.permutation(12)[:5]
    ]
    return ratings, truth


def gold_for(labels, ts, **fields):
    return [
        {"op": "gold", "item": item, "label": label, "ts": T0 + ts, **fields}
        for item, label in labels.items()
    ]


def run_saving_once(cluster, state, *actions):
    """Gold sets off many rounds, and a checkpoint at every step of them would take most of the time."""
    run_alone(cluster, state, *actions, checkpoint_every_s=10**6)


class TestGold:
    RATINGS, TRUTH = one_level_high()

    def partitions(self, cluster):
        return dict(zip(self.TRUTH, partitions_of([item.encode() for item in self.TRUTH], 3), strict=True))

    def right_by_partition(self, cluster, gold):
        """On the topic, among the items that are not gold."""
        where, right = self.partitions(cluster), [[], [], []]
        for item, message in posteriors(cluster).items():
            if item not in gold:
                right[where[item]].append(int(message["label"]) == self.TRUTH[item])
        return [np.mean(some) for some in right]

    @pytest.mark.parametrize("holders", [{0, 1, 2}, {1}])
    def test_it_mends_every_partition_until_it_is_taken_back(self, tmp_path, holders):
        cluster = log_of(self.RATINGS)
        where = self.partitions(cluster)
        gold = dict([pair for pair in self.TRUTH.items() if where[pair[0]] in holders][:60])
        seen = []

        def look_and_send(events):
            def act():
                seen.append(self.right_by_partition(cluster, gold))
                feed(cluster, events)

            return [act, lambda: None, lambda: None]

        steps = [gold_for(gold, 1, sample="random"), gold_for(dict.fromkeys(gold), 2), []]
        run_saving_once(cluster, tmp_path, *(action for events in steps for action in look_and_send(events)))
        before, with_gold, after = seen
        print(f"FIGURE right in each partition before, with and after gold: {np.round(seen, 2).tolist()}")
        assert max(before) < 0.1
        assert min(with_gold) > 0.9
        assert max(after) < 0.5  # as in one engine, the workers' fit does not come all the way back
        for engine in load_engines(tmp_path):
            assert not len(engine._state.cases_from("shards")) and not engine.calibration.any()

    def test_a_restart_keeps_it_and_a_group_at_rest_sends_nothing(self, tmp_path):
        gold = dict(list(self.TRUTH.items())[:60])
        cluster, ends = log_of(self.RATINGS + gold_for(gold, 1)), []
        run_saving_once(cluster, tmp_path)
        run_saving_once(cluster, tmp_path, *[lambda: ends.append(cluster.end_offsets(SHARED))] * 8)
        assert ends[-1] == ends[-4]
        assert min(self.right_by_partition(cluster, gold)) > 0.9
        assert_published(posteriors(cluster), load_engines(tmp_path))

    def test_a_record_that_no_member_wrote_is_skipped(self, tmp_path, caplog):
        gold = dict(list(self.TRUTH.items())[:60])
        cluster = log_of(self.RATINGS + gold_for(gold, 1))
        run_saving_once(cluster, tmp_path, lambda: cluster.append(SHARED, b"gold:7", b"no cases"))
        assert "skipped gold:7" in caplog.text
        assert min(self.right_by_partition(cluster, gold)) > 0.9

    def test_it_waits_for_a_partition_that_has_told_only_counts(self, tmp_path):
        cluster = log_of([])
        view = SharedView(
            Context(quick_job(tmp_path, group="g"), cluster, Status(), None, None, lambda waited_s: None)
        )

        def after(*keys):
            for key in keys:
                cluster.append(SHARED, key, b"")
            view.read()
            return view.gold_outside(0)

        assert after(b"counts:0:", b"counts:1:", b"counts:2:", b"gold:1") is None
        assert after(b"gold:2") == {1: b"", 2: b""}


def test_copies_of_a_bad_judge_are_named_and_change_few_labels(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.integers(1, 6, 600)
    noise = {"a": 0.5, "b": 0.6, "c": 0.6, "d": 0.7, "e": 0.8, "bad": 1.6}
    answers = {
        judge: rng.normal(truth, sd).round().clip(1, 5).astype(int).tolist() for judge, sd in noise.items()
    }
    copies = {f"copy{n}": answers["bad"] for n in range(4)}

    def run(panel, folder):
        cluster = log_of(
            [
                {"item": f"i{n}", "worker": judge, "label": labels[n], "ts": T0}
                for n in range(len(truth))
                for judge, labels in panel.items()
            ]
        )
        run_saving_once(cluster, folder)
        reports = latest(cluster.records("ratings.workers"))
        labels = {item: message["label"] for item, message in posteriors(cluster).items()}
        return labels, {worker: report["copies"] for worker, report in reports.items() if report["copies"]}

    plain, none_named = run(answers, tmp_path / "plain")
    copied, named = run(answers | copies, tmp_path / "copied")
    print(f"FIGURE four copies change {1 - agreement(plain, copied):.1%} of a group's labels")
    assert (none_named, named) == ({}, dict.fromkeys(copies, "bad"))
    assert agreement(plain, copied) >= 0.95


# On Apache Kafka, with six partitions


def start_members(site, n, **options):
    members = [site.run("--group", site.topic, **options) for _ in range(n)]
    wait_for(lambda: all("took over" in member.log() for member in members))
    return members


def come_to_rest(site, expected):
    """Until members have nothing more to tell each other, and have saved the labels that they last published."""
    topic, seen = f"{site.topic}.{site.topic}.shared", []

    def quiet():
        site.at_rest(expected)
        seen.append(site.cluster.end_offsets(topic))
        time.sleep(0.5)
        if len(seen) > 2 and seen[-1] == seen[-3]:
            engines, published = site.engines(), latest(site.read("posteriors"))
            # A checkpoint rests for longer on a busy disk, so it may be from before the last round.
            saved = column(engines, "label"), column(engines, "status")
            is_latest = all(
                (m["label"], m["status"]) == (saved[0].get(i), saved[1].get(i)) for i, m in published.items()
            )
            return is_latest and engines

    return wait_for(quiet)


def error(labels, truth):
    return 1 - agreement({item: labels[item] for item in truth}, truth)


@pytest.mark.parametrize(("name", "levels"), [("web", "0..4"), ("age", "0..6")])
@pytest.mark.slow
def test_three_members_learn_one_model(site_with, name, levels):
    site, (ratings, truth) = site_with(6), real_set(name)
    members = start_members(site, 3, levels=levels)
    site.send(ratings)
    engines = come_to_rest(site, counts(ratings))
    assert_published(latest(site.read("posteriors")), engines)
    exported = csv.DictReader(streamrasch("export", "--state", site.state).stdout.splitlines())
    together, alone = (
        {row["item"]: row["label"] for row in exported},
        column([fit(ratings, Scale(levels))], "label"),
    )

    shares = [set(column([engine], "label")) for engine in engines]  # as they would be with no counts
    apart = column(
        [fit([r for r in ratings if r["item"] in share], Scale(levels)) for share in shares], "label"
    )
    errors = [error(labels, truth) for labels in (together, alone, apart)]
    print(f"FIGURE {name}: {agreement(together, alone):.2%} agree; error together, alone, apart: {errors}")
    assert agreement(together, alone) >= 0.98
    assert abs(errors[0] - errors[1]) <= 0.005
    assert name != "web" or errors[2] > errors[0] + 0.005
    for process in members:
        terminate(process)


@pytest.mark.parametrize("client", ["kafka-python", pytest.param("confluent-kafka", marks=pytest.mark.slow)])
def test_members_join_leave_die_and_freeze(site_with, client):
    site, events = site_with(6), crowd(3_000, n_workers=50)
    site.where += ["--client", client]
    with site.trickling(events, seconds=40):
        leaver, victim, sleeper = start_members(site, 3)
        (joiner,) = start_members(site, 1)
        terminate(leaver)
        time.sleep(2)
        victim.kill()
        sleeper.send_signal(signal.SIGSTOP)
        wait_for(lambda: "covering partitions 0, 1, 2, 3, 4, 5" in joiner.log())
        time.sleep(1)
        slept = len(sleeper.log())
        sleeper.send_signal(signal.SIGCONT)
        wait_for(lambda: "took over" in sleeper.log()[slept:])
    engines = come_to_rest(site, counts(events))
    assert sum(engine.n_events for engine in engines) == len(events)
    assert_published(latest(site.read("posteriors")), engines)
    latest(site.read("workers"))
    wait_for(lambda: site.broker.committed(site.topic) == site.cluster.end_offsets(site.topic))
    terminate(joiner)
    terminate(sleeper)
    assert not any("something else has" in process.log() for process in (leaver, victim, sleeper, joiner))
    assert not site.read(f"{site.topic}.strays")


def produce_with_crc32(site, events):
    producer = Producer({"bootstrap.servers": site.broker.servers})
    for key, value in zip(*encode(events), strict=True):
        producer.produce(site.topic, value, key)
    assert producer.flush(30) == 0


def send_with_both_partitioners(site, events):
    produce_with_crc32(site, events[::2])
    site.send(events[1::2])


def test_every_event_counts_whichever_partitioner_sent_it(site_with):
    site, events = site_with(3), every_kind(EVENTS)
    where = site.broker.settings(), site.state, site.topic
    send_with_both_partitioners(site, events[:1000])
    with (
        in_process.running(*where, group=site.topic) as one,
        in_process.running(*where, group=site.topic) as other,
    ):
        send_with_both_partitioners(site, events[1000:])
        expected = column([fit(events, settle=False)], "n_ratings")
        one.until(lambda: {i: m["n_ratings"] for i, m in latest(site.read("posteriors")).items()} == expected)
        one.until(lambda: one.status.idle and other.status.idle)
    assert_counted_once(site.engines(), events)
    assert sum(site.cluster.end_offsets(site.topic).values()) == len(events)
    assert_counted_once([in_process.replayed(where[0], site.folder / "replay", site.topic)[0]], events)


@pytest.mark.slow
@pytest.mark.parametrize("client", ["kafka-python", "confluent-kafka"])
def test_strays_count_once_while_members_are_killed(site_with, client):
    site, events = site_with(4), every_kind(crowd(1_000))
    site.where += ["--client", client]
    members = start_members(site, 2, every="2s")
    for step, start in enumerate(range(0, len(events), 100)):
        send_with_both_partitioners(site, events[start : start + 100])
        time.sleep(0.15)
        if step % 20 == 15:
            members.pop(0).kill()
            members += start_members(site, 1, every="2s")
    engines = come_to_rest(site, column([fit(events, settle=False)], "n_ratings"))
    assert_counted_once(engines, events)
    assert_published(latest(site.read("posteriors")), engines)
    for process in members:
        terminate(process)


@pytest.mark.slow
def test_a_group_outlasts_the_broker(site_with):
    site, events = site_with(6), crowd(3_000, n_workers=50)
    with site.trickling(events, seconds=30):
        stays, leaves = start_members(site, 2)
        time.sleep(2)
        site.broker.stop()
        try:
            terminate(leaves)
        finally:
            site.broker.start()
        wait_for(lambda: "covering partitions 0, 1, 2, 3, 4, 5" in stays.log())
    engines = come_to_rest(site, counts(events))
    assert_published(latest(site.read("posteriors")), engines)
    terminate(stays)


@pytest.mark.slow
def test_shared_traffic_follows_the_workers_that_changed(site_with):
    loads = [crowd(2_000, n_workers=20), crowd(20_000, n_workers=20), crowd(2_000, n_workers=200)]
    sites = [site_with(6) for _ in loads]
    for site, events in zip(sites, loads, strict=True):
        site.send(events)
        site.run("--group", site.topic)

    def told(site, events):
        come_to_rest(site, counts(events))
        return [record for record in site.read(f"{site.topic}.shared") if record.key.startswith(b"counts:")]

    base, more_ratings, more_workers = map(len, map(told, sites, loads))
    print(f"FIGURE count records: {base}; ten times the ratings {more_ratings}, the workers {more_workers}")
    assert more_ratings < 3 * base
    assert more_workers > 3 * base

    few = [event | {"item": f"new{n}", "worker": "w7"} for n, event in enumerate(loads[2][:3])]
    sites[2].send(few)
    after = len(told(sites[2], loads[2] + few)) - more_workers
    print(f"FIGURE and after three more ratings by one worker, {after}")
    assert 0 < after < 600  # half of one record for each worker and partition
