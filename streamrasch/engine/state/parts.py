"""Every field of the state, in named parts. docs/architecture.md defines the words used here.

A field is declared once, and is then created, grown, counted, frozen, saved and checked with no more code.

An array whose first axis is "votes", "items", "workers", "slots" or "descriptions" grows, and has spare rows of
zeros at its end. The part that owns the rows counts those in use, so `ledger.votes[: ledger.n_votes]` are the votes.
"""

from collections.abc import Mapping
from types import FunctionType
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from streamrasch.engine.kernels.arrays import CHANGE, ITEM, VOTE, WORKER
from streamrasch.model.calibration import case_type
from streamrasch.model.change_points import N_SUMS
from streamrasch.model.predictions import trial_type, version_type
from streamrasch.model.stretches import MOST_STRETCHES

FIRST_PERIOD, LONGEST_PERIOD = 32, 16_384  # the least and the most changes between two M steps
NO_SWEEP, SWEEPING_ITEMS, SWEEPING_WORKERS, PUSHING_WORKERS = range(4)  # the values of `Schedule.phase`
FOLDS = 5  # gold is dealt into this many, so that an item can be read without its own
FIRST_LOOKUP_SIZE = 1024

#: The sources of a `Summary`: a group's other shards, the items past the horizon, and the job that this one
#: took its workers from.
SOURCES = SHARDS, FROZEN, EARLIER_JOB = "shards", "frozen", "earlier_job"

N = TypeVar("N", bool, int, float)


class ArrayField(NamedTuple):
    dtype: Any  # or a function that gives it, from the number of levels
    axes: tuple[str | int, ...]
    saved: bool


def array(dtype: Any, *axes: str | int, saved: bool = True) -> np.ndarray:
    """Declare an array, which starts as zeros. Each axis is a length, or a name from `State.lengths`.

    Pass `saved=False` for an array that you rebuild in `snapshot.state_of`.
    """
    field: Any = ArrayField(dtype, axes, saved)
    return field


class NumberField:
    """Reads and writes one value of its part's `numbers`."""

    def __init__(self, initial: bool | int | float) -> None:
        self.initial = initial
        self.dtype = "<f8" if isinstance(initial, float) else "<i8"

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, part: "Part", _: type) -> Any:
        return part.numbers[self.name].item()

    def __set__(self, part: "Part", value: float) -> None:
        part.numbers[self.name] = value


def number(initial: N) -> N:
    """Declare a number or a flag. It starts as `initial`."""
    field: Any = NumberField(initial)
    return field


class Part:
    """Some arrays and numbers that belong together.

    The numbers are kept in `numbers`, an array of one record, so that kernels can read and write them.
    """

    ARRAYS: ClassVar[dict[str, ArrayField]]
    NUMBERS: ClassVar[dict[str, NumberField]]

    def __init_subclass__(cls) -> None:
        cls.ARRAYS = {name: field for name, field in vars(cls).items() if isinstance(field, ArrayField)}
        cls.NUMBERS = {name: field for name, field in vars(cls).items() if isinstance(field, NumberField)}

    @classmethod
    def numbers_type(cls) -> np.dtype:
        return np.dtype([(name, field.dtype) for name, field in cls.NUMBERS.items()])

    def __init__(self, lengths: Mapping[str, int]) -> None:
        self.numbers = np.array(
            [tuple(field.initial for field in self.NUMBERS.values())], self.numbers_type()
        )
        for name in self.ARRAYS:
            setattr(self, name, np.zeros(*self.layout(name, lengths)))

    def layout(self, name: str, lengths: Mapping[str, int]) -> tuple[tuple[int, ...], np.dtype]:
        """An array's shape and type, without spare rows."""
        dtype, axes, _ = self.ARRAYS[name]
        shape = tuple(lengths[axis] if isinstance(axis, str) else axis for axis in axes)
        return shape, np.dtype(dtype(lengths["answers"] - 1) if isinstance(dtype, FunctionType) else dtype)


class Ledger(Part):
    """What the events said. Its owner is kernels/e_step.py."""

    votes = array(VOTE, "votes")
    items = array(ITEM, "items")
    workers = array(WORKER, "workers")
    answers = array(np.int32, "items", "answers")  # how many of the item's votes in force give each answer
    lookup = array(np.int32, FIRST_LOOKUP_SIZE, saved=False)  # a hash table of the votes on busy items
    lookup_entries = array(np.int64, 1, saved=False)
    frozen_hashes = array(np.uint64, "frozen")  # of the ids of the items past the horizon, in order

    n_votes = number(1)  # row 0 holds no vote, so that 0 can end a list
    n_items = number(0)
    n_workers = number(0)
    n_listed = number(0)  # the items that users see
    n_in_force = number(0)  # the votes that are neither retracted, banned nor erased
    n_frozen = number(0)
    n_frozen_unlisted = number(0)  # those that users did not see when they froze, such as the forgotten
    n_frozen_votes = number(0)  # that were in force
    most_depth = number(0.0)  # the highest that the mean votes an item have been; a new batch lowers the mean
    n_events = number(0)
    latest_ts = number(0)
    latest_sent_ts = number(0)  # the latest timestamp of any event's record


class Fit(Part):
    """What the model has made of the ledger. Its owner is m_step.py, but a new vote also adds to `loglik`."""

    loglik = array(np.float32, "items", "states")  # the sum of the rows of `tables` for the item's votes
    responsibilities = array(np.uint16, "items", "states")  # each counted vote's part of `counts`
    counts = array(np.int64, "slots", "answers", "states")  # expected counts, those from elsewhere included
    params = array(np.float64, "slots", "params")
    tables = array(np.float32, "slots", "answers", "states", saved=False)  # log P(answer | state, params)
    totals = array(np.int64, "golds", "states")  # the items' summed responsibilities, by their `gold`
    means = array(np.float64, "params")  # the crowd's means, about which the workers' parameters lie
    params_total = array(np.float64, "params")  # kept up to date, so that an M step need not visit every slot
    beliefs = array(np.float32, "beliefs")  # what holds for the whole crowd; see `Model.beliefs`
    has_no_say = array(np.bool_, "slots")  # in the crowd's means: it is a copy's, or not its worker's first
    previous = array(
        np.int32, "slots"
    )  # the slot of its worker's era before, or 0. slots.py owns this and the next
    changes = array(CHANGE, "slots")  # the one that began its era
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
    discounts = array(np.float32, MOST_STRETCHES + 1)  # 1 less the weight of its items in the fit

    n_ended = number(0)  # how many of `stops` are in use
    usual_variance = number(0.0)  # of the items in a stretch; kept, since frozen items cannot show it again

    def items_discounted(self) -> float:
        return float(np.diff(self.stops[: self.n_ended], prepend=0) @ self.discounts[: self.n_ended])

    def of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.stops[: self.n_ended], rows, side="right")


class Schedule(Part):
    """What to recompute next. m_step.py owns the fields for M steps, and settle.py those for settling."""

    recent = array(np.int32, LONGEST_PERIOD)  # the items of the changes since the last M step
    n_recent = number(0)
    period = number(FIRST_PERIOD)  # an M step is due when `n_recent` reaches this
    n_changes = number(0)  # the events that changed something, ever
    m_steps = number(0)
    searched_at = number(0)  # `n_changes` at the last search for copies and stretches
    passes = number(0)  # numbers each call of `list_workers`, so that it can list each worker once
    reviewed_at = number(0)  # `n_changes` when watch.py last began to review all history
    next_to_review = number(0)  # the worker, in a pass that is under way
    is_told_changes = number(False)  # another shard of its group watches the workers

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
    """What the posterior topic says of each item. Its owner is changes.py; whatever moves an item marks it."""

    marks = array(np.uint8, "items")  # CURRENT, CHANGED or MOVED
    is_listed = array(np.bool_, "items")  # the topic holds a posterior for the item
    figures = array(np.float16, "items", "figures")  # see `Model.figures`
    label = array(np.uint8, "items")
    status = array(np.uint8, "items")
    doubt = array(np.float32, "items")
    finished = array(np.bool_, "items")

    fit_version = number(0)  # with the next, as it was when the last whole rescan began
    stopping_value = number(0.0)
    was_lenient = number(False)  # that rescan let a label or a status be
    cursor = number(0)  # the row that the rescan under way takes next


class Summary(Part):
    """Sums over votes that this state does not hold, from one of the `SOURCES`. What it cannot give stays zero.

    Their owners are exchange.py, freeze.py and warm_start.py.
    """

    counts = array(np.float32, "slots", "counted_answers", "states")  # its part of `Fit.counts`, in votes
    totals = array(np.int64, "golds", "states")  # its part of `Fit.totals`
    statistics = array(np.float64, "workers", "statistics")
    declined_at = array(np.int64, "workers")  # the `ts` at which a decline began there, or 0
    gaps = array(np.float64, "slots", N_SUMS)  # what later votes are compared with, to find a change
    cases = array(case_type, "cases")  # its gold

    n_cases = number(0)
    n_workers = number(0)  # how many of the first workers came from there

    def __init__(self, lengths: Mapping[str, int], source: str) -> None:
        self._source = source
        super().__init__(lengths)

    def layout(self, name: str, lengths: Mapping[str, int]) -> tuple[tuple[int, ...], np.dtype]:
        # Counts are most of a worker's bytes. Those of frozen items are this shard's own, so need no second copy.
        n_answers = 0 if self._source == FROZEN else lengths["answers"]
        return super().layout(name, {**lengths, "counted_answers": n_answers, "cases": self.n_cases})

    def set_cases(self, cases: np.ndarray) -> None:
        self.cases, self.n_cases = cases, len(cases)


class VoteOrder(Part):
    """The order of the library's calls that gave no `ts`. Its owner is e_step.py."""

    call = array(np.int32, "votes")  # the same for the votes of one call


class Predictions(Part):
    """A classifier's, by the rows of `Descriptions` in state/descriptions.py. update/weigh.py owns their weights."""

    probs = array(np.float32, "descriptions", "levels")  # they sum to 1, or are all zeros
    order = array(np.int64, "descriptions")  # it rises with each prediction that comes, and is 0 for none
    versions = array(version_type, "versions")
    frozen = array(trial_type, "frozen_trials")  # those of the items past the horizon
    of_shards = array(trial_type, "shards_trials")  # and those of a group's other shards

    latest_order = number(0)
    n_unweighed = number(0)  # the changes since the weights were fitted
    period = number(FIRST_PERIOD)  # they are fitted again when `n_unweighed` reaches this
    n_versions = number(0)
    n_frozen = number(0)
    n_of_shards = number(0)

    def layout(self, name: str, lengths: Mapping[str, int]) -> tuple[tuple[int, ...], np.dtype]:
        own = {"versions": self.n_versions, "frozen_trials": self.n_frozen, "shards_trials": self.n_of_shards}
        return super().layout(name, {**lengths, **own})


class Windows(Part):
    """The periods into which items fall by their first rating. Its owner is update/describe.py."""

    first_rated = array(np.int64, "items")  # 1 plus the earliest `ts` of its ratings, or 0

    length_ms = number(0)


# A worker's statistics are the sums over their votes that they are judged on. They are kept as a row of floats, so
# that those from elsewhere can simply be added.

#: A vote's age is how many of the worker's votes are known to have come after it. These cut the ages into bands.
AGES = np.array([12, 25, 50, 75, 100, 150, 200, 400, 800])
BY_AGE = ("age_n", "age_miss", "age_miss2", "age_spread")
N_RATINGS = 0
#: The columns that count all of a worker's votes, banned and frozen ones too, where the rest sum their latest.
HISTORY = [N_RATINGS, -3, -2, -1]


def statistics_type(n_levels: int) -> np.dtype:
    """In these names x is the answer, and m and v are the mean and the variance of the item's level according to
    everyone else. `n_ratings` counts all ratings, and `n` only those on items that someone else can judge."""
    return np.dtype(
        [(name, "f8") for name in ("n_ratings", "n", "x", "xx", "m", "mm", "xm", "v")]
        + [(name, "f8") for name in ("excess", "excess2", "residual2", "variance", "standardised")]
        + [(name, "f8", n_levels) for name in ("answers", "typical_answers")]
        + [(name, "f8", len(AGES) + 1) for name in BY_AGE]
        + [(name, "f8") for name in ("n_dont_know", "n_gold", "n_gold_right")]
    )


def as_records(statistics: np.ndarray, n_levels: int) -> np.ndarray:
    """Rows of statistics with their columns named. It is a view, where they are float64 already."""
    return np.ascontiguousarray(statistics, np.float64).view(statistics_type(n_levels))[:, 0]
