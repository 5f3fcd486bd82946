"""A time means the same in a message, a file and a call to the library."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from streamrasch import Labeler
from streamrasch.core.errors import Rejected
from streamrasch.core.timestamps import MAX_TS, parse_time
from streamrasch.io.arrow import from_texts
from streamrasch.io.times import TimeReader

AT = 1_600_000_000_123
NUMBERS = [AT / 1000, AT, AT + 0.75, AT * 1000 + 999, AT * 10**6]
TEXTS = ["2020-09-13T14:26:40.123+02:00", "Sun Sep 13 05:26:40.123 PDT 2020", "13/09/2020 12:26:40.123"]
NAIVE = datetime(2020, 9, 13, 12, 26, 40, 123_999)
OBJECTS = [NAIVE, NAIVE.replace(tzinfo=UTC), np.datetime64(NAIVE), pd.Timestamp(NAIVE), Decimal(AT) / 1000]
PER_SECOND = [1, 10**3, 10**6, 10**9]


def test_every_form_gives_the_same_time():
    written = [*map(str, NUMBERS), *TEXTS]
    assert {parse_time(time) for time in NUMBERS + written + OBJECTS} == {AT}
    assert set(TimeReader("ts", None, False, True, []).read(from_texts(written))) == {AT}
    assert parse_time(date(1970, 1, 2)) == parse_time("1970-01-02Z") == 86_400_000


@pytest.mark.parametrize("ms", [0, 7, 20_240_131, 10**11, AT, MAX_TS])
def test_a_plain_order_and_milliseconds_stay_as_they_are(ms):
    assert parse_time(ms) == ms


def test_what_is_no_time_or_could_be_several_is_refused():
    values = [-1, -0.0001, 10**400, 1e300, float("nan"), "inf", True, [AT], "", "soon", pd.NaT]
    values += [np.datetime64("NaT"), "9999-12-31", "1969-12-31", "10:05", "01/02/2020", "20-09-13"]
    for value in values:
        with pytest.raises(Rejected, match="the since "):
            parse_time(value, "since")


@pytest.mark.parametrize(
    "column", [NUMBERS, np.array(NUMBERS), TEXTS, OBJECTS, pd.Series([NAIVE]), pd.Series(OBJECTS[1:2])]
)
def test_the_library_takes_a_column_of_any_form(column):
    labeler, n = Labeler("1..5"), len(column)
    labeler.update(["a"] * n, range(n), [3] * n, ts=column)
    assert [vote.ts for vote in labeler.explain("a")] == [AT] * n


@pytest.mark.parametrize("rated_in", PER_SECOND)
@pytest.mark.parametrize("undone_in", PER_SECOND)
def test_a_retraction_a_forget_and_a_ban_work_across_units(rated_in, undone_in):
    labeler, start = Labeler("1..5"), 1_700_000_000
    times = [(start + seconds) * rated_in for seconds in (0, 0, 0, 20)]
    labeler.update(["retracted", "forgotten", "before", "after"], ["w"] * 4, [3] * 4, ts=times)
    later = (start + 10) * undone_in
    labeler.retract("retracted", "w", ts=later)
    labeler.forget("forgotten", ts=later)
    labeler.ban("w", since=later)
    table = labeler.labels()
    assert [item for item, n in zip(table["item"], table["n_ratings"], strict=True) if n] == ["before"]
