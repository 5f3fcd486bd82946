"""Finding, linking and listing votes."""

import numpy as np

from streamrasch.engine.kernels.arrays import ERASED, OUT, Store
from streamrasch.engine.kernels.intern import mix
from streamrasch.jit import helper, kernel
from streamrasch.jit.lanes import WIDTH, add_to, load, store

SHORT_LIST = 16  # an item with more votes has them in `lookup`, so that no search grows with its history


@helper
def voter_bit(worker: int) -> np.uint64:
    return np.uint64(1) << np.uint64(worker & 63)


@helper
def _place(st: Store, item: int, worker: int) -> np.int64:
    """Where this pair's vote is in `lookup`, or would go."""
    mask = len(st.lookup) - 1
    at = np.int64(mix(np.uint64(item) << np.uint64(32) | np.uint64(worker)) & np.uint64(mask))
    while st.lookup[at] and (
        st.votes[st.lookup[at]].item_row != item or st.votes[st.lookup[at]].worker_row != worker
    ):
        at = (at + 1) & mask
    return at


@helper
def _enter(st: Store, row: int) -> None:
    at = _place(st, st.votes[row].item_row, st.votes[row].worker_row)
    st.lookup_entries[0] += st.lookup[at] == 0
    st.lookup[at] = row


@helper
def lookup_is_full(st: Store) -> bool:
    return 2 * (st.lookup_entries[0] + SHORT_LIST + 2) > len(st.lookup)


@helper
def find_vote(st: Store, item: int, worker: int) -> int:
    """The row of this worker's vote on this item, or 0."""
    if not st.items[item].voters & voter_bit(worker):
        return 0
    if st.items[item].length > SHORT_LIST:
        return st.lookup[_place(st, item, worker)]
    row = st.items[item].newest_vote
    while row and st.votes[row].worker_row != worker:
        row = st.votes[row].next_of_item
    return row


@helper
def _link(st: Store, row: int) -> None:
    vote = st.votes[row]
    item, worker = st.items[vote.item_row], st.workers[vote.worker_row]
    vote.next_of_item, item.newest_vote = item.newest_vote, row
    vote.next_of_worker, worker.newest_vote = worker.newest_vote, row
    item.voters |= voter_bit(vote.worker_row)
    item.length += 1


@helper
def new_vote(st: Store, item: int, worker: int) -> int:
    first = row = st.ledger[0].n_votes
    st.ledger[0].n_votes += 1
    st.votes[row].item_row, st.votes[row].worker_row = item, worker
    _link(st, row)
    # A list that has just outgrown SHORT_LIST goes into `lookup` whole. After that, each new vote does.
    length = st.items[item].length
    while row and length > SHORT_LIST:
        _enter(st, row)
        row = st.votes[row].next_of_item if length == SHORT_LIST + 1 else 0
    return first


@helper
def slot_at(st: Store, row: int, ts: int) -> int:
    """The slot of the era that this vote is in, if it has this `ts`."""
    worker = st.workers[st.votes[row].worker_row]
    slot = worker.slot
    while (
        worker.has_eras and st.previous[slot] and (ts, row) < (st.changes[slot].since, st.changes[slot].row)
    ):
        slot = st.previous[slot]
    return slot


@helper
def slot_of(st: Store, row: int) -> int:
    return slot_at(st, row, st.votes[row].ts)


@kernel
def _find_slots(st: Store, rows: np.ndarray, slots: np.ndarray) -> None:
    for i in range(len(rows)):
        slots[i] = slot_of(st, rows[i])


def slots_of_votes(st: Store, rows: np.ndarray) -> np.ndarray:
    _find_slots(st, rows, slots := np.empty(len(rows), np.int32))
    return slots


@helper
def sum_votes(st: Store, item: int, skip: int, out: np.ndarray) -> None:
    """The item's log-likelihood under today's tables, without the vote in row `skip`."""
    for s in range(0, len(out), WIDTH):
        store(out, s, 0)
    row = st.items[item].newest_vote
    while row:
        vote = st.votes[row]
        if vote.standing != OUT and row != skip:
            slot = slot_of(st, row)
            for s in range(0, len(out), WIDTH):
                add_to(out, s, load(st.tables, (slot, vote.answer, s)))
        row = vote.next_of_item


@kernel
def link_votes(st: Store) -> None:
    """Build every list, for items and workers that have none."""
    for row in range(1, st.ledger[0].n_votes):
        _link(st, row)


@kernel
def fill_lookup(st: Store) -> bool:
    """Enter the votes of all busy items in an empty `lookup`. False if it is too small."""
    for item in range(st.ledger[0].n_items):
        row = st.items[item].newest_vote if st.items[item].length > SHORT_LIST else 0
        while row and not lookup_is_full(st):
            _enter(st, row)
            row = st.votes[row].next_of_item
    return not lookup_is_full(st)


@kernel
def list_votes(
    votes: np.ndarray, newest_votes: np.ndarray, most: int, in_force: bool, rows: np.ndarray
) -> int:
    """Put the newest `most` votes of each worker's list into `rows`. Returns how many."""
    n = 0
    for row in newest_votes:
        stop = min(n + most, len(rows))
        while row and n < stop:
            rows[n] = row
            n += votes[row].standing != OUT if in_force else votes[row].answer != ERASED
            row = votes[row].next_of_worker
    return n


@kernel
def sample_votes(
    votes: np.ndarray,
    newest_votes: np.ndarray,
    most: np.ndarray,
    n_latest: int,
    n_others: int,
    rows: np.ndarray,
    stops: np.ndarray,
    is_whole: np.ndarray,
) -> None:
    """Of the newest `most` votes in each worker's list, put into `rows` the `n_latest`, and `n_others` evenly spread.

    `stops` is where each worker's end there, and `is_whole` says whether they are all of the list.
    """
    n = 0
    for i in range(len(newest_votes)):
        row, length = newest_votes[i], 0
        while row and length < most[i]:
            row, length = votes[row].next_of_worker, length + 1
        is_whole[i] = not row and length <= n_latest + n_others
        row, due, step = newest_votes[i], 0, 1 + (length - n_latest - 1) // n_others
        for at in range(length):
            if at == due:
                rows[n], n, due = row, n + 1, due + (1 if at < n_latest else step)
            row = votes[row].next_of_worker
        stops[i] = n
