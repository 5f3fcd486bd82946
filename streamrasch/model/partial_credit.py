"""The two models whose workers are only thresholds: `ordinal` and `rasch`."""

import numpy as np

from streamrasch.model.base import (
    GOLD_LEVELS,
    IMPOSSIBLE,
    LEAST_PROBABILITY,
    Crowd,
    Evidence,
    Logits,
    Model,
    Posteriors,
    Targets,
    pad,
    rows_to_one,
    upholding,
)

_PRIOR_KAPPA = 1.0  # the mean of kappa's prior, whose variance is 1
_KAPPA_STEPS = 8
_WIDEST_THRESHOLDS = 7  # `rasch` expects its thresholds within this span, which is well inside its grid
_NARROW = 0.7  # a posterior whose standard deviation is under this many grid steps is too narrow for the grid


class _PartialCredit(Model):
    """P(l | state) is proportional to exp(sum_{k <= l} alpha (position - tau_k)).

    `tau` is the worker's thresholds, and `alpha` is the state's clarity. The parameters that are kept are
    biases: that for answer l is minus the sum of the worker's first l thresholds.
    """

    def __init__(self, position: np.ndarray, alpha: np.ndarray, prior_thresholds: np.ndarray) -> None:
        k = self.n_levels = len(prior_thresholds) + 1
        self.position, self.on_scale = pad(position), pad(np.ones_like(position))
        base = pad(np.outer(np.arange(k), alpha * position))
        self.logits = Logits(base, np.zeros((0, *base.shape), np.float32), pad(alpha))
        gold = np.zeros((k + 2, self.n_states), np.float32)
        self.targets = Targets(gold, np.zeros(k + 1, np.int32), 0.0, gold[:0])
        # Thresholds are differences of biases. Each has a prior variance of 1, and so has the first bias.
        differences = np.eye(k) - np.eye(k, k=-1)
        self.precision = self.means_precision = differences.T @ differences
        self.prior_means = -np.cumsum([0, *prior_thresholds])

    def thresholds(self, params: np.ndarray) -> np.ndarray:
        return -np.diff(params, axis=1)


class Ordinal(_PartialCredit):
    """Mineiro's model (2011). A state is a true level together with a clarity, alpha, from a fixed grid.

    The beliefs are the states' log prior [S], then kappa, the mean of log alpha over the items, and then
    `Crowd.is_known`.
    """

    name = "ordinal"
    description = (
        "the ordinal model of Mineiro (2011), which has thresholds for each rater "
        "and a difficulty for each item"
    )
    LOG_ALPHA = np.linspace(-3, 4.5, 11)

    def __init__(self, n_levels: int) -> None:
        level = np.repeat(np.arange(n_levels), len(self.LOG_ALPHA))
        super().__init__(level, np.exp(np.tile(self.LOG_ALPHA, n_levels)), np.arange(1, n_levels) - 0.5)
        is_at = level == np.arange(n_levels + 1)[:, None]  # [answer, state]
        self.targets.gold[GOLD_LEVELS] = pad(np.where(is_at[:-1], 0, IMPOSSIBLE))
        # Left alone, the levels slide away from the answers. Mixing the votes in, as `robust` does, would
        # hold them too, but would bias the thresholds and kappa even where the model is right.
        self.targets = self.targets._replace(support=pad(is_at))

    def kappa(self, beliefs: np.ndarray) -> float:
        return beliefs[self.n_states]

    def _grid(self, values: np.ndarray) -> np.ndarray:
        """From [..., S] to [..., level, clarity], without the padding."""
        used = values[..., : self.n_levels * len(self.LOG_ALPHA)]
        return used.reshape(*values.shape[:-1], self.n_levels, len(self.LOG_ALPHA))

    def _clarity_prior(self, kappa: float) -> np.ndarray:
        weights = np.exp(-((self.LOG_ALPHA - kappa) ** 2) / 2)
        return weights / weights.sum()

    def beliefs(self, totals: np.ndarray, crowd: Crowd) -> np.ndarray:
        counts = self._grid(totals.sum(axis=0))
        n, observed, kappa = counts.sum(), counts.sum(axis=0) @ self.LOG_ALPHA, _PRIOR_KAPPA
        # Newton steps, with n + 1 in place of the curvature. That is an upper bound, so they never overshoot.
        for _ in range(_KAPPA_STEPS):
            expected = n * (self._clarity_prior(kappa) @ self.LOG_ALPHA)
            kappa += (observed - expected - (kappa - _PRIOR_KAPPA)) / (n + 1)
        levels = counts.sum(axis=1) + 1  # one more item at each level, so that none is ruled out
        prior = np.outer(levels / levels.sum(), self._clarity_prior(kappa))
        return np.append(pad(np.log(prior).ravel(), IMPOSSIBLE), [kappa, crowd.is_known])

    def readout(self, beliefs: np.ndarray, evidence: Evidence) -> Posteriors:
        joint = self._grid(self.state_probs(beliefs, evidence))
        typical = self._clarity_prior(self.kappa(beliefs)) @ self.LOG_ALPHA
        probs = upholding(joint.sum(axis=2, dtype=np.float64).T, evidence.votes[:, :-1].T, beliefs[-1]).T
        difficulty = typical - joint.sum(axis=1) @ self.LOG_ALPHA
        return Posteriors(probs, np.zeros(len(joint)), difficulty, 1 - probs.max(axis=1))


class Rasch(_PartialCredit):
    """Masters' partial credit model (1982). A state is a score from a fixed grid.

    The beliefs are only the states' log prior: a normal curve about 0, whose width is learned.
    """

    name = "rasch"
    description = "the partial credit model (Masters, 1982), with thresholds for each rater"
    has_levels = False
    SCORES = np.linspace(-8, 8, 64)

    def __init__(self, n_levels: int) -> None:
        thresholds = (np.arange(1, n_levels) - n_levels / 2) * min(_WIDEST_THRESHOLDS / n_levels, 1)
        super().__init__(self.SCORES, np.ones_like(self.SCORES), thresholds)

    def beliefs(self, totals: np.ndarray, crowd: Crowd) -> np.ndarray:
        counts = totals.sum(axis=0)
        # One imagined item with a squared score of 1 gives a variance of 1 before any rating.
        variance = (counts @ self.SCORES**2 + 1) / (counts.sum() + 1)
        return -(self.SCORES**2) / (2 * variance)

    def readout(self, beliefs: np.ndarray, evidence: Evidence) -> Posteriors:
        weights = self.state_probs(beliefs, evidence)
        score = weights @ self.SCORES
        variance = weights @ self.SCORES**2 - score**2

        # A posterior that is narrower than the grid's steps would give a score stuck to one grid point, with
        # too small an error. For those items, fit a normal curve through the top point and its two neighbours.
        log_prior = self.log_prior(beliefs)
        spacing = self.SCORES[1] - self.SCORES[0]
        narrow = np.flatnonzero(variance < (_NARROW * spacing) ** 2)
        top = weights[narrow].argmax(axis=1).clip(1, len(self.SCORES) - 2)
        below, at, above = (
            evidence.loglik[narrow, top + i].astype(np.float64) + log_prior[top + i] for i in (-1, 0, 1)
        )
        curvature = np.maximum(2 * at - below - above, 1)
        score[narrow] = self.SCORES[top] + spacing * np.clip((above - below) / (2 * curvature), -1, 1)
        variance[narrow] = spacing**2 / curvature
        mix, nothing = rows_to_one(evidence.votes[:, :-1] + LEAST_PROBABILITY), np.zeros(len(score))
        return Posteriors(mix, nothing, nothing, nothing, score, np.sqrt(variance))

    def figures(self, posteriors: Posteriors) -> np.ndarray:
        return np.column_stack([posteriors.score, posteriors.se])

    def estimand(self, posteriors: Posteriors) -> np.ndarray:
        return posteriors.score[:, None]
