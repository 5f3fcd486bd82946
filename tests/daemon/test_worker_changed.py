"""A judge changes while ratings keep arriving, and somebody is told."""

import csv
import logging

import pytest
from prometheus_client import generate_latest

from streamrasch.web.metrics import registry
from tests.daemon.site import terminate
from tests.daemon.support import Script, counts, feed, latest, log_of, loop_on, quick_job, wait_for
from tests.engine.test_eras import T0, halfway, mean_expected, panel
from tests.support import streamrasch


def messages(n_items):
    """From halfway, the judge w0 answers a level higher."""
    events = panel(halfway(1, n_items))
    columns = events.item.texts(), events.worker.texts(), (events.answer + 1).tolist(), events.ts.tolist()
    return [
        dict(zip(("item", "worker", "label", "ts"), row, strict=True)) for row in zip(*columns, strict=True)
    ]


def test_label_says_so(tmp_path):
    with open(tmp_path / "ratings.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, ["item", "worker", "label", "ts"])
        writer.writeheader()
        writer.writerows(messages(400))
    result = streamrasch("label", tmp_path / "ratings.csv", "--workers-out", tmp_path / "workers.csv")
    assert "the worker 'w0' changed at 2023-11-14 22:16:" in result.stderr and "higher" in result.stderr
    with open(tmp_path / "workers.csv") as file:
        first, *others = csv.DictReader(file)
    assert int(first["changed_at"]) == pytest.approx(T0 + 200_000, abs=20_000)
    assert {(row["changed_at"], row["change"]) for row in others} == {("", "")}


def test_the_daemon_warns_logs_once_and_lets_the_warning_go(tmp_path, caplog):
    events, seen = messages(400), []
    cluster = log_of(events[:600])
    loop = loop_on(cluster, quick_job(tmp_path))

    def look_and_feed(some, wait_s=0):
        def action():
            seen.append(generate_latest(registry({"": loop.status})).decode())
            cluster.clock.sleep(wait_s)
            feed(cluster, some)

        return action

    steps = (events[600:750],), (events[750:900],), (events[900:], 90_000), ([],)
    with caplog.at_level(logging.WARNING):
        loop.run(Script(loop, [look_and_feed(*step) for step in steps]))
    assert ['streamrasch_warnings{kind="worker_changed"} 1' in text for text in seen] == [
        False,
        True,
        True,
        False,
    ]
    assert 'streamrasch_worker_verdicts{verdict="ok"} 3' in seen[0]
    assert caplog.text.count("the worker 'w0' changed at") == 1
    assert latest(cluster.records("ratings.workers"))["w0"]["change"] == pytest.approx(0.95, abs=0.15)


@pytest.mark.slow
def test_a_groups_members_agree_on_the_change(site_with):
    site, events = site_with(3), messages(1200)
    site.send(events[:1500])
    members = [site.run("--group", site.topic) for _ in range(2)]
    site.at_rest(counts(events[:1500]))
    with site.trickling(events[1500:], seconds=20):
        wait_for(lambda: latest(site.read("workers")).get("w0", {}).get("changed_at"))
        assert sum(message["n_ratings"] for message in latest(site.read("workers")).values()) < len(events)

    def agreed():
        engines = site.at_rest(counts(events))
        said = {tuple(engine.changed_workers()) for engine in engines}
        false_gap = mean_expected(engines, range(600, 1200)) - mean_expected(engines, range(600))
        return len(said) == 1 and abs(false_gap) < 0.1 and said.pop()  # a third of a level, if it were missed

    (change,) = wait_for(agreed)
    assert (change.worker, change.since) == ("w0", pytest.approx(T0 + 600_000, abs=30_000))
    assert any("the worker 'w0' changed at" in member.log() for member in members)
    for member in members:
        terminate(member)
