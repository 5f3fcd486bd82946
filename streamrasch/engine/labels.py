"""From an item's state to its label, status and the rest of the label table."""

from typing import Any, NamedTuple

import numpy as np

from streamrasch.engine.gold import held_out_confidence
from streamrasch.engine.kernels.arrays import FIRST_GOLD, NO_GOLD
from streamrasch.engine.recomputing import current_evidence
from streamrasch.engine.state import State
from streamrasch.engine.tables import Table
from streamrasch.events import Sample
from streamrasch.model.base import Evidence, Levels, Scores
from streamrasch.model.calibration import calibrated

STATUSES = ("gold", "off_scale", "unrated", "done", "needs_expert", "open")
GOLD, OFF_SCALE, UNRATED, DONE, NEEDS_EXPERT, OPEN = range(len(STATUSES))

NO_LABEL = 255  # in place of a level's code, for an item that is off the scale or unrated

_VOTES_TO_FINISH = 2
_GAIN_FOR_EACH_VOTE, _MOST_GAIN = 0.025, 0.12
_DONT_KNOWS_TO_FINISH = 3  # one or two can put an item off the scale, and stopping there loses labels
# Two settlings of the same votes give probabilities that differ by up to a fifth of this. See `note_if_complete`.
_SLACK = 0.01
_ITEMS_SAMPLED = 3_000


class Reading(NamedTuple):
    """Items as they stand, still in numbers."""

    values: Any  # the model's Levels or Scores
    answers: np.ndarray
    label: np.ndarray  # a level's code, or NO_LABEL
    status: np.ndarray
    doubt: np.ndarray  # 1 - confidence, or the standard error; of the crowd, while gold is unfinished
    finished: np.ndarray


def readout(state: State, evidence: Evidence) -> Levels | Scores:
    """What the crowd makes of some items, corrected by what gold has shown of the crowd."""
    values = state.model.readout(state.fit.beliefs, evidence)
    if isinstance(values, Levels):
        return values._replace(probs=calibrated(state.fit.calibration, values.probs, evidence.votes[:, :-1]))
    return values


def read(state: State, rows: np.ndarray) -> Reading:
    """It depends on the votes and the present fit, and never on what was read or published before."""
    answers, gold = state.ledger.answers.take(rows, axis=0), state.items["gold"][rows]
    values = readout(state, current_evidence(state, rows))
    n_votes, n_dont_know = answers @ np.ones(answers.shape[1], np.int32), answers[:, -1]
    unrated, finished = n_votes == n_dont_know, n_votes >= state.settings.max_ratings
    if not isinstance(values, Levels):
        status = np.select([unrated, finished], [UNRATED, NEEDS_EXPERT], OPEN).astype(np.uint8)
        return Reading(values, answers, np.zeros(len(rows), np.uint8), status, values.se, finished)

    probs, p_off_scale, has_gold = values.probs, values.p_off_scale, gold != NO_GOLD
    confidence = probs.max(axis=1)
    # Random gold stands for the other items, so it goes on being rated just as they are.
    is_drawn = state.items["sample"][rows] == Sample.RANDOM
    if (is_open := is_drawn & ~finished).any():
        confidence[is_open] = held_out_confidence(state, rows[is_open])
    finished |= (has_gold & ~is_drawn) | _has_enough_votes(state, values, confidence, n_votes, n_dont_know)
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
    return Reading(values, answers, label, status, 1 - confidence, finished)


def _has_enough_votes(
    state: State, values: Levels, confidence: np.ndarray, n_votes: np.ndarray, n_dont_know: np.ndarray
) -> np.ndarray:
    """Whether more crowd ratings are not worth buying, whatever gold says of these items."""
    slack = _slack(state)
    target = state.settings.target - slack
    is_done = (confidence >= target) & (values.p_off_scale <= 0.5 + slack)
    is_steady = (n_votes >= _VOTES_TO_FINISH) & (values.to_gain <= gain_to_finish(state))
    is_off_scale = (n_dont_know >= _DONT_KNOWS_TO_FINISH) & (values.p_off_scale >= max(target, 0.5))
    return is_off_scale | ((is_done | is_steady) & (n_votes > n_dont_know))


def gain_to_finish(state: State) -> float:
    """The most that endless votes may be expected to add to the chance that a finished item's label is right.

    It rises with the job's mean votes an item, and faster than the fit tends to drift. That keeps a finished item
    from going back, with no memory of it that a replay would lack. It is rounded, since each change needs a check.
    """
    ledger = state.ledger
    depth = max(ledger.most_depth, (ledger.n_votes - 1) / max(ledger.n_items, 1))
    return round(min(_GAIN_FOR_EACH_VOTE * (depth - 1), _MOST_GAIN), 3) + _slack(state)


def _slack(state: State) -> float:
    return _SLACK if 0 < state.schedule.complete_with == state.ledger.n_in_force else 0


def note_if_complete(state: State) -> None:
    """Call this before a ban, so that lifting the ban leaves a complete job complete.

    A queue stops each item as soon as it passes a limit, so some lie just inside one, and the fit never comes back
    exactly to where it was. So the limits get some slack whenever these votes are in force again.
    """
    if not state.schedule.unsettled:
        rows = state.spread_rows(_ITEMS_SAMPLED)
        if read(state, rows[state.items["listed"][rows] != 0]).finished.all():
            state.schedule.complete_with = state.ledger.n_in_force


def names_of(names: tuple[str | None, ...], codes: np.ndarray) -> list:
    return np.array(names, object)[codes].tolist()


def item_table(state: State, rows: np.ndarray, reading: Reading) -> Table:
    values, answers = reading.values, reading.answers.astype(np.int64)
    item = {"item": state.item_ids.texts(rows)}
    dont_know = state.scale.size  # its code comes after the levels'
    counts = {"n_ratings": answers[:, :dont_know].sum(axis=1), "n_dont_know": answers[:, dont_know]}
    if not isinstance(values, Levels):
        scores = {name: column.astype(np.float64) for name, column in values._asdict().items()}
        return item | scores | counts | {"finished": reading.finished}
    probs = values.probs.astype(np.float64, copy=False)
    return {
        **item,
        "label": names_of((*state.scale.names, None), np.minimum(reading.label, state.scale.size)),
        "confidence": np.where(reading.label == NO_LABEL, np.nan, probs.max(axis=1)),
        "expected": probs @ state.scale.values,
        "difficulty": values.difficulty.astype(np.float64),
        **counts,
        "status": names_of(STATUSES, reading.status),
        "p_off_scale": values.p_off_scale.astype(np.float64),
        "probs": probs,
        "finished": reading.finished,
    }
