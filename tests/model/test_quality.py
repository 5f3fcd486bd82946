"""The labels on real ratings. The figures are in docs/results.md."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bench.crowds.datasets import (
    ALL_SETS,
    PANELS,
    SEVEN_SETS,
    load_dataset,
    load_lopsided,
    load_questions,
)
from bench.crowds.experiments import (
    changed_by_copies,
    class_error,
    column,
    fit,
    gap_to_vote,
    harm_of_a_later_batch,
    harm_of_selected_gold,
    harm_of_untypical_gold,
    order_agreement,
    overruled_by,
    predict,
    with_random_gold,
)
from bench.crowds.stopping import fixed_number, stop_early
from streamrasch.stats import baselines
from streamrasch.stats.scores import ERROR, LOG_LOSS
from tests.support import read_rows, shared


def real(name, n_levels=None):
    """A real set in its file's order. The test is skipped where the data is absent."""
    return load_dataset(shared(f"data/{name}"), n_levels)


@functools.cache
def stream(name):
    return real(name).shuffled()


@functools.cache
def settled_scores(name):
    crowd = stream(name)
    return crowd.scores(predict(crowd))


def test_the_seven_sets_once_settled():
    error, mae, log_loss, ece = np.mean([settled_scores(name) for name in SEVEN_SETS], axis=0)
    assert error <= 0.286
    assert mae <= 0.34
    assert log_loss <= 0.70
    assert ece <= 0.08  # majority vote has 0.083
    assert settled_scores("web")[ERROR] <= 0.13


def test_the_seven_sets_after_one_pass():
    crowds = map(stream, SEVEN_SETS)
    assert (
        np.mean([crowd.scores(predict(crowd, fit(crowd, settle=False)))[ERROR] for crowd in crowds]) <= 0.315
    )


@pytest.mark.parametrize("name", SEVEN_SETS)
def test_no_set_is_lost_to_a_vote(name):
    crowd = stream(name)
    vote = crowd.scores(baselines.smoothed(crowd.votes()))
    assert settled_scores(name)[ERROR] <= vote[ERROR] + 0.005
    assert settled_scores(name)[LOG_LOSS] < vote[LOG_LOSS]


def test_the_fifteen_sets_once_settled():
    scores = [np.mean([data.scores(predict(data)) for data in panel(name)], axis=0) for name in ALL_SETS]
    assert np.mean(scores, axis=0)[ERROR] <= 0.297
    assert np.mean(scores, axis=0)[LOG_LOSS] <= 0.73


def test_lopsided_jobs_are_ahead_of_a_vote_and_none_is_far_behind():
    jobs = [job for name in ALL_SETS for job in load_lopsided(shared(f"data/{name}")).values()]
    gaps = [gap_to_vote(job.shuffled()) for job in jobs]
    assert len(gaps) == 32
    assert np.mean(gaps) <= -0.05
    assert max(gaps) <= 0.08


@pytest.mark.parametrize("name", ["web", "metaphor", "cebab"])
def test_unnamed_raters_keep_their_majorities(name):
    for job in (stream(name), *load_lopsided(shared(f"data/{name}")).values()):
        assert not overruled_by(job.unnamed()).any()


def test_ordinal_keeps_to_its_scale():
    errors = []
    for name in SEVEN_SETS:
        crowd = stream(name).without_repeats()
        prediction, votes = (
            predict(crowd, fit(crowd, "ordinal")),
            np.zeros((len(crowd.truth), crowd.n_levels + 1)),
        )
        np.add.at(votes, (crowd.item, crowd.answer), 1)
        most = votes[:, :-1].max(axis=1)
        is_unanimous = (most >= 4) & (most == votes[:, :-1].sum(axis=1))
        assert (prediction.probs.argmax(axis=1) == votes[:, :-1].argmax(axis=1))[is_unanimous].all()
        errors.append(crowd.scores(prediction)[ERROR])
        assert prediction.probs.max() <= 1
    assert np.mean(errors) <= 0.35


def test_ages_in_years_fall_in_the_right_decade():
    decades = real("age")
    years = np.array([round(float(row["years"])) for row in read_rows(shared("data/age/years.csv"))])
    label = predict(replace(decades, n_levels=101, answer=years.clip(0, 100)).shuffled()).probs.argmax(axis=1)
    assert np.mean(np.minimum(label // 10, 6) != decades.truth) <= 0.355  # a state for each year gives 0.361


def test_small_jobs_are_not_lost_to_a_vote():
    jobs = [stream(name).few(20, seed) for name in SEVEN_SETS for seed in range(20)]
    lead = np.mean(
        [job.scores(baselines.smoothed(job.votes())) - job.scores(predict(job)) for job in jobs], axis=0
    )
    assert lead[ERROR] >= 0
    assert lead[LOG_LOSS] >= 0.05


@pytest.mark.parametrize(("name", "most"), [("trec", 0.41), ("weather", 0.147)])
def test_items_off_the_scale_are_found(name, most):
    assert class_error(stream(name)) <= most


@pytest.mark.parametrize("name", SEVEN_SETS)
def test_two_orders_of_arrival_settle_to_the_same_labels(name):
    assert order_agreement(stream(name)) >= 0.99


def test_a_faint_change_in_the_mix_hardly_moves_the_labels():
    # The last items of `adult` differ so little that some orders of arrival make a stretch of them, and some do not.
    orders = [real("adult").shuffled(seed) for seed in range(4)]
    errors = [crowd.scores(predict(crowd))[ERROR] for crowd in orders]
    assert np.ptp(errors) <= 0.0065  # two of its 333 scored items


def test_gold_helps_the_other_items():
    gains = np.array(
        [np.diff(with_random_gold(stream(n), 100, 0), axis=0)[0] for n in ("age", "web", "movies")]
    )
    assert gains[:, LOG_LOSS].mean() < -0.05
    assert gains[:, ERROR].max() <= 0.01


@pytest.mark.slow
def test_stopping_early_saves_ratings_and_beats_a_fixed_number():
    orders = [(name, real(name).shuffled(seed)) for name in ("age", "weather") for seed in range(10)]
    runs = [stop_early(order) for _, order in orders]
    error = np.mean([run.error for run in runs])
    assert np.mean([run.saved for run in runs]) >= 0.55
    assert error <= np.mean([settled_scores(name)[ERROR] for name, _ in orders]) + 0.015
    assert error < np.mean(
        [fixed_number(order, 1 - run.saved) for (_, order), run in zip(orders, runs, strict=True)]
    )
    assert min(run.stayed_finished for run in runs) >= 0.95
    assert all(run.right_when_done >= 0.87 for run in runs if run.n_done >= 100)


@functools.cache
def panel(name):
    return [data.shuffled() for data in load_questions(shared(f"data/{name}"))]


def over_panels(measure):
    return np.mean([np.mean([measure(data) for data in panel(name)], axis=0) for name in PANELS], axis=0)


def test_panels_are_no_worse_than_a_vote():
    scores = over_panels(lambda data: data.scores(predict(data)))
    assert scores[ERROR] <= 0.426
    assert scores[LOG_LOSS] <= 1.0


def test_on_panels_gold_does_as_much_as_a_regression_on_it():
    _, ours, regression = over_panels(lambda data: with_random_gold(data, 25, 0))
    assert ours[ERROR] <= regression[ERROR] + 0.01
    assert ours[LOG_LOSS] <= regression[LOG_LOSS] + 0.01


@pytest.mark.parametrize("name", PANELS)
def test_copies_of_the_worst_judge_change_few_labels(name):
    assert changed_by_copies(panel(name)[0]) <= 0.01


@pytest.mark.parametrize("name", ["web", "rte"])
def test_gold_on_untypical_items_does_no_harm(name):
    for rise_in_log_loss, ratio_done in harm_of_untypical_gold(stream(name)).values():
        assert rise_in_log_loss <= 0.02
        assert ratio_done >= 0.9


@pytest.mark.parametrize("name", ["age", "rte"])
def test_unmarked_gold_on_wrong_labels_or_on_one_level_does_no_harm(name):
    assert max(harm_of_selected_gold(stream(name)).values()) <= 0.01


def test_a_later_batch_of_one_level_spoils_neither_batch():
    assert max(harm_of_a_later_batch(stream("web"), level=4)) <= 0.02


@pytest.mark.parametrize("key", ["item", "worker", "answer"])
def test_a_sorted_file_ends_as_a_shuffled_one(key):
    crowd = stream("web")
    in_order = crowd.take(np.argsort(getattr(crowd, key), kind="stable"))
    assert crowd.scores(predict(in_order))[ERROR] <= settled_scores("web")[ERROR] + 0.01


def test_orders_agree_where_each_worker_has_few_ratings():
    assert min(order_agreement(stream("covid"), (0, seed)) for seed in range(1, 5)) >= 0.95


def test_no_item_is_off_the_scale_where_nobody_said_dont_know():
    assert "off_scale" not in fit(panel("cebab")[0]).item_table()["status"]


def test_rasch_gives_the_published_thresholds():
    published = pd.read_csv(shared("data/aggression/thresholds.csv"), index_col="worker")
    questions = list(dict.fromkeys(row["worker"] for row in read_rows(shared("data/aggression/ratings.csv"))))
    table = fit(real("aggression", 3).shuffled(), "rasch").worker_table()
    expected = published.loc[[questions[int(worker)] for worker in table["worker"]]].to_numpy()
    centred = table["thresholds"] - table["thresholds"].mean()
    assert np.sqrt(np.mean((centred - expected) ** 2)) <= 0.06


def test_rasch_ranks_videos_as_their_mean_opinion_scores_do():
    crowd = real("video", 5).shuffled()
    scores = column(fit(crowd, "rasch"), "score", len(crowd.truth))
    opinion = pd.Series(crowd.answer).groupby(crowd.item).mean()
    assert opinion.rank().corr(pd.Series(scores).rank()) >= 0.98


@pytest.mark.parametrize("name", ["age", "movies", "trec", "weather"])
def test_more_votes_for_the_items_with_one_first_answer_do_not_spoil_the_rest(name):
    crowd = stream(name).without_repeats()
    first = np.unique(crowd.item, return_index=True)[1]
    is_bought = np.isin(crowd.item, crowd.item[first][crowd.answer[first] == 0])
    is_bought[first] = True
    once, more = crowd.take(first), crowd.take(is_bought)
    assert more.scores(predict(more))[ERROR] <= once.scores(predict(once))[ERROR] + 0.02
