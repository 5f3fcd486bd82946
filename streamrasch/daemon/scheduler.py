"""When a shard publishes, and when it does which task. It is told the time, and does no work itself.

The *mode* says what happens to the posterior of an item that has just been rated. Names in `quotes` are
fields of `Settings`.

    LIVE          It is published at once.
    CATCHING_UP   At the start, or once the lag passes `catch_up_lag`, it is held back while the backlog is read.
                  So it goes out once, and never with fewer ratings than it had before a restart.
    SETTLING      It is still held back while that backlog is settled, unless another record comes.
    FLUSHING      After `hold_s` of holding, nothing is read until all that was held is published.

A *task* is work that no one rating asks for. Each is done in slices, and rests once it is finished.

    SETTLE   Refit everything until it stops moving
    RESCAN   Compare every item with the topic, and publish those that the fit has moved
    REPORT   Tally the workers who have changed, and publish their reports
    SUM      Sum the items by group, for the estimates
    ESTIMATE Make the estimates from all shards' sums, and publish those that have changed
    OVERLAP  Look for groups of workers that share no items
    TARGET   See whether the crowd can reach the target

On a quiet topic the tasks get all the time. While records come, they get between GUARANTEED and
MOST_IN_TRAFFIC of it. SUM and ESTIMATE have a deadline, so they keep a pace of their own beside the others.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from streamrasch.settings import Settings


class Mode(Enum):
    LIVE = auto()
    CATCHING_UP = auto()
    SETTLING = auto()
    FLUSHING = auto()


class Task(Enum):
    SETTLE = auto()
    RESCAN = auto()
    REPORT = auto()
    SUM = auto()
    ESTIMATE = auto()
    OVERLAP = auto()
    TARGET = auto()


class Rest(NamedTuple):
    """A task rests for `times` as long as it worked, within these bounds. So a small job is kept very fresh,
    a large one is not rescanned all the time, and no item is stale for long in either."""

    least_s: float
    times: float
    most_s: float


RESTS = {
    Task.SETTLE: Rest(0.1, 1, 1),
    Task.RESCAN: Rest(0.25, 50, 10),
    Task.REPORT: Rest(1, 10, 10),
    Task.SUM: Rest(0, 1, 2),  # on a quiet topic; see PACED
    Task.ESTIMATE: Rest(0, 0, 0),
    Task.OVERLAP: Rest(0, 0, 0),  # it is seldom wanted, since a daemon should not wait for it to come to rest
    Task.TARGET: Rest(10, 0, 10),
}
#: While records come, each of these begins at most once in so many seconds. An event that just misses one SUM is in
#: the next, so estimates trail by up to that, a SUM and an ESTIMATE. A freeze makes a running SUM begin again.
PACED = {Task.SUM: 3.0, Task.ESTIMATE: 1.0}
SHARE_WHEN_PACED = 0.75  # of the time, while one is under way
#: In one turn of the loop they take about that share, within these bounds.
PACED_AT_ONCE_S = 0.005, 0.5
#: After a settling of the whole state, items are far more likely to have moved, so a rescan comes sooner.
RESCAN_AFTER_SWEEPS = Rest(0.25, 4, 5)
#: A rescan or a report waits this long for a settling to end, so as not to publish figures that are on their way.
WAIT_FOR_SETTLING_S = 2.0
#: The tasks' part of the time when there is none to spare.
GUARANTEED = 0.2
#: While records come, spare time goes to tasks only up to this part of all time. A loop that never waits
#: leaves the Kafka client's own threads no room, and ratings then take twice as long to come round.
MOST_IN_TRAFFIC = 0.25
#: While live, this bounds how long the time that tasks are owed can keep a new rating waiting.
MOST_OWED_S = 0.05
#: While records come, rescans are lenient (see engine/items/changes.py), but for one in this many seconds.
STRICT_EVERY_S = 10.0


class Situation(NamedTuple):
    position: int  # the sum of the offsets read to
    lag: int
    settled: bool
    has_due_items: bool


@dataclass
class _Turn:
    """How one task stands."""

    under_way: bool = False
    worked_s: float = 0.0  # since it last began
    began: float = -math.inf
    last_slice: float = -math.inf
    finished: float = -math.inf
    wanted_since: float | None = None


@dataclass
class Traffic:
    """What the schedulers of one daemon have in common, since its shards take turns on one thread."""

    last_record: float = -math.inf
    pause_until: float = -math.inf  # between two slices, while records come


class Scheduler:
    def __init__(self, settings: Settings, traffic: Traffic, now: float) -> None:
        self._settings, self._traffic = settings, traffic
        self.mode = Mode.CATCHING_UP
        #: No record is waiting, and none has come to this daemon for a while.
        self.quiet = False
        traffic.last_record = self._held_since = now
        self._backlog_end: int | None = None  # the position that the hold waits for
        self._turns = {task: _Turn() for task in Task}
        self._owed_s = 0.0
        self._has_swept = True  # since the last rescan began
        self._last_strict = -math.inf
        self._paced_at = now  # when paced slices last ended
        self._turn_s = 0.0  # the time before they began

    # What the shard tells it

    def note_records(self, now: float) -> None:
        self._traffic.last_record = now

    def note_foreground(self, seconds: float) -> None:
        """Reading or publishing took this long, which earns the tasks their part."""
        self._owed_s += seconds * GUARANTEED / (1 - GUARANTEED)

    def note_sweep(self) -> None:
        self._has_swept = True

    def note_slice(self, task: Task, began: float, now: float, finished: bool) -> None:
        turn = self._turns[task]
        if not turn.under_way:
            turn.worked_s, turn.began = 0.0, began
            self._has_swept &= task is not Task.RESCAN
        turn.worked_s += now - began
        turn.under_way, turn.last_slice, turn.wanted_since = not finished, now, None
        if finished:
            turn.finished = now
        if not self._is_paced(task):
            self._owed_s = max(self._owed_s - (now - began), 0)
            self._traffic.pause_until = began + (now - began) / MOST_IN_TRAFFIC

    # The mode

    def decide_mode(self, now: float, seen: Situation) -> Mode:
        """Call it once in each turn of the shard."""
        self.quiet = not seen.lag and now - self._traffic.last_record >= self._settings.quiet_after_s
        far_behind = seen.lag > self._settings.catch_up_lag
        if far_behind or self._backlog_end is None:
            self._backlog_end = seen.position + seen.lag
        if self.mode is Mode.FLUSHING:
            self.mode = Mode.FLUSHING if seen.has_due_items or self._owed_s else Mode.LIVE
        elif self.mode is Mode.LIVE:
            self.mode, self._held_since = Mode.CATCHING_UP if far_behind else Mode.LIVE, now
        elif seen.position > self._backlog_end or (seen.settled and not seen.lag):
            self.mode = Mode.LIVE
        elif now - self._held_since >= self._settings.hold_s:
            self.mode = Mode.FLUSHING
        else:
            self.mode = Mode.CATCHING_UP if seen.lag else Mode.SETTLING
        if self.mode is Mode.LIVE:
            self._owed_s = min(self._owed_s, MOST_OWED_S)
        return self.mode

    @property
    def holds_changes(self) -> bool:
        return self.mode in (Mode.CATCHING_UP, Mode.SETTLING)

    @property
    def is_in_traffic(self) -> bool:
        """Ratings are being published as they come, so a slice must be brief."""
        return self.mode is Mode.LIVE and not self.quiet

    # The tasks

    @property
    def owes_time(self) -> bool:
        """The tasks have had less than their guaranteed part."""
        return self._owed_s > 0

    def next_task(self, now: float, wanted: Collection[Task]) -> Task | None:
        """Of the tasks that have something to do, the one that gets the next slice."""
        for task, turn in self._turns.items():
            turn.under_way &= task in wanted
            if task not in wanted:
                turn.wanted_since = None
            elif turn.wanted_since is None:
                turn.wanted_since = now
        if self.mode is Mode.CATCHING_UP:  # the time that they are owed is kept for the flush
            return None
        if self.mode is Mode.SETTLING:
            return Task.SETTLE if Task.SETTLE in wanted else None
        ready = [task for task in Task if task in wanted and self._ready_at(task, wanted) <= now]
        ready = [task for task in ready if not self._is_paced(task)]
        if not ready:
            self._owed_s = 0.0
        if now < self._paused_until():
            return None
        if Task.RESCAN in ready:  # it goes first, since the topic is stale until it ends
            return Task.RESCAN
        return min(ready, key=lambda task: self._turns[task].last_slice, default=None)

    def paced_tasks(self, now: Callable[[], float], wanted: Callable[[], list[Task]]) -> Iterator[Task]:
        """Those that get a slice in this turn. One long turn, as for a checkpoint, earns them no more time."""
        last_s, self._turn_s = self._turn_s, now() - self._paced_at
        least_s, most_s = PACED_AT_ONCE_S
        earned_s = min(last_s, self._turn_s) * SHARE_WHEN_PACED / (1 - SHARE_WHEN_PACED)
        until = now() + max(least_s, min(earned_s, most_s))
        while now() < until and (task := self._behind_pace(now(), wanted())):
            yield task
        self._paced_at = now()

    def _behind_pace(self, now: float, wanted: Collection[Task]) -> Task | None:
        """Such a task gets a slice whether or not there is time to spare."""
        behind = (task for task in wanted if self._is_paced(task) and self._ready_at(task, wanted) <= now)
        return min(behind, key=lambda task: self._turns[task].last_slice, default=None)

    def _is_paced(self, task: Task) -> bool:
        return task in PACED and self.is_in_traffic

    def seconds_to_wait(self, now: float, wanted: Collection[Task]) -> float:
        """If no record comes: until a task may take a slice, or the topic counts as quiet."""
        quiet_at = self._traffic.last_record + self._settings.quiet_after_s
        quiet_at = quiet_at if quiet_at > now else math.inf
        ready_at = (
            max(self._ready_at(task, wanted), -math.inf if self._is_paced(task) else self._paused_until())
            for task in wanted
        )
        return max(min([quiet_at, *ready_at]) - now, 0)

    def _paused_until(self) -> float:
        return -math.inf if self.quiet or self.owes_time else self._traffic.pause_until

    def _ready_at(self, task: Task, wanted: Collection[Task]) -> float:
        """When this task may take its next slice."""
        turn = self._turns[task]
        if self._is_paced(task):
            return turn.began + (turn.worked_s / SHARE_WHEN_PACED if turn.under_way else PACED[task])
        if turn.under_way:
            return -math.inf
        rest = RESCAN_AFTER_SWEEPS if task is Task.RESCAN and self._has_swept else RESTS[task]
        rested = turn.finished + min(max(rest.times * turn.worked_s, rest.least_s), rest.most_s)
        # Nothing more is coming that is worth waiting for, but a pass over all items must leave the CPU some rest.
        if self.quiet and rest not in (RESTS[Task.RESCAN], RESTS[Task.SUM]):
            rested = turn.finished
        settling = self._turns[Task.SETTLE].under_way or (self.quiet and Task.SETTLE in wanted)
        if task not in (Task.SETTLE, Task.ESTIMATE) and settling and turn.wanted_since is not None:
            return max(rested, turn.wanted_since + WAIT_FOR_SETTLING_S)
        return rested

    def begin_rescan(self, now: float) -> bool:
        """Returns whether this rescan is lenient."""
        strict = self.strict_rescan_is_due(now)
        self._last_strict = now if strict else self._last_strict
        return not strict

    def strict_rescan_is_due(self, now: float) -> bool:
        return self.quiet or now - self._last_strict >= STRICT_EVERY_S

    @property
    def last_slice(self) -> float:
        return max(turn.last_slice for turn in self._turns.values())

    @property
    def last_settling_s(self) -> float:
        return self._turns[Task.SETTLE].worked_s
