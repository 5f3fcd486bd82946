"""What a worker's report counts, and which votes it rests on."""

import numpy as np
import pytest

from streamrasch import Labeler
from streamrasch.core.events import Event, Op
from streamrasch.engine import Engine
from streamrasch.engine.workers.statistics import history_of
from streamrasch.messages.producer import with_times
from streamrasch.storage.migrations.to_3 import count_history
from tests.engine.crowds import SCALE, assignments, column, crowd, fitted, noisy, rate, ratings, send
from tests.engine.test_exchange import trade_until_quiet

COUNTS = ("n_ratings", "n_dont_know", "n_gold", "gold_accuracy")
SKIP = SCALE.size


def report(table, worker, names):
    return [column(table, name)[worker] for name in names]


def gold(item, answer):
    return Event(Op.GOLD, item, answer=answer)


def test_skips_and_gold_are_counted_in_any_order_and_reported_at_once():
    engine = Engine(SCALE)
    send(
        engine,
        gold("a", 1),
        *(rate(item, "w", answer) for item, answer in zip("abcde", [1, 2, SKIP, SKIP, 3], strict=True)),
    )
    assert report(engine.worker_feed.pop_due(), "w", COUNTS) == [3, 2, 1, 1]
    send(engine, gold("b", 3), gold("c", 0), gold("d", SKIP), gold("e", SKIP))
    assert report(engine.worker_feed.pop_due(), "w", COUNTS) == [3, 2, 4, 0.5]
    send(engine, Event(Op.FORGET, "b"), Event(Op.RETRACT, "d", "w"), gold("e", -1), rate("c", "w", 4))
    assert report(engine.worker_feed.pop_due(), "w", COUNTS) == [3, 0, 2, 0.5]


def test_the_history_equals_a_recount_after_any_events():
    random, engine = np.random.default_rng(0), Engine(SCALE)
    for op in random.choice(list(Op)[:6], 3000, p=[0.7, 0.08, 0.1, 0.03, 0.05, 0.04]):
        item, worker, answer = (int(random.integers(n)) for n in (30, 8, SKIP + 1))
        item, worker = (
            "" if op in (Op.BAN, Op.UNBAN) else f"i{item}",
            "" if op in (Op.GOLD, Op.FORGET) else f"w{worker}",
        )
        send(engine, Event(Op(op), item, worker, answer))
    kept, saved = history_of(engine._state, slice(None)), engine.snapshot()
    count_history(saved.arrays, SCALE.size)
    assert kept.any(axis=0).all() and (kept == history_of(Engine.restore(saved)._state, slice(None))).all()


def test_a_group_adds_up_its_shards_histories():
    events = crowd(100, 8)
    whole, shards = fitted(events), [Engine(SCALE), Engine(SCALE)]
    truths = [gold(f"i{n}", int(column(whole.item_table(), "label")[f"i{n}"])) for n in range(40)]
    for number, shard in enumerate(shards):
        shard.apply(events.take(np.array([int(item[1:]) % 2 == number for item in events.item.texts()])))
        send(shard, *truths[number::2], rate(f"skipped{number}", "w0", SKIP))
    send(whole, *truths, rate("skipped0", "w0", SKIP), rate("skipped1", "w0", SKIP))
    trade_until_quiet(shards)
    assert report(shards[1].worker_table(), "w0", COUNTS) == report(whole.worker_table(), "w0", COUNTS)


def test_a_banned_worker_keeps_their_history_even_once_it_is_frozen():
    engine, names = fitted(crowd(300, 10)), ("n_ratings", "reliability")
    before = report(engine.worker_feed.pop_due(), "w0", names)
    send(engine, Event(Op.BAN, worker="w0"))
    assert report(engine.worker_feed.pop_due(), "w0", ["verdict"]) == ["banned"]
    engine.settle()
    engine.item_feed.pop_all()
    assert engine.freeze(10**6) == 300
    assert report(engine.worker_table(), "w0", names) == pytest.approx(before, abs=0.03)
    send(engine, rate("new", "w0", 1))
    assert report(engine.worker_feed.pop_due(), "w0", ["n_ratings"]) == [before[0] + 1]
    send(engine, Event(Op.UNBAN, worker="w0"))
    assert report(engine.worker_feed.pop_due(), "w0", ["verdict"]) == ["ok"]


def test_items_that_nobody_else_rated_do_not_hide_the_shared_ones():
    engine = fitted(crowd(200, 6))
    engine.apply(ratings(range(1000, 3500), [0] * 2500, np.arange(2500) % 5))
    assert column(engine.worker_table(), "verdict")["w0"] == "ok"


def one_turns_random():
    random = np.random.default_rng(0)
    items, workers = assignments(random, 400, 6, 5)
    answers = noisy(random, random.integers(5, size=400)[items], 0.5)
    late = (workers == 0) & (np.arange(2000) >= 1400)
    answers[late] = random.integers(5, size=late.sum())
    return items, workers, answers


def test_rows_with_no_times_show_no_decline_even_when_sent():
    events = ratings(*one_turns_random())
    for untimed in (events, *with_times([events], 10**12)):
        assert "declined" not in fitted(untimed).worker_table()["verdict"]


def test_a_decline_is_dated():
    engine = fitted(ratings(*one_turns_random(), 10**12 + np.arange(2000)))
    engine.worker_feed.pop_due()
    dates = column(engine.worker_feed.dated_table(engine.worker_rows()), "declined_at")
    assert dates.pop("w0") - 10**12 == pytest.approx(1400, abs=50)
    assert set(dates.values()) == {None}


@pytest.mark.parametrize(("per_call", "declines"), [(1, True), (100, True), (2000, False)])
def test_the_librarys_calls_are_in_order_and_the_rows_of_one_are_not(per_call, declines, tmp_path):
    labeler, columns = Labeler("0..4"), np.array(one_turns_random())
    for call in np.split(columns, 2000 // per_call, axis=1):
        labeler.add(*call[:, 0].tolist()) if per_call == 1 else labeler.update(*call)
    labeler.settle()
    labeler.save(tmp_path)
    assert (column(Labeler.load(tmp_path).workers(), "verdict")["0"] == "declined") == declines


def guessers(seed):
    """The workers w0, w1 and w2 guess on 50, 60 and 75% of about 300 items."""
    random = np.random.default_rng(seed)
    items, workers = assignments(random, 900, 15, 5)
    answers = noisy(random, random.integers(5, size=900)[items], random.uniform(0.45, 0.85, 15)[workers])
    guesses = random.random(len(items)) < np.append([0.5, 0.6, 0.75], np.zeros(12))[workers]
    return ratings(items, workers, np.where(guesses, random.integers(5, size=len(items)), answers))


@pytest.mark.parametrize("seed", range(3))
def test_workers_who_often_guess_are_noisy_also_when_reported_in_slices(seed, monkeypatch):
    monkeypatch.setattr("streamrasch.engine.workers.report._SLICE_VOTES", 300)
    engine, published = fitted(guessers(seed)), {}
    for table in engine.worker_feed.due_reports():
        published |= column(table, "verdict")
    assert published == column(engine.worker_table(), "verdict")
    assert [published.pop("w0"), published.pop("w1")] == ["noisy"] * 2
    assert published.pop("w2") in ("noisy", "random")
    assert set(published.values()) == {"ok"}


def test_nobody_is_noisy_where_all_are_poor():
    random = np.random.default_rng(0)
    items, workers = assignments(random, 900, 15, 5)
    answers = noisy(random, random.integers(5, size=900)[items], 2.5)
    assert set(fitted(ratings(items, workers, answers)).worker_table()["verdict"]) == {"ok"}
