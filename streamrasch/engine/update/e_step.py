"""The E step: ids become rows, a kernel adds each event to its item, and M steps run as they fall due."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import pairwise

import numpy as np

from streamrasch.core.errors import StreamraschError
from streamrasch.core.events import ARRIVAL, NO_ANSWER, NO_TS, Events, Op, Outcome
from streamrasch.core.ids import Ids
from streamrasch.engine.estimates.summing import forget_frozen
from streamrasch.engine.items.labels import note_if_complete
from streamrasch.engine.kernels.descriptions import Described
from streamrasch.engine.kernels.e_step import apply_events
from streamrasch.engine.state.ids import hash_ids, keep_latest
from streamrasch.engine.state.parts import VoteOrder
from streamrasch.engine.state.state import State
from streamrasch.engine.update import describe
from streamrasch.engine.update.m_step import m_step
from streamrasch.engine.update.weigh import is_weighing_due, weigh_predictions

MAX_VOTES = 2**31 - 1  # rows are 32-bit
_CHUNK = 16_384  # events; this many stay in the CPU's cache

Timer = Callable[[], AbstractContextManager]


def e_step(
    state: State, events: Events, around_m_step: Timer, arrivals: np.ndarray | None = None
) -> np.ndarray:
    """Returns each event's `Outcome`."""
    if state.ledger.n_votes + len(events) > MAX_VOTES:
        raise StreamraschError(f"one state holds at most {MAX_VOTES} votes; set a horizon, or use a group")
    if (events.op == Op.BAN).any():
        note_if_complete(state)
    outcomes = np.zeros(len(events), np.uint8)
    arrivals = np.zeros(len(events), ARRIVAL) if arrivals is None else arrivals
    for chunk in _chunks(events.op):
        some, is_registration = events.take(chunk), events.op[chunk] == Op.REGISTER
        if not is_registration.any():
            _apply_chunk(state, some, arrivals[chunk], outcomes[chunk], around_m_step)
            continue
        rest = ~is_registration
        of_the_rest = outcomes[chunk][rest]
        _apply_chunk(state, some.take(rest), arrivals[chunk][rest], of_the_rest, around_m_step)
        outcomes[chunk][rest] = of_the_rest
        outcomes[chunk][is_registration] = _register(
            state, some.take(is_registration), arrivals["source"][chunk][is_registration]
        )
    if state.descriptions:
        state.descriptions.compact_if_due()
    return outcomes


@contextmanager
def noting_vote_order(state: State, events: Events, is_one_call: bool) -> Iterator[None]:
    """These events are about to come, in one call or in a call each. An M step among them needs their order."""
    if not (events.ts == NO_TS).any():
        yield
        return
    order = state.vote_order = state.vote_order or VoteOrder(state.lengths())
    first, stop = state.ledger.n_votes, state.ledger.n_votes + len(events)
    state.reserve("votes", stop)
    order.call[first:stop] = first if is_one_call else np.arange(first, stop)
    yield
    order.call[state.ledger.n_votes : stop] = 0


def _chunks(ops: np.ndarray) -> list[slice]:
    """A chunk's registrations are applied last. Only a forget could tell, so the two never share a chunk."""
    either = np.flatnonzero((ops == Op.REGISTER) | (ops == Op.FORGET))
    switches = either[1:][ops[either[1:]] != ops[either[:-1]]]
    edges = sorted({*range(0, len(ops), _CHUNK), *switches.tolist(), len(ops)})
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _register(state: State, events: Events, source: np.ndarray) -> np.ndarray:
    """Returns the outcomes. A listed item only remembers it, since an earlier forget may be yet to come."""
    state.item_ids.reveal(events.item)  # the row of a forgotten item says whether this is stale
    rows, items = state.item_ids.find(events.item), state.items
    is_stale = (rows >= 0) & (events.ts != NO_TS)
    is_stale[is_stale] = events.ts[is_stale] < items["forgotten_ts"][rows[is_stale]]
    is_listed = state.are_listed(events.item)
    own = is_listed & ~is_stale
    keep_latest(items["registered_ts"], items["register_source"], rows[own], events.ts[own], source[own])
    waits = ~(is_stale | is_listed | state.are_frozen(hash_ids(events.item)))
    state.registry.add(events.item, events.ts, source, waits)
    return np.where(is_stale, Outcome.STALE, Outcome.APPLIED)


def _update_waits(
    state: State, events: Events, rows: np.ndarray, arrivals: np.ndarray, outcomes: np.ndarray
) -> None:
    """A rating or gold ends its item's wait. A forget erases the registration, unless that was made later."""
    times, sources = state.items["registered_ts"], state.items["register_source"]
    is_applied = (outcomes != Outcome.STALE) & (rows >= 0)
    is_forget = is_applied & (events.op == Op.FORGET)
    if state.registry.n_waiting:
        ends = is_forget | (is_applied & (events.answer != NO_ANSWER))
        waited, ts, source = state.registry.pop(events.item.take(ends))
        keep_latest(times, sources, rows[ends][waited], ts, source)
    if is_forget.any():
        forgets, rows, arrivals = events.take(is_forget), rows[is_forget], arrivals[is_forget]
        # An untimed forget erases all that came before it in its own partition, whatever the `ts`.
        erases_all = (forgets.ts == NO_TS) | (arrivals["is_untimed"] & (arrivals["source"] == sources[rows]))
        erased = rows[erases_all | (times[rows] <= forgets.ts)]
        times[erased] = sources[erased] = 0
        waits = (times[rows] > 0) & (state.items["listed"][rows] == 0)
        rows = rows[waits]
        state.registry.add(forgets.item.take(waits), times[rows], sources[rows], waits[waits])
        times[rows] = sources[rows] = 0


def _apply_chunk(
    state: State, events: Events, arrivals: np.ndarray, outcomes: np.ndarray, around_m_step: Timer
) -> None:
    items, workers, described = _rows_of(state, events, outcomes)
    ops, answers, times, since, samples = (
        np.require(column, dtype, ["C", "W"])  # any other type of array would be compiled anew
        for column, dtype in [
            (events.op, "u1"),
            (events.answer, "i1"),
            (events.ts, "i8"),
            (events.since, "i8"),
            (events.sample, "u1"),
        ]
    )
    done = 0
    while done < len(events):
        done = apply_events(
            state.store,
            described,
            ops,
            items,
            workers,
            answers,
            times,
            since,
            samples,
            arrivals,
            outcomes,
            done,
        )
        if state.schedule.n_recent >= state.schedule.period:
            with around_m_step():
                m_step(state)
        elif is_weighing_due(state):
            weigh_predictions(state)
        elif done < len(events):  # the kernel's other reason to stop is a full hash table
            state.rebuild_lookup(4 * len(state.ledger.lookup))
    # Before the feed sees a forgotten item, it may be saved.
    published, forgotten = state.published, items[(ops == Op.FORGET) & (outcomes != Outcome.STALE)]
    for column in (published.figures, published.label, published.doubt, published.finished):
        column[forgotten] = 0
    if state.frozen_sums and len(forgotten):
        forget_frozen(state, state.item_ids.hashes(np.unique(forgotten)))
    _update_waits(state, events, items, arrivals, outcomes)


def _rows_of(state: State, events: Events, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray, Described]:
    """The events' item rows, worker rows and descriptions. One on a frozen item gets none, and its outcome is set."""
    item_ids, worker_ids, hashes = events.item, events.worker, hash_ids(events.item)
    if state.ledger.n_frozen:
        refused = state.are_frozen(hashes) & (events.op != Op.FORGET)  # erasure is always honoured
        outcomes[refused] = Outcome.FROZEN
        item_ids, worker_ids = _blanked(item_ids, refused), _blanked(worker_ids, refused)
    if len(describes := np.flatnonzero(events.op == Op.DESCRIBE)):
        item_ids = _blanked(item_ids, events.op == Op.DESCRIBE)
        describes = describes[outcomes[describes] != Outcome.FROZEN]
    items, workers = state.item_ids.add(item_ids, hashes), state.worker_ids.add(worker_ids)
    state.reserve("items", state.item_ids.size)
    state.reserve("workers", state.worker_ids.size + 1)  # the kernel reads row 0 even before any worker
    state.reserve("votes", state.ledger.n_votes + len(events))
    return items, workers, describe.prepare(state, events, hashes, items, describes)


def _blanked(ids: Ids, which: np.ndarray) -> Ids:
    return ids._replace(stops=np.where(which, ids.starts, ids.stops))
