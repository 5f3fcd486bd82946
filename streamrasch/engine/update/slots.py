"""Who has which slot. A worker leaves the pool for one, and gets another for each *era* that a change begins.

A vote belongs to the era of its `ts`. So a change does not reach back, and each slot's counts stay the exact sum of
its votes' parts.
"""

import numpy as np

from streamrasch.engine.kernels.arrays import POOL, SPARE
from streamrasch.engine.kernels.responsibilities import count_votes_of, leave_pool
from streamrasch.engine.state.parts import SHARDS, Fit
from streamrasch.engine.state.state import State

MOST_CHANGES = 32  # that are kept of one worker. The oldest then goes, so that memory stays level


def give_slots(state: State, workers: np.ndarray) -> None:
    """Give those of these distinct workers who are in the pool their own parameters, starting from the pool's."""
    fit = state.fit
    leaving = workers[state.ledger.workers["slot"][workers] == POOL].astype(np.int32)
    new_slots = slice(fit.n_slots, fit.n_slots + len(leaving))
    state.reserve("slots", new_slots.stop)
    leave_pool(state.store, leaving)
    fit.params[new_slots], fit.tables[new_slots] = fit.params[POOL], fit.tables[POOL]
    fit.params_total += len(leaving) * fit.params[POOL]


def slots_of(state: State, workers: np.ndarray) -> np.ndarray:
    """Those of all these workers' eras. Each worker's are in order of time."""
    slots = [state.ledger.workers["slot"][workers]]
    while (previous := state.fit.previous[slots[-1]]).any():
        slots.append(previous[previous > 0])
    return np.concatenate(slots[::-1])


def first_slots(fit: Fit, slots: np.ndarray) -> np.ndarray:
    """For each slot, that of its worker's first era."""
    while (is_later := fit.previous[slots] > 0).any():
        slots = np.where(is_later, fit.previous[slots], slots)
    return slots


def changes_of(state: State, worker: int) -> np.ndarray:
    """The `CHANGE` that began each of the worker's eras but the first."""
    return state.fit.changes[slots_of(state, np.array([worker]))[1:]]


def set_changes(state: State, worker: int, changes: np.ndarray) -> None:
    """Give the worker these changes, which are in order of time, in place of those that they had."""
    fit, changes, row = state.fit, changes[-MOST_CHANGES:], np.array([worker])
    give_slots(state, row)
    slots = slots_of(state, row)
    had, has = (some[["since", "row"]].tolist() for some in (fit.changes[slots[1:]], changes))
    if had != has:
        slots = _divide_anew(state, worker, slots, had, has)
    fit.changes[slots[1:]] = changes


def _divide_anew(state: State, worker: int, old_slots: np.ndarray, had: list, has: list) -> np.ndarray:
    """Returns the slots of the eras. One that begins where it did keeps its slot, with the counts of frozen items."""
    fit, record, present = state.fit, state.ledger.workers[worker], old_slots[-1]
    outside, kept = state.counts_from(present, SHARDS), dict(zip(had, old_slots[1:], strict=True))
    count_votes_of(state.store, worker, -1)
    fit.counts[present] -= outside
    _release(state, [slot for start, slot in kept.items() if start not in has])

    slots = np.array([old_slots[0], *(kept.get(start) or _slot_like(state, present) for start in has)])
    fit.changes[["since", "row"]][slots[1:]] = has
    fit.previous[slots[1:]], fit.has_no_say[slots[1:]] = slots[:-1], True
    record["slot"], record["has_eras"] = slots[-1], bool(has)

    count_votes_of(state.store, worker, 1)
    fit.counts[slots[-1]] += outside
    if shards := state.elsewhere.get(
        SHARDS
    ):  # they trade only the present era's counts, and will tell them again
        shards.counts[[present, slots[-1]]] = shards.counts[[slots[-1], present]]

    record["changes"] += 1  # so that their report is published again
    record["unfitted"] += record["n_votes"]
    record["unshared"] += record["n_votes"]
    state.schedule.unswept += record["n_votes"]
    state.schedule.unsettled = True
    fit.version += 1
    return slots


def _release(state: State, slots: list[int]) -> None:
    state.fit.counts[slots], state.fit.previous[slots] = 0, SPARE
    for summary in state.elsewhere.values():
        summary.gaps[slots] = 0


def _slot_like(state: State, other: int) -> int:
    """A slot with no counts, and the other's parameters."""
    fit = state.fit
    slot = int(min(np.flatnonzero(fit.previous == SPARE), default=fit.n_slots))
    fit.n_slots = max(fit.n_slots, slot + 1)
    state.reserve("slots", fit.n_slots)
    fit.params_total += fit.params[other] - fit.params[slot]
    fit.params[slot], fit.tables[slot], fit.previous[slot] = fit.params[other], fit.tables[other], 0
    return slot
