from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrasch import InputError, Labeler
from streamrasch.core.events import ARRIVAL, NO_TS, Event, Events, Op, Outcome
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine
from streamrasch.stats.simulate import Panel
from tests.engine.crowds import SCALE, crowd, digest, fitted, rate, send


def register(item, ts=NO_TS):
    return Event(Op.REGISTER, item, ts=ts)


def waiting(engine):
    return engine.registered().texts()


def test_registering_changes_neither_the_fit_nor_the_topic():
    events, engine = crowd(), Engine(SCALE)
    engine.apply(Events.registrations(Ids.of([f"i{n}" for n in range(900)])))
    assert not engine.item_feed.n_due and engine.settled
    engine.apply(events)
    engine.settle()
    assert waiting(engine) == [f"i{n}" for n in range(600, 900)]
    assert engine.next_items(2) == ["i600", "i601"]
    ours, plain = engine.snapshot().arrays, fitted(events).snapshot().arrays
    assert all(ours[name].tobytes() == array.tobytes() for name, array in plain.items())


def test_only_a_rating_gold_or_a_later_forget_ends_the_wait():
    engine = Engine(SCALE)
    send(engine, *(register(item, 50) for item in ("rated", "gold", "gone-for-good", "retracted", "anew")))
    send(engine, rate("rated", "w", 1), Event(Op.GOLD, "gold", answer=1), Event(Op.RETRACT, "retracted", "w"))
    send(engine, Event(Op.FORGET, "gone-for-good", ts=60), Event(Op.FORGET, "anew", ts=40))
    engine = Engine.restore(engine.snapshot())
    assert send(engine, register("gone-for-good", 50), register("rated", 70)) == [
        Outcome.STALE,
        Outcome.APPLIED,
    ]
    assert waiting(engine) == ["retracted", "anew"]
    assert not any(b"gone-for-good" in array.tobytes() for array in engine.snapshot().arrays.values())
    send(engine, register("gone-for-good", 61))
    assert engine.remaining().registered == 3


def test_a_waiting_item_never_freezes_and_a_frozen_one_never_waits():
    engine = Engine(SCALE)
    send(engine, register("a", 1), register("b", 1), rate("a", "w", 1, 2))
    engine.item_feed.pop_all()
    assert engine.freeze(100) == 1
    assert send(engine, register("a", 200), rate("b", "w", 1, 200), register("c")) == [Outcome.APPLIED] * 3
    assert waiting(engine) == ["c"] and engine.remaining()[:3] == (3, 1, 1)


ANY_EVENT = st.builds(
    lambda op, item, ts: Event(op, item, "w" * (op <= Op.RETRACT), 1 if op in (Op.RATE, Op.GOLD) else -1, ts),
    st.sampled_from([Op.REGISTER, Op.REGISTER, Op.FORGET, Op.RATE, Op.RETRACT, Op.GOLD]),
    st.sampled_from("abc"),
    st.integers(NO_TS, 3),
)


@given(st.lists(ANY_EVENT, max_size=12))
def test_batches_make_no_difference(events):
    whole, singly = Engine(SCALE), Engine(SCALE)
    assert send(whole, *events) == [outcome for event in events for outcome in send(singly, event)]
    assert digest(whole) == digest(singly)
    assert whole.remaining().registered == len(waiting(whole))
    assert not set(waiting(whole)) & set(whole.item_table()["item"])


def test_the_ratings_needed_follow_what_items_have_taken():
    engine = Engine(SCALE, max_ratings=4)
    send(engine, *(rate(f"i{i}", f"w{w}", 5) for i in range(500) for w in range(4)), register("new"))
    engine.item_feed.pop_all()
    assert engine.remaining() == (501, 500, 1, 4)
    scores = Engine(SCALE, "rasch", max_ratings=200)
    send(scores, rate("a", "w", 1), register("b"))
    assert scores.remaining().ratings_needed == 399


def test_the_ratings_needed_hold_up_in_the_middle_of_a_job():
    """The queue has then given the hardest items the most ratings, and few of those are finished."""
    panel, engine = Panel(SCALE.size, n_items=200, n_workers=20, bad_share=0.2), Engine(SCALE)
    engine.apply(Events.registrations(Ids.of(panel.items)))
    forecasts = []
    while not forecasts or forecasts[-1][0].finished < 200:
        for worker in panel.workers[len(forecasts) % 2 :: 2]:
            if items := engine.next_items(10, worker):
                answers = panel.answers(worker, items, 0)
                engine.apply(Events.ratings(Ids.of(items), Ids.of([worker] * len(items)), answers))
            engine.item_feed.pop_due()
        engine.settle()
        engine.item_feed.pop_all()
        forecasts.append((engine.remaining(), engine.n_ratings))
    ratios = [r.ratings_needed / (engine.n_ratings - n) for r, n in forecasts if 20 <= r.finished <= 150]
    assert len(ratios) > 1 and all(0.6 < ratio < 1.5 for ratio in ratios), ratios


def test_the_library_registers_and_offers_nothing_to_a_banned_worker(tmp_path):
    labeler = Labeler("1..3")
    labeler.register(np.array([7, 8, 9]))
    labeler.add(8, "ann", 1)
    labeler.ban("bo")
    with pytest.raises(InputError, match="position 1"):
        labeler.register(["fine", ""])
    with pytest.raises(InputError, match="sequence"):
        labeler.register("photo")
    labeler.register([])
    labeler.save(tmp_path)
    labeler = Labeler.load(tmp_path)
    assert [labeler.next_items(5, worker) for worker in ("ann", "bo", "cy")] == [
        ["7", "9"],
        [],
        ["7", "9", "8"],
    ]
    assert labeler.labels()["item"] == ["8"]


@pytest.mark.parametrize("undoing", [Event(Op.FORGET, "x", ts=2), Event(Op.RETRACT, "x", "w", ts=2)])
def test_the_row_that_an_undoing_left_does_not_freeze_while_its_item_waits(undoing):
    engine = Engine(SCALE)
    send(engine, register("x", 1), undoing, register("x", 3), register("y", 1), Event(Op.FORGET, "y", ts=2))
    engine.item_feed.pop_all()
    engine = Engine.restore(engine.snapshot())
    assert engine.freeze(100) == 1
    assert Engine.restore(engine.snapshot()).remaining()[:3] == (1, 0, 1)
    assert send(engine, rate("x", "v", 1, 200)) == [Outcome.APPLIED]


@pytest.mark.parametrize("is_untimed", [False, True])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_registration_outlives_an_earlier_forget_in_any_order_of_reading(order, is_untimed):
    engine, events = Engine(SCALE), [rate("x", "w", 1, 1), Event(Op.FORGET, "x", ts=5), register("x", 10)]
    for n in order:
        engine.apply(Events.of([events[n]]), arrivals=np.array([(events[n].ts, n + 1, is_untimed)], ARRIVAL))
        engine = Engine.restore(engine.snapshot())
    assert waiting(engine) == ["x"]


def test_an_untimed_forget_erases_a_registration_before_it_in_its_partition():
    engine, events = Engine(SCALE), Events.of([register("x", 10), Event(Op.FORGET, "x", ts=5)])
    engine.apply(events, arrivals=np.array([(4, 1, False), (5, 1, True)], ARRIVAL))
    assert waiting(engine) == []
