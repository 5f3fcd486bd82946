"""A kernel that reads ordinary ratings, in msgpack or JSON, from a batch's buffer, without Python objects.

It is only a shortcut. It takes a record when the full decoder, `Decoder.decode_one`, would make the same event
of it. It marks every other record as unusual and leaves it to that decoder, which alone may reject one. No
read goes past the end of a record's value, so a truncated value cannot swallow the next.

msgspec could do this in far fewer lines, but `replay` was then 11% to 37% slower, depending on the messages' form.
"""

import numpy as np

from streamrasch.events import NO_TS
from streamrasch.ids import MAX_ID_BYTES
from streamrasch.jit import helper, kernel
from streamrasch.kafka.batch import BAD_HEADER, KEY_SIZE, KEY_START, TIMESTAMP, VALUE_SIZE, VALUE_START
from streamrasch.messages import scan_json, scan_msgpack
from streamrasch.messages import scan_shared as shared
from streamrasch.messages.codec import MAX_DEPTH, MAX_MESSAGE_BYTES, pack
from streamrasch.messages.scan_shared import ITEM, LABEL, N_FIELDS, OP, START, STOP, UNUSUAL, WORKER

# The rows of the result, which has a column for each record. An id is given by where it starts and stops in
# the buffer of ids. A negative answer marks an unusual record.
ITEM_START, ITEM_STOP, WORKER_START, WORKER_STOP, ANSWER, TS = range(6)
HEIGHT = 6

# A record's ids are at most this many times as long as its value. With its field's name, a msgpack integer of
# 20 characters takes 14 bytes.
IDS_GROWTH = 2

# The columns of `labels`. A spelling is one way to write an answer in the format, such as 4, 4.0 or "4". The
# spellings lie end to end in one array, and each has a row that says where it is and which answer it means.
SPELLING_START, SPELLING_SIZE, SPELLING_ANSWER = range(3)
LABEL_COLUMNS = 3

_RATE_IN_JSON, _RATE_IN_MSGPACK = (int.from_bytes(pack("rate", format)) for format in ("json", "msgpack"))
_MAX_RATE_BYTES = len('"rate"')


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
def _write_id(data: np.ndarray, start: int, stop: int, is_json: bool, ids: np.ndarray, at: int) -> int:
    """Write the id in `data[start:stop]` to `ids` from `at` on. Returns where it stops there."""
    if start == stop or at < 0:
        return UNUSUAL
    if is_json:
        end = scan_json.write_id(data, start, stop, ids, at)
    else:
        end = scan_msgpack.write_id(data, start, stop, ids, at)
    return end if 0 < end - at <= MAX_ID_BYTES else UNUSUAL


@kernel
def scan_ratings(
    data: np.ndarray,
    records: np.ndarray,
    is_json: bool,
    spellings: np.ndarray,
    labels: np.ndarray,
    max_ts: int,
    keyed: bool,
    out: np.ndarray,
    ids: np.ndarray,
) -> int:
    """Fill `out`, which is int64[HEIGHT, n] and all zeros, from the `data` and `rows` of n `Records`.

    The ids are written to `ids` as UTF-8, and the number of bytes used there is returned. A rating is unusual
    if its time is after `max_ts`, or if `keyed` is set and its key is not its item.
    """
    spans, scratch = np.empty((N_FIELDS, 2), np.int64), np.empty(MAX_DEPTH, np.int64)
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
        if not (is_valid and _is_rating(data, spans[OP, START], spans[OP, STOP], is_json)):
            continue

        start, stop = spans[shared.TS, START], spans[shared.TS, STOP]
        if start == stop:
            ts = max(records[i, TIMESTAMP], NO_TS)  # the value has no `ts` of its own
        else:
            ts = (
                scan_json.read_time(data, start, stop)
                if is_json
                else scan_msgpack.read_time(data, start, stop)
            )
            if ts < 0:
                continue

        item_stop = _write_id(data, spans[ITEM, START], spans[ITEM, STOP], is_json, ids, used)
        worker_stop = _write_id(data, spans[WORKER, START], spans[WORKER, STOP], is_json, ids, item_stop)
        if worker_stop < 0 or ts > max_ts:
            continue
        key_start, key_size = records[i, KEY_START], records[i, KEY_SIZE]
        if keyed and not (key_size == item_stop - used and _same(data, key_start, ids, used, key_size)):
            continue
        out[ITEM_START, i], out[ITEM_STOP, i] = used, item_stop
        out[WORKER_START, i], out[WORKER_STOP, i] = item_stop, worker_stop
        out[ANSWER, i] = _answer(data, spans[LABEL, START], spans[LABEL, STOP], spellings, labels)
        out[TS, i], used = ts, worker_stop
    return used
