"""How far a job has come, and about how many more ratings it needs."""

from typing import NamedTuple

import numpy as np

from streamrasch.engine.kernels.arrays import NO_GOLD
from streamrasch.engine.state import State
from streamrasch.events import Sample

_ITEMS_SAMPLED = 3_000
_MOST_VOTES = 100  # an item with more counts as having this many
# Until items have shown otherwise, each vote after the first is taken to finish this share of them. The guess
# weighs as much as so many items.
_GUESSED_CHANCE, _GUESS_WEIGHT = 0.3, 5


class Remaining(NamedTuple):
    total_items: int  # with the frozen and the registered
    finished: int  # as last published, with the frozen, since those take no more ratings
    registered: int  # those that await their first rating
    ratings_needed: int


def remaining(state: State) -> Remaining:
    n_listed, n_waiting = state.ledger.n_listed, state.registry.n_waiting
    n_frozen = state.frozen.n_items - state.frozen.n_unlisted if state.frozen else 0
    n_finished = int(np.count_nonzero(state.published.finished[: state.ledger.n_items]))

    rows = state.spread_rows(_ITEMS_SAMPLED)
    items = state.items[rows]
    rows = rows[(items["listed"] != 0) & ((items["gold"] == NO_GOLD) | (items["sample"] == Sample.RANDOM))]
    n_votes, is_finished = state.ledger.answers[rows].sum(axis=1), state.published.finished[rows]
    to_come = _votes_to_come(state, n_votes.clip(max=_MOST_VOTES), is_finished)
    open_votes = n_votes[~is_finished].clip(max=len(to_come) - 1)
    for_each_open = to_come[open_votes].mean() if len(open_votes) else 1
    needed = n_waiting * to_come[0] + (n_listed - n_finished) * for_each_open
    return Remaining(n_listed + n_frozen + n_waiting, n_finished + n_frozen, n_waiting, round(float(needed)))


def _votes_to_come(state: State, n_votes: np.ndarray, is_finished: np.ndarray) -> np.ndarray:
    """For an unfinished item with 0, 1, 2... votes, how many more it can be expected to take.

    This is a life table: the chance that vote k finishes an item is the share of those with at least k that stopped
    there. So the items that are still open count too, and the easy ones that finish first do not mislead it.
    """
    top = min(state.settings.max_ratings, _MOST_VOTES)
    if not state.model.has_levels:  # only the number of votes finishes an item
        return state.settings.max_ratings - np.arange(top, dtype=float)
    n_votes = n_votes.clip(max=top)
    reached = np.bincount(n_votes, minlength=top + 1)[::-1].cumsum()[::-1]
    stopped = np.bincount(n_votes[is_finished], minlength=top + 1)
    guess = _GUESSED_CHANCE * (np.arange(top + 1) > 1)
    chance = (stopped + _GUESS_WEIGHT * guess) / (reached + _GUESS_WEIGHT)
    to_come = np.ones(top)
    for k in reversed(range(top - 1)):
        to_come[k] += (1 - chance[k + 1]) * to_come[k + 1]
    return to_come
