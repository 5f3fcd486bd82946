"""What the bridge's tests share."""

import json
import threading
from base64 import b64encode
from contextlib import closing, contextmanager

from streamrasch.ingest.rows import RowIndex
from streamrasch.ingest.translator import Route, Translator
from streamrasch.kafka.batch import Records
from streamrasch.messages.codec import unpack
from streamrasch.records import Mapping
from streamrasch.settings import Settings

NOW = 1_700_000_000_000
NESTED = Mapping(item="task.id", worker="by.email", label="result.score")


def nested(item, worker, score, **more):
    return {"task": {"id": item}, "by": {"email": worker}, "result": {"score": score}} | more


def rating(item, worker, label, ts=None):
    return {"item": item, "worker": worker, "label": label} | ({} if ts is None else {"ts": ts})


def retraction(item, worker, ts=None):
    return {"op": "retract", "item": item, "worker": worker} | ({} if ts is None else {"ts": ts})


def change(op, before=None, after=None, ts=NOW - 500, **source):
    source |= {"connector": "postgresql", "ts_ms": ts}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": NOW - 1}


def as_numeric(number):
    """As Kafka Connect writes a NUMERIC with no fraction."""
    return b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


def as_bytes(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def batch(values, key=None):
    if isinstance(values, Records):
        return values
    return Records.of([(0, offset, NOW, key, as_bytes(value)) for offset, value in enumerate(values)])


def route_of(from_topic, topic="ratings", mapping=None, **changes):
    """Each change goes to the route or to its settings, whichever has that field."""
    own = {name: changes.pop(name) for name in changes.keys() & Route.__dataclass_fields__.keys()}
    return Route(from_topic, Settings(topic=topic, **changes), mapping or Mapping(), **own)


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
        route = route_of("tool", mapping=mapping, **settings)
        translator, records = Translator(route), batch(values, key)
        self.parcels, rejects, self.skipped, _, open_rows = translator.translate(records, NOW)
        with closing(RowIndex()) as index:
            translator.index(records, index, NOW)
            standing = {vote: index.standing(vote) for vote in sorted(index.given_up_by(open_rows))}
        self.parcels += translator.restate(standing, NOW).parcels
        self.reasons, self.details = [e.reason for _, e in rejects], [e.detail for _, e in rejects]
        self.events = {}
        for parcel in self.parcels:
            events = [unpack(value, route.settings.format) for value in parcel.values]
            assert parcel.keys == [str(event.get("item") or event["worker"]).encode() for event in events]
            self.events.setdefault(parcel.topic, []).extend(events)
        self.ratings = self.events.get("ratings", [])
