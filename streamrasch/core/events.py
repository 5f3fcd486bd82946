"""The events that the engine takes, one at a time or as columns, and the check of their fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from streamrasch.core.descriptions import Description, Descriptions, parse_description
from streamrasch.core.errors import Rejected, quote
from streamrasch.core.ids import Ids, clean_id
from streamrasch.core.scale import Scale
from streamrasch.core.timestamps import MAX_TS, parse_time

NO_TS = -1  # the engine puts the latest timestamp that it has seen in its place
NO_ANSWER = -1


class Op(IntEnum):
    RATE = 0
    RETRACT = 1
    GOLD = 2
    BAN = 3
    UNBAN = 4
    FORGET = 5
    REGISTER = 6
    DESCRIBE = 7


#: The fields that each kind of event must have. Messages and files are both checked by this table.
FIELDS = {
    Op.RATE: ("item", "worker", "label"),
    Op.RETRACT: ("item", "worker"),
    Op.GOLD: ("item", "label"),
    Op.BAN: ("worker",),
    Op.UNBAN: ("worker",),
    Op.FORGET: ("item",),
    Op.REGISTER: ("item",),
    Op.DESCRIBE: ("item",),
}


def have_field(ops: np.ndarray, field: str) -> np.ndarray:
    return np.array([field in FIELDS[op] for op in Op]).take(ops)


class Sample(IntEnum):
    """How a gold item was chosen."""

    UNMARKED = 0
    RANDOM = 1  # by chance, so it speaks for the whole job
    PICKED = 2  # because it looked doubtful or wrong


class Outcome(IntEnum):
    """What an event did."""

    APPLIED = 0
    REPLACED = 1  # it took the place of the worker's earlier, different answer
    DUPLICATE = 2
    STALE = 3  # an event with a later timestamp was there first
    FROZEN = 4  # its item is past the horizon
    OUTLIVED = 5  # a forget erased what it could, but something with a later timestamp stays


#: How an event came through a topic. An event from anywhere else has zeros here.
ARRIVAL = np.dtype(
    [
        ("sent_ts", "<i8"),  # its record's timestamp
        ("source", "<i4"),  # 1 plus its partition
        ("is_untimed", "?"),  # it had no `ts` of its own, and was given its record's
    ]
)


class Event(NamedTuple):
    op: Op
    item: str = ""
    worker: str = ""
    answer: int = NO_ANSWER  # a code of the scale
    ts: int = NO_TS
    since: int = 0
    sample: Sample = Sample.UNMARKED
    description: Description = Description()


@dataclass(frozen=True)
class Events:
    """Checked events as columns, in order of arrival."""

    op: np.ndarray  # uint8
    item: Ids
    worker: Ids
    answer: np.ndarray  # int8
    ts: np.ndarray  # int64
    since: np.ndarray  # int64
    sample: np.ndarray  # uint8
    descriptions: Descriptions | None = None  # only where some event is a `describe`

    @classmethod
    def of(cls, events: Sequence[Event]) -> "Events":
        op, item, worker, answer, ts, since, sample, described = (
            zip(*events, strict=True) if events else [()] * 8
        )
        return cls(
            np.array(op, np.uint8),
            Ids.of(item),
            Ids.of(worker),
            np.array(answer, np.int8),
            np.array(ts, np.int64),
            np.array(since, np.int64),
            np.array(sample, np.uint8),
            Descriptions.of(described) if Op.DESCRIBE in op else None,
        )

    @classmethod
    def ratings(cls, item: Ids, worker: Ids, answer: np.ndarray, ts: np.ndarray | None = None) -> "Events":
        n = len(answer)
        ts = np.full(n, NO_TS, np.int64) if ts is None else ts.astype(np.int64)
        op, since, sample = np.zeros(n, np.uint8), np.zeros(n, np.int64), np.zeros(n, np.uint8)
        return cls(op, item, worker, answer.astype(np.int8), ts, since, sample)

    @classmethod
    def registrations(cls, item: Ids) -> "Events":
        n = len(item.starts)
        nobody = Ids.of([""]).take(np.zeros(n, np.intp))
        events = cls.ratings(item, nobody, np.full(n, NO_ANSWER))
        events.op[:] = Op.REGISTER
        return events

    @classmethod
    def describing(cls, item: Ids, descriptions: Descriptions, ts: np.ndarray | None = None) -> "Events":
        events = cls.registrations(item)
        events.op[:], events.ts[:] = Op.DESCRIBE, NO_TS if ts is None else ts
        return replace(events, descriptions=descriptions)

    @property
    def has_prediction(self) -> np.ndarray:
        return (
            self.descriptions.prediction.sum(axis=1) > 0 if self.descriptions else np.zeros(len(self), bool)
        )

    def take(self, which: Any) -> "Events":
        item, worker = self.item.take(which), self.worker.take(which)
        numbers = self.answer[which], self.ts[which], self.since[which], self.sample[which]
        descriptions = self.descriptions.take(which) if self.descriptions else None
        return Events(self.op[which], item, worker, *numbers, descriptions)

    def __len__(self) -> int:
        return len(self.op)


_OPS = {op.name.lower(): op for op in Op}
_SAMPLES = {"": Sample.UNMARKED, "random": Sample.RANDOM, "picked": Sample.PICKED}


def parse_event(fields: object, scale: Scale, default_ts: int = NO_TS, max_ts: int = MAX_TS) -> Event:
    """Check one decoded message. Raises `Rejected`."""
    if not isinstance(fields, Mapping):
        raise Rejected("not_a_map", f"an event must be a map, not {quote(fields)}")
    name = fields.get("op")
    op = Op.RATE if name is None else _OPS.get(name) if isinstance(name, str) else None
    if op is None:
        raise Rejected("unknown_op", f"the op {quote(name)} is not one of {', '.join(_OPS)}")

    needed = FIELDS[op]
    item = clean_id(fields.get("item"), "item") if "item" in needed else ""
    worker = clean_id(fields.get("worker"), "worker") if "worker" in needed else ""
    answer = _answer(op, fields, scale) if "label" in needed else NO_ANSWER
    ts = _timestamp(fields, "ts", default_ts)
    if ts > max_ts:
        raise Rejected("future_ts", f"the ts {quote(fields.get('ts') or ts)} is too far in the future")
    since = _timestamp(fields, "since", 0) if op is Op.BAN else 0
    sample = sample_or_unmarked(fields.get("sample")) if op is Op.GOLD else Sample.UNMARKED
    if op is Op.DESCRIBE:
        return Event(op, item, ts=ts, description=parse_description(fields, scale.size))
    return Event(op, item, worker, answer, ts, since, sample)


def parse_sample(value: object) -> Sample:
    """None and blank text are unmarked. Raises `Rejected`."""
    if value is None:
        return Sample.UNMARKED
    if isinstance(value, str) and (name := value.strip().lower()) in _SAMPLES:
        return _SAMPLES[name]
    raise Rejected("bad_sample", f"the sample must be random, picked or empty, not {quote(value)}")


def sample_or_unmarked(value: object) -> Sample:
    """A producer may have a field of its own called `sample`, so any other value leaves the gold unmarked."""
    return _SAMPLES.get(value.strip().lower() if isinstance(value, str) else "", Sample.UNMARKED)


def _answer(op: Op, fields: Mapping, scale: Scale) -> int:
    label = fields.get("label")
    if label is not None:
        return scale.code(label)  # gold may be "don't know": the item is off the scale
    if op is Op.GOLD and "label" in fields:
        return NO_ANSWER
    raise Rejected("missing_field", "the label is missing")


def _timestamp(fields: Mapping, name: str, default: int) -> int:
    return default if (value := fields.get(name)) is None else parse_time(value, name)
