import doctest
import json

import pytest

from streamrasch import records
from streamrasch.core import scale
from streamrasch.core.errors import InputError, Rejected
from streamrasch.records import Mapping, Row, Skipped, is_unnamed, question_topic
from streamrasch.records.rules import MAX_PATTERN_CHARS, Filter
from streamrasch.records.selection import MAX_ROWS
from streamrasch.records.values import MAX_DEPTH, MAX_JSON_CHARS

BOTH = [("a", "ann", "4"), ("a", "bob", "5")]
VOTES = [{"by": "ann", "value": 4}, {"by": "bob", "value": 5}]
IN_LIST = {"worker": "votes[].by", "label": "votes[].value"}


def read(record, scales=(), **flags):
    """Each rating as (item, worker, answer), and each other entry as its reason."""
    return [
        found[1:4] if isinstance(found, Row) else found.value if isinstance(found, Skipped) else found.reason
        for found in Mapping(**flags).rows(record, scales=scales)
    ]


@pytest.mark.parametrize("module", [records, scale])
def test_the_examples_in_the_source(module):
    failed, tried = doctest.testmod(module)
    assert tried
    assert not failed


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        ({"votes": VOTES}, IN_LIST),
        ({"votes": json.dumps(VOTES)}, IN_LIST),
        ({"votes": f"```json\n{json.dumps(VOTES)}\n```"}, IN_LIST),
        ({"votes": repr(VOTES)}, IN_LIST),
        ({"votes": {"ann": 4, "bob": 5}}, {"label": "votes.*"}),
        ({"votes": {"ann": {"x": 4}, "bob": {"x": 5}}}, {"label": "votes.*.x"}),
        ({"votes": dict(enumerate(VOTES))}, {"worker": "votes.*.by", "label": "votes.*.value"}),
        ({"worker": ["ann", "bob"], "label": [4, 5]}, {}),
        ({"worker": ["ann", "bob"], "label": [4, 5]}, {"label": "label[]"}),
        ({"worker": ["ann", "bob"], "label": [4, 5]}, {"worker": "worker[]"}),
        ({"worker": "ann,bob", "label": "4,5"}, {}),
        ({"worker": "ann; bob", "label": "4; 5"}, {}),
        ({"worker": "['ann' 'bob']", "label": "[4 5]"}, {}),
        ({"a.b": {"c": VOTES}}, {"worker": '["a.b"].c[].by', "label": '["a.b"].c[].value'}),
    ],
)
def test_lists_and_maps(fields, flags):
    assert read({"item": "a"} | fields, **flags) == BOTH


def test_nested_fields_and_exact_names():
    record = {"task": {"id": 7}, "worker": "w", "choices": [{"text": "2"}, {"text": "3"}]}
    assert read(record, item="task.id", label="choices[0].text") == [("7", "w", "2")]
    assert read(record | {"task.id": "own"}, item="task.id", label="choices[-1].text") == [("own", "w", "3")]
    assert read(record, item="task.id,worker", label="choices[0].text") == [("7|w", "w", "2")]
    assert read(record, item="task.id", label="choices[2].text") == ["missing_field"]


def test_what_is_not_a_list_of_votes():
    assert read({"item": "a", "worker": "Lee, Ann", "label": "4,0"}) == [("a", "Lee, Ann", "4,0")]
    assert read({"item": "a", "worker": "w", "label": [1, 2]}) == [("a", "w", "[1, 2]")]
    assert read({"item": "a", "worker": ["w"], "label": [1, 2]}) == ["uneven_lists"]
    assert read({"item": "a", "votes": []}, **IN_LIST) == ["blank"]
    assert read({"item": "a", "votes": [{"value": 1}, VOTES[0]]}, **IN_LIST) == ["missing_field", BOTH[0]]
    assert read(None) == read([1]) == read("text") == ["missing_field"]


def test_text_is_split_only_against_the_worker_and_into_answers():
    def answers(item, worker, label, levels=None, **flags):
        record = {"item": item, "worker": worker, "label": label}
        return [row[2] for row in read(record, [scale.Scale(levels)] if levels else [], **flags)]

    assert answers("a;b", "w", "1;2") == ["1;2"]
    assert (
        answers("Paris, France", "w", "Yes, always")
        == answers("a", "Lee, Ann", "Yes, always")
        == ["Yes, always"]
    )
    assert answers("a", "Lee, Ann", "Yes, always", ["Yes", "always", "Yes, always"]) == ["Yes, always"]
    assert answers("a", "Lee, Ann", "Yes, always", ["No", "Yes"]) == ["Yes, always"]
    assert answers("a", "ann, bob", "Yes, No", ["No", "Yes"]) == ["Yes", "No"]
    assert read({"item": "a", "label": "4,0"}, worker="none")[0][2] == "4,0"
    assert len(read({"item": "a", "label": "4,0,1"}, worker="none")) == 3


def test_a_field_named_none_is_a_worker():
    assert read({"item": "a", "none": "ann", "label": 4}, worker="none") == BOTH[:1]


def test_a_large_outer_value_is_worked_on_once(monkeypatch):
    tested = []
    monkeypatch.setattr(Filter, "passes", lambda _, text: tested.append(text))
    record = {"item": "a", "label": [1] * 50, "tags": list(range(99))}
    assert read(record, worker="none", where=("tags=ok",)) == ["left out"] * 50
    assert len(tested) == 1


def test_a_pattern_searches_text_up_to_a_limit():
    record = {"item": "a", "worker": "ann", "label": "4".ljust(MAX_PATTERN_CHARS, "x")}
    assert read(record, pattern=r"\d") == BOTH[:1]
    assert read(record | {"label": record["label"] + "x"}, pattern=r"\d") == ["too_large"]


def test_filters():
    record = {"item": "a", "ok": True, "n": 1.0, "votes": VOTES}
    assert read(record, **IN_LIST, where=("ok=True", "n=1", "error=null", "n!=2")) == BOTH
    assert read(record, **IN_LIST, where=("votes[].by!=bob",)) == [BOTH[0], "left out"]
    assert read(record, **IN_LIST, where=("votes[].by=bob", "votes[].by=ann")) == BOTH
    assert read({"kind": "ping", "worker": [], "label": [1]}, where=("kind=vote",)) == ["left out"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("[[2]], no: [[4]]", ("a", "w", "4")), ("[[-1]]", "blank"), ("", "blank"), ("4", "unknown_label")],
)
def test_pattern_and_missing(text, expected):
    record = {"item": "a", "worker": "w", "label": text}
    assert read(record, pattern=r"\[\[(-?\d+)\]\]", missing=("-1.0",)) == [expected]


def test_questions():
    def answers(record, **flags):
        return [(row.question, row.worker, row.answer) for row in Mapping(**flags).rows({"item": 1} | record)]

    record = {"worker": "w", "s": {"x": 1, "y": 2}}
    expected = [("x", "w", "1"), ("y", "w", "2")]
    assert answers(record, label="s.x,s.y") == expected
    assert answers(record, worker="worker", label="s.*", question="s.*") == expected
    lists = {"x": VOTES[:1], "y": VOTES[1:]}
    assert answers(lists, worker="x[].by", label="x[].value,y[].value") == [
        ("x", "ann", "4"),
        ("y", "bob", "5"),
    ]


def test_topics_of_questions():
    assert [question_topic("r", name) for name in ("", "tone", "a_b")] == ["r", "r.tone", "r.a_b"]
    topics = [question_topic("r", name) for name in ("é", "è", "a b", "a.b", "a_b", "a_workers", "a.workers")]
    topics.append("r.a.workers")  # a daemon's output
    assert len({topic.replace(".", "_") for topic in topics}) == len(topics)  # as Kafka compares them
    with pytest.raises(Rejected, match="output topic"):
        question_topic("r", "workers")


def test_unnamed_raters_are_repeatable_and_never_shared():
    def workers(item, origin):
        return [row.worker for row in Mapping(worker="none").rows({"item": item, "label": [3, 3]}, origin)]

    assert workers("a", "0:1") == workers("a", "0:1")
    assert len({*workers("a", "0:1"), *workers("a", "0:2"), *workers("b", "0:1")}) == 6
    assert all(map(is_unnamed, workers("a", "")))


@pytest.mark.parametrize(
    "votes",
    [
        "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1),
        "[" * 100_000,
        json.dumps(["x" * MAX_JSON_CHARS]),
        [1] * (MAX_ROWS + 1),
    ],
    ids=["deep", "deeper", "long", "many"],
)
def test_limits(votes):
    assert read({"item": "a", "votes": votes}, worker="none", label="votes[]") == ["too_large"]


@pytest.mark.parametrize(
    "flags",
    [
        {"item": "a..b"},
        {"item": "a["},
        {"item": "a." * MAX_DEPTH + "a"},
        {"where": ("a",)},
        {"pattern": "("},
        {"worker": "@file"},
        {"label": "a,a"},
        {"label": "a,b", "question": "q"},
    ],
)
def test_malformed_flags(flags):
    with pytest.raises(InputError):
        Mapping(**flags).check()
