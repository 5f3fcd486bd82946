"""Turns the records of the ratings topic into events. A record that makes none is a reject, and is given a reason.

The kernel `scan_events` reads ordinary ratings and descriptions straight from a batch's buffer. It is only a
shortcut: it takes a record when the full decoder, `Decoder.decode_one`, would make the same event of it. It leaves
every other record to that decoder, which alone may reject one. No read goes past the end of a record's value, so a
truncated value cannot swallow the next.

msgspec could scan in far fewer lines, but `replay` was then 11% to 37% slower, depending on the messages' form.
"""

import json
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamrasch.core.descriptions import MAX_TEXT_BYTES
from streamrasch.core.errors import Rejected, quote
from streamrasch.core.events import NO_ANSWER, NO_TS, Event, Events, Op, parse_event
from streamrasch.core.ids import MAX_ID_BYTES, Ids
from streamrasch.core.scale import Scale
from streamrasch.jit import helper, kernel, stack
from streamrasch.kafka.batch import (
    BAD_HEADER,
    KEY_SIZE,
    KEY_START,
    TIMESTAMP,
    VALUE_SIZE,
    VALUE_START,
    Record,
    Records,
)
from streamrasch.messages import scan_json, scan_msgpack
from streamrasch.messages import scan_shared as shared
from streamrasch.messages.codec import DONT_KNOW, FORMATS, MAX_DEPTH, MAX_MESSAGE_BYTES, pack, unpack
from streamrasch.messages.descriptions import placed, read_descriptions, spread
from streamrasch.messages.scan_shared import ITEM, LABEL, N_FIELDS, OP, START, STOP, UNUSUAL, WORKER

# How far ahead of the clock an event's time may be. A day allows for a producer that writes local time as UTC.
MAX_FUTURE_MS = 24 * 3600 * 1000
_MAX_EXACT_FLOAT = 2**53  # from here on, a float cannot hold every integer

# The rows of the kernel's result, which has a column for each record. An id is given by where it starts and stops in
# the buffer of ids. A negative answer marks an unusual record, or a description.
ITEM_START, ITEM_STOP, WORKER_START, WORKER_STOP, ANSWER, TS = range(6)
HEIGHT = 6
_DESCRIBED = UNUSUAL - 1

# A record's ids are at most this many times as long as its value. With its field's name, a msgpack integer of
# 20 characters takes 14 bytes.
IDS_GROWTH = 2

# The columns of `labels`. A spelling is one way to write an answer in the format, such as 4, 4.0 or "4". The
# spellings lie end to end in one array, and each has a row that says where it is and which answer it means.
SPELLING_START, SPELLING_SIZE, SPELLING_ANSWER = range(3)
LABEL_COLUMNS = 3

_RATE_IN_JSON, _RATE_IN_MSGPACK = (int.from_bytes(pack("rate", format)) for format in ("json", "msgpack"))
_MAX_RATE_BYTES = len('"rate"')
_DESCRIBE = int.from_bytes(b"describe")


class Decoded(NamedTuple):
    events: Events  # one with no `ts` of its own has NO_TS
    rows: np.ndarray  # for each event, the index of its record
    rejects: list[tuple[int, Rejected]]  # the index of each record that made no event, and why


class Decoder:
    """Turns records into events. With `keyed`, an item's event must have that item as its key."""

    def __init__(self, scale: Scale, format: str = FORMATS[0], keyed: bool = False) -> None:
        self.scale, self.format, self.keyed = scale, format, keyed
        self._spellings, self._labels = _label_table(scale, format)

    def decode(self, records: Records, now_ms: int) -> Decoded:
        """Every record becomes an event or a reject, and the events keep the records' order."""
        max_ts = int(now_ms) + MAX_FUTURE_MS
        n, (columns, data, spans) = len(records), self._scan(records, max_ts)
        op, since, sample = np.zeros(n, np.uint8), np.zeros(n, np.int64), np.zeros(n, np.uint8)
        item = Ids(data, columns[ITEM_START], columns[ITEM_STOP])
        worker = Ids(data, columns[WORKER_START], columns[WORKER_STOP])

        unusual, described = np.flatnonzero(columns[ANSWER] < 0), []
        if len(at := unusual[columns[ANSWER, unusual] == _DESCRIBED]):
            found, is_sound = read_descriptions(records.data, data, spans[at], self.format, self.scale.size)
            at = at[is_sound]
            op[at], columns[ANSWER, at], unusual = Op.DESCRIBE, NO_ANSWER, np.setdiff1d(unusual, at, True)
            described.append((at, found.take(is_sound)))

        parsed, rejects = self._decode_each(records, unusual, max_ts)
        if parsed:  # merge them into the kernel's columns
            rest, at = Events.of(list(parsed.values())), np.array(list(parsed))
            item = placed(n, [(slice(n), item), (at, rest.item)])
            worker = placed(n, [(slice(n), worker), (at, rest.worker)])
            columns[ANSWER, at], columns[TS, at] = rest.answer, rest.ts
            op[at], since[at], sample[at] = rest.op, rest.since, rest.sample
            described += [(at, rest.descriptions)] if rest.descriptions else []

        answer, descriptions = columns[ANSWER].astype(np.int8), spread(n, described) if described else None
        events = Events(op, item, worker, answer, columns[TS], since, sample, descriptions)
        if not rejects:
            return Decoded(events, np.arange(n), rejects)
        rows = np.delete(np.arange(n), [index for index, _ in rejects])
        return Decoded(events.take(rows), rows, rejects)

    def _scan(self, records: Records, max_ts: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kernel's columns, the buffer that holds their ids, and the spans of descriptions."""
        columns, spans = np.zeros((HEIGHT, len(records)), np.int64), np.empty((len(records), 3, 2), np.int64)
        ids = np.empty(IDS_GROWTH * records.rows[:, VALUE_SIZE].clip(0).sum(), np.uint8)
        is_json, table = self.format == "json", (self._spellings, self._labels)
        used = scan_events(
            records.data, records.rows, is_json, *table, max_ts, self.keyed, columns, ids, spans
        )
        return columns, np.frombuffer(ids[:used].tobytes(), np.uint8), spans

    def _decode_each(
        self, records: Records, which: np.ndarray, max_ts: int
    ) -> tuple[dict[int, Event], list[tuple[int, Rejected]]]:
        parsed, rejects = {}, []
        for index, record in zip(which.tolist(), records.take(which), strict=True):
            try:
                if records.rows[index, BAD_HEADER]:
                    raise Rejected("bad_header", "the key of one of the record's headers is not UTF-8")
                parsed[index] = self.decode_one(record, max_ts)
            except Rejected as error:
                # Keep a copy, because the error's traceback would keep the whole decoded value in memory.
                rejects.append((index, Rejected(error.reason, error.detail)))
        return parsed, rejects

    def decode_one(self, record: Record, max_ts: int) -> Event:
        """The full decoder, which takes any kind of event in either format. Raises `Rejected`."""
        fields = unpack(record.value, self.format)
        event = parse_event(fields, self.scale, NO_TS, max_ts)
        if event.ts == NO_TS and record.timestamp > max_ts:  # which would stand for its `ts`
            raise Rejected("future_ts", f"the ts {record.timestamp} is too far in the future")
        if self.keyed and event.item and record.key != event.item.encode():
            raise Rejected(
                "wrong_key",
                f"in a group the key must be the item {quote(event.item)}, not {quote(record.key)}",
            )
        return event


def _label_table(scale: Scale, format: str) -> tuple[np.ndarray, np.ndarray]:
    """The usual ways to write each answer in the format, as the `spellings` and `labels` of `scan_events`."""
    whole = [int(value) for value in scale.values if value.is_integer() and abs(value) < _MAX_EXACT_FLOAT]
    codes = {}
    cased = [change(name) for change in (str.lower, str.capitalize, str.upper) for name in scale.names]
    numbers = scale.values.tolist()
    for label in (*whole, *scale.names, *numbers, DONT_KNOW, *scale.dont_know, *cased, *map(str, numbers)):
        with suppress(Rejected):
            codes[pack(label, format)] = scale.code(label)
            if format == "json":  # many encoders escape all that is not ASCII
                codes[json.dumps(label).encode()] = scale.code(label)
    sizes = np.array([len(spelling) for spelling in codes])
    labels = np.empty((len(codes), LABEL_COLUMNS), np.int64)
    labels[:, SPELLING_START] = np.cumsum(sizes) - sizes
    labels[:, SPELLING_SIZE] = sizes
    labels[:, SPELLING_ANSWER] = list(codes.values())
    return np.frombuffer(b"".join(codes), np.uint8), labels


@helper
def _same(a: np.ndarray, a_start: int, b: np.ndarray, b_start: int, size: int) -> bool:
    at = 0
    while at < size and a[a_start + at] == b[b_start + at]:
        at += 1
    return at == size


@helper
def _answer(data: np.ndarray, start: int, stop: int, spellings: np.ndarray, labels: np.ndarray) -> int:
    """The answer that `data[start:stop]` spells."""
    size = stop - start
    for row in range(len(labels)):
        if labels[row, SPELLING_SIZE] == size and _same(
            data, start, spellings, labels[row, SPELLING_START], size
        ):
            return labels[row, SPELLING_ANSWER]
    return UNUSUAL


@helper
def _is_rating(data: np.ndarray, start: int, stop: int, is_json: bool) -> bool:
    """Whether the `op` in `data[start:stop]` is absent, or is `rate`."""
    rate = _RATE_IN_JSON if is_json else _RATE_IN_MSGPACK
    return start == stop or (stop - start <= _MAX_RATE_BYTES and shared.big_endian(data, start, stop) == rate)


@helper
def _write(data: np.ndarray, spans: np.ndarray, field: int, is_json: bool, ids: np.ndarray, at: int) -> int:
    """Write this field's text to `ids` from `at` on. Returns where it stops there."""
    start, stop = spans[field, START], spans[field, STOP]
    if start == stop or at < 0:
        return UNUSUAL
    if is_json:
        end = scan_json.write_id(data, start, stop, ids, at)
    else:
        end = scan_msgpack.write_id(data, start, stop, ids, at)
    return end if 0 < end - at <= (MAX_TEXT_BYTES if field == shared.TEXT else MAX_ID_BYTES) else UNUSUAL


@helper
def _is_description(data: np.ndarray, spans: np.ndarray, is_json: bool, ids: np.ndarray, at: int) -> bool:
    stop = _write(data, spans, OP, is_json, ids, at)
    return stop - at == len("describe") and shared.big_endian(ids, at, stop) == _DESCRIBE


@helper
def _write_text(data: np.ndarray, spans: np.ndarray, is_json: bool, ids: np.ndarray, at: int) -> int:
    """As `_write`, for a description's text if it has one. Its span is then that in `ids`."""
    start = spans[shared.TEXT, START]
    if start == spans[shared.TEXT, STOP]:  # absent, which stays 0, or null
        spans[shared.TEXT, START] = spans[shared.TEXT, STOP] = min(start, at)
        return at
    if not (scan_json.is_text(data[start]) if is_json else scan_msgpack.is_text(data[start])):
        return UNUSUAL
    stop = _write(data, spans, shared.TEXT, is_json, ids, at)
    spans[shared.TEXT, START], spans[shared.TEXT, STOP] = at, stop
    return stop


@kernel
def scan_events(
    data: np.ndarray,
    records: np.ndarray,
    is_json: bool,
    spellings: np.ndarray,
    labels: np.ndarray,
    max_ts: int,
    keyed: bool,
    out: np.ndarray,
    ids: np.ndarray,
    described: np.ndarray,
) -> int:
    """Fill `out`, which is int64[HEIGHT, n] and all zeros, from the `data` and `rows` of n `Records`.

    The ids are written to `ids` as UTF-8, and the number of bytes used there is returned. A record is unusual
    if its time is after `max_ts`, or if `keyed` is set and its key is not its item. A description's row of
    `described` gets the spans that `read_descriptions` takes.
    """
    spans, scratch = stack.zeros((N_FIELDS, 2), np.int64), stack.zeros((MAX_DEPTH,), np.int64)
    used = 0
    for i in range(len(records)):
        out[ANSWER, i] = UNUSUAL
        start, size = records[i, VALUE_START], records[i, VALUE_SIZE]
        if not 0 < size <= MAX_MESSAGE_BYTES or records[i, BAD_HEADER]:
            continue
        for field in range(N_FIELDS):
            spans[field, START] = spans[field, STOP] = 0
        if is_json:
            is_valid = scan_json.find_fields(data, start, start + size, spans, scratch)
        else:
            is_valid = scan_msgpack.find_fields(data, start, start + size, spans, scratch)
        is_rating = is_valid and _is_rating(data, spans[OP, START], spans[OP, STOP], is_json)
        if not (is_rating or (is_valid and _is_description(data, spans, is_json, ids, used))):
            continue

        start, stop = spans[shared.TS, START], spans[shared.TS, STOP]
        if start == stop:
            if records[i, TIMESTAMP] > max_ts:
                continue
            ts = NO_TS
        else:
            ts = (
                scan_json.read_time(data, start, stop)
                if is_json
                else scan_msgpack.read_time(data, start, stop)
            )
            if ts < 0:
                continue

        item_stop = _write(data, spans, ITEM, is_json, ids, used)
        if is_rating:
            stop = _write(data, spans, WORKER, is_json, ids, item_stop)
        else:
            stop = _write_text(data, spans, is_json, ids, item_stop)
        if stop < 0 or ts > max_ts:
            continue
        key_start, key_size = records[i, KEY_START], records[i, KEY_SIZE]
        if keyed and not (key_size == item_stop - used and _same(data, key_start, ids, used, key_size)):
            continue
        out[ITEM_START, i], out[ITEM_STOP, i] = used, item_stop
        out[TS, i], used = ts, stop
        if is_rating:
            out[WORKER_START, i], out[WORKER_STOP, i] = item_stop, stop
            out[ANSWER, i] = _answer(data, spans[LABEL, START], spans[LABEL, STOP], spellings, labels)
            continue
        out[ANSWER, i] = _DESCRIBED
        for field in range(described.shape[1]):
            described[i, field, START] = spans[shared.TAGS + field, START]
            described[i, field, STOP] = spans[shared.TAGS + field, STOP]
    return used
