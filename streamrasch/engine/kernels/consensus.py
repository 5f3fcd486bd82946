"""What everyone else says of an item: the yardstick for judging one vote on it."""

import numpy as np

from streamrasch.engine.kernels.arrays import OUT, Store
from streamrasch.engine.kernels.votes import SHORT_LIST, slot_of, sum_votes
from streamrasch.jit import kernel
from streamrasch.jit.lanes import WIDTH, add_to, load, prefetch, store
from streamrasch.model.base import NO_GOLD
from streamrasch.model.change_points import N_SUMS, add_vote
from streamrasch.model.item_kernels import state_probs

NO_CONSENSUS = -1
ROW_BITS = 31
_DOUBT_STEPS = 512
_AHEAD = 32  # votes
_CANNOT_MISS = 255  # more than any scale has levels


@kernel
def leave_one_out(
    st: Store, gold: np.ndarray, beliefs: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    """out[i] = the posterior of the item of vote `rows[i]`, without that vote."""
    for i in range(len(rows)):
        if i + 8 < len(rows):
            prefetch(st.items, st.votes[rows[i + 8]].item_row)
            prefetch(st.votes, st.items[st.votes[rows[i + 4]].item_row].newest_vote)
        vote = st.votes[rows[i]]
        item, slot, states = vote.item_row, slot_of(st, rows[i]), out[i]
        if st.items[item].length <= SHORT_LIST:
            sum_votes(st, item, rows[i], states)
        else:  # the table may have moved since the vote was added, which matters little among so many
            for s in range(0, len(states), WIDTH):
                own = load(st.tables, (slot, vote.answer, s)) * (1.0 if vote.standing != OUT else 0.0)
                store(states, s, load(st.loglik, (item, s)) - own)
        for s in range(0, len(states), WIDTH):
            add_to(states, s, load(gold, (st.items[item].gold, s)))
        state_probs(states, beliefs, states)


@kernel
def list_judged(st: Store, workers: np.ndarray, most: int, rows: np.ndarray) -> int:
    """Put into `rows` each worker's newest `most` levels that another rating or gold can judge. Returns how many."""
    n, n_levels = 0, st.answers.shape[1] - 1
    for worker in workers:
        row, stop = st.workers[worker].newest_vote, min(n + most, len(rows))
        while row and n < stop:
            vote = st.votes[row]
            if 0 <= vote.answer < n_levels:
                n_others = -1 if vote.standing != OUT else 0
                for level in range(n_levels):
                    n_others += st.answers[vote.item_row, level]
                rows[n] = row
                n += n_others > 0 or st.items[vote.item_row].gold != NO_GOLD
            row = vote.next_of_worker
    return n


def running_gaps(st: Store, rows: np.ndarray) -> np.ndarray:
    """`Runs.sums` for these votes, banned ones too. Only a level on an item that has another adds to them."""
    _sum_gaps(st, rows, sums := np.zeros((len(rows) + 1, N_SUMS)))
    return sums


@kernel
def _sum_gaps(st: Store, rows: np.ndarray, sums: np.ndarray) -> None:
    n_levels = st.answers.shape[1] - 1
    for i in range(len(rows)):
        prefetch(st.answers, (st.votes[rows[min(i + 8, len(rows) - 1)]].item_row, 0))
        vote, n, total, squares = st.votes[rows[i]], 0, 0, 0
        for level in range(n_levels):
            count = st.answers[vote.item_row, level] - (level == vote.answer and vote.standing != OUT)
            n, total, squares = n + count, total + count * level, squares + count * level**2
        for column in range(N_SUMS):
            sums[i + 1, column] = sums[i, column]
        if n and vote.answer < n_levels:
            add_vote(sums[i + 1], vote.answer, n, total, squares)


@kernel
def join_workers(votes: np.ndarray, first_worker: np.ndarray, parents: np.ndarray) -> None:
    """Union-find: `parents` ends as the lowest worker that each is linked to through shared items."""
    for row in range(len(votes)):
        if votes[row].standing:
            item, a = votes[row].item_row, votes[row].worker_row
            if first_worker[item] < 0:
                first_worker[item] = a
            b = first_worker[item]
            while parents[a] != parents[b]:  # Rem's algorithm
                if parents[a] < parents[b]:
                    a, b = b, a
                above = parents[a]
                parents[a] = parents[b]
                a = above
    for worker in range(len(parents)):
        parents[worker] = parents[parents[worker]]


@kernel
def rank_votes(
    st: Store,
    newest: int,
    labels: np.ndarray,
    doubt: np.ndarray,
    is_gold: np.ndarray,
    keys: np.ndarray,
    consensus: np.ndarray,
) -> int:
    """Give each vote in a worker's list its consensus, and a key that ends in its row. Returns how many.

    Keys rise as the miss falls, and then with the item's doubt. The engine may be erasing votes meanwhile, so a
    vote's item is read only once.
    """
    n_rows, row = 0, newest
    while row and n_rows < len(keys):  # the rows first, so that their items can then be fetched ahead
        keys[n_rows] = row
        n_rows += st.votes[row].answer >= 0
        prefetch(st.votes, max(row - _AHEAD, 0))
        row = st.votes[row].next_of_worker
    n, n_levels = 0, st.answers.shape[1] - 1
    for at in range(n_rows):
        prefetch(st.votes, keys[min(at + 2 * _AHEAD, n_rows - 1)])
        later = max(st.votes[keys[min(at + _AHEAD, n_rows - 1)]].item_row, 0)
        prefetch(st.answers, (later, 0))
        prefetch(labels, later)
        prefetch(doubt, later)
        vote = st.votes[keys[at]]
        answer, item = int(vote.answer), vote.item_row
        if answer < 0 or item < 0:
            continue
        n_others = -1 if vote.standing != OUT else 0
        for code in range(n_levels + 1):
            n_others += st.answers[item, code]
        level = int(labels[item]) if n_others > 0 or is_gold[item] else NO_CONSENSUS
        can_miss = answer < n_levels and 0 <= level < n_levels
        place = n_levels - abs(answer - level) if can_miss else _CANNOT_MISS
        place = place * _DOUBT_STEPS + int(min(doubt[item], 1.0) * (_DOUBT_STEPS - 1))
        keys[n], consensus[n] = place << ROW_BITS | keys[at], level
        n += 1
    return n
