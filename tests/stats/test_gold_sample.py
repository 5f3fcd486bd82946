from dataclasses import replace

import numpy as np

from bench.crowds.experiments import predict
from bench.crowds.recipes import rounded
from streamrasch.report import findings
from streamrasch.stats import accuracy, estimate, review
from streamrasch.stats.gold_sample import TAKEN_AS_RANDOM
from tests.stats.jobs import IN_ORDER, LENIENT, TRUTH, drawn, engine_of, give, job


def opening(facts):
    return "".join(
        part for paragraph in facts["summary"] for part in paragraph["parts"] if isinstance(part, str)
    )


def test_a_sample_that_the_job_has_outgrown_gives_no_interval_until_it_is_refilled():
    engine = engine_of(IN_ORDER.take(IN_ORDER.item < 125))
    give(engine, review([engine], 50)["item"])
    engine.apply(IN_ORDER.take(IN_ORDER.item >= 125).events())
    engine.settle()
    table = estimate([engine]).table
    assert (
        np.isnan(table["low"][0])
        and "sample has missed" in table["needs"][0]
        and accuracy([engine]).n_gold < 5
    )
    more = review([engine], 50)
    new = [
        int(item) >= 125 for item, kind in zip(more["item"], more["sample"], strict=True) if kind == "random"
    ]
    assert len(new) >= 37 and all(new)  # the new items' share of 50
    table = estimate([give(engine, more["item"], more["sample"])]).table
    assert table["n_gold"][0] >= 50 and table["low"][0] < TRUTH.mean() < table["high"][0]


def test_unmarked_gold_on_the_first_rows_is_refused():
    table, notes = estimate([give(engine_of(IN_ORDER), range(80), "")])
    assert np.isnan(table["low"][0]) and not any("raters' own" in note for note in notes)


def test_every_output_says_that_unmarked_gold_only_looks_random():
    engine = give(job(), drawn(80), "")
    for text in (estimate([engine]).notes, accuracy([engine]).summary(), opening(findings("", [engine]))):
        assert TAKEN_AS_RANDOM in text
    assert TAKEN_AS_RANDOM not in accuracy([give(job(), drawn(80))]).summary()


def test_unmarked_gold_that_only_confirms_labels_is_refused():
    data = rounded(TRUTH, noise=0.8)
    engine, places = engine_of(data), drawn(150)
    labels = predict(data, engine).probs.argmax(axis=1)
    assert accuracy([give(engine, places, "", truth=labels)]).n_gold < 5


def test_an_item_off_the_scale_is_right_only_if_the_crowd_has_it_so():
    truth = np.where(TRUTH == 0, 5, TRUTH)
    noticed = replace(LENIENT, answer=np.where(truth[LENIENT.item] == 5, 5, LENIENT.answer))
    missed, found, imagined = (
        accuracy([give(engine_of(data), drawn(150), truth=gold)])
        for data, gold in [(LENIENT, truth), (noticed, truth), (noticed, TRUTH)]
    )
    assert missed.n_gold == found.n_gold == 150
    assert max(missed.accuracy, imagined.accuracy) < found.accuracy - 0.15


def test_equal_gold_from_unequal_groups_is_weighted_for_the_whole():
    groups = {str(item): "ab"[item >= 50] for item in range(500)}
    truth = np.where(np.arange(500) < 50, 4, TRUTH)
    engine = give(engine_of(LENIENT), [*range(50), *range(50, 500, 9)], truth=truth)
    overall = findings("", [engine], groups)["overall"]
    assert overall["low"] < truth.mean() < overall["high"] < overall["low"] + 0.5


def test_a_group_that_fools_the_raters_keeps_its_own_variance_and_thin_groups_are_noted():
    truth = np.where(np.arange(500) % 20 == 0, 4, TRUTH)
    engine = give(job(), range(500)[::3], truth=truth)
    table, notes = estimate([engine], {item: item % 10 for item in range(500)})
    widths = table["high"] - table["low"]
    assert widths[0] > 2 * np.median(widths) and "under 20" in notes[0]


def test_the_report_gives_a_baseline_and_spares_a_worker_whom_gold_bears_out():
    truth = np.where(np.arange(500) % 10, 4, TRUTH)
    data = rounded(TRUTH, noise=0.5, n_workers=6)
    data = replace(data, answer=np.where(data.worker == 0, 4, data.answer))
    facts = findings("", [give(engine_of(data), drawn(100), truth=truth)])
    assert facts["workers"]["n_cleared"] == 1 and "constant" not in facts["workers"]["doubted"]
    assert "with a median of" in opening(facts) and "commonest level" in opening(facts)
