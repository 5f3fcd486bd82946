"""A job's rated items as one list, whichever engines hold them, and what the crowd makes of them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from streamrasch.engine import Engine
from streamrasch.engine.idtable import hash_ids
from streamrasch.engine.kernels.arrays import FIRST_GOLD, OUT
from streamrasch.engine.recomputing import current_evidence
from streamrasch.engine.state import State
from streamrasch.ids import Ids
from streamrasch.model.base import Evidence, Levels, rows_to_one
from streamrasch.model.calibration import calibrated

_ITEMS_AT_ONCE = 16_384
_LEAST_PROBABILITY = 1e-6  # the calibration takes logs, and `ordinal` can give 0

EvidenceOf = Callable[[State, np.ndarray], Evidence]


def n_frozen(engines: Sequence[Engine]) -> int:
    """The job's items that have left memory, without those that were forgotten first."""
    return sum(frozen.n_items - frozen.n_unlisted for engine in engines if (frozen := engine.state.frozen))


class Items:
    """The items in memory that have a vote. An item's *place* is its index in this list.

    Gold without ratings is left out, as it may belong to another job.
    """

    def __init__(self, engines: Sequence[Engine], among: Sequence[np.ndarray] | None = None) -> None:
        self.states = [engine.state for engine in engines]
        self.scale, self.model = self.states[0].scale, self.states[0].model
        ones = np.ones(self.scale.size + 1, np.int32)
        self._is_shortlist = bool(among)
        among = among or [np.arange(state.ledger.n_items) for state in self.states]
        self._rows = [
            rows[s.ledger.answers[rows] @ ones > 0] for s, rows in zip(self.states, among, strict=True)
        ]
        self._starts = np.cumsum([0, *map(len, self._rows)])
        self.truth = self._field("gold") - FIRST_GOLD  # the gold's answer code, or -1
        self.marks = self._field("sample")
        self.has_gold = self.truth >= 0
        self.n_frozen = n_frozen(engines)

    def __len__(self) -> int:
        return len(self.truth)

    def _field(self, name: str) -> np.ndarray:
        return np.concatenate([state.items[name][rows] for state, rows in self._by_state()])

    def _by_state(self) -> Iterator[tuple[State, np.ndarray]]:
        return zip(self.states, self._rows, strict=True)

    def _parts(self, places: np.ndarray) -> Iterator[tuple[State, np.ndarray, np.ndarray]]:
        """Runs of the items: their state, their rows in it, and their indexes in `places`."""
        for (state, rows), start in zip(self._by_state(), self._starts, strict=False):
            own = np.flatnonzero((places >= start) & (places < start + len(rows)))
            for first in range(0, len(own), _ITEMS_AT_ONCE):
                at = own[first : first + _ITEMS_AT_ONCE]
                yield state, rows[places[at] - start], at

    @cached_property
    def lots(self) -> np.ndarray:
        """A number for each item that is as good as drawn by chance, and depends on nothing but its id."""
        return np.concatenate([hash_ids(state.item_ids.ids().take(rows)) for state, rows in self._by_state()])

    def arrivals(self, places: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """When these items came, from 0 to 1, among those of the same engine and group. `groups` has each item's."""
        if self._is_shortlist:  # the other items are not at hand, so all rows are taken to be rated
            return np.concatenate([(rows + 0.5) / s.ledger.n_items for s, rows in self._by_state()])[places]
        keys = np.repeat(np.arange(len(self.states)), np.diff(self._starts))
        if groups is not None:
            keys += groups * len(self.states)
        order = np.argsort(keys, kind="stable")
        position = np.empty_like(order)
        position[order] = np.arange(len(order))
        first, end = (np.searchsorted(keys[order], keys[places], side) for side in ("left", "right"))
        within_step = self.lots[places].astype(np.uint32) / 2**32  # so that even tiny groups spread evenly
        return (position[places] - first + within_step) / (end - first)

    def lowest_lots(self, among: np.ndarray, n: int) -> np.ndarray:
        """Up to `n` of these places, in order of their lots."""
        if n < len(among):
            among = among[np.argpartition(self.lots[among], n)[:n]]
        return among[np.argsort(self.lots[among])]

    def ids(self, places: np.ndarray) -> list[str]:
        ids = np.empty(len(places), object)
        for state, rows, at in self._parts(places):
            ids[at] = state.item_ids.texts(rows)
        return ids.tolist()

    def values_of(self, ids: Ids, values: np.ndarray) -> np.ndarray:
        """For each item, the one of `values` that goes with its id, or -1."""
        parts = []
        for state, rows in self._by_state():
            found, by_row = state.item_ids.find(ids), np.full(state.item_ids.size, -1)
            by_row[found[found >= 0]] = values[found >= 0]
            parts.append(by_row[rows])
        return np.concatenate(parts)

    def n_votes(self) -> np.ndarray:
        """Each item's votes in force."""
        return np.concatenate([state.ledger.answers[rows].sum(axis=1) for state, rows in self._by_state()])

    def votes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each vote in force: its item's place, the hash of its worker's id, and its answer."""
        parts = []
        for (state, rows), start in zip(self._by_state(), self._starts, strict=False):
            votes, place = state.votes[state.votes["standing"] != OUT], np.full(state.ledger.n_items, -1)
            place[rows] = start + np.arange(len(rows))
            hashes = state.worker_ids.hashes(np.arange(state.ledger.n_workers))
            parts.append((place[votes["item_row"]], hashes[votes["worker_row"]], votes["answer"]))
        item, worker, answer = map(np.concatenate, zip(*parts, strict=True))
        return item, worker, answer

    def are_frozen(self, ids: Ids) -> np.ndarray:
        hashes = hash_ids(ids)
        return np.any([state.are_frozen(hashes) for state in self.states], axis=0) & (self.n_frozen > 0)

    def views(self, places: np.ndarray, evidence_of: EvidenceOf = current_evidence) -> np.ndarray:
        """An item's *view* is what the crowd makes of it before gold corrects that.

        It is a record of the levels' `probs`, their `votes`, and the probability of being `on_scale`.
        """
        by_level = [(name, "<f4", self.scale.size) for name in ("probs", "votes")]
        views = np.zeros(len(places), [*by_level, ("on_scale", "<f4")])
        for state, rows, at in self._parts(places):
            evidence = evidence_of(state, rows)
            values, votes = self.model.readout(state.fit.beliefs, evidence), evidence.votes[:, :-1]
            if isinstance(values, Levels):
                probs, on_scale = np.maximum(values.probs, _LEAST_PROBABILITY), 1 - values.p_off_scale
            else:  # a score names no level, so the vote shares stand in
                probs, on_scale = rows_to_one(votes + _LEAST_PROBABILITY), np.ones(len(rows))
            if not self.model.adapts:  # such a model drops "don't know"
                on_scale = on_scale * votes.any(axis=1)
            views["probs"][at], views["votes"][at], views["on_scale"][at] = probs, votes, on_scale
        return views

    def published_probs(self, places: np.ndarray, views: np.ndarray) -> np.ndarray:
        """The probabilities of the label table, for items without gold."""
        probs = np.empty_like(views["probs"])
        for state, _, at in self._parts(places):
            probs[at] = calibrated(state.fit.calibration, views["probs"][at], views["votes"][at])
        return probs
