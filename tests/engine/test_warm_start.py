"""A new job that starts with the workers of an earlier one."""

import numpy as np
import pytest

from streamrasch.core.events import Event, Events, Op
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine
from tests.engine.crowds import SCALE, column, counts_of, crowd, digest, fitted, noisy, rate, ratings, send
from tests.engine.test_exchange import trade_until_quiet
from tests.engine.test_worker_history import guessers, one_turns_random
from tests.support import read_rows, shared


def after(*earlier, events=None):
    engine = Engine(SCALE, earlier[0].model.name)
    engine.warm_start(earlier)
    engine.apply(events or Events.of([]))
    engine.settle()
    return engine


def in_shards(events, shards):
    numbers = np.array([int(item[1:]) % len(shards) for item in events.item.texts()])
    for number, shard in enumerate(shards):
        shard.apply(events.take(numbers == number))
    trade_until_quiet(shards)
    return shards


@pytest.mark.slow
def test_a_small_batch_is_labelled_nearly_as_well_as_in_one_whole_job():
    rows = read_rows(shared("data/web/ratings.csv"))
    truth = {row["item"]: row["label"] for row in read_rows(shared("data/web/truth.csv"))}
    items, workers, labels = (np.array([row[name] for row in rows]) for name in ("item", "worker", "label"))
    events = Events.ratings(Ids.of(items.tolist()), Ids.of(workers.tolist()), labels.astype(int))
    whole, errors = fitted(events), []
    for seed in range(10):
        random = np.random.default_rng(seed)
        batch = random.choice(sorted(truth.keys() & set(items)), 150, replace=False)
        is_new = np.isin(items, batch)
        new = events.take(random.permutation(np.flatnonzero(is_new)))
        engines = whole, after(fitted(events.take(~is_new)), events=new), fitted(new)
        found = [column(engine.item_table(), "label") for engine in engines]
        errors.append([np.mean([labels[item] != truth[item] for item in batch]) for labels in found])
    in_one_job, carried, alone = np.mean(errors, axis=0)
    print(f"FIGURE in one job {in_one_job:.1%}, carried over {carried:.1%}, alone {alone:.1%}")
    assert carried <= in_one_job + 0.02 < alone


@pytest.mark.parametrize("model", ["robust", "ordinal", "rasch"])
def test_the_reports_carry_over_again_and_again_and_no_item_does(model):
    old = fitted(ratings(*one_turns_random(), 1 + np.arange(2000)), model)
    send(old, Event(Op.GOLD, "i7", answer=1), rate("i7", "once", 2))
    new = Engine.restore(after(after(old)).snapshot())
    assert (new.n_items, new.n_ratings, new._state.item_ids.size, new.size().frozen_items) == (0, 0, 0, 0)
    theirs, ours = (
        engine.worker_feed.pop_due() and engine.worker_feed.dated_table(engine.worker_rows())
        for engine in (old, new)
    )
    assert any(theirs["declined_at"])
    for name in ("worker", "verdict", "declined_at"):
        assert ours[name] == theirs[name]
    for name in ("n_ratings", "n_gold", "reliability", "thresholds"):
        assert np.allclose(ours[name], theirs[name], atol=1e-4, equal_nan=True)


def test_workers_can_still_change():
    random = np.random.default_rng(0)
    items, workers = np.repeat(np.arange(500), 5), np.tile([2, 3, 4, 5, 6], 500)
    answers = noisy(random, random.integers(5, size=500)[items], 0.5)
    answers[workers == 3] = random.integers(5, size=500)
    events, old = ratings(items, workers, answers), fitted(guessers(0))
    assert column(after(old, events=events.take(slice(500))).worker_table(), "verdict")["w3"] == "declined"
    new = after(old, events=events)
    verdicts = column(new.worker_table(), "verdict")
    assert (verdicts["w2"], verdicts["w3"]) == ("ok", "random")
    send(new, rate("tie", "w2", 0), rate("tie", "w3", 4))
    assert column(new.item_table(), "label")["tie"] == "0"


def test_a_ban_covers_the_new_job_until_it_is_lifted():
    old = fitted(crowd(60, 6))
    send(old, *(Event(Op.BAN, worker=worker, ts=10**12, since=10**11) for worker in ("w0", "never voted")))
    new = after(old)
    send(new, rate("a", "w0", 1), rate("a", "never voted", 1))
    assert new.n_ratings == 0 and column(new.worker_table(), "verdict")["w0"] == "banned"
    send(new, Event(Op.UNBAN, worker="w0"))
    assert new.n_ratings == 1


def test_a_restored_job_goes_on_as_it_would_have():
    new, events = after(fitted(crowd(100, 10))), crowd(60, 14, seed=1)
    restored = Engine.restore(new.snapshot())
    for engine in (new, restored):
        engine.apply(events)
        engine.settle()
    assert digest(new) == digest(restored)


def test_groups_count_the_earlier_work_once():
    first, second = crowd(90, 10), crowd(60, 10, seed=1)
    single = after(after(fitted(first), events=second))
    olds = in_shards(first, [Engine(SCALE) for _ in range(3)])
    shards = in_shards(second, [after(*olds) for _ in range(2)])
    for engine in (*shards, after(*shards)):
        assert column(engine.worker_table(), "n_ratings") == column(single.worker_table(), "n_ratings")
        assert counts_of(engine).sum() == pytest.approx(counts_of(single).sum(), rel=0.01)
