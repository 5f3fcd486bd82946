"""The timing policy alone. It is told the time, so nothing here waits."""

from pathlib import Path

import pytest

from streamrasch.daemon import pacing
from streamrasch.daemon.pacing import Chore, Mode, Pacer, Situation, Traffic
from streamrasch.settings import Settings
from tests.daemon.support import SCALE

JOB = Settings(SCALE, Path("unused"))


def seen(position=0, lag=0, settled=False, due=False):
    return Situation(position, lag, settled, due)


def modes(*story):
    pacer = Pacer(JOB, Traffic(), 0)
    return [pacer.decide_mode(now, situation) for now, situation in story]


def live_pacer():
    pacer = Pacer(JOB, Traffic(), 0)
    assert pacer.decide_mode(0, seen(settled=True)) is Mode.LIVE
    return pacer


def test_a_backlog_is_read_and_settled_before_it_is_published():
    story = (0, seen(lag=100)), (1, seen(100)), (2, seen(100, settled=True))
    assert modes(*story) == [Mode.CATCHING_UP, Mode.SETTLING, Mode.LIVE]


def test_a_new_record_ends_the_hold_and_later_settling_holds_nothing_back():
    story = (0, seen(lag=100)), (1, seen(100)), (2, seen(101)), (9, seen(101))
    assert modes(*story) == [Mode.CATCHING_UP, Mode.SETTLING, Mode.LIVE, Mode.LIVE]


def test_changes_that_are_overdue_go_out_before_more_is_read():
    story = [(now, seen(lag=10**6, due=now < 33)) for now in (0, 31, 32, 33, 34)]
    assert modes(*story) == [Mode.CATCHING_UP, Mode.FLUSHING, Mode.FLUSHING, Mode.LIVE, Mode.CATCHING_UP]


@pytest.mark.parametrize("lag", [100, 10**6], ids=["live", "overloaded"])
def test_chores_get_their_part_with_no_time_to_spare(lag):
    pacer, now, chores_s = live_pacer(), 0.0, 0.0
    for position in range(1, 20_000):
        if pacer.decide_mode(now, seen(position, lag)) is not Mode.FLUSHING:
            now += 0.02
            pacer.note_records(now)
            pacer.note_foreground(0.02)
        while pacer.owes_time and pacer.next_chore(now, [Chore.SETTLE]):
            pacer.note_slice(Chore.SETTLE, now, now := now + 0.001, finished=False)
            chores_s += 0.001
    assert chores_s / now == pytest.approx(pacing.GUARANTEED, abs=0.03)


@pytest.mark.parametrize(("worked_s", "rest_s"), [(0.001, 0.25), (0.1, 5), (3, 10)])
def test_a_check_rests_in_proportion_to_its_work_and_within_bounds(worked_s, rest_s):
    pacer = live_pacer()
    pacer.note_slice(Chore.CHECK, 0, worked_s, finished=True)
    assert pacer.next_chore(worked_s + 0.99 * rest_s, [Chore.CHECK]) is None
    assert pacer.next_chore(worked_s + 1.01 * rest_s, [Chore.CHECK]) is Chore.CHECK


def test_a_check_waits_for_a_settling_but_not_for_ever():
    pacer, wanted = live_pacer(), [Chore.SETTLE, Chore.CHECK]
    pacer.note_slice(Chore.SETTLE, 0, 0, finished=False)
    assert pacer.next_chore(1, wanted) is Chore.SETTLE
    assert pacer.next_chore(1 + pacing.WAIT_FOR_SETTLING_S, wanted) is Chore.CHECK


def test_checks_are_lenient_in_traffic_but_for_one_now_and_then():
    pacer = live_pacer()
    assert [pacer.begin_check(now) for now in (0, 1, 9, 10, 11)] == [False, True, True, False, True]
    pacer.decide_mode(12, seen(settled=True))
    assert pacer.quiet and not pacer.begin_check(12)
