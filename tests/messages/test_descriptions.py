"""Descriptions that are decoded in bulk, against the full decoder."""

import json
import random

import msgpack
import pytest

from streamrasch.core.descriptions import Description
from streamrasch.core.errors import Rejected
from streamrasch.core.events import Op
from streamrasch.core.scale import Scale
from streamrasch.kafka.batch import Record, Records
from streamrasch.messages.codec import FORMATS, encode_events, pack
from streamrasch.messages.decoder import MAX_FUTURE_MS, Decoder

SCALE, NOW = Scale("1..3"), 1_800_000_000_000
GOOD = {
    "tags": [
        {"v": "a"},
        {"😀": "\x00\x1f\x7f\b\n/\\\u2028", "\uffff": "é", "A": '"'},
        {"v": 3, "é": 'x"\n', "none": None},
        {},
        None,
    ],
    "text": ["plain", 'two\nlines, "é" and 😀', "x" * 16384, None],
    "prediction": [[0.1, 0.7, 0.2], [1, 0, 1e-30], None],
    "ts": [NOW, "2024-05-01T12:00:00Z", None],
    "other": [{"text": 1, "tags": [[]]}],
}
ODD = {
    "tags": [[], "v", {"v": ["a"]}, {"v": "x" * 257}],
    "text": ["", 7, ["a"], "x" * 16385],
    "prediction": [[], [0, 0, 0], [1, 2], [1, -1, 1], [True, 0, 0], ["1", 0, 0], [float("nan"), 1, 1], {}, 1],
    "op": ["Describe", "describes", "rate", "forget"],
    "item": [None, 7],
}


def values_of(format, choices, n=400):
    choose, values = random.Random(0), []
    for i in range(n):
        fields = {"op": "describe", "item": f"i{i}", "worker": "w", "label": 1}
        fields |= {name: choose.choice(some) for name, some in GOOD.items() if choose.random() < 0.7}
        fields |= {name: choose.choice(some) for name, some in choices.items() if choose.random() < 0.1}
        fields = dict(choose.sample(list(fields.items()), len(fields)))
        spaced = json.dumps(fields, indent=choose.choice([None, 1])).encode()
        values.append(spaced if format == "json" else msgpack.packb(fields))
    return values


def records_of(values):
    return Records.of([Record(0, offset, NOW, None, value) for offset, value in enumerate(values)])


def rows_of(events):
    descriptions = events.descriptions.rows() if events.descriptions else [Description()] * len(events)
    columns = events.op.tolist(), events.item.texts(), events.worker.texts(), events.answer.tolist()
    return list(zip(*columns, events.ts.tolist(), descriptions, strict=True))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("batch", [3, 400])
def test_a_batch_gives_the_events_and_rejects_of_the_full_decoder(format, batch):
    decoder, values = Decoder(SCALE, format), values_of(format, ODD)
    for start in range(0, len(values), batch):
        records, expected, reasons = records_of(values[start : start + batch]), [], []
        for at, record in enumerate(records):
            try:
                event = decoder.decode_one(record, NOW + MAX_FUTURE_MS)
                expected.append((*event[:5], event.description))
            except Rejected as error:
                reasons.append((at, error.reason))
        events, _, rejects = decoder.decode(records, NOW)
        assert rows_of(events) == expected
        assert [(at, error.reason) for at, error in rejects] == reasons


@pytest.mark.parametrize("format", FORMATS)
def test_ordinary_descriptions_need_no_full_decoder_and_survive_encoding(format, monkeypatch):
    monkeypatch.delattr(Decoder, "decode_one")
    rating = pack({"item": "a", "worker": "w", "label": 1, "tags": ["its own"], "text": 3}, format)
    events = Decoder(SCALE, format).decode(records_of([*values_of(format, {}), rating]), NOW).events
    assert events.op.tolist() == [Op.DESCRIBE] * 400 + [Op.RATE]
    again = Decoder(SCALE, format).decode(records_of(encode_events(events, SCALE, format)[1]), NOW)
    assert rows_of(again.events) == rows_of(events)
