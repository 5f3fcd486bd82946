"""Values as msgpack or JSON, and the messages that are made from events, tables of results and rejects.

Decoding limits a value's size and depth, as anyone may write it. A table is a dict of columns, as the engine gives
it. A reject is an input record that made no event.
"""

import base64
import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import repeat
from typing import Any

import msgpack
import msgspec
import numpy as np

from streamrasch.core.descriptions import Description
from streamrasch.core.errors import Rejected
from streamrasch.core.events import NO_ANSWER, NO_TS, Events, Op, Sample
from streamrasch.core.ids import MAX_ID_BYTES
from streamrasch.core.scale import Scale
from streamrasch.core.timestamps import MIN_EPOCH_SECONDS
from streamrasch.kafka.batch import Record

FORMATS = ("msgpack", "json")
MAX_MESSAGE_BYTES = 1 << 20  # about the largest record that a broker accepts by default
MAX_DEPTH = 32  # how deeply maps and lists may be nested; a flat event has a depth of 1
_SMALL_BYTES = 256  # a value of up to this size cannot make msgpack reserve much memory

SCHEMA = 1  # the version of the layout of the result messages, which each of them carries
REJECT_VALUE_BYTES = 4096  # how much of a rejected record's value is quoted
DONT_KNOW = "dont_know"

Encoded = tuple[list[bytes], list[bytes]]  # keys and values

_to_json = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=lambda raw: base64.b64encode(raw).decode()
).encode


def packer(format: str) -> Callable[[Any], bytes]:
    """A function that encodes one value at a time. JSON has no bytes, and carries them as base64."""
    return msgpack.Packer().pack if format == "msgpack" else lambda value: _to_json(value).encode()


def pack(value: Any, format: str) -> bytes:
    return packer(format)(value)


def unpack(raw: bytes | None, format: str) -> Any:
    """Decode exactly one value. Raises `Rejected`, whatever the bytes are."""
    if raw is None:
        raise Rejected("tombstone", "the record has no value")
    if len(raw) > MAX_MESSAGE_BYTES:
        raise Rejected("too_large", f"the value has {len(raw)} bytes, and the limit is {MAX_MESSAGE_BYTES}")
    try:
        value = _unpack_msgpack(raw) if format == "msgpack" else _unpack_json(raw)
        # Each level of JSON opens with a bracket, and counting those is much quicker than a walk.
        is_shallow = format == "json" and raw.count(b"{") + raw.count(b"[") <= MAX_DEPTH
        if is_shallow or not _too_deep(value):
            return value
    except (RecursionError, msgpack.StackError):
        pass  # too deep even for the parser
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException):
        looks_like_json = format == "msgpack" and raw.lstrip().startswith(b'{"')
        hint = "; for JSON, give --format json" if looks_like_json else ""
        raise Rejected("undecodable", f"the value is not valid {format}{hint}") from None
    raise Rejected("too_deep", f"the value is nested more than {MAX_DEPTH} deep")


def _unpack_json(raw: bytes) -> Any:
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, ValueError):
        return json.loads(
            raw
        )  # It is slower, but takes NaN and a byte order mark, which some producers write.


def _unpack_msgpack(raw: bytes) -> Any:
    if len(raw) > _SMALL_BYTES:
        # msgpack reserves room for a list as soon as it reads its length. A thousand nested lists that each
        # claim a million entries would take gigabytes before the entries turned out to be missing. So first
        # walk over the value with `skip`, which finds that out and reserves nothing.
        walker = msgpack.Unpacker(read_size=len(raw))
        walker.feed(raw)
        walker.skip()
    return msgpack.unpackb(raw, strict_map_key=False)


def _too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        if not level:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    return bool(level)


# Messages


def encode_time(ms: int) -> int | str:
    """A time as a message's field. Most of 1970 to 1973 is written out, as the number would pass for seconds.

    >>> encode_time(1_700_000_000_000), encode_time(76_204_800_000)
    (1700000000000, '1972-06-01T00:00:00.000Z')
    """
    if not MIN_EPOCH_SECONDS <= ms < 1000 * MIN_EPOCH_SECONDS:
        return ms
    time = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=ms)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def encode_events(events: Events, scale: Scale, format: str) -> Encoded:
    """Events as `Decoder` takes them, keyed by item, or by worker where there is no item."""
    labels = dict(enumerate(scale.answer_names)) | {NO_ANSWER: None}
    encode, keys, values = packer(format), [], []
    numbers = (
        column.tolist() for column in (events.op, events.answer, events.ts, events.since, events.sample)
    )
    descriptions = events.descriptions.rows() if events.descriptions else repeat(Description(), len(events))
    for item, worker, description, op, answer, ts, since, sample in zip(
        events.item.texts(), events.worker.texts(), descriptions, *numbers, strict=True
    ):
        fields: dict[str, Any]
        if op == Op.RATE:
            fields = {"item": item, "worker": worker, "label": labels[answer]}
        else:
            optional = {"item": item, "worker": worker, "since": encode_time(since)}
            fields = {"op": Op(op).name.lower()} | {name: x for name, x in optional.items() if x}
            if op == Op.DESCRIBE:
                fields |= description.fields()
            elif op == Op.GOLD:
                fields["label"] = labels[answer]
                if sample != Sample.UNMARKED:
                    fields["sample"] = Sample(sample).name.lower()
        if ts != NO_TS:
            fields["ts"] = encode_time(ts)
        keys.append((item or worker).encode())
        values.append(encode(fields))
    return keys, values


def encode_posteriors(table: dict[str, Any], scale: Scale, first_version: int, format: str) -> Encoded:
    """One message for each row of an item table. Row `i` has the version `first_version + i`."""
    shared = {"levels": scale.names} if "probs" in table else {}
    return _encode_table(table, "item", shared, first_version, format)


def encode_workers(table: dict[str, Any], first_version: int, format: str) -> Encoded:
    return _encode_table(table, "worker", {}, first_version, format)


def encode_estimates(table: dict[str, Any], first_version: int, format: str) -> list[bytes]:
    """The values, for a table whose first column is `by`. Their keys are the `estimate_keys`."""
    return _encode_table(table, "group", {}, first_version, format)[1]


def estimate_keys(table: dict[str, Any]) -> list[str]:
    return [f"{by}={group}" if by else group for by, group in zip(table["by"], table["group"], strict=True)]


def _encode_table(table: dict[str, Any], key: str, shared: dict, first_version: int, format: str) -> Encoded:
    """One message for each row, with the fields in `shared` added. The column `key` gives the records' keys."""
    shared = shared | {"schema": SCHEMA}
    names = [*table, *shared, "version"]
    versions = range(first_version, first_version + len(table[key]))
    rows = zip(*map(_python_values, table.values()), *map(repeat, shared.values()), versions, strict=False)
    # `map` keeps the loop over the rows in C. Each row becomes `dict(zip(names, row))`.
    maps = map(dict, map(zip, repeat(names), rows))
    return [name.encode() for name in table[key]], list(map(packer(format), maps))


def _python_values(column: Any) -> list:
    """A column as Python values. An empty cell is null, since JSON has no NaN."""
    if not isinstance(column, np.ndarray):
        return column
    if column.dtype.kind == "f" and not (finite := np.isfinite(column)).all():
        column = column.astype(object)
        column[~finite] = None
    return column.tolist()


def encode_reject(topic: str, record: Record, error: Rejected, format: str) -> tuple[bytes | None, bytes]:
    """The key and value of a message that says which record was rejected, and why.

    The record's own key and value are cut short. Otherwise one that only just fitted the ratings topic would
    be too large for the rejects topic.
    """
    fields = {
        "topic": topic,
        "partition": record.partition,
        "offset": record.offset,
        "reason": error.reason,
        "detail": error.detail,
        "value": record.value and record.value[:REJECT_VALUE_BYTES],
    }
    return record.key and record.key[:MAX_ID_BYTES], pack(fields, format)
