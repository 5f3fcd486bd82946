"""Ratings together with the truth of their items, so that labels can be scored."""

import csv
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from streamrasch.core.events import Events
from streamrasch.core.ids import Ids
from streamrasch.stats.baselines import Prediction, Votes
from streamrasch.stats.scores import Scored

#: The public sets of docs/results.md, each with its number of levels. Their files are not in the repository.
SEVEN_SETS = {"age": 7, "web": 5, "adult": 4, "trec": 3, "weather": 3, "metaphor": 4, "movies": 5}
MORE_CROWDS = {"rte": 2, "bluebirds": 2, "covid": 6, "treats": 2}
PANELS = {"summeval": 5, "cebab": 5, "trec_dl": 4, "short_answers": 2}  # their raters are language models
ALL_SETS = SEVEN_SETS | MORE_CROWDS | PANELS
GROUPS = {"The seven sets": SEVEN_SETS, "Four more crowds": MORE_CROWDS, "The four panels": PANELS}
UNKNOWN = -1  # the truth of an item that has none


@dataclass(frozen=True)
class Dataset:
    """Ratings in order of arrival, and each item's truth.

    Items, workers and levels are numbered from 0. The value `n_levels` means "don't know" as an answer, and
    "off the scale" as a truth.
    """

    n_levels: int
    item: np.ndarray  # [ratings]
    worker: np.ndarray  # [ratings]
    answer: np.ndarray  # [ratings]
    truth: np.ndarray  # [items]

    def take(self, which: np.ndarray) -> Self:
        """Only the ratings that these indexes, or this mask, select. Items keep their numbers."""
        return replace(self, item=self.item[which], worker=self.worker[which], answer=self.answer[which])

    def shuffled(self, seed: int = 0) -> Self:
        return self.take(np.random.default_rng(seed).permutation(len(self.item)))

    def unnamed(self) -> Self:
        """Each rating comes from a worker of its own, as under `--worker none`."""
        return replace(self, worker=np.arange(len(self.item)))

    def followed_by(self, later: "Dataset") -> Self:
        return replace(
            self,
            item=np.append(self.item, later.item),
            worker=np.append(self.worker, later.worker),
            answer=np.append(self.answer, later.answer),
        )

    def without_repeats(self) -> Self:
        """Only each worker's last answer on an item, so that any order of arrival leaves the same votes."""
        pairs = self.item * (self.worker.max() + 1) + self.worker
        return self.take(np.sort(len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]))

    def first(self, per_item: int | np.ndarray) -> Self:
        """Only each item's first `per_item` ratings. An array gives each item its own limit."""
        order = np.argsort(self.item, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(self.item[order], self.item[order])
        return self.take(np.sort(order[rank < np.broadcast_to(per_item, len(self.truth))[self.item[order]]]))

    def few(self, n_items: int, seed: int) -> Self:
        """A small job, made of some random items that have truth. They are numbered afresh."""
        chosen = np.random.default_rng(seed).choice(self.scored_items(), n_items, replace=False)
        new_number = np.zeros(len(self.truth), int)
        new_number[chosen] = np.arange(n_items)
        part = self.take(np.isin(self.item, chosen))
        return replace(part, item=new_number[part.item], truth=self.truth[chosen])

    def events(self) -> Events:
        """The ratings as an engine takes them. The id of an item or a worker is its number, as text."""
        item, worker = (Ids.of(numbers.astype(str).tolist()) for numbers in (self.item, self.worker))
        return Events.ratings(item, worker, self.answer)

    def votes(self) -> Votes:
        """The ratings as the baselines take them, which is without "don't know"."""
        rated = self.take(self.answer < self.n_levels)
        return Votes(rated.item, rated.worker, rated.answer, len(self.truth), self.n_levels)

    def scored_items(self) -> np.ndarray:
        """The items whose truth is known and on the scale."""
        return np.flatnonzero((self.truth != UNKNOWN) & (self.truth < self.n_levels))

    def scores(self, prediction: Prediction, items: np.ndarray | None = None) -> np.ndarray:
        """Error, MAE, log loss and ECE over `items`, or else over `scored_items`."""
        items = self.scored_items() if items is None else items
        choice, probs = prediction
        part = Prediction(choice[items], None if probs is None else probs[items])
        return np.array(Scored(part, self.truth[items]).scores(np.full(len(items), 1 / len(items))))


def load_dataset(folder: Path, n_levels: int | None = None, question: str | None = None) -> Dataset:
    """Read a folder's `ratings.csv` (item, worker, label) and, if it has one, its `truth.csv` (item, label).

    A label is a level counted from 0, or `dont_know`. Ratings keep the file's order, and items and workers
    are numbered as they first appear. `n_levels` may be left out if the folder is named in `ALL_SETS`.
    Where the files have a `question` column, `question` says which rows to take.
    """
    return _dataset(*_rows_and_truth(folder, question), n_levels or ALL_SETS[folder.name])


def load_lopsided(folder: Path, share: float = 0.9) -> dict[int, Dataset]:
    """For each level with 150 items or more, a job in which it has `share` of them. It takes the first question."""
    ratings, truth = _rows_and_truth(folder, read_rows(folder / "ratings.csv")[0].get("question"))
    on_scale = {item: int(label) for item, label in truth.items() if label != "dont_know"}
    n_levels, draw, jobs = ALL_SETS[folder.name], random.Random(2), {}
    for level in range(n_levels):
        common = sorted(item for item in on_scale if on_scale[item] == level)
        others = sorted(item for item in on_scale if on_scale[item] != level)
        if len(common) >= 150:
            common = draw.sample(common, min(len(common), 900))
            kept = {*common, *draw.sample(others, min(len(others), int(len(common) * (1 - share) / share)))}
            jobs[level] = _dataset([row for row in ratings if row["item"] in kept], truth, n_levels)
    return jobs


def _rows_and_truth(folder: Path, question: str | None) -> tuple[list[dict[str, str]], dict[str, str]]:
    def rows_of(path: Path) -> list[dict[str, str]]:
        return [row for row in read_rows(path) if row.get("question") == question] if path.exists() else []

    return rows_of(folder / "ratings.csv"), {
        row["item"]: row["label"] for row in rows_of(folder / "truth.csv")
    }


def _dataset(ratings: list[dict[str, str]], truth: dict[str, str], n_levels: int) -> Dataset:
    codes = {str(level): level for level in range(n_levels)} | {"dont_know": n_levels}
    items: dict[str, int] = {}
    workers: dict[str, int] = {}
    item = np.array([items.setdefault(row["item"], len(items)) for row in ratings])
    worker = np.array([workers.setdefault(row["worker"], len(workers)) for row in ratings])
    answer = np.array([codes[row["label"]] for row in ratings])
    known = [codes[truth[name]] if name in truth else UNKNOWN for name in items]
    return Dataset(n_levels, item, worker, answer, np.array(known))


def load_questions(folder: Path) -> list[Dataset]:
    """A dataset for each of the folder's questions. Most folders have only one."""
    questions = dict.fromkeys(row.get("question") for row in read_rows(folder / "ratings.csv"))
    return [load_dataset(folder, question=question) for question in questions]


def read_rows(path: Path) -> list[dict[str, str]]:
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
