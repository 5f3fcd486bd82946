"""What one shard of a group tells the others, and how it takes in the sum of what they told it.

Expected counts and statistics add up across shards. A worker's row holds their counts, flattened and in votes,
and then their statistics. The row of the id CROWD holds the totals over the shard's items instead.

Gold's cases and the predictions' trials do not add up, so each shard tells its own. Neither depends on the weights that
are fitted to it, so being told of some never sets off an endless exchange.

One shard watches the workers for changes and tells the others, so that all have the same eras. The counts in a row
are the present era's, so each shard fits past eras to its own votes.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from streamrasch.core.ids import Ids
from streamrasch.engine.kernels.arrays import CHANGE, COUNTED, POOL
from streamrasch.engine.state.ids import grown
from streamrasch.engine.state.parts import EARLIER_JOB, HISTORY, N_RATINGS, SHARDS, Predictions, Summary
from streamrasch.engine.state.state import State, in_count_units
from streamrasch.engine.update.calibrate import fit_calibration, own_cases
from streamrasch.engine.update.slots import MOST_CHANGES, changes_of, give_slots, set_changes
from streamrasch.engine.update.weigh import own_trials
from streamrasch.engine.workers.report import StatisticsCache, WorkerFeed
from streamrasch.engine.workers.statistics import history_of, window_among
from streamrasch.model import predictions
from streamrasch.model.base import FIRST_GOLD
from streamrasch.model.calibration import are_sound, case_type, thinned
from streamrasch.model.worker_kernels import ONE_VOTE

CROWD = ""

# Changes in a worker's counts, as fractions of them. Less than a small one is never worth telling.
_LARGE_CHANGE, _SMALL_CHANGE = 0.2, 0.005
_STATISTICS_WORTH_TELLING = 0.02
_PROBS_WORTH_TELLING, _RANK_WORTH_TELLING = 0.005, 0.02  # how far an average case must move


def _differ(cases: np.ndarray, told: np.ndarray) -> bool:
    """Every refit moves the cases a little, and most of that is not worth telling."""
    if not all(np.array_equal(cases[field], told[field]) for field in ("truth", "sample", "votes")):
        return True
    probs_moved, rank_moved = (np.abs(cases[field] - told[field]).sum() for field in ("probs", "rank"))
    return probs_moved / 2 > _PROBS_WORTH_TELLING * len(told) or rank_moved > _RANK_WORTH_TELLING * len(told)


def _trials_differ(trials: np.ndarray, told: np.ndarray) -> bool:
    if not all(np.array_equal(trials[field], told[field]) for field in ("order", "truth")):
        return True
    return np.abs(trials["crowd"] - told["crowd"]).sum() / 2 > _PROBS_WORTH_TELLING * len(told)


def _records_in(
    told: Mapping[int, bytes], dtype: np.dtype, is_sound: Callable[[np.ndarray], bool]
) -> tuple[np.ndarray, list[int]]:
    """All the shards' records, and the shards whose bytes are not such records."""
    parts, refused = [np.zeros(0, dtype)], []
    for shard, data in sorted(told.items()):
        if len(data) % dtype.itemsize or not is_sound(np.frombuffer(data, dtype)):
            refused.append(shard)
        else:
            parts.append(np.frombuffer(data, dtype))
    return np.concatenate(parts), refused


def own_counts(state: State, rows: np.ndarray) -> np.ndarray:
    """The counts of these workers, given in order, that come from this shard's own items."""
    slots = state.workers["slot"][rows]
    counts = state.fit.counts[slots] - state.counts_from(slots, SHARDS, EARLIER_JOB)
    # The pool's counts are many workers' together, so a pooled worker's own are summed from their votes.
    counts[slots == POOL] = 0
    votes = state.votes[state.votes_of_workers(rows[slots == POOL], state.ledger.n_votes)]
    votes = votes[votes["standing"] == COUNTED]
    cells = np.searchsorted(rows, votes["worker_row"]), votes["answer"]
    np.add.at(counts, cells, state.fit.responsibilities[votes["item_row"]])
    return counts


class Exchange:
    def __init__(self, state: State, statistics: StatisticsCache, worker_feed: WorkerFeed) -> None:
        self._state, self._statistics, self._worker_feed = state, statistics, worker_feed
        n_cells, width = state.fit.counts[POOL].size, state.lengths()["statistics"]
        self._counts, self._sums = slice(n_cells), slice(n_cells, n_cells + width)  # where each lies in a row
        self.row_width = max(self._sums.stop, state.fit.totals.size)

        self._told_totals = np.zeros_like(state.fit.totals)
        self._told_statistics = np.zeros((0, width), np.float32)
        self._seen_renewals = np.zeros(0, np.uint32)
        self._told_cases: np.ndarray | None = None
        self._told_trials: np.ndarray | None = None
        self._most_trials = predictions.most_trials(state.scale.size)

    def divide_among(self, n_shards: int, is_told_changes: bool) -> None:
        """From now on, use only this shard's part of a worker's latest votes, and tell only its part of the trials."""
        self._statistics.window = window_among(n_shards)
        self._most_trials = math.ceil(predictions.most_trials(self._state.scale.size) / n_shards)
        self._state.schedule.is_told_changes = is_told_changes

    # Telling

    def own_rows(self, everything: bool = False, small_too: bool = True) -> tuple[list[str], np.ndarray]:
        """The ids and the rows of the workers that have changed enough since they were last given.

        Without `small_too`, only a large change is enough.
        """
        state, workers = self._state, self._state.workers
        rows = self._due(everything, small_too)
        workers["unshared"][rows] = 0
        self._seen_renewals[rows] = self._statistics.renewals[rows]
        own_statistics = self._statistics.of(rows)
        own_statistics[:, HISTORY] = history_of(state, rows)
        self._told_statistics[rows] = own_statistics

        totals = state.fit.totals - (state.elsewhere[SHARDS].totals if SHARDS in state.elsewhere else 0)
        with_totals = everything or bool((totals != self._told_totals).any())
        self._told_totals = totals

        result = np.zeros((len(rows) + with_totals, self.row_width), np.float32)
        result[: len(rows), self._counts] = own_counts(state, rows).reshape(-1, self._counts.stop) / ONE_VOTE
        result[: len(rows), self._sums] = own_statistics
        result[len(rows) :, : totals.size] = totals.ravel() / ONE_VOTE
        return state.worker_ids.texts(rows) + [CROWD] * with_totals, result

    def _due(self, everything: bool, small_too: bool) -> np.ndarray:
        """The rows of the workers to tell of. It renews their statistics on the way."""
        cache, workers = self._statistics, self._state.workers
        self._told_statistics = grown(self._told_statistics, len(workers))
        self._seen_renewals = grown(self._seen_renewals, len(workers))
        worth_telling = _SMALL_CHANGE if small_too else _LARGE_CHANGE
        due = (workers["unshared"] > worth_telling * workers["n_votes"]) | everything
        if small_too and not everything:
            cache.renew(cache.first_batch(cache.outdated()))
        else:  # a topic may never go quiet, and verdicts must not wait for that
            outdated = cache.outdated()
            cache.renew(outdated[due[outdated]])
        if small_too:
            due[self._with_moved_statistics()] = True
            counts = history_of(self._state, slice(None)).astype(np.float32)  # as they are told
            due |= (counts != self._told_statistics[: len(workers), HISTORY]).any(axis=1)
        return np.flatnonzero(due & (workers["changes"] > 0))

    def _with_moved_statistics(self) -> np.ndarray:
        """Settling renews all statistics, and most come out much as they were. These did not."""
        cache = self._statistics
        renewals = cache.renewals
        rows = np.flatnonzero(cache.is_current & (renewals != self._seen_renewals[: len(renewals)]))
        self._seen_renewals[rows] = renewals[rows]
        now, told = (np.delete(x, HISTORY, axis=1) for x in (cache.of(rows), self._told_statistics[rows]))
        return rows[np.abs(now - told).sum(axis=1) > _STATISTICS_WORTH_TELLING * np.abs(told).sum(axis=1)]

    def own_cases(self, small_too: bool = True) -> bytes | None:
        """This shard's gold cases, or None if they are much as they were when last given.

        The first call always gives them, even if there are none, since the last owner may have told of some.
        Without `small_too`, only a large change in their number is enough.
        """
        cases, told = own_cases(self._state), self._told_cases
        if told is not None:
            is_large = abs(len(cases) - len(told)) > _LARGE_CHANGE * len(told)
            if not (is_large or (small_too and _differ(cases, told))):
                return None
        self._told_cases = cases
        return cases.tobytes()

    def own_changes(self) -> dict[str, bytes]:
        """Those of each worker who has any."""
        state, rows = self._state, np.flatnonzero(self._state.workers["has_eras"])
        changes = (changes_of(state, row).tobytes() for row in rows.tolist())
        return dict(zip(state.worker_ids.texts(rows), changes, strict=True))

    def own_trials(self) -> bytes | None:
        """Those of this shard, or None if it has never had a prediction, or they are much as when last given."""
        if not (self._state.predictions and self._state.predictions.latest_order):
            return None
        trials = predictions.merged([own_trials(self._state)], self._most_trials)
        if self._told_trials is not None and not _trials_differ(trials, self._told_trials):
            return None
        self._told_trials = trials
        return trials.tobytes()

    # Being told

    def set_outside_trials(self, told: Mapping[int, bytes]) -> list[int]:
        """As `set_outside_cases` does, for what they gave from `own_trials`. The next settling weighs them."""
        state, n_levels = self._state, self._state.scale.size
        trials, refused = _records_in(told, predictions.trial_type(n_levels), predictions.are_sound)
        part = state.predictions = state.predictions or Predictions(state.lengths())
        if trials.tobytes() != part.of_shards.tobytes():
            part.of_shards, part.n_of_shards = trials, len(trials)
            part.n_unweighed += 1
            state.revision += 1
        return refused

    def set_outside_changes(self, worker: str, data: bytes) -> bool:
        """Take over what `own_changes` gave in the shard that watches. Returns False if the bytes are not changes."""
        if not worker or len(data) % CHANGE.itemsize or len(data) > MOST_CHANGES * CHANGE.itemsize:
            return False
        changes = np.frombuffer(data, CHANGE)
        if (changes["since"][1:] <= changes["since"][:-1]).any():
            return False
        set_changes(self._state, int(self._rows_of([worker])[0]), changes)
        return True

    def _rows_of(self, workers: list[str]) -> np.ndarray:
        """Some may be new here. CROWD gets a row below 0."""
        state = self._state
        state.revision += 1
        rows = state.worker_ids.add(Ids.of(workers))
        state.reserve("workers", state.worker_ids.size)
        state.ledger.n_workers = state.worker_ids.size
        self._statistics.follow_state()
        return rows

    def set_outside_cases(self, told: Mapping[int, bytes]) -> list[int]:
        """Calibrate on what each other shard last gave from `own_cases`, in place of all that came before.

        Returns the shards whose bytes are not cases. Those are left out.
        """
        state = self._state
        cases, refused = _records_in(told, case_type(state.scale.size), are_sound)
        cases = thinned(cases, state.scale.size)
        if cases.tobytes() != state.cases_from(SHARDS).tobytes():
            state.summary(SHARDS).set_cases(cases)
            state.fit.calibration, state.fit.fold_shifts = fit_calibration(state)
            state.fit.version += 1  # no count has moved, so items need a rescan but no settling
            state.revision += 1
        return refused

    def set_outside(self, ids: list[str], sums: np.ndarray) -> None:
        """For each of these distinct ids, take in the sum of all other shards' latest rows."""
        outside, rows = self._state.summary(SHARDS), self._rows_of(ids)
        is_crowd = rows < 0
        for crowd in sums[is_crowd]:
            self._set_totals(outside, crowd)
        self._set_workers(outside, rows[~is_crowd], sums[~is_crowd])

    def _set_totals(self, outside: Summary, row: np.ndarray) -> None:
        totals = in_count_units(row[: outside.totals.size]).reshape(outside.totals.shape)
        change, outside.totals = totals - outside.totals, totals
        self._state.fit.totals += change
        if np.abs(change[FIRST_GOLD:].sum(axis=1)).max() > ONE_VOTE // 2:  # gold may move the whole crowd
            self._unsettle(self._state.ledger.n_votes)
            self._state.schedule.has_new_gold = True

    def _set_workers(self, outside: Summary, rows: np.ndarray, sums: np.ndarray) -> None:
        state, n_votes = self._state, self._state.ledger.n_votes
        give_slots(state, rows)
        slots = state.workers["slot"][rows]
        before = state.counts_from(slots, SHARDS)
        outside.counts[slots] = sums[:, self._counts].reshape(-1, *outside.counts.shape[1:])
        outside.statistics[rows] = sums[:, self._sums]
        change = np.subtract(state.counts_from(slots, SHARDS), before)
        state.fit.counts[slots] += change
        moved = np.abs(change).sum(axis=(1, 2)) / ONE_VOTE
        state.workers["unfitted"][rows] += moved
        state.workers["listed"][rows] = True
        self._worker_feed.note_shards_news(rows)
        # The change is a fraction of all shards' votes, while settling compares it with this shard's alone.
        all_votes = n_votes + outside.statistics[: state.ledger.n_workers, N_RATINGS].sum()
        if weight := round(moved.sum() * n_votes / all_votes) or int(moved.sum() > 0.5):
            self._unsettle(weight)

    def _unsettle(self, n_votes: int) -> None:
        self._state.schedule.unswept += n_votes
        self._state.schedule.unsettled = True
