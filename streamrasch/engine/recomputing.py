"""Recomputing items from their votes and the workers' present tables."""

from typing import NamedTuple

import numpy as np

from streamrasch.engine.kernels.refresh import (
    VOTE_COPY,
    Chosen,
    Priors,
    choose_items,
    list_workers,
    recompute_items,
    replace_shares,
    sum_items,
)
from streamrasch.engine.state import State
from streamrasch.jit.threads import on_two_threads
from streamrasch.model.base import Evidence
from streamrasch.model.worker_kernels import ONE_VOTE

#: An item with more votes than this is not summed anew each time that it is read. No one worker can move it
#: much, and the next sweep brings it up to date.
MOST_VOTES_TO_SUM = 1_000
CELLS_WORTH_A_THREAD = 600_000  # a cell is a vote times a state; these take a few milliseconds


class Refreshed(NamedTuple):
    n_rows: int  # how many of the given rows the budget reached
    votes: np.ndarray  # VOTE_COPY, of the items that were recomputed
    moved: int  # the probability that moved, summed over the items, in units of MOVED_UNIT
    moved_by_votes: int  # the part of that in items whose votes had changed


MOVED_UNIT = 2 * ONE_VOTE  # moving all of an item takes one vote from some states, and gives it to others


def refresh(state: State, rows: np.ndarray, which: int, budget: int) -> Refreshed:
    """Recompute items in order, and replace their shares of the counts, until `budget` votes are spent."""
    model, store, most = state.model, state.store, min(len(rows), budget)
    items, starts, is_new = np.empty(most, np.int32), np.empty(most + 1, np.int64), np.empty(most, np.bool_)
    n_rows, n = choose_items(store, rows.astype(np.int32, copy=False), which, budget, items, starts, is_new)
    chosen = _with_room(items[:n], starts[: n + 1], model.n_states)
    # A busy item is read from the sum that is stored here.
    state.fit.version += int(np.sum(np.diff(chosen.starts) > MOST_VOTES_TO_SUM))
    cuts = 0, int(np.searchsorted(chosen.starts, len(chosen.votes) // 2)), n
    worthwhile = len(chosen.votes) * model.n_states > CELLS_WORTH_A_THREAD
    priors, n_answers = _priors(state), len(model.logits.base)

    def recompute(half: int) -> None:
        recompute_items(store, model.targets, priors, n_answers, chosen, cuts[half], cuts[half + 1])

    def replace(half: int) -> None:
        replace_shares(store, chosen, half, np.empty(len(chosen.votes), np.int32))

    on_two_threads(recompute, worthwhile)
    on_two_threads(replace, worthwhile)
    return Refreshed(n_rows, chosen.votes, int(chosen.moved.sum()), int(chosen.moved[is_new[:n]].sum()))


def _priors(state: State) -> Priors:
    stretches, n = state.stretches, state.stretches.n_ended
    log_priors = state.model.log_prior(state.fit.beliefs) + stretches.tilts[: n + 1]
    return Priors(stretches.stops[:n], log_priors, 1 - stretches.discounts[: n + 1])


def workers_of(state: State, refreshed: Refreshed) -> np.ndarray:
    """The workers whose counts that changed, each once."""
    workers = np.empty(len(refreshed.votes), np.int32)
    return workers[: list_workers(state.store, refreshed.votes, workers)]


def current_evidence(state: State, rows: np.ndarray) -> Evidence:
    """What the votes say of these items, as the workers' tables are now. It changes nothing in the state."""
    evidence, _ = evidence_and_votes(state, rows)
    return evidence


def evidence_and_votes(state: State, rows: np.ndarray) -> tuple[Evidence, np.ndarray]:
    """The same, with a VOTE_COPY of each vote that was summed."""
    lengths, stretches = state.ledger.items["length"][rows], state.stretches
    is_busy = lengths > MOST_VOTES_TO_SUM
    starts = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(lengths * ~is_busy, out=starts[1:])
    loglik = np.empty((len(rows), state.model.n_states), np.float32)
    votes = np.empty((len(rows), state.scale.size + 1), np.float32)
    chosen = _with_room(rows.astype(np.int32), starts, 0)
    sum_items(state.store, chosen, loglik, votes)
    if is_busy.any():
        loglik[is_busy] = state.fit.loglik[rows[is_busy]]
    tilt = stretches.tilts[stretches.of(rows)] if stretches.n_ended else 0.0
    return Evidence(loglik, votes, tilt), chosen.votes


def _with_room(items: np.ndarray, starts: np.ndarray, n_states: int) -> Chosen:
    change, moved = np.empty((len(items), n_states), np.float32), np.empty(len(items), np.int32)
    return Chosen(items, starts, np.empty(starts[-1], VOTE_COPY), change, moved)
