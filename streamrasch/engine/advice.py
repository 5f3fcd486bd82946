"""Answers for whoever runs the job: why an item got its label, and whether the crowd can reach the target."""

import numpy as np

from streamrasch.engine.kernels.arrays import NO_GOLD, OUT, POOL
from streamrasch.engine.labels import GOLD, OFF_SCALE, UNRATED, names_of, read, readout
from streamrasch.engine.recomputing import current_evidence
from streamrasch.engine.state import State
from streamrasch.engine.tables import Table
from streamrasch.model.base import Evidence, Levels

MAX_EXPLAINED = 1_000  # an item's newest votes
# The target is out of reach if, among so many items, there are enough finished ones and too few reach it.
# The easiest items finish first, so those must also be a good part of all.
_ITEMS_SAMPLED, _ENOUGH_FINISHED, _TOO_FEW_REACH = 3_000, 50, 0.2
_GOOD_PART = 0.5


def explain(state: State, item: int) -> Table:
    """Each vote, oldest first, with how the item would differ without it."""
    scale, rows = state.scale, list[int]()
    row = state.items["newest_vote"][item]
    while row and len(rows) < MAX_EXPLAINED:
        rows.append(row)
        row = state.votes["next_of_item"][row]
    votes = state.votes[np.array(rows[::-1], np.intp)]
    votes = votes[votes["answer"] >= 0]
    votes = votes[np.argsort(votes["ts"], kind="stable")]
    in_force = votes["standing"] != OUT

    # The first row is the item as it is, and each other row lacks one vote.
    weights = np.append(0, _weights(state.workers["copied"][votes["worker_row"]], in_force))[:, None]
    slots, answers = (
        np.append(POOL, state.workers["slot"][votes["worker_row"]]),
        np.append(0, votes["answer"]),
    )
    whole = current_evidence(state, np.array([item]))
    loglik = whole.loglik - weights * state.fit.tables[slots, answers]
    counts = np.maximum(whole.votes - weights * np.eye(scale.size + 1)[answers], 0)
    values = readout(state, Evidence(loglik.astype(np.float32), counts.astype(np.float32), whole.tilt))
    if isinstance(values, Levels):
        location, belief = values.probs @ scale.values, values.probs[:, values.probs[0].argmax()]
    else:
        location, belief = values.score, np.full(len(answers), np.nan)
    weight = in_force & (
        state.items["gold"][item] == NO_GOLD or not state.model.has_levels
    )  # gold outranks votes
    return {
        "worker": state.worker_ids.texts(votes["worker_row"]),
        "label": names_of((*scale.names, "dont_know"), votes["answer"]),
        "ts": votes["ts"].copy(),
        "in_force": in_force,
        "shift": (location[0] - location[1:]).astype(np.float64) * weight,
        "support": (belief[0] - belief[1:]).astype(np.float64) * weight,
    }


def _weights(families: np.ndarray, in_force: np.ndarray) -> np.ndarray:
    """How much each of an item's votes counts. The votes of a family of copies count as one."""
    sizes = (families[:, None] == families[in_force & (families > 0)]).sum(axis=1)
    return in_force / np.maximum(sizes, 1)


def reachable_confidence(state: State) -> float | None:
    """The median confidence of the finished items, if the target is out of the crowd's reach."""
    if not state.model.has_levels:
        return None
    rows = state.spread_rows(_ITEMS_SAMPLED)
    reading = read(state, rows[state.items["listed"][rows] != 0])
    is_the_crowds = ~np.isin(reading.status, [GOLD, OFF_SCALE, UNRATED])
    confidence = 1 - reading.doubt[reading.finished & is_the_crowds]
    enough = max(_ENOUGH_FINISHED, _GOOD_PART * is_the_crowds.sum())
    if len(confidence) < enough or np.mean(confidence >= state.settings.target) >= _TOO_FEW_REACH:
        return None
    return float(np.median(confidence))


def out_of_reach(target: float, reachable: float, setting: str = "--target") -> str:
    """What to tell the user when `reachable_confidence` gives a figure."""
    shown = np.floor(100 * reachable) / 100  # rounded down, or it might seem to equal the target
    return (
        f"this crowd seldom reaches the {setting} of {target:g}: its finished items have a median confidence "
        f"of {shown:.2f}. It may be better than it seems, which some random gold would show. If there is some "
        f"already, lower {setting}"
    )
