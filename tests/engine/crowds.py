"""Small crowds for the engine's tests. None is drawn from the model."""

import hashlib

import numpy as np

from streamrasch.core.events import Event, Events, Op
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine

SCALE = Scale("0..4")


def ratings(items, workers, answers, ts=None):
    item_ids, worker_ids = Ids.of([f"i{i}" for i in items]), Ids.of([f"w{w}" for w in workers])
    return Events.ratings(item_ids, worker_ids, np.asarray(answers), ts)


def assignments(random, n_items, n_workers, per_item):
    """Shuffled pairs, with distinct workers on each item."""
    workers = random.random((n_items, n_workers)).argsort(axis=1)[:, :per_item].ravel()
    order = random.permutation(len(workers))
    return np.repeat(np.arange(n_items), per_item)[order], workers[order]


def noisy(random, truth, sd):
    return (truth + random.normal(size=len(truth)) * sd).round().clip(0, 4).astype(int)


def crowd(n_items=600, n_workers=30, per_item=5, seed=0):
    random = np.random.default_rng(seed)
    items, workers = assignments(random, n_items, n_workers, per_item)
    truth, sd = random.integers(5, size=n_items), random.uniform(0.4, 1.3, n_workers)
    return ratings(items, workers, noisy(random, truth[items], sd[workers]), np.arange(len(items)))


def fitted(events, model="robust"):
    engine = Engine(SCALE, model)
    engine.apply(events)
    engine.settle()
    return engine


def send(engine, *events):
    return engine.apply(Events.of(events)).tolist()


def rate(item, worker, answer, ts=-1):
    return Event(Op.RATE, item, worker, answer, ts)


def column(table, name):
    """A column by the id in the first one."""
    return dict(zip(next(iter(table.values())), table[name], strict=True))


def agreement(one, other, name="label"):
    ours, theirs = column(one.item_table(), name), column(other.item_table(), name)
    return np.mean([ours[item] == value for item, value in theirs.items()])


def digest(engine):
    """A hash of the state, without the memory of how events arrived, or of what was published or told to shards."""
    meta, arrays = engine.snapshot()
    del meta["parts"]["published"], meta["parts"]["ledger"]["latest_sent_ts"]
    for name in ("heard_ts", "sent_ts", "source", "forget_source"):
        arrays["ledger.items"][name] = 0
    result = hashlib.sha256(repr(meta["parts"]).encode())
    arrays["ledger.workers"]["unshared"] = 0
    for name, array in arrays.items():
        if not name.startswith("published."):
            result.update(array.tobytes())
    return result.hexdigest()


def counts_of(engine):
    fit = engine._state.fit
    return fit.counts[: fit.n_slots]
