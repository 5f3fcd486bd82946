"""What the average worker would answer: the plain vote shares, corrected for who rated what.

An answer, as a one-hot vector, is taken for its item's shares plus its rater's bias, and both are found by least
squares. A *rater* is a worker in one era. No model is read out, since a probability that is honest about one item
leans to the middle of the scale, and that does not average out over many.

Frozen votes pull each rater toward the bias that they showed. That keeps old items and new ones on one scale,
although the crowd changes.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamrasch.core.slices import Slices
from streamrasch.engine.kernels.scatter import add_rows, votes_in_force
from streamrasch.engine.state.state import State
from streamrasch.engine.state.sums import rater_type

# Imagined for each worker, with no bias; it makes the workers' biases sum to 0. A later era has no say in that.
_PRIOR_VOTES, _PRIOR_VOTES_LATER = 0.5, 0.01
_BY_CHANCE, _BEYOND_CHANCE = 2.5, 3.5  # standard errors
_TOLERANCE, _MOST_STEPS = 1e-4, 200
_VOTES_AT_ONCE, _LEVELS_AT_ONCE = 32_768, 8  # so that a block's items stay in the CPU's cache
_AN_ERA = 1 << 32  # in a rater's key, which is above any worker's row


class Averages(NamedTuple):
    answers: np.ndarray  # [rows, K]; a value may be negative, so only sums of rows are shares
    origin: np.ndarray  # [K], to be added to every item's answers, the frozen ones' too
    raters: np.ndarray  # `FrozenSums.raters`, once the items that are freezing have frozen


class _Block(NamedTuple):
    """The votes in force on a run of the items."""

    items: slice
    shares: np.ndarray  # of each item: 1 over its number of votes
    item: np.ndarray  # of each vote, as are the rest: its place in the run
    rater: np.ndarray
    answer: np.ndarray

    def by_item(self, source: np.ndarray, of_vote: np.ndarray) -> np.ndarray:
        """Each item's sum of one row of `source` for each of its votes."""
        sums = np.zeros((len(self.shares), source.shape[1]))
        add_rows(source, np.ones(len(source)), of_vote, self.item, sums)
        return sums

    def add_means(self, source: np.ndarray, of_vote: np.ndarray, by_rater: np.ndarray) -> None:
        """Each vote adds its item's mean of those rows to its rater's."""
        add_rows(self.by_item(source, of_vote), self.shares, self.item, self.rater, by_rater)


def averaging(state: State, rows: np.ndarray, is_freezing: np.ndarray | None = None) -> Slices[Averages]:
    """From the votes on these items alone, and what is left of the frozen ones."""
    blocks, raters = yield from _gathering(state, rows)
    n_levels, n_raters = state.scale.size, len(raters)
    given, load = np.zeros((n_raters, n_levels + 1)), np.zeros(n_raters)
    for block in blocks:
        np.add.at(given.ravel(), block.rater * (n_levels + 1) + block.answer, 1.0)
        np.add.at(load, block.rater, block.shares[block.item])
        yield
    own = given.sum(axis=1) + raters["weight"] + np.where(raters["era"], _PRIOR_VOTES_LATER, _PRIOR_VOTES)

    def explained_by(bias: np.ndarray) -> Slices[np.ndarray]:
        """Each rater's summed distance from their items' means, were these biases all that there is."""
        means = np.zeros_like(bias)
        for block in blocks:
            block.add_means(bias, block.rater, means)
            yield
        return own[:, None] * bias - means

    answers, biases = np.empty((len(rows), n_levels), np.float32), np.empty_like(raters["pull"])
    for first in range(0, n_levels, _LEVELS_AT_ONCE):
        levels = slice(first, min(first + _LEVELS_AT_ONCE, n_levels))
        one_hot = np.eye(n_levels + 1)[:, levels].copy()
        means = np.zeros((n_raters, one_hot.shape[1]))
        for block in blocks:
            block.add_means(one_hot, block.answer, means)
            yield
        target = given[:, levels] - means + raters["pull"][:, levels]
        biases[:, levels] = bias = yield from _solving(explained_by, target, own - load)
        for block in blocks:
            sums = block.by_item(one_hot, block.answer) - block.by_item(bias, block.rater)
            answers[block.items, levels] = sums * block.shares[:, None]
            yield

    origin = _origin(raters, biases, load + raters["load"])
    if is_freezing is not None:
        weight = np.zeros(n_raters)
        for block in blocks:
            leaves = is_freezing[block.items][block.item]
            rater, shares = block.rater[leaves], block.shares[block.item[leaves]]
            np.add.at(weight, rater, 1 - shares)
            np.add.at(raters["load"], rater, shares)
        raters["weight"] += weight
        raters["pull"] += weight[:, None] * biases
    return Averages(answers, origin, raters[raters["load"] > 0])


def _gathering(state: State, rows: np.ndarray) -> Slices[tuple[list[_Block], np.ndarray]]:
    """A copy of these items' votes, and a record for each rater, in order of era and worker."""
    blocks, n_votes = [], np.cumsum(state.items["length"][rows])
    starts = np.searchsorted(n_votes, np.arange(0, n_votes.max(initial=0) + 1, _VOTES_AT_ONCE))
    for start, stop in pairwise([*np.unique(starts).tolist(), len(rows)]):
        yield
        blocks.append(_block(state, rows, slice(start, stop)))

    frozen = state.frozen_sums.raters if state.frozen_sums else np.zeros(0, rater_type(state.scale.size))
    n_workers, frozen_keys = state.ledger.n_workers, _keys(frozen["era"], frozen["worker"])
    keys = [frozen_keys, *(block.rater for block in blocks)]
    # The keys of later eras lie far apart, so they are numbered on from the last worker.
    later = np.unique(np.concatenate([np.unique(some[some >= _AN_ERA]) for some in keys]))
    is_used = np.zeros(n_workers + len(later), bool)
    is_used[later % _AN_ERA] = True  # the origin goes by every worker's first era
    for some in keys:
        yield
        some[some >= _AN_ERA] = n_workers + np.searchsorted(later, some[some >= _AN_ERA])
        is_used[some] = True
    number = (np.cumsum(is_used) - 1).astype(np.int32)
    raters = np.zeros(np.count_nonzero(is_used), frozen.dtype)
    raters[number[frozen_keys]] = frozen
    raters["era"], raters["worker"] = np.divmod(
        np.append(np.flatnonzero(is_used[:n_workers]), later), _AN_ERA
    )
    return [block._replace(rater=number[block.rater]) for block in blocks], raters


def _block(state: State, rows: np.ndarray, items: slice) -> _Block:
    """Its raters are still `_keys`."""
    rows, fit = rows[items], state.fit
    votes = np.empty((4, state.items["length"][rows].sum()), np.int32)
    n_votes = votes_in_force(state.store, state.items["newest_vote"][rows], np.arange(len(rows)), votes)
    item, worker, slot, answer = votes[:, :n_votes]
    eras = np.where(fit.previous[slot] > 0, fit.changes["number"][slot], 0)
    shares = 1 / np.maximum(np.bincount(item, minlength=len(rows)), 1)
    return _Block(items, shares, item.copy(), _keys(eras, worker), answer.copy())


def _keys(eras: np.ndarray, workers: np.ndarray) -> np.ndarray:
    """One number for each rater. A worker's first era is 0."""
    return eras.astype(np.int64) * _AN_ERA + workers


def _origin(raters: np.ndarray, biases: np.ndarray, load: np.ndarray) -> np.ndarray:
    """The bias that is taken for none, since ratings show only how workers differ.

    It is that of the average rating, so that the whole job gets its plain average. But where the busiest workers
    lean one way by more than chance explains, they are the odd ones, and it is that of the average worker.
    """
    if not load.any():
        return np.zeros(biases.shape[1])
    is_first = raters["era"] == 0
    biases, load = (
        biases[is_first],
        np.bincount(raters["worker"], load)[raters["worker"][is_first]] / load.sum(),
    )
    average = biases.mean(axis=0)
    centre = load @ biases - average
    step = np.arange(biases.shape[1]) - (biases.shape[1] - 1) / 2
    error = np.std(biases @ step) * np.linalg.norm(load - load.mean())
    lean = abs(centre @ step) / error if error else 0
    return average + centre * np.interp(lean, [_BY_CHANCE, _BEYOND_CHANCE], [1, 0])


def _solving(
    times: Callable[[np.ndarray], Slices[np.ndarray]], target: np.ndarray, diagonal: np.ndarray
) -> Slices[np.ndarray]:
    """Conjugate gradients, for all columns as one. Taking items and workers in turn would crawl where two teams
    share few items."""
    found, left = np.zeros_like(target), target
    direction = left / diagonal[:, None]
    size = np.vdot(left, direction)
    for _ in range(_MOST_STEPS):
        if size < _TOLERANCE:
            break
        change = yield from times(direction)
        step = size / np.vdot(direction, change)
        found, left = found + step * direction, left - step * change
        before, size = size, np.vdot(left, left / diagonal[:, None])
        direction = left / diagonal[:, None] + size / before * direction
    return found
