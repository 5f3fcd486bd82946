"""All that an engine remembers: its settings, its ids, and the parts that `parts.py` declares."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamrasch.core.ids import Ids
from streamrasch.engine.kernels.arrays import POOL, Store
from streamrasch.engine.kernels.votes import fill_lookup, list_votes
from streamrasch.engine.state.descriptions import Descriptions
from streamrasch.engine.state.ids import IdTable, Registry, grown
from streamrasch.engine.state.parts import (
    FIRST_LOOKUP_SIZE,
    Fit,
    Ledger,
    Part,
    Predictions,
    Published,
    Schedule,
    Stretches,
    Summary,
    VoteOrder,
    Windows,
    statistics_type,
)
from streamrasch.engine.state.sums import FrozenSums
from streamrasch.model import model_named
from streamrasch.model.calibration import case_type, n_weights
from streamrasch.model.change_points import N_SUMS
from streamrasch.model.worker_kernels import ONE_VOTE, fill_tables
from streamrasch.settings import Settings

GROWING = ("votes", "items", "workers", "slots", "descriptions")

#: Sliced work asks this before each slice. A brief one takes a few milliseconds, and any other some tens.
IsBrief = Callable[[], bool]


def never() -> bool:
    return False


#: Each is the attribute of `State`, and the prefix of the saved arrays, of that name.
PARTS: dict[str, type[Part]] = {
    "ledger": Ledger,
    "fit": Fit,
    "stretches": Stretches,
    "schedule": Schedule,
    "published": Published,
    "vote_order": VoteOrder,
    "descriptions": Descriptions,
    "predictions": Predictions,
    "windows": Windows,
    "frozen_sums": FrozenSums,
}


def in_count_units(votes: np.ndarray) -> np.ndarray:
    """From numbers of votes to the integers that counts are kept in."""
    return np.maximum(votes.astype(np.float64) * ONE_VOTE, 0).round().astype(np.int64)


class State:
    def __init__(self, settings: Settings) -> None:
        self.settings, scale = settings, settings.scale
        self.scale = scale
        model = self.model = model_named(settings.model)(scale.size)
        self.item_ids, self.worker_ids = IdTable(), IdTable()
        self.registry = Registry()
        # These two are not saved. One rises with every input, and the other when freezing renumbers the items.
        self.revision = self.numbering = 0
        self.will_settle = False  # see `Engine.expect_settling`; it is not saved either

        n_answers, means = scale.size + 1, model.prior_means.astype(np.float64)
        beliefs = model.first_beliefs()
        self._fixed_lengths = {
            "levels": scale.size,
            "answers": n_answers,  # the levels, then "don't know"
            "golds": n_answers + 1,  # no gold, then each answer as gold
            "states": model.n_states,
            "params": len(means),
            "beliefs": len(beliefs),
            "calibration": n_weights(scale.size),
            "statistics": statistics_type(scale.size).itemsize // 8,
            "figures": n_answers if model.has_levels else 2,
        }
        empty = self._fixed_lengths | {"votes": 1, "items": 0, "workers": 0, "slots": 1, "frozen": 0}
        self.ledger, self.fit, self.stretches = Ledger(empty), Fit(empty), Stretches(empty)
        self.schedule, self.published = Schedule(empty), Published(empty)
        # These are made on first use, since most states never need their memory.
        self.elsewhere: dict[str, Summary] = {}  # by source
        self.vote_order: VoteOrder | None = None
        self.descriptions: Descriptions | None = None
        self.predictions: Predictions | None = None
        self.windows: Windows | None = None
        self.frozen_sums: FrozenSums | None = None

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
            "frozen": self.ledger.n_frozen,
            "descriptions": self.descriptions.n_rows if self.descriptions else 1,
        }

    def parts(self) -> dict[str, Part]:
        return {name: part for name in PARTS if (part := getattr(self, name))} | self.elsewhere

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
        of_descriptions = self.descriptions.table_bytes if self.descriptions else 0
        return sum(array.nbytes for array in arrays) + of_ids + of_descriptions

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
            responsibilities=fit.responsibilities,
            counts=fit.counts,
            tables=fit.tables,
            changes=fit.changes,
            previous=fit.previous,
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

    def spread_listed_rows(self, most: int) -> np.ndarray:
        rows = self.spread_rows(most)
        return rows[self.items["listed"][rows] != 0]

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

    def summary(self, source: str) -> Summary:
        """For its owner to write to."""
        if source not in self.elsewhere:
            self.elsewhere[source] = Summary(self.lengths(), source)
        return self.elsewhere[source]

    def _summaries(self, sources: Sequence[str]) -> list[Summary]:
        return [self.elsewhere[source] for source in sources if source in self.elsewhere]

    def counts_from(self, slots: np.ndarray | slice, *sources: str) -> np.ndarray | int:
        """These sources' part of `fit.counts[slots]`."""
        return sum(in_count_units(summary.counts[slots]) for summary in self._summaries(sources))

    def statistics_from(self, workers: np.ndarray, *sources: str) -> np.ndarray:
        nothing = np.zeros((len(workers), self._fixed_lengths["statistics"]))
        return sum((summary.statistics[workers] for summary in self._summaries(sources)), nothing)

    def gaps_elsewhere(self, slots: np.ndarray) -> np.ndarray:
        return sum(
            (summary.gaps[slots] for summary in self.elsewhere.values()), np.zeros((len(slots), N_SUMS))
        )

    def are_known_to_differ_in_time(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of these votes came at another time than the one that is listed before it.

        Votes with one `ts` have no order. The rows of a file with no times all get the same one, since their order
        may be that of the items or of the answers. A program's calls do come one after another.
        """
        differ = np.diff(self.votes["ts"][rows], prepend=0) != 0
        if self.vote_order:
            differ |= np.diff(self.vote_order.call[rows], prepend=0) != 0
        return differ

    def cases_from(self, *sources: str) -> np.ndarray:
        nothing = np.zeros(0, case_type(self.scale.size))
        return np.concatenate([nothing, *(summary.cases for summary in self._summaries(sources))])

    def are_frozen(self, hashes: np.ndarray) -> np.ndarray:
        """Whether each of these hashes of ids is a frozen item's."""
        found = np.zeros(len(hashes), bool)
        if len(frozen := self.ledger.frozen_hashes):
            order = np.argsort(hashes)  # searches in order mostly stay in the CPU's cache
            found[order] = frozen.take(np.searchsorted(frozen, hashes[order]), mode="clip") == hashes[order]
        return found

    def rebuild_lookup(self, size: int = FIRST_LOOKUP_SIZE) -> None:
        self.ledger.lookup, self.ledger.lookup_entries[0] = np.zeros(size, np.int32), 0
        if not fill_lookup(self.store):
            self.rebuild_lookup(4 * size)

    def votes_of_workers(self, workers: np.ndarray, most: int) -> np.ndarray:
        """Rows of each worker's newest `most` votes in force, worker by worker."""
        records = self.ledger.workers
        rows = np.empty(np.minimum(records["n_votes"][workers], most).sum(), np.int32)
        return rows[: list_votes(self.ledger.votes, records["newest_vote"][workers], most, True, rows)]
