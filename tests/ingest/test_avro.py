"""Bytes from confluent-kafka's own serializer, with their schemas in a stand-in for the registry."""

import io
import json
import random
from base64 import b64encode
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.kafka.ports import Unavailable
from streamrasch.records import Mapping
from tests.ingest.registry import running_registry
from tests.ingest.support import NESTED, NOW, Result, nested, rating, retraction


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}


def annotation(task=None, score="int", **more):
    task, by = task or record("Task", id="long"), record("User", email=["null", "string"])
    return record("Annotation", task=task, by=by, result=record("Result", score=score), **more)


@pytest.fixture
def registry():
    with running_registry() as running:
        yield running


def serializer(registry, schema, references=()):
    schema = Schema(json.dumps(schema), "AVRO", list(references))
    serialize = AvroSerializer(SchemaRegistryClient({"url": registry.url}), schema)
    return lambda value: serialize(value, SerializationContext("tool", MessageField.VALUE))


def read(url, values, mapping=NESTED):
    return Result(values, mapping, from_format="avro", schema_registry=url)


def test_each_record_is_read_with_its_own_schema_which_is_fetched_once(registry):
    first = serializer(registry, annotation())
    second = serializer(
        registry, annotation(score={"type": "enum", "name": "Level", "symbols": ["low", "high"]})
    )
    values = [first(nested(7, "ann", 4)), second(nested(8, "bob", "high"))]
    registry.n_reads = 0  # some releases of the serializer read from the registry too
    result = read(registry.url, values * 2)
    assert result.ratings == [rating("7", "ann", "4"), rating("8", "bob", "high")] * 2
    assert registry.n_reads == 2


def test_logical_types(registry):
    task = record("Task", id={"type": "string", "logicalType": "uuid"})
    score = {"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 1}
    write = serializer(
        registry, annotation(task, score, ts={"type": "long", "logicalType": "timestamp-micros"})
    )
    value = nested(UUID(int=5), "w", Decimal("4.5"), ts=datetime.fromtimestamp(1_600_000_000, UTC))
    assert read(registry.url, [write(value)]).ratings == [
        rating(str(UUID(int=5)), "w", "4.5", 1_600_000_000_000)
    ]


def test_a_schema_that_refers_to_another(registry):
    registry.add({"schema": json.dumps(record("Task", id="long"))}, "task")
    write = serializer(registry, annotation("Task"), [SchemaReference("Task", "task", 1)])
    assert read(registry.url, [write(nested(7, "w", 4))]).ratings == [rating("7", "w", "4")]


def test_debezium_in_avro(registry):
    row = {"item": "a", "worker": "w", "label": 4}
    row_type = record("Value", item="string", worker="string", label="int")
    write = serializer(
        registry, record("Envelope", before=["null", row_type], after=["null", "Value"], op="string")
    )
    changes = [
        write({"before": None, "after": row, "op": "c"}),
        write({"before": row, "after": None, "op": "d"}),
    ]
    assert read(registry.url, [*changes, None], Mapping()).ratings == [
        rating("a", "w", "4", NOW),
        retraction("a", "w", NOW),
    ]


def framed(registry, schema, value):
    """Written with no logical types, as a producer in another language could."""
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, json.loads(json.dumps(schema).replace("logicalType", "doc")), value)
    return b"\0" + registry.add({"schema": json.dumps(schema)})["id"].to_bytes(4) + stream.getvalue()


def test_debeziums_decimals_dates_and_defaults(registry):
    variable = record("VariableScaleDecimal", scale="int", value="bytes")
    row_type = record(
        "Value",
        id="int",
        item={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 0},
        worker=variable | {"connect.name": "io.debezium.data.VariableScaleDecimal"},
        label="int",
        ts={"type": "int", "connect.name": "io.debezium.time.Date"},
    )
    row_type["fields"][1]["default"], row_type["fields"][3]["default"] = "\5", 3
    envelope = record("Envelope", before=["null", row_type], after=["null", "Value"], op="string")
    row = {"id": 1, "item": b"\x11", "worker": {"scale": 1, "value": b"\xd3"}, "label": 4, "ts": 19_000}
    unlogged = {"id": 1, "item": b"\5", "worker": {"scale": 0, "value": b"\0"}, "label": 3, "ts": 0}
    changes = [{"before": None, "after": row, "op": "c"}, {"before": unlogged, "after": None, "op": "d"}]
    result = read(registry.url, [framed(registry, envelope, change) for change in changes], Mapping())
    assert result.ratings == [rating("17", "-4.5", "4", 19_000 * 86_400_000)]
    assert result.reasons == ["incomplete_delete"]


@pytest.mark.parametrize(
    ("kind", "bad"),
    [
        ({"type": "long", "logicalType": "timestamp-millis"}, 2**63 - 1),
        ({"type": "int", "logicalType": "date"}, -(2**31)),
        ({"type": "string", "logicalType": "uuid"}, ""),
        ("string", "?"),
    ],
)
def test_a_bad_value_matters_only_where_it_is_used(registry, kind, bad):
    value = framed(registry, annotation(other=kind), nested(7, "w", 4, other=bad))
    value = value[:-1] + b"\xff" if bad == "?" else value  # not UTF-8
    assert read(registry.url, [value]).ratings == [rating("7", "w", "4")]
    assert read(registry.url, [value], replace(NESTED, item="other")).reasons == ["bad_id"]


@pytest.mark.parametrize("deleted", [False, True])
def test_a_union_of_references_even_if_they_are_soft_deleted(registry, deleted):
    kinds = [record("Skip", why="string"), annotation()]
    for kind in kinds:
        registry.add({"schema": json.dumps(kind), "deleted": deleted}, kind["name"])
    references = [{"name": kind["name"], "subject": kind["name"], "version": 1} for kind in kinds]
    union = {"schema": '["Skip", "Annotation"]', "references": references}
    value = framed(registry, kinds, nested(7, "w", 4))
    registry.entries[-1] |= union
    assert read(registry.url, [value]).ratings == [rating("7", "w", "4")]
    del registry.entries[0]
    with pytest.raises(StreamraschError, match="/subjects/Skip/"):  # and so no offset is committed
        read(registry.url, [value])


def test_damaged_values_are_rejected(registry):
    good, rng = serializer(registry, annotation())(nested(7, "ann", 4)), random.Random(0)
    registry.n_reads = 0
    result = read(registry.url, [b"", b"{}", good[:-1], good + b"\0", *[b"\0\0\0\0\x09"] * 3, good])
    assert result.reasons == ["undecodable"] * 4 + ["unknown_schema"] * 3 and len(result.ratings) == 1
    assert registry.n_reads == 2
    noise = read(registry.url, [good[:5] + rng.randbytes(rng.randrange(12)) for _ in range(2000)])
    assert len(noise.reasons) + len(noise.ratings) == 2000


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"schema": json.dumps(record("Node", next=["null", "Node"]))}, "nests more than"),
        ({"schema": json.dumps({"type": "array", "items": record("Empty", x="null")})}, "empty values"),
        ({"schema": "message A {}", "schemaType": "PROTOBUF"}, "PROTOBUF"),
        ({"schema": '{"type": "record"}'}, "not valid"),
    ],
)
def test_a_schema_that_cannot_be_used(registry, entry, cause):
    registry.add(entry)
    result = read(registry.url, [b"\0\0\0\0\1" + b"\2" * 100_000])
    assert result.reasons == ["unknown_schema"] and cause in result.details[0]


def test_trouble_with_the_registry_rejects_no_record(registry):
    values = [serializer(registry, annotation())(nested(7, "w", 4))]
    with pytest.raises(StreamraschError, match="check --schema-registry"):
        read(f"{registry.url}/elsewhere", values)
    registry.status = 503
    with pytest.raises(Unavailable):
        read(registry.url, values)


def test_a_password_is_sent_and_never_shown(registry):
    values = [serializer(registry, annotation())(nested(7, "w", 4))]
    registry.login = "Basic bWU6YUBi"
    assert read(registry.url.replace("//", "//me:a%40b@"), values).ratings
    with pytest.raises(StreamraschError, match="refused access") as refusal:
        read(registry.url.replace("//", "//me:secret@"), values)
    with pytest.raises(InputError, match="must be a URL") as mistake:
        read(registry.url.replace("http://", "me:secret@"), values)
    assert "secret" not in f"{refusal.value}{mistake.value}"


@pytest.mark.parametrize("secret", ["s3cret/x+y=", "1/s3cret", "s3cret?#@[:"])
def test_a_password_needs_no_escaping(registry, secret):
    values, url = (
        [serializer(registry, annotation())(nested(7, "w", 4))],
        registry.url.replace("//", f"//me:{secret}@"),
    )
    registry.login = f"Basic {b64encode(f'me:{secret}'.encode()).decode()}"
    assert read(url, values).ratings
    registry.status = 503
    with pytest.raises(Unavailable) as error:
        read(url, values)
    assert "s3cret" not in str(error.value)
