"""Engines behind a real server on a free loopback port, with the test playing the loop."""

import csv
import json
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager

import numpy as np

from streamrasch import web
from streamrasch.core.events import Events, parse_event
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.daemon.status import Engines, Leases, Status
from streamrasch.engine import Engine
from streamrasch.records import question_topic
from streamrasch.stats.simulate import simulate_crowd
from streamrasch.web.actions import RECEIPT
from tests.io.samples import crowd_with_a_copy

SCALE = Scale("awful,poor,fair,good,great")
ODD_IDS = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "a/b",
    "../..",
    "=1+1",
    "é &#?%20",
    "7",
]


class Site:
    def __init__(self, status, url, token=None):
        self.status, self.url = status, url
        self.headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        self.engine = next(iter(status.engines.by_partition.values()), None)

    def send(self, *messages):
        with self.status.engines.lock:
            self.engine.apply(Events.of([parse_event(message, SCALE) for message in messages]))
            publish(self.engine)
            self.status.records += len(messages)

    def fetch(self, path, headers=None, method="GET", body=None, **query):
        url = self.url + path + (f"?{urllib.parse.urlencode(query)}" if query else "")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(
                urllib.request.Request(url, body, headers or {}, method=method), timeout=60
            )
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, response.read().decode(), response.headers

    def get(self, route, **query):
        code, body, _ = self.fetch(f"api/{route}", self.headers, **query)
        assert code == 200, body
        return json.loads(body)

    def assign(self, worker, n=10):
        code, body, _ = self.fetch("api/assign", self.headers, "POST", worker=worker, n=n)
        assert code == 200, body
        return json.loads(body)["items"]

    def post(self, events, question=None, **headers):
        """The status code and the answer."""
        headers = self.headers | {"Content-Type": "application/json"} | headers
        query = {"question": question} if question else {}
        code, body, _ = self.fetch("api/events", headers, "POST", json.dumps(events).encode(), **query)
        return code, json.loads(body)


class DirectWriter:
    """Stands for the topic and the loop: what is posted goes straight into the first engine."""

    def __init__(self, status):
        self._status = status
        self.scale = next((engine.scale for engine in status.engines.by_partition.values()), SCALE)

    def post(self, events):
        with self._status.engines.borrowed() as engines:
            engines[0].apply(events)
            publish(engines[0])
        self._status.leases.end_answered(events)
        self._status.records += len(events)


class DirectLeases(Leases):
    """What a `DirectWriter` posts has been read already, so it leaves no receipt."""

    def grant(self, items, workers, until):
        if items is not RECEIPT:
            super().grant(items, workers, until)


def rows_in(text):
    return list(csv.DictReader(text.splitlines()))


def publish(engine):
    engine.item_feed.pop_all()
    engine.worker_feed.pop_due()


def fitted(model="robust", partitions=1, n_items=400, n_workers=24):
    crowd = simulate_crowd(SCALE.size, n_items, n_workers, per_item=5)
    items, workers = crowd.item_ids()[crowd.item], crowd.worker_ids()[crowd.worker]
    events = Events.ratings(Ids.of(items.tolist()), Ids.of(workers.tolist()), crowd.answer)
    engines = [Engine(SCALE, model) for _ in range(partitions)]
    for partition, engine in enumerate(engines):
        engine.apply(events.take(np.flatnonzero(crowd.item % partitions == partition)))
        engine.settle()
        publish(engine)
    return engines


def with_a_copy():
    """An engine in which the worker `echo` repeats w0."""
    items, workers, labels = zip(*crowd_with_a_copy(), strict=True)
    engine = Engine(SCALE)
    engine.apply(Events.ratings(Ids.of(items), Ids.of(workers), np.array(labels) - 1))
    engine.settle()
    publish(engine)
    return engine


def status_of(engines, topic="ratings"):
    group = len(engines) > 1
    by_partition = {2 * index if group else None: engine for index, engine in enumerate(engines)}
    lag = dict.fromkeys(by_partition if group else [0], 3)
    status = Status(
        engines=Engines(by_partition), topic=topic, group="g" if group else None, lag=lag, ready=True
    )
    status.leases = DirectLeases()
    status.idle = status.has_caught_up = bool(engines)
    return status


@contextmanager
def serving(engines, token=None, write=False, **console):
    """`engines` is a list, or a dict of such lists by question."""
    questions = engines if isinstance(engines, dict) else {"": engines}
    statuses = {name: status_of(own, question_topic("ratings", name)) for name, own in questions.items()}
    writers = {name: DirectWriter(status) for name, status in statuses.items() if write}
    with web.serve(statuses, ("127.0.0.1", 0), token, web.Console(writers, **console)) as url:
        site = Site(next(iter(statuses.values())), url, token)
        site.statuses = statuses
        yield site
