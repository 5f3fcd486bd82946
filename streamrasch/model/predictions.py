"""How far to trust a classifier. A prediction `p` multiplies the crowd's probabilities by the *factor*

    softmax(weight * log p + offsets)

The weight and the offsets are those under which the predictions best foretell the votes. That is a likelihood,
so it holds even where the predictions decided how many votes to buy. docs/model.md gives the steps.

A *trial* is a rated item with a prediction, and with no id. A *version* is a run of predictions, in their order of
arrival, that earn one weight: in practice, those of one training of the classifier.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrasch.model.base import (
    GOLD_LEVELS,
    LEAST_PROBABILITY,
    Evidence,
    Model,
    Posteriors,
    levels_in_a_unit,
    rows_to_one,
    softmax,
    upholding,
)
from streamrasch.model.stretches import LEAST_GAIN, change_points

NO_TRUTH = 255
_MOST_VERSIONS = 16
_MOST_TRIALS, _MOST_CELLS = 2_000, 20_000  # a cell is a trial times a level

_MOST_FOR_A_ZERO, _FALL_OF_A_ZERO = 0.3, 2  # the fall is in log odds, one level from the likeliest
# This much of a factor is spread over all levels. It is more than the readout spreads, so no prediction can rule
# out a level as firmly as many votes do.
_ALL_WRONG = 0.1
_GAIN_BY_CHANCE = 2.0  # in log-likelihood; a useless classifier gains less, 49 times in 50
_SHARPER = (2, 4)  # powers of the votes' likelihood
# A tilt is in log odds for each standard deviation of the levels. Crowds are often off by the first of these.
_USUAL_TILT, _WIDE_TILT = 0.8, 1.3
_SPREAD_FOR_GOLD = 0.5  # how far gold is expected to move the weight and the tilt, as a fraction of them
# The weight falls to nothing between these values of `_leak`. The truth itself seldom passes the first.
_HARMLESS_LEAK, _WHOLE_LEAK = 0.25, 0.75

# The parameters: the weight, how much of the job's mix of levels to divide out, and the tilt.
_WEIGHT, _MIX, _TILT = range(3)
_LOWEST, _HIGHEST = np.array([0, 0, -np.inf]), np.array([1, 1, np.inf])
_PRECISION = np.array([0.1, 0.1, 1])  # enough to decide between parameters that the votes cannot tell apart
#: Versions are told apart, and their fits begin, on these parameters.
_GRID = np.outer([0, *4.0 ** np.arange(-3.5, 1.5, 0.5)], [1, 0, 0])
_MOST_STEPS, _SMALL_GAIN = 30, 0.01


def trial_type(n_levels: int) -> np.dtype:
    """`prior` and `crowd` are the probabilities before and after the votes, and `truth` is from random gold."""
    by_level = [(name, "<f4", n_levels) for name in ("prediction", "prior", "crowd")]
    return np.dtype([("order", "<i8"), *by_level, ("truth", "u1")])


def version_type(n_levels: int) -> np.dtype:
    """`start` is the `order` from which predictions belong to it."""
    return np.dtype([("start", "<i8"), ("weight", "<f8"), ("offsets", "<f8", n_levels)])


def crowd_view(model: Model, beliefs: np.ndarray, evidence: Evidence) -> np.ndarray:
    """A trial's probabilities: halfway between those of the item states and the published ones.

    The states take the crowd's shared mistakes for the classifier's, and so would give it too little weight. The
    readout is too cautious of a good crowd, and the weight would grow to make up for that.
    """
    levels_of_states = np.exp(model.targets.gold[GOLD_LEVELS].T, dtype=np.float64)
    of_states = rows_to_one(model.state_probs(beliefs, evidence) @ levels_of_states + LEAST_PROBABILITY)
    return (of_states + model.readout(beliefs, evidence).probs) / 2


def are_sound(trials: np.ndarray) -> bool:
    """Whether trials from a file or a topic can be fitted. A NaN fails every comparison."""
    return bool(
        all(((trials[name] > 0) & (trials[name] <= 1)).all() for name in ("prior", "crowd"))
        and ((trials["prediction"] >= 0) & (trials["prediction"] <= 1)).all()
        and trials["prediction"].any(axis=1).all()
        and ((trials["truth"] < trials["prior"].shape[1]) | (trials["truth"] == NO_TRUTH)).all()
    )


def most_trials(n_levels: int) -> int:
    return min(_MOST_TRIALS, _MOST_CELLS // n_levels)


def chosen(order: np.ndarray, has_gold: np.ndarray, most: int) -> np.ndarray:
    """The indexes of up to `most` trials, in order: some with gold, the newest, and an even spread of the rest.

    The newest are half of them, so that a retraining shows at once in a job of any size.
    """
    if len(order) <= most:
        return np.argsort(order, kind="stable")
    is_chosen = np.zeros(len(order), bool)
    is_chosen[np.argpartition(-order, most // 2)[: most // 2]] = True
    is_chosen[_spread(np.flatnonzero(has_gold & ~is_chosen), most // 4)] = True
    is_chosen[_spread(np.flatnonzero(~is_chosen), most - int(is_chosen.sum()))] = True
    indexes = np.flatnonzero(is_chosen)
    return indexes[np.argsort(order[indexes], kind="stable")]


def merged(parts: Sequence[np.ndarray], most: int) -> np.ndarray:
    trials = np.concatenate(parts)
    return trials[chosen(trials["order"], trials["truth"] != NO_TRUTH, most)]


def _spread(many: np.ndarray, most: int) -> np.ndarray:
    return many if len(many) <= most else many[np.arange(most) * len(many) // most]


def version_of(versions: np.ndarray, order: np.ndarray) -> np.ndarray:
    return versions[np.searchsorted(versions["start"][1:], order, side="right")]


def factors(versions: np.ndarray, order: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """[n, K], for predictions that arrived in this `order`."""
    own = version_of(versions, order)
    return _hedged(softmax(own["weight"][:, None] * _log(predictions) + own["offsets"]))


def with_predictions(crowd: Posteriors, factor: np.ndarray) -> Posteriors:
    """Unanimous votes keep their level, and an item whose factor is flat stays just as it is."""
    product = upholding(rows_to_one(crowd.probs * factor).T, crowd.votes.T, is_known=True).T
    probs = np.where(np.ptp(factor, axis=1, keepdims=True) > 0, product, crowd.probs)
    # More votes can remove the same part of the doubt as they could before.
    doubt_left = _doubt(probs) / _doubt(crowd.probs)
    return crowd._replace(probs=probs, value_of_information=crowd.value_of_information * doubt_left)


def _doubt(probs: np.ndarray) -> np.ndarray:
    return np.maximum(1 - probs.max(axis=1), LEAST_PROBABILITY)


def _log(predictions: np.ndarray) -> np.ndarray:
    """A zero lies below the other levels, and falls away from the likeliest, so a hard label has near misses."""
    n_levels, is_zero = predictions.shape[1], predictions == 0
    distance = (np.arange(n_levels) - predictions.argmax(axis=1)[:, None]) / levels_in_a_unit(n_levels)
    least = predictions.min(axis=1, keepdims=True, where=~is_zero, initial=_MOST_FOR_A_ZERO)
    logs = np.log(np.where(is_zero, least, predictions), dtype=np.float64)
    return logs - is_zero * _FALL_OF_A_ZERO * distance**2


def _hedged(probs: np.ndarray) -> np.ndarray:
    return probs + _ALL_WRONG * (1 / probs.shape[-1] - probs)


class _Likelihood(NamedTuple):
    """Of what took some items' probabilities from `before` to `after`, given the factors softmax(inputs @ params)."""

    inputs: np.ndarray  # [n, K, parameters]
    before: np.ndarray
    after: np.ndarray

    def gains(self, params: np.ndarray) -> np.ndarray:
        """Each item's log-likelihood, less what that is with a flat factor."""
        factor = _hedged(softmax(self.inputs @ params))
        return np.log(np.einsum("nk,nk->n", self.after, factor) / np.einsum("nk,nk->n", self.before, factor))

    def scores(self, params: np.ndarray) -> np.ndarray:
        """[n, parameters]: the slopes of `gains`."""
        probs = softmax(self.inputs @ params)
        after, before = (
            x / np.sum(x * _hedged(probs), axis=1, keepdims=True) for x in (self.after, self.before)
        )
        centred = self.inputs - probs[:, None] @ self.inputs
        return (1 - _ALL_WRONG) * np.einsum("nk,nkp->np", (after - before) * probs, centred)

    def maximised(
        self, start: np.ndarray, mean: np.ndarray, precision: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The most probable parameters within bounds, and their gain, by Fisher scoring."""

        def gain_of(params: np.ndarray) -> float:
            return self.gains(params).sum() - precision @ (params - mean) ** 2 / 2

        params = np.clip(start, low, high)
        gain = gain_of(params)
        for _ in range(_MOST_STEPS):
            scores = self.scores(params)
            slope = scores.sum(axis=0) - precision * (params - mean)
            is_free = np.where(slope > 0, params < high, params > low)
            scores *= is_free
            step = np.linalg.solve(scores.T @ scores + np.diag(precision), slope * is_free)
            while slope @ step > _SMALL_GAIN and (new := gain_of(np.clip(params + step, low, high))) <= gain:
                step /= 2
            if slope @ step <= _SMALL_GAIN:
                break
            params, gain = np.clip(params + step, low, high), new
        return params, gain


def fit_versions(trials: np.ndarray) -> np.ndarray:
    """From trials in order. Without any there is one version, with no weight."""
    if not len(trials):
        return np.zeros(1, version_type(trials["prior"].shape[1]))
    mix, levels = trials["prior"].mean(axis=0, dtype=np.float64), np.arange(trials["prior"].shape[1])
    position = levels - mix @ levels
    by_level = np.column_stack([-np.log(mix), position / np.sqrt(mix @ position**2)])
    inputs = np.dstack([_log(trials["prediction"]), np.tile(by_level, (len(trials), 1, 1))])
    votes = _Likelihood(inputs, trials["prior"], trials["crowd"])
    gains = np.column_stack([votes.gains(params) for params in _GRID])
    edges = [0, *_retrainings(trials, gains), len(trials)]

    versions = np.zeros(len(edges) - 1, version_type(len(levels)))
    for version, run in zip(versions, itertools.starmap(slice, itertools.pairwise(edges)), strict=True):
        params = _fit(trials[run], inputs[run], _GRID[gains[run].sum(axis=0).argmax()])
        version["weight"], version["offsets"] = params[_WEIGHT], by_level @ params[_MIX:]
    # The predictions that came between two versions' trials go to the one that is trusted less.
    cuts, order = np.array(edges[1:-1], np.intp), trials["order"]
    versions["start"][1:] = np.where(np.diff(versions["weight"]) < 0, order[cuts - 1] + 1, order[cuts])
    return versions


def _retrainings(trials: np.ndarray, gains: np.ndarray) -> list[int]:
    """The trials at which another weight begins to gain most.

    What the items' levels explain of the gains is taken out first, since one file may well be sorted by level.
    """
    levels = np.hstack([trials["crowd"], trials["prediction"]], dtype=np.float64)
    levels -= levels.mean(axis=0)
    gains = gains - levels @ np.linalg.lstsq(levels, gains, rcond=1e-4)[0]
    return change_points(gains, lambda sums: sums.max(axis=1), LEAST_GAIN, _MOST_VERSIONS)


def _fit(trials: np.ndarray, inputs: np.ndarray, start: np.ndarray) -> np.ndarray:
    """One version's parameters: from the votes, and then from gold."""
    params = _from_votes(trials, inputs, start)
    trust = np.interp(_leak(trials), [_HARMLESS_LEAK, _WHOLE_LEAK], [1, 0])

    # The tilt brings the classifier's levels into line with the crowd's, but it may be the crowd that is off. So a
    # usual gap is left as it is. Of a wide one the classifier bears half, or more beside a reliable crowd.
    gap = params[_TILT]
    params[_TILT] *= np.interp(abs(gap), [_USUAL_TILT, _WIDE_TILT], [0, max(_reliability(trials), 0.5)])

    has_gold = trials["truth"] != NO_TRUTH
    if not (has_gold.any() and params[_WEIGHT]):
        return trust * params
    # Gold scales the whole factor, and moves the tilt. It can also clear a classifier of having seen the votes.
    ways = np.column_stack([params, np.eye(len(params))[_TILT] * gap])
    crowd, truth = trials["crowd"][has_gold], trials["truth"][has_gold]
    gold = _Likelihood(inputs[has_gold] @ ways, crowd, crowd * np.eye(crowd.shape[1])[truth])
    as_it_is, precision = np.array([trust, 0]), np.full(2, _SPREAD_FOR_GOLD**-2)
    return ways @ gold.maximised(as_it_is, as_it_is, precision, np.array([0, -np.inf]), np.full(2, np.inf))[0]


def _from_votes(trials: np.ndarray, inputs: np.ndarray, start: np.ndarray) -> np.ndarray:
    """A crowd that is better than its probabilities say agrees with a classifier more than it should.

    The weight would grow to explain that, so the votes are sharpened for as long as that explains it much better.
    """

    def sharpened(power: float) -> _Likelihood:
        prior = trials["prior"].astype(np.float64)
        after = rows_to_one(prior * (trials["crowd"] / prior) ** power)
        # Nothing is gained by foretelling just the mix of levels.
        return _Likelihood(inputs, rows_to_one(prior * after.mean(axis=0) / prior.mean(axis=0)), after)

    bounded = np.zeros(len(start)), _PRECISION, _LOWEST, _HIGHEST
    # Much of what an unreliable crowd agrees on is a shared mistake, so its votes start flatter.
    first = np.clip(0.5 + _reliability(trials), 0.5, 1)
    params, gain = sharpened(first).maximised(start, *bounded)
    # James and Stein's shrinkage, so that what chance could have given earns nothing.
    shrinkage = 1 - _GAIN_BY_CHANCE / max(gain, _GAIN_BY_CHANCE)
    for power in _SHARPER:
        new_params, new_gain = sharpened(first * power).maximised(params, *bounded)
        if new_gain < gain + LEAST_GAIN:
            break
        params, gain = new_params, new_gain
    return shrinkage * params


def _reliability(trials: np.ndarray) -> float:
    """The part of the variance of the items' levels that their votes explain."""
    levels = np.arange(trials["crowd"].shape[1])
    before, after = (np.mean(x @ levels**2 - (x @ levels) ** 2) for x in (trials["prior"], trials["crowd"]))
    return 1 - after / before


def _leak(trials: np.ndarray) -> float:
    """How far the classifier has seen these very votes, from 0 to 1.

    Labels that were made without the votes cannot explain them better than the truth does. This is how far the
    classifier's labels pass that mark, on the way to the labels that explain the votes best.
    """
    support = np.log(trials["crowd"] / trials["prior"])
    own = support[np.arange(len(trials)), (trials["prediction"] / trials["prior"]).argmax(axis=1)].mean()
    of_truth = np.sum(trials["crowd"] * support, axis=1).mean()
    return max(own - of_truth, 0) / max(support.max(axis=1).mean() - of_truth, LEAST_PROBABILITY)
