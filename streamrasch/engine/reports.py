"""The worker table, and which of its rows are due on the workers topic."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamrasch.engine import tallies, verdicts
from streamrasch.engine.idtable import grown
from streamrasch.engine.kernels.arrays import POOL
from streamrasch.engine.settling import IsBrief, never
from streamrasch.engine.state import State
from streamrasch.engine.tables import Table
from streamrasch.engine.tally_cache import TallyCache
from streamrasch.ids import Ids

_MAX_DRIFT = 0.02  # of reliability or bias, from the published value
_SLICE_VOTES, _BRIEF_VOTES = 65_536, 2_048  # that are summed for one slice of reports
_PUBLISHED = np.dtype(
    [
        ("exists", "?"),
        (
            "changes",
            "u4",
        ),  # the worker's `changes` when their report was last compared with the published one
        ("renewals", "u4"),  # and how often their tally had been renewed
        ("has_outside_news", "?"),  # other shards have sent another tally since then
        ("copied", "i4"),
        ("lags_behind", "?"),
        ("figures", "f4", 7),  # those of `_watched_figures`
    ]
)


def fresh_table(state: State, everyone: np.ndarray, window: int) -> Table:
    """The whole crowd's reports, from tallies that are worked out now."""
    records = tallies.whole(state, everyone, tallies.tally_workers(state, everyone, window).tallies)
    reliabilities, _ = verdicts.skills(records, state.workers["banned"][everyone] != 0)
    return _table(state, everyone, records, verdicts.usual_reliability(reliabilities))


def _table(state: State, rows: np.ndarray, records: np.ndarray, usual_reliability: float) -> Table:
    slots, banned, n_gold = state.workers["slot"][rows], state.workers["banned"][rows] != 0, records["n_gold"]
    thresholds = state.model.thresholds(state.fit.params[slots])
    thresholds[(slots == POOL) | (records["n_ratings"] == 0) | banned] = np.nan
    return {
        "worker": state.worker_ids.texts(rows),
        **verdicts.judge(records, banned, usual_reliability),
        "disordered": (np.diff(thresholds, axis=1) < 0).any(axis=1),
        "thresholds": thresholds,
        "n_dont_know": records["n_dont_know"].round().astype(np.int64),
        "n_gold": n_gold.round().astype(np.int64),
        "gold_accuracy": records["n_gold_right"] / np.where(n_gold > 0, n_gold, np.nan),
        "copies": _copies(state, rows),
    }


def _copies(state: State, rows: np.ndarray) -> list[str | None]:
    """The first worker of each one's family. That worker is the one whom the rest copy, and so gets no name."""
    copied = state.workers["copied"][rows]
    copied = np.where(copied == rows + 1, 0, copied)
    names = iter(state.worker_ids.texts(copied[copied > 0] - 1))
    return [next(names) if other else None for other in copied.tolist()]


def _watched_figures(table: Table) -> np.ndarray:
    codes = [verdicts.VERDICTS.index(name) for name in table["verdict"]]
    names = ("n_ratings", "reliability", "bias", "n_dont_know", "n_gold", "gold_accuracy")
    return np.nan_to_num(np.column_stack([codes, *(table[name] for name in names)]))


class WorkerFeed:
    """Remembers the published reports. That is not saved, so a restart reports on every worker anew."""

    def __init__(self, state: State, tallies: TallyCache) -> None:
        self._state, self._tallies = state, tallies
        self._records = np.zeros(0, _PUBLISHED)

    def due_reports(self, is_brief: IsBrief = never) -> Iterator[Table]:
        """One pass over the workers who have changed. Each slice's reports count as published from then on.

        Those who change meanwhile wait for the next pass, so that a pass ends however fast ratings come.
        """
        cache = self._tallies
        waiting = np.union1d(cache.outdated(), self._unchecked())
        while len(waiting):
            rows = cache.first_batch(waiting, _BRIEF_VOTES if is_brief() else _SLICE_VOTES)
            cache.renew(rows[cache.urgency(rows) >= 1])
            yield self._pop(rows)
            waiting = waiting[len(rows) :]
            if not len(
                waiting
            ):  # the pass has moved the usual reliability, and with it perhaps some verdicts
                published = self._published()
                turned = published["lags_behind"] != cache.lag_behind(slice(len(published)))
                waiting = np.flatnonzero(turned & published["exists"])

    def pop_due(self) -> Table:
        """A whole pass at once."""
        self._tallies.renew(np.sort(self._tallies.outdated()))
        return self._pop(self._unchecked())

    # OLD
    _old: Iterator[Table] | None = None

    @property
    def under_way(self) -> bool:
        return self._old is not None

    def take(self, most_votes: int | None = None) -> Table:
        if most_votes is None:
            return self.pop_due()
        self._old = self._old or self.due_reports(lambda: most_votes < _SLICE_VOTES)
        if (table := next(self._old, None)) is None:
            self._old = None
        return table or self.table(np.zeros(0, np.intp))

    # END OLD

    def _pop(self, rows: np.ndarray) -> Table:
        """Those of these workers' reports that differ from the published ones."""
        cache, published = self._tallies, self._published()
        figures, changes = _watched_figures(self.table(rows)), self._state.workers["changes"][rows]
        due = ~published["exists"][rows] | (published["changes"][rows] != changes)
        copied = self._state.workers["copied"][rows]
        due |= published["copied"][rows] != copied
        due |= (np.abs(figures - published["figures"][rows]) > _MAX_DRIFT).any(axis=1)
        published["exists"][rows], published["has_outside_news"][rows] = True, False
        published["changes"][rows], published["renewals"][rows] = changes, cache.renewals[rows]
        published["figures"][rows[due]], published["copied"][rows] = figures[due], copied
        published["lags_behind"][rows] = cache.lag_behind(rows)
        return self.table(rows[due])

    def table(self, rows: np.ndarray) -> Table:
        """These workers' reports from the tallies as last renewed, which costs next to nothing."""
        records = tallies.whole(self._state, rows, self._tallies.of(rows))
        return _table(self._state, rows, records, self._tallies.usual_reliability)

    def dated_table(self, rows: np.ndarray) -> Table:
        """`table`, with the `ts` at which each `declined` worker's decline began, where it is known."""
        table = self.table(rows)
        pairs = zip(table["verdict"], self._tallies.turned_at(rows).tolist(), strict=True)
        return table | {
            "declined_at": [ts if ts and verdict == "declined" else None for verdict, ts in pairs]
        }

    def republish(self, workers: Iterable[str]) -> None:
        rows = self._state.worker_ids.find(Ids.of(list(workers)))
        self._published()["exists"][rows[rows >= 0]] = False

    def republish_all(self) -> None:
        self._published()["exists"] = False

    def note_outside_news(self, rows: np.ndarray) -> None:
        self._published()["has_outside_news"][rows] = True
        self._tallies.rate_skills(rows)

    def _published(self) -> np.ndarray:
        """A record for each worker, with new ones for workers that have come since the last call."""
        self._records = grown(self._records, self._state.ledger.n_workers)
        return self._records[: self._state.ledger.n_workers]

    def _unchecked(self) -> np.ndarray:
        """The workers with a current tally whose report may differ from the published one."""
        published = self._published()
        differs = ~published["exists"] | published["has_outside_news"]
        differs |= published["changes"] != self._state.workers["changes"]
        differs |= published["copied"] != self._state.workers["copied"]
        differs |= published["renewals"] != self._tallies.renewals
        differs |= published["lags_behind"] != self._tallies.lag_behind(slice(len(published)))
        return np.flatnonzero(differs & self._tallies.is_current)
