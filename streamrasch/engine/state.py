"""Everything that the engine remembers, in named parts. docs/architecture.md defines the words used here.

An array whose first axis is "votes", "items", "workers" or "slots" grows, and has spare rows of zeros at its
end. The part that owns the rows counts those in use, so `ledger.votes[: ledger.n_votes]` are the votes.
"""

from collections.abc import Iterator

import numpy as np

from streamrasch.engine import tally_layout
from streamrasch.engine.idtable import IdTable, grown
from streamrasch.engine.kernels.arrays import ITEM, POOL, VOTE, WORKER, Store
from streamrasch.engine.kernels.votes import fill_lookup, list_votes
from streamrasch.engine.parts import Part, array, number
from streamrasch.engine.registry import Registry
from streamrasch.errors import InputError, quote
from streamrasch.ids import Ids
from streamrasch.model import MODELS, calibration
from streamrasch.model.stretches import MOST_STRETCHES
from streamrasch.model.worker_kernels import ONE_VOTE, fill_tables
from streamrasch.settings import Settings

FIRST_PERIOD, LONGEST_PERIOD = 32, 16_384  # the least and the most changes between two M steps
NO_SWEEP, SWEEPING_ITEMS, SWEEPING_WORKERS, PUSHING_WORKERS = range(4)  # the values of `Schedule.phase`
FOLDS = 5  # gold is dealt into this many, so that an item can be read without its own
GROWING = ("votes", "items", "workers", "slots")

_FIRST_LOOKUP_SIZE = 1024


class Ledger(Part):
    """What the events said. Its owner is kernels/ingest.py."""

    votes = array(VOTE, "votes")
    items = array(ITEM, "items")
    workers = array(WORKER, "workers")
    answers = array(np.int32, "items", "answers")  # how many of the item's votes in force give each answer
    lookup = array(np.int32, _FIRST_LOOKUP_SIZE, saved=False)  # a hash table of the votes on busy items
    lookup_entries = array(np.int64, 1, saved=False)

    n_votes = number(1)  # row 0 holds no vote, so that 0 can end a list
    n_items = number(0)
    n_workers = number(0)
    n_listed = number(0)  # the items that users see
    n_in_force = number(0)  # the votes that are neither retracted, banned nor erased
    most_depth = number(0.0)  # the highest that the mean votes an item have been; a new batch lowers the mean
    n_events = number(0)
    latest_ts = number(0)
    latest_sent_ts = number(0)  # the latest timestamp of any event's record


class Fit(Part):
    """What the model has made of the ledger. Its owner is fitting.py, but a new vote also adds to `loglik`."""

    loglik = array(np.float32, "items", "states")  # the sum of the rows of `tables` for the item's votes
    shares = array(np.uint16, "items", "states")  # what each counted vote on the item has put into `counts`
    counts = array(np.int64, "slots", "answers", "states")  # expected counts, other shards' included
    params = array(np.float64, "slots", "params")
    tables = array(np.float32, "slots", "answers", "states", saved=False)  # log P(answer | state, params)
    totals = array(np.int64, "golds", "states")  # the sum of the items' shares, by their `gold`
    means = array(np.float64, "params")  # the crowd's means, about which the workers' parameters lie
    params_total = array(np.float64, "params")  # kept up to date, so that an M step need not visit every slot
    beliefs = array(np.float32, "beliefs")  # what holds for the whole crowd; see `Model.beliefs`
    is_copy = array(np.bool_, "slots")  # then its worker has no say in the crowd's means
    calibration = array(np.float64, "calibration")  # the weights that gold has taught
    fold_shifts = array(np.float64, FOLDS, "calibration")  # how they differ without each fold

    n_slots = number(1)  # the first is the pool's
    version = number(1)  # it rises whenever an item may read differently although its votes are the same


class Stretches(Part):
    """The runs of items that each have a mix of levels of their own. Its owner is patterns.py.

    The items after the last stop are a stretch too. They came since the last search, and get no special care.
    """

    stops = array(np.int32, MOST_STRETCHES)  # the row after each stretch
    tilts = array(np.float32, MOST_STRETCHES + 1, "states")  # added to the states' log prior
    discounts = array(np.float32, MOST_STRETCHES + 1)  # 1 less the weight of its items' shares

    n_ended = number(0)  # how many of `stops` are in use
    usual_variance = number(0.0)  # of the items in a stretch; kept, since frozen items cannot show it again

    def items_discounted(self) -> float:
        return float(np.diff(self.stops[: self.n_ended], prepend=0) @ self.discounts[: self.n_ended])

    def of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.stops[: self.n_ended], rows, side="right")


class Schedule(Part):
    """What to recompute next. fitting.py owns the fields for M steps, and settling.py those for settling."""

    recent = array(np.int32, LONGEST_PERIOD)  # the items of the changes since the last M step
    n_recent = number(0)
    period = number(FIRST_PERIOD)  # an M step is due when `n_recent` reaches this
    n_changes = number(0)  # the events that changed something, ever
    m_steps = number(0)
    searched_at = number(0)  # `n_changes` at the last search for copies and stretches
    passes = number(0)  # numbers each call of `list_workers`, so that it can list each worker once

    unsettled = number(False)
    unswept = number(0)  # how much has changed since the last sweep began, in votes
    has_new_gold = number(False)  # gold has come or gone that no whole settling has taken in
    full_settles = number(0)
    restarted_at = number(0)  # `n_changes` when a settling last began from the prior
    # `n_in_force` when a ban found the job complete, if only bans have changed since.
    complete_with = number(0)
    drift = number(0.0)  # how far all sweeps so far have moved an average item

    # The settling that is under way.
    phase = number(NO_SWEEP)
    cursor = number(0)  # the item or the slot that the sweep takes next
    sweeps = number(0)
    taken_in = number(0)  # `unswept` as this sweep began: change that no worker has yet been refitted to
    items_moved = number(0.0)  # the probability that this sweep has moved, summed over the items
    params_moved = number(0.0)  # each worker's longest step in this sweep, summed
    sweep_covariance = array(np.float64, "params", "params")  # with the next, this sweep's `CrowdSums`
    sweep_distance = array(np.float64, "params")
    params_push = array(np.float32, "slots", "params")  # the momentum that the last sweep added
    crowd_push = array(np.float64, "params")  # how far all workers follow the means' last step
    totals_push = array(np.float64, "states")  # the same, for the totals of the items without gold
    last_totals = array(np.float64, "states")  # those totals, after the last sweep
    is_restart = number(False)  # this settling began from the prior
    is_round = number(False)  # in a group, only other shards' counts set this settling off
    first_moved = number(0.0)  # `items_moved` of a round's first sweep


class Published(Part):
    """What the posterior topic says of each item. Its owner is feed.py; whatever moves an item marks it."""

    marks = array(np.uint8, "items")  # CURRENT, CHANGED or MOVED
    is_listed = array(np.bool_, "items")  # the topic holds a posterior for the item
    values = array(np.float16, "items", "published_values")  # the figures that are watched for drift
    label = array(np.uint8, "items")
    status = array(np.uint8, "items")
    doubt = array(np.float32, "items")
    finished = array(np.bool_, "items")

    fit_version = number(0)  # with the next, as it was when the last whole rescan began
    gain_to_finish = number(0.0)
    was_lenient = number(False)  # that rescan let a label or a status be
    cursor = number(0)  # the row that the rescan under way takes next


class Outside(Part):
    """In a group, the sum of what the other shards have counted. Its owner is exchange.py."""

    counts = array(np.float32, "slots", "cells")  # their part of `Fit.counts`, flattened, in votes
    tallies = array(np.float32, "slots", "tally")
    totals = array(np.int64, "golds", "states")  # their part of `Fit.totals`
    cases = array(np.uint8, "outside_cases", "case")  # their gold, as `gold.py` packs it

    n_cases = number(0)


class Frozen(Part):
    """What is left of the items that are past the horizon. Its owner is horizon.py."""

    hashes = array(np.uint64, "frozen")  # of their ids, in order
    tallies = array(np.float64, "workers", "tally")  # of each worker's votes on them
    cases = array(np.uint8, "frozen_cases", "case")  # their latest gold, as `gold.py` packs it

    n_items = number(0)
    n_unlisted = number(0)  # those of them that users did not see when they froze, such as the forgotten
    n_cases = number(0)


class Carried(Part):
    """What an earlier job knew of the workers. Its owner is carrying.py, and it never changes afterwards."""

    counts = array(np.uint32, "slots", "answers", "states")  # its part of `Fit.counts`
    tallies = array(np.float32, "workers", "tally")
    declined_at = array(np.int64, "workers")  # the `ts` at which a decline began there, or 0

    n_workers = number(0)


class Calls(Part):
    """The order of the library's calls that gave no `ts`. Its owner is moments.py."""

    of_vote = array(np.int32, "votes")  # the same for the votes of one call


#: Each is the attribute of `State`, and the prefix of the saved arrays, of that name.
PARTS: dict[str, type[Part]] = {
    "ledger": Ledger,
    "fit": Fit,
    "stretches": Stretches,
    "schedule": Schedule,
    "published": Published,
    "outside": Outside,
    "frozen": Frozen,
    "carried": Carried,
    "calls": Calls,
}


def in_count_units(votes: np.ndarray) -> np.ndarray:
    """From numbers of votes to the integers that counts are kept in."""
    return np.maximum(votes.astype(np.float64) * ONE_VOTE, 0).round().astype(np.int64)


class State:
    """The settings, the ids, and the parts."""

    def __init__(self, settings: Settings) -> None:
        if settings.model not in MODELS:
            raise InputError(f"the model {quote(settings.model)} is not one of {', '.join(MODELS)}")
        self.settings, scale = settings, settings.scale
        self.scale = scale
        model = self.model = MODELS[settings.model](scale.size)
        self.item_ids, self.worker_ids = IdTable(), IdTable()
        self.registry = Registry()
        self.revision = 0  # it rises with every input, and is not saved

        n_answers, means = scale.size + 1, model.prior_means.astype(np.float64)
        beliefs = model.first_beliefs()
        self._fixed_lengths = {
            "answers": n_answers,  # the levels, then "don't know"
            "golds": n_answers + 1,  # no gold, then each answer as gold
            "states": model.n_states,
            "cells": n_answers * model.n_states,
            "params": len(means),
            "beliefs": len(beliefs),
            "calibration": calibration.n_weights(scale.size),
            "case": calibration.case_type(scale.size).itemsize,
            "tally": tally_layout.width(scale.size),
            "published_values": n_answers if model.has_levels else 2,
        }
        empty = self._fixed_lengths | {"votes": 1, "items": 0, "workers": 0, "slots": 1}
        self.ledger, self.fit, self.stretches = Ledger(empty), Fit(empty), Stretches(empty)
        self.schedule, self.published = Schedule(empty), Published(empty)
        # These are made on first use, since most states never need their memory.
        self.outside: Outside | None = None
        self.frozen: Frozen | None = None
        self.carried: Carried | None = None
        self.calls: Calls | None = None

        fit = self.fit
        fit.means[:] = fit.params[POOL] = fit.params_total[:] = means
        fit.beliefs[:] = beliefs
        fill_tables(model.logits, fit.params, np.array([POOL]), fit.tables)

    def lengths(self) -> dict[str, int]:
        """The length of each named axis, without spare rows."""
        return self._fixed_lengths | {
            "votes": self.ledger.n_votes,
            "items": self.ledger.n_items,
            "workers": self.ledger.n_workers,
            "slots": self.fit.n_slots,
            "frozen": self.frozen.n_items if self.frozen else 0,
            "frozen_cases": self.frozen.n_cases if self.frozen else 0,
            "outside_cases": self.outside.n_cases if self.outside else 0,
        }

    def parts(self) -> dict[str, Part]:
        return {name: part for name in PARTS if (part := getattr(self, name))}

    def arrays_along(self, axis: str) -> Iterator[tuple[Part, str]]:
        """The part and the name of each array whose first axis this is."""
        for part in self.parts().values():
            yield from ((part, name) for name, field in part.ARRAYS.items() if field.axes[0] == axis)

    def arrays_in_use(self, part: Part) -> dict[str, np.ndarray]:
        """Views of a part's arrays, without their spare rows."""
        lengths = self.lengths()
        return {
            name: getattr(part, name)[: lengths[str(field.axes[0])] if field.axes[0] in GROWING else None]
            for name, field in part.ARRAYS.items()
        }

    def reserve(self, axis: str, rows: int) -> None:
        """Make room for this many rows along a growing axis."""
        for part, name in self.arrays_along(axis):
            setattr(part, name, grown(getattr(part, name), rows))

    @property
    def nbytes(self) -> int:
        arrays = [array for part in self.parts().values() for array in self.arrays_in_use(part).values()]
        of_ids = self.item_ids.nbytes + self.worker_ids.nbytes + self.registry.nbytes
        return sum(array.nbytes for array in arrays) + of_ids

    # Views of the rows in use, for the arrays that are most often scanned whole.

    @property
    def votes(self) -> np.ndarray:
        return self.ledger.votes[: self.ledger.n_votes]

    @property
    def items(self) -> np.ndarray:
        return self.ledger.items[: self.ledger.n_items]

    @property
    def workers(self) -> np.ndarray:
        return self.ledger.workers[: self.ledger.n_workers]

    @property
    def marks(self) -> np.ndarray:
        return self.published.marks[: self.ledger.n_items]

    @property
    def store(self) -> Store:
        """The arrays that kernels work on. Take it anew after `reserve`, which may replace them."""
        ledger, fit = self.ledger, self.fit
        return Store(
            ledger=ledger.numbers,
            votes=ledger.votes,
            items=ledger.items,
            workers=ledger.workers,
            answers=ledger.answers,
            lookup=ledger.lookup,
            lookup_entries=ledger.lookup_entries,
            fit=fit.numbers,
            loglik=fit.loglik,
            shares=fit.shares,
            counts=fit.counts,
            tables=fit.tables,
            totals=fit.totals,
            schedule=self.schedule.numbers,
            recent=self.schedule.recent,
            marks=self.published.marks,
        )

    def spread_rows(self, most: int) -> np.ndarray:
        """Up to `most` item rows in order, one at random from each equal run. The choice is repeatable."""
        n_items = self.ledger.n_items
        if n_items <= most:
            return np.arange(n_items)
        edges = np.arange(most + 1) * n_items // most
        return edges[:-1] + (np.random.default_rng(0).random(most) * np.diff(edges)).astype(np.intp)

    def listed_rows(self, items: Ids) -> np.ndarray:
        """The rows of those of these items that users see, in the same order."""
        rows = self.item_ids.find(items)
        rows = rows[rows >= 0]
        return rows[self.items["listed"][rows] != 0]

    def are_listed(self, items: Ids) -> np.ndarray:
        rows = self.item_ids.find(items)
        found = rows >= 0
        found[found] = self.items["listed"][rows[found]] != 0
        return found

    def outside_counts(self, slots: np.ndarray | slice) -> np.ndarray | int:
        """Other shards' part of `fit.counts[slots]`, in the same shape and unit."""
        if not self.outside:
            return 0
        return in_count_units(self.outside.counts[slots]).reshape(-1, *self.fit.counts.shape[1:])

    def carried_counts(self, slots: np.ndarray) -> np.ndarray | int:
        """An earlier job's part of `fit.counts[slots]`."""
        return self.carried.counts[slots] if self.carried else 0

    def are_frozen(self, hashes: np.ndarray) -> np.ndarray:
        """Whether each of these hashes of ids is a frozen item's."""
        found = np.zeros(len(hashes), bool)
        if self.frozen and len(frozen := self.frozen.hashes):
            order = np.argsort(hashes)  # searches in order mostly stay in the CPU's cache
            found[order] = frozen.take(np.searchsorted(frozen, hashes[order]), mode="clip") == hashes[order]
        return found

    def rebuild_lookup(self, size: int = _FIRST_LOOKUP_SIZE) -> None:
        self.ledger.lookup, self.ledger.lookup_entries[0] = np.zeros(size, np.int32), 0
        if not fill_lookup(self.store):
            self.rebuild_lookup(4 * size)

    def votes_of_workers(self, workers: np.ndarray, most: int, in_force: bool = True) -> np.ndarray:
        """Rows of each worker's newest `most` votes, worker by worker: those in force, or banned ones too."""
        records = self.ledger.workers
        bounds = records["n_votes"][workers] if in_force else np.full(len(workers), most)
        rows = np.empty(np.minimum(bounds, most).sum(), np.int32)
        return rows[: list_votes(self.ledger.votes, records["newest_vote"][workers], most, in_force, rows)]
