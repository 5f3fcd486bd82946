"""What the scanners of msgpack and of JSON have in common: the fields that they look for, and times."""

import numpy as np

from streamrasch.core.timestamps import from_number
from streamrasch.jit import helper, subroutine

UNUSUAL = -1  # returned in place of a position, a time or an answer, for what is left to the full decoder

# The rows of `spans`, which says where the value of each field of one record starts and stops in the buffer.
# A field that is null has an empty span, and one that is absent has zeros. OTHER takes those that are none of ours.
ITEM, WORKER, LABEL, TS, OP, TAGS, TEXT, PREDICTION, OTHER = range(9)
N_FIELDS = 9
START, STOP = range(2)

# A field's name is compared as one integer, made of a 1 and its letters. Only one of ours is longer.
_MAX_NAME_BYTES = 6
_NAMES = tuple(
    int.from_bytes(b"\1" + name) for name in (b"item", b"worker", b"label", b"ts", b"op", b"tags", b"text")
)
_PREDI, _CTION = int.from_bytes(b"predi"), int.from_bytes(b"ction")

ZERO, NINE, PLUS, MINUS, DOT, COLON, SPACE = b"09+-.: "
_T, _Z = b"TZ"
_TO_SECONDS = len("2024-01-31T10:05:30")
_DAYS_TO_1970 = 719_468  # from 1 March of the year 0


@helper
def big_endian(data: np.ndarray, start: int, stop: int) -> int:
    value = 0
    for at in range(start, stop):
        value = value << 8 | np.int64(data[at])  # type: ignore[assignment]
    return value


@helper
def field_named(data: np.ndarray, start: int, stop: int) -> int:
    """The row of `spans` for the name in `data[start:stop]`."""
    if stop - start == len("prediction"):
        is_ours = big_endian(data, start, start + 5) == _PREDI and big_endian(data, start + 5, stop) == _CTION
        return PREDICTION if is_ours else OTHER
    if stop - start > _MAX_NAME_BYTES:
        return OTHER
    name = 1 << 8 * (stop - start) | big_endian(data, start, stop)
    for field, known in enumerate(_NAMES):
        if name == known:
            return field
    return OTHER


@helper
def copy(data: np.ndarray, start: int, stop: int, out: np.ndarray, at: int) -> int:
    """Write `data[start:stop]` to `out` from `at` on. Returns where it stops there."""
    for offset in range(stop - start):
        out[at + offset] = data[start + offset]
    return at + stop - start


@helper
def digits_stop(data: np.ndarray, at: int, end: int) -> int:
    while at < end and ZERO <= data[at] <= NINE:
        at += 1
    return at


@subroutine
def decimal(data: np.ndarray, start: int, stop: int) -> int:
    """The number that `data[start:stop]` spells, if it is all digits."""
    value = 0
    for at in range(start, stop):
        if not ZERO <= data[at] <= NINE:
            return UNUSUAL
        value = 10 * value + np.int64(data[at]).item() - ZERO
    return value


_from_number = helper(from_number)


@subroutine
def number_time(number: float) -> int:
    """A number of any unit, in milliseconds since 1970. Negative if it is unusual."""
    return int(_from_number(number)) if number >= 0 else UNUSUAL


@subroutine
def iso_time(data: np.ndarray, start: int, stop: int) -> int:
    """A time such as 2024-01-31T10:05:30.25+01:00, in milliseconds since 1970. Negative if it is unusual.

    A space may stand for the T. The fraction and the zone may be left out.
    """
    at = start + _TO_SECONDS
    if at > stop or not (data[start + 10] == _T or data[start + 10] == SPACE):
        return UNUSUAL
    if not (data[start + 4] == data[start + 7] == MINUS and data[start + 13] == data[start + 16] == COLON):
        return UNUSUAL
    days = _days_since_1970(
        decimal(data, start, start + 4),
        decimal(data, start + 5, start + 7),
        decimal(data, start + 8, start + 10),
    )
    minutes, seconds = _minutes(data, start + 11, start + 14), decimal(data, start + 17, at)
    if days < 0 or minutes < 0 or not 0 <= seconds < 60:
        return UNUSUAL

    milliseconds = 0
    if at < stop and data[at] == DOT:
        first, at = at + 1, digits_stop(data, at + 1, stop)
        if at == first:
            return UNUSUAL
        for digit in range(first, first + 3):
            milliseconds = 10 * milliseconds + (np.int64(data[digit]).item() - ZERO if digit < at else 0)

    if stop - at == len("+0100") or (stop - at == len("+01:00") and data[at + 3] == COLON):
        ahead = _minutes(data, at + 1, stop - 2)
        if ahead < 0 or not (data[at] == PLUS or data[at] == MINUS):
            return UNUSUAL
        minutes += -ahead if data[at] == PLUS else ahead
    elif not (at == stop or (at + 1 == stop and data[at] == _Z)):
        return UNUSUAL
    return ((days * 24 * 60 + minutes) * 60 + seconds) * 1000 + milliseconds


@helper
def _minutes(data: np.ndarray, hour_at: int, minute_at: int) -> int:
    """The minutes since midnight, from two digits at each of these places."""
    hour, minute = decimal(data, hour_at, hour_at + 2), decimal(data, minute_at, minute_at + 2)
    return 60 * hour + minute if 0 <= hour < 24 and 0 <= minute < 60 else UNUSUAL


@helper
def _days_since_1970(year: int, month: int, day: int) -> int:
    """Negative for a date that is earlier, or does not exist."""
    if not 1 <= month <= 12 or day < 1:
        return UNUSUAL
    days = _first_of(year, month) + day - 1
    return days if days < _first_of(year, month + 1) else UNUSUAL


@helper
def _first_of(year: int, month: int) -> int:
    """The days from 1970 to the first of the month. The month 13 is the next January."""
    # Let a year begin in March, so that its leap day comes last. Then every five months have 153 days.
    year, month = year + (month - 3) // 12, (month - 3) % 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - _DAYS_TO_1970
