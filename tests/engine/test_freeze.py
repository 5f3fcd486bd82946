from dataclasses import replace

import numpy as np

from streamrasch.core.events import Event, Op, Outcome
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine
from tests.engine.crowds import SCALE, agreement, column, counts_of, crowd, digest, fitted, rate, send


def half_frozen():
    engine = fitted(crowd())
    engine.item_feed.pop_all()
    assert 100 < engine.freeze(2600) < 500
    return engine


def test_frozen_items_leave_but_their_share_of_the_counts_stays():
    whole, engine = fitted(crowd()), half_frozen()
    assert engine.n_items + engine.size().frozen_items == 600
    assert engine.n_ratings == 5 * engine.n_items
    assert (counts_of(engine) == counts_of(whole)).all()
    assert agreement(whole, engine) == 1
    ours, theirs = engine.worker_table(), whole.worker_table()
    assert (ours["n_ratings"] == theirs["n_ratings"]).all()
    assert np.allclose(ours["reliability"], theirs["reliability"], atol=1e-3)


def test_a_late_rating_is_refused_and_stores_nothing():
    engine = Engine.restore(half_frozen().snapshot())
    live = set(engine.item_table()["item"])
    frozen = next(f"i{i}" for i in range(600) if f"i{i}" not in live)
    before = digest(engine)
    assert send(engine, rate(frozen, "newcomer", 1, 9000)) == [Outcome.FROZEN]
    assert digest(engine) == before
    assert engine.item_feed.republish([frozen]) == []
    assert send(engine, Event(Op.FORGET, frozen), rate(frozen, "w1", 1)) == [Outcome.APPLIED, Outcome.FROZEN]
    assert engine.item_feed.pop_all()[1] == [frozen]


def test_live_items_still_take_corrections_and_bans():
    engine = half_frozen()
    item = engine.item_table()["item"][7]
    first, second = engine.explain(item)["worker"][:2]
    assert send(engine, rate(item, first, 5), Event(Op.BAN, worker=second)) == [
        Outcome.REPLACED,
        Outcome.APPLIED,
    ]
    assert column(engine.item_table(), "n_ratings")[item] == 3


def test_an_unpublished_item_waits():
    engine = Engine(SCALE)
    send(engine, rate("a", "w", 1, 5))
    assert engine.freeze(10) == 0
    engine.item_feed.pop_all()
    assert engine.freeze(10) == 1
    engine.settle()
    assert send(engine, rate("b", "w", 1, 20)) == [Outcome.APPLIED]
    assert engine.item_table()["item"] == ["b"]


def test_gold_waits_for_its_first_rating():
    engine = Engine(SCALE)
    send(engine, Event(Op.GOLD, "a", answer=1, ts=0))
    engine.item_feed.pop_all()
    assert engine.freeze(10) == 0


def test_frozen_cases_hold_no_ids():
    def frozen_cases(prefix):
        events = crowd(200)
        items, workers = (
            Ids.of([prefix + name for name in ids.texts()]) for ids in (events.item, events.worker)
        )
        engine = fitted(replace(events, item=items, worker=workers))
        send(engine, *(Event(Op.GOLD, f"{prefix}i{n}", answer=n % 5, ts=0) for n in range(30)))
        engine.settle()
        engine.item_feed.pop_all()
        engine.freeze(10**6)
        return engine._state.elsewhere["frozen"].cases

    cases = frozen_cases("")
    assert len(cases) == 30
    assert (cases == frozen_cases("another-")).all()
