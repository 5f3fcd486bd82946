"""The engine's one entry point."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamrasch.core.errors import NotFound, Rejected, quote
from streamrasch.core.events import MAX_TS, Events
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.core.slices import Slices, finished
from streamrasch.core.tables import Table, names_of
from streamrasch.engine.estimates.draw import Pool, pooling
from streamrasch.engine.estimates.summing import frozen_sums, summing, unless_renumbered
from streamrasch.engine.items import tags
from streamrasch.engine.items.changes import ItemFeed
from streamrasch.engine.items.labels import explain, explain_prediction, reachable_confidence, read_table
from streamrasch.engine.items.posterior import evidence_of, posterior
from streamrasch.engine.items.queue import Candidate, Remaining, Turn, queue, remaining
from streamrasch.engine.kernels.arrays import OUT
from streamrasch.engine.state.ids import IdTable, hash_ids
from streamrasch.engine.state.parts import NO_SWEEP
from streamrasch.engine.state.snapshot import Snapshot, snapshot_of, state_of
from streamrasch.engine.state.state import IsBrief, State, never
from streamrasch.engine.state.sums import Sums
from streamrasch.engine.update.describe import set_window
from streamrasch.engine.update.e_step import Timer, e_step, noting_vote_order
from streamrasch.engine.update.exchange import Exchange
from streamrasch.engine.update.freeze import freeze
from streamrasch.engine.update.m_step import update_beliefs
from streamrasch.engine.update.patterns import Groups, searching_for_groups
from streamrasch.engine.update.settle import settling
from streamrasch.engine.update.warm_start import warm_start
from streamrasch.engine.workers.report import (
    Change,
    StatisticsCache,
    WorkerFeed,
    changed_workers,
    fresh_table,
)
from streamrasch.engine.workers.severity import severities
from streamrasch.engine.workers.votes import WorkerVotes
from streamrasch.model.base import ANY_GOLD, FIRST_GOLD, Posteriors
from streamrasch.model.worker_kernels import ONE_VOTE
from streamrasch.settings import Grouping, Settings

_GROWTH_FOR_A_STAMP = 1.05


class Size(NamedTuple):
    workers: int
    frozen_items: int
    bytes: int


class Engine:
    """A deterministic state machine, with no clock and no I/O. It is not thread-safe.

    The same events give the same state, bit for bit, however they are cut into batches. Calls that settle,
    freeze or take in other shards' counts are input too.

    Nothing outside this package reads its state. Only a daemon needs its three helpers: `item_feed` and `worker_feed`
    say what is due for publishing, and `exchange` trades counts with the other shards of a group.
    """

    def __init__(
        self,
        scale: Scale,
        model: str = Settings.model,
        target: float = Settings.target,
        max_ratings: int = Settings.max_ratings,
    ) -> None:
        self._adopt(State(Settings(scale, model=model, target=target, max_ratings=max_ratings)))

    @classmethod
    def of(cls, settings: Settings) -> "Engine":
        return cls(settings.scale, settings.model, settings.target, settings.max_ratings)

    @classmethod
    def restore(cls, saved: Snapshot) -> "Engine":
        """The engine takes the arrays over."""
        engine = cls.__new__(cls)
        engine._adopt(state_of(Snapshot(*saved)))
        return engine

    def _adopt(self, state: State) -> None:
        self._state, self.scale, self.model = state, state.scale, state.model
        self._statistics = StatisticsCache(state)
        self.item_feed = ItemFeed(state)
        self.worker_feed = WorkerFeed(state, self._statistics)
        self.exchange = Exchange(state, self._statistics, self.worker_feed)

    def snapshot(self, copy: bool = True) -> Snapshot:
        return snapshot_of(self._state, copy)

    # Input

    def apply(
        self, events: Events, around_m_step: Timer = nullcontext, arrivals: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns each event's `Outcome`. Each M step runs inside `around_m_step()`, which may time it.

        Events from a topic come with `arrivals`, which has an `ARRIVAL` for each. Raises the `refusal`, if any.
        """
        if events.descriptions and self.refusal and events.has_prediction.any():
            raise self.refusal
        outcomes = e_step(self._state, events, around_m_step, arrivals)
        self._note_input()
        return outcomes

    @property
    def refusal(self) -> Rejected | None:
        """Why an event with a prediction cannot be taken, if it cannot."""
        if self.model.takes_predictions:
            return None
        return Rejected(
            "bad_prediction",
            f"the model {self.model.name} takes no predictions, since it gives an item a score and not a level. "
            "Leave them out, or use another model",
        )

    def apply_calls(self, events: Events, is_one_call: bool) -> None:
        """`apply`, for events that a program gave in one call, or in a call each. That gives them an order."""
        with noting_vote_order(self._state, events, is_one_call):
            self.apply(events)

    def warm_start(self, earlier: Sequence["Engine"]) -> None:
        """Start a new engine with the workers of one earlier job, which has the same levels and model."""
        warm_start(self._state, [engine._state for engine in earlier])
        self._note_input()

    def expect_settling(self) -> None:
        """Nothing will be read before a settling, so a large job may leave out most of its M steps."""
        self._state.will_settle = True

    def settling(self, is_brief: IsBrief = never) -> Iterator[None]:
        """One settling, a slice at a time. Events may come between two slices, and then call for another."""
        if not self.settled:
            for _ in settling(self._state, is_brief):
                self._note_input()
                yield
            self._note_input()

    def settle(self) -> None:
        while not self.settled:
            for _ in self.settling():
                pass

    def freeze(
        self,
        before_ts: int,
        heard_before_ts: int = MAX_TS,
        groupings: Sequence[Grouping] = (),
        wait_ms: int = 0,
        one_portion: bool = False,
    ) -> int:
        """Drop the published items that have no event with a `ts` since `before_ts`, and for which no record has
        arrived since `heard_before_ts`. This takes a pass over the whole state.

        They go on counting in the estimates, for each tag and for these `groupings`. Those that are next in the
        random draw wait `wait_ms` longer. With `one_portion` it takes only the first of them, to keep the call short.
        """
        return freeze(self._state, before_ts, heard_before_ts, groupings, wait_ms, one_portion)

    def update_beliefs(self) -> None:
        """Estimate what holds for the whole crowd anew, as every M step does."""
        update_beliefs(self._state)
        self._note_input()

    def set_limits(self, target: float, max_ratings: int) -> None:
        """Change when an item is done, and when it has had enough votes."""
        state = self._state
        if (target, max_ratings) != (state.settings.target, state.settings.max_ratings):
            state.settings = replace(state.settings, target=target, max_ratings=max_ratings)
            state.schedule.complete_with = 0
            state.fit.version += 1
            self._note_input()

    def set_window(self, length_ms: int | None) -> None:
        """Give each item the tag `window`: the start of the period of this length in which it was first rated."""
        set_window(self._state, length_ms or 0)
        self._note_input()

    def _note_input(self) -> None:
        self._state.revision += 1
        self._statistics.follow_state()

    # How the job stands

    @property
    def settings(self) -> Settings:
        """Of these, only those that a checkpoint keeps are the job's."""
        return self._state.settings

    @property
    def fit_version(self) -> int:
        """It rises whenever an item may read differently although its votes are the same."""
        return self._state.fit.version

    @property
    def revision(self) -> int:
        """It rises with every input, from 0 in a new or restored engine."""
        return self._state.revision

    @property
    def numbering(self) -> int:
        """Rows stand for the same items as long as this stays the same."""
        return self._state.numbering

    @property
    def settled(self) -> bool:
        state = self._state
        return not (state.schedule.unsettled or (state.predictions and state.predictions.n_unweighed))

    @property
    def is_sweeping(self) -> bool:
        """A settling of the whole state is under way."""
        return self._state.schedule.phase != NO_SWEEP

    @property
    def is_restarting(self) -> bool:
        """The fit has gone back to the prior to settle afresh, so for a moment its results are poor."""
        return self.is_sweeping and bool(self._state.schedule.is_restart)

    @property
    def n_items(self) -> int:
        return self._state.ledger.n_listed

    @property
    def n_frozen(self) -> int:
        """The items that have left memory, without those that were forgotten first."""
        return self._state.ledger.n_frozen - self._state.ledger.n_frozen_unlisted

    @property
    def n_ratings(self) -> int:
        return self._state.ledger.n_in_force

    @property
    def n_events(self) -> int:
        return self._state.ledger.n_events

    @property
    def latest_ts(self) -> int:
        return self._state.ledger.latest_ts

    @property
    def has_forgotten(self) -> bool:
        return bool(self._state.items["forgotten_ts"].any())

    def size(self) -> Size:
        state = self._state
        n_workers = int(np.count_nonzero(state.workers["listed"]))
        return Size(n_workers, state.ledger.n_frozen, state.nbytes)

    def reachable_confidence(self) -> float | None:
        """The confidence that the crowd does reach, if it cannot reach the target. It reads a bounded sample."""
        return reachable_confidence(self._state)

    # Items

    @property
    def item_ids(self) -> Ids:
        """By row, those that users do not see too. It stays valid while the engine works."""
        return self._state.item_ids.ids()

    def item_rows(self) -> np.ndarray:
        return np.flatnonzero(self._state.items["listed"])

    def item_row(self, item: str) -> int:
        return _listed_row(self._state.item_ids, self._state.items, item, "item")

    def listed_rows(self, items: Ids) -> np.ndarray:
        """The rows of those of these items that users see, in the same order."""
        return self._state.listed_rows(items)

    def are_listed(self, items: Ids) -> np.ndarray:
        return self._state.are_listed(items)

    def are_frozen(self, items: Ids) -> np.ndarray:
        return self._state.are_frozen(hash_ids(items))

    def registered(self) -> Ids:
        """The items that await their first rating."""
        return self._state.registry.waiting()

    def are_registered(self, items: Ids) -> np.ndarray:
        return self._state.registry.are_waiting(items)

    @property
    def has_registrations(self) -> bool:
        """Some item awaits its first rating, or has done so since the last restart or freeze."""
        return self._state.registry.nbytes > 0

    @property
    def frozen_hashes(self) -> np.ndarray:
        """Of the ids of the frozen items. It stays valid while the engine works."""
        return self._state.ledger.frozen_hashes

    def held_hashes(self) -> tuple[np.ndarray, np.ndarray]:
        """The hashes of the ids of all items known here, and of those that are neither frozen nor forgotten."""
        state = self._state
        rows, waiting = state.item_ids.hashes(np.arange(len(state.items))), hash_ids(self.registered())
        known = np.unique(np.concatenate([rows, waiting, state.ledger.frozen_hashes]))
        return known, np.append(rows[self.item_rows()], waiting)

    def answer_counts(self, rows: np.ndarray) -> np.ndarray:
        """[n, K + 1]: how many of each item's votes in force give each level, and then "don't know"."""
        return self._state.ledger.answers[rows]

    def item_table(self, rows: Any = None) -> Table:
        return read_table(self._state, self.item_rows() if rows is None else np.asarray(rows, np.intp))

    def posteriors(self, rows: np.ndarray) -> Posteriors:
        """Before an item's own gold pins it."""
        return posterior(self._state, evidence_of(self._state, rows))

    def explain(self, item: str) -> Table:
        return explain(self._state, self.item_row(item))

    def explain_prediction(self, item: str) -> dict[str, Any] | None:
        return explain_prediction(self._state, self.item_row(item))

    # Descriptions

    @property
    def has_tags(self) -> bool:
        """Some item may have one."""
        return tags.has_tags(self._state)

    def tag_names(self) -> list[str]:
        """Those of the listed items. This reads them all."""
        return tags.tag_names(self._state)

    def tags_of(self, rows: np.ndarray) -> list[dict[str, str]]:
        return tags.tags_of(self._state, rows)

    def groups(self, rows: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
        """A code for each row, and for each code the values of these tags, with "" for one that is missing."""
        return tags.groups(self._state, rows, names)

    def texts_of(self, items: Ids) -> list[str | None]:
        """By id, so that an item which is only registered has its text too."""
        return tags.texts_of(self._state, hash_ids(items))

    @property
    def prediction_weight(self) -> float | None:
        """How far the latest predictions are trusted, where 1 is as given. It is None in a job that has none."""
        part = self._state.predictions
        return float(part.versions["weight"][-1]) if part and part.n_versions else None

    def predictions_of(self, rows: np.ndarray) -> np.ndarray:
        """[n, levels], with zeros for an item that has none."""
        return tags.predictions_of(self._state, rows)

    # The queue

    def next_items(self, n: int, worker: str | None = None) -> list[str]:
        """The items most worth a rating: the registered, then those that the feed last gave as unfinished."""
        return [candidate.item for candidate in self.queue(n, worker, np.zeros(0, np.uint64))]

    def queue(
        self, n: int, worker: str | None, held: np.ndarray, turn: Turn = nullcontext, shards: int = 1
    ) -> list[Candidate]:
        """`next_items` with their worth, less those whose hashes are `held`. It takes short turns of its own."""
        return queue(self._state, n, worker, held, turn, shards)

    def remaining(self) -> Remaining:
        return remaining(self._state)

    # Gold

    @property
    def has_new_gold(self) -> bool:
        """Gold may be about to move every item."""
        return bool(self._state.schedule.has_new_gold)

    @property
    def calibration(self) -> np.ndarray:
        """The weights that gold has taught."""
        return self._state.fit.calibration

    def gold_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each item's true answer or -1, and its gold's `Sample`."""
        return self._state.items["gold"][rows] - FIRST_GOLD, self._state.items["sample"][rows]

    def gold_stamp(self) -> tuple:
        """With gold, it changes when some comes or goes, after a whole settling, and when the job has grown by 5%."""
        schedule = self._state.schedule
        gold_by_level = np.rint(self._state.fit.totals[ANY_GOLD].sum(axis=1) / ONE_VOTE).tolist()
        if not (any(gold_by_level) or schedule.has_new_gold):
            return ()
        size = int(math.log(schedule.n_changes + 1, _GROWTH_FOR_A_STAMP))
        # Gold that is only marked anew leaves the totals as they are, but always sets off a whole settling.
        return gold_by_level, self.has_new_gold, schedule.full_settles, size

    def gold_seen(self, items: Ids) -> np.ndarray:
        """Whether each item has had gold, even if that was taken back."""
        rows = self._state.item_ids.find(items)
        seen, here = rows >= 0, self._state.items[rows[rows >= 0]]
        seen[rows >= 0] = (here["gold"] != 0) | (here["gold_ts"] != 0)
        return seen

    # Estimates

    def summing(
        self,
        groupings: Sequence[Grouping],
        is_brief: IsBrief = never,
        listed: tags.Column | None = None,
        has_features: bool = True,
    ) -> Slices[Sums]:
        """The sums for these groupings and for (), frozen items included. It begins again after a freeze.

        `listed` has each row's group, for the grouping `LISTED`. Without features it is quicker, and only counts.
        """
        state = self._state
        return unless_renumbered(state, lambda: summing(state, groupings, is_brief, listed, has_features))

    def pooling(
        self, groupings: Sequence[Grouping], listed: tags.Column | None = None
    ) -> Slices[tuple[Pool, Ids]]:
        """The items that an expert may be given, and the `item_ids` for their rows."""
        pool = yield from unless_renumbered(self._state, lambda: pooling(self._state, groupings, listed))
        return pool, self.item_ids

    def frozen_tag_names(self) -> list[str]:
        return [
            by[0] for by, table in frozen_sums(self._state).tables.items() if len(by) == 1 and table.groups
        ]

    # Workers

    @property
    def worker_ids(self) -> Ids:
        return self._state.worker_ids.ids()

    def worker_rows(self) -> np.ndarray:
        return np.flatnonzero(self._state.workers["listed"])

    def worker_row(self, worker: str) -> int:
        return _listed_row(self._state.worker_ids, self._state.workers, worker, "worker")

    def worker_table(self) -> Table:
        return fresh_table(self._state, self.worker_rows(), self._statistics.window)

    def changed_workers(self) -> list[Change]:
        """The latest change of each worker who has had one in this job and is not banned, the latest first."""
        return changed_workers(self._state)

    def worker_votes(self, worker: str) -> WorkerVotes:
        return WorkerVotes(self._state, self.worker_row(worker))

    def severities(self) -> Table:
        """`worker,severity,severity_se`, where items have scores."""
        return severities(self._state, self.worker_rows())

    def is_banned(self, worker: str) -> bool:
        row = self._state.worker_ids.find(Ids.of([worker]))[0]
        return bool(row >= 0 and self._state.workers["banned"][row])

    def bans_seen(self, workers: Ids) -> np.ndarray:
        """Whether each worker has had a ban or an unban."""
        rows = self._state.worker_ids.find(workers)
        seen, here = rows >= 0, self._state.workers[rows[rows >= 0]]
        seen[rows >= 0] = (here["banned"] != 0) | (here["ban_ts"] != 0)
        return seen

    def searching_for_groups(self, is_brief: IsBrief = never) -> Generator[None, None, Groups]:
        """Find the groups of workers that share no items, a slice at a time."""
        return searching_for_groups(self._state, is_brief)

    def worker_groups(self) -> Groups:
        return finished(self.searching_for_groups())

    # Votes

    def votes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The item rows, worker rows and answer codes of the votes in force."""
        votes = self._state.votes
        in_force = votes["standing"] != OUT
        return votes["item_row"][in_force], votes["worker_row"][in_force], votes["answer"][in_force]

    def vote_table(self) -> Table:
        """The votes in force, in order of first arrival. A label is a level's name, or a word for "don't know"."""
        state, scale = self._state, self.scale
        votes = state.votes[state.votes["standing"] != OUT]
        return {
            "item": state.item_ids.texts(votes["item_row"]),
            "worker": state.worker_ids.texts(votes["worker_row"]),
            "label": names_of(scale.answer_names, votes["answer"]),
            "ts": votes["ts"],
        }

    def votes_seen(self, items: Ids) -> np.ndarray:
        """How many votes each item has had, banned and retracted ones too. It is NaN for an item that is not
        listed here, and infinite for one that is frozen or was ever forgotten, since its count is no longer known."""
        state, rows = self._state, self._state.item_ids.find(items)
        seen, here = np.full(len(rows), np.nan), state.items[rows[rows >= 0]]
        seen[rows >= 0] = np.select(
            [here["forgotten_ts"] > 0, here["listed"] != 0], [np.inf, here["length"]], np.nan
        )
        seen[self.are_frozen(items)] = np.inf
        return seen


def _listed_row(ids: IdTable, records: np.ndarray, name: str, kind: str) -> int:
    row = int(ids.find(Ids.of([name]))[0])
    if row < 0 or not records["listed"][row]:
        raise NotFound(f"the {kind} {quote(name)} was not found")
    return row
