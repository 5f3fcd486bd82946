"""Makes the keys and values of records from events, from tables of results, and from rejects.

A table is a dict of columns, as the engine gives it. A reject is an input record that made no event.
"""

from itertools import repeat
from typing import Any

import numpy as np

from streamrasch.errors import Rejected
from streamrasch.events import NO_ANSWER, NO_TS, Events, Op, Sample
from streamrasch.ids import MAX_ID_BYTES
from streamrasch.kafka.batch import Record
from streamrasch.messages.codec import pack, packer
from streamrasch.scale import Scale

SCHEMA = 1  # the version of the layout of the result messages, which each of them carries
REJECT_VALUE_BYTES = 4096  # how much of a rejected record's value is quoted
DONT_KNOW = "dont_know"

Encoded = tuple[list[bytes], list[bytes]]  # keys and values


def encode_events(events: Events, scale: Scale, format: str) -> Encoded:
    """Events as `Decoder` takes them, keyed by item, or by worker where there is no item."""
    labels = dict(enumerate(scale.answer_names)) | {NO_ANSWER: None}
    encode, keys, values = packer(format), [], []
    numbers = (
        column.tolist() for column in (events.op, events.answer, events.ts, events.since, events.sample)
    )
    for item, worker, op, answer, ts, since, sample in zip(
        events.item.texts(), events.worker.texts(), *numbers, strict=True
    ):
        fields: dict[str, Any]
        if op == Op.RATE:
            fields = {"item": item, "worker": worker, "label": labels[answer]}
        else:
            optional = {"item": item, "worker": worker, "since": since}
            fields = {"op": Op(op).name.lower()} | {name: x for name, x in optional.items() if x}
            if op == Op.GOLD:
                fields["label"] = labels[answer]
                if sample != Sample.UNMARKED:
                    fields["sample"] = Sample(sample).name.lower()
        if ts != NO_TS:
            fields["ts"] = ts
        keys.append((item or worker).encode())
        values.append(encode(fields))
    return keys, values


def encode_posteriors(table: dict[str, Any], scale: Scale, first_version: int, format: str) -> Encoded:
    """One message for each row of an item table. Row `i` has the version `first_version + i`."""
    shared = {"levels": scale.names} if "probs" in table else {}
    return _encode_table(table, "item", shared, first_version, format)


def encode_workers(table: dict[str, Any], first_version: int, format: str) -> Encoded:
    return _encode_table(table, "worker", {}, first_version, format)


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
