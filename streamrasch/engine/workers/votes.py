"""One worker's answers beside the consensus, for whoever has to confirm a verdict.

Here the consensus is the item's label as last published, so that it is what the item itself shows.
"""

import numpy as np

from streamrasch.core.tables import Table
from streamrasch.engine.items.labels import GOLD, OFF_SCALE, UNRATED
from streamrasch.engine.kernels.arrays import OUT
from streamrasch.engine.kernels.consensus import NO_CONSENSUS, ROW_BITS, rank_votes
from streamrasch.engine.state.state import State
from streamrasch.engine.workers.statistics import typical_table


class WorkerVotes:
    """It is quick to make. Its methods take longer, and may run on another thread while the engine works."""

    def __init__(self, state: State, worker: int) -> None:
        record = state.workers[worker]
        self._newest, self._most = int(record["newest_vote"]), int(record["n_given"] + record["n_skipped"])
        self._store, self._ids, self._scale = state.store, state.item_ids.ids(), state.scale
        self._published, self._model = state.arrays_in_use(state.published), state.model
        self._typical = None if state.model.has_levels else typical_table(state)

    def rank(self) -> np.ndarray:
        """A distinct key for each vote, banned ones too. The lowest is that of the worst."""
        keys, self._consensus = np.empty(self._most, np.int64), np.empty(self._most, np.int8)
        labels, doubt, is_gold = self._labels(), self._published["doubt"], self._published["status"] == GOLD
        return keys[: rank_votes(self._store, self._newest, labels, doubt, is_gold, keys, self._consensus)]

    def _labels(self) -> np.ndarray:
        """Each item's answer code. Where items have scores, it is a typical worker's answer at that score."""
        published, model, status = self._published, self._model, self._published["status"]
        if self._typical is None:
            labels = published["label"].astype(np.int8)
            gold = np.flatnonzero(status == GOLD)
            labels[status == OFF_SCALE] = labels[gold[published["figures"][gold, -1] == 1]] = self._scale.size
        else:
            real = model.on_scale > 0
            expected = (np.arange(model.n_levels) @ self._typical)[real]
            cuts = np.interp(np.arange(1, model.n_levels) - 0.5, expected, model.position[real])
            # Scores are kept in 16 bits, so looking each one up is quicker than a search.
            every_score = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
            at_score = np.searchsorted(cuts.astype(np.float32), every_score).astype(np.int8)
            labels = at_score[published["figures"][:, 0].view(np.uint16)]
        labels[~published["is_listed"] | (status == UNRATED)] = NO_CONSENSUS
        return labels

    def count_in_force(self, keys: np.ndarray) -> int:
        """Of the votes for which `rank` gave these keys."""
        return int(np.count_nonzero(self._store.votes["standing"][keys % (1 << ROW_BITS)] != OUT))

    def table(self, places: np.ndarray, keys: np.ndarray) -> Table:
        """The votes at these places of what `rank` gave, which had these keys. Some may have been undone since."""
        votes, level = self._store.votes[keys % (1 << ROW_BITS)], self._consensus[places]
        items, answer, n_levels = votes["item_row"], votes["answer"], self._scale.size
        is_gold = self._published["status"][items] == GOLD
        confidence = np.full(len(votes), np.nan)
        if self._model.has_levels:
            p_off_scale = self._published["figures"][items, -1]
            confidence[:] = np.where(level == n_levels, p_off_scale, 1 - self._published["doubt"][items])
        confidence[level == NO_CONSENSUS] = np.nan
        can_miss = (answer < n_levels) & (level >= 0) & (level < n_levels)
        names = np.array([*self._scale.names, "dont_know", None], object)  # NO_CONSENSUS picks the last
        return {
            "item": self._ids.take(items).texts(),
            "label": names[answer].tolist(),
            "consensus": names[level].tolist(),
            "confidence": confidence,
            "is_gold": is_gold,
            "miss": np.where(can_miss, np.abs(answer - level), np.nan),
            "ts": votes["ts"],
            "in_force": votes["standing"] != OUT,
            "is_undone": (items < 0) | (answer < 0),
        }
