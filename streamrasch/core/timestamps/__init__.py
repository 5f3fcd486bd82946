"""The one reader of times, for messages, files, flags and the library. It gives milliseconds since 1970.

Each value is judged alone, so that it means the same whoever reads it, and whatever stands beside it.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from msgpack import Timestamp

from streamrasch.core.errors import Rejected, quote

Time: TypeAlias = int | float | str | date | np.datetime64

#: As seconds this falls in 1973. A smaller number is a plain order, such as a row's number, and is left as it is.
MIN_EPOCH_SECONDS = 1e8
#: The year 5138. A later time, written as milliseconds, would be read back as microseconds.
MAX_TS = 10**14 - 1

# In one unit of a plain order, and of seconds, milliseconds, microseconds and nanoseconds.
_MICROSECONDS = np.array([1e3, 1e6, 1e3, 1.0, 1e-3])
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MAX_CHARS = 80  # No spelling of a time is longer, so longer text is refused without a search.
_LATEST_TIME_OF_DAY = 2 * 86_400_000  # in any zone
_YEAR_AT_EITHER_END = re.compile(r"\d\d-\d\d?-\d\d(?!\d)")


def parse_time(value: object, name: str = "time") -> int:
    """A number, text, a date, a datetime or msgpack's timestamp. One with no zone is in UTC. Raises `Rejected`.

    >>> {parse_time(time) for time in (1.7e9, 1_700_000_000_000_000, "2023-11-14T23:13:20+01:00")}
    {1700000000000}
    """
    ms: Any = None
    if isinstance(value, str):
        ms = _from_lone_text(value.strip(), name) if len(value) <= _MAX_CHARS else None
    elif isinstance(value, int | float | np.integer | np.floating | Decimal) and not isinstance(value, bool):
        with suppress(OverflowError, ValueError):
            ms = _from_float(float(value))
    elif isinstance(value, date):
        ms = from_datetime(value if isinstance(value, datetime) else datetime(*value.timetuple()[:3]))
    elif isinstance(value, np.datetime64):
        ms = value.astype("datetime64[ms]").astype(np.int64)
    elif isinstance(value, Timestamp):
        ms = value.to_unix_nano() // 1_000_000
    if ms is None or not 0 <= ms <= MAX_TS:
        wanted = "seconds, milliseconds, microseconds or nanoseconds since 1970, or a date from then on"
        raise Rejected("bad_ts", f"the {name} must be {wanted}, not {quote(value)}")
    return int(ms)


def from_number(number: Any) -> Any:
    """A float, or an array of them, counts the finest unit that puts it after 1973. The result is not checked.

    The kernel that scans messages compiles this same function.
    """
    unit = 1 * (number >= MIN_EPOCH_SECONDS) + (number >= 1e11) + (number >= 1e14) + (number >= 1e17)
    # Round to microseconds before cutting to milliseconds, because 1.001 is stored as 1.000999...
    return (number * _MICROSECONDS[unit] + 0.5) // 1000


def from_datetime(time: datetime) -> int:
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND


def from_text(text: str, day_first: bool, dotted_day_first: bool = True) -> int | None:
    """A time that is written out, or None if the text is not one. The result is not checked.

    `day_first` says how to read `01/02/2024`, and `dotted_day_first` how to read `01.02.2024`. A time of
    day with no date falls on 1 January 1970, which still puts the rows of one day in order.
    """
    if len(text) > _MAX_CHARS:
        return None
    with suppress(ValueError):
        return _from_iso(text)
    from streamrasch.core.timestamps.spelled import from_spelled  # Most programs never need dateutil.

    return from_spelled(text, day_first, dotted_day_first)


def _from_iso(text: str) -> int:
    return from_datetime(datetime.fromisoformat(text.removesuffix("Z")))  # Debezium's dates end in Z too


def _from_float(number: float) -> float | None:
    return from_number(number) if 0 <= number < np.inf else None


def _from_lone_text(text: str, name: str) -> float | None:
    """Refuses what only the rest of a column could explain: the order of a date's parts, or a missing date."""
    with suppress(ValueError):
        return _from_float(float(text))
    with suppress(ValueError):
        return _from_iso(text)
    readings = {from_text(text, day_first) or 0 for day_first in (True, False)}
    dated = [ms for ms in readings if ms > _LATEST_TIME_OF_DAY]
    if len(dated) > 1 or _YEAR_AT_EITHER_END.match(text):
        raise Rejected("bad_ts", f"the {name} {quote(text)} can be read as several dates; write 2024-01-31")
    return dated[0] if dated else None
