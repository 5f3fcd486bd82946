"""The default model. docs/model.md has its equations, and `base.py` defines the words.

The priors of the workers and the states are empirical, and `Weights` is fitted by `bench.readout`.
"""

from typing import NamedTuple, Self

import numpy as np

from streamrasch.model.base import (
    ANY_GOLD,
    GOLD_LEVELS,
    GOLD_OFF_SCALE,
    IMPOSSIBLE,
    Crowd,
    Evidence,
    Logits,
    Model,
    Posteriors,
    Targets,
    levels_in_a_unit,
    pad,
    rows_to_one,
    softmax,
    upholding,
)
from streamrasch.model.stretches import LEAST_GAIN

# The kinds of state on the scale: an item is clearly at a level, at a level but hard to judge, or between two.
CLEAR, HARD, BETWEEN = range(3)

# Where each of a worker's parameters lies, with its letter in docs/model.md.
DISCRIMINATION = 0  # a: how fast an answer gets less likely with its distance from the item
EXACT_LEVEL = 1  # d: a bonus for answering exactly the item's level
AT_ENDS = 2  # e: how much the discrimination differs at the ends of the scale
OFF_SCALE = 3  # o: how much more readily they say "don't know" of an item off the scale
N_FEATURES = 4  # the parameters above are weights of features; the rest are biases (b)
LEVEL_BIASES = slice(N_FEATURES, -1)
DONT_KNOW_BIAS = -1


class _Prior(NamedTuple):
    """What is expected of one worker parameter before any rating."""

    mean: float  # where the crowd's mean is expected
    mean_sd: float  # how far the crowd's mean may be from there
    worker_sd: float  # how far a worker may be from the crowd's mean


# The workers.
_FEATURE_PRIORS = {
    DISCRIMINATION: _Prior(0.8, 0.4, 0.25),
    EXACT_LEVEL: _Prior(1, 0.7, 0.5),
    AT_ENDS: _Prior(0, 0.3, 0.15),
    OFF_SCALE: _Prior(4, 3, 1.5),
}
_LEVEL_BIAS_PRIOR = _Prior(0, 0.15, 0.6)  # a tight mean, or the states would slide away from the answers
_DONT_KNOW_PRIOR = _Prior(-3, 3, 1.3)
_SKILL_CORRELATION = 0.6  # between DISCRIMINATION and EXACT_LEVEL, since a skilled worker has more of both
_TILT_SD = 0.35  # a harsh or lenient worker's biases fall or rise by about this much from level to level
_WIDEST_TILT = 4  # on a scale with more steps than this, the tilt for each step is made smaller
_ODDS_WHEN_OFF_SD = 0.5  # of the crowd's mean log odds of "don't know" on an item off the scale
_LEAST_DISCRIMINATION = 0.05  # a worker at or under this does not follow the scale, and has no thresholds

# The states.
# A worker's memory grows with the states, so on a longer scale than this they lie several levels apart.
_MOST_POINTS = 21
_CLARITY = np.array([1, 0.75, 1])  # alpha, by kind: it multiplies a worker's skill
_HARD_FRACTION = 0.25  # of the items that lie on a level
_HARD_DONT_KNOW = 0.25  # how much a hard item raises the log odds of "don't know"
_ANCHOR = 0.07  # the weight of the votes in an item's responsibilities

# How common each state is.
_ADDED_TO_EACH_LEVEL = 3  # imagined items, so that a level that has not been seen yet stays possible
_ANSWERS_IN_FIT = 0.15  # the power of the mix of answers in the fit's prior
_PRIOR_OFF_SCALE = 0.02  # the fraction of items off the scale before any rating; it counts for one item
_USUAL_BETWEEN = 0.04  # the fraction of items between levels, where the ratings cannot tell
_BETWEEN_PRIOR_ITEMS = 10  # _USUAL_BETWEEN counts for this many items,
_BETWEEN_PRIOR_FRACTION = 0.08  # plus this fraction of the real ones
_MOST_OWN_MIX = 0.95  # in a stretch's prior; the rest is the whole job's, so that every level stays possible

# The fraction of items that fool every worker alike. It is higher than the public sets' scores would choose,
# which keeps `done` true on a crowd that is worse.
_ALL_MISLED = 0.03
_MOST_WITHIN_A_STEP = 5  # in log odds, so that the workers' tables still decide between far levels
_TYPICAL_BETWEEN = 0.1  # the fraction of items between levels, in a typical public set

# On an item off the scale, the workers who do give a level often agree (an off-topic tweet still has a mood).
# The off-scale state expects no agreement, and so loses too easily. To make up for it, each "don't know" after
# the first adds this to the published log odds of being off the scale.
_DONT_KNOW_EXTRA = 1.0

_LOWEST_LOGIT = -40  # keeps the states' weights, and their products, clear of underflow in float32


class Weights(NamedTuple):
    """How the crowd's view of an item becomes probabilities of its true level."""

    # An item's log-likelihood is divided by its number of votes to this power,
    tempering: float = 0.47
    tempering_on_a_panel: float = 0.23  # plus this if every worker rates everything,
    tempering_when_between: float = -1.39  # plus this times the fraction of items between levels.
    # The truth lies about the crowd's view with this log width,
    blur: float = -1.02
    blur_when_near: float = 0.88  # which is wider if workers come near a level more than they hit it,
    blur_when_between: float = 0.19  # and then the more so if many items lie between levels.
    popularity: float = 3.28  # how far a view that has strayed is taken to come from a common level


class Beliefs(NamedTuple):
    """The parts of this model's beliefs, in the order in which the saved vector holds them."""

    log_prior: np.ndarray  # [S], for the fit
    published_prior: np.ndarray  # [states on the scale], for the readout
    truth_given_state: np.ndarray  # [states on the scale, K]: P(true level | state)
    tempering_power: float  # the log-likelihood of an item with n votes is divided by n ** this
    exactness: float  # on a long scale, what a level gains in log odds if all the votes give it
    is_known: float  # as in `Crowd`

    def to_vector(self) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in self])

    @classmethod
    def from_vector(cls, vector: np.ndarray, n_states: int, n_on_scale: int) -> Self:
        log_prior, published, truth, scalars = np.split(vector, [n_states, n_states + n_on_scale, -3])
        return cls(log_prior, published, truth.reshape(n_on_scale, -1), *scalars.tolist())


class Robust(Model):
    """The states are, in order: a clear one at each point, a hard one, those between points, and one off the scale.

    The *points* are the levels or, on a long scale, `_MOST_POINTS` places that lie evenly along it.

    So `off`, the index of the last state, is also the number of states on the scale, and `[:off]` selects those.
    Among the answers, index K is "don't know".
    """

    name = "robust"
    description = (
        "a model of each rater's thresholds and skill and of each item's difficulty, which extends that of "
        "Mineiro (2011) to raters who do not follow the scale"
    )
    is_calibrated = seeks_patterns = True
    votes_for_one_optimum = 20
    min_votes = 2
    weights = Weights()

    def __init__(self, n_levels: int) -> None:
        k = self.n_levels = n_levels
        self._points, self._step = np.linspace(0, k - 1, min(k, _MOST_POINTS), retstep=True)
        n = len(self._points)
        position = np.concatenate([self._points, self._points, self._points[1:] - self._step / 2])
        self._kind = np.repeat([CLEAR, HARD, BETWEEN], [n, n, n - 1])
        self._off = len(position)
        self._distance = np.abs(np.arange(k) - position[:, None])  # [state, level]
        # [state, level]: 1 where the state lies, and 0 from a step away. So it is a half at each side of a state
        # between two levels.
        self._member = np.maximum(1 - (self._distance / self._step).round(9), 0)
        # Each state's published difficulty. An item between two levels counts as a hard one.
        self._hardness = -np.log(np.where(self._kind == CLEAR, 1, _CLARITY[HARD]), dtype=np.float32)
        self._unit = levels_in_a_unit(k)
        # [state, level]: how an item counts toward the levels' frequencies. On a long scale each level has few
        # items, so an item is spread over all the levels within one unit of it.
        self._counts_toward = rows_to_one(np.maximum(self._unit - self._distance, 0))
        self.position = pad(np.append(position, 0))
        self.on_scale = pad(np.append(np.ones(self._off), 0))
        self.logits, self.targets = self._logits(position), self._targets()
        self._set_priors()

    def _logits(self, position: np.ndarray) -> Logits:
        k, off, alpha = self.n_levels, self._off, _CLARITY[self._kind]
        outward = (2 * position / (k - 1) - 1) ** 2  # 0 in the middle of the scale, 1 at its ends
        features = np.zeros((N_FEATURES, k + 1, off + 1))
        features[DISCRIMINATION, :k, :off] = -alpha * (self._distance.T / self._unit) ** 2 / 2
        features[EXACT_LEVEL, :k, :off] = alpha * (self._member.T > 0)
        # "Don't know" gets the same bonus. Otherwise a more exact worker would be expected to say it less often.
        features[EXACT_LEVEL, k, :off] = alpha
        features[AT_ENDS, :k, :off] = features[DISCRIMINATION, :k, :off] * (
            outward - outward[: len(self._points)].mean()
        )
        features[OFF_SCALE, k, off] = 1
        base = np.zeros((k + 1, off + 1))
        base[k, :off] = _HARD_DONT_KNOW * (self._kind == HARD)
        return Logits(pad(base), pad(features), pad(np.ones(off + 1)))

    def _targets(self) -> Targets:
        k, off = self.n_levels, self._off
        anchor = np.append(np.rint(np.arange(k) / self._step), off).astype(np.int32)
        gold = np.zeros((k + 2, off + 1))
        gold[ANY_GOLD] = IMPOSSIBLE
        np.log(self._member.T, where=self._member.T > 0, out=gold[GOLD_LEVELS, :off])
        gold[GOLD_OFF_SCALE, off] = 0
        return Targets(pad(gold), anchor, _ANCHOR / self._unit, pad(gold[:0]))

    def _set_priors(self) -> None:
        k = self.n_levels
        priors = [_FEATURE_PRIORS[feature] for feature in range(N_FEATURES)]
        priors += [_LEVEL_BIAS_PRIOR] * k + [_DONT_KNOW_PRIOR]
        self.prior_means, mean_sd, worker_sd = np.array(priors).T

        covariance = np.diag(worker_sd**2)
        skill = _SKILL_CORRELATION * worker_sd[DISCRIMINATION] * worker_sd[EXACT_LEVEL]
        covariance[DISCRIMINATION, EXACT_LEVEL] = covariance[EXACT_LEVEL, DISCRIMINATION] = skill
        tilt = _TILT_SD * (np.arange(k) - (k - 1) / 2) * np.sqrt(min(_WIDEST_TILT / (k - 1), 1) / self._unit)
        covariance[LEVEL_BIASES, LEVEL_BIASES] += np.outer(tilt, tilt)
        self.precision = np.linalg.inv(covariance)

        # An item off the scale draws "don't know", however rare that answer is elsewhere. Its log odds there
        # are the sum of two parameters, so that sum gets a tight prior of its own.
        in_sum = np.zeros(len(priors))
        in_sum[[OFF_SCALE, DONT_KNOW_BIAS]] = 1
        self.means_precision = np.diag(mean_sd**-2) + np.outer(in_sum, in_sum) / _ODDS_WHEN_OFF_SD**2

    def beliefs(self, totals: np.ndarray, crowd: Crowd) -> np.ndarray:
        off, counts, imagined = self._off, totals.sum(axis=0), _ADDED_TO_EACH_LEVEL / self._unit
        between = self._fraction_between(counts[:off])
        kinds = np.array([(1 - between) * (1 - _HARD_FRACTION), (1 - between) * _HARD_FRACTION, between])
        # The fit cannot tell a rare level from a common one that workers dislike, and on a lopsided job it would
        # spread the common level's items over its neighbours. The mix of answers is observed, so it holds the fit's
        # prior in place, and is the readout's prior.
        fitted = self._member @ (counts[:off] @ self._counts_toward + imagined)
        answered = self._member @ (crowd.answers + imagined)
        # Each kind of state gets its fraction of the items, and divides it by how common the levels are.
        prior, published = (
            mix * (kinds / np.bincount(self._kind, mix))[self._kind]
            for mix in (fitted * answered**_ANSWERS_IN_FIT, answered)
        )
        p_off = (counts[off] + _PRIOR_OFF_SCALE) / (counts.sum() + 1)
        log_prior = pad(np.log(np.append(prior * (1 - p_off), p_off)), IMPOSSIBLE)

        # Workers make the same mistakes, so many votes prove less than they seem to, above all on a panel. Items
        # between levels reveal such mistakes, and the blur then allows for them in place of tempering.
        weights, panel = self.weights, crowd.coverage**2
        power = weights.tempering + weights.tempering_on_a_panel * panel
        power = np.clip(power + weights.tempering_when_between * between, 0, 1)
        truth = self._truth_given_state(crowd, between, panel)
        exactness = 1 + max(crowd.means[EXACT_LEVEL], 0)
        return Beliefs(log_prior, published, truth, power, exactness, crowd.is_known).to_vector()

    def _truth_given_state(self, crowd: Crowd, between: float, panel: float) -> np.ndarray:
        """P(true level | state) [states on the scale, K].

        `between` is the fraction of the items that lie between levels, and `panel` is 1 if every worker rates
        everything.
        """
        # Workers who come near a level, with no knack for hitting it, are judging a matter of degree. Their
        # shared view is then often a level away from the truth, and the more so if many items lie between levels.
        weights = self.weights
        near, exact = np.log1p(np.maximum(crowd.means[[DISCRIMINATION, EXACT_LEVEL]], 0))
        log_width = weights.blur + weights.blur_when_near * (near - exact)
        log_width += weights.blur_when_between * near * np.log(between / _TYPICAL_BETWEEN)
        # On a long scale a state stands for several levels, so its peak is rounded off.
        steps = np.hypot(self._distance, self._step - 1) / self._step
        # A view that has strayed is likelier to have come from a common level. On a panel, though, how often a
        # level is answered shows the judges' shared bias as much as the items.
        popularity = weights.popularity * min(between, 2 * _TYPICAL_BETWEEN) * (1 - panel)
        answered = np.log(crowd.answers + _ADDED_TO_EACH_LEVEL / self._unit)
        return softmax(popularity * answered - steps / np.exp(log_width))

    def _fraction_between(self, counts: np.ndarray) -> float:
        """The fraction of the items on the scale that lie between levels, from their summed responsibilities.

        Ratings say little about it, so plain EM would take very many steps to settle it. A prior that grows
        with the number of items makes it converge in a large job too.
        """
        n = counts.sum() * (1 - self.targets.anchor_weight)  # the anchor's part never lies between levels
        imagined = _BETWEEN_PRIOR_ITEMS + _BETWEEN_PRIOR_FRACTION * n
        return (counts[self._kind == BETWEEN].sum() + imagined * _USUAL_BETWEEN) / (n + imagined)

    def information(self, params: np.ndarray) -> np.ndarray:
        # As in item response theory, it grows with the square of the discrimination.
        return np.maximum(params[:, DISCRIMINATION] + params[:, EXACT_LEVEL], _LEAST_DISCRIMINATION) ** 2

    def is_turned_round(self, means: np.ndarray) -> bool:
        at_the_bottom = means[:N_FEATURES] @ self.logits.features[:, : self.n_levels, 0]
        return bool(at_the_bottom[-1] > at_the_bottom[0])

    def tilts(self, whole: np.ndarray, totals: np.ndarray) -> np.ndarray:
        overall = rows_to_one(whole[: self._off] @ self._counts_toward + _ADDED_TO_EACH_LEVEL / self._unit)
        counts = totals[:, : self._off] @ self._counts_toward
        own = rows_to_one(counts + overall)
        # James and Stein's shrinkage: a stretch that only just passes for one has no mix of its own. So the labels
        # do not jump when it is found, and do not hang on whether it is.
        gain = (counts * np.log(own / overall)).sum(axis=1, keepdims=True)
        own = overall + _MOST_OWN_MIX * (1 - LEAST_GAIN / np.maximum(gain, LEAST_GAIN)) * (own - overall)
        tilts = np.zeros_like(totals)
        tilts[:, : self._off] = np.log(own @ self._member.T / (self._member @ overall))
        return tilts

    def readout(self, beliefs: np.ndarray, evidence: Evidence) -> Posteriors:
        k, off = self.n_levels, self._off
        believed = Beliefs.from_vector(beliefs, self.n_states, off)
        log_prior = believed.log_prior[: off + 1]  # without the padding
        # From here on, items are the last axis, because numpy is slow when the last axis is short.
        votes, loglik = (
            np.ascontiguousarray(evidence.votes.T),
            np.ascontiguousarray(evidence.loglik.T[: off + 1]),
        )
        tilt = np.atleast_2d(evidence.tilt + np.zeros(self.n_states, np.float32)).T[:off]
        n_rated, n_dont_know = votes[:k].sum(axis=0), votes[k]

        # 1. The tempered posterior of the states on the scale.
        temperature = np.maximum(n_rated + n_dont_know, 1) ** believed.tempering_power
        logits = loglik[:off] / temperature + tilt
        peak = logits.max(axis=0)
        likelihood = np.exp(np.maximum(logits - peak, _LOWEST_LOGIT))
        # In float32 a matrix product depends on how many items are read at once, which could decide a near tie.
        weights = likelihood * believed.published_prior[:, None].astype(np.float64)
        weights /= weights.sum(axis=0)

        # 2. From states to true levels.
        probs = believed.truth_given_state.T @ weights
        # On a long scale this is the chance of a label within the right step, since no one level is likely.
        if_state_were_known = believed.truth_given_state.max(axis=1) @ weights
        value_of_information = self._step * (if_state_were_known - probs.max(axis=0))

        # 3. The votes decide between the levels of one state, and clear ones are not overruled.
        if self._step > 1:
            probs *= self._within_a_step(votes[:k], believed.exactness)
        probs = upholding(probs, votes[:k], believed.is_known)

        # 4. Set some probability aside for all the levels alike. This never changes the label.
        probs += _ALL_MISLED * (1 / k - probs)

        # The log odds of being off the scale. Multiplying by the temperature undoes the tempering.
        prior = softmax(log_prior[:off])
        prior_odds = log_prior[off] - np.log1p(-np.exp(log_prior[off]))
        odds_off = prior_odds + loglik[off] - (peak + np.log(prior @ likelihood)) * temperature
        odds_off += _DONT_KNOW_EXTRA * np.maximum(n_dont_know - 1, 0)
        # Votes that merely scatter fit that state too, but only "don't know" can speak for it.
        odds_off = np.where(n_dont_know > 0, odds_off, np.minimum(odds_off, min(prior_odds, 0)))
        p_off_scale = (1 + np.tanh(odds_off / 2)) / 2  # the logistic function, in a form that cannot overflow

        usual = self._hardness @ believed.published_prior
        difficulty = (self._hardness @ weights - usual) * (n_rated + n_dont_know > 0)
        return Posteriors(probs.T, p_off_scale, difficulty, value_of_information)

    def _within_a_step(self, votes: np.ndarray, exactness: float) -> np.ndarray:
        """A factor for each level [K, n]. It is sharp only where several votes lie closer together than the states.

        The bonus for the exact level keeps one stray vote from hiding that the others agree.
        """
        n, levels = np.maximum(votes.sum(axis=0), 1), np.arange(self.n_levels)[:, None]
        squares = (levels - (levels * votes).sum(axis=0) / n) ** 2 * votes.any(axis=0)
        variance = 2 * (squares * votes).sum(axis=0) / n + self._step**2 / n**3
        return np.exp(exactness * (votes / n) ** 2 - np.minimum(squares / variance / 2, _MOST_WITHIN_A_STEP))

    def thresholds(self, params: np.ndarray) -> np.ndarray:
        discrimination = params[:, [DISCRIMINATION]]
        slope = np.where(discrimination > _LEAST_DISCRIMINATION, discrimination, np.nan) / self._unit**2
        return np.arange(1, self.n_levels) - 0.5 - np.diff(params[:, LEVEL_BIASES], axis=1) / slope
