"""`ingest --tag`, `--text` and `--prediction`."""

from dataclasses import replace

import pytest

from streamrasch.core.errors import InputError
from streamrasch.core.scale import Scale
from streamrasch.ingest.translator import Translator
from streamrasch.messages.codec import unpack
from streamrasch.records import Mapping
from tests.ingest.support import NESTED, NOW, Result, batch, change, nested, rating, route_of

DESCRIBED = replace(NESTED, tag=("meta.version", "lang"), text="reply", prediction="probs")
FACTS = {"meta": {"version": 3.0}, "lang": "en", "reply": "Hello", "probs": [0.25, 0.75]}
SAID = {"tags": {"lang": "en", "version": "3"}, "text": "Hello", "prediction": [0.25, 0.75]}
LONG = "word " * 3000


def describe(item, **fields):
    return {"op": "describe", "item": item, **fields}


def test_an_item_is_described_once_and_before_its_ratings():
    result = Result(
        [nested("a", "ann", 1, **FACTS), nested("a", "bob", 2, **FACTS), nested("b", "ann", 1)], DESCRIBED
    )
    assert result.ratings == [
        describe("a", **SAID),
        rating("a", "ann", "1"),
        rating("a", "bob", "2"),
        rating("b", "ann", "1"),
    ]


def test_lists_as_long_as_the_votes_stay_whole():
    mapping = Mapping(label="votes.*", text="turns", prediction="probs", time="at")
    record = {"item": "a", "votes": {"ann": 1, "bob": 2}, "turns": ["Hi", "Bye"], "probs": [1, 3], "at": NOW}
    assert Result([record], mapping).ratings[0] == describe(
        "a", text='["Hi", "Bye"]', prediction=[1, 3], ts=NOW
    )


@pytest.mark.parametrize(
    ("field", "bad", "reason"),
    [
        ("text", {"reply": "x" * 20_000}, "bad_text"),
        ("tags", {"lang": "x" * 300}, "bad_tags"),
        ("prediction", {"probs": [0.2, 0.3, 0.5]}, "bad_prediction"),
        ("prediction", {"probs": [-1, 2]}, "bad_prediction"),
        ("prediction", {"probs": 0.7}, "bad_prediction"),
    ],
)
def test_a_bad_field_is_rejected_and_costs_nothing_else(field, bad, reason):
    result = Result([nested("a", "ann", 1, **FACTS | bad)], DESCRIBED, levels=Scale("1..2"))
    others = {name: value for name, value in SAID.items() if name != field}
    assert (result.reasons, result.ratings) == ([reason], [describe("a", **others), rating("a", "ann", "1")])


def test_a_topic_of_predictions_alone():
    result = Result(
        [{"id": "a", "probs": "[0.1, 0.2, 0.7]"}, {"id": "b"}], Mapping(item="id", prediction="probs")
    )
    assert (result.ratings, result.reasons) == (
        [describe("a", prediction=[0.1, 0.2, 0.7])],
        ["missing_field"],
    )


def test_each_question_gets_the_tags_and_a_prediction_must_name_its_own():
    record = {"item": "a", "worker": "w", "tone": 1, "harm": 2, "v": "x"}
    events = Result([record], Mapping(label="tone,harm", tag=("v",))).events
    assert events["ratings.tone"][0] == events["ratings.harm"][0] == describe("a", tags={"v": "x"})
    with pytest.raises(InputError, match="a prediction is for one"):
        Result([], Mapping(label="tone,harm", prediction="p"))
    records = [{"item": "a", "v": "x", "p": [1, 0]}, {"item": "b", "q": "tone", "p": [1, 0]}]
    scales = dict.fromkeys(("tone", "harm"), Scale("1..2"))
    result = Result(records, Mapping(question="q", tag=("v",), prediction="p"), question_levels=scales)
    assert result.reasons == ["bad_prediction"]
    assert result.events == {
        "ratings.tone": [describe("a", tags={"v": "x"}), describe("b", prediction=[1, 0])],
        "ratings.harm": [describe("a", tags={"v": "x"})],
    }


def test_a_text_is_sent_once_in_each_batch_and_again_after_a_forget():
    translator = Translator(route_of("tool", mapping=Mapping(text="reply")))

    def texts(*records):
        parcels = translator.translate(batch(records), NOW).parcels
        return [e["text"] for p in parcels for value in p.values if "text" in (e := unpack(value, "msgpack"))]

    record = rating("a", "w", 1) | {"reply": LONG}
    assert [texts(record, record), texts(record)] == [[LONG], [LONG]]
    assert texts(record, record | {"reply": "Short"}, record) == [LONG, "Short", LONG]
    assert texts(record, {"op": "forget", "item": "a"}, record) == [LONG, LONG]


def test_a_change_event_describes_and_an_unlogged_text_stays():
    row = rating("a", "w", 1) | {"reply": "Hello"}
    changes = [change("c", after=row), change("u", row, row | {"reply": "__debezium_unavailable_value"})]
    events = Result(changes, Mapping(text="reply")).ratings
    assert [event for event in events if "text" in event] == [describe("a", text="Hello", ts=NOW - 500)]


@pytest.mark.parametrize("padding", ["", "x" * 200_000], ids=["whole", "cut"])
def test_the_products_own_describe_events_are_passed_on(padding):
    event = describe("a", **SAID | {"prediction": [0.1, 0.2, 0.7]})
    (sent,) = Result([event | {"padding": padding}], Mapping()).ratings
    assert event.items() <= sent.items()
