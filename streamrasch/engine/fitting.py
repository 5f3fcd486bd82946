"""The M step, and the pieces of the fit that settling uses too.

An M step has a fixed budget, so that a rating costs the same in a crowd of any size.
"""

from collections.abc import Callable

import numpy as np

from streamrasch.engine import gold, patterns
from streamrasch.engine.kernels.arrays import NO_GOLD, POOL
from streamrasch.engine.kernels.refresh import AFFORDABLE, CHANGED_ONLY, leave_pool
from streamrasch.engine.recomputing import CELLS_WORTH_A_THREAD, refresh, workers_of
from streamrasch.engine.state import FIRST_PERIOD, LONGEST_PERIOD, State
from streamrasch.engine.tally_layout import N_RATINGS
from streamrasch.jit.threads import on_two_threads
from streamrasch.model.base import Crowd
from streamrasch.model.crowd import step_means
from streamrasch.model.worker_kernels import ONE_VOTE, CrowdSums, fill_tables, fit_workers

# One step's budget. While the period is short it covers everything that changed, and more.
_CHANGED_VOTES = 16_384
_OLDER_VOTES = 4_096
_WORKERS = 384
_WORKER_CELLS = 10_000_000  # on a long scale, this allows fewer workers

_PERIODS_IN_HISTORY = 8  # the next M step is due once the changes so far have grown by an eighth
_NEWCOMER_VOTES = 4  # added to a worker's votes, so that one vote alone does not count as a large change
_SEARCH_AFTER = 0.5  # how much the changes must grow before an M step looks for patterns again
_LARGEST_PANEL = 4_096  # workers
_ITEMS_SAMPLED = 3_000
_COUNTS_SUMMED = 4_000_000  # cells; the slots of a larger crowd are sampled


def m_step(state: State) -> None:
    schedule, n_items = state.schedule, state.ledger.n_items
    patterns.search(state, _SEARCH_AFTER)
    random = np.random.default_rng(schedule.m_steps)
    changed = random.permutation(schedule.recent[: schedule.n_recent])
    older = random.choice(n_items, min(n_items, _OLDER_VOTES // 2), replace=False)
    first = refresh(state, changed, CHANGED_ONLY, _CHANGED_VOTES)
    second = refresh(state, older, AFFORDABLE, _OLDER_VOTES)
    workers = np.append(workers_of(state, first), workers_of(state, second))
    refit(state, most_changed(state, workers, min(_WORKERS, _WORKER_CELLS // cost_of_a_slot(state))))
    update_beliefs(state)
    schedule.m_steps += 1
    schedule.n_recent = 0
    schedule.period = min(max(schedule.n_changes // _PERIODS_IN_HISTORY, FIRST_PERIOD), LONGEST_PERIOD)


def most_changed(state: State, workers: np.ndarray, most: int) -> np.ndarray:
    """Those of these workers whose counts changed most since their last fit, for their size, each once."""
    records = state.ledger.workers
    n_votes = records["n_votes"][workers]
    fittable = (n_votes >= state.model.min_votes) | (records["slot"][workers] != POOL)
    workers, n_votes = workers[fittable], n_votes[fittable]
    if len(workers) > most:
        change = records["evidence"][workers] / (n_votes + _NEWCOMER_VOTES)
        workers = workers[change >= np.partition(change, -most)[-most]][:most]
    return np.unique(workers)


def give_slots(state: State, workers: np.ndarray) -> None:
    """Give those of these distinct workers who are in the pool their own parameters, starting from the pool's."""
    fit = state.fit
    leaving = workers[state.ledger.workers["slot"][workers] == POOL].astype(np.int32)
    new_slots = slice(fit.n_slots, fit.n_slots + len(leaving))
    state.reserve("slots", new_slots.stop)
    leave_pool(state.store, leaving)
    fit.params[new_slots], fit.tables[new_slots] = fit.params[POOL], fit.tables[POOL]
    fit.params_total += len(leaving) * fit.params[POOL]


def refit(state: State, workers: np.ndarray) -> None:
    """One joint Newton step for these workers, the pool and the crowd's means."""
    fit, records = state.fit, state.ledger.workers
    give_slots(state, workers)
    records["evidence"][workers] = 0
    slots = np.append(POOL, records["slot"][workers])
    sums = CrowdSums.zeros(len(fit.means))
    # The slots that are not fitted now are *held*, and still pull on the means. Copies never do.
    held_copies = np.setdiff1d(np.flatnonzero(fit.is_copy[: fit.n_slots]), slots)
    held_total = fit.params_total - fit.params[np.append(slots, held_copies)].sum(axis=0)
    n_fitted, n_held = np.sum(~fit.is_copy[slots]), fit.n_slots - len(slots) - len(held_copies)
    fit_slots(state, slots, sums)
    fit.means = step_means(state.model, fit.means, sums, n_fitted, n_held, held_total)


def fit_slots(state: State, slots: np.ndarray, sums: CrowdSums) -> np.ndarray:
    """Take a Newton step for each slot, adding to `sums` unless it is a copy's. Returns the steps."""
    model, fit = state.model, state.fit
    slots, before = slots.astype(np.int64, copy=False), fit.params[slots]
    own_sums = sums, CrowdSums.zeros(len(fit.means))

    def fit_some(some: np.ndarray, into: CrowdSums) -> None:
        fit_workers(model.logits, model.precision, fit.means, some, fit.counts, fit.params, fit.tables, into)

    _by_halves(state, slots[~fit.is_copy[slots]], lambda half, some: fit_some(some, own_sums[half]))
    for total, second_half in zip(*own_sums, strict=True):
        total += second_half
    if len(copies := slots[fit.is_copy[slots]]):
        fit_some(copies, CrowdSums.zeros(len(fit.means)))
    steps = fit.params[slots] - before
    fit.params_total += steps.sum(axis=0)
    state.fit.version += 1
    return steps


def _by_halves(state: State, slots: np.ndarray, work: Callable[[int, np.ndarray], None]) -> None:
    halves = slots[: len(slots) // 2], slots[len(slots) // 2 :]
    on_two_threads(
        lambda half: work(half, halves[half]), len(slots) * cost_of_a_slot(state) > CELLS_WORTH_A_THREAD
    )


def cost_of_a_slot(state: State) -> int:
    """Fitting one takes about as long as recomputing this many cells, which are votes times states."""
    return state.fit.tables[POOL].size * (8 + len(state.fit.means) // 16)


def shift_slots(state: State, slots: np.ndarray, shifts: np.ndarray) -> None:
    fit = state.fit
    fit.params[slots] += shifts
    fit.params_total += shifts.sum(axis=0, dtype=np.float64)
    _by_halves(state, slots, lambda _, some: fill_tables(state.model.logits, fit.params, some, fit.tables))


def update_beliefs(state: State, push: np.ndarray | float = 0.0) -> None:
    """`push` is added to the totals of the items without gold, but never takes away more than half."""
    fit, totals = state.fit, state.fit.totals / ONE_VOTE
    totals[NO_GOLD] += np.maximum(push, -totals[NO_GOLD] / 2)
    fit.beliefs = state.model.beliefs(totals, crowd_of(state)).astype(np.float32)
    patterns.update_tilts(state)
    gold.calibrate(state)
    state.fit.version += 1


def crowd_of(state: State) -> Crowd:
    return Crowd(state.fit.means, _answers(state), _coverage(state), _is_known(state))


def _answers(state: State) -> np.ndarray:
    """How many votes give each level. The counts take in frozen items, and a group's other shards.

    A careless worker's answers show their habits more than the items, so each worker counts by their information.
    """
    fit, most = state.fit, _COUNTS_SUMMED // state.fit.counts[POOL].size
    chances = np.ones(fit.n_slots)
    if fit.n_slots > most:  # sample the slots in proportion to their votes, so that the busiest are all taken
        sizes = 1 + np.bincount(state.workers["slot"], state.workers["n_votes"], fit.n_slots)
        chances = np.minimum(sizes * most / sizes.sum(), 1)
    slots = np.flatnonzero(np.diff(np.cumsum(chances).astype(np.int64), prepend=0))
    slots = slots[~fit.is_copy[slots]]
    own = fit.counts[slots] - state.carried_counts(slots)  # an earlier job's mix says nothing of this one's
    answers = np.maximum(own.sum(axis=2)[:, :-1], 0) / ONE_VOTE / chances[slots, None]
    weighted = state.model.information(fit.params[slots]) @ answers
    return weighted * answers.sum() / (weighted.sum() or 1)


def _is_known(state: State) -> bool:
    """Whether most votes come from workers who have given others: here, in another shard or in an earlier job."""
    n_votes = state.workers["n_votes"]
    has_others = n_votes > 1
    if state.outside:
        has_others |= state.outside.tallies[state.workers["slot"], N_RATINGS] > 0
    if state.carried:
        has_others[: state.carried.n_workers] = True
    return bool(2 * n_votes[has_others].sum() > n_votes.sum())


def _coverage(state: State) -> float:
    """The fraction of the rated items that a typical vote's worker has rated. It is near 1 on a panel."""
    n_carried = state.carried.n_workers if state.carried else 0  # few of them may take part in this job
    if state.ledger.n_workers - n_carried > _LARGEST_PANEL:
        return 0.0
    n_votes = state.workers["n_votes"].astype(np.float64)  # votes on frozen items are still counted there
    rows = state.spread_rows(_ITEMS_SAMPLED)
    is_rated = state.ledger.answers[rows[state.items["listed"][rows] != 0]].any(axis=1)  # some have only gold
    n_items = state.ledger.n_listed * is_rated.sum() / max(len(is_rated), 1) + state.lengths()["frozen"]
    return min(float(n_votes @ n_votes / max(n_votes.sum() * n_items, 1)), 1.0)
