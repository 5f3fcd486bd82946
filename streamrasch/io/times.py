"""A file's time column, into milliseconds since 1970. A time with no zone is taken as UTC.

`timestamps` says what each value means, and Arrow does the same for a column of ISO 8601 times in one call.
This module makes the decisions that need the whole column: whether its small numbers are Excel's days, and
in which order its dates put the day, the month and the year.
"""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrasch.core.errors import InputError, quote
from streamrasch.core.events import NO_TS
from streamrasch.core.timestamps import MAX_TS, MIN_EPOCH_SECONDS, from_number, from_text
from streamrasch.io.answers import is_blank, number
from streamrasch.io.arrow import CodedColumn, from_numpy, is_filled, text_scalar, to_numpy

#: Stands for a cell that is filled but is not a time. A blank cell is `NO_TS`.
BAD_TS = -2

_EXCEL_DAY_OF_1970 = 25_569
_DAY_MS = 86_400_000
_NS_IN_MS = 1_000_000
_MONTHS_IN_YEAR = 12
_YEAR_MS = 366 * _DAY_MS

_PAST_THE_HOUR = r":(?P<minute>[0-5]\d):(?P<second>(?:[0-5]\d|60)(?:[.,]\d+)?)"  # 60 is a leap second.
_NUMERIC_DATE = re.compile(r"(?P<first>\d\d?)[/-](?P<second>\d\d?)[/-]\d{2,4}\b")
_SHORT_DATE = re.compile(r"(\d\d)([/.-])(\d\d?)\2(\d\d?)(?![\d/.])")  # Its year may be at either end.


def could_be_excel_day(value: float) -> bool:
    """Whether the number falls between 1954 and 2119 when read as Excel does, in days since 1900."""
    return 20_000 < value < 80_000


class TimeReader:
    """Reads one file's time column, a block at a time.

    The first block that shows what small numbers are, or the order of the dates, fixes that for the rest.

    Args:
        name: The column's name, folded as in `names.fold`.
        dates: The value of `--dates`, or None to let the dates show their order.
        usually_month_first: Whether the file's platform puts the month first. A date can overrule this.
        is_event_ts: Whether this is the `ts` of JSON events, which means just what it does in a message.
        notes: The list to which remarks for the user are added.
    """

    def __init__(
        self, name: str, dates: str | None, usually_month_first: bool, is_event_ts: bool, notes: list[str]
    ) -> None:
        self._name = name
        self._date_order = dates
        self._dotted_day_first = dates != "month-first"  # Only the flag changes how 01.02.2024 is read.
        self._usually_month_first = usually_month_first
        self._is_year_first = dates == "year-first" if dates else None
        self._has_assumed_month_first = False
        self._has_excel_days = False if is_event_ts else None
        self._notes = notes

    def read(self, column: pa.Array) -> np.ndarray:
        """Milliseconds for each cell, with NO_TS for a blank and BAD_TS for text that is not a time."""
        ts = np.full(len(column), NO_TS, np.int64)
        if (filled := is_filled(column)).any():
            values = self._milliseconds(column.filter(from_numpy(filled)))
            is_time = (values >= 0) & (values <= MAX_TS)
            ts[filled] = np.select([np.isnan(values), is_time], [NO_TS, values], BAD_TS)
        return ts

    def _milliseconds(self, column: pa.Array) -> np.ndarray:
        """Gives NaN for a blank such as `NA`, and a negative number for text that is not a time."""
        for kind in (pa.float64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
            with suppress(pa.ArrowInvalid):
                pc.cast(column[:1], kind)  # Try one cell first: a cast that fails on every row is slow.
                if kind == pa.float64():
                    return self._from_numbers(to_numpy(column, np.float64))
                return to_numpy(pc.cast(column, kind), np.int64) // _NS_IN_MS
        # Parsing in Python is slow. So Arrow sets the minutes and seconds aside, which leaves Python with
        # one cell for each distinct hour.
        on_the_hour = pc.replace_substring_regex(column, _PAST_THE_HOUR, ":00:00", max_replacements=1)
        cells = CodedColumn.of(on_the_hour)
        values = np.array([number(cell) for cell in cells.texts], np.float64)
        is_spelled = np.isnan(values)
        values = self._from_numbers(values)
        spelled = [cells.texts[at] for at in np.flatnonzero(is_spelled)]
        if self._is_year_first is None:
            self._is_year_first = self._guess_year_first(spelled)
        if self._is_year_first:
            spelled = list(map(_with_century, spelled))
        values[is_spelled] = self._from_spelled(spelled, self._is_day_first(spelled))
        hours = values[cells.index]
        return np.where(hours < 0, BAD_TS, hours + _ms_past_the_hour(column))

    def _from_numbers(self, values: np.ndarray) -> np.ndarray:
        is_small = values < MIN_EPOCH_SECONDS
        with np.errstate(over="ignore", invalid="ignore"):
            if self._has_excel_days is None and is_small.any():
                self._has_excel_days = self._are_excel_days(values[is_small])
            times = np.where(np.isinf(values) | (values < 0), BAD_TS, from_number(values))
            if self._has_excel_days:
                return np.where(is_small, np.round((values - _EXCEL_DAY_OF_1970) * _DAY_MS), times)
            return times

    def _are_excel_days(self, values: np.ndarray) -> bool:
        # Whole numbers are more likely a counter if they start low, or if their column is named `ts`.
        is_counter = not (values % 1).any() and (self._name == "ts" or values.min() < _EXCEL_DAY_OF_1970)
        return could_be_excel_day(float(np.median(values))) and not is_counter

    def _from_spelled(self, cells: list[str], day_first: bool) -> np.ndarray:
        values = np.full(len(cells), np.nan)
        filled = [at for at, cell in enumerate(cells) if not (is_blank(cell) or cell == "NaT")]
        times = (from_text(cells[at], day_first, self._dotted_day_first) for at in filled)
        values[filled] = [BAD_TS if time is None else time for time in times]
        return values

    def _guess_year_first(self, cells: list[str]) -> bool | None:
        """Whether `24-01-31` is in 2024, or None if there is no such date.

        If both ends can be the year, the reading that puts the dates closest together is taken.
        """
        dates = [match for cell in cells if (match := _SHORT_DATE.match(cell))]
        if not dates:
            return None
        texts = list(dict.fromkeys(date.group() for date in dates))

        def span(times: np.ndarray) -> float:
            return np.inf if (times == BAD_TS).any() else np.ptp(times)

        year_first = span(self._from_spelled(list(map(_with_century, texts)), False))
        year_last = min(span(self._from_spelled(texts, day_first)) for day_first in (True, False))
        # With dashes, either end is common. With other marks, the year is last unless the dates speak against it.
        is_dashed = dates[0][2] == "-"
        is_year_first = year_first < year_last and (is_dashed or year_last > _YEAR_MS)
        if max(year_first, year_last) < np.inf and (is_dashed or is_year_first):
            self._notes.append(
                f"Warning: the year of {quote(texts[0])} may be at either end, and is taken to come "
                f"{'first' if is_year_first else 'last'}; pass --dates year-first, day-first or month-first"
            )
        return bool(is_year_first)

    def _is_day_first(self, cells: list[str]) -> bool:
        """How to read dates like 01/02/2024. A number over 12 shows which part is the day.

        If no date shows it, the month is assumed to come first, but only where that is the platform's habit
        or where both readings put the rows in the same order. Otherwise the user has to say.
        """
        dates = [match for cell in cells if (match := _NUMERIC_DATE.match(cell))]
        if self._date_order is None and dates:
            day_first = any(int(date["first"]) > _MONTHS_IN_YEAR for date in dates)
            month_first = any(int(date["second"]) > _MONTHS_IN_YEAR for date in dates)
            example = next((date for date in dates if int(date["first"]) != int(date["second"])), dates[0])
            doubt = f"the date {quote(example.group())} may be day first or month first"
            # It is too late to switch to day first once an earlier block was read month first.
            if day_first != month_first and not (day_first and self._has_assumed_month_first):
                self._date_order = "day-first" if day_first else "month-first"
            elif day_first or not (self._usually_month_first or self._same_order_either_way(cells)):
                raise InputError(f"{doubt}: pass --dates day-first, --dates month-first or --time none")
            else:
                if not (self._usually_month_first or self._has_assumed_month_first):
                    self._notes.append(f"{doubt}; the rows' order is the same either way (see --dates)")
                self._has_assumed_month_first = True
        return self._date_order == "day-first"

    def _same_order_either_way(self, cells: list[str]) -> bool:
        one, other = (np.argsort(self._from_spelled(cells, first), kind="stable") for first in (True, False))
        return np.array_equal(one, other)


def _with_century(cell: str) -> str:
    """A date that starts with a year of two digits, with all four."""
    return f"{19 if cell[:2] >= '70' else 20}{cell}" if _SHORT_DATE.match(cell) else cell


def _ms_past_the_hour(column: pa.Array) -> np.ndarray:
    """The minutes and seconds that `_PAST_THE_HOUR` finds in each cell, or 0 where it finds none."""
    parts = pc.extract_regex(column, _PAST_THE_HOUR).flatten()
    minutes, seconds = (pc.coalesce(part, text_scalar("0")) for part in parts)
    # Round to microseconds before cutting to milliseconds, because 1.001 is stored as 1.000999...
    microseconds = np.round(1e6 * to_numpy(pc.replace_substring(seconds, ",", "."), np.float64))
    return 60_000 * to_numpy(minutes, np.int64) + microseconds // 1000
