"""Finding where the mix of levels changes, among items in their order of arrival.

A *stretch* is a run of items with one mix of levels. Everything here is worked out from the raw votes. The
fit's own view of the items would be a poor guide, since a changed mix is what misleads it.
"""

from collections.abc import Callable

import numpy as np

from streamrasch.model.base import rows_to_one

MOST_STRETCHES = 32
LEAST_GAIN = 12  # in log-likelihood, for a cut; chance alone seldom gives half of it
# A stretch has full weight if its items' variance is at least this fraction of the usual one.
_ENOUGH_VARIANCE = 0.5
_LEAST_PULL = 0.02  # however alike its items are, a stretch may weigh this much beside the rest of the job


def cuts(votes: np.ndarray) -> list[int]:
    """The items at which new stretches begin. `votes` [n, K] counts each item's votes, and has no empty row."""
    return change_points(rows_to_one(votes), _log_likelihood, max(LEAST_GAIN, votes.shape[1]), MOST_STRETCHES)


def change_points(
    values: np.ndarray, best_fit: Callable[[np.ndarray], np.ndarray], least_gain: float, most_runs: int
) -> list[int]:
    """Binary segmentation: cut the rows where two fits explain them best, and then try each side again.

    `best_fit` takes sums of runs of rows, and gives each run's highest log-likelihood.
    """
    sums = np.vstack([np.zeros(values.shape[1]), np.cumsum(values, axis=0, dtype=np.float64)])
    found, waiting = list[int](), [(0, len(values))]
    while waiting and len(found) < most_runs - 1:
        start, stop = waiting.pop(0)
        if stop - start < 2:
            continue
        run = sums[start : stop + 1]
        fits = best_fit(run - run[0]) + best_fit(run[-1] - run)
        if fits.max() - fits[0] > least_gain:
            found.append(at := start + int(fits.argmax()))
            waiting += [(start, at), (at, stop)]
    return sorted(found)


def exact_cut(votes: np.ndarray, before: np.ndarray, after: np.ndarray) -> int:
    """Where, among these neighbouring items, the mix of the items `before` gives way to that of those `after`."""
    one, other = (rows_to_one(some.sum(axis=0) + 0.5) for some in (before, after))
    return int(np.append(0, np.cumsum(votes @ np.log(one / other))).argmax())


def _log_likelihood(counts: np.ndarray) -> np.ndarray:
    """Of each row of counts, under the mix that suits it best."""
    counts = counts + 1e-9
    return (counts * np.log(rows_to_one(counts))).sum(axis=1)


def item_variance(votes: np.ndarray) -> float:
    """How much these items differ from each other: the covariance of two votes on one item."""
    votes = votes[votes.sum(axis=1) > 1]
    if not len(votes):
        return 0.0
    n, levels = votes.sum(axis=1), np.arange(votes.shape[1])
    levels = levels - np.mean(votes @ levels / n)
    return max(float(np.mean(((votes @ levels) ** 2 - votes @ levels**2) / (n * (n - 1)))), 0.0)


def usual_variance(variances: np.ndarray, sizes: np.ndarray) -> float:
    """A mean of the stretches' variances that leans to the high ones, so that no long flat stretch can sink it."""
    return float(sizes @ variances**3 / (sizes @ variances**2 + 1e-12))


def weights(variances: np.ndarray, sizes: np.ndarray, usual: float, n_earlier: int) -> np.ndarray:
    """How much each stretch's items count when the workers are fitted, from 0 to 1.

    Where all items are alike, a worker who always gives that answer looks perfect. So such a stretch teaches
    little, however long it is. `n_earlier` counts the job's items that are in no stretch any more.
    """
    by_variance = np.minimum((variances + 1e-9) / (_ENOUGH_VARIANCE * usual + 1e-9), 1) ** 3
    return np.clip(_LEAST_PULL * (by_variance @ sizes + n_earlier) / sizes, by_variance, 1)
