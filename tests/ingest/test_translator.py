from dataclasses import replace

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrasch.core.errors import InputError
from streamrasch.core.scale import Scale
from streamrasch.kafka.batch import Records
from streamrasch.messages.codec import FORMATS
from streamrasch.records import MAX_QUESTIONS, Mapping
from tests.ingest.support import NESTED, NOW, Result, as_bytes, nested, rating, retraction

TIMED = replace(NESTED, time="at")


@pytest.mark.parametrize("format", FORMATS)
def test_a_nested_record_becomes_a_keyed_rating_with_its_records_time(format):
    result = Result([nested(7, "ann", 4)], format=format)
    assert result.events == {"ratings": [rating("7", "ann", "4")]} and result.parcels[0].ts == [NOW]


def test_msgpack_and_json_in_confluents_framing():
    value = nested("a", "w", 4, at=msgpack.Timestamp(1_600_000_000))
    result = Result([msgpack.packb(value), b"{}{"], TIMED, from_format="msgpack")
    assert result.ratings == [rating("a", "w", "4", 1_600_000_000_000)]
    assert "--from-format" in result.details[0]
    framed = b'\0\0\0\0\7{"task":{"id":"a"},"by":{"email":"w"},"result":{"score":4}}'
    assert Result([framed]).ratings == [rating("a", "w", "4")]


def test_times_as_tools_write_them():
    at = 1_600_000_000_123
    times = [at, at / 1000, at * 1000 + 9, at * 10**6, str(at), "2020-09-13T14:26:40.123+02:00"]
    times += ["Sun Sep 13 05:26:40.123 PDT 2020", "13/09/2020 12:26:40.123", None, ""]
    result = Result([nested("a", "w", 4, at=time) for time in times], TIMED)
    assert [event.get("ts") for event in result.ratings] == [at] * 8 + [None] * 2
    bad = ["soon", "01/02/2020", -5, True, [at], float("inf"), 10**400, "2100-01-01T00:00:00Z"]
    assert Result([nested("a", "w", 4, at=time) for time in bad], TIMED).reasons == [
        *["bad_ts"] * 7,
        "future_ts",
    ]


def test_each_question_has_its_topic():
    by_path = Result(
        [nested("a", "w", 4, q=q) for q in ("tone", "rejects", "clarity")], replace(NESTED, question="q")
    )
    assert list(by_path.events) == ["ratings.tone", "ratings.clarity"] and by_path.reasons == ["bad_question"]
    by_label = Result(
        [nested("a", "w", {"tone": 1, "clarity": 2})],
        replace(NESTED, label="result.score.tone,result.score.clarity"),
    )
    assert by_label.events == {
        "ratings.tone": [rating("a", "w", "1")],
        "ratings.clarity": [rating("a", "w", "2")],
    }
    flood = Result([nested(n, "w", 4) for n in range(MAX_QUESTIONS + 1)], replace(NESTED, question="task.id"))
    assert len(flood.events) == MAX_QUESTIONS and flood.reasons == ["bad_question"]


def test_levels_are_judged_only_where_they_are_given():
    values = [nested("a", "w", score, q=q) for q in "xy" for score in (4, "low")]
    mapping = replace(NESTED, question="q")
    assert not Result(values, mapping).reasons
    result = Result(values, mapping, levels=Scale("1..5"), question_levels={"y": Scale("low,high")})
    assert result.events == {"ratings.x": [rating("a", "w", "4")], "ratings.y": [rating("a", "w", "low")]}
    assert result.reasons == ["unknown_label"] * 2


def test_a_list_gives_its_sound_ratings_and_one_reject():
    votes = [{"by": "ann", "v": 4}, {"v": 3}, {"by": "cy", "v": -1}, {"by": 1.5, "v": 2}]
    mapping = Mapping("id", "votes[].by", "votes[].v", where=("kind=real",), missing=("-1",))
    result = Result(
        [{"id": "a", "kind": kind, "votes": votes} for kind in ("real", "test")] + [None], mapping
    )
    assert result.ratings == [rating("a", "ann", "4")]
    assert result.skipped == {"blank": 1, "left out": 4, "tombstones": 1}
    assert result.reasons == ["missing_field"]
    assert "first of 2 faults" in result.details[0] and "'votes[].by'" in result.details[0]


def test_unnamed_raters_differ_by_record_and_are_the_same_when_read_again():
    once, again = (
        Result([nested("a", "w", 4)] * 2, replace(NESTED, worker="none")).ratings for _ in range(2)
    )
    assert once == again and once[0]["worker"] != once[1]["worker"]


def test_an_answer_that_no_topic_could_take_is_rejected():
    assert (
        Result([nested("a", "w", answer) for answer in ("x" * 900_000, "\ud800")]).reasons
        == ["unknown_label"] * 2
    )


@pytest.mark.parametrize("mapping", [Mapping(), Mapping(time="at")])
@pytest.mark.parametrize("answer", ["4 - good \ud83d", "4." + "0" * 900_000], ids=["surrogate", "long"])
def test_it_is_rejected_even_if_the_scale_finds_a_level_in_it(mapping, answer):
    result = Result([rating("a", "w", answer)], mapping, levels=Scale("1..5"))
    assert result.reasons == ["unknown_label"] and not result.events


@pytest.mark.parametrize("settings", [{"topic": "tool"}, {"from_format": "avro"}, {"mapping": Mapping("a[")}])
def test_settings_that_cannot_work_are_refused_at_once(settings):
    with pytest.raises(InputError):
        Result([], **settings)


NAMES = st.sampled_from(
    [
        "item",
        "worker",
        "label",
        "ts",
        "op",
        "before",
        "after",
        "source",
        "ts_ms",
        "__deleted",
        "schema",
        "payload",
    ]
)
SCALARS = st.sampled_from(
    [None, True, "c", "u", "d", "t", "ban", "gold", "forget", "\ud800", 4, 2**70, 1e999]
)
RECORDS = st.dictionaries(
    NAMES, st.recursive(SCALARS, lambda x: st.lists(x) | st.dictionaries(NAMES, x), max_leaves=4)
)


@given(st.lists(RECORDS, max_size=10), st.sampled_from([Mapping(), Mapping(time="ts")]))
def test_no_record_stops_the_bridge_or_goes_unaccounted(changes, mapping):
    for change in changes:
        result = Result([rating("a", "w", 4) | change], mapping)
        assert result.events or result.reasons or result.skipped


class TestWithNoMapping:
    def test_events_keep_their_fields_and_gain_no_ts(self):
        events = [
            {"item": 7, "worker": "w", "label": 4, "note": {"by": [1]}},
            {"op": "gold", "item": "a", "label": None, "sample": "random"},
            {"op": "ban", "worker": "w", "since": 5},
            {"op": "retract", "item": "a", "worker": "w", "ts": 9},
            {"op": "forget", "item": "a", "ts": 9},
        ]
        assert Result(events, Mapping()).ratings == events

    def test_a_forget_with_no_ts_stays_so_in_its_place_and_keeps_its_records_time(self):
        events = [rating("a", "w", 4), {"op": "forget", "item": "a"}, rating("a", "v", 4)]
        result = Result(events, Mapping())
        assert result.ratings == events
        assert [parcel.ts for parcel in result.parcels] == [[NOW] * 3]

    @pytest.mark.parametrize("mapping", [Mapping(), Mapping(missing=("-1",))])
    def test_a_timestamp_that_a_broker_would_refuse_becomes_the_ts(self, mapping):
        times, value = [NOW - 9, NOW + 5000, NOW + 7_200_000, -1], as_bytes(rating("a", "w", 4))
        result = Result(Records.of([(0, at, ts, None, value) for at, ts in enumerate(times)]), mapping)
        assert result.parcels[0].ts == [*times[:2], 0, 0]
        assert [event.get("ts") for event in result.ratings] == [None, None, times[2], 0]

    def test_other_ops_pass_a_mapping_that_has_no_paths(self):
        ops = [retraction("a", "w") | {"label": 3}, {"op": "forget", "item": "a"}]
        others = [rating("a", "w", -1) | {"s": "real"}, ops[0] | {"s": "test"}]
        result = Result(ops + others, Mapping(missing=("-1",), where=("s=real",)))
        assert result.ratings == ops and result.skipped == {"blank": 1, "left out": 1}
        result = Result([ops[0] | {"q": "tone"}, ops[1]], Mapping(question="q"))
        assert result.events == {"ratings.tone": [ops[0] | {"q": "tone"}]}
        assert result.reasons == ["missing_field"]

    def test_other_fields_are_dropped_if_they_would_not_fit(self):
        for note in ("x" * 900_000, 2**70):
            (event,) = Result([rating("a", "w", 4) | {"note": note}], Mapping()).ratings
            assert rating("a", "w", "4").items() <= event.items() and "note" not in event

    def test_what_is_no_event_is_rejected(self):
        result = Result([nested("a", "w", 4), None, [1], {"op": "drop"}], Mapping())
        assert result.reasons == ["missing_field", "tombstone", "not_a_map", "unknown_op"]
        assert "'task.id'" in result.details[0]
