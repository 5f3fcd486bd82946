"""Ids to rows and back, in about 30 bytes an id; and the ids of the items that await a first rating."""

import numpy as np

from streamrasch.core.ids import Ids
from streamrasch.engine.kernels import intern


def grown(array: np.ndarray, rows: int) -> np.ndarray:
    """`array`, or a copy with room for `rows`. Spare rows take no memory until they are written."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)].view(np.uint8)[:] = array.view(np.uint8)  # numpy copies records field by field
    return larger


def for_kernels(ids: Ids) -> Ids:
    """Always the same array types, as each other one would be compiled anew."""
    data = np.ascontiguousarray(ids.data).view()
    data.flags.writeable = False
    return Ids(
        data, np.require(ids.starts, np.int64, ["C", "W"]), np.require(ids.stops, np.int64, ["C", "W"])
    )


def hash_ids(ids: Ids) -> np.ndarray:
    hashes = np.empty(len(ids.starts), np.uint64)
    intern.hash_ids(*for_kernels(ids), hashes)
    return hashes


#: A row whose id is hidden. A table keeps these in order of hash.
HIDDEN = np.dtype([("hash", "<u8"), ("row", "<i8")])


def _positions(ids: Ids) -> np.ndarray:
    """Where each byte of these ids lies in their data."""
    sizes = ids.stops - ids.starts
    return np.repeat(ids.stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())


class IdTable:
    """Rows are given out in order of first appearance. Id `i` is `text[offsets[i]:offsets[i + 1]]`.

    A *hidden* id has zeros for its text, and only its hash is known. If it is added again, it gets its row back.
    """

    def __init__(
        self,
        text: np.ndarray | None = None,
        offsets: np.ndarray | None = None,
        hidden: np.ndarray | None = None,
    ) -> None:
        self.text = np.zeros(0, np.uint8) if text is None else text
        self.offsets = np.zeros(1, np.int64) if offsets is None else offsets
        self.size = len(self.offsets) - 1
        hidden = np.zeros(0, HIDDEN) if hidden is None else hidden
        self._hidden_hashes, self.hidden_rows = hidden["hash"].copy(), hidden["row"].copy()
        rows = np.arange(self.size)
        self._entries = self.hashes(rows) >> np.uint64(32) << np.uint64(32) | (rows + 1).astype(np.uint64)
        self._rehash(self.size)

    def _rehash(self, size: int) -> None:
        entries = np.zeros(1 << (size * 3 // 2 + 1).bit_length(), np.uint64)
        intern.place(entries, self._entries)
        self._entries = entries

    def add(self, ids: Ids, hashes: np.ndarray | None = None) -> np.ndarray:
        """The ids' rows, with new rows for new ids, and -1 for empty ones."""
        self.reveal(ids, hashes)
        most = self.size + len(ids.starts)
        if 3 * most >= 2 * len(self._entries):
            self._rehash(most)
        self.offsets = grown(self.offsets, most + 1)
        self.text = grown(self.text, self.offsets[self.size] + (ids.stops - ids.starts).sum())
        return self._rows(ids, hashes, insert=True)

    def find(self, ids: Ids, hashes: np.ndarray | None = None) -> np.ndarray:
        """The ids' rows, with -1 for unknown ones."""
        return self._rows(ids, hashes, insert=False)

    def _rows(self, ids: Ids, hashes: np.ndarray | None, insert: bool) -> np.ndarray:
        ids = for_kernels(ids)
        hashes = hash_ids(ids) if hashes is None else hashes
        rows = np.empty(len(hashes), np.int32)
        self.size = intern.find_rows(
            self._entries, self.text, self.offsets, self.size, *ids, hashes, insert, rows
        )
        return rows

    def ids(self) -> Ids:
        """Views of all ids. They stay valid, since only the zeros of a hidden id are ever written over."""
        offsets = self.offsets[: self.size + 1]
        return Ids(self.text[: offsets[-1]], offsets[:-1], offsets[1:])

    def texts(self, rows: np.ndarray) -> list[str]:
        return self.ids().take(rows).texts()

    def keeping(self, keep: np.ndarray) -> "IdTable":
        text, starts, stops = self.ids()
        hidden = self._as_hidden(np.sort(self.hidden_rows[keep[self.hidden_rows]]))
        hidden["row"] = np.cumsum(keep)[hidden["row"]] - 1
        offsets = np.append(0, np.cumsum((stops - starts)[keep]))
        return IdTable(text[np.repeat(keep, stops - starts)], offsets, hidden)

    def hashes(self, rows: np.ndarray) -> np.ndarray:
        """Of the ids in these rows, which must be in order."""
        hashes, among = hash_ids(self.ids().take(rows)), np.isin(self.hidden_rows, rows)
        hashes[np.searchsorted(rows, self.hidden_rows[among])] = self._hidden_hashes[among]
        return hashes

    def hiding(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `text` and `hidden` of a table like this one, in which the ids of these rows are hidden."""
        text = self.ids().data.copy()
        text[_positions(self.ids().take(rows))] = 0
        return text, self._as_hidden(rows)

    def _as_hidden(self, rows: np.ndarray) -> np.ndarray:
        hidden = np.zeros(len(rows), HIDDEN)
        hidden["hash"], hidden["row"] = self.hashes(rows), rows
        return hidden[np.argsort(hidden["hash"], kind="stable")]

    def reveal(self, ids: Ids, hashes: np.ndarray | None = None) -> None:
        """Put back the text of any of these ids that is hidden."""
        if not len(self.hidden_rows):
            return
        hashes = hash_ids(ids) if hashes is None else hashes
        at = np.searchsorted(self._hidden_hashes, hashes).clip(max=len(self.hidden_rows) - 1)
        blanks = self.ids().take(self.hidden_rows[at])
        found = (self._hidden_hashes[at] == hashes) & (blanks.stops - blanks.starts == ids.stops - ids.starts)
        if found.any():
            self.text[_positions(blanks.take(found))] = ids.data[_positions(ids.take(found))]
            self._hidden_hashes = np.delete(self._hidden_hashes, at[found])
            self.hidden_rows = np.delete(self.hidden_rows, at[found])

    @property
    def nbytes(self) -> int:
        return int(self.offsets[self.size]) + 8 * self.size + self._entries.nbytes


def keep_latest(
    times: np.ndarray, sources: np.ndarray, rows: np.ndarray, ts: np.ndarray, source: np.ndarray
) -> None:
    """Give each of these rows the `ts` and source of its latest registration."""
    np.maximum.at(times, rows, ts)
    is_latest = (ts == times[rows]) & (ts > 0)
    sources[rows[is_latest]] = source[is_latest]


class Registry:
    """Registered items, until their first rating or gold, or until they are forgotten.

    They have no row in the ledger, so they cannot touch the fit, be published or freeze. Rows here are in order of
    registration. One that no longer waits is not saved, and `compacted` drops it.
    """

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
