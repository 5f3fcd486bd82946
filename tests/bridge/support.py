"""What the bridge's tests share."""

import json
import threading
from contextlib import contextmanager

from streamrasch.bridge.route import Route
from streamrasch.bridge.translating import Translator
from streamrasch.kafka.batch import Records
from streamrasch.messages.codec import unpack
from streamrasch.records import Mapping

NOW = 1_700_000_000_000
NESTED = Mapping(item="task.id", worker="by.email", label="result.score")


def nested(item, worker, score, **more):
    return {"task": {"id": item}, "by": {"email": worker}, "result": {"score": score}} | more


def rating(item, worker, label, ts=None):
    return {"item": item, "worker": worker, "label": label} | ({} if ts is None else {"ts": ts})


def retraction(item, worker, ts=None):
    return {"op": "retract", "item": item, "worker": worker} | ({} if ts is None else {"ts": ts})


def change(op, before=None, after=None, ts=NOW - 500):
    source = {"connector": "postgresql", "ts_ms": ts}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": NOW - 1}


def as_bytes(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def batch(values, key=None):
    if isinstance(values, Records):
        return values
    return Records.of([(0, offset, NOW, key, as_bytes(value)) for offset, value in enumerate(values)])


@contextmanager
def running(bridge):
    stop = threading.Event()
    thread = threading.Thread(target=bridge.run, args=[stop])
    thread.start()
    try:
        yield bridge.status
    finally:
        stop.set()
        thread.join()


class Result:
    """What these values become: `events` by topic, and the `reasons` and `details` of the rejects."""

    def __init__(self, values, mapping=NESTED, key=None, **settings):
        route = Route("tool", mapping=mapping, **settings)
        self.parcels, rejects, self.skipped, _ = Translator(route).translate(batch(values, key), NOW)
        self.reasons, self.details = [e.reason for _, e in rejects], [e.detail for _, e in rejects]
        self.events = {}
        for parcel in self.parcels:
            events = [unpack(value, route.format) for value in parcel.values]
            assert parcel.keys == [str(event.get("item") or event["worker"]).encode() for event in events]
            self.events.setdefault(parcel.topic, []).extend(events)
        self.ratings = self.events.get("ratings", [])
