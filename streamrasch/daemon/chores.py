"""A shard's chores, one slice at a time. pacing.py says what they are, and when each gets a slice."""

from streamrasch.daemon.context import Context
from streamrasch.daemon.crowd_notices import OverlapWatch
from streamrasch.daemon.pacing import Chore, Pacer
from streamrasch.daemon.publisher import Publisher
from streamrasch.engine import Engine

# While records come, a slice should take only a few milliseconds, since a new rating waits for it to end.
_BRIEF_CHECK_CELLS = 25_000  # items times states
_BRIEF_POSTERIORS = 100
_BRIEF_OVERLAP_VOTES = 32_768
_LONGER_WHEN_QUIET = 16  # times


class Chores:
    def __init__(
        self, context: Context, engine: Engine, publisher: Publisher, pacer: Pacer, reports_workers: bool
    ) -> None:
        self._settings, self._clock, self._lock = context.settings, context.clock, context.status.engines.lock
        self._engine, self._publisher, self._pacer = engine, publisher, pacer
        self._reports_workers = self._reports_wanted = reports_workers
        #: Every item has been compared with the topic since this time, and published if it had to be.
        self.checked_at = context.status.checked_at
        self._check_began: float | None = None
        self._lenient = self._compared_all = False
        self._overlap = OverlapWatch(context.status.notices, engine, context.clock)

    def note_change(self) -> None:
        self._reports_wanted = self._reports_workers

    def wanted(self) -> list[Chore]:
        """Those that have something to do."""
        feed, now = self._engine.item_feed, self._clock.now()
        must_check = feed.needs_check or (feed.was_lenient and self._pacer.strict_check_is_due(now))
        must_check = must_check or self._check_began is not None or feed.has_moved
        if not (must_check or self._pacer.holds_changes):
            self.checked_at = now  # the fit has not moved since the last check, so that check still holds
        may_publish = not self._publisher.guard.is_waiting
        must_report = self._reports_wanted or self._engine.worker_feed.under_way
        has_work = {
            Chore.SETTLE: not self._engine.settled,
            Chore.CHECK: must_check and may_publish and not self._engine.is_restarting,
            Chore.REPORT: must_report and may_publish,
            # In a group, workers may be linked through another partition's items.
            Chore.OVERLAP: not self._settings.group and self._overlap.is_wanted(self._pacer.quiet),
        }
        return [chore for chore in Chore if has_work[chore]]

    def do_slice(self, chore: Chore, brief: bool) -> None:
        began = self._clock.now()
        work = {
            Chore.SETTLE: self._settle,
            Chore.CHECK: self._check,
            Chore.REPORT: self._report,
            Chore.OVERLAP: self._look_for_groups,
        }[chore]
        finished = work(brief)
        self._pacer.note_slice(chore, began, self._clock.now(), finished)

    def _settle(self, brief: bool) -> bool:
        """It counts as finished when the sweeps end, even if ratings that came meanwhile call for more."""
        with self._lock:
            self._engine.settle_slice(brief)
        if self._engine.is_sweeping:
            self._pacer.note_sweep()
        return not self._engine.is_sweeping

    def _check(self, brief: bool) -> bool:
        feed, times = self._engine.item_feed, 1 if brief else _LONGER_WHEN_QUIET
        if self._check_began is None:
            self._check_began, self._compared_all = self._clock.now(), False
            self._lenient = self._pacer.begin_check(self._check_began)
        if feed.has_moved:
            self._publisher.posteriors(min(times * _BRIEF_POSTERIORS, self._settings.slice))
        elif not self._compared_all:
            with self._lock:
                n_items = max(times * _BRIEF_CHECK_CELLS // self._engine.state.model.n_states, 1)
                self._compared_all = feed.check(n_items, self._lenient)
        if finished := self._compared_all and not feed.has_moved:
            self.checked_at, self._check_began = self._check_began, None
        return finished

    def _look_for_groups(self, brief: bool) -> bool:
        n_votes = _BRIEF_OVERLAP_VOTES * (1 if brief else _LONGER_WHEN_QUIET)
        return self._overlap.advance(n_votes, self._pacer.quiet)

    def _report(self, brief: bool) -> bool:
        feed = self._engine.worker_feed
        if not feed.under_way:
            self._reports_wanted = False
        self._publisher.workers(brief)
        return not feed.under_way
