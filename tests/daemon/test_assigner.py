"""Handing out work, and the job's progress, beside the real loop."""

from contextlib import ExitStack, suppress

import pytest

from streamrasch.daemon.group.sync import ban_messages
from streamrasch.daemon.status import Busy
from streamrasch.messages.producer import EventProducer
from streamrasch.web import actions, overview
from streamrasch.web.assigner import Assigner
from tests.daemon.in_process import running
from tests.daemon.support import (
    T0,
    Script,
    crowd,
    events_of,
    feed,
    log_of,
    loop_on,
    quick_job,
    run_until_idle,
    wait_for,
)
from tests.support import read_rows, streamrasch

REGISTERED = [{"op": "register", "item": f"r{n}"} for n in range(30)]
BAN = {"op": "ban", "worker": "bad", "ts": T0}


def test_a_member_that_has_read_a_ban_offers_that_worker_nothing(tmp_path):
    loop = loop_on(log_of([*REGISTERED, BAN]), quick_job(tmp_path, group="g", trade_every_s=1.0))
    assigner, offered = Assigner(loop.status, 600), []

    class Asking(Script):
        def is_set(self):
            if loop.status.records > len(REGISTERED):
                offered.append(assigner.best(1, "bad"))
                with suppress(Busy):
                    offered.append(assigner.assign(1, "bad"))
            return super().is_set()

    loop.run(Asking(loop))
    assert offered and not any(offered)


@pytest.mark.parametrize("group", [None, "g"])
def test_a_worker_is_never_told_that_there_is_nothing_while_there_is(tmp_path, group):
    """Neither while a new state reads and settles, nor after a restart."""
    cluster, answers = log_of(crowd(100, per_item=1)), []

    class Asking(Script):
        def is_set(self):
            cluster.clock.sleep(0.01)  # each lease brings a checkpoint, so no poll ever waits
            try:
                answers.append(len(Assigner(self.loop.status, 0).assign(1, f"new{len(answers)}")))
            except Busy:
                answers.append("busy")
            return super().is_set()

    for _ in range(2):
        loop = loop_on(cluster, quick_job(tmp_path, group=group, batch=30))
        loop.run(Asking(loop, [lambda: None]))
        assert answers[0] == "busy" and set(answers) == {"busy", 1}
        answers.clear()


@pytest.mark.parametrize(
    ("lifted", "n_left"), [([], 0), ([{"op": "unban", "worker": "bad", "ts": T0 + 1}], 3)]
)
def test_a_ban_that_another_member_read_ends_leases_unless_it_was_lifted(tmp_path, lifted, n_left):
    cluster, job = log_of(REGISTERED), quick_job(tmp_path, group="g")
    loop = loop_on(cluster, job)

    def lease_and_ban():
        assert len(Assigner(loop.status, 600).assign(3, "bad")) == 3
        cluster.sink().send(job.shared, *ban_messages(events_of([BAN, *lifted])))

    def rest():
        pass

    loop.run(Script(loop, [rest, rest, lease_and_ban, rest, rest]))
    assert loop.status.leases.count(cluster.clock.now()) == n_left


def test_a_job_is_not_complete_until_what_was_posted_has_been_read(tmp_path):
    cluster, job = log_of([{"op": "gold", "item": "a", "label": 3}], 1), quick_job(tmp_path)
    loop, seen = loop_on(cluster, job), []

    def posting(body):
        def action():
            actions.send(loop.status, EventProducer(cluster, job.topic, job.scale, job.format), body)
            seen.append(overview.describe(loop.status, False)["complete"])

        return action

    nothing = posting(b"[]")
    loop.run(Script(loop, [nothing, posting(b'{"op": "gold", "item": "b", "label": 3}'), nothing, nothing]))
    assert seen[:2] == [True, False] and seen[-1]


@pytest.mark.parametrize("group", [None, "g"])
def test_a_crash_keeps_the_leases_of_the_last_checkpoint_and_a_rating_still_ends_one(tmp_path, group):
    cluster, job, rests, leased = log_of(REGISTERED), quick_job(tmp_path, group=group), [lambda: None] * 4, []
    loop = loop_on(cluster, job)

    def crash():
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        loop.run(
            Script(
                loop,
                [*rests, lambda: leased.extend(Assigner(loop.status, 600).assign(9, "w")), *rests, crash],
            )
        )
    feed(cluster, [{"item": leased[0], "worker": "w", "label": 1}])
    leases = run_until_idle(cluster, job, *rests).leases
    assert [leases.count(cluster.clock.now() + seconds) for seconds in (0, 500, 700)] == [8, 8, 0]


@pytest.mark.parametrize("n_members", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_leases_survive_a_clean_restart_on_kafka(site_with, n_members):
    site, handed_out = site_with(3), []
    site.send([{"op": "register", "item": f"r{n}"} for n in range(400)])
    job = {
        "group": site.topic if n_members > 1 else None,
        "checkpoint_every_s": 3600,
        "metadata_every_s": 0.1,
    }
    for worker, count in (("first", 200 // n_members), ("second", 400)):
        with ExitStack() as stack:
            start = lambda: running(site.broker.settings(), site.state, site.topic, **job)  # noqa: E731
            statuses = [stack.enter_context(start()).status for _ in range(n_members)]
            wait_for(
                lambda statuses=statuses: (
                    all(s.has_caught_up and s.lag for s in statuses)
                    and sum(len(s.lag) for s in statuses) == 3
                )
            )
            handed_out += [
                item for status in statuses for item in Assigner(status, 600).assign(count, worker)
            ]
    assert sorted(handed_out) == sorted(f"r{n}" for n in range(400))


@pytest.mark.slow
def test_leases_go_with_their_partitions_when_a_member_joins(site_with):
    site = site_with(4)
    site.send([{"op": "register", "item": f"r{n}"} for n in range(400)])
    job = {"group": site.topic, "checkpoint_every_s": 3600, "metadata_every_s": 0.1}
    with running(site.broker.settings(), site.state, site.topic, **job) as first:
        first.until(lambda: first.status.has_caught_up and len(first.status.lag) == 4 and first.status.idle)
        handed_out = list(Assigner(first.status, 600).assign(200, "one"))
        with running(site.broker.settings(), site.state, site.topic, **job) as second:
            statuses = first.status, second.status
            second.until(lambda: all(s.has_caught_up and len(s.lag) == 2 for s in statuses))
            handed_out += [item for status in statuses for item in Assigner(status, 600).assign(400, "two")]
    assert sorted(handed_out) == sorted(f"r{n}" for n in range(400))


@pytest.mark.slow
def test_a_member_that_stands_by_does_not_say_that_there_is_no_work(site_with):
    site = site_with(1)
    site.send(REGISTERED)
    with ExitStack() as stack:
        job = site.broker.settings(), site.state, site.topic
        statuses = [stack.enter_context(running(*job, group=site.topic)).status for _ in range(2)]
        wait_for(lambda: all(s.has_caught_up and s.idle for s in statuses) and any(s.lag for s in statuses))
        standby, owner = sorted(statuses, key=lambda status: len(status.lag))
        assert len(Assigner(owner, 600).assign(3, "w")) == 3
        with pytest.raises(Busy, match="another member"):
            Assigner(standby, 600).assign(3, "w")


def test_export_gives_the_votes_that_count(site_with):
    site, ratings = site_with(2), crowd(20)
    undo = [
        ratings[0] | {"op": "retract"},
        ratings[1] | {"label": "dont_know"},
        {"op": "ban", "worker": "w3"},
    ]
    site.send(ratings + undo)
    with running(site.broker.settings(), site.state, site.topic, group=site.topic) as daemon:
        daemon.has_read(len(ratings + undo))
        wait_for(
            lambda: all(engine.is_banned("w3") for engine in daemon.status.engines.by_partition.values())
        )
    assert (
        streamrasch("export", "--state", site.state, "--votes-out", site.folder / "votes.csv").returncode == 0
    )
    expected = [
        {name: str(x) for name, x in e.items()} for e in [undo[1], *ratings[2:]] if e["worker"] != "w3"
    ]
    assert sorted(read_rows(site.folder / "votes.csv"), key=lambda row: row["ts"]) == expected
