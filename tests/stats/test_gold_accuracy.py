import numpy as np
import pytest

from bench.crowds.experiments import predict
from bench.crowds.recipes import rounded
from streamrasch.stats import LiveAccuracy, accuracy, alpha
from tests.stats.jobs import LENIENT, TRUTH, drawn, engine_of, freeze_all, give, half_frozen, job, tagged


@pytest.mark.parametrize("model", ["robust", "ordinal"])
def test_the_interval_holds_the_accuracy_of_the_other_items(model):
    engine = give(job(model), drawn(150))
    found = accuracy([engine])
    is_right = predict(LENIENT, engine).probs.argmax(axis=1) == TRUTH
    assert found.low < np.delete(is_right, drawn(150)).mean() < found.high
    table = found.calibration
    assert table["n_gold"].sum() == found.n_gold == 150
    assert table["n_gold"] @ table["accuracy"] / 150 == pytest.approx(found.accuracy)
    assert ((table["from"] <= table["confidence"]) & (table["confidence"] <= table["to"])).all()
    assert "150 random gold items" in found.summary()


def test_gold_that_the_ratings_cannot_predict_scores_as_chance():
    """Workers with few ratings each can learn such gold by heart, so any leak would show."""
    data = rounded(TRUTH % 2, 2, noise=3, n_workers=600)
    truth = np.random.default_rng(5).integers(2, size=len(TRUTH))
    assert accuracy([give(engine_of(data), drawn(400), truth=truth)]).accuracy < 0.57


def test_with_nothing_to_check_it_says_so():
    found = accuracy([give(job(), drawn(30), "picked")])
    assert found.n_gold == 0 and np.isnan(found.accuracy) and "No random gold" in found.summary()
    assert "Scores" in accuracy([give(job("rasch"), drawn(30))]).summary()


def test_one_item_and_frozen_items_count():
    assert "1 random gold item," in accuracy([give(job(), drawn(1))]).summary()
    assert accuracy([freeze_all(give(job(), drawn(40)))]).n_gold == 40


def test_the_items_in_memory_do_not_speak_for_frozen_ones():
    engine = give(half_frozen(), 250 + drawn(200)[drawn(200) < 250])
    found = accuracy([engine])
    assert np.isnan([found.accuracy, alpha([engine]).value]).all() and "no sample of 25" in found.summary()


def test_gold_that_favours_the_hard_items_is_weighted():
    is_hard = np.arange(len(TRUTH)) < 100
    truth = np.where(is_hard, np.random.default_rng(0).integers(5, size=len(TRUTH)), TRUTH)
    engine = engine_of(rounded(TRUTH, noise=0.2))
    found = accuracy([give(tagged(engine, hard=is_hard), [*range(90), *range(100, 500, 8)], truth=truth)])
    assert found.low < np.mean(truth == TRUTH) < found.high and found.low > 0.7


@pytest.mark.parametrize("own, others", [(2, 5), (5, 2)])
def test_a_sample_with_another_number_of_votes_checks_nothing(own, others):
    data = LENIENT.first(np.where(np.isin(np.arange(len(TRUTH)), drawn(50)), own, others))
    found = accuracy([give(engine_of(data.take(np.argsort(data.item, kind="stable"))), drawn(50))])
    assert np.isnan(found.accuracy) and not len(found.calibration["n_gold"])
    assert f"{own}.0 votes each and the others {others}.0" in found.summary()


def test_live_accuracy_follows_the_gold_and_otherwise_remembers():
    engine, live = job(), LiveAccuracy()
    assert live.latest([engine]).n_gold == 0
    first = live.latest([give(engine, drawn(40))])
    assert first.n_gold == 40 and live.latest([engine]) is first
    assert live.latest([give(engine, drawn(40), "picked")]).n_gold == 0
    give(engine, drawn(40))
    assert live.latest([engine]).n_gold == 40
    assert live.latest([give(engine, drawn(40), truth=np.full(len(TRUTH), -1))]).n_gold == 0
