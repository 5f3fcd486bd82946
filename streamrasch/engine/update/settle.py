"""Settling: iterating the fit until it stops moving, in slices that are short enough for a live loop.

A sweep recomputes every item. Between two sweeps, every worker and the crowd's means take one step, and the
workers are then pushed further the way that they are going, which spares about half of the sweeps.
"""

from collections.abc import Iterator

import numpy as np

from streamrasch.engine.kernels.responsibilities import EVERY
from streamrasch.engine.state.parts import NO_SWEEP, PUSHING_WORKERS, SHARDS, SWEEPING_ITEMS, SWEEPING_WORKERS
from streamrasch.engine.state.state import IsBrief, State
from streamrasch.engine.update.m_step import (
    MOVED_UNIT,
    cost_of_a_slot,
    most_changed,
    shift_slots,
    step_slots,
    update_beliefs,
    update_responsibilities,
    update_workers,
)
from streamrasch.engine.update.patterns import update_patterns
from streamrasch.engine.update.slots import give_slots
from streamrasch.engine.update.watch import SMALL_STATE, review_next
from streamrasch.engine.update.weigh import weigh_predictions
from streamrasch.model.base import NO_GOLD
from streamrasch.model.worker_kernels import ONE_VOTE, CrowdSums, step_means

ITEM_TOLERANCE = 5e-4  # the probability that the last sweep may move in an average item
PARAM_TOLERANCE = 0.01  # and an average worker's longest step, since workers may move where items cannot
# A slow settling stops further from its end. A small state can afford to go on, and then ends where a live fit does.
_FEW_SWEEPS, _STRICTER_WHEN_SLOW = 8, 4
MAX_SWEEPS = 200
MOMENTUM = 0.75

_SWEEP_ABOVE = 1 / 200  # a state that is not small is swept once this fraction of its votes has changed
# The work of one slice in cells, which are votes times states. A sweep gives the same result with either.
_SLICE_CELLS, _BRIEF_CELLS = 6_400_000, 150_000
_WORKER_SLICE_CELLS, _FEWEST_SLOTS = 800_000, 32
_PUSHES_FOR_ONE_FIT = 4  # they take about as long

_SEARCH_AFTER = 0.02  # how much the changes must grow before a settling looks for patterns again

# Where workers have few votes each, a fit may have several optima, and the order of arrival would choose among them.
# So a small state is fitted afresh from the prior whenever it has doubled. Its first sweeps are gentle, since
# bold ones can turn the scale round.
_SWEEPS_WITH_MEANS_HELD, _SWEEPS_WITHOUT_MOMENTUM = 3, 6
_GROWTH_TO_RETRY = 1.1  # of the changes, between two restarts of a fit that is turned round

# Settling a small change.
_NEARBY_WORKERS, _NEARBY_VOTES, _NEARBY_STEPS = 256, 10_000, 3
_NEARBY_CELLS = 300_000
_WORTH_REFITTING = 0.02  # the change in a worker's counts, as a fraction of them


def settling(state: State, is_brief: IsBrief) -> Iterator[None]:
    """One settling, or the rest of one. Its place is kept in `schedule`, so that a restored state goes on exactly."""
    schedule = state.schedule
    if schedule.unsettled and schedule.phase == NO_SWEEP:
        while review_next(state):
            yield
        n_votes = state.ledger.n_votes
        if n_votes > SMALL_STATE and schedule.unswept <= _SWEEP_ABOVE * n_votes:
            _settle_nearby(state)
        else:
            _begin_settling(state)
            yield
    while schedule.phase != NO_SWEEP:
        if schedule.phase == SWEEPING_ITEMS:
            _sweep_items(state, _BRIEF_CELLS if is_brief() else _SLICE_CELLS)
        elif schedule.phase == SWEEPING_WORKERS:
            _sweep_workers(state)
        else:
            _push_workers(state)
            if schedule.phase == SWEEPING_ITEMS:  # a long settling must not keep a change from being seen
                review_next(state)
        if schedule.phase != NO_SWEEP:
            yield
    weigh_predictions(state, is_at_rest=True)


def _slots_in_a_slice(state: State) -> int:
    return max(_WORKER_SLICE_CELLS // cost_of_a_slot(state.fit), _FEWEST_SLOTS)


def _settle_nearby(state: State) -> None:
    """After a small change to a large state, refit only the changed items, their workers, and a few more.

    The few more are those workers' latest items.
    """
    schedule, records, budget = state.schedule, state.workers, _NEARBY_CELLS // state.model.n_states
    changed = np.flatnonzero(state.items["changes"])
    n_done = update_responsibilities(state, changed, EVERY, budget).n_rows
    workers = np.flatnonzero(records["unfitted"] > _WORTH_REFITTING * records["n_votes"])
    workers = most_changed(state, workers, min(_NEARBY_WORKERS, _slots_in_a_slice(state)))
    votes = state.votes_of_workers(workers, max(_NEARBY_VOTES // max(len(workers), 1), 1))
    nearby = np.append(changed[:n_done], np.setdiff1d(state.votes["item_row"][votes], changed))
    for _ in range(_NEARBY_STEPS if len(workers) else 0):
        update_workers(state, workers)
        update_responsibilities(state, nearby, EVERY, budget)
    if n_done == len(changed):
        schedule.n_recent, schedule.unsettled = 0, False


def _begin_settling(state: State) -> None:
    schedule = state.schedule
    schedule.n_recent = 0  # the sweep does the next M step's work
    schedule.first_moved = 0.0
    schedule.is_round = bool(
        SHARDS in state.elsewhere and schedule.full_settles and not state.items["changes"].any()
    )
    schedule.params_push[:] = schedule.totals_push[:] = schedule.last_totals[:] = 0
    update_patterns(state, _SEARCH_AFTER)
    schedule.is_restart = _is_due_a_restart(state)
    if schedule.is_restart:
        _restart(state)
    _begin_sweep(state)
    if schedule.is_round:  # no item can move before the workers have taken in the other shards' counts
        _turn_to_workers(state)


def _is_due_a_restart(state: State) -> bool:
    ledger, schedule = state.ledger, state.schedule
    # A few reversed workers can swap the ends of a young fit, and no number of later votes would swap them back.
    if state.model.is_turned_round(state.fit.means):
        return schedule.n_changes > _GROWTH_TO_RETRY * schedule.restarted_at
    return (
        not state.elsewhere  # such counts could not be taken back
        and ledger.n_votes <= min(SMALL_STATE, state.model.votes_for_one_optimum * ledger.n_workers)
        and schedule.n_changes > 2 * schedule.restarted_at
    )


def _restart(state: State) -> None:
    model, fit, slots = state.model, state.fit, np.arange(state.fit.n_slots)
    state.schedule.restarted_at = state.schedule.n_changes
    if SHARDS in state.elsewhere:  # the other shards share the old fit, and will tell their counts again
        fit.counts[slots] -= state.counts_from(slots, SHARDS)
        state.elsewhere[SHARDS].counts[:] = 0
    fit.means = model.prior_means.astype(np.float64)
    fit.beliefs = model.first_beliefs().astype(np.float32)
    shift_slots(model, fit, slots, fit.means - fit.params[slots])


def _is_gentle(state: State, n_sweeps: int) -> bool:
    return state.schedule.is_restart and state.schedule.sweeps <= n_sweeps


def _begin_sweep(state: State) -> None:
    schedule = state.schedule
    schedule.sweeps += 1
    schedule.phase, schedule.cursor = SWEEPING_ITEMS, 0
    schedule.taken_in, schedule.unswept, schedule.items_moved = schedule.unswept, 0, 0.0


def _sweep_items(state: State, cells: int) -> None:
    schedule, ledger, budget = state.schedule, state.ledger, cells // state.model.n_states
    items = np.arange(schedule.cursor, min(schedule.cursor + budget, ledger.n_items), dtype=np.int32)
    recomputed = update_responsibilities(state, items, EVERY, budget)
    schedule.cursor += recomputed.n_rows
    # After the first sweep, what new votes move is no sign that the fit is still on its way. Counting it would
    # keep a settling from ever ending while ratings come.
    moved = recomputed.moved - (recomputed.moved_by_votes if schedule.sweeps > 1 else 0)
    schedule.items_moved += moved / MOVED_UNIT  # the unit is a power of two, so this sum is exact
    if schedule.cursor < ledger.n_items:
        return
    schedule.drift += schedule.items_moved / max(ledger.n_listed, 1)
    schedule.first_moved = schedule.first_moved or schedule.items_moved
    if schedule.sweeps >= MAX_SWEEPS or (schedule.sweeps > 1 and _has_stopped_moving(state)):
        _finish_settling(state)
    else:
        _turn_to_workers(state)


def _has_stopped_moving(state: State) -> bool:
    schedule = state.schedule
    tolerance = ITEM_TOLERANCE * max(state.ledger.n_listed - state.stretches.items_discounted(), 1)
    # In a group, use a looser tolerance: the other shards' counts will soon arrive and start another round.
    if schedule.is_round and schedule.items_moved < max(schedule.first_moved / 5, 10 * tolerance):
        return True
    if state.ledger.n_votes <= SMALL_STATE and schedule.sweeps > _FEW_SWEEPS:
        tolerance /= _STRICTER_WHEN_SLOW
    return schedule.items_moved <= tolerance and schedule.params_moved <= PARAM_TOLERANCE * state.fit.n_slots


def _finish_settling(state: State) -> None:
    schedule = state.schedule
    schedule.phase, schedule.cursor, schedule.sweeps = NO_SWEEP, 0, 0
    schedule.full_settles += 1
    # What came just before the last sweep, or during it, is left to another settling.
    schedule.unswept += schedule.taken_in
    schedule.unsettled = schedule.unswept > 0
    schedule.has_new_gold = schedule.has_new_gold and schedule.unswept > state.ledger.n_votes // 2


def _turn_to_workers(state: State) -> None:
    schedule, workers = state.schedule, state.workers
    give_slots(state, np.flatnonzero(workers["n_votes"] >= state.model.min_votes))
    workers["unfitted"] = 0
    schedule.phase, schedule.cursor, schedule.params_moved = SWEEPING_WORKERS, 0, 0.0
    schedule.sweep_covariance[:] = schedule.sweep_distance[:] = 0


def _sweep_workers(state: State) -> None:
    schedule, fit, n_params = state.schedule, state.fit, len(state.fit.means)
    sums, start = CrowdSums(schedule.sweep_covariance, schedule.sweep_distance), schedule.cursor
    stop = schedule.cursor = min(start + _slots_in_a_slice(state), fit.n_slots)
    slots, pushes = np.arange(start, stop), schedule.params_push[start:stop]
    steps = step_slots(state.model, fit, slots, sums)
    schedule.params_moved += np.abs(steps).max(axis=1).sum()
    pushes[:] = 0 if _is_gentle(state, _SWEEPS_WITHOUT_MOMENTUM) else _next_push(steps, pushes)
    if stop == fit.n_slots:
        n_fitted = stop - int(np.count_nonzero(fit.has_no_say))
        means = step_means(state.model, fit.means, sums, n_fitted, 0, np.zeros(n_params))
        if _is_gentle(state, _SWEEPS_WITH_MEANS_HELD):
            means = fit.means
        # The workers were fitted to the old means. This is how far an average one would have followed the new.
        schedule.crowd_push[:] = sums.covariance / n_fitted @ state.model.precision @ (means - fit.means)
        fit.means, schedule.phase, schedule.cursor = means, PUSHING_WORKERS, 0


def _push_workers(state: State) -> None:
    schedule, fit, start = state.schedule, state.fit, state.schedule.cursor
    stop = schedule.cursor = min(start + _PUSHES_FOR_ONE_FIT * _slots_in_a_slice(state), fit.n_slots)
    shift_slots(
        state.model, fit, np.arange(start, stop), schedule.params_push[start:stop] + schedule.crowd_push
    )
    if stop == fit.n_slots:
        totals = fit.totals[NO_GOLD] / ONE_VOTE
        if schedule.last_totals.any() and not _is_gentle(state, _SWEEPS_WITHOUT_MOMENTUM):
            step = totals - schedule.last_totals - schedule.totals_push
            schedule.totals_push[:] = _next_push(step, schedule.totals_push)
        schedule.last_totals[:] = totals
        update_beliefs(state, schedule.totals_push)
        _begin_sweep(state)


def _next_push(step: np.ndarray, last_push: np.ndarray) -> np.ndarray:
    """Nesterov's momentum: a value that keeps going one way is carried further.

    A value that has turned round gets next to no push, only enough to remember its direction. Without that
    rule, the workers and the crowd's means would swing about each other ever more widely.
    """
    return np.where(step * last_push > 0, MOMENTUM * (step + last_push), 1e-3 * step)
