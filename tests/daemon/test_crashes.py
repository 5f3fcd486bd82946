"""Seeded crashes, torn writes and lost deliveries: a restore always ends as an unbroken run does."""

import itertools
import random
from contextlib import nullcontext, suppress
from statistics import median_low

import msgpack
import pytest

from streamrasch import stats
from streamrasch.job import load_engines
from streamrasch.storage import checkpoint
from streamrasch.storage.folder import StateFolder
from tests.daemon.support import (
    T0,
    assert_published,
    crowd,
    latest,
    log_of,
    quick_job,
    run_until_idle,
)
from tests.engine.crowds import digest

PACES = {
    "live": {"batch": 150, "slice": 50},
    "catching up": {"batch": 150, "slice": 50, "catch_up_lag": 0},
}
KINDS = {"poll", "send", "flush", "flushed", "commit", "before a write", "torn write", "after a write"}
QUESTIONS = ("describe", "offsets")  # a run of these changes nothing, and counts as one step


def job_in(state, **pace):
    return quick_job(state, by=("version",), **pace)


class Crash(BaseException):
    """Nothing in the loop may catch it."""


def story(n_items=120):
    events = crowd(n_items)
    late = T0 + 10**6
    events[200:200] = [
        {"item": "short-lived", "worker": "w1", "label": 2, "ts": T0},
        {"op": "gold", "item": "i3", "label": 4, "ts": late},
        {"op": "ban", "worker": "w2", "ts": late},
        {"item": "i1", "worker": "w1", "label": "no such level"},
        {"op": "describe", "item": "short-lived", "tags": {"version": "its own"}, "ts": T0},
        *(
            {"op": "describe", "item": f"i{n}", "tags": {"version": n % 3}, "text": f"text {n}", "ts": T0}
            for n in range(12)
        ),
    ]
    events[420:420] = [
        {"op": "forget", "item": "short-lived", "ts": late},
        {"op": "forget", "item": "i5", "ts": late},
        {"op": "retract", "item": events[0]["item"], "worker": events[0]["worker"], "ts": late},
        {"item": "i2", "label": 1},
        {"op": "describe", "item": "i4", "tags": {"version": "new"}, "text": None, "ts": late},
    ]
    return events + events[:20]


def outcome(cluster, state):
    (engine,) = load_engines(state)
    assert_published(latest(cluster.records("ratings.posteriors")), [engine])
    reports, table = latest(cluster.records("ratings.workers")), engine.worker_table()
    assert [reports[worker]["n_ratings"] for worker in table["worker"]] == list(table["n_ratings"])
    table, estimates = stats.estimate([engine], "version").table, latest(cluster.records("ratings.estimates"))
    assert estimates.pop("all")["n_items"] == engine.n_items
    means = {estimate["group"]: estimate["mean"] for estimate in estimates.values()}
    assert means == pytest.approx(dict(zip(table["group"], table["mean"], strict=True)), abs=1e-4)
    rejects = [msgpack.unpackb(record.value) for record in cluster.records("ratings.rejects")]
    return digest(engine), {(reject["partition"], reject["offset"], reject["reason"]) for reject in rejects}


def unbroken(events, state):
    cluster = log_of(events)
    run_until_idle(cluster, job_in(state))
    result = outcome(cluster, state)
    assert len(result[1]) == 2
    return result


@pytest.fixture
def faulty_disk(monkeypatch):
    """Gives the cluster's fault function a say before, during and after each write."""
    write = checkpoint.write
    monkeypatch.setattr("os.fsync", lambda descriptor: None)

    def attach(cluster):
        def torn_write(path, meta, arrays):
            cluster.fault("before a write")
            write(path, meta, arrays)
            try:
                cluster.fault("torn write")
            except Crash:
                if len(StateFolder(path.parent).names()) > 1:
                    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])  # a disk that lied
                else:
                    path.rename(path.with_name(f"{path.name}.0.tmp"))
                raise
            cluster.fault("after a write")

        monkeypatch.setattr(checkpoint, "write", torn_write)

    return attach


def run_with_a_crash(cluster, job, fatal=None):
    """Crash at the step with this number. Returns the name of each step that was taken."""
    steps = []

    def fault(call):
        if not (call in QUESTIONS and steps and steps[-1] in QUESTIONS):
            steps.append(call)
            if len(steps) - 1 == fatal:
                raise Crash

    cluster.fault = fault
    with nullcontext() if fatal is None else pytest.raises(Crash):
        run_until_idle(cluster, job)
    cluster.fault = lambda call: None
    return steps


@pytest.mark.parametrize(
    "every_one", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["short", "long"]
)
@pytest.mark.parametrize("pace", PACES)
def test_a_crash_at_every_step(tmp_path, faulty_disk, pace, every_one):
    """The short form takes the middle step of each kind, when some of the work is done and some is not."""
    events = story()
    expected = unbroken(events, tmp_path / "unbroken")

    def start(name):
        cluster = log_of(events)
        faulty_disk(cluster)
        return cluster, job_in(tmp_path / name, **PACES[pace])

    steps = run_with_a_crash(*start("rehearsal"))
    assert set(steps) >= KINDS
    middles = [median_low(at for at, step in enumerate(steps) if step == kind) for kind in sorted(KINDS)]
    for fatal in range(len(steps)) if every_one else middles:
        cluster, job = start(str(fatal))
        assert run_with_a_crash(cluster, job, fatal)[fatal] == steps[fatal]
        run_until_idle(cluster, job)
        assert outcome(cluster, job.state) == expected, f"after a crash at step {fatal}, {steps[fatal]}"


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 200))]
)
def test_many_crashes_and_lost_deliveries(tmp_path, faulty_disk, seed):
    rng, events = random.Random(seed), story(300)
    expected = unbroken(events, tmp_path / "unbroken")
    cluster = log_of(events)
    faulty_disk(cluster)
    calls, crashes = itertools.count(), {rng.randrange(50), *rng.sample(range(600), 11)}
    sent, losses = itertools.count(), {rng.randrange(300), *rng.sample(range(1500), 5)}

    def fault(call):
        if next(calls) in crashes:
            raise Crash

    cluster.fault, cluster.delivers = fault, lambda: next(sent) not in losses
    while True:
        pace = {"batch": rng.randint(30, 400), "slice": rng.randint(20, 200), "hold_s": rng.choice([0, 30])}
        job = job_in(tmp_path / "state", catch_up_lag=rng.choice([0, 5000]), **pace)
        with suppress(Crash):
            run_until_idle(cluster, job)
            break
    assert next(calls) > min(crashes) and next(sent) > min(losses)
    assert outcome(cluster, job.state) == expected
