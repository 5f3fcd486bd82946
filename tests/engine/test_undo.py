import numpy as np
import pytest

from streamrasch.core.errors import NotFound
from streamrasch.core.events import Event, Events, Op
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from tests.engine.crowds import SCALE, agreement, column, crowd, fitted, rate, send
from tests.support import read_rows, shared


def real(name, size):
    rows, scale = read_rows(shared(f"data/{name}/ratings.csv")), Scale(range(size))
    items, workers = (Ids.of([row[field] for row in rows]) for field in ("item", "worker"))
    events = Events.ratings(items, workers, np.array([scale.code(row["label"]) for row in rows]))
    return scale, events.take(np.random.default_rng(0).permutation(len(rows)))


def settled(scale, events):
    engine = Engine(scale)
    engine.apply(events)
    engine.settle()
    return engine


@pytest.mark.parametrize(
    "source", [lambda: (SCALE, crowd(2000)), lambda: real("age", 7), lambda: real("web", 5)]
)
def test_undoing_equals_a_fresh_fit_of_what_survives(source):
    scale, events = source()
    items, workers = np.array(events.item.texts()), np.array(events.worker.texts())
    banned, retracted = np.unique(workers)[::10], np.arange(len(events)) % 20 == 0
    engine, untouched = settled(scale, events), settled(scale, events)

    send(engine, *(Event(Op.BAN, worker=worker) for worker in banned))
    engine.settle()
    send(engine, *(Event(Op.UNBAN, worker=worker) for worker in banned))
    engine.settle()
    assert agreement(engine, untouched) >= 0.99
    assert agreement(engine, untouched, "n_ratings") == 1

    send(engine, *(Event(Op.BAN, worker=worker) for worker in banned))
    send(
        engine, *(Event(Op.RETRACT, *pair) for pair in zip(items[retracted], workers[retracted], strict=True))
    )
    engine.settle()
    fresh = settled(scale, events.take(~retracted & ~np.isin(workers, banned)))
    assert agreement(engine, fresh) >= 0.99
    assert agreement(engine, fresh, "n_ratings") == 1


def test_a_ban_republishes_exactly_the_items_that_it_touches():
    events = crowd()
    engine = fitted(events)
    engine.item_feed.pop_all()
    send(engine, Event(Op.BAN, worker="w3", since=2000))
    theirs = (np.array(events.worker.texts()) == "w3") & (events.ts >= 2000)
    assert sorted(engine.item_feed.pop_all()[0]["item"]) == sorted(events.item.take(theirs).texts())


def test_undoing_the_unseen_lists_only_the_banned_worker_and_is_remembered():
    engine = Engine(SCALE)
    send(
        engine,
        Event(Op.RETRACT, "a", "w", ts=5),
        Event(Op.FORGET, "b", ts=5),
        Event(Op.BAN, worker="x", ts=5),
    )
    assert engine.n_items == 0
    for table in (engine.worker_table(), engine.worker_feed.pop_due()):
        assert (table["worker"], table["verdict"], table["n_ratings"].tolist()) == (["x"], ["banned"], [0])
    send(engine, rate("a", "w", 1, 4), rate("b", "w", 1, 4), rate("c", "x", 1, 4))
    assert column(engine.item_table(), "status") == {"c": "unrated"}


def test_forgetting_erases_the_votes_and_gives_a_tombstone():
    engine, secret_ts = fitted(crowd()), 1_234_567_890_123
    send(engine, rate("secret", "w1", 2, secret_ts), rate("secret", "w2", 2, secret_ts))
    engine.settle()
    engine.item_feed.pop_all()
    send(engine, Event(Op.FORGET, "secret", ts=secret_ts + 1))
    table, forgotten = engine.item_feed.pop_all()
    assert (table["item"], forgotten) == ([], ["secret"])
    with pytest.raises(NotFound):
        engine.explain("secret")
    arrays = engine.snapshot().arrays
    assert secret_ts not in arrays["ledger.votes"]["ts"]
    traces = ("fit.loglik", "fit.responsibilities", "ledger.answers", "published.figures", "published.doubt")
    assert not any(arrays[name][-1].any() for name in traces)
