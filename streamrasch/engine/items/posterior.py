"""From an item's votes to its posterior. Everything that reads an item out goes through `posterior`.

Votes are summed anew at each reading, under the workers' present tables. The E step's running sum has each vote
as its table was when it came, and every M step moves the tables. So that sum would make a posterior depend on
when its item was last recomputed, and it does not yet count a family of copies as one.
"""

import numpy as np

from streamrasch.engine.kernels.arrays import COUNTED, OUT
from streamrasch.engine.kernels.responsibilities import VOTE_COPY, Chosen, sum_items
from streamrasch.engine.state.parts import FOLDS
from streamrasch.engine.state.state import State, in_count_units
from streamrasch.model.base import Evidence, Posteriors
from streamrasch.model.calibration import calibrated
from streamrasch.model.predictions import factors, with_predictions
from streamrasch.model.worker_kernels import CrowdSums, fit_workers

#: An item with more votes than this is read from the running sum all the same. No one worker can move it much,
#: and the next sweep brings it up to date.
MOST_VOTES_TO_SUM = 1_000
_CELLS_AT_ONCE = 1_000_000  # of copied counts, which are large on a long scale
_STEPS_WITHOUT_ITEMS = 2


def posterior(state: State, evidence: Evidence, calibration: np.ndarray | None = None) -> Posteriors:
    """What the crowd makes of some items, times their predictions, and corrected by what gold has shown.

    `calibration` has other weights than the fit's, or is `UNCALIBRATED`.
    """
    believed = state.model.readout(state.fit.beliefs, evidence)._replace(votes=evidence.votes[:, :-1])
    if evidence.factor is not None:
        believed = with_predictions(believed, evidence.factor)
    weights = state.fit.calibration if calibration is None else calibration
    return believed._replace(probs=calibrated(weights, believed.probs, believed.votes))


def evidence_of(state: State, rows: np.ndarray) -> Evidence:
    """What the votes and predictions say of these items, under the present fit. It changes nothing in the state."""
    return evidence_and_votes(state, rows)[0]


def evidence_and_votes(state: State, rows: np.ndarray, of_busy: int = 0) -> tuple[Evidence, np.ndarray]:
    """The same, with a VOTE_COPY of each vote, newest first. A busy item gives only its newest `of_busy`."""
    lengths, stretches = state.ledger.items["length"][rows], state.stretches
    is_busy = lengths > MOST_VOTES_TO_SUM
    starts = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(np.where(is_busy, of_busy, lengths), out=starts[1:])
    loglik = np.empty((len(rows), state.model.n_states), np.float32)
    votes = np.empty((len(rows), state.scale.size + 1), np.float32)
    chosen = with_room(rows.astype(np.int32), starts, 0)
    sum_items(state.store, chosen, loglik, votes)
    if is_busy.any():
        loglik[is_busy], votes[is_busy] = state.fit.loglik[rows[is_busy]], state.ledger.answers[rows[is_busy]]
    tilt = stretches.tilts[stretches.of(rows)] if stretches.n_ended else 0.0
    return Evidence(loglik, votes, tilt, _factors_of(state, rows)), chosen.votes


def _factors_of(state: State, rows: np.ndarray) -> np.ndarray | None:
    """A prediction counts only once a vote has given its item a level."""
    part = state.predictions
    if not (part and part.n_versions and state.descriptions):
        return None
    described, factor = state.descriptions.of_item[rows], np.ones((len(rows), state.scale.size))
    counts = (part.order[described] > 0) & state.ledger.answers[rows, :-1].any(axis=1)
    factor[counts] = factors(part.versions, part.order[described[counts]], part.probs[described[counts]])
    return factor


def vote_weights(votes: np.ndarray) -> np.ndarray:
    """What each VOTE_COPY counts for in its item's evidence."""
    return (votes["standing"] != OUT) / np.maximum(votes["family_size"], 1).astype(np.float32)


def with_room(items: np.ndarray, starts: np.ndarray, n_states: int) -> Chosen:
    change, moved = np.empty((len(items), n_states), np.float32), np.empty(len(items), np.int32)
    return Chosen(items, starts, np.empty(starts[-1], VOTE_COPY), change, moved)


# Gold reaches its own item's posterior by two ways: it teaches the item's workers, and it calibrates the job.
# The rest of this file holds it out.


def evidence_from_other_items(state: State, rows: np.ndarray) -> Evidence:
    """The items' evidence, from copies of their workers that are refitted without all of these items."""
    evidence, votes = evidence_and_votes(state, rows)
    votes = votes[votes["standing"] != OUT]
    slots, copy = np.unique(votes["slot"], return_inverse=True)
    counted = state.fit.responsibilities[rows[votes["position"]]] * (votes["standing"] == COUNTED)[:, None]
    _reread(state, evidence, votes, slots, copy, -counted.astype(np.int64), _STEPS_WITHOUT_ITEMS)
    return evidence


def held_out_confidence(state: State, rows: np.ndarray) -> np.ndarray:
    """These gold items' confidence, as each would be without its own gold, whichever others are read with it.

    It decides when they stop. A fit that had seen their gold would buy more votes for just those that are wrong.
    """
    fit, folds, confidence = state.fit, folds_of(state, rows), np.empty(len(rows))
    for fold in np.unique(folds):
        evidence = _evidence_without_gold(state, rows[folds == fold])
        probs = posterior(state, evidence, fit.calibration + fit.fold_shifts[fold]).probs
        confidence[folds == fold] = probs.max(axis=1)
    return confidence


def folds_of(state: State, rows: np.ndarray) -> np.ndarray:
    return (state.item_ids.hashes(rows) % FOLDS).astype(np.intp)


def _evidence_without_gold(state: State, rows: np.ndarray) -> Evidence:
    """Each vote is read by a copy of its worker, refitted to the crowd's view of this item in place of its gold."""
    fit, (evidence, votes) = state.fit, evidence_and_votes(state, rows)
    votes, step = votes[votes["standing"] == COUNTED], max(_CELLS_AT_ONCE // fit.counts[0].size, 1)
    change = in_count_units(state.model.state_probs(fit.beliefs, evidence)) - fit.responsibilities[rows]
    for some in np.split(votes, range(step, len(votes), step)):
        _reread(state, evidence, some, some["slot"], np.arange(len(some)), change[some["position"]], 1)
    return evidence


def _reread(
    state: State,
    evidence: Evidence,
    votes: np.ndarray,
    slots: np.ndarray,
    copy: np.ndarray,
    change: np.ndarray,
    n_steps: int,
) -> None:
    """Change `evidence` to what refitted copies of these slots make of the votes.

    Vote `i` belongs to `slots[copy[i]]`, and first adds `change[i]` to that copy's counts.
    """
    model, fit, cell = state.model, state.fit, (copy, votes["answer"])
    counts, params, tables = fit.counts[slots], fit.params[slots], fit.tables[slots]
    np.add.at(counts, cell, change)
    before, every, unused = tables[cell], np.arange(len(slots)), CrowdSums.zeros(len(fit.means))
    for _ in range(n_steps):
        fit_workers(model.logits, model.precision, fit.means, every, counts, params, tables, unused)
    np.add.at(evidence.loglik, votes["position"], (tables[cell] - before) * vote_weights(votes)[:, None])
