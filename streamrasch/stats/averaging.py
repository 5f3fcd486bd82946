"""What the average worker would answer: the plain vote shares, corrected for who rated what.

An answer, as a one-hot vector, is taken for its item's shares plus its worker's bias, and both are found by least
squares. No model is read out, since a probability that is honest about one item leans to the middle of the scale,
and that does not average out over many.

All of it is sums over items. A group's figure is the sum of its items' rows, and the equations for the biases need
only each worker's summed residuals. So partitions, and items that have left memory, can each give their part.
"""

from collections.abc import Callable

import numpy as np

from streamrasch.stats.items import Items

_PRIOR_VOTES = 1  # imagined for each worker, with no bias; it makes the workers' biases sum to 0
_BY_CHANCE, _BEYOND_CHANCE = 2.5, 3.5  # standard errors
_TOLERANCE, _MOST_STEPS = 1e-4, 200


def average_answers(items: Items) -> np.ndarray:
    """[items, K]. What a row lacks of 1 is "don't know". A cell may be negative, so only sums of rows are shares."""
    item, hashes, answer = items.votes()
    worker, levels = np.unique(hashes, return_inverse=True)[1], np.arange(items.scale.size)
    if not len(item):
        return np.zeros((0, len(levels)))
    part_of_item = 1 / np.bincount(item)[item]
    load = np.bincount(worker, part_of_item)
    diagonal = np.bincount(worker) - load + _PRIOR_VOTES

    def item_means(values: np.ndarray) -> np.ndarray:
        return np.bincount(item, part_of_item * values)

    def summed_residuals(values: np.ndarray) -> np.ndarray:
        return np.bincount(worker, values - item_means(values)[item])

    def explained_by(bias: np.ndarray) -> np.ndarray:
        return summed_residuals(bias[worker]) + _PRIOR_VOTES * bias

    biases = np.column_stack([_solve(explained_by, summed_residuals(answer == k), diagonal) for k in levels])
    biases -= _origin(biases, load / load.sum())
    return np.column_stack([item_means((answer == k) - biases[worker, k]) for k in levels])


def _origin(biases: np.ndarray, load: np.ndarray) -> np.ndarray:
    """The bias that is taken for none, since ratings show only how workers differ. `load` sums to 1.

    It is that of the average rating, so that the whole job gets its plain average. But where the busiest workers
    lean one way by more than chance explains, they are the odd ones, and it is that of the average worker, or 0.
    """
    centre = load @ biases
    step = np.arange(biases.shape[1]) - (biases.shape[1] - 1) / 2
    error = np.std(biases @ step) * np.linalg.norm(load - load.mean())
    lean = abs(centre @ step) / error if error else 0
    return centre * np.interp(lean, [_BY_CHANCE, _BEYOND_CHANCE], [1, 0])


def _solve(times: Callable[[np.ndarray], np.ndarray], target: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Conjugate gradients. Taking items and workers in turn would crawl where two teams share few items."""
    found, left = np.zeros(len(target)), target
    direction = left / diagonal
    size = left @ direction
    for _ in range(_MOST_STEPS):
        if size < _TOLERANCE:
            break
        change = times(direction)
        step = size / (direction @ change)
        found, left = found + step * direction, left - step * change
        before, size = size, left @ (left / diagonal)
        direction = left / diagonal + size / before * direction
    return found
