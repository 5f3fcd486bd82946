"""A stopped daemon's folder, loaded and saved by a `Labeler`."""

import pytest
from kafka import TopicPartition

from streamrasch import InputError, Labeler
from streamrasch.core.errors import StreamraschError
from streamrasch.job import load_engines
from tests.daemon.support import column, counts, crowd, feed, latest, log_of, quick_job, run_until_idle

EVENTS = crowd(40)


def test_the_offsets_are_kept_on_kafka(site_with):
    site = site_with(1)
    job = quick_job(site.state, topic=site.topic)

    def ban_and_save(worker):
        labeler = Labeler.load(site.state)
        labeler.ban(worker)
        labeler.next_items(1)
        labeler.save(site.state)

    site.send(EVENTS[:150])
    run_until_idle(site.cluster, job)
    ban_and_save("w1")
    assert run_until_idle(site.cluster, job).records == 0
    published = {
        item: m["n_ratings"] for item, m in latest(site.read("posteriors")).items() if m["n_ratings"]
    }
    assert published == counts(event for event in EVENTS[:150] if event["worker"] != "w1")

    site.send(EVENTS[150:])
    with site.broker.admin() as admin:
        admin.delete_records({TopicPartition(site.topic, 0): 180})
    ban_and_save("w2")
    with pytest.raises(StreamraschError, match=r"offsets 150 to 179 .* expired unread"):
        run_until_idle(site.cluster, job)


def test_another_jobs_folder_is_refused_and_left_as_it_was(tmp_path):
    cluster, ours = log_of(EVENTS), tmp_path / "ours"
    run_until_idle(cluster, quick_job(ours))
    run_until_idle(cluster, quick_job(tmp_path / "other prefix", out_prefix="elsewhere"))
    cluster.create_topic("other", 1)
    run_until_idle(cluster, quick_job(tmp_path / "other topic", topic="other"))
    before = sorted(ours.iterdir())
    for labeler in (Labeler("1..5"), *map(Labeler.load, tmp_path.glob("other*"))):
        with pytest.raises(InputError, match="holds the state of a daemon on the topic ratings"):
            labeler.save(ours)
    assert sorted(ours.iterdir()) == before


def test_a_daemon_that_has_read_on_since_the_load_reads_that_again(tmp_path):
    cluster = log_of(EVENTS[:150])
    run_until_idle(cluster, quick_job(tmp_path))
    labeler = Labeler.load(tmp_path)
    feed(cluster, EVENTS[150:])
    run_until_idle(cluster, quick_job(tmp_path))
    labeler.save(tmp_path)
    labeler.save(tmp_path)
    assert run_until_idle(cluster, quick_job(tmp_path)).records == 50
    assert column(load_engines(tmp_path), "n_ratings") == counts(EVENTS)


def test_a_saved_copy_still_seeds_a_daemon_on_another_topic(tmp_path):
    cluster = log_of(EVENTS)
    run_until_idle(cluster, quick_job(tmp_path / "first"))
    Labeler.load(tmp_path / "first").save(tmp_path / "second")
    cluster.create_topic("other", 1)
    run_until_idle(cluster, quick_job(tmp_path / "second", topic="other"))
    assert len(latest(cluster.records("other.posteriors"))) == 40
