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
_AGREED, _STRAYED = 0.5, 0.25  # the weights of the imagined items; a sample more often lacks the first kind


class Alpha(NamedTuple):
    """`value` is NaN where no item has two ratings, all ratings are the same, or some items are frozen.

    `low` and `high` are its 95% interval. They are NaN for very few items.
    """

    value: float
    low: float
    high: float
    n_items: int  # those with two ratings or more, which alone count


def alpha(engines: Sequence[Engine]) -> Alpha:
    """Over the votes in force. "Don't know" counts as a missing rating."""
    answers = np.concatenate([engine.answer_counts(engine.item_rows())[:, :-1] for engine in engines])
    found = alpha_of_counts(answers)
    return Alpha(math.nan, math.nan, math.nan, found.n_items) if n_frozen(engines) else found


def alpha_of_counts(answers: np.ndarray) -> Alpha:
    """From how often each item got each level."""
    answers = answers[answers.sum(axis=1) > 1]
    totals, n_items = answers.sum(axis=0), len(answers)
    if np.count_nonzero(totals) < 2:
        return Alpha(math.nan, math.nan, math.nan, n_items)
    # A small sample may lack the rare items that decide alpha, and then shows no sign of how unsure it is. So each
    # end imagines one: all raters agree on the most outlying level, or one rater strays to it from the commonest.
    level, size, commonest = np.eye(len(totals)), round(totals.sum() / n_items), totals.argmax()
    is_other = (totals > 0) & (level[commonest] == 0)
    outlying = level[np.argmax(np.abs(_ranks(totals) - totals.sum() / 2) * is_other + is_other)]
    agreed, strayed = size * outlying, (size - 1) * level[commonest] + outlying
    value = 1 - _ratio(answers, agreed, 0)[0]
    if n_items < _LEAST_ITEMS_FOR_AN_INTERVAL:
        return Alpha(value, math.nan, math.nan, n_items)
    (least, down), (most, up) = _ratio(answers, agreed, _AGREED), _ratio(answers, strayed, _STRAYED)
    return Alpha(value, min(1 - most * up, value), max(1 - least / down, value), n_items)


def _ranks(totals: np.ndarray) -> np.ndarray:
    """Each level's middle rank."""
    return np.cumsum(totals) - totals / 2


def _ratio(answers: np.ndarray, imagined: np.ndarray, weight: float) -> tuple[float, float]:
    """With one more item of this weight: 1 less alpha, and the factor from that to the ends of its interval."""
    n_items, totals = len(answers), answers.sum(axis=0) + weight * imagined
    gaps = _ranks(totals)[:, None] - _ranks(totals)
    distance = gaps**2
    parts = [*np.split(answers, range(_ITEMS_AT_ONCE, n_items, _ITEMS_AT_ONCE)), imagined[None]]
    weights, sizes = np.append(np.ones(n_items), weight), np.append(answers.sum(axis=1), imagined.sum())
    within = np.concatenate([(part @ distance * part).sum(axis=1) for part in parts]) / (sizes - 1)
    between = np.concatenate([part @ (distance @ totals) for part in parts])
    ratio = float((totals.sum() - 1) * (weights @ within) / (weights @ between))
    if not ratio or n_items < _LEAST_ITEMS_FOR_AN_INTERVAL:
        return ratio, 1
    # The delta method, from how far each item moves the ratio's log. Working in logs keeps the interval under 1.
    influence = sizes / totals.sum() + within / (weights @ within) - 2 * between / (weights @ between)
    # An item also moves the ranks, and with them every distance.
    pairs = sum((part.T / (part.sum(axis=1) - 1)) @ part for part in parts[:-1])
    pairs += weight * np.outer(imagined, imagined) / (imagined.sum() - 1)
    pairs = pairs / (weights @ within) - np.outer(totals, totals) / (weights @ between)
    by_rank = 4 * (pairs * gaps).sum(axis=1)
    # A rating lifts its own level by a half, and each higher one by 1.
    by_level = _ranks(by_rank[::-1])[::-1]
    influence += np.concatenate([part @ by_level for part in parts])
    variance = weights @ influence**2 * n_items / (n_items - 1)
    return ratio, math.exp(student_t(n_items - 1) * math.sqrt(variance))
