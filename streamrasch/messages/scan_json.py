"""The part of `scan` that knows JSON. `scan_msgpack` has the same four public functions."""

import numpy as np

from streamrasch.jit import helper, subroutine
from streamrasch.kafka.batch import is_utf8
from streamrasch.messages.codec import MAX_DEPTH
from streamrasch.messages.scan_shared import (
    COLON,
    DOT,
    MINUS,
    NINE,
    OTHER,
    PLUS,
    SPACE,
    START,
    STOP,
    TAGS,
    UNUSUAL,
    ZERO,
    big_endian,
    copy,
    decimal,
    digits_stop,
    field_named,
    iso_time,
    number_time,
)

_QUOTE, _BACKSLASH, _COMMA, _TAB, _NEWLINE, _RETURN = b'"\\,\t\n\r'
_OPEN_MAP, _CLOSE_MAP, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_A, _E, _F, _N, _U, _Z = b"aefnuz"
_LOWER_CASE = 0x20  # the bit that makes a letter lower case
_NULL, _TRUE, _FALSE = (int.from_bytes(word) for word in (b"null", b"true", b"false"))
_ESCAPES, _ESCAPED = tuple(b'"\\/bfnrt'), tuple(b'"\\/\b\f\n\r\t')
_UNICODE_ESCAPE = len(r"\u00e9")
_HIGH_SURROGATE, _LOW_SURROGATE, _PAST_SURROGATES = 0xD800, 0xDC00, 0xE000

_MAX_NUMBER_BYTES = 100  # Python refuses an integer of some thousands of digits
_MAX_TIME_DIGITS = 19  # as nanoseconds have; what overflows an int64 then comes out negative
_MAX_FRACTION_DIGITS = 9


@helper
def _peek(data: np.ndarray, at: int, end: int) -> int:
    """The byte at `at`, or 0 outside the value. So a read from `UNUSUAL` finds nothing that JSON allows."""
    return np.int64(data[at]).item() if 0 <= at < end else 0


@helper
def _past_space(data: np.ndarray, at: int, end: int) -> int:
    while _peek(data, at, end) in (SPACE, _NEWLINE, _TAB, _RETURN):
        at += 1
    return at


@subroutine
def _escape(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The character that the escape at `at` stands for, and where the escape stops."""
    letter = _peek(data, at + 1, end)
    for which in range(len(_ESCAPES)):
        if letter == _ESCAPES[which]:
            return _ESCAPED[which], at + 2
    if letter != _U:
        return 0, UNUSUAL
    code = 0
    for place in range(at + 2, at + _UNICODE_ESCAPE):
        digit = _peek(data, place, end)
        if ZERO <= digit <= NINE:
            code = 16 * code + digit - ZERO
        elif _A <= digit | _LOWER_CASE <= _F:
            code = 16 * code + (digit | _LOWER_CASE) - _A + 10
        else:
            return 0, UNUSUAL
    # An escaped letter could hide the name of one of our fields, and no encoder writes one.
    return code, UNUSUAL if _A <= code <= _Z else at + _UNICODE_ESCAPE


@helper
def _text_stop(data: np.ndarray, start: int, end: int) -> int:
    """Where the text that opens at `start` stops, which is after its closing quote."""
    if _peek(data, start, end) != _QUOTE:
        return UNUSUAL
    at, all_bits = start + 1, 0
    while True:
        byte = _peek(data, at, end)
        if byte == _QUOTE:
            return at + 1 if all_bits < 0x80 or is_utf8(data, start, at) else UNUSUAL
        if byte < SPACE:
            return UNUSUAL
        all_bits |= byte
        at = _escape(data, at, end)[1] if byte == _BACKSLASH else at + 1


@helper
def _some_digits_stop(data: np.ndarray, at: int, end: int) -> int:
    return digits_stop(data, at, end) if ZERO <= _peek(data, at, end) <= NINE else UNUSUAL


@helper
def _scalar_stop(data: np.ndarray, start: int, end: int) -> int:
    """Where the text, number, null or boolean at `start` stops."""
    first = _peek(data, start, end)
    if first == _QUOTE:
        return _text_stop(data, start, end)
    if first >= _A:
        stop = start + (len("false") if first == _F else len("null"))
        return stop if stop <= end and big_endian(data, start, stop) in (_NULL, _TRUE, _FALSE) else UNUSUAL
    at = start + (first == MINUS)
    at = at + 1 if _peek(data, at, end) == ZERO else _some_digits_stop(data, at, end)
    if _peek(data, at, end) == DOT:
        at = _some_digits_stop(data, at + 1, end)
    if _peek(data, at, end) | _LOWER_CASE == _E:
        at = _some_digits_stop(data, at + 1 + (_peek(data, at + 1, end) in (PLUS, MINUS)), end)
    return at if at - start <= _MAX_NUMBER_BYTES else UNUSUAL


@subroutine
def find_fields(data: np.ndarray, at: int, end: int, spans: np.ndarray, closers: np.ndarray) -> bool:
    """Fill `spans` from the map in `data[at:end]`. Returns whether all of it is valid.

    `closers[depth]` is the bracket that will close the map or list at that depth.
    """
    at = _past_space(data, at, end)
    if _peek(data, at, end) != _OPEN_MAP:
        return False
    at, depth, closers[0] = at + 1, 0, _CLOSE_MAP
    outer = OTHER  # the field whose value holds the present map or list
    while True:
        # Here an entry starts. In a map, it has a name before its value.
        at, field = _past_space(data, at, end), OTHER
        if closers[depth] == _CLOSE_MAP:
            name, name_stop = at, _text_stop(data, at, end)
            at = _past_space(data, name_stop, end)
            if _peek(data, at, end) != COLON:
                return False
            if depth == 0:
                field = outer = field_named(data, name + 1, name_stop - 1)
            at = _past_space(data, at + 1, end)

        start, first = at, _peek(data, at, end)
        if first in (_OPEN_MAP, _OPEN_LIST):
            if field < TAGS or depth + 1 == MAX_DEPTH:
                return False
            spans[field, START] = start
            at, depth = _past_space(data, at + 1, end), depth + 1
            closers[depth] = _CLOSE_MAP if first == _OPEN_MAP else _CLOSE_LIST
            if _peek(data, at, end) != closers[depth]:
                continue
        else:
            at = _scalar_stop(data, at, end)
            spans[field, START], spans[field, STOP] = start, start if first == _N else at
            at = _past_space(data, at, end)

        while _peek(data, at, end) == closers[depth]:
            at, depth = _past_space(data, at + 1, end), depth - 1
            if depth < 0:
                return at == end
            spans[outer, STOP] = at
        if _peek(data, at, end) != _COMMA:
            return False
        at += 1


@helper
def is_text(first: int) -> bool:
    return first == _QUOTE


@subroutine
def write_id(data: np.ndarray, start: int, stop: int, out: np.ndarray, at: int) -> int:
    """Write the value's text, or an integer's digits, to `out` from `at` on. Returns where they stop."""
    if data[start] != _QUOTE:
        is_negative = data[start] == MINUS and data[start + 1] != ZERO  # -0 is the id "0"
        is_integer = digits_stop(data, start + is_negative, stop) == stop
        return copy(data, start, stop, out, at) if is_integer else UNUSUAL
    start, stop = start + 1, stop - 1
    while start < stop:
        if data[start] != _BACKSLASH:
            out[at], at, start = data[start], at + 1, start + 1
            continue
        code, start = _escape(data, start, stop)
        if _HIGH_SURROGATE <= code < _PAST_SURROGATES:  # half of a character, whose other half must follow
            if code >= _LOW_SURROGATE or _peek(data, start, stop) != _BACKSLASH:
                return UNUSUAL
            low, start = _escape(data, start, stop)
            if not _LOW_SURROGATE <= low < _PAST_SURROGATES:
                return UNUSUAL
            code = 0x10000 + (code - _HIGH_SURROGATE << 10) + low - _LOW_SURROGATE
        at = _write_utf8(code, out, at)
    return at


@helper
def _write_utf8(code: int, out: np.ndarray, at: int) -> int:
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)  # the bytes after the first, of six bits each
    out[at] = (0x00, 0xC0, 0xE0, 0xF0)[more] | code >> 6 * more
    for place in range(more):
        out[at + more - place] = 0x80 | code >> 6 * place & 0x3F
    return at + more + 1


@subroutine
def read_time(data: np.ndarray, start: int, stop: int) -> int:
    """The value in milliseconds since 1970. Negative if it is unusual."""
    if data[start] == _QUOTE:
        return iso_time(data, start + 1, stop - 1)
    dot = digits_stop(data, start, stop)
    if not 0 < dot - start <= _MAX_TIME_DIGITS:
        return UNUSUAL
    whole = decimal(data, start, dot)
    if dot == stop:
        return number_time(float(whole))
    # Within these limits, the sum below is the very float that the full decoder would read.
    places = stop - dot - 1
    if data[dot] != DOT or places > _MAX_FRACTION_DIGITS or not 10**8 <= whole < 2**53:
        return UNUSUAL
    fraction = decimal(data, dot + 1, stop)
    return number_time(whole + fraction / 10**places) if fraction >= 0 else UNUSUAL
