"""The M step: items give responsibilities, those give the workers' counts, and the counts give the parameters.

It is incremental EM, so there is no learning rate. Each step has a fixed budget, so that a rating costs the same in
a crowd of any size. Settling is made of the same updates.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamrasch.engine.items.posterior import MOST_VOTES_TO_SUM, with_room
from streamrasch.engine.kernels.arrays import POOL
from streamrasch.engine.kernels.responsibilities import (
    AFFORDABLE,
    CHANGED_ONLY,
    Priors,
    choose_items,
    list_workers,
    recompute_items,
    replace_counts,
)
from streamrasch.engine.state.parts import EARLIER_JOB, FIRST_PERIOD, FROZEN, LONGEST_PERIOD, N_RATINGS, Fit
from streamrasch.engine.state.state import State
from streamrasch.engine.update.calibrate import fit_calibration
from streamrasch.engine.update.patterns import fit_tilts, update_patterns
from streamrasch.engine.update.slots import first_slots, give_slots, slots_of
from streamrasch.engine.update.watch import review_some
from streamrasch.engine.update.weigh import weigh_predictions
from streamrasch.jit.threads import on_two_threads
from streamrasch.model.base import NO_GOLD, Crowd, Model
from streamrasch.model.worker_kernels import ONE_VOTE, CrowdSums, fill_tables, fit_workers, step_means

# One step's budget. While the period is short it covers everything that changed, and more.
_CHANGED_VOTES = 16_384
_OLDER_VOTES = 4_096
_WORKERS = 384
_WORKER_CELLS = 10_000_000  # on a long scale, this allows fewer workers

_PERIODS_IN_HISTORY = 8  # the next M step is due once the changes so far have grown by an eighth
# A large job that will settle before it is read takes one M step in this many. More would not shorten the settling.
_ONE_STEP_IN = 4
_NEWCOMER_VOTES = 4  # added to a worker's votes, so that one vote alone does not count as a large change
_SEARCH_AFTER = 0.5  # how much the changes must grow before an M step looks for patterns again
_LARGEST_PANEL = 4_096  # workers
_ITEMS_SAMPLED, _WORKERS_SAMPLED = 3_000, 20_000
_COUNTS_SUMMED = 4_000_000  # cells; the slots of a larger crowd are sampled

CELLS_WORTH_A_THREAD = 600_000  # a cell is a vote times a state; these take a few milliseconds
MOVED_UNIT = 2 * ONE_VOTE  # moving all of an item takes one vote from some states, and gives it to others


def m_step(state: State) -> None:
    schedule = state.schedule
    if not (state.will_settle and schedule.period == LONGEST_PERIOD and schedule.m_steps % _ONE_STEP_IN):
        _step(state)
    schedule.m_steps += 1
    schedule.n_recent = 0
    schedule.period = min(max(schedule.n_changes // _PERIODS_IN_HISTORY, FIRST_PERIOD), LONGEST_PERIOD)


def _step(state: State) -> None:
    schedule, n_items = state.schedule, state.ledger.n_items
    update_patterns(state, _SEARCH_AFTER)
    random = np.random.default_rng(schedule.m_steps)
    changed = random.permutation(schedule.recent[: schedule.n_recent])
    older = random.choice(n_items, min(n_items, _OLDER_VOTES // 2), replace=False)
    most_workers = min(_WORKERS, _WORKER_CELLS // cost_of_a_slot(state.fit))

    first = update_responsibilities(state, changed, CHANGED_ONLY, _CHANGED_VOTES)
    second = update_responsibilities(state, older, AFFORDABLE, _OLDER_VOTES)
    active = _workers_of(state, first.votes)
    review_some(state, active)
    workers = np.append(active, _workers_of(state, second.votes))
    update_workers(state, most_changed(state, workers, most_workers))
    update_beliefs(state)
    weigh_predictions(state)


# The items


class Recomputed(NamedTuple):
    n_rows: int  # how many of the given rows the budget reached
    votes: np.ndarray  # VOTE_COPY, of the items that were recomputed
    moved: int  # the probability that moved, summed over the items, in units of MOVED_UNIT
    moved_by_votes: int  # the part of that in items whose votes had changed


def update_responsibilities(state: State, rows: np.ndarray, which: int, budget: int) -> Recomputed:
    """Recompute items in order, and replace their part of the counts, until `budget` votes are spent."""
    model, store, most = state.model, state.store, min(len(rows), budget)
    items, starts, is_new = np.empty(most, np.int32), np.empty(most + 1, np.int64), np.empty(most, np.bool_)
    n_rows, n = choose_items(store, rows.astype(np.int32, copy=False), which, budget, items, starts, is_new)
    chosen = with_room(items[:n], starts[: n + 1], model.n_states)
    # A busy item is read from the sum that is stored here.
    state.fit.version += int(np.sum(np.diff(chosen.starts) > MOST_VOTES_TO_SUM))
    cuts = 0, int(np.searchsorted(chosen.starts, len(chosen.votes) // 2)), n
    worthwhile = len(chosen.votes) * model.n_states > CELLS_WORTH_A_THREAD
    priors, n_answers = _priors(state), len(model.logits.base)

    def recompute(half: int) -> None:
        recompute_items(store, model.targets, priors, n_answers, chosen, cuts[half], cuts[half + 1])

    def replace(half: int) -> None:
        replace_counts(store, chosen, half, np.empty(len(chosen.votes), np.int32))

    on_two_threads(recompute, worthwhile)
    on_two_threads(replace, worthwhile)
    return Recomputed(n_rows, chosen.votes, int(chosen.moved.sum()), int(chosen.moved[is_new[:n]].sum()))


def _priors(state: State) -> Priors:
    stretches, n = state.stretches, state.stretches.n_ended
    log_priors = state.model.log_prior(state.fit.beliefs) + stretches.tilts[: n + 1]
    return Priors(stretches.stops[:n], log_priors, 1 - stretches.discounts[: n + 1])


def _workers_of(state: State, votes: np.ndarray) -> np.ndarray:
    """Those of these copied votes, each once."""
    workers = np.empty(len(votes), np.int32)
    return workers[: list_workers(state.store, votes, workers)]


# The workers


def most_changed(state: State, workers: np.ndarray, most: int) -> np.ndarray:
    """Those of these workers whose counts changed most since their last fit, for their size, each once."""
    records = state.ledger.workers
    n_votes = records["n_votes"][workers]
    fittable = (n_votes >= state.model.min_votes) | (records["slot"][workers] != POOL)
    workers, n_votes = workers[fittable], n_votes[fittable]
    if len(workers) > most:
        change = records["unfitted"][workers] / (n_votes + _NEWCOMER_VOTES)
        workers = workers[change >= np.partition(change, -most)[-most]][:most]
    return np.unique(workers)


def update_workers(state: State, workers: np.ndarray) -> None:
    """One joint Newton step for these workers, the pool and the crowd's means."""
    fit, records = state.fit, state.ledger.workers
    give_slots(state, workers)
    records["unfitted"][workers] = 0
    slots = np.append(POOL, slots_of(state, workers))
    sums = CrowdSums.zeros(len(fit.means))
    # The slots that are not fitted now are *held*, and still pull on the means. Some never do.
    held_apart = np.setdiff1d(np.flatnonzero(fit.has_no_say[: fit.n_slots]), slots)
    held_total = fit.params_total - fit.params[np.append(slots, held_apart)].sum(axis=0)
    n_fitted, n_held = np.sum(~fit.has_no_say[slots]), fit.n_slots - len(slots) - len(held_apart)
    step_slots(state.model, fit, slots, sums)
    fit.means = step_means(state.model, fit.means, sums, n_fitted, n_held, held_total)


def step_slots(model: Model, fit: Fit, slots: np.ndarray, sums: CrowdSums) -> np.ndarray:
    """Take a Newton step for each slot, adding to `sums` unless it has no say. Returns the steps."""
    slots, before = slots.astype(np.int64, copy=False), fit.params[slots]
    own_sums = sums, CrowdSums.zeros(len(fit.means))

    def fit_some(some: np.ndarray, into: CrowdSums, centre: np.ndarray = fit.means) -> None:
        fit_workers(model.logits, model.precision, centre, some, fit.counts, fit.params, fit.tables, into)

    _by_halves(fit, slots[~fit.has_no_say[slots]], lambda half, some: fit_some(some, own_sums[half]))
    for total, second_half in zip(*own_sums, strict=True):
        total += second_half
    if len(apart := slots[fit.has_no_say[slots]]):
        is_later, unused = fit.previous[apart] > 0, CrowdSums.zeros(len(fit.means))
        fit_some(apart[~is_later], unused)
        for slot in apart[is_later]:  # a later era's prior is centred on the one before
            fit_some(np.array([slot]), unused, fit.params[fit.previous[slot]])
    steps = fit.params[slots] - before
    fit.params_total += steps.sum(axis=0)
    fit.version += 1
    return steps


def _by_halves(fit: Fit, slots: np.ndarray, work: Callable[[int, np.ndarray], None]) -> None:
    halves = slots[: len(slots) // 2], slots[len(slots) // 2 :]
    on_two_threads(
        lambda half: work(half, halves[half]), len(slots) * cost_of_a_slot(fit) > CELLS_WORTH_A_THREAD
    )


def cost_of_a_slot(fit: Fit) -> int:
    """Fitting one takes about as long as recomputing this many cells, which are votes times states."""
    return fit.tables[POOL].size * (8 + len(fit.means) // 16)


def shift_slots(model: Model, fit: Fit, slots: np.ndarray, shifts: np.ndarray) -> None:
    fit.params[slots] += shifts
    fit.params_total += shifts.sum(axis=0, dtype=np.float64)
    _by_halves(fit, slots, lambda _, some: fill_tables(model.logits, fit.params, some, fit.tables))


# The crowd


def update_beliefs(state: State, push: np.ndarray | float = 0.0) -> None:
    """All that is learned of the job as a whole. Each estimate rests on the one before.

    `push` is added to the totals of the items without gold, but never takes away more than half.
    """
    fit, stretches, totals = state.fit, state.stretches, state.fit.totals / ONE_VOTE
    totals[NO_GOLD] += np.maximum(push, -totals[NO_GOLD] / 2)
    fit.beliefs = state.model.beliefs(totals, CrowdOf(state)).astype(np.float32)
    stretches.tilts[: stretches.n_ended] = fit_tilts(state)
    fit.calibration, fit.fold_shifts = fit_calibration(state)
    fit.version += 1


class CrowdOf(Crowd):
    """Each figure is worked out only if the model asks for it, and from a sample if the crowd is large."""

    def __init__(self, state: State) -> None:
        self._state, self.means = state, state.fit.means

    @cached_property
    def answers(self) -> np.ndarray:  # type: ignore[override]
        """The counts take in frozen items, and a group's other shards.

        A careless worker's answers show their habits more than the items, so each worker counts by their information.
        """
        state, fit = self._state, self._state.fit
        chances, most = np.ones(fit.n_slots), _COUNTS_SUMMED // fit.counts[POOL].size
        if (
            fit.n_slots > most
        ):  # sample the slots in proportion to their votes, so that the busiest are all taken
            sizes = 1 + np.bincount(state.workers["slot"], state.workers["n_votes"], fit.n_slots)
            chances = np.minimum(sizes * most / sizes.sum(), 1)
            chances[fit.previous[fit.previous > 0]] = 1  # those of past eras, whose sizes are not known
        slots = np.flatnonzero(np.diff(np.cumsum(chances).astype(np.int64), prepend=0))
        first = first_slots(fit, slots)
        slots, first = slots[~fit.has_no_say[first]], first[~fit.has_no_say[first]]
        own = fit.counts.take(slots, axis=0)
        if EARLIER_JOB in state.elsewhere:  # its mix says nothing of this job's
            own -= state.counts_from(slots, EARLIER_JOB)
        answers, is_later = np.einsum("was->wa", own)[:, :-1], slots != first  # thrice as fast as `sum`
        # A later era counts with what its worker would have answered in their first, so the mix follows only the items.
        probs = np.exp(fit.tables[first[is_later], :-1])
        answers[is_later] = np.einsum("was,ws->wa", probs, own[is_later].sum(axis=1))
        answers = np.maximum(answers, 0) / ONE_VOTE / chances[slots, None]
        weighted = state.model.information(fit.params[first]) @ answers
        return answers.sum() * (weighted / (weighted.sum() or 1) + self._lone_answers())

    def _lone_answers(self) -> np.ndarray:
        """The answers on items with one vote, which the counts lack, for each answer that they have.

        An item often gets a second vote because of its first, so the counts alone would show that choice as the mix.
        Before the first such item and after the last, nothing was chosen, and the items may be a batch of their own.
        """
        rows = self._state.spread_rows(_ITEMS_SAMPLED)
        votes = self._state.ledger.answers.take(rows, axis=0).astype(np.float64)
        n_votes = votes @ np.ones(votes.shape[1])
        is_lone = (n_votes == 1) & (self._state.items["gold"][rows] == NO_GOLD)
        n_with_more = np.cumsum(n_votes > 1)
        is_passed_over = is_lone & (n_with_more > 0) & (n_with_more < n_with_more[-1:])
        return (is_passed_over @ votes)[:-1] / max((~is_lone @ votes)[:-1].sum(), 1)

    @cached_property
    def coverage(self) -> float:  # type: ignore[override]
        state, ledger = self._state, self._state.ledger
        earlier = state.elsewhere.get(EARLIER_JOB)  # few of its workers may take part in this one
        if ledger.n_workers - (earlier.n_workers if earlier else 0) > _LARGEST_PANEL:
            return 0.0
        n_votes = state.workers["n_votes"].astype(np.float64)  # votes on frozen items are still counted there
        is_rated = ledger.answers[state.spread_listed_rows(_ITEMS_SAMPLED)].any(axis=1)  # some have only gold
        n_items = ledger.n_listed * is_rated.sum() / max(len(is_rated), 1) + ledger.n_frozen
        return min(float(n_votes @ n_votes / max(n_votes.sum() * n_items, 1)), 1.0)

    @cached_property
    def is_known(self) -> bool:  # type: ignore[override]
        """A worker's other votes may be here, in another shard or in an earlier job."""
        state, ledger = self._state, self._state.ledger
        step = 1 + ledger.n_workers // _WORKERS_SAMPLED
        lone = step * np.flatnonzero(state.workers["n_votes"][::step] == 1)
        for source in state.elsewhere.keys() - {FROZEN}:  # `n_votes` has the frozen ones
            lone = lone[state.elsewhere[source].statistics[lone, N_RATINGS] == 0]
        return 2 * step * len(lone) < ledger.n_in_force + ledger.n_frozen_votes
