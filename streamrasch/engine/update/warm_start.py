"""Starting a new job from what an earlier one knows of its workers, with none of its items.

The earlier counts become part of each worker's counts, so the fit goes on from them. Every shard of a group starts
with all of them, and tells the others only what it has added. A worker's present era there becomes their first here.
"""

from collections.abc import Sequence

import numpy as np

from streamrasch.core.ids import Ids
from streamrasch.engine.kernels.arrays import POOL
from streamrasch.engine.state.parts import EARLIER_JOB, HISTORY, Summary, as_records
from streamrasch.engine.state.state import State, in_count_units
from streamrasch.engine.update.exchange import own_counts
from streamrasch.engine.update.m_step import shift_slots, update_beliefs
from streamrasch.engine.update.patterns import keep_families
from streamrasch.engine.update.slots import give_slots
from streamrasch.engine.update.watch import present_gaps
from streamrasch.engine.workers.statistics import from_earlier_job, history_of, sum_workers, window_among
from streamrasch.engine.workers.verdicts import has_declined
from streamrasch.model.worker_kernels import ONE_VOTE

# A worker's earlier work counts for at most this many votes in the fit, so that new work can outweigh it.
MOST_VOTES = 100


def warm_start(state: State, olds: Sequence[State]) -> None:
    """Give a new state the workers of one job: a single state, or a group's. Levels and model must be the same."""
    assert not state.ledger.n_events and not state.elsewhere
    listed = [np.flatnonzero(old.workers["listed"]) for old in olds]
    places = [
        state.worker_ids.add(old.worker_ids.ids().take(rows)) for old, rows in zip(olds, listed, strict=True)
    ]
    shards = list(zip(olds, listed, places, strict=True))
    state.reserve("workers", state.worker_ids.size)
    state.ledger.n_workers = state.worker_ids.size
    state.workers["listed"] = True
    earlier = state.summary(EARLIER_JOB)
    earlier.n_workers = state.ledger.n_workers
    _carry_fit(state, earlier, shards)
    _carry_statistics(state, earlier, shards)
    _carry_bans(state, olds)
    _carry_families(state, *shards[0])


# An earlier state, the rows of its workers there, and their rows in the new state.
_Shard = tuple[State, np.ndarray, np.ndarray]


def _carry_fit(state: State, earlier: Summary, shards: list[_Shard]) -> None:
    fit, first = state.fit, shards[0][0]
    has_slot = np.zeros(state.ledger.n_workers, bool)
    for old, rows, places in shards:
        has_slot[places] |= old.workers["slot"][rows] != POOL
    give_slots(state, np.flatnonzero(has_slot))
    in_use = np.arange(fit.n_slots)
    params, counts = fit.params[in_use], np.zeros(fit.counts[in_use].shape)
    inherited = np.zeros_like(counts)  # what that job was itself given, which each of its shards has whole
    for old, rows, places in reversed(shards):
        rows, slots = rows[has_slot[places]], state.workers["slot"][places[has_slot[places]]]
        counts[slots] += own_counts(old, rows)
        old_slots = old.workers["slot"][rows]
        earlier.gaps[slots] += present_gaps(old, rows)
        fit.changes[slots] = old.fit.changes[old_slots]
        slots, old_slots = (
            np.append(POOL, slots[old_slots != POOL]),
            np.append(POOL, old_slots[old_slots != POOL]),
        )
        params[slots], inherited[slots] = old.fit.params[old_slots], old.counts_from(old_slots, EARLIER_JOB)
        counts[POOL] += old.fit.counts[POOL] - inherited[POOL]
    votes = (counts + inherited) / ONE_VOTE
    votes *= MOST_VOTES / np.maximum(votes.sum(axis=(1, 2), keepdims=True), MOST_VOTES)
    fit.counts[in_use] = in_count_units(votes)
    earlier.counts[in_use] = fit.counts[in_use] / ONE_VOTE
    fit.means = first.fit.means.copy()
    shift_slots(state.model, fit, in_use, params - fit.params[in_use])
    update_beliefs(state)


def _carry_statistics(state: State, earlier: Summary, shards: list[_Shard]) -> None:
    first, first_rows, first_places = shards[0]
    turned_at = np.zeros(state.ledger.n_workers, np.int64)
    for old, rows, places in reversed(shards):
        summed = sum_workers(old, rows, window_among(len(shards)))
        summed.statistics[:, HISTORY] += history_of(old, rows)
        earlier.statistics[places] += summed.statistics
        turned_at[places] = np.where(summed.turned_at > 0, summed.turned_at, turned_at[places])
    earlier.statistics[first_places] += from_earlier_job(first, first_rows, earlier.statistics[first_places])
    records = as_records(earlier.statistics[: len(turned_at)], state.model.n_levels)
    earlier.declined_at[: len(turned_at)] = turned_at * has_declined(records)


def _carry_bans(state: State, olds: Sequence[State]) -> None:
    """A ban covers all of the new job, whatever its `since`, and any `unban` there lifts it, whatever its `ts`.

    Shards are saved at different times, so the latest word on each worker counts. They need not have voted.
    """
    latest: dict[str, tuple[int, bool]] = {}
    for old in olds:
        rows = np.flatnonzero(old.workers["banned"] | old.workers["ban_ts"])
        words = zip(
            old.workers["ban_ts"][rows].tolist(), (old.workers["banned"][rows] != 0).tolist(), strict=True
        )
        for worker, word in zip(old.worker_ids.texts(rows), words, strict=True):
            latest[worker] = max(word, latest.get(worker, word))
    rows = state.worker_ids.add(Ids.of([worker for worker, (_, banned) in latest.items() if banned]))
    state.reserve("workers", state.worker_ids.size)
    state.ledger.n_workers = state.worker_ids.size
    state.workers["banned"][rows] = state.workers["listed"][rows] = True


def _carry_families(state: State, old: State, rows: np.ndarray, places: np.ndarray) -> None:
    """A small job could not find its copies again. Each family only needs some number of its own here."""
    copied = np.zeros(state.ledger.n_workers, np.int32)
    copied[places] = old.workers["copied"][rows]
    keep_families(state, np.where(state.workers["banned"], 0, copied))
