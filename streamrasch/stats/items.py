"""A job's rated items as one list, whichever engines hold them, and what the crowd makes of them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.core.ids import Ids
from streamrasch.engine import Engine, hash_ids
from streamrasch.model.base import LEAST_PROBABILITY
from streamrasch.model.calibration import UNCALIBRATED, folds, new_cases

_ITEMS_AT_ONCE = 16_384


def n_frozen(engines: Sequence[Engine]) -> int:
    """The job's items that have left memory, without those that were forgotten first."""
    return sum(engine.n_frozen for engine in engines)


class Items:
    """The items in memory that have a vote. An item's *place* is its index in this list.

    Gold without ratings is left out, as it may belong to another job.
    """

    def __init__(self, engines: Sequence[Engine], among: Sequence[np.ndarray] | None = None) -> None:
        self.engines, self.scale, self.model = engines, engines[0].scale, engines[0].model
        self._is_shortlist = bool(among)
        among = among or [engine.item_rows() for engine in engines]
        ones = np.ones(self.scale.size + 1, np.int32)
        n_votes = [engine.answer_counts(rows) @ ones for engine, rows in zip(engines, among, strict=True)]
        self._rows = [rows[n > 0] for rows, n in zip(among, n_votes, strict=True)]
        self._starts = np.cumsum([0, *map(len, self._rows)])
        self.n_votes = np.concatenate([n[n > 0] for n in n_votes])  # in force
        gold = [engine.gold_of(rows) for engine, rows in self._by_engine()]
        #: Each item's true answer or -1, and its gold's `Sample`.
        self.truth, self.marks = map(np.concatenate, zip(*gold, strict=True))
        self.has_gold = self.truth >= 0
        self.n_frozen = n_frozen(engines)

    def __len__(self) -> int:
        return len(self.truth)

    def _by_engine(self) -> Iterator[tuple[Engine, np.ndarray]]:
        return zip(self.engines, self._rows, strict=True)

    def _parts(self, places: np.ndarray) -> Iterator[tuple[Engine, np.ndarray, np.ndarray]]:
        """Runs of the items: their engine, their rows in it, and their indexes in `places`."""
        for (engine, rows), start in zip(self._by_engine(), self._starts, strict=False):
            own = np.flatnonzero((places >= start) & (places < start + len(rows)))
            for first in range(0, len(own), _ITEMS_AT_ONCE):
                at = own[first : first + _ITEMS_AT_ONCE]
                yield engine, rows[places[at] - start], at

    @cached_property
    def keys(self) -> np.ndarray:
        """Each item's sampling key. It is as good as drawn by chance, and depends on nothing but its id."""
        return np.concatenate([hash_ids(engine.item_ids.take(rows)) for engine, rows in self._by_engine()])

    def arrivals(self, places: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """When these items came, from 0 to 1, among those of the same engine and group. `groups` has each item's."""
        if self._is_shortlist:  # the other items are not at hand, so all rows are taken to be rated
            fractions = [(rows + 0.5) / len(engine.item_ids.starts) for engine, rows in self._by_engine()]
            return np.concatenate(fractions)[places]
        kinds = np.repeat(np.arange(len(self.engines)), np.diff(self._starts))
        if groups is not None:
            kinds += groups * len(self.engines)
        order = np.argsort(kinds, kind="stable")
        position = np.empty_like(order)
        position[order] = np.arange(len(order))
        first, end = (np.searchsorted(kinds[order], kinds[places], side) for side in ("left", "right"))
        within_step = self.keys[places].astype(np.uint32) / 2**32  # so that even tiny groups spread evenly
        return (position[places] - first + within_step) / (end - first)

    def first_drawn(self, among: np.ndarray, n: int) -> np.ndarray:
        """Up to `n` of these places, in order of their keys."""
        if n < len(among):
            among = among[np.argpartition(self.keys[among], n)[:n]]
        return among[np.argsort(self.keys[among])]

    def ids(self, places: np.ndarray) -> list[str]:
        ids = np.empty(len(places), object)
        for engine, rows, at in self._parts(places):
            ids[at] = engine.item_ids.take(rows).texts()
        return ids.tolist()

    def values_of(self, ids: Ids, values: np.ndarray) -> np.ndarray:
        """For each item, the one of `values` that goes with its id, or -1."""
        parts = []
        for engine, rows in self._by_engine():
            by_row = np.full(len(engine.item_ids.starts), -1)
            by_row[engine.listed_rows(ids)] = values[engine.are_listed(ids)]
            parts.append(by_row[rows])
        return np.concatenate(parts)

    def votes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each vote in force: its item's place, the hash of its worker's id, and its answer."""
        parts = []
        for (engine, rows), start in zip(self._by_engine(), self._starts, strict=False):
            (item, worker, answer), place = engine.votes(), np.full(len(engine.item_ids.starts), -1)
            place[rows] = start + np.arange(len(rows))
            parts.append((place[item], hash_ids(engine.worker_ids)[worker], answer))
        item, worker, answer = map(np.concatenate, zip(*parts, strict=True))
        return item, worker, answer

    def are_frozen(self, ids: Ids) -> np.ndarray:
        return np.any([engine.are_frozen(ids) for engine in self.engines], axis=0) & (self.n_frozen > 0)

    def posteriors(
        self, places: np.ndarray, calibration: np.ndarray | None = None, held_out: bool = False
    ) -> np.ndarray:
        """`Engine.posteriors`, as records of the levels' `probs`, their `votes`, and the chance of being `on_scale`."""
        by_level = [(name, "<f4", self.scale.size) for name in ("probs", "votes")]
        records = np.zeros(len(places), [*by_level, ("on_scale", "<f4")])
        for engine, rows, at in self._parts(places):
            found = engine.posteriors(rows, calibration, held_out)
            records["probs"][at] = np.maximum(found.probs, LEAST_PROBABILITY)
            records["votes"][at] = found.votes
            records["on_scale"][at] = (
                1 - found.p_off_scale if self.model.has_off_scale else found.votes.any(axis=1)
            )
        return records

    def held_out(self, places: np.ndarray) -> np.ndarray:
        """The crowd's own view of these gold items, each fold of them from workers who are refitted without it."""
        records = self.posteriors(places, UNCALIBRATED)
        for fold in folds(len(places)) if self.model.has_levels else ():
            records[fold] = self.posteriors(places[fold], UNCALIBRATED, held_out=True)
        return records

    def cases(self, places: np.ndarray, crowd: np.ndarray, sample: Sample = Sample.RANDOM) -> np.ndarray:
        """Gold items in the form that the calibration takes, given the crowd's view of them."""
        return new_cases(crowd["probs"], crowd["votes"], self.truth[places], sample)
