from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest

from bench.crowds.datasets import Dataset
from bench.crowds.recipes import HELD_BACK, UNLIKE, Recipe, assign, rounded
from bench.crowds.scales import order_of, swapped, tossed
from streamrasch.stats import level_order
from streamrasch.stats.levels import ALIKE, APART, IN_ORDER, order_of_votes
from streamrasch.stats.simulate import simulate_crowd
from tests.stats.jobs import job, partitions

SOUND = Recipe((35, 24, 16, 12, 7, 4, 2), per_item=10, noise=0.35, random_fraction=0.1).draw(1000)


def verdicts(order):
    return {step.verdict for step in order.steps}


@pytest.mark.parametrize("pair", [*combinations(range(6), 2)], ids=str)
def test_it_names_two_levels_that_are_swapped(pair):
    assert order_of(swapped(SOUND, *pair)).misplaced() == [*pair]


@pytest.mark.parametrize("pair", [*pairwise(range(7))], ids=str)
def test_it_names_two_levels_that_a_coin_decides_between(pair):
    order = order_of(tossed(SOUND, *pair))
    assert order.pairs(ALIKE) == [pair] and not order.tangle()


def test_sound_scales_work_however_odd_the_crowd():
    crowds = [
        SOUND,
        *(recipe.draw(1500) for recipe in UNLIKE.values()),
        *(draw(0) for draw in HELD_BACK.values()),
    ]
    assert all(verdicts(order_of(data)) == {IN_ORDER} for data in crowds)


def test_a_level_is_not_low_for_being_a_lenient_judges_favourite():
    data = rounded(np.arange(1000) % 3, noise=0.6, n_workers=4, per_item=4)
    assert not order_of(replace(data, answer=np.minimum(data.answer + 3 * (data.worker == 0), 4))).tangle()


def test_reversed_workers_do_not_fold_the_scale():
    data = replace(SOUND, answer=np.where(SOUND.worker % 4 == 1, 6 - SOUND.answer, SOUND.answer))
    assert verdicts(order_of(data)) == {IN_ORDER}


@pytest.mark.parametrize("n_levels", [3, 5, 7])
def test_nor_do_reversed_workers_with_four_votes_each(n_levels):
    data = rounded(np.arange(1050) % n_levels, n_levels, noise=0.5)
    sound = replace(data, worker=np.random.default_rng(0).permutation(len(data.item)) // 4)
    mirrored = replace(sound, answer=np.where(sound.worker % 4, sound.answer, n_levels - 1 - sound.answer))
    assert verdicts(order_of(mirrored)) <= {IN_ORDER, APART}
    assert order_of(swapped(sound, 0, 1)).misplaced() == [0, 1]


@pytest.mark.parametrize(("pair", "others"), [((0, 4), [0, 4]), ((1, 3), [0, 4]), ((1, 2), [])], ids=str)
def test_it_gives_both_readings_where_the_votes_cannot_choose(pair, others):
    assert order_of(swapped(rounded(np.arange(500) % 5, noise=0.6), *pair)).misplaced_if_turned() == others


@pytest.mark.parametrize("shares", [(0.67, 0.25, 0.08), (0.5, 0.3, 0.14, 0.04, 0.02)])
def test_slips_do_not_put_a_rare_level_out_of_order(shares):
    random, n_levels = np.random.default_rng(0), len(shares)
    truth, (item, worker) = random.choice(n_levels, 3000, p=shares), assign(random, 3000, 20, 5)
    answer = np.where(random.random(len(item)) < 0.2, random.integers(n_levels, size=len(item)), truth[item])
    assert not order_of(Dataset(n_levels, item, worker, answer, truth)).tangle()


def test_raters_who_never_disagree_show_no_order():
    assert verdicts(order_of(rounded(np.arange(200) % 5, noise=0))) == {APART}


def test_single_ratings_show_nothing():
    assert order_of(SOUND.first(1)).steps == []


def test_partitions_give_the_same_verdicts():
    assert [step[:3] for step in level_order(partitions()).steps] == [
        step[:3] for step in level_order([job()]).steps
    ]


def simulated_votes(n_levels, seed):
    crowd = simulate_crowd(n_levels, seed=seed)
    return np.array([crowd.item, crowd.worker, crowd.answer], np.intp)[:, crowd.answer < n_levels]


@pytest.mark.parametrize("n_levels", [21, 51, 101])
def test_a_long_scale_with_precise_raters_is_not_taken_for_folded(n_levels):
    for seed in range(4):
        assert order_of_votes(*simulated_votes(n_levels, seed), n_levels).tangle() == []


@pytest.mark.parametrize(("n_levels", "a", "b"), [(15, 2, 12), (21, 2, 18), (21, 5, 10), (51, 9, 30)])
def test_two_swapped_levels_of_a_long_scale_are_named(n_levels, a, b):
    for seed in range(4):
        item, worker, answer = simulated_votes(n_levels, seed)
        answer = np.select([answer == a, answer == b], [b, a], answer)
        assert order_of_votes(item, worker, answer, n_levels).misplaced() == [a, b]
