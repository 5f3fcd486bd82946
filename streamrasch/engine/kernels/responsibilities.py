"""The items' half of the fit: recompute items, and replace their part of the workers' counts.

It has three stages, so that two threads can divide the last two between them and never write to one place:
`choose_items`, then `recompute_items` divided by item, then `replace_counts` divided by worker.
"""

from typing import NamedTuple

import numpy as np

from streamrasch.engine.kernels.arrays import COUNTED, OUT, POOL, Store
from streamrasch.engine.kernels.votes import slot_of
from streamrasch.jit import helper, kernel, stack, subroutine
from streamrasch.jit.lanes import WIDTH, add_to, load, maximum, prefetch, splat, store, total
from streamrasch.model.base import Targets
from streamrasch.model.item_kernels import item_responsibilities
from streamrasch.model.worker_kernels import ONE_VOTE

# Which of the given items to recompute. AFFORDABLE leaves out an item with a lone vote, and a busy one until a
# quarter of its votes are new. CHANGED_ONLY also leaves out an item whose votes have not changed.
EVERY, CHANGED_ONLY, AFFORDABLE = range(3)
_BUSY = 64  # votes
# One item counts for at most this many votes in the pool, or it could teach the pool to expect its own answers.
_MOST_IN_POOL = 50
_LATER_ERA_IN_ANCHOR = 1e-3  # of a vote; so it anchors only an item that has no other kind
_BLOCK = 32  # items whose lists are walked side by side
_AHEAD = 12  # how many items or votes ahead their rows are fetched into the CPU's cache

#: What the later stages need of a vote. An item's are next to each other, so that they are quick to read.
VOTE_COPY = np.dtype(
    [
        ("position", "<i4"),
        ("worker", "<i4"),
        ("slot", "<i4"),
        ("answer", "i1"),
        ("standing", "u1"),
        (
            "family_size",
            "<i2",
        ),  # how many votes on the item count as one with it; 0 outside a family of copies
    ]
)


class Priors(NamedTuple):
    """What holds in each stretch of the items. The last stretch has no end."""

    stops: np.ndarray  # int32 [n - 1]: the row after each stretch
    log_priors: np.ndarray  # float32 [n, S]
    weights: np.ndarray  # float32 [n]: what its items' responsibilities are multiplied by


class Chosen(NamedTuple):
    """The items being recomputed, and what passes from stage to stage. A vote's `position` indexes these."""

    items: np.ndarray  # int32 [n]
    starts: np.ndarray  # int64 [n + 1]: where each item's votes begin in `votes`
    votes: np.ndarray  # VOTE_COPY
    change: np.ndarray  # float32 [n, S]: its new responsibilities less its old ones
    moved: np.ndarray  # int32 [n]: the sum of that change's sizes


@kernel
def choose_items(
    st: Store,
    rows: np.ndarray,
    which: int,
    budget: int,
    items: np.ndarray,
    starts: np.ndarray,
    is_new: np.ndarray,
) -> tuple[int, int]:
    """Take items from `rows` until `budget` votes are spent. `is_new` says whose votes had changed.

    Returns how many rows it got through, and how many items it took. Only CHANGED_ONLY allows a row to repeat.
    """
    n = starts[0] = 0
    for i in range(len(rows)):
        if budget <= 0:
            return i, n
        prefetch(st.items, rows[min(i + _AHEAD, len(rows) - 1)])
        item = st.items[rows[i]]
        if which == CHANGED_ONLY and not item.changes:
            continue
        if which != EVERY and item.length > _BUSY and 4 * item.changes < item.length:
            continue
        if which != EVERY and item.length < 2 and not item.gold:  # a lone vote would only confirm itself
            continue
        budget -= item.length + 1
        items[n], starts[n + 1], is_new[n] = rows[i], starts[n] + item.length, item.changes != 0
        item.changes = 0
        n += 1
    return len(rows), n


@helper
def _copy_votes(st: Store, chosen: Chosen, first: int, stop: int, cursors: np.ndarray, count: bool) -> None:
    """Copy the votes of a block of items. Walking their lists side by side lets the cache misses overlap."""
    longest = 0
    for i in range(first, stop):
        cursors[i - first] = st.items[chosen.items[i]].newest_vote
        prefetch(st.votes, cursors[i - first])
        longest = max(longest, chosen.starts[i + 1] - chosen.starts[i])
    for depth in range(longest):
        for i in range(first, stop):
            at = chosen.starts[i] + depth
            if at < chosen.starts[i + 1]:
                vote, copy = st.votes[cursors[i - first]], chosen.votes[at]
                copy.slot, copy.standing = slot_of(st, cursors[i - first]), vote.standing
                cursors[i - first] = vote.next_of_item
                prefetch(st.votes, vote.next_of_item)
                copy.position, copy.worker, copy.answer = i, vote.worker_row, vote.answer
                copy.family_size = st.workers[vote.worker_row].copied != 0
                if count and vote.standing != OUT and vote.standing != COUNTED:
                    vote.standing = COUNTED
                for s in range(0, min(st.tables.shape[2], 4 * WIDTH), WIDTH):
                    prefetch(st.tables, (copy.slot, copy.answer, s))


@subroutine
def _discount_families(st: Store, votes: np.ndarray, loglik: np.ndarray, answers: np.ndarray) -> None:
    """Take away so much of one item's votes that each family of copies is left with one between them."""
    for at in range(len(votes)):
        vote = votes[at]
        if vote.family_size and vote.standing != OUT:
            family, size = st.workers[vote.worker].copied, 0
            for other in range(len(votes)):
                if votes[other].family_size and votes[other].standing != OUT:
                    size += st.workers[votes[other].worker].copied == family
            vote.family_size = size
            answers[vote.answer] += 1 / size - 1
            for s in range(0, len(loglik), WIDTH):
                add_to(loglik, s, load(st.tables, (vote.slot, vote.answer, s)) * (1 / size - 1))


@helper
def _sum_copies(st: Store, chosen: Chosen, position: int, loglik: np.ndarray, answers: np.ndarray) -> int:
    """Write the item's log-likelihood under today's tables, and its votes for each answer.

    Returns how many of its votes are from the pool.
    """
    first, stop = chosen.starts[position], chosen.starts[position + 1]
    for s in range(0, len(loglik), WIDTH):
        sums = splat(0)
        for at in range(first, stop):
            vote = chosen.votes[at]
            if vote.standing != OUT:
                sums += load(st.tables, (vote.slot, vote.answer, s))
        store(loglik, s, sums)
    for answer in range(len(answers)):
        answers[answer] = st.answers[chosen.items[position], answer]
    n_copies = n_in_pool = 0
    for at in range(first, stop):
        n_copies += chosen.votes[at].family_size
        n_in_pool += chosen.votes[at].slot == POOL
    if n_copies > 1:
        _discount_families(st, chosen.votes[first:stop], loglik, answers)
    return n_in_pool


@helper
def _mute_later_eras(st: Store, chosen: Chosen, position: int, answers: np.ndarray) -> None:
    """Give the anchor's weight to the votes of first eras, or a worker who shifts would drag the scale along."""
    muted = 0.0
    for at in range(chosen.starts[position], chosen.starts[position + 1]):
        vote = chosen.votes[at]
        if st.workers[vote.worker].has_eras and st.previous[vote.slot] and vote.standing != OUT:
            weight = (1 - _LATER_ERA_IN_ANCHOR) / max(vote.family_size, 1)
            answers[vote.answer] -= weight
            muted += weight
    if muted:
        left = 0.0
        for count in answers:
            left += count
        for answer in range(len(answers)):
            answers[answer] *= 1 + muted / left


@kernel
def sum_items(st: Store, chosen: Chosen, loglik: np.ndarray, answers: np.ndarray) -> None:
    """Give each item's log-likelihood under today's tables, and its votes for each answer. It changes nothing."""
    cursors = stack.zeros((_BLOCK,), np.int32)
    for i in range(len(chosen.items)):
        if i % _BLOCK == 0:
            _copy_votes(st, chosen, i, min(i + _BLOCK, len(chosen.items)), cursors, False)
        _sum_copies(st, chosen, i, loglik[i], answers[i])


@kernel
def recompute_items(
    st: Store, targets: Targets, priors: Priors, n_answers: int, chosen: Chosen, first: int, stop: int
) -> None:
    """Store the new log-likelihood and responsibilities of the chosen items from `first` to `stop`."""
    n_states, n_codes = st.loglik.shape[1], st.answers.shape[1]
    new, scratch = stack.zeros((n_states,), np.float32), stack.zeros((n_codes + WIDTH,), np.float32)
    answers, cursors = stack.zeros((n_codes,), np.float32), stack.zeros((_BLOCK,), np.int32)
    for i in range(first, stop):
        if (i - first) % _BLOCK == 0:
            _copy_votes(st, chosen, i, min(i + _BLOCK, stop), cursors, True)
        item, later = chosen.items[i], chosen.items[min(i + _AHEAD, stop - 1)]
        prefetch(st.answers, (later, 0))
        for s in range(0, n_states, 2 * WIDTH):
            prefetch(st.loglik, (later, s))
            prefetch(st.responsibilities, (later, s))

        n_in_pool = _sum_copies(st, chosen, i, st.loglik[item], answers)
        _mute_later_eras(st, chosen, i, answers)
        gold = n_known = st.items[item].gold
        for answer in range(n_answers):
            n_known += st.answers[item, answer]
        stretch = 0
        while stretch < len(priors.stops) and item >= priors.stops[stretch]:
            stretch += 1
        weight = 1.0 if gold else priors.weights[stretch]
        if targets.anchor_weight > 0 and n_in_pool > _MOST_IN_POOL:
            weight *= _MOST_IN_POOL / n_in_pool
        if n_known:
            item_responsibilities(
                targets, priors.log_priors[stretch], st.loglik[item], answers, gold, new, scratch
            )
        else:
            for s in range(0, n_states, WIDTH):
                store(new, s, 0)

        moved = splat(0)
        for s in range(0, n_states, WIDTH):
            old = load(st.responsibilities, (item, s))
            store(st.responsibilities, (item, s), load(new, s) * (weight * ONE_VOTE) + 0.5)
            change = load(st.responsibilities, (item, s)) - old
            store(chosen.change, (i, s), change)
            moved += maximum(change, change * -1)
        chosen.moved[i] = total(moved)


@kernel
def replace_counts(st: Store, chosen: Chosen, half: int, mine: np.ndarray) -> None:
    """Bring the counts of one half of the workers in line with the items. `mine` is room for the votes.

    Half 0 has the pool, and also keeps the totals. The rest go by runs of 16 rows, because two threads that
    wrote to neighbouring rows would keep taking one cache line from each other.
    """
    n, n_states = 0, st.loglik.shape[1]
    for at in range(len(chosen.votes)):
        vote = chosen.votes[at]
        mine[n] = at
        n += (vote.standing != OUT) & ((vote.slot != POOL) & (vote.worker >> 4) == half)
    for k in range(n):
        vote, later = chosen.votes[mine[k]], chosen.votes[mine[min(k + _AHEAD, n - 1)]]
        for s in range(0, n_states, WIDTH):
            prefetch(st.counts, (later.slot, later.answer, s))
        if vote.standing == COUNTED:
            moved = chosen.moved[vote.position] / (2 * ONE_VOTE)
            for s in range(0, n_states, WIDTH):
                add_to(st.counts, (vote.slot, vote.answer, s), load(chosen.change, (vote.position, s)))
        else:
            moved = 1.0
            for s in range(0, n_states, WIDTH):
                add_to(
                    st.counts,
                    (vote.slot, vote.answer, s),
                    load(st.responsibilities, (chosen.items[vote.position], s)),
                )
        st.workers[vote.worker].unfitted += moved
        st.workers[vote.worker].unshared += moved
    for i in range(len(chosen.items) if half == 0 else 0):
        for s in range(0, n_states, WIDTH):
            add_to(st.totals, (st.items[chosen.items[i]].gold, s), load(chosen.change, (i, s)))


@kernel
def list_workers(st: Store, votes: np.ndarray, workers: np.ndarray) -> int:
    """List the workers of these copied votes, each once, in order of appearance. Returns how many."""
    st.schedule[0].passes += 1
    n = 0
    for at in range(len(votes)):
        worker = st.workers[votes[at].worker]
        if votes[at].standing != OUT and worker.touched_at != st.schedule[0].passes:
            worker.touched_at, workers[n] = st.schedule[0].passes, votes[at].worker
            n += 1
    return n


@subroutine
def _count_votes_of(st: Store, worker: int, sign: int) -> None:
    row = st.workers[worker].newest_vote
    while row:
        vote = st.votes[row]
        if vote.standing == COUNTED:
            slot = slot_of(st, row)
            for s in range(0, st.responsibilities.shape[1], WIDTH):
                add_to(
                    st.counts, (slot, vote.answer, s), load(st.responsibilities, (vote.item_row, s)) * sign
                )
        row = vote.next_of_worker


@kernel
def count_votes_of(st: Store, worker: int, sign: int) -> None:
    """Add each of the worker's votes to its slot's counts, or with a sign of -1 take it away."""
    _count_votes_of(st, worker, sign)


@kernel
def leave_pool(st: Store, workers: np.ndarray) -> None:
    """Give each of these workers the next free slot, and move their counts there."""
    for worker in workers:
        _count_votes_of(st, worker, -1)
        st.workers[worker].slot = st.fit[0].n_slots
        st.fit[0].n_slots += 1
        _count_votes_of(st, worker, 1)
