"""Reads Avro values, with their schemas from a registry that has Confluent's REST interface.

confluent-kafka's own deserializer does not tell the writer's schema, which explains decimals, dates and defaults.
"""

import base64
import io
import json
import time
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

import fastavro
from fastavro.read import LOGICAL_READERS

from streamrasch.core.errors import InputError, Rejected, StreamraschError
from streamrasch.ingest.kafka_connect import (
    DATE,
    DECIMAL,
    FRAME_BYTES,
    FRAME_MARK,
    NAMES,
    Invalid,
    Unpacked,
    decode,
    not_in,
)
from streamrasch.kafka.ports import CALL_TIMEOUT_S, Unavailable
from streamrasch.messages.codec import MAX_DEPTH, MAX_MESSAGE_BYTES

_MAX_ANSWER_BYTES = 16 << 20
_MAX_SCHEMAS = 10_000  # that are kept in memory
_ASK_AGAIN_S = 10.0  # how long a schema is taken to be unusable, so that a flood does not reach the registry
_NO_SUCH_SCHEMA = (40401, 40402, 40403)  # the registry's codes for an unknown subject, version and schema
_BY_ID = "/schemas/ids/"
_CONNECT_NAMES = {"decimal": DECIMAL, "date": DATE}  # of Avro's own logical types


class Registry:
    def __init__(self, url: str) -> None:
        # The account is taken out first. Secrets are often in base64, whose `/` would end the host of a URL.
        scheme, _, rest = url.strip().partition("://")
        account, _, address = rest.rpartition("@")
        self._url = f"{scheme}://{address.rstrip('/')}"
        try:
            parts = urlsplit(self._url)
            is_web_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_web_address = False
        if not is_web_address:  # The message does not quote it, as it may hold a password.
            raise InputError("--schema-registry must be a URL such as http://registry:8081")
        user, _, password = account.partition(":")
        login = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
        self._login = f"Basic {login}" if account else None

    def get(self, path: str) -> dict[str, Any]:
        """A schema's entry. Raises `Rejected` only if the registry itself says that there is no such id."""
        request, where = Request(self._url + path), f"the schema registry at {self._url}"
        if self._login:
            request.add_unredirected_header("Authorization", self._login)
        try:
            status, answer = _ask(request)
        except (OSError, HTTPException) as error:
            raise Unavailable(f"cannot reach {where}: {getattr(error, 'reason', error)}") from None
        if status == HTTPStatus.OK and isinstance(answer.get("schema"), str):
            return answer
        if answer.get("error_code") in _NO_SUCH_SCHEMA and path.startswith(_BY_ID):
            raise Rejected("unknown_schema", f"the registry has no {path}")
        if status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
            raise Unavailable(f"{where} answered with status {status}")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise StreamraschError(
                f"{where} refused access; give the account as in https://USER:PASSWORD@HOST"
            )
        raise StreamraschError(
            f"{where} gave no schema for {path} (status {status}); check --schema-registry"
        )


def _ask(request: Request) -> tuple[int, dict[str, Any]]:
    """The status, and the body if that is a JSON object."""
    try:
        response = urlopen(request, timeout=2 * CALL_TIMEOUT_S)
    except HTTPError as error:
        response = error
    with response:
        try:
            answer = json.loads(response.read(_MAX_ANSWER_BYTES))
        except ValueError:
            answer = None
        return response.status, answer if isinstance(answer, dict) else {}


class AvroReader:
    def __init__(self, registry_url: str) -> None:
        self._registry = Registry(registry_url)
        self._schemas: dict[int, tuple[Any, dict[str, Any]]] = {}  # each with its row's defaults
        self._faults: dict[int, str] = {}  # why each of these ids has no usable schema
        self._faults_expire = 0.0

    def read(self, raw: bytes) -> Unpacked:
        """Raises `Rejected` for a bad value, and `Unavailable` while the registry is down."""
        if len(raw) < FRAME_BYTES or not raw.startswith(FRAME_MARK):
            raise not_in("Avro in Confluent's framing")
        schema_id, body = int.from_bytes(raw[1:FRAME_BYTES]), raw[FRAME_BYTES:]
        if len(body) > MAX_MESSAGE_BYTES:
            raise Rejected(
                "too_large", f"the value has {len(body)} bytes, and the limit is {MAX_MESSAGE_BYTES}"
            )
        (schema, defaults), stream = self._schemas.get(schema_id) or self._load(schema_id), io.BytesIO(body)
        try:
            # Text that is not UTF-8 is refused later, if the mapping uses it.
            value: Any = fastavro.schemaless_reader(
                stream, schema, None, handle_unicode_errors="surrogateescape"
            )
        except Exception:  # fastavro has no error of its own for damaged data
            raise Rejected("undecodable", f"the value does not fit the schema {schema_id}") from None
        if stream.tell() != len(body):
            raise Rejected("undecodable", f"the value is longer than the schema {schema_id} allows")
        return Unpacked(value["value"], defaults)

    def _load(self, schema_id: int) -> tuple[Any, dict[str, Any]]:
        if time.monotonic() > self._faults_expire:
            self._faults, self._faults_expire = {}, time.monotonic() + _ASK_AGAIN_S
        if len(self._schemas) == _MAX_SCHEMAS:
            self._schemas.clear()
        if schema_id not in self._faults:
            try:
                types: dict[str, Any] = {}
                schema = self._parse(f"{_BY_ID}{schema_id}", types, set())
                self._schemas[schema_id] = schema, _row_defaults(schema["fields"][0]["type"], types)
                return self._schemas[schema_id]
            except Rejected as error:
                self._faults[schema_id] = error.detail
        raise Rejected("unknown_schema", self._faults[schema_id])

    def _parse(self, path: str, types: dict[str, Any], seen: set[str]) -> Any:
        """The schema at this path. Those that it refers to are parsed first, and leave their types in `types`.

        It is put in a record of one field, which adds no bytes, because fastavro keeps named types only on a record.
        """
        entry = self._registry.get(path)
        if (kind := entry.get("schemaType", "AVRO")) != "AVRO":
            raise Rejected("unknown_schema", f"the schema at {path} is {kind}, and not Avro")
        for reference in entry.get("references") or ():
            # A version that was soft-deleted still serves the schemas that refer to it.
            subject = quote(reference["subject"], safe="")
            other = f"/subjects/{subject}/versions/{reference['version']}?deleted=true"
            if other not in seen:
                seen.add(other)
                self._parse(other, types, seen)
        try:
            field = {"name": "value", "type": json.loads(entry["schema"], object_hook=_with_own_reader)}
            outer = {"type": "record", "name": f"_streamrasch{len(types)}", "fields": [field]}
            schema: Any = fastavro.parse_schema(outer, types, _ignore_default_error=True)
        except Exception as error:
            raise Rejected("unknown_schema", f"the schema at {path} is not valid: {error!r:.200}") from None
        _check_bounded(schema["fields"][0]["type"], types, path)
        return schema


def _check_bounded(schema: Any, types: dict[str, Any], path: str) -> None:
    """Refuse a schema under which a few bytes could take any amount of stack or memory to read.

    Such a schema nests too deeply, as one does that holds itself, or has a list of values that take no bytes.
    """
    known: dict[tuple[str, int], bool] = {}

    def takes_bytes(part: Any, depth: int) -> bool:
        if depth > MAX_DEPTH:
            raise Rejected("unknown_schema", f"the schema at {path} nests more than {MAX_DEPTH} deep")
        if isinstance(part, str):
            if (part, depth) not in known:
                known[part, depth] = takes_bytes(types[part], depth) if part in types else part != "null"
            return known[part, depth]
        if isinstance(part, list):  # a union, which starts with the number of its branch
            for branch in part:
                takes_bytes(branch, depth)
        elif "fields" in part:
            return sum(takes_bytes(field["type"], depth + 1) for field in part["fields"]) > 0
        elif part["type"] == "map":
            takes_bytes(part["values"], depth + 1)
        elif part["type"] == "array" and not takes_bytes(part["items"], depth + 1):
            raise Rejected("unknown_schema", f"the schema at {path} has a list of empty values")
        return isinstance(part, list) or (part["type"] != "null" and part.get("size") != 0)

    takes_bytes(schema, 0)


def _with_own_reader(part: dict[str, Any]) -> dict[str, Any]:
    """Leave a logical type to `_read_logical`. fastavro's readers would fail a whole record for one bad value."""
    if "logicalType" in part or part.get("connect.name") in NAMES:
        return part | {"logicalType": "streamrasch", "declaredType": part.get("logicalType")}
    return part


def _read_logical(raw: Any, schema: Any, _: Any = None) -> Any:
    declared = str(schema["declaredType"])
    if (name := _CONNECT_NAMES.get(declared, schema.get("connect.name"))) in NAMES:
        return decode(name, raw, schema.get("scale", schema.get("connect.parameters", {}).get("scale", 0)))
    if not (reader := LOGICAL_READERS.get(f"{schema['type']}-{declared}")) or declared == "streamrasch":
        return raw
    try:
        value = reader(raw, schema, None)
    except (ArithmeticError, TypeError, ValueError):
        return Invalid(raw)
    return str(value) if declared == "uuid" else value


LOGICAL_READERS.update(
    {f"{kind}-streamrasch": _read_logical for kind in ("int", "long", "string", "bytes", "fixed", "record")}
)


def _row_defaults(schema: Any, types: dict[str, Any]) -> dict[str, Any]:
    """The default of each column of a change event's old row, or else of each of the record's own fields."""

    def branch(part: Any) -> dict[str, Any]:
        part = next((inner for inner in part if inner != "null"), {}) if isinstance(part, list) else part
        return types.get(part, {}) if isinstance(part, str) else part

    def default(field: dict[str, Any]) -> Any:
        value, kind = field["default"], branch(field["type"])
        if kind.get("type") == "bytes" and isinstance(value, str):
            value = value.encode("latin-1", "replace")  # as Avro spells bytes in a schema
        return _read_logical(value, kind) if value is not None and "declaredType" in kind else value

    fields = branch(schema).get("fields", ())
    fields = next((branch(f["type"]).get("fields", fields) for f in fields if f["name"] == "before"), fields)
    return {field["name"]: default(field) for field in fields if "default" in field}
