"""Which items are due on the posterior topic, judged against what was last published.

An item is due at once when its votes change. When the fit moves, any item may move with it. So a *rescan* goes
through all items, in slices, and marks those that are now too far from what the topic says.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamrasch.core.ids import Ids
from streamrasch.core.tables import Table
from streamrasch.engine.items.labels import item_table, read, stopping_value
from streamrasch.engine.items.tags import has_tags, tags_of
from streamrasch.engine.kernels.arrays import CHANGED, CURRENT, MOVED
from streamrasch.engine.state.ids import hash_ids
from streamrasch.engine.state.state import IsBrief, State, never

# A published probability may be 0.05 from the state's. It is remembered as float16, which can round 0.004 away.
MAX_DRIFT = 0.05 - 0.004
#: A lenient rescan lets a label or a status be, if no probability has moved by this. Otherwise an item that sits
#: on the border between two would be published at every rescan.
MIN_DRIFT = 0.02
_ITEMS_AT_ONCE = 16_384
_SLICE_CELLS, _BRIEF_CELLS = 400_000, 25_000  # of a rescan; a cell is an item times a state


class Changes(NamedTuple):
    table: Table  # the items to publish
    forgotten: list[str]  # and those that get a tombstone


class Catalog(NamedTuple):
    """Every item row as last published. Another thread may scan it while the engine works."""

    ids: Ids
    is_listed: np.ndarray
    status: np.ndarray  # an index into STATUSES
    doubt: np.ndarray
    finished: np.ndarray


def catalog_of(state: State) -> Catalog:
    columns = state.arrays_in_use(state.published)
    # Readers make masks of these, and numpy overruns its buffer if a mask changes while it is in use.
    is_listed, status, finished = (columns[name].copy() for name in ("is_listed", "status", "finished"))
    return Catalog(state.item_ids.ids(), is_listed, status, columns["doubt"], finished)


def mark_moved(state: State, rows: np.ndarray, lenient: bool = False) -> bool:
    """Mark those of these items that are too far from what was published. Returns whether it let any be."""
    published, was_lenient = state.published, False
    rows = rows[(published.marks[rows] == CURRENT) & published.is_listed[rows]]
    for start in range(0, len(rows), _ITEMS_AT_ONCE):
        some = rows[start : start + _ITEMS_AT_ONCE]
        reading = read(state, some)
        drift = np.abs(state.model.figures(reading.posteriors) - published.figures.take(some, axis=0)).max(
            axis=1
        )
        crossed = (reading.label != published.label[some]) | (reading.status != published.status[some])
        crossed |= reading.finished != published.finished[some]
        has_finished = reading.finished > published.finished[some]  # that saves ratings, so it never waits
        if lenient and (let_be := crossed & ~has_finished & (drift < MIN_DRIFT)).any():
            was_lenient, crossed = True, crossed & ~let_be
        published.marks[some[crossed | (drift > MAX_DRIFT)]] = MOVED
        published.doubt[some] = reading.doubt
    return was_lenient


class ItemFeed:
    def __init__(self, state: State) -> None:
        self._state = state
        self._next_row = 0  # each call goes on from here, so that a backlog cannot starve the later items
        self._rescan_basis: tuple[int, float] | None = None  # of the latest one to begin

    @property
    def has_changed(self) -> bool:
        """Some item's votes have changed since it was published."""
        return bool((self._state.marks == CHANGED).any())

    @property
    def has_moved(self) -> bool:
        """A rescan has found some item that is not yet published."""
        return bool(self._state.marks.max(initial=CURRENT) == MOVED)

    @property
    def n_due(self) -> int:
        """The items whose votes have changed, and those that a rescan has found to have moved."""
        return int(np.count_nonzero(self._state.marks))

    @property
    def _basis(self) -> tuple[int, float]:
        """All that an item's reading depends on, other than its votes and gold."""
        return self._state.fit.version, stopping_value(self._state)

    @property
    def needs_rescan(self) -> bool:
        published = self._state.published
        return (published.fit_version, published.stopping_value) != self._basis

    @property
    def was_lenient(self) -> bool:
        """The last rescan let some label or status be."""
        return bool(self._state.published.was_lenient)

    @property
    def n_pending(self) -> int:
        """The items that are due, or that have yet to be compared with the present fit."""
        published, marks = self._state.published, self._state.marks
        first = len(marks)
        if self.needs_rescan:
            first = published.cursor if self._rescan_basis == self._basis else 0
        waiting = published.is_listed[first : len(marks)] | (marks[first:] != CURRENT)
        return int(np.count_nonzero(marks[:first]) + np.count_nonzero(waiting))

    @property
    def lacks_ids(self) -> bool:
        """A tombstone may be due for an item whose id was not saved. It goes out only if `recall` is told the id."""
        return bool(self._state.marks[self._state.item_ids.hidden_rows].any())

    def recall(self, items: Iterable[str]) -> None:
        """These items are on the topic."""
        self._state.item_ids.reveal(Ids.of(list(items)))

    def rescan(self, is_brief: IsBrief = never, lenient: bool = False) -> Iterator[None]:
        """Compare every item with the topic, a slice at a time, and make due those that the fit has moved."""
        state, published = self._state, self._state.published
        basis = self._rescan_basis = self._basis
        # The state holds the cursor, since freezing renumbers the rows.
        published.cursor, was_lenient = 0, False
        while True:
            start, cells = published.cursor, _BRIEF_CELLS if is_brief() else _SLICE_CELLS
            published.cursor = min(start + max(cells // state.model.n_states, 1), state.ledger.n_items)
            was_lenient |= mark_moved(state, np.arange(start, published.cursor), lenient)
            if published.cursor == state.ledger.n_items:
                break
            yield
        (published.fit_version, published.stopping_value), published.was_lenient = basis, was_lenient

    def pop_due(self, limit: int | None = None, moved_too: bool = True) -> Changes:
        """Up to `limit` of the items that are due. They count as published from now on."""
        state, published = self._state, self._state.published
        rows = np.flatnonzero(state.marks if moved_too else state.marks == CHANGED)
        if limit is not None and len(rows) > limit:
            rows = rows.take(np.searchsorted(rows, self._next_row) + np.arange(limit), mode="wrap")
            self._next_row = rows[-1] + 1
        published.marks[rows] = CURRENT
        listed = published.is_listed[rows] = state.items["listed"][rows] != 0
        rows, forgotten = rows[listed], rows[~listed]
        reading = read(state, rows)
        for column, values in (
            (published.figures, state.model.figures(reading.posteriors)),
            (published.label, reading.label),
            (published.status, reading.status),
            (published.doubt, reading.doubt),
            (published.finished, reading.finished),
        ):
            column[rows], column[forgotten] = values, 0
        forgotten = forgotten[~np.isin(forgotten, state.item_ids.hidden_rows)]  # see `lacks_ids`
        tags = {"tags": tags_of(state, rows)} if has_tags(state) else {}
        return Changes(item_table(state, rows, reading) | tags, state.item_ids.texts(forgotten))

    def pop_all(self) -> Changes:
        """Rescan if there is need, and give all that is then due."""
        if self.needs_rescan or self.was_lenient:
            for _ in self.rescan():
                pass
        return self.pop_due()

    def republish(self, items: Iterable[str]) -> list[str]:
        """Make these items due. Returns those that the state neither holds nor has frozen."""
        state, ids = self._state, Ids.of(list(items))
        state.item_ids.reveal(ids)
        rows = state.item_ids.find(ids)
        state.marks[rows[rows >= 0]] = CHANGED
        return ids.take((rows < 0) & ~state.are_frozen(hash_ids(ids))).texts()

    def republish_all(self) -> None:
        items = self._state.items
        self._state.marks[(items["listed"] != 0) | (items["forgotten_ts"] > 0)] = CHANGED
        self._state.marks[self._state.item_ids.hidden_rows] = CHANGED

    def catalog(self) -> Catalog:
        return catalog_of(self._state)
