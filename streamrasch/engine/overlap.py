"""The groups of workers that share no items, and whose scales therefore cannot be compared."""

from typing import NamedTuple

import numpy as np

from streamrasch.engine.kernels.arrays import OUT
from streamrasch.engine.kernels.consensus import join_workers
from streamrasch.engine.state import State

_SLICE_VOTES, _BRIEF_VOTES = 524_288, 32_768


class Groups(NamedTuple):
    sizes: list[int]  # in workers, largest first
    votes: list[int]  # how many each of those groups has in force


class Search:
    """One pass over the votes that the state has now. The state may change between two slices."""

    def __init__(self, state: State) -> None:
        self._votes = state.votes  # this view stays valid when the state grows or freezes
        self._first_worker = np.full(state.ledger.n_items, -1, np.int32)
        self._parents = np.arange(state.ledger.n_workers, dtype=np.int32)
        self._n_votes = np.zeros(state.ledger.n_workers, np.int64)

    def advance(self, most_votes: int) -> bool:
        """Returns whether those were the last."""
        votes, self._votes = self._votes[:most_votes], self._votes[most_votes:]
        join_workers(votes, self._first_worker, self._parents)
        np.add.at(self._n_votes, votes["worker_row"][votes["standing"] != OUT], 1)
        return not len(self._votes)

    def finish(self) -> Groups:
        self.advance(len(self._votes))
        voters = self._n_votes > 0
        sizes = np.bincount(self._parents[voters])
        votes = np.bincount(self._parents[voters], self._n_votes[voters]).astype(np.int64)
        groups = np.flatnonzero(sizes)
        groups = groups[np.argsort(-sizes[groups], kind="stable")]
        return Groups(sizes[groups].tolist(), votes[groups].tolist())
