"""Any mix of events, against a plain dictionary of votes, and cut into any batches."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrasch.core.events import Event, Events, Op, Outcome
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine
from streamrasch.engine.kernels import e_step, responsibilities
from streamrasch.engine.kernels.arrays import COUNTED
from streamrasch.engine.kernels.votes import slots_of_votes
from streamrasch.engine.update.m_step import CrowdOf
from streamrasch.model import MODELS, worker_kernels
from streamrasch.stats.simulate import simulate_crowd
from tests.engine.crowds import SCALE, column, counts_of, crowd, digest, fitted, rate, ratings, send


def mixed_events(seed, n, n_items, n_workers):
    random = np.random.default_rng(seed)
    events = []
    for i, op in enumerate(map(Op, random.choice(6, n, p=[0.85, 0.07, 0.03, 0.02, 0.02, 0.01]))):
        item = "" if op in (Op.BAN, Op.UNBAN) else f"i{random.integers(n_items)}"
        worker = "" if op in (Op.GOLD, Op.FORGET) else f"w{random.integers(n_workers)}"
        answer = {Op.RATE: random.integers(6), Op.GOLD: random.integers(-1, 5)}.get(op, -1)
        ts = -1 if random.random() < 0.1 else max(i + random.integers(-80, 80), 0)
        events.append(Event(op, item, worker, answer, ts, random.integers(i + 1) * (op is Op.BAN)))
    return events


def surviving(events):
    """The rules of the messages, in the plainest terms: the votes in force, and the gold."""
    latest, last = 0, {}
    for arrival, event in enumerate(events):
        ts = latest if event.ts < 0 else event.ts
        latest = max(latest, ts)
        kind = {Op.RETRACT: Op.RATE, Op.UNBAN: Op.BAN}.get(event.op, event.op)
        key = kind, event.item, event.worker
        last[key] = max(last.get(key, ((-1, -1), None)), ((ts, arrival), event))
    votes, gold = {}, {}
    for (kind, item, worker), (when, event) in last.items():
        if event.answer < 0 or when < last.get((Op.FORGET, item, ""), [(-1, -1)])[0]:
            continue
        _, ban = last.get((Op.BAN, "", worker), (None, None))
        if kind is Op.GOLD:
            gold[item] = event.answer
        elif not (ban and ban.op is Op.BAN and when[0] >= ban.since):
            votes[item, worker] = event.answer
    return votes, gold


def assert_counts_are_the_sum_of_shares(engine):
    state, fit = engine._state, engine._state.fit
    is_counted = state.votes["standing"] == COUNTED
    votes = state.votes[is_counted]
    counts, totals = np.zeros_like(counts_of(engine)), np.zeros_like(fit.totals)
    cells = slots_of_votes(state.store, np.flatnonzero(is_counted).astype(np.int32)), votes["answer"]
    np.add.at(counts, cells, fit.responsibilities[votes["item_row"]])
    np.add.at(totals, state.items["gold"], fit.responsibilities[: len(state.items)])
    assert (counts == counts_of(engine)).all()
    assert (totals == fit.totals).all()


shapes = st.tuples(st.integers(0, 10**6), st.integers(0, 500), st.integers(1, 30), st.integers(1, 120))


@given(shapes)
def test_the_votes_in_force_follow_the_rules(shape):
    events = mixed_events(*shape)
    engine = Engine(SCALE)
    engine.apply(Events.of(events))
    votes, gold = surviving(events)

    table, found = engine.item_table(), {}
    for item in table["item"]:
        why = engine.explain(item)
        for worker, label, in_force in zip(why["worker"], why["label"], why["in_force"], strict=True):
            if in_force:
                found[item, worker] = SCALE.code(label)
    assert found == votes
    assert engine.n_ratings == len(votes) == table["n_ratings"].sum() + table["n_dont_know"].sum()
    assert engine._state.workers["n_ratings"].sum() == table["n_ratings"].sum()
    labels, status = column(table, "label"), column(table, "status")
    assert {item: int(labels[item]) for item in labels if status[item] == "gold"} == gold
    assert engine.n_items == len(labels)
    assert_counts_are_the_sum_of_shares(engine)


@given(shapes, st.sampled_from(sorted(MODELS)), st.lists(st.integers(0, 500), max_size=8))
def test_batching_and_restoring_never_change_the_state(shape, model, cuts):
    events = Events.of(mixed_events(*shape))
    whole, pieces = Engine(SCALE, model), Engine(SCALE, model)
    whole.apply(events)
    for start, stop in pairwise([0, *sorted(cuts), 500]):
        pieces.apply(events.take(slice(start, stop)))
        pieces.item_feed.pop_due(3)
        pieces.exchange.own_rows()
        pieces = Engine.restore(pieces.snapshot())
    assert digest(pieces) == digest(whole)


def test_batching_never_changes_a_state_that_outgrows_the_m_steps_budget():
    events = crowd(n_items=40_000, n_workers=100)
    whole, pieces = fitted(events), Engine(SCALE)
    for start in range(0, len(events), 7_001):
        pieces.apply(events.take(slice(start, start + 7_001)))
    for _ in range(3):
        next(pieces.settling(), None)
    pieces = Engine.restore(pieces.snapshot())
    pieces.settle()
    assert digest(pieces) == digest(whole)
    assert_counts_are_the_sum_of_shares(whole)


def test_neither_threads_nor_the_length_of_slices_change_the_state(monkeypatch):
    events = crowd(n_items=10_000, n_workers=100)
    monkeypatch.setattr("streamrasch.engine.update.m_step.CELLS_WORTH_A_THREAD", 0)
    threaded = fitted(events)
    monkeypatch.setattr("streamrasch.engine.update.m_step.CELLS_WORTH_A_THREAD", 10**12)
    plain = Engine(SCALE)
    plain.apply(events)
    while not plain.settled:
        list(plain.settling(lambda: True))
    assert digest(plain) == digest(threaded)


def test_a_settling_ends_while_ratings_keep_coming():
    engine, events = Engine(SCALE), crowd(n_items=3000)
    engine.apply(events.take(slice(14_000)))
    for start in range(14_000, 14_300):
        engine.apply(events.take(slice(start, start + 1)))
        next(engine.settling(lambda: True), None)
    assert engine._state.schedule.full_settles >= 2


def test_the_kernels_are_compiled_without_python_objects():
    fitted(crowd())
    for kernel in (
        e_step.apply_events,
        responsibilities.recompute_items,
        responsibilities.replace_counts,
        worker_kernels.fit_workers,
    ):
        assert len(kernel.nopython_signatures) == len(kernel.signatures) == 1


def test_outcomes():
    events = [rate("a", "w", 1, 10), rate("a", "w", 1, 10), rate("a", "w", 3, 20), rate("a", "w", 2, 15)]
    assert send(Engine(SCALE), *events) == [
        Outcome.APPLIED,
        Outcome.DUPLICATE,
        Outcome.REPLACED,
        Outcome.STALE,
    ]


def test_duplicates_change_no_result():
    events = crowd()
    engine = fitted(events)
    before = engine.item_table()["probs"]
    engine.item_feed.pop_all()
    engine.apply(events)
    assert engine.settled
    assert engine.item_feed.n_pending == 0
    assert (engine.item_table()["probs"] == before).all()


def test_a_correction_gives_what_the_right_answer_would_have():
    corrected, direct = fitted(crowd()), fitted(crowd())
    send(corrected, rate("new", "w1", 0), rate("new", "w2", 3), rate("new", "w1", 4))
    send(direct, rate("new", "w1", 4), rate("new", "w2", 3))
    assert corrected.item_table()["probs"][-1] == pytest.approx(direct.item_table()["probs"][-1], abs=1e-6)


def test_a_busy_item_still_has_one_vote_for_each_worker():
    engine = Engine(SCALE)
    for answer in (1, 3):
        engine.apply(ratings([0] * 20_000, range(20_000), [answer] * 20_000))
    engine.settle()
    table = engine.item_table()
    assert (table["label"], table["n_ratings"].tolist()) == (["3"], [20_000])
    assert engine.size().bytes < 200 * 20_000  # workers with one vote have no tables of their own


def test_counts_past_32_bits_are_saved_whole():
    engine = Engine(SCALE)
    for worker in (0, 1):
        engine.apply(ratings(range(400_000), [worker] * 400_000, [2] * 400_000))
    engine.settle()
    assert counts_of(engine).max() >= 2**32
    assert (counts_of(Engine.restore(engine.snapshot())) == counts_of(engine)).all()


@pytest.mark.parametrize("n_lone", [2_000, 4_000])
def test_a_sample_of_the_workers_tells_whether_most_votes_are_from_known_ones(monkeypatch, n_lone):
    engine = fitted(crowd())
    engine.item_feed.pop_all()
    assert engine.freeze(10**6) == 600  # their 3,000 votes still count
    engine.apply(ratings(1000 + np.arange(n_lone) // 4, 100 + np.arange(n_lone), np.arange(n_lone) % 5))
    assert CrowdOf(engine._state).is_known == (n_lone < 3_000)
    monkeypatch.setattr("streamrasch.engine.update.m_step._WORKERS_SAMPLED", 100)
    assert CrowdOf(engine._state).is_known == (n_lone < 3_000)


def test_a_busy_item_is_explained_by_its_newest_votes():
    engine = fitted(ratings([0] * 1_200, range(1_200), np.arange(1_200) % 2, np.arange(1_200)))
    why = engine.explain("i0")
    assert why["worker"] == [f"w{n}" for n in range(200, 1_200)] and why["ts"].tolist() == [
        *range(200, 1_200)
    ]
    assert why["label"] == ["0", "1"] * 500


@pytest.mark.slow
@pytest.mark.parametrize("sorted_by", [None, "item", "worker"])
def test_a_large_job_that_expects_its_settling_ends_with_the_same_labels(sorted_by):
    made = simulate_crowd(SCALE.size, 80_000, n_workers=800, per_item=5)
    order = np.argsort(getattr(made, sorted_by), kind="stable") if sorted_by else slice(None)
    items, workers = (Ids.of(ids[order].astype(str).tolist()) for ids in (made.item, made.worker))
    plain, sparing = Engine(SCALE), Engine(SCALE)
    sparing.expect_settling()
    for engine in (plain, sparing):
        engine.apply(Events.ratings(items, workers, made.answer[order]))
    assert sparing.fit_version < plain.fit_version
    for engine in (plain, sparing):
        engine.settle()
    agreed = np.mean(
        np.equal(*(np.array(engine.item_table()["label"], object) for engine in (plain, sparing)))
    )
    assert agreed >= 0.999
