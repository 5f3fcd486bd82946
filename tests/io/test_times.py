"""Times that are written out: what each spelling means, and what is refused."""

import os
import subprocess
import sys
from datetime import datetime
from itertools import permutations

import pytest

from streamrasch.core.events import NO_TS
from streamrasch.core.timestamps import spelled
from streamrasch.io.arrow import from_texts
from streamrasch.io.times import BAD_TS, TimeReader
from tests.io.samples import HEADER, table
from tests.support import ROOT


def read(*cells, dates=None):
    return TimeReader("date", dates, False, False, []).read(from_texts(cells)).tolist()


def ms(utc):
    return round(
        datetime.fromisoformat(f"{utc}+00:00" if "T" in utc else f"{utc}T00+00:00").timestamp() * 1e3
    )


def in_new_process(code, **environment):
    start = "from tests.io.test_times import read\n"
    command = [sys.executable, "-c", start + code]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | environment, text=True).strip()


@pytest.mark.parametrize(
    ("cell", "utc"),
    [
        ("2024-01-05 10:00:00 EST -05:00", "2024-01-05T15:00"),
        ("2024-01-05 10:00:00 CST +0800", "2024-01-05T02:00"),
        ("2024-01-05 10:00:00 EST", "2024-01-05T15:00"),
        ("Fri Jan 05 2024 10:00:00 GMT-0500 (Eastern Standard Time)", "2024-01-05T15:00"),
        ("2024-01-05 10:00 UTC+2", "2024-01-05T08:00"),
        ("2024-01-05 10:00 utc+530", "2024-01-05T04:30"),
        ("Fri Jan  5 10:00:00 -03 2024", "2024-01-05T13:00"),
        ("2024-01-05Z", "2024-01-05"),
        ("12/31/99", "1999-12-31"),
        ("1-Jan-70", "1970-01-01"),
        ("12/31/69", "2069-12-31"),
        ("12/31/00", "2000-12-31"),
        ("Thurs., Sept. 5th, 2024 at 12:05 a.m.", "2024-09-05T00:05"),
        ("5. Januar 2024, 13:00 PM", "2024-01-05T13:00"),
        ("2024/01/05 24:00", "2024-01-06"),
        ("2016/12/31 23:59:60", "2017-01-01"),
        ("2024/01/05 10:20:01,001", "2024-01-05T10:20:01.001"),
        ("2024/01/05 10:20:30.123956", "2024-01-05T10:20:30.123"),
        ("20240105T100000+05:30", "2024-01-05T04:30"),
        ("10:05", "1970-01-01T10:05"),
        ("10:05:30 pm EST", "1970-01-02T03:05:30"),
    ],
)
def test_a_spelling(cell, utc):
    assert read(cell) == [ms(utc)]


@pytest.mark.parametrize(
    "cell",
    [
        *("soon", "today", "Monday", "March", "March 2024", "5 March", "March 5 10:00", "Monday 5 2024"),
        *("1/2", "2024-01", "1 am 2024", "10 pm", "1/2/3", "32-Jan-24", "2024/13/01", "30.02.2024"),
        *("2024-01-05 10:00 IST", "2024-01-05 10:00 T", "2024-01-05 10:00 +25:00", "2024-01-05 25:00"),
        *("2024-01-05 10:61", "2024-01-05 13:00 am", "12/31/1969", "9" * 30 + " Jan 2024"),
    ],
)
def test_what_is_not_a_whole_time_is_refused(cell):
    assert read(cell) == [BAD_TS]


def test_each_number_has_its_own_unit():
    at = ms("2024-01-05T12:00")
    cells = [str(number) for number in (at // 1000, at, at * 1000, at * 10**6, at / 1000, 45296.5)]
    assert read(*cells) == [at] * 6
    assert read(*cells, "2024-01-05T12:00Z", "-1", "1e30") == [at] * 7 + [BAD_TS] * 2


def test_a_counter_that_passes_through_excels_days_is_a_plain_order():
    counter = list(range(0, 100_000, 1000))
    assert read(*map(str, counter)) == counter


@pytest.mark.parametrize("units", list(permutations([1, 10**3, 10**6, 10**9], 2)))
def test_corrections_in_another_unit_win(label, units):
    corrections = [(item, "w", 5, 1_700_000_060 * units[0]) for item in "ab"]
    ratings = [(item, "w", 1, 1_700_000_000 * units[1]) for item in "abc"]
    rows = label(table(corrections + ratings, (*HEADER, "ts"))).rows
    assert [rows[item]["label"] for item in "abc"] == ["5", "5", "1"]


def test_blanks_and_numbers_among_spelled_times():
    assert read("", "NA", "NaT", "1704412800", "5 Jan 2024") == [NO_TS] * 3 + [ms("2024-01-05")] * 2


@pytest.mark.parametrize(
    ("dates", "utc"), [(None, "2024-02-01"), ("day-first", "2024-02-01"), ("month-first", "2024-01-02")]
)
def test_dotted_dates_are_day_first_unless_the_flag_says_otherwise(dates, utc):
    assert read("01.02.2024", "1. 2. 24", "2024.02.01", dates=dates) == [ms(utc), ms(utc), ms("2024-02-01")]


def test_the_flag_reaches_dotted_dates(label):
    ratings = table([("a", "w", 1, "01.02.2024"), ("a", "w", 5, "02.01.2024")], (*HEADER, "date"))
    assert label(ratings).rows["a"]["label"] == "1"
    assert label(ratings, "--dates", "month-first").rows["a"]["label"] == "5"


def test_the_order_that_slashed_dates_show_leaves_dotted_ones_alone():
    assert read("01/31/2024", "01.02.2024") == [ms("2024-01-31"), ms("2024-02-01")]


def test_a_date_that_does_not_fit_the_order_is_not_turned_round():
    assert read("13/01/2024", "13.01.2024", dates="month-first") == [BAD_TS] * 2
    assert read("01/13/2024", "01.13.2024", dates="day-first") == [BAD_TS] * 2


@pytest.mark.parametrize("zone", ["IST-5:30", "UTC+3", "EST-10"])
def test_the_zone_of_the_machine_does_not_matter(zone):
    cells = [f"5 Jan 2024 10:00 {name}" for name in ("", "UTC", "EST", "IST")]
    expected = [ms("2024-01-05T10:00"), ms("2024-01-05T10:00"), ms("2024-01-05T15:00"), BAD_TS]
    assert in_new_process(f"print(read(*{cells}))", TZ=zone) == str(expected)


def test_numbers_and_iso_times_do_not_load_dateutil():
    code = """
import sys
from streamrasch.io.arrow import from_texts
from streamrasch.io.times import TimeReader
for cells in (["2024-01-05T10:00:00Z"], ["1704412800", "NA"]):
    TimeReader("date", None, False, False, []).read(from_texts(cells))
assert "dateutil" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_dateutil_is_not_called_for_each_row(monkeypatch):
    calls, parse = [], spelled.parser.parse
    monkeypatch.setattr(spelled.parser, "parse", lambda *a, **k: calls.append(a) or parse(*a, **k))
    cells = [f"{1 + n % 28} May 2031 {n % 23}:{n % 60:02}:{n % 59:02}.{n:06}" for n in range(5000)]
    assert min(read(*cells)) > 0
    assert len(calls) <= 28 + 23
