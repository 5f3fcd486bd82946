"""Krippendorff's ordinal alpha: 1 less the ratio of the disagreement within items to that between any two ratings."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrasch.engine import Engine
from streamrasch.stats.gold_sample import student_t
from streamrasch.stats.items import n_frozen

_LEAST_ITEMS_FOR_AN_INTERVAL = 5
_ITEMS_AT_ONCE = 16_384


class Alpha(NamedTuple):
    """`value` is NaN where no item has two ratings, all ratings are the same, or some items are frozen.

    `low` and `high` are its 95% interval. They are NaN for very few items, or where raters never disagree.
    """

    value: float
    low: float
    high: float
    n_items: int  # those with two ratings or more, which alone count


def alpha(engines: Sequence[Engine]) -> Alpha:
    """Over the votes in force. "Don't know" counts as a missing rating."""
    answers = np.concatenate([engine.answer_counts(engine.item_rows())[:, :-1] for engine in engines])
    answers = answers[answers.sum(axis=1) > 1]
    totals, sizes, n_items = answers.sum(axis=0, dtype=np.float64), answers.sum(axis=1), len(answers)
    if np.count_nonzero(totals) < 2 or n_frozen(engines):
        return Alpha(math.nan, math.nan, math.nan, n_items)
    position = np.cumsum(totals) - totals / 2  # each level's middle rank
    distance = (position[:, None] - position) ** 2
    parts = np.split(answers, range(_ITEMS_AT_ONCE, n_items, _ITEMS_AT_ONCE))
    within = np.concatenate([(part @ distance * part).sum(axis=1) for part in parts]) / (sizes - 1)
    between = np.concatenate([part @ (distance @ totals) for part in parts])
    ratio = float((totals.sum() - 1) * within.sum() / between.sum())
    if not ratio or n_items < _LEAST_ITEMS_FOR_AN_INTERVAL:
        return Alpha(1 - ratio, math.nan, math.nan, n_items)
    # The delta method, from how far each item moves the ratio's log. Working in logs keeps the interval under 1.
    influence = sizes / totals.sum() + within / within.sum() - 2 * between / between.sum()
    factor = math.exp(student_t(n_items - 1) * math.sqrt(n_items * influence.var(ddof=1)))
    return Alpha(1 - ratio, 1 - ratio * factor, 1 - ratio / factor, n_items)
