"""Looking for what would mislead the fit: copies, a changing mix of levels, and workers who share no items.

The methods for the first two are in `model/copying.py` and `model/stretches.py`, and need only a sample of the
items. In a group, each shard looks for itself.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from streamrasch.engine.items.posterior import evidence_and_votes
from streamrasch.engine.kernels.arrays import OUT, POOL
from streamrasch.engine.kernels.consensus import join_workers
from streamrasch.engine.state.state import IsBrief, State
from streamrasch.engine.update.slots import slots_of
from streamrasch.model import copying, stretches
from streamrasch.model.base import NO_GOLD, rows_to_one
from streamrasch.model.worker_kernels import ONE_VOTE

_SAMPLE_CELLS = 48_000  # items times states
_FEWEST_ITEMS, _MOST_ITEMS, _MOST_VOTES = 500, 3_000, 40_000
_NEAR_A_CUT = 8  # sampled items on each side, among which a cut is then placed exactly
_BUSIEST = 64  # only so many workers are compared with each other
_FEWEST_TO_SEARCH = 100  # changes
_ALIKE = 0.5  # a stretch whose items are discounted by this much holds items that are all alike

# Ratings are taken to be sorted by answer if those this many rows apart differ less than half as often as two
# on one item. A batch of like items would make them differ just as often.
_ROWS_APART, _PAIRS, _SORTED_BELOW = 50, 2_000, 0.5
_SLICE_VOTES, _BRIEF_VOTES = 524_288, 32_768  # of a search for groups


def update_patterns(state: State, growth: float) -> None:
    """Do nothing until the changes have grown by this fraction since the last search, or a copy is banned."""
    schedule = state.schedule
    has_grown = schedule.n_changes > max((1 + growth) * schedule.searched_at, _FEWEST_TO_SEARCH)
    if state.model.seeks_patterns and (has_grown or _a_copy_is_banned(state)):
        schedule.searched_at = schedule.n_changes
        rows = _sample(state)
        _find_stretches(state, _without_gold(state, rows))
        state.stretches.tilts[: state.stretches.n_ended] = fit_tilts(state)
        # On items that are all alike, honest workers give the same answers too.
        _find_copies(state, rows[state.stretches.discounts[state.stretches.of(rows)] < _ALIKE])


def _a_copy_is_banned(state: State) -> bool:
    workers = state.workers
    return bool(state.fit.has_no_say.any() and workers["banned"][workers["copied"] != 0].any())


def _without_gold(state: State, rows: np.ndarray) -> np.ndarray:
    """Gold may come before the ratings, sorted by level. Its items' order then says nothing of the job."""
    return rows[state.items["gold"][rows] == NO_GOLD]


def _sample(state: State) -> np.ndarray:
    return state.spread_rows(min(max(_SAMPLE_CELLS // state.model.n_states, _FEWEST_ITEMS), _MOST_ITEMS))


def _find_copies(state: State, rows: np.ndarray) -> None:
    rows = rows[:: 1 + state.items["length"][rows].sum() // _MOST_VOTES]
    _, votes = evidence_and_votes(state, rows)
    votes = votes[(votes["standing"] != OUT) & (votes["answer"] < state.scale.size)]
    workers, column, n_votes = np.unique(votes["worker"], return_inverse=True, return_counts=True)
    busiest = np.sort(np.argsort(-n_votes, kind="stable")[:_BUSIEST])
    busiest = busiest[n_votes[busiest] >= copying.FEWEST_SHARED]  # in most crowds, that leaves nobody
    votes = votes[np.isin(column, busiest)]
    workers = workers[busiest]
    answers = np.full((len(rows), len(workers)), copying.NO_ANSWER, np.int8)
    answers[votes["position"], np.searchsorted(workers, votes["worker"])] = votes["answer"]
    first = copying.families(answers)
    # Workers who could not be compared this time stay in their family, since their items may just have frozen.
    copied = np.where(state.workers["banned"], 0, state.workers["copied"])
    copied[workers] = np.where(first >= 0, workers[first] + 1, 0)
    keep_families(state, copied)


def keep_families(state: State, copied: np.ndarray) -> None:
    """Name each family after its first member, who may have changed. One worker alone is no family."""
    members = np.flatnonzero(copied)
    _, first, family, sizes = np.unique_all(copied[members])
    copied[members] = np.where(sizes > 1, members[first] + 1, 0)[family]
    if (copied != state.workers["copied"]).any():  # items are read with one vote for each family
        state.workers["copied"] = copied
        state.fit.version += 1
    slots = slots_of(state, np.delete(members, first))
    state.fit.has_no_say[:] = state.fit.previous != 0
    state.fit.has_no_say[slots[slots != POOL]] = True


def _find_stretches(state: State, rows: np.ndarray) -> None:
    part, n_items = state.stretches, state.ledger.n_items
    part.n_ended, part.tilts[:], part.discounts[:] = 0, 0, 0
    votes = state.ledger.answers[rows, :-1]
    in_the_fit = votes.sum(axis=1) > 1
    rows, votes = rows[in_the_fit], votes[in_the_fit]
    if not len(rows) or is_sorted_by_answer(state):
        return
    cuts = stretches.cuts(votes)
    runs, stops = np.split(votes, cuts), np.full(len(cuts) + 1, n_items)
    for at, cut in enumerate(cuts):
        low = rows[cut - min(_NEAR_A_CUT, (len(runs[at]) + 1) // 2)] + 1
        high = rows[cut + min(_NEAR_A_CUT, (len(runs[at + 1]) - 1) // 2)]
        stops[at] = low + stretches.exact_cut(state.ledger.answers[low:high, :-1], runs[at], runs[at + 1])
    sizes, variances = np.diff(stops, prepend=0), np.array([stretches.item_variance(run) for run in runs])
    n_frozen = state.ledger.n_frozen
    usual = stretches.usual_variance(variances, sizes)
    part.usual_variance = max(usual, part.usual_variance if n_frozen else 0)
    weights = stretches.weights(variances, sizes, part.usual_variance, n_frozen)
    if cuts or weights[0] < 1:
        n = part.n_ended = len(stops)
        part.stops[:n], part.discounts[:n] = stops, 1 - weights


def is_sorted_by_answer(state: State) -> bool:
    """Items then arrive in the order of their lowest votes, and a stretch would count those votes twice."""
    votes = state.ledger.answers[_without_gold(state, _sample(state)), :-1]
    votes, answers = votes[votes.sum(axis=1) > 1], state.votes["answer"][1:]
    if not len(votes):
        return False
    step = 1 + len(answers) // _PAIRS
    differ = answers[_ROWS_APART::step] != answers[:-_ROWS_APART:step]
    n = votes.sum(axis=1, dtype=np.float64)
    differ_on_an_item = (n**2 - (votes.astype(np.float64) ** 2).sum(axis=1)).sum() / (n * (n - 1)).sum()
    return differ.sum() < _SORTED_BELOW * differ_on_an_item * len(differ)


def fit_tilts(state: State) -> np.ndarray:
    """Each stretch's mix of levels, from the responsibilities of its items."""
    part = state.stretches
    if not part.n_ended:
        return part.tilts[:0]
    rows = _without_gold(state, _sample(state))
    weights = state.fit.responsibilities[rows].astype(np.float32)
    counted = weights.any(axis=1)
    is_in = part.of(rows[counted]) == np.arange(part.n_ended)[:, None]
    whole = state.fit.totals.sum(axis=0) / ONE_VOTE
    return state.model.tilts(whole, is_in @ rows_to_one(weights[counted]))


class Groups(NamedTuple):
    """Of workers who share no items with the other groups, so that their scales cannot be compared."""

    sizes: list[int]  # in workers, largest first
    votes: list[int]  # how many each of those groups has in force


def searching_for_groups(state: State, is_brief: IsBrief) -> Generator[None, None, Groups]:
    """One pass over the votes that the state has at the first slice. That view outlasts growing and freezing."""
    left, first_worker = state.votes, np.full(state.ledger.n_items, -1, np.int32)
    parents, n_votes = np.arange(len(state.workers), dtype=np.int32), np.zeros(len(state.workers), np.int64)
    while True:
        votes, left = np.split(left, [_BRIEF_VOTES if is_brief() else _SLICE_VOTES])
        join_workers(votes, first_worker, parents)
        np.add.at(n_votes, votes["worker_row"][votes["standing"] != OUT], 1)
        if not len(left):
            break
        yield
    _, group, sizes = np.unique(parents[n_votes > 0], return_inverse=True, return_counts=True)
    order, totals = np.argsort(-sizes, kind="stable"), np.bincount(group, n_votes[n_votes > 0])
    return Groups(sizes[order].tolist(), totals[order].astype(np.int64).tolist())
