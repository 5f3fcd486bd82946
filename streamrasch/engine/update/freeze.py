"""Freezing: old items leave memory, and only their part of the sums and a hash of their id stay."""

from collections.abc import Sequence

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.core.slices import finished
from streamrasch.engine.estimates.draw import Draw, pooling
from streamrasch.engine.estimates.summing import fold, frozen_sums, unpin_forgotten
from streamrasch.engine.items.changes import mark_moved
from streamrasch.engine.kernels.arrays import CURRENT, ERASED, OUT
from streamrasch.engine.kernels.responsibilities import EVERY
from streamrasch.engine.kernels.votes import link_votes
from streamrasch.engine.state.ids import hash_ids
from streamrasch.engine.state.parts import FROZEN, SWEEPING_ITEMS, Summary
from streamrasch.engine.state.state import State
from streamrasch.engine.update import describe
from streamrasch.engine.update.calibrate import frozen_cases_after
from streamrasch.engine.update.m_step import update_responsibilities
from streamrasch.engine.update.watch import add_gaps
from streamrasch.engine.update.weigh import keep_trials
from streamrasch.engine.workers.statistics import sum_old_votes
from streamrasch.model.base import NO_GOLD
from streamrasch.settings import Grouping

_VOTES_AT_ONCE = 65_536
# Freezing rewrites the whole state, so one with more items than this waits until a 32nd of them are due.
_ALWAYS_FREEZE_UP_TO, _WORTH_FREEZING = 100_000, 32
# A portion has this many votes. In a large state it has a 16th of all, which takes about as long as the rewriting.
_PORTION, _MOST_PORTIONS = 30_000, 16


def freeze(
    state: State,
    before_ts: int,
    heard_before_ts: int,
    groupings: Sequence[Grouping],
    wait_ms: int,
    one_portion: bool,
) -> int:
    """Freeze the items that are old by both times, but for those that the topic has wrong.

    Those are due for publishing, and can freeze the next time. An item that an expert would soon be given must be
    older by `wait_ms`.
    """
    unpin_forgotten(state)
    expired = describe.expired(state, before_ts, heard_before_ts)
    if state.descriptions and _is_worth_it(len(expired), state.descriptions.n_rows):
        describe.drop(state, expired)
    items, votes = state.items, state.votes
    old = (items["seen_ts"] < before_ts) & (items["heard_ts"] < heard_before_ts) & (state.marks == CURRENT)
    old &= (items["gold"] == NO_GOLD) | (items["length"] > 0)  # gold that awaits its first rating stays
    old[_awaited(state, np.flatnonzero(old & (items["listed"] == 0)))] = False
    if not _is_worth_it(int(np.count_nonzero(old)), len(items)):
        return 0
    waiting = old & (
        (items["seen_ts"] >= before_ts - wait_ms) | (items["heard_ts"] >= heard_before_ts - wait_ms)
    )
    if waiting.any():
        waiting &= _next_for_expert(state, groupings)
    old &= ~waiting
    if not _is_worth_it(int(np.count_nonzero(old)), len(items)):
        return 0
    if one_portion:
        lengths = items["length"] * old
        old &= np.cumsum(lengths) - lengths < max(_PORTION, len(votes) // _MOST_PORTIONS)
    mark_moved(state, np.flatnonzero(old))
    old &= state.marks == CURRENT
    if not old.any():
        return 0
    ledger, frozen = state.ledger, state.summary(FROZEN)
    uncounted = np.flatnonzero(old & (items["changes"] > 0))
    while len(uncounted):
        uncounted = uncounted[update_responsibilities(state, uncounted, EVERY, _VOTES_AT_ONCE).n_rows :]
    _keep_statistics(state, frozen, 1 + np.flatnonzero((old[votes["item_row"]] & (votes["answer"] >= 0))[1:]))
    # An item's gold keeps it in memory for a further horizon.
    is_kept_by_gold = (items["gold"] != NO_GOLD) & (votes["ts"][items["newest_vote"]] < before_ts)
    fold(state, old, waiting | is_kept_by_gold, groupings)
    frozen.set_cases(frozen_cases_after(state, old))
    keep_trials(state, old)
    hashes = state.item_ids.hashes(np.flatnonzero(old))
    is_new = ~state.are_frozen(hashes)  # a frozen item that was then forgotten has a row again
    ledger.n_frozen_unlisted += int(np.count_nonzero(is_new & (items["listed"][old] == 0)))
    hashes = np.sort(hashes[is_new])
    ledger.frozen_hashes = np.insert(
        ledger.frozen_hashes, np.searchsorted(ledger.frozen_hashes, hashes), hashes
    )
    ledger.n_frozen = len(ledger.frozen_hashes)
    described = state.descriptions.of_item[: len(old)][old] if state.descriptions else None
    _keep_only(state, ~old)
    if described is not None:
        describe.drop(state, described)
    state.registry = state.registry.compacted()
    state.revision += 1
    state.numbering += 1
    return len(hashes)


def _is_worth_it(n_due: int, n_rows: int) -> bool:
    return n_due > (n_rows // _WORTH_FREEZING if n_rows > _ALWAYS_FREEZE_UP_TO else 0)


def _next_for_expert(state: State, groupings: Sequence[Grouping]) -> np.ndarray:
    """A mask of the items. It is empty in a job that keeps no groups and has never had random gold."""
    marks = np.append(state.items["sample"], frozen_sums(state).gold["case"]["sample"])
    is_next = np.zeros(state.ledger.n_items, bool)
    if any(groupings) or Sample.RANDOM in marks:
        pool = finished(pooling(state, groupings))
        is_next[pool.rows[Draw(pool).waiting()]] = True
    return is_next


def _awaited(state: State, unlisted: np.ndarray) -> np.ndarray:
    """Those of these rows, left by a forget or a retraction, whose items are registered. They go by hash, since a
    restored state has no ids for them."""
    if not len(unlisted):
        return unlisted
    return unlisted[np.isin(state.item_ids.hashes(unlisted), hash_ids(state.registry.waiting()))]


def _keep_statistics(state: State, frozen: Summary, votes: np.ndarray) -> None:
    for start in range(0, len(votes), _VOTES_AT_ONCE):
        rows = votes[start : start + _VOTES_AT_ONCE].astype(np.int32)
        workers = np.unique(state.votes["worker_row"][rows])
        frozen.statistics[workers] += sum_old_votes(state, workers, rows)
        add_gaps(state, rows, frozen.gaps)


def _keep_only(state: State, keep: np.ndarray) -> None:
    """Close up the items and their votes. The arrays are new, so views held by readers stay valid."""
    ledger, schedule, published = state.ledger, state.schedule, state.published
    new_row = (np.cumsum(keep) - 1).astype(np.int32)
    keep_vote = keep[state.votes["item_row"]] & (state.votes["answer"] != ERASED)
    keep_vote[0] = True  # the row that ends every list
    for slot in np.flatnonzero(state.fit.changes["row"]):
        state.fit.changes["row"][slot] = np.count_nonzero(keep_vote[: state.fit.changes["row"][slot]])
    for axis, rows in (("votes", np.flatnonzero(keep_vote)), ("items", np.flatnonzero(keep))):
        for part, name in state.arrays_along(axis):
            setattr(part, name, getattr(part, name).take(rows, axis=0))
    ledger.votes["item_row"][1:] = new_row[ledger.votes["item_row"][1:]]
    state.item_ids = state.item_ids.keeping(keep)
    ledger.n_votes, ledger.n_items = len(ledger.votes), len(ledger.items)
    ledger.n_listed = int(np.count_nonzero(ledger.items["listed"]))
    n_gone = ledger.n_in_force - int(np.count_nonzero(ledger.votes["standing"] != OUT))
    ledger.n_in_force -= n_gone
    ledger.n_frozen_votes += n_gone

    recent = schedule.recent[: schedule.n_recent]
    recent = new_row[recent[keep[recent]]]
    schedule.recent[: len(recent)], schedule.n_recent = recent, len(recent)
    stops = state.stretches.stops[: state.stretches.n_ended]
    stops[:] = np.append(0, np.cumsum(keep))[stops]
    published.cursor = int(np.count_nonzero(keep[: published.cursor]))
    if schedule.phase == SWEEPING_ITEMS:
        schedule.cursor = int(np.count_nonzero(keep[: schedule.cursor]))

    ledger.items["newest_vote"] = ledger.items["length"] = ledger.items["voters"] = 0
    ledger.workers["newest_vote"] = 0
    link_votes(state.store)
    state.rebuild_lookup()
