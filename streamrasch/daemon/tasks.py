"""A shard's tasks. Each is a generator that yields between two slices; scheduler.py says when it gets one."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

from streamrasch import checks, stats
from streamrasch.daemon.context import Context
from streamrasch.daemon.publisher import Publisher
from streamrasch.daemon.scheduler import Mode, Scheduler, Task
from streamrasch.engine import Engine, Sums

_BRIEF_POSTERIORS = 100  # in one slice while records come, since a new rating waits for it to end
_LEAST_REST_S, _REST_S_PER_VOTE = 10.0, 5e-6  # between two searches for groups, which each read every vote
_GROWTH_WORTH_A_SEARCH = 1.5  # times the events; a quiet topic then gets one with no rest
# While ratings come, a newcomer is often the first on their items. So only groups with this many votes count.
_ESTABLISHED_VOTES = 100


class Tasks:
    def __init__(
        self,
        context: Context,
        engine: Engine,
        publisher: Publisher,
        scheduler: Scheduler,
        is_first: bool,
        share_sums: Callable[[Sums], None],
    ) -> None:
        self._context, self._status, self._clock = context, context.status, context.clock
        self._engine, self._publisher, self._scheduler = engine, publisher, scheduler
        self._changes = checks.RecentChanges(engine)
        self._is_first, self._share_sums = is_first, share_sums
        self._groupings = context.settings.groupings
        self._estimated: dict[int, Sums] | None = None  # the sums that the last estimates were made from
        #: Every item has been compared with the topic since this time, and published if it had to be.
        self.checked_at = context.status.checked_at
        self._steps = {
            Task.SETTLE: self._settle,
            Task.RESCAN: self._rescan,
            Task.REPORT: self._report,
            Task.SUM: self._sum,
            Task.ESTIMATE: self._estimate,
            Task.OVERLAP: self._search_for_groups,
            Task.TARGET: self._check_target,
        }
        self._running: dict[Task, Iterator[None]] = {}
        self._began_at: dict[Task, int] = {}  # the engine's revision when each last began
        self._n_searched = self._n_searched_quiet = 0  # events, when the last search for groups began
        self._search_at = self._clock.now() + _LEAST_REST_S

    def wanted(self) -> list[Task]:
        """Those that have something to do, and may do it."""
        engine, feed, now = self._engine, self._engine.item_feed, self._clock.now()
        must_rescan = feed.needs_rescan or (feed.was_lenient and self._scheduler.strict_rescan_is_due(now))
        must_rescan = must_rescan or Task.RESCAN in self._running or feed.has_moved
        if not (must_rescan or self._scheduler.holds_changes):
            self.checked_at = now  # the fit has not moved since the last rescan, so that rescan still holds
        may_publish = not self._publisher.is_waiting
        has_work = {
            Task.SETTLE: not engine.settled,
            Task.RESCAN: must_rescan and may_publish and not engine.is_restarting,
            Task.REPORT: self._is_first and may_publish and self._is_behind(Task.REPORT),
            Task.SUM: may_publish and self._has_items_to_sum,
            Task.ESTIMATE: self._is_first and may_publish and self._has_new_sums,
            # In a group, workers may be linked through another partition's items.
            Task.OVERLAP: not self._context.settings.group and self._is_time_to_search(now),
            Task.TARGET: self._is_behind(Task.TARGET),
        }
        return [task for task in Task if has_work[task]]

    def do_slice(self, task: Task) -> bool:
        """Returns whether that finished the task."""
        began = self._clock.now()
        if task not in self._running:
            self._running[task], self._began_at[task] = self._steps[task](), self._engine.revision
        if is_finished := next(self._running[task], True) is True:
            del self._running[task]
        self._scheduler.note_slice(task, began, self._clock.now(), is_finished)
        return is_finished

    def report_again(self) -> None:
        self._began_at.pop(Task.REPORT, None)
        self._estimated = None

    @property
    def _has_items_to_sum(self) -> bool:
        """After a catch-up, the posteriors that were held back go first."""
        if not self._groupings or self._engine.is_restarting or not self._is_behind(Task.SUM):
            return False
        may_wait = Task.SUM not in self._running and self._scheduler.mode is Mode.LIVE
        return not (may_wait and self._engine.item_feed.n_due > self._context.settings.batch)

    @property
    def _has_new_sums(self) -> bool:
        live = self._status.estimates
        is_new = live.sums is not self._estimated and len(live.sums) == live.n_shards
        return is_new or Task.ESTIMATE in self._running

    def close(self) -> None:
        if self._is_first:  # in a group, the partition's next owner takes the warning over
            self._status.notices.put("worker_changed", None)

    def _is_behind(self, task: Task) -> bool:
        return task in self._running or self._began_at.get(task) != self._engine.revision

    def _is_time_to_search(self, now: float) -> bool:
        n_events, quiet = self._engine.n_events, self._scheduler.quiet
        if Task.OVERLAP in self._running or (
            quiet and n_events > _GROWTH_WORTH_A_SEARCH * self._n_searched_quiet
        ):
            return True
        return n_events > (self._n_searched_quiet if quiet else self._n_searched) and now >= self._search_at

    def _is_brief(self) -> bool:
        return self._scheduler.is_in_traffic

    def _locked(self, slices: Iterator[Any]) -> Generator[Any, None, Any]:
        """The engine's own slices, between which other threads may read it."""
        while True:
            with self._status.engines.lock:
                try:
                    result = next(slices)
                except StopIteration as end:
                    return end.value
            yield result

    # The tasks

    def _settle(self) -> Iterator[None]:
        for _ in self._locked(self._engine.settling(self._is_brief)):
            if self._engine.is_sweeping:
                self._scheduler.note_sweep()
            yield

    def _rescan(self) -> Iterator[None]:
        began = self._clock.now()
        for _ in self._locked(
            self._engine.item_feed.rescan(self._is_brief, self._scheduler.begin_rescan(began))
        ):
            yield from self._publish_moved()
            yield
        yield from self._publish_moved()
        self.checked_at = began

    def _publish_moved(self) -> Iterator[None]:
        most = self._context.settings.slice
        while self._engine.item_feed.has_moved:
            yield
            self._publisher.posteriors(min(_BRIEF_POSTERIORS, most) if self._is_brief() else most)

    def _report(self) -> Iterator[None]:
        for table in self._locked(self._engine.worker_feed.due_reports(self._is_brief)):
            self._publisher.workers(table)
            yield
        is_news = self._changes.watch(self._clock.now())
        self._status.notices.put("worker_changed", self._changes.warning, is_news)

    def _sum(self) -> Iterator[None]:
        sums = yield from self._locked(self._engine.summing(self._groupings, self._is_brief))
        self._share_sums(sums)

    def _estimate(self) -> Iterator[None]:
        live, made = self._status.estimates, {}
        self._estimated = live.sums
        parts, keys = [sums for _, sums in sorted(live.sums.items())], set()
        for grouping in ((), *self._groupings):
            made[grouping] = yield from stats.estimating(parts, self._engine.scale, grouping)
            keys.update((yield from self._publisher.estimates(grouping, made[grouping].table)))
        self._publisher.keep_estimates(keys)
        live.published = made

    def _search_for_groups(self) -> Iterator[None]:
        engine, has_all = self._engine, self._scheduler.quiet or not self._context.is_live
        self._n_searched = engine.n_events
        if has_all:
            self._n_searched_quiet = engine.n_events
        groups = yield from self._locked(engine.searching_for_groups(self._is_brief))
        are_apart = has_all or sum(n >= _ESTABLISHED_VOTES for n in groups.votes) > 1
        if len(groups.sizes) < 2 or (are_apart and not self._queue_may_link_workers()):
            self._status.notices.put("unconnected_workers", checks.unconnected_workers(groups))
        self._search_at = self._clock.now() + max(_LEAST_REST_S, _REST_S_PER_VOTE * engine.n_ratings)

    def _queue_may_link_workers(self) -> bool:
        """The queue gives every item its first rating before any gets a second, so its workers begin apart."""
        if not (self._status.leases.n_granted or self._engine.has_registrations):
            return False
        remaining = self._engine.remaining()
        return remaining.finished < remaining.total_items / 2

    def _check_target(self) -> Iterator[None]:
        self._status.notices.put("target", checks.target(self._engine))
        yield from ()  # it reads a bounded sample, so one slice is enough
