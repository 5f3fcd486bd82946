"""Registered items that await their first rating.

They have no row in the ledger, so they cannot touch the fit, be published or freeze. An item stops waiting with
its first rating or gold, or when it is forgotten.
"""

import numpy as np

from streamrasch.engine.idtable import IdTable, grown
from streamrasch.ids import Ids


def keep_latest(
    times: np.ndarray, sources: np.ndarray, rows: np.ndarray, ts: np.ndarray, source: np.ndarray
) -> None:
    """Give each of these rows the `ts` and source of its latest registration."""
    np.maximum.at(times, rows, ts)
    is_latest = (ts == times[rows]) & (ts > 0)
    sources[rows[is_latest]] = source[is_latest]


class Registry:
    """Rows are in order of registration. One that no longer waits is not saved, and `compacted` drops it."""

    def __init__(
        self, ids: IdTable | None = None, ts: np.ndarray | None = None, source: np.ndarray | None = None
    ) -> None:
        self._ids = ids or IdTable()
        self._ts = np.zeros(0, np.int64) if ts is None else ts  # with the next, of its latest registration
        self._source = np.zeros(0, np.int32) if source is None else source
        self._waits = np.ones(self._ids.size, bool)
        self.n_waiting = self._ids.size

    def add(self, items: Ids, ts: np.ndarray, source: np.ndarray, waits: np.ndarray) -> None:
        """Those that need not wait get a row too, so that the order does not depend on how batches are cut."""
        rows = self._ids.add(items)[waits]
        self._ts, self._source, self._waits = (
            grown(column, self._ids.size) for column in (self._ts, self._source, self._waits)
        )
        self.n_waiting += len(np.unique(rows[~self._waits[rows]]))
        self._waits[rows] = True
        keep_latest(self._ts, self._source, rows, ts[waits], source[waits])

    def pop(self, items: Ids) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """These items stop waiting. Returns which did wait, and their registrations' `ts` and source."""
        waited = self.are_waiting(items)
        rows = self._ids.find(items.take(waited))
        ts, source = self._ts[rows], self._source[rows]
        self._waits[rows], self._ts[rows], self._source[rows] = False, 0, 0
        self.n_waiting -= len(np.unique(rows))
        return waited, ts, source

    def are_waiting(self, items: Ids) -> np.ndarray:
        rows = self._ids.find(items)
        found = rows >= 0
        found[found] = self._waits[rows[found]]
        return found

    def catalog(self) -> tuple[Ids, np.ndarray]:
        """Every row's id, and whether it waits. Another thread may scan them while the engine works."""
        return self._ids.ids(), self._waits[: self._ids.size].copy()

    def waiting(self) -> Ids:
        ids, waits = self.catalog()
        return ids.take(waits)

    def arrays(self) -> dict[str, np.ndarray]:
        """The `text`, `offsets`, `ts` and `source` of the items that wait."""
        (text, starts, stops), waits = self.catalog()
        sizes = stops - starts
        return {
            "text": text[np.repeat(waits, sizes)],
            "offsets": np.append(0, np.cumsum(sizes[waits])),
            "ts": self._ts[: len(waits)][waits],
            "source": self._source[: len(waits)][waits],
        }

    def compacted(self) -> "Registry":
        if self.n_waiting == self._ids.size:
            return self
        text, offsets, ts, source = self.arrays().values()
        return Registry(IdTable(text, offsets), ts, source)

    @property
    def nbytes(self) -> int:
        return self._ids.nbytes + 13 * self._ids.size if self._ids.size else 0
