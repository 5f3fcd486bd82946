"""The kernel that reads ordinary ratings gives just what the full decoder gives, and takes all the usual ones."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrasch.core.events import Event, Op
from streamrasch.core.scale import Scale
from streamrasch.messages.codec import FORMATS, MAX_DEPTH, pack, unpack
from streamrasch.messages.decoder import Decoder
from tests.messages.test_messages import NOW, RATING, SCALE, batch, nested, one_by_one, outcomes

WRITERS = {
    "msgpack": [msgpack.packb],
    "json": [
        lambda value: pack(value, "json"),
        lambda value: json.dumps(value).encode(),
        lambda value: json.dumps(value, indent="\t").encode() + b"\r\n",
    ],
}
TIMES = {
    "2023-11-14T22:13:20Z": NOW,
    "2023-11-14 22:13:20": NOW,
    "2023-11-14T22:13:20.5+00:00": NOW + 500,
    "2023-11-14T23:43:20.123999999+01:30": NOW + 123,
    "2023-11-14T17:13:20-0500": NOW,
    "2020-02-29T00:00:00Z": 1_582_934_400_000,
    NOW + 0.75: NOW,
    NOW // 1000: NOW,
    NOW / 1000 + 0.123: NOW + 123,
    NOW / 1000 + 0.1239871: NOW + 123,
    NOW * 1000 + 999: NOW,
    (NOW + 123) * 10**6: NOW + 123,
    7: 7,
    None: NOW,
}
IDS = [7, 0, -1, -200, 70_000, 2**63 - 1, -(2**62), "søren", "工\U0001f600", 'a"b\\c/\n\0']
EXTRAS = [
    {"op": "rate"},
    {"op": None},
    {"qualité": {"item": "b", "tags": [1, -2.5e-9, True, False, None, {}, []]}},
    {"note": nested(MAX_DEPTH - 1)},
    {f"field {n}": list(range(n)) for n in range(20)},
]


def by_the_kernel_alone(values, format, scale=SCALE):
    decoder = Decoder(scale, format)
    decoder.decode_one = None
    return outcomes(decoder, batch(values))


@pytest.mark.parametrize(("format", "write"), [(f, write) for f in FORMATS for write in WRITERS[f]])
def test_what_producers_usually_write_never_reaches_the_full_decoder(format, write):
    def read(changes, scale=SCALE):
        return by_the_kernel_alone([write(RATING | change) for change in changes], format, scale)

    assert read({"item": x, "worker": x} for x in IDS) == [
        Event(Op.RATE, str(x), str(x), 3, NOW) for x in IDS
    ]
    assert [event.ts for event in read({"ts": ts} for ts in TIMES)] == list(TIMES.values())
    assert read(EXTRAS) == [Event(Op.RATE, "a", "w", 3, NOW)] * len(EXTRAS)
    words = read(({"label": word} for word in ("bébé", "Ado", "ADO")), Scale("bébé,ado"))
    assert [event.answer for event in words] == [0, 1, 1]


def test_msgpacks_own_timestamp():
    stamps = [msgpack.Timestamp(NOW // 1000, nanoseconds) for nanoseconds in (0, 999_999_999)]
    found = by_the_kernel_alone([msgpack.packb(RATING | {"ts": ts}) for ts in stamps], "msgpack")
    assert [event.ts for event in found] == [NOW, NOW + 999]
    before_1970 = msgpack.packb(RATING | {"ts": msgpack.Timestamp(-1)})
    assert outcomes(Decoder(SCALE), batch([before_1970])) == ["bad_ts"]


@pytest.mark.parametrize("format", FORMATS)
def test_other_events_and_other_spellings_take_iso_times_too(format):
    messages = [{"op": "ban", "worker": "w", "since": "2023-11-14T22:13:20Z", "ts": "20231114T221320Z"}]
    messages += [RATING | {"ts": ts} for ts in ("2023-02-29T00:00:00Z", "1969-12-31T23:59:59Z", "10:05", "")]
    found = outcomes(Decoder(SCALE, format), batch([pack(message, format) for message in messages]))
    assert found == [Event(Op.BAN, worker="w", ts=NOW, since=NOW), *["bad_ts"] * 4]


ZONES = st.none() | st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
ISO = st.datetimes(datetime(1969, 12, 30), datetime(2024, 1, 1), timezones=ZONES).map(datetime.isoformat)
SCALARS = st.one_of(
    st.sampled_from(["a", "4", "dont_know", "", "rate", "gold", 4, 4.0, NOW, None, True]),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.floats(0, NOW),
    st.floats(1e8, NOW / 1000),
    st.text(max_size=5),
    ISO,
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("item"), inner), max_leaves=4
)
FIELDS = st.dictionaries(st.sampled_from([*RATING, "ts", "op", "\0ts", "notebook"]), VALUES, max_size=2)


@pytest.mark.parametrize("format", FORMATS)
@given(st.lists(FIELDS, max_size=10), st.booleans())
def test_the_kernel_agrees_with_the_full_decoder(format, changes, keyed):
    records = batch([write(RATING | change) for change in changes for write in WRITERS[format]])
    decoder = Decoder(SCALE, format, keyed)
    assert outcomes(decoder, records) == one_by_one(decoder, records)


@given(VALUES | st.integers(), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_the_full_decoder_reads_json_as_the_standard_library_does(value, encoding):
    raw = json.dumps([value, 2**80, 1e300]).encode(encoding)
    assert repr(unpack(raw, "json")) == repr(json.loads(raw))


def test_corners_of_json():
    endings = [rb'"\u0069tem":"b"', rb'"item":"\ud83d"', rb'"item":"\ude00\ud83d"', rb'"item":"\ud83d\n"']
    endings += [b'"item":-0', b'"item":07', b'"item":7.0', b'"item":1e2', b'"item":-', b'"item":null', b""]
    endings += [b'"ts":1699999999999.99999', b'"ts":17e11', b'"ts":1.5e3', b'"ts":-0', b'"ts":5,"ts":null']
    endings += [b'"ts":' + b"9" * 19, b'"ts":1699999999.1239995', b'"ts":1699999999.5e0', b'"ts":5.9995']
    endings += [b'"x":' + b"9" * 5000, b'"x":NaN', b'"x":[1,]', b'"x":[1}', b'"x":{,}', b'"x":"\xed\xa0\x80"']
    records = batch([b'{"item":"a","worker":"w","label":4,' + ending + b"}" for ending in endings])
    decoder = Decoder(SCALE, "json")
    assert outcomes(decoder, records) == one_by_one(decoder, records)


@pytest.mark.parametrize("format", FORMATS)
def test_the_kernel_agrees_with_the_full_decoder_on_damaged_values(format):
    changes = [*({"item": x} for x in IDS), *({"ts": ts} for ts in TIMES), *EXTRAS[:-1]]
    seeds = [write(RATING | change) for change in changes for write in WRITERS[format][:2]]
    if format == "msgpack":
        moment = datetime(2023, 1, 1, microsecond=999_999, tzinfo=UTC)
        seeds += [msgpack.packb(RATING | {"ts": moment}, datetime=True)] * 3
    rng, values = random.Random(0), []
    for _ in range(20_000):
        value = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 2)):
            # A byte of another value is likelier than a random one to leave something that is nearly valid.
            at, byte = rng.randrange(len(value)), rng.choice(rng.choice([*seeds, range(256), b"0123456789"]))
            value[at : at + rng.choice([0, 1, 1, 1])] = rng.choice([[], [byte], [byte], [byte]])
        values.append(bytes(value))
    decoder, records = Decoder(SCALE, format), batch(values)
    found = outcomes(decoder, records)
    assert found == one_by_one(decoder, records)
    assert sum(isinstance(outcome, Event) for outcome in found) > 1000
