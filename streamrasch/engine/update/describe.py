"""Descriptions into the state, for the E step's kernel to order them; and out of it, past the horizon."""

import numpy as np

from streamrasch.core.events import Events, Op
from streamrasch.engine.kernels.arrays import CHANGED, DESCRIPTION
from streamrasch.engine.kernels.descriptions import DESCRIBE, Described
from streamrasch.engine.state.descriptions import Descriptions
from streamrasch.engine.state.ids import hash_ids
from streamrasch.engine.state.parts import Predictions, Windows
from streamrasch.engine.state.state import State

_NO_PREDICTIONS = np.zeros((0, 0), np.float32)
_UNUSED = Described(
    records=np.zeros(0, DESCRIPTION),
    of_item=np.zeros(0, np.int32),
    predictions=_NO_PREDICTIONS,
    order=np.zeros(0, np.int64),
    weighing=np.zeros(0, Predictions.numbers_type()),
    first_rated=np.zeros(0, np.int64),
    window_ms=0,
    events=np.zeros(0, DESCRIBE),
    new_predictions=_NO_PREDICTIONS,
)


def prepare(state: State, events: Events, hashes: np.ndarray, items: np.ndarray, at: np.ndarray) -> Described:
    """Store the values of the describe events at these positions, and link items with their descriptions.

    `items` has each event's item row, and gains those of the describe events whose items have one.
    """
    described = _UNUSED
    if len(at):
        some = events.item.take(at)
        state.item_ids.reveal(some, hashes[at])  # the row of a forgotten item says whether this is stale
        items[at] = state.item_ids.find(some, hashes[at])
        described = _store(state, events, hashes, at)
    if part := state.descriptions:
        may_link = np.flatnonzero(
            (items >= state.ledger.n_items) | ((items >= 0) & (events.op == Op.DESCRIBE))
        )
        part.of_item[items[may_link]] = part.find(hashes[may_link])
        described = described._replace(records=part.records, of_item=part.of_item)
    if held := state.predictions:
        described = described._replace(predictions=held.probs, order=held.order, weighing=held.numbers)
    if windows := state.windows:
        described = described._replace(first_rated=windows.first_rated, window_ms=windows.length_ms)
    return described


def _store(state: State, events: Events, hashes: np.ndarray, at: np.ndarray) -> Described:
    if not state.descriptions:
        state.descriptions = Descriptions(state.lengths())
        state.reserve("items", state.item_ids.size)
    part = state.descriptions
    stored, rows = np.zeros(len(events), DESCRIBE), part.add(hashes[at])
    state.reserve("descriptions", part.n_rows)
    part.records["hash"][rows], stored["row"][at] = hashes[at], rows
    if not events.descriptions:
        return _UNUSED._replace(events=stored)
    values = events.descriptions.take(at)
    stored["given"][at] = values.given
    stored["tags"][at] = part.tag_sets.add(values.tags) + 1
    stored["text_start"][at] = part.add_texts(values.text)
    stored["text_size"][at] = values.text.stops - values.text.starts

    predictions = _NO_PREDICTIONS
    if values.prediction.any():
        state.predictions = state.predictions or Predictions(state.lengths())
        predictions, sums = (
            np.zeros((len(events), state.scale.size), np.float32),
            values.prediction.sum(axis=1),
        )
        predictions[at] = values.prediction / np.where(sums > 0, sums, 1)[:, None]
    return _UNUSED._replace(events=stored, new_predictions=predictions)


def set_window(state: State, length_ms: int) -> None:
    """Items that were rated while there were no windows go by the earliest vote that they now have."""
    if length_ms == (state.windows.length_ms if state.windows else 0):
        return
    if not state.windows:
        state.windows, votes = Windows(state.lengths()), state.votes[1:]
        votes, never = votes[votes["answer"] >= 0], np.iinfo(np.int64).max
        first = np.full(state.ledger.n_items, never)
        np.minimum.at(first, votes["item_row"], votes["ts"] + 1)
        state.windows.first_rated = np.where(first == never, 0, first)
    state.windows.length_ms = length_ms
    if not length_ms:
        state.windows = None
    state.marks[state.items["listed"] != 0] = CHANGED


def expired(state: State, before_ts: int, heard_before_ts: int) -> np.ndarray:
    """The rows of the old descriptions whose items have no row to freeze with, and are not registered either."""
    if not (part := state.descriptions):
        return np.zeros(0, np.intp)
    records = part.records[: part.n_rows]
    is_old = (records["seen_ts"] < before_ts) & (records["heard_ts"] < heard_before_ts)
    is_old[part.of_item[: state.ledger.n_items]] = is_old[0] = False
    if is_old.any():
        is_old[part.find(hash_ids(state.registry.waiting()))] = False
    return np.flatnonzero(is_old)


def drop(state: State, rows: np.ndarray) -> None:
    """Close up the descriptions over these rows, to which no item may still be linked."""
    part = state.descriptions
    assert part
    keep = np.ones(part.n_rows, bool)
    keep[rows], keep[0] = False, True
    kept = np.flatnonzero(keep)
    for owner, name in state.arrays_along("descriptions"):
        setattr(owner, name, getattr(owner, name).take(kept, axis=0))
    part.of_item, part.n_rows = (np.cumsum(keep) - 1).astype(np.int32)[part.of_item], len(kept)
    part.compact()
    part.rebuild_index()
    state.revision += 1
