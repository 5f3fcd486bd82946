"""When a shard publishes, and when it does which chore. It is told the time, and does no work itself.

The *mode* says what happens to the posterior of an item that has just been rated. Names in `quotes` are
settings of `Settings`.

    LIVE          It is published at once.
    CATCHING_UP   At the start, or once the lag passes `catch_up_lag`, it is held back while the backlog is read.
                  So it goes out once, and never with fewer ratings than it had before a restart.
    SETTLING      It is still held back while that backlog is settled, unless another record comes.
    FLUSHING      After `hold_s` of holding, nothing is read until all that was held is published.

A *chore* is work that no one rating asks for. Each is done in slices, and rests once it is finished.

    SETTLE   Refit everything until it stops moving
    CHECK    Compare every item with the topic, and publish those that the fit has moved
    REPORT   Tally the workers who have changed, and publish their reports
    OVERLAP  Look for groups of workers that share no items

On a quiet topic the chores get all the time. While records come, they get between GUARANTEED and
MOST_IN_TRAFFIC of it.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from streamrasch.settings import Settings


class Mode(Enum):
    LIVE = auto()
    CATCHING_UP = auto()
    SETTLING = auto()
    FLUSHING = auto()


class Chore(Enum):
    SETTLE = auto()
    CHECK = auto()
    REPORT = auto()
    OVERLAP = auto()


class Rest(NamedTuple):
    """A chore rests for `times` as long as it worked, within these bounds. So a small job is kept very fresh,
    a large one is not checked all the time, and no item is stale for long in either."""

    least_s: float
    times: float
    most_s: float


RESTS = {
    Chore.SETTLE: Rest(0.1, 1, 1),
    Chore.CHECK: Rest(0.25, 50, 10),
    Chore.REPORT: Rest(1, 10, 10),
    Chore.OVERLAP: Rest(
        0, 0, 0
    ),  # it is seldom wanted, since a daemon should not wait for it to come to rest
}
#: After a settling of the whole state, items are far more likely to have moved, so a check comes sooner.
CHECK_AFTER_SWEEPS = Rest(0.25, 4, 5)
#: A check or a report waits this long for a settling to end, so as not to publish figures that are on their way.
WAIT_FOR_SETTLING_S = 2.0
#: The chores' part of the time when there is none to spare.
GUARANTEED = 0.2
#: While records come, spare time goes to chores only up to this part of all time. A loop that never waits
#: leaves the Kafka client's own threads no room, and ratings then take twice as long to come round.
MOST_IN_TRAFFIC = 0.25
#: While live, this bounds how long the time that chores are owed can keep a new rating waiting.
MOST_OWED_S = 0.05
#: While records come, checks are lenient (see engine/feed.py), but for one in this many seconds.
STRICT_EVERY_S = 10.0


class Situation(NamedTuple):
    position: int  # the sum of the offsets read to
    lag: int
    settled: bool
    has_due_items: bool


@dataclass
class _Turn:
    """How one chore stands."""

    under_way: bool = False
    worked_s: float = 0.0  # since it last began
    last_slice: float = -math.inf
    finished: float = -math.inf
    wanted_since: float | None = None


@dataclass
class Traffic:
    """What the pacers of one daemon have in common, since its shards take turns on one thread."""

    last_record: float = -math.inf
    pause_until: float = -math.inf  # between two slices, while records come


class Pacer:
    def __init__(self, settings: Settings, traffic: Traffic, now: float) -> None:
        self._settings, self._traffic = settings, traffic
        self.mode = Mode.CATCHING_UP
        #: No record is waiting, and none has come to this daemon for a while.
        self.quiet = False
        traffic.last_record = self._held_since = now
        self._backlog_end: int | None = None  # the position that the hold waits for
        self._turns = {chore: _Turn() for chore in Chore}
        self._owed_s = 0.0
        self._has_swept = True  # since the last check began
        self._last_strict = -math.inf

    # What the shard tells it

    def note_records(self, now: float) -> None:
        self._traffic.last_record = now

    def note_foreground(self, seconds: float) -> None:
        """Reading or publishing took this long, which earns the chores their part."""
        self._owed_s += seconds * GUARANTEED / (1 - GUARANTEED)

    def note_sweep(self) -> None:
        self._has_swept = True

    def note_slice(self, chore: Chore, began: float, now: float, finished: bool) -> None:
        turn = self._turns[chore]
        if not turn.under_way:
            turn.worked_s = 0.0
            self._has_swept &= chore is not Chore.CHECK
        turn.worked_s += now - began
        turn.under_way, turn.last_slice, turn.wanted_since = not finished, now, None
        turn.finished = now if finished else turn.finished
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

    # The chores

    @property
    def owes_time(self) -> bool:
        """The chores have had less than their guaranteed part."""
        return self._owed_s > 0

    def next_chore(self, now: float, wanted: Collection[Chore]) -> Chore | None:
        """Of the chores that have something to do, the one that gets the next slice."""
        for chore, turn in self._turns.items():
            turn.under_way &= chore in wanted
            if chore not in wanted:
                turn.wanted_since = None
            elif turn.wanted_since is None:
                turn.wanted_since = now
        if self.mode is Mode.CATCHING_UP:  # the time that they are owed is kept for the flush
            return None
        if self.mode is Mode.SETTLING:
            return Chore.SETTLE if Chore.SETTLE in wanted else None
        ready = [chore for chore in Chore if chore in wanted and self._ready_at(chore, wanted) <= now]
        if not ready:
            self._owed_s = 0.0
        if now < self._paused_until():
            return None
        if Chore.CHECK in ready:  # it goes first, since the topic is stale until it ends
            return Chore.CHECK
        return min(ready, key=lambda chore: self._turns[chore].last_slice, default=None)

    def seconds_to_wait(self, now: float, wanted: Collection[Chore]) -> float:
        """If no record comes: until a chore may take a slice, or the topic counts as quiet."""
        quiet_at = self._traffic.last_record + self._settings.quiet_after_s
        quiet_at = quiet_at if quiet_at > now else math.inf
        ready_at = min((self._ready_at(chore, wanted) for chore in wanted), default=math.inf)
        return max(min(quiet_at, max(ready_at, self._paused_until())) - now, 0)

    def _paused_until(self) -> float:
        return -math.inf if self.quiet or self.owes_time else self._traffic.pause_until

    def _ready_at(self, chore: Chore, wanted: Collection[Chore]) -> float:
        """When this chore may take its next slice."""
        turn = self._turns[chore]
        if turn.under_way:
            return -math.inf
        rest = CHECK_AFTER_SWEEPS if chore is Chore.CHECK and self._has_swept else RESTS[chore]
        rested = turn.finished + min(max(rest.times * turn.worked_s, rest.least_s), rest.most_s)
        if self.quiet and rest is not RESTS[Chore.CHECK]:  # nothing more is coming that is worth waiting for
            rested = turn.finished
        settling = self._turns[Chore.SETTLE].under_way or (self.quiet and Chore.SETTLE in wanted)
        if chore is not Chore.SETTLE and settling and turn.wanted_since is not None:
            return max(rested, turn.wanted_since + WAIT_FOR_SETTLING_S)
        return rested

    def begin_check(self, now: float) -> bool:
        """Returns whether this check is lenient."""
        strict = self.strict_check_is_due(now)
        self._last_strict = now if strict else self._last_strict
        return not strict

    def strict_check_is_due(self, now: float) -> bool:
        return self.quiet or now - self._last_strict >= STRICT_EVERY_S

    @property
    def last_slice(self) -> float:
        return max(turn.last_slice for turn in self._turns.values())

    @property
    def last_settling_s(self) -> float:
        return self._turns[Chore.SETTLE].worked_s
