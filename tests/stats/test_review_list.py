import numpy as np
import pytest

from bench.crowds.experiments import predict
from streamrasch.core.errors import InputError
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.core.slices import finished
from streamrasch.engine import Engine, hash_ids
from streamrasch.stats import review
from streamrasch.stats.gold_sample import random_gold
from tests.stats.jobs import LENIENT, TRUTH, drawn, give, job, partitions, tagged


def answer(engine, n, sample=None):
    table = review([engine], n, sample)
    give(engine, table["item"], table["sample"])
    return table


def sample_of(engine):
    table, sums = engine.item_table(), finished(engine.summing([]))
    with_gold = np.array(table["item"])[np.array(table["status"]) == "gold"]
    return set(with_gold[random_gold(sums.gold).places])


def test_it_draws_by_chance_first_and_then_mostly_picks():
    engine = job()
    assert review([engine], 50) == review([job()], 50)
    first, second = answer(engine, 50), answer(engine, 50)
    assert set(first["sample"]) == {"random"} and set(first["label"]) == {None}
    assert second["sample"].count("picked") == 45
    assert not set(first["item"]) & set(second["item"])


def test_picked_items_are_more_often_wrong():
    engine = give(job(), drawn(60))
    is_wrong = predict(LENIENT, engine).probs.argmax(axis=1) != TRUTH
    picked = np.array(review([engine], 60, "picked")["item"], int)
    assert is_wrong[picked].mean() > 1.5 * is_wrong.mean()


def test_the_two_kinds_are_shuffled_together():
    kinds = review([job()], 100)["sample"]
    assert kinds.count("random") == 50 and 15 < kinds[:50].count("random") < 35


def test_picking_between_rounds_leaves_the_random_sample_as_it_would_have_been():
    engine = job()
    answer(engine, 30, "random")
    answer(engine, 150, "picked")
    answer(engine, 60, "random")
    sample = sample_of(engine)
    assert len(sample) > 100 and sample == set(review([job()], len(sample), "random")["item"])


def test_picked_gold_stays_out_of_a_sample_that_was_drawn_some_other_way():
    engine = give(job(), drawn(60))
    answer(engine, 100, "picked")
    assert len(sample_of(engine)) <= 62


def test_partitions_draw_the_same_items_as_one_engine():
    assert review(partitions(), 40) == review([job()], 40)


def versions():
    return tagged(job(), version=np.where(np.arange(len(TRUTH)) % 5, "old", "new"), trace=range(len(TRUTH)))


def n_new(table):
    return sum(int(item) % 5 == 0 for item in table["item"])


@pytest.mark.parametrize("by", [None, "version", {item: item % 5 == 0 for item in range(500)}])
def test_a_small_group_gets_more_than_its_share(by):
    assert (
        n_new(review([versions()], 100, "random", [])) < 28 < n_new(review([versions()], 100, "random", by))
    )


@pytest.mark.parametrize("is_own_draw", [False, True])
def test_the_group_with_least_gold_comes_first(is_own_draw):
    old = (
        drawn(150)[drawn(150) % 5 > 0]
        if is_own_draw
        else review([versions()], 120, "random", "version", "old")["item"]
    )
    assert n_new(review([give(versions(), old)], 30, "random")) == 30


@pytest.mark.parametrize("sample", ["random", "picked", None])
def test_one_group_can_be_asked_for(sample):
    assert n_new(review([versions()], 500, sample, "version", "new")) == 100
    assert review([versions()], 5, sample, [("version",)], "newer")["item"] == []


def test_held_items_are_passed_over_and_the_draw_goes_on():
    first, both = (set(review([job()], n, "random")["item"]) for n in (10, 20))
    assert set(review([job()], 10, "random", held=hash_ids(Ids.of(list(first))))["item"]) == both - first


def test_it_gives_no_more_than_there_is():
    assert len(set(review([give(job(), drawn(10))], 10**9)["item"])) == len(TRUTH) - 10
    assert review([Engine(Scale("1..3"))], 5)["item"] == review([job()], 0)["item"] == []


def test_under_rasch_it_only_draws():
    assert set(review([job("rasch")], 80)["sample"]) == {"random"}


@pytest.mark.parametrize("asked", [(-1,), (5, "worst"), (5, None, "language"), (5, None, None, "new")])
def test_bad_requests_are_refused(asked):
    with pytest.raises(InputError):
        review([versions()], *asked)
