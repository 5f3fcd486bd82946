"""The queue: which items to offer a worker, and about how many more ratings the job needs.

First come the items that await a first rating, and then those where one more is worth most.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.core.ids import Ids
from streamrasch.engine.items.changes import Catalog, catalog_of
from streamrasch.engine.items.labels import read
from streamrasch.engine.items.posterior import evidence_of, posterior
from streamrasch.engine.kernels.arrays import POOL
from streamrasch.engine.kernels.votes import list_votes
from streamrasch.engine.state.ids import hash_ids
from streamrasch.engine.state.state import State
from streamrasch.model.base import NO_GOLD, rows_to_one

# A cell is an item times an answer times a state. So many are looked into in all, and in one turn.
_CANDIDATE_CELLS, _CELLS_IN_A_TURN = 400_000, 50_000

_ITEMS_SAMPLED = 3_000
_MOST_VOTES = 100  # an item with more counts as having this many
# Until items have shown otherwise, the chance that a vote finishes one is taken to rise by a step with each vote
# after the first, up to a limit.
_GUESSED_STEP, _GUESSED_LIMIT = 0.1, 0.5
# The guess weighs as much as so many items, and so many more for each open one. The queue serves the hardest first,
# and items finish sooner as the fit sharpens, so a job under way makes its open items seem harder than they are.
_GUESS_WEIGHT, _WEIGHT_FOR_EACH_OPEN = 5, 3

#: Gives the caller the engine to itself for a moment. The long scans are done between turns.
Turn = Callable[[], AbstractContextManager]


class Candidate(NamedTuple):
    item: str
    worth: float  # infinite for an item that awaits its first rating


def queue(
    state: State, n: int, worker: str | None, held: np.ndarray, turn: Turn, shards: int
) -> list[Candidate]:
    """The best `n`, best first. `held` are the hashes of ids to pass over, and `shards` share the effort."""
    with turn():
        row = -1 if worker is None else state.worker_ids.find(Ids.of([worker]))[0]
        if row >= 0 and state.workers["banned"][row]:
            return []
        slot = state.workers["slot"][row] if row >= 0 else POOL
        newest_vote = state.workers["newest_vote"][row] if row >= 0 else 0  # row 0 ends every list of votes
        catalog, votes, (registered, waits) = catalog_of(state), state.votes, state.registry.catalog()

    first = _not_held(registered, np.flatnonzero(waits)[: n + len(held)], held)[:n]
    best = [Candidate(item, np.inf) for item in registered.take(first).texts()]
    if len(best) == n:
        return best

    cells = state.fit.tables[0].size
    most = max(2 * n, _CANDIDATE_CELLS // (cells * shards))
    doubtful = _most_doubtful(catalog, _items_rated(votes, newest_vote), held, most)
    step = max(_CELLS_IN_A_TURN // cells, 1)
    for start in range(0, len(doubtful.starts), step):
        some = doubtful.take(slice(start, start + step))
        with turn():
            best += _weighed(state, some, slot, n)
    return sorted(best, key=lambda candidate: -candidate.worth)[:n]


def _not_held(ids: Ids, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
    return rows[~np.isin(hash_ids(ids.take(rows)), held)]


def _items_rated(votes: np.ndarray, newest_vote: int) -> np.ndarray:
    """The item rows along a worker's list of votes. This needs no turn, since a list only grows at its head."""
    rows = np.empty(newest_vote, np.int32)
    n = list_votes(votes, np.array([newest_vote], np.int32), len(rows), False, rows)
    items = votes["item_row"][rows[:n]]
    return items[items >= 0]  # one may have been erased meanwhile


def _most_doubtful(catalog: Catalog, rated: np.ndarray, held: np.ndarray, most: int) -> Ids:
    """Doubt as last published picks the candidates, so that only a few thousand items are looked into."""

    def top(rows: np.ndarray, count: int) -> np.ndarray:
        if len(rows) <= count:
            return rows
        return np.sort(rows[np.argpartition(-catalog.doubt[rows], count)[:count]])

    wanted = catalog.is_listed & ~catalog.finished
    wanted[rated] = False
    rows = top(np.flatnonzero(wanted), most + len(held))
    return catalog.ids.take(top(_not_held(catalog.ids, rows, held), most))


def _weighed(state: State, items: Ids, slot: int, n: int) -> list[Candidate]:
    """The best `n` of these. They go by id, since an item may have moved, frozen or finished since the last turn."""
    rows = state.listed_rows(items)
    rows = rows[~read(state, rows).finished]
    worth = _worth(state, rows, slot)
    best = np.argsort(-worth, kind="stable")[:n]
    return list(map(Candidate, state.item_ids.texts(rows[best]), worth[best].tolist()))


def _worth(state: State, rows: np.ndarray, slot: int) -> np.ndarray:
    """The variance of the item's probabilities, or its score, over the answers that it may get next.

    That is the expected fall in its Brier score, or in the squared error of its score.
    """
    model, now = state.model, evidence_of(state, rows)
    table = state.fit.tables[slot, : len(model.logits.base)]
    chances = model.state_probs(state.fit.beliefs, now) @ np.exp(table).T
    after = []
    for answer, loglik in enumerate(table):
        one_more = now.votes + (np.arange(now.votes.shape[1]) == answer)
        after.append(posterior(state, now._replace(loglik=now.loglik + loglik, votes=one_more)))
    if now.factor is not None:  # by Bayes' rule, an answer that suits the prediction is likelier
        chances = rows_to_one(
            chances / np.column_stack([np.sum(x.probs / now.factor, axis=1) for x in after])
        )
    outcomes = np.stack([model.estimand(believed) for believed in after], axis=1)
    mean = np.einsum("ia,iak->ik", chances, outcomes)
    return np.einsum("ia,iak->i", chances, (outcomes - mean[:, None]) ** 2)


class Remaining(NamedTuple):
    total_items: int  # with the frozen and the registered
    finished: int  # as last published, with the frozen, since those take no more ratings
    registered: int  # those that await their first rating
    ratings_needed: int


def remaining(state: State) -> Remaining:
    n_listed, n_waiting = state.ledger.n_listed, state.registry.n_waiting
    n_frozen = state.ledger.n_frozen - state.ledger.n_frozen_unlisted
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
    guess = np.clip(_GUESSED_STEP * (np.arange(top + 1) - 1), 0, _GUESSED_LIMIT)
    weight = _GUESS_WEIGHT + _WEIGHT_FOR_EACH_OPEN * np.count_nonzero(~is_finished)
    chance = (stopped + weight * guess) / (reached + weight)
    to_come = np.ones(top)
    for k in reversed(range(top - 1)):
        to_come[k] += (1 - chance[k + 1]) * to_come[k + 1]
    return to_come
