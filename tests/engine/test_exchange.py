"""Engines that trade counts, with no broker between them."""

import numpy as np
import pytest

from streamrasch.core.events import Event, Op, Sample
from streamrasch.engine import Engine
from streamrasch.model.calibration import case_type
from tests.engine.crowds import SCALE, agreement, column, crowd, fitted, send


def trade_until_quiet(shards):
    told = [{} for _ in shards]
    for rounds in range(100):
        news = set()
        for shard, latest in zip(shards, told, strict=True):
            shard.settle()
            workers, counts = shard.exchange.own_rows()
            latest |= zip(workers, counts, strict=True)
            news |= set(workers)
        if not news:
            return rounds
        for shard, own in zip(shards, told, strict=True):
            nothing, workers = np.zeros(shard.exchange.row_width), sorted(news)
            others = [sum(t.get(worker, nothing) for t in told if t is not own) for worker in workers]
            shard.exchange.set_outside(workers, np.array(others))
    raise AssertionError("the shards never fell quiet")


def test_shards_fit_what_one_engine_fits():
    events = crowd(n_items=1500, n_workers=150)
    partition = np.array([int(item[1:]) % 3 for item in events.item.texts()])
    whole, shards = fitted(events), [Engine(SCALE) for _ in range(3)]
    for number, shard in enumerate(shards):
        shard.apply(events.take(partition == number))
        shard.settle()
    alone = np.mean([agreement(whole, shard) for shard in shards])

    assert trade_until_quiet(shards) < 40
    assert np.mean([agreement(whole, shard) for shard in shards]) >= 0.99 > alone
    ours, theirs = Engine.restore(shards[0].snapshot()).worker_table(), whole.worker_table()
    assert column(ours, "n_ratings") == column(theirs, "n_ratings")
    reliability = column(ours, "reliability")
    assert np.allclose([reliability[worker] for worker in theirs["worker"]], theirs["reliability"], atol=0.03)


def give_gold(engine, sample, n_items=30):
    send(engine, *(Event(Op.GOLD, f"i{n}", answer=n % 5, sample=sample) for n in range(n_items)))
    engine.settle()


def test_cases_are_told_first_and_then_only_when_they_change():
    engine = fitted(crowd(200))
    take = engine.exchange.own_cases
    assert (take(), take()) == (b"", None)
    give_gold(engine, Sample.RANDOM)
    assert take(small_too=False) and take() is None
    give_gold(engine, Sample.RANDOM, n_items=31)
    assert take(small_too=False) is None and take()
    give_gold(engine, Sample.UNMARKED, n_items=31)
    assert take() and take() is None


def test_gold_that_changes_only_its_sample_recalibrates():
    engine = fitted(crowd(5_000))  # large enough for a small change to be settled without a sweep
    for sample in (Sample.PICKED, Sample.RANDOM, Sample.PICKED):
        give_gold(engine, sample)
        assert engine._state.fit.calibration.any() == (sample == Sample.RANDOM)
        assert bool(engine.exchange.own_cases()) == (sample == Sample.RANDOM)


@pytest.fixture(scope="module")
def told():
    engine = fitted(crowd(200))
    give_gold(engine, Sample.RANDOM)
    return engine.exchange.own_cases()


def test_outside_cases_calibrate_at_once_and_make_no_news(told):
    engine = fitted(crowd(200, seed=1))
    engine.exchange.own_cases()
    engine.item_feed.pop_all()
    plain = engine.item_table()["probs"]
    assert engine.exchange.set_outside_cases({1: told, 2: b""}) == []
    assert engine.settled and engine.item_feed.needs_rescan
    assert engine.exchange.own_cases() is None
    calibrated = engine.item_table()["probs"]
    assert np.abs(calibrated - plain).max() > 0.1
    assert np.allclose(Engine.restore(engine.snapshot()).item_table()["probs"], calibrated)

    engine.exchange.set_outside_cases({1: b"", 2: b""})
    assert (engine.item_table()["probs"] == plain).all()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("truth", 5),
        ("sample", 3),
        ("probs", 0),
        ("probs", np.nan),
        ("votes", np.inf),
        ("votes", -1),
        ("rank", -1),
    ],
)
def test_what_is_not_cases_is_left_out(told, field, value):
    engine = fitted(crowd(20, 6))
    bad = np.frombuffer(told, case_type(SCALE.size)).copy()
    bad[field][-1] = value
    assert engine.exchange.set_outside_cases({1: bad.tobytes(), 2: told, 3: told[:-1]}) == [1, 3]
    assert engine._state.elsewhere["shards"].cases.tobytes() == told
