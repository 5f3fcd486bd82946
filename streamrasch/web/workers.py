"""The routes about workers."""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from streamrasch.core.errors import NotFound, quote
from streamrasch.core.ids import Ids
from streamrasch.daemon.status import Status
from streamrasch.engine import VERDICTS, Engine
from streamrasch.web import search
from streamrasch.web.listing import Pins, Query, Row, places_in, rows_of

#: Each sort's column, and 1 if it puts the lowest first or -1 if the highest.
SORTS = {
    "reliability": ("reliability", 1),
    "bias": ("bias", 1),
    "lenient": ("bias", -1),
    "ratings": ("n_ratings", -1),
}
CHUNK = 1000  # workers read in one turn at the lock
SCAN_S = 0.03  # the longest that one request spends on bringing the summary up to date

_SUMMARY = np.dtype(
    [("row", "i8"), ("verdict", "u1"), ("n_ratings", "f8"), ("reliability", "f4"), ("bias", "f4")]
)


class Workers:
    """Filters and sorts on a summary of every worker, which each request brings a little more up to date.

    Judging a million workers at once would hold up the loop. A page's own rows use the statistics last published.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start_over(None)

    def _start_over(self, engine: Engine | None) -> None:
        self._source: Callable[[], Engine | None] = weakref.ref(engine) if engine else lambda: None
        self._names: list[Ids] = []
        self._summaries: list[np.ndarray] = []
        self._next_chunk = 0
        self._pins = Pins[tuple[list[Ids], np.ndarray, bool]]()

    def _scan(self, status: Status, engine: Engine, rows: np.ndarray) -> None:
        if self._source() is not engine:
            self._start_over(engine)
        n_chunks, deadline = -(-len(rows) // CHUNK), time.monotonic() + SCAN_S
        for _ in range(n_chunks):
            chunk = self._next_chunk % n_chunks
            part = rows[chunk * CHUNK : (chunk + 1) * CHUNK]
            with status.engines.borrowed():
                table = engine.worker_feed.table(part)
            summary = np.empty(len(part), _SUMMARY)
            summary["row"] = part
            summary["verdict"] = [VERDICTS.index(verdict) for verdict in table["verdict"]]
            for name in ("n_ratings", "reliability", "bias"):
                summary[name] = table[name]
            self._names[chunk : chunk + 1] = [Ids.of(table["worker"])]
            self._summaries[chunk : chunk + 1] = [summary]
            self._next_chunk = chunk + 1
            if time.monotonic() > deadline:
                break
            time.sleep(0.001)  # locks are not fair, so leave the loop time to take its turn

    def page(self, status: Status, query: Query) -> Row:
        text, verdict = query.text("q").strip(), query.choice("verdict", VERDICTS)
        sort, window = query.choice("sort", SORTS, "reliability"), query.window()
        with status.engines.borrowed() as engines:
            listed = engines[0].worker_rows() if engines else np.empty(0)  # in a group, each knows them all
        if not len(listed):
            return {"total": 0, "complete": True, "verdicts": dict.fromkeys(VERDICTS, 0), "workers": []}
        with self._lock:
            self._scan(status, engines[0], listed)
            names, summary = list(self._names), np.concatenate(self._summaries, dtype=_SUMMARY)
            latest = names, summary, len(summary) >= len(listed)
            pin, (names, summary, complete) = self._pins.get(query.text("pin"), lambda: latest)

        column, sign = SORTS[sort]
        keys = np.nan_to_num(sign * summary[column], nan=np.inf)
        if sort != "ratings":  # a figure that rests on a handful of ratings should not head the list
            keys[summary["verdict"] == VERDICTS.index("too_few")] = np.inf
        wanted = np.ones(len(summary), bool)
        if text:
            found = np.concatenate([search.match(ids, text) for ids in names])
            wanted &= found != search.NONE
            keys[found == search.WHOLE] = -np.inf
        counts = np.bincount(summary["verdict"][wanted], minlength=len(VERDICTS)).tolist()
        if verdict:
            wanted &= summary["verdict"] == VERDICTS.index(verdict)
        rows = np.flatnonzero(wanted)
        chosen = rows[places_in(keys[rows], window)]
        with status.engines.borrowed():
            workers = rows_of(engines[0].worker_feed.dated_table(summary["row"][chosen]))
        return {
            "total": len(rows),
            "complete": complete,
            "verdicts": dict(zip(VERDICTS, counts, strict=True)),
            "workers": workers,
            "pin": pin,
        }

    def one(self, status: Status, query: Query) -> Row:
        worker = query.text("id", required=True)
        with status.engines.borrowed() as engines:
            for engine in engines:
                with suppress(NotFound):
                    return rows_of(engine.worker_feed.dated_table(np.array([engine.worker_row(worker)])))[0]
        raise NotFound(f"the worker {quote(worker)} was not found")

    def votes(self, status: Status, query: Query) -> Row:
        """A page of one worker's votes, the worst first. They are ranked outside the loop's lock."""
        worker, window = query.text("id", required=True), query.window()
        shards = []
        with status.engines.borrowed() as engines:
            for engine in engines:
                with suppress(NotFound):
                    shards.append(engine.worker_votes(worker))
        if not shards:
            raise NotFound(f"the worker {quote(worker)} was not found")

        # The shard's number goes into each key, so that no two are equal and pages never overlap.
        ranked = [shard.rank() * len(shards) + number for number, shard in enumerate(shards)]
        every_key = np.concatenate(ranked)
        total, found = len(every_key), dict[int, Row]()
        if chosen := range(total)[window]:
            every_key.partition(chosen[0])
            rest = every_key[chosen[0] :]
            rest.partition(len(chosen) - 1)
            lowest, highest = rest[: len(chosen)].min(), rest[len(chosen) - 1]
            for shard, keys in zip(shards, ranked, strict=True):
                places = np.flatnonzero((keys >= lowest) & (keys <= highest))
                rows = rows_of(shard.table(places, keys[places] // len(shards)))
                found |= {
                    key: row
                    for key, row in zip(keys[places].tolist(), rows, strict=True)
                    if not row.pop("is_undone")
                }
        counts = (
            shard.count_in_force(keys // len(shards)) for shard, keys in zip(shards, ranked, strict=True)
        )
        return {"total": total, "n_in_force": sum(counts), "votes": [found[key] for key in sorted(found)]}
