"""The worker table, and which of its rows are due on the workers topic."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamrasch.core.ids import Ids
from streamrasch.core.tables import Table
from streamrasch.engine.kernels.arrays import POOL
from streamrasch.engine.state.ids import grown
from streamrasch.engine.state.state import IsBrief, State, never
from streamrasch.engine.workers.statistics import (
    VOTES_AT_ONCE,
    WINDOW,
    in_batches,
    sum_workers,
    with_all_sources,
)
from streamrasch.engine.workers.verdicts import VERDICTS, judge, skills, usual_reliability

# Summing everyone's votes costs as much as ten sweeps, so a state with more votes than this does it only once the
# average item has moved by _LARGE_DRIFT, or the changes have grown by _LARGE_GROWTH.
_ALWAYS_SUM_UP_TO = 50_000
_LARGE_DRIFT, _LARGE_GROWTH = 0.1, 1.02
# Statistics are outdated once a sixteenth of the worker's votes have changed, or at the most 25 of them.
_OUTDATED_FRACTION, _OUTDATED_CHANGES = 1 / 16, 25

_ENTRY = np.dtype(
    [
        ("changes", "u4"),  # the worker's `changes` when they were summed
        ("is_current", "?"),  # they were summed against the present consensus
        ("renewals", "u4"),  # by this, a reader can tell statistics that it has not yet seen
        ("turned_at", "i8"),  # see `Summed`
        ("reliability", "f4"),  # with the next, what `skills` gives; 0 for a worker who is yet to be summed
        ("noisy_above", "f4"),
    ]
)

_MAX_DRIFT = 0.02  # of reliability or bias, from the published value
_SLICE_VOTES, _BRIEF_VOTES = 65_536, 2_048  # that are summed for one slice of reports
_PUBLISHED = np.dtype(
    [
        ("exists", "?"),
        ("changes", "u4"),  # the worker's, when their report was last compared with the published one
        ("renewals", "u4"),  # and how often their statistics had been renewed
        ("has_shards_news", "?"),  # other shards have sent other statistics since then
        ("copied", "i4"),
        ("lags_behind", "?"),
        ("figures", "f4", 8),  # those of `_watched_figures`
    ]
)


class StatisticsCache:
    """Each worker's latest statistics, renewed as their votes or the consensus change. It is not saved."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.window = WINDOW
        self._schedule_then = state.schedule.numbers[0].copy()  # when all statistics last expired
        self._entries = np.zeros(0, _ENTRY)
        self._statistics = np.zeros((0, state.lengths()["statistics"]), np.float32)
        self._usual: float | None = None
        self.follow_state()

    def follow_state(self) -> None:
        """Make room for new workers, and expire all statistics if the consensus has moved."""
        state = self._state
        self._entries = grown(self._entries, state.ledger.n_workers)
        self._statistics = grown(self._statistics, state.ledger.n_workers)
        now, then = state.schedule, self._schedule_then
        if now.full_settles != then["full_settles"] and (
            state.ledger.n_votes <= _ALWAYS_SUM_UP_TO
            or now.drift - then["drift"] > _LARGE_DRIFT
            or now.n_changes > _LARGE_GROWTH * then["n_changes"]
        ):
            self._schedule_then = now.numbers[0].copy()
            self._entries["is_current"] = False

    @property
    def renewals(self) -> np.ndarray:
        """For each worker, how often they have been summed."""
        return self._entries["renewals"][: self._state.ledger.n_workers]

    @property
    def is_current(self) -> np.ndarray:
        return self._entries["is_current"][: self._state.ledger.n_workers]

    def urgency(self, rows: np.ndarray) -> np.ndarray:
        """How far each of these workers' statistics are out of date. From 1 on, they should be renewed."""
        workers, entries = self._state.workers, self._entries
        changes = workers["changes"][rows] - entries["changes"][rows]
        enough = np.clip(workers["n_given"][rows] * _OUTDATED_FRACTION, 1, _OUTDATED_CHANGES)
        return changes / enough + ~entries["is_current"][rows]

    def outdated(self) -> np.ndarray:
        """Rows of the workers whose statistics should be renewed, the most urgent first."""
        rows = np.flatnonzero(self._state.workers["listed"])
        urgency = self.urgency(rows)
        return rows[urgency >= 1][np.argsort(-urgency[urgency >= 1], kind="stable")]

    def first_batch(self, rows: np.ndarray, most_votes: int = VOTES_AT_ONCE) -> np.ndarray:
        """As many of these workers, from the first, as take about as long to sum as that many votes."""
        return in_batches(self._state, rows[:most_votes], self.window, most_votes)[0]

    def renew(self, rows: np.ndarray) -> None:
        self._statistics[rows], self._entries["turned_at"][rows] = sum_workers(self._state, rows, self.window)
        self._entries["changes"][rows] = self._state.workers["changes"][rows]
        self._entries["is_current"][rows] = True
        self._entries["renewals"][rows] += 1
        self.rate_skills(rows)

    def rate_skills(self, rows: np.ndarray) -> None:
        """Call this when these workers' statistics have changed, here or in another shard."""
        if len(rows):
            records = with_all_sources(self._state, rows, self._statistics[rows])
            banned = self._state.workers["banned"][rows] != 0
            self._entries["reliability"][rows], self._entries["noisy_above"][rows] = skills(records, banned)
            self._usual = None

    @property
    def usual_reliability(self) -> float:
        if self._usual is None:
            self._usual = usual_reliability(self._entries["reliability"])
        return self._usual

    def lag_behind(self, rows: np.ndarray | slice) -> np.ndarray:
        """Whether each is far less reliable than is usual. That can change while they do nothing."""
        return self.usual_reliability > self._entries["noisy_above"][rows]

    def turned_at(self, rows: np.ndarray) -> np.ndarray:
        return self._entries["turned_at"][rows]

    def of(self, rows: np.ndarray) -> np.ndarray:
        """A copy of these workers' statistics, as last renewed."""
        return self._statistics[rows]


def fresh_table(state: State, everyone: np.ndarray, window: int) -> Table:
    """The whole crowd's reports, from statistics that are worked out now."""
    records = with_all_sources(state, everyone, sum_workers(state, everyone, window).statistics)
    reliabilities, _ = skills(records, state.workers["banned"][everyone] != 0)
    return _table(state, everyone, records, usual_reliability(reliabilities))


def _table(state: State, rows: np.ndarray, records: np.ndarray, usual: float) -> Table:
    slots, banned, n_gold = state.workers["slot"][rows], state.workers["banned"][rows] != 0, records["n_gold"]
    changes, thresholds = state.fit.changes[slots], state.model.thresholds(state.fit.params[slots])
    thresholds[(slots == POOL) | (records["n_ratings"] == 0) | banned] = np.nan
    return {
        "worker": state.worker_ids.texts(rows),
        **judge(records, banned, usual),
        "disordered": (np.diff(thresholds, axis=1) < 0).any(axis=1),
        "thresholds": thresholds,
        "n_dont_know": records["n_dont_know"].round().astype(np.int64),
        "n_gold": n_gold.round().astype(np.int64),
        "gold_accuracy": records["n_gold_right"] / np.where(n_gold > 0, n_gold, np.nan),
        "copies": _copies(state, rows),
        "changed_at": [ts or None for ts in changes["since"].tolist()],
        "change": np.where(changes["number"] > 0, changes["shift"].astype(np.float64), np.nan),
    }


class Change(NamedTuple):
    """A worker's latest. `CHANGE` explains the fields."""

    worker: str
    since: int
    number: int
    shift: float
    scatter: float


def changed_workers(state: State) -> list[Change]:
    rows = np.flatnonzero(state.workers["has_eras"])
    rows = rows[state.workers["banned"][rows] == 0]
    fields = state.fit.changes[state.workers["slot"][rows]][list(Change._fields[1:])].tolist()
    changes = (
        Change(worker, *rest) for worker, rest in zip(state.worker_ids.texts(rows), fields, strict=True)
    )
    return sorted(changes, key=lambda change: -change.since)


def _copies(state: State, rows: np.ndarray) -> list[str | None]:
    """The first worker of each one's family. That worker is the one whom the rest copy, and so gets no name."""
    copied = state.workers["copied"][rows]
    copied = np.where(copied == rows + 1, 0, copied)
    names = iter(state.worker_ids.texts(copied[copied > 0] - 1))
    return [next(names) if other else None for other in copied.tolist()]


def _watched_figures(table: Table) -> np.ndarray:
    codes = [VERDICTS.index(name) for name in table["verdict"]]
    names = ("n_ratings", "reliability", "bias", "n_dont_know", "n_gold", "gold_accuracy", "change")
    return np.nan_to_num(np.column_stack([codes, *(table[name] for name in names)]))


class WorkerFeed:
    """Remembers the published reports. That is not saved, so a restart reports on every worker anew."""

    def __init__(self, state: State, statistics: StatisticsCache) -> None:
        self._state, self._statistics = state, statistics
        self._records = np.zeros(0, _PUBLISHED)

    def due_reports(self, is_brief: IsBrief = never) -> Iterator[Table]:
        """One pass over the workers who have changed. Each slice's reports count as published from then on.

        Those who change meanwhile wait for the next pass, so that a pass ends however fast ratings come.
        """
        cache = self._statistics
        waiting = np.union1d(cache.outdated(), self._uncompared())
        while len(waiting):
            rows = cache.first_batch(waiting, _BRIEF_VOTES if is_brief() else _SLICE_VOTES)
            cache.renew(rows[cache.urgency(rows) >= 1])
            yield self._pop(rows)
            waiting = waiting[len(rows) :]
            if not len(waiting):
                # The pass has moved the usual reliability, and with it perhaps some verdicts.
                published = self._published()
                turned = published["lags_behind"] != cache.lag_behind(slice(len(published)))
                waiting = np.flatnonzero(turned & published["exists"])

    def pop_due(self) -> Table:
        """A whole pass at once."""
        self._statistics.renew(np.sort(self._statistics.outdated()))
        return self._pop(self._uncompared())

    def _pop(self, rows: np.ndarray) -> Table:
        """Those of these workers' reports that differ from the published ones."""
        cache, published = self._statistics, self._published()
        figures, changes = _watched_figures(self.table(rows)), self._state.workers["changes"][rows]
        due = ~published["exists"][rows] | (published["changes"][rows] != changes)
        copied = self._state.workers["copied"][rows]
        due |= published["copied"][rows] != copied
        due |= (np.abs(figures - published["figures"][rows]) > _MAX_DRIFT).any(axis=1)
        published["exists"][rows], published["has_shards_news"][rows] = True, False
        published["changes"][rows], published["renewals"][rows] = changes, cache.renewals[rows]
        published["figures"][rows[due]], published["copied"][rows] = figures[due], copied
        published["lags_behind"][rows] = cache.lag_behind(rows)
        return self.table(rows[due])

    def table(self, rows: np.ndarray) -> Table:
        """These workers' reports from the statistics as last renewed, which costs next to nothing."""
        records = with_all_sources(self._state, rows, self._statistics.of(rows))
        return _table(self._state, rows, records, self._statistics.usual_reliability)

    def dated_table(self, rows: np.ndarray) -> Table:
        """`table`, with the `ts` at which each `declined` worker's decline began, where it is known, and that
        from which a ban holds, if it spares the earlier votes."""
        table, workers = self.table(rows), self._state.workers[rows]
        pairs = zip(table["verdict"], self._statistics.turned_at(rows).tolist(), strict=True)
        return table | {
            "declined_at": [ts if ts and verdict == "declined" else None for verdict, ts in pairs],
            "banned_since": [ts or None for ts in (workers["banned_since"] * workers["banned"]).tolist()],
        }

    def verdict_counts(self) -> dict[str, int]:
        """How many workers were last published with each verdict."""
        published = self._published()
        codes = published["figures"][published["exists"], 0].astype(np.intp)
        return dict(zip(VERDICTS, np.bincount(codes, minlength=len(VERDICTS)).tolist(), strict=True))

    def republish(self, workers: Iterable[str]) -> None:
        rows = self._state.worker_ids.find(Ids.of(list(workers)))
        self._published()["exists"][rows[rows >= 0]] = False

    def republish_all(self) -> None:
        self._published()["exists"] = False

    def note_shards_news(self, rows: np.ndarray) -> None:
        self._published()["has_shards_news"][rows] = True
        self._statistics.rate_skills(rows)

    def _published(self) -> np.ndarray:
        """A record for each worker, with new ones for workers that have come since the last call."""
        self._records = grown(self._records, self._state.ledger.n_workers)
        return self._records[: self._state.ledger.n_workers]

    def _uncompared(self) -> np.ndarray:
        """The workers with current statistics whose report may differ from the published one."""
        published = self._published()
        differs = ~published["exists"] | published["has_shards_news"]
        differs |= published["changes"] != self._state.workers["changes"]
        differs |= published["copied"] != self._state.workers["copied"]
        differs |= published["renewals"] != self._statistics.renewals
        differs |= published["lags_behind"] != self._statistics.lag_behind(slice(len(published)))
        return np.flatnonzero(differs & self._statistics.is_current)
