"""Fitting the calibration to the job's gold: this state's own, the frozen items', and the other shards'.

Each gold item is taken as a *case*, which `model/calibration.py` defines.
"""

import numpy as np

from streamrasch.core.events import Sample
from streamrasch.engine.items.posterior import evidence_of, folds_of, posterior
from streamrasch.engine.state.parts import FROZEN, SHARDS
from streamrasch.engine.state.state import State
from streamrasch.model.base import FIRST_GOLD, GOLD_LEVELS
from streamrasch.model.calibration import (
    UNCALIBRATED,
    case_type,
    fit_weights,
    most_cases,
    new_cases,
    rank_cases,
    thinned,
)

_ITEMS_TO_RANK_AMONG = 500


def fit_calibration(state: State) -> tuple[np.ndarray, np.ndarray]:
    """The weights from all the gold, and how they differ without each fold that has an item in the queue."""
    fit, rows, n_levels = state.fit, _live_rows(state), state.scale.size
    cases, shifts = (
        np.append(_cases_of(state, rows), state.cases_from(FROZEN, SHARDS)),
        np.zeros_like(fit.fold_shifts),
    )
    if not len(cases):
        return np.zeros_like(fit.calibration), shifts
    folds = np.append(folds_of(state, rows), np.full(len(cases) - len(rows), -1))
    is_in_queue = state.ledger.answers[rows].sum(axis=1) < state.settings.max_ratings
    needed = np.unique(folds[: len(rows)][is_in_queue & (state.items["sample"][rows] == Sample.RANDOM)])
    cases, folds = thinned(cases, n_levels), thinned(folds, n_levels)
    weights = fit_weights(cases, fit.calibration)
    for fold in needed:
        shifts[fold] = fit_weights(cases[folds != fold], fit.calibration + fit.fold_shifts[fold]) - weights
    return weights, shifts


def own_cases(state: State) -> np.ndarray:
    """Those of this shard, frozen ones included."""
    return thinned(np.append(state.cases_from(FROZEN), _cases_of(state, _live_rows(state))), state.scale.size)


def frozen_cases_after(state: State, freezing: np.ndarray) -> np.ndarray:
    """Once the items of this mask have frozen too. The oldest cases give way to theirs."""
    new = _cases_of(state, _usable(state, np.flatnonzero(freezing & (state.items["gold"] != 0))))
    return np.append(state.cases_from(FROZEN), new)[-most_cases(state.scale.size) :]


def _live_rows(state: State) -> np.ndarray:
    has_gold = state.fit.totals[GOLD_LEVELS].any()  # this spares most jobs a pass over their items
    return _usable(state, np.flatnonzero(state.items["gold"] if has_gold else []))


def _usable(state: State, rows: np.ndarray) -> np.ndarray:
    """Of these gold items, the ones that can calibrate: rated, on the scale, and not picked."""
    items, n_levels = state.items[rows], state.scale.size
    usable = (
        (items["gold"] < FIRST_GOLD + n_levels)
        & (items["sample"] != Sample.PICKED)
        & state.model.is_calibrated
    )
    return thinned(rows[usable & state.ledger.answers[rows, :n_levels].any(axis=1)], n_levels)


def _cases_of(state: State, rows: np.ndarray) -> np.ndarray:
    if not len(rows):
        return np.zeros(0, case_type(state.scale.size))
    crowd, items = posterior(state, evidence_of(state, rows), UNCALIBRATED), state.items[rows]
    cases = new_cases(crowd.probs, crowd.votes, items["gold"] - FIRST_GOLD, items["sample"])
    if (cases["sample"] == Sample.UNMARKED).any():
        others = state.spread_rows(_ITEMS_TO_RANK_AMONG)
        others = others[state.ledger.answers[others, :-1].any(axis=1)]
        rank_cases(
            cases, posterior(state, evidence_of(state, others if len(others) else rows), UNCALIBRATED).probs
        )
    return cases
