"""A whole job on Apache Kafka, by simulated workers who only ask `/api/assign` and answer."""

import csv
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest

from streamrasch import web
from streamrasch.core.events import Events
from streamrasch.core.ids import Ids
from streamrasch.daemon.loop import Loop
from streamrasch.engine import Engine
from streamrasch.job import load_engines
from streamrasch.kafka.connection import connect
from streamrasch.kafka.reading import read_topic
from streamrasch.messages.codec import encode_events
from streamrasch.messages.producer import EventProducer
from streamrasch.settings import Settings
from streamrasch.stats.simulate import Panel
from tests.broker import patiently
from tests.daemon.in_process import PACE, replayed
from tests.daemon.support import SCALE, column, latest, wait_for
from tests.web.site import Site

PARTITIONS = 3
ABANDONED = 0.05  # of the batches


@contextmanager
def daemon(broker, job, lease_s):
    stop = threading.Event()
    with closing(connect(broker.settings())) as cluster, ThreadPoolExecutor(1) as thread:
        loop = Loop(cluster, job)
        with closing(EventProducer(cluster, job.topic, job.scale, job.format)) as producer:
            console, running = web.Console({"": producer}, lease_s=lease_s), thread.submit(loop.run, stop)
            try:
                with web.serve({"": loop.status}, ("127.0.0.1", 0), "sesame", console) as url:
                    yield Site(loop.status, url, "sesame")
            finally:
                stop.set()
                running.result()


def register(broker, job, items):
    """With a partitioner of its own, so that most are strays."""
    with closing(connect(broker.settings())) as cluster, closing(patiently(cluster.sink)) as sink:
        for partition in range(PARTITIONS):
            events = Events.registrations(Ids.of(items[partition::PARTITIONS]))
            sink.send(job.topic, *encode_events(events, SCALE, job.format), partition=partition)
        assert sink.flush(30)


class Workforce:
    def __init__(self, panel):
        self.panel, self.rated, self.n_abandoned = panel, [], 0
        self._random = np.random.default_rng(0)

    def work(self, sites):
        """Each worker asks one member, and answers through another."""
        for worker in self._random.permutation(self.panel.workers).tolist():
            asked, told = (sites[at] for at in self._random.integers(len(sites), size=2))
            code, body, _ = asked.fetch("api/assign", asked.headers, "POST", worker=worker, n=10)
            if code == 503 or not (items := json.loads(body)["items"]):
                continue
            if not self.n_abandoned or self._random.random() < ABANDONED:
                self.n_abandoned += 1
                continue
            answers = self.panel.answers(worker, items, len(self.rated) / len(self.panel.items) / 5).tolist()
            events = [
                {"item": i, "worker": worker, "label": a + 1} for i, a in zip(items, answers, strict=True)
            ]
            wait_for(lambda site=told, events=events: site.post(events)[0] == 200)
            self.rated += [(item, worker) for item in items]


def total(sites, name):
    return sum(site.get("status")[name] or 0 for site in sites)


def run_job(broker, folder, panel, n_members, lease_s):
    """Returns the job, the ratings, and what `ratings_needed` made of their number after the restart."""
    topic, n_items, force = broker.topic(PARTITIONS), len(panel.items), Workforce(panel)
    job = Settings(
        SCALE, folder / "state", topic, group=topic if n_members > 1 else None, metadata_every_s=0.1, **PACE
    )
    register(broker, job, panel.items)

    @contextmanager
    def members():
        with ExitStack() as stack:
            sites = [stack.enter_context(daemon(broker, job, lease_s)) for _ in range(n_members)]
            wait_for(lambda: all(site.status.has_caught_up and site.status.lag for site in sites))
            wait_for(lambda: total(sites, "total_items") == n_items)
            yield sites

    def is_complete():
        force.work(sites)
        return all(site.get("status")["complete"] for site in sites)

    with members() as sites:
        wait_for(lambda: force.work(sites) or len(force.rated) > 2.5 * n_items, 300)
    with members() as sites:
        forecast = len(force.rated) + total(sites, "ratings_needed")
        wait_for(is_complete, 600)
        assert (total(sites, "finished"), total(sites, "ratings_needed")) == (n_items, 0)
        assert total(sites, "ratings") == len(force.rated) == len(set(force.rated))
        assert not any(site.status.rejects for site in sites)
    return job, force.rated, forecast


@pytest.mark.parametrize("n_members", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_a_small_job_ends_through_a_restart_and_abandoned_leases(broker, tmp_path, n_members):
    panel = Panel(SCALE.size, n_items=120, n_workers=12, bad_share=0)
    job, rated, _ = run_job(broker, tmp_path, panel, n_members, lease_s=0.3)
    # This crowd needs about four ratings an item. A queue that never stopped early would buy ten.
    assert len(rated) <= 6 * len(panel.items)
    assert error(panel, load_engines(job.state)) <= 0.1
    again, _ = replayed(broker.settings(), tmp_path / "again", job.topic, out_prefix=f"{job.topic}-again")
    assert column([again], "n_ratings") == column(load_engines(job.state), "n_ratings")


def on_topic(broker, topic):
    with closing(connect(broker.settings())) as cluster:
        return latest(record for batch in read_topic(cluster, topic, follow=False) for record in batch)


@pytest.mark.slow
def test_a_job_is_finished_on_its_topic_as_in_its_replay_and_after_a_lifted_ban(broker, tmp_path):
    panel = Panel(SCALE.size, n_items=1500, n_workers=30, bad_share=0.4)
    job, _, _ = run_job(broker, tmp_path, panel, n_members=1, lease_s=2)
    replayed(broker.settings(), tmp_path / "again", job.topic, out_prefix=f"{job.topic}-again")
    live, again = (on_topic(broker, f"{prefix}.posteriors") for prefix in (job.topic, f"{job.topic}-again"))
    assert all(message["finished"] and message["status"] != "open" for message in live.values())
    agreed = np.mean([again[item]["finished"] for item in panel.items])
    print(f"\nthe replay agrees on {agreed:.1%}")
    assert agreed >= 0.99

    def send(*events):
        before = site.status.records
        assert site.post(events)[0] == 200
        wait_for(lambda: site.status.records == before + len(events))

    with daemon(broker, job, lease_s=2) as site:
        wait_for(lambda: site.status.has_caught_up and site.get("status")["complete"])
        for worker in np.array(panel.workers)[panel.kind == 0][:3].tolist():
            send({"op": "ban", "worker": worker})
            wait_for(lambda: site.status.idle and site.get("status")["finished"] < len(panel.items))
            send({"op": "unban", "worker": worker})
            wait_for(lambda: site.get("status")["complete"])
        assert all(message["finished"] for message in on_topic(broker, job.posteriors).values())

        skips = [{"item": "skipped", "worker": worker, "label": "dont_know"} for worker in panel.workers[:10]]
        gold = {"op": "gold", "item": panel.items[0], "label": "dont_know"}
        send(*skips, gold, {"op": "ban", "worker": "mistyped"})
        wait_for(lambda: site.status.idle and "mistyped" in on_topic(broker, job.workers))
        downloaded = csv.DictReader(site.fetch("api/labels.csv", site.headers)[1].splitlines())
        without = {"skipped", panel.items[0]}
        assert {row["item"] for row in downloaded if not row["label"]} == without
        assert [site.get("item", id=item)["label"] for item in without] == [None, None]
    assert {item for item, m in on_topic(broker, job.posteriors).items() if m["label"] is None} == without
    assert on_topic(broker, job.workers)["mistyped"]["verdict"] == "banned"


def error(panel, engines):
    labels = column(engines, "label")
    return np.mean([SCALE.code(labels[item]) for item in panel.items] != panel.truth)


def error_of_fixed_number(panel, per_item, seed):
    random, n_items = np.random.default_rng(seed), len(panel.items)
    chosen = random.random((n_items, len(panel.workers))).argsort(axis=1)[:, :per_item].ravel()
    order = random.permutation(len(chosen))
    items, workers = [panel.items[at // per_item] for at in order], [panel.workers[w] for w in chosen[order]]
    answers = [
        panel.answers(w, [i], n / len(order))[0] for n, (i, w) in enumerate(zip(items, workers, strict=True))
    ]
    engine = Engine(SCALE)
    engine.apply(Events.ratings(Ids.of(items), Ids.of(workers), np.array(answers)))
    engine.settle()
    return error(panel, [engine])


@pytest.mark.slow
@pytest.mark.parametrize("n_members", [1, 2])
@pytest.mark.parametrize(("bad_share", "least_saved"), [(0, 0.25), (0.3, 0.1)], ids=["honest", "spammed"])
def test_the_queue_saves_ratings(broker, tmp_path, n_members, bad_share, least_saved):
    """Nobody bans the bad workers here, so their ratings are bought to the end, and less is saved."""
    panel = Panel(SCALE.size, n_items=2000, n_workers=30, bad_share=bad_share)
    job, rated, forecast = run_job(broker, tmp_path, panel, n_members, lease_s=2)
    ours, per_item = error(panel, load_engines(job.state)), len(rated) / len(panel.items)
    numbers = np.arange(14, 2, -1)
    errors = [np.mean([error_of_fixed_number(panel, n, seed) for seed in range(3)]) for n in numbers]
    fixed = np.interp(ours, np.maximum.accumulate(errors), numbers)
    print(
        f"\n{per_item:.2f} ratings an item (forecast {forecast / len(panel.items):.2f}) at an error of {ours:.1%}"
    )
    print(f"a fixed number needs {fixed:.2f}, so {1 - per_item / fixed:.0%} are saved")
    assert per_item <= (1 - least_saved) * fixed
