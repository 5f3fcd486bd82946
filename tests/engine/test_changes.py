"""What is published, and what a small change to a large state costs."""

from itertools import islice

import numpy as np
import pytest

from streamrasch.engine import Engine
from streamrasch.engine.update.settle import ITEM_TOLERANCE
from tests.engine.crowds import SCALE, column, crowd, fitted, rate, send


def drain(engine, topic):
    rescan = engine.item_feed.rescan(lambda: True)
    while engine.item_feed.n_pending:
        if engine.item_feed.needs_rescan:
            next(rescan, None)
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
    before = engine._state.schedule.full_settles
    send(engine, *(rate(f"new{i}", f"w{i}", 2) for i in range(10)))
    assert not list(engine.settling()) and engine.settled
    assert engine._state.schedule.full_settles == before
    assert len(engine.item_feed.pop_all()[0]["item"]) < 50


def test_a_new_bad_worker_is_discounted_without_a_full_refit():
    engine = fitted(crowd(20_000))
    before = engine._state.schedule.full_settles
    send(engine, rate("first", "lazy", 4), *(rate(f"i{i}", "lazy", 4) for i in range(80)))
    trusting = engine.explain("first")["shift"][0]
    engine.settle()
    assert engine._state.schedule.full_settles == before
    assert abs(engine.explain("first")["shift"][0]) < 0.7 * trusting


def test_a_new_target_republishes_the_items_whose_status_changes():
    engine = fitted(crowd())
    before = column(engine.item_feed.pop_all()[0], "status")
    engine.set_limits(0.6, engine.settings.max_ratings)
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
    m_steps = engine._state.schedule.m_steps
    # Input that ends on an M step leaves no item marked as changed.
    while engine._state.schedule.m_steps == m_steps:
        send(engine, rate(*next(corrections)))
    assert not engine._state.items["changes"].any()
    engine.settle()
    assert engine._state.schedule.items_moved <= ITEM_TOLERANCE * engine.n_items


def test_a_catalog_s_masks_do_not_change_under_its_reader():
    engine = fitted(crowd())
    catalog = engine.item_feed.catalog()
    engine.item_feed.pop_all()
    assert not catalog.is_listed.any() and not catalog.status.any()
    assert engine.item_feed.catalog().is_listed.all()


def test_a_lenient_rescan_lets_an_item_on_a_border_be_and_a_strict_one_does_not():
    engine = fitted(crowd())
    feed = engine.item_feed
    engine.set_limits(float(np.median(engine.item_table()["confidence"])), engine.settings.max_ratings)
    table = feed.pop_all().table
    just_done = min(
        c for c, status in zip(table["confidence"], table["status"], strict=True) if status == "done"
    )
    engine.set_limits(just_done + 1e-4, engine.settings.max_ratings)
    assert feed.n_pending == 600
    list(feed.rescan(lenient=True))
    assert (feed.n_due, feed.was_lenient) == (0, True)
    assert set(feed.pop_all().table["status"]) == {"open"}


def test_new_ratings_are_taken_ahead_of_items_that_only_moved():
    engine = fitted(crowd())
    engine.item_feed.pop_all()
    engine.set_limits(0.5, engine.settings.max_ratings)
    list(engine.item_feed.rescan())
    send(engine, rate("new", "w1", 2))
    assert engine.item_feed.pop_due(10, moved_too=False).table["item"] == ["new"]
    assert engine.item_feed.has_moved


def test_a_pass_over_the_workers_ends_however_fast_they_change():
    engine, reported = fitted(crowd()), []
    for n, table in enumerate(islice(engine.worker_feed.due_reports(lambda: True), 30)):
        reported += table["worker"]
        send(engine, *(rate(f"new{n}", f"w{worker}", 2) for worker in range(30)))
    assert 0 < n < 29 and len(reported) == len(set(reported)) == 30


def test_a_rescan_counts_only_once_it_is_whole_and_only_for_the_fit_that_it_began_with():
    engine = fitted(crowd(8_000))
    feed = engine.item_feed
    feed.pop_all()
    assert not feed.needs_rescan
    engine.update_beliefs()
    rescan = feed.rescan(lambda: True)
    next(rescan)
    assert 0 < feed.n_pending < 8_000
    assert Engine.restore(engine.snapshot()).item_feed.n_pending == 8_000
    engine.update_beliefs()
    list(rescan)
    assert feed.needs_rescan and feed.n_pending == 8_000


def test_reading_moves_neither_counter_and_a_rating_moves_only_the_revision():
    engine = fitted(crowd())
    version, revision = engine.fit_version, engine.revision
    engine.item_feed.pop_all(), engine.worker_feed.pop_due(), engine.next_items(3), engine.settle()
    assert (engine.fit_version, engine.revision) == (version, revision)
    send(engine, rate("new", "w1", 2))
    assert engine.fit_version == version and engine.revision > revision
    engine.settle()
    assert engine.fit_version > version
