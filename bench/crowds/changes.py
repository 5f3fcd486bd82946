"""Jobs in which a worker, or the items, change halfway."""

from dataclasses import replace

import numpy as np

from bench.crowds.datasets import Dataset
from bench.crowds.experiments import column
from streamrasch.core.events import Events
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine

FIRST_TS, MS_APART = 1_700_000_000_000, 1000


def in_order(data: Dataset, key: np.ndarray) -> tuple[Dataset, np.ndarray]:
    """The ratings by their items' keys, and which items are in the second half."""
    place = np.argsort(np.argsort(key))
    return data.take(np.argsort(place[data.item], kind="stable")), place >= len(place) // 2


def in_random_order(data: Dataset, seed: int = 0) -> tuple[Dataset, np.ndarray]:
    return in_order(data, np.random.default_rng(seed).random(len(data.truth)))


def shifted(data: Dataset, which: np.ndarray, shift: int) -> Dataset:
    """These ratings are so many levels higher, as far as the scale goes."""
    which = which & (data.answer < data.n_levels)
    return replace(
        data, answer=np.where(which, np.clip(data.answer + shift, 0, data.n_levels - 1), data.answer)
    )


def timed(data: Dataset) -> Events:
    return replace(data.events(), ts=FIRST_TS + MS_APART * np.arange(len(data.item)))


def fit_in_time(data: Dataset) -> Engine:
    engine = Engine(Scale(range(data.n_levels)))
    engine.apply(timed(data))
    engine.settle()
    return engine


def changed(engine: Engine) -> set[int]:
    return {int(change.worker) for change in engine.changed_workers()}


def halves(data: Dataset, engine: Engine, is_late: np.ndarray) -> np.ndarray:
    """The mean `expected` of the early items, and of the late ones."""
    expected = column(engine, "expected", len(data.truth))
    return np.array([expected[~is_late].mean(), expected[is_late].mean()])


def effects_of_shifts(data: Dataset) -> np.ndarray:
    """A row for each judge shifting a level either way: the false gap between the halves, how far the first half
    moved, whether the judge was reported, and how many others were."""
    data, is_late = in_random_order(data)
    steady, rows = halves(data, fit_in_time(data), is_late), []
    for judge in np.unique(data.worker):
        for shift in (-1, 1):
            engine = fit_in_time(shifted(data, (data.worker == judge) & is_late[data.item], shift))
            early, late = halves(data, engine, is_late) - steady
            rows.append(
                [abs(late - early), abs(early), judge in changed(engine), len(changed(engine) - {judge})]
            )
    return np.array(rows)


def delay(data: Dataset, judge: int, shift: int, every: int, most: int, seed: int) -> float:
    """How many shifted ratings the judge has given when they are first reported, settling `every` so many."""
    data, is_late = in_random_order(data, judge + 100 * seed)
    is_shifted = (data.worker == judge) & is_late[data.item]
    events, engine, done = timed(shifted(data, is_shifted, shift)), Engine(Scale(range(data.n_levels))), 0
    for n in range(every, most + 1, every):
        stop = np.flatnonzero(is_shifted)[n]
        engine.apply(events.take(slice(done, stop)))
        engine.settle()
        if judge in changed(engine):
            return n
        done = stop
    return np.inf


def flags(n_items: int, seed: int, rates: tuple[float, float] = (0.32, 0.15), n_judges: int = 3) -> Dataset:
    """Judges flag the items that they see as worst, at the first rate. From halfway, judge 0 flags at the second."""
    random = np.random.default_rng(seed)
    item, worker = np.divmod(np.arange(n_items * n_judges), n_judges)
    harm = random.normal(size=n_items)
    seen = harm[item] + 0.6 * random.normal(size=len(item))
    usual, later = np.quantile(seen, 1 - np.array(rates))
    answer = seen > np.where((worker == 0) & (item >= n_items // 2), later, usual)
    return Dataset(2, item, worker, answer.astype(int), (harm > np.quantile(harm, 1 - rates[0])).astype(int))


def delays(panels: list[Dataset], every: int, most: int, seed: int = 0) -> np.ndarray:
    """Of each judge's shift either way."""
    cases = [(data, judge, shift) for data in panels for judge in np.unique(data.worker) for shift in (-1, 1)]
    return np.array([delay(*case, every, most, seed) for case in cases])


def with_other_items(data: Dataset) -> list[Dataset]:
    """Jobs whose second half has the lower items, or is a level lower or higher for all judges."""
    by_truth, _ = in_order(
        data, np.random.default_rng(0).random(len(data.truth)) + (data.truth < np.median(data.truth))
    )
    mixed, is_late = in_random_order(data)
    return [by_truth, *(shifted(mixed, is_late[mixed.item], shift) for shift in (-1, 1))]


def false_reports(data: Dataset, seed: int = 0) -> tuple[int, int]:
    """With the items in a random order: how many workers are reported, and how many have 100 ratings."""
    engine = fit_in_time(in_random_order(data, seed)[0])
    return len(changed(engine)), int(np.sum(np.bincount(data.worker) >= 100))
