"""A crowd to feed a daemon, and checks of what it published."""

import time
from collections import Counter
from concurrent.futures import Executor, Future

import msgpack
import numpy as np
import pytest

from streamrasch.core.clock import Clock
from streamrasch.core.events import Events, parse_event
from streamrasch.core.scale import Scale
from streamrasch.daemon.loop import Loop
from streamrasch.daemon.ranges import Range
from streamrasch.engine import Engine
from streamrasch.kafka.memory import MemoryCluster
from streamrasch.settings import Settings

SCALE = Scale("1..5")
T0 = 1_700_000_000_000


def crowd(n_items, per_item=5, n_workers=20, seed=0):
    """Shuffled ratings, a millisecond apart, no two of one item by one worker."""
    rng = np.random.default_rng(seed)
    items = np.repeat(np.arange(n_items), per_item)
    workers = (rng.integers(n_workers, size=n_items)[items] + np.arange(len(items))) % n_workers
    noise = rng.normal(size=len(items)) * np.linspace(0.3, 1.2, n_workers)[workers]
    labels = (rng.integers(1, 6, n_items)[items] + noise).round().clip(1, 5).astype(int)
    rows = rng.permutation(np.column_stack([items, workers, labels])).tolist()
    return [
        {"item": f"i{item}", "worker": f"w{worker}", "label": label, "ts": T0 + n}
        for n, (item, worker, label) in enumerate(rows)
    ]


def encode(events):
    return [str(e.get("item") or e["worker"]).encode() for e in events], list(map(msgpack.packb, events))


def counts(events):
    return dict(Counter(event["item"] for event in events))


def events_of(messages, scale=SCALE):
    return Events.of([parse_event(message, scale) for message in messages])


def fit(events, scale=SCALE, settle=True):
    engine = Engine(scale)
    engine.apply(events_of(events, scale))
    if settle:
        engine.settle()
    return engine


def column(engines, name):
    tables = [engine.item_table() for engine in engines]
    return {item: value for table in tables for item, value in zip(table["item"], table[name], strict=True)}


def agreement(ours, theirs):
    assert ours.keys() == theirs.keys()
    return np.mean([ours[item] == theirs[item] for item in ours])


def latest(records):
    """What compaction leaves of an output topic. Fails if any key's version ever fell or stood still."""
    values, versions = {}, {}
    for record in records:
        key = record.key.decode()
        if record.value is None:
            values.pop(key, None)
            continue
        values[key] = msgpack.unpackb(record.value)
        assert values[key]["version"] > versions.get(key, 0), key
        versions[key] = values[key]["version"]
    return values


def assert_published(posteriors, engines):
    """The topic says what the state says, within the drift that is allowed."""
    for name in ("n_ratings", "label", "status", "finished"):
        assert {item: message[name] for item, message in posteriors.items()} == column(engines, name)
    for item, probs in column(engines, "probs").items():
        assert np.abs(posteriors[item]["probs"] - probs).max() <= 0.05


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {seconds} s in vain")
        time.sleep(0.05)
    return result


# On the in-process log


class FakeClock(Clock):
    """It moves only when someone waits."""

    def __init__(self):
        self.seconds = 0.0

    def now(self):
        return self.seconds

    def waited_for_a_core(self):
        return 0.0

    def sleep(self, seconds):
        self.seconds += seconds

    def wait(self, stop, seconds):
        self.sleep(seconds)


class InstantLog(MemoryCluster):
    """A poll that finds nothing returns at once, and moves `clock` on by its timeout."""

    def __init__(self):
        super().__init__()
        self.clock = FakeClock()

    def source(self, topic, group=None):
        source = super().source(topic, group)
        poll = source.poll

        def instant_poll(timeout_s, limit):
            records = poll(0, limit)
            self.clock.sleep(0 if records else timeout_s)
            return records

        source.poll = instant_poll
        return source


def log_of(events, partitions=3, kind=InstantLog):
    cluster = kind()
    cluster.create_topic("ratings", partitions)
    feed(cluster, events)
    return cluster


def feed(cluster, events, **where):
    """Each event is sent at its `ts`, unless `where` gives a timestamp."""
    for event, key, value in zip(events, *encode(events), strict=True):
        cluster.append("ratings", key, value, **{"timestamp": event.get("ts")} | where)


def quick_job(state, **changes):
    """Waits for nothing, and saves at every step."""
    pace = {"checkpoint_every_s": 0, "quiet_after_s": 0, "trade_every_s": 0}
    return Settings(**{"levels": SCALE, "state": state} | pace | changes)


class Inline(Executor):
    """Writes checkpoints on the loop's own thread, so that a seed decides everything."""

    def submit(self, function, *args):
        future = Future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future


class Script:
    """Stands in for the stop event. Each time the loop is idle it takes the next action, and then it stops."""

    def __init__(self, loop, actions=()):
        self.loop, self.actions, self.stopped, self.asked = loop, list(actions), False, 0

    def is_set(self):
        self.asked += 1
        assert self.asked < 20_000, "the loop never came to rest"
        if self.loop.status.idle and not self.stopped:
            if self.actions:
                self.actions.pop(0)()
                self.loop.status.idle = False
            else:
                self.stopped = True
        return self.stopped

    def wait(self, seconds):
        pass


def loop_on(cluster, job):
    return Loop(cluster, job, None, Inline(), getattr(cluster, "clock", None))


def run_until_idle(cluster, job, *actions):
    loop = loop_on(cluster, job)
    loop.run(Script(loop, actions))
    return loop.status


def replay(cluster, job, *bounds, **how):
    (engine,) = Loop(cluster, job, Range(*bounds, **how)).run()
    return engine
