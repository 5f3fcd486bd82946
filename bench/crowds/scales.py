"""Crowds whose scale is spoiled or skewed, to try the check on the levels and the interval of alpha."""

from dataclasses import replace

import numpy as np

from bench.crowds.datasets import Dataset
from streamrasch.stats.agreement import alpha_of_counts
from streamrasch.stats.levels import LevelOrder, order_of_votes

#: How common each level is, the raters' noise in levels, and the number of ratings for each item.
SKEWED = {
    "85% at the lowest of five levels": ((85, 8, 4, 2, 1), 0.5, 3),
    "70% at the lowest, noisy raters": ((70, 15, 8, 5, 2), 0.7, 5),
    "90% at one of two levels": ((9, 1), 0.35, 3),
    "95% at one of two levels": ((19, 1), 0.3, 5),
}
EVEN = {"Five even levels": ((1,) * 5, 0.8, 3), "Three even levels, two poor raters": ((1, 1, 1), 1.5, 2)}


def swapped(data: Dataset, one: int, other: int) -> Dataset:
    return replace(
        data, answer=np.select([data.answer == one, data.answer == other], [other, one], data.answer)
    )


def tossed(data: Dataset, one: int, other: int, seed: int = 0) -> Dataset:
    """A coin decides between these two levels."""
    coins = np.random.default_rng(seed).choice([one, other], len(data.answer))
    return replace(data, answer=np.where(np.isin(data.answer, [one, other]), coins, data.answer))


def order_of(data: Dataset) -> LevelOrder:
    votes = data.votes()
    return order_of_votes(votes.item, votes.worker, votes.answer, data.n_levels)


def alpha_coverage(
    crowd: tuple[tuple[int, ...], float, int], n_items: int, n_draws: int
) -> tuple[float, float]:
    """How often a sample's interval holds the alpha of 50,000 items, and its mean width."""
    (weights, noise, per_item), random = crowd, np.random.default_rng(0)

    def draw(n: int) -> np.ndarray:
        truth = random.choice(len(weights), (n, 1), p=np.divide(weights, sum(weights)))
        answers = np.rint(truth + noise * random.normal(size=(n, per_item))).clip(0, len(weights) - 1)
        return np.eye(len(weights))[answers.astype(int)].sum(axis=1)

    whole = alpha_of_counts(draw(50_000)).value
    ends = np.array([alpha_of_counts(draw(n_items))[1:3] for _ in range(n_draws)])
    low, high = ends[~np.isnan(ends[:, 0])].T
    return float(np.mean((low <= whole) & (whole <= high))), float(np.mean(high - low))
