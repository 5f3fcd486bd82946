"""The models on crowds whose truth is known by construction."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.crowds.datasets import Dataset
from bench.crowds.experiments import (
    column,
    fit,
    gap_to_vote,
    harm_of_a_later_batch,
    overruled_by,
    predict,
)
from bench.crowds.recipes import UNLIKE, Recipe, assign, by_levels, rounded
from streamrasch import Labeler
from streamrasch.core.events import Event, Events, Op
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from streamrasch.engine.kernels.responsibilities import EVERY
from streamrasch.engine.update import m_step
from streamrasch.model.partial_credit import Ordinal
from streamrasch.model.robust import AT_ENDS, DISCRIMINATION, EXACT_LEVEL, Robust
from streamrasch.stats import baselines
from streamrasch.stats.scores import ECE, ERROR, LOG_LOSS, MAE
from tests.support import streamrasch


def partial_credit(random, position, alpha, thresholds):
    """Draw an answer for each rating from the partial credit model."""
    logits = np.pad(np.cumsum(alpha[:, None] * (position[:, None] - thresholds), axis=1), [(0, 0), (1, 0)])
    return (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def error(crowd, engine=None, items=None):
    return crowd.scores(predict(crowd, engine), items)[ERROR]


@pytest.mark.parametrize("kappa", [0, 1, 1.5])
def test_ordinal_recovers_its_own_parameters(kappa):
    random = np.random.default_rng(0)
    thresholds = np.arange(1, 5) - 0.5 + random.normal(size=(30, 4))
    truth, alpha = random.integers(5, size=3000), random.lognormal(kappa, 1, 3000)
    item, worker = assign(random, 3000, 30, 8)
    answer = partial_credit(random, truth[item], alpha[item], thresholds[worker])
    crowd = Dataset(5, item, worker, answer, truth).shuffled()
    engine = fit(crowd, "ordinal")
    table = engine.worker_table()
    assert np.sqrt(np.mean((table["thresholds"] - thresholds[np.array(table["worker"], int)]) ** 2)) < 0.2
    assert Ordinal(5).kappa(engine._state.fit.beliefs) == pytest.approx(kappa, abs=0.1)
    assert error(crowd, engine) < crowd.scores(baselines.majority(crowd.votes()))[ERROR] - 0.1


@pytest.mark.parametrize("per_item", [5, 300])
def test_raschs_standard_errors_are_the_size_of_its_errors(per_item):
    random = np.random.default_rng(0)
    thresholds, truth = (
        np.arange(-1.5, 2) + 0.5 * random.normal(size=(per_item + 10, 4)),
        random.normal(size=400),
    )
    item, worker = assign(random, len(truth), len(thresholds), per_item)
    answer = partial_credit(random, truth[item], np.ones(len(item)), thresholds[worker])
    engine = fit(Dataset(5, item, worker, answer, truth).shuffled(), "rasch")
    score, se = (column(engine, name, len(truth)) for name in ("score", "se"))
    assert np.std((score - truth - np.mean(score - truth)) / se) == pytest.approx(1, abs=0.15)


# Known losses, which docs/results.md reports. Ratings alone cannot show their causes. They must not grow.
ALLOWED_IN_ERROR = {"Raters who shrink to the middle": 0.045}
ALLOWED_IN_LOG_LOSS = {
    "30 LLM judges that share mistakes": 0.12,
    "Four judges that share mistakes": 0.04,
    "Raters who shrink to the middle": 0.12,
}


@pytest.mark.parametrize("name", UNLIKE)
def test_robust_keeps_up_with_a_vote(name):
    crowd = UNLIKE[name].draw()
    ours, vote = crowd.scores(predict(crowd)), crowd.scores(baselines.smoothed(crowd.votes()))
    assert ours[ERROR] < vote[ERROR] + ALLOWED_IN_ERROR.get(name, 0.015)
    assert ours[LOG_LOSS] < vote[LOG_LOSS] + ALLOWED_IN_LOG_LOSS.get(name, 0)


@pytest.mark.parametrize("n_levels", [2, 5, 7, 101])
@pytest.mark.parametrize("n_votes", [1, 2, 300])
def test_where_all_give_one_answer_it_is_the_label(n_levels, n_votes):
    for level in {0, 1, n_levels // 2, n_levels - 1}:
        labeler = Labeler(range(n_levels))
        labeler.update(np.arange(n_votes) // 5, np.arange(n_votes) % 5, [level] * n_votes)
        labeler.settle()
        posterior = labeler.posterior(0)
        assert posterior.label == level
        assert posterior.probs.min() > 0
        assert posterior.probs.sum() == pytest.approx(1)
        assert posterior.p_off_scale < 0.1


@pytest.mark.parametrize("weights", [(90, 4, 3, 2, 1), (1, 3, 91, 3, 2), (2, 3, 90, 5), (92, 8)])
def test_a_lopsided_job_is_not_lost_to_a_vote(weights):
    assert gap_to_vote(Recipe(weights).draw(1000)) <= 0.005


@settings(max_examples=30, deadline=None, derandomize=True)
@given(n_levels=st.sampled_from([2, 3, 5, 7, 31]), n_items=st.integers(1, 300), seed=st.integers(0, 2**32))
def test_a_majority_of_unnamed_raters_is_never_overruled(n_levels, n_items, seed):
    random = np.random.default_rng(seed)
    item = np.repeat(np.arange(n_items), random.integers(1, 9, n_items))
    answer = random.choice(n_levels + 1, len(item), p=random.dirichlet(np.full(n_levels + 1, 0.4)))
    crowd = Dataset(n_levels, item, item, answer, np.zeros(n_items, int)).unnamed()
    assert not overruled_by(
        crowd.shuffled(), "ordinal" if seed % 3 == 0 and n_levels < 31 else "robust"
    ).any()


@pytest.mark.parametrize(
    ("arguments", "items"),
    [
        (["skewed_lists.tsv", "--worker", "none", "--label", "ratings"], ["141", "161"]),
        (["skewed_named.csv", "--model", "ordinal"], ["1"]),
    ],
)
def test_in_a_skewed_file_the_threes_have_it(arguments, items):
    output = streamrasch("label", Path(__file__).parent / arguments[0], *arguments[1:]).stdout
    assert {row["label"] for row in csv.DictReader(output.splitlines()) if row["item"] in items} == {"3"}


def test_workers_who_were_carried_over_do_not_make_unnamed_raters_known():
    earlier, engine = fit(Recipe().draw(300)), Engine(Scale(range(5)))
    engine.warm_start([earlier])
    crowd = Recipe((3, 1, 1, 1, 1), noise=2).draw(200).unnamed()
    engine.apply(replace(crowd, worker=crowd.worker + 1000).events())
    engine.settle()
    votes = np.zeros((200, 5))
    np.add.at(votes, (crowd.item, crowd.answer), 1)
    has_majority = votes.max(axis=1) >= 3
    assert (predict(crowd, engine).probs.argmax(axis=1) == votes.argmax(axis=1))[has_majority].all()


@pytest.mark.parametrize("model", ["robust", "ordinal"])
def test_a_rare_level_keeps_its_unanimous_items(model):
    crowd = by_levels((99, 1), 30, 3, 0.6, seed=0)
    flagged = np.bincount(crowd.item, crowd.answer) == 3
    assert flagged.any() and predict(crowd, fit(crowd, model)).probs.argmax(axis=1)[flagged].all()


def test_the_mix_of_answers_in_a_large_crowd_counts_its_busiest_worker_once(monkeypatch):
    light = rounded(np.arange(600) % 3, n_workers=300, per_item=3)
    judge = replace(light, item=np.arange(600), worker=np.full(600, 300), answer=np.full(600, 4))
    state = fit(light.followed_by(judge).shuffled())._state
    exact = m_step.CrowdOf(state).answers
    monkeypatch.setattr(m_step, "_COUNTS_SUMMED", 100 * state.fit.counts[0].size)
    assert m_step.CrowdOf(state).answers == pytest.approx(exact, rel=0.15, abs=30)


def test_a_long_scale_takes_little_memory_for_each_worker():
    engine = fit(rounded(np.arange(200) % 101, 101, noise=10, n_workers=100))
    assert engine.size().bytes / 100 < 90_000


def test_precise_raters_on_a_long_scale_give_the_exact_level():
    crowd = rounded(np.random.default_rng(1).integers(101, size=400), 101, noise=0.4)
    assert error(crowd) < 0.06


def test_with_one_rating_for_each_item_it_is_the_label():
    crowd = Recipe((50, 25, 12, 8, 5), n_workers=10, per_item=1).draw()
    assert np.array_equal(predict(crowd).probs.argmax(axis=1)[crowd.item], crowd.answer)


def test_a_long_scale_is_not_far_behind_the_mean_where_that_is_ideal():
    crowd = rounded(np.random.default_rng(1).integers(101, size=300), 101, noise=10, per_item=8)
    engine = fit(crowd)
    assert crowd.scores(predict(crowd, engine))[MAE] < 1.35 * crowd.scores(baselines.mean(crowd.votes()))[MAE]
    assert column(engine, "p_off_scale", 300).max() < 0.01


@pytest.mark.parametrize("kind", ["constant", "random", "reversed"])
def test_a_bad_worker_on_every_item_costs_little(kind):
    random = np.random.default_rng(1)
    honest = rounded(random.integers(5, size=600), noise=0.6)
    answers = {
        "constant": np.full(600, 3),
        "random": random.integers(5, size=600),
        "reversed": 4 - honest.truth,
    }
    added = {"item": np.arange(600), "worker": np.full(600, 99), "answer": answers[kind]}
    crowd = replace(honest, **{name: np.append(getattr(honest, name), added[name]) for name in added})
    assert error(crowd.shuffled()) < error(honest) + 0.02


def test_dont_know_marks_hard_items_and_those_off_the_scale():
    crowd = rounded(np.random.default_rng(1).integers(5, size=600), noise=0.3, per_item=6)
    crowd.answer[crowd.worker == 0] = 5  # this worker always says "don't know", which tells nothing
    crowd.answer[(crowd.item < 40) & (crowd.worker != 1)] = 5
    doubted = (crowd.item >= 40) & (crowd.item < 300) & (crowd.worker == 2)
    crowd.answer[doubted] = 5
    engine = fit(crowd)
    p_off_scale, difficulty = (column(engine, name, 600) for name in ("p_off_scale", "difficulty"))
    assert p_off_scale[:40].min() > 0.9
    assert p_off_scale[40:].max() < 0.5
    assert difficulty[crowd.item[doubted]].mean() > difficulty[300:].mean()


def test_gold_mends_a_bias_that_all_share_until_it_is_taken_back():
    crowd, others = (
        rounded(np.random.default_rng(1).integers(4, size=300), noise=0.3, shift=1),
        np.arange(20, 300),
    )
    engine = fit(crowd, gold=range(20))
    assert error(crowd, engine, others) < 0.05
    engine.apply(Events.of([Event(Op.GOLD, str(item)) for item in range(20)]))
    engine.settle()
    assert predict(crowd, engine).probs == pytest.approx(predict(crowd).probs, abs=0.02)


def test_gold_shows_which_of_two_workers_is_right():
    random = np.random.default_rng(1)
    crowd = rounded(random.integers(5, size=400), noise=0.3, n_workers=2, per_item=2)
    guessed = (crowd.worker == 0) & (random.random(800) < 0.6)
    crowd.answer[guessed] = random.integers(5, size=guessed.sum())
    others = np.arange(100, 400)
    assert error(crowd, fit(crowd, gold=range(100)), others) < min(0.15, error(crowd, items=others) - 0.05)


@pytest.mark.parametrize(
    "crowd",
    [
        UNLIKE["30 LLM judges that share mistakes"].draw(1000),
        rounded(np.arange(1000) % 5, noise=0.6),
    ],
    ids=["too sure", "too unsure"],
)
def test_gold_mends_the_calibration(crowd):
    others = np.arange(150, 1000)
    without, with_gold = (crowd.scores(predict(crowd, fit(crowd, gold=range(n))), others) for n in (0, 150))
    assert with_gold[ECE] < without[ECE] - 0.03
    assert with_gold[LOG_LOSS] < without[LOG_LOSS]


@pytest.mark.parametrize("recipe", [Recipe(), UNLIKE["Three raters who rate everything"]])
def test_gold_without_ratings_changes_nothing(recipe):
    crowd = recipe.draw(300)
    unrated = replace(crowd, truth=np.append(crowd.truth, np.zeros(100, int)))
    with_gold = predict(unrated, fit(unrated, gold=range(300, 400))).probs[:300]
    assert with_gold == pytest.approx(predict(crowd).probs, abs=0.02)


def test_a_later_batch_of_one_level_spoils_neither_batch():
    assert (
        max(harm_of_a_later_batch(rounded(np.random.default_rng(1).integers(5, size=1000), noise=0.65), 4))
        <= 0.02
    )


def test_experts_who_agree_are_not_taken_for_copies():
    random = np.random.default_rng(1)
    crowd = rounded(random.integers(5, size=600), noise=1.0, n_workers=8, per_item=8)
    by_experts = crowd.worker < 3
    crowd.answer[by_experts] = np.rint(crowd.truth[crowd.item] + 0.22 * random.normal(size=4800)).clip(0, 4)[
        by_experts
    ]
    engine = fit(crowd)
    assert not any(engine.worker_table()["copies"])
    assert error(crowd, engine) < 0.01


@pytest.mark.parametrize("n_votes", [2_000, 20_000])
def test_an_item_with_very_many_votes_keeps_the_commonest_as_its_label(n_votes):
    labeler, answers = (
        Labeler("1..5"),
        np.random.default_rng(0).choice(5, n_votes, p=[0.05, 0.05, 0.2, 0.5, 0.2]),
    )
    labeler.update(["a"] * n_votes, np.arange(n_votes), answers + 1)
    labeler.settle()
    assert labeler.posterior("a").label == 4


@pytest.mark.parametrize("n_shards", [1, 3])
def test_a_fit_whose_ends_are_swapped_starts_afresh(n_shards, monkeypatch):
    crowd = rounded(np.arange(1500) % 5, n_workers=30, per_item=6).shuffled()
    crowd = replace(crowd, answer=np.where(crowd.worker < 3, 4 - crowd.answer, crowd.answer))
    shards = [Engine(Scale(range(5))) for _ in range(n_shards)]

    def error_after(ratings):
        part = crowd.take(ratings)
        for number, shard in enumerate(shards):
            shard.apply(part.take(part.item % n_shards == number).events())
        for _ in range(6):
            told = [dict(zip(*shard.exchange.own_rows(everything=True), strict=True)) for shard in shards]
            for shard, own in zip(shards, told, strict=True):
                if others := [rows for rows in told if rows is not own]:
                    sums = np.array([sum(rows[worker] for rows in others) for worker in own])
                    shard.exchange.set_outside(list(own), sums)
                shard.settle()
        labels = sum(column(shard, "probs", 1500) for shard in shards).argmax(axis=1)
        return np.mean(labels != crowd.truth)

    right = error_after(np.arange(6_000))
    with monkeypatch.context() as unnoticed:
        unnoticed.setattr(Robust, "is_turned_round", lambda *_: False)
        for state in (shard._state for shard in shards):
            slots, own = np.arange(state.fit.n_slots), state.fit
            is_reversed, swapped = own.params[slots, DISCRIMINATION] < 0, own.params[slots].copy()
            columns = [DISCRIMINATION, EXACT_LEVEL, AT_ENDS]  # as a live job once had them
            swapped[:, columns] = np.where(is_reversed[:, None], [0.1, 0.6, 0.45], [0.2, 1.3, -1.55])
            own.means[columns] = 0.2, 0.9, -1.2
            m_step.shift_slots(state.model, own, slots, swapped - own.params[slots])
            m_step.update_responsibilities(state, np.arange(state.ledger.n_items), EVERY, 10**6)
        assert error_after(np.arange(6_000, 7_000)) > right + 0.2
    assert error_after(np.arange(7_000, 9_000)) <= right
