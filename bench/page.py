"""The page's routes on a million items: how long each takes, and for how long it holds the loop's lock."""

import json
import sys
import threading
import time
import urllib.request

from bench.harness import LEVELS, spread, standard_crowd
from streamrasch import web
from streamrasch.core.events import Event, Events, Op
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.daemon.status import Engines, Status
from streamrasch.engine import Engine
from streamrasch.engine.state.ids import Registry
from streamrasch.messages.codec import encode_events

TOKEN = "bench"
N_GOLD = 1_000


class TimedLock:
    def __init__(self):
        self._lock, self.longest_s = threading.Lock(), 0.0

    def acquire(self, timeout):
        taken = self._lock.acquire(timeout=timeout)
        self._since = time.perf_counter()
        return taken

    def release(self):
        self.longest_s = max(self.longest_s, time.perf_counter() - self._since)
        self._lock.release()


def published(n_items):
    """Nine tenths of the items have ratings, and the rest are registered. A thousand have gold."""
    n_rated = n_items * 9 // 10
    items, workers, labels = standard_crowd(n_rated, per_item=3)
    engine = Engine(Scale(LEVELS))
    engine.apply(Events.registrations(Ids.of([f"item-{i}" for i in range(n_items)])))
    engine.apply(Events.ratings(Ids.of(items), Ids.of(workers), labels))
    gold = zip(items[:N_GOLD], labels[:N_GOLD].tolist(), strict=True)
    engine.apply(Events.of([Event(Op.GOLD, item, answer=label) for item, label in gold]))
    while engine.item_feed.n_due:
        engine.item_feed.pop_due(100_000)
    engine.worker_feed.pop_due()
    return engine


class NoBroker:
    """Leaves the broker's own time out of `POST /api/events`."""

    scale = Scale(LEVELS)

    def post(self, events):
        encode_events(events, self.scale, "msgpack")


def time_route(url, route, lock, repeats):
    """A download has answered with its first line. The loop's wait is the longest until its last."""
    method, _, path = route.rpartition(" ")
    body = json.dumps([{"item": f"i{n}", "worker": "w1", "label": LEVELS[0]} for n in range(100)]).encode()
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    request = urllib.request.Request(
        url + path, body if "events" in path else None, headers, method=method or "GET"
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    answers_ms, wholes_s, holds_ms = [], [], []
    for _ in range(1 + repeats):
        lock.longest_s, start = 0.0, time.perf_counter()
        with opener.open(request) as reply:
            reply.readline()
            answers_ms.append(1000 * (time.perf_counter() - start))
            reply.read()
        wholes_s.append(time.perf_counter() - start)
        holds_ms.append(1000 * lock.longest_s)
    rest = f", and all of it {spread(wholes_s[1:], 's')}" if path.endswith(".csv") else ""
    # The first request may compile.
    return f"{spread(answers_ms[1:], 'ms')}{rest}; the loop waits {spread(holds_ms[1:], 'ms')}"


def main(scale=1.0, repeats=3):
    n_items = round(1_000_000 * scale)
    engine, lock = published(n_items), TimedLock()
    status = Status(Engines({None: engine}, lock), has_caught_up=True)
    handing_out = [
        "api/next",
        "api/next?worker=w1",
        "POST api/assign?worker=w1",
        "POST api/assign?worker=w2&n=200",
    ]
    routes = ["api/status", "api/items", f"api/items?offset={n_items // 2}", "api/items?q=item-12"]
    routes += ["api/item?id=item-1", "api/workers", "api/worker?id=w1", "api/review?n=200", "POST api/events"]
    routes += ["api/labels.csv", "metrics", *handing_out]
    with web.serve({"": status}, ("127.0.0.1", 0), TOKEN, web.Console({"": NoBroker()})) as url:
        for route in routes:
            print(f"{route} on {n_items:,} items: {time_route(url, route, lock, repeats)}", flush=True)
        # Registered items go out first, and are quick to find. Without them, every item is a candidate.
        engine._state.registry = Registry()
        for route in handing_out:
            print(f"{route} with none registered: {time_route(url, route, lock, repeats)}", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:2]))
