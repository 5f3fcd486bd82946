"""The E step's part in describing an item. Each field is ordered by its own `ts`, as a vote is."""

from typing import Any, NamedTuple

import numpy as np

from streamrasch.core.descriptions import PREDICTION, TAGS, TEXT
from streamrasch.core.events import Outcome
from streamrasch.engine.kernels.arrays import CHANGED, Store
from streamrasch.engine.kernels.ordering import last_spared_ts, note_arrival, overruling_ts
from streamrasch.jit import helper, kernel

_APPLIED, _STALE = int(Outcome.APPLIED), int(Outcome.STALE)
_ORDERS_IN_A_MS = 1024

#: A `describe` event whose values are already in the state's tables. The fields are those of a `DESCRIPTION`.
DESCRIBE = np.dtype(
    [
        ("text_start", "<i8"),
        ("text_size", "<i4"),
        ("tags", "<i4"),
        ("row", "<i4"),
        ("given", "u1", 3),
    ]
)


class Described(NamedTuple):
    """What kernels see of descriptions and windows, apart from the `Store`. What a job does not use is empty."""

    records: np.ndarray
    of_item: np.ndarray
    predictions: np.ndarray  # with the next two, the `probs`, `order` and `numbers` of `Predictions`
    order: np.ndarray
    weighing: np.ndarray
    first_rated: np.ndarray
    window_ms: int
    events: np.ndarray  # with the next, a row for each event that is being applied
    new_predictions: np.ndarray


@helper
def _set_prediction(described: Described, row: int, event: int, ts: int) -> bool:
    """Returns whether it changed. An `event` of -1 removes it."""
    has_changed, has_one, is_given = False, False, 0 <= event < len(described.new_predictions)
    for level in range(described.predictions.shape[1]):
        value = described.new_predictions[event, level] if is_given else 0
        has_changed |= described.predictions[row, level] != value
        has_one |= value > 0
        described.predictions[row, level] = value
    if has_changed:
        # The order follows the time where it can, so that a group's shards agree on when a retraining came.
        weighing = described.weighing[0]
        weighing.latest_order = max(weighing.latest_order + 1, ts * _ORDERS_IN_A_MS)
        weighing.n_unweighed += 1
        described.order[row] = weighing.latest_order * has_one
    return has_changed


@helper
def is_weighing_due(described: Described) -> bool:
    return len(described.weighing) > 0 and described.weighing[0].n_unweighed >= described.weighing[0].period


@helper
def describe(st: Store, described: Described, i: int, item: int, ts: int, arrival: Any) -> int:
    """Apply event `i`. Its `item` is -1 if that has no row."""
    event = described.events[i]
    record = described.records[event.row]
    record.is_used = True
    note_arrival(st, record, ts, arrival)
    untimed_ts, outcome = record.untimed_ts, _APPLIED
    has_new_tags = has_new_prediction = False
    for field in range(len(event.given)):
        if not event.given[field]:
            continue
        record.untimed_ts = untimed_ts  # or the event's second field would take it for a repeat
        own_ts = overruling_ts(st, record, ts, record.ts[field], arrival)
        if own_ts < record.ts[field]:
            outcome = _STALE
            continue
        record.ts[field] = own_ts
        if field == TAGS:
            has_new_tags, record.tags = record.tags != event.tags, event.tags
        elif field == TEXT:
            record.text_start, record.text_size = event.text_start, event.text_size
        else:
            has_new_prediction = _set_prediction(described, event.row, i, ts)
    if item >= 0 and st.items[item].listed and (has_new_tags or has_new_prediction):
        st.marks[item] = CHANGED
    return outcome


@helper
def forget_description(st: Store, described: Described, item: int, ts: int, arrival: Any) -> bool:
    """Erase the fields that a forget would erase if they were votes. Returns whether any stays."""
    row = described.of_item[item]
    record, stays = described.records[row], False
    if not record.is_used:
        return False
    note_arrival(st, record, ts, arrival)
    last_spared = last_spared_ts(st.items[item], record, ts, arrival)
    for field in range(len(record.ts)):
        if ts < record.ts[field] <= last_spared:
            stays = True
            continue
        if record.ts[field] > ts:
            st.items[item].erased_ts = max(st.items[item].erased_ts, record.ts[field])
        record.ts[field] = 0
        if field == TAGS:
            record.tags = 0
        elif field == TEXT:
            record.text_size = 0
        elif field == PREDICTION:
            _set_prediction(described, row, -1, 0)
    return stays


@helper
def note_rating(st: Store, described: Described, item: int, ts: int) -> None:
    """The rating with the earliest `ts` sets its item's window, in whatever order they come."""
    first = described.first_rated[item]
    if not first or ts < first - 1:
        described.first_rated[item] = ts + 1
        if st.items[item].listed and (
            not first or ts // described.window_ms != (first - 1) // described.window_ms
        ):
            st.marks[item] = CHANGED


@helper
def find_first_rating(st: Store, described: Described, item: int) -> None:
    """Among the votes that a forget has spared."""
    described.first_rated[item], row = 0, st.items[item].newest_vote
    while row:
        if st.votes[row].answer >= 0:
            note_rating(st, described, item, st.votes[row].ts)
        row = st.votes[row].next_of_item


@kernel
def copy_texts(data: np.ndarray, starts: np.ndarray, stops: np.ndarray, out: np.ndarray) -> None:
    """Lay these runs of `data` end to end in `out`."""
    at = np.uint64(0)
    for i in range(len(starts)):
        start, size = np.uint64(starts[i]), np.uint64(stops[i] - starts[i])
        for k in range(size):
            out[at + k] = data[start + k]
        at += size
