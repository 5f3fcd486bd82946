"""The part of `scan` that knows msgpack. `scan_json` has the same four public functions."""

import numpy as np

from streamrasch.jit import helper, subroutine
from streamrasch.kafka.batch import is_utf8
from streamrasch.messages.codec import MAX_DEPTH
from streamrasch.messages.scan_shared import (
    MINUS,
    START,
    STOP,
    UNUSUAL,
    ZERO,
    big_endian,
    copy,
    field_named,
    iso_time,
    number_time,
)

# The first byte of a msgpack value is its tag, which gives its type. These are the specification's names. The
# tag of a "fix" type also holds a small number: the integer itself, or the length of the map, list or text.
_POSITIVE_FIXINT_LAST = 0x7F
_FIXMAP, _FIXARRAY, _FIXSTR, _FIXSTR_LAST = 0x80, 0x90, 0xA0, 0xBF
_NIL, _FALSE, _TRUE = 0xC0, 0xC2, 0xC3
_FLOAT32, _FLOAT64, _UINT8, _UINT64, _INT8, _INT64 = (
    0xCA,
    0xCB,
    0xCC,
    0xCF,
    0xD0,
    0xD3,
)  # numbers, with no gap
_FIXEXT4, _FIXEXT8 = 0xD6, 0xD7
_STR8, _STR16, _ARRAY16, _MAP16 = 0xD9, 0xDA, 0xDC, 0xDE
_NEGATIVE_FIXINT = 0xE0

# A timestamp is an extension of this type. Its low 34 bits count seconds, and any above them nanoseconds.
_TIMESTAMP = 0xFF
_SECONDS_BITS = 34

_FRACTION_BITS, _EXPONENT_OF_ONE = 52, 1023  # of a float64
_NO_INTEGER = -(2**63)


@helper
def _text_head(tag: int) -> int:
    """How many bytes the tag and length of a text take up, or 0 if this is not the tag of a text."""
    return 1 if _FIXSTR <= tag <= _FIXSTR_LAST else 2 if tag == _STR8 else 3 if tag == _STR16 else 0


@helper
def _nanoseconds(data: np.ndarray, start: int, stop: int) -> int:
    """The fraction of a second in the timestamp `data[start:stop]`."""
    return big_endian(data, start + 2, stop) >> _SECONDS_BITS & (1 << 64 - _SECONDS_BITS) - 1


@helper
def _scalar_stop(data: np.ndarray, at: int, end: int) -> int:
    """Where the number, null, boolean, text or timestamp at `at` stops. Unusual if it is damaged or is none."""
    if at >= end:
        return UNUSUAL
    tag = np.int64(data[at]).item()
    head = _text_head(tag)
    if head:
        if at + head > end:
            return UNUSUAL
        stop = at + head + (tag - _FIXSTR if head == 1 else big_endian(data, at + 1, at + head))
        if stop > end or not is_utf8(data, at + head, stop):
            return UNUSUAL
    elif tag <= _POSITIVE_FIXINT_LAST or tag >= _NEGATIVE_FIXINT or tag == _NIL or _FALSE <= tag <= _TRUE:
        stop = at + 1
    elif _FLOAT32 <= tag <= _INT64:  # the tag's two low bits choose a width of 1, 2, 4 or 8 bytes
        stop = at + 1 + (1 << (tag & 3))
    elif _FIXEXT4 <= tag <= _FIXEXT8:
        stop = at + 2 + (1 << (tag & 3))
        if stop > end or data[at + 1] != _TIMESTAMP or _nanoseconds(data, at, stop) >= 10**9:
            return UNUSUAL
    else:
        return UNUSUAL
    return stop if stop <= end else UNUSUAL


@helper
def _open(data: np.ndarray, at: int, end: int) -> tuple[bool, int, int]:
    """Whether a map starts at `at`; the length of that map or list, or `UNUSUAL`; and where its content starts."""
    tag = np.int64(data[at]).item() if at < end else _NIL
    if _FIXMAP <= tag < _FIXSTR:
        return tag < _FIXARRAY, tag & 15, at + 1
    if (tag == _MAP16 or tag == _ARRAY16) and at + 3 <= end:  # noqa: SIM109
        return tag == _MAP16, big_endian(data, at + 1, at + 3), at + 3
    return False, UNUSUAL, at


@subroutine
def _nested_stop(data: np.ndarray, at: int, end: int, left: np.ndarray) -> int:
    """Where the value at `at` stops, whatever maps and lists it holds.

    `left[depth]` is how many entries the list at that depth has left. For a map it is minus that number.
    """
    depth, left[0] = 0, 1
    while depth >= 0 and at >= 0:
        if left[depth] == 0:
            depth -= 1
            continue
        if left[depth] < 0:
            at = _scalar_stop(data, at, end)  # the entry's key
            if at < 0:
                return UNUSUAL
        left[depth] -= np.sign(left[depth])
        is_map, length, at = _open(data, at, end)
        if length < 0:
            at = _scalar_stop(data, at, end)
        elif depth + 1 < MAX_DEPTH:
            depth += 1
            left[depth] = -length if is_map else length
        else:
            return UNUSUAL
    return at


@subroutine
def find_fields(data: np.ndarray, at: int, end: int, spans: np.ndarray, scratch: np.ndarray) -> bool:
    """Fill `spans` from the map in `data[at:end]`. Returns whether all of it is valid."""
    is_map, n_fields, at = _open(data, at, end)
    if not is_map:
        return False
    for _ in range(n_fields):
        start = _scalar_stop(data, at, end)  # the field's value starts where its name stops
        if start < 0 or not _text_head(data[at]):
            return False
        field = field_named(data, at + _text_head(data[at]), start)
        at = _scalar_stop(data, start, end)
        if at < 0:
            at = _nested_stop(data, start, end, scratch)
        if at < 0:
            return False
        spans[field, START], spans[field, STOP] = start, start if data[start] == _NIL else at
    return at == end


@helper
def _integer(data: np.ndarray, start: int, stop: int) -> int:
    """The value as an integer, or `_NO_INTEGER` if it is of another type or does not fit an int64."""
    tag = np.int64(data[start]).item()
    if tag <= _POSITIVE_FIXINT_LAST or tag >= _NEGATIVE_FIXINT:
        return tag if tag <= _POSITIVE_FIXINT_LAST else tag - 256
    if not _UINT8 <= tag <= _INT64:
        return _NO_INTEGER
    value = big_endian(data, start + 1, stop)
    if tag <= _UINT64:
        return value if value >= 0 else _NO_INTEGER
    unused_bits = 64 - 8 * (stop - start - 1)
    return value << unused_bits >> unused_bits  # this extends the sign


@helper
def is_text(first: int) -> bool:
    return _text_head(first) > 0


@subroutine
def write_id(data: np.ndarray, start: int, stop: int, out: np.ndarray, at: int) -> int:
    """Write the value's text, or an integer's digits, to `out` from `at` on. Returns where they stop."""
    head = _text_head(data[start])
    if head:
        return copy(data, start + head, stop, out, at)
    value = _integer(data, start, stop)
    if value == _NO_INTEGER:
        return UNUSUAL
    if value < 0:
        out[at], at, value = MINUS, at + 1, -value
    last, rest = at, value // 10
    while rest:
        last, rest = last + 1, rest // 10
    for place in range(last, at - 1, -1):
        out[place], value = ZERO + value % 10, value // 10
    return last + 1


@subroutine
def read_time(data: np.ndarray, start: int, stop: int) -> int:
    """The value in milliseconds since 1970. Negative if it is unusual."""
    tag = data[start]
    if _text_head(tag):
        return iso_time(data, start + _text_head(tag), stop)
    if _FIXEXT4 <= tag <= _FIXEXT8:
        seconds = big_endian(data, start + 2, stop) & (1 << _SECONDS_BITS) - 1
        return 1000 * seconds + _nanoseconds(data, start, stop) // 10**6
    if tag == _FLOAT64:
        bits = big_endian(data, start + 1, stop)
        exponent = (bits >> _FRACTION_BITS) - _EXPONENT_OF_ONE  # negative too if the number is
        significand = 1 << _FRACTION_BITS | bits & (1 << _FRACTION_BITS) - 1
        return (
            number_time(significand * 2.0 ** (exponent - _FRACTION_BITS)) if 0 <= exponent < 63 else UNUSUAL
        )
    return number_time(float(_integer(data, start, stop)))
