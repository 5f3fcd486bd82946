"""The records of the state, and the arrays that kernels are given. A row of zeros is a valid new row.

A field that the fit or the exchange uses for every vote lives in these records too, beside the ledger's, so
that one cache line serves both.
"""

from typing import NamedTuple

import numpy as np

# Each vote is in two linked lists, its item's and its worker's. Both run from the newest, and end in row 0.
VOTE = np.dtype(
    [
        ("ts", "<i8"),
        ("item_row", "<i4"),
        ("worker_row", "<i4"),
        ("next_of_item", "<i4"),
        ("next_of_worker", "<i4"),
        ("answer", "i1"),  # a code of the scale, RETRACTED or ERASED
        ("standing", "u1"),
    ]
)
RETRACTED, ERASED = -1, -2
# A vote's standing. One that is IN_FORCE counts for its item, and a COUNTED one for its worker's fit too.
OUT, IN_FORCE, COUNTED = range(3)

ITEM = np.dtype(
    [
        ("seen_ts", "<i8"),
        ("forgotten_ts", "<i8"),
        ("gold_ts", "<i8"),
        ("voters", "<u8"),  # a Bloom filter of its workers, which spares most searches of its list
        ("newest_vote", "<i4"),
        ("length", "<i4"),  # of its list of votes
        ("changes", "<i4"),  # since it was last recomputed
        ("gold", "<i2"),  # NO_GOLD, or FIRST_GOLD plus the code of its true answer
        ("listed", "<i2"),  # 0 for a row that users do not see: forgotten, or undone before it was rated
        ("sample", "u1"),  # the `Sample` of its gold, and UNMARKED without gold
        # The rest is zero unless events come through a topic. See `ARRIVAL` in events.py.
        ("heard_ts", "<i8"),  # `Ledger.latest_sent_ts` when its last event came
        ("sent_ts", "<i8"),  # with the next, of the event on it that was sent last
        ("source", "<i4"),
        ("forget_source", "<i4"),  # with the next, of the forget that set `forgotten_ts`
        ("forget_was_untimed", "?"),
        ("erased_ts", "<i8"),  # the latest `ts` that was erased although it was after the forget's own
        ("untimed_ts", "<i8"),  # the latest record timestamp among its untimed votes and gold
        ("registered_ts", "<i8"),  # with the next, of its latest registration, once it no longer waits
        ("register_source", "<i4"),
    ]
)

DESCRIPTION = np.dtype(
    [
        ("hash", "<u8"),  # of its item's id
        ("ts", "<i8", 3),  # of its tags, its text and its prediction
        ("text_start", "<i8"),
        ("text_size", "<i4"),
        ("tags", "<i4"),  # 1 plus the row of its set of tags, or 0
        ("is_used", "?"),  # some event has described the item
        # The rest is as for an ITEM, but of the events that describe or forget it.
        ("seen_ts", "<i8"),
        ("heard_ts", "<i8"),
        ("sent_ts", "<i8"),
        ("source", "<i4"),
        ("untimed_ts", "<i8"),
    ]
)

WORKER = np.dtype(
    [
        ("ban_ts", "<i8"),
        ("banned_since", "<i8"),
        ("n_ratings", "<i8"),  # their votes in force that give a level
        ("n_votes", "<i8"),  # their votes in force, with "don't know"
        ("touched_at", "<i8"),  # the last of `Schedule.passes` that listed them
        ("newest_vote", "<i4"),
        ("slot", "<i4"),  # their present era's row of `tables`, `counts` and `params`
        ("unfitted", "<f4"),  # the change in their counts since they were last fitted, in votes
        ("unshared", "<f4"),  # the same, since other shards were last told
        ("changes", "<u4"),  # to their votes, ever
        ("banned", "<i2"),
        ("listed", "<i2"),
        ("copied", "<i4"),  # in a family of copies, 1 plus the row of its first worker; otherwise 0
        # Their history, in which banned votes count too.
        ("n_given", "<i4"),  # votes that give a level
        ("n_skipped", "<i4"),  # votes that say "don't know"
        ("n_gold", "<i4"),  # votes on gold items, but for skips of those that have a level
        ("n_gold_right", "<i4"),
        ("reviewed", "<u4"),  # their `changes` when watch.py last looked at them
        ("has_eras", "?"),  # so their older votes have other slots
    ]
)
POOL = 0  # the slot that newcomers have in common, so that a worker with one vote costs only a few bytes

# How an era of a worker began. A vote is in the latest era that began no later than its `ts` and its row.
CHANGE = np.dtype(
    [
        ("since", "<i8"),
        ("row", "<i4"),  # 0, unless only the library's calls tell the votes' order
        ("number", "<i4"),  # a worker's changes count from 1
        ("shift", "<f4"),  # how far their mean gap to the others' answers rose, in levels
        ("scatter", "<f4"),  # the same, for the size of that gap
    ]
)
SPARE = -1  # `Fit.previous` of a slot whose era is gone

# An item's mark: it is not due for publishing; its votes have changed; or the fit has moved it too far.
CURRENT, CHANGED, MOVED = range(3)


class Store(NamedTuple):
    """What kernels see of the state, which `engine/state/parts.py` describes field by field.

    `ledger`, `fit` and `schedule` each hold one record, with the numbers of that part.
    """

    ledger: np.ndarray
    votes: np.ndarray
    items: np.ndarray
    workers: np.ndarray
    answers: np.ndarray
    lookup: np.ndarray
    lookup_entries: np.ndarray
    fit: np.ndarray
    loglik: np.ndarray
    responsibilities: np.ndarray
    counts: np.ndarray
    tables: np.ndarray
    changes: np.ndarray
    previous: np.ndarray
    totals: np.ndarray
    schedule: np.ndarray
    recent: np.ndarray
    marks: np.ndarray
