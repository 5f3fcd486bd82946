"""The simple aggregators that a model has to beat. None of them uses "don't know"."""

from typing import NamedTuple

import numpy as np

_TINY = 1e-10  # the least count or probability, so that its log is finite
_MOST_ROUNDS = 100  # of Dawid-Skene's fit
_MOST_STEPS = 1000  # of the regression's fit


class Votes(NamedTuple):
    """The item, worker and answer of each vote on the scale. All three are numbered from 0."""

    item: np.ndarray
    worker: np.ndarray
    answer: np.ndarray
    n_items: int
    n_levels: int

    def counts(self) -> np.ndarray:
        """How often each item got each answer, as [items, levels]."""
        cells = self.item.astype(np.int64) * self.n_levels + self.answer
        return np.bincount(cells, minlength=self.n_items * self.n_levels).reshape(-1, self.n_levels)


class Prediction(NamedTuple):
    """A method's labels and, if it has them, its probabilities. Both are [items, levels].

    `choice` is 1 at the chosen level. Levels that tie divide the 1 equally, so a tie gets partial credit.
    """

    choice: np.ndarray
    probs: np.ndarray | None = None

    @classmethod
    def of(cls, probs: np.ndarray) -> "Prediction":
        return cls(_normalised(probs == probs.max(axis=1, keepdims=True)), probs)


def _normalised(weights: np.ndarray) -> np.ndarray:
    """Rows scaled to sum to 1; an empty row becomes even."""
    weights = weights + (weights.sum(axis=1, keepdims=True) == 0).astype(float)
    return weights / weights.sum(axis=1, keepdims=True)


def _nearest(position: np.ndarray, n_levels: int) -> Prediction:
    """Choose the level nearest to each position. A position halfway between two is a tie."""
    return Prediction(_normalised(np.abs(np.arange(n_levels) - position[:, None]) <= 0.5 + 1e-9))


def majority(votes: Votes) -> Prediction:
    return Prediction.of(_normalised(votes.counts()))


def smoothed(votes: Votes) -> Prediction:
    """Vote shares with half a vote added to each level."""
    return Prediction.of(_normalised(votes.counts() + 0.5))


def mean(votes: Votes) -> Prediction:
    return _nearest(_normalised(votes.counts()) @ np.arange(votes.n_levels), votes.n_levels)


def median(votes: Votes) -> Prediction:
    below = _normalised(votes.counts()).cumsum(axis=1)
    low, high = (below >= 0.5 - 1e-9).argmax(axis=1), (below > 0.5 + 1e-9).argmax(axis=1)
    return _nearest((low + high) / 2, votes.n_levels)


def dawid_skene(votes: Votes, gold: dict[int, int] | None = None) -> Prediction:
    """Maximum likelihood by EM, with a confusion matrix for each worker (Dawid and Skene, 1979).

    `gold` maps items to their known levels, which stay fixed.
    """
    probs = _normalised(votes.counts())
    if not len(votes.item):
        return Prediction.of(probs)
    pinned, levels = np.array(list((gold or {}).items()), np.intp).reshape(-1, 2).T
    # One row for each answer that a worker has really given, so memory stays linear in the votes.
    pairs, pair = np.unique(
        votes.worker.astype(np.int64) * votes.n_levels + votes.answer, return_inverse=True
    )
    owner = pairs // votes.n_levels
    is_rated = np.bincount(votes.item, minlength=votes.n_items) > 0
    probs[pinned] = np.eye(votes.n_levels)[levels]
    for _ in range(_MOST_ROUNDS):
        logits = np.empty_like(probs)
        for level, weights in enumerate(probs.T):
            given = np.bincount(pair, weights[votes.item]).clip(_TINY)
            chance = given / np.bincount(owner, given)[owner]
            logits[:, level] = np.bincount(votes.item, np.log(chance)[pair], votes.n_items)
        logits += np.log(probs[is_rated].mean(axis=0).clip(_TINY))
        before, probs = probs, _normalised(np.exp(logits - logits.max(axis=1, keepdims=True)))
        probs[pinned] = before[pinned]
        if np.abs(probs - before).mean() < 1e-6:
            break
    return Prediction.of(probs)


def regression(votes: Votes, gold: dict[int, int]) -> Prediction:
    """An ordinal regression of the gold on the mean vote x: P(truth <= k) = sigmoid(s (c_k - x)).

    It is the most probable fit under unit normal priors: on log s about log 2, on the first cut about 1/2, and
    on the log of each gap between cuts about 0. Gold on an item with no vote is left out.
    """
    counts = votes.counts()
    x = _normalised(counts) @ np.arange(votes.n_levels)
    items, levels = np.array(list(gold.items()), np.intp).reshape(-1, 2).T
    is_rated = counts[items].any(axis=1)
    slope, cuts = _slope_and_cuts(_fit_regression(x[items[is_rated]], levels[is_rated], votes.n_levels))
    at_most = np.exp(_log_sigmoid(slope * (cuts - x[:, None])))
    return Prediction.of(np.diff(at_most, axis=1, prepend=0, append=1))


def _log_sigmoid(z: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -z)


def _slope_and_cuts(params: np.ndarray) -> tuple[float, np.ndarray]:
    """The parameters are log s, the first cut, and the log of each gap."""
    return np.exp(params[0]), np.cumsum(np.r_[params[1], np.exp(params[2:])])


def _regression_terms(params: np.ndarray, x: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gold item's log likelihood, and its gradient as [items, parameters]."""
    slope, cuts = _slope_and_cuts(params)
    edges = np.r_[-np.inf, cuts, np.inf]
    low, high = slope * (edges[levels] - x), slope * (edges[levels + 1] - x)
    # This is sigmoid(high) - sigmoid(low) as a product, which stays exact far out in the tails.
    between = -np.expm1(low - high)
    loglik = _log_sigmoid(high) + _log_sigmoid(-low) + np.log(between)
    by_low = -np.exp(_log_sigmoid(low)) - (1 / between - 1)
    by_high = np.exp(_log_sigmoid(-high)) + (1 / between - 1)

    by_slope = by_low * np.nan_to_num(low, neginf=0) + by_high * np.nan_to_num(high, posinf=0)
    moves = np.tri(len(edges), len(cuts), -1) * np.r_[1, np.exp(params[2:])]  # each edge, by each parameter
    by_cuts = slope * (by_low[:, None] * moves[levels] + by_high[:, None] * moves[levels + 1])
    return loglik, np.column_stack([by_slope, by_cuts])


def _fit_regression(x: np.ndarray, levels: np.ndarray, n_levels: int) -> np.ndarray:
    """Newton's method, with the outer products of the items' gradients standing in for the curvature."""
    params = prior = np.r_[np.log(2), 0.5, np.zeros(n_levels - 2)]

    def log_posterior(at: np.ndarray) -> float:
        return _regression_terms(at, x, levels)[0].sum() - ((at - prior) ** 2).sum() / 2

    for _ in range(_MOST_STEPS):
        gradients = _regression_terms(params, x, levels)[1]
        gradient = gradients.sum(axis=0) - (params - prior)
        step = np.linalg.solve(gradients.T @ gradients + np.eye(n_levels), gradient)
        step /= max(np.abs(step).max(), 1)
        before = log_posterior(params)
        while gradient @ step > _TINY and log_posterior(params + step) < before + gradient @ step / 4:
            step /= 2
        if gradient @ step <= _TINY:
            break
        params = params + step
    return params
