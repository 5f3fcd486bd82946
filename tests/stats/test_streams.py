"""Estimates on a stream whose items freeze."""

from dataclasses import replace

import numpy as np
import pytest

from bench.crowds import streams
from bench.crowds.datasets import Dataset
from bench.crowds.streams import BY, DAY, Stream
from streamrasch.core.errors import InputError
from streamrasch.core.events import Event, Events, Op, Outcome
from streamrasch.core.scale import Scale
from streamrasch.core.slices import finished
from streamrasch.engine import Engine, Sums
from streamrasch.stats import accuracy, estimate, estimating, review
from tests.engine.crowds import digest
from tests.stats.jobs import IN_ORDER, TRUTH, drawn, engine_of, freeze_all, give, job, tagged

ITEMS = np.arange(len(TRUTH))


def figures(table):
    return np.array([table[name] for name in ("n_items", "n_gold", "mean", "low", "high", "share_0")])


def add(engine, item, worker, answer, ts):
    events = Dataset(5, item, worker, answer, answer).events()
    engine.apply(replace(events, ts=np.broadcast_to(ts, len(item)).copy()))
    engine.item_feed.pop_all()


def two_tags():
    return give(tagged(job(), a=ITEMS % 2, b=ITEMS % 3), drawn(200))


@pytest.mark.slow
def test_intervals_hold_in_200_streams_whose_bias_changes():
    for kind, (held, width) in streams.coverage(200, streams.EXPERTS).items():
        assert held >= 0.92 and width < 0.35, kind


@pytest.mark.parametrize("by", [None, "a", "b", "a,b"])
def test_frozen_items_and_their_gold_count_as_they_did_in_memory(by):
    frozen = Engine.restore(freeze_all(two_tags(), groupings=[("a", "b")]).snapshot())
    assert figures(estimate([frozen], by).table) == pytest.approx(
        figures(estimate([two_tags()], by).table), abs=1e-4
    )


def test_a_cross_that_was_not_kept_has_figures_only_for_new_groups():
    engine = tagged(engine_of(IN_ORDER.take(IN_ORDER.item < 300)), a=ITEMS // 200, b=ITEMS % 2)
    freeze_all(engine).apply(IN_ORDER.take(IN_ORDER.item >= 300).events())
    tagged(engine, a=ITEMS // 200, b=ITEMS % 2)
    table, notes = estimate([engine], "a,b")
    assert table["n_items"].tolist() == [100] * 4 + [50] * 2 and "300 frozen" in notes[0]
    assert np.isnan(table["mean"]).tolist() == [True] * 4 + [False] * 2


def frozen_by_an_earlier_release(engine):
    meta, arrays = freeze_all(engine).snapshot()
    del meta["parts"]["frozen_sums"]
    return Engine.restore(
        (meta, {name: a for name, a in arrays.items() if not name.startswith("frozen_sums")})
    )


def test_gold_that_an_earlier_release_froze_still_checks_the_labels():
    engine = frozen_by_an_earlier_release(give(engine_of(IN_ORDER.take(IN_ORDER.item < 300)), ITEMS[:300:4]))
    assert accuracy([engine]).n_gold == 75
    engine.apply(IN_ORDER.take(IN_ORDER.item >= 300).events())
    checked = accuracy([freeze_all(give(engine, ITEMS[300::4]))])
    assert checked.n_gold == 125
    assert checked.accuracy == pytest.approx(accuracy([give(job(), ITEMS[::4])]).accuracy, abs=0.05)


def test_a_group_that_one_shard_could_not_name_has_no_partial_figure():
    shards = [Engine(Scale(range(5))) for _ in range(2)]
    for shard, item in zip(shards, [np.arange(1200), np.arange(2399, 1199, -1)], strict=True):
        add(shard, item, item % 3, item % 5, 1)
        tagged(shard, first=item.min(), user=np.sort(item) % 1200)
    table = estimate(shards, "user").table
    assert table["n_items"].tolist() == [2] * 800 + [800] and table["group"][-1] == "other"


def test_items_that_an_earlier_release_froze_leave_no_figure():
    engine = frozen_by_an_earlier_release(engine_of(IN_ORDER.take(IN_ORDER.item < 300)))
    engine.apply(IN_ORDER.take(IN_ORDER.item >= 300).events())
    table = estimate([freeze_all(tagged(engine, a=ITEMS % 2))]).table
    assert table["n_items"][0] == 500 and np.isnan(table["mean"][0]) and "replay" in table["needs"][0]
    assert np.isfinite(estimate([engine], "a").table["mean"]).all()


def test_frozen_items_are_still_corrected_for_who_rated_what():
    """Each day a harsher judge takes the place of the longest serving one, and the items stay as they are."""
    engine, random = Engine(Scale(range(5))), np.random.default_rng(0)
    engine.set_window(DAY)
    for day in range(6):
        item, worker = 900 * day + np.arange(2700) // 3, day + np.arange(2700) % 3
        answer = np.rint(2.7 - 0.2 * worker + 0.5 * random.normal(size=len(item))).clip(0, 4)
        add(engine, item, worker, answer.astype(int), day * DAY + 1)
        engine.freeze(day * DAY + 2)
    means = estimate([engine], "window").table["mean"]
    assert engine.n_items == 0 and np.ptp(means) < 0.08  # the plain averages fall by 1
    assert means.mean() == pytest.approx(2, abs=0.03)


def test_memory_stays_level_and_the_newest_windows_keep_their_names(monkeypatch):
    monkeypatch.setattr("streamrasch.engine.estimates.summing._MEMBERS_KEPT", 2)  # so that these few reach it
    engine, sizes = Engine(Scale(range(5))), []
    engine.set_window(1000)
    for item in np.arange(8000).reshape(4, -1):
        tagged(engine, first=item[0], trace=item, user=item % 1500)
        add(engine, item, item % 3, item % 5, 500 * item + 1)
        freeze_all(engine)
        sizes.append(engine.size().bytes - 8 * engine.n_frozen)
    assert sizes[-1] < 1.1 * sizes[1]
    windows, users = (estimate([engine], by).table for by in ("window", "user"))
    assert windows["group"][0] == "1970-01-01T00:50:00Z" and windows["n_items"].tolist() == [2] * 1000 + [
        6000
    ]
    assert users["group"] == [*map(str, range(1000)), "other"]
    assert users["n_items"].tolist() == [6] * 500 + [5] * 500 + [2500]


def test_gold_from_the_first_day_says_nothing_of_the_rest():
    stream = Stream(0).run(lambda stream, day: day or stream.review(100))
    whole, releases = (estimate([stream.engine], by).table for by in (None, "release"))
    assert np.isnan([*whole["low"], *releases["low"]]).all() and np.isfinite(releases["mean"]).all()
    assert "83% of its items" in whole["needs"][0] and "more random gold" in releases["needs"][2]


def test_a_group_that_can_get_no_more_gold_says_so():
    assert "all its items are frozen" in estimate([freeze_all(job())]).table["needs"][0]


def test_gold_that_favours_one_value_of_a_tag_does_not_bias_another_tag():
    version, language = ITEMS % 4 == 0, ITEMS % 3 == 0
    truth = np.where(version, 4, TRUTH)
    engine = tagged(job(), version=version, language=language)
    freeze_all(give(engine, ITEMS[version | (ITEMS % 5 == 0)], truth=truth))
    table = estimate([engine], "language").table
    means = [truth[language == (name == "True")].mean() for name in table["group"]]
    assert (
        (table["low"] < means).all()
        and (means < table["high"]).all()
        and (table["high"] - table["low"] < 0.5).all()
    )


def test_a_drawn_item_waits_for_the_expert_but_not_for_ever():
    engine = tagged(Engine(Scale(range(5))), release=ITEMS % 2)
    add(engine, IN_ORDER.item, IN_ORDER.worker, IN_ORDER.answer, DAY)
    listed = review([engine], 60, "random", BY)["item"]
    assert engine.freeze(2 * DAY, 1, BY, wait_ms=DAY) > 300
    outcomes = engine.apply(Events.of([Event(Op.GOLD, item, answer=1, ts=2 * DAY) for item in listed[:40]]))
    assert (outcomes == Outcome.APPLIED).all()
    engine.item_feed.pop_all()
    engine.freeze(2 * DAY + 1, DAY + 1, BY, wait_ms=DAY)
    assert engine.n_items == 0


def test_nothing_waits_in_a_job_without_groups_or_random_gold():
    assert freeze_all(job(), wait_ms=2**60).n_items == 0


def test_a_waiting_item_keeps_the_prediction_that_its_neighbours_froze_with():
    engine = freeze_all(tagged(job(), release=ITEMS % 2), groupings=BY, wait_ms=2**60)
    waiting = engine.item_table()["item"]
    engine.apply(Events.of([Event(Op.RATE, item, f"late{n}", 0) for item in waiting for n in range(9)]))
    table = estimate([give(engine, waiting)]).table
    assert len(waiting) > 100 and table["low"][0] < TRUTH.mean() < table["high"][0] < TRUTH.mean() + 0.2
    engine.apply(Events.of([Event(Op.FORGET, item) for item in waiting]))
    engine.freeze(0)
    assert not len(engine.snapshot().arrays["frozen_sums.pinned"])


def test_a_checkpoint_changes_nothing():
    def restarting(stream, day):
        stream.engine = Engine.restore(stream.engine.snapshot())
        streams.in_bursts(stream, day)

    assert digest(Stream(1).run(restarting, 4).engine) == digest(Stream(1).run(streams.in_bursts, 4).engine)


def test_sums_begin_again_after_a_freeze_and_can_be_sent():
    engine = two_tags()
    slices = engine.summing([("a",)])
    for _ in range(20):
        next(slices)
    freeze_all(engine)
    data = finished(slices).to_bytes()
    table = finished(estimating([Sums.from_bytes(data, 5)], engine.scale, ("a",))).table
    assert figures(table) == pytest.approx(figures(estimate([two_tags()], "a").table), abs=1e-4)
    for broken, n_levels in [(data[:-20], 5), (b"", 5), (data, 4)]:
        with pytest.raises(InputError):
            Sums.from_bytes(broken, n_levels)


def test_thinned_gold_leaves_a_small_group_its_own():
    engine = give(tagged(job(), a=ITEMS % 25 == 0), ITEMS[(ITEMS % 25 == 0) | (ITEMS % 5 > 0)])
    sums = finished(engine.summing([("a",)])).thinned(200)
    table = finished(estimating([sums], engine.scale, ("a",))).table
    assert (
        dict(zip(table["group"], table["n_gold"], strict=True))["True"] >= 18 and table["n_gold"].sum() == 200
    )
    assert (np.isfinite(table["low"])).all()
