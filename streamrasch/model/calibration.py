"""What gold says of the whole job: where the truth lies, given what the crowd made of an item.

A *case* is a gold item, with no id: the crowd's probabilities for it, its votes, and its true level. A few
*weights* are fitted to the cases, and then correct the probabilities of every item. Without cases they are all
zero, and change nothing. The form is a conditional logit; docs/model.md has its equation.
"""

import functools

import numpy as np
from numpy.typing import ArrayLike

from streamrasch.core.events import Sample
from streamrasch.model.base import LEAST_PROBABILITY, levels_in_a_unit, softmax

# How far each weight may be from zero, as a standard deviation. The inputs by level come first, then those by item.
_SPREAD_OF_SLOPE, _SPREAD_OF_CURVE, _SPREAD_OF_KNOT = 2.1, 0.7, 0.7
_SPREADS_BY_ITEM = (0.7, 0.5, 0.7, 2.4, 2.4)
_MOST_KNOTS = 7
# Those variances are halved when there are this many cases, and less with fewer. So a lone case moves little.
_CASES_FOR_HALF_VARIANCE = 100

_STRATA = 5  # the job's items are put into this many equal groups, from the least sure to the most
_CHANCE_EXCESS = 1.5  # standard deviations by which a group may hold more gold than the typical one
# Gold counts in full up to the first unevenness, which chance seldom passes, and not at all from the second.
_EVEN, _UNEVEN = 1.2, 1.8
_HARMLESS_GAP = 0.1  # from an even spread, however much gold shows it
_TOO_UNLIKELY = 0.05
_MOST_STEPS, _SMALL_STEP = 30, 0.005

_MOST_CASES, _MOST_CELLS = 1_000, 20_000  # a cell is a case times a level; more gold would add little
_MOST_VOTES = 2**31  # no state holds more
_TIE = 3  # values are tied if they are the same to this many decimal places
_FOLDS = 10

#: In place of weights, for the crowd's own view.
UNCALIBRATED = np.zeros(0)


def case_type(n_levels: int) -> np.dtype:
    """`rank` is the fraction of the job's items that the crowd is less sure of, and `height` that it rates lower."""
    by_level = [("probs", "<f4", n_levels), ("votes", "<f4", n_levels)]
    return np.dtype([*by_level, ("rank", "<f4"), ("height", "<f4"), ("truth", "u1"), ("sample", "u1")])


def new_cases(probs: np.ndarray, votes: np.ndarray, truth: np.ndarray, sample: ArrayLike) -> np.ndarray:
    cases = np.zeros(len(probs), case_type(probs.shape[1]))
    cases["probs"], cases["votes"], cases["truth"], cases["sample"] = probs, votes, truth, sample
    return cases


def rank_cases(cases: np.ndarray, usual: np.ndarray) -> None:
    """Set their `rank` and `height`, among the probabilities of some of the job's `usual` items."""
    own, levels = cases["probs"], np.arange(usual.shape[1])
    cases["rank"] = ranks_among(own.max(axis=1), usual.max(axis=1))
    cases["height"] = ranks_among(own @ levels, usual @ levels)


def ranks_among(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """For each value, the fraction of the `usual` ones that are lower."""
    values, usual = (some.astype(np.float32).round(_TIE) for some in (values, np.sort(usual)))
    low, high = (np.searchsorted(usual, values, side) for side in ("left", "right"))
    # Many items may tie, as the unanimous ones of a panel do. The golden ratio spreads those evenly.
    return (low + (high - low) * (np.arange(len(values)) * 0.618034 % 1)) / len(usual)


def are_sound(cases: np.ndarray) -> bool:
    """Whether cases from a file or a topic can be fitted. A NaN fails every comparison, and so is refused too."""
    return bool(
        ((cases["probs"] > 0) & (cases["probs"] <= 1)).all()
        and ((cases["votes"] >= 0) & (cases["votes"] <= _MOST_VOTES)).all()
        and all(((cases[name] >= 0) & (cases[name] <= 1)).all() for name in ("rank", "height"))
        and (cases["truth"] < cases["probs"].shape[1]).all()
        and (cases["sample"] < len(Sample)).all()
    )


def most_cases(n_levels: int) -> int:
    return min(_MOST_CASES, _MOST_CELLS // n_levels)


def thinned(many: np.ndarray, n_levels: int) -> np.ndarray:
    """As many as are worth fitting, evenly spread."""
    most = most_cases(n_levels)
    return many if len(many) <= most else many[np.arange(most) * len(many) // most]


@functools.cache
def _inputs_by_level(n_levels: int) -> np.ndarray:
    """[inputs, K]: those that are the same for every item. They stand for a bias that all workers share.

    The first is the level's position, and the second its square. Each of the rest is 1 at a *knot*, and falls
    to 0 at the next knots. On a short scale every level is a knot.
    """
    levels = np.arange(n_levels)
    position = (levels - levels.mean()) / levels_in_a_unit(n_levels)
    knots, gap = np.linspace(0, n_levels - 1, min(n_levels, _MOST_KNOTS), retstep=True)
    near_knot = np.maximum(1 - np.abs(levels - knots[:, None]) / gap, 0)
    return np.vstack([position, position**2 / 2, near_knot])


def _inputs_by_item(probs: np.ndarray, votes: np.ndarray) -> list[np.ndarray]:
    """The other inputs, each [K, n] as the arguments are."""
    position = _inputs_by_level(len(probs))[0].astype(probs.dtype)
    mean_vote = position @ votes / np.maximum(votes.sum(axis=0), 1)
    padded = np.pad(probs, [(1, 1), (0, 0)])
    return [
        np.log(np.maximum(probs, LEAST_PROBABILITY)),
        np.log(votes + 0.5),
        -((position[:, None] - mean_vote) ** 2) / 2,
        padded[:-2],  # the probability of the level below,
        padded[2:],  # and of the level above
    ]


def _spreads(n_levels: int) -> np.ndarray:
    knots = [_SPREAD_OF_KNOT] * min(n_levels, _MOST_KNOTS)
    return np.array([_SPREAD_OF_SLOPE, _SPREAD_OF_CURVE, *knots, *_SPREADS_BY_ITEM])


def n_weights(n_levels: int) -> int:
    return len(_spreads(n_levels))


def calibrated(weights: np.ndarray, probs: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """The crowd's `probs` [n, K] as gold corrects them. `votes` [n, K] counts each item's votes."""
    if not weights.any():
        return probs
    # Items become the last axis, because numpy is slow when the last axis is short.
    by_item = _inputs_by_item(*(x.T.astype(np.float32, order="C") for x in (probs, votes)))
    by_level = _inputs_by_level(probs.shape[1])
    logits = by_item[0] + (weights[: len(by_level)] @ by_level).astype(np.float32)[:, None]
    for weight, values in zip(weights[len(by_level) :].tolist(), by_item, strict=True):
        logits += weight * values
    return softmax(logits.astype(np.float64).T)


def typicality(cases: np.ndarray) -> np.ndarray:
    """How far each case can stand for the job's other items, from 0 to 1.

    Random gold can, and picked gold cannot. Unmarked gold can unless it shows one of the three usual ways of
    picking: by doubt, by level, or because the label was wrong.
    """
    counts = (cases["sample"] == Sample.RANDOM).astype(np.float64)
    is_unmarked = cases["sample"] == Sample.UNMARKED
    unmarked = cases[is_unmarked]
    kept = _without_bunches(unmarked["rank"])
    if kept.any() and np.ptp(unmarked["truth"]) and not _are_corrections(unmarked):
        counts[is_unmarked] = kept * _evenness(unmarked["height"], kept)
    return counts


def _without_bunches(ranks: np.ndarray) -> np.ndarray:
    """How much of each case is kept. Where the cases are bunched, the excess over an even spread is left out."""
    stratum = np.minimum(ranks * _STRATA, _STRATA - 1).astype(np.intp)
    counts = np.bincount(stratum, minlength=_STRATA)
    typical = np.sort(counts)[1]  # not the least, which chance often makes small
    return np.minimum((typical + _CHANCE_EXCESS * np.sqrt(typical)) / np.maximum(counts, 1), 1)[stratum]


def _evenness(heights: np.ndarray, kept: np.ndarray) -> float:
    """1 for cases that are spread over the scale as the job's items are, falling to 0 (Kuiper's test, 1960)."""
    order = np.argsort(heights)
    steps = kept[order] / kept.sum()
    ahead = np.cumsum(steps) - heights[order]
    unevenness = (ahead.max() - (ahead - steps).min() - _HARMLESS_GAP) / np.sqrt(steps @ steps)
    return float(np.interp(unevenness, [_EVEN, _UNEVEN], [1, 0]))


def _are_corrections(cases: np.ndarray) -> bool:
    """Whether the labels miss on both sides, and yet hardly ever hit.

    A bias makes them miss on one side. Otherwise a hit is at least as common as the geometric mean of the misses
    by one level, up and down, and the number of hits is compared with a Poisson count of that mean.
    """
    miss = cases["truth"] - cases["probs"].argmax(axis=1)
    expected, hits = np.sqrt(np.sum(miss == 1) * np.sum(miss == -1)), np.sum(miss == 0)
    if hits >= expected:
        return False
    log_chances = np.append(0, np.cumsum(np.log(expected / np.arange(1, hits + 1)))) - expected
    return bool(np.exp(log_chances).sum() < _TOO_UNLIKELY)


def fit_weights(cases: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The most probable weights, by Newton's method from `start`."""
    counts = typicality(cases)
    cases, counts = cases[counts > 0], counts[counts > 0]
    if not len(cases):
        return np.zeros_like(start)
    n, n_levels = cases["probs"].shape
    by_item = np.transpose(_inputs_by_item(cases["probs"].T, cases["votes"].T))
    by_level = np.broadcast_to(_inputs_by_level(n_levels).T, (n, n_levels, len(start) - by_item.shape[2]))
    inputs = np.concatenate([by_level, by_item], axis=2)  # [case, level, weight]
    offset, truth = by_item[:, :, 0], (np.arange(n), cases["truth"])
    precision = (1 + _CASES_FOR_HALF_VARIANCE / counts.sum()) / _spreads(n_levels) ** 2

    def probs_and_fit(weights: np.ndarray) -> tuple[np.ndarray, float]:
        probs = softmax(offset + inputs @ weights)
        return probs, counts @ np.log(probs[truth]) - precision @ weights**2 / 2

    weights = start
    probs, fit = probs_and_fit(weights)
    for _ in range(_MOST_STEPS):
        centred = inputs - probs[:, None, :] @ inputs
        scaled = (centred * np.sqrt(probs * counts[:, None])[:, :, None]).reshape(-1, len(weights))
        slope = counts @ centred[truth] - precision * weights
        step = np.linalg.solve(scaled.T @ scaled + np.diag(precision), slope)
        while np.abs(step).max() > _SMALL_STEP and probs_and_fit(weights + step)[1] < fit:
            step /= 2
        weights = weights + step
        if np.abs(step).max() <= _SMALL_STEP:
            break
        probs, fit = probs_and_fit(weights)
    return weights


def folds(n: int) -> list[np.ndarray]:
    return [np.arange(first, n, _FOLDS) for first in range(min(n, _FOLDS))]


def cross_calibrate(cases: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights from all the cases, and each case's probabilities from the other folds alone."""
    n_levels, probs = cases["probs"].shape[1], np.empty(cases["probs"].shape)
    on_scale = cases["truth"] < n_levels
    weights = fit_weights(thinned(cases[on_scale], n_levels), start)
    for fold in folds(len(cases)):
        others, own = on_scale.copy(), cases[fold]
        others[fold] = False
        held_out = fit_weights(thinned(cases[others], n_levels), weights)
        probs[fold] = calibrated(held_out, own["probs"], own["votes"])
    return weights, probs
