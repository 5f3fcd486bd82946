"""Each rater's severity where items have scores, with its standard error."""

import numpy as np

from streamrasch.core.errors import InputError
from streamrasch.core.tables import Table
from streamrasch.engine.items.posterior import evidence_and_votes
from streamrasch.engine.kernels.arrays import OUT, POOL
from streamrasch.engine.state.state import State
from streamrasch.model.worker_kernels import ONE_VOTE

_ITEMS_TO_READ, _WORKERS_AT_ONCE = 50_000, 256
_MOST_LOST = 0.9


def severities(state: State, rows: np.ndarray) -> Table:
    """`worker,severity,severity_se` for these workers. A worker with no ratings has NaN.

    Severity is the mean of a rater's thresholds, less that of the average rater, in the unit of the scores. It is
    above 0 for a harsh rater.
    """
    if state.model.has_levels:
        raise InputError(
            f"only a model that gives scores has severities, and {state.model.name} gives levels"
        )
    slots = state.workers["slot"][rows]
    is_fitted = (slots != POOL) & state.fit.counts[slots, :-1].any(axis=(1, 2))
    severity, error = np.full((2, len(rows)), np.nan)
    if len(slots := slots[is_fitted]):
        own = state.model.thresholds(state.fit.params[slots]).mean(axis=1)
        lost, parts = _lost_information(state), np.array_split(slots, len(slots) // _WORKERS_AT_ONCE + 1)
        variance = np.concatenate([_variances(state, part, lost[part]) for part in parts])
        severity[is_fitted] = own - own.mean()
        error[is_fitted] = np.sqrt(variance * (1 - 2 / len(own)) + variance.mean() / len(own))
    return {"worker": state.worker_ids.texts(rows), "severity": severity, "severity_se": error}


def _answer_probs(state: State, slots: np.ndarray | slice) -> np.ndarray:
    """[slots, K, S]"""
    return np.exp(state.fit.tables[slots, :-1])


def _lost_information(state: State) -> np.ndarray:
    """For each slot, the part of its ratings' information that is spent on finding the items' scores.

    A rating whose answer has the variance v tells v about its rater if the score is known. If the score has the
    standard error s, it tells v - v² s² (Louis, 1982).
    """
    model, n_slots, levels = state.model, state.fit.n_slots, np.arange(state.scale.size, dtype=np.float32)
    evidence, votes = evidence_and_votes(state, state.spread_rows(_ITEMS_TO_READ))
    votes = votes[(votes["standing"] != OUT) & (votes["answer"] < state.scale.size)]
    posterior = model.state_probs(state.fit.beliefs, evidence)
    of_score = posterior @ model.position**2 - (posterior @ model.position) ** 2
    probs, slot, item = _answer_probs(state, slice(n_slots)), votes["slot"], votes["position"]
    of_answer = (levels**2 @ probs - (levels @ probs) ** 2)[slot, posterior.argmax(axis=1)[item]]
    whole, lost = (np.bincount(slot, part, n_slots) for part in (of_answer, of_answer**2 * of_score[item]))
    return np.clip(lost / np.where(whole > 0, whole, np.inf), 0, _MOST_LOST)


def _variances(state: State, slots: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """The posterior variance of each slot's mean threshold, from the curvature at its biases."""
    n_levels, probs = state.scale.size, _answer_probs(state, slots).astype(np.float64)
    expected = probs * state.fit.counts[slots, :-1].sum(axis=1, keepdims=True) / ONE_VOTE
    information = expected.sum(axis=2)[:, :, None] * np.eye(n_levels) - expected @ probs.transpose(0, 2, 1)
    # A score can only be mistaken for a shift of all the thresholds alike, so only that direction loses.
    shift = np.arange(n_levels)
    along = information @ shift
    information -= (lost / (along @ shift))[:, None, None] * along[:, :, None] * along[:, None, :]
    to_mean = state.model.thresholds(np.eye(n_levels)).mean(axis=1)
    return np.linalg.solve(information + state.model.precision, to_mean) @ to_mean
