from dataclasses import replace

import numpy as np
import pytest

from bench.crowds.datasets import Dataset
from bench.crowds.experiments import predict
from bench.crowds.recipes import UNLIKE, rounded
from streamrasch.core.errors import InputError
from streamrasch.core.events import Event, Events, Op
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from streamrasch.stats import estimate, with_baseline
from tests.engine.crowds import digest
from tests.stats.jobs import LENIENT, TRUTH, drawn, engine_of, give, half_frozen, job, partitions


def overall(*engines):
    return {name: column[0] for name, column in estimate(engines).table.items()}


def holds(row, value, name=None):
    low, high = (row[f"{name}_{end}" if name else end] for end in ("low", "high"))
    return low - 1e-9 <= value <= high + 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("model", ["robust", "ordinal", "rasch"])
def test_intervals_hold_for_biased_raters_and_beat_gold_alone(model):
    """279 of 300 is 93%. Intervals that are a fifth too narrow fall short of it."""
    rows = [overall(give(job(model), drawn(60, seed), settle=model == "robust")) for seed in range(300)]
    assert sum(holds(row, TRUTH.mean()) for row in rows) >= 279
    assert sum(holds(row, np.mean(TRUTH == 4), "share_4") for row in rows) >= 279  # most samples have none
    assert np.mean([row["high"] - row["low"] for row in rows]) < 0.7 * 2 * 1.96 * TRUTH.std() / 60**0.5


def test_without_gold_it_gives_the_raters_figure_and_says_how_to_get_an_interval():
    table, notes = estimate([job()])
    assert table["mean"][0] == pytest.approx(LENIENT.answer.mean(), abs=1e-3)
    assert table["share_0"][0] == pytest.approx(np.mean(LENIENT.answer == 0), abs=1e-3)
    assert table["mean"][0] > TRUTH.mean() + 0.3
    assert np.isnan([table["low"], table["high"], table["share_0_low"]]).all()
    assert "no random gold" in notes[0] and "review" in notes[0]


SKEWED = np.random.default_rng(2).choice(5, 900, p=[0.02, 0.04, 0.1, 0.3, 0.54])
UNBIASED = {
    "three judges": lambda: rounded(SKEWED, n_workers=3, per_item=3),
    "one vote": lambda: rounded(SKEWED, per_item=1),
    "ten noisy votes": lambda: rounded(SKEWED, noise=0.9, n_workers=30, per_item=10),
    "two votes a worker": lambda: rounded(SKEWED, n_workers=1400, per_item=3),
    "a rare flag": lambda: rounded(SKEWED < 2, 2, per_item=2),
    "careless workers": lambda: UNLIKE["40% random clickers"].draw(900),
    "eleven levels": lambda: UNLIKE["Eleven levels"].draw(900),
}


@pytest.mark.parametrize("crowd", UNBIASED)
def test_without_gold_it_is_as_close_as_the_plain_average(crowd):
    data = UNBIASED[crowd]()
    truth = data.truth.mean()
    assert abs(overall(engine_of(data))["mean"] - truth) <= abs(data.answer.mean() - truth) + 0.01


def test_a_few_gold_items_do_not_bring_in_the_labels_doubt():
    data = UNBIASED["three judges"]()
    row = overall(give(engine_of(data), range(3), truth=SKEWED))
    assert row["mean"] == pytest.approx(data.answer.mean(), abs=0.01)


@pytest.mark.parametrize("n_harsh, n_partitions", [(10, 1), (3, 1), (3, 2)])
def test_without_gold_it_corrects_for_harsh_raters_of_one_group(n_harsh, n_partitions):
    random, truth = np.random.default_rng(0), np.repeat(np.arange(600) % 3 + 1, 2)
    group, item = np.arange(1200) % 2, np.repeat(np.arange(1200), 3)
    odds = np.where((np.arange(30) < n_harsh) == group[:, None], 30, 1)
    worker = (random.exponential(size=odds.shape) / odds).argsort(axis=1)[:, :3].ravel()
    answer = np.rint(truth[item] - (worker < n_harsh) + 0.5 * random.normal(size=len(item))).clip(0, 4)
    data = Dataset(5, item, worker, answer.astype(int), truth).shuffled()
    engines = [engine_of(data.take(data.item % n_partitions == part)) for part in range(n_partitions)]
    kindly, harshly = estimate(engines, dict(enumerate(group))).table["mean"]
    assert answer[group[item] == 0].mean() - answer[group[item] == 1].mean() > 0.55
    assert abs(kindly - harshly) < 0.1
    assert overall(*engines)["mean"] == pytest.approx(truth.mean() - n_harsh / 30, abs=0.07)


def test_a_real_gap_between_groups_with_raters_of_their_own_stays():
    data = replace(LENIENT, worker=LENIENT.worker + 12 * (TRUTH[LENIENT.item] > 1))
    table = estimate([engine_of(data)], dict(enumerate(TRUTH > 1))).table
    plain = [data.answer[(data.worker >= 12) == (name == "True")].mean() for name in table["group"]]
    assert table["mean"] == pytest.approx(plain, abs=0.01)


def test_banned_workers_do_not_count():
    engine = job()
    engine.apply(Events.of([Event(Op.BAN, worker=str(worker), ts=1) for worker in range(6)]))
    kept = LENIENT.take(LENIENT.worker >= 6)
    assert overall(engine)["mean"] == pytest.approx(overall(engine_of(kept))["mean"])


def test_intervals_hold_when_the_sample_has_fewer_votes_than_the_rest():
    rows = []
    for random in map(np.random.default_rng, range(25)):
        truth = random.permutation(np.tile(SKEWED, 2))
        sample, n_votes = random.choice(len(truth), 150, replace=False), np.full(len(truth), 6)
        n_votes[sample] = 2
        data = rounded(truth, noise=0.6, shift=-1, per_item=6).first(n_votes)
        engine = engine_of(data.take(np.argsort(data.item, kind="stable")))
        rows.append(overall(give(engine, sample, truth=truth)))
    assert sum(holds(row, SKEWED.mean()) for row in rows) >= 22
    assert np.mean([row["mean"] for row in rows]) == pytest.approx(SKEWED.mean(), abs=0.02)


def test_corrections_do_not_move_the_estimate():
    engine = give(job(), drawn(80))
    before = overall(engine)
    too_high = np.flatnonzero(predict(LENIENT, engine).probs.argmax(axis=1) > TRUTH)
    after = overall(give(engine, too_high[~np.isin(too_high, drawn(80))], "picked"))
    assert len(too_high) > 15 and after["mean"] == pytest.approx(before["mean"], abs=0.02)


def test_unmarked_gold_counts_only_if_it_looks_random():
    assert overall(give(job(), drawn(80), ""))["n_gold"] == 80
    row = overall(give(job(), np.flatnonzero(TRUTH >= 2)[:80], ""))
    assert row["n_gold"] == 0 and np.isnan(row["low"])


@pytest.mark.parametrize("sample", ["random", "picked"])
def test_gold_on_every_item_is_exact(sample):
    row = overall(give(job(), range(len(TRUTH)), sample))
    assert [row["low"], row["mean"], row["high"]] == pytest.approx([TRUTH.mean()] * 3)


def test_groups_with_little_or_no_gold_or_no_items():
    by = {item: "abc"[item % 3] for item in range(480)} | {"unknown": "d", 490: None, 491: float("nan")}
    engine = give(job(), [*range(0, 120, 3), 1])
    table, notes = estimate([engine], by)
    assert table["group"] == list("abcd")
    assert table["n_items"].tolist() == [160, 160, 160, 0] and table["n_gold"].tolist() == [40, 1, 0, 0]
    assert table["low"][0] < TRUTH[:480:3].mean() < table["high"][0]
    assert np.isnan(table["low"][1:]).all() and np.isnan(table["mean"]).tolist() == [False] * 3 + [True]
    assert "3 of 4 groups" in notes[0] and "no group: 20" in notes[1]


def test_a_group_that_lies_wholly_at_an_end_is_held():
    table = estimate([give(job(), drawn(100))], dict(enumerate(TRUTH == 0))).table
    assert table["low"][table["group"].index("True")] == 0


def test_two_levels_with_no_error_seen_still_get_an_interval():
    truth = np.arange(len(TRUTH)) % 2
    row = overall(give(engine_of(rounded(truth, 2, noise=0.1)), drawn(40), truth=truth))
    assert row["low"] < 0.47 and row["high"] > 0.53
    assert [row["low"], row["high"]] == pytest.approx([row["share_1_low"], row["share_1_high"]])


def test_the_mean_is_in_the_levels_own_values():
    values = [-10, 0, 5, 20, 100]
    row = overall(give(engine_of(LENIENT, values), drawn(100)))
    assert holds(row, np.take(values, TRUTH).mean())
    assert row["mean"] == pytest.approx(sum(value * row[f"share_{value}"] for value in values), abs=0.5)


@pytest.mark.parametrize("raters_notice", [False, True])
def test_items_off_the_scale_are_left_out(raters_notice):
    truth = np.where(TRUTH == 0, 5, TRUTH)
    data = replace(LENIENT, answer=np.where((truth[LENIENT.item] == 5) & raters_notice, 5, LENIENT.answer))
    row = overall(give(engine_of(data), drawn(150), truth=truth))
    assert holds(row, TRUTH[TRUTH > 0].mean()) and row["low"] > TRUTH.mean()


def test_partitions_are_taken_together_and_left_unchanged():
    gold = drawn(100)
    engines = [give(engine, gold[gold % 2 == half]) for half, engine in enumerate(partitions())]
    before = list(map(digest, engines))
    row = overall(*engines)
    assert (row["n_items"], row["n_gold"]) == (500, 100) and holds(row, TRUTH.mean())
    assert list(map(digest, engines)) == before


def test_a_job_with_nothing_in_memory():
    assert np.isnan(overall(Engine(Scale("1..3")))["mean"])


def test_a_listed_group_with_frozen_items_gets_no_figure():
    table, (note, *_) = estimate(
        [give(half_frozen(), range(250, 500))], {item: item // 200 for item in range(500)}
    )
    assert table["n_items"].tolist() == [200, 200, 100] and "250 frozen items" in note
    assert np.isnan([table[name][:2] for name in ("mean", "low", "high", "share_0")]).all()
    assert table["mean"][2] == pytest.approx(TRUTH[400:].mean())


def test_differences_from_a_baseline():
    by = {item: "abc"[item % 3] for item in range(500)}
    gold = drawn(240)
    table = estimate([give(job(), gold[gold % 3 < 2])], by).table
    found, (a, b, c) = with_baseline(table, "b"), table["mean"]
    assert found["diff"] == pytest.approx([a - b, 0, c - b])
    assert found["diff_low"][0] < TRUTH[::3].mean() - TRUTH[1::3].mean() < found["diff_high"][0]
    widths = table["high"] - table["low"]
    assert found["diff_high"][:2] - found["diff_low"][:2] == pytest.approx(
        [np.hypot(*widths[:2]), 0], abs=0.005
    )
    assert np.isnan([found["diff_low"][2], found["diff_high"][2]]).all()
    assert (
        table["needs"][:2] == [None, None] and table["needs"][2] == "5 more random gold items, or better 20"
    )
    with pytest.raises(InputError, match="baseline"):
        with_baseline(table, "d")


def test_a_tiny_group_is_asked_for_no_more_gold_than_it_has_items():
    assert estimate([give(job(), [0])], dict.fromkeys(range(3), "a")).table["needs"] == [
        "2 more random gold items"
    ]


def test_a_group_without_gold_is_on_the_scale_of_those_with_it():
    table = estimate([give(job(), range(0, 500, 4))], {item: item % 2 for item in range(500)}).table
    assert np.isnan(table["low"][1]) and table["mean"][1] == pytest.approx(TRUTH[1::2].mean(), abs=0.1)
