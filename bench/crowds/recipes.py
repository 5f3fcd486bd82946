"""Simulated crowds that break the models' assumptions in chosen ways, to see where the labels suffer.

`streamrasch/stats/simulate.py` has the one crowd that the `simulate` and `demo` commands show to users.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np

from bench.crowds.datasets import Dataset

_N_FAMILIES = 4
_HELD_BACK_ITEMS = 1500


@dataclass(frozen=True)
class Recipe:
    """A crowd whose items each have a score, drawn from a standard normal.

    Fixed points on the line of scores, the *cuts*, divide it into the true levels. A worker sees the score
    through noise, and answers by cuts of their own. Every noise below is a standard deviation, in scores.
    """

    level_weights: tuple[float, ...] = (1, 1, 1, 1, 1)  # how common each true level is, in any unit
    n_workers: int = 50
    per_item: int = 5
    noise: float = 0.5  # a typical worker's own error
    shared_noise: float = 0.2  # the error that all workers make alike on an item; it has heavy tails
    family_noise: float = 0.0  # the error that a family, which is a quarter of the workers, makes alike
    cut_noise: float = 0.2  # how far a worker's cuts lie from the true ones
    stretch: float = 1.0  # multiplies all workers' cuts: above 1, they avoid the ends of the scale
    random_fraction: float = 0.0  # the fraction of the workers who answer at random

    def draw(self, n_items: int = 2000, seed: int = 0) -> Dataset:
        random, n_levels = np.random.default_rng(seed), len(self.level_weights)
        cuts = np.array(
            [NormalDist().inv_cdf(p) for p in np.cumsum(self.level_weights)[:-1] / sum(self.level_weights)]
        )
        score = random.normal(size=n_items)
        # Student's t with 4 degrees of freedom has a variance of 2. What is seen keeps the scores' spread.
        shared_error = self.shared_noise * random.standard_t(4, n_items) / 2**0.5
        seen = (score + shared_error) / np.hypot(1, self.shared_noise)

        item = np.repeat(np.arange(n_items), self.per_item)
        worker = np.concatenate([random.choice(self.n_workers, self.per_item, replace=False) for _ in score])
        shift, log_width = self.cut_noise * random.normal(size=(2, self.n_workers, 1))
        wobble = self.cut_noise * random.normal(size=(self.n_workers, n_levels - 1))
        own_cuts = self.stretch * cuts * np.exp(0.6 * log_width) + shift + 0.6 * wobble
        own_noise = self.noise * random.lognormal(0, 0.4, self.n_workers)
        felt = seen[item] + own_noise[worker] * random.normal(size=len(item))
        felt += self.family_noise * random.normal(size=(n_items, _N_FAMILIES))[item, worker % _N_FAMILIES]
        answer = (felt[:, None] > own_cuts[worker]).sum(axis=1)
        clicked = worker < self.random_fraction * self.n_workers
        answer[clicked] = random.integers(n_levels, size=clicked.sum())
        return Dataset(n_levels, item, worker, answer, np.searchsorted(cuts, score)).shuffled(seed)


#: Crowds that are unlike the default model. They were among those used to choose its form.
UNLIKE = {
    "30 LLM judges that share mistakes": Recipe((45, 28, 18, 9), 30, 30, 0.3, 0.8, 0.3, 0.35),
    "Raters who shrink to the middle": Recipe(per_item=7, noise=0.4, stretch=1.6),
    "Three raters who rate everything": Recipe(n_workers=3, per_item=3),
    "Four judges that share mistakes": Recipe((45, 28, 18, 9), 4, 4, 0.25, 0.8, cut_noise=0.3),
    "Thousands who rate a handful each": Recipe(n_workers=2500, noise=0.6),
    "Likert, 7 levels, 20 ratings": Recipe((4, 10, 20, 32, 20, 10, 4), 40, 20, 0.9, 0.3, cut_noise=0.3),
    "Most items at the top, noisy raters": Recipe(
        (3, 5, 12, 30, 50), noise=1, shared_noise=0.8, cut_noise=0.4
    ),
    "40% random clickers": Recipe(per_item=7, noise=0.35, shared_noise=0, random_fraction=0.4),
    "Two levels": Recipe((2, 1), noise=0.7, random_fraction=0.2),
    "Eleven levels": Recipe(tuple(range(12, 1, -1)), 38, 10, cut_noise=0.3),
}


def by_levels(
    level_weights: tuple[float, ...],
    n_workers: int,
    per_item: int,
    hit: float,
    seed: int,
    fooled: float = 0.0,
    halo: float = 0.0,
    sloppy_fraction: float = 0.0,
) -> Dataset:
    """A crowd with no score behind its levels.

    Each item looks like one level. That is its true level, but for a fraction `fooled` of the items, which
    look like a random one. A typical worker answers that level with chance `hit`, and is otherwise one or two
    levels off. Sloppy workers hit it a third as often. With chance `halo`, a worker ignores the item and
    gives their own favourite answer.
    """
    random, n_levels, n_items = np.random.default_rng(seed), len(level_weights), _HELD_BACK_ITEMS
    truth = random.choice(n_levels, n_items, p=np.divide(level_weights, sum(level_weights)))
    look = np.where(random.random(n_items) < fooled, random.integers(n_levels, size=n_items), truth)
    item = np.repeat(np.arange(n_items), per_item)
    worker = np.concatenate([random.choice(n_workers, per_item, replace=False) for _ in truth])
    skill = random.beta(8 * hit, 8 * (1 - hit), n_workers)
    skill[: int(sloppy_fraction * n_workers)] /= 3
    step = random.choice([-2, -1, 1, 2], len(item), p=[0.1, 0.4, 0.4, 0.1])
    answer = (look[item] + step * (random.random(len(item)) > skill[worker])).clip(0, n_levels - 1)
    pet = random.integers(n_levels, size=n_workers)
    answer = np.where(random.random(len(item)) < halo, pet[worker], answer)
    return Dataset(n_levels, item, worker, answer, truth).shuffled(seed)


def _drawn_from(recipe: Recipe) -> Callable[[int], Dataset]:
    return partial(recipe.draw, _HELD_BACK_ITEMS)


#: Crowds that played no part in choosing the model, and so are a fair test of it. Each takes a seed.
HELD_BACK: dict[str, Callable[[int], Dataset]] = {
    "A fifth of the items fool everyone": partial(by_levels, (4, 3, 2, 1), 20, 5, 0.8, fooled=0.2),
    "Pet answers": partial(by_levels, (1, 2, 3, 2, 1), 60, 4, 0.7, halo=0.25),
    "A few experts among the sloppy": partial(by_levels, (1,) * 6, 40, 6, 0.9, sloppy_fraction=0.7),
    "Two raters": partial(by_levels, (5, 3, 1), 2, 2, 0.7, fooled=0.1),
    "Star ratings, mostly 1 or 5": _drawn_from(Recipe((25, 6, 8, 16, 45), 400, 5, 0.4, 0.3)),
    "Eight judges in four families": _drawn_from(Recipe((1, 2, 4, 2, 1), 8, 8, 0.2, 0.5, 0.4)),
    "Three experts who agree": _drawn_from(Recipe((1, 2, 4, 3), 3, 3, 0.2, 0.15, cut_noise=0.1)),
    "Raters who exaggerate": _drawn_from(Recipe(noise=0.4, shared_noise=0.4, stretch=0.6)),
}


def assign(
    random: np.random.Generator, n_items: int, n_workers: int, per_item: int
) -> tuple[np.ndarray, np.ndarray]:
    """The item and the worker of each rating, where every item gets `per_item` different workers."""
    workers = random.random((n_items, n_workers)).argsort(axis=1)[:, :per_item]
    return np.repeat(np.arange(n_items), per_item), workers.ravel()


def rounded(
    truth: np.ndarray,
    n_levels: int = 5,
    noise: float = 0.4,
    shift: float = 0,
    n_workers: int = 12,
    per_item: int = 5,
) -> Dataset:
    """A crowd whose errors are independent. An answer is the truth plus normal noise, rounded."""
    random = np.random.default_rng(0)
    item, worker = assign(random, len(truth), n_workers, per_item)
    answer = np.rint(truth[item] + shift + noise * random.normal(size=len(item))).clip(0, n_levels - 1)
    return Dataset(n_levels, item, worker, answer.astype(int), truth).shuffled()


#: Crowds that deserve more trust than most real ones. They keep the readout from doubting every crowd alike.
INDEPENDENT: dict[str, Callable[[], Dataset]] = {
    f"{n_levels} levels, {per_item} of {n_workers} workers": partial(
        rounded, np.arange(600) % n_levels, n_levels, noise, 0, n_workers, per_item
    )
    for n_levels, n_workers, per_item, noise in [
        (5, 5, 5, 0.3),
        (5, 10, 10, 0.3),
        (5, 30, 5, 0.6),
        (5, 30, 10, 0.6),
        (3, 20, 5, 0.5),
        (3, 3, 3, 0.4),
        (7, 40, 5, 0.8),
    ]
}
