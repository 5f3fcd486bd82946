"""A seeded crowd with known truth.

It is not drawn from any of the models: a worker sees the item's place on a line through noise, and answers
the nearest level. So no model scores well on it merely because its own assumptions hold.
"""

from dataclasses import dataclass

import numpy as np

from streamrasch.core.errors import InputError

#: The kinds of worker, each named after the verdict that it deserves.
KINDS = ("ok", "random", "constant", "reversed", "harsh", "lenient", "declined")
_DECLINE_AFTER = 0.65  # a "declined" worker starts to guess once this fraction of all ratings has arrived
MAX_SIZE = 100_000_000  # ratings or workers; a rating takes about 100 bytes while it is drawn


@dataclass(frozen=True)
class Crowd:
    """Ratings in order of arrival. Items, workers and levels are counted from 0."""

    item: np.ndarray  # [ratings]
    worker: np.ndarray  # [ratings]
    answer: np.ndarray  # [ratings]
    truth: np.ndarray  # [items]
    kind: np.ndarray  # [workers], an index into KINDS

    def item_ids(self) -> np.ndarray:
        return _ids("item", len(self.truth))

    def worker_ids(self) -> np.ndarray:
        return _ids("worker", len(self.kind))


def _ids(noun: str, count: int) -> np.ndarray:
    width = len(str(count))
    return np.array([f"{noun}-{number:0{width}}" for number in range(1, count + 1)], dtype=object)


def simulate_crowd(
    n_levels: int = 5,
    n_items: int = 1000,
    n_workers: int = 40,
    per_item: int = 5,
    bad_share: float = 0.3,
    seed: int = 0,
) -> Crowd:
    """Each item is rated by `per_item` different workers, and the ratings arrive shuffled.

    >>> crowd = simulate_crowd(n_items=10, per_item=3)
    >>> len(crowd.answer), len(crowd.truth)
    (30, 10)
    """
    if per_item > n_workers:
        raise InputError(
            f"{per_item} ratings for each item need at least {per_item} workers, not {n_workers}"
        )
    if max(n_items * per_item, n_workers) > MAX_SIZE:
        raise InputError(f"a simulated crowd is limited to {MAX_SIZE:,} ratings, and as many workers")
    if not 0 <= bad_share <= 1:
        raise InputError(f"the share of bad workers must be from 0 to 1, not {bad_share}")
    rng = np.random.default_rng(seed)

    kind, truth = _kinds(rng, n_workers, bad_share), rng.integers(n_levels, size=n_items)

    # Choose each item's workers. Adding 0, 1, 2... to sorted draws makes them all different, but picks some
    # workers more often than others. Shifting each item's choice by a random amount evens that out.
    panel = np.sort(rng.integers(n_workers - per_item + 1, size=(n_items, per_item))) + np.arange(per_item)
    panel = (panel + rng.integers(n_workers, size=(n_items, 1))) % n_workers
    arrival = rng.permutation(n_items * per_item)
    item, worker = arrival // per_item, panel.ravel()[arrival]
    is_late = np.arange(len(item)) > _DECLINE_AFTER * len(item)
    return Crowd(item, worker, _answers(rng, n_levels, truth, kind, item, worker, is_late), truth, kind)


class Panel:
    """The same kind of crowd, but it waits to be asked: any worker can answer for any item."""

    def __init__(
        self, n_levels: int, n_items: int, n_workers: int, bad_share: float = 0.3, seed: int = 0
    ) -> None:
        rng = np.random.default_rng(seed)
        self.kind, self.truth = _kinds(rng, n_workers, bad_share), rng.integers(n_levels, size=n_items)
        self.items: list[str] = _ids("item", n_items).tolist()
        self.workers: list[str] = _ids("worker", n_workers).tolist()
        self._item_rows = {item: row for row, item in enumerate(self.items)}
        shape = 2, n_workers, n_items
        is_late, worker, item = np.indices(shape).reshape(3, -1)
        self._sheets = _answers(rng, n_levels, self.truth, self.kind, item, worker, is_late == 1).reshape(
            shape
        )

    def rows_of(self, items: list[str]) -> np.ndarray:
        return np.array([self._item_rows[item] for item in items], np.intp)

    def answers(self, worker: str, items: list[str], progress: float) -> np.ndarray:
        """`progress` is the fraction of the job's ratings that have been given, which some workers tire of."""
        return self._sheets[int(progress > _DECLINE_AFTER), self.workers.index(worker), self.rows_of(items)]


def _kinds(rng: np.random.Generator, n_workers: int, bad_share: float) -> np.ndarray:
    kind, n_bad = np.zeros(n_workers, np.int8), round(bad_share * n_workers)
    kind[rng.permutation(n_workers)[:n_bad]] = 1 + np.arange(n_bad) % (len(KINDS) - 1)
    return kind


def _answers(
    rng: np.random.Generator,
    n_levels: int,
    truth: np.ndarray,
    kind: np.ndarray,
    item: np.ndarray,
    worker: np.ndarray,
    is_late: np.ndarray,
) -> np.ndarray:
    def by(name: str) -> np.ndarray:
        return kind[worker] == KINDS.index(name)

    n, top = len(item), n_levels - 1
    place = truth + rng.uniform(-0.15, 0.15, len(truth))  # the part of the error that all workers make alike
    hardness = rng.lognormal(0, 0.25, len(truth))
    noise = rng.lognormal(np.log(0.5), 0.3, len(kind))
    seen = place[item] + rng.normal(0, 1, n) * hardness[item] * noise[worker]
    bias = min(1, top / 4)  # a whole level, or less on a scale of under five levels
    seen += bias * (by("lenient").astype(float) - by("harsh"))
    answer = np.clip(np.rint(seen), 0, top).astype(np.int8)

    answer = np.where(by("reversed"), top - answer, answer)
    answer = np.where(by("constant"), rng.integers(n_levels, size=len(kind))[worker], answer)
    guessing = by("random") | (by("declined") & is_late)
    return np.where(guessing, rng.integers(n_levels, size=n), answer).astype(np.int8)
