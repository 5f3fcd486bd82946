"""What a classifier's predictions do to the labels of real crowds. docs/results.md has the figures."""

import functools

import numpy as np
import pytest

from bench.crowds.classifiers import KINDS, load_predictions, simulated, through_the_queue, with_predictions
from bench.crowds.datasets import load_dataset
from bench.crowds.experiments import fit, predict
from streamrasch.core.events import Sample
from streamrasch.stats.baselines import Prediction
from streamrasch.stats.scores import ERROR, LOG_LOSS
from tests.support import shared

SETS, SEEDS = ("age", "web", "metaphor", "rte"), range(3)


@functools.cache
def job(name, per_item, seed):
    data = load_dataset(shared(f"data/{name}")).shuffled(seed).first(per_item)
    return data, fit(data)


def scores(data, engine, probs=None, items=None):
    return data.scores(predict(data, engine if probs is None else with_predictions(engine, probs)), items)


def on_movies(per_item, file=None):
    probs = load_predictions(shared(f"data/movies/{file}")) if file else None
    return np.mean([scores(*job("movies", per_item, seed), probs) for seed in SEEDS], axis=0)


@functools.cache
def change_in_error(kind):
    changes = []
    for name, seed in np.broadcast(np.array(SETS)[:, None], SEEDS):
        data, engine = job(name, 2, seed)
        if kind == "plain product":
            after = data.scores(
                Prediction.of(predict(data, engine).probs * (simulated(data, "fair", seed) + 1e-9))
            )
        else:
            after = scores(data, engine, simulated(data, kind, seed))
        changes.append((after - scores(data, engine))[ERROR])
    return np.mean(changes)


@pytest.mark.parametrize(("per_item", "most"), [(2, 0.315), (99, 0.265)])
def test_a_real_classifier_lowers_the_error_and_a_weak_one_does_no_harm(per_item, most):
    assert on_movies(per_item, "predictions.csv")[ERROR] <= most
    change = on_movies(per_item, "predictions_weak.csv") - on_movies(per_item)
    assert change[ERROR] <= 0.005 and change[LOG_LOSS] <= 0


@pytest.mark.parametrize(("kind", "most"), list(zip(KINDS, [-0.04, -0.04, 0.01, 0.005, -0.04], strict=True)))
def test_any_classifier_is_safe(kind, most):
    assert change_in_error(kind) <= most


@pytest.mark.parametrize("seed", range(3, 9))
def test_the_weak_classifier_does_no_harm_on_any_one_draw(seed):
    weak = load_predictions(shared("data/movies/predictions_weak.csv"))
    change = scores(*job("movies", 2, seed), weak) - scores(*job("movies", 2, seed))
    assert change[ERROR] <= 0.005 and change[LOG_LOSS] <= 0


def test_a_shifted_classifier_does_not_drag_a_reliable_crowd():
    data, engine = job("web", 99, 0)
    assert (scores(data, engine, simulated(data, "shifted")) - scores(data, engine))[ERROR] <= 0.01


@pytest.mark.parametrize("name", ["web", "rte"])
def test_an_overconfident_classifier_earns_a_fifth_through_the_queue(name):
    """These crowds are better than their probabilities say, and that must not swell the weight."""
    data, weights = job(name, 99, 0)[0].few(800, 0), []

    def report(so_far):
        weights.append(so_far.prediction_weight)
        return len(weights) < 4

    through_the_queue(data, simulated(data, "overconfident"), 400, report)
    assert min(weights) > 0.1 and max(weights) < 0.35


@pytest.mark.parametrize("kind", ["fair", "useless"])
@pytest.mark.parametrize("name", ["rte", "metaphor"])
def test_a_file_sorted_by_level_is_not_taken_for_retrainings(name, kind):
    data, engine = job(name, 2, 0)
    probs = simulated(data, kind)
    error = scores(data, engine, probs)[ERROR]
    for levels in (data.truth, predict(data, engine).probs.argmax(axis=1), probs.argmax(axis=1)):
        in_order = with_predictions(engine, probs, np.argsort(levels, kind="stable"))
        assert scores(data, in_order)[ERROR] == pytest.approx(error, abs=0.003)


def test_random_gold_clears_a_classifier_that_seems_too_good_to_be_true():
    data = job("web", 99, 0)[0]
    gold, rest = np.split(np.random.default_rng(0).permutation(data.scored_items()), [100])
    engine, perfect = fit(data, gold=gold, sample=Sample.RANDOM), np.eye(5)[data.truth.clip(0, 4)]
    assert scores(data, engine, perfect, rest)[ERROR] < scores(data, engine, None, rest)[ERROR] / 2


def test_a_fair_classifier_gains_nearly_what_the_plain_product_does():
    assert change_in_error("fair") <= change_in_error("plain product") + 0.015


@pytest.mark.parametrize("kind", ["shifted", "useless"])
@pytest.mark.parametrize("name", SETS)
def test_no_verdict_changes(name, kind):
    data, engine = job(name, 2, 0)
    after = with_predictions(engine, simulated(data, kind))
    assert after.worker_table()["verdict"] == engine.worker_table()["verdict"]


def test_random_gold_mends_a_shifted_classifier():
    gaps = []
    for name in SETS:
        data = job(name, 2, 0)[0]
        gold, rest = np.split(np.random.default_rng(0).permutation(data.scored_items()), [100])
        engine = fit(data, gold=gold, sample=Sample.RANDOM)
        shifted, fair = (scores(data, engine, simulated(data, kind), rest) for kind in ("shifted", "fair"))
        gaps.append((shifted - fair)[ERROR])
    assert np.mean(gaps) <= 0.01


def test_the_queue_reaches_the_error_of_all_the_ratings_with_two_fifths_of_them():
    data, engine = job("movies", 99, 0)
    errors = []

    def report(so_far):
        errors.append(scores(data, so_far)[ERROR])
        return so_far.n_ratings + 245 <= 0.4 * len(data.item)

    through_the_queue(data, load_predictions(shared("data/movies/predictions.csv")), 245, report)
    assert errors[-1] <= scores(data, engine)[ERROR]
