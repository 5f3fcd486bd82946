"""Workers' statistics, from setting their votes beside the *consensus*: where everyone else puts each item.

`statistics_type` lists the columns.
"""

from typing import NamedTuple

import numpy as np

from streamrasch.engine.kernels.arrays import OUT, POOL
from streamrasch.engine.kernels.consensus import leave_one_out, list_judged
from streamrasch.engine.state.parts import AGES, BY_AGE, EARLIER_JOB, FROZEN, HISTORY, SHARDS, as_records
from streamrasch.engine.state.state import State
from streamrasch.model.base import NO_GOLD
from streamrasch.model.worker_kernels import fill_tables

WINDOW = 2_000  # a worker is judged on this many of their latest votes, which bounds the cost of a report
VOTES_AT_ONCE = 65_536
_SMALLEST_WINDOW = 250
_EARLIER_JOB_FADES_OVER = 500  # new ratings, after which an earlier job's have no say in a verdict
_PASSED_FOR_ONE = 64  # passing over this many votes that cannot be judged costs as much as summing one


class Comparison(NamedTuple):
    """The votes that can be judged, worker by worker and latest first. All but `starts` have a row for each."""

    starts: np.ndarray  # where each worker's begin, for those who have any
    owner: np.ndarray  # the place of its worker among the given ones
    ts: np.ndarray
    age: np.ndarray
    answer: np.ndarray
    others: np.ndarray  # [K]: the item's other votes in force
    states: np.ndarray  # [S]: the consensus
    typical_answers: np.ndarray  # [K]: what a typical worker would answer
    miss: np.ndarray  # the answer, less the mean of those


def _compare(state: State, workers: np.ndarray, rows: np.ndarray) -> Comparison:
    """Of these distinct workers' votes, banned ones too, the levels that another rating or gold can judge."""
    model, k = state.model, state.model.n_levels
    votes = state.votes.take(rows)
    others = state.ledger.answers.take(votes["item_row"], axis=0)
    others[np.arange(len(rows)), votes["answer"]] -= votes["standing"] != OUT
    others = others[:, :k].astype(np.float32)
    has_gold = state.items["gold"][votes["item_row"]] != NO_GOLD
    judged = (votes["answer"] < k) & ((others.sum(axis=1) > 0) | has_gold)
    by_row = np.argsort(workers)
    owner = by_row[np.searchsorted(workers, votes["worker_row"], sorter=by_row)]
    order = np.flatnonzero(judged)[np.lexsort((-votes["ts"][judged], owner[judged]))]
    rows, owner, answer = rows[order], owner[order], votes["answer"][order].astype(np.float32)
    is_first = np.diff(owner, prepend=-1) != 0

    states = np.empty((len(rows), model.n_states), np.float32)
    leave_one_out(state.store, model.targets.gold, state.fit.beliefs, rows, states)
    states = states * model.on_scale + 1e-12 * model.on_scale
    states /= (states @ model.on_scale)[:, None]
    typical_answers = states @ typical_table(state).T
    return Comparison(
        starts=np.flatnonzero(is_first),
        owner=owner,
        ts=votes["ts"][order],
        age=_ages(state, rows, is_first),
        answer=answer,
        others=others[order],
        states=states,
        typical_answers=typical_answers,
        miss=answer - typical_answers @ np.arange(k, dtype=np.float32),
    )


def typical_table(state: State) -> np.ndarray:
    """P(level | state) [K, S] for the typical worker."""
    return _tables(state, _typical_params(state)[None])[0]


def _own_tables(state: State, workers: np.ndarray) -> np.ndarray:
    """P(level | state) [n, K, S] for each of these workers, if their discrimination were typical."""
    params, n_dense = state.fit.params[state.workers["slot"][workers]], len(state.model.logits.features)
    params[:, :n_dense] = _typical_params(state)[:n_dense]
    return _tables(state, params)


def _typical_params(state: State) -> np.ndarray:
    """The crowd's medians, which a minority of spammers cannot pull."""
    fit = state.fit
    slots = np.arange(POOL + 1, fit.n_slots, 1 + fit.n_slots // 1024)  # about a thousand of them are enough
    slots = slots[fit.previous[slots] == 0]  # a worker who changes does not move what is typical
    return np.median(fit.params[slots if len(slots) else [POOL]], axis=0)


def _tables(state: State, params: np.ndarray) -> np.ndarray:
    tables = np.zeros((len(params), *state.fit.tables.shape[1:]), np.float32)
    fill_tables(state.model.logits, params, np.arange(len(params)), tables)
    probs = np.exp(np.maximum(tables[:, : state.model.n_levels], -30))
    return probs / probs.sum(axis=1, keepdims=True)


def _ages(state: State, rows: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """For each vote, how many of its worker's came later. They are listed by worker; `is_first` marks the latest."""
    is_earlier = is_first | state.are_known_to_differ_in_time(rows)
    places = np.arange(len(rows))
    return np.maximum.accumulate(places * is_earlier) - np.maximum.accumulate(places * is_first)


def history_of(state: State, workers: np.ndarray | slice) -> np.ndarray:
    """This shard's part of the HISTORY columns. The E step keeps these counts up to date."""
    return np.column_stack(
        [state.workers[name][workers] for name in ("n_given", "n_skipped", "n_gold", "n_gold_right")]
    )


class Summed(NamedTuple):
    statistics: np.ndarray  # [n, width]
    turned_at: np.ndarray  # the `ts` at which a decline began, if there is one; 0 where no time is known


def window_among(n_shards: int) -> int:
    """One shard's part of a worker's latest votes."""
    return max(WINDOW // n_shards, _SMALLEST_WINDOW)


def in_batches(
    state: State, workers: np.ndarray, window: int, most_votes: int = VOTES_AT_ONCE
) -> list[np.ndarray]:
    """The workers, in runs that each take bounded time and memory to sum."""
    n_votes = state.workers["n_given"][workers]
    cost = np.minimum(n_votes, window) + n_votes // _PASSED_FOR_ONE + 4 * state.model.n_levels
    run = np.cumsum(cost) // (most_votes * 24 // max(state.model.n_states, 24))
    return np.split(workers, np.flatnonzero(np.diff(run)) + 1)


def sum_workers(state: State, workers: np.ndarray, window: int) -> Summed:
    """This shard's statistics for distinct workers. The history is left 0, as the ledger has it."""
    statistics, turns = [], []
    for run in in_batches(state, workers, window):
        votes = _compare(state, run, _latest_judged(state, run, window))
        frozen = state.statistics_from(run, FROZEN)
        statistics.append(_summed(state, run, votes) + frozen)
        inherited = from_earlier_job(state, run, statistics[-1])
        turns.append(_turning_times(votes, as_records(frozen + inherited, state.model.n_levels)))
        if earlier_job := state.elsewhere.get(EARLIER_JOB):
            before = earlier_job.declined_at[run] * (as_records(inherited, state.model.n_levels)["n"] > 0)
            turns[-1] = np.where(before > 0, before, turns[-1])
    return Summed(np.concatenate(statistics), np.concatenate(turns))


def _turning_times(votes: Comparison, earlier: np.ndarray) -> np.ndarray:
    """For each worker, the `ts` from which their misses stand out most above their earlier ones.

    `earlier` has the statistics of what came before all of these votes.
    """
    times, owner, starts = np.zeros(len(earlier), np.int64), votes.owner, votes.starts
    if not len(owner):
        return times
    misses, lengths = np.abs(votes.miss).astype(np.float64), np.diff(starts, append=len(owner))
    n_all = (np.bincount(owner, minlength=len(times)) + earlier["n"])[owner]
    miss_all = (np.bincount(owner, misses, len(times)) + earlier["age_miss"].sum(axis=1))[owner]
    n_since = np.arange(1, len(owner) + 1) - np.repeat(starts, lengths)
    miss_since = misses.cumsum()
    miss_since -= np.repeat((miss_since - misses)[starts], lengths)
    rise = (miss_since - n_since * miss_all / n_all) / np.sqrt(n_since * np.maximum(n_all - n_since, 1))
    is_peak = rise == np.repeat(np.maximum.reduceat(rise, starts), lengths)
    times[owner[is_peak]] = votes.ts[is_peak]
    return times


def with_all_sources(state: State, workers: np.ndarray, own_statistics: np.ndarray) -> np.ndarray:
    """The records that these workers are judged on: this shard's statistics, with all else that is known."""
    total = own_statistics + state.statistics_from(workers, SHARDS)
    total[:, HISTORY] += history_of(state, workers)
    return as_records(total + from_earlier_job(state, workers, total), state.model.n_levels)


def from_earlier_job(state: State, workers: np.ndarray, newer: np.ndarray) -> np.ndarray:
    """The statistics from an earlier job, which age and fade as the `newer` ones grow. The history does not fade."""
    if EARLIER_JOB not in state.elsewhere:
        return np.zeros(newer.shape)
    saved = state.statistics_from(workers, EARLIER_JOB)
    n_newer = as_records(newer, state.model.n_levels)["n"][:, None]
    statistics = saved * np.maximum(1 - n_newer / _EARLIER_JOB_FADES_OVER, 0)
    statistics[:, HISTORY] = saved[:, HISTORY]
    records, n_bands = as_records(statistics, state.model.n_levels), len(AGES) + 1
    bands = np.searchsorted(AGES, np.append(0, AGES) + n_newer, "right")
    cells = (np.arange(len(workers))[:, None] * n_bands + bands).ravel()
    for name in BY_AGE:
        records[name] = np.bincount(cells, records[name].ravel(), cells.size).reshape(bands.shape)
    return statistics


def _latest_judged(state: State, workers: np.ndarray, window: int) -> np.ndarray:
    rows = np.empty(np.minimum(state.workers["n_given"][workers], window).sum(), np.int32)
    return rows[: list_judged(state.store, workers.astype(np.int32), window, rows)]


def sum_old_votes(state: State, workers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The statistics of these votes of these workers, all taken to be of the oldest age."""
    return _summed(state, workers, _compare(state, workers, rows), old=True)


def _summed(state: State, workers: np.ndarray, votes: Comparison, old: bool = False) -> np.ndarray:
    model, k = state.model, state.model.n_levels
    statistics = np.zeros((len(workers), state.lengths()["statistics"]))
    owner, states, x, miss, others = votes.owner, votes.states, votes.answer, votes.miss, votes.others
    if not len(owner):
        return statistics
    sums, levels, own = as_records(statistics, k), np.arange(k, dtype=np.float32), _own_tables(state, workers)
    m = states @ model.position
    own_mean = np.einsum("vs,vs->v", states, (levels @ own)[owner])
    own_variance = np.maximum(np.einsum("vs,vs->v", states, (levels**2 @ own)[owner]) - own_mean**2, 1e-3)
    residual2 = (x - own_mean) ** 2
    for name, values in {
        "n": np.ones_like(x),
        "x": x,
        "xx": x * x,
        "m": m,
        "mm": m * m,
        "xm": x * m,
        "v": states @ model.position**2 - m * m,
        "excess": miss,
        "excess2": miss * miss,
        "residual2": residual2,
        "variance": own_variance,
        "standardised": residual2 / own_variance,
        "answers": np.eye(k, dtype=np.float32)[x.astype(np.intp)],
        "typical_answers": votes.typical_answers,
    }.items():
        sums[name][owner[votes.starts]] = np.add.reduceat(values, votes.starts, dtype=np.float64)

    n_others = np.maximum(others.sum(axis=1), 1)
    spread = np.sqrt(np.maximum(others @ levels**2 / n_others - (others @ levels / n_others) ** 2, 0))
    cell = owner * (len(AGES) + 1) + (len(AGES) if old else np.searchsorted(AGES, votes.age, "right"))
    for name, values in {
        "age_n": None,
        "age_miss": np.abs(miss),
        "age_miss2": miss**2,
        "age_spread": spread,
    }.items():
        sums[name] = np.bincount(cell, values, sums[name].size).reshape(sums[name].shape)
    return statistics
