"""The E step: each event changes its own item, at a cost that does not depend on history."""

from typing import Any

import numpy as np

from streamrasch.core.events import NO_TS, Op, Outcome, Sample
from streamrasch.engine.kernels.arrays import CHANGED, COUNTED, ERASED, IN_FORCE, OUT, RETRACTED, Store
from streamrasch.engine.kernels.descriptions import (
    Described,
    describe,
    find_first_rating,
    forget_description,
    is_weighing_due,
    note_rating,
)
from streamrasch.engine.kernels.ordering import (
    is_shut_out,
    last_spared_ts,
    note_arrival,
    note_forget,
    overruling_ts,
)
from streamrasch.engine.kernels.votes import (
    find_vote,
    lookup_is_full,
    new_vote,
    slot_at,
    slot_of,
    sum_votes,
    voter_bit,
)
from streamrasch.jit import helper, kernel, subroutine
from streamrasch.jit.lanes import WIDTH, add_to, load, prefetch
from streamrasch.model.base import FIRST_GOLD, NO_GOLD

_RATE, _RETRACT, _GOLD, _BAN, _UNBAN, _FORGET, _, _DESCRIBE = map(int, Op)  # a registration never comes here
_APPLIED, _REPLACED, _DUPLICATE, _STALE, _FROZEN, _OUTLIVED = map(int, Outcome)
_UNMARKED = int(Sample.UNMARKED)

_AHEAD = 8  # events; their rows are fetched into the CPU's cache this far ahead
# When a vote is taken back, an item with up to this many is summed anew. From a busier item the vote is only
# subtracted, which is approximate until an M step recomputes it.
_RESUM_UP_TO = 64
_ITEMS_FOR_A_MEAN = 100  # the first few items may have far more votes than the rest will


@helper
def _note_change(st: Store, item: int) -> None:
    st.items[item].changes += 1
    st.marks[item] = CHANGED
    st.schedule[0].unswept += 1


@helper
def _set_listed(st: Store, item: int, listed: bool) -> None:
    st.ledger[0].n_listed += listed - st.items[item].listed
    st.items[item].listed = listed


@helper
def _count(st: Store, row: int, sign: int) -> None:
    """Add a vote to its item, or with a sign of -1 take it away."""
    vote = st.votes[row]
    item, worker, slot = vote.item_row, st.workers[vote.worker_row], slot_of(st, row)
    for s in range(0, st.loglik.shape[1], WIDTH):
        add_to(st.loglik, (item, s), load(st.tables, (slot, vote.answer, s)) * sign)
    st.answers[item, vote.answer] += sign
    worker.n_votes += sign
    worker.n_ratings += sign * (vote.answer < st.answers.shape[1] - 1)
    worker.changes += 1
    st.ledger[0].n_in_force += sign
    _note_change(st, item)


@helper
def _record(st: Store, row: int, sign: int) -> None:
    """Add a vote to its worker's history, or with a sign of -1 take it away."""
    vote = st.votes[row]
    if vote.answer >= 0:
        worker, gold = st.workers[vote.worker_row], st.items[vote.item_row].gold
        is_level, is_right = vote.answer < st.answers.shape[1] - 1, gold == FIRST_GOLD + vote.answer
        worker.n_given += sign * is_level
        worker.n_skipped += sign * (not is_level)
        worker.n_gold += sign * (is_right or (is_level and gold != NO_GOLD))
        worker.n_gold_right += sign * is_right
        worker.changes += worker.banned  # `_count` does this for a vote in force


@subroutine
def _record_votes_on(st: Store, item: int, sign: int) -> None:
    row = st.items[item].newest_vote
    while row:
        _record(st, row, sign)
        st.workers[st.votes[row].worker_row].changes += sign > 0
        row = st.votes[row].next_of_item


@helper
def _is_allowed(st: Store, row: int) -> bool:
    vote = st.votes[row]
    worker = st.workers[vote.worker_row]
    return vote.answer >= 0 and not (worker.banned and vote.ts >= worker.banned_since)


@subroutine
def _withdraw(st: Store, row: int) -> None:
    vote = st.votes[row]
    item, worker, slot = vote.item_row, st.workers[vote.worker_row], slot_of(st, row)
    if vote.standing == COUNTED:
        for s in range(0, st.loglik.shape[1], WIDTH):
            add_to(st.counts, (slot, vote.answer, s), load(st.responsibilities, (item, s)) * -1)
        worker.unfitted += 1
        worker.unshared += 1
    if vote.standing != OUT:
        vote.standing = OUT
        _count(st, row, -1)
        if st.items[item].length <= _RESUM_UP_TO:  # the worker's table may have changed since the vote came
            sum_votes(st, item, 0, st.loglik[item])


@helper
def _enforce(st: Store, row: int) -> None:
    """Bring a vote's standing in line with its answer and its worker's ban."""
    if not _is_allowed(st, row):
        _withdraw(st, row)
    elif st.votes[row].standing == OUT:
        st.votes[row].standing = IN_FORCE
        _count(st, row, 1)


@helper
def _vote(st: Store, item: int, worker: int, answer: int, ts: int, arrival: Any) -> int:
    row = find_vote(st, item, worker)
    ts = overruling_ts(st, st.items[item], ts, st.votes[row].ts if row else 0, arrival)
    outcome = _APPLIED
    if not row:
        row = new_vote(st, item, worker)
        st.votes[row].answer = RETRACTED  # so it is not yet in the history
        ledger = st.ledger[0]
        ledger.most_depth = max(ledger.most_depth, row / max(ledger.n_items, _ITEMS_FOR_A_MEAN))
    elif ts < st.votes[row].ts:
        return _STALE
    elif answer == st.votes[row].answer:
        outcome = _DUPLICATE
        if slot_at(st, row, ts) != slot_of(st, row):  # its new `ts` takes it into another era
            _withdraw(st, row)
    else:
        if answer != RETRACTED and st.votes[row].answer != RETRACTED:
            outcome = _REPLACED
        _withdraw(st, row)
    _record(st, row, -1)
    st.votes[row].answer, st.votes[row].ts = answer, ts
    _record(st, row, 1)
    _enforce(st, row)
    if answer != RETRACTED:
        st.workers[worker].listed = True
        if not st.items[item].listed:
            _set_listed(st, item, True)
            st.marks[item] = CHANGED
    return outcome


@subroutine
def _set_gold(st: Store, item: int, gold: int, sample: int) -> None:
    for s in range(st.responsibilities.shape[1]):
        st.totals[st.items[item].gold, s] -= st.responsibilities[item, s]
        st.totals[gold, s] += st.responsibilities[item, s]
    _record_votes_on(st, item, -1)
    st.items[item].gold, st.items[item].sample = gold, sample
    _record_votes_on(st, item, 1)
    _note_change(st, item)
    st.schedule[0].unswept += st.ledger[0].n_votes  # gold may move the whole crowd
    st.schedule[0].has_new_gold = True


@subroutine
def _gold(st: Store, item: int, answer: int, sample: int, ts: int) -> int:
    if ts < st.items[item].gold_ts:
        return _STALE
    st.items[item].gold_ts = ts
    gold = FIRST_GOLD + answer  # NO_ANSWER gives NO_GOLD
    kept_sample = _UNMARKED if gold == NO_GOLD else sample
    if st.items[item].gold == gold and st.items[item].sample == kept_sample:
        return _DUPLICATE
    _set_gold(st, item, gold, kept_sample)
    _set_listed(st, item, True)
    return _APPLIED


@subroutine
def _forget(st: Store, row_of_item: int, ts: int, last_spared: int) -> int:
    """Erase all but what lies after `ts` and up to `last_spared`, and close the list over the gaps."""
    item = st.items[row_of_item]
    latest_erased = 0
    if not ts < item.gold_ts <= last_spared:
        latest_erased, item.gold_ts = item.gold_ts, 0
        if item.gold:
            _set_gold(st, row_of_item, NO_GOLD, _UNMARKED)
    listed = item.gold != NO_GOLD
    row = item.newest_vote
    while row:
        if not ts < st.votes[row].ts <= last_spared:
            _withdraw(st, row)
            _record(st, row, -1)
        row = st.votes[row].next_of_item
    row, last = item.newest_vote, 0
    item.newest_vote = item.length = item.voters = 0
    while row:
        vote = st.votes[row]
        following, vote.next_of_item = vote.next_of_item, 0
        if not ts < vote.ts <= last_spared:
            latest_erased = max(latest_erased, vote.ts)
            vote.item_row, vote.worker_row, vote.answer, vote.ts = -1, -1, ERASED, 0
        else:
            if last:
                st.votes[last].next_of_item = row
            else:
                item.newest_vote = row
            last = row
            item.length += 1
            item.voters |= voter_bit(vote.worker_row)
            listed |= vote.answer != RETRACTED
        row = following
    sum_votes(st, row_of_item, 0, st.loglik[row_of_item])
    if not item.length:
        for s in range(st.responsibilities.shape[1]):
            st.totals[item.gold, s] -= st.responsibilities[row_of_item, s]
            st.responsibilities[row_of_item, s] = 0
    _set_listed(st, row_of_item, listed)
    _note_change(st, row_of_item)
    if latest_erased > ts:
        item.erased_ts = max(item.erased_ts, latest_erased)
    return _OUTLIVED if listed else _APPLIED


@subroutine
def _ban(st: Store, row_of_worker: int, banned: bool, since: int, ts: int) -> int:
    worker = st.workers[row_of_worker]
    if ts < worker.ban_ts:
        return _STALE
    worker.ban_ts = ts
    worker.listed |= banned  # even with no vote, or a mistyped id would go unseen
    if worker.banned == banned and worker.banned_since == since:
        return _DUPLICATE
    worker.banned, worker.banned_since = banned, since
    worker.changes += 1
    row = worker.newest_vote
    while row:
        if st.votes[row].answer >= 0:
            _enforce(st, row)
        row = st.votes[row].next_of_worker
    return _APPLIED


@kernel
def apply_events(
    st: Store,
    described: Described,
    ops: np.ndarray,
    items: np.ndarray,
    workers: np.ndarray,
    answers: np.ndarray,
    times: np.ndarray,
    since: np.ndarray,
    samples: np.ndarray,
    arrivals: np.ndarray,
    outcomes: np.ndarray,
    start: int,
) -> int:
    """Apply events from `start` on, until an M step or a weighing is due or `lookup` is full. Returns where."""
    ledger, schedule = st.ledger[0], st.schedule[0]
    n, n_states = len(ops), st.loglik.shape[1]
    for i in range(start, n):
        if schedule.n_recent >= schedule.period or is_weighing_due(described) or lookup_is_full(st):
            return i
        if i + 2 * _AHEAD < n:
            prefetch(st.workers, workers[i + 2 * _AHEAD])
            item, worker = items[i + _AHEAD], max(workers[i + _AHEAD], 0)
            prefetch(st.items, item)
            prefetch(st.answers, (item, answers[i + _AHEAD]))
            for s in range(0, n_states, WIDTH):
                prefetch(st.loglik, (item, s))
                prefetch(st.tables, (st.workers[worker].slot, answers[i + _AHEAD], s))
        if outcomes[i] == _FROZEN:
            continue

        op, item, worker, arrival = ops[i], int(items[i]), int(workers[i]), arrivals[i]
        ts = ledger.latest_ts if times[i] == NO_TS else times[i]
        ledger.latest_ts = max(ledger.latest_ts, ts)
        ledger.latest_sent_ts = max(ledger.latest_sent_ts, arrival.sent_ts)
        ledger.n_events += 1
        if op == _DESCRIBE:  # it gives its item no row, and brings no M step nearer
            is_stale = item >= 0 and is_shut_out(st, item, False, ts, arrival)
            outcomes[i] = _STALE if is_stale else describe(st, described, i, item, ts, arrival)
            continue
        ledger.n_items = max(ledger.n_items, item + 1)  # not the ids' count, which runs ahead with the batch
        ledger.n_workers = max(ledger.n_workers, worker + 1)
        unswept = schedule.unswept
        if op in (_BAN, _UNBAN):
            outcome = _ban(st, worker, op == _BAN, since[i], ts)
        elif is_shut_out(st, item, op == _FORGET, ts, arrival):
            outcome = _STALE
        else:
            note_arrival(st, st.items[item], ts, arrival)
            if op == _GOLD:
                ts = overruling_ts(st, st.items[item], ts, st.items[item].gold_ts, arrival)
                outcome = _gold(st, item, answers[i], samples[i], ts)
            elif op == _FORGET:
                outcome = _forget(st, item, ts, last_spared_ts(st.items[item], st.items[item], ts, arrival))
                if len(described.records) and forget_description(st, described, item, ts, arrival):
                    outcome = _OUTLIVED
                if described.window_ms:
                    find_first_rating(st, described, item)
                note_forget(st, item, ts, arrival)
            else:
                outcome = _vote(st, item, worker, answers[i] if op == _RATE else RETRACTED, ts, arrival)
                if described.window_ms and op == _RATE:
                    note_rating(st, described, item, ts)
        outcomes[i] = outcome
        if schedule.unswept != unswept:  # the event changed something
            schedule.unsettled = True
            schedule.n_changes += 1
            schedule.complete_with *= op in (_BAN, _UNBAN)
            st.recent[schedule.n_recent] = max(item, 0)
            schedule.n_recent += 1
    return n
