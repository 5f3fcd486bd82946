"""The engine's one entry point."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from streamrasch import defaults
from streamrasch.engine import (
    advice,
    applying,
    horizon,
    labels,
    moments,
    overlap,
    reports,
    settling,
    tables,
)
from streamrasch.engine.exchange import Exchange
from streamrasch.engine.feed import ItemFeed
from streamrasch.engine.idtable import IdTable, hash_ids
from streamrasch.engine.kernels.arrays import OUT
from streamrasch.engine.offers import Offer, Turn, offers
from streamrasch.engine.remaining import Remaining, remaining
from streamrasch.engine.snapshot import Snapshot, snapshot_of, state_of
from streamrasch.engine.state import NO_SWEEP, State, Stopping
from streamrasch.engine.tables import Table
from streamrasch.engine.tally_cache import TallyCache
from streamrasch.errors import NotFound, quote
from streamrasch.events import MAX_TS, NO_TS, Events
from streamrasch.ids import Ids
from streamrasch.scale import Scale

_ITEMS_AT_ONCE = 16_384  # this many stay in the CPU's cache while they are read out


class Size(NamedTuple):
    workers: int
    frozen_items: int
    bytes: int


class Engine:
    """A deterministic state machine, with no clock and no I/O. It is not thread-safe.

    The same events give the same state, bit for bit, however they are cut into batches. Calls that settle,
    freeze or take in other shards' counts are input too.

    Only a daemon needs its three helpers: `item_feed` and `worker_feed` say what is due for publishing, and
    `exchange` trades counts with the other shards of a group.
    """

    def __init__(
        self,
        scale: Scale,
        model: str = defaults.MODEL,
        target: float = defaults.TARGET,
        max_ratings: int = defaults.MAX_RATINGS,
    ) -> None:
        self._adopt(State(scale, model, Stopping(target, max_ratings)))

    def _adopt(self, state: State) -> None:
        self.state, self.scale, self.model_name = state, state.scale, state.model_name
        self._tallies = TallyCache(state)
        self.item_feed = ItemFeed(state)
        self.worker_feed = reports.WorkerFeed(state, self._tallies)
        self.exchange = Exchange(state, self._tallies, self.worker_feed)

    # Input

    def apply(
        self, events: Events, around_m_step: applying.Timer = nullcontext, arrivals: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns each event's `Outcome`. Each M step runs inside `around_m_step()`, which may time it.

        Events from a topic come with `arrivals`, which has an `ARRIVAL` for each.
        """
        outcomes = applying.apply(self.state, events, around_m_step, arrivals)
        self._tallies.follow_state()
        return outcomes

    def apply_calls(self, events: Events, is_one_call: bool) -> None:
        """`apply`, for events that a program gave in one call, or in a call each. `moments.py` says why."""
        first_vote = self.state.ledger.n_votes
        self.apply(events)
        if (events.ts == NO_TS).any():
            moments.note_calls(self.state, first_vote, is_one_call)

    def follow_state(self) -> None:
        """For whoever has added workers to the state other than through `apply`."""
        self._tallies.follow_state()

    def settle_slice(self, brief: bool = False) -> bool:
        """Settle for some tens of milliseconds or, if `brief`, a few. Returns whether that finished it."""
        settled = settling.settle_slice(self.state, brief)
        self._tallies.follow_state()
        return settled

    def settle(self) -> None:
        while not self.settle_slice():
            pass

    def freeze(self, before_ts: int, heard_before_ts: int = MAX_TS) -> int:
        """Drop the published items that have no event with a `ts` since `before_ts`, and for which no record has
        arrived since `heard_before_ts`. This takes a pass over the whole state."""
        return horizon.freeze(self.state, before_ts, heard_before_ts)

    @property
    def stopping(self) -> Stopping:
        return self.state.stopping

    @stopping.setter
    def stopping(self, stopping: Stopping) -> None:
        if stopping != self.state.stopping:
            self.state.stopping, self.state.schedule.complete_with = stopping, 0
            self.state.published.fit_has_moved = True

    # Results

    @property
    def settled(self) -> bool:
        return not self.state.schedule.unsettled

    @property
    def is_sweeping(self) -> bool:
        """A settling of the whole state is under way."""
        return self.state.schedule.phase != NO_SWEEP

    @property
    def is_restarting(self) -> bool:
        """The fit has gone back to the prior to settle afresh, so for a moment its results are poor."""
        return self.is_sweeping and bool(self.state.schedule.is_restart)

    @property
    def has_new_gold(self) -> bool:
        """Gold may be about to move every item."""
        return bool(self.state.schedule.has_new_gold)

    @property
    def n_items(self) -> int:
        return self.state.ledger.n_listed

    @property
    def n_ratings(self) -> int:
        return self.state.ledger.n_in_force

    @property
    def n_events(self) -> int:
        return self.state.ledger.n_events

    @property
    def latest_ts(self) -> int:
        return self.state.ledger.latest_ts

    @property
    def has_forgotten(self) -> bool:
        return bool(self.state.items["forgotten_ts"].any())

    def size(self) -> Size:
        state = self.state
        n_workers = int(np.count_nonzero(state.workers["listed"]))
        return Size(n_workers, state.lengths()["frozen"], state.nbytes)

    def item_rows(self) -> np.ndarray:
        return np.flatnonzero(self.state.items["listed"])

    def worker_rows(self) -> np.ndarray:
        return np.flatnonzero(self.state.workers["listed"])

    def item_row(self, item: str) -> int:
        return _listed_row(self.state.item_ids, self.state.items, item, "item")

    def worker_row(self, worker: str) -> int:
        return _listed_row(self.state.worker_ids, self.state.workers, worker, "worker")

    def item_table(self, rows: Any = None) -> Table:
        rows = self.item_rows() if rows is None else np.asarray(rows, np.intp)
        parts = [
            labels.item_table(self.state, part, labels.read(self.state, part))
            for part in np.split(rows, range(_ITEMS_AT_ONCE, len(rows), _ITEMS_AT_ONCE))
        ]
        return parts[0] if len(parts) == 1 else tables.concat(parts)

    def worker_table(self) -> Table:
        return reports.fresh_table(self.state, self.worker_rows(), self._tallies.window)

    def votes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The item rows, worker rows and answer codes of the votes in force."""
        votes = self.state.votes
        in_force = votes["standing"] != OUT
        return votes["item_row"][in_force], votes["worker_row"][in_force], votes["answer"][in_force]

    def vote_table(self) -> Table:
        """The votes in force, in order of first arrival. A label is a level's name, or a word for "don't know"."""
        state, scale = self.state, self.scale
        votes = state.votes[state.votes["standing"] != OUT]
        return {
            "item": state.item_ids.texts(votes["item_row"]),
            "worker": state.worker_ids.texts(votes["worker_row"]),
            "label": labels.names_of(scale.answer_names, votes["answer"]),
            "ts": votes["ts"],
        }

    def votes_seen(self, items: Ids) -> np.ndarray:
        """How many votes each item has had, banned and retracted ones too. It is NaN for an item that is not
        listed here, and infinite for one that is frozen or was ever forgotten, since its count is no longer known."""
        state, rows = self.state, self.state.item_ids.find(items)
        seen, here = np.full(len(rows), np.nan), state.items[rows[rows >= 0]]
        seen[rows >= 0] = np.select(
            [here["forgotten_ts"] > 0, here["listed"] != 0], [np.inf, here["length"]], np.nan
        )
        seen[state.are_frozen(hash_ids(items))] = np.inf
        return seen

    def gold_seen(self, items: Ids) -> np.ndarray:
        """Whether each item has had gold, even if that was taken back."""
        rows = self.state.item_ids.find(items)
        seen, here = rows >= 0, self.state.items[rows[rows >= 0]]
        seen[rows >= 0] = (here["gold"] != 0) | (here["gold_ts"] != 0)
        return seen

    def bans_seen(self, workers: Ids) -> np.ndarray:
        """Whether each worker has had a ban or an unban."""
        rows = self.state.worker_ids.find(workers)
        seen, here = rows >= 0, self.state.workers[rows[rows >= 0]]
        seen[rows >= 0] = (here["banned"] != 0) | (here["ban_ts"] != 0)
        return seen

    def worker_groups(self) -> list[int]:
        """The sizes of the groups of workers that share no items, largest first."""
        return overlap.Search(self.state).finish().sizes

    def explain(self, item: str) -> Table:
        return advice.explain(self.state, self.item_row(item))

    def is_banned(self, worker: str) -> bool:
        row = self.state.worker_ids.find(Ids.of([worker]))[0]
        return bool(row >= 0 and self.state.workers["banned"][row])

    def next_items(self, n: int, worker: str | None = None) -> list[str]:
        """The items most worth a rating: the registered, then those that the feed last gave as unfinished."""
        return [offer.item for offer in self.offers(n, worker, np.zeros(0, np.uint64))]

    def offers(
        self, n: int, worker: str | None, held: np.ndarray, turn: Turn = nullcontext, shards: int = 1
    ) -> list[Offer]:
        """`next_items` with their worth, less those whose hashes are `held`. It takes short turns of its own."""
        return offers(self.state, n, worker, held, turn, shards)

    def remaining(self) -> Remaining:
        return remaining(self.state)

    def reachable_confidence(self) -> float | None:
        """The confidence that the crowd does reach, if it cannot reach the target. It reads a bounded sample."""
        return advice.reachable_confidence(self.state)

    # Saving

    def snapshot(self, copy: bool = True) -> Snapshot:
        return snapshot_of(self.state, copy)

    @classmethod
    def restore(cls, saved: Snapshot) -> "Engine":
        """The engine takes the arrays over."""
        engine = cls.__new__(cls)
        engine._adopt(state_of(Snapshot(*saved)))
        return engine


def _listed_row(ids: IdTable, records: np.ndarray, name: str, kind: str) -> int:
    row = int(ids.find(Ids.of([name]))[0])
    if row < 0 or not records["listed"][row]:
        raise NotFound(f"the {kind} {quote(name)} was not found")
    return row
