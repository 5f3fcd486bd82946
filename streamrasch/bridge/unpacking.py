"""Decodes the value of another tool's record into maps, lists and scalars."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from streamrasch.bridge.logical_types import Unpacked, without_schema
from streamrasch.bridge.route import Route
from streamrasch.errors import InputError, Rejected
from streamrasch.messages.codec import unpack

# Confluent's serializers put a frame before the value: a zero, and the schema's id in four bytes.
_FRAME_MARK, _FRAME_BYTES = b"\0", 5


def unpacker(route: Route) -> Callable[[bytes], Unpacked]:
    """A function that raises `Rejected` for a bad value, and `Unavailable` while the registry is down."""
    if route.from_format != "avro":
        return partial(_unpack, route.from_format)
    if not find_spec("fastavro"):
        raise InputError("--from-format avro needs fastavro: pip install 'streamrasch[avro]'")
    from streamrasch.bridge.avro import AvroReader

    reader = AvroReader(route.schema_registry or "")

    def from_avro(raw: bytes) -> Unpacked:
        if len(raw) < _FRAME_BYTES or not raw.startswith(_FRAME_MARK):
            raise _not_in("Avro in Confluent's framing")
        return reader.read(int.from_bytes(raw[1:_FRAME_BYTES]), raw[_FRAME_BYTES:])

    return from_avro


def _unpack(format: str, raw: bytes) -> Unpacked:
    if format == "json" and raw[:1] == _FRAME_MARK:
        raw = raw[_FRAME_BYTES:]  # JSON is read without its schema.
    try:
        value = unpack(raw, format)
    except Rejected as error:
        # The codec's own advice names `--format`, which here is the format of the output.
        raise (_not_in(format) if error.reason == "undecodable" else error) from None
    return without_schema(value)


def _not_in(format: str) -> Rejected:
    return Rejected("undecodable", f"the value is not valid {format}; --from-format names its format")
