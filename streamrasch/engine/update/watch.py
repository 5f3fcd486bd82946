"""Watching the workers for changes. `model/change_points.py` has the test, and slots.py acts on what it finds.

A *review* reads a bounded number of one worker's votes. It may add changes, and move or withdraw the latest one.
A review of their whole history starts afresh, so that what it finds does not depend on earlier reviews.
"""

from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from streamrasch.engine.kernels.arrays import CHANGE, OUT, POOL
from streamrasch.engine.kernels.consensus import running_gaps
from streamrasch.engine.kernels.scatter import add_rows
from streamrasch.engine.kernels.votes import sample_votes, slots_of_votes
from streamrasch.engine.state.parts import EARLIER_JOB, NO_SWEEP
from streamrasch.engine.state.state import State
from streamrasch.engine.update.patterns import is_sorted_by_answer
from streamrasch.engine.update.slots import set_changes, slots_of
from streamrasch.model import change_points
from streamrasch.model.change_points import (
    FEWEST_AFTER,
    FEWEST_BEFORE,
    GAP,
    MISS,
    OTHERS,
    OTHERS_SQUARED,
    N,
    Runs,
)

_NEW_VOTES = 5  # make a review due
# A review reads a few votes before the new ones, which is enough to see a large change. Now and then it reads many.
_LOOK_BACK, _FAR_BACK, _FAR_BACK_EVERY = 400, 2_000, 128
_ALL_OF_THE_LATEST, _SOME_OF_THE_REST = 1_000, 3_000  # the votes that a review reads, at the most
_ENOUGH_BEFORE = 500  # votes before a change, to question it by when some of the history is not read
_COST_OF_ERAS = 1_000  # reviewing a worker who has changed takes as long as reading this many more votes
_BATCHES = 16, 64  # votes in a row, whose mean shows whether like items come together
_NEAR_A_CUT, _MOST_COLLEAGUES = 200, 8  # the votes on each side, and on each item, that are compared in pairs

_M_STEP_VOTES, _SLICE_VOTES, _WORKERS_IN_A_SLICE = 4_096, 16_384, 32_768
# In a large job only some M steps review, so that catching up does not slow. The next settling misses nothing.
_PERIOD_TO_SKIP_ONE, _MOST_SKIPPED = 512, 7
# Votes can be judged only once others have rated their items, which may be long after. So a settling reviews all
# history again whenever the changes have grown by this much, and each settling of a small state does.
_GROWTH_FOR_ALL = 1.05
SMALL_STATE = 20_000  # votes; up to this many, a settling can afford to go over all of them


def review_some(state: State, workers: np.ndarray) -> None:
    """Review the most overdue of these distinct workers, within an M step's budget."""
    if state.schedule.m_steps % (1 + min(state.schedule.period // _PERIOD_TO_SKIP_ONE, _MOST_SKIPPED)):
        return
    workers = _due(state, workers)
    workers = _affordable(state, workers[np.argsort(-_n_new(state, workers), kind="stable")], _M_STEP_VOTES)
    _review(state, workers)


def review_next(state: State) -> bool:
    """One slice of a pass over all the workers who are due. Returns whether the pass goes on."""
    schedule, n_workers = state.schedule, state.ledger.n_workers
    growth = 1 if state.ledger.n_votes <= SMALL_STATE and schedule.phase == NO_SWEEP else _GROWTH_FOR_ALL
    if not (start := schedule.next_to_review) and schedule.n_changes > growth * schedule.reviewed_at:
        schedule.reviewed_at, state.workers["reviewed"] = schedule.n_changes, 0
    stop = min(start + _WORKERS_IN_A_SLICE, n_workers)
    due = _due(state, np.arange(start, stop))
    workers = _affordable(state, due, _SLICE_VOTES)
    _review(state, workers)
    schedule.next_to_review = int(due[len(workers)]) if len(workers) < len(due) else stop * (stop < n_workers)
    return schedule.next_to_review > 0


def _due(state: State, workers: np.ndarray) -> np.ndarray:
    has_an_order = state.ledger.latest_ts or state.vote_order or EARLIER_JOB in state.elsewhere
    if state.schedule.is_told_changes or not has_an_order:
        return workers[:0]
    records = state.ledger.workers
    fewest = FEWEST_AFTER if EARLIER_JOB in state.elsewhere else FEWEST_BEFORE + FEWEST_AFTER
    workers = workers[(records["n_given"][workers] >= fewest) | records["has_eras"][workers]]
    return workers[_n_new(state, workers) >= _NEW_VOTES]


def _n_new(state: State, workers: np.ndarray) -> np.ndarray:
    records = state.ledger.workers
    return (records["changes"][workers] - records["reviewed"][workers]).astype(np.int64)


def _span(state: State, workers: np.ndarray) -> np.ndarray:
    """How many of each one's newest votes a review covers."""
    records = state.ledger.workers
    now, then = (records[name][workers] // _FAR_BACK_EVERY for name in ("changes", "reviewed"))
    is_far = (now != then) | records["has_eras"][workers]
    return _n_new(state, workers) + np.where(is_far, _FAR_BACK, _LOOK_BACK)


def _affordable(state: State, workers: np.ndarray, budget: int) -> np.ndarray:
    """As many from the first as it takes to spend the budget."""
    workers, records = workers[: budget // FEWEST_AFTER], state.workers
    cost = np.minimum(records["n_given"][workers], _span(state, workers))
    cost += _COST_OF_ERAS * records["has_eras"][workers]
    return workers[np.cumsum(cost) - cost < budget]


def add_gaps(state: State, rows: np.ndarray, into: np.ndarray) -> None:
    """Add these votes to the sums of their slots, for when the votes themselves are gone."""
    for some in np.split(rows, range(_SLICE_VOTES, len(rows), _SLICE_VOTES)):
        terms, each = np.diff(running_gaps(state.store, some), axis=0), np.arange(len(some), dtype=np.int32)
        add_rows(terms, np.ones(len(some)), each, slots_of_votes(state.store, some), into)
    into[POOL] = 0


def present_gaps(state: State, workers: np.ndarray) -> np.ndarray:
    """The sums over the latest votes of these workers' present eras, here and elsewhere."""
    sums = state.gaps_elsewhere(np.arange(state.fit.n_slots))
    add_gaps(state, state.votes_of_workers(workers, _FAR_BACK), sums)
    return sums[state.workers["slot"][workers]]


class _History(NamedTuple):
    """Some workers' votes, in a run for each."""

    rows: np.ndarray
    runs: Runs
    is_whole: np.ndarray  # [workers]: none of their votes was passed over


def _read(state: State, workers: np.ndarray) -> _History:
    rows = np.empty(len(workers) * (_ALL_OF_THE_LATEST + _SOME_OF_THE_REST), np.int32)
    stops, is_whole = np.empty(len(workers), np.int64), np.empty(len(workers), np.bool_)
    newest, most = state.workers["newest_vote"][workers], _span(state, workers)
    sample_votes(state.votes, newest, most, _ALL_OF_THE_LATEST, _SOME_OF_THE_REST, rows, stops, is_whole)
    which = np.flatnonzero(state.votes["answer"][rows[: stops[-1]]] >= 0)
    rows, stops = rows[which], np.searchsorted(which, stops)
    starts = np.append(0, stops[:-1])
    owner = np.repeat(np.arange(len(workers), dtype=np.int16), stops - starts)
    rows = rows[::-1]  # from the oldest, since the sort leaves votes with one `ts` as they are
    rows = rows[np.lexsort((state.votes["ts"][rows], owner[::-1]))]
    sums = running_gaps(state.store, rows)

    can_cut = state.are_known_to_differ_in_time(rows)
    can_cut[starts[starts < stops]] = True  # from what an earlier job or frozen items have left
    earlier = state.gaps_elsewhere(state.workers["slot"][workers])
    return _History(rows, Runs(sums, np.where(can_cut, 0, -np.inf), starts, stops, earlier), is_whole)


def _review(state: State, workers: np.ndarray) -> None:
    if not len(workers):
        return
    history, records = _read(state, workers), state.workers
    is_afresh = history.is_whole & (records["reviewed"][workers] == 0)
    history.runs.bonus[np.repeat(is_afresh, history.runs.stops - history.runs.starts)] += change_points.TRY_IT
    records["reviewed"][workers] = records["changes"][workers]
    is_suspect = change_points.clearest_cuts(history.runs) >= 0
    for run in np.flatnonzero(is_suspect | records["has_eras"][workers]):
        start, stop, runs = history.runs.starts[run], history.runs.stops[run], history.runs
        rows, sums, bonus = history.rows[start:stop], runs.sums[start : stop + 1], runs.bonus[start:stop]
        changes = _revised(state, workers[run], rows, sums, bonus, history.is_whole[run], is_afresh[run])
        set_changes(state, workers[run], changes[:0] if _came_sorted(state, rows) else changes)


def _came_sorted(state: State, rows: np.ndarray) -> bool:
    """Whether these votes' times only number the rows of a list sorted by answer, in which everyone would change."""
    answers = state.votes["answer"][rows]
    return int(np.count_nonzero(np.diff(answers))) < len(np.unique(answers)) and is_sorted_by_answer(state)


def _design_effect(sums: np.ndarray, batch: int) -> float:
    """How many of these votes are worth one on an item drawn by chance (Kish, 1965). Over 1 only if that is clear.

    Items may come topic by topic, and each worker takes to each topic in their own way. It shows in the others'
    answers, whose mean then jumps from batch to batch. The largest jump is left out, as it may be one change.
    """
    batches = np.diff(sums[::batch], axis=0)
    n, totals, squares = batches[batches[:, N] > 0][:, [N, OTHERS, OTHERS_SQUARED]].T
    if len(n) < 3:
        return 1.0
    variance = max(squares.sum() / n.sum() - (totals.sum() / n.sum()) ** 2, 1e-6)
    jumps = np.diff(totals / n) ** 2 / (1 / n[1:] + 1 / n[:-1])
    ratio = np.sort(jumps)[:-1].mean() / variance
    return max(float(ratio / (1 + 2 * np.sqrt(3 / len(n)))), 1.0)  # less two of its standard errors


def _is_anothers(state: State, before: np.ndarray, after: np.ndarray) -> bool:
    """Whether the gap moved between these votes because of one colleague. A worker who shifts parts from most.

    A colleague may later shift the same way, which hides a part of that. It then shows in full near the cut.
    """
    moves = _moves_by_colleague(state, before, after)
    if len(moves) < 2:
        return False
    shift, scatter = moves.mean(axis=0)
    near = _moves_by_colleague(state, before[-_NEAR_A_CUT:], after[:_NEAR_A_CUT])
    parts = _most_exceed(moves[:, 0], shift / 2) or _most_exceed(near[:, 0], shift)
    return bool(abs(shift) > abs(scatter)) and not parts


def _most_exceed(moves: np.ndarray, least: float) -> bool:
    return bool(2 * np.sum(moves * least > least**2) > max(len(moves), 2))


def _moves_by_colleague(state: State, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    old, new = _gaps_by_colleague(state, before), _gaps_by_colleague(state, after)
    return np.reshape([new[who] - old[who] for who in sorted(old.keys() & new.keys())], (-1, 2))


def _gaps_by_colleague(state: State, rows: np.ndarray) -> dict[int, np.ndarray]:
    """These votes' mean gap and mean miss, against each worker who rated enough of their items."""
    votes, own = state.votes, state.votes[rows]
    links = [state.items["newest_vote"][own["item_row"]]]
    for _ in range(_MOST_COLLEAGUES):
        links.append(votes["next_of_item"][links[-1]])
    others = votes[np.array(links)]
    is_pair = (
        (np.array(links) > 0) & (others["worker_row"] != own["worker_row"]) & (others["standing"] != OUT)
    )
    is_pair &= np.maximum(others["answer"], own["answer"]) < state.scale.size
    who, gaps = others["worker_row"][is_pair], (own["answer"].astype(int) - others["answer"])[is_pair]
    each, which, n = np.unique(who, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(which, values) / n for values in (gaps, abs(gaps))])
    return dict(zip(each[n >= FEWEST_AFTER].tolist(), means[n >= FEWEST_AFTER], strict=True))


def _revised(
    state: State,
    worker: int,
    rows: np.ndarray,
    sums: np.ndarray,
    bonus: np.ndarray,
    is_whole: bool,
    is_afresh: bool,
) -> np.ndarray:
    """All of the worker's changes, after a search of each of their eras among these votes."""
    slots, ts = slots_of(state, np.array([worker])), state.votes["ts"][rows]
    began, earlier = state.fit.changes[slots], state.gaps_elsewhere(slots)
    since, row = began["since"][1:, None], began["row"][1:, None]
    starts = np.append(0, ((ts < since) | ((ts == since) & (rows < row))).sum(axis=1))
    # Eras that have frozen votes must stay, and so must those whose forerunners have gone.
    if is_afresh and not earlier[1:, N].any() and (np.diff(began["number"]) == 1).all():
        slots, began, earlier, since, starts = slots[:1], began[:1], earlier[:1], since[:0], starts[:1]
    is_exact = (ts == since).any(axis=1) & (starts[1:] < len(rows))
    bonus[starts[1:][is_exact]] = -np.inf  # or two eras could begin at once

    # The latest change is open to question until a vote after it freezes. Its two eras are then searched as one.
    known, n_before = {}, np.ptp(sums[starts[-2:], N])
    if len(slots) > 1 and not earlier[-1, N] and (is_whole or n_before >= _ENOUGH_BEFORE):
        known[starts[-1]] = began[-1]["since"], began[-1]["row"]
        bonus[starts[-1] : starts[-1] + 1] = change_points.KNOWN_BONUS
        starts, earlier = starts[:-1], earlier[:-1]
    stops = np.append(starts[1:], len(rows))
    worth = 1 / max(_design_effect(sums, batch) for batch in _BATCHES)
    cuts = change_points.all_cuts(Runs(worth * sums, bonus, starts, stops, worth * earlier))

    changes = []
    for era, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        edges = [start, *cuts[(cuts >= start) & (cuts < stop)], stop]
        sides = [rows[first:last] for first, last in pairwise(edges)]
        inside = list(compress(edges[1:-1], (not _is_anothers(state, *pair) for pair in pairwise(sides))))
        parts = np.diff(sums[[start, *inside, stop]], axis=0)
        parts[0] += earlier[era]
        changes.append(began[era].item())
        for cut, move in zip(inside, np.diff(parts / np.maximum(parts[:, [N]], 1), axis=0), strict=True):
            place = known.get(cut) or (ts[cut], rows[cut] if cut and ts[cut] == ts[cut - 1] else 0)
            changes.append((*place, 0, move[GAP], move[MISS]))
    revised = np.array(changes[1:], CHANGE)
    # The oldest changes may have gone, and an earlier job may have had some.
    first_number = began["number"][1] if len(slots) > 1 else began["number"][0] + 1
    revised["number"] = first_number + np.arange(len(revised))
    return revised
