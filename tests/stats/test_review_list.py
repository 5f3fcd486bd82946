import numpy as np
import pytest

from bench.crowds.experiments import predict
from streamrasch.core.errors import InputError
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from streamrasch.stats import review
from streamrasch.stats.gold_sample import random_gold
from streamrasch.stats.items import Items
from tests.stats.jobs import LENIENT, TRUTH, drawn, give, job, partitions


def answer(engine, n, sample=None):
    table = review([engine], n, sample)
    give(engine, table["item"], table["sample"])
    return table


def sample_of(engine):
    items = Items([engine])
    return set(items.ids(random_gold(items).places))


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


def test_it_gives_no_more_than_there_is():
    assert len(set(review([give(job(), drawn(10))], 10**9)["item"])) == len(TRUTH) - 10
    assert review([Engine(Scale("1..3"))], 5)["item"] == review([job()], 0)["item"] == []


def test_under_rasch_it_only_draws():
    assert set(review([job("rasch")], 80)["sample"]) == {"random"}


@pytest.mark.parametrize(("n", "sample"), [(-1, None), (5, "worst")])
def test_bad_requests_are_refused(n, sample):
    with pytest.raises(InputError):
        review([job()], n, sample)
