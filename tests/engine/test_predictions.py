"""A classifier's predictions in the engine, on simulated crowds. tests/model/test_predictions.py has the real ones."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bench.crowds.classifiers import predicting, simulated, with_predictions
from bench.crowds.datasets import Dataset
from bench.crowds.experiments import column, fit, predict
from streamrasch import Labeler, stats
from streamrasch.core.descriptions import Description
from streamrasch.core.errors import InputError
from streamrasch.core.events import Event, Events, Op, Sample
from streamrasch.engine import Engine
from streamrasch.model.base import softmax
from streamrasch.stats.scores import ERROR, LOG_LOSS
from tests.engine.crowds import SCALE, assignments, digest, noisy

N = 900
EVERY, FIRST, SECOND = np.arange(N), np.arange(0, N, 2), np.arange(1, N, 2)


@functools.cache
def crowd(per_item=2):
    random = np.random.default_rng(0)
    truth, (items, workers) = random.integers(5, size=N), assignments(random, N, 20, per_item)
    return Dataset(5, items, workers, noisy(random, truth[items], 1.0), truth)


@functools.cache
def alone():
    return fit(crowd())


def given(kind, items=None, engine=None):
    return with_predictions(engine or alone(), simulated(crowd(), kind), items)


def score(engine, items=None, which=ERROR):
    return crowd().scores(predict(crowd(), engine), items)[which]


def weight_of(engine, item):
    return engine.explain_prediction(str(item))["weight"]


def test_each_classifier_earns_its_weight():
    assert alone().prediction_weight is None
    assert given("fair").prediction_weight > 0.9
    assert 0.15 < given("overconfident").prediction_weight < 0.35
    assert given("useless").prediction_weight == 0
    assert score(given("fair")) < score(alone()) - 0.05
    assert score(given("fair", engine=fit(crowd(), "ordinal"))) < score(fit(crowd(), "ordinal")) - 0.02


@pytest.mark.parametrize("kind", ["shifted", "useless"])
def test_the_workers_learn_nothing_from_predictions(kind):
    engine = Engine(SCALE)
    engine.apply(predicting(simulated(crowd(), kind)))
    engine.apply(crowd().events())
    engine.settle()
    np.testing.assert_equal(engine.worker_table(), alone().worker_table())


def test_items_without_a_prediction_keep_their_probabilities():
    before = column(alone(), "probs", N)
    some = given("fair", FIRST)
    assert np.array_equal(column(some, "probs", N)[SECOND], before[SECOND])
    removed = with_predictions(some, np.zeros((N, 5)))
    assert np.array_equal(column(removed, "probs", N), before) and removed.prediction_weight is None


@pytest.mark.parametrize("old", [EVERY, FIRST], ids=["replacing some", "for new items"])
@pytest.mark.parametrize("kinds", [("fair", "useless"), ("useless", "fair")], ids="-then-".join)
def test_a_retrained_classifier_earns_its_own_weight(kinds, old):
    engine = given(kinds[1], SECOND, given(kinds[0], old))
    for kind, items in zip(kinds, (FIRST, SECOND), strict=True):
        weights = np.array([weight_of(engine, item) for item in items[::10]])
        assert np.mean(weights > 0.8 if kind == "fair" else weights < 0.02) > 0.9
        assert score(engine, items) < score(alone(), items) + (-0.04 if kind == "fair" else 0.01)
    assert engine.prediction_weight == weight_of(engine, SECOND[-1])


def test_a_retraining_of_every_item_inherits_nothing_even_before_settling():
    engine = given("fair")
    engine.apply(predicting(simulated(crowd(), "useless")))
    assert engine.prediction_weight == 0 and not engine.settled
    assert given("fair", engine=engine).prediction_weight == given("fair").prediction_weight


def test_a_small_retraining_shows_in_a_job_that_is_only_sampled(monkeypatch):
    monkeypatch.setattr("streamrasch.model.predictions._MOST_TRIALS", 200)
    engine = given("useless", EVERY[:40], given("fair"))
    assert engine.prediction_weight < 0.02 and weight_of(engine, 400) > 0.8


def test_a_classifier_that_learned_the_very_votes_earns_nothing():
    probs = column(alone(), "probs", N)
    memorised = softmax(np.log(probs) + np.random.default_rng(0).normal(0, 0.2, probs.shape))
    assert with_predictions(alone(), memorised).prediction_weight == 0
    assert (
        score(with_predictions(alone(), np.eye(5)[crowd().truth])) < 0.05
    )  # while the truth itself is trusted


def test_the_mix_of_levels_does_not_count_twice():
    random = np.random.default_rng(1)
    mix = np.array([0.6, 0.2, 0.1, 0.06, 0.04])
    truth = random.choice(5, N, p=mix)
    data = replace(crowd(), truth=truth, answer=noisy(random, truth[crowd().item], 0.7))
    engine, probs = fit(data), simulated(data, "fair")
    losses = [
        data.scores(predict(data, with_predictions(engine, some)))[LOG_LOSS] for some in (probs, probs * mix)
    ]
    assert losses[1] < losses[0] + 0.02


def test_hard_labels_show_a_weight_that_suits_their_gain():
    engine = given("hard labels")
    assert score(engine) < score(alone()) - 0.04 and engine.prediction_weight > 0.2


def test_a_classifier_that_only_knows_the_mix_of_levels_earns_nothing():
    random = np.random.default_rng(1)
    truth = random.choice(5, N, p=[0.6, 0.2, 0.1, 0.06, 0.04])
    data = replace(crowd(), truth=truth, answer=noisy(random, truth[crowd().item], 1.0)).first(1)
    guesses = softmax(np.log(np.bincount(data.answer)) + random.normal(0, 0.2, (N, 5)))
    assert with_predictions(fit(data), guesses).prediction_weight == 0


def test_a_zero_does_not_veto_the_votes():
    engine = given("fair")
    engine.apply(predicting(np.tile(np.eye(5)[0], (N + 2, 1)), EVERY[:2] + N))
    answers = {N: [1, 1, 1], N + 1: [4] * 9 + [3]}
    engine.apply(
        Events.of([Event(Op.RATE, str(i), str(w), x) for i in answers for w, x in enumerate(answers[i])])
    )
    engine.settle()
    assert engine.prediction_weight > 0.9
    assert engine.item_table([engine.item_row(str(item)) for item in answers])["label"] == ["1", "4"]


def test_no_item_is_published_or_finished_on_a_prediction_alone():
    engine = given("fair")
    engine.item_feed.pop_all()
    engine.apply(predicting(np.tile(np.eye(5)[4], (N + 3, 1)), EVERY[:3] + N))
    engine.apply(Events.of([Event(Op.REGISTER, str(N + 1)), Event(Op.RATE, str(N + 2), "0", 5)]))
    engine.settle()
    assert not {str(N), str(N + 1)} & set(engine.item_feed.pop_all().table["item"])
    assert engine.next_items(1) == [str(N + 1)]
    skipped = engine.item_table([engine.item_row(str(N + 2))])
    assert skipped["label"] == [None] and not skipped["finished"][0] and skipped["probs"].max() < 0.5


def test_predictions_finish_items_and_steer_the_expert():
    engine = given("fair")
    assert column(engine, "finished", N).sum() > column(alone(), "finished", N).sum()
    doubtful = np.argsort(column(engine, "confidence", N))[:50].astype(str)
    assert set(stats.review([engine], 50, "picked")["item"]) == set(doubtful)


def test_the_queue_asks_first_where_the_prediction_disputes_the_vote():
    engine, ids = given("fair"), [str(N), str(N + 1)]
    engine.apply(predicting(np.tile([0.01, 0.04, 0.9, 0.04, 0.01], (N + 2, 1)), EVERY[:2] + N))
    engine.apply(Events.of([Event(Op.RATE, ids[0], "0", 2), Event(Op.RATE, ids[1], "0", 0)]))
    engine.item_feed.pop_all()
    worth = dict(engine.queue(N + 2, None, np.zeros(0, np.uint64)))
    assert worth[ids[1]] > 5 * worth.get(ids[0], 0)


def test_the_weight_holds_when_the_predictions_decided_how_many_votes_to_buy():
    data, weights = crowd(5), []
    probs = simulated(data, "overconfident")
    agrees = np.zeros(N, bool)
    first = data.first(1)
    agrees[first.item] = first.answer == probs[first.item].argmax(axis=1)
    for per_item in (3, np.where(agrees, 1, 5)):
        weights.append(with_predictions(fit(data.first(per_item)), probs).prediction_weight)
    assert weights[1] == pytest.approx(weights[0], rel=0.25)


def test_predictions_narrow_the_interval_of_the_mean():
    engine = fit(crowd(), gold=np.random.default_rng(0).permutation(N)[:100], sample=Sample.RANDOM)
    without, table = (stats.estimate([some]).table for some in (engine, given("fair", engine=engine)))
    assert table["high"] - table["low"] < 0.95 * (without["high"] - without["low"])
    assert table["low"] < crowd().truth.mean() < table["high"]


def test_only_random_gold_can_raise_the_weight_past_one():
    timid = simulated(crowd(), "fair") ** 0.3
    weights = {
        sample: with_predictions(fit(crowd(), gold=range(200), sample=sample), timid).prediction_weight
        for sample in (Sample.PICKED, Sample.RANDOM)
    }
    assert weights[Sample.PICKED] <= 1 and weights[Sample.RANDOM] > 1.5


def listed(events):
    descriptions = events.descriptions.rows() if events.descriptions else [Description()] * len(events)
    columns = events.op, events.item.texts(), events.worker.texts(), events.answer, descriptions
    return [Event(*fields, description=description) for *fields, description in zip(*columns, strict=True)]


def test_the_state_is_the_same_however_events_are_cut_and_across_a_restart():
    ratings = crowd().events()
    parts = [ratings.take(slice(700)), predicting(simulated(crowd(), "fair"))]
    parts += [ratings.take(slice(700, None)), predicting(simulated(crowd(), "useless"), SECOND)]
    events, whole, cut = [event for part in parts for event in listed(part)], Engine(SCALE), Engine(SCALE)
    whole.apply(Events.of(events))
    for start in range(0, len(events), 173):
        cut.apply(Events.of(events[start : start + 173]))
        cut = Engine.restore(cut.snapshot())
    assert digest(whole) == digest(cut)
    cut.settle()
    assert cut.apply(parts[-1]).size and cut.settled  # a repeat is no retraining


def test_frozen_items_keep_the_weight_that_they_showed():
    engine = given("overconfident")
    weight = engine.prediction_weight
    engine.item_feed.pop_all()
    assert engine.freeze(1) == N
    engine = Engine.restore(engine.snapshot())
    engine.apply(predicting(np.tile(np.eye(5)[2], (N + 1, 1)), np.array([N])))
    engine.apply(Events.of([Event(Op.RATE, str(N), "0", 2, 5)]))
    engine.settle()
    assert engine.prediction_weight == pytest.approx(weight, rel=0.05)


def test_a_shard_learns_the_weight_from_the_others():
    few, others = given("overconfident", EVERY[:3]), given("overconfident", EVERY[3:])
    assert few.prediction_weight == 0 and alone().exchange.own_trials() is None
    told = others.exchange.own_trials()
    assert others.exchange.own_trials() is None
    assert few.exchange.set_outside_trials({1: told, 2: told[:-1], 3: b"\xff" * len(told)}) == [2, 3]
    few.settle()
    assert few.prediction_weight == pytest.approx(others.prediction_weight, rel=0.05)


def test_a_damaged_weight_is_refused():
    saved = given("fair").snapshot()
    saved.arrays["predictions.versions"]["weight"] = np.nan
    with pytest.raises(InputError, match="predictions"):
        Engine.restore(saved)


def test_the_explanation_shows_what_the_prediction_added():
    labeler, data = Labeler(range(5)), crowd()
    labeler.update(data.item, data.worker, data.answer)
    labeler.settle()
    before = labeler.posterior(7)
    labeler.describe(EVERY, predictions=(probs := simulated(data, "fair")))
    labeler.settle()
    after, (*votes, prediction) = labeler.posterior(7), labeler.explain(7)
    assert [vote.is_prediction for vote in votes] == [False, False] and prediction.is_prediction
    assert prediction.label == probs[7].argmax() and labeler.prediction_weight > 0.9
    assert prediction.shift == pytest.approx(after.expected - before.expected) != 0
    assert prediction.support == pytest.approx(after.confidence - before.probs[after.label])


def test_a_frame_of_predictions_goes_by_its_columns_names_if_they_are_the_levels():
    labeler = Labeler("1..3")
    labeler.update(["a", "b"], ["ann", "ann"], [2, 2])
    labeler.describe(["a"], predictions=pd.DataFrame({"p_3": [0.8], "p_1": [0.1], "p_2": [0.1]}))
    labeler.describe(["b"], predictions=pd.DataFrame([[0.1, 0.1, 0.8]]))
    assert [labeler.explain(item)[-1].label for item in "ab"] == [3, 3]
