import base64
import json
import random
import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrasch.core.errors import Rejected
from streamrasch.core.events import NO_ANSWER, NO_TS, Event, Events, Op, Sample
from streamrasch.core.scale import Scale
from streamrasch.kafka.batch import Record, Records
from streamrasch.messages.codec import (
    FORMATS,
    MAX_DEPTH,
    MAX_MESSAGE_BYTES,
    REJECT_VALUE_BYTES,
    encode_events,
    encode_posteriors,
    encode_reject,
    encode_workers,
    pack,
    unpack,
)
from streamrasch.messages.decoder import MAX_FUTURE_MS, Decoder

NOW = 1_700_000_000_000
SCALE = Scale("1..5")
RATING = {"item": "a", "worker": "w", "label": 4}
GOLD = {"op": "gold", "item": "a", "label": 4}


def batch(values, keys=None, timestamp=NOW):
    return Records.of_columns(0, range(len(values)), timestamp, keys or [b"a"] * len(values), values)


def listed(events):
    numbers = (column.tolist() for column in (events.answer, events.ts, events.since, events.sample))
    return list(map(Event, events.op.tolist(), events.item.texts(), events.worker.texts(), *numbers))


def as_dated(event, record):
    """A daemon gives an untimed event its record's timestamp."""
    return event._replace(ts=max(record.timestamp, NO_TS)) if event.ts == NO_TS else event


def outcomes(decoder, records):
    """For each record its event, or the reason for its reject."""
    events, rows, rejects = decoder.decode(records, NOW)
    dated = map(as_dated, listed(events), records.take(rows))
    found = dict(zip(rows.tolist(), dated, strict=True)) | {i: e.reason for i, e in rejects}
    assert len(events) + len(rejects) == len(records) and list(rows) == sorted(rows)
    return [found[index] for index in range(len(records))]


def one_by_one(decoder, records):
    found = []
    for record in records:
        try:
            found.append(as_dated(decoder.decode_one(record, NOW + MAX_FUTURE_MS), record))
        except Rejected as error:
            found.append(error.reason)
    return found


def nested(depth):
    return [nested(depth - 1)] if depth else 0


EVENTS = [
    Event(Op.RATE, "photo-17", "w3", 3, 5),
    Event(Op.RATE, "søren\0", "工", SCALE.size, 0),
    Event(Op.RETRACT, "photo-17", "w3", ts=6),
    Event(Op.GOLD, "photo-17", answer=0, ts=7),
    Event(Op.GOLD, "photo-17", answer=1, ts=7, sample=Sample.RANDOM),
    Event(Op.GOLD, "photo-17", answer=SCALE.size, ts=7, sample=Sample.PICKED),
    Event(Op.GOLD, "photo-17", answer=NO_ANSWER, ts=8),
    Event(Op.BAN, worker="w3", ts=9, since=4),
    Event(Op.UNBAN, worker="w3", ts=10),
    Event(Op.FORGET, "photo-17", ts=NO_TS),
]


@pytest.mark.parametrize("format", FORMATS)
def test_every_kind_of_event_survives_the_wire(format):
    keys, values = encode_events(Events.of(EVENTS), SCALE, format)
    assert [key.decode() for key in keys] == [event.item or event.worker for event in EVENTS]
    assert outcomes(Decoder(SCALE, format, keyed=True), batch(values, keys, timestamp=-1)) == EVENTS


@pytest.mark.parametrize("format", FORMATS)
def test_spellings_and_defaults(format):
    messages = [{"item": 7, "worker": "w", "label": label, "note": {"by": [1]}} for label in (4, 4.0, "4")]
    found = outcomes(Decoder(SCALE, format), batch([pack(message, format) for message in messages]))
    assert found == [Event(Op.RATE, "7", "w", 3, NOW)] * 3


@pytest.mark.parametrize("format", FORMATS)
def test_only_gold_has_a_sample_and_it_may_be_left_out(format):
    messages = [
        GOLD | {"sample": sample} for sample in (" Random", "PICKED", "", None, "batch 7", 1, ["random"])
    ]
    messages += [GOLD, RATING | {"sample": "random"}, RATING | {"sample": "batch 7"}]
    found = outcomes(Decoder(SCALE, format), batch([pack(message, format) for message in messages]))
    assert [event.sample for event in found] == [Sample.RANDOM, Sample.PICKED, *[Sample.UNMARKED] * 8]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ([1], "not_a_map"),
        ({"item": "a", "label": 4}, "missing_field"),
        (RATING | {"label": 6}, "unknown_label"),
        (RATING | {"label": True}, "unknown_label"),
        (RATING | {"op": "drop"}, "unknown_op"),
        (RATING | {"worker": "w" * 4097}, "bad_id"),
        (RATING | {"ts": -1}, "bad_ts"),
        (RATING | {"ts": 2**64 - 1}, "future_ts"),
        (RATING | {"ts": 1e300}, "bad_ts"),
        (RATING | {"ts": 2 * NOW // 1000}, "future_ts"),
        (RATING | {"ts": NOW + MAX_FUTURE_MS + 1}, "future_ts"),
        (RATING | {"item": "b"}, "wrong_key"),
        (RATING | {"note": nested(MAX_DEPTH)}, "too_deep"),
        (RATING | {"note": "x" * MAX_MESSAGE_BYTES}, "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_rejected_and_its_neighbours_are_not(format, message, reason):
    good = pack(RATING | {"note": nested(MAX_DEPTH - 1)}, format)
    found = outcomes(Decoder(SCALE, format, keyed=True), batch([good, pack(message, format), good]))
    assert found == [Event(Op.RATE, "a", "w", 3, NOW), reason, Event(Op.RATE, "a", "w", 3, NOW)]


@pytest.mark.parametrize(
    ("format", "raw", "reason"),
    [
        ("msgpack", None, "tombstone"),
        ("msgpack", b"", "undecodable"),
        ("msgpack", b"\x91" * 100_000, "too_deep"),
        ("msgpack", b"\xdb\xff\xff\xff\xff", "undecodable"),
        ("msgpack", b"\x81\x90\x01", "undecodable"),
        ("msgpack", msgpack.packb(RATING) * 2, "undecodable"),
        ("json", b"[" * 100_000, "too_deep"),
        ("json", b"9" * 100_000, "undecodable"),
        ("json", b'"\xff"', "undecodable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bytes(format, raw, reason):
    assert outcomes(Decoder(SCALE, format), batch([raw])) == [reason]


def test_a_future_record_timestamp_is_rejected_too():
    assert outcomes(Decoder(SCALE), batch([msgpack.packb(RATING)], timestamp=NOW * 2)) == ["future_ts"]


def test_json_on_a_msgpack_topic_names_the_flag():
    with pytest.raises(Rejected, match="--format json"):
        unpack(json.dumps(RATING).encode(), "msgpack")


def test_declared_lengths_reserve_no_memory():
    raw = (b"\xdd" + (500_000).to_bytes(4)) * 1000 + bytes(500_000)
    tracemalloc.start()
    with pytest.raises(Rejected):
        unpack(raw, "msgpack")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * len(raw)


def test_a_truncated_value_does_not_swallow_the_next():
    whole = msgpack.packb(RATING | {"ts": NOW})
    for cut in range(1, len(whole)):
        found = outcomes(Decoder(SCALE), batch([whole[:cut], whole[cut:]]))
        assert found[0] == "undecodable" and isinstance(found[1], str)


def test_plain_ratings_never_reach_the_full_decoder():
    decoder = Decoder(SCALE, keyed=True)
    decoder.decode_one = None
    extras = [{}, {"ts": NOW}, {"ts": 5, "label": "4"}, {"label": 4.0, "model": "x" * 300, "cost": 0.1}]
    assert len(decoder.decode(batch([msgpack.packb(RATING | extra) for extra in extras]), NOW).events) == 4


SCALARS = st.one_of(
    st.sampled_from(["a", "w", "4", "dont_know", "", "rate", "é", "x" * 40, 4, 4.0, 0, NOW, None, True]),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.text(max_size=5),
    st.binary(max_size=3),
)
FIELDS = st.lists(
    st.tuples(st.sampled_from([*RATING, "ts", "op", "since", "notebook", 1]), SCALARS), max_size=3
)


@given(st.lists(FIELDS, max_size=20), st.booleans())
def test_the_kernel_agrees_with_the_full_decoder(extras, keyed):
    values = [msgpack.Packer().pack_map_pairs([*RATING.items(), *extra]) for extra in extras]
    decoder, records = Decoder(SCALE, keyed=keyed), batch(values)
    assert outcomes(decoder, records) == one_by_one(decoder, records)


@pytest.mark.parametrize("format", FORMATS)
def test_fuzzed_values_are_each_accounted_for(format):
    rng = random.Random(0)
    seeds = encode_events(Events.of(EVENTS), SCALE, format)[1]
    seeds += [pack(RATING | {"ts": NOW, "note": "n" * 40, "p": 0.5}, format)] * 8
    values = []
    for _ in range(20_000):
        value = bytearray(rng.choice(seeds))
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(value))
            value[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
        values.append(bytes(value) if rng.random() < 0.95 else rng.randbytes(rng.randrange(400)))
    decoder, records = Decoder(SCALE, format), batch(values)
    found = outcomes(decoder, records)
    assert found == one_by_one(decoder, records)
    assert 5_000 < sum(isinstance(outcome, Event) for outcome in found) < 15_000
    for index, error in decoder.decode(records, NOW).rejects:
        encode_reject("t", Record(0, index, NOW, None, values[index]), error, format)


@pytest.mark.parametrize("format", FORMATS)
def test_tables_become_one_message_for_each_row(format):
    table = {"item": ["a", "é"], "expected": np.array([1.5, np.nan]), "probs": np.eye(2, dtype=np.float32)}
    keys, values = encode_posteriors(table, Scale("low,high"), 7, format)
    assert keys == [b"a", "é".encode()]
    assert [unpack(value, format) for value in values] == [
        {"item": "a", "expected": 1.5, "probs": [1, 0], "levels": ["low", "high"], "schema": 1, "version": 7},
        {
            "item": "é",
            "expected": None,
            "probs": [0, 1],
            "levels": ["low", "high"],
            "schema": 1,
            "version": 8,
        },
    ]
    keys, values = encode_workers({"worker": ["w"], "thresholds": np.array([[0.5, np.inf]])}, 3, format)
    assert unpack(values[0], format) == {"worker": "w", "thresholds": [0.5, None], "schema": 1, "version": 3}


@pytest.mark.parametrize("format", FORMATS)
def test_a_reject_says_where_and_why_and_is_cut(format):
    record = Record(2, 9, NOW, b"k" * 900_000, b"\xff" * 900_000)
    key, value = encode_reject("ratings", record, Rejected("undecodable", "why"), format)
    fields = unpack(value, format)
    raw = fields.pop("value")
    assert fields == {
        "topic": "ratings",
        "partition": 2,
        "offset": 9,
        "reason": "undecodable",
        "detail": "why",
    }
    assert (base64.b64decode(raw) if format == "json" else raw) == b"\xff" * REJECT_VALUE_BYTES
    assert key == b"k" * 4096


MAYBE_BYTES = st.none() | st.binary(max_size=4)


@given(st.lists(st.lists(st.builds(Record, *[st.integers(0, 9)] * 3, MAYBE_BYTES, MAYBE_BYTES), max_size=4)))
def test_records_keep_nulls_and_empty_bytes_apart_through_slices_and_joins(lists):
    joined = Records.concat([Records.of(records).take(slice(1, None)) for records in lists])
    assert list(joined) == [record for records in lists for record in records[1:]]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("ms", [0, 10**8 - 1, 10**8, 76_204_800_123, 10**11 - 1, 10**11, NOW])
def test_a_time_of_any_year_is_read_as_it_was_sent(format, ms):
    events = [Event(Op.RATE, "a", "w", 3, ms), Event(Op.BAN, worker="w", ts=ms, since=ms)]
    _, values = encode_events(Events.of(events), SCALE, format)
    assert outcomes(Decoder(SCALE, format), batch(values)) == events
