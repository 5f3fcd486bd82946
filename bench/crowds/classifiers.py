"""Classifiers' predictions for a `Dataset`, real and simulated, and what they do to its labels."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.crowds.datasets import Dataset, read_rows
from streamrasch.core.descriptions import Descriptions
from streamrasch.core.events import Events
from streamrasch.core.ids import Ids
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine
from streamrasch.model.base import softmax

KINDS = ("fair", "overconfident", "shifted", "useless", "hard labels")


def simulated(data: Dataset, kind: str, seed: int = 5) -> np.ndarray:
    """[items, K], from a classifier that sees the truth through noise. An item with no truth gets zeros.

    `overconfident` has five times the logits of `fair`, and `hard labels` gives only its likeliest level. `shifted`
    sees everything one standard deviation too high. `useless` is overconfident, and looks at some other item.
    """
    random, items = np.random.default_rng(seed), data.scored_items()
    truth = data.truth[items].astype(float)
    noise = 0.75 * truth.std()
    seen = (random.permutation(truth) if kind == "useless" else truth) + random.normal(0, noise, len(truth))
    seen += (kind == "shifted") * truth.std()
    logits = -((np.arange(data.n_levels) - seen[:, None]) ** 2) / (2 * noise**2)
    probs = np.zeros((len(data.truth), data.n_levels))
    if kind == "hard labels":
        probs[items, logits.argmax(axis=1)] = 1
    else:
        probs[items] = softmax(logits * (1 if kind in ("fair", "shifted") else 5))
    return probs


def load_predictions(path: Path) -> np.ndarray:
    """A file of `item,p_0,p_1...`, in the order that `load_dataset` gives the items of its folder."""
    rows = {row.pop("item"): list(row.values()) for row in read_rows(path)}
    items = dict.fromkeys(row["item"] for row in read_rows(path.with_name("ratings.csv")))
    return np.array([rows[item] for item in items], float)


def predicting(probs: np.ndarray, items: np.ndarray | None = None) -> Events:
    """The events that give these items, or else all, their rows of `probs`."""
    items = np.arange(len(probs)) if items is None else items
    return Events.describing(Ids.of(items.astype(str).tolist()), Descriptions.of_predictions(probs[items]))


def with_predictions(engine: Engine, probs: np.ndarray, items: np.ndarray | None = None) -> Engine:
    """A settled copy of the engine that has them too."""
    engine = Engine.restore(engine.snapshot())
    engine.apply(predicting(probs, items))
    engine.settle()
    return engine


def buy(data: Dataset, is_bought: np.ndarray, wanted: np.ndarray, n: int) -> np.ndarray:
    """Mark and return the next rating of each of the first `n` wanted items that have one left."""
    left = np.flatnonzero(~is_bought)[::-1]
    next_rating = np.full(len(data.truth), -1)
    next_rating[data.item[left]] = left  # the last assignment wins, which is the earliest rating
    ratings = next_rating[wanted][next_rating[wanted] >= 0][:n]
    is_bought[ratings] = True
    return ratings


def through_the_queue(
    data: Dataset, probs: np.ndarray | None, each_round: int, report: Callable[[Engine], bool]
) -> None:
    """Buy one rating of every item, and then rounds of those that the queue asks for, while `report` says to go on."""
    engine, events, n_items = Engine(Scale(range(data.n_levels))), data.events(), len(data.truth)
    if probs is not None:
        engine.apply(predicting(probs))
    is_bought = np.zeros(len(data.item), bool)
    ratings = buy(data, is_bought, np.arange(n_items), n_items)
    while len(ratings):
        engine.apply(events.take(ratings))
        engine.settle()
        if not report(engine):
            return
        engine.item_feed.pop_all()
        ratings = buy(data, is_bought, np.array(engine.next_items(n_items), int), each_round)
