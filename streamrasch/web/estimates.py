"""`/api/estimates`."""

import threading

from streamrasch import stats
from streamrasch.core import tables
from streamrasch.core.errors import NotFound, quote
from streamrasch.core.slices import finished
from streamrasch.daemon.status import Busy, Status
from streamrasch.engine import Sums
from streamrasch.settings import Grouping, grouping_of
from streamrasch.web.listing import Query, Row, rows_of

_REST = 10  # times as long as the last summing took, so that requests cannot keep the loop from its engine


class Estimates:
    """It answers with what the loop has published. A group's other members work that out from the same sums."""

    def __init__(self, status: Status) -> None:
        self._status, self._lock = status, threading.Lock()
        self._sums: dict[int, Sums] = {}
        self._made: dict[Grouping, stats.Estimate] = {}  # from those
        self._sum_at = 0.0

    def answer(self, query: Query) -> Row:
        by, baseline = query.text("by"), query.text("baseline")
        kept = [",".join(grouping) for grouping in self._status.groupings]
        grouping = grouping_of(by) if by else ()
        if by and ",".join(grouping) not in kept:
            those = f"it keeps {', '.join(map(quote, kept))}" if kept else "it keeps none"
            raise NotFound(f"the daemon was not started with --by {quote(by)}; {those}")
        with self._lock:
            table, notes = self._estimate(grouping)
        table = tables.take(table, sorted(range(len(table["group"])), key=table["group"].__getitem__))
        rows = rows_of(stats.with_baseline(table, baseline) if baseline else table)
        return {"by": ",".join(grouping) or None, "groupings": kept, "estimates": rows, "notes": notes}

    def _estimate(self, grouping: Grouping) -> stats.Estimate:
        live = self._status.estimates
        if published := live.published.get(grouping):
            return published
        sums = live.sums if self._status.groupings else self._sum_now()
        if len(sums) < live.n_shards:
            hint = ", and every member needs the same --by and --window" if self._status.group else ""
            raise Busy(f"some items have yet to be summed{hint}; try again")
        if sums is not self._sums:
            self._sums, self._made = sums, {}
        if grouping not in self._made:
            assert live.scale
            self._made[grouping] = finished(stats.estimating(list(sums.values()), live.scale, grouping))
        return self._made[grouping]

    def _sum_now(self) -> dict[int, Sums]:
        """A daemon that keeps no estimates pays for the whole job's only when it is asked."""
        status, began = self._status, self._status.clock.now()
        if status.group:
            raise NotFound("a group has estimates only if its members are started with --by or --window")
        if self._sums and began < self._sum_at:
            return self._sums
        with status.engines.borrowed() as engines:
            passes = [engine.summing([], lambda: True) for engine in engines]
        sums = {shard: finished(slices, status.engines.borrowed) for shard, slices in enumerate(passes)}
        self._sum_at = began + _REST * (status.clock.now() - began)
        return sums
