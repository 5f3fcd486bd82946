"""The schemas and `Posterior.from_message`, against what a daemon takes and publishes on Apache Kafka."""

import json
import math
from contextlib import closing

import msgpack
import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from streamrasch import InputError, Posterior, Score
from streamrasch.cli import cli
from streamrasch.core.errors import Rejected
from streamrasch.core.events import Op, parse_event
from streamrasch.messages.codec import encode_events, unpack
from tests.daemon.conftest import compiled  # noqa: F401
from tests.daemon.in_process import running
from tests.daemon.site import Site
from tests.daemon.support import SCALE, T0, crowd, events_of

RATING = {"item": "a", "worker": 7, "label": 4}
EVENTS = [
    RATING,
    RATING | {"op": None, "ts": "2023-11-14T22:13:20Z", "mine": [1]},
    RATING | {"op": "rate", "item": "off", "label": "dont_know", "ts": T0 / 1000},
    RATING | {"op": "retract"},
    {"op": "register", "item": "new"},
    {"op": "gold", "item": "i1", "label": "3", "sample": "random"},
    {"op": "gold", "item": "i2", "label": None},
    {"op": "ban", "worker": "w1", "since": T0},
    {"op": "unban", "worker": "w2"},
    {"op": "forget", "item": "i3"},
    {"op": "describe", "item": "i1", "tags": {"version": 3, "beta": True, "none": None}, "text": "Hello"},
    {"op": "describe", "item": "i2", "tags": None, "prediction": [0, 1, 2.5, 0, 0]},
]
MESSAGE = {"item": "a", "label": None, "confidence": None, "expected": 0.5, "difficulty": 0, "n_ratings": 0}
MESSAGE |= {
    "n_dont_know": 1,
    "status": "off_scale",
    "p_off_scale": 0.9,
    "levels": ["0", "1"],
    "probs": [0.5] * 2,
}


def validator_of(message, strict=False):
    """A strict one refuses any field that the schema does not name."""
    schema = json.loads(CliRunner().invoke(cli, ["schema", message]).output)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema | ({"unevaluatedProperties": False} if strict else {}))


def test_what_the_daemon_takes_and_what_send_writes_are_valid():
    events, loose, strict = events_of(EVENTS), validator_of("event"), validator_of("event", strict=True)
    assert set(events.op) == set(Op)
    for event, sent in zip(EVENTS, encode_events(events, SCALE, "json")[1], strict=True):
        loose.validate(event)
        strict.validate(json.loads(sent))


@pytest.mark.parametrize(
    "event",
    [
        [RATING],
        *(
            RATING | wrong
            for wrong in ({"op": "vote"}, {"item": ""}, {"worker": 1.5}, {"label": None}, {"ts": -1})
        ),
        {"op": "gold", "item": "a"},
        {"op": "ban", "item": "a"},
        *(
            {"op": "describe", "item": "a"} | wrong
            for wrong in ({"tags": {"a": []}}, {"text": 1}, {"text": "x" * 20_000}, {"prediction": [-1] * 5})
        ),
    ],
)
def test_the_schema_and_the_daemon_refuse_alike(event):
    assert not validator_of("event").is_valid(event)
    with pytest.raises(Rejected):
        parse_event(event, SCALE)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize(("model", "format"), [("robust", "msgpack"), ("rasch", "json")])
def test_published_messages_are_valid_and_can_be_read(broker, tmp_path, model, format):
    events = crowd(40) + EVENTS[:-1]
    with closing(Site(broker, tmp_path, 1)) as site:
        site.send_raw(*encode_events(events_of(events), SCALE, format))
        with running(broker.settings(), site.state, site.topic, model=model, format=format) as daemon:
            daemon.has_read(len(events))
        records = {message: site.read(f"{message}s") for message in ("posterior", "worker")}
    for message, published in records.items():
        validator = validator_of(message, strict=True)
        assert len(published) > 10
        for record in published:
            assert record.value is None or validator.validate(unpack(record.value, format)) is None

    values = {record.key.decode(): record.value for record in records["posterior"]}
    read = {item: Posterior.from_message(value) for item, value in values.items()}
    found, sent = read["i1"], unpack(values["i1"], format)
    assert read.get("i3") is None and found.tags == {"version": "3", "beta": "true"}
    if model == "rasch":
        assert isinstance(found, Score) and found.score == sent["score"]
    else:
        assert (found.label, found.status, found.probs.tolist()) == ("3", "gold", sent["probs"])


@pytest.mark.parametrize("encode", [dict, msgpack.packb, json.dumps, lambda m: f" {json.dumps(m)}".encode()])
def test_a_posterior_is_read_from_any_form_whatever_it_adds(encode):
    found = Posterior.from_message(encode(MESSAGE | {"later": 1, "score": 2}))
    assert found.label is None and math.isnan(found.confidence) and found.levels == ("0", "1")
    assert found.probs @ [0, 1] == found.expected


def test_a_tombstone_is_none():
    assert Posterior.from_message(None) is Posterior.from_message({"item": "a", "forgotten": True}) is None


@pytest.mark.parametrize(
    "value",
    [b"", b"\xc1", b"{", b"\x01", 7, RATING, *(MESSAGE | {"probs": x} for x in (None, ["a", "b"], [1.0]))],
)
def test_anything_else_is_refused(value):
    with pytest.raises(InputError, match="not a posterior"):
        Posterior.from_message(value)
