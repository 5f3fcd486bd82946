"""One time that is written out, such as `Mon Nov 04 22:15:19 PST 2019`, into milliseconds since 1970.

dateutil does the parsing, but it is never given a whole cell. Left to itself it completes a partial date
from today's, looks up zone names in the machine's settings, reads `UTC+2` as two hours behind UTC, and swaps
the day and the month when they do not fit. So a cell is cut into its date and its time of day, and each is
parsed alone and checked. That is also faster, because a file has few distinct dates and few distinct times
of day, and both are cached.
"""

import re
from datetime import UTC, datetime
from functools import lru_cache

from dateutil import parser

from streamrasch.core.timestamps import from_datetime

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY_MS = 86_400_000
_CACHE_SIZE = 1 << 15  # This holds every date of 89 years.

#: The zone names that are understood, with their hours ahead of UTC.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "pst": -8, "pdt": -7, "mst": -7, "mdt": -6, "cst": -6, "cdt": -5}
_ZONES |= {"est": -5, "edt": -4, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "jst": 9}

_TIME_OF_DAY = re.compile(
    rf"""
    (?:(?<=\d)t)?                                                 # the T of ISO 8601
    (?P<hour>\d\d?) (?P<past_hour>:\d\d (?::\d\d (?:[.,]\d+)?)?)  # 10:05 or 10:05:30.25
    \s* (?:(?P<am_pm>[ap]) \.?m\b\.?)?                            # pm or p.m.
    \s* (?:(?P<zone>{"|".join(_ZONES)})\b)?                       # est
    \s* (?:(?P<offset_hours>[+-]\d\d?) :? (?P<offset_minutes>\d\d)?\b  # -05:00, -0500 or -5
        (?:\s+ (?!oct|sept|sat|at) (?:[a-z]{{1,4}}t|utc|msk|[+-]\d{{2,4}})\b)?  # and any zone's name after that
    )?
    """,
    re.VERBOSE,
)
#: What adds nothing to a date: a remark in brackets, a weekday, the `th` of `4th`, and `at`.
_FILLER = re.compile(r"\(.*\)|\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bat\b")
_NUMBER_OR_WORD = re.compile(r"\d+|[^\W\d]+")
_DOTTED_DATE = re.compile(r"\d\.\s*\d")


class _Conventions(parser.parserinfo):
    """Where this reader differs from dateutil's defaults."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """A year of two digits lies in 1970 to 2069. dateutil's own range moves with today's date."""
        return year if year >= 100 else _EPOCH.year + (year - _EPOCH.year) % 100

    def month(self, name: str) -> int | None:
        """Three letters name a month, so that `Febr` and `Januar` are read too."""
        return super().month(name[:3])


_CONVENTIONS = _Conventions()


def from_spelled(cell: str, day_first: bool, dotted_day_first: bool) -> int | None:
    """The part of `from_text` for all that is not ISO 8601."""
    try:
        date, since_midnight = cell.lower(), 0
        if found := _TIME_OF_DAY.search(date):
            date = f"{date[: found.start()]} {date[found.end() :]}"
            since_midnight = _time_of_day_ms(**found.groupdict())
        date = _FILLER.sub(" ", date)
        if found and not _NUMBER_OR_WORD.search(date):
            return since_midnight
        return (
            _midnight_ms(date, dotted_day_first if _DOTTED_DATE.search(date) else day_first) + since_midnight
        )
    except (ValueError, OverflowError):
        return None


@lru_cache(_CACHE_SIZE)
def _time_of_day_ms(
    hour: str,
    past_hour: str,
    am_pm: str | None,
    zone: str | None,
    offset_hours: str | None,
    offset_minutes: str | None,
) -> int:
    """Milliseconds after midnight in UTC, from the groups of `_TIME_OF_DAY`. Raises ValueError."""
    # In `EST -05:00` and `GMT-0500` the offset says it all, so the name counts only when it stands alone.
    offset = f"{offset_hours}:{offset_minutes or 0}" if offset_hours else f"{_ZONES[zone or 'utc']:+}"
    # People write `24:00` and `13:00 pm`, both of which dateutil refuses.
    is_next_day = int(hour) == 24 and not am_pm
    suffix = f"{am_pm}m" if am_pm and not (am_pm == "p" and 12 < int(hour) < 24) else ""
    time = parser.parse(
        f"{0 if is_next_day else hour}{past_hour} {suffix} {offset}",
        default=_EPOCH,
        tzinfos=lambda _name, seconds: seconds,  # Without this, dateutil consults the machine's zone.
    )
    return from_datetime(time) + is_next_day * _DAY_MS


@lru_cache(_CACHE_SIZE)
def _midnight_ms(date: str, day_first: bool) -> int:
    """When a date starts in UTC. Raises ValueError unless it is just a day, a month and a year."""
    parts = _NUMBER_OR_WORD.findall(date)
    numbers = [part for part in parts if part.isdecimal()]
    month_names = [part for part in parts if _CONVENTIONS.month(part)]
    if not (numbers and len(parts) == len(numbers) + len(month_names) == 3):
        raise ValueError("not a whole date")
    is_year_first = len(numbers[0]) == 4
    parsed = parser.parse(
        " ".join(parts), _CONVENTIONS, default=_EPOCH, dayfirst=day_first and not is_year_first
    )
    # dateutil takes the order as a hint, and tries others until one fits. Here a misfit is an error.
    if is_year_first:
        year, day = numbers[0], numbers[-1]
    else:
        year, day = numbers[-1], numbers[0 if day_first or month_names else 1]
    if parsed.day != int(day) or len(year) not in (2, 4) or parsed.year % 10 ** len(year) != int(year):
        raise ValueError("the day, the month and the year are not in the expected order")
    return from_datetime(parsed)
