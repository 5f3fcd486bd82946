"""Fitting the weight of a classifier's predictions: to this state's items, the frozen ones, and the other shards'.

Each is taken as a *trial*, which `model/predictions.py` defines. Nothing here reaches the workers' fit, so they
cannot learn the classifier's mistakes.
"""

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.engine.items.posterior import evidence_of
from streamrasch.engine.state.parts import FIRST_PERIOD, LONGEST_PERIOD
from streamrasch.engine.state.state import State
from streamrasch.engine.update.calibrate import fit_calibration
from streamrasch.model.base import FIRST_GOLD, Evidence
from streamrasch.model.predictions import (
    NO_TRUTH,
    chosen,
    crowd_view,
    fit_versions,
    merged,
    most_trials,
    trial_type,
)


def is_weighing_due(state: State) -> bool:
    """So many predictions have changed that the weight cannot wait for the next M step or settling."""
    return bool(state.predictions and state.predictions.n_unweighed >= state.predictions.period)


def weigh_predictions(state: State, is_at_rest: bool = False) -> None:
    """A burst of predictions after a rest may be a retraining, so it is weighed soon, and then ever more seldom."""
    if not (part := state.predictions):
        return
    if is_at_rest or is_weighing_due(state):
        part.period = FIRST_PERIOD if is_at_rest else min(2 * part.period, LONGEST_PERIOD)
    part.n_unweighed = 0
    trials = merged([own_trials(state), part.of_shards], most_trials(state.scale.size))
    versions = fit_versions(trials) if len(trials) or part.order.any() else part.versions[:0]
    if versions.tobytes() != part.versions.tobytes():
        part.versions, part.n_versions = versions, len(versions)
        state.fit.calibration, state.fit.fold_shifts = fit_calibration(state)  # it corrects the product
        state.fit.version += 1


def own_trials(state: State, among: np.ndarray | bool = True) -> np.ndarray:
    """Those of this shard's frozen items, and of the other items in this mask."""
    part, n_levels = state.predictions, state.scale.size
    assert part
    if not state.descriptions:
        return part.frozen
    items, described = state.items, state.descriptions.of_item[: state.ledger.n_items]
    rows = np.flatnonzero(among & (part.order[described] > 0) & (items["length"] > 0))
    is_drawn = (items["sample"][rows] == Sample.RANDOM) & (items["gold"][rows] < FIRST_GOLD + n_levels)
    at = chosen(part.order[described[rows]], is_drawn, most_trials(n_levels))
    at = at[state.ledger.answers[rows[at], :n_levels].any(axis=1)]
    rows, is_drawn = rows[at], is_drawn[at]

    trials, after = np.zeros(len(rows), trial_type(n_levels)), evidence_of(state, rows)
    trials["order"], trials["prediction"] = part.order[described[rows]], part.probs[described[rows]]
    before = Evidence(np.zeros_like(after.loglik), np.zeros_like(after.votes), after.tilt)
    trials["prior"], trials["crowd"] = (
        crowd_view(state.model, state.fit.beliefs, x) for x in (before, after)
    )
    trials["truth"] = np.where(is_drawn, items["gold"][rows] - FIRST_GOLD, NO_TRUTH)
    return merged([part.frozen, trials], most_trials(n_levels))


def keep_trials(state: State, freezing: np.ndarray) -> None:
    """Of the items in this mask, which are about to leave memory."""
    if part := state.predictions:
        part.frozen = own_trials(state, freezing)
        part.n_frozen = len(part.frozen)
