"""Values whose meaning only their schema tells: Kafka Connect's decimals and dates, in JSON and in Avro."""

from base64 import b64decode
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from streamrasch.errors import Rejected

DECIMAL, DATE = "org.apache.kafka.connect.data.Decimal", "org.apache.kafka.connect.data.Date"
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
#: Debezium's timestamps are not among these, since a number's size tells its unit.
NAMES = (DECIMAL, _VARIABLE_DECIMAL, DATE, "io.debezium.time.Date")
_MAX_DIGITS = 1000  # the most that PostgreSQL lets a column declare


class Unpacked(NamedTuple):
    value: Any
    defaults: dict[str, Any] | None = None  # of the columns of a table's row; None where there is no schema


@dataclass(frozen=True)
class Invalid:
    """A value that its type does not allow. It is no id, time or level, and harms only a record that uses it."""

    raw: Any


def decode(name: str, raw: Any, scale: Any) -> Any:
    """A value of one of `NAMES` as text, which can be an id, an answer or a time."""
    try:
        if name not in (DECIMAL, _VARIABLE_DECIMAL):
            return (date(1970, 1, 1) + timedelta(raw)).isoformat()
        digits, scale = (raw["value"], raw["scale"]) if name == _VARIABLE_DECIMAL else (raw, int(scale))
        if isinstance(digits, int | float):  # Connect's `decimal.format=NUMERIC`
            return digits
        digits = b64decode(digits, validate=True) if isinstance(digits, str) else digits
        if max(len(digits), abs(scale)) > _MAX_DIGITS:
            return Invalid(raw)
        return format(Decimal(f"{int.from_bytes(digits, signed=True)}e{-scale}"), "f")
    except (ArithmeticError, KeyError, TypeError, ValueError):
        return Invalid(raw)


def without_schema(value: Any) -> Unpacked:
    """Kafka Connect's JSON may wrap a record with its schema. Paths then work with `payload.` or without."""
    if not (
        type(value) is dict and len(value) == 2 and "schema" in value and type(value.get("payload")) is dict
    ):
        return Unpacked(value)
    schema = value["schema"] or {}
    try:
        payload = _decoded(value["payload"], schema)
        row = next((field for field in schema.get("fields", ()) if _is_old_row(field)), schema)
        defaults = {f["field"]: _decoded(f["default"], f) for f in row.get("fields", ()) if "default" in f}
        return Unpacked(payload | {"payload": payload} | payload, defaults if "fields" in row else None)
    except (AttributeError, KeyError, TypeError):
        raise Rejected("undecodable", "the record's `schema` is not one of Kafka Connect's") from None


def _is_old_row(field: dict) -> bool:
    return field["field"] == "before" and "fields" in field


def _decoded(value: Any, schema: dict) -> Any:
    if value is not None and schema.get("name") in NAMES:
        return decode(schema["name"], value, schema.get("parameters", {}).get("scale"))
    if type(value) is list:
        return [_decoded(inner, schema.get("items", {})) for inner in value]
    if type(value) is dict:
        typed = (f for f in schema.get("fields", ()) if ("name" in f or "items" in f or "fields" in f))
        return value | {f["field"]: _decoded(value[f["field"]], f) for f in typed if f["field"] in value}
    return value
