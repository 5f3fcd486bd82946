"""A classifier's predictions on a topic: on the in-process log, and on Apache Kafka."""

import itertools

import numpy as np
import pytest

from bench.crowds.classifiers import simulated
from streamrasch.job import load_engines
from tests.daemon.site import terminate
from tests.daemon.support import (
    SCALE,
    T0,
    assert_published,
    column,
    feed,
    fit,
    latest,
    log_of,
    quick_job,
    replay,
    run_until_idle,
    wait_for,
)
from tests.daemon.test_live import filler
from tests.engine.test_predictions import EVERY, FIRST, SECOND, crowd

DATA = crowd()
RATINGS = [
    {"item": str(item), "worker": f"w{worker}", "label": answer + 1, "ts": T0 + n}
    for n, (item, worker, answer) in enumerate(
        np.column_stack([DATA.item, DATA.worker, DATA.answer]).tolist()
    )
]
RESTS = [lambda: None] * 4


def predictions(kind, items, minutes):
    probs, ts = simulated(DATA, kind), T0 + 60_000 * minutes
    return [{"op": "describe", "item": str(i), "prediction": probs[i].tolist(), "ts": ts} for i in items]


def error(labels, items=EVERY):
    return np.mean([labels.get(str(item)) != SCALE.names[DATA.truth[item]] for item in items])


def test_a_restart_and_a_replay_give_what_the_engine_does(tmp_path):
    first, later = predictions("fair", EVERY, 0) + RATINGS, predictions("useless", SECOND, 1)
    cluster, state = log_of(first, partitions=1), tmp_path / "live"
    run_until_idle(cluster, quick_job(state))
    assert load_engines(state)[0].prediction_weight > 0.9
    feed(cluster, later)
    run_until_idle(cluster, quick_job(state))
    (engine,), expected = load_engines(state), fit(first + later)
    assert engine.prediction_weight < 0.02
    assert_published(latest(cluster.records("ratings.posteriors")), [engine])
    assert np.abs(engine.item_table()["probs"] - expected.item_table()["probs"]).mean() < 0.005
    replayed = replay(cluster, quick_job(tmp_path / "replay"))
    assert np.array_equal(replayed.item_table()["probs"], expected.item_table()["probs"])


@pytest.mark.slow
def test_a_group_shares_the_weight_of_each_training(tmp_path):
    """No shard has enough predictions to earn their weight alone."""
    cluster, job = (
        log_of(RATINGS + predictions("fair", EVERY[:120], 1), partitions=6),
        quick_job(tmp_path, group="g"),
    )
    run_until_idle(cluster, job, *RESTS)
    weights = [engine.prediction_weight for engine in load_engines(tmp_path)]
    assert min(weights) > 0.8 and np.ptp(weights) < 0.03
    feed(cluster, predictions("useless", EVERY[120:240], 2))
    run_until_idle(cluster, job, *RESTS)
    engines = load_engines(tmp_path)
    assert max(engine.prediction_weight for engine in engines) < 0.02
    assert (
        error(column(engines, "label"), EVERY[:120])
        < error(column([fit(RATINGS)], "label"), EVERY[:120]) - 0.03
    )
    assert_published(latest(cluster.records("ratings.posteriors")), engines)


@pytest.mark.slow
@pytest.mark.parametrize("in_a_group", [False, True], ids=["single", "group"])
def test_on_kafka_the_topic_follows_each_training_under_a_trickle(site_with, in_a_group):
    site = site_with(2)
    flags = ["--group", site.topic] if in_a_group else []

    def published():
        return {item: message["label"] for item, message in latest(site.read("posteriors")).items()}

    def weights():
        return [engine.prediction_weight for engine in site.engines()] or [None]

    alone = column([fit(RATINGS)], "label")
    daemon = site.run(*flags)
    with site.trickling(list(itertools.islice(filler(), 3600)), seconds=180):
        site.send(RATINGS + predictions("fair", EVERY, 1))
        wait_for(lambda: error(published()) < error(alone) - 0.05)
        terminate(daemon)
        site.run(*flags)
        site.send(predictions("useless", SECOND, 2))
        wait_for(lambda: all(weight is not None and weight < 0.02 for weight in weights()))
        wait_for(lambda: abs(error(published(), SECOND) - error(alone, SECOND)) < 0.02)
        assert error(published(), FIRST) < error(alone, FIRST) - 0.04
