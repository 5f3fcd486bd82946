"""What is published, and what a small change to a large state costs."""

import numpy as np
import pytest

from streamrasch.engine import Engine, Stopping
from streamrasch.engine.settling import ITEM_TOLERANCE
from tests.engine.crowds import SCALE, column, crowd, fitted, rate, send


def drain(engine, topic):
    while engine.item_feed.n_pending:
        if engine.item_feed.needs_rescan:
            engine.item_feed.check(500)
        table, _ = engine.item_feed.pop_due(200)
        assert len(table["item"]) <= 200
        topic |= zip(
            table["item"], zip(table["label"], table["status"], table["probs"], strict=True), strict=True
        )


@pytest.mark.parametrize("n_items", [600, 8000])
def test_the_topic_ends_close_to_the_state(n_items):
    events, engine, topic = crowd(n_items), Engine(SCALE), {}
    for part in [*np.array_split(np.arange(len(events) - 10), 9), slice(-10, None)]:
        engine.apply(events.take(part))
        drain(engine, topic)
        engine.settle()
    drain(engine, topic)
    table = engine.item_table()
    labels, status, probs = zip(*map(topic.get, table["item"]), strict=True)
    assert (list(labels), list(status)) == (table["label"], table["status"])
    assert np.abs(probs - table["probs"]).max() <= 0.05


def test_a_few_ratings_cause_no_full_refit():
    engine = fitted(crowd(20_000))
    engine.item_feed.pop_all()
    before = engine.state.schedule.full_settles
    send(engine, *(rate(f"new{i}", f"w{i}", 2) for i in range(10)))
    assert engine.settle_slice()
    assert engine.state.schedule.full_settles == before
    assert len(engine.item_feed.pop_all()[0]["item"]) < 50


def test_a_new_bad_worker_is_discounted_without_a_full_refit():
    engine = fitted(crowd(20_000))
    before = engine.state.schedule.full_settles
    send(engine, rate("first", "lazy", 4), *(rate(f"i{i}", "lazy", 4) for i in range(80)))
    trusting = engine.explain("first")["shift"][0]
    engine.settle()
    assert engine.state.schedule.full_settles == before
    assert abs(engine.explain("first")["shift"][0]) < 0.7 * trusting


def test_a_new_target_republishes_the_items_whose_status_changes():
    engine = fitted(crowd())
    before = column(engine.item_feed.pop_all()[0], "status")
    engine.stopping = Stopping(target=0.6)
    after = column(engine.item_feed.pop_all()[0], "status")
    assert after
    assert {(before[item], status) for item, status in after.items()} == {
        ("open", "done"),
        ("needs_expert", "done"),
    }


def test_republishing_names_the_items_that_are_not_held():
    engine = fitted(crowd())
    engine.item_feed.pop_all()
    assert len(engine.worker_feed.pop_due()["worker"]) == 30
    assert engine.worker_feed.pop_due()["worker"] == []
    assert engine.item_feed.republish(["i5", "never"]) == ["never"]
    engine.worker_feed.republish(["w2", "nobody"])
    assert engine.item_feed.pop_all()[0]["item"] == ["i5"]
    assert engine.worker_feed.pop_due()["worker"] == ["w2"]


def test_a_single_engine_never_settles_as_loosely_as_a_round_of_a_group():
    events = crowd()
    engine = fitted(events)
    corrections = zip(events.item.texts(), events.worker.texts(), (events.answer + 1) % 5, strict=True)
    m_steps = engine.state.schedule.m_steps
    while (
        engine.state.schedule.m_steps == m_steps
    ):  # input that ends on an M step leaves no item marked as changed
        send(engine, rate(*next(corrections)))
    assert not engine.state.items["changes"].any()
    engine.settle()
    assert engine.state.schedule.items_moved <= ITEM_TOLERANCE * engine.n_items


def test_a_catalog_s_masks_do_not_change_under_its_reader():
    engine = fitted(crowd())
    catalog = engine.item_feed.catalog()
    engine.item_feed.pop_all()
    assert not catalog.is_listed.any() and not catalog.status.any()
    assert engine.item_feed.catalog().is_listed.all()


def test_a_lenient_check_lets_an_item_on_a_border_be_and_a_strict_one_does_not():
    engine = fitted(crowd())
    feed = engine.item_feed
    engine.stopping = Stopping(target=float(np.median(engine.item_table()["confidence"])))
    table = feed.pop_all().table
    just_done = min(
        c for c, status in zip(table["confidence"], table["status"], strict=True) if status == "done"
    )
    engine.stopping = Stopping(target=just_done + 1e-4)
    assert feed.n_pending == 600
    assert feed.check(lenient=True)
    assert (feed.n_due, feed.was_lenient) == (0, True)
    assert set(feed.pop_all().table["status"]) == {"open"}


def test_new_ratings_are_taken_ahead_of_items_that_only_moved():
    engine = fitted(crowd())
    engine.item_feed.pop_all()
    engine.stopping = Stopping(target=0.5)
    engine.item_feed.check()
    send(engine, rate("new", "w1", 2))
    assert engine.item_feed.pop_due(10, moved_too=False).table["item"] == ["new"]
    assert engine.item_feed.has_moved


def test_a_pass_over_the_workers_ends_however_fast_they_change():
    engine, reported = fitted(crowd()), []
    for n in range(30):
        reported += engine.worker_feed.take(most_votes=300)["worker"]
        send(engine, *(rate(f"new{n}", f"w{worker}", 2) for worker in range(30)))
        if not engine.worker_feed.under_way:
            break
    assert n > 1 and len(reported) == len(set(reported)) == 30
