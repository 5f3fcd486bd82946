"""Ways for good posteriors to be replaced by worse ones, nearly all on Apache Kafka."""

from contextlib import ExitStack

import msgpack
import pytest
from kafka import TopicPartition

from streamrasch.core.errors import StreamraschError
from streamrasch.core.scale import Scale
from streamrasch.daemon.outputs import Superseded
from streamrasch.daemon.ranges import Bound
from streamrasch.records.naming import UNNAMED
from tests.broker import patiently
from tests.daemon.in_process import replayed, run_until_it_fails, running
from tests.daemon.support import T0, counts, crowd, latest, log_of, quick_job, run_until_idle, wait_for

EVENTS = crowd(50, per_item=6)
LATE = {"item": "i0", "worker": "late", "label": 1, "ts": T0 + 10**6}
REFUSED = r"would replace the results.*--resume-from-earliest"


def where(site, state, grouped=False, **changes):
    group = f"{site.topic}-{state}" if grouped else None
    given = {"settings": site.broker.settings(), "state": site.folder / state, "topic": site.topic}
    return given | {"group": group} | changes


def published_counts(site):
    return {item: message["n_ratings"] for item, message in latest(site.read("posteriors")).items()}


def outputs(site):
    return site.read("posteriors"), site.read("workers")


def expire_all(site):
    with site.broker.admin() as admin:
        ends = site.cluster.end_offsets(site.topic)
        admin.delete_records({TopicPartition(site.topic, p): end for p, end in ends.items()})


@pytest.fixture
def site(site_with):
    """Its posteriors have six ratings each, and its daemon has stopped."""
    site = site_with(2)
    site.send(EVENTS)
    with running(**where(site, "old")) as daemon:
        daemon.has_read(len(EVENTS))
    return site


@pytest.mark.parametrize("grouped", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_new_state_stops_if_old_ratings_have_expired(site, grouped):
    expire_all(site)
    site.send([LATE | {"item": item} for item in counts(EVENTS)])
    before = outputs(site)
    for _ in range(2):  # the first may have left a checkpoint
        with pytest.raises(StreamraschError, match=REFUSED):
            run_until_it_fails(**where(site, "new", grouped))
    assert outputs(site) == before
    for accepts in (True, False):  # once is enough
        with running(**where(site, "new", grouped, resume_from_earliest=accepts)) as daemon:
            daemon.until(lambda: daemon.status.idle and set(published_counts(site).values()) == {1})


def test_a_replay_of_what_is_left_replaces_posteriors_only_if_told_to(site, caplog):
    expire_all(site)
    site.send([LATE])
    for start in (Bound(), Bound(ts=0)):
        with pytest.raises(StreamraschError, match=r"'i0' has 6 votes there, and 1 here"):
            replayed(**where(site, "replayed", out_prefix=site.topic, start=start))
    assert caplog.text.count("have expired, so the replay starts at") == 2
    replayed(**where(site, "replayed"))
    with pytest.raises(StreamraschError, match=REFUSED):
        run_until_it_fails(**where(site, "replayed"))
    assert published_counts(site) == counts(EVENTS)
    replayed(
        **where(site, "accepted", out_prefix=site.topic, resume_from_earliest=True, metadata_every_s=0.1)
    )
    assert published_counts(site) == counts(EVENTS) | {"i0": 1}


@pytest.mark.parametrize("grouped", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_replay_under_an_idle_daemon_s_prefix_stops_and_leaves_the_daemon_running(site, grouped):
    with running(**where(site, "serving", grouped)) as daemon:
        daemon.has_read(len(EVENTS))
        replay = where(site, "replayed", out_prefix=site.topic, model="rasch", metadata_every_s=1)
        with pytest.raises(StreamraschError, match="a daemon is publishing"):
            replayed(**replay)
        site.send([LATE])
        daemon.until(lambda: published_counts(site) == counts([*EVENTS, LATE]))
        assert not any(record.value and b"score" in record.value for record in site.read("posteriors"))
    replayed(**replay)
    assert all("score" in message for message in latest(site.read("posteriors")).values())


def test_a_few_items_that_are_gone_keep_their_posteriors_and_stop_it_if_rated(site):
    with site.broker.admin() as admin:
        admin.delete_topics([site.topic])
    wait_for(lambda: not patiently(site.cluster.describe, site.topic))
    site.broker.topic(2, site.topic)
    site.send([LATE | {"item": "new"}])
    with pytest.raises(StreamraschError, match="300 of 300 votes there are on items not here"):
        run_until_it_fails(**where(site, "new"))
    site.send([event for event in EVENTS if event["item"] != "i0"])
    with running(**where(site, "new")) as daemon:
        daemon.until(lambda: "new" in published_counts(site) and daemon.status.idle)
    with pytest.raises(StreamraschError, match=REFUSED), running(**where(site, "new")) as daemon:
        daemon.has_read(0)
        site.send([LATE])
        daemon.until(lambda: False)
    assert published_counts(site) == counts(EVENTS) | {"new": 1}

    site.send(EVENTS)
    with running(**where(site, "new")) as daemon:
        daemon.until(lambda: published_counts(site) == counts([*EVENTS, LATE]) | {"new": 1})


def test_another_job_s_prefix_ends_the_command_with_status_1(site, site_with):
    other, before = site_with(1), outputs(site)
    other.send(EVENTS[:100])
    process = other.run("--out-prefix", site.topic)
    assert process.wait(90) == 1 and "with poorer ones" in process.log()
    with pytest.raises(StreamraschError, match="is on another scale there"):
        run_until_it_fails(**where(site, "wider", scale=Scale("0..5")))
    assert outputs(site) == before


@pytest.mark.parametrize("grouped", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_another_job_publishes_nothing_and_leaves_the_daemon_running(site, site_with, grouped):
    other = site_with(2)
    other.send([event | {"item": "x" + event["item"]} for event in crowd(100)])
    eager = {"out_prefix": site.topic, "batch": 50, "hold_s": 0}
    with running(**where(site, "old")) as daemon:
        daemon.has_read(0)
        before = outputs(site)
        for state, scale, why in (("same", "1..5", "items not here"), ("wider", "0..5", "another scale")):
            with pytest.raises(StreamraschError, match=why):
                run_until_it_fails(**where(other, state, grouped, scale=Scale(scale), **eager))
        assert outputs(site) == before
        site.send([LATE])
        daemon.has_read(1)


@pytest.mark.parametrize(
    ("event", "undo", "why"),
    [
        ({"op": "gold", "item": "i1", "label": 1}, {"label": None}, "'i1' has gold there"),
        ({"op": "ban", "worker": "w1"}, {"op": "unban"}, "'w1' is banned there"),
    ],
)
def test_a_new_state_stops_if_gold_or_a_ban_has_expired(site, event, undo, why):
    site.send([event])
    with running(**where(site, "old")) as daemon:
        daemon.has_read(1)
    expire_all(site)
    site.send(EVENTS)
    before = outputs(site)
    for _ in range(2):  # the first may have left a checkpoint
        with pytest.raises(StreamraschError, match=why):
            run_until_it_fails(**where(site, "new", batch=20, checkpoint_every_s=0))
    assert outputs(site) == before
    site.send([event | undo])  # to lift it is no loss
    with running(**where(site, "new")) as daemon:
        daemon.until(lambda: daemon.status.idle and daemon.status.posteriors)


def test_the_backfill_goes_through_though_bans_and_forgets_leave_fewer_ratings(site):
    undo = [{"op": "ban", "worker": f"w{n}"} for n in range(15)]
    undo += [{"op": "forget", "item": "i0", "ts": T0 + 1000}, LATE]
    replayed(**where(site, "new", model="ordinal"))
    site.send(undo)
    with running(**where(site, "new", model="ordinal")) as daemon:
        daemon.has_read(len(undo))
    left = counts(event for event in EVENTS if int(event["worker"][1:]) >= 15)
    assert published_counts(site) == dict.fromkeys(counts(EVENTS), 0) | left | {"i0": 1}
    with running(**where(site, "old")) as daemon:  # and so does going back
        daemon.has_read(len(undo))


@pytest.mark.parametrize(
    ("first_is_a_group", "second_is_a_group", "raters"),
    [
        (0, 0, "named"),
        *(pytest.param(*pair, "named", marks=pytest.mark.slow) for pair in [(1, 0), (0, 1), (1, 1)]),
        *(pytest.param(*pair, "unnamed", marks=pytest.mark.slow) for pair in [(1, 0), (1, 1)]),
    ],
)
def test_of_two_daemons_on_a_prefix_the_earlier_stops_for_good(
    site_with, first_is_a_group, second_is_a_group, raters
):
    site, events = site_with(2), crowd(200)
    if raters == "unnamed":  # they get no reports, so only the posteriors show a second writer
        events = [event | {"worker": f"{UNNAMED}x-{n}"} for n, event in enumerate(events)]
    site.send(events[:200])
    with ExitStack() as stack:
        stops = pytest.raises(Superseded, match="another daemon")
        with site.trickling(events[200:], seconds=10), stops, ExitStack() as firsts:
            members = [
                firsts.enter_context(running(**where(site, "first", first_is_a_group)))
                for _ in range(1 + first_is_a_group)
            ]
            wait_for(lambda: all(member.status.posteriors for member in members))
            second = stack.enter_context(running(**where(site, "second", second_is_a_group, model="rasch")))
            wait_for(lambda: all(member.has_stopped for member in members))
        with pytest.raises(Superseded):  # as when a supervisor restarts it
            run_until_it_fails(**where(site, "first", first_is_a_group))
        second.has_read(len(events))

        def the_second_s_results_stand():
            for suffix in ("workers", "posteriors"):
                messages = [(record.key, msgpack.unpackb(record.value)) for record in site.read(suffix)]
                last = dict(messages)
                if any(last[key]["version"] < message["version"] for key, message in messages):
                    return False
            return {m["item"]: m["n_ratings"] for m in last.values() if "score" in m} == counts(events)

        second.until(the_second_s_results_stand)
        second.has_read(len(events))


@pytest.mark.parametrize("n_partitions", [2, 6])
def test_a_group_finds_another_writer_however_the_posteriors_are_partitioned(tmp_path, caplog, n_partitions):
    cluster, rests = log_of(EVENTS, partitions=3), [lambda: None] * 4
    cluster.create_topic("ratings.posteriors", n_partitions, compacted=True)

    def rival():
        assert "something else" not in caplog.text
        cluster.sink().send("ratings.posteriors", [b"i1"], [msgpack.packb({"version": 2**60})])

    with pytest.raises(Superseded):
        run_until_idle(cluster, quick_job(tmp_path, group="g"), *rests, rival, *rests)
