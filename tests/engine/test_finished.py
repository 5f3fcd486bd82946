"""`finished` follows from the votes and the fit, seldom goes back, and stops random gold as it does other items."""

import numpy as np
import pytest

from streamrasch import stats
from streamrasch.core.events import Event, Events, Op, Sample
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine
from streamrasch.stats.simulate import Panel
from tests.engine.crowds import SCALE, agreement, column, crowd, digest, fitted, rate, ratings, send

N_ITEMS = 300


def half_done():
    engine = fitted(crowd(N_ITEMS, per_item=5))
    engine.set_limits(float(np.median(engine.item_table()["confidence"])), engine.settings.max_ratings)
    return engine


def surest_item(engine):
    confidence = column(engine.item_table(), "confidence")
    return max(confidence, key=confidence.get)


class QueuedJob:
    """Workers take turns at the queue until it is empty. The expert labels `n_gold` items at two votes an item."""

    def __init__(self, bad_share, n_gold=0, n_items=1500, seed=0):
        panel = self.panel = Panel(SCALE.size, n_items, n_workers=30, bad_share=bad_share, seed=seed)
        engine = self.engine = Engine(SCALE)
        self.log, self.reopened, finished = [], set(), set()
        self.apply(Events.registrations(Ids.of(panel.items)))
        while len(finished) < len(panel.items):
            for worker in panel.workers:
                engine.item_feed.pop_due()
                items = engine.next_items(n_items // 60, worker)
                answers = panel.answers(worker, items, progress=0)
                self.apply(Events.ratings(Ids.of(items), Ids.of([worker] * len(items)), answers))
            if n_gold and engine.n_ratings >= 2 * len(panel.items):
                truth = dict(zip(panel.items, panel.truth.tolist(), strict=True))
                drawn, n_gold = stats.review([engine], n_gold, "random")["item"], 0
                self.apply(
                    Events.of([Event(Op.GOLD, i, answer=truth[i], sample=Sample.RANDOM) for i in drawn])
                )
            engine.settle()
            engine.item_feed.pop_all()
            now = {item for item, is_so in column(engine.item_table(), "finished").items() if is_so}
            self.reopened, finished = self.reopened | (finished - now), now

    def apply(self, events):
        self.log.append(events)
        self.engine.apply(events)

    def copy(self):
        return Engine.restore(self.engine.snapshot())


@pytest.fixture(scope="module")
def job():
    return QueuedJob(bad_share=0.4)


def test_few_items_go_back_to_the_queue(job):
    assert len(job.reopened) <= 0.1 * len(job.panel.items)


def test_one_pass_over_the_same_events_finishes_the_same_items(job):
    again = Engine(SCALE)
    for events in job.log:
        again.apply(events)
    again.settle()
    assert agreement(job.engine, again, "finished") >= 0.99


def test_a_ban_and_an_unban_leave_a_complete_job_complete(job):
    engine, n_reopened = job.copy(), 0
    for worker in job.panel.workers[:6]:
        send(engine, Event(Op.BAN, worker=worker))
        engine.settle()
        n_reopened += np.sum(~engine.item_feed.pop_all().table["finished"])
        engine = Engine.restore(engine.snapshot())
        send(engine, Event(Op.UNBAN, worker=worker))
        engine.settle()
        engine.item_feed.pop_all()
        assert engine.item_table()["finished"].all() and engine.remaining().finished == engine.n_items
    assert n_reopened > 100


def test_an_item_that_only_just_reaches_the_target_is_finished_again_after_an_unban():
    complete = fitted(crowd(N_ITEMS, per_item=3))
    complete.set_limits(
        float(complete.item_table()["confidence"].min()) - 1e-6, complete.settings.max_ratings
    )
    n_short = 0
    for worker in (f"w{n}" for n in range(10)):
        engine = Engine.restore(complete.snapshot())
        for op in (Op.BAN, Op.UNBAN):
            send(engine, Event(op, worker=worker))
            engine.settle()
        table = engine.item_table()
        assert table["finished"].all()
        n_short += table["confidence"].min() < engine.settings.target
    assert n_short  # the fit does not come back exactly


def test_a_second_batch_leaves_the_first_finished(job):
    engine = job.copy()
    engine.apply(ratings(range(3000), np.arange(3000) % 30, np.arange(3000) % 5))
    assert engine.item_table()["finished"][: len(job.panel.items)].mean() >= 0.9


@pytest.mark.slow
def test_early_random_gold_is_rated_as_the_rest_and_checks_the_final_labels():
    """One sample is a few points out by chance, so this takes the mean over jobs."""
    gaps = []
    for seed in range(16):
        job = QueuedJob(bad_share=0.3, n_gold=100, n_items=900, seed=seed)
        table, check = job.engine.item_table(), stats.accuracy([job.engine])
        is_gold, truth = (
            np.array(table["status"]) == "gold",
            job.panel.truth[job.panel.rows_of(table["item"])],
        )
        accuracy = np.mean((table["probs"].argmax(axis=1) == truth)[~is_gold])
        assert check.n_gold == 100
        gaps.append(
            [
                table["n_ratings"][is_gold].mean() - table["n_ratings"][~is_gold].mean(),
                check.accuracy - accuracy,
                table["confidence"][~is_gold].mean() - accuracy,
                stats.estimate([job.engine]).table["mean"][0] - truth.mean(),
            ]
        )
    assert (np.abs(np.mean(gaps, axis=0)) <= [0.3, 0.025, 0.02, 0.03]).all()


@pytest.mark.parametrize(("sample", "is_offered"), [("RANDOM", True), ("PICKED", False), ("UNMARKED", False)])
def test_only_random_gold_stays_in_the_queue(sample, is_offered):
    engine = fitted(crowd(N_ITEMS))
    send(engine, rate("new", "w1", 0), Event(Op.GOLD, "new", answer=2, sample=Sample[sample]))
    table = engine.item_feed.pop_all().table
    assert (table["label"][-1], table["status"][-1], table["finished"][-1]) == ("2", "gold", not is_offered)
    assert ("new" in engine.next_items(N_ITEMS + 1)) == is_offered


def test_reading_and_publishing_change_nothing():
    events, read, unread = crowd(N_ITEMS, per_item=7), Engine(SCALE), Engine(SCALE)
    for start in range(0, len(events), 100):
        read.apply(events.take(slice(start, start + 100)))
        read.item_table(), read.item_feed.pop_all(), read.next_items(5), read.worker_table()
    unread.apply(events)
    assert digest(read) == digest(unread)
    assert agreement(read, unread, "finished") == agreement(read, unread, "status") == 1


def test_open_means_not_finished_and_the_rest_under_the_target_need_an_expert():
    engine = fitted(crowd(N_ITEMS, per_item=7))
    engine.set_limits(float(np.quantile(engine.item_table()["confidence"], 0.9)), engine.settings.max_ratings)
    table = engine.item_table()
    is_sure = table["confidence"] >= engine.settings.target
    assert set(zip(table["status"], table["finished"], is_sure, strict=True)) == {
        ("done", True, True),
        ("needs_expert", True, False),
        ("open", False, False),
    }


def test_an_item_goes_back_when_its_votes_are_gone():
    engine = half_done()
    engine.item_feed.pop_all()
    item = surest_item(engine)
    assert column(engine.item_table(), "finished")[item]
    send(engine, *(Event(Op.RETRACT, item, worker) for worker in engine.explain(item)["worker"]))
    assert not column(engine.item_feed.pop_all().table, "finished")[item]
    assert item in engine.next_items(N_ITEMS)


def test_an_item_is_not_offered_once_it_is_finished_even_before_that_is_published():
    engine = half_done()
    engine.item_feed.pop_all()
    (item,) = engine.next_items(1)
    send(engine, *(rate(item, f"late{n}", n % 5) for n in range(7)))
    offered = engine.next_items(N_ITEMS)
    assert offered and item not in offered


def test_items_that_a_new_limit_finishes_are_published_again():
    engine = fitted(crowd(N_ITEMS), "rasch")
    assert not engine.item_feed.pop_all().table["finished"].any()
    engine.set_limits(engine.settings.target, 5)
    assert engine.item_feed.pop_all().table["finished"].tolist() == [True] * N_ITEMS


def test_an_item_goes_back_when_its_gold_is_taken_back():
    engine = fitted(crowd(N_ITEMS, per_item=5))
    engine.apply(ratings([N_ITEMS], [0], [engine.scale.size]))  # one "don't know"
    item = engine.item_table()["item"][-1]
    send(engine, Event(Op.GOLD, item, answer=2))
    engine.item_feed.pop_all()
    send(engine, Event(Op.GOLD, item))
    assert not column(engine.item_table(), "finished")[item]
