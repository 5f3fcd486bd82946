"""The timing policy alone. It is told the time, so nothing here waits."""

from pathlib import Path

import pytest

from streamrasch.daemon.scheduler import (
    GUARANTEED,
    WAIT_FOR_SETTLING_S,
    Mode,
    Scheduler,
    Situation,
    Task,
    Traffic,
)
from streamrasch.settings import Settings
from tests.daemon.support import SCALE, FakeClock

JOB = Settings(SCALE, Path("unused"))


def seen(position=0, lag=0, settled=False, due=False):
    return Situation(position, lag, settled, due)


def modes(*story):
    scheduler = Scheduler(JOB, Traffic(), 0)
    return [scheduler.decide_mode(now, situation) for now, situation in story]


def live_scheduler():
    scheduler = Scheduler(JOB, Traffic(), 0)
    assert scheduler.decide_mode(0, seen(settled=True)) is Mode.LIVE
    return scheduler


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
def test_tasks_get_their_part_with_no_time_to_spare(lag):
    scheduler, now, tasks_s = live_scheduler(), 0.0, 0.0
    for position in range(1, 20_000):
        if scheduler.decide_mode(now, seen(position, lag)) is not Mode.FLUSHING:
            now += 0.02
            scheduler.note_records(now)
            scheduler.note_foreground(0.02)
        while scheduler.owes_time and scheduler.next_task(now, [Task.SETTLE]):
            scheduler.note_slice(Task.SETTLE, now, now := now + 0.001, finished=False)
            tasks_s += 0.001
    assert tasks_s / now == pytest.approx(GUARANTEED, abs=0.03)


@pytest.mark.parametrize(("worked_s", "rest_s"), [(0.001, 0.25), (0.1, 5), (3, 10)])
def test_a_rescan_rests_in_proportion_to_its_work_and_within_bounds(worked_s, rest_s):
    scheduler = live_scheduler()
    scheduler.note_slice(Task.RESCAN, 0, worked_s, finished=True)
    assert scheduler.next_task(worked_s + 0.99 * rest_s, [Task.RESCAN]) is None
    assert scheduler.next_task(worked_s + 1.01 * rest_s, [Task.RESCAN]) is Task.RESCAN


def test_a_rescan_waits_for_a_settling_but_not_for_ever():
    scheduler, wanted = live_scheduler(), [Task.SETTLE, Task.RESCAN]
    scheduler.note_slice(Task.SETTLE, 0, 0, finished=False)
    assert scheduler.next_task(1, wanted) is Task.SETTLE
    assert scheduler.next_task(1 + WAIT_FOR_SETTLING_S, wanted) is Task.RESCAN


def test_rescans_are_lenient_in_traffic_but_for_one_now_and_then():
    scheduler = live_scheduler()
    assert [scheduler.begin_rescan(now) for now in (0, 1, 9, 10, 11)] == [False, True, True, False, True]
    scheduler.decide_mode(12, seen(settled=True))
    assert scheduler.quiet and not scheduler.begin_rescan(12)


@pytest.mark.parametrize(("n_slices", "turn_s"), [(5, 0.0005), (500, 0.0005), (100, 0.1)])
def test_sums_keep_their_pace_in_traffic_and_leave_a_rescan_its_part(n_slices, turn_s):
    """A slice takes 4 ms, so 500 are the 2 s that a million items take. A long turn is a loop that is busy."""
    scheduler, clock, slices = live_scheduler(), FakeClock(), {Task.SUM: [], Task.RESCAN: []}

    def do_slice(task):
        slices[task].append(began := clock.now())
        clock.sleep(0.004)
        scheduler.note_slice(task, began, clock.now(), task is Task.SUM and len(slices[task]) % n_slices == 0)

    while clock.now() < 30:
        clock.sleep(turn_s)
        scheduler.note_records(clock.now())
        scheduler.decide_mode(clock.now(), seen(settled=True))
        if task := scheduler.next_task(clock.now(), list(slices)):
            do_slice(task)
        for task in scheduler.paced_tasks(clock.now, lambda: list(slices)):
            do_slice(task)
    starts, ends = slices[Task.SUM][::n_slices], slices[Task.SUM][n_slices - 1 :: n_slices]
    # An event that just misses one sum waits for the end of the next. The first has no earlier one to pace it by.
    assert max(end - start for start, end in zip(starts[1:], ends[2:], strict=False)) < 8
    assert 7 <= len(starts) <= 10
    assert 0.004 * len(slices[Task.RESCAN]) > min(0.18, 0.002 / turn_s) * clock.now()
