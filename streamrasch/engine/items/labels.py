"""From an item's posterior to its label and status: whether it needs more votes, and why it got that label."""

from typing import Any, NamedTuple

import numpy as np

from streamrasch.core.descriptions import PREDICTION
from streamrasch.core.events import Sample
from streamrasch.core.tables import Table, concat, names_of
from streamrasch.engine.items.posterior import (
    MOST_VOTES_TO_SUM,
    evidence_and_votes,
    evidence_of,
    held_out_confidence,
    posterior,
    vote_weights,
)
from streamrasch.engine.kernels.arrays import OUT, POOL
from streamrasch.engine.state.state import State
from streamrasch.jit.threads import on_two_threads
from streamrasch.model.base import FIRST_GOLD, NO_GOLD, Posteriors
from streamrasch.model.predictions import version_of

STATUSES = ("gold", "off_scale", "unrated", "done", "needs_expert", "open")
GOLD, OFF_SCALE, UNRATED, DONE, NEEDS_EXPERT, OPEN = range(len(STATUSES))

NO_LABEL = 255  # in place of a level's code, for an item that is off the scale or unrated

_VOTES_TO_FINISH = 2
_VALUE_FOR_EACH_VOTE, _MOST_VALUE = 0.025, 0.12
_DONT_KNOWS_TO_FINISH = 3  # one or two can put an item off the scale, and stopping there loses labels
# Two settlings of the same votes give probabilities that differ by up to a fifth of this. See `note_if_complete`.
_SLACK = 0.01
_ITEMS_AT_ONCE = 16_384  # this many stay in the CPU's cache while they are read out
_ITEMS_SAMPLED = 3_000
# The target is out of reach if, among the sampled items, there are enough finished ones and too few reach it.
# The easiest items finish first, so those must also be a good part of all.
_ENOUGH_FINISHED, _TOO_FEW_REACH, _GOOD_PART = 50, 0.2, 0.5


class Reading(NamedTuple):
    """Items as they stand, still in numbers."""

    posteriors: Posteriors
    answers: np.ndarray
    label: np.ndarray  # a level's code, or NO_LABEL
    status: np.ndarray
    doubt: np.ndarray  # 1 - confidence, or the standard error; of the crowd, while gold is unfinished
    finished: np.ndarray


def read(state: State, rows: np.ndarray) -> Reading:
    """It depends on the votes and the present fit, and never on what was read or published before."""
    answers, gold = state.ledger.answers.take(rows, axis=0), state.items["gold"][rows]
    believed = posterior(state, evidence_of(state, rows))
    n_votes, n_dont_know = answers @ np.ones(answers.shape[1], np.int32), answers[:, -1]
    unrated, finished = n_votes == n_dont_know, n_votes >= state.settings.max_ratings
    if not state.model.has_levels:
        status = np.select([unrated, finished], [UNRATED, NEEDS_EXPERT], OPEN).astype(np.uint8)
        return Reading(believed, answers, np.zeros(len(rows), np.uint8), status, believed.se, finished)

    probs, p_off_scale, has_gold = believed.probs, believed.p_off_scale, gold != NO_GOLD
    confidence = probs.max(axis=1)
    # Random gold stands for the other items, so it goes on being rated just as they are.
    is_drawn = state.items["sample"][rows] == Sample.RANDOM
    if (is_open := is_drawn & ~finished).any():
        confidence[is_open] = held_out_confidence(state, rows[is_open])
    finished |= (has_gold & ~is_drawn) | _has_enough_votes(state, believed, confidence, n_votes, n_dont_know)
    if len(pinned := np.flatnonzero(has_gold)):
        truth = gold[pinned] - FIRST_GOLD
        on_scale = truth < state.scale.size
        p_off_scale[pinned] = ~on_scale
        probs[pinned[on_scale]] = np.eye(state.scale.size)[truth[on_scale]]
        confidence[has_gold & finished] = 1
    off_scale = p_off_scale > 0.5
    status = np.select(
        [has_gold, off_scale, unrated, confidence >= state.settings.target, finished],
        [GOLD, OFF_SCALE, UNRATED, DONE, NEEDS_EXPERT],
        OPEN,
    ).astype(np.uint8)
    label = np.where(off_scale | (status == UNRATED), NO_LABEL, probs.argmax(axis=1))
    return Reading(believed, answers, label, status, 1 - confidence, finished)


def _has_enough_votes(
    state: State, believed: Posteriors, confidence: np.ndarray, n_votes: np.ndarray, n_dont_know: np.ndarray
) -> np.ndarray:
    """Whether more crowd ratings are not worth buying, whatever gold says of these items."""
    slack = _slack(state)
    target = state.settings.target - slack
    is_done = (confidence >= target) & (believed.p_off_scale <= 0.5 + slack)
    is_steady = (n_votes >= _VOTES_TO_FINISH) & (believed.value_of_information <= stopping_value(state))
    is_off_scale = (n_dont_know >= _DONT_KNOWS_TO_FINISH) & (believed.p_off_scale >= max(target, 0.5))
    return is_off_scale | ((is_done | is_steady) & (n_votes > n_dont_know))


def stopping_value(state: State) -> float:
    """The value of information at or under which an item is finished.

    It rises with the job's mean votes an item, and faster than the fit tends to drift. That keeps a finished item
    from going back, with no memory of it that a replay would lack. It is rounded, since each change needs a rescan.
    """
    ledger = state.ledger
    depth = max(ledger.most_depth, (ledger.n_votes - 1) / max(ledger.n_items, 1))
    return round(min(_VALUE_FOR_EACH_VOTE * (depth - 1), _MOST_VALUE), 3) + _slack(state)


def _slack(state: State) -> float:
    return _SLACK if 0 < state.schedule.complete_with == state.ledger.n_in_force else 0


def note_if_complete(state: State) -> None:
    """Call this before a ban, so that lifting the ban leaves a complete job complete.

    A queue stops each item as soon as it passes a limit, so some lie just inside one, and the fit never comes back
    exactly to where it was. So the limits get some slack whenever these votes are in force again.
    """
    if not state.schedule.unsettled and read(state, state.spread_listed_rows(_ITEMS_SAMPLED)).finished.all():
        state.schedule.complete_with = state.ledger.n_in_force


def read_table(state: State, rows: np.ndarray) -> Table:
    runs = np.split(rows, range(_ITEMS_AT_ONCE, len(rows), _ITEMS_AT_ONCE))
    parts: list[Table] = [{}] * len(runs)

    def read_out(half: int) -> None:
        parts[half::2] = [item_table(state, run, read(state, run)) for run in runs[half::2]]

    on_two_threads(read_out, len(runs) > 1)
    return parts[0] if len(parts) == 1 else concat(parts)


def item_table(state: State, rows: np.ndarray, reading: Reading) -> Table:
    believed, answers = reading.posteriors, reading.answers.astype(np.int64)
    item = {"item": state.item_ids.texts(rows)}
    dont_know = state.scale.size  # its code comes after the levels'
    counts = {"n_ratings": answers[:, :dont_know].sum(axis=1), "n_dont_know": answers[:, dont_know]}
    if not state.model.has_levels:
        scores = {"score": believed.score.astype(np.float64), "se": believed.se.astype(np.float64)}
        return item | scores | counts | {"finished": reading.finished}
    probs = believed.probs.astype(np.float64, copy=False)
    return {
        **item,
        "label": names_of((*state.scale.names, None), np.minimum(reading.label, state.scale.size)),
        "confidence": np.where(reading.label == NO_LABEL, np.nan, probs.max(axis=1)),
        "expected": probs @ state.scale.values,
        "difficulty": believed.difficulty.astype(np.float64),
        **counts,
        "status": names_of(STATUSES, reading.status),
        "p_off_scale": believed.p_off_scale.astype(np.float64),
        "probs": probs,
        "finished": reading.finished,
    }


def reachable_confidence(state: State) -> float | None:
    """The median confidence of the finished items, if the target is out of the crowd's reach."""
    if not state.model.has_levels:
        return None
    reading = read(state, state.spread_listed_rows(_ITEMS_SAMPLED))
    is_the_crowds = ~np.isin(reading.status, [GOLD, OFF_SCALE, UNRATED])
    confidence = 1 - reading.doubt[reading.finished & is_the_crowds]
    enough = max(_ENOUGH_FINISHED, _GOOD_PART * is_the_crowds.sum())
    if len(confidence) < enough or np.mean(confidence >= state.settings.target) >= _TOO_FEW_REACH:
        return None
    return float(np.median(confidence))


def explain(state: State, item: int) -> Table:
    """Each vote, oldest first, with how the item would differ without it. A busy item gives only its newest."""
    scale, rows = state.scale, [state.items["newest_vote"][item]]
    whole, votes = evidence_and_votes(state, np.array([item]), MOST_VOTES_TO_SUM)
    while len(rows) < len(votes):
        rows.append(state.votes["next_of_item"][rows[-1]])
    ts, order = state.votes["ts"][rows], np.flatnonzero(votes["answer"] >= 0)[::-1]
    order = order[np.argsort(ts[order], kind="stable")]
    votes, in_force = votes[order], votes["standing"][order] != OUT

    # The first row is the item as it is, and each other row lacks one vote.
    weights = np.append(0, vote_weights(votes))[:, None]
    slots, answers = np.append(POOL, votes["slot"]), np.append(0, votes["answer"])
    loglik = whole.loglik - weights * state.fit.tables[slots, answers]
    counts = np.maximum(whole.votes - weights * np.eye(scale.size + 1)[answers], 0)
    without = posterior(
        state, whole._replace(loglik=loglik.astype(np.float32), votes=counts.astype(np.float32))
    )
    if state.model.has_levels:
        location, belief = without.probs @ scale.values, without.probs[:, without.probs[0].argmax()]
        has_a_say = in_force & (state.items["gold"][item] == NO_GOLD)  # gold outranks votes
    else:
        location, belief, has_a_say = without.score, np.full(len(answers), np.nan), in_force
    return {
        "worker": state.worker_ids.texts(votes["worker"]),
        "label": names_of((*scale.names, "dont_know"), votes["answer"]),
        "ts": ts[order],
        "in_force": in_force,
        "shift": (location[0] - location[1:]).astype(np.float64) * has_a_say,
        "support": (belief[0] - belief[1:]).astype(np.float64) * has_a_say,
    }


def explain_prediction(state: State, item: int) -> dict[str, Any] | None:
    """The item's prediction, if it has one, with how the item would differ without it."""
    part, scale = state.predictions, state.scale
    if not (part and state.descriptions and part.order[row := state.descriptions.of_item[item]]):
        return None
    whole = evidence_of(state, np.array([item]))
    probs, without = (posterior(state, some).probs[0] for some in (whole, whole._replace(factor=None)))
    added = (probs - without) * (state.items["gold"][item] == NO_GOLD)
    return {
        "label": scale.names[part.probs[row].argmax()],
        "probs": part.probs[row].tolist(),
        "weight": float(version_of(part.versions, part.order[row])["weight"]) if part.n_versions else 0.0,
        "ts": int(state.descriptions.records["ts"][row, PREDICTION]),
        "shift": float(added @ scale.values),
        "support": float(added[probs.argmax()]),
    }
