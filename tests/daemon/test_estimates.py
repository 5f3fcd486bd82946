"""Descriptions and live estimates in the daemon: on the in-process log, and a group's on Apache Kafka."""

import json
import threading
import zlib
from dataclasses import replace

import msgpack
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamrasch import stats
from streamrasch.cli.run import run
from streamrasch.core.descriptions import MAX_TEXT_BYTES
from streamrasch.core.ids import Ids
from streamrasch.daemon.context import Context
from streamrasch.daemon.group import sync
from streamrasch.daemon.status import LiveEstimates, Status
from streamrasch.job import load_engines
from streamrasch.web.app import Console, create_app
from tests.daemon import in_process
from tests.daemon.support import (
    T0,
    Script,
    column,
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

DAY = 86_400_000
RESTS = [lambda: None] * 8  # for what a group's shards send each other to come round


def describe(item, **fields):
    return {"op": "describe", "item": item, "ts": T0} | fields


def tagged(n_items):
    return [describe(f"i{n}", tags={"version": f"v{n % 3}"}, text=f"text {n}") for n in range(n_items)]


def published(cluster):
    return latest(cluster.records("ratings.estimates"))


def sizes(messages):
    return {key: message["n_items"] for key, message in messages.items()}


def assert_means_of(engines, messages):
    """The topic says what `estimate` makes of the saved state, given the groups as a list."""
    versions = {item: f"version=v{int(item[1:]) % 3}" for item in column(engines, "n_ratings")}
    expected = {}
    for table, _ in (stats.estimate(engines), stats.estimate(engines, versions)):
        expected |= dict(zip(table["group"], zip(table["n_items"], table["mean"], strict=True), strict=True))
    assert messages.keys() == expected.keys()
    for key, message in messages.items():
        assert (message["n_items"], message["mean"]) == pytest.approx(expected[key], abs=1e-4)


def get(status, path):
    return create_app({"": status}, None, True, Console()).test_client().get(path)


def run_and_ask(cluster, job, *paths):
    """The routes' answers, while the daemon is at rest."""
    loop, answers = loop_on(cluster, job), []
    loop.run(Script(loop, [*RESTS, lambda: answers.extend(get(loop.status, path) for path in paths)]))
    return answers


@pytest.mark.parametrize("group", [None, "g"])
def test_the_topic_the_route_and_the_metrics_give_each_groups_estimate(tmp_path, group, monkeypatch):
    monkeypatch.setattr(sync, "_PIECE_BYTES", 100)
    cluster, job = log_of(tagged(90) + crowd(90)), quick_job(tmp_path, by=("version",), group=group)
    paths = "/api/estimates?by=version&baseline=v1", "/metrics", "/api/estimates?by=region"
    answer, metrics, unknown = run_and_ask(cluster, job, *paths)
    messages, rows = published(cluster), answer.json["estimates"]
    assert_means_of(load_engines(tmp_path), messages)
    assert list(messages["version=v0"])[:2] == ["by", "group"] and messages["all"]["by"] is None
    assert [row["mean"] for row in rows] == pytest.approx(
        [messages[f"version=v{n}"]["mean"] for n in range(3)]
    )
    assert rows[2]["diff"] == pytest.approx(rows[2]["mean"] - rows[1]["mean"], abs=1e-5)
    (means,) = (f for f in text_string_to_metric_families(metrics.text) if f.name == "streamrasch_mean")
    assert {tuple(s.labels[x] for x in ("by", "group", "bound")): s.value for s in means.samples} == {
        (message["by"] or "", message["group"], "mean"): message["mean"] for message in messages.values()
    }
    assert unknown.status_code == 404 and "--by 'region'" in unknown.json["error"]
    posteriors = cluster.records("ratings.posteriors")
    assert latest(posteriors)["i4"]["tags"] == {"version": "v1"}
    assert not any(b"text" in record.value for record in posteriors)


def test_a_job_with_no_groupings_has_no_topic_and_estimates_only_when_asked(tmp_path):
    cluster = log_of(crowd(30))
    (answer,) = run_and_ask(cluster, quick_job(tmp_path), "/api/estimates")
    assert [(row["group"], row["n_items"]) for row in answer.json["estimates"]] == [("all", 30)]
    assert not cluster.describe("ratings.estimates")
    assert "tags" not in latest(cluster.records("ratings.posteriors"))["i0"]


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_group_that_goes_gets_a_tombstone_across_a_restart(tmp_path, is_saved):
    cluster = log_of([*tagged(30), *crowd(30), describe("i0", tags={"version": "rare"})])
    run_until_idle(cluster, quick_job(tmp_path / "first", by=("version",), window_ms=DAY))
    assert sizes(published(cluster)).items() >= {"version=rare": 1, "window=2023-11-14T00:00:00Z": 30}.items()
    feed(cluster, [{"op": "forget", "item": "i0", "ts": T0 + DAY}])
    state = tmp_path / ("first" if is_saved else "second")
    run_until_idle(cluster, quick_job(state, by=("version",)))
    assert_means_of(load_engines(state), published(cluster))


def test_frozen_items_stay_in_their_groups_and_lose_their_text(tmp_path):
    cluster = log_of(tagged(60) + crowd(60))
    job = quick_job(tmp_path, by=("version,window",), window_ms=DAY, horizon_ms=DAY)
    late = {"item": "late", "worker": "w1", "label": 1, "ts": T0 + 10 * DAY}
    run_until_idle(cluster, job, lambda: feed(cluster, [late]), *RESTS)
    run_until_idle(cluster, job)
    (engine,) = load_engines(tmp_path)
    assert engine.n_frozen == 60 and engine.texts_of(Ids.of(["i1"])) == [None]
    assert sizes(published(cluster)) == {
        "all": 61,
        "window=2023-11-14T00:00:00Z": 60,
        "window=2023-11-24T00:00:00Z": 1,
        **{f"version,window=v{n},2023-11-14T00:00:00Z": 20 for n in range(3)},
    }


@pytest.mark.parametrize("group", [None, "g"])
def test_a_frozen_group_goes_once_all_its_items_are_forgotten(tmp_path, group):
    """Her name is kept for the grouping `user`, which the job publishes, and for `owner`, which it does not."""
    names = ["alice@example.com"] * 50 + ["bob"] * 50
    described = [describe(f"i{n}", tags={"user": name, "owner": name}) for n, name in enumerate(names)]
    gold = [
        {"op": "gold", "item": f"i{n}", "label": 3, "sample": "random", "ts": T0} for n in range(0, 100, 5)
    ]
    cluster = log_of(described + crowd(100) + gold)
    job = quick_job(tmp_path, by=("user", "user,owner"), horizon_ms=DAY, group=group)
    late = [{"item": f"late{n}", "worker": "w1", "label": 1, "ts": T0 + 10 * DAY} for n in range(9)]
    run_until_idle(cluster, job, lambda: feed(cluster, late), *RESTS)
    assert sum(engine.n_frozen for engine in load_engines(tmp_path)) == 100
    bob = published(cluster)["user=bob"]

    feed(cluster, [{"op": "forget", "item": f"i{n}", "ts": T0 + 10 * DAY} for n in range(55)])
    run_until_idle(cluster, job, *RESTS)
    assert sizes(published(cluster)) == {"all": 109, "user=bob": 50, "user,owner=bob,bob": 50}
    assert published(cluster)["user=bob"]["n_gold"] == bob["n_gold"] == 10
    assert published(cluster)["user=bob"]["mean"] == pytest.approx(bob["mean"], abs=0.01)
    for engine in load_engines(tmp_path):
        frozen = zlib.decompress(engine.snapshot().arrays["frozen_sums.sums"])
        assert b"bob" in frozen and b"alice" not in frozen


def test_no_piece_of_a_members_larger_sums_stays_on_the_topic(tmp_path, monkeypatch):
    monkeypatch.setattr(sync, "_PIECE_BYTES", 100)
    cluster, job = log_of(tagged(30) + crowd(30)), quick_job(tmp_path, by=("version",), group="g")
    run_until_idle(cluster, job, *RESTS)
    run_until_idle(cluster, replace(job, by=()), *RESTS)
    last = {record.key: record.value for record in cluster.records(job.shared)}
    assert {value for key, value in last.items() if key.startswith(b"piece:")} == {b""}


@pytest.mark.parametrize("by", [(), ("region",)])
def test_a_member_with_other_groupings_takes_the_old_sums_back(tmp_path, by):
    cluster, job = log_of(tagged(30) + crowd(30)), quick_job(tmp_path, by=("version",), group="g")

    def partitions_summed():
        status = Status(estimates=LiveEstimates(n_shards=3))
        context = Context(job, cluster, status, None, None, lambda _: None)
        sync.SharedView(context).read_to_end(context)
        return sorted(status.estimates.sums)

    run_until_idle(cluster, job, *RESTS)
    assert partitions_summed() == [0, 1, 2]
    run_until_idle(cluster, replace(job, by=by), *RESTS)
    assert partitions_summed() == []


def test_a_replay_publishes_estimates(tmp_path):
    cluster = log_of(crowd(30) + tagged(30))
    replay(cluster, quick_job(tmp_path, by=("version",), out_prefix="ratings"))
    assert_means_of(load_engines(tmp_path), published(cluster))


def test_a_prediction_that_the_model_refuses_is_a_reject(tmp_path):
    cluster = log_of([describe("i0", prediction=[1] * 5), *tagged(30), *crowd(30)])
    run_until_idle(cluster, quick_job(tmp_path, model="rasch", by=("version",)))
    (reject,) = (msgpack.unpackb(record.value) for record in cluster.records("ratings.rejects"))
    assert reject["reason"] == "bad_prediction" and "rasch takes no predictions" in reject["detail"]
    assert sizes(published(cluster))["version=v0"] == 10


def test_the_largest_description_reaches_its_item_from_any_partition(tmp_path):
    cluster, text = log_of([], partitions=2), "\x01" * MAX_TEXT_BYTES
    for partition, item in ((0, "a"), (0, "d"), (1, "b"), (1, "e")):
        rating = {"item": item, "worker": "w", "label": 1}
        for event, at in ((describe(item, text=text), partition), (rating, 1 - partition)):
            cluster.append("ratings", item.encode(), json.dumps(event).encode(), partition=at)
    run_until_idle(cluster, quick_job(tmp_path, group="g", format="json"), *RESTS)
    engines = load_engines(tmp_path)
    assert [x for e in engines for x in e.texts_of(e.item_ids.take(e.item_rows()))] == [text] * 4


def test_a_question_has_its_own_groupings_and_window(tmp_path, monkeypatch):
    config, served = tmp_path / "job.toml", {}
    config.write_text(
        'by = ["version", "version,window"]\nwindow = "1d"\n[questions.a]\nlevels = "1..5"\n'
        '[questions.b]\nlevels = "1..2"\nby = "region"\nwindow = "1h"\n'
    )
    monkeypatch.setattr("streamrasch.cli.run.stop_on_signals", threading.Event)
    monkeypatch.setattr("streamrasch.cli.run.run_together", lambda loops, stop: served.update(loops))
    run.main(["--config", str(config), "--state", str(tmp_path / "state")], standalone_mode=False)
    assert {name: (loop.settings.groupings, loop.settings.window_ms) for name, loop in served.items()} == {
        "a": ((("version",), ("version", "window"), ("window",)), DAY),
        "b": ((("region",), ("window",)), DAY // 24),
    }


@pytest.mark.slow
def test_a_groups_members_publish_one_estimate_while_ratings_arrive(site_with):
    site, ratings = site_with(3), crowd(300)

    def member():
        settings = site.broker.settings()
        return in_process.running(settings, site.state, site.topic, group=site.topic, by=("version",))

    def on_topic():
        return latest(site.read("estimates"))

    site.send(tagged(330) + ratings)
    with member() as first:
        with member() as second:
            first.until(lambda: all(daemon.status.engines.by_partition for daemon in (first, second)))
            with site.trickling(ratings * 8, 120):  # repeats, so that the topic is never quiet
                site.send([{"item": f"i{n}", "worker": "w1", "label": 3} for n in range(300, 330)])
                wait_for(lambda: sizes(on_topic()).get("all") == 330)
            for daemon in (first, second):
                rows = lambda d=daemon: get(d.status, "/api/estimates?by=version").json.get("estimates", [])  # noqa: E731
                wait_for(lambda rows=rows: [row["n_items"] for row in rows()] == [110] * 3)
        site.send([{"op": "forget", "item": f"i{n}"} for n in range(0, 330, 3)])
        first.until(lambda: len(first.status.engines.by_partition) == 3 and "version=v0" not in on_topic())
        first.until(lambda: first.status.idle)
    assert_means_of(load_engines(site.state), on_topic())
