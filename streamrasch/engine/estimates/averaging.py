"""What the average worker would answer: the plain vote shares, corrected for who rated what.

An answer, as a one-hot vector, is taken for its item's shares plus its rater's bias, and both are found by least
squares. A *rater* is a worker in one era. No model is read out, since a probability that is honest about one item
leans to the middle of the scale, and that does not average out over many.

Frozen votes pull each rater toward the bias that they showed. That keeps old items and new ones on one scale,
although the crowd changes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamrasch.core.slices import Slices
from streamrasch.engine.kernels.arrays import OUT
from streamrasch.engine.kernels.scatter import add_rows
from streamrasch.engine.kernels.votes import slots_of_votes
from streamrasch.engine.state.state import State
from streamrasch.engine.state.sums import rater_type

# Imagined for each worker, with no bias; it makes the workers' biases sum to 0. A later era has no say in that.
_PRIOR_VOTES, _PRIOR_VOTES_LATER = 0.5, 0.01
_BY_CHANCE, _BEYOND_CHANCE = 2.5, 3.5  # standard errors
_TOLERANCE, _MOST_STEPS = 1e-4, 200
_VOTES_AT_ONCE, _LEVELS_AT_ONCE = 200_000, 8


class Averages(NamedTuple):
    answers: np.ndarray  # [rows, K]; a value may be negative, so only sums of rows are shares
    origin: np.ndarray  # [K], to be added to every item's answers, the frozen ones' too
    raters: np.ndarray  # `FrozenSums.raters`, once the items that are freezing have frozen


class _Votes(NamedTuple):
    item: np.ndarray  # its place among the rows
    rater: np.ndarray
    answer: np.ndarray


def averaging(state: State, rows: np.ndarray, is_freezing: np.ndarray | None = None) -> Slices[Averages]:
    """From the votes on these items alone, and what is left of the frozen ones."""
    votes, raters = yield from _gathering(state, rows)
    n_votes = (yield from _adding(np.ones((len(raters), 1)), votes.rater, votes.item, len(rows)))[:, 0]
    shares = 1 / np.maximum(n_votes, 1)
    of_items = np.column_stack([shares, np.ones(len(rows))])
    load, n_given = (yield from _adding(of_items, votes.item, votes.rater, len(raters))).T
    prior = raters["weight"] + np.where(raters["era"], _PRIOR_VOTES_LATER, _PRIOR_VOTES)

    def explained_by(bias: np.ndarray) -> Slices[np.ndarray]:
        """Each rater's summed distance from their items' means, were these biases all that there is."""
        by_item = yield from _adding(bias, votes.rater, votes.item, len(rows))
        means = yield from _adding(by_item, votes.item, votes.rater, len(raters), shares)
        return (n_given + prior)[:, None] * bias - means

    n_levels = state.scale.size
    answers, biases = np.empty((len(rows), n_levels), np.float32), np.empty_like(raters["pull"])
    for first in range(0, n_levels, _LEVELS_AT_ONCE):
        levels = slice(first, first + _LEVELS_AT_ONCE)
        one_hot = np.eye(n_levels + 1, n_levels)[:, levels]
        by_item = yield from _adding(one_hot, votes.answer, votes.item, len(rows))
        target = yield from _adding(one_hot, votes.answer, votes.rater, len(raters))
        target -= yield from _adding(by_item, votes.item, votes.rater, len(raters), shares)
        bias = yield from _solving(explained_by, target + raters["pull"][:, levels], n_given - load + prior)
        by_item -= yield from _adding(bias, votes.rater, votes.item, len(rows))
        yield
        biases[:, levels], answers[:, levels] = bias, by_item * shares[:, None]

    origin = _origin(raters, biases, load + raters["load"])
    if is_freezing is not None:
        item, rater = (column[is_freezing[votes.item]] for column in votes[:2])
        weight = np.bincount(rater, 1 - shares[item], len(raters))
        raters["load"] += np.bincount(rater, shares[item], len(raters))
        raters["weight"] += weight
        raters["pull"] += weight[:, None] * biases
    return Averages(answers, origin, raters[raters["load"] > 0])


def _adding(
    source: np.ndarray, origins: np.ndarray, ends: np.ndarray, size: int, weights: np.ndarray | None = None
) -> Slices[np.ndarray]:
    """[size, columns]: each vote adds a row of `source` to a row of the result."""
    source, sums = np.ascontiguousarray(source), np.zeros((size, source.shape[1]))
    weights = np.ones(len(source)) if weights is None else weights
    for start in range(0, len(origins), _VOTES_AT_ONCE):
        some = slice(start, start + _VOTES_AT_ONCE)
        add_rows(source, weights, origins[some], ends[some], sums)
        yield
    return sums


def _gathering(state: State, rows: np.ndarray) -> Slices[tuple[_Votes, np.ndarray]]:
    """A copy of these items' votes in force, and a record for each rater, in order of era and worker."""
    n_workers, n_votes = max(state.ledger.n_workers, 1), state.ledger.n_votes
    place = np.full(
        state.ledger.n_items + 1, -1, np.int32
    )  # the last is for erased votes, which have no item
    place[rows] = np.arange(len(rows))
    parts, later_keys = [], []
    for start in range(0, n_votes, _VOTES_AT_ONCE):
        some = state.votes[start : min(start + _VOTES_AT_ONCE, n_votes)]
        item = place[some["item_row"]]
        kept = np.flatnonzero((some["standing"] != OUT) & (item >= 0))
        keys = _eras(state, start + kept) * n_workers + some["worker_row"][kept]
        parts.append((item[kept], keys, some["answer"][kept].astype(np.int32)))
        later_keys.append(np.unique(keys[keys >= n_workers]))
        yield
    item, keys, answer = map(np.concatenate, zip(*parts, strict=True))
    yield

    frozen = state.frozen_sums.raters if state.frozen_sums else np.zeros(0, rater_type(state.scale.size))
    frozen_keys = frozen["era"].astype(np.int64) * n_workers + frozen["worker"]
    # The keys of later eras lie far apart, so they are numbered on from the last worker.
    later = np.union1d(np.concatenate(later_keys), frozen_keys[frozen_keys >= n_workers])
    for some in (keys, frozen_keys):
        some[some >= n_workers] = n_workers + np.searchsorted(later, some[some >= n_workers])
    is_used = np.zeros(n_workers + len(later), bool)
    is_used[keys] = is_used[frozen_keys] = True
    is_used[later % n_workers] = True  # the origin goes by every worker's first era
    number = (np.cumsum(is_used) - 1).astype(np.int32)
    raters = np.zeros(np.count_nonzero(is_used), frozen.dtype)
    raters[number[frozen_keys]] = frozen
    raters["era"], raters["worker"] = np.divmod(
        np.append(np.flatnonzero(is_used[:n_workers]), later), n_workers
    )
    yield
    return _Votes(item, number[keys], answer), raters


def _eras(state: State, rows: np.ndarray) -> np.ndarray:
    """The number of each vote's era, which is 0 for its worker's first."""
    slots, fit = slots_of_votes(state.store, rows.astype(np.int32)), state.fit
    return np.where(fit.previous[slots] > 0, fit.changes["number"][slots], 0).astype(np.int64)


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
