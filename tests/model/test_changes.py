"""Workers who change, among real ratings. The figures are in docs/results.md."""

import numpy as np
import pytest

from bench.crowds import changes
from bench.crowds.datasets import ALL_SETS, load_questions
from tests.support import shared


def questions(*names):
    return [data for name in names for data in load_questions(shared(f"data/{name}"))]


@pytest.mark.slow
def test_a_judges_shift_opens_no_false_gap():
    gap, moved, reported, bystanders = np.vstack(
        [changes.effects_of_shifts(data) for data in questions("summeval", "cebab")]
    ).T
    assert len(gap) == 60 and gap.mean() <= 0.01 and gap.max() <= 0.03
    assert moved.mean() <= 0.03
    assert (
        reported.sum() >= 58 and not bystanders.any()
    )  # two shifts push the answers against the scale's end


@pytest.mark.slow
def test_nine_shifts_in_ten_are_reported_within_50_ratings():
    delays = changes.delays(questions("summeval", "cebab"), every=50, most=50)
    assert np.mean(delays <= 50) >= 0.9


def test_a_real_change_in_the_items_is_blamed_on_nobody():
    for data in questions("summeval", "cebab"):
        for job in changes.with_other_items(data):
            assert not changes.changed(changes.fit_in_time(job))


def test_topics_that_follow_one_another_are_blamed_on_nobody():
    assert not changes.changed(changes.fit_in_time(*questions("trec_dl")))


@pytest.mark.slow
def test_hardly_anyone_changes_in_a_random_order():
    reported, busy = np.sum([changes.false_reports(data) for data in questions(*ALL_SETS)], axis=0)
    assert busy > 700 and reported <= 0.01 * busy
