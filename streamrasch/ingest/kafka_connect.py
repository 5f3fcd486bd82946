"""Kafka Connect's records: their schema, and the values that only it explains, such as decimals and dates.

Here they are read from JSON or msgpack. `avro` reads the same types from Avro.
"""

import re
from base64 import b64decode
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from enum import IntEnum
from typing import Any, NamedTuple

from streamrasch.core.errors import Rejected, quote
from streamrasch.core.timestamps import MIN_EPOCH_SECONDS
from streamrasch.messages.codec import encode_time, unpack

DECIMAL, DATE = "org.apache.kafka.connect.data.Decimal", "org.apache.kafka.connect.data.Date"
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_TICKS_PER_MS = {
    "org.apache.kafka.connect.data.Timestamp": 1,
    "io.debezium.time.Timestamp": 1,
    "io.debezium.time.MicroTimestamp": 10**3,
    "io.debezium.time.NanoTimestamp": 10**6,
}
NAMES = (DECIMAL, _VARIABLE_DECIMAL, DATE, "io.debezium.time.Date", *_TICKS_PER_MS)
# Confluent's serializers put a frame before the value: a zero, and the schema's id in four bytes.
FRAME_MARK, FRAME_BYTES = b"\0", 5
_MAX_DIGITS = 1000  # the most that PostgreSQL lets a column declare
# Up to eight bytes in base64, as a NUMERIC comes. Three or six have no padding, and look like any word.
_DIGIT = "[A-Za-z0-9+/]"
_BASE64 = re.compile(f"({_DIGIT * 4}){{0,2}}({_DIGIT}[AQgw]==|{_DIGIT * 2}[AEIMQUYcgkosw048]=)?")
_DECIMAL_TEXT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
# As people write ids: in one case, or as words and numbers such as `AnnB` and `Item0017`.
_SPELLED = re.compile(r"[a-z0-9/]+|[A-Z0-9/]+|([A-Z]?[a-z]{2,}|[A-Z]?[0-9]{2,}|/)+[A-Z]?[0-9]?")
_DAYS = range(10_957, 47_482)  # the years 2000 to 2099


class Unpacked(NamedTuple):
    value: Any
    defaults: dict[str, Any] | None = None  # of the columns of a table's row; None where there is no schema


@dataclass(frozen=True)
class Invalid:
    """A value that its type does not allow. It is no id, time or level, and harms only a record that uses it."""

    raw: Any


def decode(name: str, raw: Any, scale: Any) -> Any:
    """A value of one of `NAMES` in a form that can be an id, an answer or a time."""
    try:
        if name in _TICKS_PER_MS:  # From 1973 on, a number's size tells its unit.
            ms = raw // _TICKS_PER_MS[name]
            return raw if ms >= 1000 * MIN_EPOCH_SECONDS else encode_time(ms)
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


def read_record(format: str, raw: bytes) -> Unpacked:
    """Raises `Rejected`."""
    if format == "json" and raw.startswith(FRAME_MARK):
        raw = raw[FRAME_BYTES:]  # JSON is read without the registry's schema.
    try:
        value = unpack(raw, format)
    except Rejected as error:
        # The codec's own advice names `--format`, which here is the format of the output.
        raise (not_in(format) if error.reason == "undecodable" else error) from None
    return _without_schema(value)


def not_in(format: str) -> Rejected:
    return Rejected("undecodable", f"the value is not valid {format}; --from-format names its format")


def _without_schema(value: Any) -> Unpacked:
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


class _Sign(IntEnum):
    """What a value says of its column. A higher one overrules a lower."""

    NONE = 0
    DIGITS = 1  # as a NUMERIC comes once the connector's settings are mended
    ODD = 2  # base64, but of a number far below zero, or with a needless first byte
    NUMERIC = 3
    TEXT = 4


def _sign_of(value: str) -> _Sign:
    if _DECIMAL_TEXT.fullmatch(value):
        return _Sign.DIGITS
    if not _BASE64.fullmatch(value):
        return _Sign.TEXT
    if _is_encoded_text(value):
        return _Sign.NONE
    if value.endswith("=") or "+" in value:
        return _Sign.NUMERIC
    first, second, *_ = b64decode(value)
    # Java's BigInteger writes the fewest bytes that hold a number and its sign.
    is_usual = second >= 0x80 if first == 0 else second < 0x80 if first == 0xFF else first < 0x80
    return _Sign.NONE if is_usual else _Sign.ODD


def _is_encoded_text(value: str) -> bool:
    """As some tools' ids are."""
    raw = b64decode(value)
    return len(raw) >= 4 and raw.isascii() and raw.decode().isprintable()


class UntypedColumns:
    """With no schema, only a column's values can show that it is a NUMERIC in base64, or a DATE in days."""

    def __init__(self, may_be_numeric: bool) -> None:
        self._may_be_numeric = may_be_numeric
        self.signs: dict[str, _Sign] = {}  # the highest of each column
        #: The columns with a value that passed for text, though no value has shown that they hold text.
        self.unproven: set[str] = set()
        #: For those where that value is not spelled as an id either, the value.
        self.undecided: dict[str, str] = {}

    def learn(self, row: Any) -> None:
        """From a row with a schema, which may explain earlier rows without."""
        for name in self.signs.keys() & row.keys() if type(row) is dict else ():
            self._note(name, _Sign.DIGITS if _DECIMAL_TEXT.fullmatch(str(row[name])) else _Sign.TEXT)

    def refuse_encoded(self, row: Any, names: list[str], times: set[str]) -> None:
        """Raises `Rejected` for a value in these columns that only a schema could explain."""
        numbers = {
            name for name in names if self._may_be_numeric and self._is_encoded_number(name, row[name])
        }
        for name in names:
            if name in numbers:
                raise Rejected("needs_schema", looks_numeric(name, row[name]))
            if name in times and type(row[name]) is int and row[name] in _DAYS:
                detail = _looks_like(name, row[name], "a DATE in days", "time.precision.mode=isostring")
                raise Rejected("needs_schema", detail)

    def _note(self, name: str, sign: _Sign) -> _Sign:
        highest = self.signs[name] = max(self.signs.get(name, sign), sign)
        return highest

    def _is_encoded_number(self, name: str, value: Any) -> bool:
        """`AJxA` is 40000, or a name. The rest of its column must tell."""
        if type(value) is dict:
            return value.keys() == {"scale", "value"} and type(value["value"]) is str
        if type(value) is float and name in self.signs:  # from `decimal.handling.mode=double`
            self._note(name, _Sign.DIGITS)
        if type(value) is not str or not value:
            return False
        column = self._note(name, sign := _sign_of(value))
        if sign is _Sign.NUMERIC and value.endswith("="):
            return True
        if sign is _Sign.DIGITS or column >= _Sign.ODD:
            return sign is not _Sign.DIGITS and column is _Sign.NUMERIC
        self.unproven.add(name)
        if _is_encoded_text(value) or _SPELLED.fullmatch(value):
            return False
        if column is _Sign.NONE:
            self.undecided[name] = value
        return True


def looks_numeric(name: str, value: Any) -> str:
    advice = _looks_like(name, value, "a NUMERIC in base64", "decimal.handling.mode=string")
    return f"{advice}. If it is text, give --no-numeric-columns"


def _looks_like(name: str, value: Any, kind: str, setting: str) -> str:
    return (
        f"the column {quote(name)} has {quote(value)}, which looks like {kind}; set the connector's "
        f"{setting}, or value.converter.schemas.enable=true"
    )
