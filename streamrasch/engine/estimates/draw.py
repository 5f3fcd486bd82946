"""Drawing the random sample.

Each item has a *sampling key* from 0 to 1, which is as good as drawn by chance and depends on nothing but its id.
A group's items are drawn in order of their keys, so new items catch up with old ones before the sample grows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.core.slices import Slices
from streamrasch.engine.items.tags import Column, groups
from streamrasch.engine.state.ids import hash_ids
from streamrasch.engine.state.state import State
from streamrasch.engine.state.sums import LISTED
from streamrasch.model.base import NO_GOLD
from streamrasch.settings import Grouping

_ITEMS_AT_ONCE = 16_384
_PERIODS = 4
_WAITING_IN_A_GROUP, _MOST_WAITING = 100, 10_000
_HIGHEST_WAITING_KEY = 0.25  # or a small job would not freeze at all
_HORIZONS_TO_WAIT, _LONGEST_WAIT_MS = 24, 7 * 24 * 3600 * 1000


def expert_wait_ms(horizon_ms: int) -> int:
    """How long past the horizon an item that is next in the draw waits for an expert."""
    return min(_HORIZONS_TO_WAIT * horizon_ms, _LONGEST_WAIT_MS)


class Pool(NamedTuple):
    """Items in memory that have a vote. Gold without ratings is left out, as it may belong to another job."""

    rows: np.ndarray
    hashes: np.ndarray
    has_gold: np.ndarray
    is_random: np.ndarray
    doubt: np.ndarray  # as last published
    period: np.ndarray  # of their arrival, from 0 to `_PERIODS` - 1
    groups: list[Column]  # for each grouping

    @classmethod
    def joined(cls, pools: Sequence["Pool"]) -> "Pool":
        *arrays, columns = zip(*pools, strict=True)
        return cls._make([*map(np.concatenate, arrays), list(map(_joined, zip(*columns, strict=True)))])


def _joined(columns: Sequence[Column]) -> Column:
    numbers: dict[tuple[str, ...], int] = {}
    codes = [
        np.array([numbers.setdefault(value, len(numbers)) for value in values], np.intp)[codes]
        for codes, values in columns
    ]
    return np.concatenate(codes), list(numbers)


def rated_rows(state: State) -> np.ndarray:
    answers = state.ledger.answers[: state.ledger.n_items]
    return np.flatnonzero(answers @ np.ones(answers.shape[1], np.int32))


def pooling(state: State, groupings: Sequence[Grouping], listed: Column | None = None) -> Slices[Pool]:
    """`listed` has the group of each item row, for the grouping `LISTED`."""
    every, parts = rated_rows(state), []
    for start in range(0, max(len(every), 1), _ITEMS_AT_ONCE):
        yield
        rows, items = every[start : start + _ITEMS_AT_ONCE], state.items
        parts.append(
            Pool(
                rows,
                hash_ids(state.item_ids.ids().take(rows)),
                items["gold"][rows] != NO_GOLD,
                items["sample"][rows] == Sample.RANDOM,
                state.published.doubt[rows],
                (start + np.arange(len(rows))) * _PERIODS // max(len(every), 1),
                [groups_of(state, rows, by, listed) for by in groupings],
            )
        )
    return Pool.joined(parts)


def groups_of(state: State, rows: np.ndarray, by: Grouping, listed: Column | None) -> Column:
    if by != LISTED or not listed:
        return groups(state, rows, by)
    used, codes = np.unique(listed[0][rows], return_inverse=True)
    return codes, [listed[1][code] for code in used.tolist()]


class Draw:
    """The order in which a pool's items are drawn. An item's *place* is its index in the pool.

    A group that is smaller than the average one is drawn from faster, so that each gets as many items. An item's
    *turn* is about how many would have been drawn before it, were all groups drawn from as its own is.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool, n = pool, len(pool.rows)
        self._groups = [codes for codes, _ in pool.groups] or [np.zeros(n, np.intp)]
        self._spans = [np.minimum(len(sizes) * sizes, n) for sizes in map(np.bincount, self._groups)]
        self._keys = pool.hashes / 2.0**64
        spans = [span[codes] for codes, span in zip(self._groups, self._spans, strict=True)]
        self._turns = self._keys * np.min(spans, axis=0)

    def reached(self) -> np.ndarray:
        """The gold items that the draw has come to, with those that it passed over for having gold already.

        Without the latter, the sample would be short of the doubtful items that were picked first. The draw is
        taken to have come as far as random gold most outnumbers items without gold. That allows for rows left
        blank, and comes to next to nothing for a sample that was drawn some other way.
        """
        has_gold, is_random = self._pool.has_gold, self._pool.is_random
        order = self._lowest(self._turns, np.arange(len(has_gold)), 2 * int(has_gold.sum()))
        lead = np.cumsum(np.append(0, is_random[order].astype(np.intp) - ~has_gold[order]))
        reached = order[: lead.argmax()]
        return reached[has_gold[reached]]

    def next(self, n: int, among: np.ndarray) -> np.ndarray:
        """Of these places. Items for which gold from some other draw already stands come that much later."""
        others = np.setdiff1d(np.flatnonzero(self._pool.is_random), self.reached())
        return self._lowest(np.maximum(self._turns, self._turns_served(others)), among, n)

    def shortfall(self, n: int) -> int:
        """How many items the sample lacks of `n` that are spread over all groups and periods."""
        served = self._turns_served(np.flatnonzero(self._pool.is_random))
        return round(n - np.minimum(served, n).sum() / max(len(served), 1))

    def waiting(self) -> np.ndarray:
        """The places of the items that an expert would soon be given."""
        n = min(_WAITING_IN_A_GROUP * max(map(len, self._spans)), _MOST_WAITING)
        return self.next(n, np.flatnonzero(~self._pool.has_gold & (self._keys < _HIGHEST_WAITING_KEY)))

    def _turns_served(self, gold: np.ndarray) -> np.ndarray:
        """For each item, the turn that a draw would have come to, to give the items like it this much gold."""
        served = []
        for codes, span in zip(self._groups, self._spans, strict=True):
            cells, size = codes * _PERIODS + self._pool.period, len(span) * _PERIODS
            n_gold, n = (np.bincount(c, minlength=size).reshape(-1, _PERIODS) for c in (cells[gold], cells))
            # A period goes by its group, unless it has far less than its share.
            rate = np.minimum((n_gold.sum(axis=1) / n.sum(axis=1))[:, None], 2 * n_gold / np.maximum(n, 1))
            served.append((rate * span[:, None]).ravel()[cells])
        return np.min(served, axis=0)

    def _lowest(self, turns: np.ndarray, among: np.ndarray, n: int) -> np.ndarray:
        if 0 < n < len(among):
            among = among[turns[among] <= np.partition(turns[among], n - 1)[n - 1]]
        return among[np.lexsort((self._keys[among], turns[among]))[:n]] if n else among[:0]
